"""NumPy's `astype`."""

from __future__ import annotations

from tracejit.backend.builder import Function, Reg, bits_of
from tracejit.backend.elements import float_to_integer
from tracejit.backend.elements.ieee import from_bits, to_bits
from tracejit.backend.elements.values import (
    DType,
    Element,
    constant,
    each,
    elem_of,
    lanes_of,
    parts_of,
    resize,
    whole_lanes,
)
from tracejit.ir.originals import np


def cast(
    fn: Function, value: Element, source: DType, target: DType, *, scalar: bool = False
) -> Element:
    """`scalar` asks for what NumPy gives a scalar, where a long array would get something else."""
    if (source.kind, source.itemsize) == (target.kind, target.itemsize):
        return value
    lanes = lanes_of(value)
    if (literal := _cast_literal(fn, value, source, target)) is not None:
        return literal
    if (whole := whole_lanes(lanes, (source, target))) != lanes:
        return resize(cast(fn, resize(value, whole), source, target, scalar=scalar), lanes)
    elem = elem_of(target)
    if isinstance(value, tuple) and target.kind == "b":
        return truth(value[0]) | truth(value[1])
    if isinstance(value, tuple) and target.kind == "c":
        return each(lambda part: _to_float(part, source, elem), value)
    real = parts_of(value)[0]
    if target.kind == "b":
        return truth(real)
    if target.kind in "fc":
        result = _to_float(real, source, elem)
        return (result, result.like(0.0)) if target.kind == "c" else result
    if real.is_float:
        wide = widen_half(real) if real.elem == "half" else real
        return float_to_integer.convert(wide, source, target, scalar=scalar)
    if bits_of(elem) < bits_of(real.elem):
        return fn.convert("trunc", real, elem)
    return fn.convert("sext" if source.kind == "i" else "zext", real, elem)


def _cast_literal(fn: Function, value: Element, source: DType, target: DType) -> Element | None:
    """Keep a literal a literal, unless the cast has a flag to raise."""
    if not isinstance(value, Reg) or value.constant is None:
        return None
    typed = constant(fn, value.constant, source)
    try:
        with np.errstate(all="raise", under="ignore"):
            number = np.array(parts_of(typed)[0].constant, source).astype(target)
    except FloatingPointError:
        return None
    return constant(fn, number.item(), target, value.lanes)


def truth(x: Reg) -> Reg:
    if x.elem == "half":
        return truth(to_bits(x) << 1)
    if x.is_float:
        return x.fn.fcmp("une", x, 0.0)
    return x if x.elem == "i1" else x.fn.icmp("ne", x, 0)


def _to_float(x: Reg, source: DType, elem: str) -> Reg:
    fn = x.fn
    if x.elem == elem:
        return x
    if x.elem == "half":
        x = widen_half(x)
    elif not x.is_float:
        op = "sitofp" if source.kind == "i" else "uitofp"
        x = fn.fence(fn.convert(op, x, "float" if elem == "half" else elem))
    if elem == "half":
        return round_to_half(_round_to_odd(x) if x.elem == "double" else x)
    return fn.convert("fpext" if elem == "double" else "fptrunc", x, elem)


# x86 converts at least four float16s at once. For a scalar, only the constrained form
# clears the other lanes; for a vector wider than a register, that form aborts LLVM.


def widen_half(x: Reg) -> Reg:
    fn = x.fn
    if x.constant is not None:
        return fn.const("float", float(np.float16(x.constant)), x.lanes)
    if x.lanes == 1:
        return fn.fence(fn.constrained("fpext", "float", x))
    return fn.fence(fn.convert("fpext", x, "float"))


def round_to_half(x: Reg) -> Reg:
    if x.lanes == 1:
        return x.fn.constrained("fptrunc", "half", x, mode="round.tonearest")
    return x.fn.convert("fptrunc", x.fn.fence(x), "half")


def _round_to_odd(x: Reg) -> Reg:
    """Narrow a double to a float that rounds to the same float16."""
    fn, bits, dropped = x.fn, to_bits(x), (1 << 29) - 1
    sticky = ((bits & dropped) + dropped) | bits
    return fn.convert("fptrunc", from_bits(sticky & ~dropped), "float")
