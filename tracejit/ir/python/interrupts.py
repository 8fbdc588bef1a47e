"""What a driver calls to deal with signal handlers and other threads."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import inspect
import itertools
import sys
import threading
import traceback
import types
from typing import Any

from tracejit.ir.arraylikes.parts import Labels, Static
from tracejit.ir.originals import np
from tracejit.origins import function_behind

#: How long a loop runs between two polls.
POLL_SECONDS = 0.02

#: The `signal` module wraps these in an `except ValueError`, which is slow, and which would swallow
#: a ValueError from a handler that ran meanwhile.
get_handler, set_handler = _signal.getsignal, _signal.signal
SIGNALS: tuple[int, ...] = tuple(_signal.valid_signals())
#: By signal number, the program's handlers while `runtime/held_signals.py` has them swapped out.
SWAPPED_OUT: dict[int, Any] = {}

_STOCK = frozenset(map(id, (None, _signal.SIG_DFL, _signal.SIG_IGN, _signal.default_int_handler)))
_INSTALLED = map(map, itertools.repeat(get_handler), itertools.repeat(SIGNALS))
#: True if the program has installed no handler. It is made of builtins, so calling it runs none.
has_only_stock_handlers = map(
    _STOCK.issuperset, map(map, itertools.repeat(id), _INSTALLED)
).__next__

_BY_EQUALITY = (int, str, bytes, types.MethodType, types.BuiltinMethodType)


def has_no_handlers() -> bool:
    """Whether the only signal handler in Python is the default one for Ctrl-C."""
    for handler in filter(callable, map(get_handler, SIGNALS)):
        # While we trace, a relay of ours stands in for each handler.
        is_ours = type(handler).__module__.startswith("tracejit.")
        if (
            vars(handler).get("handler") if is_ours else handler
        ) is not _signal.default_int_handler:
            return False
    return True


def runs_alone() -> bool:
    """Whether the process has no other thread or signal handler that could write to an array."""
    tops = list(sys._current_frames().values())
    is_alone = len(tops) == 1 or (len(tops) == 2 and any(map(_is_in_profiler, tops)))
    del tops  # It holds this very frame.
    return is_alone and has_no_handlers()


def has_peer_threads() -> bool:
    """Whether another thread does the program's own work. Daemons serve or watch it, as a rule."""
    if threading.active_count() == 1:
        return False
    this = threading.current_thread()
    return any(x is not this and not x.daemon for x in threading.enumerate())


def _is_in_profiler(frame: Any) -> bool:
    """Whether a frame is on the thread of `tracejit run --profile`, which must change nothing."""
    while frame.f_back is not None:
        frame = frame.f_back
    return bool(frame.f_globals.get("__name__") == "tracejit.profiler.sampler")


def is_asynchronous(error: BaseException) -> bool:
    """Whether a signal raised `error`, and not the code that it interrupted.

    A handler's frame is recognised by its arguments: a number and the frame that it interrupted.
    A handler that has deleted or rebound them is recognised only while it is installed.
    """
    if not isinstance(error, Exception):
        return True
    installed = (*map(get_handler, SIGNALS), *SWAPPED_OUT.values())
    codes = [x.__code__ for x in map(function_behind, filter(callable, installed)) if x]
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    return any(frame.f_code in codes or _is_handler(frame) for frame in frames)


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
    if issubclass(cls, tuple):  # A named tuple's class may have methods of the user's.
        cls, now, before = tuple, [*tuple.__iter__(now)], [*tuple.__iter__(before)]
    if cls in (tuple, list):
        return len(now) == len(before) and all(map(is_same, now, before))
    if issubclass(cls, Labels):
        return is_same(now.contents(), before.contents())
    if cls is np.ndarray:
        return bool(now.__array_interface__ == before.__array_interface__)
    if cls in (float, complex) or issubclass(cls, np.number):
        return np.asarray(now).tobytes() == np.asarray(before).tobytes()
    return (cls in _BY_EQUALITY or cls is Static) and bool(now == before)
