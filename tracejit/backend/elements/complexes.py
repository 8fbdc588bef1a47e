"""Ops on complex numbers. Arithmetic follows NumPy's formulas, and so raises its flags."""

from __future__ import annotations

import operator
from functools import partial

from tracejit.backend.builder import Reg
from tracejit.backend.elements import floats, logarithm
from tracejit.backend.elements.exponential import exp_and_odd
from tracejit.backend.elements.ieee import (
    between,
    choose,
    copysign,
    fabs,
    fma,
    has_fma,
    is_nan,
    ordered,
    signbit,
    sqrt,
)
from tracejit.backend.elements.integers import COMPARISONS
from tracejit.backend.elements.powers import hypot_and_odd
from tracejit.backend.elements.trigonometric import Angle, arctan2
from tracejit.backend.elements.values import Complex, Lowerings, MostLanes, each
from tracejit.ir.ops import Fn
from tracejit.ir.originals import np


def _has_nan(z: Complex) -> Reg:
    return z[0].fn.fcmp("uno", *z)


def _is_zero(z: Complex) -> Reg:
    return z[0].fn.fcmp("oeq", z[0], 0.0) & z[0].fn.fcmp("oeq", z[1], 0.0)


def multiply(a: Complex, b: Complex) -> Complex:
    return a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]


def fused_multiply(a: Complex, b: Complex) -> Complex:
    return fma(a[0], b[0], -(a[1] * b[1])), fma(a[0], b[1], a[1] * b[0])


def _by_size(z: Complex) -> tuple[Reg, Reg, Reg]:
    """Returns whether the real part is the larger, then the larger part and the smaller."""
    wide = z[0].fn.fcmp("oge", fabs(z[0]), fabs(z[1]))
    return wide, choose(wide, *z), choose(wide, z[1], z[0])


def _smith(a: Complex, wide: Reg, larger: Reg, smaller: Reg) -> tuple[Reg, Reg, Reg]:
    """The two numerators and the denominator of Smith's division."""
    ratio = smaller / larger
    first, second = choose(wide, *a), choose(wide, a[1], a[0])
    scaled = first * ratio
    imag = choose(wide, second, scaled) - choose(wide, scaled, second)
    return first + second * ratio, imag, larger + smaller * ratio


def _divisor(z: Complex) -> tuple[Reg, Reg, Reg, Reg]:
    """As `_by_size`, and the odd lanes: zero or NaN. They become NaN, which is silent."""
    wide, larger, smaller = _by_size(z)
    odd = z[0].fn.fcmp("ueq", larger, 0.0) | is_nan(smaller)
    return wide, choose(odd, np.nan, larger), smaller, odd


def divide(a: Complex, b: Complex) -> MostLanes:
    wide, larger, smaller, odd = _divisor(b)
    real, imag, denominator = _smith(a, wide, larger, smaller)
    scale = 1.0 / denominator
    return MostLanes((real * scale, imag * scale), odd)


def python_divide(a: Complex, b: Complex) -> Complex:
    real, imag, denominator = _smith(a, *_by_size(b))
    return real / denominator, imag / denominator


def reciprocal(z: Complex) -> MostLanes:
    wide, larger, smaller, odd = _divisor(z)
    ratio = smaller / larger
    denominator = larger + smaller * ratio
    real, imag = choose(wide, 1.0, ratio), -choose(wide, ratio, 1.0)
    return MostLanes((real / denominator, imag / denominator), odd)


def power(z: Complex, exponent: Complex) -> Complex | MostLanes | None:
    """Multiply in NumPy's order, for the whole exponents for which it multiplies."""
    count, zero = exponent[0].constant, z[0].like(0.0)
    if count is None or exponent[1].constant != 0 or not abs(count) < 100 or count % 1:
        return None
    result = one = z[0].like(1.0), zero
    if count == 0:
        return one
    if count in (1, 2, 3):
        result = z
        for _ in range(int(count) - 1):
            result = multiply(z, result)
    else:
        square = z
        for position, digit in enumerate(reversed(f"{abs(int(count)):b}")):
            square = multiply(square, square) if position else square
            result = multiply(result, square) if digit == "1" else result
    if count < 0:
        return divide(one, result)
    vanishes = _is_zero(z)
    return choose(vanishes, zero, result[0]), choose(vanishes, zero, result[1])


