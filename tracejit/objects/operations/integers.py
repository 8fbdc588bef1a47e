"""Arithmetic on Python's ints: in 64 bits with checks, or in wider registers where that is exact.

(a * b + c) % p     # The product is kept in 128 bits, since it leads to a remainder.
total += a * b      # This is checked. After an overflow it is wide, and after another, CPython's.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from tracejit.backend.builder import Reg
from tracejit.frontend.bytecode.instructions import JUMPS, Opcode, stack_effect
from tracejit.objects.core.narrowing import WIDEST, int_type
from tracejit.objects.core.path import Path
from tracejit.objects.model.kinds import BOOL, INT, NARROW
from tracejit.objects.model.values import Num
from tracejit.objects.native.arithmetic import extended

Operator = Callable[..., Any]

_OVERFLOW = "an int has outgrown its register"
_CHECKED = {operator.add: "add", operator.sub: "sub", operator.mul: "mul"}
_BITWISE = {operator.and_: "and", operator.or_: "or", operator.xor: "xor"}
_REDUCING = (
    operator.mod,
    operator.imod,
    operator.and_,
    operator.iand,
    operator.rshift,
    operator.irshift,
)
_PASSING = (
    *_CHECKED,
    operator.xor,
    operator.or_,
    operator.iadd,
    operator.isub,
    operator.ixor,
    operator.ior,
)
_PREDICATES = {
    operator.lt: "slt",
    operator.le: "sle",
    operator.gt: "sgt",
    operator.ge: "sge",
    operator.eq: "eq",
    operator.ne: "ne",
}
_LOOK_AHEAD = 24


def _is_reduced_soon(p: Path) -> bool:
    """Whether the result flows, within this block, into a remainder, a mask or a right shift."""
    frame, depths, names = p.frame, {0}, set()  # Where it is on the stack, counting from the top.
    for instruction in frame.flow.instructions[frame.index + 1 :][:_LOOK_AHEAD]:
        opcode, arg = instruction.opcode, instruction.arg
        if opcode in JUMPS or opcode in (Opcode.UNSUPPORTED, Opcode.RETURN, Opcode.SWAP):
            return False
        pops, pushes = stack_effect(instruction)
        is_used = any(depth < pops for depth in depths)
        if is_used and opcode is Opcode.APPLY and arg[0] in _REDUCING:
            return True
        depths = {depth - pops + pushes for depth in depths if depth >= pops}
        if is_used and opcode is Opcode.STORE_LOCAL:
            names.add(arg)
        elif is_used and not (opcode is Opcode.APPLY and arg[0] in _PASSING):
            return False
        elif is_used or (opcode is Opcode.LOAD_LOCAL and arg in names):
            depths.add(0)
    return False


def as_int(value: Num) -> Num:
    if value.reg.elem == "i1":
        return Num(INT, value.reg.fn.convert("zext", value.reg, "i64"), 1)
    return value if value.kind is INT else Num(INT, value.reg)


def _in(value: Num, elem: str) -> Reg:
    return extended(value.reg, elem)


def narrow(p: Path, value: Num) -> Reg:
    """An int in 64 bits, or else an exit."""
    value = as_int(value)
    reg = _in(value, "i64")
    if value.reg.elem != "i64":
        p.require(p.fn.icmp("eq", extended(reg, value.reg.elem), value.reg), _OVERFLOW)
    return reg


def checked(p: Path, name: str, left: Reg, right: Reg) -> Reg:
    fn, pair = p.fn, f"{{{left.elem}, i1}}"
    both = fn.call(f"llvm.s{name}.with.overflow.{left.elem}", pair, left, right)
    p.require(~fn.value(f"extractvalue {both}, 1", "i1"), _OVERFLOW)
    return fn.value(f"extractvalue {both}, 0", left.elem)


def _result(reg: Reg, bits: int) -> Num:
    return Num(INT, extended(reg, int_type(bits)), bits)


def _growing(p: Path, name: str, left: Num, right: Num, bits: int, may_widen: bool) -> Num | None:
    """An operation whose result may need so many `bits`."""
    is_wide = max(left.bits, right.bits) > NARROW
    if bits > NARROW and not (is_wide or p.failures or (may_widen and _is_reduced_soon(p))):
        return Num(INT, checked(p, name, _in(left, "i64"), _in(right, "i64")))
    elem = int_type(min(bits, WIDEST - 1))
    if bits < WIDEST:
        return Num(INT, p.fn.binary(f"{name} nsw", _in(left, elem), _in(right, elem)), bits)
    if name != "mul":
        return Num(INT, checked(p, name, _in(left, elem), _in(right, elem)), WIDEST - 1)
    left, right = (_within(p, x, WIDEST // 2 - 1) for x in (left, right))
    return _growing(p, name, left, right, left.bits + right.bits + 1, may_widen)


def _within(p: Path, value: Num, bits: int) -> Num:
    if value.bits <= bits:
        return value
    small = _in(value, int_type(bits))
    p.require(p.fn.icmp("eq", extended(small, value.reg.elem), value.reg), _OVERFLOW)
    return Num(INT, small, bits)


def floor_divide(p: Path, left: Reg, right: Reg) -> tuple[Reg, Reg]:
    """The quotient and the remainder of two words. LLVM drops the one that is not used."""
    fn, known = p.fn, right.constant
    if known is not None and known > 0 and not int(known) & (int(known) - 1):
        return fn.binary("ashr", left, int(known).bit_length() - 1), left & int(known) - 1
    p.expect(fn.icmp("ne", right, 0), "a division by zero")
    if known is None or known < 0:
        p.require(fn.icmp("ne", left, -(1 << NARROW)), _OVERFLOW)
    quotient, rest = fn.binary("sdiv", left, right), fn.binary("srem", left, right)
    wraps = fn.icmp("ne", rest, 0) & fn.icmp("slt", rest ^ right, 0)
    return quotient - fn.convert("zext", wraps, "i64"), rest + fn.select(wraps, right, 0)


def _wide_remainder(p: Path, left: Num, right: Num) -> Num | None:
    fn, known = p.fn, right.reg.constant
    if known is not None and known > 0 and not int(known) & (int(known) - 1):
        return _bitwise(
            p, "and", left, Num(INT, fn.const(right.reg.elem, known - 1), right.bits - 1)
        )
    if right.bits > NARROW + 1:
        return None
    p.require(fn.icmp("sgt", right.reg, 0), "a divisor is not positive")
    value, divisor = _in(left, int_type(max(left.bits, NARROW + 1))), _in(right, "i64")
    is_negative = fn.icmp("slt", value, 0)
    magnitude = fn.select(is_negative, -value, value)
    limbs = [fn.convert("trunc", magnitude >> k, "i64") for k in range(0, int(value.elem[1:]), 64)]
    # Most such values fit a word after all, and then LLVM can divide by a constant cheaply.
    fn.branch(fn.icmp("eq", magnitude >> 64, 0), short := fn.label(), long := fn.label())
    fn.begin(short)
    quick = fn.binary("urem", limbs[0], divisor)
    fn.jump(done := fn.label())
    fn.begin(long)
    rest = limbs.pop()
    for limb in reversed(limbs):
        rest = fn.call("py_remainder", "i64", rest, limb, divisor)
    fn.begin(done)
    rest = fn.phi((quick, short), (rest, long))
    rest = fn.select(is_negative & fn.icmp("ne", rest, 0), divisor - rest, rest)
    return Num(INT, fn.convert("zext", rest, int_type(right.bits)), right.bits)


def _bitwise(p: Path, name: str, left: Num, right: Num) -> Num:
    bits = max(left.bits, right.bits)
    reg = p.fn.binary(name, _in(left, int_type(bits)), _in(right, int_type(bits)))
    mask = min(left, right, key=lambda x: x.bits)
    if name == "and" and mask.bits < bits:
        if mask.reg.constant is None and bits > NARROW and not p.failures:
            p.require(p.fn.icmp("sge", mask.reg, 0), "a mask is negative")
            bits = mask.bits
        elif (mask.reg.constant or 0) > 0:
            bits = mask.bits
    return _result(reg, bits)


def _shift(p: Path, operation: Operator, left: Num, right: Num) -> Num | None:
    fn, count = p.fn, narrow(p, right)
    p.expect(fn.icmp("sge", count, 0), "a negative shift")
    known = None if count.constant is None else max(int(count.constant), 0)
    if operation is operator.rshift:
        most = int(left.reg.elem[1:]) - 1
        count = extended(fn.intrinsic("umin", count, most), left.reg.elem)
        return _result(fn.binary("ashr", left.reg, count), max(left.bits - (known or 0), 1))
    is_wide = left.bits > NARROW or bool(p.failures) or _is_reduced_soon(p)
    most = known if known is not None else NARROW + 1 if is_wide else NARROW - 1
    if most > (NARROW + 1 if known is None else WIDEST // 2 - 2):
        return None
    p.require(fn.icmp("ule", count, most), _OVERFLOW)
    elem = int_type(most + 1)
    factor = Num(INT, fn.const(elem, 1) << extended(count, elem), most + 1)
    return _growing(p, "mul", left, factor, left.bits + most + 1, may_widen=True)


def _power(p: Path, base: Num, exponent: Num) -> Num | None:
    known = exponent.reg.constant
    if base.reg.constant == 2 and known is None:
        p.require(p.fn.icmp("sge", narrow(p, exponent), 0), "a negative exponent")
        return _shift(p, operator.lshift, Num(INT, p.word(1), 1), exponent)
    if known is None or not 1 <= known <= 8:
        return None
    result: Num | None = base
    for _ in range(int(known) - 1):
        result = result and binary(p, operator.mul, result, base)
    return result and Num(INT, result.reg, result.bits)


def binary(p: Path, operation: Operator, left: Num, right: Num) -> Num | None:
    if operation in _BITWISE and left.kind is BOOL and right.kind is BOOL:
        return Num(BOOL, p.fn.binary(_BITWISE[operation], left.reg, right.reg))
    left, right = as_int(left), as_int(right)
    widest = max(left.bits, right.bits)
    if operation in _PREDICATES:
        regs = _in(left, int_type(widest)), _in(right, int_type(widest))
        return Num(BOOL, p.fn.icmp(_PREDICATES[operation], *regs))
    if operation in _CHECKED:
        is_product = operation is operator.mul
        bits = left.bits + right.bits + 1 if is_product else widest + 1
        return _growing(p, _CHECKED[operation], left, right, bits, may_widen=is_product)
    if operation in _BITWISE:
        return _bitwise(p, _BITWISE[operation], left, right)
    if operation in (operator.lshift, operator.rshift):
        return _shift(p, operation, left, right)
    if operation is operator.mod and widest > NARROW:
        return _wide_remainder(p, left, right)
    if operation in (operator.mod, operator.floordiv):
        quotient, rest = floor_divide(p, narrow(p, left), narrow(p, right))
        return Num(INT, rest, right.bits) if operation is operator.mod else Num(INT, quotient)
    return _power(p, left, right) if operation is operator.pow else None


def modular_power(p: Path, base: Num, exponent: Num, modulus: Num) -> Num:
    fn, (a, b, m) = p.fn, (narrow(p, x) for x in (base, exponent, modulus))
    p.require(fn.icmp("sgt", m, 0) & fn.icmp("sge", b, 0), "a negative exponent or modulus")
    return Num(INT, fn.call("py_modular_power", "i64", floor_divide(p, a, m)[1], b, m))
