"""The log posterior that a sampler calls for a line fit. It takes microseconds at any `scale`."""

import numpy as np

FAMILY = "reduction"


def inputs(scale: float = 1.0, seed: int = 0) -> tuple:
    rng = np.random.default_rng(seed)
    wavelength = np.linspace(650.0, 662.0, 64)
    error = rng.uniform(0.05, 0.1, 64)
    flux = 1 + 2 * np.exp(-0.5 * ((wavelength - 656.3) / 0.8) ** 2) + rng.normal(0, error)
    return rng.normal((2.0, 656.3, 0.8, 1.0, -3.0), 0.05), wavelength, flux, error


def run(theta: np.ndarray, wavelength: np.ndarray, flux: np.ndarray, error: np.ndarray) -> float:
    height, centre, width, continuum, log_jitter = theta
    if not (height > 0 and 0.1 < width < 5.0):
        return -np.inf
    model = continuum + height * np.exp(-0.5 * ((wavelength - centre) / width) ** 2)
    variance = error**2 + np.exp(2 * log_jitter)
    log_likelihood = -0.5 * np.sum((flux - model) ** 2 / variance + np.log(2 * np.pi * variance))
    return log_likelihood - np.log(width)
