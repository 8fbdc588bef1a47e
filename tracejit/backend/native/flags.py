"""This thread's floating-point flags, in NumPy's numbering. Underflow is left out.

`i32 tj_take_flags()` returns and clears them; `void tj_raise_flags(i32)` sets them.
"""

from __future__ import annotations

from tracejit.backend.builder import Function, Module, Reg
from tracejit.backend.target import host
from tracejit.float_errors import DIVIDE, INVALID, OVERFLOW
from tracejit.platforms import calls

# The bits of MXCSR and of the x87 status word.
_X86_BITS = {DIVIDE: 4, OVERFLOW: 8, INVALID: 1}
# The bits of Arm's status register, FPSR.
_ARM_BITS = {DIVIDE: 2, OVERFLOW: 4, INVALID: 1}


def build(module: Module) -> None:
    """The registers are quicker to use than <fenv.h>, and the same under every system."""
    cpu = host()
    (build_for_x86 if cpu.is_x86 else build_for_arm if cpu.is_arm else build_with_fenv)(module)


def build_for_x86(module: Module) -> None:
    mask = sum(_X86_BITS.values())

    fn = module.function("tj_take_flags", "i32", [], public=True)
    control = read_mxcsr(fn)
    # glibc's feraiseexcept, which NumPy's loops call, records overflow in the x87 unit.
    status = fn.value('call i16 asm sideeffect "fnstsw $0", "={ax}"()', "i16")
    x87 = fn.convert("zext", status, "i32")
    raised = (control | x87) & mask
    with fn.when(fn.icmp("eq", raised, 0)):
        fn.ret(raised)
    with fn.when(fn.icmp("ne", x87 & mask, 0)):
        fn.emit('call void asm sideeffect "fnclex", ""()')
    write_mxcsr(fn, control & ~mask)
    fn.ret(_renumber(fn, raised, _inverse(_X86_BITS)))

    fn = module.function("tj_raise_flags", "void", ["i32"], public=True)
    with fn.when(fn.icmp("ne", fn.parameters[0], 0)):
        write_mxcsr(fn, read_mxcsr(fn) | _renumber(fn, fn.parameters[0], _X86_BITS))
    fn.ret()


def build_for_arm(module: Module) -> None:
    mask = sum(_ARM_BITS.values())

    fn = module.function("tj_take_flags", "i32", [], public=True)
    status = fn.call("llvm.aarch64.get.fpsr", "i64")
    raised = fn.convert("trunc", status & mask, "i32")
    with fn.when(fn.icmp("ne", raised, 0), rare=True):
        fn.call("llvm.aarch64.set.fpsr", "void", status & ~mask)
    fn.ret(_renumber(fn, raised, _inverse(_ARM_BITS)))

    fn = module.function("tj_raise_flags", "void", ["i32"], public=True)
    with fn.when(fn.icmp("ne", fn.parameters[0], 0)):
        wanted = fn.convert("zext", _renumber(fn, fn.parameters[0], _ARM_BITS), "i64")
        fn.call("llvm.aarch64.set.fpsr", "void", fn.call("llvm.aarch64.get.fpsr", "i64") | wanted)
    fn.ret()


def build_with_fenv(module: Module) -> None:
    values = calls.FENV_FLAGS[host().triple.partition("-")[0]]
    bits = dict(zip((DIVIDE, OVERFLOW, INVALID), values, strict=True))

    fn = module.function("tj_take_flags", "i32", [], public=True)
    raised = fn.call("fetestexcept", "i32", fn.const("i32", sum(bits.values())))
    with fn.when(fn.icmp("ne", raised, 0), rare=True):
        fn.call("feclearexcept", "i32", raised)
    fn.ret(_renumber(fn, raised, _inverse(bits)))

    fn = module.function("tj_raise_flags", "void", ["i32"], public=True)
    with fn.when(fn.icmp("ne", fn.parameters[0], 0)):
        fn.call("feraiseexcept", "i32", _renumber(fn, fn.parameters[0], bits))
    fn.ret()


def _inverse(bits: dict[int, int]) -> dict[int, int]:
    return {new: old for old, new in bits.items()}


def _renumber(fn: Function, flags: Reg, bits: dict[int, int]) -> Reg:
    result = flags.like(0)
    for old, new in bits.items():
        result |= fn.select(fn.icmp("ne", flags & old, 0), flags.like(new), 0)
    return result


def read_mxcsr(fn: Function) -> Reg:
    slot = fn.alloca("i32")
    fn.call("llvm.x86.sse.stmxcsr", "void", slot)
    return fn.load(slot, "i32")


def write_mxcsr(fn: Function, value: Reg) -> None:
    slot = fn.alloca("i32")
    fn.store(value, slot)
    fn.call("llvm.x86.sse.ldmxcsr", "void", slot)
