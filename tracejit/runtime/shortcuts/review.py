"""Deciding what becomes of a trace whose calls are short and many.

1. If its scalar steps would repay a kernel, it is traced again, and compiled with one.
2. If all of it can run natively, it gets a native driver.
3. Otherwise, if its driver costs more than its kernels save, it falls back.

Calls that run plain anyway are then settled. Every choice goes by counts and estimates of work.
"""

from __future__ import annotations

import array
import logging
import time
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from tracejit import tuning
from tracejit.analysis.costs import is_heavy
from tracejit.backend.calls import front, plain
from tracejit.backend.calls.shapes import CallShape
from tracejit.backend.calls.table import Shortcut
from tracejit.backend.calls.writer import NotNative
from tracejit.passes import call_cost
from tracejit.reasons import Note, Reason
from tracejit.runtime import eager, hooks, policy
from tracejit.runtime.regions import thresholds
from tracejit.runtime.shared_calls import has_shared_calls
from tracejit.runtime.shortcuts import native_driver
from tracejit.runtime.shortcuts.native_exits import NativeExits
from tracejit.runtime.signals import Arguments, Keywords
from tracejit.runtime.states import TraceState

if TYPE_CHECKING:
    from tracejit.runtime.cached_trace import CachedTrace
    from tracejit.runtime.shortcuts.chain import Shortcuts

logger = logging.getLogger("tracejit")

Shapes = Mapping["CachedTrace", CallShape]


class _Settled(NamedTuple):
    shortcut: Shortcut
    #: The largest calls that it takes.
    limits: CallShape
    #: The trace to which they are counted. None for calls that are no longer traced.
    entry: CachedTrace | None


def _stays_plain(entry: CachedTrace) -> bool:
    """A trace that has rested several times will hardly do better after this rest."""
    if entry.state is TraceState.RESTING:
        return entry.counts.exits.total() >= policy.EXITS_PER_VERDICT * policy.RESTS_BEFORE_SETTLING
    return entry.state is TraceState.FALLBACK


def _may_gain(entry: CachedTrace) -> bool:
    if _stays_plain(entry):
        return entry.is_watched
    return is_heavy(entry.trace.body) or bool(entry.program and entry.program.kernels)


