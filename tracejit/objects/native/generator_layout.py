"""Where a NumPy generator keeps its lock, and where that lock shows that it is held.

Both are private, so they are found by looking at a generator. A thread marks the lock while it has
the GIL, before it touches the generator. So code that has the GIL may draw if it finds no mark.
"""

from __future__ import annotations

import ctypes
import functools
from typing import Any, NamedTuple

from tracejit.ir.originals import np


class LockLayout(NamedTuple):
    #: The offset of the lock in a generator, and its class.
    offset: int
    cls: type
    #: The offsets in the lock of the words that are zero just while it is free.
    marks: list[int]


def _words(value: object) -> list[int]:
    return list((ctypes.c_ssize_t * (type(value).__basicsize__ // 8)).from_address(id(value)))


@functools.cache
def lock_layout(cls: Any) -> LockLayout | None:
    generator = cls(bits := np.random.PCG64(0))
    lock, before = bits.lock, _words(bits.lock)
    with lock:
        held = _words(lock)
    rows = enumerate(zip(before, held, _words(lock), strict=True))
    marks = [8 * k for k, (first, then, last) in rows if then and not first and not last]
    if not marks or id(lock) not in (words := _words(generator)):
        return None
    return LockLayout(8 * words.index(id(lock)), type(lock), marks)
