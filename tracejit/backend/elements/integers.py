"""Ops on booleans and integers."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial

from tracejit.backend.builder import Reg, bits_of, type_text
from tracejit.backend.elements.flags import signal
from tracejit.backend.elements.values import Lowerings
from tracejit.float_errors import DIVIDE, OVERFLOW
from tracejit.ir.ops import Fn
from tracejit.ir.originals import np
from tracejit.numpy_internals import CLIP

COMPARISONS: dict[np.ufunc, str] = {
    np.equal: "eq",
    np.not_equal: "ne",
    np.less: "lt",
    np.less_equal: "le",
    np.greater: "gt",
    np.greater_equal: "ge",
}


def compare(relation: str, a_signed: bool, b_signed: bool, a: Reg, b: Reg) -> Reg:
    """Compare exactly, even an int64 with a uint64."""
    fn = a.fn
    prefix = "" if relation in ("eq", "ne") else "s" if a_signed and b_signed else "u"
    result = fn.icmp(prefix + relation, a, b)
    if a_signed == b_signed:
        return result
    negative = fn.icmp("slt", a if a_signed else b, 0)
    holds_if_negative = relation in (("ne", "lt", "le") if a_signed else ("ne", "gt", "ge"))
    return fn.select(negative, holds_if_negative, result)


def _literal(x: Reg, signed: bool) -> int | None:
    if x.constant is None:
        return None
    span = 1 << bits_of(x.elem)
    lowest = -span // 2 if signed else 0
    return (int(x.constant) - lowest) % span + lowest


def _sign_mask(x: Reg) -> Reg:
    return x.fn.binary("ashr", x, bits_of(x.elem) - 1)


def _quotient(signed: bool, a: Reg, b: Reg) -> Reg:
    """Divide towards zero, where that cannot trap."""
    fn, width = a.fn, bits_of(a.elem)
    if width == 64 or b.constant is not None or a.lanes < 4 or a.lanes.bit_count() != 1:
        return fn.binary("sdiv" if signed else "udiv", a, b)
    # There is no vector division of integers, but a wide enough float truncates exactly.
    elem, op = "double" if width == 32 else "float", "sitofp" if signed else "uitofp"
    may_not_fit = width == 32 and not signed
    divisor = fn.intrinsic("umax", b, 2) if may_not_fit else b
    ratio = fn.convert(op, a, elem) / fn.fence(fn.convert(op, divisor, elem))
    result = fn.convert("trunc", fn.convert("fptosi", ratio, "i32"), a.elem)
    return fn.select(fn.icmp("eq", b, 1), a, result) if may_not_fit else result


def _safe_divisor(signed: bool, a: Reg, b: Reg, *, overflow_signals: bool) -> Reg:
    """Replace by one each divisor that would trap, and raise NumPy's flag for it."""
    fn = a.fn
    if _literal(b, signed) not in (None, 0, -1):
        return b
    traps = fn.icmp("eq", b, 0)
    signal(fn, traps, DIVIDE)
    if signed:
        overflows = fn.icmp("eq", a, 1 << (bits_of(a.elem) - 1)) & fn.icmp("eq", b, -1)
        if overflow_signals:
            signal(fn, overflows, OVERFLOW)
        traps |= overflows
    return fn.select(traps, 1, b)


def _floor_by_positive(signed: bool, a: Reg, divisor: int) -> Reg:
    fn = a.fn
    if divisor.bit_count() == 1:
        return fn.binary("ashr" if signed else "lshr", a, divisor.bit_length() - 1)
    if not signed:
        return fn.binary("udiv", a, divisor)
    # For negative a, a // d is ~(~a // d).
    mask = _sign_mask(a)
    return fn.binary("udiv", a ^ mask, divisor) ^ mask


def _rounded_up(rest: Reg, divisor: Reg) -> Reg:
    """Whether the truncated quotient that left `rest` is above the true one."""
    return rest.fn.icmp("ne", rest, 0) & rest.fn.icmp("slt", rest ^ divisor, 0)


def floor_divide(signed: bool, a: Reg, b: Reg) -> Reg:
    fn = a.fn
    if (literal := _literal(b, signed) or 0) > 0:
        return _floor_by_positive(signed, a, literal)
    divisor = _safe_divisor(signed, a, b, overflow_signals=True)
    quotient = _quotient(signed, a, divisor)
    if signed:
        quotient += fn.convert("sext", _rounded_up(a - quotient * divisor, divisor), a.elem)
    return fn.select(fn.icmp("eq", b, 0), 0, quotient)


def fmod(signed: bool, a: Reg, b: Reg) -> Reg:
    divisor = _safe_divisor(signed, a, b, overflow_signals=False)
    return a - _quotient(signed, a, divisor) * divisor


def remainder(signed: bool, a: Reg, b: Reg) -> Reg:
    if (literal := _literal(b, signed) or 0) > 0:
        if literal.bit_count() == 1:
            return a & (literal - 1)
        return a - _floor_by_positive(signed, a, literal) * literal
    rest = fmod(signed, a, b)
    return a.fn.select(_rounded_up(rest, b), rest + b, rest) if signed else rest


