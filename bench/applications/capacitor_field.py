"""Relax the potential round two charged plates until it stops changing."""

import numpy as np

FAMILY = "grids"


def inputs(scale: float = 1.0, seed: int = 0) -> tuple:
    n = int(2000 * scale**0.5)
    fixed = np.zeros((n, n), dtype=bool)
    fixed[n // 3, n // 4 : -n // 4] = fixed[-n // 3, n // 4 : -n // 4] = True
    volts = np.where(fixed, np.sign(np.arange(n) - n / 2)[:, None], 0.0)
    return volts + 1e-3 * np.random.default_rng(seed).random((n, n)), fixed, volts, 8e-3


def run(phi, fixed, volts, tolerance):
    change, sweeps = np.inf, 0
    while change > tolerance:
        old = phi.copy()
        phi[1:-1, 1:-1] = 0.25 * (old[2:, 1:-1] + old[:-2, 1:-1] + old[1:-1, 2:] + old[1:-1, :-2])
        phi[fixed] = volts[fixed]
        change = np.abs(phi - old).max()
        sweeps += 1
    return sweeps
