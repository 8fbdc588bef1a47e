"""Structured arrays and their records: reading and writing them by field and by position.

    p["x"][i] += p[i]["vx"]       ->      x[i] = x[i] + vx[i]

where `x` and `vx` are views of plain numbers (`ops/records.py`). For the other fields, see
`dates.py` and `strings.py`.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from tracejit.frontend.effects import graph_breaks
from tracejit.frontend.guards import adopting, outside
from tracejit.frontend.model.state import Tracer
from tracejit.frontend.model.symbolic import Sym
from tracejit.frontend.model.wrapped import (
    Dates,
    RecArrayRecord,
    Record,
    Records,
    Strings,
    own_copy,
    slot_at,
    wrap,
)
from tracejit.frontend.objects import dates, strings
from tracejit.ir.nodes import root_of
from tracejit.ir.ops import Op
from tracejit.ir.originals import np
from tracejit.ir.poly import Index
from tracejit.ir.python import operations as py
from tracejit.ir.python.effects import Field
from tracejit.ir.values import DType, Operand, Scalar, Value, is_array, shape_of, value_in
from tracejit.ops import creation, facts, indexing, numbers, records, stores, views
from tracejit.ops.dates import units
from tracejit.ops.dates.ticks import TICKS, Times
from tracejit.ops.limits import is_plain_dtype, is_time_dtype
from tracejit.ops.records import Slot
from tracejit.reasons import ProgramRaises, Reason, Unsupported

_DTYPE = py.GetAttr("dtype")
_MAX_STRING_BYTES = 128


def slot_of(value: Records | Record) -> Slot:
    """The dtype of these records, and their offset in those of the array that holds them."""
    return slot_at(value.array.type.dtype, value.path)


def names_of(value: Records | Record) -> tuple[str, ...]:
    return slot_of(value)[0].names or ()


def _element(t: Tracer, array: Value, path: bytes, index: tuple[Index, ...]) -> Sym:
    """One record, or one string of a field."""
    if slot_at(array.type.dtype, path)[0].names is None:
        return strings.load(t, array, path, index)
    return (RecArrayRecord if array.type.dtype.type is np.record else Record)(array, path, index)


# The dtype objects of new arrays


def descriptor_like(t: Tracer, array: Value) -> Value:
    """The dtype object for new records that are picked or copied from these."""
    root = root_of(array)
    if root.node.op is Op.ALLOC and root.node.descriptor is not None:
        return _still_equal(t, root.node.descriptor, array.type.dtype)
    if root.since != t.entry.serial:
        return descriptor_for(t, array.type.dtype)
    return _still_equal(t, graph_breaks.at_entry(t, _DTYPE, root), array.type.dtype)


def descriptor_for(t: Tracer, dtype: DType) -> Value:
    """The object that a constant dtype stands for, or else one that is made for each call."""
    if id(dtype) in t.originals:
        return _still_equal(t, t.originals[id(dtype)][1], dtype)
    key = own_copy, repr(dtype)
    if key not in t.entry.cache:
        t.entry.cache[key] = adopting.step(t.entry, py.Apply(own_copy), own_copy(dtype))
    return _still_equal(t, t.entry.cache[key], dtype)


def _still_equal(t: Tracer, descriptor: Value, dtype: DType) -> Value:
    """Guard that nothing has renamed its fields."""
    own = t.entry.cache.setdefault((_still_equal, descriptor), own_copy(dtype))
    descriptor.guard = t.entry
    outside.test(t, descriptor, py.EQUAL, own, changed_by=(Field("names"),))
    return descriptor


def dtype_of(t: Tracer, value: Records | Record) -> DType:
    """`.dtype`, as a constant that stands for the real object."""
    if value.path:
        raise Unsupported(Reason.NUMPY, "the dtype of nested records")
    descriptor = descriptor_like(t, value.array)
    if (_DTYPE, descriptor, dtype_of) not in t.entry.cache:
        form = t.entry.cache[_DTYPE, descriptor, dtype_of] = own_copy(value.array.type.dtype)
        t.originals[id(form)] = form, descriptor
        facts.require(t.entry, py.EQUAL, descriptor, form)  # The program may rename the constant.
    known: DType = t.entry.cache[_DTYPE, descriptor, dtype_of]
    return known


# Reading


def _position(t: Tracer, value: Records | Record, key: Any) -> int | None:
    """The position of the field that a key names, or None if it is no key for a field."""
    names = names_of(value)
    if type(key) is str:
        if key not in names:  # It may be a title.
            raise Unsupported(Reason.NUMPY, "this key")
        return names.index(key)
    if isinstance(value, Records):
        return None
    if type(key) is bool:
        raise Unsupported(Reason.NUMPY, "this key")
    position = facts.constant(t, numbers.as_index(t, key), "the position of a field")
    if not -len(names) <= position < len(names):
        raise ProgramRaises("a record has no such field")
    return int(position % len(names))


def _stored_as(dtype: DType) -> DType:
    """The numbers that kernels keep in a field of this dtype."""
    if 0 in dtype.shape:
        raise Unsupported(Reason.NUMPY, "an empty field")
    base = TICKS if is_time_dtype(dtype.base) else numbers.as_dtype(dtype.base)
    return np.dtype((base, dtype.shape))


def _is_string(dtype: DType) -> bool:
    return dtype.kind in "SU" and dtype.isnative and 0 < dtype.itemsize <= _MAX_STRING_BYTES


def _has_no_numbers(dtype: DType) -> bool:
    """Whether a field holds nested records or strings, and so is known by its path."""
    return _is_string(dtype) or (dtype.names is not None and dtype.type is np.void)


def has_only_traced_fields(value: Record) -> bool:
    return all(
        _has_no_numbers(x)
        or (0 not in x.shape and (is_plain_dtype(x.base) or is_time_dtype(x.base)))
        for x, _ in records.members(*slot_of(value))
    )


def field(t: Tracer, value: Records | Record, position: int) -> Sym:
    dtype, offset = records.members(*slot_of(value))[position]
    if _has_no_numbers(dtype):
        path = value.path + bytes([position])
        if isinstance(value, Record):
            return _element(t, value.array, path, value.index)
        return wrap(views.reinterpret(t, value.array), path)
    column = records.field(t, value.array, _stored_as(dtype), offset)
    index = value.index if isinstance(value, Record) else ()
    if isinstance(value, Record) and not dtype.shape:
        found = t.value(Scalar(column.type.dtype), Op.LOAD, [column, *index])
    else:
        rest = column.type.shape[len(index) :]
        found = views.view(t, column, rest, [*index, *views.AXIS[: len(rest)]])
    return dates.from_times(t, Times(found, dtype.base)) if dtype.base.kind in "mM" else found


def getitem(t: Tracer, value: Records | Record, key: Any) -> Sym:
    if (position := _position(t, value, key)) is not None:
        return field(t, value, position)
    place = indexing.locate(t, value.array, key)
    if isinstance(place, Value):
        return wrap(place, value.path)
    if not isinstance(place, indexing.Picked):
        return _element(t, value.array, value.path, place)
    if value.path:
        raise Unsupported(Reason.NUMPY, "picking nested records")
    return wrap(records.gather(t, place, descriptor_like(t, value.array)))


def row(t: Tracer, value: Records, position: Index) -> Sym:
    """`value[position]`, for a position that is known to be in bounds."""
    if value.array.type.ndim == 1:
        return _element(t, value.array, value.path, (position,))
    rest = value.array.type.shape[1:]
    return wrap(views.view(t, value.array, rest, [position, *views.AXIS[: len(rest)]]), value.path)


# Writing


def setitem(t: Tracer, target: Records | Record, key: Any, value: Any) -> None:
    stores.need_writeable(target.array)
    if (position := _position(t, target, key)) is None:
        _assign(t, target, slot_of(target), indexing.locate(t, target.array, key), value)
        return
    slot = records.members(*slot_of(target))[position]
    if isinstance(target, Record):
        _assign(t, target, slot, target.index, value)
    elif _has_no_numbers(slot[0]):
        _assign(t, target, slot, target.array, value)
    elif type(column := field(t, target, position)) is Dates:
        dates.setitem(t, column, ..., value)
    else:
        indexing.setitem(t, value_in(column), ..., value)


def _assign(t: Tracer, target: Records | Record, slot: Slot, place: Any, value: Any) -> None:
    is_one = type(place) is tuple
    is_own = isinstance(value, Records | Record) and root_of(value.array) is root_of(target.array)
    if is_own and isinstance(place, indexing.Picked):  # NumPy may read what it has written.
        raise Unsupported(Reason.NUMPY, "a store of records that overlap their target")
    parts = [
        # NumPy stores to one record field by field. For more, it first makes one of the value.
        (where, views.copy(t, x) if is_array(x) and where[0].shape and not is_one else x)
        for where, x in _parts(t, slot, value, is_outermost=True)
    ]
    records.assign(t, target.array, place, parts)


def _parts(
    t: Tracer, slot: Slot, value: Any, is_outermost: bool = False
) -> Iterator[tuple[Slot, Operand]]:
    """What assigning `value` to the field at `slot` stores in each field of numbers."""
    dtype, offset = slot
    if _is_string(dtype) and (is_outermost or type(value) is not Strings):
        slots = [(word, offset + at) for word, at in records.words(dtype)]
        yield from zip(slots, strings.words_of(t, value, dtype), strict=True)
    elif dtype.names is None:
        yield (_stored_as(dtype), offset), _converted(t, dtype, value)
    elif isinstance(value, Record) or (isinstance(value, Records) and is_outermost):
        own, start = slot_of(value)
        if own != dtype:
            raise Unsupported(Reason.NUMPY, "a cast of records")
        for word, at in records.words(dtype):
            column: Operand = records.field(t, value.array, word, start + at)
            if isinstance(value, Record):
                column = t.value(Scalar(word), Op.LOAD, [column, *value.index])
            yield (word, offset + at), column
    else:
        members = records.members(dtype, offset)
        items = (value,) * len(members) if type(value) is int else value
        if not isinstance(items, tuple) or len(items) != len(members):
            raise Unsupported(Reason.NUMPY, "storing this value as a record")
        for member, item in zip(members, items, strict=True):
            yield from _parts(t, member, item)


def _converted(t: Tracer, dtype: DType, value: Any) -> Operand:
    base = _stored_as(dtype).base
    if dtype.base.kind in "mM":
        converted = units.stored(t, dates.as_times(t, value), dtype.base)
    elif isinstance(value, list | tuple):
        converted = creation.array(t, value, base)
    else:
        converted = stores.stored(t, value, base)
    if len(shape_of(converted)) > dtype.ndim:
        raise Unsupported(Reason.NUMPY, "storing an array in one field")
    return converted if shape_of(converted) else numbers.element(t, converted)
