"""Counts and times in words, and the table of statistics as text for a terminal."""

from __future__ import annotations

import textwrap
from typing import Any, NamedTuple

from tracejit.ir.names import printable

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


def table_of(stats: Any) -> Table:
    """The runtime's `Stats`, in words."""
    rate = f", hit rate {stats.hit_rate:.1%}" if stats.hits or stats.misses else ""
    no_kernel = stats.trace_runs - stats.compiled_calls
    of_which = f" ({no_kernel:,} in a trace, but in no kernel)" if no_kernel > 0 else ""
    summary = [
        f"{counted(stats.calls, 'call')}: {stats.compiled_calls:,} compiled, "
        f"{stats.eager_calls:,} eager{of_which}; {counted(stats.hits, 'hit')}, "
        f"{counted(stats.misses, 'miss', 'misses')}{rate}",
        f"{counted(stats.traces, 'trace')}, {counted(stats.kernels, 'kernel')} "
        f"({stats.disk_hits:,} from disk), {duration(stats.compile_seconds)} compiling",
        f"{counted(stats.breaks, 'graph break')}, {counted(stats.fallbacks, 'fallback')}, "
        f"{counted(stats.exits, 'exit')}, {counted(stats.evictions, 'eviction')}",
    ]
    if stats.region_runs:
        summary.append(f"{counted(stats.region_runs, 'run')} of loops and callees by themselves")
    return Table(summary, list(map(_in_words, stats.rows)))


def _in_words(row: Any) -> Row:
    call = printable(f"{row.function}({row.signature})")
    cells = call, row.state, f"{row.calls:,}", str(row.kernels), duration(row.compile_seconds)
    retraced = [f"retraced: {row.retraced_because}"] if row.retraced_because else []
    return Row(cells, [printable(text) for text in (*retraced, *dict.fromkeys(row.reasons))])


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
