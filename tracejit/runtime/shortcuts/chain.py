"""The shortcuts of one jitted function, and when they are made and dropped.

This module is on the path of `import tracejit`, so it imports the compiler only to review a call.
"""

from __future__ import annotations

import array
import logging
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from tracejit.backend.calls.shapes import CallShape
from tracejit.ir.originals import replaced_builtin
from tracejit.reasons import Unavailable
from tracejit.runtime import hooks, policy
from tracejit.runtime.signal_relay import SignalRelay
from tracejit.runtime.signals import PLAIN, Arguments, Keywords, Signal

if TYPE_CHECKING:
    from tracejit.runtime.cached_trace import CachedTrace
    from tracejit.runtime.defaults import SharedDefaults
    from tracejit.runtime.dispatcher import Dispatcher
    from tracejit.runtime.shortcuts.review import Reviewer

logger = logging.getLogger("tracejit")


class Shortcuts:
    """What the jitted function consults first.

    Jitted functions that cloudpickle has stored by value use the constructor, `call`, `defaults`,
    `patience`, `plain_patience`, `traces`, `review`, `settle`, `notice` and `clear_cache`.
    """

    # Machine code reads `call`, which has to be first in alphabetical order.
    __slots__ = (
        "__weakref__",
        "call",
        "defaults",
        "dispatcher",
        "function",
        "patience",
        "plain_patience",
        "reviewer",
        "running",
        "shapes",
        "traces",
        "wait",
    )  # fmt: skip

    def __init__(self, dispatcher: Dispatcher) -> None:
        #: Gives the result of a call from its `args` and `kwargs`, or else gives `kwargs` back.
        self.call: Callable[[Arguments, Keywords], Any] | None = None
        self.dispatcher = dispatcher
        #: The jitted function, unless it is a copy that was unpickled.
        self.function: weakref.ref[Any] | None = None
        self.defaults: SharedDefaults | None = None
        #: The calls that may still miss before the next review, and that may still run plain.
        self.patience = self.plain_patience = self.wait = policy.CALLS_BEFORE_REVIEW
        #: The dispatcher's traces, as last noticed.
        self.traces = dispatcher.traces
        #: The first call that each trace served.
        self.shapes: weakref.WeakKeyDictionary[CachedTrace, CallShape] = weakref.WeakKeyDictionary()
        #: How many calls a shortcut has given to the plain function, and are still in it.
        self.running = array.array("q", [0])
        self.reviewer: Reviewer | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Shortcuts, (self.dispatcher,)

    def _reviewer(self) -> Reviewer:
        if self.reviewer is None:
            from tracejit.runtime.shortcuts.review import Reviewer

            self.reviewer = Reviewer(self)
        return self.reviewer

    def review(self, args: Arguments, kwargs: Keywords) -> None:
        """Look at a call that is about to go to a trace."""
        self.patience = self.wait = policy.next_wait(self.wait)
        self._consult(lambda reviewer: reviewer.review(args, kwargs))

    def settle(self, args: Arguments, kwargs: Keywords) -> None:
        """Look at a call that has been left to the plain function."""
        self.plain_patience = self.wait = policy.next_wait(self.wait)
        self._consult(lambda reviewer: reviewer.settle(args, kwargs, self.shapes))

    def _consult(self, changes: Callable[[Reviewer], bool]) -> None:
        dispatcher = self.dispatcher
        if not dispatcher.traces or dispatcher.counts_references or replaced_builtin():
            return
        if hooks.is_any_on():
            return
        try:
            with dispatcher.lock, SignalRelay():
                if changes(self._reviewer()):
                    self._start_again()
                    self._install()
        except (Unavailable, MemoryError, RecursionError) as error:
            logger.debug("%s gets no shortcut: %r", dispatcher.name, error)

    def _start_again(self) -> None:
        self.patience = self.plain_patience = self.wait = policy.CALLS_BEFORE_REVIEW

    def notice(self, outcome: Any, args: Arguments, kwargs: Keywords) -> None:
        """Take in a call that went through the dispatcher, and may have changed its traces."""
        dispatcher, entry = self.dispatcher, self.dispatcher.current
        is_new = entry in dispatcher.traces and entry not in self.shapes
        is_watched = type(outcome) is Signal and outcome is not PLAIN
        if is_new:
            self.shapes[entry] = CallShape.of(args, kwargs)
        if is_changed := self.traces is not dispatcher.traces:
            self.traces = dispatcher.traces
            self._start_again()
        if self.reviewer is not None and (
            is_new or is_changed or is_watched or self.reviewer.is_stale()
        ):
            with dispatcher.lock:
                busy = [CallShape.of(args, kwargs)] if is_watched else []
                if self.reviewer.prune(self.shapes, busy):
                    self._install()

    def clear_cache(self) -> None:
        """Forget every trace. The counts and the disk cache stay."""
        self.dispatcher.clear_cache()
        self.notice(None, (), {})

    def _install(self) -> None:
        self.call = self._reviewer().install(self.function and self.function())
        live.add(self)


#: Every function that has had a shortcut.
live: weakref.WeakSet[Shortcuts] = weakref.WeakSet()
