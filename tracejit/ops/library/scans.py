"""Running totals and differences."""

from __future__ import annotations

from typing import Any

from tracejit.ir.originals import np
from tracejit.ops.intrinsics import (
    as_axes,
    as_axis,
    as_int,
    decline,
    fixed,
    item,
    numeric,
    set_item,
)
from tracejit.ops.library.helpers import along, deliver, is_inexact, placed
from tracejit.ops.table import composite


@composite((np.ufunc, "accumulate"))
def accumulate(fn: Any, array: Any, axis: Any = 0, dtype: Any = None, out: Any = None) -> Any:
    array = numeric(array)
    if array.ndim == 0 or fn.nin != 2 or (array.dtype.kind == "c" and dtype is not None):
        decline()
    axis = as_axis(axis, array.ndim)
    if dtype is None:
        widens = fn is np.add or fn is np.multiply
        dtype = np.sum(array[along(axis, slice(0))]).dtype if widens else array.dtype
    source = np.moveaxis(array.astype(dtype, copy=False), axis, -1)
    if fn(source[..., :0], source[..., :0]).dtype != source.dtype:
        decline()
    result = np.empty_like(np.logical_not(array), dtype=dtype)  # in the order of a ufunc's result
    target, length = np.moveaxis(result, axis, -1), array.shape[axis]
    if length > 0:
        if axis == array.ndim - 1:
            for row in np.ndindex(source.shape[:-1]):
                _accumulate_row(fn, source[row], target[row])
        else:
            target[..., 0] = source[..., 0]
            for k in range(1, length):
                fn(target[..., k - 1], source[..., k], out=target[..., k])
    return deliver(result, out)


def _accumulate_row(fn: Any, source: Any, target: Any) -> None:
    total = item(source, 0)
    set_item(target, 0, total)
    for k in range(1, len(source)):
        total = fn(total, item(source, k))
        set_item(target, k, total)


@composite(np.cumsum, (np.ndarray, "cumsum"))
def cumsum(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
    if axis is None:
        return accumulate(np.add, numeric(a).reshape(-1), 0, dtype, out)
    return accumulate(np.add, a, axis, dtype, out)


@composite(np.cumprod, (np.ndarray, "cumprod"))
def cumprod(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Any:
    if axis is None:
        return accumulate(np.multiply, numeric(a).reshape(-1), 0, dtype, out)
    return accumulate(np.multiply, a, axis, dtype, out)


def _as_edge(values: Any, a: Any, axis: int) -> Any:
    values = numeric(values)
    if values.ndim:
        return values
    return np.broadcast_to(values, (*a.shape[:axis], 1, *a.shape[axis + 1 :]))


@composite(np.diff)
def diff(a: Any, n: Any = 1, axis: Any = -1, prepend: Any = ..., append: Any = ...) -> Any:
    n = fixed(as_int(n))
    if n == 0:
        return a
    assert n > 0
    a = numeric(a)
    axis = as_axis(axis, a.ndim)
    if prepend is not ... or append is not ...:
        before = () if prepend is ... else (_as_edge(prepend, a, axis),)
        after = () if append is ... else (_as_edge(append, a, axis),)
        a = np.concatenate((*before, a, *after), axis)
    for _ in (None,) * n:
        later, earlier = a[along(axis, slice(1, None))], a[along(axis, slice(-1))]
        a = later != earlier if a.dtype == bool else later - earlier
    return a


def _slope(f: Any, axis: int, dx: Any, edge_order: int) -> Any:
    assert f.shape[axis] > edge_order
    if numeric(dx).ndim:
        decline()
    result = np.empty_like(f)
    y, out = np.moveaxis(f, axis, 0), np.moveaxis(result, axis, 0)
    out[1:-1] = (y[2:] - y[:-2]) / (2.0 * dx)
    if edge_order == 1:
        out[0] = (y[1] - y[0]) / dx
        out[-1] = (y[-1] - y[-2]) / dx
    else:
        out[0] = -1.5 / dx * y[0] + 2.0 / dx * y[1] + -0.5 / dx * y[2]
        out[-1] = 0.5 / dx * y[-3] + -2.0 / dx * y[-2] + 1.5 / dx * y[-1]
    return result


@composite(np.gradient)
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: Any = 1) -> Any:
    f, edge_order = numeric(f), fixed(edge_order)
    if f.dtype == bool or f.ndim == 0 or edge_order not in (1, 2):
        decline()
    if not is_inexact(f):
        f = f.astype(np.float64)
    axes = as_axes(axis, f.ndim)
    steps = varargs if len(varargs) > 1 else (varargs or (1.0,)) * len(axes)
    assert len(steps) == len(axes)
    slopes = tuple([_slope(f, along_, steps[k], edge_order) for k, along_ in enumerate(axes)])
    return slopes[0] if len(axes) == 1 else slopes


@composite(np.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Any:
    y = numeric(y)
    axis = as_axis(axis, y.ndim)
    if x is not None:
        x = numeric(x)
        if x.ndim not in (1, y.ndim):
            decline()
        dx = placed(diff(x), axis, y.ndim) if x.ndim == 1 else diff(x, 1, axis)
    return (dx * (y[along(axis, slice(1, None))] + y[along(axis, slice(-1))]) / 2.0).sum(axis)