def square_root(z: Complex) -> MostLanes:
    fn = z[0].fn
    modulus, odd = hypot_and_odd(*z)
    odd |= is_nan(modulus)
    larger = sqrt(0.5 * (modulus + choose(odd, 1.0, fabs(z[0]))))
    divisor = choose(odd | fn.fcmp("oeq", larger, 0.0), 1.0, larger + larger)
    smaller = fabs(z[1]) / divisor
    left = signbit(z[0])
    imag = copysign(fn.select(left, larger, smaller), z[1])
    return MostLanes((fn.select(left, smaller, larger), imag), odd)


def exp(z: Complex) -> MostLanes:
    modulus, odd = exp_and_odd(z[0])
    angle = Angle(z[1])
    return MostLanes((modulus * angle.cos(), modulus * angle.sin()), odd | angle.odd | _has_nan(z))


def log(z: Complex) -> MostLanes:
    """Half the log of the squared modulus, whose rounding errors matter where it is near 1."""
    larger, smaller = ordered(fabs(z[0]), fabs(z[1]))[::-1]
    odd = _has_nan(z) | ~between(larger, 2.0**-30, 2.0**30)
    x, y = choose(odd, 1.0, larger), choose(odd, 0.0, smaller)
    first, second = x * x, y * y
    square = first + second
    error = (second - (square - first)) + fma(x, x, -first) + fma(y, y, -second)
    modulus, angle = logarithm.log(square), arctan2(choose(odd, 0.0, z[1]), choose(odd, 1.0, z[0]))
    assert isinstance(modulus.value, Reg) and isinstance(angle.value, Reg)
    return MostLanes(((modulus.value + error / square) * 0.5, angle.value), odd | angle.odd)


def compare(relation: str, a: Complex, b: Complex) -> Reg | MostLanes:
    """Order by the real part, then by the imaginary."""
    imag = floats.compare(relation, a[1], b[1])
    if relation == "ne":
        return floats.compare("ne", a[0], b[0]) | imag
    tied = floats.compare("eq", a[0], b[0]) & imag
    if relation == "eq":
        return tied
    return MostLanes(
        floats.compare(relation[0] + "t", a[0], b[0]) | tied, _has_nan(a) | _has_nan(b)
    )


LOWERINGS: Lowerings = {
    **{ufunc: partial(compare, relation) for ufunc, relation in COMPARISONS.items()},
    np.add: partial(each, operator.add),
    np.subtract: partial(each, operator.sub),
    np.negative: partial(each, operator.neg),
    np.positive: lambda z: z,
    np.conjugate: lambda z: (z[0], -z[1]),
    np.multiply: multiply,
    np.square: lambda z: multiply(z, z),
    np.divide: divide,
    np.reciprocal: reciprocal,
    np.power: power,
    np.isnan: _has_nan,
    np.isinf: lambda z: floats.is_infinite(z[0]) | floats.is_infinite(z[1]),
    np.isfinite: lambda z: floats.is_finite(z[0]) & floats.is_finite(z[1]),
    Fn.PYTHON_DIVIDE: python_divide,
}
WITH_FMA: Lowerings = {
    np.multiply: fused_multiply,
    np.square: lambda z: fused_multiply(z, z),
    np.absolute: lambda z: MostLanes(*hypot_and_odd(*z)),
    np.sqrt: square_root,
    np.exp: exp,
    np.log: log,
}


def _rounded_modulus(z: Complex) -> MostLanes | None:
    """Scalars use C's `hypot`, which nearly always rounds correctly. Borges's correction does too.

    That matters in `abs(z) < 2`, where points of a decimal grid lie exactly on the circle.
    """
    if not has_fma(z[0].fn):
        return None
    root, odd = hypot_and_odd(*z)
    low, high = (choose(odd, 0.0, x) for x in ordered(fabs(z[0]), fabs(z[1])))
    square, larger = root * root, high * high
    excess = fma(-low, low, square - larger) + fma(root, root, -square) - fma(high, high, -larger)
    is_zero = root.fn.fcmp("oeq", root, 0.0)
    return MostLanes(root - excess / choose(is_zero, 1.0, root + root), odd)


SCALAR: Lowerings = {
    np.absolute: _rounded_modulus,
    np.multiply: multiply,
    np.square: lambda z: multiply(z, z),
}
