"""Mix a tracer down every column of an ocean model, implicitly, by the Thomas algorithm."""

import numpy as np

FAMILY = "loop"


def inputs(scale: float = 1.0, seed: int = 0) -> tuple:
    rng = np.random.default_rng(seed)
    side, levels = int(180 * scale**0.5), 50
    thickness = np.geomspace(5.0, 200.0, levels)
    tracer = 20 * np.exp(-np.cumsum(thickness) / 800) + rng.normal(0, 0.3, (side, side, levels))
    diffusivity = rng.lognormal(-7.0, 1.0, (side, side, levels - 1))
    return tracer, diffusivity, thickness, 3600.0


def solve_tridiagonal(a: np.ndarray, b: np.ndarray, c: np.ndarray, d: np.ndarray) -> np.ndarray:
    levels = d.shape[-1]
    b, d = b.copy(), d.copy()
    for k in range(1, levels):
        w = a[..., k] / b[..., k - 1]
        b[..., k] -= w * c[..., k - 1]
        d[..., k] -= w * d[..., k - 1]
    x = np.empty_like(d)
    x[..., -1] = d[..., -1] / b[..., -1]
    for k in range(levels - 2, -1, -1):
        x[..., k] = (d[..., k] - c[..., k] * x[..., k + 1]) / b[..., k]
    return x


def run(
    tracer: np.ndarray, diffusivity: np.ndarray, thickness: np.ndarray, dt: float
) -> np.ndarray:
    exchange = dt * diffusivity / (0.5 * (thickness[1:] + thickness[:-1]))
    lower, upper = np.zeros(tracer.shape), np.zeros(tracer.shape)
    lower[:, :, 1:] = -exchange / thickness[1:]
    upper[:, :, :-1] = -exchange / thickness[:-1]
    return solve_tridiagonal(lower, 1 - lower - upper, upper, tracer)
