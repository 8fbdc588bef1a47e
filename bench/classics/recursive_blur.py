"""Sharpen an image against a Gaussian blur made of recursive passes along each axis."""

import math

import numpy as np

FAMILY = "loop"


def inputs(scale: float = 1.0, seed: int = 0) -> tuple:
    rng = np.random.default_rng(seed)
    shape = int(1200 * scale**0.5), int(1600 * scale**0.5)
    return rng.random(shape, dtype=np.float32), 3.0, 0.6


def coefficients(sigma: float) -> tuple[float, float, float, float]:
    q = (
        0.98711 * sigma - 0.9633
        if sigma >= 2.5
        else 3.97156 - 4.14554 * math.sqrt(1 - 0.27 * sigma)
    )
    norm = 1.57825 + 2.44413 * q + 1.4281 * q**2 + 0.422205 * q**3
    b1 = (2.44413 * q + 2.85619 * q**2 + 1.26661 * q**3) / norm
    b2 = -(1.4281 * q**2 + 1.26661 * q**3) / norm
    b3 = 0.422205 * q**3 / norm
    return 1 - (b1 + b2 + b3), b1, b2, b3


def sweep(lines: np.ndarray, gain: float, b1: float, b2: float, b3: float) -> None:
    for i in range(3, len(lines)):
        lines[i] = gain * lines[i] + b1 * lines[i - 1] + b2 * lines[i - 2] + b3 * lines[i - 3]


def run(image: np.ndarray, sigma: float, amount: float) -> np.ndarray:
    taps = coefficients(sigma)
    blurred = image.copy()
    for view in (blurred, blurred.T):
        sweep(view, *taps)
        sweep(view[::-1], *taps)
    return np.clip(image + amount * (image - blurred), 0, 1)
