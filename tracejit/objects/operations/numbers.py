"""Arithmetic and comparison of Python's numbers and NumPy's scalars.

Wherever CPython would raise or NumPy would warn, a check exits first, and they do.
"""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable
from typing import Any

from tracejit.backend.builder import Reg
from tracejit.ir.originals import np
from tracejit.objects.core.path import Path
from tracejit.objects.model import kinds
from tracejit.objects.model.kinds import BOOL, DTYPES, FLOAT, INT, NP_BOOL, Kind
from tracejit.objects.model.values import Num
from tracejit.objects.native.arithmetic import extended, is_finite, ordered
from tracejit.objects.operations import integers

Operator = Callable[..., Any]

COMPARISONS = {
    operator.lt: "olt",
    operator.le: "ole",
    operator.gt: "ogt",
    operator.ge: "oge",
    operator.eq: "oeq",
    operator.ne: "une",
}
_ARITHMETIC = {
    operator.add: "fadd",
    operator.sub: "fsub",
    operator.mul: "fmul",
    operator.truediv: "fdiv",
}
_DIVISIONS = {operator.mod: "py_float_modulo", operator.floordiv: "py_float_floor_divide"}
_BITWISE = (operator.and_, operator.or_, operator.xor)
_EXACT_BITS = 53
NOT_FINITE = "a result is not finite"


def to_float(p: Path, value: Num, elem: str = "double", *, is_exact: bool = False) -> Reg:
    fn, reg = p.fn, value.reg
    if reg.elem == "double" and elem == "float":
        small = fn.convert("fptrunc", reg, elem)
        p.require(is_finite(small) & (ordered("oeq", reg, 0.0) | _is_normal(small)), NOT_FINITE)
        return small
    if reg.is_float:
        return fn.convert("fpext", reg, elem)
    if reg.elem == "i1":
        return fn.convert("uitofp", reg, elem)
    if value.kind is INT and value.bits == kinds.NARROW + 1 and not is_exact:
        is_negative = fn.icmp("slt", reg, 0)
        magnitude = fn.select(is_negative, -reg, reg)
        p.require(fn.icmp("eq", magnitude >> 64, 0), "an int is too large")
        rounded = fn.convert("uitofp", fn.convert("trunc", magnitude, "i64"), "double")
        return to_float(p, Num(FLOAT, fn.select(is_negative, -rounded, rounded)), elem)
    word = integers.narrow(p, value)
    if (is_exact or elem == "float") and value.bits > _EXACT_BITS:
        is_small = fn.icmp("ule", word + (1 << _EXACT_BITS), 2 << _EXACT_BITS)
        p.require(is_small, "an int has no equal float")
    return fn.convert("sitofp", word, elem)


def _is_normal(value: Reg) -> Reg:
    least = sys.float_info.min if value.elem == "double" else 2.0**-126
    return ordered("oge", value.fn.intrinsic("fabs", value), least) & is_finite(value)


def _power(p: Path, base: Reg, exponent: Num) -> Reg:
    if exponent.reg.constant == 2:
        return base * base
    name = "pow" if base.elem == "double" else "powf"
    return p.fn.call(name, base.elem, base, to_float(p, exponent, base.elem))


def _python_floats(p: Path, operation: Operator, left: Num, right: Num) -> Num | None:
    fn, has_ints = p.fn, left.kind is not FLOAT and right.kind is not FLOAT
    is_exact = has_ints or operation in COMPARISONS
    if not (
        operation in _ARITHMETIC or operation in _DIVISIONS or is_exact or operation is operator.pow
    ):
        return None
    a, b = (to_float(p, x, is_exact=is_exact) for x in (left, right))
    if operation in COMPARISONS:
        return Num(BOOL, ordered(COMPARISONS[operation], a, b))
    if operation is operator.pow:
        p.require(is_finite(result := _power(p, a, right)), NOT_FINITE)
        return Num(FLOAT, result)
    if (operation is operator.truediv or operation in _DIVISIONS) and not right.reg.constant:
        p.expect(ordered("une", b, 0.0), "a division by zero")
    if operation in _DIVISIONS:
        return Num(FLOAT, fn.call(_DIVISIONS[operation], "double", a, b))
    return Num(FLOAT, fn.binary(_ARITHMETIC[operation], a, b))


@functools.cache
def _result_kind(operation: Operator, *operands: Kind) -> Kind | None:
    """What NumPy makes of scalars of these kinds, if that is unboxed too."""
    try:
        result = kinds.kind_of(operation(*(each.cls(1) for each in operands)))
    except TypeError:
        return None
    return result if result in DTYPES else None


