"""Storing to a slot: the place where a list, a dict, an instance or a cell holds one reference."""

from __future__ import annotations

from tracejit.backend.builder import Reg
from tracejit.objects.core import boxing
from tracejit.objects.core.path import Path
from tracejit.objects.model import kinds
from tracejit.objects.model.kinds import FLOAT, INT
from tracejit.objects.model.shapes import Shape
from tracejit.objects.model.values import NONE, Num, Ref, Value
from tracejit.objects.native import access, layout
from tracejit.objects.native.access import Memory, held, write
from tracejit.objects.native.arithmetic import ordered


def _holds_leaves(p: Path, shape: Shape) -> bool:
    options = shape.predicted()
    return bool(options) and all(x in kinds.LEAVES for x in options) and not p.failures


def _require_leaf(p: Path, old: Reg, shape: Shape) -> None:
    """Releasing a number or a string runs no code, so nothing else needs to be owned for that."""
    tests = (p.fn.icmp("eq", access.class_of(old), p.constant(x.cls)) for x in shape.predicted())
    is_leaf = next(tests)
    for test in tests:
        is_leaf |= test
    p.predict(is_leaf, old, shape)


def _store_number(p: Path, slot: Reg, old: Reg, value: Num, shape: Shape) -> None:
    fn = p.fn
    if value.kind is INT:
        _require_leaf(p, old, shape)
        fn.call("py_set_int", "void", fn.context, slot, value.reg)
        return
    is_spare = fn.icmp("eq", access.count_of(old), 1) & access.has_class(old, "PyFloat_Type")
    fn.branch(is_spare, spare := fn.label(), shared := fn.label())
    fn.begin(spare)
    write(old, layout.FLOAT_VALUE, value.reg, Memory.HEAD)
    fn.jump(done := fn.label())
    fn.begin(shared)
    _require_leaf(p, old, shape)
    fn.call("py_set_float", "void", fn.context, slot, value.reg)
    fn.begin(done)


def store(p: Path, slot: Reg, value: Value, shape: Shape, old: Reg | None = None) -> Value:
    """Replace what a slot holds, which is `old` if that has been read, and is not null."""
    old, value = old or held(slot), p.state.latest(value)
    if type(value) is Num:
        boxing.keep_box(p, value)
        shape.add(boxing.stored_kind(value))
    kind = None
    if _holds_leaves(p, shape):
        is_new = type(value) is Num and value.box is None and value.reg.elem in ("i64", "double")
        if is_new and type(value) is Num and value.kind in (INT, FLOAT):
            if value.kind is FLOAT and boxing.is_used_later(p, value):
                p.require(ordered("ord", value.reg, value.reg), "a NaN has to keep its identity")
            p.secure_leaves(p.state.refs().values())
            _store_number(p, slot, old, value, shape)
            p.effect()
            return NONE
        _require_leaf(p, old, shape)
        kind = INT
    write(slot, 0, boxing.give(p, value, shape), Memory.SLOT)
    p.own(Ref(old, shape, kind))  # Nothing uses it, so it is released after the instruction.
    p.effect()
    return NONE


def fill(p: Path, slot: Reg, value: Value, shape: Shape) -> Value:
    """The same for a slot that may be empty."""
    if p.failures:
        return fill_any(p, slot, value, shape)
    p.require(~access.is_null(old := held(slot)), "a variable or an attribute gets its first value")
    return store(p, slot, value, shape, old)


def fill_any(p: Path, slot: Reg, value: Value, shape: Shape) -> Value:
    """The same for a slot that often is."""
    fn, old, none = p.fn, held(slot), p.constant(None)
    write(slot, 0, boxing.give(p, value, shape), Memory.SLOT)
    with fn.when(access.is_null(old)):
        access.incref(none)
    p.own(Ref(fn.select(access.is_null(old), none, old), shape))
    p.effect()
    return NONE
