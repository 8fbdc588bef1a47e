"""From abstract values to real objects. None of this can fail, or run Python code."""

from __future__ import annotations

import operator
import types
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tracejit.backend.abi import layouts
from tracejit.backend.builder import Reg
from tracejit.frontend.classes import in_class
from tracejit.ir.originals import np
from tracejit.objects.composites.registry import Stepper
from tracejit.objects.core.path import Path
from tracejit.objects.model import kinds
from tracejit.objects.model.kinds import CHAR, FLOAT, INT, Kind, kind
from tracejit.objects.model.shapes import SMALL, Shape, function_part, keyword_part
from tracejit.objects.model.values import (
    ARRAYS,
    Const,
    Form,
    Mixed,
    Num,
    Ref,
    Thing,
    Value,
    Virtual,
)
from tracejit.objects.native import access, layout
from tracejit.objects.native.access import Memory, write

#: The position of an iterator that has ended, and stays so even if its list grows.
EXHAUSTED = 1 << 62


_BOUND = {
    types.MethodDescriptorType: types.BuiltinMethodType,
    types.WrapperDescriptorType: types.MethodWrapperType,
}


def stored_kind(value: Num) -> Kind:
    if value.kind is INT and value.bits > kinds.NARROW:
        return kinds.WORD if value.bits == kinds.NARROW + 1 else kinds.BIG
    return kinds.STR if value.kind is CHAR else value.kind


def to_word(value: Num) -> Reg:
    fn, reg = value.reg.fn, value.reg
    if reg.is_float:
        return fn.convert("bitcast", fn.convert("fpext", reg, "double"), "i64")
    return fn.convert("zext", reg, "i64")


def from_word(word: Reg, kind: Kind) -> Reg:
    fn, elem = word.fn, kinds.REGISTERS[kind]
    if elem in ("double", "float"):
        return fn.convert("fptrunc", fn.convert("bitcast", word, "double"), elem)
    return fn.convert("trunc", word, elem)


def element_type(kind: Kind) -> str:
    """LLVM's type for one of NumPy's scalars as it lies in memory."""
    dtype = kinds.DTYPES[kind]
    return kinds.REGISTERS[kind] if dtype.kind == "f" else f"i{8 * dtype.itemsize}"


def to_element(value: Num) -> Reg:
    reg = value.reg
    return reg.fn.convert("zext" if reg.elem == "i1" else "trunc", reg, element_type(value.kind))


