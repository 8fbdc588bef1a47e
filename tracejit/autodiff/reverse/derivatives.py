"""The derivative of each element op.

A rule takes the gradient of the result, the result and the operands. There is one for
each operand, or None where the result does not vary smoothly with it.

A gradient meets a derivative only through `times`, `over` or `np.where`, so a gradient of zero
stays zero. A kernel cannot tell its forward flags from its backward ones, so a rule also avoids
any floating-point error that the op itself does not have at that point.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tracejit.ir.originals import math, np
from tracejit.numpy_internals import CLIP

Rule = Callable[..., Any]
_LN2, _LN10 = math.log(2), math.log(10)


def times(a: Any, b: Any) -> Any:
    """`a * b`, but zero where either is, whatever the other holds."""
    return a * b if a.is_ordinary or b.is_ordinary else a.apply("strong_multiply", a, b)


def over(a: Any, b: Any) -> Any:
    """`a / b`, but zero where `a` is, and with no warning where `b` is."""
    is_safe = b.is_ordinary or (a.is_ordinary and b.is_count)
    return a / b if is_safe else a.apply("strong_divide", a, b)


def _divisor(g: Any, y: Any, a: Any, b: Any) -> Any:
    if 1e-3 < abs(a.constant) < 1e3:  # It saves a division.
        return times(times(g, y), y * (-1 / a))
    return times(-over(g, b), y)


def _base(g: Any, _: Any, x: Any, p: Any) -> Any:
    if p.constant in (2, 3):
        return times(g, 2 * x if p.constant == 2 else 3 * (x * x))
    if p.constant >= 1:
        return times(g, p * np.power(x, p - 1))
    at_pole = np.logical_and(x == 0, p < 1)
    return times(g, times(p, np.where(at_pole, math.inf, np.power(np.where(at_pole, 1, x), p - 1))))


def _exponent(g: Any, y: Any, x: Any, _: Any) -> Any:
    return times(g, times(y, np.log(np.where(x > 0, x, np.where(x == 0, 1, math.nan)))))


def _cosine(side: Any, length: Any) -> Any:
    """`side / length` in a right triangle, which is zero if the triangle is a point."""
    return side / np.where(length == 0, math.inf, np.where(length < math.inf, length, math.nan))


def _angle(g: Any, side: Any, other: Any) -> Any:
    """`g * side / (side**2 + other**2)`, without the overflow of the squares."""
    length = np.hypot(side, other)
    return times(over(g, np.where(length == 0, math.inf, length)), _cosine(side, length))


def _wraps(g: Any, y: Any, a: Any, b: Any) -> Any:
    """For the divisor of a remainder."""
    return -times(g, np.rint(over(a - y, np.where(np.isfinite(y), b, math.nan))))


def _shares(power: Any) -> tuple[Rule, Rule]:
    """For a sum in log space, whose terms may all be -inf."""

    def share(g: Any, y: Any, x: Any) -> Any:
        return times(g, power(np.where(x == y, 0, x) - np.where(x == y, 0, y)))

    return lambda g, y, a, b: share(g, y, a), lambda g, y, a, b: share(g, y, b)


def _chosen(g: Any, y: Any, x: Any, other: Any) -> Any:
    """A tie shares the gradient equally."""
    return np.where(x == y, np.where(other == y, 0.5 * g, g), 0)


def _larger(g: Any, x: Any, other: Any) -> Any:
    return np.where(x > other, g, np.where(x == other, 0.5 * g, 0))


def _same(g: Any, *_: Any) -> Any:
    return g


def _negated(g: Any, *_: Any) -> Any:
    return -g


def _scaled(factor: float) -> tuple[Rule]:
    return (lambda g, y, x: g * factor,)


_PRODUCT = (lambda g, y, a, b: times(g, b), lambda g, y, a, b: times(g, a))
_QUOTIENT = (lambda g, y, a, b: over(g, b), _divisor)
_EITHER = (_chosen, lambda g, y, a, b: _chosen(g, y, b, a))
_MAGNITUDE = (lambda g, y, x: times(g, np.sign(x)),)

DERIVATIVES: dict[Any, tuple[Rule | None, ...]] = {
    np.add: (_same, _same),
    np.subtract: (_same, _negated),
    np.multiply: _PRODUCT,
    "strong_multiply": _PRODUCT,
    "strong_divide": _QUOTIENT,
    np.divide: _QUOTIENT,
    "python_divide": _QUOTIENT,
    np.negative: (_negated,),
    np.positive: (_same,),
    np.conjugate: (_same,),
    np.power: (_base, _exponent),
    np.float_power: (_base, _exponent),
    np.square: (lambda g, y, x: times(g, 2 * x),),
    np.sqrt: (lambda g, y, x: over(g, 2 * y),),
    np.cbrt: (lambda g, y, x: over(g, 3 * y * y),),
    np.reciprocal: (lambda g, y, x: -times(times(g, y), y),),
    np.absolute: _MAGNITUDE,
    np.fabs: _MAGNITUDE,
    np.exp: (lambda g, y, x: times(g, y),),
    np.exp2: (lambda g, y, x: times(g, y * _LN2),),
    np.expm1: (lambda g, y, x: times(g, np.where(x > 0, y + 1, np.exp(np.where(x > 0, 0, x)))),),
    np.log: (lambda g, y, x: over(g, x),),
    np.log2: (lambda g, y, x: over(g, x * _LN2),),
    np.log10: (lambda g, y, x: over(g / _LN10, x),),
    np.log1p: (lambda g, y, x: over(g, 1 + x),),
    np.logaddexp: _shares(np.exp),
    np.logaddexp2: _shares(np.exp2),
    np.sin: (lambda g, y, x: times(g, np.cos(x)),),
    np.cos: (lambda g, y, x: -times(g, np.sin(x)),),
    np.tan: (lambda g, y, x: times(g, 1 + y * y),),
    np.arcsin: (lambda g, y, x: over(g, np.sqrt((1 - x) * (1 + x))),),
    np.arccos: (lambda g, y, x: -over(g, np.sqrt((1 - x) * (1 + x))),),
    np.arctan: (lambda g, y, x: over(over(g, length := np.hypot(x, 1)), length),),
    np.arctan2: (lambda g, y, a, b: _angle(g, b, a), lambda g, y, a, b: -_angle(g, a, b)),
    np.hypot: (
        lambda g, y, a, b: times(g, _cosine(a, y)),
        lambda g, y, a, b: times(g, _cosine(b, y)),
    ),
    np.sinh: (lambda g, y, x: times(g, np.cosh(x)),),
    np.cosh: (lambda g, y, x: times(g, np.sinh(x)),),
    np.tanh: (lambda g, y, x: times(g, 1 - y * y),),
    np.arcsinh: (lambda g, y, x: over(g, np.hypot(x, 1)),),
    np.arccosh: (lambda g, y, x: over(g, np.sqrt(x - 1) * np.sqrt(x + 1)),),
    np.arctanh: (lambda g, y, x: over(g, (1 - x) * (1 + x)),),
    np.deg2rad: _scaled(math.pi / 180),
    np.radians: _scaled(math.pi / 180),
    np.rad2deg: _scaled(180 / math.pi),
    np.degrees: _scaled(180 / math.pi),
    np.maximum: (lambda g, y, a, b: _larger(g, a, b), lambda g, y, a, b: _larger(g, b, a)),
    np.minimum: (lambda g, y, a, b: _larger(g, b, a), lambda g, y, a, b: _larger(g, a, b)),
    np.fmax: _EITHER,
    np.fmin: _EITHER,
    np.remainder: (_same, _wraps),
    np.fmod: (_same, _wraps),
    np.copysign: (lambda g, y, a, b: g * np.copysign(1, a) * np.copysign(1, y), None),
    np.heaviside: (None, lambda g, y, a, b: np.where(a == 0, g, 0)),
    np.nextafter: (_same, None),
    CLIP: (
        lambda g, y, x, low, high: np.where(x == y, g, 0),
        lambda g, y, x, low, high: np.where(x < low, np.where(low < high, g, 0), 0),
        lambda g, y, x, low, high: np.where(x == y, 0, np.where(y == high, g, 0)),
    ),
    "where": (
        None,
        lambda g, y, c, a, b: np.where(c, g, 0),
        lambda g, y, c, a, b: np.where(c, 0, g),
    ),
}

#: These are constant between their steps.
STEPS = frozenset({np.floor, np.ceil, np.trunc, np.rint, np.sign, np.floor_divide, np.spacing})
