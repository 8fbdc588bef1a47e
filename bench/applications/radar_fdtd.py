"""A radar pulse in two dimensions, by finite differences in time with absorbing layers."""

import numpy as np

FAMILY = "grids"


def inputs(scale: float = 1.0, seed: int = 0) -> tuple:
    n = int(1600 * scale**0.5)
    rng = np.random.default_rng(seed)
    return 1 + 3 * (rng.random((n, n)) < 0.1), rng.normal(0, 1e-3, (n, n)), 12, 40


def run(permittivity, ez, layers, steps):
    nx, ny = ez.shape
    hx, hy = np.zeros((nx, ny - 1)), np.zeros((nx - 1, ny))
    ramp = 1 - 0.3 * (np.arange(layers, 0, -1) / layers) ** 3
    gain = 0.5 / permittivity[1:-1, 1:-1]
    echo = np.zeros(steps)
    for t in range(steps):
        hx -= 0.5 * (ez[:, 1:] - ez[:, :-1])
        hy += 0.5 * (ez[1:, :] - ez[:-1, :])
        ez[1:-1, 1:-1] += gain * (hy[1:, 1:-1] - hy[:-1, 1:-1] - hx[1:-1, 1:] + hx[1:-1, :-1])
        ez[nx // 2, ny // 2] += np.exp(-(((t - 15) / 5) ** 2))
        ez[:layers, :] *= ramp[:, None]
        ez[-layers:, :] *= ramp[::-1, None]
        ez[:, :layers] *= ramp
        ez[:, -layers:] *= ramp[::-1]
        echo[t] = ez[nx // 2 + 5, ny // 2]
    return echo
