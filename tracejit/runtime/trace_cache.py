"""The traces of one function: making, compiling, replacing and dropping them.

The compiler is imported when the first call needs it, so that `import tracejit` and
eager mode stay light.
"""

from __future__ import annotations

import functools
import itertools
import logging
import sys
import time
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, cast

from tracejit.backend import resources
from tracejit.ir.originals import np, replaced_builtin
from tracejit.locks import RLock
from tracejit.reasons import Note, Reason, TraceError, Unavailable
from tracejit.runtime import counters, policy
from tracejit.runtime.budget import Budget
from tracejit.runtime.jitted import function_for
from tracejit.runtime.options import Options
from tracejit.runtime.signal_relay import SignalRelay
from tracejit.runtime.signals import MISS, Arguments, Keywords
from tracejit.runtime.states import TraceState

if TYPE_CHECKING:
    from tracejit.runtime.cached_trace import CachedTrace
    from tracejit.runtime.dispatcher import Dispatcher
    from tracejit.runtime.regions.watch import Regions
    from tracejit.runtime.tracing import Tracing

logger = logging.getLogger("tracejit")

_tick = itertools.count().__next__


class _NoTrace:
    """Stands for the current trace while there is none."""

    successor = None

    def __init__(self) -> None:
        self.run = lambda args, kwargs: MISS


NO_TRACE: Any = _NoTrace()


def _name_of(target: Any) -> str:
    if isinstance(target, functools.partial):
        return _name_of(target.func)
    return str(getattr(target, "__qualname__", type(target).__qualname__))


