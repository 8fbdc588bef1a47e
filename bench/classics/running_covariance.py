"""Fold samples into an exponentially weighted covariance, updating one triangle in place."""

import numpy as np

FAMILY = "loop"


def inputs(scale: float = 1.0, seed: int = 0) -> tuple:
    rng = np.random.default_rng(seed)
    channels, count = 60, int(500 * scale)
    mixing = rng.normal(0, 0.3, (channels, channels))
    samples = rng.standard_normal((count, channels)) @ mixing + 2.0
    return np.zeros(channels), np.eye(channels), samples, 0.02


def run(mean: np.ndarray, cov: np.ndarray, samples: np.ndarray, alpha: float) -> np.ndarray:
    n = mean.size
    for sample in samples:
        delta = sample - mean
        mean += alpha * delta
        for i in range(n):
            cov[i, : i + 1] *= 1 - alpha
            cov[i, : i + 1] += alpha * (1 - alpha) * delta[i] * delta[: i + 1]
    for i in range(n - 1):
        cov[i, i + 1 :] = cov[i + 1 :, i]
    sigma = np.sqrt(cov.diagonal())
    return cov / np.outer(sigma, sigma)
