"""The rest of a call whose kernel has exited under a native driver."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from tracejit.hidden_frames import calls_unseen
from tracejit.ir.support import Exit
from tracejit.ir.values import Value
from tracejit.runtime import driver, eager
from tracejit.runtime.signals import PLAIN, Signal

if TYPE_CHECKING:
    from tracejit.runtime.cached_trace import CachedTrace
    from tracejit.runtime.shortcuts.chain import Shortcuts


class NativeExits:
    """Does what the driver in Python would have done, and then what the jitted function would."""

    def __init__(self, shortcuts: Shortcuts, entry: CachedTrace) -> None:
        self._shortcuts, self._dispatcher = weakref.ref(shortcuts), shortcuts.dispatcher
        self._entry, self._exits = entry, driver.exits_of(entry.run)

    def hand_over(self, known: Sequence[Value], event: Exit, *found: Any) -> Callable[..., Any]:
        """A function that finishes the call, given its arguments. `found` goes with `known`."""
        outcome = self._exits.given(event, dict(zip(known, found, strict=True)))
        return functools.partial(self._finish, outcome)

    @calls_unseen("resolve", "target", "finish")
    def _finish(self, outcome: Any, /, *args: Any, **kwargs: Any) -> Any:
        dispatcher = self._dispatcher
        outcome = dispatcher.resolve(self._entry, outcome, args, kwargs)
        if (shortcuts := self._shortcuts()) is not None:
            shortcuts.notice(outcome, args, kwargs)
        if type(outcome) is not Signal:
            return outcome
        eager.left_to_python.append(dispatcher)
        try:
            if outcome is PLAIN:
                return dispatcher.target(*args, **kwargs)
            return outcome.detail.finish()
        except BaseException as error:
            if outcome is not PLAIN:
                dispatcher.raised(outcome.detail, error)
            raise
        finally:
            eager.left_to_python.remove(dispatcher)
