"""What the builder leaves out and the support library needs: atomics, clocks, shared state."""

from __future__ import annotations

import ctypes

from tracejit.backend import symbols
from tracejit.backend.builder import Function, Reg

#: Fields this far apart never share a cache line, nor a pair that is fetched together.
LINE = 128


def process_state(symbol: str, size: int) -> int:
    """Define `symbol` as zeroed memory, and return its address.

    It is never freed: workers may still look at it while the interpreter shuts down.
    """
    signature = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t)
    block: int | None = signature(symbols.address("calloc"))(1, size + LINE)
    if not block:
        raise MemoryError
    location = block + -block % LINE
    symbols.define(symbol, location)
    return location


def acquire(pointer: Reg) -> Reg:
    return pointer.fn.value(f"load atomic i64, {pointer} acquire, align 8", "i64")


def release(value: Reg | int, pointer: Reg) -> None:
    word = pointer.fn.const("i64", 0).like(value)
    pointer.fn.emit(f"store atomic {word}, {pointer} release, align 8")


def update(operation: str, pointer: Reg, value: Reg | int) -> Reg:
    """Atomically apply `or`, `sub` or `xchg` to a word, and return its old value."""
    word = pointer.fn.const("i64", 0).like(value)
    return pointer.fn.value(f"atomicrmw {operation} {pointer}, {word} seq_cst", "i64")


def replace(pointer: Reg, old: Reg, new: Reg) -> Reg:
    """Compare and swap. Returns whether the swap took place."""
    fn = pointer.fn
    outcome = fn.value(f"cmpxchg {pointer}, {old}, {new} acq_rel acquire", "{i64, i1}")
    return fn.value(f"extractvalue {outcome}, 1", "i1")


def nanoseconds(fn: Function, clock: int) -> Reg:
    timespec = fn.alloca("i64", lanes=2)
    fn.call("clock_gettime", "i32", fn.const("i32", clock), timespec)
    return fn.load(timespec, "i64") * 10**9 + fn.load(fn.offset(timespec, 8), "i64")
