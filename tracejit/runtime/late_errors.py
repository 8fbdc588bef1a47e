"""Raising in the user's frame an exception that came while that frame did not exist.

Each function gives a `prelude` for `resume.resume`: an iterator that acts when it is drawn from.
"""

from __future__ import annotations

import ctypes
import itertools
import threading
from collections.abc import Iterator
from typing import Any, NoReturn

_add_pending_call = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.py_object)(
    ("Py_AddPendingCall", ctypes.pythonapi)
)
_IS_TRUE = ctypes.cast(ctypes.pythonapi.PyObject_IsTrue, ctypes.c_void_p)
#: CPython holds no reference to the argument of a pending call.
_waiting: set[_Raiser] = set()


class _Raiser:
    def __init__(self, error: BaseException) -> None:
        # In a list, to be given up when raised: its traceback will hold `self`, making a cycle.
        self._error = [error]

    def __bool__(self) -> NoReturn:
        _waiting.discard(self)
        raise self._error.pop()


def at_once(error: BaseException) -> Iterator[Any]:
    return map(bool, [_Raiser(error)])


def as_a_signal(error: BaseException) -> Iterator[Any]:
    """Raise `error` where CPython next looks for signals.

    CPython looks only after calls and at the ends of loops. It is never interrupted between the
    end of a `with` block and the call of `__exit__`, for one.
    """
    if threading.current_thread() is not threading.main_thread():
        return at_once(error)
    _waiting.add(raiser := _Raiser(error))
    return itertools.starmap(_add_pending_call, [(_IS_TRUE, raiser)])
