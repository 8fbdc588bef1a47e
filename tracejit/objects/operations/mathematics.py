"""The numeric builtins, and `math`."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

from tracejit.backend.builder import Reg
from tracejit.objects.composites import reductions
from tracejit.objects.core.narrowing import as_number
from tracejit.objects.core.path import Path
from tracejit.objects.model import kinds
from tracejit.objects.model.kinds import BOOL, FLOAT, INT, NP_FLOAT
from tracejit.objects.model.values import Call, Const, Num, Outcome, Value
from tracejit.objects.native.arithmetic import is_finite, ordered
from tracejit.objects.operations import integers, numbers
from tracejit.objects.operations.registry import intrinsic

#: Those of `math` that are the C library's, with their numbers of arguments.
_OF_LIBM = dict.fromkeys(("exp", "expm1", "log", "log2", "log10", "log1p", "erf", "erfc"), 1)
_OF_LIBM |= {f"{a}{x}{h}": 1 for a in ("", "a") for x in ("sin", "cos", "tan") for h in ("", "h")}
_OF_LIBM |= dict.fromkeys(("atan2", "pow", "fmod"), 2)
_OF_LLVM = {"sqrt": 1, "fabs": 1, "copysign": 2}


def _floats(p: Path, args: tuple[Value, ...]) -> list[Reg] | None:
    found = [as_number(p, x) for x in args]
    if p.failures or not all(found):
        return None
    return [numbers.to_float(p, x) for x in found if x]


def evaluate(p: Path, name: str, regs: list[Reg]) -> Reg:
    result = p.fn.intrinsic(name, *regs) if name in _OF_LLVM else p.fn.call(name, "double", *regs)
    if name not in ("fabs", "copysign"):
        p.require(is_finite(result), numbers.NOT_FINITE)
    return result


def _register_function(name: str, count: int) -> None:
    @intrinsic(getattr(math, name))
    def of_math(p: Path, *args: Value) -> Outcome:
        regs = _floats(p, args) if len(args) == count else None
        return regs and Num(FLOAT, evaluate(p, name, regs))  # type: ignore[return-value]


for _name, _count in (_OF_LIBM | _OF_LLVM).items():
    _register_function(_name, _count)


@intrinsic(math.hypot)
def _hypot(p: Path, first: Value, second: Value) -> Outcome:
    """Borges's corrected square root, which is rounded as well as CPython's own method."""
    if (regs := _floats(p, (first, second))) is None:
        return None
    fn, (a, b) = p.fn, (p.fn.intrinsic("fabs", x) for x in regs)
    is_larger = ordered("ogt", a, b)
    x, y = fn.select(is_larger, a, b), fn.select(is_larger, b, a)
    fma = functools.partial(fn.intrinsic, "fma")
    root = fn.intrinsic("sqrt", fma(x, x, y * y))
    is_zero = ordered("oeq", a + b, 0.0)
    is_moderate = ordered("ogt", root, 1e-140) & ordered("olt", root, 1e140)
    p.require(is_moderate | is_zero, "a length is too large or too small")
    square, larger = root * root, x * x
    excess = fma(-y, y, square - larger) + fma(root, root, -square) - fma(x, x, -larger)
    return Num(FLOAT, fn.select(is_zero, root, root - excess / (root + root)))


TESTS = {
    "isnan": lambda x: ordered("uno", x, 0.0),
    "isinf": lambda x: ordered("oeq", x.fn.intrinsic("fabs", x), math.inf),
    "isfinite": is_finite,
}


def _register_test(name: str) -> None:
    @intrinsic(getattr(math, name))
    def handler(p: Path, value: Value) -> Outcome:
        number = as_number(p, value)
        return Num(BOOL, TESTS[name](number.reg)) if number and number.reg.is_float else None


for _name in TESTS:
    _register_test(_name)


def truncated(p: Path, reg: Reg) -> Reg:
    is_small = ordered("olt", p.fn.intrinsic("fabs", reg), 2.0**kinds.NARROW)
    p.require(is_small, "a float does not fit an int of 64 bits")
    return p.fn.convert("fptosi", reg, "i64")


def _register_rounding(function: Any, rounding: str) -> None:
    @intrinsic(function)
    def handler(p: Path, value: Value) -> Outcome:
        number = as_number(p, value)
        if number is None or (p.failures and number.reg.is_float):
            return None
        if number.kind in (FLOAT, NP_FLOAT) or (number.reg.is_float and function is int):
            return Num(INT, truncated(p, p.fn.intrinsic(rounding, number.reg)))
        return integers.as_int(number) if function is int or number.kind is INT else None


for _function, _rounding in {
    int: "trunc",
    math.trunc: "trunc",
    round: "rint",
    math.floor: "floor",
    math.ceil: "ceil",
}.items():
    _register_rounding(_function, _rounding)


@intrinsic(operator.index)
def _index(p: Path, value: Value) -> Outcome:
    number = as_number(p, value)
    return value if number is not None and number.kind is INT else None


@intrinsic(int)
def _zero(p: Path) -> Outcome:
    return Const(0)


@intrinsic(float)
def _float(p: Path, value: Value = Const(0.0)) -> Outcome:  # noqa: B008
    if type(value) is Const and type(value.value) is str and value.value in ("inf", "-inf"):
        return Num(FLOAT, p.fn.const("double", float(value.value)))
    number = as_number(p, value)
    if number is None or number.kind is FLOAT:
        return number
    return Num(FLOAT, numbers.to_float(p, number))


@intrinsic(int.bit_length)
def _bit_length(p: Path, value: Value) -> Outcome:
    number = as_number(p, value)
    if number is None or number.kind is not INT or number.reg.elem != "i64":
        return None
    fn, no = p.fn, p.fn.const("i1", 0)
    zeros = fn.call("llvm.ctlz.i64", "i64", fn.call("llvm.abs.i64", "i64", number.reg, no), no)
    return Num(INT, 64 - zeros, 7)


def _register_of_ints(function: Any, composite: Any) -> None:
    @intrinsic(function)
    def handler(p: Path, *args: Value) -> Outcome:
        found = [as_number(p, x) for x in args]
        are_words = all(x and x.kind is INT and x.reg.elem == "i64" for x in found)
        fits = are_words and len(args) == composite.__code__.co_argcount
        return Call(Const(composite), list(args)) if fits else None


_register_of_ints(math.gcd, reductions.greatest_divisor)
_register_of_ints(math.isqrt, reductions.integer_root)


@intrinsic(pow)
def _power(p: Path, *args: Value) -> Outcome:
    found = [x for x in (as_number(p, x) for x in args) if x]
    if len(found) == len(args) == 2:
        return numbers.binary(p, operator.pow, *found)
    if len(found) == len(args) == 3 and all(x.kind is INT for x in found):
        return integers.modular_power(p, *found)
    return None


def _register_extreme(function: Any, comparison: Any) -> None:
    @intrinsic(function)
    def handler(p: Path, *args: Value) -> Outcome:
        """Numbers of one kind need no branch, unless their boxes are kept."""
        found = [x for x in (as_number(p, x) for x in args) if x and x.box is None]
        if (
            len(args) < 2
            or len(found) < len(args)
            or len({(x.kind, x.reg.elem) for x in found}) > 1
        ):
            return None
        best = found[0]
        for other in found[1:]:
            if (wins := numbers.binary(p, comparison, other, best)) is None:
                return None
            reg = p.fn.select(wins.reg, other.reg, best.reg)
            best = Num(
                best.kind, reg, max(best.bits, other.bits), None, best.origins | other.origins
            )
        return best


_register_extreme(min, operator.lt)
_register_extreme(max, operator.gt)
