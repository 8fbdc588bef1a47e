"""Subscripts, attributes and iteration of dates and records. See `model/wrapped.py`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeGuard

from tracejit.frontend.guards import lookups
from tracejit.frontend.model.state import DECLINED, Tracer, attempt
from tracejit.frontend.model.symbolic import Method, Sym
from tracejit.frontend.model.wrapped import (
    Dates,
    RecArray,
    RecArrayRecord,
    Record,
    Records,
    Wrapped,
    whole_array,
)
from tracejit.frontend.objects import dates, records
from tracejit.ir.originals import np
from tracejit.ir.poly import Index, product
from tracejit.ir.values import index_in, is_array
from tracejit.ops import facts, indexing
from tracejit.ops.dates.ticks import Times
from tracejit.reasons import Reason, Unsupported


def may_look_inside(t: Tracer) -> bool:
    """Gradients have no rules for these, and composites equal NumPy only on numbers."""
    return t.has_plain_function and not t.gradient_depth and not t.is_lowering


def is_traced(value: Sym, t: Tracer) -> TypeGuard[Wrapped]:
    return isinstance(value, Wrapped) and may_look_inside(t)


def as_one_call(t: Tracer, lower: Callable[[], Sym]) -> Sym:
    """`attempt` a lowering. However many nodes it takes, plain Python makes one call of NumPy."""
    start = len(t.body)
    result = attempt(t, lower)
    steps = [node for node in t.body[start:] if not (node.body or node.op.only_checks)]
    counted = [node for node in steps if not node.op.is_view][-1:] or steps[-1:]
    for node in steps:
        node.implied = node not in counted
    return result


def getitem(t: Tracer, container: Wrapped, key: Any) -> Sym:
    if isinstance(container, Records | Record):
        return records.getitem(t, container, key)
    if type(container) is not Dates:
        raise Unsupported(Reason.NUMPY, "a subscript of a scalar")
    return dates.getitem(t, container, key)


def setitem(t: Tracer, container: Wrapped, key: Any, value: Any) -> None:
    if isinstance(container, Records | Record):
        records.setitem(t, container, key, value)
    elif type(container) is Dates:
        dates.setitem(t, container, key, value)
    else:
        raise Unsupported(Reason.NUMPY, "a subscript of a scalar")


def is_field_attribute(t: Tracer, value: Wrapped, name: str) -> bool:
    """Whether `value.name` is a field. The class's own attributes come first."""
    if not isinstance(value, RecArray | RecArrayRecord):
        return False
    return name in records.names_of(value) and not lookups.has(t, value.cls, name)


def attribute(t: Tracer, value: Wrapped, name: str) -> Sym:
    """`value.name`, or `DECLINED` to leave it to Python."""
    if is_field_attribute(t, value, name):
        return as_one_call(t, lambda: getitem(t, value, name))
    if name == "dtype":
        return attempt(t, lambda: _dtype(t, value))
    if name == "T" and isinstance(value, Dates | Records):
        return t.call(np.transpose, value)
    shape = t.canonical(value.array).type.shape if isinstance(value, Dates | Records) else ()
    described: dict[str, Sym] = {"shape": shape, "ndim": len(shape), "size": product(shape)}
    if is_array(array := whole_array(value)):
        itemsize = array.type.dtype.itemsize
        described |= {"itemsize": itemsize, "nbytes": product(shape) * itemsize}
    if name in described:
        return described[name]
    is_method = type(getattr(value.cls, name, None)) is type(np.ndarray.sum)
    return Method(value, name) if is_method else DECLINED


def _dtype(t: Tracer, value: Wrapped) -> Sym:
    if isinstance(value, Records | Record):
        return records.dtype_of(t, value)
    times = dates.as_times(t, value)
    return times.dtype if type(times) is Times else DECLINED


def is_sequence(t: Tracer, value: Sym) -> bool:
    """Whether `length` and `item` serve for iterating over `value`."""
    if not is_traced(value, t):
        return False
    if isinstance(value, Record):
        return records.has_only_traced_fields(value)
    return isinstance(value, Dates | Records) and value.array.type.ndim > 0


def length(t: Tracer, sequence: Any) -> Index:
    if isinstance(sequence, Record):
        return len(records.names_of(sequence))
    return t.canonical(index_in(sequence.array.type.shape[0]))


def item(t: Tracer, sequence: Any, position: Index) -> Sym:
    """The item at a position that is known to be in range."""
    if isinstance(sequence, Record):
        return records.field(t, sequence, facts.constant(t, position, "the position of a field"))
    if isinstance(sequence, Records):
        return records.row(t, sequence, position)
    times = dates.as_times(t, sequence)
    return dates.from_times(t, Times(indexing.row(t, times.ticks, position), times.dtype))