class TraceCache:
    """What a `Dispatcher` chooses from. Only changes to it take the lock."""

    def __init__(
        self,
        target: Callable[..., Any],
        options: Options,
        budget: Budget | None = None,
        regions: Regions | None = None,
    ) -> None:
        """With `regions`, this serves one of those, and `target` only hands calls back."""
        self.target, self.options, self.name = target, options, _name_of(target)
        #: A loop or a helper that is compiled apart draws on its owner's.
        self.budget = budget.share() if budget else Budget(options)
        #: The most recently used trace, which the wrapper tries first.
        self.current: CachedTrace = NO_TRACE
        #: Oldest first. The tuple is replaced and never changed, so that readers need no lock.
        self.traces: tuple[CachedTrace, ...] = ()
        counts = counters.RegionCounts(not regions.is_lasting) if regions else None
        self._counts = counters.register(self, counts or counters.FunctionCounts())
        self.count_eager = self._counts.eager_mode.increment
        self.count_untraced = self._counts.untraced.increment
        self._lock = RLock()
        self._tracing: Tracing | None = None
        #: For the policy: traces replaced, misses left untraced in a row, and traces made.
        self._replacements = self._skipped = self._traced = 0
        #: Why the last trace was dropped, for the one that replaces it.
        self._replacing_because = ""
        #: Whether the log has been told that there is no memory even to trace.
        self._has_logged_no_memory = False
        #: Whether the function has been seen to use `ndarray.resize` with its reference check.
        self.counts_references = False
        self.is_region, self._regions = regions is not None, regions
        #: A region is traced only when its spot allows that, and until a trace has been judged.
        self.may_trace = True
        #: For a region: tells its spot that the object compiler may do better than its new trace.
        self.give_way: Callable[[Any], None] = lambda objection: None
        #: Whether the latest exit left the call to be made again, or only ended a learning run.
        self.exits_afresh = self.has_paused = False

    @classmethod
    def jit(
        cls,
        target: Callable[..., Any],
        options: Options,
        budget: Budget | None = None,
        regions: Regions | None = None,
    ) -> Any:
        """A jitted function with an empty trace cache."""
        return function_for(cast("Dispatcher", cls(target, options, budget, regions)))

    @classmethod
    def jit_region(
        cls, target: Callable[..., Any], regions: Regions, budget: Budget | None = None
    ) -> Any:
        """The same for a loop or a callee that is compiled alone."""
        return cls.jit(target, regions.options, budget, regions)

    @property
    def lock(self) -> RLock:
        return self._lock

    @property
    def tracing(self) -> Tracing:
        if self._tracing is None:
            # An import that runs out of memory can fail in any way, or crash.
            if "tracejit.runtime.tracing" not in sys.modules:
                resources.require_room(24 * resources.MIB, "tracing")
            from tracejit.runtime.tracing import Tracing

            with self._lock:
                if self._tracing is None:
                    self._tracing = Tracing(
                        self.target, self.name, self.options, self.jit, self.budget, self.regions
                    )
        return self._tracing

    @property
    def regions(self) -> Regions:
        """The loops and callees that are compiled alone, where no trace serves a whole call."""
        if self._regions is None:
            from tracejit.runtime.regions.calls import regions_of

            jit = functools.partial(self.jit_region, budget=(budget := self.budget.for_region()))
            with self._lock:
                self._regions = self._regions or regions_of(
                    self.target, self.options, jit, budget, self._counts
                )
        return self._regions

    @property
    def has_compiled(self) -> bool:
        return any(entry.has_driver for entry in self.traces)

    def runs(self) -> int:
        return sum(entry.counts.runs.total() for entry in self.traces)

    def _use(self, entry: CachedTrace) -> None:
        entry.last_used, self.current = _tick(), entry
        if entry not in self.traces:  # The call itself, or another thread, dropped it.
            self.current = NO_TRACE

    def _matching(self, args: Arguments, kwargs: Keywords) -> CachedTrace | None:
        return next((entry for entry in self.traces if entry.accepts(args, kwargs)), None)

    def _raise_if_strict(self, *notes: Note) -> None:
        """Under `strict`, raise for the first note that is not the user's own exception."""
        for note in notes if self.options.strict else ():
            if note.reason is not Reason.RAISES:
                raise TraceError(str(note))

    # Making traces

    def _lacks_builtin(self) -> bool:
        """True if a builtin such as `max` has been replaced, so the compiler must not run."""
        if not self.options.has_plain_function or (name := replaced_builtin()) is None:
            return False
        note = Note(Reason.REPLACED_BUILTIN, name, is_fallback=True)
        self._raise_if_strict(note)
        logger.info("%s", note)
        return True

    def _affords_tracing(self, args: Arguments, kwargs: Keywords) -> bool:
        if self.budget.allowance_for_tracing() or self._may_load():
            return True
        self._go_without(self.traces[-1:], args, kwargs)
        return False

    def _may_load(self) -> bool:
        """Loading needs no budget, but is tried only until the disk cache first lacks a trace."""
        return self.options.cache and (self._tracing is None or self._tracing.expects_stored)

    def _affords(self, entry: CachedTrace, args: Arguments, kwargs: Keywords) -> bool:
        if entry.state is not TraceState.COLD or self.budget.affords_compiling(entry.price):
            return True
        self._go_without([entry], args, kwargs)
        return False

    def _go_without(self, told: Sequence[CachedTrace], args: Arguments, kwargs: Keywords) -> None:
        """Account for a call that runs in Python because the budget is spent."""
        self.budget.earn_by_call(args, kwargs)
        for entry in told:
            if Reason.RETRACES not in entry.remarks:
                detail = "its budget for compiling is spent"
                entry.remark(Note(Reason.RETRACES, detail, entry.location, is_fallback=True))

    def _is_backing_off(self) -> bool:
        """Back off from a function whose traces are not reused, or keep failing."""
        failures = sum(
            x.fallback is not None and x.fallback.reason is not Reason.RAISES for x in self.traces
        )
        self._skipped += 1
        if self._skipped > policy.misses_to_skip(self._traced, failures):
            self._skipped = 0
        elif self.options.strict and policy.retraces_too_often(self._traced):
            detail = f"{self._traced} traces so far"
            self._raise_if_strict(Note(Reason.RETRACES, detail, self.tracing.location, True))
        return self._skipped > 0 and policy.may_decline(self.options)

    def _add_if_possible(self, args: Arguments, kwargs: Keywords) -> CachedTrace | None:
        if not self.options.has_plain_function:
            return self._add(args, kwargs)
        try:
            return self._add(args, kwargs)
        except RecursionError:  # The plain function may need less of the stack.
            pass
        except Unavailable as error:
            self._raise_if_strict(note := Note(error.reason, error.detail, is_fallback=True))
            if not self._has_logged_no_memory:
                self._has_logged_no_memory = True
                logger.info("%s", note)
        return None

    def _add(self, args: Arguments, kwargs: Keywords) -> CachedTrace | None:
        start, tracing = time.perf_counter(), self.tracing
        recent = sorted(self.traces, key=lambda entry: -entry.last_used)
        entry = tracing.new_entry(args, kwargs, self._replacing_because, recent)
        if entry is None:
            return None
        self._replacing_because, self._traced = "", self._traced + 1
        self._counts.follow(entry, entry.counts)
        self.counts_references |= any(x.reason is Reason.COUNTS_REFERENCES for x in entry.notes)
        evicted = recent[policy.MAX_TRACES - 1 :]
        self.traces = (*(other for other in self.traces if other not in evicted), entry)
        breaks = sum(not note.is_fallback for note in entry.notes)
        counts = {"traces": 1, "disk_traces": int(entry.stored is not None)}
        counts |= {"breaks": breaks, "evictions": len(evicted)}
        self.count_time(entry, start, **counts)
        return entry

    def count_time(self, entry: CachedTrace, start: float, **counts: int) -> None:
        """Count the time since `start` as compile time, along with some other counts."""
        seconds = time.perf_counter() - start
        entry.compile_seconds += seconds
        self._counts.add(compile_seconds=seconds, **counts)

    def _compile(self, entry: CachedTrace) -> None:
        with self._lock, SignalRelay():
            if entry.state is not TraceState.COLD:
                return
            start = time.perf_counter()
            try:
                observe = functools.partial(_observe, weakref.ref(self), weakref.ref(entry))
                entry.compile(observe, self.budget)
            except BaseException as error:
                if not isinstance(error, Exception) or isinstance(error, RecursionError):
                    self._drop(entry)  # Its trace may be half rewritten.
                if not isinstance(error, Exception):
                    raise
                entry.fall_back(self.tracing.fault(error))
            self.budget.conclude(is_compiled=entry.has_driver)
            kernels = entry.program.kernels if entry.program else []
            disk_hits = sum(kernel.from_disk for kernel in kernels)
            self.count_time(entry, start, kernels=len(kernels), disk_hits=disk_hits)

    def _drop(self, entry: CachedTrace) -> None:
        self.traces = tuple(other for other in self.traces if other is not entry)
        if self.current is entry:
            self.current = NO_TRACE

    # Learning from runs

    def learn(self, entry: CachedTrace | None, site: Any, value: Any, why: str) -> None:
        """Record the value that a run met at `site`, and replace `entry` if its type is new."""
        with self._lock:
            if self.tracing.profile.learn(site, value):
                self._replace(entry, why)

    def observe(self, entry: CachedTrace | None, site: Any, value: Any) -> None:
        """Record a value that a driver could not tell the type of."""
        why = "a run showed the type of a result"
        if entry is None or not policy.is_automatic(self.options):
            return self.learn(entry, site, value, why)
        with self._lock:
            entry.has_learnt |= self.tracing.profile.learn(site, value)
            entry.observations += 1
            size = value.size if type(value) is np.ndarray else 0
            if entry.has_learnt and policy.repays_retracing(entry.observations, size):
                self._replace(entry, why)

    def _replace(self, entry: CachedTrace | None, why: str) -> None:
        if entry is None or entry not in self.traces:
            return
        # A trace that serves is better than a replacement that cannot be paid for.
        if policy.may_replace(self._replacements) and entry.price <= self.budget.left:
            self._replacements, self._replacing_because = self._replacements + 1, why
            self.tracing.freed_slot = entry.slot
            self._drop(entry)

    def retrace(
        self, entry: CachedTrace, args: Arguments, kwargs: Keywords, why: str
    ) -> CachedTrace | None:
        """Replace `entry` by a new trace of this call, if the budget allows."""
        if not self.budget.allowance_for_tracing() or entry.price > self.budget.left:
            return None
        self._replacing_because, self.tracing.freed_slot = why, entry.slot
        self._drop(entry)
        return self._add(args, kwargs)

    def after_fork(self) -> None:
        self._lock = RLock()
        if self._regions is not None:
            self._regions.after_fork()
        for entry in self.traces:
            if entry.state is TraceState.COMPILING:
                self._drop(entry)  # A thread that this process lacks was compiling it.


def _observe(dispatcher: Any, entry: Any, site: Any, value: Any) -> None:
    if (owner := dispatcher()) is not None:
        owner.observe(entry(), site, value)
