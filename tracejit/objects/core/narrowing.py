"""From real objects to abstract values: checking their kinds, and unboxing numbers."""

from __future__ import annotations

import array
import types
from collections.abc import Hashable, Iterator
from dataclasses import replace

from tracejit.backend.abi import layouts
from tracejit.backend.builder import Reg
from tracejit.ir.originals import np
from tracejit.objects.core import boxing
from tracejit.objects.core.path import Ended, Path
from tracejit.objects.model import kinds
from tracejit.objects.model.kinds import BOOL, FLOAT, INT, WORD, Kind
from tracejit.objects.model.shapes import Shape
from tracejit.objects.model.values import ARRAYS, NONE, Const, Form, Mixed, Num, Ref, Value
from tracejit.objects.native import access, layout
from tracejit.objects.native.access import Memory, read


def _tests(p: Path, reg: Reg, kind: Kind) -> Iterator[Reg]:
    """The conditions for an object to be of this kind. Each relies on those before it."""
    fn = p.fn

    def holds(offset: int, value: object) -> Reg:
        return fn.icmp("eq", read(reg, offset, "ptr", Memory.HEAD), p.constant(value))

    if kind is kinds.NONE or kind.is_one_object:
        yield fn.icmp("eq", reg, p.constant(kind.detail[1] if kind.detail else None))
        return
    yield holds(layout.CLASS, kind.cls)
    if kind.length is not None:
        yield fn.icmp("eq", access.length_of(reg), kind.length)
    elif kind.cls is np.ndarray and kind.detail:
        yield holds(layouts.ARRAY_DESCRIPTOR, kind.detail[0])
        yield fn.icmp("eq", read(reg, layouts.ARRAY_RANK, "i32", Memory.HEAD), kind.detail[1])
    elif kind.cls is array.array:
        code = read(read(reg, layout.ARRAY_TYPE, "ptr", Memory.HEAD), 0, "i8", Memory.HEAD)
        yield fn.icmp("eq", code, ord(kind.detail[0]))
    elif kind.cls is types.FunctionType:
        yield holds(layout.FUNCTION["__code__"], kind.detail[0])
        yield holds(layout.FUNCTION["__globals__"], kind.detail[1])


def from_element(element: Reg, kind: Kind) -> Num:
    fn, dtype = element.fn, kinds.DTYPES[kind]
    if dtype.kind == "b":
        return Num(kind, fn.icmp("ne", element, 0))
    if dtype.kind == "f":
        return Num(kind, element)
    return Num(kind, fn.convert("sext" if dtype.kind == "i" else "zext", element, "i64"))


def _unbox_int(p: Path, ref: Ref) -> Reg:
    fn, (short, is_short) = p.fn, access.short_int(ref.reg)
    before, done = fn.block, fn.label()
    fn.terminate(f"br {is_short}, label %{done}, label %{(long := fn.label())}, !prof !20")
    fn.begin(long)
    value = fn.call("py_int_value", "i64", ref.reg)
    p.predict(fn.icmp("ne", value, access.TOO_LARGE), ref.reg, ref.shape)
    after = fn.block
    fn.begin(done)
    return fn.phi((short, before), (value, after))


def as_kind(p: Path, ref: Ref, kind: Kind) -> Value:
    """What an object is, once its class has been checked."""
    fn, box = p.fn, replace(ref, kind=kind)
    if kind is kinds.NONE or kind.is_one_object:
        return Const(kind.detail[1]) if kind.detail else NONE
    if kind is INT:
        return Num(INT, _unbox_int(p, ref), box=box)
    if kind is WORD:
        fits = fn.call("py_word_value", "i32", ref.reg, fn.buffer(0))
        p.predict(fn.icmp("ne", fits, 0), ref.reg, ref.shape)
        return Num(INT, fn.load(fn.buffer(0), "i128"), kinds.NARROW + 1, box)
    if kind is FLOAT:
        return Num(FLOAT, read(ref.reg, layout.FLOAT_VALUE, "double", Memory.HEAD), box=box)
    if kind is BOOL:
        return Num(BOOL, fn.icmp("eq", ref.reg, p.constant(True)))
    if kind in kinds.DTYPES:
        element = read(ref.reg, layout.CONTENTS, boxing.element_type(kind), Memory.HEAD)
        return replace(from_element(element, kind), box=box)
    return box


def _checked(p: Path, ref: Ref, kind: Kind) -> Value:
    for condition in _tests(p, ref.reg, kind):
        p.predict(condition, ref.reg, ref.shape)
    return as_kind(p, ref, kind)


