"""The statistics of one function, or of the whole process."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class TraceRow:
    """One cached trace, or one function or loop that is compiled for its objects."""

    function: str
    signature: str
    #: "cold", "compiled", "no kernel", "interpreted", "fallback", "in parts" for a fallback whose
    #: loops or callees have run compiled by themselves, or "objects" for the object compiler's.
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
    #: Calls in which a kernel ran, and all the others.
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
    #: Calls that began in a trace and were finished by CPython.
    exits: int = 0
    evictions: int = 0
    #: Kernels that were loaded from the disk cache.
    disk_hits: int = 0
    compile_seconds: float = 0.0
    rows: tuple[TraceRow, ...] = ()
    #: Calls that ran a trace in place of the plain function, whether or not they got to a kernel.
    trace_runs: int = 0
    #: How often a loop or a callee has run by itself in a trace.
    region_runs: int = 0
    #: Those of `traces` that were loaded from the disk cache.
    disk_traces: int = 0

    @property
    def plain_calls(self) -> int:
        """Calls that ran the plain function."""
        return self.calls - self.trace_runs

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
        from tracejit.report import tables

        return tables.as_text(tables.table_of(self))

    def _repr_html_(self) -> str:
        from tracejit.report import html, tables

        return html.fragment(html.statistics(tables.table_of(self)))
