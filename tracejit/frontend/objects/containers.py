"""Lists, tuples and dicts, whether symbolic or real.

A symbolic list or dict is a `Ref`, whose items the tracer holds, so its operations record nothing.
A real one is a `Value`: a guard reads it, and the driver changes it. An operation that a symbolic
container cannot do raises `t.realise`, which traces again with that container real.
"""

from __future__ import annotations

import collections
import contextlib
import enum
import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tracejit import tuning
from tracejit.frontend.bytecode.instructions import Opcode
from tracejit.frontend.classes import is_keyed_plainly
from tracejit.frontend.effects import contents, opaque, reify
from tracejit.frontend.guards import adopting, outside, updates
from tracejit.frontend.model import carried, snapshots
from tracejit.frontend.model.examples import UNKNOWN, Instance, example_for, some_item
from tracejit.frontend.model.state import Tracer
from tracejit.frontend.model.symbolic import (
    Choice,
    Compound,
    ConstObject,
    Fields,
    Mixed,
    Ref,
    Sym,
    class_of,
    is_concrete,
    is_literal,
)
from tracejit.frontend.model.wrapped import Date
from tracejit.frontend.objects import merging, mirrored_lists, stacked_lists, tables
from tracejit.ir.nodes import is_computed
from tracejit.ir.ops import Op
from tracejit.ir.originals import np
from tracejit.ir.poly import Index, Poly, atoms, spell
from tracejit.ir.python import operations as py
from tracejit.ir.python.effects import (
    ANYTHING,
    DICT_ITEMS,
    ITEMS,
    NAMES,
    OLD_ITEMS,
    Field,
    Place,
    Places,
    reading,
)
from tracejit.ir.python.expressions import example_of
from tracejit.ir.python.operations import Basic, Operation
from tracejit.ir.values import (
    INT_MAX,
    INT_MIN,
    SIZE_MAX,
    Operand,
    Value,
    index_in,
    is_dynamic,
    is_scalar,
    operand_in,
    type_of,
    value_in,
)
from tracejit.ops import facts, indexing, numbers
from tracejit.reasons import ProgramRaises, Reason, Unsupported

#: A real container up to this long is read item by item.
_MAX_READ = 64
#: The most items of differing types that a varying index may choose from.
_MAX_SELECTED = 16
#: Containers that are always real, and whose methods run no code of the user's.
COLLECTIONS = (set, collections.deque)
#: What a defaultdict may call without a graph break.
FACTORIES = (int, float, list, dict, set)
#: A loop over a list of numbers that is longer than this is not unrolled.
_SHORT_TABLE = 16
#: A longer slice of a list from outside is made by Python.
_LONGEST_SLICE = 256
#: The longest tuple that a kernel appends.
_MAX_APPENDED = 16
_CONVERT = py.Apply(tables.table_of, declared=reading(ITEMS))


@dataclass(frozen=True, eq=False)
class DictView(Compound):
    source: Sym
    name: str

    @staticmethod
    def real(*fields: Any) -> Any:
        return getattr(*fields)()


