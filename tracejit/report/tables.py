"""Counts and times in words, and the table of statistics as text for a terminal."""

from __future__ import annotations

import textwrap
from typing import NamedTuple

HEADINGS = ("trace", "state", "calls", "kernels", "compile time")
#: A longer signature would push the numbers off the screen, so it gets lines of its own.
_WIDEST_SIGNATURE = 56
_WIDTH = 100


class Row(NamedTuple):
    #: One for each of the headings.
    cells: tuple[str, ...]
    remarks: list[str]


class Table(NamedTuple):
    #: The lines that go above the rows.
    summary: list[str]
    rows: list[Row]


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def duration(seconds: float) -> str:
    for unit, size in (("s", 1.0), ("ms", 1e-3)):
        if seconds >= size:
            return f"{seconds / size:.3g} {unit}" if seconds < 999 * size else f"{seconds:.0f} s"
    return f"{seconds * 1e6:.3g} us" if seconds else "0 s"


def as_text(table: Table) -> str:
    if not table.rows:
        return "\n".join(table.summary)
    rows = [Row(HEADINGS, []), *table.rows]
    widths = [max(map(len, column)) for column in zip(*(x.cells for x in rows), strict=True)]
    first = min(widths[0], _WIDEST_SIGNATURE)
    lines = [*table.summary, ""]
    for (call, state, *numbers), remarks in rows:
        head, *rest = textwrap.wrap(call, first, subsequent_indent=" " * 2)
        right = [text.rjust(width) for text, width in zip(numbers, widths[2:], strict=True)]
        lines += ["  ".join([head.ljust(first), state.ljust(widths[1]), *right]), *rest]
        for remark in remarks:
            lines += textwrap.wrap(remark, _WIDTH, initial_indent="  - ", subsequent_indent=" " * 4)
    return "\n".join(lines)
