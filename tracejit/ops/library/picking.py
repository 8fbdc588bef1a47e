"""Reading and writing chosen elements."""

from __future__ import annotations

from typing import Any

from tracejit.ir.originals import np
from tracejit.ops.intrinsics import (
    as_axis,
    assign_where,
    decline,
    iota,
    is_contiguous,
    listed,
    numeric,
    plausible,
    promoted,
    same_shape,
    to_fill,
    weak_or_array,
)
from tracejit.ops.library.helpers import along, axes_of, placed, scalar_if_0d
from tracejit.ops.table import composite


def _as_indices(indices: Any) -> Any:
    indices = numeric(indices)
    if indices.dtype.kind not in "iu" or indices.dtype == np.uint64:
        decline()
    return indices


def _moved_inside(indices: Any, size: Any, mode: Any) -> Any:
    if mode == "raise":
        return indices
    if mode not in ("wrap", "clip"):
        decline()
    assert size > 0
    indices = indices.astype(np.intp)
    return indices % size if mode == "wrap" else np.clip(indices, 0, size - 1)


@composite(np.take, (np.ndarray, "take"))
def take(a: Any, indices: Any, axis: Any = None, *, mode: Any = "raise") -> Any:
    a = numeric(a)
    if axis is None:
        a, axis = a.reshape(-1), 0
    axis = as_axis(axis, a.ndim)
    indices = _moved_inside(_as_indices(indices), a.shape[axis], mode)
    return a[along(axis, scalar_if_0d(indices))].copy()


def _along_axis(a: Any, indices: Any, axis: Any) -> Any:
    if not isinstance(a, np.ndarray) or not isinstance(indices, np.ndarray) or axis is None:
        decline()
    assert indices.ndim == a.ndim
    axis, indices = as_axis(axis, a.ndim), _as_indices(indices)
    return tuple(
        [indices if k == axis else placed(iota(a.shape[k]), k, a.ndim) for k in axes_of(a)]
    )


@composite(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Any:
    return arr[_along_axis(arr, indices, axis)]


@composite(np.put_along_axis)
def put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    if not isinstance(indices, np.ndarray):
        decline()
    # Indices repeat only along the axis, so their order in memory does not matter.
    key = _along_axis(arr, indices.copy(), axis)
    arr[key] = listed(values) if isinstance(values, (list, tuple)) else weak_or_array(values)


def _values_for(target: Any, values: Any, size: Any) -> Any:
    """One value, or `size` of them. NumPy would repeat any other number."""
    if not isinstance(target, np.ndarray):
        decline()
    values = weak_or_array(values)
    if not isinstance(values, np.ndarray):
        if not isinstance(values, (int, float)) and values.dtype != target.dtype:
            decline()
        return values
    if not plausible(values.size == size) or not np.can_cast(values.dtype, target.dtype):
        decline()
    same_shape((values.size,), (size,))
    return values.flatten()


@composite(np.put)
def put(a: Any, ind: Any, v: Any, mode: Any = "raise") -> None:
    indices = _as_indices(ind).flatten()
    values = _values_for(a, v, len(indices))
    if not is_contiguous(a):
        decline()
    assert a.size > 0
    a.reshape(-1)[_moved_inside(indices, a.size, mode)] = values


@composite((np.ndarray, "put"))
def put_method(a: Any, indices: Any, values: Any, mode: Any = "raise") -> None:
    put(a, indices, values, mode)


@composite(np.putmask)
def putmask(a: Any, /, mask: Any, values: Any) -> None:
    mask = numeric(mask).astype(bool)
    values = _values_for(a, values, mask.size)
    if mask.ndim != a.ndim:
        decline()
    same_shape(mask.shape, a.shape)
    assign_where(a, values.reshape(a.shape) if isinstance(values, np.ndarray) else values, mask)


@composite(np.copyto)
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    src = weak_or_array(src)
    if not isinstance(dst, np.ndarray):
        decline()
    is_python_number = not isinstance(src, (np.ndarray, np.generic))
    if is_python_number and casting not in ("same_kind", "unsafe"):
        decline()
    if not np.can_cast(promoted(src, dst) if is_python_number else src.dtype, dst.dtype, casting):
        decline()
    if is_python_number and promoted(src, dst) != dst.dtype:
        decline()
    source = src if is_python_number or src.dtype == dst.dtype else to_fill(src, dst)
    if where is True:
        dst[...] = source
        return
    mask = numeric(where)
    # A cast of an element that is skipped must not warn.
    if mask.dtype != bool or not (is_python_number or np.can_cast(src.dtype, dst.dtype)):
        decline()
    assign_where(dst, source, mask)


@composite(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    conditions = tuple([numeric(condition) for condition in listed(condlist)])
    choices = tuple([weak_or_array(choice) for choice in listed(choicelist)])
    if not conditions or len(conditions) != len(choices):
        decline()
    default = weak_or_array(default)
    dtype = promoted(*choices, default)
    result = np.asarray(default, dtype)
    for condition, choice in zip(conditions[::-1], choices[::-1], strict=True):
        assert condition.dtype == bool
        result = np.where(condition, np.asarray(choice, dtype), result)
    return result.copy()


@composite(np.compress)
def compress(condition: Any, a: Any, axis: Any = None) -> Any:
    condition = numeric(condition)
    assert condition.ndim == 1
    return take(a, np.flatnonzero(condition), axis)


@composite((np.ndarray, "compress"))
def compress_method(a: Any, condition: Any, axis: Any = None) -> Any:
    return compress(condition, a, axis)


@composite(np.extract)
def extract(condition: Any, arr: Any) -> Any:
    return take(arr, np.flatnonzero(condition))
