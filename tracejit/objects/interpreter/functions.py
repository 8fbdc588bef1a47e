"""Instructions that call functions, and that make them."""

from __future__ import annotations

from typing import Any

from tracejit import hidden_frames
from tracejit.frontend.bytecode.instructions import Opcode
from tracejit.objects.composites import protocols
from tracejit.objects.core import boxing
from tracejit.objects.core.narrowing import resolve
from tracejit.objects.core.path import Path
from tracejit.objects.interpreter.dispatch import Result, calling, handles
from tracejit.objects.model.values import NULL, Call, Const, Form, Value
from tracejit.objects.operations import calls, flows, iteration, sequences


def _callee(first: Value, second: Value) -> tuple[Value, list[Value]]:
    if first is NULL or second is NULL:
        return second if first is NULL else first, []
    return first, [second]


@handles(Opcode.CALL)
def _call(
    p: Path, arg: tuple[int, tuple[str, ...]], first: Value, second: Value, *args: Value
) -> Result:
    function, leading = _callee(first, second)
    return Call(function, [*leading, *args], arg[1])


@hidden_frames.calls_unseen("function")
def _call_with_stars(function: Any, args: Any, keywords: Any) -> Any:
    return function(*args, **keywords)


@handles(Opcode.CALL_STAR)
def _call_star(p: Path, _: None, first: Value, second: Value, args: Value, named: Value) -> Result:
    function, args = resolve(p, _callee(first, second)[0]), resolve(p, args)
    named = p.virtual(Form.DICT, (dict,), {}) if named is NULL else named
    items, table = sequences.known_items(p, args), p.state.thing(named, Form.DICT)
    if items is not None and table is not None:
        return Call(function, [*items, *table.items], tuple(map(str, table.fields)))
    if iteration.is_unallocated(p, args) and table is not None:
        return calling(protocols.call_with_drawn, function, args, named)
    calls.require_no_inspection(p, function)
    if type(function) is Const and function.value is zip:
        flows.transpose(p, p.shape("result"), boxing.real(p, args))
    return calls.by_python(p, calling(_call_with_stars, function, args, named))


@handles(Opcode.MAKE_FUNCTION)
def _make_function(p: Path, names: tuple[str, ...], *operands: Value) -> Result:
    *parts, code = operands
    assert type(code) is Const
    fields = {f"__{name}__": part for name, part in zip(names, parts, strict=True)}
    return p.virtual(Form.FUNCTION, (code.value, p.frame.globals), fields)


@handles(Opcode.SET_FUNCTION_PART)
def _set_function_part(p: Path, name: str, part: Value, function: Value) -> Result:
    if p.state.thing(function) is None:
        raise p.give_up("defining this function")
    p.set_field(function, f"__{name}__", part)
    return function
