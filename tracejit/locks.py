"""A lock that an exception from a signal handler cannot leave held."""

from __future__ import annotations

import _thread


class RLock(_thread.RLock):  # type: ignore[misc]
    """Use it in place of `threading.RLock`.

    CPython 3.14 looks for signals after it has called an `__enter__` in C, and before the `with`
    is in force. It does not look after a Python function returns, or after a subscript.
    """

    __slots__ = ()
    __getitem__ = _thread.RLock.acquire

    def __enter__(self) -> bool:  # type: ignore[override]
        return self[True]
