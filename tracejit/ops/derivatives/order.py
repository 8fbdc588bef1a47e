"""Sorting, order statistics and covariances.

Equal elements keep their order, and each takes the derivative of the place where it lands. Sharing
it among them, as `max` does, would give a smooth function such as `(sort(x) ** 2).sum()` the wrong
second derivative.
"""

from __future__ import annotations

from typing import Any

from tracejit.ir.originals import np
from tracejit.ops.derivatives.steps import form, inexact, routine
from tracejit.ops.intrinsics import as_axes, as_axis, as_int, decline, fixed, numeric, plausible
from tracejit.ops.library.helpers import axes_of, scalar_if_0d


def _floats(a: Any) -> Any:
    """Anything else has no derivative, and is left to NumPy."""
    a = numeric(a)
    if a.dtype.char not in "fd" or a.ndim == 0:
        decline()
    return a


@form("numpy", "ravel")
def ravel(a: Any) -> Any:
    """For a number or a list. An array has a primitive."""
    if isinstance(a, np.ndarray):
        decline()
    return numeric(a).reshape(-1)


def _sorted_rows(a: Any) -> Any:
    return np.take_along_axis(a, routine("argsort", [(np.intp, a.shape)], a), -1)


@form("numpy", "sort")
def sort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    a = _floats(a)
    if kind not in (None, "quicksort", "mergesort", "heapsort", "stable") or (kind and stable):
        decline()
    if axis is None:
        return _sorted_rows(a.reshape(-1))
    axis = as_axis(axis, a.ndim)
    return np.swapaxes(_sorted_rows(np.swapaxes(a, axis, -1)), axis, -1).copy()


def _samples(a: Any, axes: Any) -> Any:
    """The elements along `axes` as one last axis, in order. If one is NaN, so are all."""
    kept, count = tuple([k for k in axes_of(a) if k not in axes]), 1
    for axis in axes:
        count = count * a.shape[axis]
    if not plausible(count > 0):
        decline()
    assert count > 0
    rows = _sorted_rows(a.transpose(kept + axes).reshape([a.shape[k] for k in kept] + [count]))
    return rows * np.where(np.isnan(rows[..., -1:]), np.nan, 1).astype(a.dtype)


def _with_axes(result: Any, axes: Any, first: int, keepdims: Any) -> Any:
    if fixed(keepdims):
        return np.expand_dims(result, tuple([first + axis for axis in axes]))
    return scalar_if_0d(numeric(result))


@form("numpy", "median")
def median(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    a = _floats(a)
    axes = as_axes(axis, a.ndim)
    rows = _samples(a, axes)
    count = rows.shape[-1]
    low, high = rows[..., (count - 1) // 2], rows[..., count // 2]
    middle = (low + np.where(count % 2 == 1, 0, high)) / (2 - count % 2)
    return _with_axes(middle, axes, 0, keepdims)


@form("numpy", "quantile")
def quantile(
    a: Any, q: Any, axis: Any = None, *, method: Any = "linear", keepdims: Any = False
) -> Any:
    a, shares = _floats(a), inexact(q, "d")
    # In single precision, the result's dtype depends on the version of NumPy.
    if method != "linear" or shares.ndim > 1 or a.dtype != np.float64:
        decline()
    assert ((shares >= 0) & (shares <= 1)).all()
    axes = as_axes(axis, a.ndim)
    rows = np.moveaxis(_samples(a, axes), -1, 0)
    places = shares.reshape(-1) * (len(rows) - 1)
    below = np.minimum(places.astype(np.intp), max(len(rows) - 2, 0))
    low, high = rows[below], rows[np.minimum(below + 1, len(rows) - 1)]
    weight = (places - below)[(slice(None), *(None,) * (rows.ndim - 1))]
    step = high - low
    found = np.where(weight < 0.5, low + step * weight, high - step * (1 - weight))
    return _with_axes(found if shares.ndim else found[0], axes, shares.ndim, keepdims)


@form("numpy", "percentile")
def percentile(
    a: Any, q: Any, axis: Any = None, *, method: Any = "linear", keepdims: Any = False
) -> Any:
    return quantile(a, inexact(q, "d") / 100, axis, method=method, keepdims=keepdims)


def _variables(m: Any, rowvar: Any) -> Any:
    """A row for each variable."""
    m = inexact(m).astype(np.float64)
    if m.ndim not in (1, 2) or (m.ndim == 2 and not fixed(rowvar) and fixed(len(m) == 1)):
        decline()  # Versions of NumPy disagree on a single observation.
    return m[None] if m.ndim == 1 else m if fixed(rowvar) else m.T


@form("numpy", "cov")
def cov(m: Any, y: Any = None, rowvar: Any = True, bias: Any = False, ddof: Any = None) -> Any:
    rows = _variables(m, rowvar)
    if y is not None:
        rows = np.concatenate((rows, _variables(y, rowvar)))
    freedom = rows.shape[1] - (int(not fixed(bias)) if ddof is None else as_int(ddof))
    centred = rows - rows.mean(1, keepdims=True)
    found = centred @ centred.T * (1 / np.float64(max(freedom, 0)))
    return found.reshape(()) if fixed(len(rows) == 1) else found


@form("numpy", "corrcoef")
def corrcoef(x: Any, y: Any = None, rowvar: Any = True) -> Any:
    found = cov(x, y, rowvar)
    if found.ndim == 0:
        return found / found
    spread = np.sqrt(np.diagonal(found))
    return np.clip(found / spread[:, None] / spread, -1, 1)
