"""Instructions that build containers, and that unpack them."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

from tracejit.frontend.bytecode.instructions import Opcode, stack_effect
from tracejit.objects.composites import protocols
from tracejit.objects.core import boxing, narrowing
from tracejit.objects.core.narrowing import resolve
from tracejit.objects.core.path import Path
from tracejit.objects.interpreter.dispatch import Result, calling, handles, moved
from tracejit.objects.model import kinds
from tracejit.objects.model.values import NONE, Const, Form, Thing, Value, Virtual, is_none
from tracejit.objects.operations import calls, flows, iteration, mappings, sequences

#: The most items of a display that are added one by one.
_MOST_ITEMS = 16


def _names(values: tuple[Value, ...]) -> list[str] | None:
    names = [x.value for x in values if type(x) is Const and type(x.value) is str]
    return names if len(set(names)) == len(values) else None


def _dict(p: Path, keys: tuple[Value, ...], items: tuple[Value, ...]) -> Result:
    if (names := _names(keys)) is not None:
        return p.virtual(Form.DICT, (dict,), dict(zip(names, items, strict=True)))
    flat = [x for pair in zip(keys, items, strict=True) for x in pair]
    if len(keys) > _MOST_ITEMS:
        return calling(dict, p.new_tuple(map(p.new_tuple, zip(keys, items, strict=True))))
    return calling(protocols.with_items, mappings.new(p, dict), *flat)


@handles(Opcode.BUILD)
def _build(p: Path, arg: tuple[type, int], *items: Value) -> Result:
    cls = arg[0]
    if cls is dict:
        return _dict(p, items[::2], items[1::2])
    if cls is set:
        return (
            calling(protocols.with_members, mappings.new(p, set), *items)
            if items
            else mappings.new(p, set)
        )
    if cls is str:
        return calls.by_python(p, calling(str.join, Const(""), p.new_tuple(items)))
    return p.virtual(Form.TUPLE if cls is tuple else Form.LIST, (cls,), dict(enumerate(items)))


@handles(Opcode.BUILD_KEYED)
def _build_keyed(p: Path, _: int, *operands: Value) -> Result:
    *items, keys = operands
    assert type(keys) is Const
    return _dict(p, tuple(map(Const, keys.value)), tuple(items))


@handles(Opcode.GROW)
def _grow(p: Path, arg: tuple[str, int, int], *operands: Value) -> Result:
    name, depth, count = arg
    holder = resolve(p, p.frame.stack[-depth - count])
    thing = p.state.thing(holder)
    if (
        thing
        and type(holder) is Virtual
        and (fields := _grown(p, thing, name, operands)) is not None
    ):
        p.state.heap[holder] = Thing(thing.form, thing.static, fields, thing.site)
        return NONE
    if name == "merge" or (
        name in ("extend", "update") and not iteration.is_iterable(p, resolve(p, operands[0]))
    ):
        raise p.give_up("unpacking such an object with * or **")  # Its errors have their own words.
    cls = narrowing.class_of(p, holder)
    if cls is None:
        raise p.exit("a comprehension's result has an unknown type", boxing.real(p, holder))
    if cls is dict and name == "update" and narrowing.class_of(p, operands[0]) is not dict:
        raise p.give_up("unpacking such an object with **")
    return calling(operator.setitem if count == 2 else getattr(cls, name), holder, *operands)


def _grown(
    p: Path, thing: Thing, name: str, operands: tuple[Value, ...]
) -> dict[Any, Value] | None:
    """The fields of a display under construction, as for `(*row, item)` or `f(**options)`."""
    if thing.form is Form.DICT:
        other = p.state.thing(operands[0], Form.DICT) if name in ("merge", "update") else None
        return (
            thing.fields | other.fields
            if other and thing.fields.keys().isdisjoint(other.fields)
            else None
        )
    is_in_loop = p.frame.flow.instructions[p.frame.index + 1].opcode is Opcode.JUMP
    more = list(operands) if name == "append" else sequences.known_items(p, resolve(p, operands[0]))
    return None if more is None or is_in_loop else dict(enumerate([*thing.items, *more]))


@functools.cache
def _unpacker(before: int, after: int | None) -> Callable[[Any], Any]:
    names = [f"a{k}," for k in range(before + (0 if after is None else after + 1))]
    targets = "".join(f"*{x}" if k == before else x for k, x in enumerate(names))
    source = f"def unpack(items):\n ({targets}) = items\n return ({''.join(names)})"
    exec(compile(source, __file__, "exec"), namespace := {"__file__": __file__})
    return namespace["unpack"]  # type: ignore[return-value]


@handles(Opcode.UNPACK)
def _unpack(p: Path, arg: tuple[int, int | None], value: Value) -> Result:
    (before, after), value = arg, resolve(p, value)
    if is_none(value):
        raise p.exit("an operand is None")
    items = iteration.unpack(p, value, before) if after is None and not p.failures else None
    known = sequences.known_items(p, value) if items is None else None
    if known is not None and after is None and len(known) == before:
        items = known
    elif known is not None and after is not None and len(known) >= before + after:
        middle = p.virtual(Form.LIST, (list,), dict(enumerate(known[before : len(known) - after])))
        items = [*known[:before], middle, *known[len(known) - after :]]
    if items is None:
        count, shape = stack_effect(p.frame.instruction)[1], p.shape("result")
        if count > kinds.LONGEST_RECORD:
            raise p.give_up("unpacking so many items")
        each = flows.items_of(p, boxing.real(p, value))
        for k in range(count):
            part = shape.add(kinds.kind(tuple, count)).part((count, k))
            (
                part.add(kinds.LIST).part("item") if after is not None and k == before else part
            ).unify(each)
        found = calls.by_python(p, calling(_unpacker(*arg), value))
        items = [sequences.tuple_item(p, found, k) for k in range(count)]
    p.frame.stack[-1:] = reversed(items)
    return moved(p, p.frame.index + 1)
