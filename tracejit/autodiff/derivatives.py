"""The derivative of each element op.

A rule takes the gradient of the result, the result and the operands. There is one for
each operand, or None where the result does not vary smoothly with it.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tracejit.numpy_internals import CLIP

Rule = Callable[..., Any]
_LN2, _LN10 = math.log(2), math.log(10)


def _times(g: Any, factor: Any) -> Any:
    """`g * factor`, but zero where `g` is, so that an unchosen arm of `where` adds no NaN.

    A finite factor has to stay, since it is the derivative by `g`.
    """
    if g.is_nonzero:
        return g * factor
    return g * np.where(np.logical_or(g != 0, abs(factor) < math.inf), factor, 0)


def _over(g: Any, divisor: Any) -> Any:
    """`g / divisor`, with the same care."""
    if g.is_nonzero:
        return g / divisor
    return g / np.where(np.logical_or(g != 0, abs(divisor) > 0), divisor, 1)


def _base(g: Any, _: Any, x: Any, p: Any) -> Any:
    if isinstance(p.operand, np.floating) and p.operand in (2, 3):
        return _times(g, 2 * x if p.operand == 2 else 3 * (x * x))
    at_pole = np.logical_and(x == 0, np.logical_or(p == 0, np.logical_and(g == 0, p < 1)))
    return _times(g, p * np.power(np.where(at_pole, 1, x), p - 1))


def _exponent(g: Any, y: Any, x: Any, _: Any) -> Any:
    counts = np.logical_or(x > 0, np.logical_and(g != 0, x != 0))
    return _times(g, np.where(counts, y, 0) * np.log(np.where(counts, x, 1)))


def _shares(power: Any) -> tuple[Rule, Rule]:
    """For a sum in log space, whose terms may all be -inf."""

    def share(g: Any, y: Any, x: Any) -> Any:
        return g * power(np.where(x == y, 0, x) - np.where(x == y, 0, y))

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


_QUOTIENT = (
    lambda g, y, a, b: _over(g, b),
    lambda g, y, a, b: _times(-_over(g, b), y),
)
_EITHER = (_chosen, lambda g, y, a, b: _chosen(g, y, b, a))
_MAGNITUDE = (lambda g, y, x: _times(g, np.sign(x)),)

DERIVATIVES: dict[Any, tuple[Rule | None, ...]] = {
    np.add: (_same, _same),
    np.subtract: (_same, _negated),
    np.multiply: (lambda g, y, a, b: g * b, lambda g, y, a, b: g * a),
    np.divide: _QUOTIENT,
    "python_divide": _QUOTIENT,
    np.negative: (_negated,),
    np.positive: (_same,),
    np.conjugate: (_same,),
    np.power: (_base, _exponent),
    np.float_power: (_base, _exponent),
    np.square: (lambda g, y, x: _times(g, 2 * x),),
    np.sqrt: (lambda g, y, x: _over(g, 2 * y),),
    np.cbrt: (lambda g, y, x: _over(g, 3 * y * y),),
    np.reciprocal: (lambda g, y, x: -_over(g, x * x),),
    np.absolute: _MAGNITUDE,
    np.fabs: _MAGNITUDE,
    np.exp: (lambda g, y, x: _times(g, y),),
    np.exp2: (lambda g, y, x: _times(g, y * _LN2),),
    np.expm1: (lambda g, y, x: _times(g, np.where(x > 0, y + 1, np.exp(np.where(x > 0, 0, x)))),),
    np.log: (lambda g, y, x: _over(g, x),),
    np.log2: (lambda g, y, x: _over(g, x * _LN2),),
    np.log10: (lambda g, y, x: _over(g, x * _LN10),),
    np.log1p: (lambda g, y, x: _over(g, 1 + x),),
    np.logaddexp: _shares(np.exp),
    np.logaddexp2: _shares(np.exp2),
    np.sin: (lambda g, y, x: g * np.cos(x),),
    np.cos: (lambda g, y, x: -g * np.sin(x),),
    np.tan: (lambda g, y, x: g * (1 + y * y),),
    np.arcsin: (lambda g, y, x: _over(g, np.sqrt((1 - x) * (1 + x))),),
    np.arccos: (lambda g, y, x: -_over(g, np.sqrt((1 - x) * (1 + x))),),
    np.arctan: (lambda g, y, x: g / (1 + x * x),),
    np.arctan2: (
        lambda g, y, a, b: _over(g, a * a + b * b) * b,
        lambda g, y, a, b: -_over(g, a * a + b * b) * a,
    ),
    np.hypot: (lambda g, y, a, b: _over(g, y) * a, lambda g, y, a, b: _over(g, y) * b),
    np.sinh: (lambda g, y, x: _times(g, np.cosh(x)),),
    np.cosh: (lambda g, y, x: _times(g, np.sinh(x)),),
    np.tanh: (lambda g, y, x: g * (1 - y * y),),
    np.arcsinh: (lambda g, y, x: g / np.hypot(x, 1),),
    np.arccosh: (lambda g, y, x: _over(g, np.sqrt((x - 1) * (x + 1))),),
    np.arctanh: (lambda g, y, x: _over(g, (1 - x) * (1 + x)),),
    np.deg2rad: _scaled(math.pi / 180),
    np.radians: _scaled(math.pi / 180),
    np.rad2deg: _scaled(180 / math.pi),
    np.degrees: _scaled(180 / math.pi),
    np.maximum: (lambda g, y, a, b: _larger(g, a, b), lambda g, y, a, b: _larger(g, b, a)),
    np.minimum: (lambda g, y, a, b: _larger(g, b, a), lambda g, y, a, b: _larger(g, a, b)),
    np.fmax: _EITHER,
    np.fmin: _EITHER,
    np.remainder: (_same, lambda g, y, a, b: -g * np.floor_divide(a, b)),
    np.fmod: (_same, lambda g, y, a, b: -g * np.rint((a - y) / b)),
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
