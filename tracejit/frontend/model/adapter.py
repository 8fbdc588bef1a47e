"""A plain function for the tracer to start from, where the jitted callable is not one.

Its lines are not the user's, so reports leave out whatever lies in this file.
"""

from __future__ import annotations

import types
from typing import Any


def function_calling(target: Any, name: str) -> types.FunctionType:
    def call(*args: Any, **kwargs: Any) -> Any:
        return target(*args, **kwargs)

    # With our own globals, the tracer would take it for a library's and not look inside.
    return types.FunctionType(call.__code__, {"__name__": "__main__"}, name, None, call.__closure__)


def _apply(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


def function_applying(name: str) -> types.FunctionType:
    """A function that calls its first argument, and so holds none of that one's cells."""
    return types.FunctionType(_apply.__code__, {"__name__": "__main__"}, name)
