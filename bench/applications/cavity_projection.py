"""Lid-driven flow on a staggered grid, by projection with Jacobi sweeps for the pressure."""

import numpy as np

FAMILY = "grids"


def inputs(scale: float = 1.0, seed: int = 0) -> tuple:
    n = int(1400 * scale**0.5)
    rng = np.random.default_rng(seed)
    u, v = rng.normal(0, 1e-3, (n + 1, n + 2)), rng.normal(0, 1e-3, (n + 2, n + 1))
    return u, v, np.zeros((n + 2, n + 2)), 1e-3, 1 / n, 1e-5, 3, 20


def solve_pressure(p, rhs, h, sweeps):
    for _ in range(sweeps):
        pn = p.copy()
        p[1:-1, 1:-1] = 0.25 * (
            pn[2:, 1:-1] + pn[:-2, 1:-1] + pn[1:-1, 2:] + pn[1:-1, :-2] - h * h * rhs
        )
        p[0, :] = p[1, :]
        p[-1, :] = p[-2, :]
        p[:, 0] = p[:, 1]
        p[:, -1] = p[:, -2]


def laplacian(a, h):
    return (a[2:, 1:-1] + a[:-2, 1:-1] + a[1:-1, 2:] + a[1:-1, :-2] - 4 * a[1:-1, 1:-1]) / h**2


def run(u, v, p, nu, h, dt, steps, sweeps):
    for _ in range(steps):
        u[:, 0], u[:, -1] = -u[:, 1], 2 - u[:, -2]
        v[0, :], v[-1, :] = -v[1, :], -v[-2, :]
        uu = (0.5 * (u[1:, 1:-1] + u[:-1, 1:-1])) ** 2
        vv = (0.5 * (v[1:-1, 1:] + v[1:-1, :-1])) ** 2
        uv = 0.25 * (u[:, 1:] + u[:, :-1]) * (v[1:, :] + v[:-1, :])
        du = nu * laplacian(u, h) - (np.diff(uu, axis=0) + np.diff(uv[1:-1], axis=1)) / h
        dv = nu * laplacian(v, h) - (np.diff(vv, axis=1) + np.diff(uv[:, 1:-1], axis=0)) / h
        u[1:-1, 1:-1] += dt * du
        v[1:-1, 1:-1] += dt * dv
        rhs = (np.diff(u[:, 1:-1], axis=0) + np.diff(v[1:-1], axis=1)) / (h * dt)
        solve_pressure(p, rhs, h, sweeps)
        u[1:-1, 1:-1] -= dt / h * (p[2:-1, 1:-1] - p[1:-2, 1:-1])
        v[1:-1, 1:-1] -= dt / h * (p[1:-1, 2:-1] - p[1:-1, 1:-2])
    return np.abs(u).max()
