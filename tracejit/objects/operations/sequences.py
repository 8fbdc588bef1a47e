"""Lists, tuples, strings, bytes and `array.array`: reading items and slices, and storing items."""

from __future__ import annotations

import array
import collections
import operator
from collections.abc import Sequence

from tracejit.backend.builder import Reg
from tracejit.ir.originals import np
from tracejit.objects.composites import heaps
from tracejit.objects.core import boxing, narrowing
from tracejit.objects.core.narrowing import as_number, class_of, loaded
from tracejit.objects.core.path import Path
from tracejit.objects.model import kinds
from tracejit.objects.model.kinds import CHAR, FLOAT, INT, STR
from tracejit.objects.model.values import NONE, Const, Form, Num, Outcome, Ref, Value, is_none
from tracejit.objects.native import access, layout
from tracejit.objects.native.access import Memory, held, length_of, list_slot, read, write
from tracejit.objects.operations import generic, integers, numbers, slots
from tracejit.objects.operations.registry import intrinsic

_OUT_OF_RANGE = "an index is out of range"
_BYTEARRAY, _BYTE = kinds.kind(bytearray), kinds.kind(np.uint8)


def as_index(p: Path, value: Value) -> Reg | None:
    number = as_number(p, value)
    if number is None or number.reg.is_float or number.kind is kinds.NP_BOOL:
        return None
    return integers.narrow(p, number)


def position(p: Path, index: Reg, length: Reg) -> Reg:
    """An index as a position from the start, or else an exit."""
    fn = p.fn
    if index.constant is None:  # A branch keeps negative indices off the chain of dependent loads.
        before = fn.block
        with fn.when(fn.icmp("uge", index, length), rare=True):
            p.expect(fn.icmp("ult", wrapped := index + length, length), _OUT_OF_RANGE)
            after = fn.block
        return fn.phi((index, before), (wrapped, after))
    if index.constant < 0:
        index = length + index
    p.expect(fn.icmp("ult", index, length), _OUT_OF_RANGE)
    return index


def is_tuple(p: Path, value: Value, method: str = "__getitem__") -> bool:
    """Whether it is a tuple, or of a subclass that has not replaced this method."""
    cls = class_of(p, value)
    return (
        cls is not None
        and issubclass(cls, tuple)
        and p.in_class(cls, method) is vars(tuple)[method]
    )


def is_list(p: Path, value: Value, method: str) -> bool:
    """The same for a list."""
    cls = class_of(p, value)
    return (
        cls is not None and issubclass(cls, list) and p.in_class(cls, method) is vars(list)[method]
    )


def tuple_item(p: Path, items: Value, k: int) -> Value:
    """An item that a resolved tuple is known to have."""
    if (thing := p.state.thing(items := p.state.latest(items))) is not None:
        return thing.fields[k]
    if type(items) is Const:
        return narrowing.lifted(p, tuple.__getitem__(items.value, k))
    assert type(items) is Ref and items.kind is not None
    length = items.kind.length
    shape = items.shape.flatten() if length is None else items.shape.part((length, k))
    return loaded(
        p, held(access.tuple_slot(items.reg, k)), shape, is_pinned=items.is_pinned, label=k
    )


def known_items(p: Path, value: Value) -> list[Value] | None:
    """The items of a resolved tuple whose length is known, or of a virtual list."""
    if (thing := p.state.thing(value, Form.LIST)) is not None:
        return thing.items
    kind = narrowing.kind_of(p, value)
    if kind is None or kind.length is None or not is_tuple(p, value, "__iter__"):
        return None
    return [tuple_item(p, value, k) for k in range(kind.length)]


def _chosen(p: Path, items: Sequence[Value], index: Reg) -> Value | None:
    """One of some numbers of one kind, with no need for the tuple that holds them."""
    found = [x for x in (as_number(p, p.state.latest(x)) for x in items) if x and x.box is None]
    if not found or len(found) < len(items) or len({(x.kind, x.reg.elem) for x in found}) > 1:
        return None
    reg = found[0].reg
    for k, other in enumerate(found[1:], 1):
        reg = p.fn.select(p.fn.icmp("eq", index, k), other.reg, reg)
    origins = frozenset().union(*(x.origins for x in found))
    return Num(found[0].kind, reg, max(x.bits for x in found), None, origins)


