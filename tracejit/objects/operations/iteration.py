"""Iterators: making them, and drawing an item from one."""

from __future__ import annotations

import operator
import types

from tracejit.backend.builder import Reg
from tracejit.objects.composites import protocols
from tracejit.objects.composites.registry import (
    DONE,
    Stepper,
    Underway,
    is_iterator,
    is_native,
    is_virtual,
)
from tracejit.objects.core import boxing, narrowing
from tracejit.objects.core.boxing import EXHAUSTED
from tracejit.objects.core.narrowing import class_of
from tracejit.objects.core.path import Path
from tracejit.objects.model.kinds import INT
from tracejit.objects.model.values import Call, Const, Form, Num, Outcome, Ref, Thing, Value
from tracejit.objects.native import access, layout
from tracejit.objects.operations import arrays, flows, generic, integers, sequences
from tracejit.objects.operations.registry import intrinsic
from tracejit.objects.operations.views import view_of
from tracejit.reasons import Reason

END = Const(DONE)
_ITERATOR_FORMS = (Form.RANGE_ITERATOR, Form.SEQUENCE_ITERATOR, Form.GENERATOR)
_QUIET = frozenset(flows.ITERATORS.values())
#: Within these bounds, no step of a range overflows.
_RANGE_BITS = 61


def _is_stepper(p: Path, value: Value) -> bool:
    cls = class_of(p, value)
    return cls is not None and issubclass(cls, Stepper)


def is_unallocated(p: Path, value: Value) -> bool:
    """Whether it is an iterator that is virtual."""
    thing = p.state.thing(value)
    return thing is not None and (thing.form in _ITERATOR_FORMS or _is_stepper(p, value))


@intrinsic(is_virtual)
def _ask_virtual(p: Path, value: Value) -> Outcome:
    return Const(is_unallocated(p, value))


@intrinsic(is_native)
def _ask_native(p: Path, value: Value) -> Outcome:
    return Const(_is_native(p, value))


@intrinsic(is_iterator)
def _ask_iterator(p: Path, value: Value) -> Outcome:
    if is_unallocated(p, value):
        return Const(True)
    cls = class_of(p, value)
    return None if cls is None else Const(callable(p.in_class(cls, "__next__")))


def _own_method(p: Path, value: Value, name: str) -> Const | None:
    """A special method of an instance, if it is written in Python."""
    kind = narrowing.kind_of(p, value)
    method = p.in_class(kind.cls, name) if kind is not None and kind.is_instance else None
    return Const(method) if type(method) is types.FunctionType else None


def is_iterable(p: Path, value: Value) -> bool:
    cls = class_of(p, value)
    return _is_native(p, value) or (cls is not None and callable(p.in_class(cls, "__iter__")))


def _is_native(p: Path, value: Value) -> bool:
    is_container = class_of(p, value) in flows.ITERATORS or sequences.is_sequence(
        p, value, "__iter__"
    )
    return is_unallocated(p, value) or is_container or view_of(p, value) is not None


def _bounded(p: Path, reg: Reg) -> Value:
    if reg.constant is not None and abs(reg.constant) < 1 << _RANGE_BITS:
        return Const(int(reg.constant))
    p.require(p.fn.icmp("ult", reg + (1 << _RANGE_BITS), 2 << _RANGE_BITS), "a range is too wide")
    return Num(INT, reg, _RANGE_BITS)


@intrinsic(range)
def _range(p: Path, first: Value, *rest: Value) -> Outcome:
    regs = [x for x in (sequences.as_index(p, x) for x in (first, *rest)) if x]
    if len(regs) <= len(rest) or len(regs) > 3:
        return None
    start, stop, step = [p.word(0), *regs, p.word(1)] if not rest else [*regs, p.word(1)][:3]
    if not step.constant:
        p.expect(p.fn.icmp("ne", step, 0), "a range has no step")
    return p.virtual(
        Form.CALL, (range,), {k: _bounded(p, x) for k, x in enumerate((start, stop, step))}
    )


@intrinsic(slice, resolved=0)
def _slice(p: Path, start: Value, stop: Value, *step: Value) -> Outcome:
    return (
        p.virtual(Form.CALL, (slice,), dict(enumerate((start, stop, *step))))
        if len(step) < 2
        else None
    )


