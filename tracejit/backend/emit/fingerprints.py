"""Noticing at a poll that an array has been written, which the loop read once ahead of time.

A pass may compute `np.log(rates)` before a loop, or copy a matrix. If a signal handler or another
thread then writes to the original, the loop must exit. So its bytes are hashed as the loop starts,
and again at polls.
"""

from __future__ import annotations

from collections.abc import Sequence

from tracejit.backend.builder import Function, Reg

#: Hashing so many bytes takes about 1% of the time between two polls. More are hashed less often.
_BYTES_PER_POLL = 1 << 20
_NAME, _LANES = "fingerprint", 8
#: An odd number with well mixed bits: 2**64 over the golden ratio, as a signed word.
_MIXER = 0x9E3779B97F4A7C15 - 2**64


class Fingerprint:
    """Of some ranges of addresses, as they are where this is made."""

    def __init__(self, fn: Function, extents: Sequence[tuple[Reg, Reg]]) -> None:
        self._fn, self._extents = fn, extents
        if _NAME not in fn.module.functions:
            _build(fn.module.function(_NAME, "i64", ["i64", "i64", "i64"]))
        self._first, self._credit = self._hash(), fn.alloca("i64")
        fn.store(fn.const("i64", 0), self._credit)

    def _hash(self) -> Reg:
        value = self._fn.const("i64", 0)
        for low, high in self._extents:
            value = self._fn.call(_NAME, "i64", low, high, value)
        return value

    def has_changed(self) -> Reg:
        fn, answer = self._fn, self._fn.alloca("i1")
        credit = fn.load(self._credit, "i64") + _BYTES_PER_POLL
        size = sum((high - low for low, high in self._extents), fn.const("i64", 0))
        fn.store(credit, self._credit)
        fn.store(fn.const("i1", 0), answer)
        with fn.when(fn.icmp("sge", credit, size)):
            fn.store(fn.const("i64", 0), self._credit)
            fn.store(fn.icmp("ne", self._hash(), self._first), answer)
        return fn.load(answer, "i1")


def _build(fn: Function) -> None:
    fn.attributes.append("noinline")
    low, high, seed = fn.parameters
    whole = high - (fn.intrinsic("smax", high - low, 0) & (8 * _LANES - 1))
    totals, total = fn.variable(fn.const("i64", 0, _LANES)), fn.alloca("i64")

    def add(slot: Reg, word: Reg, address: Reg) -> None:
        """Each word is scrambled with its address, so that moving a value changes the total."""
        mixed = (word ^ fn.splat(address * _MIXER, word.lanes)) * _MIXER
        mixed = (mixed ^ fn.binary("lshr", mixed, 32)) * _MIXER
        fn.store(fn.load(slot, "i64", word.lanes) + (mixed ^ fn.binary("lshr", mixed, 32)), slot)

    with fn.count(low, whole, 8 * _LANES) as address:
        add(totals, fn.load(fn.convert("inttoptr", address, "ptr"), "i64", _LANES), address)
    fn.store(seed, total)
    for lane in range(_LANES):
        add(total, fn.lane(fn.load(totals, "i64", _LANES), lane), low + lane)
    with fn.count(whole, high) as address:
        byte = fn.load(fn.convert("inttoptr", address, "ptr"), "i8")
        add(total, fn.convert("zext", byte, "i64"), address)
    fn.ret(fn.load(total, "i64"))
