"""Exponentials and the hyperbolic functions.

All write `x = n log(2) + r` with `|r| <= log(2) / 2`, so that `exp(x) = 2^n exp(r)`.
NaN passes through the arithmetic.
"""

from __future__ import annotations

from collections.abc import Sequence

from tracejit.backend.builder import Reg
from tracejit.backend.elements.coefficients import EXP, EXP2, EXPM1, LN2
from tracejit.backend.elements.ieee import (
    choose,
    copysign,
    fabs,
    fma,
    format_of,
    from_bits,
    horner,
    polynomial,
    to_bits,
)
from tracejit.backend.elements.values import Lowerings, MostLanes
from tracejit.ir.originals import math, np

LOG_2 = math.log(2)


def nearest_power(x: Reg, factor: float, offset: int = 0) -> tuple[Reg, Reg]:
    """`n`, the integer nearest to `x * factor`, and `2^(n + offset)`."""
    form = format_of(x)
    shifter = form.shifter + form.bias + offset
    shifted = fma(x, factor, shifter)
    return shifted - shifter, from_bits(to_bits(shifted) << form.mantissa)


def _reduce(x: Reg, offset: int = 0) -> tuple[Reg, Reg]:
    """`r` and `2^(n + offset)`."""
    high, low = LN2[x.elem]
    n, scale = nearest_power(x, 1 / LOG_2, offset)
    return fma(n, -low, fma(n, -high, x)), scale


def _headroom(x: Reg) -> int:
    """The power of two moved from the polynomial into the scale.

    The scale is then normal wherever the result is not zero, so subnormal results need
    no path of their own. The price is that the very largest results are odd lanes.
    """
    return format_of(x).mantissa + 4


def _clamp(x: Reg, unit: float) -> tuple[Reg, Reg]:
    """Move lanes that are out of range to where the scale is zero; find those too large."""
    fn, bias = x.fn, format_of(x).bias
    lowest = -(bias + _headroom(x)) * unit
    odd = fn.fcmp("ogt", x, (bias - _headroom(x)) * unit)
    return choose(odd | fn.fcmp("olt", x, lowest), lowest, x), odd


def _shrunk(x: Reg, coefficients: Sequence[float]) -> list[float]:
    return [math.ldexp(coefficient, -_headroom(x)) for coefficient in coefficients]


def exp_and_odd(x: Reg) -> tuple[Reg, Reg]:
    x, odd = _clamp(x, LOG_2)
    r, scale = _reduce(x, _headroom(x))
    one, *rest = _shrunk(x, (1.0, 1.0, *EXP[x.elem]))
    return fma(polynomial(r, rest), r, one) * scale, odd


def exp2(x: Reg) -> MostLanes:
    x, odd = _clamp(x, 1.0)
    n, scale = nearest_power(x, 1.0, _headroom(x))
    r = x - n
    one, *rest = _shrunk(x, (1.0, *EXP2[x.elem]))
    return MostLanes(fma(polynomial(r, rest), r, one) * scale, odd)


def _expm1(x: Reg) -> Reg:
    r, scale = _reduce(x)
    return fma(scale, fma(r * r, polynomial(r, EXPM1[x.elem]), r), scale - 1.0)


def _saturation(x: Reg) -> float:
    """Past this, `exp(-x)` vanishes beside one."""
    return (format_of(x).mantissa + 4) * LOG_2


def largest_argument(x: Reg) -> float:
    """Up to this, `exp(x)` and `exp(-x)` are normal numbers, with a little to spare."""
    return (format_of(x).bias - 3) * LOG_2


def expm1(x: Reg) -> MostLanes:
    fn, lowest = x.fn, -_saturation(x)
    odd = fn.fcmp("ogt", x, largest_argument(x))
    safe = choose(odd | fn.fcmp("olt", x, lowest), lowest, x)
    return MostLanes(copysign(_expm1(safe), x), odd)


def tanh(x: Reg) -> Reg:
    magnitude, limit = fabs(x), _saturation(x) / 2
    magnitude = choose(x.fn.fcmp("ogt", magnitude, limit), limit, magnitude)
    grown = _expm1(magnitude + magnitude)
    return copysign(grown / (grown + 2.0), x)


def _hyperbolic(x: Reg, *, sine: bool) -> MostLanes:
    """Apply the addition theorem to `n log(2) + r`, which needs no division."""
    form, magnitude = format_of(x), fabs(x)
    odd = x.fn.fcmp("ogt", magnitude, largest_argument(x))
    r, rising = _reduce(choose(odd, 0.0, magnitude), -1)
    falling = from_bits(2 * form.pattern(0.5) - to_bits(rising))
    square, series = r * r, EXPM1[x.elem]
    cosh_r_less_one = square * horner(square, series[::2])
    sinh_r_less_r = square * r * horner(square, series[1::2])
    same, other = rising + falling, rising - falling
    if sine:
        same, other = other, same
    value = fma(other, r, same) + fma(same, cosh_r_less_one, other * sinh_r_less_r)
    return MostLanes(copysign(value, x) if sine else value, odd)


WITH_FMA: Lowerings = {
    np.exp: lambda x: MostLanes(*exp_and_odd(x)),
    np.exp2: exp2,
    np.expm1: expm1,
    np.tanh: tanh,
    np.sinh: lambda x: _hyperbolic(x, sine=True),
    np.cosh: lambda x: _hyperbolic(x, sine=False),
}
