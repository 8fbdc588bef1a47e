"""One entry of a function's trace cache, from cold to compiled."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import logging
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tracejit import float_errors
from tracejit.analysis.costs import is_heavy
from tracejit.ir.nodes import Location, Node, Op, Trace, walk
from tracejit.passes.gain import cut_short, refuse_longer_loops
from tracejit.reasons import Note, Reason
from tracejit.runtime import driver
from tracejit.runtime.counters import Tally
from tracejit.runtime.eager import flag_from_environment
from tracejit.runtime.options import Options
from tracejit.runtime.signals import COLD, MISS, PLAIN, UNQUIET, Arguments, Keywords, Run
from tracejit.runtime.statistics import TraceRow

if TYPE_CHECKING:
    from tracejit.runtime.program import Program
    from tracejit.runtime.stored.traces import Shelf

logger = logging.getLogger("tracejit")

#: Wasteful exits are weighed against calls each time that there have been this many.
_EXITS_WEIGHED = 8
#: How many calls run in Python after the first such run of exits. It doubles each time.
_FIRST_REST = 256


class CachedTrace:
    def __init__(self, trace: Trace, options: Options, signature: str, location: Location) -> None:
        self.trace, self.options, self.signature = trace, options, signature
        self.location, self.retraced_because = location, ""
        #: The graph breaks and the fallback that tracing or compiling led to.
        self.notes = notes_of(trace) if options.has_plain_function else list(trace.breaks)
        #: Why some calls ran in Python although it is compiled.
        self.remarks: dict[Reason, Note] = {}
        self.program: Program | None = None
        self.tally, self.compile_seconds, self.last_used = Tally(), 0.0, 0
        #: The trace that served when this one last missed.
        self.successor: weakref.ref[CachedTrace] | None = None
        self.is_started = False
        #: It replaces a compiled trace, so its signature is hot already.
        self.is_replacement = False
        self.run: Run = _cold_run(weakref.ref(self))
        self._driver: Run | None = None
        #: Its place in the disk cache, and the program found there.
        self.shelf: Shelf | None = None
        self.stored: Program | None = None
        #: Why it will run just once, in case that shows types that lead to a better trace.
        self._futility: Note | None = None
        self._is_heavy = is_heavy(trace.body)
        self._exits = self._calls_weighed = 0
        self._exited_at: set[Node] = set()
        self._rest = _FIRST_REST
        self.can_return = any(node.op is Op.RETURN for node in walk(trace.body))
        #: Serves the calls that compiled code does not. It is made before passes rewrite the trace.
        self.run_plainly: Run = lambda args, kwargs: PLAIN
        if not options.has_plain_function:
            self.run_plainly = driver.driver_of(trace, "", {}, lambda *_: None, None)
        if self.fallback:
            self._leave_to_python()

    @functools.cached_property
    def guard(self) -> Run:
        """Gives `COLD` or `MISS`. A trace that is compiled at once may never need it."""
        return driver.guard_of(self.trace, "return COLD", {"COLD": COLD})

    def accepts(self, args: Arguments, kwargs: Keywords) -> bool:
        return self.guard(args, kwargs) is not MISS

    @property
    def fallback(self) -> Note | None:
        return next((note for note in self.notes if note.is_fallback), None)

    def fall_back(self, note: Note) -> None:
        logger.info("%s", note)
        self.notes.append(note)
        self.program = self._driver = None
        self._leave_to_python()

    def _leave_to_python(self) -> None:
        if self.options.may_refuse:  # Otherwise the dispatcher has to see each call.
            names = {"count": self.tally.fallbacks.increment, "PLAIN": PLAIN}
            self.run = driver.guard_of(self.trace, "count()\nreturn PLAIN", names)

    def remark(self, note: Note) -> None:
        if note.reason not in self.remarks:
            logger.info("%s", note)
        self.remarks[note.reason] = note

    def count_plain(self) -> None:
        (self.tally.fallbacks if self.fallback else self.tally.cold).increment()

    def is_due(self) -> bool:
        """Whether it has run eagerly for as long as `hot` asks."""
        if self.fallback or self._driver:
            return False
        if not (self.can_return or self.options.has_plain_function):  # It only shows a type.
            return False
        if self.is_replacement:
            return True
        if self.options.hot is not None:
            return self.tally.cold.total() >= self.options.hot
        if self._is_heavy or self.tally.cold.total() or flag_from_environment("TRACEJIT_INTERPRET"):
            return True
        return self.shelf is not None and self.shelf.was_compiled

    def compile(self, observe: driver.Observer) -> None:
        self.is_started = True
        names: dict[str, Any] = {"count": self.tally.compiled.increment, "UNQUIET": UNQUIET}
        names["options"] = self.options
        if flag_from_environment("TRACEJIT_INTERPRET"):
            prologue = _prologue(float_errors.are_quiet, names)
            self._driver = driver.interpreter_of(self.trace, prologue, names, observe)
            return
        from tracejit.backend import array_test
        from tracejit.runtime.program import Program

        program = self.stored or Program(self.trace, self.options)
        self._futility = program.futility(self.options)
        if self._futility and not program.is_learning:
            self.fall_back(self._futility)
            return
        names.update(program.load())
        prologue = _prologue(program.condition, names)
        if self._futility:
            names |= {"runs": itertools.count(), "COLD": COLD}
            prologue = f"if next(runs): return COLD\n{prologue}"
        elif self.options.weighs_gain:
            refuse_longer_loops(self.trace.body)
            vars(self).pop("guard", None)
        test = array_test.load(self.options.cache) if program.kernels else None
        with cut_short(self.trace.body) if self._futility else contextlib.nullcontext():
            self._driver = driver.driver_of(self.trace, prologue, names, observe, test)
        self.program = program
        if self.shelf is not None and program is not self.stored:
            self.shelf.put(program)

    def wake(self) -> bool:
        """Put the compiled code to use, if there is any."""
        if self._futility and self.run is self._driver:
            self.fall_back(self._futility)
        if self._driver is not None:
            self.run = self._driver
        return self._driver is not None

    def exited(self, handover: driver.Handover) -> None:
        """Rest a trace whose exits cost more than it saves. It gets another chance later."""
        if handover.node not in self._exited_at:
            self._exited_at.add(handover.node)
            logger.info("%s exits at %s: %s.", self.trace.name, handover.place, handover.why)
        self._exits += 1
        if self._exits <= _EXITS_WEIGHED:
            return
        calls = self.tally.compiled.total()
        # An exit takes as long as several light calls, but at most doubles a heavy one.
        is_wasteful = calls - self._calls_weighed < self._exits * (1.25 if self._is_heavy else 8)
        self._exits, self._calls_weighed = 0, calls
        if not is_wasteful:
            self._rest = _FIRST_REST
            return
        # What a heavy trace did before it exited is kept, unless the call starts afresh.
        gives_up = handover.starts_afresh or not self._is_heavy
        note = Note(Reason.EXITS, handover.why, handover.node.where, is_fallback=gives_up)
        if gives_up or not handover.node.attrs.get("expected"):
            self.remark(note)
        if not gives_up:
            return
        if self.options.strict:
            self.notes.append(note)  # This call has begun, so the next is the one refused.
            self.run = self.guard
            return
        names = {"resting": itertools.repeat(True, self._rest), "PLAIN": PLAIN, "COLD": COLD}
        names["count"] = self.tally.fallbacks.increment
        prologue = "if not next(resting, False): return COLD\ncount()\nreturn PLAIN"
        self.run, self._rest = driver.guard_of(self.trace, prologue, names), 2 * self._rest

    def forgive_exit(self) -> None:
        self._exits = max(self._exits - 1, 0)

    def row(self) -> TraceRow:
        state = "compiled" if self.program else "interpreted" if self._driver else "cold"
        counts = self.tally.read()
        return TraceRow(
            function=self.trace.name,
            signature=self.signature,
            state="fallback" if self.fallback else state,
            calls=counts["compiled"] + counts["cold"] + counts["fallbacks"],
            kernels=len(self.program.kernels) if self.program else 0,
            compile_seconds=self.compile_seconds,
            retraced_because=self.retraced_because,
            reasons=tuple(_summary(note) for note in (*self.notes, *list(self.remarks.values()))),
        )


def notes_of(trace: Trace) -> list[Note]:
    """The trace's breaks, with a fallback if all that it does is lead up to an exception."""
    notes, last = list(trace.breaks), trace.body[-1]
    only_exits = (
        last.op is Op.EXIT
        and last.snapshot.resume is None
        and all(node.op not in (Op.IF, Op.BLOCK, Op.LOOP, Op.KERNEL) for node in trace.body)
    )
    if only_exits and notes and last.attrs.get("expected"):
        notes[-1] = dataclasses.replace(notes[-1], is_fallback=True)
    elif only_exits and not any(note.is_fallback for note in notes):
        notes.append(Note(Reason.RAISES, last.attrs["why"], last.where, is_fallback=True))
    return notes


def _summary(note: Note) -> str:
    where = note.where
    return f"{where.place}: {note.cause}" if where else note.cause


def _cold_run(entry: Callable[[], Any]) -> Run:
    return lambda args, kwargs: entry().guard(args, kwargs)


def _prologue(condition: Callable[[], bool] | None, names: dict[str, Any]) -> str:
    """Source that counts a compiled call, unless the error state rules it out."""
    if condition is None:
        return "count()"
    names["allowed"] = condition
    return "if not allowed(): return UNQUIET\ncount()"
