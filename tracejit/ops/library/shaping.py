"""Rearranging and joining arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from tracejit.ops.creation import joined
from tracejit.ops.indexing import wrapped
from tracejit.ops.library.scans import along
from tracejit.ops.table import composite, decline, listed
from tracejit.ops.views import as_axes, fixed, main_diagonal, same_shape


@composite((np.ndarray, "reshape"))
def reshape(a: Any, *shape: Any, order: Any = "C") -> Any:
    return np.reshape(a, shape[0] if len(shape) == 1 else shape, order=order)


@composite((np.ndarray, "transpose"))
def transpose(a: Any, *axes: Any) -> Any:
    return np.transpose(a, axes[0] if len(axes) == 1 else axes or None)


@composite((np.ndarray, "flatten"))
def flatten(a: Any) -> Any:
    return a.copy().reshape(-1)


@composite((np.ndarray, "fill"))
def fill(a: Any, value: Any, /) -> None:
    if np.ndim(value):
        decline()
    a[...] = value


@composite((np.ndarray, "conj"), (np.ndarray, "conjugate"))
def conjugate(a: Any) -> Any:
    return np.conjugate(a) if np.iscomplexobj(a) else a


@composite(np.real)
def real(val: Any) -> Any:
    return val.real


@composite(np.imag)
def imag(val: Any) -> Any:
    return val.imag


@composite(np.ndim)
def ndim(a: Any) -> Any:
    return np.asarray(a).ndim


@composite(np.shape)
def shape_of(a: Any) -> Any:
    return np.asarray(a).shape


@composite(np.iscomplexobj)
def iscomplexobj(x: Any) -> Any:
    return np.asarray(x).dtype.kind == "c"


@composite(np.round, np.around, (np.ndarray, "round"))
def round_(a: Any, decimals: Any = 0) -> Any:
    decimals = fixed(decimals)
    if np.asarray(a).dtype.char not in "fd" or abs(decimals) > 22:
        decline()
    if decimals == 0:
        return np.rint(a)
    scale = 10.0 ** abs(decimals)
    if decimals > 0:
        return np.rint(np.multiply(a, scale)) / scale
    return np.rint(np.divide(a, scale)) * scale


@composite(np.moveaxis)
def moveaxis(a: Any, source: Any, destination: Any) -> Any:
    sources, places = as_axes(source, a.ndim), as_axes(destination, a.ndim)
    assert len(sources) == len(places)
    order = [k for k in tuple(range(a.ndim)) if k not in sources]
    for place, axis in sorted(zip(places, sources, strict=True)):
        order.insert(place, axis)
    return np.transpose(a, order)


@composite(np.flip)
def flip(m: Any, axis: Any = None) -> Any:
    axes = as_axes(axis, m.ndim)
    return m[tuple([slice(None, None, -1 if k in axes else 1) for k in tuple(range(m.ndim))])]


@composite(np.concatenate)
def concatenate(arrays: Any, /, axis: Any = 0) -> Any:
    if not isinstance(arrays, (list, tuple)) or axis is None:
        decline()
    parts = [np.asarray(part) for part in listed(arrays)]
    first = parts[0]
    (axis,) = as_axes(axis, first.ndim)
    before, after, length = first.shape[:axis], first.shape[axis + 1 :], 0
    for part in parts:
        assert part.ndim == first.ndim
        same_shape(part.shape[:axis] + part.shape[axis + 1 :], before + after)
        length = length + part.shape[axis]
    dtype = np.result_type(*[part.dtype for part in parts])
    result = joined((*before, length, *after), dtype, parts, axis)
    start = 0
    for part in parts:
        result[along(axis, slice(start, start + part.shape[axis]))] = part
        start = start + part.shape[axis]
    return result


@composite(np.stack)
def stack(arrays: Any, axis: Any = 0) -> Any:
    if not isinstance(arrays, (list, tuple)):
        decline()
    parts = [np.asarray(part) for part in listed(arrays)]
    for part in parts:
        same_shape(part.shape, parts[0].shape)
    return concatenate([np.expand_dims(part, axis) for part in parts], axis)


@composite(np.outer)
def outer(a: Any, b: Any) -> Any:
    a, b = np.asarray(a), np.asarray(b)
    return a.reshape(-1)[:, None] * b.reshape(-1)


@composite(np.trace, (np.ndarray, "trace"))
def trace(a: Any) -> Any:
    if a.ndim != 2:
        decline()
    return main_diagonal(a).sum()


@composite(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    if axis is None:
        return roll(np.ravel(a), shift, 0).reshape(a.shape)
    if np.ndim(shift) or np.ndim(axis):
        decline()
    (axis,) = as_axes(axis, a.ndim)
    length = a.shape[axis]
    result = np.empty_like(a)
    shift = range(shift).stop
    if length > 0:
        cut = wrapped(shift, length)
        result[along(axis, slice(cut, None))] = a[along(axis, slice(length - cut))]
        result[along(axis, slice(cut))] = a[along(axis, slice(length - cut, None))]
    return result
