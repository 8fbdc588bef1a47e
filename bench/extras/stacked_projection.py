"""One decoding step's projection: a stack of single rows, each times the same matrix."""

import numpy as np

FAMILY = "variants"


def inputs(scale: float = 1.0, seed: int = 0) -> tuple:
    rng = np.random.default_rng(seed)
    return rng.random((int(400 * scale) + 1, 1, 512)), rng.random((512, 512))


def run(tokens: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.maximum(tokens @ weights, 0.0)
