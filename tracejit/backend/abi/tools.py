"""Where CPython notes that a debugger or a profiler is on. Asking it would double a call's cost.

The places differ by version, so each is found by switching a harmless tool on for a moment. No
tool may be on in this thread meanwhile.
"""

from __future__ import annotations

import ctypes
import functools
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from tracejit.backend.abi.objects import word

#: The ids that `sys.monitoring` sets aside for debuggers, coverage tools and profilers.
WATCHING_IDS = range(3 * hasattr(sys, "monitoring"))
#: Each field lies within so many bytes of the start of its structure.
_IN_THREAD, _IN_INTERPRETER = 160, 1 << 20


class Places(NamedTuple):
    #: The offsets in a thread's state of what `sys.getprofile` and `sys.gettrace` give, or null.
    hooks: tuple[int, ...]
    #: The address of the names of `sys.monitoring`'s tools, by id, or null for an id not in use.
    names: int


def _state(getter: str) -> int:
    return int(ctypes.PYFUNCTYPE(ctypes.c_void_p)((getter, ctypes.pythonapi))())


def _find(
    start: int, size: int, mark: object, put: Callable[[], Any], clear: Callable[[], Any]
) -> int:
    """The offset of the word that `put` sets to `mark`, and `clear` to null."""
    try:
        put()
        offset = next((k for k in range(0, size, 8) if word(start + k) == id(mark)), None)
    finally:
        clear()
    if offset is None or word(start + offset):
        raise LookupError
    return offset


def _hook(install: Callable[[Any], None]) -> int:
    mark = lambda *_: None  # noqa: E731
    switches = (functools.partial(install, hook) for hook in (mark, None))
    return _find(_state("PyThreadState_Get"), _IN_THREAD, mark, *switches)


def _names(monitoring: Any) -> int:
    free = [k for k in range(3, 6) if monitoring.get_tool(k) is None][-1]
    mark, start = f"tracejit's probe {free}", _state("PyInterpreterState_Get")
    put, clear = (lambda: monitoring.use_tool_id(free, mark)), lambda: monitoring.free_tool_id(free)
    return start + _find(start, _IN_INTERPRETER, mark, put, clear) - 8 * free


@functools.cache
def places() -> Places | None:
    try:
        names = _names(sys.monitoring) if WATCHING_IDS else 0  # type: ignore[attr-defined]
        return Places((_hook(sys.setprofile), _hook(sys.settrace)), names)
    except (LookupError, ValueError, RuntimeError):  # An audit hook may refuse.
        return None
