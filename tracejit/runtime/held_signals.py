"""Holding signals back while a call passes between compiled code and CPython.

From an exit until the user's frames have been rebuilt, no `finally` or `with` of theirs is in
force, so an exception from a signal handler would skip them. `hold` therefore swaps each Python
handler for one that only notes the signal. The innermost frame calls `release` as its first act,
which runs the handlers, and has their exception raised where that frame next looks for signals.

CPython looks for signals as a function starts, after a call of anything but a Python function, and
at a backward jump. `hold` and `release` skip the first, and do the others only inside a `try`.
So neither can be interrupted: an exception that comes meanwhile is kept, and the work is redone.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from types import FrameType
from typing import Any

from tracejit.hidden_frames import calls_unseen, starts_uninterrupted
from tracejit.ir.python.interrupts import SIGNALS, SWAPPED_OUT, get_handler
from tracejit.platforms import forks
from tracejit.runtime import late_errors
from tracejit.runtime.signal_relay import replace_handler

#: `release` may be called a few frames deeper than `hold` was, and must not run out of stack.
_FRAMES_TO_RELEASE = 10


class _Thread(threading.local):
    #: Exceptions that came while `hold` or `release` ran, and have yet to be raised.
    error: BaseException | None = None
    #: While this is set, `release` does nothing. One hold can then span several exits.
    is_pinned = False


_this_thread = _Thread()
#: By signal number, the handlers that are swapped out and due to run.
_due: dict[int, Callable[..., Any]] = {}


def _note(number: int, _: FrameType | None) -> None:
    _due[number] = SWAPPED_OUT[number]


@starts_uninterrupted
def hold() -> None:
    """Run no signal handler until `release`, which the caller must reach on every path."""
    try:
        _swap_out()
    except RecursionError:  # Another attempt would fare no better.
        pass
    except BaseException as error:
        _this_thread.error = error
        hold()


@starts_uninterrupted
def release() -> None:
    """End the hold, if there is one and it is not pinned."""
    if _this_thread.is_pinned:
        return
    try:
        if SWAPPED_OUT or _due:
            _swap_back()
        if _this_thread.error is None:
            return
        raiser = late_errors.as_a_signal(_this_thread.error)
    except RecursionError:  # `releasing` tries again, from a shallower frame.
        return
    except BaseException as error:
        return postpone(error)
    _this_thread.error = None
    (_,) = raiser


@starts_uninterrupted
def pin() -> None:
    """Hold signals until `unpin` and then `release` are called."""
    hold()
    _this_thread.is_pinned = True


@starts_uninterrupted
def unpin() -> None:
    _this_thread.is_pinned = False


def is_pinned() -> bool:
    return _this_thread.is_pinned


def is_quiet() -> bool:
    """True unless the hold is keeping a signal waiting."""
    return not _due and _this_thread.error is None


@starts_uninterrupted
def postpone(error: BaseException) -> None:
    """Raise `error` where the caller, or a frame that it returns to, next looks for signals."""
    _this_thread.error = error
    release()


@calls_unseen("function")
def releasing(function: Callable[[], Any]) -> Any:
    """Call `function`, and leave no hold in force however it ends."""
    try:
        return function()
    finally:
        release()


def then_release(prelude: Iterable[Any] | None) -> Iterator[Any]:
    """A prelude for `resume.resume` that does what `prelude` does, and ends the hold."""
    return map(_draw_and_release, [prelude or ()])


def _draw_and_release(prelude: Iterable[Any]) -> None:
    try:
        # Not `list(...)`: after a call, CPython would raise here what the prelude leaves pending.
        _ = [*prelude]
    finally:
        release()


def _require_room(frames: int) -> None:
    """Raise `RecursionError` unless the stack has room for so many more frames."""
    if frames:
        _require_room(frames - 1)


def _swap_out() -> None:
    if threading.current_thread() is threading.main_thread():
        _require_room(_FRAMES_TO_RELEASE)
        for number in SIGNALS:
            if callable(handler := get_handler(number)) and handler is not _note:
                SWAPPED_OUT[number] = handler
                replace_handler(number, _note)


def _swap_back() -> None:
    if threading.current_thread() is threading.main_thread():
        for number, handler in list(SWAPPED_OUT.items()):
            if get_handler(number) is _note:
                replace_handler(number, handler)
        SWAPPED_OUT.clear()
        while _due:
            number, frame = min(_due), sys._getframe()
            handler = _due[number]
            del _due[number]  # Not `pop`: after a call, another signal could get in first.
            handler(number, frame)


def _after_fork() -> None:
    """Unless the main thread forked, its hold never ends in the child."""
    _due.clear()
    _swap_back()


forks.register_at_fork(after_in_child=_after_fork)