def _range_parts(p: Path, value: Value) -> list[Reg] | None:
    thing = p.state.thing(value, Form.CALL)
    return _words(p, thing) if thing is not None and thing.static[0] is range else None


def _words(p: Path, thing: Thing) -> list[Reg]:
    return [x for x in (sequences.as_index(p, x) for x in thing.items) if x]


def length_of_range(p: Path, value: Value) -> Reg | None:
    if (parts := _range_parts(p, value)) is None:
        return None
    start, stop, step = parts
    return p.fn.intrinsic("smax", -integers.floor_divide(p, start - stop, step)[0], 0)


@intrinsic(operator.getitem)
def _item_of_range(p: Path, items: Value, key: Value) -> Outcome:
    parts, index = _range_parts(p, items), sequences.as_index(p, key)
    if parts is None or index is None or (length := length_of_range(p, items)) is None:
        return None
    return Num(INT, parts[0] + sequences.position(p, index, length) * parts[2], _RANGE_BITS)


@intrinsic(reversed)
def _reversed_range(p: Path, items: Value) -> Outcome:
    parts, length = _range_parts(p, items), length_of_range(p, items)
    if parts is None or length is None or p.site in p.unit.opaque:
        return None
    start, _, step = parts
    back = p.word(-int(step.constant)) if step.constant else -step
    bounds = _bounded(p, start + (length - 1) * step), _bounded(p, start - step), _bounded(p, back)
    return p.virtual(
        Form.RANGE_ITERATOR, (), dict(zip(("next", "stop", "step"), bounds, strict=True))
    )


def _is_own_iterator(p: Path, value: Value) -> bool:
    """Whether `iter` is known to give the value itself, and to do nothing else."""
    return is_unallocated(p, value) or _is_stepper(p, value) or class_of(p, value) in _QUIET


@intrinsic(Underway)
def _underway(p: Path, iterator: Value) -> Outcome:
    if _is_own_iterator(p, iterator):
        return iterator
    return p.virtual(Form.INSTANCE, (Underway,), {"iterator": iterator})


@intrinsic(iter)
def iterator_of(p: Path, items: Value) -> Outcome:
    kind = narrowing.kind_of(p, items)
    if _is_own_iterator(p, items):
        return items
    if (thing := p.state.thing(items, Form.INSTANCE)) and thing.static[0] is Underway:
        return thing.fields["iterator"]
    if (method := _own_method(p, items, "__iter__")) is not None:
        return Call(Const(protocols.iterator), [method, items])
    if p.site not in p.unit.opaque:
        if (thing := p.state.thing(items, Form.CALL)) is not None and thing.static[0] is range:
            fields = dict(zip(("next", "stop", "step"), thing.items, strict=True))
            return p.virtual(Form.RANGE_ITERATOR, (), fields)
        if sequences.is_sequence(p, items, "__iter__") or view_of(p, items):
            return p.virtual(Form.SEQUENCE_ITERATOR, (), {"items": items, "next": Const(0)})
    if kind is not None and kind.cls in flows.ITERATORS and not kind.is_instance:
        flows.follow(p, shape := p.shape("result"), iter, [ref := boxing.real(p, items)])
        return generic.quietly(p, iter, [ref], shape)
    return None


def _register_view(method: object) -> None:
    @intrinsic(method)
    def view(p: Path, table: Value) -> Outcome:
        if (cls := class_of(p, table)) is None or not issubclass(cls, dict):
            return None
        flows.follow(p, shape := p.shape("result"), method, [ref := boxing.real(p, table)])
        return generic.quietly(p, method, [ref], shape)


for _method in (dict.keys, dict.values, dict.items):
    _register_view(_method)


@intrinsic(next, resolved=1)
def _next(p: Path, iterator: Value, *default: Value) -> Outcome:
    if (
        not default
        and not _is_stepper(p, iterator)
        and (own := _own_method(p, iterator, "__next__"))
    ):
        return Call(own, [iterator])
    is_plain = is_unallocated(p, iterator) or class_of(p, iterator) in _QUIET
    return (
        Call(Const(protocols.drawn), [iterator, *default])
        if is_plain and len(default) < 2
        else None
    )


