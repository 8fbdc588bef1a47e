"""What the builder leaves out and the support library needs: atomics and shared state."""

from __future__ import annotations

import ctypes

from tracejit.backend import symbols
from tracejit.backend.builder import Function, Reg
from tracejit.backend.target import host

#: Fields this far apart never share a cache line, nor a pair that is fetched together.
LINE = 128
_WHOLE_SYSTEM = 15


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


def flush_pipeline(fn: Function) -> None:
    """Drop the instructions that this core has fetched ahead. x86 sees to that by itself."""
    if host().is_arm:
        fn.call("llvm.aarch64.isb", "void", fn.const("i32", _WHOLE_SYSTEM))
