"""Spread an action potential through heart tissue by Heun's method, keeping its mean."""

import numpy as np

FAMILY = "grids"


def inputs(scale: float = 1.0, seed: int = 0) -> tuple:
    n = int(1500 * scale**0.5)
    rng = np.random.default_rng(seed)
    return rng.random((n, n)), 0.1 * rng.random((n, n)), 0.05, 12


def rates(v, w):
    p = np.pad(v, 1, mode="edge")
    spread = p[2:, 1:-1] + p[:-2, 1:-1] + p[1:-1, 2:] + p[1:-1, :-2] - 4 * v
    return spread + v * (v - 0.1) * (1 - v) - w, 0.01 * (0.5 * v - w)


def run(v, w, dt, steps):
    means = np.empty(steps)
    for step in range(steps):
        dv1, dw1 = rates(v, w)
        dv2, dw2 = rates(v + dt * dv1, w + dt * dw1)
        v += 0.5 * dt * (dv1 + dv2)
        w += 0.5 * dt * (dw1 + dw2)
        means[step] = v.mean()
    return means
