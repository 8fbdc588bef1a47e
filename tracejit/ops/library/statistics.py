"""Reductions."""

from __future__ import annotations

from typing import Any

import numpy as np

from tracejit.ops.elementwise import store_result
from tracejit.ops.reductions import locate, reduce
from tracejit.ops.table import composite, decline
from tracejit.ops.views import as_axes


def _deliver(result: Any, out: Any) -> Any:
    if out is None:
        return result
    if out.dtype != result.dtype:
        decline()
    assert out.shape == result.shape
    return store_result(out, result)


@composite((np.ufunc, "reduce"))
def ufunc_reduce(
    fn: Any,
    array: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    if where is not True:
        if fn is not np.add and fn is not np.logical_or:
            decline()
        array = np.where(np.broadcast_to(where, array.shape), array, array.dtype.type(0))
    result = reduce(fn, array, axis, dtype, keepdims)
    if initial is not None:
        if fn is np.multiply:
            decline()
        result = fn(result.dtype.type(initial), result)
    return _deliver(result, out)


def _reductions(function: Any, fn: np.ufunc, *aliases: Any) -> None:
    def total(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        keepdims: Any = False,
        initial: Any = None,
        where: Any = True,
    ) -> Any:
        return ufunc_reduce(fn, a, axis, dtype, out, keepdims, initial, where)

    def extreme(
        a: Any, axis: Any = None, out: Any = None, keepdims: Any = False, initial: Any = None
    ) -> Any:
        if initial is not None:
            decline()
        return ufunc_reduce(fn, a, axis, None, out, keepdims)

    lowering = total if fn in (np.add, np.multiply) else extreme
    composite(function, (np.ndarray, function.__name__), *aliases)(lowering)


_reductions(np.sum, np.add)
_reductions(np.prod, np.multiply)
_reductions(np.min, np.minimum, np.amin)
_reductions(np.max, np.maximum, np.amax)
_reductions(np.any, np.logical_or)
_reductions(np.all, np.logical_and)


@composite(np.argmin, (np.ndarray, "argmin"))
def argmin(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return locate("argmin", a, axis, keepdims)


@composite(np.argmax, (np.ndarray, "argmax"))
def argmax(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return locate("argmax", a, axis, keepdims)


def count_along(a: Any, axis: Any) -> Any:
    count = 1
    for k in as_axes(axis, a.ndim):
        assert a.shape[k] > 0
        count = count * a.shape[k]
    return count


@composite(np.mean, (np.ndarray, "mean"))
def mean(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False
) -> Any:
    a = np.asarray(a)
    if dtype is None and a.dtype.kind in "biu":
        dtype = np.float64
    total = reduce(np.add, a, axis, dtype, keepdims)
    if total.dtype.kind in "biu":
        decline()
    return _deliver(np.divide(total, count_along(a, axis)), out)


@composite(np.var, (np.ndarray, "var"))
def var(
    a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: Any = False
) -> Any:
    a = np.asarray(a)
    centred = a - mean(a, axis, dtype, None, True)
    if centred.dtype.kind == "c":
        if dtype is not None:
            decline()
        squares = centred.real * centred.real + centred.imag * centred.imag
    else:
        squares = centred * centred
    if not isinstance(ddof, int):
        ddof = float(ddof)
    freedom = count_along(a, axis) - ddof
    assert freedom > 0
    return np.divide(reduce(np.add, squares, axis, dtype, keepdims), freedom)


@composite(np.std, (np.ndarray, "std"))
def std(
    a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: Any = False
) -> Any:
    return np.sqrt(var(a, axis, dtype, ddof=ddof, keepdims=keepdims))


@composite(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:  # noqa: A002
    x = np.asarray(x)
    if x.dtype.kind in "biu":
        x = x.astype(np.float64)
    rank = len(as_axes(axis, x.ndim))
    if ord is None and (axis is None or rank <= 2) or (ord == 2 and rank == 1):
        squares = x.real * x.real + x.imag * x.imag if x.dtype.kind == "c" else x * x
        return np.sqrt(reduce(np.add, squares, axis, None, keepdims))
    decline()
    return None


@composite(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return reduce(np.add, np.asarray(a, dtype=bool), axis, np.intp, keepdims)
