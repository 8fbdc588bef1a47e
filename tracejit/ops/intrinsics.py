"""Steps that composites need and NumPy has no name for.

Most skip a check that the composite has made needless.
"""

from __future__ import annotations

from typing import Any, NoReturn

from tracejit.analysis.alias import are_distinct
from tracejit.ir.ops import Fn, Op
from tracejit.ir.originals import np
from tracejit.ir.poly import Index, Poly, interval
from tracejit.ir.python.expressions import estimate
from tracejit.ir.values import (
    INT,
    SIZE_MAX,
    Access,
    Array,
    Operand,
    Scalar,
    Value,
    index_in,
    is_array,
    is_dynamic,
    is_numeric,
    type_of,
    value_in,
)
from tracejit.numpy_internals import raises
from tracejit.ops import (
    creation,
    elementwise,
    facts,
    indexing,
    layout,
    masks,
    numbers,
    reshaping,
    stores,
    views,
)
from tracejit.ops.recorder import Recorder
from tracejit.ops.table import intrinsic
from tracejit.ops.views import AXIS
from tracejit.reasons import Reason, Unsupported

# `numeric` is `np.asarray`, and `as_int` is `operator.index`. Both decline what is not numeric.
as_axes = intrinsic(views.as_axes)
as_axis = intrinsic(views.as_axis)
as_int = intrinsic(numbers.as_index)
is_contiguous = intrinsic(reshaping.is_contiguous)
item = intrinsic(indexing.row)
main_diagonal = intrinsic(views.main_diagonal)
numeric = intrinsic(creation.asarray)
same_shape = intrinsic(views.same_shape)
unpicked = intrinsic(masks.unpicked)
windows = intrinsic(views.windows)


@intrinsic
def decline(_: Recorder) -> NoReturn:
    """Leave the call of the composite that is being traced to NumPy."""
    raise Unsupported(Reason.NUMPY, "this form of the call")


@intrinsic
def listed(rec: Recorder, items: Any) -> tuple[Any, ...]:
    """A list or tuple as nested tuples, declining unless its length is fixed."""
    if not isinstance(items, list | tuple):
        raise Unsupported(Reason.NUMPY, "a list whose length varies")
    return tuple(listed(rec, x) if isinstance(x, list | tuple) else x for x in items)


@intrinsic
def weak_or_array(rec: Recorder, value: Any) -> Operand:
    """An operand as a ufunc sees it: lists become arrays, and scalars stay as they are."""
    return value if is_numeric(value) else creation.asarray(rec, value)


@intrinsic
def promoted(rec: Recorder, *operands: Any) -> Any:
    """`np.result_type`, for numbers that are known only at run time too."""
    return elementwise.result_dtype(operands)


@intrinsic
def plain_dtype(_: Recorder, spec: Any) -> Any:
    """`np.dtype`, declining those that kernels do not handle."""
    return numbers.as_dtype(spec)


@intrinsic
def fixed(rec: Recorder, value: Operand) -> Any:
    """A scalar as a constant, on which the trace then depends."""
    if not is_numeric(value) or type(getattr(value, "type", None)) is Array:
        raise Unsupported(Reason.NUMPY, "an argument of this type")
    return facts.constant(rec, value, "an argument")


@intrinsic
def plausible(rec: Recorder, condition: Operand) -> bool:
    """The value of a condition on sizes if a guard can test it, and otherwise True.

    The composite must be correct, if slower, when True is the wrong answer.
    """
    if not is_dynamic(condition):
        return bool(condition)
    return facts.guard_of(condition) is None or facts.decide(rec, value_in(condition))


@intrinsic
def silent(rec: Recorder, result: Operand, may_differ: bool = False) -> Operand:
    """Return the result of arithmetic for which NumPy gives no warning, but a kernel would.

    An overflow or invalid operation leaves the result not finite, so a check for that exits to
    NumPy. A gradient has no plain function to exit to. It skips the check, unless NumPy's value for
    such operands `may_differ` too.
    """
    if type_of(result).dtype.kind in "fc" and (may_differ or rec.has_plain_function):
        valid = rec.call(np.all, elementwise.apply(rec, np.isfinite, [result]))
        rec.check(valid, "a result is not finite", deferred=True)
    return result


