"""Under a derivative, keeping a list that grows in a loop as the rows of one array.

    path = []                       rows, count = np.empty((capacity, 3)), 0
    while x[0] < 1:         ->      while x[0] < 1:
        x = step(x)                     x = step(x)
        path.append(x)                  rows[count] = x; count += 1

No derivative passes through a real list. The items must be numbers, tuples of numbers, or arrays,
all of one shape and precision. Anything else makes the list real after all.

The array cannot grow, since a backward pass needs it to keep its shape. So a call that fills it
stops, and is run again with twice the capacity (`autodiff/dispatch.py`). Guards read the capacity,
so one trace serves them all.

A row is a copy, which differs from the list's item if either is written later. `t.listed` holds
what `autodiff/revisions.py` needs to rule that out.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from tracejit.frontend.guards import outside
from tracejit.frontend.model.state import Restart, Tracer
from tracejit.frontend.model.symbolic import Compound, Mixed, Ref, Sym
from tracejit.ir.ops import Op
from tracejit.ir.originals import np
from tracejit.ir.poly import Index, Poly, atoms
from tracejit.ir.python import operations as py
from tracejit.ir.values import (
    SIZE_MAX,
    Array,
    Scalar,
    Value,
    index_in,
    is_array,
    is_numeric,
    shape_of,
    type_of,
    value_in,
)
from tracejit.ops import facts, indexing, numbers, views
from tracejit.ops.views import AXIS
from tracejit.reasons import ProgramRaises

_IS_FULL, _FIRST_CAPACITY = "a list is longer than ever before, from ", 32
#: By the reason that the list's check gives, which names the line that makes it.
_capacities: dict[str, int] = {}


@dataclass(frozen=True, eq=False)
class Rows(Compound):
    """The contents of such a list."""

    #: It has no axes until the first item shows their sizes.
    array: Value
    count: Index
    has_tuples: bool
    #: The reason for exiting when the array is full.
    why: str
    #: How many loops were open when the list was made.
    depth: int

    @staticmethod
    def real(*fields: Any) -> Any:
        array, count, has_tuples, *_ = fields
        return [tuple(array[k]) if has_tuples else array[k].copy() for k in range(count)]


def capacity(why: str) -> int:
    return _capacities.get(why, _FIRST_CAPACITY)


def is_full(why: str) -> bool:
    """Whether this is the reason that a list's check gives."""
    return why.startswith(_IS_FULL)


def grow(why: str) -> None:
    _capacities[why] = 2 * capacity(why)


def rows_of(t: Tracer, value: Sym) -> Rows | None:
    contents = t.heap.get(value) if type(value) is Ref and t.profile.stacked else None
    return contents if type(contents) is Rows else None


def start(t: Tracer, ref: Ref, items: Sequence[Sym]) -> None:
    """Make a new list one of these."""
    array = t.value(Array.dense(np.dtype(float), ()), Op.ALLOC)
    why = f"{_IS_FULL}{t.where.place if t.where else ''}"
    t.heap[ref] = Rows(array, 0, t.profile.stacked[ref.site], why, t.loop_depth)
    for item in items:
        _append(t, ref, item)


