"""A call so small that its cost is all overhead. Its size does not follow `scale`."""

import numpy as np

FAMILY = "tiny"


def inputs(scale: float = 1.0, seed: int = 0) -> tuple:
    rng = np.random.default_rng(seed)
    return rng.random(8), rng.random(8)


def run(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return x * y + 2.0 * x - 1.0