#: In older versions of NumPy, `dot` reports no floating-point errors, though `matmul` does.
_DOT_WARNS = raises(FloatingPointError, np.dot, [1e300, 1e300], [1e300, 1e300])


@intrinsic
def warning_as_dot(rec: Recorder, result: Operand) -> Operand:
    """The result of arithmetic that NumPy does with `dot`: `silent`, unless its `dot` warns."""
    return result if _DOT_WARNS else silent(rec, result)


@intrinsic
def as_size(rec: Recorder, count: Operand, most: Index = SIZE_MAX) -> Index:
    """An integer that is known to lie between zero and `most`."""
    size = index_in(numbers.convert(rec, count, INT))
    if isinstance(size, Poly) and size.atom is not None and size is not count:
        facts.bounded(size, 0, min(interval(most)[1], SIZE_MAX))
        if most != SIZE_MAX:
            size.atom.above, size.atom.example = (most,), max(estimate(most) // 2, 2)
    return size


@intrinsic
def either(rec: Recorder, shared: Operand, alone: Operand) -> Operand:
    """Offer two ways to compute one scalar. `passes/choices.py` keeps the cheaper.

    That is `shared` if other code needs the arrays that it is computed from, and otherwise `alone`.
    """
    kind: Scalar = type_of(shared)
    return rec.map(kind, Fn.WHERE, [True, shared, alone], either=True)


@intrinsic
def advanced(rec: Recorder, position: Index, step: Index, condition: Operand = True) -> Index:
    """`position + step * condition`, for a sum that is known to be a size."""
    taken = numbers.to_int(rec, numbers.truth(rec, condition))
    total = rec.integer(np.add, [position, step * taken], scalar=True)
    return facts.bounded(total, 0, SIZE_MAX)


@intrinsic
def set_item(rec: Recorder, array: Value, index: Index, value: Operand) -> None:
    """`vector[index] = value`, for an index that is known to be in bounds."""
    rec.write(Op.STORE, [array, creation.converted(rec, value, array.type.dtype), index])


@intrinsic
def set_own_item(rec: Recorder, array: Value, index: Index, value: Operand) -> None:
    """`set_item`, of an element that no other iteration of any loop around it touches."""
    item = creation.converted(rec, value, array.type.dtype)
    rec.write(Op.STORE, [array, item, index], distinct=True)


@intrinsic
def span(rec: Recorder, array: Value, start: Index, length: Index, axis: int = 0) -> Value:
    """A slice of one axis that is known to be in bounds."""
    shape, indices = list(array.type.shape), list[Index](AXIS[: array.type.ndim])
    shape[axis], indices[axis] = length, indices[axis] + start
    return views.view(rec, array, shape, indices)


@intrinsic
def rows_of(rec: Recorder, vector: Value, rows: Index, length: int) -> Value:
    """The start of a vector as a matrix that is known to fit in it."""
    return views.view(rec, vector, [rows, length], [AXIS[0] * length + AXIS[1]])


@intrinsic
def taken(rec: Recorder, array: Value, indices: Value, axis: int = 0) -> Operand:
    """`np.take`, for intp indices that are known to be in bounds."""
    key = (*[slice(None)] * axis, indexing.Valid(indices))
    picked = value_in(indexing.getitem(rec, array, key))
    picked.type = Array.dense(picked.type.dtype, picked.type.shape)
    return picked


@intrinsic
def add_at(rec: Recorder, array: Value, indices: Value, value: Operand) -> None:
    """`np.add.at` on a vector, for intp indices that are known to be in bounds."""
    value = views.fit(rec, stores.stored(rec, value, array.type.dtype), indices.type.shape)
    rec.write(Op.SCATTER, [array, value, indices], np.add)


@intrinsic
def wrapped(rec: Recorder, shift: Index, length: Index) -> Operand:
    """`shift % length`, with no division if the shift is within `length` of zero."""
    for result in (shift, shift + length):
        if facts.assumed(rec, result) and facts.assumed(rec, length - result):
            return result
    return numbers.binary(rec, np.remainder, shift, length)


@intrinsic
def iota(rec: Recorder, size: Any) -> Operand:
    """`np.arange(size)`."""
    length = facts.maximum(rec, numbers.as_index(rec, size), 0, assume=True)
    views.limit_size(rec, [length])
    return creation.iota(rec, length)


@intrinsic
def as_if_copied(rec: Recorder, array: Value) -> Value:
    """The array with the memory order of its copy, for reading. Only a broadcast one is copied."""
    return views.copy(rec, array) if layout.has_repeats(array.type) else array


@intrinsic
def ordered_by(rec: Recorder, result: Operand, operands: list[Value]) -> Operand:
    """A fresh `result`, in the memory order that one ufunc of all the operands would give."""
    if not is_array(result):
        return result
    kind = result.type
    order = layout.ufunc_order([views.stretch(rec, x, kind.shape).type for x in operands])
    if order == kind.order:
        return result
    return rec.map(Array.dense(kind.dtype, kind.shape, order), Fn.CAST, [result])


@intrinsic
def in_place_of(rec: Recorder, result: Operand, target: Value) -> Operand:
    """A fresh `result` with the strides of `target`, in which NumPy computes it in place."""
    if not is_array(result) or result.type.strides == target.type.strides:
        return result
    kind, shape = rec.canonical(target).type, result.type.shape
    unit_strides = {k: kind.strides[k] for k, size in enumerate(shape) if size == 1}
    if not unit_strides:
        return result
    indices = [0 if k in unit_strides else AXIS[k] for k in range(kind.ndim)]
    return views.view(rec, result, shape, indices, unit_strides=unit_strides)


@intrinsic
def to_fill(rec: Recorder, value: Operand, target: Value) -> Operand:
    return creation.to_fill(rec, value, target.type)


@intrinsic
def is_read_only(_: Recorder, array: Value) -> bool:
    return bool(array.type.access == Access.READ_ONLY)


@intrinsic
def joined(rec: Recorder, shape: Any, dtype: Any, parts: list[Value], axis: int) -> Operand:
    """An empty array in the memory order that concatenating `parts` gives."""
    models = [layout.stand_in(rec.canonical(part).type) for part in parts]
    if any(part.type.order != tuple(range(part.type.ndim)) for part in parts):
        models = [layout.stand_in(layout.as_seen_by_numpy(rec, part)) for part in parts]
        ones = [[facts.decide_equal(rec, size, 1) for size in part.type.shape] for part in parts]
        models = list(map(layout.shortened, models, ones))
    # Sizes that only a check makes equal may have stand-ins that differ.
    common = [slice(min(sizes)) for sizes in zip(*(x.shape for x in models), strict=True)]
    common[axis] = slice(None)
    model = np.concatenate([x[tuple(common)] for x in models], axis)
    kind = Array.dense(numbers.as_dtype(dtype), views.as_shape(rec, shape), layout.order_of(model))
    return rec.value(kind, Op.ALLOC)


@intrinsic
def as_ints(rec: Recorder, values: Any) -> tuple[Index, ...]:
    """One integer or a sequence of them, as a tuple."""
    return tuple(views.as_sizes(rec, values))


@intrinsic
def stretched(rec: Recorder, *arrays: Value) -> tuple[Value, ...]:
    """`np.broadcast_arrays`, for views that the user will not see."""
    shape = views.common_shape(rec, [array.type.shape for array in arrays])
    return tuple(views.stretch(rec, array, shape) for array in arrays)


@intrinsic
def assign_where(rec: Recorder, target: Any, value: Operand, mask: Operand) -> None:
    """`np.copyto(target, value, where=mask)`, with the conversions of assignment."""
    stores.assign(rec, views.need_array(target), value, mask)


@intrinsic
def is_apart(_: Recorder, left: Value, right: Value) -> bool:
    """Whether two arrays are known to share no memory."""
    return are_distinct(left, right)
