"""Storing an item in a list or a dict, and appending one to a real list."""

from __future__ import annotations

import contextlib

from tracejit.frontend.bytecode.instructions import Opcode
from tracejit.frontend.effects import contents, opaque
from tracejit.frontend.guards import outside, updates
from tracejit.frontend.model import carried, snapshots
from tracejit.frontend.model.state import Tracer
from tracejit.frontend.model.symbolic import Fields, Mixed, Ref, Sym, class_of, is_concrete
from tracejit.frontend.model.wrapped import Date
from tracejit.frontend.objects import merging, mirrored_lists, stacked_lists
from tracejit.frontend.objects.containers import (
    fixed_key,
    is_key,
    is_plain_lookup,
    may_be_namespace,
    places_of,
)
from tracejit.ir.ops import Op
from tracejit.ir.poly import Poly
from tracejit.ir.python import operations as py
from tracejit.ir.python.effects import ANYTHING, DICT_ITEMS, ITEMS, OLD_ITEMS, Field
from tracejit.ir.python.operations import Basic, Operation
from tracejit.ir.values import INT_MAX, INT_MIN, Value, is_dynamic, is_scalar, value_in
from tracejit.reasons import ProgramRaises

#: The longest tuple that a kernel appends.
_MAX_APPENDED = 16


def change(t: Tracer, value: Sym, operation: Operation, key: Sym, *operands: Sym) -> None:
    """Change one item of a real list or dict."""
    is_search = class_of(value) is dict and not is_plain_lookup(t, value, key)
    runs_code = is_search and contents.search_may_run_code(t, value, key)
    changes = contents.changes(t, [key, *operands], runs_code)
    if may_be_namespace(value) and class_of(key) is str:
        changes.append(Field(key) if type(key) is str else ANYTHING)
    opaque.effect(t, operation, [value, key, *operands], changes, target=value)


def append(t: Tracer, value: Sym, item: Sym) -> None:
    """Append to a real list or deque. In a loop, a kernel can append numbers to a list.

    A kernel cannot see the list, so it cannot tell when an append takes effect. It buffers
    them, and makes them all, in order, before Python runs again (`backend/emit/appends.py`).
    """
    if type(item) is Mixed and t.avoids_python and class_of(value) is list:
        merging.split(t, item, lambda number: append(t, value, number))
        return
    with mirrored_lists.changing(t, value, "append", [item]):
        _append(t, value, item)


def _append(t: Tracer, value: Sym, item: Sym) -> None:
    t.stored[value] = item
    is_new_tuple = type(item) is tuple and id(item) not in t.originals and not is_concrete(item)
    items = item if is_new_tuple and type(item) is tuple else (item,)
    is_native = len(items) <= _MAX_APPENDED and all(map(_fits_kernel, items))
    if not (is_native and t.avoids_python and type(value) is Value and class_of(value) is list):
        change(t, value, Basic.APPEND, item)
        return
    parts = [py.AsDate(x.code) if type(x) is Date else py.COPY for x in items]
    made = py.TUPLE.of(*parts) if is_new_tuple else parts[0]
    operation = Basic.APPEND if made is py.COPY else Basic.APPEND.of(py.COPY, made)
    operands = [x.ticks if type(x) is Date else x for x in items]
    opaque.native_effect(t, Op.APPEND, operation, [value, *operands])
    is_comprehension = t.frame.instruction.opcode is Opcode.GROW
    is_new = is_comprehension or value_in(value).born > 0
    outside.invalidate(t, ITEMS, spared=(DICT_ITEMS, OLD_ITEMS) if is_new else (DICT_ITEMS,))
    if t.changed(value.born):
        t.snapshot = snapshots.after(t, None)


def _fits_kernel(item: Sym) -> bool:
    if type(item) is Date:
        return "[" in item.code  # It has a unit.
    return is_scalar(item) and (type(item) is not int or INT_MIN <= item <= INT_MAX)


def setitem(t: Tracer, value: Sym, key: Sym, item: Sym) -> None:
    key = fixed_key(t, key) if type(value) is Ref else key
    if type(value) is Value:
        is_plain = is_plain_lookup(t, value, key)
        if is_plain and t.promotion and t.promotion.store(py.SET_ITEM, value, key, item):
            return
        if type(key) is not slice:
            t.stored[value] = item
        if is_plain or type(key) is Poly:
            read = t.canonical(key) if type(key) is Poly else key
            updates.before_store(t, places_of(t, value, read), py.GET_ITEM, value, read)
        if not is_plain and is_dynamic(key):
            updates.keep_read_in_place(t, value, key)
        with (
            carried.storing(t, is_plain and outside.identity(py.GET_ITEM, value, key), item),
            mirrored_lists.changing(t, value) if is_plain else contextlib.nullcontext(),
        ):
            change(t, value, py.SET_ITEM, key, item)
        if is_plain:
            for place in places_of(t, value, key):
                t.versions[place].written[outside.identity(py.GET_ITEM, value, key)] = item
        return
    assert type(value) is Ref
    if value.cls is dict and is_key(key):
        t.heap[value] = Fields.of(t.heap[value].as_dict() | {key: item})
    elif stacked_lists.stacked(t, value):
        stacked_lists.setitem(t, value, key, item)
    elif value.cls is list and type(key) is int:
        items = list(t.heap[value])
        if not -len(items) <= key < len(items):
            raise ProgramRaises("an index is out of range")
        items[key] = item
        t.heap[value] = tuple(items)
    else:
        raise t.realise(value)
