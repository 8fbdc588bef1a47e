"""Getting what a signal handler raises out of the compiler, and to the caller.

A handler runs between any two instructions of the main thread, so its `TimeoutError` would meet
our `except Exception`, the `except OSError` of `os.path.exists`, or a finaliser that ignores it.
It could also leave Numba half imported. So while we compile, each Python handler is called through
a relay. The handler still runs at once, but the relay keeps its exception, and unwinds the compiler
with one of its own from the next place where that is safe.
"""

from __future__ import annotations

import ctypes
import inspect
import os
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from types import FrameType
from typing import Any

from tracejit.ir.python.interrupts import SIGNALS, get_handler, set_handler
from tracejit.platforms import forks, system
from tracejit.runtime.shown_warnings import ShownWarnings

_PACKAGE = os.path.join(os.path.dirname(os.path.dirname(__file__)), "")
#: These parts change only the trace that they work on, so they can be abandoned anywhere.
_ABANDONABLE = tuple(os.path.join(_PACKAGE, x, "") for x in ("ir", "ops", "frontend", "passes"))
_sigaction = system.sigaction
#: More than a `struct sigaction` takes anywhere.
_ACTION_BYTES = 256

#: The block that the main thread is in. While a handler runs, it counts as in none.
_current: SignalRelay | None = None


class _Unwind(BaseException):
    """Unwinds the compiler in place of a handler's exception, which is raised afterwards."""


class SignalRelay:
    """A `with` block around tracing or compiling. Its end raises what a handler raised."""

    def __init__(self) -> None:
        #: The frame of the `with` statement, until the block starts to end.
        self._frame: FrameType | None = None
        self._raised: BaseException | None = None
        self._numbers: set[int] = set()
        self._warnings = ShownWarnings()

    def __enter__(self) -> None:
        global _current
        if _current is None and threading.current_thread() is threading.main_thread():
            try:
                _current, self._frame = self, sys._getframe(1)
                self._take_over()
            except BaseException:  # From a handler that had no relay yet.
                self.__exit__()
                raise

    def __exit__(self, *_: object) -> None:
        self._warnings.restore()
        if _current is not self:
            return
        self._hand_back()
        if (error := self._raised) is not None:
            context, self._raised = error.__context__, None
            try:
                raise error
            finally:
                error.__context__ = context  # `raise` has just set it to `_Unwind`.
                del error

    def _take_over(self) -> None:
        for number in SIGNALS:
            if callable(handler := get_handler(number)) and not self._owns(handler):
                self._numbers.add(number)
                replace_handler(number, _Relay(self, handler))

    def _hand_back(self) -> None:
        global _current
        try:
            self._frame = None
            for number in tuple(self._numbers):
                relay: Any = get_handler(number)
                if self._owns(relay):  # A handler may have installed another, which stays.
                    replace_handler(number, relay.handler)
        finally:
            _current = None
            if sys.getprofile() == self._unwind_if_safe:
                sys.setprofile(None)

    def _owns(self, handler: object) -> bool:
        return type(handler) is _Relay and handler.block is self

    def run(self, handler: Callable[..., Any], number: int, frame: FrameType | None) -> None:
        """Call a handler for a signal that has interrupted `frame`."""
        global _current
        if _current is not self:
            handler(number, frame)
            return
        try:
            _current = None
            handler(number, frame)
        except BaseException as error:
            if self._raised is not None and self._raised is not error:
                error.__context__ = self._raised
            self._raised = error
        finally:
            _current = self
        if self._frame is not None:
            self._take_over()  # The handler may have installed itself again, or another.
        if self._raised is not None:
            if sys.getprofile() is None:  # A profiler is called as each function starts.
                sys.setprofile(self._unwind_if_safe)
            self._unwind_if_safe(frame, "call", None)

    def _unwind_if_safe(self, frame: FrameType | None, event: str, _: object) -> None:
        """Raise, unless some code between here and the block is not ours or may be a finaliser."""
        if event != "call" or frame is None or frame.f_code.co_flags & inspect.CO_GENERATOR:
            return
        if not frame.f_code.co_filename.startswith(_ABANDONABLE):
            return
        while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
            if frame is self._frame:
                self.unwind_if_raised()
            frame = frame.f_back

    def unwind_if_raised(self) -> None:
        if self._raised is not None:
            if sys.getprofile() == self._unwind_if_safe:
                sys.setprofile(None)
            raise _Unwind


@dataclass(eq=False)
class _Relay:
    block: SignalRelay
    handler: Callable[..., Any]

    def __call__(self, number: int, frame: FrameType | None) -> None:
        self.block.run(self.handler, number, frame)


def replace_handler(number: int, handler: Callable[..., Any]) -> None:
    """Change only Python's table. `signal.signal` alone would also undo `signal.siginterrupt`,
    and drop a handler that C code, such as `faulthandler`, has put in front of Python's.
    """
    action = ctypes.create_string_buffer(_ACTION_BYTES)
    is_saved = _sigaction is not None and _sigaction(number, None, action) == 0
    try:
        set_handler(number, handler)
    finally:
        if is_saved and _sigaction is not None:
            _sigaction(number, action, None)


def unwind_if_interrupted() -> None:
    """Between two long steps of the compiler, leave the compiler if a handler has raised."""
    if _current is not None and threading.current_thread() is threading.main_thread():
        _current.unwind_if_raised()


def _after_fork() -> None:
    """Unless the main thread forked, its block never ends in the child."""
    if _current is not None:
        _current._hand_back()


forks.register_at_fork(after_in_child=_after_fork)