def narrowed(p: Path, ref: Ref, label: Hashable = None) -> Value:
    """An object that has just come to hand, checked at once if only one kind is predicted."""
    options = ref.shape.predicted()
    value = _checked(p, ref, options[0]) if len(options) == 1 else ref
    if type(value) is Ref and ref.name in p.state.owned:
        p.own(value)
    elif ref.name in p.state.owned and value is not ref:
        p.own(replace(ref, kind=options[0]))
    origin = p.site, label
    if type(value) is Num and value.box is not None and origin not in p.knowledge.kept_boxes:
        return Num(value.kind, value.reg, value.bits, None, frozenset({origin}))
    return value


def loaded(
    p: Path, reg: Reg, shape: Shape, *, is_pinned: bool = False, label: Hashable = None
) -> Value:
    """An object that has been read from a container."""
    return narrowed(p, Ref(reg, shape, None, is_pinned), label)


def lifted(p: Path, value: object) -> Value:
    """An object that is known while compiling. One whose kind may change is checked like any."""
    kind = kinds.kind_of(value)
    if kind.may_change and kind.cls is not types.FunctionType:
        return loaded(p, p.constant(value), p.knowledge.shape_of_constant(value), is_pinned=True)
    return Const(value)


def _split_mixed(p: Path, value: Mixed) -> None:
    fn = p.fn
    for kind in value.kinds:
        this, other = fn.label(), fn.label()
        if kind is value.kinds[-1]:
            fn.jump(this)
        else:
            fn.branch(fn.icmp("eq", value.tag, kinds.TAGS.index(kind)), this, other)
        fn.begin(this)
        found: Value = NONE
        if kind is not kinds.NONE:
            reg = boxing.from_word(value.word, kind)
            found = Num(kind, reg, box=value.box, origins=value.origins)
        _go_on_knowing(p, value, found)
        if kind is not value.kinds[-1]:
            fn.begin(other)


def _split_ref(p: Path, ref: Ref, options: list[Kind]) -> None:
    fn = p.fn
    for kind in options:
        other = fn.label()
        for condition in _tests(p, ref.reg, kind):
            fn.branch(condition, onward := fn.label(), other)
            fn.begin(onward)
        _go_on_knowing(p, ref, as_kind(p, ref, kind))
        fn.begin(other)
    p.exit("a value has another type than before", ref)


def _go_on_knowing(p: Path, value: Ref | Mixed, found: Value) -> None:
    p.fn.jump(label := p.fn.label())
    other = p.branch_off(label)
    other.state.known[value.name], other.is_split = found, True


def resolve(p: Path, value: Value) -> Value:
    """The value with its kind known, unless nothing predicts that.

    If it may have several, the path splits, and each part does the instruction again. So this has
    to come before the instruction changes anything.
    """
    value = p.state.latest(value)
    if type(value) is Mixed:
        _split_mixed(p, value)
        raise Ended
    if type(value) is not Ref:
        return value
    if value.kind in kinds.REGISTERS or value.kind is WORD:  # It was boxed here, or at a join.
        value = replace(value, kind=None)
    options = [] if value.kind is not None else value.shape.predicted()
    if len(options) > 1:
        if value.name not in p.state.refs():  # Doing the instruction again would read it anew.
            return value
        _split_ref(p, value, options)
        raise Ended
    if options:
        p.state.known[value.name] = found = _checked(p, value, options[0])
        return found
    return value


_OF_A_CLASS = (Form.INSTANCE, Form.CALL, Form.LIST, Form.DICT)


def kind_of(p: Path, value: Value) -> Kind | None:
    """The kind of a value, as far as this path knows it."""
    value = p.state.latest(value)
    if type(value) is Const:
        return kinds.kind_of(value.value)
    if type(value) is Num or type(value) is Ref:
        return value.kind
    if (thing := p.state.thing(value)) is None:
        return None
    if thing.form is Form.TUPLE:
        return kinds.kind(thing.static[0], len(thing.fields))
    if thing.form in ARRAYS:
        return kinds.kind(np.ndarray, *thing.static)
    return kinds.kind(thing.static[0]) if thing.form in _OF_A_CLASS else None


def class_of(p: Path, value: Value) -> type | None:
    return kind.cls if (kind := kind_of(p, value)) else None


def as_number(p: Path, value: Value) -> Num | None:
    """A resolved value in a register, if it is a number."""
    if type(value) is not Const:
        return value if type(value) is Num and value.kind is not kinds.CHAR else None
    number, kind = value.value, kinds.kind_of(value.value)
    if kind.cls is int and (bits := number.bit_length()) < WIDEST:
        return Num(INT, p.fn.const(int_type(bits), number), bits)
    if kind in kinds.REGISTERS:
        plain = number if kind.cls in (bool, float) else number.item()
        box = boxing.real(p, value) if plain != plain else None  # A NaN keeps its identity.
        return Num(kind, p.fn.const(kinds.REGISTERS[kind], plain), box=box)
    return None


#: The most bits that an int is held in, with its sign.
WIDEST = 256


def int_type(bits: int) -> str:
    return f"i{64 * (bits // 64 + 1)}"
