"""Reductions."""

from __future__ import annotations

from typing import Any

from tracejit.ir.originals import np
from tracejit.ops.intrinsics import (
    as_axes,
    as_if_copied,
    decline,
    fixed,
    in_place_of,
    is_contiguous,
    numeric,
    promoted,
    same_shape,
)
from tracejit.ops.library.helpers import (
    deliver,
    is_inexact,
    magnitude_squared,
    placed,
    scalar_if_0d,
)
from tracejit.ops.reductions import locate, reduce
from tracejit.ops.table import composite

#: Older versions of NumPy count over all axes in a Python int.
_COUNTS_IN_INT = not isinstance(np.count_nonzero([1]), np.generic)


def _neutral(fn: Any, array: Any, initial: Any) -> Any:
    """A value that can take the place of the elements that `where=` leaves out."""
    if fn is np.add or fn is np.logical_or:
        return array.dtype.type(0)
    if fn is np.logical_and or (fn is np.multiply and array.dtype.kind != "c"):
        return array.dtype.type(1)
    if initial is ... or not (fn is np.minimum or fn is np.maximum):
        decline()
    return array.dtype.type(initial)


def _mask_for(array: Any, where: Any) -> Any:
    mask = numeric(where)
    if mask.dtype != bool:
        decline()
    return np.broadcast_to(mask, array.shape)


@composite((np.ufunc, "reduce"))
def ufunc_reduce(
    fn: Any,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = ...,
    where: Any = True,
) -> Any:
    if isinstance(initial, float):  # It is assigned, and not cast.
        initial = float(initial)
    if where is not True:
        array = numeric(array)
        if dtype is not None and (fn is np.minimum or fn is np.maximum):
            decline()
        array = np.where(_mask_for(array, where), array, _neutral(fn, array, initial))
    result = reduce(fn, array, axis, dtype, keepdims)
    if initial is not ...:
        if fn is np.multiply or not isinstance(initial, (int, float)):
            decline()
        result = fn(result.dtype.type(initial), result)
    return deliver(result, out)


def _totals(function: Any, fn: np.ufunc) -> None:
    @composite(function, (np.ndarray, function.__name__))
    def total(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        keepdims: Any = False,
        initial: Any = ...,
        where: Any = True,
    ) -> Any:
        return ufunc_reduce(fn, a, axis, dtype, out, keepdims, initial, where)


def _extremes(function: Any, alias: Any, fn: np.ufunc) -> None:
    @composite(function, (np.ndarray, function.__name__), alias)
    def extreme(
        a: Any,
        axis: Any = None,
        out: Any = None,
        keepdims: Any = False,
        initial: Any = ...,
        where: Any = True,
    ) -> Any:
        return ufunc_reduce(fn, a, axis, None, out, keepdims, initial, where)


def _quantifiers(function: Any, fn: np.ufunc) -> None:
    @composite(function, (np.ndarray, function.__name__))
    def quantifier(
        a: Any, axis: Any = None, *, out: Any = None, keepdims: Any = False, where: Any = True
    ) -> Any:
        return ufunc_reduce(fn, a, axis, bool, out, keepdims, ..., where)


_totals(np.sum, np.add)
_totals(np.prod, np.multiply)
_extremes(np.min, np.amin, np.minimum)
_extremes(np.max, np.amax, np.maximum)
_quantifiers(np.any, np.logical_or)
_quantifiers(np.all, np.logical_and)


