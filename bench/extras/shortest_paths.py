"""Floyd-Warshall: a matrix is updated in place from one of its own rows and one of its columns."""

import numpy as np

FAMILY = "variants"


def inputs(scale: float = 1.0, seed: int = 0) -> tuple:
    n = int(400 * scale ** (1 / 3)) + 2
    return (np.random.default_rng(seed).random((n, n)),)


def run(lengths: np.ndarray) -> np.ndarray:
    best = lengths.copy()
    for k in range(len(best)):
        best[:] = np.minimum(best, best[:, k, None] + best[k])
    return best