def is_sequence(p: Path, value: Value, method: str = "__getitem__") -> bool:
    kind = narrowing.kind_of(p, value)
    if kind is not None and kind.cls is array.array:
        return _typed_kind(kind) is not None
    is_text = kind in (STR, kinds.BYTES, _BYTEARRAY)
    return is_text or is_list(p, value, method) or is_tuple(p, value, method)


def size(p: Path, items: Value) -> Reg:
    kind = narrowing.kind_of(p, items)
    if kind is not None and kind.length is not None:
        return p.word(kind.length)
    if (thing := p.state.thing(items, Form.LIST)) is not None:
        return p.word(len(thing.fields))
    return length_of(boxing.real(p, items).reg)


def _typed_kind(kind: kinds.Kind) -> kinds.Kind | None:
    code = kind.detail[0]
    found = kinds.kind(np.dtype(code).type) if code in "bBhHiIlfd" else None
    return kinds.NP_INT if code == "q" else found if found in kinds.DTYPES else None


def _typed_element(items: Ref, index: Reg) -> tuple[Reg, kinds.Kind]:
    if items.kind is _BYTEARRAY:
        data = read(items.reg, layout.BYTEARRAY_DATA, "ptr", Memory.SIZE)
        return index.fn.offset(data, index), _BYTE
    kind = items.kind and _typed_kind(items.kind)
    assert kind is not None
    data = read(items.reg, layout.LIST_ITEMS, "ptr", Memory.SIZE)
    return index.fn.offset(data, index, boxing.element_type(kind)), kind


def item_at(p: Path, items: Value, index: Reg) -> Value:
    """The item of a sequence at a position that is known to be in range."""
    fn, kind = p.fn, narrowing.kind_of(p, items)
    assert kind is not None
    thing = p.state.thing(items)
    length = len(thing.fields) if thing else kind.length
    if length is not None and index.constant is not None and 0 <= index.constant < length:
        return tuple_item(p, items, int(index.constant))
    if thing and (chosen := _chosen(p, thing.items, index)):
        return chosen
    ref = boxing.real(p, items)
    if issubclass(kind.cls, list):
        return loaded(p, held(list_slot(ref.reg, index)), ref.shape.part("item"))
    if kind.is_tuple:
        item = held(access.tuple_slot(ref.reg, index))
        return loaded(p, item, ref.shape.flatten(), is_pinned=ref.is_pinned)
    if kind is STR:
        return Num(CHAR, _character(p, ref.reg, index))
    if kind is kinds.BYTES:
        return Num(
            INT,
            fn.convert("zext", read(ref.reg, index + layout.BYTES_DATA, "i8", Memory.HEAD), "i64"),
            8,
        )
    address, stored = _typed_element(ref, index)
    found = narrowing.from_element(
        read(address, 0, boxing.element_type(stored), Memory.ELEMENT), stored
    )
    return (
        Num(FLOAT, fn.convert("fpext", found.reg, "double"))
        if found.reg.is_float
        else Num(INT, found.reg)
    )


def _character(p: Path, text: Reg, index: Reg) -> Reg:
    fn, state = p.fn, access.widened(text, layout.STR_STATE, "i8")
    flags = layout.IS_COMPACT | layout.IS_ASCII
    fn.branch(fn.icmp("eq", state & flags, flags), narrow := fn.label(), wide := fn.label())
    fn.begin(narrow)
    byte = fn.convert("zext", read(text, index + layout.ASCII_DATA, "i8", Memory.HEAD), "i64")
    fn.jump(done := fn.label())
    fn.begin(wide)
    p.require(fn.icmp("ne", state & layout.IS_COMPACT, 0), "a string has an old layout")
    point, block = fn.call("py_character", "i64", text, index), fn.block
    fn.begin(done)
    return fn.phi((byte, narrow), (point, block))


def slice_parts(p: Path, key: Value) -> list[Value] | None:
    if type(key) is Const and type(key.value) is slice:  # Since 3.14, `[1:]` is a constant.
        return [narrowing.lifted(p, x) for x in (key.value.start, key.value.stop, key.value.step)]
    thing = p.state.thing(key, Form.CALL)
    if thing is None or thing.static[0] is not slice or len(thing.fields) < 2:
        return None
    return [narrowing.resolve(p, x) for x in thing.items]


