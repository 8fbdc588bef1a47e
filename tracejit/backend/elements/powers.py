"""Real powers, cube roots and `hypot`."""

from __future__ import annotations

from tracejit.backend.builder import Reg
from tracejit.backend.elements.coefficients import CBRT, EXP2, EXPM1, LN2, POWER
from tracejit.backend.elements.exponential import LOG_2, largest_argument, nearest_power
from tracejit.backend.elements.ieee import (
    between,
    choose,
    copysign,
    fabs,
    flip_sign,
    fma,
    format_of,
    from_bits,
    has_fma,
    horner,
    is_nan,
    is_small,
    ordered,
    polynomial,
    sqrt,
    to_bits,
)
from tracejit.backend.elements.integers import repeated_product
from tracejit.backend.elements.logarithm import decompose, is_normal, log2_of_mantissa
from tracejit.backend.elements.values import Lowerings, MostLanes
from tracejit.ir.originals import math, np

_LARGEST_EXPONENT = 2.0**20
#: The logarithm of the mantissa has a few bits to spare; a larger product would use them up.
_LARGEST_MANTISSA_PRODUCT = 24.0
_LARGEST_MULTIPLIED = 32


def power(x: Reg, y: Reg) -> Reg | MostLanes | None:
    if y.constant == 0.5:
        return sqrt(x)
    return c_power(x, y)


def scalar_power(x: Reg, y: Reg) -> Reg | MostLanes | None:
    """Scalars call C's `pow`, in NumPy as in Python."""
    if x.lanes > 1 or y.constant == 2:
        return c_power(x, y)
    name = "pow" if x.elem == "double" else "powf"
    result = x.fn.call(name, x.elem, x, y)
    # Without `nobuiltin`, LLVM would substitute functions with other bits and flags.
    x.fn.module.declarations[name] += " nobuiltin nounwind memory(inaccessiblemem: readwrite)"
    return result


def c_power(x: Reg, y: Reg) -> Reg | MostLanes | None:
    """A power with the special values of C's `pow`."""
    exponent = y.constant
    if exponent == 0:
        return x.like(1.0)
    if exponent in (1, 2, 3, 4):
        return repeated_product(x, int(exponent))
    if exponent in (-1, -2):
        return repeated_product(1.0 / x, -int(exponent))
    if exponent in (-0.5, 0.5, 1.5, 2.5):
        # Unlike `sqrt`, `pow` ignores the sign of zero and of infinity.
        base = choose(x.fn.fcmp("oeq", x, -math.inf), math.inf, x + 0.0)
        if exponent < 1:
            return sqrt(base) if exponent > 0 else 1.0 / sqrt(base)
        product = sqrt(base) * base
        return product if exponent == 1.5 else product * base
    if not has_fma(x.fn):
        return None
    if exponent is not None and abs(exponent) <= _LARGEST_MULTIPLIED and exponent % 1 == 0:
        return _whole_power(x, int(exponent))
    if exponent is not None and abs(exponent) <= 3 and not _may_be_exact(exponent):
        return _modest_power(x, exponent)
    return _general_power(x, y)


def _may_be_exact(exponent: float) -> bool:
    """Whether whole results are to be expected, as of `81 ** 0.75` or `27 ** (1 / 3)`."""
    return exponent * 16 % 1 == 0 or abs(exponent) < 1 / 64 or _is_near_whole(1 / exponent)


def _is_near_whole(number: float) -> bool:
    return math.isclose(number, round(number), rel_tol=1e-6)


def _modest_power(x: Reg, exponent: float) -> MostLanes:
    """`2^(y k + y log2(m))`. So small a `y` does not magnify the logarithm's error."""
    fn, form = x.fn, format_of(x)
    reach = 2.0 ** ((form.bias - 3) / max(abs(exponent), 1))
    ordinary = between(x, 1 / reach, reach)
    k, m = decompose(x)
    log = log2_of_mantissa(m)
    n, scale = nearest_power(k + log, exponent)
    r = fma(log, exponent, fma(k, exponent, -n))
    value = fma(polynomial(r, EXP2[x.elem]), r, 1.0) * choose(ordinary, scale, 0.0)
    nan = is_nan(x)
    unchanged = nan | fn.fcmp("oeq", x, 0.0) if exponent > 0 else nan
    return MostLanes(fn.select(nan, x, value), ~(ordinary | unchanged))


def _whole_power(x: Reg, count: int) -> MostLanes:
    """Multiply, carrying the rounding errors along: past the fourth power they add up."""
    form, magnitude = format_of(x), fabs(x)
    odd = between(magnitude, 2.0 ** ((form.bias - 2) / abs(count)))
    if count < 0:
        odd |= between(magnitude, 0.0, 2.0 ** ((form.bias - form.mantissa) / count))
    base = high = choose(odd, 1.0, x)
    low: Reg | None = None
    for digit in f"{abs(count):b}"[1:]:
        square = high * high
        error = fma(high, high, -square)
        high, low = square, error if low is None else fma(high + high, low, error)
        if digit == "1":
            product = high * base
            high, low = product, fma(low, base, fma(high, base, -product))
    assert low is not None
    value = copysign(high + low, high)
    return MostLanes(value if count > 0 else 1.0 / value, odd)


