"""Reading an item or a slice of a list, a tuple or a dict, whether symbolic or real."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from tracejit.frontend.effects import contents, opaque, reify
from tracejit.frontend.guards import outside
from tracejit.frontend.model.examples import UNKNOWN, Instance, example_for
from tracejit.frontend.model.state import Tracer
from tracejit.frontend.model.symbolic import Choice, Ref, Sym, class_of, is_literal
from tracejit.frontend.objects import stacked_lists, tables
from tracejit.frontend.objects.containers import (
    LONGEST_SLICE,
    MAX_READ,
    SHORT_TABLE,
    DictView,
    as_table,
    contains_key,
    fixed_key,
    fixed_slice,
    is_key,
    is_plain_lookup,
    is_readable,
    item_example,
    keys,
    known_items,
    last_item,
    length,
    new_list,
    places_of,
)
from tracejit.ir.nodes import is_computed
from tracejit.ir.originals import np
from tracejit.ir.poly import Index, Poly, atoms, spell
from tracejit.ir.python import operations as py
from tracejit.ir.python.effects import ITEMS, Places, reading
from tracejit.ir.python.expressions import example_of
from tracejit.ir.values import (
    INT_MAX,
    INT_MIN,
    Operand,
    Value,
    is_scalar,
    operand_in,
    type_of,
    value_in,
)
from tracejit.ops import facts, indexing, numbers
from tracejit.reasons import ProgramRaises, Reason, Unsupported

#: The most items of differing types that a varying index may choose from.
_MAX_SELECTED = 16
_CONVERT = py.Apply(tables.table_of, declared=reading(ITEMS))


def _example_at(t: Tracer, value: Value, key: Any) -> Any:
    return example_for(t.fields.get(value, {}).get(key, last_item(t, value)))


def view_items(t: Tracer, view: DictView) -> tuple[Sym, ...] | None:
    names = keys(t, view.source)
    if names is None or view.name == "keys":
        return names
    values = tuple(getitem(t, view.source, name) for name in names)
    return values if view.name == "values" else tuple(zip(names, values, strict=True))


def getitem(t: Tracer, value: Sym, key: Sym) -> Sym:
    if class_of(value) is dict:
        return _lookup(t, value, fixed_key(t, key))
    if stacked := stacked_lists.stacked(t, value):
        return stacked_lists.getitem(t, stacked, key)
    if type(key) is slice:
        return _slice(t, value, fixed_slice(t, key))
    index = t.canonical(numbers.as_index(t, key))
    items: Sequence[Sym] = known_items(t, value)
    if isinstance(index, Poly) and type(value) is Value and _guard_can_read(t, value, index):
        return _read_at(t, value, index)
    if isinstance(index, Poly) and (table := as_table(t, value)) is not None:
        if type(value) is not Value or _converts(t, value, type(items[0])):
            return _look_up_number(t, value, table, type(items[0]), index)
        return _read_item(t, value, index)
    if type(value) is Value:
        return _read_item(
            t, value, index if outside.example(value) is UNKNOWN else fixed_key(t, index)
        )
    if isinstance(index, Poly):
        return _item_at_varying_index(t, items, index)
    if not -len(items) <= index < len(items):
        raise ProgramRaises("an index is out of range")
    return items[index]


def _guard_can_read(t: Tracer, value: Value, index: Poly) -> bool:
    """Whether the entry guard can read this one item, at whatever index it finds.

    A few objects are told apart by their indices, since each may be of its own kind.
    """
    items = outside.example(value)
    if (
        items is UNKNOWN
        or outside.guard_for(t, value, *_item_places(t, value, index)) is not t.entry
    ):
        return False
    if facts.guard_of(index) is not t.entry or any(map(is_computed, atoms(index))):
        return False
    position = example_of(index)
    is_inside = -len(items) <= position < len(items)
    return is_inside and (len(items) > SHORT_TABLE or is_scalar(items[position]))


def _item_places(t: Tracer, value: Value, key: Sym) -> Places:
    """A tuple's items stay the same, but Python may reshape an array among them."""
    return outside.SHAPES if class_of(value) is tuple else places_of(t, value, key)


def _read_at(t: Tracer, value: Value, index: Poly) -> Sym:
    name = f"{value.label}[{spell(index, lambda atom: atom.label)}]"
    find, places = operator.itemgetter(example_of(index)), _item_places(t, value, index)
    return outside.read(t, value, py.GET_ITEM, index, find=find, name=name, changed_by=places)


