"""Frames that stand for the user's while a driver calls into Python.

A stub has the file, name, line and globals of one of the user's frames, and any of its locals.
All that it does is make a call. Where `f` has inlined `g`, which calls `log(x)`, these are used:

    def f(local_of_f, local_of_g, function, x, inner=g): return inner(local_of_g, function, x)
    def g(local_of_g, function, x): return function(x)
"""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from tracejit import hidden_frames
from tracejit.frontend import bytecode
from tracejit.frontend.bytecode.native import Native, assemble, read
from tracejit.frontend.bytecode.translate import is_module

_ORIGIN = "tracejit_origin"
_OWN_LOCALS = inspect.CO_OPTIMIZED | inspect.CO_NEWLOCALS
#: The stub for a call that none of the user's frames makes, as in a jitted partial.
NO_FRAME = operator.call
#: How a stub is given a local: as it is, or in a cell that is empty if it is unbound.
Local = tuple[str, bool]


class WithLocals(functools.partial[Any]):
    """A stub with its locals already bound, which is then called like any other."""


class Shape(NamedTuple):
    """The parameters of a stub."""

    #: The user's locals. None if no callee will look, so the stub need not hide its own.
    variables: tuple[Local, ...] | None
    #: The number of other positional parameters, which it passes on. The function is one.
    passed: int
    has_keywords: bool


def call_stub(
    code: CodeType,
    globals: dict[str, Any],
    line: int,
    columns: tuple[int, int] | None,
    shape: Shape,
    inner: Callable[..., Any] | None,
) -> Callable[..., Any]:
    """A function that calls `inner`, or else the first thing it is passed, as if from `code`."""
    stubs, key = _stubs(code), (line, columns, shape, inner is not None)
    if key not in stubs:
        if is_module(code) and not shape.variables:
            # Called without these flags, a function has its globals as its locals.
            template = _template(shape._replace(variables=()), inner is not None)
            template = template.replace(co_flags=template.co_flags & ~_OWN_LOCALS)
        else:
            template = _template(shape, inner is not None)
        stubs[key] = hidden_frames.marked(bytecode.relocate(template, code, line, columns))
    stub = FunctionType(stubs[key], globals, None, inner and (inner,))
    vars(stub)[_ORIGIN] = code, globals, line, columns, shape, inner
    return stub


def origin_of(function: FunctionType) -> tuple[Any, ...] | None:
    """The arguments from which `call_stub` made the function, if it did."""
    return vars(function).get(_ORIGIN)


@functools.lru_cache(maxsize=256)
def _template(shape: Shape, has_inner: bool) -> CodeType:
    variables = {f"v{k}": local for k, local in enumerate(shape.variables or ())}
    own = [f"a{k}" for k in range(shape.passed)] + ["inner"] * has_inner
    function, *args = [own[-1], *own[:-1]] if has_inner else own
    keywords = ["**keywords"] * shape.has_keywords
    lines = [f"def stub({', '.join([*variables, *own, '/', *keywords])}):"]
    for name in (name for name, (_, in_cell) in variables.items() if in_cell):
        lines += [f"    try: {name} = {name}.cell_contents", f"    except: del {name}"]
    lines.append(f"    return {function}({', '.join(args + keywords)})")
    exec("\n".join(lines), namespace := dict[str, Any]())
    code: CodeType = namespace["stub"].__code__
    if shape.variables is None:
        return code
    # Once the operands of the call are on the stack, only the user's variables stay bound.
    natives, slots = read(code), range(len(variables), code.co_nlocals)
    for k in reversed(range(len(natives))):  # CPython may have copied the call after an `except`.
        if "CALL" in natives[k].name and natives[k - 1].name != "PRECALL":
            natives[k:k] = [Native("DELETE_FAST", slot) for slot in slots]
    names = (*(name for name, _ in shape.variables), *(f".{slot}" for slot in slots))
    return assemble(natives, code, co_varnames=names)


@bytecode.per_code
def _stubs(code: CodeType) -> dict[tuple[Any, ...], CodeType]:
    return {}
