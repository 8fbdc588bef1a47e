"""Time calls that are so short that the call itself matters: `python -m bench.calls`.

Each function has default options, and is timed once it has settled. It is called from Python as a
decorated function, and from C, as a solver would call it.
"""

import argparse
import collections
import functools
import itertools
import math
import time
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np

import tracejit
from bench import formatting
from tracejit.runtime.wrapper import Alias

GRAVITY, LENGTH = 9.81, 2.0
_WARM_UP, _BATCH, _REPEATS = 5000, 5000, 9


def predator_prey(t: float, y: Any) -> Any:
    return np.array([y[0] * (1.1 - 0.4 * y[1]), y[1] * (0.3 * y[0] - 0.9)])


def pendulum(t: float, y: Any) -> Any:
    angle, speed = y
    return speed, -GRAVITY / LENGTH * np.sin(angle)


def pendulum_with_math(t: float, y: Any) -> Any:
    return [y[1], -GRAVITY / LENGTH * math.sin(y[0])]


def van_der_pol(mu: float) -> Callable[..., Any]:
    return lambda t, y: [y[1], mu * (1 - y[0] ** 2) * y[1] - y[0]]


def lorenz(t: float, state: Any, sigma: float, rho: float, beta: float) -> Any:
    x, y, z = state
    return np.array([sigma * (y - x), x * (rho - z) - y, x * y - beta * z])


class Epidemic:
    def __init__(self) -> None:
        self.contact, self.recovery = 0.3, 0.1

    def rates(self, t: float, y: Any) -> Any:
        healthy, ill, _ = y
        infections = self.contact * healthy * ill
        return np.array([-infections, infections - self.recovery * ill, self.recovery * ill])

    def ratio(self) -> float:
        return self.contact / self.recovery


def decay_chain(t: float, y: Any) -> Any:
    a, b, c, d, e, f, g, h, i, j = y
    return np.array([-a, a - b, b - c, c - d, d - e, e - f, f - g, g - h, h - i, i - 0.1 * j])


def damped_wave(x: float) -> float:
    return math.exp(-x * x) * math.cos(3 * x) / math.sqrt(1 + x * x)


def damped_wave_with_numpy(x: float) -> Any:
    return np.exp(-x * x) * np.cos(3 * x)


def two_math_calls(x: float, turns: float) -> float:
    return math.sin(turns * x) * math.exp(-x)


def one_price(prices: list[float], day: int, weights: Any) -> Any:
    return weights * prices[day]


def first_prices(prices: list[float], days: int) -> float:
    total = 0.0
    for day in range(days):
        total += prices[day]
    return total


_PAIR, _TRIPLE, _PRICES = np.array([2.0, 1.0]), np.array([1.0, 2.0, 3.0]), [0.5] * 10_000
#: For each line of the table, a function, its arguments and its keywords.
CALLS: dict[str, tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]] = {
    "ODE, 2 variables, as an array": (predator_prey, (0.1, _PAIR), {}),
    "ODE, unpacked, globals, np.sin": (pendulum, (0.1, _PAIR), {}),
    "ODE, as a list, math.sin": (pendulum_with_math, (0.1, _PAIR), {}),
    "ODE, as a list, a closure": (van_der_pol(2.0), (0.1, _PAIR), {}),
    "ODE, 3 variables, extra arguments": (lorenz, (0.1, _TRIPLE, 10.0, 28.0, 8 / 3), {}),
    "ODE, 3 variables, a method": (Epidemic.rates, (Epidemic(), 0.1, _TRIPLE), {}),
    "ODE, 10 variables": (decay_chain, (0.1, np.arange(10.0)), {}),
    "Integrand, 3 math calls": (damped_wave, (0.3,), {}),
    "Integrand, 2 math calls": (two_math_calls, (0.3, 2.0), {}),
    "Integrand, 2 NumPy calls": (damped_wave_with_numpy, (0.3,), {}),
    "One item of a list of 10,000": (one_price, (_PRICES, 5, _TRIPLE), {}),
    "No gain: a + b": (lambda a, b: a + b, (1, 2), {}),
    "No gain: a string": (lambda text: text.upper(), ("abc",), {}),
    "No gain: a method": (Epidemic.ratio, (Epidemic(),), {}),
    "No gain: a keyword": (lambda a, *, by: a * by, (1.5,), {"by": 2}),
    "No gain: 3 items of 10,000": (first_prices, (_PRICES, 3), {}),
}


def _from_python(function: Any, args: Any, kwargs: Any, clock: Any) -> Callable[[], float]:
    names = {f"x{k}": value for k, value in enumerate(args)}
    call = f"f({', '.join([*names, *(f'{name}={name}' for name in kwargs)])})"
    timer = timeit.Timer(call, timer=clock, globals={"f": function, **names, **kwargs})
    return functools.partial(timer.timeit, _BATCH)


def _from_c(function: Any, args: Any, kwargs: Any, clock: Any) -> Callable[[], float]:
    function = functools.partial(function, **kwargs) if kwargs else function

    def calls() -> None:
        collections.deque(itertools.starmap(function, itertools.repeat(args, _BATCH)), maxlen=0)

    return functools.partial(timeit.timeit, calls, timer=clock, number=1)


def measure(name: str, clock: Callable[[], float]) -> dict[str, str]:
    plain, args, kwargs = CALLS[name]
    jitted: Any = tracejit.jit(plain)
    jitted = jitted.func if isinstance(jitted, Alias) else jitted  # As the decorator gives it.
    for _ in range(_WARM_UP):
        result = jitted(*args, **kwargs)
    np.testing.assert_equal(type(result), type(expected := plain(*args, **kwargs)))
    assert result == expected if type(result) is str else np.allclose(result, expected, 1e-14, 0)
    timers = [
        way(f, args, kwargs, clock) for way in (_from_python, _from_c) for f in (plain, jitted)
    ]
    rounds = [[timer() / _BATCH * 1e9 for timer in timers] for _ in range(_REPEATS)]
    line, best = {"Call": name}, [min(times) for times in zip(*rounds, strict=True)]
    for caller, before, after in ("Python", *best[:2]), ("C", *best[2:]):
        change = f"{after - before:+.0f} ns" if "No gain" in name else f"{before / after:.1f}x"
        line |= {f"From {caller}: plain, ns": f"{before:.0f}", f"From {caller}: jitted": change}
    return line


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--markdown", action="store_true")
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine")
    settings = parser.parse_args()
    clock = time.thread_time if settings.cpu_time else time.perf_counter
    lines = [measure(name, clock) for name in CALLS]
    print(formatting.table(lines, labels=1, markdown=settings.markdown))


if __name__ == "__main__":
    main()