def _step_range(p: Path, iterator: Value, thing: Thing) -> Outcome:
    fn, (current, stop, step) = p.fn, _words(p, thing)
    if step.constant is None:
        goes_on = fn.select(
            fn.icmp("sgt", step, 0), fn.icmp("slt", current, stop), fn.icmp("sgt", current, stop)
        )
    else:
        goes_on = fn.icmp("slt" if step.constant > 0 else "sgt", current, stop)
    _unless_ended(p, goes_on)
    p.set_field(iterator, "next", Num(INT, fn.binary("add nsw", current, step)))
    return Num(INT, current, _RANGE_BITS)


def _unless_ended(p: Path, goes_on: Reg) -> Path:
    was_split = p.is_split
    ended = p.either(goes_on, END)
    p.is_split = ended.is_split = was_split  # The two go to different instructions.
    return ended


def _step_sequence(p: Path, iterator: Value, thing: Thing) -> Outcome:
    items, index = (
        narrowing.resolve(p, thing.fields["items"]),
        sequences.as_index(p, thing.fields["next"]),
    )
    view = view_of(p, items)
    if index is None or not (view or sequences.is_sequence(p, items, "__iter__")):
        raise p.exit("a sequence has changed its type")
    goes_on = p.fn.icmp("slt", index, view.length(p) if view else sequences.size(p, items))
    _unless_ended(p, goes_on).set_field(iterator, "next", Const(EXHAUSTED))
    item = arrays.item_at(p, items, view, [index]) if view else sequences.item_at(p, items, index)
    p.set_field(iterator, "next", Num(INT, p.fn.binary("add nsw", index, 1)))
    return item


def _step_real(p: Path, iterator: Ref) -> Outcome:
    fn, shape = p.fn, iterator.shape.part("item")
    if (
        is_quiet := iterator.kind is not None
        and iterator.kind.cls in _QUIET
        and bool(shape.predicted())
    ):
        p.secure(p.state.refs().values())  # An iterator lets go of its container as it ends.
        step = access.read(
            access.class_of(iterator.reg), layout.TYPE_NEXT, "ptr", access.Memory.HEAD
        )
        with access.collector_off(fn):
            item = fn.call(step, "ptr", iterator.reg)
    else:
        p.step.reason, p.step.detail, p.step.cost = Reason.LAZY_GENERATOR, "", 15
        p.note_python_code()
        p.before_other_code()
        item = fn.call("PyIter_Next", "ptr", iterator.reg)
        if not shape.predicted():
            generic.observe(p, item, shape)
    p.effect()
    with fn.when(access.is_null(item), rare=is_quiet):
        p.raised_if(~access.is_null(fn.call("PyErr_Occurred", "ptr")))
    _unless_ended(p, ~access.is_null(item))
    p.has_given(ref := p.own(Ref(item, shape)))
    return narrowing.narrowed(p, ref)


def step(p: Path, iterator: Value) -> Outcome:
    """The next item of a resolved iterator that is not a virtual generator, or `END`."""
    thing = p.state.thing(iterator)
    if thing is not None and thing.form is Form.RANGE_ITERATOR:
        return _step_range(p, iterator, thing)
    if thing is not None and thing.form is Form.SEQUENCE_ITERATOR:
        return _step_sequence(p, iterator, thing)
    if _is_stepper(p, iterator):
        return Call(Const(p.in_class(class_of(p, iterator) or Stepper, "step")), [iterator])
    return _step_real(p, boxing.real(p, iterator))


def unpack(p: Path, value: Value, count: int) -> list[Value] | None:
    """The items of a resolved sequence, which has to have so many."""
    if (items := sequences.known_items(p, value)) is not None:
        return items if len(items) == count else None
    view = view_of(p, value)
    if not (view or sequences.is_sequence(p, value, "__iter__")):
        return None
    length = view.length(p) if view else sequences.size(p, value)
    p.expect(p.fn.icmp("eq", length, count), "a sequence has another length")
    places = map(p.word, range(count))
    return [
        arrays.item_at(p, value, view, [k]) if view else sequences.item_at(p, value, k)
        for k in places
    ]
