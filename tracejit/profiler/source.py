"""The loops and the function around a line of the user's source."""

from __future__ import annotations

import ast
import functools
import linecache
import warnings
from typing import NamedTuple

_LOOPS = (
    ast.For, ast.AsyncFor, ast.While, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp,
)  # fmt: skip
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


class Span(NamedTuple):
    first: int
    last: int
    #: A function's name, or "" for a loop.
    name: str


class Context(NamedTuple):
    #: The innermost `def` around the line, or None at module level.
    function: Span | None
    #: The loops around it in that function, from the inside out.
    loops: tuple[Span, ...]


@functools.cache
def _spans(file: str) -> list[Span]:
    """Each loop and function of a file, inner ones before those that hold them."""
    try:
        with warnings.catch_warnings(action="ignore"):  # Compiling it has given them once.
            tree = ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError, RecursionError):
        return []
    spans = [
        Span(node.lineno, node.end_lineno or node.lineno, getattr(node, "name", ""))
        for node in ast.walk(tree)
        if isinstance(node, (*_LOOPS, *_FUNCTIONS))
    ]
    return spans[::-1]


def context_of(file: str, line: int) -> Context:
    loops: list[Span] = []
    for span in _spans(file):
        if span.first <= line <= span.last:
            if span.name:
                return Context(span, tuple(loops))
            loops.append(span)
    return Context(None, tuple(loops))


def text_of(file: str, line: int) -> str:
    return linecache.getline(file, line).strip()
