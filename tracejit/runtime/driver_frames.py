"""Making a driver's frame look like the user's, to warnings and tracebacks.

NumPy blames a warning on the frame that called it, which for a scalar operation or a store is the
driver's. So the driver takes the file, name and module of the user's function, and each of its
lines the number of the line that it came from. While it calls through stubs, which stand for the
user's frames more exactly, it is hidden.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from types import CodeType, FunctionType
from typing import Any

from tracejit import hidden_frames
from tracejit.ir.nodes import Location, Node
from tracejit.ir.python import operations as py


def locate_in_user_code(
    run: FunctionType, origins: Sequence[Node | None], keeps_source: bool
) -> None:
    """Change a driver in place. `origins` holds the node behind each of its lines."""
    lines = {k for k, node in enumerate(origins, 1) if node and py.stubbed_call(node)}
    code = hidden_frames.hide_calls(run.__code__, lines) if lines else run.__code__
    places = (list(_user_places(node)) for node in origins)
    home = None if keeps_source else next((found[-1] for found in places if found), None)
    if home is None:
        run.__code__ = hidden_frames.marked(code)
        return
    run.__globals__[hidden_frames.ORIGINS] = code, origins
    numbers = [home.line]
    for node in origins:  # A helper in another file counts as the line that calls it.
        numbers.append(
            next((x.line for x in _user_places(node) if x.file == home.file), numbers[-1])
        )
    run.__code__ = hidden_frames.stand_in(code, home.file, home.function, home.line, numbers[1:])
    scope = module_scope(home.file)
    run.__globals__.update({k: scope[k] for k in ("__name__", "__warningregistry__") if k in scope})


def node_at(kept: tuple[CodeType, Sequence[Node | None]], offset: int) -> Node | None:
    """The node behind a driver's instruction. `kept` is its global `hidden_frames.ORIGINS`."""
    code, origins = kept
    line = next((line for start, stop, line in code.co_lines() if start <= offset < stop), None)
    # A line with no node of its own belongs to the one before, as when a kernel's call takes two.
    return next(filter(None, reversed(origins[: line or 0])), None)


def module_scope(file: str) -> dict[str, Any]:
    """The globals of the module that was loaded from a file, or else a stand-in for a script's."""
    scopes = (getattr(module, "__dict__", {}) for module in list(sys.modules.values()))
    return next((x for x in scopes if x.get("__file__") == file), {"__name__": "__main__"})


def _user_places(node: Node | None) -> Iterator[Location]:
    """The lines of the user's that led to a node, innermost first."""
    where = node.where if node else None
    while where is not None:
        if not hidden_frames.is_ours(where.file):
            yield where
        where = where.caller
