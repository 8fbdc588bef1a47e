"""The two tables of a code object: where each instruction is in the source, and its handler.

The formats are those of CPython's `InternalDocs`, and are the same from 3.11 to 3.14. Offsets and
lengths count two-byte code units.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from types import CodeType
from typing import NamedTuple

#: The first and last line and column, as in `dis.Positions`.
Position = tuple[int | None, int | None, int | None, int | None]

#: The first byte of an entry in the line table: its form, to which its length is added.
_ONE_LINE, _NO_COLUMNS, _LONG, _NOWHERE = 0xD0, 0xE8, 0xF0, 0xF8
_LONGEST_ENTRY = 8


class HandlerEntry(NamedTuple):
    """An entry of the exception table."""

    start: int
    length: int
    target: int
    #: The depth of the stack, with a low bit that asks for the offset to be pushed.
    depth: int


def line_table(runs: Iterable[tuple[Position | None, int]], previous: int) -> bytes:
    """Encode a position for each run of so many units. `previous` is the code's first line."""
    table = bytearray()
    for position, length in runs:
        while length:
            extra = min(length, _LONGEST_ENTRY) - 1
            length -= extra + 1
            line, last_line, column, last_column = position or (None, None, None, None)
            if line is None:
                table.append(_NOWHERE | extra)
                continue
            step, previous = line - previous, line
            signed_step = 2 * abs(step) + (step < 0)
            more_lines = (last_line or line) - line
            if column is None or last_column is None:
                table.append((_LONG if more_lines else _NO_COLUMNS) | extra)
                _add_numbers(table, (signed_step, more_lines, 0, 0)[: 4 if more_lines else 1])
            elif not more_lines and 0 <= step < 3 and column | last_column < 128:
                table.extend((_ONE_LINE + 8 * step | extra, column, last_column))
            else:
                table.append(_LONG | extra)
                _add_numbers(table, (signed_step, more_lines, column + 1, last_column + 1))
    return bytes(table)


def line_table_without_columns(lines: Iterable[int | None], previous: int) -> bytes:
    """Encode a line for each unit. A driver has very long lines, so whole entries are repeated."""
    table = bytearray()
    for line, run in itertools.groupby(lines):
        full, extra = divmod(len(list(run)) - 1, _LONGEST_ENTRY)
        table += line_table([((line, line, None, None), extra + 1)], previous)
        entry = (
            [_NOWHERE | _LONGEST_ENTRY - 1]
            if line is None
            else [_NO_COLUMNS | _LONGEST_ENTRY - 1, 0]
        )
        table += bytes(entry) * full
        previous = previous if line is None else line
    return bytes(table)


def _add_numbers(table: bytearray, numbers: Iterable[int]) -> None:
    """Each is six bits to a byte, low ones first, with 64 for "more"."""
    for number in numbers:
        while number >= 64:
            table.append(64 | number & 63)
            number >>= 6
        table.append(number)


def handler_entries(code: CodeType) -> list[HandlerEntry]:
    """Each number in the table is six bits to a byte, high ones first, with 64 for "more"."""
    numbers, number = [], 0
    for byte in code.co_exceptiontable:
        number = number << 6 | byte & 63
        if not byte & 64:
            numbers.append(number)
            number = 0
    return [HandlerEntry(*numbers[k : k + 4]) for k in range(0, len(numbers), 4)]


def exception_table(entries: Iterable[HandlerEntry]) -> bytes:
    table = bytearray()
    for entry in entries:
        start = len(table)
        for number in entry:
            table.extend(64 | number >> shift & 63 for shift in (24, 18, 12, 6) if number >> shift)
            table.append(number & 63)
        table[start] |= 128
    return bytes(table)