def _new_box(p: Path, value: Num) -> Reg:
    fn, reg = p.fn, value.reg
    if value.kind is FLOAT:
        return fn.call("py_float", "ptr", reg)
    if value.kind is INT and reg.elem == "i64":
        return fn.call("py_int", "ptr", reg)
    if value.kind is INT:
        fn.emit(f"store {reg}, {fn.buffer(0)}, align 8")
        size, yes = p.word(int(reg.elem[1:]) // 8), fn.const("i32", 1)
        return fn.call("py_long", "ptr", fn.buffer(0), size, yes, yes)
    if value.kind is CHAR:
        return fn.call("py_char", "ptr", fn.convert("trunc", reg, "i32"))
    if reg.elem == "i1":
        yes, no = (p.constant(value.kind.cls(truth)) for truth in (True, False))
        return access.incref(fn.select(reg, yes, no))
    made = fn.call("py_allocate", "ptr", p.constant(value.kind.cls), p.word(0))
    write(made, layout.CONTENTS, to_element(value), Memory.HEAD)
    return made


def _new_mixed_box(p: Path, value: Mixed) -> Reg:
    fn, done, found = p.fn, p.fn.label(), []
    for each in value.kinds:
        if each is not value.kinds[-1]:
            is_it = fn.icmp("eq", value.tag, kinds.TAGS.index(each))
            fn.branch(is_it, this := fn.label(), other := fn.label())
            fn.begin(this)
        if each is kinds.NONE:
            made = access.incref(p.constant(None))
        else:
            made = _new_box(p, Num(each, from_word(value.word, each)))
        found.append((made, fn.block))
        fn.jump(done)
        fn.begin(done if each is value.kinds[-1] else other)
    return fn.phi(*found)


def keep_box(p: Path, value: Num | Mixed) -> None:
    """From the next round on, have the loads that gave this number keep the object too."""
    if not value.origins <= p.knowledge.kept_boxes:
        p.knowledge.kept_boxes |= value.origins
        p.knowledge.has_changed = True


def _box_number(p: Path, value: Num | Mixed) -> Ref:
    fn, box = p.fn, value.box
    keep_box(p, value)
    options = [stored_kind(value)] if isinstance(value, Num) else value.kinds
    shape = p.knowledge.new_shape()
    for each in options:
        shape.add(each)
    known = options[0] if len(options) == 1 else None
    if box is not None and box.kind is not kinds.NONE:  # That kind marks a box that may be lacking.
        return Ref(box.reg, shape, known, box.is_pinned)
    if box is not None:
        fn.branch(fn.icmp("eq", box.reg, p.constant(None)), lacks := fn.label(), has := fn.label())
        fn.begin(has)
        access.incref(box.reg)
        kept = fn.block
        fn.jump(done := fn.label())
        fn.begin(lacks)
    made = _new_box(p, value) if isinstance(value, Num) else _new_mixed_box(p, value)
    if box is not None:
        new = fn.block
        fn.begin(done)
        made = fn.phi((box.reg, kept), (made, new))
    ref = p.own(Ref(made, shape, known))
    if not kinds.FLOATS.isdisjoint(options):
        _share_box(p, value, ref)
    return ref


def _is_copy(value: Value, number: Num | Mixed) -> bool:
    if type(value) is Num and type(number) is Num:
        return value.kind is number.kind and value.reg.name == number.reg.name
    return type(value) is Mixed and type(number) is Mixed and value.name == number.name


def is_used_later(p: Path, number: Num) -> bool:
    """Whether anything holds this number, besides the operand at hand."""
    roots = [x for frame in p.state.frames for x in (*frame.stack, *frame.live_locals.values())]
    return sum(_is_copy(p.state.latest(x), number) for x in p.state.reachable(roots)) > 1


def _share_box(p: Path, number: Num | Mixed, box: Ref) -> None:
    """Give each copy of a float its new box. Containers find a NaN only by its identity."""
    state, boxed = p.state, replace(number, box=box)

    def shared(value: Value) -> Value:
        if not _is_copy(found := state.latest(value), number):
            return value
        state.boxed[found] = boxed
        return boxed

    for frame in state.frames:
        frame.locals |= {name: shared(x) for name, x in frame.live_locals.items()}
        frame.stack[:] = map(shared, frame.stack)
    for value in list(state.reachable(state.roots())):
        if type(value) is Virtual and (thing := state.thing(value)) and thing.form not in ARRAYS:
            fields = {key: shared(x) for key, x in thing.fields.items()}
            state.heap[value] = replace(thing, fields=fields)


def real(p: Path, value: Value) -> Ref:
    """The value as an object. A new one is owned, and so is released once it is out of use."""
    value = p.state.latest(value)
    if type(value) is Ref:
        return value
    if type(value) is Const:
        shape = p.knowledge.shape_of_constant(value.value)
        return Ref(p.constant(value.value), shape, kinds.kind_of(value.value), is_pinned=True)
    if type(value) is Num or type(value) is Mixed:
        return _box_number(p, value)
    thing = p.state.thing(value)
    assert thing is not None and type(value) is Virtual
    return _MAKERS[thing.form](p, value, thing)


def admit(shape: Shape, ref: Ref) -> None:
    """Note that a place of this shape holds the object."""
    if ref.kind is not None and not ref.kind.has_parts:
        shape.add(ref.kind)
        if ref.kind.cls is np.ndarray and ref.kind.detail:
            shape.add_axes(ref.shape.axes(rank := ref.kind.detail[1]))
            if rank == 2 and ref.shape.has_large_matrices():
                shape.add_large_matrix()
    else:
        shape.unify(ref.shape)


def give(p: Path, value: Value, shape: Shape) -> Reg:
    """A reference for a container to keep. If the path owned one, it now borrows from there."""
    admit(shape, ref := real(p, value))
    return ref.reg if p.state.owned.pop(ref.name, None) else access.incref(ref.reg)


def _allocated(p: Path, virtual: Virtual, thing: Thing, reg: Reg, kind: Kind) -> Ref:
    shape = p.knowledge.shape((thing.site, thing.form, kind)).add(kind)
    p.state.heap[virtual] = ref = p.own(Ref(reg, shape, kind))
    return ref


def vector(p: Path, refs: Sequence[Reg]) -> Reg:
    """The objects as the arguments of a vector call, valid until the buffer is next used."""
    for position, reg in enumerate(refs):
        p.fn.emit(f"store {reg}, {p.fn.buffer(position)}")
    return p.fn.buffer(0)


def make(p: Path, function: Any, *args: Reg) -> Reg:
    """Call a builtin that only allocates."""
    fn, callee = p.fn, p.constant(function)
    return fn.call("py_make", "ptr", callee, vector(p, args), p.word(len(args)), access.null(fn))


def new_array(p: Path, dtype: Any, lengths: Sequence[Reg]) -> Reg:
    rank = p.fn.const("i32", len(lengths))
    return p.fn.call("py_array", "ptr", p.constant(dtype), rank, vector(p, lengths))


def _tuple(p: Path, virtual: Virtual, thing: Thing) -> Ref:
    (cls,), items = thing.static, [real(p, item) for item in thing.items]
    if type(found := p.state.heap[virtual]) is Ref:  # One of the items refers to it.
        return found
    length = len(items)
    if cls is tuple:
        made = p.fn.call("py_tuple", "ptr", p.word(length))
    else:
        made = p.fn.call("py_allocate", "ptr", p.constant(cls), p.word(length))
        if layout.TUPLE_HASH:
            write(made, layout.TUPLE_HASH, p.word(-1), Memory.HEAD)
    is_record = length <= kinds.LONGEST_RECORD
    ref = _allocated(p, virtual, thing, made, kind(cls, length) if is_record else kind(cls))
    for k, item in enumerate(items):
        shape = ref.shape.part((length, k)) if is_record else ref.shape.flatten()
        write(access.tuple_slot(made, k), 0, give(p, item, shape), Memory.SLOT)
    return ref


def _list(p: Path, virtual: Virtual, thing: Thing) -> Ref:
    made = p.fn.call("py_list", "ptr", p.word(len(thing.fields)))
    ref = _allocated(p, virtual, thing, made, kinds.LIST)
    ref.shape.add_length(len(thing.fields))
    for k, item in enumerate(thing.items):
        given = give(p, item, ref.shape.part("item"))
        write(access.list_slot(made, k), 0, given, Memory.SLOT)
    return ref


def _dict(p: Path, virtual: Virtual, thing: Thing) -> Ref:
    ref = _allocated(p, virtual, thing, make(p, dict), kinds.DICT)
    items = {name: real(p, value) for name, value in thing.fields.items()}
    is_record = len({x.kind.cls for x in items.values() if x.kind}) > 1
    for name, item in items.items():
        ref.shape.part("key").add(kinds.STR)
        shape = ref.shape.part(keyword_part(str(name)) if is_record else "item")
        for each in [item.kind] if item.kind else item.shape.predicted():
            ref.shape.part("item").add(each)
        _put(p, "py_add_item", ref, name, item, shape)
    return ref


def _put(p: Path, helper: str, holder: Ref, name: object, value: Value, shape: Shape) -> None:
    admit(shape, item := real(p, value))
    p.fn.call(helper, "ptr", holder.reg, p.constant(name), item.reg)
    if p.state.owned.pop(item.name, None):
        access.lend(item.reg)


def _escape(p: Path, virtual: Virtual, thing: Thing) -> Ref:
    """This cannot be allocated later than it is made. The next round makes a real one at once."""
    p.unit.escaped.add(thing.site)
    if thing.form is Form.INSTANCE:  # A group of `groupby`, say, is real only if its source is.
        parts = (p.state.thing(x, Form.INSTANCE) for x in thing.items)
        p.unit.escaped.update(x.site for x in parts if x and issubclass(x.static[0], Stepper))
    p.state.heap[virtual] = ref = Ref(make(p, object), p.knowledge.new_shape())
    return ref


def _instance(p: Path, virtual: Virtual, thing: Thing) -> Ref:
    (cls,) = thing.static
    if issubclass(cls, Stepper):
        return _escape(p, virtual, thing)
    offsets = {name: _slot_offset(cls, str(name)) for name in thing.fields}
    shared = layout.shared_names(cls)
    if layout.shared_keys(cls):
        made = p.fn.call("py_instance", "ptr", p.constant(cls), p.constant(()))
    else:
        made = p.fn.call("py_allocate", "ptr", p.constant(cls), p.word(0))
    ref = _allocated(p, virtual, thing, made, kind(cls))
    others, values = [name for name, offset in offsets.items() if offset is None], None
    if others and layout.starts_with_values(cls) and set(others) <= set(shared):
        values = access.values_of(made, cls)[0]
        access.set_order(values, [shared.index(str(name)) for name in others])
    for name, value in thing.fields.items():
        shape = p.knowledge.field(cls, str(name))
        if (offset := offsets[name]) is not None:
            write(made, offset, give(p, value, shape), Memory.SLOT)
        elif values is not None:
            offset = layout.VALUES_HEAD + 8 * shared.index(str(name))
            write(values, offset, give(p, value, shape), Memory.SLOT)
        else:
            _put(p, "py_add_attribute", ref, name, value, shape)
    return ref


def _slot_offset(cls: type, name: str) -> int | None:
    """Where one of `__slots__` lies. Any other attribute is given its shared position."""
    if type(entry := in_class(cls, name)) is types.MemberDescriptorType:
        return layout.slot_offset(entry)
    layout.share_name(cls, name)
    return None


def _cell(p: Path, virtual: Virtual, thing: Thing) -> Ref:
    made = p.fn.call("py_cell", "ptr", access.null(p.fn))
    ref = _allocated(p, virtual, thing, made, kinds.CELL)
    for value in thing.items:
        write(made, layout.CONTENTS, give(p, value, ref.shape.part("item")), Memory.SLOT)
    return ref


def _function(p: Path, virtual: Virtual, thing: Thing) -> Ref:
    code, namespace = thing.static
    made = p.fn.call("py_function", "ptr", p.constant(code), p.constant(namespace))
    ref = _allocated(p, virtual, thing, made, kind(types.FunctionType, code, namespace))
    for name, value in thing.fields.items():
        assert type(name) is str
        part = real(p, value)
        length = (part.kind and part.kind.length) or 0
        for k in range(length if name in ("__closure__", "__defaults__") else 0):
            ref.shape.part(function_part(code, name, k - length)).unify(
                part.shape.part((length, k))
            )
        write(made, layout.FUNCTION[name], give(p, part, p.knowledge.new_shape()), Memory.SLOT)
    return ref


def _method(p: Path, virtual: Virtual, thing: Thing) -> Ref:
    function, receiver = real(p, Const(thing.static[0])), real(p, thing.fields["self"])
    if (cls := type(thing.static[0])) in _BOUND:
        made = make(p, cls.__get__, function.reg, receiver.reg)
        return _allocated(p, virtual, thing, made, kind(_BOUND[cls]))
    made = make(p, types.MethodType, function.reg, receiver.reg)
    ref = _allocated(p, virtual, thing, made, kind(types.MethodType))
    admit(ref.shape.part("__func__"), function)
    admit(ref.shape.part("__self__"), receiver)
    return ref


def _call(p: Path, virtual: Virtual, thing: Thing) -> Ref:
    made = make(p, thing.static[0], *[real(p, item).reg for item in thing.items])
    return _allocated(p, virtual, thing, made, kind(thing.static[0]))


def _row(p: Path, virtual: Virtual, thing: Thing) -> Ref:
    array, index = real(p, thing.fields["array"]), thing.fields["index"]
    position = index.reg if type(index) is Num else p.word(index.value)  # type: ignore[union-attr]
    dtype, rank = thing.static
    made = p.fn.call("py_row", "ptr", array.reg, position)
    ref = _allocated(p, virtual, thing, made, kind(np.ndarray, dtype, rank))
    ref.shape.add_axes(array.shape.axes(rank + 1)[1:])
    return ref


def _slice(p: Path, virtual: Virtual, thing: Thing) -> Ref:
    array, *parts = thing.items
    whole, axes = real(p, array), []
    for part, lengths in zip(parts, whole.shape.axes(len(parts)), strict=True):
        if (bounds := p.state.thing(part)) is not None:
            known = [x.value for x in bounds.items if type(x) is Const]
            axes.append([known[1] - known[0] if len(known) == 2 else SMALL])
        elif type(part) is Const and type(part.value) is slice:
            axes.append(lengths)
    key = parts[0] if len(parts) == 1 else p.new_tuple(parts)
    made = make(p, operator.getitem, whole.reg, real(p, key).reg)
    ref = _allocated(p, virtual, thing, made, kind(np.ndarray, *thing.static))
    ref.shape.add_axes(axes)
    return ref


def _vector(p: Path, virtual: Virtual, thing: Thing) -> Ref:
    dtype, length = thing.static[0], len(thing.fields)
    made = new_array(p, dtype, [p.word(length)])
    data = access.read(made, layouts.ARRAY_DATA, "ptr", Memory.SIZE)
    for k, element in enumerate(thing.items):
        assert type(element) is Num
        write(data, k * dtype.itemsize, to_element(element), Memory.ELEMENT)
    ref = _allocated(p, virtual, thing, made, kind(np.ndarray, *thing.static))
    ref.shape.add_length(length)
    return ref


_MAKERS = {
    Form.TUPLE: _tuple,
    Form.LIST: _list,
    Form.DICT: _dict,
    Form.INSTANCE: _instance,
    Form.CELL: _cell,
    Form.FUNCTION: _function,
    Form.METHOD: _method,
    Form.CALL: _call,
    Form.RANGE_ITERATOR: _escape,
    Form.SEQUENCE_ITERATOR: _escape,
    Form.ROW: _row,
    Form.SLICE: _slice,
    Form.VECTOR: _vector,
    Form.GENERATOR: _escape,
    Form.CAUGHT: _escape,
    Form.HANDLING: _escape,
}
