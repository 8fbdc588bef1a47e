"""Naming places in the user's program as the source itself does."""

from __future__ import annotations

import ast
import dataclasses
import linecache
import re
from collections.abc import Iterator

from tracejit.ir.nodes import Location
from tracejit.reasons import Note, Reason

#: Longer source text is not quoted inside a sentence.
_LONGEST_QUOTE = 48


def callers_of(where: Location | None) -> Iterator[Location]:
    """A place, and then each call that led to it."""
    while where is not None:
        yield where
        where = where.caller


def name_at(where: Location | None, default: str = "") -> str:
    """What the source calls the operation at a place: `np.quantile`, `self.level` or `seen[k]`."""
    default = default or "this operation"
    if where is None:
        return default
    line = linecache.getline(where.file, where.line)
    text = line.encode()[slice(*where.columns)].decode(errors="replace") if where.columns else ""
    header = re.match(r"\s*for .+? in (.+):\s*(#.*)?$", line)
    if header and (not text or text.startswith("for ")):
        return f"the loop over {header[1]}" if len(header[1]) <= _LONGEST_QUOTE else "the loop"
    try:
        expression = ast.parse(text, mode="eval").body
    except (SyntaxError, ValueError):
        return default
    if isinstance(expression, ast.Call):
        text = ast.unparse(expression.func)
        if ")" in text and isinstance(expression.func, ast.Attribute):
            text = f".{expression.func.attr}"  # `f(x).sum` is just `.sum`.
    elif not isinstance(expression, ast.Name | ast.Attribute | ast.Subscript):
        text = f"`{text}`"
    return text if len(text) <= _LONGEST_QUOTE else default


def without_literals(name: str) -> str:
    """A name from `name_at` that may go in the disk cache, which holds no strings or numbers."""
    return re.sub(r"""(['"]).*\1|(?<![\w.])\.?\d[\w.]+""", "...", name)


def as_written(note: Note) -> Note:
    """A note on a call, with the callee named as the source does: `norm.cdf`, not its class's."""
    if note.reason is not Reason.OPAQUE_CALL:
        return note
    return dataclasses.replace(note, detail=name_at(note.where, note.detail))


def loop_start(where: Location | None) -> Location | None:
    """The line of a loop's `for` or `while`. None if the loop is part of a NumPy function.

    CPython may put the header of a `while` loop at the first statement of its body.
    """
    if where is None or not (lines := linecache.getlines(where.file)[: where.line]):
        return where
    statements = [(k, x) for k, x in enumerate(lines, 1) if x.strip()[:1] not in ("", "#")]
    if re.search(r"\b(for|while)\b", lines[-1]):
        return where
    before = (k for k, text in statements[-2:-1] if re.match(r"\s*while\b", text))
    return next((dataclasses.replace(where, line=k, columns=None) for k in before), None)


def loop_name(where: Location, home: str) -> str:
    """What to call a loop in a report on the file `home`."""
    return f"the loop at {place_from(where, home)}"


def place_from(where: Location, home: str) -> str:
    return f"line {where.line}" if where.file == home else where.place