def bounds_within(p: Path, parts: list[Value], length: Reg) -> list[Reg] | None:
    """The start and the stop of a slice, as positions from 0 to `length`."""
    fn = p.fn
    given = [p.word(k << 62) if is_none(x) else as_index(p, x) for k, x in enumerate(parts)]
    wrapped = [x + (fn.binary("ashr", x, 63) & length) for x in given if x]
    clamped = [fn.intrinsic("smin", fn.intrinsic("smax", x, 0), length) for x in wrapped]
    return clamped if all(given) else None


def _sliced(p: Path, items: Value, parts: list[Value]) -> Outcome:
    fn, kind = p.fn, narrowing.kind_of(p, items)
    assert kind is not None
    constants = [x.value for x in parts if type(x) is Const and type(x.value) in (int, type(None))]
    if (
        kind.is_tuple
        and len(constants) == len(parts)
        and constants[2:] != [0]
        and (found := known_items(p, items)) is not None
    ):
        return p.new_tuple(found[slice(*constants)])
    api = {list: "PyList_GetSlice", tuple: "PyTuple_GetSlice", str: "PyUnicode_Substring"}.get(
        kind.cls
    )
    if api is None or not all(map(is_none, parts[2:])):
        return None
    ref = boxing.real(p, items)
    if (bounds := bounds_within(p, parts[:2], length_of(ref.reg))) is None:
        return None
    with access.collector_off(fn):
        made = fn.call(api, "ptr", ref.reg, *bounds)
    p.raised_if(access.is_null(made))
    p.tick(8)
    if kind.cls is tuple:
        copy = p.made(made, kinds.TUPLE)
        copy.shape.flatten().unify(ref.shape.flatten())
        return copy
    return p.own(Ref(made, ref.shape, kind))


@intrinsic(operator.getitem)
def _get(p: Path, items: Value, key: Value) -> Outcome:
    if class_of(p, items) is collections.deque and as_index(p, key) and type(items) is Ref:
        return generic.quietly(p, operator.getitem, [items, key], items.shape.part("item"))
    if not is_sequence(p, items):
        return None
    if (parts := slice_parts(p, key)) is not None:
        return _sliced(p, items, parts)
    if (index := as_index(p, key)) is None:
        return None
    length = size(p, items)
    if (
        length.constant
        and index.constant is not None
        and -length.constant <= index.constant < length.constant
    ):
        return tuple_item(p, items, int(index.constant % length.constant))
    return item_at(p, items, position(p, index, length))


@intrinsic(operator.setitem, resolved=2)
def _set(p: Path, items: Value, key: Value, value: Value) -> Outcome:
    cls = class_of(p, items)
    if cls in (array.array, bytearray) and is_sequence(p, items):
        return _set_typed(p, boxing.real(p, items), key, narrowing.resolve(p, value))
    if not is_list(p, items, "__setitem__") or (index := as_index(p, key)) is None:
        return None
    if (thing := p.state.thing(items)) is not None and index.constant in thing.fields:
        p.set_field(items, index.constant, value)
        return NONE
    ref = boxing.real(p, items)
    slot = list_slot(ref.reg, position(p, index, length_of(ref.reg)))
    return slots.store(p, slot, value, ref.shape.part("item"))


def _set_typed(p: Path, items: Ref, key: Value, value: Value) -> Outcome:
    index, number = as_index(p, key), as_number(p, value)
    if index is None or number is None or number.kind not in (INT, FLOAT, kinds.BOOL):
        return None
    address, kind = _typed_element(items, position(p, index, length_of(items.reg)))
    if kinds.DTYPES[kind].kind == "f":
        reg = p.fn.convert("fptrunc", numbers.to_float(p, number), kinds.REGISTERS[kind])
    elif number.kind is FLOAT:
        return None
    else:
        reg = numbers.fitting(p, integers.narrow(p, number), kind)
    write(address, 0, boxing.to_element(Num(kind, reg)), Memory.ELEMENT)
    p.effect()
    return NONE


@intrinsic(heaps.exchange)
def _exchange(p: Path, items: Value, one: Value, other: Value) -> Outcome:
    indices = [x for x in (as_index(p, one), as_index(p, other)) if x]
    if class_of(p, items) is not list or len(indices) < 2:
        return None
    reg = boxing.real(p, items).reg
    places = [list_slot(reg, position(p, index, length_of(reg))) for index in indices]
    for place, item in zip(places, [held(x) for x in reversed(places)], strict=True):
        write(place, 0, item, Memory.SLOT)
    p.effect()
    return NONE
