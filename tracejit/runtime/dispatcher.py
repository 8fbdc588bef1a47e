"""Serving the calls of one function that its current trace does not simply finish."""

from __future__ import annotations

import dataclasses
import functools
import weakref
from typing import TYPE_CHECKING, Any

from tracejit import float_errors
from tracejit.hidden_frames import calls_unseen
from tracejit.ir.ops import Op
from tracejit.platforms import forks
from tracejit.reasons import Note, Reason
from tracejit.runtime import counters, held_signals, policy, tracebacks
from tracejit.runtime.eager import eager
from tracejit.runtime.jitted import function_for
from tracejit.runtime.object_offers import ObjectOffers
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
from tracejit.runtime.trace_cache import NO_TRACE

if TYPE_CHECKING:
    from tracejit.report.explanation import Explanation
    from tracejit.report.traced import Traced
    from tracejit.report.verification import Verification
    from tracejit.runtime.cached_trace import CachedTrace
    from tracejit.runtime.handover import Handover


class Dispatcher(ObjectOffers):
    """Chooses what runs each call: a trace, a learning run, the object compiler, or CPython.

    Jitted functions that cloudpickle has stored by value use the constructor, `current`,
    `count_eager`, `target`, `resolve`, `raised` and the six public methods, so those have to stay.
    """

    def __reduce__(self) -> tuple[Any, ...]:
        return Dispatcher, (self.target, self.options)

    def _ran_kernel(self, has_entered: bool) -> bool:
        """Whether a call that has entered a region, or not, counts as compiled."""
        regions = self.regions.dispatchers if has_entered else ()
        has_kernels = any(entry.has_kernels for region in regions for entry in region.traces)
        return has_kernels or (has_entered and self.regions.object_runs > 0)

    # The methods of a jitted function

    def stats(self, *, reset: bool = False) -> Stats:
        """The function's counts and cached traces. `reset` then sets the counts to zero."""
        rows = tuple(entry.row() for entry in self.traces)
        rows += self._regions.object_rows() if self._regions and not self.is_region else ()
        counts = self._counts.read(reset)
        for region in self._regions.dispatchers if self._regions and not self.is_region else ():
            part = region.stats(reset=reset)
            rows += part.rows
            counts |= {x: counts.get(x, 0) + getattr(part, x) for x in counters.SHARED_WITH_OWNER}
        return Stats(**counts, rows=rows)

    def clear_cache(self) -> None:
        """Forget every trace. The counts and the disk cache stay."""
        with self._lock:
            self.traces, self.current, self._tracing = (), NO_TRACE, None
            self._replacements = self._skipped = self._traced = 0
            self._replacing_because, self._object_calls = "", None
            self.budget.refill()
            self._regions = self._regions if self.is_region else None

    def compile(self, /, *args: Any, **kwargs: Any) -> None:
        """Compile for arguments like these, without running the function."""
        with self._lock, SignalRelay():
            self.budget.refill()
            if self._offer_first(args, kwargs):
                return
            entry = self._matching(args, kwargs) or self._add(args, kwargs)
            while entry is not None and entry.is_draft and entry.state is TraceState.COLD:
                entry = self.retrace(entry, args, kwargs, "")
            assert entry is not None
            self._use(entry)
            if not self._offer_trace(entry, args, kwargs):
                self._compile(entry)
                if not self._offer_trace(entry, args, kwargs, is_asked=True):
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
            return explain(self, args, kwargs)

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
    def resolve(self, entry: Any, outcome: Any, args: Arguments, kwargs: Keywords) -> Any:
        """Go on with a call for which a trace, or `ObjectCalls`, returned a `Signal`.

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
                if tried is not NO_TRACE:
                    tried.successor = weakref.ref(entry)
            self._use(entry)
        if type(outcome) is not Signal or entry is self._object_calls:
            return outcome
        return self._serve(entry, outcome, args, kwargs)

    @calls_unseen("_serve")
    def _on_miss(self, args: Arguments, kwargs: Keywords) -> Any:
        if self._lacks_builtin():
            self.count_untraced()
            return PLAIN
        with self._lock:
            entry = self._matching(args, kwargs)  # Another thread may have just made it.
            if entry is None and self._offer_first(args, kwargs):
                return self._by_objects(args, kwargs)
            is_new = entry is None
            if is_new and not self.may_trace:
                entry = None
            elif is_new and self._affords_tracing(args, kwargs) and not self._is_backing_off():
                with SignalRelay():
                    entry = self._add_if_possible(args, kwargs)
            if entry is None:
                if self._offer_fallback(None, args, kwargs):
                    return self._by_objects(args, kwargs)
                self.count_untraced()
                return self._watched(None, args, kwargs)
            self._use(entry)
            if self._offer_trace(entry, args, kwargs):
                self._counts.add(misses=int(is_new))
                return self._by_objects(args, kwargs)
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
                self._offer_region(entry)
            if self._offer_trace(entry, args, kwargs):
                return self._by_objects(args, kwargs)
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
        if outcome is WATCHED and self._offer_fallback(entry, args, kwargs):
            self._counts.add(fallbacks=-1)  # The trace has counted it as one.
            return self._by_objects(args, kwargs)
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

    def _on_handover(self, entry: CachedTrace, handover: Handover) -> None:
        node = handover.node
        self.has_paused = node.op is Op.GUARD and node.pauses
        if self.has_paused:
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
        if self.options.strict and handover.entry is not None:
            handover.entry.forgive_exit()
        tracebacks.hide_machinery(error)


def stats(*, reset: bool = False) -> Stats:
    """The counts of every jitted function so far. `reset` then sets them to zero."""
    owners = counters.owners()
    rows = tuple(entry.row() for owner in owners for entry in owner.traces)
    watched = (x._regions for x in owners if x._regions and not x.is_region)
    rows += tuple(row for regions in (*watched, *counters.lasting) for row in regions.object_rows())
    return Stats(**counters.read_all(reset), rows=rows)


def _after_fork() -> None:
    for owner in (*counters.owners(), *counters.lasting):
        owner.after_fork()


forks.register_at_fork(after_in_child=_after_fork)
