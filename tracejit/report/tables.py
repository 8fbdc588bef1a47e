"""Statistics as lines and cells, and as text for a terminal."""

from __future__ import annotations

import textwrap

from tracejit.ir.names import printable
from tracejit.runtime.statistics import Stats, TraceRow

HEADINGS = ("trace", "state", "calls", "kernels", "compile time")
#: A longer signature would push the numbers off the screen, so it gets lines of its own.
_WIDEST_SIGNATURE = 56
_WIDTH = 100


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def duration(seconds: float) -> str:
    for unit, size in (("s", 1.0), ("ms", 1e-3)):
        if seconds >= size:
            return f"{seconds / size:.3g} {unit}" if seconds < 999 * size else f"{seconds:.0f} s"
    return f"{seconds * 1e6:.3g} us" if seconds else "0 s"


def summary(stats: Stats) -> list[str]:
    rate = f", hit rate {stats.hit_rate:.1%}" if stats.hits or stats.misses else ""
    return [
        f"{counted(stats.calls, 'call')}: {stats.compiled_calls:,} compiled, "
        f"{stats.eager_calls:,} eager; {counted(stats.hits, 'hit')}, "
        f"{counted(stats.misses, 'miss', 'misses')}{rate}",
        f"{counted(stats.traces, 'trace')}, {counted(stats.kernels, 'kernel')} "
        f"({stats.disk_hits:,} from disk), {duration(stats.compile_seconds)} compiling",
        f"{counted(stats.breaks, 'graph break')}, {counted(stats.fallbacks, 'fallback')}, "
        f"{counted(stats.exits, 'exit')}, {counted(stats.evictions, 'eviction')}",
    ]


def cells(row: TraceRow) -> tuple[str, ...]:
    call = printable(f"{row.function}({row.signature})")
    return call, row.state, f"{row.calls:,}", str(row.kernels), duration(row.compile_seconds)


def remarks(row: TraceRow) -> list[str]:
    retraced = [f"retraced: {row.retraced_because}"] if row.retraced_because else []
    return [printable(text) for text in (*retraced, *dict.fromkeys(row.reasons))]


def as_text(stats: Stats) -> str:
    if not stats.rows:
        return "\n".join(summary(stats))
    table = [HEADINGS, *map(cells, stats.rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    first = min(widths[0], _WIDEST_SIGNATURE)
    lines = [*summary(stats), ""]
    for (call, state, *numbers), row in zip(table, (None, *stats.rows), strict=True):
        head, *rest = textwrap.wrap(call, first, subsequent_indent=" " * 2)
        right = [text.rjust(width) for text, width in zip(numbers, widths[2:], strict=True)]
        lines += ["  ".join([head.ljust(first), state.ljust(widths[1]), *right]), *rest]
        for remark in remarks(row) if row else ():
            lines += textwrap.wrap(remark, _WIDTH, initial_indent="  - ", subsequent_indent=" " * 4)
    return "\n".join(lines)
