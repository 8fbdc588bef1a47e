"""The reduced chi-square of a fit: one line, about a millisecond."""

import numpy as np

FAMILY = "reduction"


def inputs(scale: float = 1.0, seed: int = 0) -> tuple:
    rng = np.random.default_rng(seed)
    n = int(800_000 * scale)
    model, sigma = rng.uniform(10, 20, n), rng.uniform(0.5, 1.5, n)
    return rng.normal(model, sigma), model, sigma, 5


def run(observed: np.ndarray, model: np.ndarray, sigma: np.ndarray, parameters: int) -> float:
    return np.sum(((observed - model) / sigma) ** 2) / (observed.size - parameters)
