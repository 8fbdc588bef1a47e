"""Ops on real floats whose results are bit-identical to NumPy's."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from tracejit.backend.builder import Reg
from tracejit.backend.elements.ieee import (
    between,
    choose,
    copysign,
    fabs,
    flip_sign,
    fma,
    format_of,
    from_bits,
    is_nan,
    signbit,
    sqrt,
    to_bits,
)
from tracejit.backend.elements.integers import COMPARISONS
from tracejit.backend.elements.values import Lowerings, MostLanes
from tracejit.ir.ops import Fn
from tracejit.ir.originals import math, np
from tracejit.numpy_internals import CLIP

Pair = tuple[Reg, Reg]


def compare(relation: str, a: Reg, b: Reg) -> Reg:
    return a.fn.fcmp("une" if relation == "ne" else "o" + relation, a, b)


def _is_number(x: Reg) -> bool:
    return x.constant is not None and not math.isnan(x.constant)


def _extreme(relation: str, a: Reg, b: Reg) -> Reg:
    """`a` if it stands in `relation` to `b`, else `b`; NaN if either is."""
    if _is_number(b):
        return choose(a.fn.fcmp("u" + relation, a, b), a, b)
    keep = compare(relation, a, b)
    return choose(keep if _is_number(a) else keep | is_nan(a), a, b)


def _extreme_number(relation: str, a: Reg, b: Reg) -> Reg:
    """As `_extreme`, but NaN only if both are."""
    keep = compare(relation, a, b)
    return choose(keep if _is_number(b) else keep | is_nan(b), a, b)


def clip(x: Reg, low: Reg, high: Reg) -> Reg:
    # Between zeros of opposite sign, this keeps `x`, as NumPy does for scalar bounds.
    return _extreme("le", _extreme("ge", x, low), high)


def sign(x: Reg) -> Reg:
    zero_or_nan = x.fn.fcmp("ueq", x, 0.0)
    return choose(zero_or_nan, x + 0.0, copysign(1.0, x))


def heaviside(x: Reg, at_zero: Reg) -> Reg:
    fn = x.fn
    step = fn.select(signbit(x), 0.0, x.like(1.0))
    return choose(compare("eq", x, x.like(0.0)), at_zero, fn.select(is_nan(x), x, step))


def strong_multiply(a: Reg, b: Reg) -> Reg:
    """See `ir/strong_zeros.py`. The operands are masked first, so `0 * inf` raises no flag."""
    a, b = _changed_if(
        lambda: ~(_has_finite_bits(a) & _has_finite_bits(b)),
        lambda: (choose(_is_zero(b), 0.0, a), choose(_is_zero(a), 0.0, b)),
        (a, b),
    )
    return a * b


def _has_finite_bits(x: Reg) -> Reg:
    """`is_finite` on integers, which LLVM may move out of a loop, unlike a quiet comparison."""
    bits = to_bits(x)  # Doubling drops the sign, and leaves the exponent at the top.
    return x.fn.icmp("ult", bits + bits, -(2 << format_of(x).mantissa))


def strong_divide(a: Reg, b: Reg) -> Reg:
    """See `ir/strong_zeros.py`. It multiplies by infinity where a division would raise a flag."""

    def masked() -> Pair:
        is_nothing, is_pole = _is_zero(a), _is_zero(b)
        scale = choose(is_pole & ~is_nothing, copysign(math.inf, b), 1.0)
        return a * scale, choose(is_nothing | is_pole, 1.0, b)

    top, bottom = _changed_if(lambda: b.fn.fcmp("ueq", b, 0.0), masked, (a, b))
    return top / bottom


def _changed_if(is_needed: Callable[[], Reg], change: Callable[[], Pair], operands: Pair) -> Pair:
    """Selections are cheap on vectors, but on scalars they would lengthen a recurrence."""
    fn = operands[0].fn
    if operands[0].lanes > 1:
        return change()
    slots = [fn.alloca(x.elem) for x in operands]
    for operand, slot in zip(operands, slots, strict=True):
        fn.store(operand, slot)
    with fn.when(is_needed(), rare=True):
        for operand, slot in zip(change(), slots, strict=True):
            fn.store(operand, slot)
    a, b = (fn.fence(fn.load(slot, operands[0].elem)) for slot in slots)
    return a, b


def _is_zero(x: Reg) -> Reg:
    return x.fn.fcmp("oeq", x, 0.0)


def _round(name: str, x: Reg) -> Reg | None:
    if x.fn.module.features.isdisjoint({"sse4.1", "avx", "neon"}):
        return None
    return x.fn.intrinsic(name, x)


def is_finite(x: Reg) -> Reg:
    return x.fn.fcmp("olt", fabs(x), math.inf)


def is_infinite(x: Reg) -> Reg:
    return x.fn.fcmp("oeq", fabs(x), math.inf)


def _to_radians(x: Reg) -> Reg:
    kind = np.float32 if x.elem == "float" else np.float64
    return x * float(kind(math.pi) / kind(180))


def _to_degrees(x: Reg) -> Reg:
    kind = np.float32 if x.elem == "float" else np.float64
    return x * float(kind(180) / kind(math.pi))


def _divide_magnitudes(a: Reg, b: Reg) -> tuple[Reg, Reg, Reg]:
    """The exact whole quotient and remainder of `|a|` by `|b|`, and the odd lanes."""
    fn, form = a.fn, format_of(a)
    top, bottom = fabs(a), fabs(b)
    huge = 2.0**form.bias
    # Past this, NumPy's own quotient is no longer exact.
    too_many = fn.icmp("sgt", to_bits(top) - to_bits(bottom), (form.mantissa - 3) << form.mantissa)
    odd = (too_many & ~is_nan(a)) | between(top, huge) | ~between(bottom, form.tiny, huge)
    top, bottom = choose(odd, 1.0, top), choose(odd, 1.0, bottom)
    quotient = fn.intrinsic("trunc", top / bottom)
    rest = fma(-quotient, bottom, top)
    rounded_up = signbit(rest)
    quotient = fn.select(rounded_up, quotient - 1.0, quotient)
    return quotient, fn.select(rounded_up, rest + bottom, rest), odd


def _floors_away(a: Reg, b: Reg, rest: Reg) -> Reg:
    return (signbit(a) ^ signbit(b)) & a.fn.fcmp("one", rest, 0.0)


def fmod(a: Reg, b: Reg) -> MostLanes:
    _, rest, odd = _divide_magnitudes(a, b)
    return MostLanes(copysign(rest, a), odd)


def remainder(a: Reg, b: Reg) -> MostLanes:
    _, rest, odd = _divide_magnitudes(a, b)
    return MostLanes(copysign(a.fn.select(_floors_away(a, b, rest), fabs(b) - rest, rest), b), odd)


def floor_divide(a: Reg, b: Reg) -> MostLanes:
    quotient, rest, odd = _divide_magnitudes(a, b)
    magnitude = a.fn.select(_floors_away(a, b, rest), quotient + 1.0, quotient)
    return MostLanes(flip_sign(magnitude, to_bits(a) ^ to_bits(b)), odd)


def _ordering_zeros(extreme: Any, merge: Any, a: Reg, b: Reg) -> Reg:
    """`extreme`, with -0.0 below 0.0. Equal numbers differ at most in the sign bit."""
    result: Reg = extreme(a, b)
    if a.constant or b.constant:
        return result
    return choose(compare("eq", a, b), from_bits(merge(to_bits(a), to_bits(b))), result)


def _orders_zeros(ufunc: np.ufunc, is_larger: bool) -> bool:
    """Whether -0.0 counts as less than 0.0, as on Arm. On x86 the operands' order decides."""
    zeros = np.array([0.0, -0.0])
    results = ufunc(zeros, zeros[::-1].copy())
    return bool((np.signbit(results) != is_larger).all())


