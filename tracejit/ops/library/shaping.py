"""Rearranging one array, and asking about it."""

from __future__ import annotations

from typing import Any

from tracejit.ir.originals import np
from tracejit.numpy_internals import fourier_function
from tracejit.ops.intrinsics import (
    as_axes,
    as_axis,
    as_int,
    as_ints,
    decline,
    fixed,
    iota,
    is_contiguous,
    listed,
    numeric,
    plausible,
    span,
    taken,
    weak_or_array,
    windows,
    wrapped,
)
from tracejit.ops.library.helpers import axes_of
from tracejit.ops.table import composite


@composite((np.ndarray, "reshape"))
def reshape(a: Any, *shape: Any, order: Any = "C") -> Any:
    if not shape or not isinstance(a, np.ndarray):
        decline()
    return np.reshape(a, shape[0] if len(shape) == 1 else shape, order=order)


@composite((np.ndarray, "transpose"))
def transpose(a: Any, *axes: Any) -> Any:
    return np.transpose(a, axes[0] if len(axes) == 1 else axes or None)


@composite((np.ndarray, "flatten"))
def flatten(a: Any, order: Any = "C") -> Any:
    if order not in ("C", "F"):
        decline()
    a = numeric(a)
    return (a if order == "C" else a.T).copy().reshape(-1)


@composite((np.ndarray, "fill"))
def fill(a: Any, value: Any, /) -> None:
    if numeric(value).ndim or not isinstance(a, np.ndarray):
        decline()
    a[...] = value


@composite(np.real)
def real(val: Any) -> Any:
    return weak_or_array(val).real


@composite(np.imag)
def imag(val: Any) -> Any:
    return weak_or_array(val).imag


@composite(np.ndim)
def ndim(a: Any) -> Any:
    return numeric(a).ndim


@composite(np.shape)
def shape_of(a: Any) -> Any:
    return numeric(a).shape


@composite(np.size)
def size_of(a: Any, axis: Any = None) -> Any:
    a = numeric(a)
    return a.size if axis is None else a.shape[as_axis(axis, a.ndim)]


@composite(np.isscalar)
def isscalar(element: Any) -> Any:
    return not isinstance(weak_or_array(element), np.ndarray)


@composite(np.iscomplexobj)
def iscomplexobj(x: Any) -> Any:
    return numeric(x).dtype.kind == "c"


@composite(np.isrealobj)
def isrealobj(x: Any) -> Any:
    return numeric(x).dtype.kind != "c"


@composite(np.ascontiguousarray)
def ascontiguousarray(a: Any, dtype: Any = None) -> Any:
    return _at_least_1d(np.asarray(a, dtype, "C"))


@composite(np.asfortranarray)
def asfortranarray(a: Any, dtype: Any = None) -> Any:
    return _at_least_1d(np.asarray(a, dtype, "F"))


def _at_least_1d(a: Any) -> Any:
    return a if a.ndim else a.reshape(1)


def _at_least_2d(a: Any) -> Any:
    return a if a.ndim > 1 else a[None] if a.ndim else a.reshape(1, 1)


def _at_least_3d(a: Any) -> Any:
    return a if a.ndim > 2 else _at_least_2d(a)[..., None] if a.ndim else a.reshape(1, 1, 1)


def _for_each(function: Any, widen: Any) -> None:
    @composite(function)
    def at_least(*arys: Any) -> Any:
        widened = tuple([widen(numeric(a)) for a in arys])
        return widened[0] if len(arys) == 1 else widened


_for_each(np.atleast_1d, _at_least_1d)
_for_each(np.atleast_2d, _at_least_2d)
_for_each(np.atleast_3d, _at_least_3d)


def _array(a: Any) -> Any:
    """Decline unless `a` is an array, since NumPy treats a scalar or a list differently."""
    if not isinstance(a, np.ndarray):
        decline()
    return a


@composite(np.squeeze, (np.ndarray, "squeeze"))
def squeeze(a: Any, axis: Any = None) -> Any:
    a = _array(a)
    if axis is None:
        axes = tuple([k for k in axes_of(a) if fixed(a.shape[k] == 1)])
    elif isinstance(axis, (list, range)):
        decline()
    else:
        axes = as_axes(axis, a.ndim)
    for k in axes:
        assert a.shape[k] == 1
    if not axes:
        return a
    return a[(*[0 if k in axes else slice(None) for k in axes_of(a)], ...)]


