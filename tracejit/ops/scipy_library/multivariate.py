"""The density of `scipy.stats.multivariate_normal`, from the decomposition that SciPy uses."""

from __future__ import annotations

from typing import Any

from tracejit.ir.originals import math, np
from tracejit.ops.intrinsics import decline, fixed, numeric, same_shape
from tracejit.ops.library.helpers import scalar_if_0d
from tracejit.ops.routines import lapack

#: SciPy takes a covariance for singular if an eigenvalue is this small beside the largest.
_SINGULAR = 1e6 * float(np.finfo(float).eps)


def _doubles(value: Any) -> Any:
    value = numeric(value)
    if value.dtype.kind == "c":
        decline()
    return value.astype(np.float64, copy=False)


def parameters(mean: Any, cov: Any) -> Any:
    """The mean as a vector, and the covariance as a matrix."""
    cov = _doubles(1.0 if cov is None else cov)
    mean = np.zeros(len(cov) if cov.ndim == 2 else 1) if mean is None else _doubles(mean)
    if mean.ndim > 1 or cov.ndim > 2:
        decline()
    mean = mean if mean.ndim else mean[None]
    cov = cov * np.eye(len(mean)) if cov.ndim == 0 else np.diag(cov) if cov.ndim == 1 else cov
    same_shape(cov.shape, mean.shape * 2)
    return mean, cov


def whitening(cov: Any) -> Any:
    """The matrix that makes deviations independent, and the logarithm of the determinant."""
    n = len(cov)
    assert 0 < n < 2**15
    assert np.isfinite(cov).all()
    zero, whole = np.zeros(1), np.int32
    found = lapack(
        "syevr", (4, 11, 12, 13, 15, 16, 18), "V", "A", "L", n, cov, n, zero, zero, 1, n, zero,
        np.zeros(1, whole), np.empty(n), np.empty((n, n), order="F"), n, np.empty(2 * n, whole),
        np.empty(70 * n), 70 * n, np.empty(10 * n, whole), 10 * n,
    )  # fmt: skip
    values, vectors = found[2], found[3]
    assert values[0] > _SINGULAR * values[-1]
    return vectors * np.sqrt(1 / values), np.log(values).sum()


def density(x: Any, mean: Any, whitener: Any, log_determinant: Any, is_log: bool) -> Any:
    x = _doubles(x)
    if x.ndim < 2:
        x = x[None, None] if x.ndim == 0 else x[:, None] if fixed(len(mean) == 1) else x[None]
    distances = np.square((x - mean) @ whitener).sum(-1)
    found = -0.5 * (len(mean) * math.log(2 * math.pi) + log_determinant + distances)
    return scalar_if_0d(np.squeeze(found if is_log else np.exp(found)))