def _wide_extremes() -> Lowerings:
    """The minima and maxima of float32 and float64."""
    table = _extremes("gt", "lt")
    for ufunc in (np.maximum, np.minimum, np.fmax, np.fmin):
        is_larger = ufunc in (np.maximum, np.fmax)
        if _orders_zeros(ufunc, is_larger):
            merge = operator.and_ if is_larger else operator.or_
            table[ufunc] = partial(_ordering_zeros, table[ufunc], merge)
    return table


def _extremes(above: str, below: str) -> Lowerings:
    return {
        np.maximum: partial(_extreme, above),
        np.minimum: partial(_extreme, below),
        np.fmax: partial(_extreme_number, above),
        np.fmin: partial(_extreme_number, below),
    }


LOWERINGS: Lowerings = {
    **{ufunc: partial(compare, relation) for ufunc, relation in COMPARISONS.items()},
    **_wide_extremes(),
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.divide: operator.truediv,
    Fn.STRONG_MULTIPLY: strong_multiply,
    Fn.STRONG_DIVIDE: strong_divide,
    np.negative: operator.neg,
    np.positive: lambda x: x,
    np.conjugate: lambda x: x,
    np.square: lambda x: x * x,
    np.reciprocal: lambda x: 1.0 / x,
    np.sqrt: sqrt,
    np.absolute: fabs,
    np.fabs: fabs,
    np.copysign: copysign,
    np.signbit: signbit,
    np.sign: sign,
    np.heaviside: heaviside,
    CLIP: clip,
    np.floor: partial(_round, "floor"),
    np.ceil: partial(_round, "ceil"),
    np.trunc: partial(_round, "trunc"),
    np.rint: partial(_round, "rint"),
    np.isnan: is_nan,
    np.isinf: is_infinite,
    np.isfinite: is_finite,
    np.deg2rad: _to_radians,
    np.radians: _to_radians,
    np.rad2deg: _to_degrees,
    np.degrees: _to_degrees,
}
#: Between zeros of opposite sign, the float16 loops keep the first on every CPU.
HALF: Lowerings = _extremes("ge", "le")
WITH_FMA: Lowerings = {np.fmod: fmod, np.remainder: remainder, np.floor_divide: floor_divide}
