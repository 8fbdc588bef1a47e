"""Covariances, fitted polynomials and correlated normal numbers in a loop.

The first two can magnify the rounding of a sum a great deal: constant data have a variance of zero
only if their mean comes out exact. So their sums keep NumPy's order, where a REDUCE would not.
"""

from __future__ import annotations

from typing import Any

from tracejit.ir.originals import np
from tracejit.ops.intrinsics import (
    as_int,
    decline,
    fixed,
    is_contiguous,
    same_shape,
    warning_as_dot,
)
from tracejit.ops.library.decompositions import lstsq, svd
from tracejit.ops.routines import laid_out, looped, matrix_product, pairwise_sums, unflattened
from tracejit.ops.table import composite

_EPSILON = float(np.finfo(np.float64).eps)
#: Each power is a statement of its own.
_MAX_DEGREE = 12


def _doubles(a: Any, ranks: tuple[int, ...]) -> Any:
    a = looped(a)
    if a.ndim not in ranks or a.dtype.kind == "c":
        decline()
    return a.astype(np.float64, copy=False)


def _row_sums(x: Any) -> Any:
    """NumPy sums a dense matrix pairwise along its memory, and in sequence across it."""
    return pairwise_sums(x) if is_contiguous(x) else np.cumsum(x, 1)[:, -1]


def _variables(m: Any, rowvar: Any) -> Any:
    """A copy with a row for each variable."""
    x = _doubles(m, (1, 2))
    if x.ndim == 1:
        return x[None].copy()
    x = x.copy("K")
    if fixed(rowvar):
        return x
    assert len(x) > 1  # The versions of NumPy differ on a single observation.
    return x.T


def _covariances(m: Any, y: Any, rowvar: Any, ddof: Any) -> Any:
    x = _variables(m, rowvar)
    if y is not None:
        x = np.concatenate((x, _variables(y, rowvar)))
    count = x.shape[1]
    assert len(x) > 0
    assert count > 0
    assert count > ddof
    x -= (_row_sums(x) / count)[:, None]
    return warning_as_dot(matrix_product(x, x.T)) * (1 / (count - ddof))


@composite(np.cov)
def cov(m: Any, y: Any = None, rowvar: Any = True, bias: Any = False, ddof: Any = None) -> Any:
    c = _covariances(m, y, rowvar, (0 if fixed(bias) else 1) if ddof is None else as_int(ddof))
    return c.squeeze()


@composite(np.corrcoef)
def corrcoef(x: Any, y: Any = None, rowvar: Any = True) -> Any:
    c = _covariances(x, y, rowvar, 1)
    if fixed(len(c) == 1):
        return c[0, 0] / c[0, 0]
    deviations = np.sqrt(np.diag(c))
    return np.clip(c / deviations[:, None] / deviations, -1, 1)


@composite(np.polyfit)
def polyfit(x: Any, y: Any, deg: Any, rcond: Any = None, *, w: Any = None) -> Any:
    for given in (x, y) if w is None else (x, y, w):
        if looped(given).dtype.char in "ef":
            decline()
    x, y, order = _doubles(x, (1,)) + 0.0, _doubles(y, (1, 2)) + 0.0, fixed(as_int(deg)) + 1
    if not 0 < order <= _MAX_DEGREE + 1:
        decline()
    same_shape(x.shape, y.shape[:1])
    assert len(x) > 0
    powers, column = np.empty((len(x), order)), np.ones(len(x))
    for k in tuple(range(order)):
        column = column * x if k else column
        powers[:, order - 1 - k] = column
    if w is not None:
        w = _doubles(w, (1,)) + 0.0
        same_shape(w.shape, x.shape)
        powers, y = powers * w[:, None], y * (w if y.ndim == 1 else w[:, None])
    squares = (powers * powers).T
    scale = np.sqrt(pairwise_sums(squares) if order == 1 else np.cumsum(squares, 1)[:, -1])
    c, _, rank, _ = lstsq(powers / scale, y, len(x) * _EPSILON if rcond is None else rcond)
    assert rank == order  # Otherwise NumPy warns.
    return laid_out(c / (scale if c.ndim == 1 else scale[:, None]))


def normal_factor(mean: Any, cov: Any, is_generator: bool) -> Any:
    """The matrix by which `multivariate_normal` multiplies rows of standard normal numbers."""
    cov = _doubles(cov, (2,))
    same_shape(cov.shape, _doubles(mean, (1,)).shape * 2)
    u, s, vh = svd(cov)
    # Otherwise NumPy may warn that it is not positive semidefinite. Its tolerance is twice this.
    assert (abs((vh.T * s) @ vh - cov) <= 5e-9 * (1 + abs(cov))).all()
    return (u * np.sqrt(s)).T if is_generator else np.sqrt(s)[:, None] * vh


def correlated(plain: Any, factor: Any, mean: Any, shape: Any) -> Any:
    return unflattened(matrix_product(plain, factor), shape) + mean
