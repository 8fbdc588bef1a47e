"""The trace cache of one function, and all that happens off the fast path.

The compiler is imported when the first call needs it, so that `import tracejit` and
eager mode stay light.
"""

from __future__ import annotations

import dataclasses
import functools
import itertools
import logging
import sys
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from tracejit import float_errors, forks
from tracejit.backend import resources
from tracejit.hidden_frames import calls_unseen
from tracejit.ir.ops import Op
from tracejit.ir.originals import np, replaced_builtin
from tracejit.reasons import Note, Reason, TraceError, Unavailable
from tracejit.runtime import counters, held_signals, policy, tracebacks
from tracejit.runtime.budget import Budget
from tracejit.runtime.eager import eager
from tracejit.runtime.jitted import function_for
from tracejit.runtime.options import Options
from tracejit.runtime.signal_relay import SignalRelay
from tracejit.runtime.signals import (
    COLD,
    ERROR_STATE,
    MISS,
    PLAIN,
    WATCHED,
    Arguments,
    Keywords,
    Signal,
)
from tracejit.runtime.states import TraceState
from tracejit.runtime.statistics import Stats

if TYPE_CHECKING:
    from tracejit.report.explanation import Explanation
    from tracejit.report.traced import Traced
    from tracejit.report.verification import Verification
    from tracejit.runtime.cached_trace import CachedTrace
    from tracejit.runtime.handover import Handover
    from tracejit.runtime.regions.watch import Regions
    from tracejit.runtime.tracing import Tracing

logger = logging.getLogger("tracejit")

#: The statistics of a function to which those of its regions add.
_tick = itertools.count().__next__


class _NoTrace:
    """Stands for the current trace while there is none."""

    successor = None

    def __init__(self) -> None:
        self.run = lambda args, kwargs: MISS


_NO_TRACE: Any = _NoTrace()


def _name_of(target: Any) -> str:
    if isinstance(target, functools.partial):
        return _name_of(target.func)
    return str(getattr(target, "__qualname__", type(target).__qualname__))


