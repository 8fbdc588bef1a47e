"""One entry of a function's trace cache. `states.py` has the states that it goes through."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import logging
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tracejit import float_errors
from tracejit.analysis.costs import is_heavy
from tracejit.hidden_frames import calls_unseen, is_ours
from tracejit.ir.kernels import always_runs_kernel
from tracejit.ir.nodes import Location, Node, Trace, walk
from tracejit.ir.ops import Op
from tracejit.ir.python.prologue import DriverPrologue, Gate
from tracejit.passes.gain import refuse_longer_loops
from tracejit.reasons import Note, Reason
from tracejit.runtime import driver, policy
from tracejit.runtime.budget import Budget
from tracejit.runtime.counters import TraceCounts
from tracejit.runtime.eager import flag_from_environment
from tracejit.runtime.handover import Handover
from tracejit.runtime.options import Options
from tracejit.runtime.policy import ExitVerdict
from tracejit.runtime.regions.calls import Probation
from tracejit.runtime.regions.watch import Regions
from tracejit.runtime.signal_relay import SignalRelay
from tracejit.runtime.signals import (
    COLD,
    ERROR_STATE,
    MISS,
    PLAIN,
    WATCHED,
    Arguments,
    Keywords,
    Run,
    Signal,
)
from tracejit.runtime.states import TRANSITIONS, TraceEvent, TraceState
from tracejit.runtime.statistics import TraceRow

if TYPE_CHECKING:
    from tracejit.runtime.learning import Fuel
    from tracejit.runtime.program import Program
    from tracejit.runtime.stored.archive import DiskSlot, Stored

logger = logging.getLogger("tracejit")


@dataclasses.dataclass
class _ExitHistory:
    #: The exits since the last verdict, and the total of compiled calls at that verdict.
    count: int = 0
    calls_before: int = 0
    rests_in_a_row: int = 0
    logged: set[Node] = dataclasses.field(default_factory=set)


class CachedTrace:
    """A trace, what it has been compiled to, and its counts.

    A call only ever reads `run`, which tests the guard and then does what the state calls for:

    | State                   | After the guard, `run`...                                      |
    | COLD, LEARNING,         | returns `COLD`, and so leaves the call to the dispatcher       |
    | COMPILING, READY        |                                                                |
    | ACTIVE                  | is the driver                                                  |
    | RESTING                 | returns `PLAIN` or `WATCHED` for some calls, and then `COLD`   |
    | FALLBACK                | returns one of those, or `COLD` if calls may not be declined   |
    """

    def __init__(
        self,
        trace: Trace,
        options: Options,
        signature: str,
        location: Location,
        regions: Regions,
        stored: Stored | None = None,
    ) -> None:
        self.trace, self.options, self._regions = trace, options, regions
        self.state = TraceState.COLD
        self.run: Run = _lazy_guard(weakref.ref(self))
        self.can_return = any(node.op is Op.RETURN for node in walk(trace.body))
        #: Serves the calls that compiled code does not. It is made before passes rewrite the trace.
        self.run_plainly: Run = lambda args, kwargs: PLAIN
        if not options.has_plain_function:
            self.run_plainly = (
                _evaluator(trace, regions) if stored is None else _lazy_evaluator(weakref.ref(self))
            )

        # What compiling makes.
        self.program: Program | None = None
        self._driver: Run | None = None
        #: The trace's place in the disk cache, and what was found there.
        self.slot: DiskSlot | None = None
        self.stored = stored

        # What the dispatcher and the policy go by.
        self.counts, self.last_used = TraceCounts(), 0
        #: The trace that served when this one last missed.
        self.successor: weakref.ref[CachedTrace] | None = None
        #: True if this replaces a trace whose run revealed a type or broke an assumption.
        self.is_replacement = False
        #: The work of compiling it: an estimate until that is done, and 0 until it is loaded.
        self.price = 0
        self._is_heavy, self._exits = is_heavy(trace.body), _ExitHistory()

        #: True if its first call is to be a learning run.
        self.must_learn = False
        #: The values of unknown type that its driver has reported, and whether any was news.
        self.observations, self.has_learnt = 0, False
        self.probation = Probation()
        #: Whether the next call that reaches the dispatcher is offered to the object compiler.
        self.may_give_way, self.keeps_overflowing = True, False
        #: True while its calls fall back and run watched.
        self.is_watched = False

        # What the user is told.
        self.signature, self.location = signature, location
        self.retraced_because, self.compile_seconds = "", 0.0
        #: The graph breaks and the fallback that tracing or compiling led to.
        self.notes = notes_of(trace) if options.has_plain_function else list(trace.breaks)
        #: Whether a call that fell back has run a loop or a callee that was compiled by itself.
        self.has_run_in_parts = False
        #: Why some calls ran in Python although the trace is compiled.
        self.remarks: dict[Reason, Note] = {}
        if self.fallback:
            self._leave_to_python()

    @functools.cached_property
    def guard(self) -> Run:
        """The entry guard alone, as a function that returns `COLD` or `MISS`. Made on demand."""
        return driver.guard_of(self.trace, DriverPrologue(outcome=COLD))

    def accepts(self, args: Arguments, kwargs: Keywords) -> bool:
        return self.guard(args, kwargs) is not MISS

    @property
    def fallback(self) -> Note | None:
        return next((note for note in self.notes if note.is_fallback), None)

    @property
    def is_draft(self) -> bool:
        """Whether it came from disk uncompiled. The passes need a trace fresh from the tracer."""
        return self.stored is not None and self.stored.is_draft

    @property
    def has_kernels(self) -> bool:
        return self.program is not None and bool(self.program.kernels)

    @property
    def has_driver(self) -> bool:
        return self._driver is not None

    def _on(self, event: TraceEvent, run: Run | None = None) -> bool:
        """Follow `TRANSITIONS`, and install the new state's `run`. False if the event is stale."""
        while (after := TRANSITIONS.get((before := self.state, event))) is not None:
            # No lock is needed: CPython switches threads only at calls and backward jumps.
            if self.state is before:
                self.state, self.run = after, self.run if run is None else run
                return True
        return False

    # Learning

    def begin_learning(self, observe: driver.Observer, fuel: Fuel) -> Run:
        """The evaluator for a learning run. Other calls stay in Python until `end_learning`."""
        self.must_learn = False
        self._on(TraceEvent.LEARN)
        prologue = self._prologue(float_errors.are_quiet)
        prologue = prologue._replace(count_call=self.counts.cold.increment)
        with fuel.metering(self.trace):
            return driver.driver_of(self.trace, prologue, observe, self._regions, {})

    def end_learning(self) -> None:
        self._on(TraceEvent.LEARNT)

    # Compiling

    def is_due(self) -> bool:
        """Whether this call should compile the trace, or wait for the thread that is doing so."""
        if self.state not in (TraceState.COLD, TraceState.COMPILING):
            return False
        is_on_disk = self.slot is not None and self.slot.was_compiled
        return policy.is_hot(
            self.options,
            self.counts.cold.total(),
            can_return=self.can_return,
            is_replacement=self.is_replacement,
            is_heavy=self._is_heavy,
            is_cheap_to_compile=is_on_disk or flag_from_environment("TRACEJIT_INTERPRET"),
        )

    def compile(self, observe: driver.Observer, budget: Budget) -> None:
        """Take a cold trace to READY, or to FALLBACK if compiled code would gain nothing."""
        self._on(TraceEvent.COMPILE)
        if flag_from_environment("TRACEJIT_INTERPRET"):
            prologue = self._prologue(float_errors.are_quiet)
            self._driver = driver.interpreter_of(self.trace, prologue, observe, self._regions)
        elif self.stored is not None and self.stored.program is not None:
            self._load_program(self.stored.program, observe)
            self.price = self.stored.price
        else:
            self._compile_program(observe, budget)
        self._on(TraceEvent.COMPILED)

    def _compile_program(self, observe: driver.Observer, budget: Budget) -> None:
        from tracejit.runtime.program import Program

        slot, before = self.slot, budget.spent
        if slot is not None and not self.options.has_plain_function:
            slot.keep_original(self.trace)
        try:
            program = Program(self.trace, self.options, budget, only_if_it_gains=True)
            if not (no_gain := program.no_gain(self.options)):
                budget.spend(program.work_of_loading)
        finally:
            self.price = budget.spent - before
            if slot is not None:
                slot.cost.spent += self.price
        if no_gain:
            return self.fall_back(no_gain)
        if policy.is_automatic(self.options):
            refuse_longer_loops(self.trace.body)
            vars(self).pop("guard", None)
        self._load_program(program, observe)
        if slot is not None:
            slot.save(program, self.price)

    def _load_program(self, program: Program, observe: driver.Observer) -> None:
        kernels, prologue = program.load(), self._prologue(program.condition)
        self.counts.always_runs_kernel = always_runs_kernel(self.trace.body)
        if kernels and not self.counts.always_runs_kernel:
            prologue = prologue._replace(count_first_kernel=self.counts.compiled.increment)
        test = None
        if kernels:
            from tracejit.backend import array_test

            test = array_test.load(self.options.cache)
        run = driver.driver_of(
            self.trace, prologue, observe, self._regions, kernels, test, program.bytecode
        )
        self.program, self._driver = program, run

    def _prologue(self, error_state_fits: Callable[[], bool] | None) -> DriverPrologue:
        gates = [Gate(error_state_fits, ERROR_STATE)] if error_state_fits else []
        return DriverPrologue(tuple(gates), self.counts.runs.increment)

    def activate(self) -> bool:
        """Note that a call has reached the dispatcher. True if `run` may now serve it."""
        if (run := self._driver) is not None:
            self._on(TraceEvent.CALLED, run)
        return self.state is TraceState.ACTIVE

    # Leaving calls to Python

    def fall_back(self, note: Note) -> None:
        logger.info("%s", note)
        self.notes.append(note)
        vars(self).pop("guard", None)  # It may have been narrowed to the calls that gain nothing.
        self._leave_to_python()
        self.program = self._driver = None
        if self.slot is not None:
            self.slot.cost.wasted = self.slot.cost.spent
            with SignalRelay():
                self.slot.save_verdict(self.trace, self.notes)

    def _leave_to_python(self) -> None:
        self._on(TraceEvent.GIVE_UP, _lazy_guard(weakref.ref(self)))
        if policy.may_decline(self.options):  # Otherwise the dispatcher has to see each call.
            self.run, self.is_watched = self._declining(WATCHED), True

    def stop_watching(self, calls: int | None) -> None:
        """Have so many of the calls that fall back run unwatched, or all of them."""
        if self.state is TraceState.FALLBACK:
            self.run = self._declining(PLAIN, *([] if calls is None else [_open_for(calls)]))
            self.is_watched = False

    def watch_again(self) -> None:
        if self.state is TraceState.FALLBACK and self.probation.failures:
            self._leave_to_python()

    def _declining(self, outcome: Signal, *gates: Gate) -> Run:
        prologue = DriverPrologue(gates, self.counts.fallbacks.increment, outcome)
        return driver.guard_of(self.trace, prologue)

    def count_plain(self) -> None:
        is_fallback = self.state is TraceState.FALLBACK
        (self.counts.fallbacks if is_fallback else self.counts.cold).increment()

    def exited(self, handover: Handover) -> None:
        """Count an exit, and rest the trace if its exits cost more than it saves."""
        exits, node = self._exits, handover.node
        if node not in exits.logged:
            exits.logged.add(node)
            logger.info("%s exits at %s: %s.", self.trace.name, handover.place, handover.why)
        exits.count += 1
        if exits.count < policy.EXITS_PER_VERDICT:
            # Each call so far has overflowed, and the object compiler has had to finish one.
            is_certain = handover.is_overflow and exits.count == self.counts.runs.total() > 1
            tier = self._regions.used_object_tier if is_certain else None
            if tier is not None and any(target.runs for target in tier.targets):
                self._give_way()
            return
        total = self.counts.runs.total()
        calls = total - exits.calls_before
        verdict = policy.judge_exits(exits.count, calls, self._is_heavy, handover.starts_afresh)
        exits.count, exits.calls_before = 0, total
        if verdict is ExitVerdict.RARE:
            exits.rests_in_a_row = 0
        elif verdict is ExitVerdict.WASTEFUL:
            self._rest(Note(Reason.EXITS, handover.why, node.where, is_fallback=True))
        elif not node.expected:
            self.remark(Note(Reason.EXITS, handover.why, node.where))
        if verdict is not ExitVerdict.RARE and handover.is_overflow and self._is_heavy:
            self._give_way()

    def _give_way(self) -> None:
        """Have the next call offered to the object compiler, which has wider integers."""
        self.may_give_way = self.keeps_overflowing = True
        if self.state is TraceState.ACTIVE:  # A rest of no calls, so the dispatcher sees one.
            self._on(TraceEvent.EXITS_TOO_OFTEN, self.guard)

    def _rest(self, note: Note) -> None:
        self.remark(note)
        if self.options.strict:
            self.notes.append(note)  # Too late for this call: `strict` refuses the next.
            self._leave_to_python()
        else:
            gate = _open_for(policy.rest_length(self._exits.rests_in_a_row))
            run = self._declining(WATCHED if self._is_heavy else PLAIN, gate)
            if self._on(TraceEvent.EXITS_TOO_OFTEN, run):
                self._exits.rests_in_a_row += 1

    def forgive_exit(self) -> None:
        """Do not hold an exit against the trace, since it led to the user's own exception."""
        self._exits.count = max(self._exits.count - 1, 0)

    # Reporting

    def remark(self, note: Note) -> None:
        """Keep the latest note of each reason, and log the first."""
        if note.reason not in self.remarks:
            logger.info("%s", note)
        self.remarks[note.reason] = note

    def row(self) -> TraceRow:
        state = "compiled" if self.program else "interpreted" if self._driver else "cold"
        if self.program and not self.has_kernels:
            state = "no kernel"
        if self.state is TraceState.FALLBACK:
            state = "in parts" if self.has_run_in_parts else "fallback"
        counts = self.counts.read()
        return TraceRow(
            function=self.trace.name,
            signature=self.signature,
            state=state,
            calls=counts["runs"] + counts["cold"] + counts["fallbacks"],
            kernels=len(self.program.kernels) if self.program else 0,
            compile_seconds=self.compile_seconds,
            retraced_because=self.retraced_because,
            reasons=tuple(_summary(note) for note in (*self.notes, *list(self.remarks.values()))),
        )


