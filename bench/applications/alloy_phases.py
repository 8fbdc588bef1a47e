"""Separate an alloy into phases by the Cahn-Hilliard equation on a periodic grid."""

import numpy as np

FAMILY = "grids"


def inputs(scale: float = 1.0, seed: int = 0) -> tuple:
    n = int(1800 * scale**0.5)
    return np.random.default_rng(seed).normal(0, 0.1, (n, n)), 0.01, 20


def laplacian(a):
    return np.roll(a, 1, 0) + np.roll(a, -1, 0) + np.roll(a, 1, 1) + np.roll(a, -1, 1) - 4 * a


def run(c, dt, steps):
    for _ in range(steps):
        potential = c * c * c - c - 0.5 * laplacian(c)
        c = c + dt * laplacian(potential)
    return c
