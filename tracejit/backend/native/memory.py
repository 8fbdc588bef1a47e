"""Scratch memory, aligned to 64 bytes. No function needs the GIL.

`ptr tj_allocate(i64 bytes)` gives null on failure; `void tj_free(ptr)` accepts null.
`ptr tj_zeros(i64 bytes)` gives a cleared block, whose pages the system may supply only as needed.
`ptr tj_grow(ptr slot, ptr capacity, i64 bytes)` replaces the block in a slot by a larger one.
`ptr tj_allocate_closely(i64 bytes)` is for a block that may live long, and so wastes less.
`void tj_drop_spares()` frees the blocks that are being kept.

The memory is CPython's raw kind, so tracemalloc sees it. While tracemalloc is on, its
hook takes the GIL: a task that allocates must be launched with the GIL released.

A few freed blocks of middling size are kept for reuse. `malloc` would return them to the
system, and faulting their pages in again often takes longer than the kernel that fills them.
"""

from __future__ import annotations

import functools

from tracejit.backend.builder import Function, Module, Reg
from tracejit.backend.native.system import process_state, update
from tracejit.platforms import calls

ALIGNMENT = 64
#: The most freed blocks that are kept, and the most bytes in all of them.
SPARES, SPARE_BYTES = 16, 32 << 20
#: The sizes of those blocks.
MIDDLING = range(128 << 10, SPARE_BYTES // 2)

_STATE = "tracejit.spares"
# malloc aligns to 16 bytes, which leaves room for two words before an aligned block.
_START, _SIZE = -8, -16
#: What `PyTraceMalloc_Untrack` returns while tracemalloc is off.
_NOT_TRACING = -2


@functools.cache
def create_state() -> None:
    process_state(_STATE, 8 * SPARES)


def is_traced(fn: Function) -> Reg:
    """Whether tracemalloc is on."""
    answer = fn.call("PyTraceMalloc_Untrack", "i32", fn.const("i32", 0), fn.const("i64", 0))
    return fn.icmp("ne", answer, _NOT_TRACING)


def is_middling(size: Reg) -> Reg:
    return size.fn.icmp("ult", size - MIDDLING.start, len(MIDDLING))


def _slot(number: Reg) -> Reg:
    return number.fn.offset(number.fn.symbol(_STATE), number, "i64")


def _word(address: Reg, offset: int, elem: str) -> Reg:
    fn = address.fn
    return fn.load(fn.offset(fn.convert("inttoptr", address, "ptr"), offset), elem)


def _release(address: Reg) -> None:
    fn = address.fn
    with fn.when(fn.icmp("ne", address, 0)):
        fn.call("PyMem_RawFree", "void", _word(address, _START, "ptr"))


def size_of(block: Reg) -> Reg:
    """The bytes in a block, unless it is from `tj_zeros`."""
    return block.fn.load(block.fn.offset(block, _SIZE), "i64")


def _take_spare(size: Reg, waste: Reg) -> None:
    """Return a kept block that is not much too large. A block is ours once out of its slot."""
    fn = size.fn
    with fn.when(is_middling(size)), fn.count(size.like(0), size.like(SPARES)) as number:
        spare = update("xchg", _slot(number), 0)
        with fn.when(fn.icmp("ne", spare, 0)):
            with fn.when(fn.icmp("ule", _word(spare, _SIZE, "i64") - size, waste)):
                fn.ret(fn.convert("inttoptr", spare, "ptr"))
            _release(update("xchg", _slot(number), spare))


def _keep_spare(address: Reg) -> None:
    """Put a freed block first among the spares, and shift the others. The oldest are freed."""
    fn, moving = address.fn, address.fn.alloca("i64")
    total, filled = fn.variable(address.like(0)), fn.variable(address.like(0))
    fn.store(address, moving)
    with fn.count(address.like(0), address.like(SPARES)) as number:
        block, next_one = fn.load(moving, "i64"), update("xchg", _slot(number), 0)
        with fn.when(fn.icmp("ne", block, 0)):
            held = fn.load(total, "i64") + _word(block, _SIZE, "i64")
            fn.store(held, total)
            with fn.when(fn.icmp("sle", held, SPARE_BYTES)):
                fn.store((place := fn.load(filled, "i64")) + 1, filled)
                # Another thread may have filled the place.
                fn.store(update("xchg", _slot(place), block), moving)
            _release(fn.load(moving, "i64"))
        fn.store(next_one, moving)
    _release(fn.load(moving, "i64"))
    fn.ret()


def _build_allocate(fn: Function, *, is_zeroed: bool = False, is_close: bool = False) -> None:
    (size,) = fn.parameters
    with fn.when(fn.icmp("slt", size, 0), rare=True):
        fn.ret(fn.const("ptr", 0))
    if is_zeroed:
        block = fn.call("PyMem_RawCalloc", "ptr", size + ALIGNMENT, size.like(1))
    else:
        _take_spare(size, size >> (5 if is_close else 1))
        block = fn.call("PyMem_RawMalloc", "ptr", size + ALIGNMENT)
    with fn.when(fn.icmp("eq", block, 0), rare=True):
        fn.call("tj_drop_spares", "void")  # Whoever handles the error may need the room.
        fn.ret(block)
    location = fn.convert("ptrtoint", block, "i64")
    calls.prefer_huge_pages(block, size)
    aligned = fn.offset(block, ALIGNMENT - (location & (ALIGNMENT - 1)))
    fn.store(block, fn.offset(aligned, _START))
    # A size of 0 keeps a block from becoming a spare, which the next zeros could not use.
    fn.store(size.like(0) if is_zeroed else size, fn.offset(aligned, _SIZE))
    fn.ret(aligned)


def build(module: Module) -> None:
    fn = module.function("tj_drop_spares", "void", [], public=True)
    with fn.count(fn.const("i64", 0), fn.const("i64", SPARES)) as number:
        _release(update("xchg", _slot(number), 0))
    fn.ret()

    _build_allocate(module.function("tj_allocate", "ptr", ["i64"], public=True))
    fn = module.function("tj_allocate_closely", "ptr", ["i64"], public=True)
    _build_allocate(fn, is_close=True)
    _build_allocate(module.function("tj_zeros", "ptr", ["i64"], public=True), is_zeroed=True)

    fn = module.function("tj_free", "void", ["ptr"], public=True)
    (aligned,) = fn.parameters
    with fn.when(fn.icmp("ne", aligned, 0)):
        address = fn.convert("ptrtoint", aligned, "i64")
        with fn.when(is_middling(_word(address, _SIZE, "i64"))):
            _keep_spare(address)
        _release(address)
    fn.ret()

    fn = module.function("tj_grow", "ptr", ["ptr", "ptr", "i64"], public=True)
    slot, capacity, wanted = fn.parameters
    fn.call("tj_free", "void", fn.load(slot, "ptr"))
    # An array that grows in a loop is given room to do so.
    room = wanted + fn.intrinsic("umin", fn.load(capacity, "i64"), wanted >> 1) + 1
    fn.store(block := fn.call("tj_allocate", "ptr", room), slot)
    fn.store(room, capacity)
    fn.ret(block)
