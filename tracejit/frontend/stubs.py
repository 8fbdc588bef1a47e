"""Frames that stand for the user's while a driver calls into Python.

A stub has the file, name, line and globals of one of the user's frames, and any of its locals.
All that it does is make a call. For `f` that has inlined `g`, which calls `log(x)`, the driver runs

    stub_of_f(*locals_of_f, stub_of_g, *locals_of_g, log, x)
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any

from tracejit import hidden_frames
from tracejit.frontend import decode
from tracejit.frontend.decode.native import Native, assemble, read
from tracejit.frontend.symbolic import class_of

_ORIGIN = "tracejit_origin"
#: The stub for a call that none of the user's frames makes, as in a jitted partial.
NO_FRAME = operator.call
#: How a stub is given a local: as it is, or in a cell that is empty if it is unbound.
Local = tuple[str, bool]


class Chain(functools.partial[Any]):
    """Stubs with their locals, outermost first. It is called as a stub without locals is."""


def call_stub(
    code: CodeType,
    globals: dict[str, Any],
    line: int,
    columns: tuple[int, int] | None,
    variables: tuple[Local, ...] = (),
) -> Callable[..., Any]:
    """Return `stub(*variables, function, /, *args, **kwargs)`, which calls as if from `code`."""
    stubs, key = _stubs(code), (line, columns, variables)
    if key not in stubs:
        template = _template(tuple(in_cell for _, in_cell in variables))
        names = (*(name for name, _ in variables), ".function", ".args", ".kwargs")
        stub_code = decode.relocate(template.replace(co_varnames=names), code, line, columns)
        stubs[key] = hidden_frames.marked(stub_code)
    stub = FunctionType(stubs[key], globals)
    vars(stub)[_ORIGIN] = code, globals, *key
    return stub


def origin_of(function: FunctionType) -> tuple[Any, ...] | None:
    """The arguments from which `call_stub` made the function, if it did."""
    return vars(function).get(_ORIGIN)


def is_stub(operand: Any) -> bool:
    """Whether an operand is a stub or a chain of them."""
    if type(operand) is FunctionType:
        return _ORIGIN in vars(operand)
    return operand is NO_FRAME or class_of(operand) is Chain


@functools.lru_cache(maxsize=256)
def _template(in_cells: tuple[bool, ...]) -> CodeType:
    names = [f"v{k}" for k in range(len(in_cells))]
    lines = [f"def stub({', '.join([*names, 'function'])}, /, *args, **kwargs):"]
    for name in (name for name, in_cell in zip(names, in_cells, strict=True) if in_cell):
        lines += [f"    try: {name} = {name}.cell_contents", f"    except: del {name}"]
    lines.append("    return function(*args, **kwargs)")
    exec("\n".join(lines), namespace := dict[str, Any]())
    code = namespace["stub"].__code__
    # With the call's operands on the stack, the stub's own three variables are unbound.
    natives = read(code)
    call = next(k for k, native in enumerate(natives) if native.name == "CALL_FUNCTION_EX")
    natives[call:call] = [Native("DELETE_FAST", len(names) + k) for k in range(3)]
    return assemble(natives, code)


@decode.per_code
def _stubs(code: CodeType) -> dict[tuple[Any, ...], CodeType]:
    return {}
