"""`seismic_shot` with a logging call, which cannot be traced, in its time loop."""

import logging

import numpy as np

FAMILY = "variants"


def inputs(scale: float = 1.0, seed: int = 0) -> tuple:
    rng = np.random.default_rng(seed)
    n = int(72 * scale**0.25)
    steps = int(50 * scale**0.25)
    layers = np.sort(rng.uniform(1500.0, 4000.0, n))
    velocity = (layers[:, None, None] + rng.normal(0, 30, (n, n, n))).astype(np.float32)
    t = (np.pi * 60 * (np.arange(steps) * 1e-3 - 0.015)) ** 2
    wavelet = ((1 - 2 * t) * np.exp(-t)).astype(np.float32)
    return velocity, wavelet, 1e-3, 10.0


def laplacian(p: np.ndarray) -> np.ndarray:
    near = (
        p[1:-3, 2:-2, 2:-2]
        + p[3:-1, 2:-2, 2:-2]
        + p[2:-2, 1:-3, 2:-2]
        + p[2:-2, 3:-1, 2:-2]
        + p[2:-2, 2:-2, 1:-3]
        + p[2:-2, 2:-2, 3:-1]
    )
    far = (
        p[:-4, 2:-2, 2:-2]
        + p[4:, 2:-2, 2:-2]
        + p[2:-2, :-4, 2:-2]
        + p[2:-2, 4:, 2:-2]
        + p[2:-2, 2:-2, :-4]
        + p[2:-2, 2:-2, 4:]
    )
    return 4 / 3 * near - far / 12 - 7.5 * p[2:-2, 2:-2, 2:-2]


def run(
    velocity: np.ndarray, wavelet: np.ndarray, dt: float, dx: float
) -> tuple[np.ndarray, np.ndarray]:
    _, ny, nx = velocity.shape
    inner = (slice(2, -2),) * 3
    courant = (velocity * dt / dx) ** 2
    previous = np.zeros_like(velocity)
    current = np.zeros_like(velocity)
    record = np.empty((len(wavelet), nx), dtype=velocity.dtype)

    for step, amplitude in enumerate(wavelet):
        previous[inner] = 2 * current[inner] - previous[inner] + courant[inner] * laplacian(current)
        previous[6, ny // 2, nx // 2] += amplitude
        previous, current = current, previous
        record[step] = current[3, ny // 2, :]
        logging.debug("finished step %d", step)
    return record, current
