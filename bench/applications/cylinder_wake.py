"""Flow past a cylinder by lattice Boltzmann, with one plane for each direction."""

import numpy as np

FAMILY = "grids"


CX, CY = (0, 1, 0, -1, 0, 1, -1, -1, 1), (0, 0, 1, 0, -1, 1, 1, -1, -1)
WEIGHTS = (4 / 9,) + (1 / 9,) * 4 + (1 / 36,) * 4
OPPOSITE = (0, 3, 4, 1, 2, 7, 8, 5, 6)


def inputs(scale: float = 1.0, seed: int = 0) -> tuple:
    ny, nx = int(800 * scale**0.5), int(1200 * scale**0.5)
    y, x = np.ogrid[:ny, :nx]
    solid = (x - nx / 4) ** 2 + (y - ny / 2) ** 2 < (ny / 9) ** 2
    noise = np.random.default_rng(seed).normal(1, 1e-3, (9, ny, nx))
    return np.array(WEIGHTS)[:, None, None] * noise, solid, 1.4, 10


def run(f, solid, omega, steps):
    out = np.empty_like(f)
    for _ in range(steps):
        rho = f.sum(axis=0)
        ux = (f[1] + f[5] + f[8] - f[3] - f[6] - f[7]) / rho
        uy = (f[2] + f[5] + f[6] - f[4] - f[7] - f[8]) / rho
        for i in range(9):
            cu = 3 * (CX[i] * ux + CY[i] * uy)
            equilibrium = rho * WEIGHTS[i] * (1 + cu + 0.5 * cu**2 - 1.5 * (ux**2 + uy**2))
            out[i] = np.where(solid, f[OPPOSITE[i]], f[i] + omega * (equilibrium - f[i]))
        for i in range(9):
            f[i] = np.roll(np.roll(out[i], CX[i], axis=1), CY[i], axis=0)
    return f.sum()
