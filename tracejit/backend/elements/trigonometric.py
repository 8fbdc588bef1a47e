"""The circular functions and their inverses. NaN passes through the arithmetic."""

from __future__ import annotations

from tracejit.backend.builder import Reg
from tracejit.backend.elements.coefficients import ARCSIN, ARCTAN, COS, HALF_PI, SIN
from tracejit.backend.elements.ieee import (
    between,
    choose,
    copysign,
    fabs,
    flip_sign,
    fma,
    format_of,
    horner,
    ordered,
    polynomial,
    signbit,
    sqrt,
    to_bits,
)
from tracejit.backend.elements.values import Lowerings, MostLanes
from tracejit.ir.originals import math, np

#: Up to here, three terms of pi / 2 reduce an angle accurately.
_LARGEST_ANGLE = {"float": 2.0**17, "double": 2.0**40}


class Angle:
    """`|x| = n pi / 2 + r`, with the sine and cosine of `r`.

    Every instruction here is pure, so LLVM computes it once for `sin(x)` and `cos(x)`.
    """

    def __init__(self, x: Reg) -> None:
        form, magnitude = format_of(x), fabs(x)
        self.odd = between(magnitude, _LARGEST_ANGLE[x.elem])
        r = choose(self.odd, 0.0, magnitude)
        shifted = fma(r, 2 / math.pi, form.shifter)
        n = shifted - form.shifter
        for part in HALF_PI[x.elem]:
            r = fma(n, -part, r)
        square = r * r
        # Each is `a * b + c`, where `c` is the leading term.
        self._sine_terms = square * r, horner(square, SIN[x.elem]), r
        self._cosine_terms = square, horner(square, COS[x.elem]), r.like(1.0)
        self._sine, self._cosine = fma(*self._sine_terms), fma(*self._cosine_terms)
        self._sign = to_bits(x)
        # The two low bits of `n`, each moved to the place of a sign.
        self._quarter_turn = to_bits(shifted) << (form.width - 1)
        self._half_turn = to_bits(shifted) << (form.width - 2)
        self._swapped = x.fn.icmp("slt", self._quarter_turn, 0)

    def sin(self) -> Reg:
        value = self.odd.fn.select(self._swapped, self._cosine, self._sine)
        return flip_sign(value, self._half_turn ^ self._sign)

    def cos(self) -> Reg:
        value = self.odd.fn.select(self._swapped, self._sine, self._cosine)
        return flip_sign(value, self._half_turn ^ self._quarter_turn)

    def tan(self) -> Reg:
        """Divide, then correct by the residual of the sine and cosine before they round."""
        select, swapped = self.odd.fn.select, self._swapped
        sine, cosine = ((c, a * b) for a, b, c in (self._sine_terms, self._cosine_terms))
        top = [select(swapped, c, s) for s, c in zip(sine, cosine, strict=True)]
        bottom = [select(swapped, s, c) for s, c in zip(sine, cosine, strict=True)]
        inverse = 1.0 / (bottom[0] + bottom[1])
        ratio = (top[0] + top[1]) * inverse
        residual = fma(-ratio, bottom[1], fma(-ratio, bottom[0], top[0])) + top[1]
        return flip_sign(fma(residual, inverse, ratio), self._quarter_turn ^ self._sign)


def sin(x: Reg) -> MostLanes:
    angle = Angle(x)
    return MostLanes(angle.sin(), angle.odd)


def cos(x: Reg) -> MostLanes:
    angle = Angle(x)
    return MostLanes(angle.cos(), angle.odd)


def tan(x: Reg) -> MostLanes:
    angle = Angle(x)
    return MostLanes(angle.tan(), angle.odd)


def _arctan_of_ratio(low: Reg, high: Reg, eighths: Reg) -> Reg:
    """`arctan(low / high) + eighths * pi / 4`, for `0 <= low <= high`."""
    fn = low.fn
    # Past a half, turn back by pi / 4. The subtraction is then exact.
    steep = fn.fcmp("ogt", low + low, high)
    r = fn.select(steep, low - high, low) / fn.select(steep, low + high, high)
    eighths = fn.select(steep, eighths + 1.0, eighths)
    square = r * r
    first, second, _ = HALF_PI[low.elem]
    rest = fma(square * r, polynomial(square, ARCTAN[low.elem]), eighths * (second / 2))
    return fma(eighths, first / 2, r + rest)


def arctan(x: Reg) -> Reg:
    magnitude, one = fabs(x), x.like(1.0)
    inverted = x.fn.icmp("sgt", to_bits(magnitude), to_bits(one))
    eighths = x.fn.select(inverted, -2.0, x.like(0.0))
    return copysign(_arctan_of_ratio(*ordered(magnitude, one), eighths), x)


def arctan2(y: Reg, x: Reg) -> MostLanes:
    fn, huge = x.fn, 2.0 ** (format_of(x).bias - 1)
    rise, run = fabs(y), fabs(x)
    low, high = ordered(rise, run)
    odd = between(low, huge) | between(high, huge)
    low, high = choose(odd, 0.0, low), choose(odd | between(high, 0.0, 0.0), 1.0, high)
    # Only the magnitude of the angle matters, so pi / 2 - t may be written t - pi / 2.
    leftward, inverted = signbit(x), fn.icmp("sgt", to_bits(rise), to_bits(run))
    eighths = fn.select(inverted, copysign(2.0, -x), fn.select(leftward, -4.0, x.like(0.0)))
    return MostLanes(copysign(_arctan_of_ratio(low, high, eighths), y), odd)


def _arcsin_or_arccos(x: Reg, *, sine: bool) -> MostLanes:
    """Past a half, use `arcsin(a) = pi / 2 - 2 arcsin(sqrt((1 - a) / 2))`."""
    fn, zero = x.fn, x.like(0.0)
    odd = fn.fcmp("ogt", fabs(x), 1.0)
    a = choose(odd, 0.0, fabs(x))
    outer = fn.fcmp("ogt", a, 0.5)
    square = fn.select(outer, fma(a, -0.5, 0.5), a * a)
    r = fn.select(outer, sqrt(square), a)
    if sine:
        quarters = fn.select(outer, 1.0, zero)
        r = fn.select(outer, r * -2.0, r)
    else:
        quarters = fn.select(outer, fn.select(signbit(x), 2.0, zero), 1.0)
        r = flip_sign(fn.select(outer, r + r, -r), to_bits(x))
    first, second, _ = HALF_PI[x.elem]
    rest = fma(square * r, polynomial(square, ARCSIN[x.elem]), quarters * second)
    value = fma(quarters, first, r) + rest
    return MostLanes(copysign(value, x) if sine else value, odd)


WITH_FMA: Lowerings = {
    np.sin: sin,
    np.cos: cos,
    np.tan: tan,
    np.arctan: arctan,
    np.arctan2: arctan2,
    np.arcsin: lambda x: _arcsin_or_arccos(x, sine=True),
    np.arccos: lambda x: _arcsin_or_arccos(x, sine=False),
}
