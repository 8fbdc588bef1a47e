"""The Mersenne Twister of Python's `random.Random`, run in place on the object's own state.

The state is an int, the position, and then 624 words. Only the GIL protects it.
"""

from __future__ import annotations

from tracejit.backend.builder import Reg

WORDS, _REACH = 624, 397
_TOP_BIT, _TWIST = 0x80000000, 0x9908B0DF
_NEXT_WORD = "next_word"


def _refill(words: Reg) -> None:
    fn = words.fn

    def at(position: Reg) -> Reg:
        wrapped = fn.select(fn.icmp("sge", position, WORDS), position - WORDS, position)
        return fn.offset(words, wrapped, "i32")

    with fn.count(fn.const("i64", 0), fn.const("i64", WORDS)) as k:
        own, following, far = (fn.load(at(k + step), "i32") for step in (0, 1, _REACH))
        joined = (own & _TOP_BIT) | (following & (_TOP_BIT - 1))
        fn.store(far ^ (joined >> 1) ^ (-(joined & 1) & _TWIST), at(k))


def _word(state: Reg) -> Reg:
    """The next 32 bits, widened."""
    if _NEXT_WORD not in state.fn.module.functions:
        fn = state.fn.module.function(_NEXT_WORD, "i64", ["ptr"])
        (position,), words = fn.parameters, fn.offset(fn.parameters[0], 4)
        with fn.when(fn.icmp("uge", fn.load(position, "i32"), WORDS), rare=True):
            _refill(words)
            fn.store(fn.const("i32", 0), position)
        fn.store((index := fn.load(position, "i32")) + 1, position)
        y = fn.load(fn.offset(words, fn.convert("zext", index, "i64"), "i32"), "i32")
        y ^= y >> 11
        y ^= (y << 7) & 0x9D2C5680
        y ^= (y << 15) & 0xEFC60000
        fn.ret(fn.convert("zext", y ^ (y >> 18), "i64"))
    return state.fn.call(_NEXT_WORD, "i64", state)


def unit(state: Reg) -> Reg:
    """`random()`: 27 bits of one word and 26 of the next."""
    bits = (_word(state) >> 5 << 26) | (_word(state) >> 6)
    return state.fn.convert("sitofp", bits, "double") * 2.0**-53


def between(state: Reg, low: Reg, high: Reg) -> Reg:
    """`randrange`: as many bits as the width has, again and again until they fall below it."""
    fn, bits = state.fn, state.fn.alloca("i64")
    width = fn.binary("sub", high, low)
    unused = fn.call("llvm.ctlz.i64", "i64", width, fn.const("i1", 0))
    fn.begin(again := fn.label())
    first = _word(state)
    fn.store(first << 32 >> unused, bits)
    with fn.when(fn.icmp("ult", unused, 32)):
        fn.store((_word(state) >> unused << 32) | first, bits)
    fn.branch(fn.icmp("ult", fn.load(bits, "i64"), width), done := fn.label(), again)
    fn.begin(done)
    return fn.binary("add", low, fn.load(bits, "i64"))
