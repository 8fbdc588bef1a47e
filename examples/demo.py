"""Simulate rain on a pond in plain Python, and then the same code under `tracejit.jit`."""

import time
from collections.abc import Callable

import numpy as np

import tracejit


class Pond:
    """Waves on a square of water, by the damped wave equation."""

    def __init__(self, size: int, damping: float = 0.002) -> None:
        self.height = np.zeros((size, size))
        self.velocity = np.zeros((size, size))
        self.damping = damping
        self.drops = 0

    def splash(self, row: int, column: int) -> None:
        for i in range(-6, 7):
            for j in range(-6, 7):
                self.height[row + i, column + j] -= np.exp(-(i * i + j * j) / 8)
        self.drops += 1

    def step(self) -> None:
        h, v = self.height, self.velocity
        neighbours = h[:-2, 1:-1] + h[2:, 1:-1] + h[1:-1, :-2] + h[1:-1, 2:]
        v[1:-1, 1:-1] += 0.2 * (neighbours - 4 * h[1:-1, 1:-1])
        v *= 1 - self.damping
        h += v

    def kinetic_energy(self) -> float:
        return 0.5 * np.sum(self.velocity**2)


def rain(pond: Pond, steps: int, rng: np.random.Generator) -> list[float]:
    """Run the pond through a shower, and return its kinetic energy after each step."""
    size = len(pond.height)
    energies = []
    for _ in range(steps):
        if rng.random() < 0.1:
            pond.splash(rng.integers(10, size - 10), rng.integers(10, size - 10))
        pond.step()
        energies.append(pond.kinetic_energy())
    return energies


def timed(simulate: Callable[..., list[float]]) -> tuple[float, Pond, list[float]]:
    pond, rng = Pond(256), np.random.default_rng(0)
    start = time.perf_counter()
    energies = simulate(pond, 8000, rng)
    return time.perf_counter() - start, pond, energies


def main() -> None:
    fast_rain = tracejit.jit(rain)

    plain, expected, expected_energies = timed(rain)
    print(f"Rain on a pond: {len(expected_energies):,} steps and {expected.drops} drops")
    print(f"  plain NumPy            {plain:5.2f} s")
    first, _, _ = timed(fast_rain)
    print(
        f"  tracejit, first call   {first:5.2f} s  {plain / first:5.1f}x, with compiling or loading"
    )
    later, pond, energies = timed(fast_rain)
    print(f"  tracejit, second call  {later:5.2f} s  {plain / later:5.1f}x")

    assert pond.drops == expected.drops
    np.testing.assert_allclose(energies, expected_energies, rtol=1e-9)
    np.testing.assert_allclose(pond.height, expected.height, rtol=0, atol=1e-9)
    print(
        f"  The final heights differ by at most {np.abs(pond.height - expected.height).max():.0e}."
    )
    print(f"\n{fast_rain.stats()}")


if __name__ == "__main__":
    main()
