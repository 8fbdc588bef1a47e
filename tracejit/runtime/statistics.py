"""Counting calls, and reporting on the trace cache."""

from __future__ import annotations

import dataclasses
import itertools
import threading
from collections.abc import Iterable
from dataclasses import dataclass, field


class Counter:
    """Exact under threads, with no lock on the path that counts."""

    def __init__(self) -> None:
        self.increment = itertools.count().__next__
        self._discount = 0
        self._lock = threading.Lock()

    def read(self, reset: bool = False) -> int:
        with self._lock:
            value = self.increment() - self._discount
            self._discount += 1 + value * reset
            return value


@dataclass(frozen=True)
class TraceRow:
    """One cached trace."""

    function: str
    signature: str
    #: "cold", "compiled" or "fallback".
    state: str
    calls: int
    kernels: int
    compile_seconds: float
    #: Why the traces that came before it did not serve.
    retraced_because: str = ""
    #: The cause of each graph break or fallback in it.
    reasons: tuple[str, ...] = ()


@dataclass(frozen=True)
class Stats:
    calls: int = 0
    compiled_calls: int = 0
    eager_calls: int = 0
    #: Calls for which a cached trace served, and for which none did.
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
    disk_hits: int = 0
    compile_seconds: float = 0.0
    rows: tuple[TraceRow, ...] = field(default=())

    def __str__(self) -> str:
        names = [f.name for f in dataclasses.fields(self) if f.type == "int"]
        lines = [", ".join(f"{name.replace('_', ' ')} {getattr(self, name)}" for name in names)]
        lines += [
            f"{row.function}({row.signature}): {row.state}, {row.calls} calls {row.reasons}"
            for row in self.rows
        ]
        return "\n".join(lines)


def total(parts: Iterable[Stats]) -> Stats:
    result = Stats()
    for part in parts:
        sums = {
            f.name: getattr(result, f.name) + getattr(part, f.name)
            for f in dataclasses.fields(Stats)
        }
        result = Stats(**sums)
    return result
