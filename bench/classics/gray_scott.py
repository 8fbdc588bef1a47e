"""Grow Gray-Scott reaction-diffusion spots on a small periodic grid."""

import numpy as np

FAMILY = "stencil"


def inputs(scale: float = 1.0, seed: int = 0) -> tuple:
    rng = np.random.default_rng(seed)
    u = np.ones((64, 64))
    v = 0.02 * rng.random((64, 64))
    u[26:38, 26:38], v[26:38, 26:38] = 0.5, 0.25
    return u, v, 0.035, 0.06, int(1500 * scale)


def laplacian(z: np.ndarray) -> np.ndarray:
    return (
        np.roll(z, 1, axis=0)
        + np.roll(z, -1, axis=0)
        + np.roll(z, 1, axis=1)
        + np.roll(z, -1, axis=1)
        - 4 * z
    )


def run(u: np.ndarray, v: np.ndarray, feed: float, kill: float, steps: int) -> None:
    for _ in range(steps):
        reaction = u * v * v
        u += 0.16 * laplacian(u) - reaction + feed * (1 - u)
        v += 0.08 * laplacian(v) + reaction - (feed + kill) * v
