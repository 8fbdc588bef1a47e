"""Logarithms and the inverse hyperbolic functions.

All write `x = 2^k (1 + f)` with `1 + f` between `sqrt(1/2)` and `sqrt(2)`.
"""

from __future__ import annotations

from tracejit.backend.builder import Reg
from tracejit.backend.elements.coefficients import LN2, LOG, LOG1P, LOG2_E, LOG10_2, LOG10_E
from tracejit.backend.elements.exponential import exp_and_odd
from tracejit.backend.elements.ieee import (
    between,
    choose,
    copysign,
    fabs,
    fma,
    format_of,
    from_bits,
    is_nan,
    polynomial,
    sqrt,
    to_bits,
)
from tracejit.backend.elements.values import Lowerings, MostLanes
from tracejit.ir.originals import math, np


def _centred_bits(x: Reg) -> Reg:
    """The bits of `x`, offset so that the exponent field holds `k`."""
    form = format_of(x)
    return to_bits(x) + (form.pattern(1.0) - form.pattern(math.sqrt(0.5)))


def _exponent(centred: Reg, model: Reg) -> Reg:
    # Only AVX-512 converts 64-bit integers, so plant `k` in the low bits of a float.
    form = format_of(model)
    planted = from_bits((centred >> form.mantissa) | form.pattern(form.shifter))
    return planted - (form.shifter + form.bias)


def decompose(x: Reg) -> tuple[Reg, Reg]:
    """`k` and `1 + f`. Both are harmless numbers whatever `x` is."""
    form, centred = format_of(x), _centred_bits(x)
    fraction = centred & ((1 << form.mantissa) - 1)
    return _exponent(centred, x), from_bits(fraction + form.pattern(math.sqrt(0.5)))


def is_normal(x: Reg) -> Reg:
    """Whether `x` is positive, finite and not subnormal."""
    form = format_of(x)
    return between(x, form.tiny, math.ldexp(2 - 2.0**-form.mantissa, form.bias))


def _tail(f: Reg) -> tuple[Reg, Reg]:
    """Two factors of `log1p(f) - f`."""
    if f.elem == "float":
        return f * f, polynomial(f, LOG1P[f.elem])
    # In double precision that series is too long. With r = 2f / (2 + f), which is
    # f - r f / 2, the logarithm is r + r^3 P(r^2).
    half = f * 0.5
    r = f / (half + 1.0)
    square = r * r
    return r, fma(square, polynomial(square, LOG[f.elem]), -half)


def _natural(k: Reg, f: Reg) -> Reg:
    high, low = LN2[f.elem]
    return fma(k, high, fma(*_tail(f), k * low) + f)


def _in_base(f: Reg, factor: tuple[float, ...], addend: Reg | None = None) -> Reg:
    """`log1p(f) * factor + addend`, for a small addend."""
    first, second = _tail(f)
    small = f * factor[1] if addend is None else fma(f, factor[1], addend)
    return fma(f, factor[0], fma(first * second, factor[0], small))


def log2_of_mantissa(m: Reg) -> Reg:
    return _in_base(m - 1.0, LOG2_E[m.elem])


def _finish(x: Reg, value: Reg) -> MostLanes:
    nan = is_nan(x)
    return MostLanes(x.fn.select(nan, x, value), ~(is_normal(x) | nan))


def log(x: Reg) -> MostLanes:
    k, m = decompose(x)
    return _finish(x, _natural(k, m - 1.0))


def log2(x: Reg) -> MostLanes:
    k, m = decompose(x)
    return _finish(x, k + log2_of_mantissa(m))


def log10(x: Reg) -> MostLanes:
    k, m = decompose(x)
    high, low = LOG10_2[x.elem]
    return _finish(x, fma(k, high, _in_base(m - 1.0, LOG10_E[x.elem], k * low)))


def _log1p(x: Reg) -> Reg:
    """For NaN, or `x` above -1 and not huge. A zero loses its sign."""
    form, centred = format_of(x), _centred_bits(x + 1.0)
    shrink = from_bits(2 * form.pattern(1.0) - (centred & -(1 << form.mantissa)))
    # Taking `f` from `x` itself recovers the bits that `1 + x` rounded away.
    return _natural(_exponent(centred, x), fma(x, shrink, shrink - 1.0))


def _largest_squarable(x: Reg) -> float:
    return 2.0 ** (format_of(x).bias // 2 - 1)


def log1p(x: Reg) -> MostLanes:
    odd = x.fn.fcmp("ole", x, -1.0) | x.fn.fcmp("ogt", x, 2.0 ** (format_of(x).bias - 2))
    return MostLanes(copysign(_log1p(choose(odd, 0.0, x)), x), odd)


def arcsinh(x: Reg) -> MostLanes:
    odd = x.fn.fcmp("ogt", fabs(x), _largest_squarable(x))
    a = choose(odd, 0.0, fabs(x))
    return MostLanes(copysign(_log1p(fma(a, a / (1.0 + sqrt(fma(a, a, 1.0))), a)), x), odd)


def arccosh(x: Reg) -> MostLanes:
    odd = x.fn.fcmp("olt", x, 1.0) | x.fn.fcmp("ogt", x, _largest_squarable(x))
    excess = choose(odd, 1.0, x) - 1.0
    return MostLanes(_log1p(excess + sqrt(fma(excess, excess, excess + excess))), odd)


def arctanh(x: Reg) -> MostLanes:
    odd = x.fn.fcmp("oge", fabs(x), 1.0)
    a = choose(odd, 0.0, fabs(x))
    twice = a + a
    return MostLanes(copysign(0.5 * _log1p(fma(twice, a / (1.0 - a), twice)), x), odd)


def logaddexp(a: Reg, b: Reg) -> MostLanes:
    fn = a.fn
    # Equal infinities must not be subtracted.
    equal = fn.fcmp("oeq", a, b)
    gap = fabs(choose(equal, 0.0, a) - choose(equal, 0.0, b))
    excess = _log1p(exp_and_odd(-gap)[0])
    value = fn.select(fn.fcmp("ogt", a, b), a, b) + excess
    # Where the sum cancels, only the same roundings come within a few ULP of NumPy.
    return MostLanes(value, fn.fcmp("ult", fabs(value), excess))


WITH_FMA: Lowerings = {
    np.log: log,
    np.log2: log2,
    np.log10: log10,
    np.log1p: log1p,
    np.arcsinh: arcsinh,
    np.arccosh: arccosh,
    np.arctanh: arctanh,
    np.logaddexp: logaddexp,
}
