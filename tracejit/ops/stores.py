"""Writing into arrays."""

from __future__ import annotations

import functools
from typing import Any

from tracejit.ir.nodes import root_of
from tracejit.ir.ops import Fn, Op
from tracejit.ir.originals import np
from tracejit.ir.values import (
    INT_MAX,
    Access,
    Array,
    DType,
    Operand,
    Scalar,
    Value,
    integer_range,
    is_array,
    is_dynamic,
    is_numeric,
    shape_of,
    type_of,
)  # fmt: skip
from tracejit.numpy_internals import raises
from tracejit.ops import numbers, views
from tracejit.ops.limits import limit_cast
from tracejit.ops.recorder import Recorder
from tracejit.reasons import ProgramRaises, Reason, Unsupported


def need_writeable(array: Value) -> None:
    if array.type.access == Access.READ_ONLY:
        raise ProgramRaises("an array is read-only")
    if array.type.access == Access.OVERLAPPING:
        raise Unsupported(Reason.NUMPY, "a write to an array that overlaps itself")


@functools.cache
def _wraps(source: DType, target: DType) -> bool:
    """Whether storing a NumPy integer that does not fit is a cast, and not an error."""
    largest = np.iinfo(source).max
    fails = raises(OverflowError, np.empty(1, target).__setitem__, 0, source.type(largest))
    return not fails and largest > np.iinfo(target).max


def stored(rec: Recorder, value: Any, dtype: DType) -> Operand:
    """Convert a value as assignment does."""
    if not is_numeric(value):
        raise Unsupported(Reason.NUMPY, "storing this type")
    kind = type_of(value)
    limit_cast(kind.dtype, dtype)
    if is_array(value):
        if kind.dtype == dtype:
            return value
        return rec.map(Array.dense(dtype, kind.shape, kind.order), Fn.CAST, [value])
    if dtype.kind in "iu" and (kind.weak or not np.can_cast(kind.dtype, dtype)):
        if kind.weak or kind.dtype.kind == "f" or not _wraps(kind.dtype, dtype):
            value, (low, high) = numbers.to_int(rec, value), integer_range(dtype)
            limit = min(high, INT_MAX) if is_dynamic(value) else high
            numbers.within(rec, value, low, limit, "a number does not fit the array's dtype")
    elif kind.weak and kind.dtype.kind == "i" and dtype.kind in "fc":
        value = numbers.to_float(rec, value)
    return numbers.convert(rec, value, Scalar(dtype))


def _same_elements(left: Value, right: Operand) -> bool:
    if left is right:
        return True
    if not is_array(right) or not (left.node.op is right.node.op is Op.VIEW):
        return False
    return bool(left.node.inputs == right.node.inputs and left.type.shape == right.type.shape)


def assign(rec: Recorder, target: Value, value: Operand, mask: Operand | None = None) -> None:
    """`target[...] = value`, as though the value were read in full first."""
    need_writeable(target)
    if _same_elements(target, value):
        return
    shape = target.type.shape
    value = views.fit(rec, stored(rec, value, target.type.dtype), shape)
    if _copies_in_order(target, value):
        raise Unsupported(Reason.NUMPY, "an overlapping copy between unequal strides")
    if mask is not None:
        if len(shape_of(mask)) > len(shape):
            raise ProgramRaises("a mask has too many axes")
        rec.write(Op.ASSIGN, [target, value, views.fit(rec, mask, shape)])
    elif not shape:
        rec.write(Op.STORE, [target, numbers.element(rec, value)])
    else:
        rec.write(Op.ASSIGN, [target, value])


def _copies_in_order(target: Value, value: Operand) -> bool:
    """Whether NumPy copies these vectors element by element, and may read what it has written."""
    if not is_array(value) or target.type.ndim != 1 or root_of(value) is not root_of(target):
        return False
    (step,), (other,) = target.type.strides, value.type.strides
    return bool(step != other and step != -other and other != 0)
