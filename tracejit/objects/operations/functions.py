"""Python functions as callees: their code, cells and defaults, and the binding of arguments."""

from __future__ import annotations

import inspect
import types
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tracejit.frontend import bytecode
from tracejit.frontend.classes import ABSENT
from tracejit.objects.core import links, narrowing
from tracejit.objects.core.narrowing import lifted, loaded
from tracejit.objects.core.path import Path
from tracejit.objects.model import kinds
from tracejit.objects.model.shapes import function_part
from tracejit.objects.model.values import Const, Form, Ref, Value, is_composite
from tracejit.objects.native import access, layout
from tracejit.objects.native.access import held, tuple_slot
from tracejit.objects.operations import sequences


@dataclass
class Callee:
    code: types.CodeType
    globals: dict[str, Any]
    #: Gives its cells.
    cells: Callable[[], list[Value]]
    #: Gives the default of a parameter, by its name or its place from the end. None if it has none.
    default: Callable[[str | int], Value | None]


def _known(p: Path, function: types.FunctionType) -> Callee:
    def field(name: str) -> Any:
        if is_composite(function.__code__):
            return getattr(function, name)
        found = p.assume(links.field, function, layout.FUNCTION[name])
        return None if found is ABSENT else found

    def default(which: str | int) -> Value | None:
        if isinstance(which, int):
            defaults = field("__defaults__") or ()
            return lifted(p, defaults[which]) if -which <= len(defaults) else None
        if which not in (named := field("__kwdefaults__") or {}):
            return None
        if is_composite(function.__code__):
            return Const(named[which])
        p.unit.namespaces[id(named)] = named
        return lifted(p, p.assume(links.constant, named, which, False))

    def cells() -> list[Value]:
        return [Const(cell) for cell in function.__closure__ or ()]

    return Callee(bytecode.original(field("__code__")), function.__globals__, cells, default)


def _virtual(
    p: Path, code: types.CodeType, namespace: dict[str, Any], parts: dict[Any, Value]
) -> Callee:
    def items(name: str) -> list[Value]:
        part = parts.get(name)
        return (part and sequences.known_items(p, narrowing.resolve(p, part))) or []

    def default(which: str | int) -> Value | None:
        if isinstance(which, int):
            return found[which] if -which <= len(found := items("__defaults__")) else None
        named = p.state.thing(parts.get("__kwdefaults__", Const(None)), Form.DICT)
        return named.fields.get(which) if named else None

    return Callee(code, namespace, lambda: items("__closure__"), default)


def _real(p: Path, function: Ref, code: types.CodeType, namespace: dict[str, Any]) -> Callee:
    def cells() -> list[Value]:
        closure = held(access.at(function.reg, layout.FUNCTION["__closure__"]))
        shapes = (
            function.shape.part(function_part(code, "__closure__", k))
            for k in range(-len(code.co_freevars), 0)
        )
        return [
            Ref(held(tuple_slot(closure, k)), x, kinds.CELL, function.is_pinned)
            for k, x in enumerate(shapes)
        ]

    def default(which: str | int) -> Value | None:
        if isinstance(which, str):
            return None
        defaults = held(access.at(function.reg, layout.FUNCTION["__defaults__"]))
        p.expect(~access.is_null(defaults), "an argument is missing")
        position = sequences.position(p, p.word(which), access.length_of(defaults))
        shape = function.shape.part(function_part(code, "__defaults__", which))
        return loaded(p, held(tuple_slot(defaults, position)), shape)

    return Callee(bytecode.original(code), namespace, cells, default)


def callee_of(p: Path, value: Value) -> Callee | None:
    """A resolved value as a callee, if it is a Python function."""
    if type(value) is Const:
        return _known(p, value.value) if type(value.value) is types.FunctionType else None
    if (thing := p.state.thing(value, Form.FUNCTION)) is not None:
        return _virtual(p, *thing.static, thing.fields)  # type: ignore[call-arg]
    if type(value) is Ref and value.kind is not None and value.kind.cls is types.FunctionType:
        return _real(p, value, *value.kind.detail)
    return None


def bind(
    p: Path, callee: Callee, args: list[Value], keywords: tuple[str, ...]
) -> dict[str, Value] | None:
    """The parameters' values. None if the call is wrong, or lacks a default that can be had."""
    code, given = callee.code, len(args) - len(keywords)
    count, names = code.co_argcount, code.co_varnames
    total = count + code.co_kwonlyargcount
    bound = dict(zip(names[:count], args[:given], strict=False))
    rest = iter(names[total:])
    if code.co_flags & inspect.CO_VARARGS:
        bound[next(rest)] = p.new_tuple(args[count:given])
    elif given > count:
        return None
    others: dict[str, Value] = {}
    for name, value in zip(keywords, args[given:], strict=True):
        is_parameter = name in names[code.co_posonlyargcount : total]
        if is_parameter and name in bound:
            return None
        (bound if is_parameter else others)[name] = value
    if code.co_flags & inspect.CO_VARKEYWORDS:
        bound[next(rest)] = p.virtual(Form.DICT, (dict,), others)
    elif others:
        return None
    for position, name in enumerate(names[:total]):
        if name not in bound:
            if (default := callee.default(position - count if position < count else name)) is None:
                return None
            bound[name] = default
    return bound | dict(
        zip(code.co_freevars, callee.cells() if code.co_freevars else (), strict=True)
    )


def make_cells(p: Path, code: types.CodeType, variables: dict[str, Value]) -> None:
    """Do what a function's prologue does."""
    for name in sorted(bytecode.listing(code).cells.difference(code.co_freevars)):
        cell = p.virtual(Form.CELL, (), {0: variables[name]} if name in variables else {})
        p.state.heap[cell].site += (id(code), hash(name))  # type: ignore[union-attr]
        variables[name] = cell
