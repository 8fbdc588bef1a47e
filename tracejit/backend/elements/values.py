"""How an element of each dtype is held in registers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tracejit.backend.builder import Function, Reg
from tracejit.ir.ops import Fn
from tracejit.ir.originals import np

Complex = tuple[Reg, Reg]
Element = Reg | Complex
DType = np.dtype[Any]

_FLOAT_ELEMS = {"e": "half", "f": "float", "d": "double", "F": "float", "D": "double"}


@dataclass(frozen=True)
class MostLanes:
    """A result that is right except in the `odd` lanes, which NumPy's loop must supply.

    Computing it raised no flag for those lanes.
    """

    value: Element
    odd: Reg


#: Takes the operands of an op. It returns None, having emitted nothing, to decline.
Lowering = Callable[..., Element | MostLanes | None]
Lowerings = dict[np.ufunc | Fn, Lowering]


def is_supported(dtype: DType) -> bool:
    return dtype.kind in "biu" or dtype.char in _FLOAT_ELEMS


def elem_of(dtype: DType) -> str:
    """The LLVM type of an element in a register, or of each part of a complex one."""
    if dtype.kind == "b":
        return "i1"
    return f"i{8 * dtype.itemsize}" if dtype.kind in "iu" else _FLOAT_ELEMS[dtype.char]


def constant(fn: Function, value: Any, dtype: DType, lanes: int = 1) -> Element:
    """A literal. Integers wrap, and floats round to `dtype`."""
    elem = elem_of(dtype)
    if dtype.kind == "b":
        return fn.const(elem, bool(value), lanes)
    if dtype.kind in "iu":
        span, lowest = 1 << 8 * dtype.itemsize, int(np.iinfo(dtype).min)
        return fn.const(elem, (int(value) - lowest) % span + lowest, lanes)
    with np.errstate(all="ignore"):
        number = dtype.type(value).item()
    if dtype.kind == "c":
        return fn.const(elem, number.real, lanes), fn.const(elem, number.imag, lanes)
    return fn.const(elem, number, lanes)


def parts_of(value: Element) -> tuple[Reg, ...]:
    return value if isinstance(value, tuple) else (value,)


def lanes_of(value: Element) -> int:
    return parts_of(value)[0].lanes


def each(action: Callable[..., Reg], *values: Element) -> Element:
    """Apply `action` to real elements, or to the real and then the imaginary parts."""
    results = [action(*parts) for parts in zip(*map(parts_of, values), strict=True)]
    return results[0] if len(results) == 1 else (results[0], results[1])


def whole_lanes(lanes: int, dtypes: tuple[DType, ...]) -> int:
    """The lane count at which floats of these dtypes fill whole registers.

    LLVM leaves the rest of a register undefined, and dividing it raises flags.
    """
    floats = [elem_of(dtype) for dtype in dtypes if dtype.kind in "fc"]
    if lanes == 1 or not floats:
        return lanes
    return max(1 << (lanes - 1).bit_length(), 2 if set(floats) == {"double"} else 4)


def resize(value: Element, lanes: int) -> Element:
    """Drop the last lanes, or add copies of the first."""

    def resize_part(part: Reg) -> Reg:
        fn = part.fn
        if part.constant is not None:
            return fn.const(part.elem, part.constant, lanes)
        picks = [i if i < part.lanes else 0 for i in range(lanes)]
        if lanes < part.lanes:
            return fn.shuffle(fn.fence(part), None, picks)
        return fn.fence(fn.shuffle(part, None, picks))

    return each(resize_part, value)
