"""Evaluate Lambert's W on complex points by Halley's method, refining only the unconverged."""

import numpy as np

FAMILY = "indexing"


def inputs(scale: float = 1.0, seed: int = 0) -> tuple:
    rng = np.random.default_rng(seed)
    n = int(250_000 * scale)
    z = rng.lognormal(0.0, 3.0, n) * np.exp(1j * rng.uniform(-1.5, 1.5, n))
    return z, 1e-12


def run(z: np.ndarray, tol: float) -> tuple[np.ndarray, bool]:
    w = np.log(1 + z)
    active = np.ones(z.shape, dtype=bool)
    for _ in range(30):
        guess = w[active]
        growth = np.exp(guess)
        residual = guess * growth - z[active]
        step = residual / (growth * (guess + 1) - (guess + 2) * residual / (2 * guess + 2))
        w[active] = guess - step
        active[active] = np.abs(step) > tol * (1 + np.abs(guess))
        if not active.any():
            break
    return w, not active.any()