def require_no_warning(p: Path, result: Reg, a: Reg, b: Reg, *, may_underflow: bool) -> None:
    fn = p.fn
    with fn.when(~(_is_normal(result) if may_underflow else is_finite(result)), rare=True):
        wide = (fn.convert("fpext", x, "double") for x in (result, a, b))
        p.require(fn.icmp("eq", fn.call("py_may_warn", "i32", *wide), 0), "NumPy may warn")


def fitting(p: Path, word: Reg, kind: Kind) -> Reg:
    """Exit unless an integer is in the range of a dtype."""
    if kind is not kinds.NP_INT:
        limits = np.iinfo(DTYPES[kind])
        fits = p.fn.icmp("ule", word - int(limits.min), int(limits.max) - int(limits.min))
        p.require(fits, "an integer does not fit its dtype")
    return word


def _numpy_floats(p: Path, operation: Operator, left: Num, right: Num, kind: Kind) -> Num | None:
    elem = kinds.REGISTERS[kind]
    if operation in _DIVISIONS and elem != "double":
        return None
    a, b = to_float(p, left, elem), to_float(p, right, elem)
    if operation in COMPARISONS:
        return Num(NP_BOOL, ordered(COMPARISONS[operation], a, b))
    if operation in _DIVISIONS:
        p.require(_is_normal(b) & is_finite(a / b), "NumPy may warn")
        return Num(kind, p.fn.call(_DIVISIONS[operation], elem, a, b))
    if operation is operator.pow:
        p.require(is_finite(b), NOT_FINITE)
    result = (
        _power(p, a, right)
        if operation is operator.pow
        else p.fn.binary(_ARITHMETIC[operation], a, b)
    )
    require_no_warning(p, result, a, b, may_underflow=operation not in (operator.add, operator.sub))
    return Num(kind, result)


def _numpy_scalars(p: Path, operation: Operator, left: Num, right: Num) -> Num | None:
    is_comparison = operation in COMPARISONS
    kind = _result_kind(operator.add if is_comparison else operation, left.kind, right.kind)
    if kind is None or p.failures:
        return None
    if DTYPES[kind].kind == "f":
        return _numpy_floats(p, operation, left, right, kind)
    if kind is NP_BOOL and not is_comparison:
        if operation not in _BITWISE:
            return None
        return Num(kind, operation(left.reg, right.reg))
    operands = [Num(INT, integers.narrow(p, x)) for x in (left, right)]
    for value, given in zip(operands, (left, right), strict=True):
        if given.kind is INT and not is_comparison:
            fitting(p, value.reg, kind)
    if (result := integers.binary(p, operation, *operands)) is None:
        return None
    if is_comparison:
        return Num(NP_BOOL, result.reg)
    return Num(kind, fitting(p, integers.narrow(p, result), kind))


def binary(p: Path, operation: Operator, left: Num, right: Num) -> Num | None:
    if operation is operator.matmul:
        return None
    if left.kind in DTYPES or right.kind in DTYPES:
        return _numpy_scalars(p, operation, left, right)
    if FLOAT in (left.kind, right.kind) or operation is operator.truediv:
        return _python_floats(p, operation, left, right)
    return integers.binary(p, operation, left, right)


def truth(value: Num) -> Reg:
    reg = value.reg
    if reg.elem == "i1":
        return reg
    return ordered("une", reg, 0.0) if reg.is_float else reg.fn.icmp("ne", reg, 0)


def unary(p: Path, operation: Operator, value: Num) -> Num | None:
    fn, kind, reg = p.fn, value.kind, value.reg
    if reg.is_float:
        forms = {
            operator.neg: lambda: -reg,
            operator.pos: lambda: reg,
            abs: lambda: fn.intrinsic("fabs", reg),
        }
        return Num(kind, forms[operation]()) if operation in forms else None
    if kind is NP_BOOL or (kind is BOOL and operation is operator.invert):
        return Num(kind, ~reg) if kind is NP_BOOL and operation is operator.invert else None
    value = integers.as_int(value)
    result: Num | None = Num(
        INT, ~value.reg if operation is operator.invert else value.reg, value.bits
    )
    if operation in (operator.neg, abs):
        result = integers.binary(p, operator.sub, Num(INT, p.word(0), 0), value)
    if operation is abs and result is not None:
        same = extended(value.reg, result.reg.elem)
        result = Num(INT, fn.select(fn.icmp("slt", same, 0), result.reg, same), result.bits)
    if result is None or kind not in DTYPES:
        return result
    return Num(kind, fitting(p, integers.narrow(p, result), kind))