def _converts(t: Tracer, value: Value, cls: type) -> bool:
    is_converted = outside.identity(_CONVERT, value, cls) in t.entry.cache
    return is_converted or tables.repays_converting(t, length(t, value))


def _look_up_number(t: Tracer, value: Sym, table: Any, cls: type, index: Index) -> Sym:
    if type(value) is Value:
        array = outside.read(
            t,
            value,
            _CONVERT,
            cls,
            find=tables.table,
            name=value.label,
            changed_by=places_of(t, value),
        )
    else:
        array = outside.read(t, table, py.COPY, find=lambda x: x, name="a table")
    return numbers.convert(t, indexing.getitem(t, value_in(array), index), type_of(cls()))


def _select(t: Tracer, items: Sequence[Sym], position: Index, first: int) -> Operand:
    """A balanced tree of selections, which keeps a loop's critical path short."""
    if len(items) == 1:
        return operand_in(items[0])
    half = len(items) // 2
    return numbers.select(
        t,
        facts.compare(t, np.less, position, first + half),
        _select(t, items[:half], position, first),
        _select(t, items[half:], position, first + half),
    )


def _item_at_varying_index(t: Tracer, items: Sequence[Sym], index: Poly) -> Sym:
    kinds = {type_of(item) for item in items}
    fit = all(INT_MIN <= item <= INT_MAX for item in items if type(item) is int)
    if len(kinds) == 1 and is_scalar(items[0]) and fit and len(items) <= MAX_READ:
        return _select(t, items, indexing.position(t, index, len(items)), 0)
    if facts.guard_of(index) is not None or not 0 < len(items) <= _MAX_SELECTED:
        return getitem(t, tuple(items), facts.constant(t, index, "an index into a list"))
    position = indexing.position(t, index, len(items))
    if any(type(item) is Choice for item in items) or not isinstance(position, Poly):
        raise Unsupported(Reason.NOT_CONSTANT, "an index into a list")
    return Choice(position, dict(enumerate(items)))


def _read_item(t: Tracer, value: Value, key: Sym) -> Sym:
    if not is_plain_lookup(t, value, key):
        runs_code = class_of(value) is dict and contents.search_may_run_code(t, value, key)
        return contents.evaluate(t, runs_code, py.GET_ITEM, [value, key], item_example(t, value))
    changed_by = _item_places(t, value, key)
    try:
        return outside.read(
            t, value, py.GET_ITEM, key, find=operator.itemgetter(key), changed_by=changed_by,
            name=f"{value.label}[{key!r}]", fallback=lambda: _example_at(t, value, key),
        )  # fmt: skip
    except outside.Missing:
        if class_of(value) is dict:
            contains_key(t, value, key)
        else:
            facts.constant(t, length(t, value), "a length")
        raise ProgramRaises("a key or index is missing") from None


def _lookup(t: Tracer, value: Sym, key: Sym) -> Sym:
    if type(value) is Value:
        return _read_item(t, value, key)
    assert type(value) is Ref
    if not is_key(key):
        raise t.realise(value)
    items: dict[Any, Sym] = t.heap[value].as_dict()
    if key not in items:
        raise ProgramRaises("a key is missing")
    return items[key]


def _is_long_slice(value: Sym, key: slice) -> bool:
    """Whether it has too many items from outside for the guards to read one by one."""
    if type(value) is not Value or (items := outside.example(value)) is UNKNOWN:
        return False
    try:
        return len(range(len(items))[key]) > LONGEST_SLICE
    except (TypeError, ValueError):
        return False


def _slice(t: Tracer, value: Sym, key: slice) -> Sym:
    cls = list if class_of(value) is list else tuple
    is_opaque = not is_literal(key) or (type(value) is Value and not is_readable(t, value))
    if is_opaque or _is_long_slice(value, key):
        result = opaque.pure(t, py.GET_ITEM, [reify.real(t, value), key], Instance(cls))
        t.stored[result] = last_item(t, value) if type(value) is Value else UNKNOWN
        return result
    size = (
        len(value) if isinstance(value, tuple) else facts.constant(t, length(t, value), "a length")
    )
    try:
        positions = range(size)[key]
    except (TypeError, ValueError) as error:
        raise ProgramRaises(repr(error)) from None
    items = tuple(getitem(t, value, k) for k in positions)
    return new_list(t, items) if cls is list else items
