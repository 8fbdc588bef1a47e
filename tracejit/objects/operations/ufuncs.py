"""NumPy's elementwise functions, of numbers and of short vectors."""

from __future__ import annotations

import functools
import operator
from typing import Any

from tracejit.ir.originals import np
from tracejit.objects.core.boxing import to_word
from tracejit.objects.core.path import Path
from tracejit.objects.model.kinds import INT, NP_FLOAT, Kind
from tracejit.objects.model.values import Num, Outcome, Value
from tracejit.objects.native.arithmetic import ordered
from tracejit.objects.operations import arrays, integers, mathematics, numbers, vectors
from tracejit.objects.operations.registry import intrinsic
from tracejit.objects.operations.vectors import Rule

#: Each with its name in the C library.
_OF_LIBM = {x: x for x in ("sqrt", "exp", "expm1", "log", "log2", "log10", "log1p")}
_OF_LIBM |= {x + h: x + h for x in ("sin", "cos", "tan") for h in ("", "h")}
_OF_LIBM |= {"arc" + x: "a" + x for x in ("sin", "cos", "tan", "tan2")} | {"hypot": "hypot"}
_NEVER_TINY = ("sqrt", "log", "log2", "log10", "cos", "cosh", "acos")
_OPERATORS = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.divide: operator.truediv,
    np.power: operator.pow,
    np.mod: operator.mod,
}


def _register(function: Any, rule: Rule, count: int = 0, *also: Any) -> None:
    @intrinsic(function, *also)
    def apply(p: Path, *operands: Value) -> Outcome:
        is_plain = len(operands) == (count or function.nin)
        return vectors.mapped(p, function, rule, *operands) if is_plain else None


def _promoting(rule: Rule) -> Rule:
    """Give a rule its operands in the kind of its result."""

    def promoted(p: Path, kind: Kind, *operands: Num) -> Num | None:
        # NumPy takes an int of more than 64 bits for an object.
        words = [Num(INT, integers.narrow(p, x)) if x.kind is INT else x for x in operands]
        return rule(p, kind, *(arrays.converted(p, x, kind) for x in words))

    return promoted


def _of_libm(name: str, p: Path, kind: Kind, *operands: Num) -> Num | None:
    if kind is not NP_FLOAT:
        return None
    result = mathematics.evaluate(p, name, regs := [x.reg for x in operands])
    if name not in _NEVER_TINY:
        numbers.require_no_warning(p, result, regs[0], regs[-1], may_underflow=True)
    return Num(kind, result)


def _rounded(name: str, p: Path, kind: Kind, number: Num) -> Num | None:
    return Num(kind, p.fn.intrinsic(name, number.reg)) if number.reg.is_float else None


def _tested(name: str, p: Path, kind: Kind, number: Num) -> Num | None:
    return Num(kind, mathematics.TESTS[name](number.reg)) if number.reg.is_float else None


def beats(p: Path, comparison: Any, one: Num, other: Num) -> Num | None:
    """Compare two elements of one kind. NumPy is left to pass a NaN on."""
    if one.reg.is_float:
        p.require(ordered("ord", one.reg, other.reg), "an element is NaN")
    return numbers.binary(p, comparison, one, other)


def extreme(comparison: Any, p: Path, kind: Kind, one: Num, other: Num) -> Num | None:
    wins = beats(p, comparison, one, other)
    return wins and Num(kind, p.fn.select(wins.reg, one.reg, other.reg))


def _clipped(p: Path, kind: Kind, number: Num, low: Num, high: Num) -> Num | None:
    raised = extreme(operator.lt, p, kind, high, low)  # Bounds in the wrong order give `high`.
    is_low, is_high = beats(p, operator.lt, number, low), beats(p, operator.gt, number, high)
    if raised is None or is_low is None or is_high is None:
        return None
    if number.reg.is_float:  # NumPy's loops disagree on which of two zeros to give.
        for bound in (low, high):
            is_tie = ordered("oeq", number.reg, bound.reg)
            differs = p.fn.icmp("ne", to_word(number), to_word(bound))
            p.require(~(is_tie & differs), "two zeros differ in sign")
    select = p.fn.select
    return Num(kind, select(is_low.reg, raised.reg, select(is_high.reg, high.reg, number.reg)))


def _sign(p: Path, kind: Kind, number: Num) -> Num | None:
    zero = Num(kind, number.reg.like(0))
    above, below = beats(p, operator.gt, number, zero), beats(p, operator.lt, number, zero)
    if above is None or below is None:
        return None
    unless_above = p.fn.select(below.reg, zero.reg.like(-1), zero.reg)
    return Num(kind, p.fn.select(above.reg, zero.reg.like(1), unless_above))


def _chosen(p: Path, kind: Kind, condition: Num, one: Num, other: Num) -> Num:
    one, other = (arrays.converted(p, x, kind) for x in (one, other))
    return Num(kind, p.fn.select(numbers.truth(condition), one.reg, other.reg))


@intrinsic(np.where)
def _where(p: Path, condition: Value, one: Value, other: Value) -> Outcome:
    """Numbers alone would give an array with no axes."""
    is_vector = vectors.is_array(p, condition)
    return vectors.mapped(p, np.where, _chosen, condition, one, other) if is_vector else None


for _name, _in_c in _OF_LIBM.items():
    _register(getattr(np, _name), _promoting(functools.partial(_of_libm, _in_c)))
for _name in ("floor", "ceil", "rint", "trunc", "fabs"):
    _register(getattr(np, _name), _promoting(functools.partial(_rounded, _name)))
for _name in mathematics.TESTS:
    _register(getattr(np, _name), functools.partial(_tested, _name))
for _function, _operation in _OPERATORS.items():
    _register(_function, _promoting(vectors.operator_rule(_operation)))
_register(np.abs, _promoting(lambda p, _, x: numbers.unary(p, abs, x)))
_register(np.negative, _promoting(lambda p, _, x: numbers.unary(p, operator.neg, x)))
_register(np.square, _promoting(lambda p, _, x: numbers.binary(p, operator.mul, x, x)))
_register(np.sign, _promoting(_sign))
_register(np.minimum, _promoting(functools.partial(extreme, operator.lt)))
_register(np.maximum, _promoting(functools.partial(extreme, operator.gt)))
_register(np.clip, _promoting(_clipped), 3, np.ndarray.clip)
