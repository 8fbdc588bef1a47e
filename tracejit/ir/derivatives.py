"""The longer derivatives of the element ops, for the rows of `elements.py`.

A rule takes the cotangent `g` of the result, the result `y` and the operands, and returns the
cotangent of one operand. An op has None for an operand in which it is a step function. A rule only
scales `g`, so forward mode uses it too, with that operand's tangent for `g`.

Rules are plain NumPy. Autodiff calls them on terms that record nodes, and that know a little of
their values: `constant`, `is_ordinary` (finite and not zero) and `is_count`.

A cotangent meets a derivative only through `times`, `over` or `np.where`, so a cotangent of zero
stays zero. A kernel cannot tell its forward flags from its backward ones, so a rule also avoids
any floating-point error that the op itself does not have at that point.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tracejit.ir.ops import Fn
from tracejit.ir.originals import math, np

Rule = Callable[..., Any]
LN2, LN10 = math.log(2), math.log(10)


def times(a: Any, b: Any) -> Any:
    """`a * b`, but zero where either is, whatever the other holds."""
    return a * b if a.is_ordinary or b.is_ordinary else a.apply(Fn.STRONG_MULTIPLY, a, b)


def over(a: Any, b: Any) -> Any:
    """`a / b`, but zero where `a` is, and with no warning where `b` is."""
    is_safe = b.is_ordinary or (a.is_ordinary and b.is_count)
    return a / b if is_safe else a.apply(Fn.STRONG_DIVIDE, a, b)


def _divisor(g: Any, y: Any, a: Any, b: Any) -> Any:
    if 1e-3 < abs(a.constant) < 1e3:  # Since y = a / b, this saves a division.
        return times(times(g, y), y * (-1 / a))
    return times(-over(g, b), y)


def base(g: Any, _: Any, x: Any, p: Any) -> Any:
    """The rule of `x ** p` for `x`."""
    if p.constant in (2, 3):
        return times(g, 2 * x if p.constant == 2 else 3 * (x * x))
    if p.constant >= 1:
        return times(g, p * np.power(x, p - 1))
    at_pole = np.logical_and(x == 0, p < 1)
    return times(g, times(p, np.where(at_pole, math.inf, np.power(np.where(at_pole, 1, x), p - 1))))


def exponent(g: Any, y: Any, x: Any, _: Any) -> Any:
    """The rule of `x ** p` for `p`."""
    return times(g, times(y, np.log(np.where(x > 0, x, np.where(x == 0, 1, math.nan)))))


def _cosine(side: Any, length: Any) -> Any:
    """`side / length` in a right triangle, which is zero if the triangle is a point."""
    return side / np.where(length == 0, math.inf, np.where(length < math.inf, length, math.nan))


def _angle(g: Any, side: Any, other: Any) -> Any:
    """`g * side / (side**2 + other**2)`, without the overflow of the squares."""
    length = np.hypot(side, other)
    return times(over(g, np.where(length == 0, math.inf, length)), _cosine(side, length))


def modulus(g: Any, y: Any, a: Any, b: Any) -> Any:
    """The rule of `a % b` for `b`."""
    return -times(g, np.rint(over(a - y, np.where(np.isfinite(y), b, math.nan))))


def log_sum(power: Any) -> tuple[Rule, Rule]:
    """The rules of `logaddexp` and `logaddexp2`, whose operands may both be -inf."""

    def share(g: Any, y: Any, x: Any) -> Any:
        return times(g, power(np.where(x == y, 0, x) - np.where(x == y, 0, y)))

    return lambda g, y, a, b: share(g, y, a), lambda g, y, a, b: share(g, y, b)


def _chosen(g: Any, y: Any, x: Any, other: Any) -> Any:
    """The rule of `fmax` and `fmin`. In a tie, the operands share the cotangent equally."""
    return np.where(x == y, np.where(other == y, 0.5 * g, g), 0)


def _larger(g: Any, x: Any, other: Any) -> Any:
    return np.where(x > other, g, np.where(x == other, 0.5 * g, 0))


def same(g: Any, *_: Any) -> Any:
    return g


def negated(g: Any, *_: Any) -> Any:
    return -g


def scaled(factor: float) -> Rule:
    return lambda g, y, x: g * factor


def magnitude(g: Any, _: Any, x: Any) -> Any:
    return times(g, np.sign(x))


def copied_sign(g: Any, y: Any, x: Any, _: Any) -> Any:
    return g * np.copysign(1, x) * np.copysign(1, y)


def expm1(g: Any, y: Any, x: Any) -> Any:
    return times(g, np.where(x > 0, y + 1, np.exp(np.where(x > 0, 0, x))))


def arcsin(g: Any, _: Any, x: Any) -> Any:
    return over(g, np.sqrt((1 - x) * (1 + x)))


def arctan(g: Any, _: Any, x: Any) -> Any:
    return over(over(g, length := np.hypot(x, 1)), length)


def arccosh(g: Any, _: Any, x: Any) -> Any:
    return over(g, np.sqrt(x - 1) * np.sqrt(x + 1))


PRODUCT = (lambda g, y, a, b: times(g, b), lambda g, y, a, b: times(g, a))
QUOTIENT = (lambda g, y, a, b: over(g, b), _divisor)
LARGER = (lambda g, y, a, b: _larger(g, a, b), lambda g, y, a, b: _larger(g, b, a))
SMALLER = LARGER[::-1]
EITHER = (_chosen, lambda g, y, a, b: _chosen(g, y, b, a))
ANGLE = (lambda g, y, a, b: _angle(g, b, a), lambda g, y, a, b: -_angle(g, a, b))
HYPOTENUSE = (
    lambda g, y, a, b: times(g, _cosine(a, y)),
    lambda g, y, a, b: times(g, _cosine(b, y)),
)
CLIPPED = (
    lambda g, y, x, low, high: np.where(x == y, g, 0),
    lambda g, y, x, low, high: np.where(x < low, np.where(low < high, g, 0), 0),
    lambda g, y, x, low, high: np.where(x == y, 0, np.where(y == high, g, 0)),
)
SELECTED = (None, lambda g, y, c, a, b: np.where(c, g, 0), lambda g, y, c, a, b: np.where(c, 0, g))
