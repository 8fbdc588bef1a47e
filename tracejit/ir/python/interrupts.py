"""What a driver calls in order to live with signal handlers and other threads."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import inspect
import itertools
import traceback
import types
from typing import Any

from tracejit.ir.originals import np

#: How long a loop runs between two polls.
POLL_SECONDS = 0.02

#: The `signal` module wraps these in an `except ValueError`, which is slow, and which would swallow
#: a ValueError from a handler that ran meanwhile.
get_handler, set_handler = _signal.getsignal, _signal.signal
SIGNALS: tuple[int, ...] = tuple(_signal.valid_signals())

_BY_EQUALITY = (int, str, bytes, types.MethodType, types.BuiltinMethodType)


def is_asynchronous(error: BaseException) -> bool:
    """Whether a signal raised `error`, and not the code that it interrupted.

    CPython calls a handler with a number and the frame that it interrupts, which gives it away.
    """
    if not isinstance(error, Exception):
        return True
    return any(_is_handler(frame) for frame, _ in traceback.walk_tb(error.__traceback__))


def _is_handler(frame: types.FrameType) -> bool:
    names, starred, _, variables = inspect.getargvalues(frame)
    rest = variables.get(starred or "")
    given = [*map(variables.get, names), *(rest if type(rest) is tuple else ())]
    return any(
        isinstance(number, int) and second is frame.f_back is not None
        for number, second in itertools.pairwise(given)
    )


def is_same(now: Any, before: Any) -> bool:
    """Whether a read still gives what it gave. Some reads make a new object each time."""
    if now is before:
        return True
    cls = type(now)
    if cls is not type(before):
        return False
    if cls in (tuple, list):
        return len(now) == len(before) and all(map(is_same, now, before))
    if cls is np.ndarray:
        return bool(now.__array_interface__ == before.__array_interface__)
    if cls in (float, complex) or issubclass(cls, np.number):
        return np.asarray(now).tobytes() == np.asarray(before).tobytes()
    return cls in _BY_EQUALITY and bool(now == before)
