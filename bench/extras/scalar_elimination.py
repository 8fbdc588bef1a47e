"""Gaussian elimination by elements: the rows below the pivot are independent of one another."""

import numpy as np

FAMILY = "variants"


def inputs(scale: float = 1.0, seed: int = 0) -> tuple:
    n = int(200 * scale ** (1 / 3)) + 2
    return (np.random.default_rng(seed).random((n, n)) + n * np.eye(n),)


def run(matrix: np.ndarray) -> np.ndarray:
    a, n = matrix.copy(), len(matrix)
    for k in range(n):
        for i in range(k + 1, n):
            factor = a[i, k] / a[k, k]
            for j in range(k + 1, n):
                a[i, j] -= factor * a[k, j]
    return np.triu(a)
