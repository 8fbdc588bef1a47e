"""Price half a million options with plain NumPy, then with the same function jitted."""

import statistics
import time
from collections.abc import Callable

import numpy as np

import tracejit


def normal_cdf(x: np.ndarray) -> np.ndarray:
    """Abramowitz and Stegun's approximation 26.2.17."""
    t = 1 / (1 + 0.2316419 * np.abs(x))
    series = t * (
        0.31938153 + t * (-0.356563782 + t * (1.781477937 + t * (-1.821255978 + t * 1.330274429)))
    )
    tail = np.exp(-0.5 * x**2) / np.sqrt(2 * np.pi) * series
    return np.where(x > 0, 1 - tail, tail)


@tracejit.jit
def call_price(
    spot: np.ndarray, strike: np.ndarray, years: np.ndarray, rate: float, volatility: float
) -> np.ndarray:
    """The Black-Scholes price of European call options."""
    spread = volatility * np.sqrt(years)
    d1 = (np.log(spot / strike) + (rate + volatility**2 / 2) * years) / spread
    return spot * normal_cdf(d1) - strike * np.exp(-rate * years) * normal_cdf(d1 - spread)


def milliseconds(function: Callable[..., object], arguments: tuple[object, ...]) -> float:
    start = time.perf_counter()
    function(*arguments)
    return 1e3 * (time.perf_counter() - start)


def main() -> None:
    rng = np.random.default_rng(0)
    spot, strike = rng.uniform(80, 120, (2, 500_000))
    book = spot, strike, rng.uniform(0.1, 3.0, spot.size), 0.03, 0.25
    plain = call_price.__wrapped__

    first_call = milliseconds(call_price, book)
    prices, expected = call_price(*book), plain(*book)
    np.testing.assert_allclose(prices, expected, rtol=0, atol=1e-10)

    rounds = [(milliseconds(plain, book), milliseconds(call_price, book)) for _ in range(15)]
    numpy_time, jitted_time = map(statistics.median, zip(*rounds, strict=True))

    print(f"Black-Scholes prices of {spot.size:,} options")
    print(f"  NumPy       {numpy_time:7.2f} ms")
    print(f"  tracejit    {jitted_time:7.2f} ms  (first call {first_call:.0f} ms)")
    print(f"  speed-up    {numpy_time / jitted_time:7.1f}x")
    print(f"  matches NumPy: the largest difference is {np.abs(prices - expected).max():.1e}")
    print(f"\n{call_price.stats()}")


if __name__ == "__main__":
    main()
