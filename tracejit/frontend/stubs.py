"""Frames that stand for the user's while a driver calls into Python."""

from __future__ import annotations

from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any

from tracejit.frontend import decode

_ORIGIN = "tracejit_origin"


def call_stub(
    code: CodeType, globals: dict[str, Any], line: int, columns: tuple[int, int] | None
) -> Callable[..., Any]:
    """Return `stub(function, /, *args, **kwargs)`, which makes a call as if from `code`.

    `logging`, `warnings` and tracebacks see the file, name and globals, and that line.
    """
    stubs = _stubs(code)
    if (line, columns) not in stubs:
        stubs[line, columns] = decode.relocate(_stub.__code__, code, line, columns)
    stub = FunctionType(stubs[line, columns], globals)
    vars(stub)[_ORIGIN] = code, globals, line, columns
    return stub


def origin_of(function: FunctionType) -> tuple[Any, ...] | None:
    """The arguments from which `call_stub` made the function, if it did."""
    return vars(function).get(_ORIGIN)


def _stub(function: Callable[..., object], /, *args: object, **kwargs: object) -> object:
    return function(*args, **kwargs)


@decode.per_code
def _stubs(code: CodeType) -> dict[tuple[int, tuple[int, int] | None], CodeType]:
    return {}
