"""Adding an item to a list or a deque, and taking one out."""

from __future__ import annotations

from collections import deque

from tracejit.objects.core import boxing, narrowing
from tracejit.objects.core.narrowing import class_of, loaded
from tracejit.objects.core.path import Path
from tracejit.objects.model.shapes import BOUNDED_DEQUES
from tracejit.objects.model.values import NONE, Const, Outcome, Ref, Value
from tracejit.objects.native import access, layout
from tracejit.objects.native.access import Memory, held, length_of, list_slot, read, write
from tracejit.objects.operations import generic, sequences
from tracejit.objects.operations.registry import intrinsic


@intrinsic(list.append, resolved=1)
def append(p: Path, items: Value, value: Value) -> Outcome:
    if not issubclass(class_of(p, items) or object, list):
        return None
    fn, ref = p.fn, boxing.real(p, items)
    length = length_of(ref.reg)
    is_full = fn.icmp("sge", length, read(ref.reg, layout.LIST_ROOM, "i64", Memory.SIZE))
    with fn.when(is_full, rare=True):  # Have CPython make room, and take its item out again.
        p.raised_if(fn.icmp("slt", fn.call("PyList_Append", "i32", ref.reg, p.constant(None)), 0))
        access.lend(p.constant(None))
    given = boxing.give(p, value, ref.shape.part("item"))
    write(list_slot(ref.reg, length), 0, given, Memory.SLOT)
    write(ref.reg, layout.LENGTH, length + 1, Memory.SIZE)
    p.effect()
    return NONE


@intrinsic(list.pop)
def pop(p: Path, items: Value, key: Value | None = None) -> Outcome:
    if not issubclass(class_of(p, items) or object, list) or (
        key and not sequences.as_index(p, key)
    ):
        return None
    fn, ref = p.fn, boxing.real(p, items)
    shape, length = ref.shape.part("item"), length_of(ref.reg)
    index = sequences.position(p, (key and sequences.as_index(p, key)) or p.word(-1), length)
    item = held(slot := list_slot(ref.reg, index))
    value = loaded(p, item, shape)
    if key is not None:
        fn.call("memmove", "ptr", slot, fn.offset(slot, 8), (length - index - 1) * 8)
    write(ref.reg, layout.LENGTH, length - 1, Memory.SIZE)
    kind = narrowing.kind_of(p, value) if type(value) is not Const else None
    p.own(Ref(item, shape, kind))
    p.effect()
    return value


@intrinsic(list.insert, resolved=2)
def _insert(p: Path, items: Value, key: Value, value: Value) -> Outcome:
    if class_of(p, items) is not list or (index := sequences.as_index(p, key)) is None:
        return None
    ref, item = boxing.real(p, items), boxing.real(p, value)
    boxing.admit(ref.shape.part("item"), item)
    return generic.added(p, p.fn.call("PyList_Insert", "i32", ref.reg, index, item.reg), item)


def _register_deque(adding: object, taking: object) -> None:
    @intrinsic(adding, resolved=1)
    def add(p: Path, items: Value, value: Value) -> Outcome:
        # A full deque drops an item, whose finaliser may run.
        if class_of(p, items) is not deque or BOUNDED_DEQUES in p.knowledge.failures:
            return None
        ref, item = boxing.real(p, items), boxing.real(p, value)
        limit = read(ref.reg, layout.DEQUE_LIMIT, "i64", Memory.SIZE)
        p.require(p.fn.icmp("ult", length_of(ref.reg), limit), "a deque is full", BOUNDED_DEQUES)
        boxing.admit(ref.shape.part("item"), item)
        return generic.quietly(p, adding, [ref, item], None)

    @intrinsic(taking)
    def take(p: Path, items: Value) -> Outcome:
        if class_of(p, items) is not deque:
            return None
        return generic.quietly(p, taking, [ref := boxing.real(p, items)], ref.shape.part("item"))


_register_deque(deque.append, deque.pop)
_register_deque(deque.appendleft, deque.popleft)
