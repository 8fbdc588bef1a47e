"""The dispatcher of a gradient that is called from plain Python.

It is `jit`'s, under the policy that no plain function stands behind a trace. So a cold trace is
evaluated in NumPy, and where a guard fails in mid-call another trace takes over (`journal.py`).
"""

from __future__ import annotations

import functools
import itertools
import sys
import types
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from tracejit.autodiff.annotations import annotation
from tracejit.autodiff.errors import GradientError
from tracejit.autodiff.journal import Journal
from tracejit.autodiff.journaling import TypesFound
from tracejit.frontend.model import examples
from tracejit.frontend.objects import stacked_lists
from tracejit.hidden_frames import calls_unseen
from tracejit.ir.nodes import walk
from tracejit.ir.ops import Op
from tracejit.runtime import counters, eager, held_signals, jitted, misses
from tracejit.runtime.cached_trace import CachedTrace
from tracejit.runtime.dispatcher import Dispatcher
from tracejit.runtime.handover import Handover
from tracejit.runtime.options import Options
from tracejit.runtime.signals import MISS, Arguments, Keywords, Signal


@dataclass(frozen=True)
class GradientOptions(Options):
    has_plain_function: ClassVar[bool] = False


_NEVER_COMPILED = GradientOptions(hot=sys.maxsize, cache=False)
#: How often one call may fail the guard of a trace that has just been made for it.
_MAX_MISSES = 8


class GradientDispatcher(Dispatcher):
    """Makes attempts at a call until one finishes. Its target is `transformations._entry`."""

    @calls_unseen("run", "resolve", "run_plainly")
    def call(
        self, settings: Any, args: Arguments, kwargs: Keywords, forward: Callable[[], Any]
    ) -> Any:
        """`forward` runs the function alone, so that it can raise its own exception."""
        journal, missed = Journal(), 0
        everything = (journal, settings, kwargs, *args)
        try:
            while True:
                entry, journal.has_traced = self.current, False
                try:
                    outcome = entry.run(everything, {})
                    if type(outcome) is Signal:
                        outcome = self.resolve(entry, outcome, everything, {})
                except TypesFound as found:
                    for site, value in found.args:
                        journal.learn(site, value)
                    journal.stopped_because = "a run showed the type of a result"
                    self._drop_incomplete()
                    self._counts.add(cold=-1)
                    journal.rewind()
                    continue
                if type(outcome) is not Signal:
                    return outcome
                if outcome is MISS:  # Another thread has changed what the trace was made for.
                    self._counts.add(cold=-1)
                    if (missed := missed + 1) > _MAX_MISSES:
                        raise GradientError("what this function reads keeps changing.")
                    continue
                handover = outcome.detail
                if handover.node.op is Op.KERNEL and handover.starts_afresh:
                    # Only NumPy can tell which operation met a floating-point error.
                    journal.rewind(refuse=False)
                    if type(outcome := handover.entry.run_plainly(everything, {})) is not Signal:
                        return outcome
                    handover = outcome.detail or handover
                if stacked_lists.is_full(handover.why):
                    stacked_lists.grow(handover.why)
                    journal.rewind(refuse=False)
                    continue
                if not self._may_go_on(handover, journal):
                    self._fail(handover, (lambda: None) if journal.is_rewound else forward)
                journal.rewind()
        except BaseException:
            held_signals.unpin()
            held_signals.release()
            raise
        finally:
            journal.close()

    def _may_go_on(self, handover: Handover, journal: Journal) -> bool:
        """Whether another trace may get past a guard that has failed."""
        if handover.node.op is not Op.GUARD:
            return False
        if handover.subject is not None:
            journal.stopped_because = f"a run found another type at {handover.place}"
            is_news = journal.learn(*handover.subject)
        else:
            journal.stopped_because = f"a run broke an assumption at {handover.place}"
            is_news = (site := handover.node.site) not in journal.loose
            journal.loose.add(site)
        return is_news or not journal.has_traced

    def _drop_incomplete(self) -> None:
        with self._lock:
            for entry in self.traces:
                if not entry.can_return:
                    self._drop(entry)

    def _fail(self, handover: Handover, forward: Callable[[], Any]) -> None:
        node = handover.node
        held_signals.unpin()
        if (error := annotation(node).error) is not None:
            self._drop_incomplete()
            raise error
        (forward if handover.starts_afresh else handover.finish)()
        raise GradientError(f"this cannot be traced: {handover.why}.", node.where)

    def _add(self, args: Arguments, kwargs: Keywords) -> CachedTrace:
        """Trace with the types that this call has found, in place of those of earlier calls."""
        journal, profile = args[0], self.tracing.profile
        profile.observed.update(journal.types)
        profile.loose.update(journal.loose)
        self._replacing_because = journal.stopped_because
        entry = super()._add(args, kwargs)
        assert entry is not None  # A gradient's budget has no bound.
        journal.has_traced = entry.stored is None
        entry.signature, entry.is_replacement = misses.signature(args[3:], args[2]), False
        return entry

    def _on_handover(self, entry: CachedTrace, handover: Handover) -> None:
        """Only keep the counts: an attempt that another will follow does not count as a call."""
        if handover.node.op is not Op.GUARD and not stacked_lists.is_full(handover.why):
            entry.counts.exits.increment()
        elif entry.has_driver:
            before = itertools.takewhile(lambda x: x is not handover.node, walk(entry.trace.body))
            self._counts.add(runs=-1, compiled=-any(x.op is Op.KERNEL for x in before))
        else:
            self._counts.add(cold=-1)


