"""Noticing at a poll a write to an array that was read once, ahead of the loop.

A pass may compute `np.log(rates)` before a loop, or copy a matrix. If another thread then writes
to the original, the loop must exit. So its bytes are hashed as the loop starts, and again at polls.
`tj_poll` itself sees to the writes of signal handlers.
"""

from __future__ import annotations

from collections.abc import Sequence

from tracejit.backend.builder import Function, Reg
from tracejit.backend.native.poll import BYTES_PER_POLL


class Fingerprint:
    """A hash of some ranges of memory, taken at the point where this object is made."""

    def __init__(self, fn: Function, extents: Sequence[tuple[Reg, Reg]]) -> None:
        self._fn, self._extents = fn, extents
        self._first, self._credit = self._hash(), fn.alloca("i64")
        fn.store(fn.const("i64", 0), self._credit)

    def _hash(self) -> Reg:
        value = self._fn.const("i64", 0)
        for low, high in self._extents:
            value = self._fn.call("tj_hash", "i64", low, high, value)
        return value

    def has_changed(self) -> Reg:
        fn, answer = self._fn, self._fn.alloca("i1")
        credit = fn.load(self._credit, "i64") + BYTES_PER_POLL
        size = sum((high - low for low, high in self._extents), fn.const("i64", 0))
        fn.store(credit, self._credit)
        fn.store(fn.const("i1", 0), answer)
        with fn.when(fn.icmp("sge", credit, size)):
            fn.store(fn.const("i64", 0), self._credit)
            fn.store(fn.icmp("ne", self._hash(), self._first), answer)
        return fn.load(answer, "i1")
