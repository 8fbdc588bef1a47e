"""Count Mandelbrot escape times, dropping points from the working set as they leave."""

import numpy as np

FAMILY = "indexing"


def inputs(scale: float = 1.0, seed: int = 0) -> tuple:
    rng = np.random.default_rng(seed)
    centre = complex(-0.6, rng.uniform(-0.1, 0.1))
    return centre, 1.4, int(640 * scale**0.5), int(480 * scale**0.5), 80


def run(centre: complex, radius: float, width: int, height: int, limit: int) -> np.ndarray:
    x = np.linspace(-radius, radius, width)
    y = np.linspace(-radius, radius, height) * height / width
    c = (centre + x[None, :] + 1j * y[:, None]).ravel()
    escaped_at = np.zeros(c.size, dtype=np.int32)
    pixel = np.arange(c.size)
    z = np.zeros_like(c)
    for iteration in range(1, limit + 1):
        z = z * z + c
        gone = np.abs(z) > 2
        escaped_at[pixel[gone]] = iteration
        z, c, pixel = z[~gone], c[~gone], pixel[~gone]
        if not len(z):
            break
    return escaped_at.reshape(height, width)