def identity_of(function: Any) -> Any:
    """What a function shares with the others that the same `def` or `lambda` makes."""
    if isinstance(function, functools.partial):
        inner = [x for x in function.args[:1] if callable(x)]
        return (identity_of(function.func), *map(identity_of, inner))
    if isinstance(function, types.MethodType):
        return identity_of(function.__func__)
    if isinstance(function, types.FunctionType):
        wrapped = getattr(function, "__wrapped__", None)
        return function.__code__ if wrapped is None else identity_of(wrapped)
    return function if examples.is_singleton(function) else type(function)


def options_of(function: Any) -> Options | None:
    """The options of the outermost jitted function that this one stands for."""
    if jitted.is_jitted(function):
        return jitted.dispatcher_of(function).options
    if isinstance(function, functools.partial):
        inner = [function.func, *(x for x in function.args[:1] if callable(x))]
        return next(filter(None, map(options_of, inner)), None)
    if isinstance(function, types.MethodType):
        return options_of(function.__func__)
    if isinstance(function, types.FunctionType) and hasattr(function, "__wrapped__"):
        return options_of(function.__wrapped__)
    return None


def title(name: str, identity: Any) -> str:
    """How statistics list a transformed function, as in `grad(f)`."""
    while type(identity) is tuple:
        identity = identity[-1]
    return f"{name}({getattr(identity, 'co_name', None) or getattr(identity, '__name__', '')})"


@functools.lru_cache(maxsize=512)
def _dispatcher(
    target: types.FunctionType, name: str, identity: Any, options: Options
) -> GradientDispatcher:
    dispatcher = GradientDispatcher(target, options)
    dispatcher.name = title(name, identity)
    if options is _NEVER_COMPILED:
        counters.unregister(dispatcher)
    return dispatcher


@functools.cache
def _for_gradient(options: Options | None) -> Options:
    given = options or Options()
    return GradientOptions(given.hot, False, given.fastmath, given.threads, given.cache)


def dispatcher_for(target: Any, name: str, function: Any, may_compile: bool) -> GradientDispatcher:
    """The closures that one `def` makes share a dispatcher, so `grad(lambda ...)` traces once."""
    if not may_compile or eager.everywhere or eager.is_on_here():
        return _dispatcher(target, name, identity_of(function), _NEVER_COMPILED)
    return _dispatcher(target, name, identity_of(function), _for_gradient(options_of(function)))
