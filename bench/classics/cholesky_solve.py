"""Solve a positive definite system by Cholesky factorisation and two substitutions."""

import numpy as np

FAMILY = "loop"


def inputs(scale: float = 1.0, seed: int = 0) -> tuple:
    rng = np.random.default_rng(seed)
    n = int(300 * scale**0.4)
    basis = rng.standard_normal((n, n))
    return basis @ basis.T / n + np.eye(n), rng.standard_normal(n)


def factorise(A: np.ndarray) -> np.ndarray:
    n = A.shape[0]
    L = np.zeros_like(A)
    for i in range(n):
        for j in range(i):
            L[i, j] = (A[i, j] - np.dot(L[i, :j], L[j, :j])) / L[j, j]
        pivot = A[i, i] - np.dot(L[i, :i], L[i, :i])
        if pivot <= 0:
            raise ValueError("the matrix is not positive definite")
        L[i, i] = np.sqrt(pivot)
    return L


def run(A: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, float]:
    L = factorise(A)
    x = b.copy()
    for i in range(len(x)):
        x[i] = (x[i] - L[i, :i] @ x[:i]) / L[i, i]
    for i in reversed(range(len(x))):
        x[i] = (x[i] - L[i + 1 :, i] @ x[i + 1 :]) / L[i, i]
    log_determinant = 2 * np.log(np.diag(L)).sum()
    return x, log_determinant