def repeated_product(base: Reg, count: int) -> Reg:
    """`base ** count` by squaring, for a positive count."""
    result = base
    for digit in f"{count:b}"[1:]:
        result = result * result * base if digit == "1" else result * result
    return result


def power(base: Reg, exponent: Reg) -> Reg:
    fn = base.fn
    if (count := _literal(exponent, signed=False)) is not None:
        return repeated_product(base, count) if count else base.like(1)
    slots = [fn.alloca(base.elem, base.lanes) for _ in range(3)]
    for slot, value in zip(slots, (base.like(1), base, exponent), strict=True):
        fn.store(value, slot)
    loop, after = fn.label(), fn.label()
    fn.begin(loop)
    result, square, left = (fn.load(slot, base.elem, base.lanes) for slot in slots)
    result = fn.select(fn.convert("trunc", left, "i1"), result * square, result)
    left >>= 1
    for slot, value in zip(slots, (result, square * square, left), strict=True):
        fn.store(value, slot)
    fn.branch(fn.any(fn.icmp("ne", left, 0)), loop, after)
    fn.begin(after)
    return result


def _shift(op: str, a: Reg, count: Reg) -> Reg:
    """A count that is negative or past the width shifts everything out."""
    fn, last = a.fn, bits_of(a.elem) - 1
    if op == "ashr":
        return fn.binary(op, a, fn.intrinsic("umin", count, last))
    steps = count & last
    if op == "shl" and "avx2" not in fn.module.features and a.lanes > 1 and count.constant is None:
        # SSE2 multiplies by a power of two converted from a float, and 2^31 is "invalid".
        a, steps = a << (steps & 1), steps & ~1
    return fn.select(fn.icmp("ugt", count, last), 0, fn.binary(op, a, steps))


def _overflows(name: str, a: Reg, b: Reg) -> Reg:
    fn, callee = a.fn, f"llvm.{name}.with.overflow.{a.suffix}"
    pair = f"{{{a.type}, {type_text('i1', a.lanes)}}}"
    return fn.value(f"extractvalue {fn.call(callee, pair, a, b)}, 1", "i1", a.lanes)


def _absolute(x: Reg) -> Reg:
    wraps = x.fn.const("i1", False)
    return x.fn.call(f"llvm.abs.{x.suffix}", x.elem, x, wraps, lanes=x.lanes)


def _intrinsic(name: str) -> Callable[[Reg, Reg], Reg]:
    return lambda a, b: a.fn.intrinsic(name, a, b)


def _always(answer: bool) -> Callable[[Reg], Reg]:
    return lambda x: x.fn.const("i1", answer, x.lanes)


def _same(x: Reg) -> Reg:
    return x


def _lowerings(signed: bool) -> Lowerings:
    prefix = "s" if signed else "u"
    larger, smaller = _intrinsic(prefix + "max"), _intrinsic(prefix + "min")
    magnitude = _absolute if signed else _same

    def sign(x: Reg) -> Reg:
        return smaller(larger(x, x.like(-1)) if signed else x, x.like(1))

    def bitwise_count(x: Reg) -> Reg:
        return x.fn.convert("trunc", x.fn.intrinsic("ctpop", magnitude(x)), "i8")

    return {
        **dict.fromkeys((np.positive, np.conjugate, np.floor, np.ceil, np.trunc), _same),
        np.add: operator.add,
        np.subtract: operator.sub,
        np.multiply: operator.mul,
        np.negative: operator.neg,
        np.square: lambda x: x * x,
        np.absolute: magnitude,
        np.sign: sign,
        np.floor_divide: partial(floor_divide, signed),
        np.remainder: partial(remainder, signed),
        np.fmod: partial(fmod, signed),
        np.power: power,
        np.maximum: larger,
        np.fmax: larger,
        np.minimum: smaller,
        np.fmin: smaller,
        CLIP: lambda x, low, high: smaller(larger(x, low), high),
        np.bitwise_and: operator.and_,
        np.bitwise_or: operator.or_,
        np.bitwise_xor: operator.xor,
        np.invert: operator.invert,
        np.bitwise_count: bitwise_count,
        np.left_shift: partial(_shift, "shl"),
        np.right_shift: partial(_shift, "ashr" if signed else "lshr"),
        np.isnan: _always(False),
        np.isinf: _always(False),
        np.isfinite: _always(True),
        Fn.ADD_OVERFLOWS: partial(_overflows, prefix + "add"),
        Fn.SUBTRACT_OVERFLOWS: partial(_overflows, prefix + "sub"),
        Fn.MULTIPLY_OVERFLOWS: partial(_overflows, prefix + "mul"),
    }


SIGNED, UNSIGNED = _lowerings(signed=True), _lowerings(signed=False)
BOOLEAN: Lowerings = {
    **UNSIGNED,
    **dict.fromkeys((np.add, np.maximum, np.fmax), operator.or_),
    **dict.fromkeys((np.multiply, np.minimum, np.fmin), operator.and_),
}
LOGICAL: Lowerings = {
    np.logical_and: operator.and_,
    np.logical_or: operator.or_,
    np.logical_xor: operator.xor,
    np.logical_not: operator.invert,
}
