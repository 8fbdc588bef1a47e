"""Solve Poisson's equation by V-cycles of multigrid, with weighted Jacobi smoothing."""

import numpy as np

FAMILY = "grids"


def inputs(scale: float = 1.0, seed: int = 0) -> tuple:
    n = 16 * int(128 * scale**0.5) + 1
    return np.zeros((n, n)), np.random.default_rng(seed).normal(size=(n, n)), 3


def neighbours(u):
    return u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]


def smooth(u, f, sweeps):
    for _ in range(sweeps):
        u[1:-1, 1:-1] += 0.8 * (0.25 * (neighbours(u) + f[1:-1, 1:-1]) - u[1:-1, 1:-1])


def cycle(u, f, depth):
    smooth(u, f, 3)
    if depth:
        r = np.zeros_like(u)
        r[1:-1, 1:-1] = f[1:-1, 1:-1] + neighbours(u) - 4 * u[1:-1, 1:-1]
        coarse = np.zeros_like(u[::2, ::2])
        coarse[1:-1, 1:-1] = 2 * r[2:-2:2, 2:-2:2] + 0.5 * (
            r[1:-3:2, 2:-2:2] + r[3:-1:2, 2:-2:2] + r[2:-2:2, 1:-3:2] + r[2:-2:2, 3:-1:2]
        )
        e = np.zeros_like(coarse)
        cycle(e, coarse, depth - 1)
        u[::2, ::2] += e
        u[1::2, ::2] += 0.5 * (e[1:] + e[:-1])
        u[::2, 1::2] += 0.5 * (e[:, 1:] + e[:, :-1])
        u[1::2, 1::2] += 0.25 * (e[1:, 1:] + e[:-1, 1:] + e[1:, :-1] + e[:-1, :-1])
    smooth(u, f, 3)


def run(u, f, cycles):
    for _ in range(cycles):
        cycle(u, f, 3)
    return np.abs(u).max()
