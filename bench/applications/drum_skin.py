"""Vibrate a drum skin by the leapfrog scheme, making a new array at each step."""

import numpy as np

FAMILY = "grids"


def inputs(scale: float = 1.0, seed: int = 0) -> tuple:
    n = int(2000 * scale**0.5)
    return np.random.default_rng(seed).normal(size=(n, n)), 0.2, 30


def run(u, c2, steps):
    before = u.copy()
    for _ in range(steps):
        after = np.zeros_like(u)
        curvature = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
        after[1:-1, 1:-1] = 2 * u[1:-1, 1:-1] - before[1:-1, 1:-1] + c2 * curvature
        before, u = u, after
    return u
