"""The tools that float algorithms are written in: bit patterns, FMA and polynomials.

Tests on bit patterns raise no flag, and unlike quiet comparisons they are pure, so
LLVM shares them between ops and hoists them out of loops.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from dataclasses import dataclass

from tracejit.backend.builder import Function, Reg, bits_of
from tracejit.ir.originals import math


@dataclass(frozen=True)
class Format:
    width: int
    mantissa: int
    bias: int
    packing: str

    @property
    def sign(self) -> int:
        return 1 << (self.width - 1)

    @property
    def tiny(self) -> float:
        """The smallest normal number."""
        return 2.0 ** (1 - self.bias)

    @property
    def shifter(self) -> float:
        """Adding this rounds a small number to an integer, held in the sum's low bits."""
        return 1.5 * 2.0**self.mantissa

    def pattern(self, value: float) -> int:
        return int.from_bytes(struct.pack(self.packing, value), "little")


_FORMATS = {
    "half": Format(16, 10, 15, "<e"),
    "float": Format(32, 23, 127, "<f"),
    "double": Format(64, 52, 1023, "<d"),
}
_FLOAT_OF_WIDTH = {form.width: elem for elem, form in _FORMATS.items()}


def format_of(x: Reg) -> Format:
    return _FORMATS[x.elem]


def has_fma(fn: Function) -> bool:
    return not fn.module.features.isdisjoint({"fma", "avx512f", "neon"})


def to_bits(x: Reg) -> Reg:
    return x.fn.convert("bitcast", x, f"i{bits_of(x.elem)}")


def from_bits(bits: Reg) -> Reg:
    return bits.fn.convert("bitcast", bits, _FLOAT_OF_WIDTH[bits_of(bits.elem)])


def fabs(x: Reg) -> Reg:
    return x.fn.intrinsic("fabs", x)


def sqrt(x: Reg) -> Reg:
    return x.fn.intrinsic("sqrt", x)


def copysign(magnitude: Reg | float, sign: Reg) -> Reg:
    return sign.fn.intrinsic("copysign", sign.like(magnitude), sign)


def flip_sign(x: Reg, bits: Reg) -> Reg:
    """Negate `x` where the top bit of `bits` is set."""
    return from_bits(to_bits(x) ^ (bits & format_of(x).sign))


def signbit(x: Reg) -> Reg:
    return x.fn.icmp("slt", to_bits(x), 0)


def is_nan(x: Reg) -> Reg:
    return x.fn.fcmp("uno", x, x)


def between(x: Reg, low: float, high: float = math.inf) -> Reg:
    """Whether `low <= x <= high`, for bounds that are not negative. False for NaN and -0."""
    start, stop = format_of(x).pattern(low), format_of(x).pattern(high)
    return x.fn.icmp("ule", to_bits(x) - start, stop - start)


def is_small(magnitude: Reg, limit: float) -> Reg:
    """Whether `0 < magnitude <= limit`."""
    return magnitude.fn.icmp("ult", to_bits(magnitude) - 1, format_of(magnitude).pattern(limit))


def ordered(first: Reg, second: Reg) -> tuple[Reg, Reg]:
    """The smaller and the larger of two magnitudes. NaN counts as the largest."""
    fn, bits = first.fn, (to_bits(first), to_bits(second))
    return from_bits(fn.intrinsic("smin", *bits)), from_bits(fn.intrinsic("smax", *bits))


def choose(condition: Reg, yes: Reg | float, no: Reg | float) -> Reg:
    """Select, such that later arithmetic never sees the operand that was not chosen."""
    return condition.fn.fence(condition.fn.select(condition, yes, no))


def fma(a: Reg, b: Reg | float, c: Reg | float) -> Reg:
    return a.fn.intrinsic("fma", a, b, c)


def horner(x: Reg, coefficients: Sequence[float]) -> Reg:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = fma(total, x, coefficient)
    return total


def polynomial(x: Reg, coefficients: Sequence[float]) -> Reg:
    """Evaluate a polynomial; a long one as two chains, which halves its latency."""
    if len(coefficients) < 7:
        return horner(x, coefficients)
    square = x * x
    rest = fma(horner(square, coefficients[2::2]), x, horner(square, coefficients[1::2]))
    return fma(rest, x, coefficients[0])
