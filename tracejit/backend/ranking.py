"""`np.argsort` of a long vector, by spreading its keys out and not by comparing them.

A sample of the keys gives a map from each key to a short *code*, which never falls as the key
rises and spreads the keys about evenly. A radix sort puts the codes in order, and insertion then
settles the few keys that share one. Both keep ties in their first order, so the result is the
stable one. NumPy's default sort orders ties in a way of its own, and is left to do so.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from typing import Any

from tracejit.backend import machine
from tracejit.backend.llvm.builder import Function, Module, Reg
from tracejit.ir.originals import np

#: The lengths for which it is quicker than NumPy, and for which a position fits in half a word.
LENGTHS = range(1 << 14, 1 << 31)
_NAME = "rank"
#: The map is linear within each of this many stretches of the keys' range.
_STRETCHES = 1 << 12
_DIGIT_BITS = 11
#: There are 2 to this power times as many codes as keys, or more.
_SPARE_BITS = 3
#: Insertion gives up after so many moves for each key: the keys are too clustered.
_MOVES_PER_KEY = 2
_HALF = 32


def argsort(array: Any, is_stable: bool, cache: bool) -> Any | None:
    """None where NumPy must decide, or would be as quick."""
    # NumPy has a radix sort of its own for narrow integers.
    if array.dtype.kind not in "fiu" or array.itemsize not in (4, 8) or not array.dtype.isnative:
        return None
    array = np.require(array, requirements=["C", "A"])
    sample = array[:: max(len(array) // _STRETCHES, 8) | 1]
    if _is_mostly_monotone(sample) or (not is_stable and _has_ties(sample)):
        return None
    ends = np.array([array.min(), array.max()])
    if ends[0] != ends[0]:
        return None
    least, most = _as_unsigned(ends).tolist()
    shift = max((most - least).bit_length() - _STRETCHES.bit_length() + 1, 0)
    passes = -(-min(len(array).bit_length() + _SPARE_BITS, _HALF) // _DIGIT_BITS)
    starts = _starts((_as_unsigned(sample) - np.uint64(least)) >> np.uint64(shift), passes)
    order, spare = np.empty(len(array), np.intp), np.empty(len(array), np.intp)
    places = (part.ctypes.data for part in (array, starts, order, spare))
    rank = _load(array.dtype.kind, array.itemsize, passes, cache)
    return order if rank(*places, len(array), least, shift, is_stable) else None


def _is_mostly_monotone(sample: Any) -> bool:
    """NumPy is quick on long runs."""
    rises, falls = (sample[1:] > sample[:-1]).sum(), (sample[1:] < sample[:-1]).sum()
    return bool(min(rises, falls) < len(sample) // 16)


def _has_ties(sample: Any) -> bool:
    ordered = np.sort(sample)
    return bool((ordered[1:] == ordered[:-1]).any())


def _as_unsigned(keys: Any) -> Any:
    """Integers in the same order, as `_key` makes them."""
    bits, sign = keys.view(f"u{keys.itemsize}").astype(np.uint64), 1 << (8 * keys.itemsize - 1)
    if keys.dtype.kind == "f":
        return np.where(bits >= sign, ~bits % sign + 1, bits | sign)
    return bits ^ sign if keys.dtype.kind == "i" else bits


def _starts(stretches: Any, passes: int) -> Any:
    """The first code of each stretch. One that the sample missed gets a few codes too."""
    weights = np.bincount(stretches.astype(np.intp), minlength=_STRETCHES) * 16 + 1
    codes = 1 << min(passes * _DIGIT_BITS, _HALF - 1)
    return np.append(0, np.cumsum(weights)) * (codes - 1) // weights.sum()


@functools.cache
def _load(kind: str, size: int, passes: int, cache: bool) -> Callable[..., int]:
    def build() -> Module:
        module = Module(machine.host_features())
        fn = module.function(_NAME, "i64", ["ptr"] * 4 + ["i64"] * 4, public=True)
        _Ranking(fn, kind, size).write(passes)
        return module

    loaded = machine.load_fixed(f"{_NAME} {kind}{size} {passes}", build, cache)
    function: Any = ctypes.CFUNCTYPE(*[ctypes.c_uint64] * 9)(loaded[_NAME])
    function.code = loaded
    return function  # type: ignore[no-any-return]


class _Ranking:
    """An entry is a word that holds a key's code above its position."""

    def __init__(self, fn: Function, kind: str, size: int) -> None:
        self.fn, self._kind, self._bits = fn, kind, 8 * size
        self._keys, self._starts, self._order, self._spare = fn.parameters[:4]
        self._length, self._least, self._shift, self._is_stable = fn.parameters[4:]
        self._zero = fn.const("i64", 0)

    def _word(self, array: Reg, index: Reg) -> Reg:
        return self.fn.load(self.fn.offset(array, index, "i64"), "i64")

    def _put(self, array: Reg, index: Reg, word: Reg) -> None:
        self.fn.store(word, self.fn.offset(array, index, "i64"))

    def _key(self, position: Reg) -> Reg:
        """An unsigned integer that orders as the key does. Both zeros give the same."""
        fn, elem, sign = self.fn, f"i{self._bits}", 1 << (self._bits - 1)
        bits = fn.load(fn.offset(self._keys, position, elem), elem)
        if self._kind == "f":
            bits = fn.select(fn.icmp("slt", bits, 0), 0 - bits, bits | sign)
        return fn.convert("zext", bits ^ sign if self._kind == "i" else bits, "i64")

    def _code(self, position: Reg) -> Reg:
        offset = self._key(position) - self._least
        # Another thread may have changed the key since its range was found.
        stretch = self.fn.intrinsic("umin", offset >> self._shift, _STRETCHES - 1)
        fraction = offset << (63 - self._shift) << 1 >> _HALF
        start = self._word(self._starts, stretch)
        return start + ((self._word(self._starts, stretch + 1) - start) * fraction >> _HALF)

    def _advance(self, counters: Reg, entry: Reg, digit: int) -> Reg:
        """Add one to the counter for that digit of an entry, and return what it held."""
        fn = self.fn
        value = (entry >> (_HALF + digit * _DIGIT_BITS)) & (2**_DIGIT_BITS - 1)
        slot = fn.offset(counters, value, "i32")
        fn.store((old := fn.load(slot, "i32")) + 1, slot)
        return fn.convert("zext", old, "i64")

    def write(self, passes: int) -> None:
        fn, digits = self.fn, self._zero.like(2**_DIGIT_BITS)
        tallies = [fn.alloca("i32", count=2**_DIGIT_BITS) for _ in range(passes)]
        source, target = (self._spare, self._order) if passes % 2 else (self._order, self._spare)
        with fn.count(self._zero, digits) as k:
            for tally in tallies:
                fn.store(fn.const("i32", 0), fn.offset(tally, k, "i32"))
        with fn.count(self._zero, self._length) as k:
            self._put(source, k, entry := self._code(k) << _HALF | k)
            for digit, tally in enumerate(tallies):
                self._advance(tally, entry, digit)
        for digit, tally in enumerate(tallies):
            total = fn.variable(fn.const("i32", 0))
            with fn.count(self._zero, digits) as k:
                slot, before = fn.offset(tally, k, "i32"), fn.load(total, "i32")
                fn.store(before + fn.load(slot, "i32"), total)
                fn.store(before, slot)
            with fn.count(self._zero, self._length) as k:
                entry = self._word(source, k)
                self._put(target, self._advance(tally, entry, digit), entry)
            source, target = target, source
        self._settle()
        fn.ret(self._zero.like(1))

    def _settle(self) -> None:
        """Reduce each entry to its position, and order those that share a code."""
        fn = self.fn
        last_code, moves = fn.variable(self._zero.like(-1)), fn.variable(self._zero)
        with fn.count(self._zero, self._length) as k:
            entry = self._word(self._order, k)
            self._put(self._order, k, position := entry & 2**_HALF - 1)
            with fn.when(fn.icmp("eq", entry >> _HALF, fn.load(last_code, "i64"))):
                self._insert(position, k, moves)
            fn.store(entry >> _HALF, last_code)

    def _insert(self, position: Reg, start: Reg, moves: Reg) -> None:
        fn, key = self.fn, self._key(position)
        done = fn.label()
        with fn.count(self._zero, start) as step:
            place = start - step
            other = self._word(self._order, place - 1)
            other_key = self._key(other)
            fn.store(moved := fn.load(moves, "i64") + 1, moves)
            is_tie = fn.icmp("eq", other_key, key) & fn.icmp("eq", self._is_stable, 0)
            with fn.when(is_tie | fn.icmp("sgt", moved, self._length * _MOVES_PER_KEY), rare=True):
                fn.ret(self._zero)
            with fn.when(fn.icmp("ule", other_key, key)):
                fn.jump(done)
            self._put(self._order, place, other)
            self._put(self._order, place - 1, position)
        fn.begin(done)
