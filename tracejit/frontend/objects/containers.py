"""Lists, tuples and dicts, whether symbolic or real: making them, and their lengths and keys.

A symbolic list or dict is a `Ref`, whose items the tracer holds, so its operations record nothing.
A real one is a `Value`: a guard reads it, and the driver changes it. An operation that a symbolic
container cannot do raises `t.realise`, which traces again with that container real.

`container_reads.py` and `container_writes.py` work on their items.
"""

from __future__ import annotations

import collections
import enum
import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tracejit import tuning
from tracejit.frontend.classes import is_keyed_plainly
from tracejit.frontend.effects import contents, reify
from tracejit.frontend.guards import adopting, outside
from tracejit.frontend.model.examples import UNKNOWN, Instance, example_for, some_item
from tracejit.frontend.model.state import Tracer
from tracejit.frontend.model.symbolic import (
    Compound,
    ConstObject,
    Fields,
    Ref,
    Sym,
    class_of,
    is_literal,
)
from tracejit.frontend.objects import mirrored_lists, stacked_lists, tables
from tracejit.ir.poly import Index, Poly
from tracejit.ir.python import operations as py
from tracejit.ir.python.effects import DICT_ITEMS, ITEMS, NAMES, OLD_ITEMS, Field, Place, Places
from tracejit.ir.python.expressions import example_of
from tracejit.ir.python.operations import Basic
from tracejit.ir.values import SIZE_MAX, Value, index_in, is_dynamic, is_scalar, value_in
from tracejit.ops import facts

#: A real container up to this long is read item by item.
MAX_READ = 64
#: Containers that are always real, and whose methods run no code of the user's.
COLLECTIONS = (set, collections.deque)
#: What a defaultdict may call without a graph break.
FACTORIES = (int, float, list, dict, set)
#: A loop over a list of numbers that is longer than this is not unrolled.
SHORT_TABLE = 16
#: A longer slice of a list from outside is made by Python.
LONGEST_SLICE = 256


@dataclass(frozen=True, eq=False)
class DictView(Compound):
    source: Sym
    name: str

    @staticmethod
    def real(*fields: Any) -> Any:
        return getattr(*fields)()


