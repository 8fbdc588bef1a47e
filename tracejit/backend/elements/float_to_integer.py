"""Casts from floats to integers.

C leaves the result undefined if the value does not fit. NumPy's then depends on the CPU, on the
instructions that its compiler chose, and often on whether its vectorised loop runs. So each pair of
dtypes is probed, and gets the conversion that is most like the installed NumPy's: on a long array,
or for a scalar on one element.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

from tracejit.backend.builder import Reg
from tracejit.backend.elements.flags import signal
from tracejit.backend.elements.ieee import choose
from tracejit.backend.elements.values import DType
from tracejit.backend.target import host
from tracejit.float_errors import INVALID
from tracejit.ir.originals import math, np

_PROBES = (math.nan, math.inf, -math.inf, -300.0, 4e4, 7e4, 3e9, -3e9, 5e9, 1e19, -1e19, 1e30)
_LONG_ARRAY = 64


class Conversion(NamedTuple):
    """A conversion to an integer of some width, which then wraps to that of the target."""

    width: int
    is_unsigned: bool
    #: What an unfit value gives. "nearest": the nearest integer, as on Arm. "top": just the top
    #: bit, as on x86. "split": the same after taking off the top bit's worth, which is put back.
    unfit: str

    def predict(self, value: float) -> tuple[int, bool]:
        """The result, and whether it raises "invalid"."""
        top = 1 << (self.width - 1)
        if self.unfit == "split":
            offset = top * (value >= top)
            result, is_invalid = Conversion(self.width, False, "top").predict(value - offset)
            return result ^ offset, is_invalid
        low, end = (0, 2 * top) if self.is_unsigned else (-top, top)
        if (-top if self.unfit == "top" else low) - 1 < value < end:
            return int(value), False
        if self.unfit == "top":
            return -top, True
        return (end - 1 if value > 0 else low if value < 0 else 0), True

    def emit(self, x: Reg) -> Reg:
        if self.unfit == "nearest":
            return _saturate(x, self.width, self.is_unsigned)
        if not self.is_unsigned:
            return _truncate(x, self.width)
        fn, top = x.fn, 2.0 ** (self.width - 1)
        large = fn.fcmp("oge", x, top)
        result, top_bit = _truncate(choose(large, x - top, x), self.width), 1 << (self.width - 1)
        return fn.select(
            large, result ^ top_bit if self.unfit == "split" else result | top_bit, result
        )


def convert(x: Reg, source: DType, target: DType, *, scalar: bool) -> Reg:
    """`x` is a float or a double: the real part of a value of dtype `source`."""
    result = _like_numpys(source, target, scalar).emit(x)
    return x.fn.convert("trunc", result, f"i{8 * target.itemsize}")


@functools.cache
def _like_numpys(source: DType, target: DType, scalar: bool) -> Conversion:
    seen = _observe(source, target, 1 if scalar else _LONG_ARRAY)

    def agreements(conversion: Conversion) -> int:
        predicted = (conversion.predict(value) for value, _, _ in seen)
        return sum(
            2 * ((ours - result) % 256**target.itemsize == 0) + (is_invalid == warned)
            for (ours, is_invalid), (_, result, warned) in zip(predicted, seen, strict=True)
        )

    return max(_candidates(target), key=agreements)


def _candidates(target: DType) -> list[Conversion]:
    """The cheapest come first, since the first wins a tie."""
    widths = [width for width in (32, 64) if width >= 8 * target.itemsize]
    signed, unsigned = (["top"], ["split", "top"]) if host().is_x86 else (["nearest"], ["nearest"])
    ways = [(False, unfit) for unfit in signed]
    ways += [(True, unfit) for unfit in unsigned if target.kind == "u"]
    return [Conversion(width, *way) for width in widths for way in ways]


def _observe(source: DType, target: DType, length: int) -> list[tuple[float, int, bool]]:
    """Each probe as `source` holds it, what NumPy makes of it, and whether NumPy warns."""
    with np.errstate(all="ignore"):
        rows = np.array([[value] * length for value in _PROBES]).astype(source).real.copy()
    seen, errors = [], list[str]()
    with np.errstate(all="ignore", invalid="call", call=lambda kind, _: errors.append(kind)):
        for row in rows:
            errors.clear()
            seen.append((float(row[0]), int(row.astype(target)[0]), bool(errors)))
    return seen


def _fits_signed(x: Reg, width: int) -> Reg:
    top = 2.0 ** (width - 1)
    if x.elem == "double" and width == 32:
        return x.fn.fcmp("ogt", x, -top - 1) & x.fn.fcmp("olt", x, top)
    return x.fn.fcmp("oge", x, -top) & x.fn.fcmp("olt", x, top)


def _truncate(x: Reg, width: int) -> Reg:
    """Convert as x86 does: what does not fit becomes the most negative integer."""
    fits = _fits_signed(x, width)
    signal(x.fn, ~fits, INVALID)
    return x.fn.convert("fptosi", choose(fits, x, -(2.0 ** (width - 1))), f"i{width}")


def _saturate(x: Reg, width: int, unsigned: bool) -> Reg:
    fn, elem = x.fn, f"i{width}"
    if unsigned:
        fits = fn.fcmp("ogt", x, -1.0) & fn.fcmp("olt", x, 2.0**width)
    else:
        fits = _fits_signed(x, width)
    signal(fn, ~fits, INVALID)
    name = f"llvm.fpto{'u' if unsigned else 's'}i.sat.{fn.const(elem, 0, x.lanes).suffix}"
    return fn.call(f"{name}.{x.suffix}", elem, x, lanes=x.lanes)
