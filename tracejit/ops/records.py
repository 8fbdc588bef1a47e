"""Arrays of records: their fields, and making and copying them.

A kernel never holds a whole record. It reads and writes *fields*, which are views of plain numbers
at some offset in each record. To copy records it covers their bytes with fields of unsigned
integers, called *words*, so that the fields that it cannot compute with, such as strings, move too.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tracejit.ir.ops import Fn, Op
from tracejit.ir.originals import np
from tracejit.ir.values import Array, DType, Operand, Value, shape_of
from tracejit.ops import facts, indexing, stores, views
from tracejit.ops.limits import limit_rank
from tracejit.ops.recorder import Recorder
from tracejit.ops.views import AXIS
from tracejit.reasons import Reason, Unsupported

#: A field's dtype, and its offset in the record.
Slot = tuple[DType, int]
#: Each word is a statement to compile. NumPy copies records that have more.
_MAX_WORDS = 32
_MAX_BYTES = 2**62


def field(rec: Recorder, array: Value, dtype: DType, offset: int) -> Value:
    """The numbers at this offset in each element. A sub-array dtype adds its axes at the end.

    Equal calls may give one value, so the program must be handed a view of the result.
    """
    kind = rec.canonical(array).type
    limit_rank(kind.ndim + dtype.ndim)
    if array.node.op is Op.VIEW:  # With the field under the view, indices can be compared.
        whole = field(rec, array.node.array, dtype, offset)
        indices = [*array.node.indices, *AXIS[kind.ndim : kind.ndim + dtype.ndim]]
        return views.view(rec, whole, [*kind.shape, *dtype.shape], indices, kind.access)

    def cut() -> Value:
        node = rec.emit(Op.ALIAS, [array], Fn.FIELD, offset=offset)
        return node.define(_field_type(kind, dtype, offset))

    known: Value = rec.derived((Fn.FIELD, array, dtype, offset), (), cut)
    return rec.canonical(known)


def _field_type(records: Array, dtype: DType, offset: int) -> Array:
    inner, size = Array.dense(dtype.base, dtype.shape), dtype.base.itemsize
    is_packed = records.is_packed or bool(records.dtype.itemsize % size or offset % size)
    step = records.stride_unit // (1 if is_packed else size)
    strides = (
        *(stride * step for stride in records.strides),
        *(inner.byte_strides if is_packed else inner.strides),
    )
    order = (*records.order, *(records.ndim + axis for axis in inner.order))
    return Array(dtype.base, records.shape + inner.shape, strides, order, records.access, is_packed)


def members(dtype: DType, start: int = 0) -> list[Slot]:
    """The fields of a record that begins at the offset `start`, in order."""
    assert dtype.names is not None and dtype.fields is not None
    return [(dtype[name], start + dtype.fields[name][1]) for name in dtype.names]


def _spans(dtype: DType, start: int) -> Iterator[tuple[int, int]]:
    """The bytes that hold data. Those between fields may belong to another view."""
    if dtype.base.names is None:
        yield start, start + dtype.itemsize
    elif dtype.shape:
        raise Unsupported(Reason.NUMPY, "a sub-array of records")
    else:
        for member in members(dtype, start):
            yield from _spans(*member)


def words(dtype: DType, *, with_gaps: bool = False) -> list[Slot]:
    """Unsigned integers that cover a record's fields, or else all of it."""
    runs: list[list[int]] = []
    for start, end in [(0, dtype.itemsize)] if with_gaps else sorted(_spans(dtype, 0)):
        if runs and start <= runs[-1][1]:
            runs[-1][1] = max(runs[-1][1], end)
        else:
            runs.append([start, end])
    found = []
    for at, end in runs:
        while at < end:
            size = next(size for size in (8, 4, 2, 1) if at + size <= end)
            found.append((np.dtype(f"u{size}"), at))
            at += size
    if len(found) > _MAX_WORDS:
        raise Unsupported(Reason.NUMPY, "copying such long records")
    return found


def empty(rec: Recorder, kind: Array, descriptor: Value) -> Value:
    """New records. `descriptor` is the dtype object that they are to have."""
    facts.ensure(rec, _MAX_BYTES // kind.dtype.itemsize - kind.size, "an array is too big")
    return rec.value(kind, Op.ALLOC, [descriptor])


def zeros(rec: Recorder, kind: Array, descriptor: Value) -> Value:
    result = empty(rec, kind, descriptor)
    cover = words(kind.dtype, with_gaps=True)
    assign(rec, result, result, [(word, word[0].type(0)) for word in cover])
    return result


def copy(rec: Recorder, array: Value, kind: Array, descriptor: Value) -> Value:
    result = empty(rec, kind, descriptor)
    copy_into(rec, result, array)
    return result


def copy_into(rec: Recorder, target: Value, source: Value) -> None:
    """Fill new records, the gaps between their fields too."""
    cover = words(source.type.dtype, with_gaps=True)
    assign(rec, target, target, [(word, field(rec, source, *word)) for word in cover])


def gather(rec: Recorder, picked: indexing.Picked, descriptor: Value) -> Value:
    """New records, which index arrays or a mask have picked."""
    source, indices, kind = picked.source, picked.indices, picked.kind
    result = empty(rec, kind, descriptor)
    for dtype, offset in words(kind.dtype, with_gaps=True):
        operands = [field(rec, source, dtype, offset), *indices]
        column = rec.value(Array.dense(dtype, kind.shape, kind.order), Op.GATHER, operands)
        stores.assign(rec, field(rec, result, dtype, offset), column)
    return result


def assign(
    rec: Recorder, array: Value, place: indexing.Place, parts: Sequence[tuple[Slot, Operand]]
) -> None:
    """Store to a place in `array`, given the value for each field in that field's dtype.

    All the checks come before the first write, after which no exit could redo the statement.
    """
    if isinstance(place, indexing.Picked):
        _scatter(rec, place, parts)
        return
    if not isinstance(place, Value):
        if any(len(shape_of(value)) > dtype.ndim for (dtype, _), value in parts):
            raise Unsupported(Reason.NUMPY, "storing an array in one record")
        place = views.view(rec, array, (), place)
    targets = [field(rec, place, *slot) for slot, _ in parts]
    values = [views.fit(rec, x, to.type.shape) for to, (_, x) in zip(targets, parts, strict=True)]
    for target, value in zip(targets, values, strict=True):
        stores.assign(rec, target, value)


def _scatter(rec: Recorder, picked: indexing.Picked, parts: Sequence[tuple[Slot, Operand]]) -> None:
    target, indices, kind = picked.source, picked.indices, picked.kind
    # With more axes, which of two stores to one record stays depends on the order of memory.
    if kind.ndim > 1 or any(dtype.shape or len(shape_of(x)) > 1 for (dtype, _), x in parts):
        raise Unsupported(Reason.NUMPY, "this store of records")
    values = [views.fit(rec, value, kind.shape) for _, value in parts]
    for (slot, _), value in zip(parts, values, strict=True):
        rec.write(Op.SCATTER, [field(rec, target, *slot), value, *indices])