def new_list(t: Tracer, items: Sequence[Sym]) -> Sym:
    # Each later merge looks through the items, so a long list costs about a node for each.
    t.count_steps(max(len(items) - LONGEST_SLICE, 0) * tuning.TRACED_NODE // tuning.TRACED_STEP)
    return _new(t, list, tuple(items), items)


def new_dict(t: Tracer, items: Mapping[Any, Sym]) -> Sym:
    return _new(t, dict, Fields.of(items), items.values())


def _new(t: Tracer, cls: type, inside: tuple[Sym, ...] | Fields, items: Iterable[Sym]) -> Sym:
    ref = t.new(cls, inside)
    if t.site not in t.profile.real:
        if type(inside) is tuple and t.site in t.profile.stacked:
            stacked_lists.start(t, ref, inside)
        return ref
    held = [reify.real(t, item) for item in items]
    t.heap[ref] = Fields(inside.keys, tuple(held)) if type(inside) is Fields else tuple(held)
    made: Value = reify.real(t, ref, copy=True)
    if t.gradient_depth and cls is list:
        t.list_sites[made] = t.site
        if t.site in t.profile.stacked:
            mirrored_lists.start(t, made, t.site, held)
    for item in items:
        t.stored[made] = item
    if type(inside) is Fields:
        t.fields[made] = inside.as_dict()
    return made


def attribute(t: Tracer, value: Sym, name: str) -> Sym:
    """An attribute that can never change."""
    find, text = operator.attrgetter(name), f"{outside.label(value)}.{name}"
    changed_by = outside.SHAPES if name == "args" else ()  # A partial's may be arrays.
    return outside.read(t, value, py.GetAttr(name), find=find, name=text, changed_by=changed_by)


def may_be_namespace(value: Sym) -> bool:
    """Whether a dict predates the call, and so may be a module's globals or an object's `vars`."""
    return class_of(value) is dict and value_in(value).born == 0


def list_place(t: Tracer, value: Sym) -> Place:
    """The place that stands for the items of a real list or dict."""
    if class_of(value) is dict and t.has_plain_function and not t.gradient_depth:
        return DICT_ITEMS
    is_old = type(value) is Value and value.guard is t.entry
    return OLD_ITEMS if is_old and class_of(value) is list else ITEMS


def places_of(t: Tracer, value: Sym, key: Any = NAMES) -> Places:
    """The places whose writing may change `value[key]`, or with no key its length and keys."""
    if may_be_namespace(value) and (key is NAMES or type(key) is str):
        return list_place(t, value), Field(key) if type(key) is str else NAMES
    return () if class_of(value) is tuple else (list_place(t, value),)


def is_key(key: Sym) -> bool:
    """Whether `key` is a constant that a symbolic dict can have as a key."""
    if isinstance(key, enum.Enum):
        return is_keyed_plainly(type(key))  # `lookups.admit` has guarded that.
    return is_literal(key) and type(key) is not slice


def is_plain_lookup(t: Tracer, container: Sym, key: Sym) -> bool:
    """Whether `key` is a constant, and finding it in the container runs none of the user's code."""
    if type(container) is Value and class_of(container) is dict:
        return is_key(key) and contents.guard_plain_keys(t, container)
    return is_key(key)


def fixed_key(t: Tracer, key: Sym) -> Sym:
    """A key or slice with as many of its numbers made constant as guards can."""
    if type(key) is tuple:
        return tuple([fixed_key(t, item) for item in key])
    if type(key) is slice:
        return fixed_slice(t, key)
    if is_dynamic(key) and is_scalar(key) and facts.guard_of(t.canonical(key)) is not None:
        return ConstObject(facts.constant(t, key, "a key"))
    return t.canonical(key)


def fixed_slice(t: Tracer, key: slice) -> slice:
    return slice(fixed_key(t, key.start), fixed_key(t, key.stop), fixed_key(t, key.step))


def length(t: Tracer, value: Sym) -> Index:
    if stacked := stacked_lists.stacked(t, value):
        return stacked_lists.length(t, stacked)
    if type(value) is Ref:
        inside = t.heap[value]
        return len(inside.keys if type(inside) is Fields else inside)
    name = f"len({value_in(value).label})"
    size = outside.read(
        t, value, py.LEN, find=len, name=name, fallback=lambda: 1, changed_by=places_of(t, value)
    )
    if outside.example(value) is UNKNOWN and isinstance(size, Poly) and size.atom:
        size.atom.guard = size.atom.example = None
    canonical: Index = t.canonical(facts.bounded(index_in(size), 0, SIZE_MAX))
    if canonical != size:  # An equal size stands in, and is known to be nonnegative only here.
        t.learn(canonical)
    return canonical


def known_items(t: Tracer, value: Sym) -> Any:
    if type(value) is Ref:
        return t.heap[value]
    return outside.example(value)


def as_table(t: Tracer, value: Sym) -> Any:
    """The items as an array, unless it would have to be made again after every change."""
    items = known_items(t, value)
    if items is UNKNOWN:
        return None
    if type(value) is Value and outside.guard_for(t, value, *places_of(t, value)) is not t.entry:
        return None
    return tables.table(items)


def must_unroll(t: Tracer, value: Sym) -> bool:
    """Whether a loop over a list or tuple is traced once for each item."""
    if stacked_lists.stacked(t, value) or (type(value) is Value and not is_readable(t, value)):
        return False
    size = len(known_items(t, value))
    if as_table(t, value) is None:
        return size <= MAX_READ or type(value) is not Value
    is_steady = type(value) is not Value or t.profile.is_steady((t.site, len), size, 2)
    return size <= SHORT_TABLE and is_steady


def is_readable(t: Tracer, value: Sym) -> bool:
    """Whether a real list's length and items can be told from the example."""
    items = outside.example(value)
    if items is UNKNOWN or stacked_lists.stacked(t, value):
        return False
    size = length(t, value)
    if is_dynamic(size) and facts.guard_of(size) is None:
        return False
    if len(items) > MAX_READ:
        return tables.table(items) is not None
    return bool(example_of(size) == len(items))


def last_item(t: Tracer, value: Sym) -> Any:
    """An example of the container's items, or `UNKNOWN`."""
    if value in t.stored:
        return t.stored[value]
    item = some_item(outside.example(value))
    return UNKNOWN if item is None else item


def item_example(t: Tracer, value: Sym) -> Any:
    item = last_item(t, value)
    if type(item) is Value and item in t.fields:
        fields = {name: example_for(part) for name, part in t.fields[item].items()}
        return Instance(class_of(item), None, fields)
    return example_for(item)


def _has_string_keys(table: dict[Any, Any]) -> bool:
    return _STRING.issuperset(map(type, table))


_STRING, HAS_STRING_KEYS = frozenset({str}), py.Apply(_has_string_keys)


def keys(t: Tracer, value: Sym) -> tuple[Any, ...] | None:
    """A dict's keys, or None if they cannot be known. Those of a real dict are guarded."""
    if type(value) is Ref:
        return t.heap[value].keys  # type: ignore[no-any-return]
    found = outside.example(value)
    if found is UNKNOWN or len(found) > MAX_READ or not all(type(key) is str for key in found):
        return None
    if outside.guard_for(t, value, *places_of(t, value)).site in t.profile.loose:
        return None
    names = tuple(found)
    if not t.profile.is_steady((t.site, outside.label(value), dict), names, adopting.MAX_CONSTANTS):
        return None
    outside.test(t, value, outside.HAS_KEYS, names, changed_by=places_of(t, value))
    outside.test(t, value, HAS_STRING_KEYS, changed_by=places_of(t, value))
    return names


def contains_key(t: Tracer, value: Sym, key: Sym) -> Sym:
    if type(value) is Ref:
        return key in t.heap[value].keys
    name, unknown = f"{key!r} in {outside.label(value)}", Instance(bool)
    return outside.read(
        t, value, Basic.CONTAINS, key, find=lambda x: key in x, name=name,
        fallback=lambda: unknown, changed_by=places_of(t, value, key),
    )  # fmt: skip
