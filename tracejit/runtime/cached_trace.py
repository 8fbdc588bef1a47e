"""One entry of a function's trace cache, from cold to compiled."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tracejit.ir.expressions import estimate
from tracejit.ir.nodes import Node, Op, Trace, walk
from tracejit.ir.source import Source
from tracejit.ir.values import is_array
from tracejit.reasons import Note, Reason
from tracejit.runtime.program import Program, Run, define
from tracejit.runtime.statistics import Counter, TraceRow

#: What a driver returns when its guard passes, but the plain function is to run.
COLD, UNQUIET = (type(name, (), {})() for name in ("Cold", "Unquiet"))
#: An array with this many elements repays compiling on the first call.
_LARGE = 50_000


class CachedTrace:
    def __init__(self, trace: Trace, signature: str, retraced_because: str) -> None:
        self.trace, self.signature, self.retraced_because = trace, signature, retraced_because
        self.notes = list(trace.breaks)
        self.program: Program | None = None
        self.calls, self.compile_seconds = Counter(), 0.0
        self.eager_runs = self.exits = 0
        #: Set when a run has found out a type that a new trace could use.
        self.is_outdated = False
        guard_only = Trace(trace.name, trace.parameters, [trace.body[0], Node(Op.RETURN, [COLD])])
        self._guard = Source(guard_only)
        self.matches: Run = define(self._guard, trace.name, "<tracejit guard>", lambda *_: None)
        self.run: Run = self.matches
        last = trace.body[-1]
        only_exits = (
            last.op is Op.EXIT
            and last.snapshot.resume is None
            and all(x.op not in (Op.IF, Op.BLOCK, Op.LOOP) for x in trace.body)
        )
        if only_exits and not self.fallback:
            self.notes.append(Note(Reason.RAISES, last.attrs["why"], last.where, is_fallback=True))

    @property
    def fallback(self) -> Note | None:
        return next((note for note in self.notes if note.is_fallback), None)

    def fall_back(self, note: Note) -> None:
        self.notes.append(note)
        self.run, self.program = self.matches, None

    def repays_at_once(self) -> bool:
        """Whether one call is likely to take longer than compiling it."""
        return any(
            node.op is Op.LOOP
            or any(is_array(x) and estimate(x.type.size) >= _LARGE for x in node.results)
            for node in walk(self.trace.body)
        )

    def link(self, program: Program, observe: Callable[[Any, Any], None]) -> None:
        prologue = (
            "count()" if program.condition is None else "if not allowed(): return UNQUIET\ncount()"
        )
        names = {"count": self.calls.increment, "allowed": program.condition, "UNQUIET": UNQUIET}
        self.run, self.program = program.link(prologue, names, observe), program

    def row(self) -> TraceRow:
        state = "fallback" if self.fallback else "cold" if self.program is None else "compiled"
        return TraceRow(
            self.trace.name, self.signature, state, self.calls.read() + self.eager_runs,
            len(self.program.kernels) if self.program else 0, self.compile_seconds,
            self.retraced_because, tuple(note.cause for note in self.notes),
        )  # fmt: skip