class Dispatcher:
    """Chooses the trace for each call of one function, and makes, compiles and replaces traces.

    Only changes to the cache take the lock. Jitted functions that cloudpickle has stored by value
    use the constructor, `current`, `count_eager`, `target`, `resolve`, `raised` and the six public
    methods, so those have to stay as they are.
    """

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
        self.current: CachedTrace = _NO_TRACE
        #: Oldest first. The tuple is replaced and never changed, so that readers need no lock.
        self.traces: tuple[CachedTrace, ...] = ()
        counts = counters.RegionCounts(not regions.is_lasting) if regions else None
        self._counts = counters.register(self, counts or counters.FunctionCounts())
        self.count_eager = self._counts.eager_mode.increment
        self.count_untraced = self._counts.untraced.increment
        self._lock = threading.RLock()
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
        #: Whether the latest exit left the whole call to be made again.
        self.exits_afresh = False

    def __reduce__(self) -> tuple[Any, ...]:
        return Dispatcher, (self.target, self.options)

    @property
    def lock(self) -> threading.RLock:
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
                        self.target, self.name, self.options, new_jitted, self.budget, self.regions
                    )
        return self._tracing

    @property
    def regions(self) -> Regions:
        """The loops and callees that are compiled alone, where no trace serves a whole call."""
        if self._regions is None:
            from tracejit.runtime.regions.calls import regions_of

            jit = functools.partial(new_region, budget=self.budget.for_region())
            with self._lock:
                self._regions = self._regions or regions_of(self.target, self.options, jit)
        return self._regions

    @property
    def has_compiled(self) -> bool:
        return any(entry.has_driver for entry in self.traces)

    def runs(self) -> int:
        return sum(entry.counts.runs.total() for entry in self.traces)

    def _ran_kernel(self, has_entered: bool) -> bool:
        """Whether a call that has entered a region, or not, counts as compiled."""
        regions = self.regions.dispatchers if has_entered else ()
        return any(entry.has_kernels for region in regions for entry in region.traces)

    # The methods of a jitted function

    def stats(self, *, reset: bool = False) -> Stats:
        """The function's counts and cached traces. `reset` then sets the counts to zero."""
        rows = tuple(entry.row() for entry in self.traces)
        counts = self._counts.read(reset)
        for region in self._regions.dispatchers if self._regions and not self.is_region else ():
            part = region.stats(reset=reset)
            rows += part.rows
            counts |= {x: counts.get(x, 0) + getattr(part, x) for x in counters.SHARED_WITH_OWNER}
        return Stats(**counts, rows=rows)

    def clear_cache(self) -> None:
        """Forget every trace. The counts and the disk cache stay."""
        with self._lock:
            self.traces, self.current, self._tracing = (), _NO_TRACE, None
            self._replacements = self._skipped = self._traced = 0
            self._replacing_because = ""
            self.budget.refill()
            self._regions = self._regions if self.is_region else None

    def compile(self, /, *args: Any, **kwargs: Any) -> None:
        """Compile for arguments like these, without running the function."""
        with self._lock, SignalRelay():
            self.budget.refill()
            entry = self._matching(args, kwargs) or self._add(args, kwargs)
            while entry is not None and entry.is_draft and entry.state is TraceState.COLD:
                entry = self.retrace(entry, args, kwargs, "")
            assert entry is not None
            self._use(entry)
            self._compile(entry)
            self._raise_if_strict(*entry.notes)

    def trace(self, /, *args: Any, **kwargs: Any) -> Traced:
        """The trace for these arguments. Nothing is run or cached."""
        from tracejit.report.traced import Traced
        from tracejit.runtime import misses

        with self._lock, SignalRelay():
            trace = self.tracing.preview(args, kwargs, prints=True)
        return Traced(trace, misses.signature(args, kwargs))

    def explain(self, /, *args: Any, **kwargs: Any) -> Explanation:
        """What becomes of each source line, and why. Nothing is run or cached."""
        from tracejit.runtime.inspection import explain

        with self._lock, SignalRelay():
            return explain(self.tracing, self.traces, args, kwargs)

    def verify(self, /, *args: Any, **kwargs: Any) -> Verification:
        """Run plain and compiled on copies of the arguments, and compare."""
        from tracejit.report.verification import verify

        def plain(*args: Any, **kwargs: Any) -> Any:
            with eager():  # The function may call other jitted functions.
                return self.target(*args, **kwargs)

        fresh = Dispatcher(self.target, dataclasses.replace(self.options, hot=0, strict=False))
        counters.unregister(fresh)
        return verify(plain, function_for(fresh), args, kwargs)

    # Calls

    @calls_unseen("run", "_on_miss", "_serve")
    def resolve(self, entry: CachedTrace, outcome: Any, args: Arguments, kwargs: Keywords) -> Any:
        """Go on with a call for which `entry` returned a `Signal`, not a result.

        Returns the result, `PLAIN`, or a handover for the caller to finish.
        """
        if outcome is MISS:
            # Signatures tend to alternate in a fixed order, so the last successor goes first.
            tried, likely = entry, entry.successor() if entry.successor else None
            if likely is not None and likely in self.traces:
                entry, outcome = likely, likely.run(args, kwargs)
            if outcome is MISS:
                for entry in self.traces:
                    if entry is not tried and (outcome := entry.run(args, kwargs)) is not MISS:
                        break
                else:
                    return self._on_miss(args, kwargs)
                if tried is not _NO_TRACE:
                    tried.successor = weakref.ref(entry)
            self._use(entry)
        if type(outcome) is not Signal:
            return outcome
        return self._serve(entry, outcome, args, kwargs)

    def _use(self, entry: CachedTrace) -> None:
        entry.last_used, self.current = _tick(), entry
        if entry not in self.traces:  # The call itself, or another thread, dropped it.
            self.current = _NO_TRACE

    def _matching(self, args: Arguments, kwargs: Keywords) -> CachedTrace | None:
        return next((entry for entry in self.traces if entry.accepts(args, kwargs)), None)

    @calls_unseen("_serve")
    def _on_miss(self, args: Arguments, kwargs: Keywords) -> Any:
        if self._lacks_builtin():
            self.count_untraced()
            return PLAIN
        with self._lock:
            entry = self._matching(args, kwargs)  # Another thread may have just made it.
            is_new = entry is None
            if is_new and not self.may_trace:
                entry = None
            elif is_new and self._affords_tracing(args, kwargs) and not self._is_backing_off():
                with SignalRelay():
                    entry = self._add_if_possible(args, kwargs)
            if entry is None:
                self.count_untraced()
                return self._watched(None, args, kwargs)
            self._use(entry)
        self._raise_if_strict(*entry.notes)
        self._counts.add(misses=int(is_new))
        return self._serve(entry, COLD, args, kwargs)

    @calls_unseen("run", "run_plainly", "_learn", "_serve_after_draft")
    def _serve(self, entry: CachedTrace, outcome: Any, args: Arguments, kwargs: Keywords) -> Any:
        if outcome is COLD and entry.is_draft and not entry.must_learn and entry.is_due():
            return self._serve_after_draft(entry, args, kwargs)
        if outcome is COLD and entry.must_learn and not self._lacks_builtin():
            outcome = self._learn(entry, args, kwargs)
        elif outcome is COLD:
            self._raise_if_strict(*entry.notes)
            if (is_due := entry.is_due()) and not self._affords(entry, args, kwargs):
                entry.count_plain()
                return self._watched(None, args, kwargs)
            if is_due and not self._lacks_builtin():
                self._compile(entry)
                self._raise_if_strict(*entry.notes)
            if self.is_region and entry.state not in (TraceState.COLD, TraceState.LEARNING):
                self.may_trace = False
            if entry.activate():
                outcome = entry.run(args, kwargs)
            if outcome is COLD or outcome is MISS:  # MISS: a thread changed what it guards.
                entry.count_plain()
                outcome = entry.run_plainly(args, kwargs)
                if outcome is PLAIN and entry.state is TraceState.FALLBACK:
                    entry.watch_again()
                    outcome = WATCHED
        if outcome is WATCHED:
            return self._watched(entry, args, kwargs)
        if outcome is ERROR_STATE:
            note = Note(Reason.ERROR_STATE, float_errors.describe(), entry.location, True)
            self._raise_if_strict(note)
            entry.remark(note)
            entry.counts.fallbacks.increment()
            outcome = entry.run_plainly(args, kwargs)
        if type(outcome) is Signal and outcome.detail is not None:
            handover = outcome.detail
            handover.entry = entry
            try:
                self._finish_watched(handover, args, kwargs)
                self._on_handover(entry, handover)
            except BaseException:
                held_signals.release()  # No frame will be resumed.
                raise
        return outcome

    @calls_unseen("_on_miss")
    def _serve_after_draft(self, draft: CachedTrace, args: Arguments, kwargs: Keywords) -> Any:
        """A draft is due to be compiled, so a new trace takes its place."""
        with self._lock:
            self.tracing.freed_slot, self.may_trace = draft.slot, True
            self._drop(draft)
        return self._on_miss(args, kwargs)

    @calls_unseen("evaluator")
    def _learn(self, entry: CachedTrace, args: Arguments, kwargs: Keywords) -> Any:
        """Serve a call by a learning run. See `learning.py`."""
        from tracejit.runtime.learning import LearningRun

        run = LearningRun(self.tracing, entry, self.is_region, (*args, *kwargs.values()))
        before = self.regions.compiled_runs()
        try:
            with self._lock, SignalRelay():
                evaluator = run.evaluator()
            outcome = evaluator(args, kwargs)
        finally:
            entry.end_learning()
        has_entered = self.regions.compiled_runs() != before

        def conclude(has_entered_later: bool) -> None:
            self._counts.add(
                by_regions=int(self._ran_kernel(has_entered and not has_entered_later))
            )
            entry.has_run_in_parts = self._ran_kernel(has_entered or has_entered_later)
            with self._lock:
                if run.conclude(has_entered or has_entered_later):
                    self._replace(entry, "a run showed the type of a result")
                elif entry.fallback:
                    self.budget.conclude(is_compiled=False)

        if type(outcome) is Signal and outcome.detail is not None and not self.is_region:
            outcome.detail.then = conclude
        else:
            conclude(False)
        if outcome is MISS:  # A thread changed what it guards.
            entry.count_plain()
        return PLAIN if outcome is MISS else outcome

    def _watched(self, entry: CachedTrace | None, args: Arguments, kwargs: Keywords) -> Signal:
        """Leave a call to CPython, watched if that may lead to compiled code."""
        if self.is_region or self.counts_references or not policy.may_decline(self.options):
            return PLAIN
        from tracejit.runtime.regions import calls

        function = calls.watched_target(self.regions, self.target)
        if entry is not None and function is self.target:
            entry.stop_watching(None)
        elif entry is not None and entry.probation.has_failed(self.regions):
            entry.stop_watching(policy.rest_length(2 * entry.probation.failures))
        elif function is not self.target:
            rest = functools.partial(function, *args, **kwargs)
            then = functools.partial(self._count_rescue, entry)
            return Signal("WATCHED", calls.WatchedCall(self.regions, rest, then))
        return PLAIN

    def _count_rescue(self, entry: CachedTrace | None, has_entered: bool) -> None:
        if self._ran_kernel(has_entered):
            self._counts.add(by_regions=1, rescued=1)
            if entry is not None:
                entry.has_run_in_parts = True

    def _finish_watched(self, handover: Handover, args: Arguments, kwargs: Keywords) -> None:
        """Have CPython watch the rest of a call that has exited."""
        from tracejit.runtime.regions import calls

        self.exits_afresh, rest = handover.starts_afresh, handover.finish
        if self.is_region or not self.options.has_plain_function:
            handover.finish = rest or functools.partial(self.target, *args, **kwargs)
            return
        if rest is None:
            self.regions.keeps_place |= handover.node.op is Op.CHECK
            function = calls.watched_target(self.regions, self.target)
            rest = functools.partial(function, *args, **kwargs)
        conclude, handover.then = handover.then, None

        def then(has_entered: bool) -> None:
            self._counts.add(by_regions=int(self._ran_kernel(has_entered)))
            if conclude is not None:
                conclude(has_entered)

        handover.finish = calls.WatchedCall(self.regions, rest, then).finish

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
            self.current = _NO_TRACE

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

    def _on_handover(self, entry: CachedTrace, handover: Handover) -> None:
        node = handover.node
        if node.op is Op.GUARD and node.pauses:
            return
        entry.counts.exits.increment()
        if handover.subject is not None:
            (site, value), handover.subject = handover.subject, None
            self.learn(entry, site, value, f"a run found another type at {handover.place}")
        elif node.site is not None and node.site not in self.tracing.profile.loose:
            with self._lock:
                self.tracing.profile.loose.add(node.site)
                self._replace(entry, f"a run broke an assumption at {handover.place}")
        entry.exited(handover)

    def raised(self, handover: Handover, error: BaseException) -> None:
        """CPython, finishing a call, met an exception of the user's own."""
        handover.finish = None  # It may be in a reference cycle with the exception.
        if self.options.strict:
            handover.entry.forgive_exit()
        tracebacks.hide_machinery(error)

    def after_fork(self) -> None:
        self._lock = threading.RLock()
        for entry in self.traces:
            if entry.state is TraceState.COMPILING:
                self._drop(entry)  # A thread that this process lacks was compiling it.


def new_jitted(target: Callable[..., Any], options: Options, budget: Budget | None = None) -> Any:
    """A jitted function with an empty trace cache."""
    return function_for(Dispatcher(target, options, budget))


def new_region(target: Callable[..., Any], regions: Regions, budget: Budget | None = None) -> Any:
    """The jitted function of a loop or a callee that is compiled alone."""
    return function_for(Dispatcher(target, regions.options, budget, regions))


def _observe(dispatcher: Any, entry: Any, site: Any, value: Any) -> None:
    if (owner := dispatcher()) is not None:
        owner.observe(entry(), site, value)


def stats(*, reset: bool = False) -> Stats:
    """The counts of every jitted function so far. `reset` then sets them to zero."""
    rows = tuple(entry.row() for owner in counters.owners() for entry in owner.traces)
    return Stats(**counters.read_all(reset), rows=rows)


def _after_fork() -> None:
    for dispatcher in counters.owners():
        dispatcher.after_fork()


forks.register_at_fork(after_in_child=_after_fork)
