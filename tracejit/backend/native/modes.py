"""A thread's floating-point mode, as one word: its rounding, flush-to-zero and the like.

The flags are no part of the mode, and setting it leaves them alone.
"""

from __future__ import annotations

from tracejit.backend.builder import Function, Reg
from tracejit.backend.native.flags import read_mxcsr, write_mxcsr
from tracejit.backend.target import host

_MXCSR_FLAGS, _MXCSR_ROUNDING = 0x3F, 0x6000
_LLVM_TO_NEAREST = 1
#: On x86 the word holds MXCSR, and from this bit up the x87 unit's control word.
_X87_SHIFT = 32


def current(fn: Function) -> Reg:
    if host().is_x86:
        fn.emit(f'call void asm sideeffect "fnstcw $0", "=*m"({_short(slot := fn.alloca("i16"))})')
        x87 = fn.convert("zext", fn.load(slot, "i16"), "i64")
        return fn.convert("zext", read_mxcsr(fn) & ~_MXCSR_FLAGS, "i64") | x87 << _X87_SHIFT
    if host().is_arm:
        return fn.call("llvm.aarch64.get.fpcr", "i64")
    return fn.convert("zext", fn.call("fegetround", "i32"), "i64")


def adopt(mode: Reg) -> None:
    """Put this thread in `mode`. Writing the mode is slow, so that is done only if it differs."""
    fn = mode.fn
    with fn.when(fn.icmp("ne", current(fn), mode), rare=True):
        if host().is_x86:
            fn.store(fn.convert("trunc", mode >> _X87_SHIFT, "i16"), slot := fn.alloca("i16"))
            fn.emit(f'call void asm sideeffect "fldcw $0", "*m"({_short(slot)})')
            write_mxcsr(fn, read_mxcsr(fn) & _MXCSR_FLAGS | fn.convert("trunc", mode, "i32"))
        elif host().is_arm:
            fn.call("llvm.aarch64.set.fpcr", "void", mode)
        else:
            fn.call("fesetround", "i32", fn.convert("trunc", mode, "i32"))


def is_directed(fn: Function) -> Reg:
    """Whether this thread's rounding is directed. Compiled code assumes rounding to nearest.

    Vector math rounds by adding a large constant, and LLVM moves signs across products.
    """
    if host().is_x86 and "neon" not in fn.module.features:  # A kernel may be for another CPU.
        return fn.icmp("ne", read_mxcsr(fn) & _MXCSR_ROUNDING, 0)
    return fn.icmp("ne", fn.call("llvm.get.rounding", "i32"), _LLVM_TO_NEAREST)


def is_directed_now() -> bool:
    """`is_directed`, asked from Python."""
    one, tiny = 1.0, 2.0**-60
    return one + tiny != one - tiny


def _short(slot: Reg) -> str:
    """A 16-bit place in memory, as an operand of inline assembly."""
    return f"ptr elementtype(i16) {slot.name}"