def notes_of(trace: Trace) -> list[Note]:
    """A trace's graph breaks, with a fallback if the trace does nothing but lead up to an exit."""
    notes, last = list(trace.breaks), trace.body[-1]
    only_exits = (
        last.op is Op.EXIT
        and last.snapshot.resume is None
        and all(not node.op.is_control_flow and node.op is not Op.KERNEL for node in trace.body)
    )
    if only_exits and notes and last.expected:
        notes[-1] = dataclasses.replace(notes[-1], is_fallback=True)
    elif only_exits and not any(note.is_fallback for note in notes):
        notes.append(Note(Reason.RAISES, last.why, last.where, is_fallback=True))
    return notes


def _summary(note: Note) -> str:
    where = note.where
    return f"{where.place}: {note.cause}" if where and not is_ours(where.file) else note.cause


def _lazy_guard(entry: Callable[[], Any]) -> Run:
    return lambda args, kwargs: entry().guard(args, kwargs)


def _evaluator(trace: Trace, regions: Regions) -> Run:
    return driver.driver_of(trace, DriverPrologue(), lambda *_: None, regions, {})


def _lazy_evaluator(entry: Callable[[], Any]) -> Run:
    """For a gradient from disk. It is needed only after a floating-point error."""

    @calls_unseen("run_plainly")
    def run(args: Arguments, kwargs: Keywords) -> Any:
        with SignalRelay():
            owner = entry()
            owner.run_plainly = _evaluator(owner.slot.original(owner.stored), owner._regions)
        return owner.run_plainly(args, kwargs)

    return run


def _open_for(calls: int) -> Gate:
    """A gate that lets so many calls through, and sends later ones to the dispatcher."""
    return Gate(functools.partial(next, itertools.repeat(True, calls), False), COLD)