@composite(np.moveaxis)
def moveaxis(a: Any, source: Any, destination: Any) -> Any:
    if source is None or destination is None:
        decline()
    sources, places = as_axes(source, _array(a).ndim), as_axes(destination, a.ndim)
    assert len(sources) == len(places)
    order = [k for k in axes_of(a) if k not in sources]
    for place, axis in sorted(zip(places, sources, strict=True)):
        order.insert(place, axis)
    return np.transpose(a, order)


@composite(np.swapaxes, (np.ndarray, "swapaxes"))
def swapaxes(a: Any, axis1: Any, axis2: Any) -> Any:
    a = numeric(a)
    one, other = as_axis(axis1, a.ndim), as_axis(axis2, a.ndim)
    return np.transpose(a, [other if k == one else one if k == other else k for k in axes_of(a)])


@composite(np.matrix_transpose)
def matrix_transpose(x: Any, /) -> Any:
    return swapaxes(x, -1, -2)


@composite(np.flip)
def flip(m: Any, axis: Any = None) -> Any:
    m = numeric(m)
    axes = as_axes(axis, m.ndim)
    return m[tuple([slice(None, None, -1 if k in axes else 1) for k in axes_of(m)])]


@composite(np.flipud)
def flipud(m: Any) -> Any:
    return flip(m, 0)


@composite(np.fliplr)
def fliplr(m: Any) -> Any:
    return flip(m, 1)


@composite(np.rot90)
def rot90(m: Any, k: Any = 1, axes: Any = (0, 1)) -> Any:
    m, turns = numeric(m), fixed(as_int(k) % 4)
    one, other = as_axes(listed(axes), m.ndim)
    if turns % 2:
        return swapaxes(flip(m, other if turns == 1 else one), one, other)
    return flip(m, (one, other) if turns else ())


@composite(np.lib.stride_tricks.sliding_window_view)
def sliding_window_view(x: Any, window_shape: Any, axis: Any = None) -> Any:
    x, sizes = numeric(x), as_ints(window_shape)
    axes = axes_of(x) if axis is None else tuple([as_axis(k, x.ndim) for k in as_ints(axis)])
    if not sizes or len(axes) != len(sizes):
        decline()
    for size, k in zip(sizes, axes, strict=True):
        x = windows(x, size, k)
    return x


def _roll_axis(a: Any, shift: Any, axis: int) -> Any:
    length = a.shape[axis]
    if axis < a.ndim - 1 and is_contiguous(np.empty_like(a)) and plausible(length > 0):
        # Whole rows are read from elsewhere, which needs no copy.
        assert length > 0
        rows = iota(length) - wrapped(shift, length)
        return taken(a, np.where(rows < 0, rows + length, rows), axis)
    result = np.empty_like(a)
    if length > 0:
        cut = wrapped(shift, length)
        span(result, cut, length - cut, axis)[...] = span(a, 0, length - cut, axis)
        span(result, 0, cut, axis)[...] = span(a, length - cut, cut, axis)
    return result


def _shift_halves(function: Any, direction: int) -> None:
    @composite(function)
    def shift(x: Any, axes: Any = None) -> Any:
        x = numeric(x)
        chosen = as_axes(axes, x.ndim)
        return roll(x, [direction * (x.shape[k] // 2) for k in chosen], chosen)


_shift_halves(fourier_function("fftshift"), 1)
_shift_halves(fourier_function("ifftshift"), -1)


@composite(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    a = numeric(a)
    if axis is None:
        return _roll_axis(a.reshape(-1), as_int(shift), 0).reshape(a.shape)
    shifts, axes = as_ints(shift), as_ints(axis)
    if len(shifts) == 1:
        shifts = shifts * len(axes)
    if not axes or len(shifts) != len(axes):
        decline()
    for step, k in zip(shifts, axes, strict=True):
        a = _roll_axis(a, step, as_axis(k, a.ndim))
    return a