def _extended_log(x: Reg) -> tuple[Reg, Reg, Reg]:
    """`log(x)` as a sum of two floats, and roughly the logarithm of its mantissa."""
    k, m = decompose(x)
    f = m - 1.0
    # r = 2f / (2 + f), and what rounding took from it.
    inverse = 1.0 / fma(m, 0.5, 0.5)
    r = f * inverse
    r_error = fma(f * -0.5, r, f - r) * inverse
    square = r * r
    tail = fma(square, fma(r, polynomial(square, POWER[x.elem]), r_error * 0.25), r_error)
    first, second = LN2[x.elem]
    high = fma(k, first, r)
    return high, (fma(k, first, -high) + r) + fma(k, second, tail), r


def _general_power(x: Reg, y: Reg) -> MostLanes:
    """`exp(y log|x|)`, within half an ULP before the last rounding: exact powers stay exact."""
    fn, form, magnitude = x.fn, format_of(x), fabs(x)
    extreme = between(fabs(y), _LARGEST_EXPONENT)
    if y.constant is None or abs(y.constant) >= _LARGEST_EXPONENT:
        y = choose(extreme, 1.0, y)

    log_high, log_low, log_mantissa = _extended_log(magnitude)
    high = y * log_high
    low = fma(y, log_low, fma(y, log_high, -high))
    total = high + low
    odd = ~is_normal(magnitude) | fn.fcmp("ogt", fabs(total), largest_argument(x))
    if y.constant is None or abs(y.constant) * LOG_2 / 2 > _LARGEST_MANTISSA_PRODUCT:
        odd |= fn.fcmp("ogt", fabs(y * log_mantissa), _LARGEST_MANTISSA_PRODUCT)

    n, scale = nearest_power(total, 1 / LOG_2)
    first, second = LN2[x.elem]
    high, low = fma(n, -first, high), fma(n, -second, low)
    r = high + low
    r_error = (high - r) + low
    growth = r + fma(r * r, polynomial(r, EXPM1[x.elem]), fma(r_error, r, r_error))
    scale = choose(odd, 1.0, scale)
    value = fma(growth, scale, scale)

    # A base of zero or NaN is, for most exponents, its own power.
    if y.constant is None:
        unchanged = fn.fcmp("ueq", x, 0.0) & between(y, form.tiny)
        value = fn.select(fn.fcmp("oeq", x, 1.0), 1.0, value)
    else:
        unchanged = fn.fcmp("ueq", x, 0.0) if y.constant > 0 else is_nan(x)
    value = fn.select(unchanged, magnitude, value)

    # These tests are on bits, so that they leave the loop if `y` does not vary.
    shifted = fabs(y) + form.shifter
    whole = fn.icmp("eq", to_bits(shifted - form.shifter), to_bits(fabs(y))) & between(fabs(y), 0.0)
    parity = fn.select(whole, to_bits(shifted) << (form.width - 1), 0)
    odd = (odd & ~unchanged) | extreme | (fn.fcmp("olt", x, 0.0) & ~whole)
    return MostLanes(flip_sign(value, parity & to_bits(x)), odd)


def cbrt(x: Reg) -> MostLanes:
    """Refine a guess at the inverse root, which needs no division; then one Newton step."""
    form, magnitude = format_of(x), fabs(x)
    odd = between(magnitude, math.inf) | is_small(magnitude, form.tiny * 2.0**form.mantissa)
    a = choose(odd, 1.0, magnitude)
    # Bits are nearly a logarithm, so a third of them is a cube root to within 4%.
    half_width = form.width // 2
    third = (to_bits(a) >> half_width) * ((1 << half_width) // 3)
    guess = from_bits(int((form.bias * 4 / 3 - 0.0573) * 2**form.mantissa) - third)
    shortfall = fma(-(a * guess), guess * guess, 1.0)
    inverse = fma(guess * shortfall, horner(shortfall, CBRT[x.elem]), guess)
    slope = inverse * inverse
    root = a * slope
    return MostLanes(copysign(fma(fma(root * root, -root, a), slope * (1 / 3), root), x), odd)


def hypot_and_odd(x: Reg, y: Reg) -> tuple[Reg, Reg]:
    """Lanes whose squares would overflow or lose bits are odd, and come out zero."""
    form = format_of(x)
    low, high = ordered(fabs(x), fabs(y))
    huge, small = 2.0 ** (form.bias // 2 - 1), 2.0 ** ((form.mantissa - form.bias) // 2)
    odd = between(high, huge) | between(low, huge) | is_small(high, small)
    low, high = choose(odd, 0.0, low), choose(odd, 0.0, high)
    return sqrt(fma(high, high, low * low)), odd


LOWERINGS: Lowerings = {np.power: power, np.float_power: c_power}
SCALAR: Lowerings = {np.power: scalar_power}
WITH_FMA: Lowerings = {np.cbrt: cbrt, np.hypot: lambda x, y: MostLanes(*hypot_and_odd(x, y))}