def new_list(t: Tracer, items: Sequence[Sym]) -> Sym:
    # Each later merge looks through the items, so a long list costs about a node for each.
    t.count_steps(max(len(items) - _LONGEST_SLICE, 0) * tuning.TRACED_NODE // tuning.TRACED_STEP)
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


def _may_be_namespace(value: Sym) -> bool:
    """Whether a dict predates the call, and so may be a module's globals or an object's `vars`."""
    return class_of(value) is dict and value_in(value).born == 0


def list_place(t: Tracer, value: Sym) -> Place:
    """The place that stands for the items of a real list or dict."""
    if class_of(value) is dict and t.has_plain_function and not t.gradient_depth:
        return DICT_ITEMS
    is_old = type(value) is Value and value.guard is t.entry
    return OLD_ITEMS if is_old and class_of(value) is list else ITEMS


def _places(t: Tracer, value: Sym, key: Any = NAMES) -> Places:
    """The places whose writing may change `value[key]`, or with no key its length and keys."""
    if _may_be_namespace(value) and (key is NAMES or type(key) is str):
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
        return _fixed_slice(t, key)
    if is_dynamic(key) and is_scalar(key) and facts.guard_of(t.canonical(key)) is not None:
        return ConstObject(facts.constant(t, key, "a key"))
    return t.canonical(key)


def _fixed_slice(t: Tracer, key: slice) -> slice:
    return slice(fixed_key(t, key.start), fixed_key(t, key.stop), fixed_key(t, key.step))


def length(t: Tracer, value: Sym) -> Index:
    if stacked := stacked_lists.stacked(t, value):
        return stacked_lists.length(t, stacked)
    if type(value) is Ref:
        inside = t.heap[value]
        return len(inside.keys if type(inside) is Fields else inside)
    name = f"len({value_in(value).label})"
    size = outside.read(
        t, value, py.LEN, find=len, name=name, fallback=lambda: 1, changed_by=_places(t, value)
    )
    if outside.example(value) is UNKNOWN and isinstance(size, Poly) and size.atom:
        size.atom.guard = size.atom.example = None
    canonical: Index = t.canonical(facts.bounded(index_in(size), 0, SIZE_MAX))
    if canonical != size:  # An equal size stands in, and is known to be nonnegative only here.
        t.learn(canonical)
    return canonical


def _known_items(t: Tracer, value: Sym) -> Any:
    if type(value) is Ref:
        return t.heap[value]
    return outside.example(value)


def _as_table(t: Tracer, value: Sym) -> Any:
    """The items as an array, unless it would have to be made again after every change."""
    items = _known_items(t, value)
    if items is UNKNOWN:
        return None
    if type(value) is Value and outside.guard_for(t, value, *_places(t, value)) is not t.entry:
        return None
    return tables.table(items)


def must_unroll(t: Tracer, value: Sym) -> bool:
    """Whether a loop over a list or tuple is traced once for each item."""
    if stacked_lists.stacked(t, value) or (type(value) is Value and not is_readable(t, value)):
        return False
    size = len(_known_items(t, value))
    if _as_table(t, value) is None:
        return size <= _MAX_READ or type(value) is not Value
    is_steady = type(value) is not Value or t.profile.is_steady((t.site, len), size, 2)
    return size <= _SHORT_TABLE and is_steady


def is_readable(t: Tracer, value: Sym) -> bool:
    """Whether a real list's length and items can be told from the example."""
    items = outside.example(value)
    if items is UNKNOWN or stacked_lists.stacked(t, value):
        return False
    size = length(t, value)
    if is_dynamic(size) and facts.guard_of(size) is None:
        return False
    if len(items) > _MAX_READ:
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


def _example_at(t: Tracer, value: Value, key: Any) -> Any:
    return example_for(t.fields.get(value, {}).get(key, last_item(t, value)))


def _has_string_keys(table: dict[Any, Any]) -> bool:
    return _STRING.issuperset(map(type, table))


_STRING, HAS_STRING_KEYS = frozenset({str}), py.Apply(_has_string_keys)


def keys(t: Tracer, value: Sym) -> tuple[Any, ...] | None:
    """A dict's keys, or None if they cannot be known. Those of a real dict are guarded."""
    if type(value) is Ref:
        return t.heap[value].keys  # type: ignore[no-any-return]
    found = outside.example(value)
    if found is UNKNOWN or len(found) > _MAX_READ or not all(type(key) is str for key in found):
        return None
    if outside.guard_for(t, value, *_places(t, value)).site in t.profile.loose:
        return None
    names = tuple(found)
    if not t.profile.is_steady((t.site, outside.label(value), dict), names, adopting.MAX_CONSTANTS):
        return None
    outside.test(t, value, outside.HAS_KEYS, names, changed_by=_places(t, value))
    outside.test(t, value, HAS_STRING_KEYS, changed_by=_places(t, value))
    return names


def view_items(t: Tracer, view: DictView) -> tuple[Sym, ...] | None:
    names = keys(t, view.source)
    if names is None or view.name == "keys":
        return names
    values = tuple(getitem(t, view.source, name) for name in names)
    return values if view.name == "values" else tuple(zip(names, values, strict=True))


def contains_key(t: Tracer, value: Sym, key: Sym) -> Sym:
    if type(value) is Ref:
        return key in t.heap[value].keys
    name, unknown = f"{key!r} in {outside.label(value)}", Instance(bool)
    return outside.read(
        t, value, Basic.CONTAINS, key, find=lambda x: key in x, name=name,
        fallback=lambda: unknown, changed_by=_places(t, value, key),
    )  # fmt: skip


def getitem(t: Tracer, value: Sym, key: Sym) -> Sym:
    if class_of(value) is dict:
        return _lookup(t, value, fixed_key(t, key))
    if stacked := stacked_lists.stacked(t, value):
        return stacked_lists.getitem(t, stacked, key)
    if type(key) is slice:
        return _slice(t, value, _fixed_slice(t, key))
    index = t.canonical(numbers.as_index(t, key))
    items: Sequence[Sym] = _known_items(t, value)
    if isinstance(index, Poly) and type(value) is Value and _guard_can_read(t, value, index):
        return _read_at(t, value, index)
    if isinstance(index, Poly) and (table := _as_table(t, value)) is not None:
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
    return is_inside and (len(items) > _SHORT_TABLE or is_scalar(items[position]))


def _item_places(t: Tracer, value: Value, key: Sym) -> Places:
    """A tuple's items stay the same, but Python may reshape an array among them."""
    return outside.SHAPES if class_of(value) is tuple else _places(t, value, key)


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
            changed_by=_places(t, value),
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
    if len(kinds) == 1 and is_scalar(items[0]) and fit and len(items) <= _MAX_READ:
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
        return len(range(len(items))[key]) > _LONGEST_SLICE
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


def change(t: Tracer, value: Sym, operation: Operation, key: Sym, *operands: Sym) -> None:
    """Change one item of a real list or dict."""
    is_search = class_of(value) is dict and not is_plain_lookup(t, value, key)
    runs_code = is_search and contents.search_may_run_code(t, value, key)
    changes = contents.changes(t, [key, *operands], runs_code)
    if _may_be_namespace(value) and class_of(key) is str:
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
            updates.before_store(t, _places(t, value, read), py.GET_ITEM, value, read)
        if not is_plain and is_dynamic(key):
            updates.keep_read_in_place(t, value, key)
        with (
            carried.storing(t, is_plain and outside.identity(py.GET_ITEM, value, key), item),
            mirrored_lists.changing(t, value) if is_plain else contextlib.nullcontext(),
        ):
            change(t, value, py.SET_ITEM, key, item)
        if is_plain:
            for place in _places(t, value, key):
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
