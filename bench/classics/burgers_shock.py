"""Steepen a wave into a shock with Burgers' equation on a short periodic line."""

import numpy as np

FAMILY = "stencil"


def inputs(scale: float = 1.0, seed: int = 0) -> tuple:
    rng = np.random.default_rng(seed)
    x = np.linspace(0, 2 * np.pi, 514)
    u = 0.5 + np.sin(x + rng.uniform(0, np.pi))
    return u, float(x[1] - x[0]), 5e-4, 0.01, int(5000 * scale)


def run(u: np.ndarray, dx: float, dt: float, viscosity: float, steps: int) -> np.ndarray:
    u = u.copy()
    for _ in range(steps):
        u[0], u[-1] = u[-2], u[1]
        left, right = u[:-1], u[1:]
        speed = np.maximum(abs(left), abs(right))
        flux = 0.25 * (left**2 + right**2) - (0.5 * speed + viscosity / dx) * (right - left)
        u[1:-1] -= dt / dx * np.diff(flux)
    return u[1:-1]
