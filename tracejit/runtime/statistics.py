"""The statistics of one function, or of the whole process."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any

from tracejit.ir.names import printable
from tracejit.report.tables import Row, Table, as_text, counted, duration


@dataclass(frozen=True)
class TraceRow:
    """One cached trace."""

    function: str
    signature: str
    #: "cold", "compiled", "interpreted" or "fallback".
    state: str
    calls: int
    kernels: int
    compile_seconds: float
    #: Why the traces that came before it did not serve.
    retraced_because: str = ""
    #: The place and cause of each graph break or fallback in it.
    reasons: tuple[str, ...] = ()


@dataclass(frozen=True)
class Stats:
    calls: int = 0
    compiled_calls: int = 0
    eager_calls: int = 0
    #: Calls for which a cached trace served, and for which none did. Eager mode adds to neither.
    hits: int = 0
    misses: int = 0
    traces: int = 0
    kernels: int = 0
    #: Graph breaks in the traces that were made.
    breaks: int = 0
    #: Calls that ran eagerly because they could not be compiled.
    fallbacks: int = 0
    #: Calls that began in compiled code and were finished by CPython.
    exits: int = 0
    evictions: int = 0
    #: Kernels that were loaded from the disk cache.
    disk_hits: int = 0
    compile_seconds: float = 0.0
    rows: tuple[TraceRow, ...] = ()

    @property
    def hit_rate(self) -> float:
        return self.hits / max(self.hits + self.misses, 1)

    def __add__(self, other: Stats) -> Stats:
        """The statistics of both, as when gathering those of several processes."""
        return Stats(**{name: mine + getattr(other, name) for name, mine in vars(self).items()})

    def to_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self) | {"hit_rate": self.hit_rate}

    def to_json(self) -> str:
        import json

        return json.dumps(self.to_dict(), indent=2)

    def __str__(self) -> str:
        return as_text(table_of(self))

    def _repr_html_(self) -> str:
        from tracejit.report import html

        return html.fragment(html.statistics(table_of(self)))


def table_of(stats: Stats) -> Table:
    rate = f", hit rate {stats.hit_rate:.1%}" if stats.hits or stats.misses else ""
    summary = [
        f"{counted(stats.calls, 'call')}: {stats.compiled_calls:,} compiled, "
        f"{stats.eager_calls:,} eager; {counted(stats.hits, 'hit')}, "
        f"{counted(stats.misses, 'miss', 'misses')}{rate}",
        f"{counted(stats.traces, 'trace')}, {counted(stats.kernels, 'kernel')} "
        f"({stats.disk_hits:,} from disk), {duration(stats.compile_seconds)} compiling",
        f"{counted(stats.breaks, 'graph break')}, {counted(stats.fallbacks, 'fallback')}, "
        f"{counted(stats.exits, 'exit')}, {counted(stats.evictions, 'eviction')}",
    ]
    return Table(summary, list(map(_in_words, stats.rows)))


def _in_words(row: TraceRow) -> Row:
    call = printable(f"{row.function}({row.signature})")
    cells = call, row.state, f"{row.calls:,}", str(row.kernels), duration(row.compile_seconds)
    retraced = [f"retraced: {row.retraced_because}"] if row.retraced_because else []
    return Row(cells, [printable(text) for text in (*retraced, *dict.fromkeys(row.reasons))])
