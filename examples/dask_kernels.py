"""The stencil of `dask_stencil.py`. Workers import it, and so trace it only once each."""

import numpy as np

import tracejit

STEPS = 48


def diffuse(block: np.ndarray) -> np.ndarray:
    """Diffusion with a cubic reaction term."""
    u = block.copy()
    for _ in range(STEPS):
        centre = u[1:-1, 1:-1]
        spread = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * centre
        centre += 0.2 * spread + 0.1 * centre * (1 - centre) * (centre - 0.5)
    return u


jitted_diffuse = tracejit.jit(diffuse)
