"""The error that is raised in place of a gradient that would be wrong, and its shared messages."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence

from tracejit import origins
from tracejit.ir.nodes import Location, Node
from tracejit.reasons import quote

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep

NOT_A_PAIR = "with has_aux=True, the function must return a pair (value, aux)."
NEVER_READ = "a source was not watched: the computation never reads this Variable."
CAPTURED_BY_CUSTOM = (
    "a custom_gradient function uses a differentiated value that is not one of its arguments. "
    "Pass it as an argument."
)


class GradientError(TypeError):
    """A gradient cannot be computed. The message gives the user's line and the cause."""

    def __init__(self, cause: str, where: Location | None = None) -> None:
        while where is not None and (_is_ours(where.file) or _is_scipys(where.file)):
            where = where.caller
        self.cause = cause
        super().__init__("\n".join([cause, *quote(where or calling_line())]))

    def __reduce__(self) -> tuple[type[TypeError], tuple[str]]:
        return TypeError, (str(self),)


class PythonOnPath(GradientError):
    """A derivative would have to pass through these Python operations."""

    def __init__(self, cause: str, nodes: Sequence[Node]) -> None:
        super().__init__(cause, nodes[0].where)
        self.nodes = nodes


class NeedsForwardMode(GradientError):
    """Only a backward pass cannot follow this function."""


def users_call(node: Node, name: str) -> str:
    """The name of what the user called: `name`, unless the node lies inside a function of SciPy."""
    where = node.where
    while where is not None and _is_scipys(where.file):
        name, where = where.function, where.caller
    return "this call" if name.startswith("_") else name.removesuffix("_lo")


def no_rule(node: Node, suffix: str = "") -> GradientError:
    fn = node.inputs[1] if node.op.runs_python else node.fn or node.op.value
    name = str(getattr(fn, "__name__", fn))
    return GradientError(
        f"{users_call(node, name + suffix)} has no gradient rule. Give it one with "
        "custom_gradient, or cut it off with stop_gradient.",
        node.where,
    )


def _is_ours(file: str) -> bool:
    return file.startswith((_PACKAGE, "<tracejit")) or f"{os.sep}numpy{os.sep}" in file


def _is_scipys(file: str) -> bool:
    return os.path.basename(origins.package_of(file)) == "scipy"


def calling_line() -> Location:
    """The innermost running line that belongs to neither tracejit nor NumPy."""
    frame = sys._getframe(1)
    while frame.f_back is not None and _is_ours(frame.f_code.co_filename):
        frame = frame.f_back
    return Location(frame.f_code.co_filename, frame.f_code.co_name, frame.f_lineno)
