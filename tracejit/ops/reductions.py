"""`ufunc.reduce`, `argmin` and `argmax`."""

from __future__ import annotations

from typing import Any

from tracejit.ir.elements import ELEMENTS
from tracejit.ir.ops import Fn, Op
from tracejit.ir.originals import math, np
from tracejit.ir.values import BOOL, INT, Array, DType, Operand, Scalar, Value, is_array
from tracejit.ops import creation, facts, masks, numbers, views
from tracejit.ops.layout import as_seen_by_numpy, ufunc_order
from tracejit.ops.limits import limit_cast
from tracejit.ops.recorder import Recorder
from tracejit.ops.table import intrinsic
from tracejit.reasons import Reason, Unsupported

_STARTS = {fn: row.identity for fn, row in ELEMENTS.items() if row.identity is not None}
#: NumPy gives these no identity, so they fail on an empty array.
_EXTREMES = tuple(fn for fn, start in _STARTS.items() if math.isinf(start))
_WITH_IDENTITY = tuple(fn for fn in _STARTS if fn not in _EXTREMES)


def _emit(
    rec: Recorder, fn: Any, array: Value, axes: tuple[int, ...], dtype: DType, keepdims: Any
) -> Operand:
    has_order = array.type.ndim > len(axes) + 1 and fn in _WITH_IDENTITY
    # Find the order first, because a cast would give broadcast axes strides of their own.
    walked = ufunc_order([as_seen_by_numpy(rec, array) if has_order else array.type])
    if not isinstance(fn, Fn):
        array = creation.converted(rec, array, dtype)
    kind = array.type
    if fn in _EXTREMES:
        if kind.dtype.kind == "c":
            raise Unsupported(Reason.NUMPY, "ordering complex numbers")
        for axis in axes:
            facts.ensure(rec, kind.shape[axis] - 1, "there is nothing to reduce")
    kept = [axis for axis in range(kind.ndim) if axis not in axes]
    order = [kept.index(axis) for axis in walked if axis in kept]
    shape = [kind.shape[axis] for axis in kept]
    result_type = Array.dense(dtype, shape, None if isinstance(fn, Fn) else order)
    source = (None if kept else masks.padded(rec, fn, array)) or array
    over = axes if source is array else tuple(range(source.type.ndim))
    result = rec.value(result_type if kept else Scalar(dtype), Op.REDUCE, [source], fn, axes=over)
    if not facts.constant(rec, numbers.as_index(rec, keepdims), "keepdims") or not kind.ndim:
        return result
    full = [1 if axis in axes else size for axis, size in enumerate(kind.shape)]
    strides = Array.dense(dtype, full, None if isinstance(fn, Fn) else walked).strides
    unit_strides = {axis: strides[axis] for axis in axes}
    return views.insert_axes(rec, creation.asarray(rec, result), axes, unit_strides)


@intrinsic
def reduce(rec: Recorder, fn: Any, a: Any, axis: Any, dtype: Any, keepdims: Any) -> Operand:
    array = creation.asarray(rec, a)
    if fn not in _WITH_IDENTITY + _EXTREMES or isinstance(axis, list):
        raise Unsupported(Reason.NUMPY, f"this call of {fn.__name__}.reduce")
    axes = tuple(sorted(views.as_axes(rec, axis, array.type.ndim)))
    wanted = None if dtype is None else numbers.as_dtype(dtype)
    if wanted is not None:
        limit_cast(array.type.dtype, wanted)
    try:
        dtype = fn.reduce(np.ones(1, array.type.dtype), dtype=wanted).dtype
    except TypeError:
        raise Unsupported(Reason.NUMPY, f"{fn.__name__}.reduce of this dtype") from None
    if dtype == np.float16 and fn in (np.add, np.multiply):
        raise Unsupported(Reason.NUMPY, "a float16 total")
    return _emit(rec, fn, array, axes, dtype, keepdims)


def all_true(rec: Recorder, conditions: Operand) -> Operand:
    """`np.all`, for a check on the very elements that the next node reads."""
    if not is_array(conditions):
        return conditions
    axes = tuple(range(conditions.type.ndim))
    return rec.value(Scalar(BOOL.dtype), Op.REDUCE, [conditions], np.logical_and, axes=axes)


@intrinsic
def locate(rec: Recorder, name: str, a: Any, axis: Any, keepdims: Any) -> Operand:
    """`argmin` or `argmax`."""
    array = creation.asarray(rec, a)
    ndim = array.type.ndim
    axes = tuple(range(ndim)) if axis is None else (views.as_axis(rec, axis, ndim),)
    return _emit(rec, Fn(name), array, axes, INT.dtype, keepdims)
