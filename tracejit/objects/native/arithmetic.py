"""Shared machine code for integers beyond 64 bits, and for the rarer cases of floats."""

from __future__ import annotations

import sys

from tracejit.backend.builder import Function, Module, Reg
from tracejit.objects.native.boxes import define

_HALF = 32


def extended(reg: Reg, elem: str) -> Reg:
    """An int in a register of another width. A narrower one keeps only its low bits."""
    if reg.constant is not None:
        half = 1 << (int(elem[1:]) - 1)
        return reg.fn.const(elem, (int(reg.constant) + half) % (2 * half) - half)
    return reg.fn.convert("sext" if int(elem[1:]) > int(reg.elem[1:]) else "trunc", reg, elem)


def _digit_remainder(fn: Function, rest: Reg, digit: Reg, divisor: Reg) -> Reg:
    """`(rest << 32 | digit) % divisor`, whose top bit is set: a step of Knuth's algorithm D."""
    high, low = divisor >> _HALF, divisor & ((1 << _HALF) - 1)
    guess = fn.binary("udiv", rest, high)
    have, need = (rest - guess * high) << _HALF | digit, guess * low
    short = need - have  # The guess is too large by at most two.
    repaid = fn.select(fn.icmp("ugt", short, divisor), divisor + divisor, divisor)
    return fn.select(fn.icmp("ult", have, need), repaid - short, have - need)


def _remainder(module: Module) -> None:
    """`(high << 64 | low) % divisor`, all unsigned. LLVM would call a library we may lack."""
    fn = define(module, "py_remainder", "i64", "i64", "i64", "i64")
    high, low, divisor = fn.parameters
    with fn.when(fn.icmp("eq", high, 0)):
        fn.ret(fn.binary("urem", low, divisor))
    shift = fn.call("llvm.ctlz.i64", "i64", divisor, fn.const("i1", 0))
    rest = fn.intrinsic("fshl", fn.binary("urem", high, divisor), low, shift)
    low, divisor = low << shift, divisor << shift
    for digit in (low >> _HALF, low & ((1 << _HALF) - 1)):
        rest = _digit_remainder(fn, rest, digit, divisor)
    fn.ret(rest >> shift)


def _high_product(left: Reg, right: Reg) -> Reg:
    fn = left.fn
    product = fn.convert("zext", left, "i128") * fn.convert("zext", right, "i128")
    return fn.convert("trunc", product >> 64, "i64")


def _modular_power(module: Module) -> None:
    """`pow(base, exponent, modulus)`, for `0 <= base < modulus` and `0 <= exponent`."""
    fn = define(module, "py_modular_power", "i64", "i64", "i64", "i64")
    base, exponent, modulus = fn.parameters
    reciprocal = fn.binary("udiv", modulus.like(-1), modulus)

    def barrett(left: Reg, right: Reg) -> Reg:
        product = left * right
        rest = product - _high_product(product, reciprocal) * modulus
        return fn.select(fn.icmp("uge", rest, modulus), rest - modulus, rest)

    def general(left: Reg, right: Reg) -> Reg:
        return fn.call("py_remainder", "i64", _high_product(left, right), left * right, modulus)

    for times, applies in ((barrett, fn.icmp("ult", modulus, 1 << _HALF)), (general, None)):
        with fn.when(applies or fn.const("i1", 1)):
            result, square, bits = (fn.alloca("i64") for _ in range(3))
            fn.store(fn.convert("zext", fn.icmp("ne", modulus, 1), "i64"), result)
            fn.store(base, square)
            fn.store(exponent, bits)
            fn.begin(step := fn.label())
            so_far, factor, left = (fn.load(x, "i64") for x in (result, square, bits))
            with fn.when(fn.icmp("eq", left, 0)):
                fn.ret(so_far)
            fn.store(fn.select(fn.icmp("ne", left & 1, 0), times(so_far, factor), so_far), result)
            fn.store(times(factor, factor), square)
            fn.store(left >> 1, bits)
            fn.jump(step)
    fn.terminate("unreachable")


def ordered(predicate: str, left: Reg, right: Reg | float) -> Reg:
    """A plain comparison of floats. Object programs do not read the floating-point flags."""
    return left.fn.value(f"fcmp {predicate} {left}, {left.like(right).name}", "i1")


def is_finite(value: Reg) -> Reg:
    return ordered("olt", value.fn.intrinsic("fabs", value), float("inf"))


def _float_division(module: Module) -> None:
    """Python's `%` and `//` of floats, by a divisor that is not zero."""
    for name in ("py_float_modulo", "py_float_floor_divide"):
        fn = define(module, name, "double", "double", "double")
        left, right = fn.parameters
        rest = fn.call("fmod", "double", left, right)
        has_rest = ordered("une", rest, 0.0)
        wraps = has_rest & (ordered("olt", right, 0.0) ^ ordered("olt", rest, 0.0))
        if name == "py_float_modulo":
            zero = fn.intrinsic("copysign", rest.like(0.0), right)
            fn.ret(fn.select(has_rest, fn.select(wraps, rest + right, rest), zero))
            continue
        quotient = (left - rest) / right
        quotient = fn.select(wraps, quotient - 1.0, quotient)
        whole = fn.intrinsic("floor", quotient)
        whole = fn.select(ordered("ogt", quotient - whole, 0.5), whole + 1.0, whole)
        zero = fn.intrinsic("copysign", rest.like(0.0), left / right)
        fn.ret(fn.select(ordered("une", quotient, 0.0), whole, zero))


def _may_warn(module: Module) -> None:
    """Whether NumPy may report a floating-point error for a result that is not a normal number."""
    fn = define(module, "py_may_warn", "i32", "double", "double", "double")
    result, left, right = fn.parameters
    has_nan, are_finite = ordered("uno", left, right), is_finite(left) & is_finite(right)
    is_invalid = ordered("uno", result, 0.0) & ~has_nan
    overflows = ~is_finite(result) & are_finite
    is_tiny = ordered("olt", fn.intrinsic("fabs", result), sys.float_info.min**0.1)
    underflows = is_tiny & are_finite & ordered("one", left, 0.0) & ordered("one", right, 0.0)
    fn.ret(fn.convert("zext", is_invalid | overflows | underflows, "i32"))


def add_to(module: Module) -> None:
    for part in (_remainder, _modular_power, _float_division, _may_warn):
        part(module)