def _append(t: Tracer, ref: Ref, item: Sym) -> None:
    rows: Rows = t.heap[ref]
    if type(item) is tuple and not t.profile.stacked.get(ref.site, True):
        t.profile.stacked[ref.site] = True
        raise Restart
    given = item if type(item) is tuple else (item,)
    values: list[Any] = [t.canonical(x.payload if type(x) is Mixed else x) for x in given]
    is_fit = all(is_numeric(x) and type_of(x).dtype.kind in "fi" for x in values)
    if not (is_fit and values) or (type(item) is tuple) != rows.has_tuples:
        raise t.realise(ref)
    shape = (len(values),) if rows.has_tuples else shape_of(values[0])
    dtypes = {x.dtype if x.dtype.kind == "f" else np.dtype(float) for x in map(type_of, values)}
    array = t.canonical(rows.array)
    is_late = any(atom.since > array.since for size in shape for atom in atoms(size))
    is_plain = (bool(shape) and not rows.has_tuples) == any(map(is_array, values))
    if array.node.op is not Op.ALLOC or not is_plain or (is_late and not array.type.ndim):
        raise t.realise(ref)
    if not array.type.ndim:
        size = outside.read(
            t, capacity, py.CALL, rows.why, find=lambda f: f(rows.why), changed_by=()
        )
        array.type = Array.dense(min(dtypes), [facts.bounded(index_in(size), 1, SIZE_MAX), *shape])
    if t.loop_depth > rows.depth:
        _make_room(t, array, t.trip_counts[-1])
    room, *wanted = array.type.shape
    fits = len(wanted) == len(shape) and all(
        map(facts.assumed_equal, [t] * len(shape), wanted, shape)
    )
    if not fits or dtypes != {array.type.dtype}:
        raise t.realise(ref)
    facts.ensure(t, room - rows.count - 1, rows.why)
    if is_array(values[0]):
        t.write(
            Op.ASSIGN,
            [
                indexing.row(t, array, rows.count),
                value_in(t.call(np.asarray, values[0], array.type.dtype)),
            ],
        )
        t.listed.append(t.body[-1])
    else:
        for k, value in enumerate(values):
            number = numbers.convert(t, value, Scalar(array.type.dtype))
            t.write(Op.STORE, [array, number, rows.count, *[k] * rows.has_tuples])
    t.heap[ref] = replace(rows, count=rows.count + 1)


def _make_room(t: Tracer, array: Value, trips: Index | None) -> None:
    """Add a row for each iteration of the first loop that appends, if their number is known."""
    room, *shape = array.type.shape
    is_first = isinstance(room, Poly) and room.atom is not None
    if is_first and trips is not None and all(x.since < array.since for x in atoms(trips)):
        extra = trips if facts.assumed(t, trips) and facts.holds_on_every_path(t, trips) else 0
        array.type = Array.dense(array.type.dtype, [room + extra, *shape])


def length(t: Tracer, rows: Rows) -> Index:
    t.learn(count := t.canonical(rows.count))
    return count


def as_array(t: Tracer, rows: Rows) -> Value:
    """What NumPy makes of the list."""
    shape = t.canonical(rows.array).type.shape
    if not shape:
        return value_in(t.call(np.zeros, 0))
    if len(shape) > 1:  # An empty list would give an array with one axis.
        facts.ensure(t, length(t, rows) - 1, "a list is empty")
    return views.copy(t, _filled(t, rows))


def _filled(t: Tracer, rows: Rows) -> Value:
    shape = [length(t, rows), *t.canonical(rows.array).type.shape[1:]]
    return views.view(t, rows.array, shape, AXIS[: len(shape)])


def getitem(t: Tracer, ref: Ref, key: Sym) -> Sym:
    rows: Rows = t.heap[ref]
    if type(key) is slice:
        if not rows.array.type.ndim:
            return t.new(list, ())
        part = views.copy(t, value_in(t.call(operator.getitem, _filled(t, rows), key)))
        return t.new(list, replace(rows, array=part, count=part.type.shape[0]), ref.site)
    if not rows.array.type.ndim:
        raise ProgramRaises("an index is out of range")
    position = indexing.position(t, numbers.as_index(t, key), length(t, rows))
    item = indexing.row(t, rows.array, position)
    if not is_array(item):
        return item
    if rows.has_tuples:
        return tuple(indexing.row(t, item, k) for k in range(item.type.shape[0]))
    t.listed.append((copy := views.copy(t, item)).node)
    return copy


def call_method(t: Tracer, ref: Ref, name: str, args: Sequence[Sym]) -> Sym:
    if name == "append" and len(args) == 1:
        _append(t, ref, args[0])
        return None
    if name == "pop" and not args:
        last = getitem(t, ref, -1)
        t.heap[ref] = replace(t.heap[ref], count=t.heap[ref].count - 1)
        return last
    raise t.realise(ref)