@composite(np.argmin, (np.ndarray, "argmin"))
def argmin(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return locate("argmin", a, axis, keepdims)


@composite(np.argmax, (np.ndarray, "argmax"))
def argmax(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return locate("argmax", a, axis, keepdims)


@composite(np.ptp)
def ptp(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    a = numeric(a)
    return np.subtract(a.max(axis, keepdims=keepdims), a.min(axis, keepdims=keepdims))


@composite(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    count = _count_true(numeric(a).astype(bool, copy=False), axis, keepdims)
    return int(count) if _COUNTS_IN_INT and axis is None and not keepdims else count


def _count_true(mask: Any, axis: Any, keepdims: Any) -> Any:
    return reduce(np.add, mask, axis, np.intp, keepdims)


def _count(a: Any, axis: Any, keepdims: Any, where: Any = True) -> Any:
    """How many elements each total holds. NumPy warns if there are none."""
    if where is not True:
        counts = _count_true(_mask_for(a, where), axis, keepdims)
        assert (counts > 0).all()
        return counts
    count = 1
    for k in as_axes(axis, a.ndim):
        assert a.shape[k] > 0
        count = count * a.shape[k]
    return count


def _divided(total: Any, count: Any) -> Any:
    """A quotient in the dtype and memory order of the total."""
    if isinstance(count, np.ndarray):
        return in_place_of(np.full_like(total, total / count), total)
    # Up to 2**24 this is NumPy's quotient in float64, rounded to the total's dtype.
    return in_place_of(np.divide(total, float(count)), total)


@composite(np.mean, (np.ndarray, "mean"))
def mean(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    *,
    where: Any = True,
) -> Any:
    a = numeric(a)
    if dtype is None and a.dtype == np.float16 and out is None:
        return mean(a, axis, np.float32, None, keepdims, where=where).astype(np.float16)
    if dtype is None and not is_inexact(a):
        dtype = np.float64
    total = ufunc_reduce(np.add, a, axis, dtype, None, keepdims, ..., where)
    if not is_inexact(total):
        decline()
    return deliver(_divided(total, _count(a, axis, keepdims, where)), out)


@composite(np.var, (np.ndarray, "var"))
def var(
    a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: Any = False
) -> Any:
    a = numeric(a)
    if a.dtype == np.float16 or (a.dtype.kind == "c" and dtype is not None):
        decline()
    # A vector's mean stays a number, so that `x[mask].var()` need not pack the elements.
    squares = magnitude_squared(a - mean(a, axis, dtype, None, a.ndim != 1))
    freedom = _count(a, axis, keepdims) - (ddof if isinstance(ddof, int) else float(ddof))
    assert freedom > 0
    return _divided(reduce(np.add, squares, axis, dtype, keepdims), freedom)


@composite(np.std, (np.ndarray, "std"))
def std(
    a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: Any = False
) -> Any:
    variance = var(a, axis, dtype, ddof=ddof, keepdims=keepdims)
    return in_place_of(np.sqrt(variance), variance)


@composite(np.average)
def average(
    a: Any, axis: Any = None, weights: Any = None, returned: Any = False, *, keepdims: Any = False
) -> Any:
    a = numeric(a)
    axes = as_axes(axis, a.ndim)
    if weights is None:
        assert a.size > 0
        result = mean(a, axes, None, None, keepdims)
        return _with_scale(result, float(_count(a, axes, keepdims)), returned)
    weights = numeric(weights)
    if weights.ndim != a.ndim:
        if axis is None or len(axes) != 1:
            decline()
        same_shape(weights.shape, (a.shape[axes[0]],))
        weights = placed(weights, axes[0], a.ndim)
    else:
        same_shape(weights.shape, a.shape)
    dtype = promoted(a, weights) if is_inexact(a) else promoted(a, weights, np.float64(0))
    scale = reduce(np.add, weights, axes, dtype, keepdims)
    assert (scale != 0).all()
    total = reduce(np.add, np.multiply(a, weights, dtype=dtype), axes, None, keepdims)
    return _with_scale(total / scale, scale, returned)


def _with_scale(result: Any, scale: Any, returned: Any) -> Any:
    if not fixed(returned):
        return result
    if isinstance(scale, np.ndarray) and not is_contiguous(scale):
        decline()
    return result, scalar_if_0d(np.full(result.shape, scale, result.dtype))


def _without_nan(a: Any, filler: Any) -> Any:
    a = numeric(a)
    if not is_inexact(a):
        return a
    a = as_if_copied(a)
    return np.where(np.isnan(a), a.dtype.type(filler), a)


def _ignoring_nan(function: Any, running: Any, fn: np.ufunc) -> None:
    @composite(function)
    def total(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Any:
        return ufunc_reduce(fn, _without_nan(a, fn.identity), axis, dtype, None, keepdims)

    @composite(running)
    def running_total(a: Any, axis: Any = None, dtype: Any = None) -> Any:
        plain = np.cumsum if fn is np.add else np.cumprod
        return plain(_without_nan(a, fn.identity), axis, dtype)


_ignoring_nan(np.nansum, np.nancumsum, np.add)
_ignoring_nan(np.nanprod, np.nancumprod, np.multiply)


def _nan_extremes(function: Any, locator: Any, fn: np.ufunc, name: str, filler: float) -> None:
    @composite(function)
    def extreme(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
        result = reduce(fn, a, axis, None, keepdims)
        assert not np.isnan(result).any()
        return result

    @composite(locator)
    def position(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
        assert not np.isnan(numeric(a)).all(axis).any()
        return locate(name, _without_nan(a, filler), axis, keepdims)


_nan_extremes(np.nanmin, np.nanargmin, np.fmin, "argmin", np.inf)
_nan_extremes(np.nanmax, np.nanargmax, np.fmax, "argmax", -np.inf)


@composite(np.nanmean)
def nanmean(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    a = numeric(a)
    if not is_inexact(a):
        return mean(a, axis, None, None, keepdims)
    if a.dtype == np.float16:
        decline()
    a = as_if_copied(a)
    return mean(a, axis, None, None, keepdims, where=~np.isnan(a))


@composite(np.nanvar)
def nanvar(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Any:
    a = numeric(a)
    if not is_inexact(a):
        return var(a, axis, ddof=ddof, keepdims=keepdims)
    a = as_if_copied(a)
    missing = np.isnan(a)
    centred = np.where(missing, a.dtype.type(0), a - nanmean(a, axis, keepdims=True))
    freedom = _count_true(~missing, axis, keepdims) - float(ddof)
    assert (freedom > 0).all()
    return _divided(reduce(np.add, magnitude_squared(centred), axis, None, keepdims), freedom)


@composite(np.nanstd)
def nanstd(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Any:
    variance = nanvar(a, axis, ddof=ddof, keepdims=keepdims)
    return in_place_of(np.sqrt(variance), variance)