class Reviewer:
    """Makes and keeps the shortcuts of one function. The caller holds the dispatcher's lock."""

    def __init__(self, shortcuts: Shortcuts) -> None:
        self._shortcuts, self._running = weakref.ref(shortcuts), shortcuts.running
        self._dispatcher, self._options = shortcuts.dispatcher, shortcuts.dispatcher.options
        self._may_settle = policy.is_automatic(self._options)
        self._drivers: dict[CachedTrace, Shortcut] = {}
        self._settled: dict[tuple[Any, ...], _Settled] = {}
        self._judged: weakref.WeakSet[CachedTrace] = weakref.WeakSet()
        self._depth = array.array("q", [0])

    def _matching(self, args: Arguments, kwargs: Keywords) -> CachedTrace | None:
        return next((x for x in self._dispatcher.traces if x.accepts(args, kwargs)), None)

    def review(self, args: Arguments, kwargs: Keywords) -> bool:
        """Judge the trace that serves this call. True if that has changed anything."""
        entry = self._matching(args, kwargs)
        if entry is None or entry in self._judged or entry.state is not TraceState.ACTIVE:
            return False
        if entry.program is None or entry.counts.runs.total() < policy.RUNS_BEFORE_VERDICT:
            return False
        self._judged.add(entry)
        body = entry.trace.body
        if body[0].is_loop or call_cost.plain_work(body) > tuning.LONG_CALL:
            return False
        return (
            self._add_scalar_kernels(entry, args, kwargs)
            or self._add_native_driver(entry)
            or self._give_up(entry)
        )

    def _gain(self, entry: CachedTrace) -> int:
        entering = thresholds.CALL_ENTRY * tuning.NANOSECOND * self._dispatcher.is_region
        return call_cost.driver_gain(entry.trace.body, len(self._dispatcher.traces) - 1) - entering

    def _add_scalar_kernels(self, entry: CachedTrace, args: Arguments, kwargs: Keywords) -> bool:
        dispatcher, body = self._dispatcher, entry.trace.body
        work = call_cost.scalar_work(body)
        if entry.trace.is_called_often or work <= tuning.KERNEL_CALL:
            return False
        if not native_driver.only_computes(body) and work // 2 + min(self._gain(entry), 0) <= 0:
            return False
        why = "it is called often enough to compile its scalar steps"
        if (replacement := dispatcher.retrace(entry, args, kwargs, why)) is not None:
            replacement.trace.is_called_often = True
        return replacement is not None

    def _add_native_driver(self, entry: CachedTrace) -> bool:
        program, budget = entry.program, self._dispatcher.budget
        if program is None or (shortcuts := self._shortcuts()) is None or not front.is_available():
            return False
        if not program.kernels and self._may_settle:
            return False  # The plain function is as quick, and needs no code of its own.
        start = time.perf_counter()
        try:
            driver = native_driver.NativeDriver(
                program, entry.counts.runs, NativeExits(shortcuts, entry)
            )
        except NotNative:
            return False
        is_slower = call_cost.native_gain(entry.trace.body, driver.steps_in_python) <= 0
        work = driver.module.size * tuning.INSTRUCTION
        if (is_slower and self._may_settle) or not budget.affords_compiling(work):
            return False
        if hooks.is_sampling:
            return True
        budget.spend(work)
        self._drivers[entry] = driver.load(self._options.cache)
        self._dispatcher.count_time(entry, start)
        logger.debug("%s has a native driver for (%s).", entry.trace.name, entry.signature)
        return True

    def _give_up(self, entry: CachedTrace) -> bool:
        body = entry.trace.body
        if not self._may_settle or self._gain(entry) > 0:
            return False
        if has_shared_calls(body) or self._calls_compiled_helpers():
            return False
        if not call_cost.refuse_larger_calls(body):
            return False
        entry.fall_back(Note(Reason.SHORT_CALL, where=entry.location, is_fallback=True))
        return True

    def _calls_compiled_helpers(self) -> bool:
        return bool(self._dispatcher.tracing.profile.wrappers)

    def settle(self, args: Arguments, kwargs: Keywords, shapes: Shapes) -> bool:
        """Let calls like this one, which has been left to the plain function, skip the guards."""
        entry, shape = self._matching(args, kwargs), CallShape.of(args, kwargs)
        if self._dispatcher.is_region or (entry and not _stays_plain(entry)):
            return False
        known = self._settled.get(shape.key)
        if (known and known.limits.covers(shape)) or not front.is_available():
            return False
        least = known.limits.sizes if known else shape.sizes
        tight = shape._replace(sizes=tuple(map(max, shape.sizes, least)))
        roomy = map(policy.largest_settled, shape.sizes)
        choices = shape._replace(sizes=tuple(map(max, roomy, least))), tight
        limits = next((x for x in choices if not any(map(x.covers, self._gaining(shapes)))), None)
        if limits is None:
            return False
        count_call = entry.counts.fallbacks.increment if entry else self._dispatcher.count_untraced
        target, cache = self._dispatcher.target, self._options.cache
        shortcut = plain.shortcut(target, limits, count_call, self._running, cache)
        self._settled[shape.key] = _Settled(shortcut, limits, entry)
        self._settled = dict(list(self._settled.items())[-policy.MAX_SETTLED :])
        return True

    def _gaining(self, shapes: Shapes) -> Iterable[CallShape]:
        """The calls that must reach their traces. A native driver gets to its own first."""
        traces = (x for x in self._dispatcher.traces if x in shapes and x not in self._drivers)
        return (shapes[entry] for entry in traces if _may_gain(entry))

    def is_stale(self) -> bool:
        """Whether calls are being settled for a trace that has come back from its rest."""
        return any(x.entry and x.entry.state is TraceState.ACTIVE for x in self._settled.values())

    def prune(self, shapes: Shapes, busy: Sequence[CallShape]) -> bool:
        """Drop the shortcuts of dropped traces, and those that would keep calls from better ones.

        `busy` holds calls that have just had more done for them than running the plain function.
        """
        traces, count = self._dispatcher.traces, len(self._drivers) + len(self._settled)
        resting = {x for x in self._drivers if x.state is TraceState.RESTING}
        self._drivers = {
            entry: shortcut
            for entry, shortcut in self._drivers.items()
            if entry in traces and entry.state is TraceState.ACTIVE
        }
        self._judged -= resting
        kept = [*self._gaining(shapes), *busy] if self._settled else []
        self._settled = {
            key: x
            for key, x in self._settled.items()
            if (x.entry in traces and _stays_plain(x.entry) if x.entry else traces)
            and not any(map(x.limits.covers, kept))
        }
        return count != len(self._drivers) + len(self._settled)

    def install(self, function: Any) -> Callable[[Arguments, Keywords], Any] | None:
        """The builtin that tries the shortcuts, if there are any. `function` is hooked to it."""
        shortcuts = [*self._drivers.values(), *(x.shortcut for x in self._settled.values())]
        if not shortcuts:
            return None
        if function is not None:
            front.hook(function, self._options.cache)
        switches = eager.switch, eager.here
        shared = (owner := self._shortcuts()) and owner.defaults
        twins = (shared.jitted, shared.plain) if shared else (None, None)
        return front.builtin(
            shortcuts, policy.CALLS_PER_SAMPLE, self._depth, *switches, twins, self._options.cache
        )
