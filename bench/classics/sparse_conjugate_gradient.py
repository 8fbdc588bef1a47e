"""Solve a graph's regularised Laplacian by conjugate gradients, with a row-wise CSR product."""

import numpy as np

FAMILY = "indexing"


def inputs(scale: float = 1.0, seed: int = 0) -> tuple:
    rng = np.random.default_rng(seed)
    n = int(4000 * scale)
    head, tail = rng.integers(0, n, (2, 6 * n))
    weight = rng.uniform(0.1, 1.0, 6 * n)
    degree = np.bincount(head, weight, n) + np.bincount(tail, weight, n)
    rows = np.concatenate((head, tail, np.arange(n)))
    order = np.argsort(rows, kind="stable")
    indices = np.concatenate((tail, head, np.arange(n)))[order].astype(np.int32)
    data = np.concatenate((-weight, -weight, degree + 4.0))[order]
    indptr = np.searchsorted(rows[order], np.arange(n + 1)).astype(np.int32)
    return data, indices, indptr, rng.standard_normal(n), 1e-6


def csr_matvec(
    data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, x: np.ndarray
) -> np.ndarray:
    y = np.empty(indptr.size - 1)
    for row in range(y.size):
        start, stop = indptr[row], indptr[row + 1]
        y[row] = data[start:stop] @ x[indices[start:stop]]
    return y


def run(
    data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, b: np.ndarray, tol: float
) -> tuple[np.ndarray, int]:
    x = np.zeros_like(b)
    r = b.copy()
    p = r.copy()
    rr = r.dot(r)
    iterations = 0
    while np.sqrt(rr) > tol * np.linalg.norm(b) and iterations < 100:
        Ap = csr_matvec(data, indices, indptr, p)
        alpha = rr / p.dot(Ap)
        x += alpha * p
        r -= alpha * Ap
        rr, previous = r.dot(r), rr
        p = r + (rr / previous) * p
        iterations += 1
    return x, iterations
