"""Under a derivative, keeping a list that grows in a loop as the rows of one array.

    path = []                       rows, count = np.empty((capacity, 3)), 0
    while x[0] < 1:         ->      while x[0] < 1:
        x = step(x)                     x = step(x)
        path.append(x)                  rows[count] = x; count += 1

No derivative passes through a real list. The items must be numbers, arrays, or tuples of these,
with one *column* for each place in the tuple. Anything else makes the list real after all. An axis
whose length differs among the items is padded, and its lengths are one more column.

A column cannot grow, since a backward pass needs it to keep its shape. So a call that fills it
stops, and is run again with twice the capacity (`autodiff/dispatch.py`). Guards read the capacity,
so one trace serves them all.

A row is a copy, which differs from the list's item if either is written later. `t.listed` holds
what `autodiff/revisions.py` needs to rule that out.
"""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

from tracejit.frontend.guards import outside
from tracejit.frontend.model import polyfills
from tracejit.frontend.model.state import Restart, Tracer
from tracejit.frontend.model.symbolic import Compound, Mixed, Ref, Sym
from tracejit.ir.ops import Op
from tracejit.ir.originals import np
from tracejit.ir.poly import Index, Poly, atoms
from tracejit.ir.python import operations as py
from tracejit.ir.values import (
    INT,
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
from tracejit.ops.library import rows as joins
from tracejit.ops.views import AXIS
from tracejit.reasons import ProgramRaises

_IS_FULL, _FIRST_CAPACITY = "a list is longer than ever before, from ", 32
#: By the reason that the list's check gives, which names the line that makes it.
_capacities: dict[str, int] = {}


class Layout(NamedTuple):
    """What earlier attempts have shown of a list's items."""

    #: `tuple` or `list` if an item holds `width` values, and None if it is one.
    item: type | None = None
    width: int = 1
    #: Each column and axis of its items whose length varies.
    ragged: tuple[tuple[int, int], ...] = ()
    #: The columns that start with integers, as a sum may, and go on with floats.
    widened: tuple[int, ...] = ()


@dataclass(frozen=True, eq=False)
class Rows(Compound):
    """The contents of such a list."""

    #: Those of the values, then those of the lengths. None has axes before the first item.
    columns: tuple[Value, ...]
    count: Index
    layout: Layout
    #: The reason for exiting when the columns are full.
    why: str
    #: How many loops were open when the list was made.
    depth: int
    #: For the mirror of a real list: False once that may have changed in some other way.
    is_current: Any = True

    @staticmethod
    def real(*fields: Any) -> Any:
        columns, count, (cls, width, ragged, _), *_ = fields

        def value(k: int, column: int) -> Any:
            ends = {
                x[1]: y[k] for x, y in zip(ragged, columns[width:], strict=True) if x[0] == column
            }
            row = columns[column][k]
            return row[tuple(slice(ends.get(axis)) for axis in range(row.ndim))].copy()

        items = [[value(k, column) for column in range(width)] for k in range(count)]
        return [item[0] if cls is None else cls(item) for item in items]


def capacity(why: str) -> int:
    return _capacities.get(why, _FIRST_CAPACITY)


def is_full(why: str) -> bool:
    """Whether this is the reason that a list's check gives."""
    return why.startswith(_IS_FULL)


def grow(why: str) -> None:
    _capacities[why] = 2 * capacity(why)


def stacked(t: Tracer, value: Sym) -> Ref | None:
    """`value` if it is such a list, or the mirror that can answer for it if it is a real one."""
    ref = t.mirrors.get(value) if type(value) is Value else value
    contents = t.heap.get(ref) if type(ref) is Ref and t.profile.stacked else None
    return cast(Ref, ref) if type(contents) is Rows and contents.is_current is True else None


def start(t: Tracer, ref: Ref, items: Sequence[Sym]) -> None:
    """Make a new list one of these."""
    layout = t.profile.stacked[ref.site]
    unshaped = Array.dense(np.dtype(float), ())
    columns = [t.value(unshaped, Op.ALLOC) for _ in range(layout.width + len(layout.ragged))]
    why = f"{_IS_FULL}{t.where.place if t.where else ''}"
    t.heap[ref] = Rows(tuple(columns), 0, layout, why, t.loop_depth)
    for item in items:
        append(t, ref, item)


def _lay_out_again(t: Tracer, ref: Ref, layout: Layout) -> Restart:
    if t.profile.stacked.get(ref.site, layout) == layout:
        return t.realise(ref)
    t.profile.stacked[ref.site] = layout
    return Restart()


def _values_of(t: Tracer, ref: Ref, item: Sym) -> list[Any]:
    """What an item puts in each column."""
    rows: Rows = t.heap[ref]
    cls: type | None
    cls, given = (tuple, item) if type(item) is tuple else (None, cast(Any, (item,)))
    if type(item) is Ref and item.cls is list and type(t.heap[item]) is tuple:
        if t.is_held(item):  # It may yet change.
            raise t.realise(ref)
        cls, given = list, t.heap[item]
    if (cls, len(given)) != rows.layout[:2]:
        is_first = given and rows.layout == Layout() and not rows.columns[0].type.ndim
        raise _lay_out_again(t, ref, Layout(cls, len(given))) if is_first else t.realise(ref)
    values: list[Any] = [t.canonical(x.payload if type(x) is Mixed else x) for x in given]
    if not all(shape_of(x) if is_array(x) else _is_real(x) for x in values):
        raise t.realise(ref)
    for k, (column, value) in enumerate(zip(rows.columns, values, strict=False)):
        kind, shape = t.canonical(column).type, shape_of(value)
        if column.node.op is not Op.ALLOC or kind.ndim not in (0, len(shape) + 1):
            raise t.realise(ref)
        for axis, size in enumerate(shape):
            if (k, axis) not in rows.layout.ragged and not (
                facts.assumed_equal(t, kind.shape[axis + 1], size)
                if kind.ndim
                else _is_known_to(column, size)
            ):
                ragged = (*rows.layout.ragged, (k, axis))
                raise _lay_out_again(t, ref, rows.layout._replace(ragged=ragged))
    return [*values, *(shape_of(values[k])[axis] for k, axis in rows.layout.ragged)]


def _is_real(value: Sym) -> bool:
    return is_numeric(value) and type_of(value).dtype.kind in "fi"


def _is_known_to(column: Value, size: Index) -> bool:
    return all(atom.since < column.since for atom in atoms(size))


def _capacity(t: Tracer, why: str) -> Index:
    size = outside.read(t, capacity, py.CALL, why, find=lambda f: f(why), changed_by=())
    return facts.bounded(index_in(size), 1, SIZE_MAX)


def _put(t: Tracer, ref: Ref, position: Index, values: Sequence[Any]) -> None:
    """Write one row of each column. The first item gives the columns their types."""
    rows: Rows = t.heap[ref]
    for k, (column, value) in enumerate(zip(rows.columns, values, strict=True)):
        dtype, shape = type_of(value).dtype, shape_of(value)
        is_float = k in rows.layout.widened or (column.type.ndim and column.type.dtype == float)
        if not shape and dtype.kind == "i":
            dtype = np.dtype(float if is_float else np.int64)
        elif not shape and column.type.dtype.kind == "i":
            raise _lay_out_again(t, ref, rows.layout._replace(widened=(*rows.layout.widened, k)))
        whys = {x: f"{rows.why}, by axis {x} of item {k}" for j, x in rows.layout.ragged if j == k}
        if not column.type.ndim:
            sizes = [x if _is_known_to(column, x) else 0 for x in shape]
            sizes = [x + _capacity(t, whys[j]) if j in whys else x for j, x in enumerate(sizes)]
            column.type = Array.dense(dtype, [_capacity(t, rows.why), *sizes])
        if t.loop_depth > rows.depth:
            _make_room(t, column, t.trip_counts[-1])
        if dtype != column.type.dtype:
            raise t.realise(ref)
        room, *sizes = t.canonical(column).type.shape
        facts.ensure(t, room - position - 1, rows.why)
        for axis, why in whys.items():
            facts.ensure(t, sizes[axis] - shape[axis], why)
    for column, value in zip(rows.columns, values, strict=True):
        if is_array(value):
            t.write(Op.ASSIGN, [_row(t, column, position, value.type.shape), value])
            t.listed.append(t.body[-1])
        else:
            t.write(
                Op.STORE, [column, numbers.convert(t, value, Scalar(column.type.dtype)), position]
            )


def append(t: Tracer, ref: Ref, item: Sym) -> None:
    rows: Rows = t.heap[ref]
    _put(t, ref, rows.count, _values_of(t, ref, item))
    t.heap[ref] = replace(rows, count=rows.count + 1)


def _make_room(t: Tracer, array: Value, trips: Index | None) -> None:
    """Add a row for each iteration of the first loop that appends, if their number is known."""
    room, *shape = array.type.shape
    is_first = isinstance(room, Poly) and room.atom is not None
    if is_first and trips is not None and _is_known_to(array, trips):
        extra = trips if facts.assumed(t, trips) and facts.holds_on_every_path(t, trips) else 0
        array.type = Array.dense(array.type.dtype, [room + extra, *shape])


def length(t: Tracer, ref: Ref) -> Index:
    t.learn(count := t.canonical(t.heap[ref].count))
    return cast(Index, count)


def _row(t: Tracer, column: Value, position: Index, shape: Sequence[Index]) -> Value:
    return views.view(t, column, shape, [position, *AXIS[: len(shape)]])


def _shape_at(t: Tracer, rows: Rows, k: int, position: Index) -> list[Index]:
    """The shape of one item in the k-th column."""
    shape = list(t.canonical(rows.columns[k]).type.shape[1:])
    lengths = rows.columns[rows.layout.width :]
    for (j, axis), column in zip(rows.layout.ragged, lengths, strict=True):
        if j == k:
            size = numbers.convert(t, indexing.row(t, column, position), INT)
            shape[axis] = facts.bounded(index_in(size), 0, SIZE_MAX)
    return shape


def _filled(t: Tracer, ref: Ref, column: Value, shape: Sequence[Index] | None = None) -> Value:
    shape = [length(t, ref), *(t.canonical(column).type.shape[1:] if shape is None else shape)]
    return views.view(t, column, shape, AXIS[: len(shape)])


def as_array(t: Tracer, ref: Ref) -> Value:
    """What NumPy makes of the list."""
    rows: Rows = t.heap[ref]
    cls, width, *_ = rows.layout
    if not rows.columns[0].type.ndim:
        return value_in(t.call(np.zeros, 0))
    if cls or rows.columns[0].type.ndim > 1:  # An empty list would give an array with one axis.
        facts.ensure(t, length(t, ref) - 1, "a list is empty")
    for lengths in rows.columns[width:]:
        t.check(
            value_in(t.call(joins.are_equal, _filled(t, ref, lengths))), "items differ in shape"
        )
    parts = [_filled(t, ref, rows.columns[k], _shape_at(t, rows, k, 0)) for k in range(width)]
    return views.copy(t, value_in(t.call(np.stack, tuple(parts), 1)) if cls else parts[0], "C")


def join(t: Tracer, function: Any, ref: Ref, args: Sequence[Sym], kwargs: Mapping[str, Sym]) -> Sym:
    """Call one of the `JOINS` on the list."""
    cls, _, ragged, _ = t.heap[ref].layout
    if ragged and not cls and function in joins.RAGGED_JOINS:
        return t.call(joins.RAGGED_JOINS[function], ref, *args, **kwargs)
    return t.call(joins.JOINS[function], as_array(t, ref), *args, **kwargs)


def _position(t: Tracer, ref: Ref, key: Sym) -> Index:
    if not t.heap[ref].columns[0].type.ndim:
        raise ProgramRaises("an index is out of range")
    return indexing.position(t, numbers.as_index(t, key), length(t, ref))


def getitem(t: Tracer, ref: Ref, key: Sym) -> Sym:
    rows: Rows = t.heap[ref]
    if type(key) is slice:
        if not rows.columns[0].type.ndim:
            return t.new(list, ())
        parts = [t.call(operator.getitem, _filled(t, ref, x), key) for x in rows.columns]
        columns = tuple(views.copy(t, value_in(x)) for x in parts)
        return t.new(list, replace(rows, columns=columns, count=columns[0].type.shape[0]), ref.site)
    if rows.layout.item is list:  # A change to the item would have to reach the columns.
        raise t.realise(ref)
    position, values = _position(t, ref, key), list[Sym]()
    for k, column in enumerate(rows.columns[: rows.layout.width]):
        if shape := _shape_at(t, rows, k, position):
            t.listed.append((copy := views.copy(t, _row(t, column, position, shape))).node)
        values.append(copy if shape else indexing.row(t, column, position))
    return tuple(values) if rows.layout.item else values[0]


def setitem(t: Tracer, ref: Ref, key: Sym, item: Sym) -> None:
    if type(key) is slice:
        raise t.realise(ref)
    _put(t, ref, _position(t, ref, key), _values_of(t, ref, item))


def call_method(t: Tracer, ref: Ref, name: str, args: Sequence[Sym]) -> Sym:
    if name == "append" and len(args) == 1:
        append(t, ref, args[0])
    elif name == "extend" and len(args) == 1:
        with t.mid_instruction():
            t.call(
                polyfills.extend, ref, getitem(t, ref, slice(None)) if args[0] is ref else args[0]
            )
    elif name == "clear" and not args:
        t.heap[ref] = replace(t.heap[ref], count=0, is_current=True)
    elif name == "copy" and not args:
        return getitem(t, ref, slice(None))
    elif name == "pop" and not args:
        last = getitem(t, ref, -1)
        t.heap[ref] = replace(t.heap[ref], count=t.heap[ref].count - 1)
        return last
    else:
        raise t.realise(ref)
    return None
