"""Choose how to compute an op: inline, by NumPy's loop, or inline with odd lanes patched."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from tracejit.backend.abi.ufunc_loops import loop_symbol
from tracejit.backend.builder import Function, Reg
from tracejit.backend.elements import (
    complexes,
    exponential,
    floats,
    integers,
    logarithm,
    powers,
    trigonometric,
)
from tracejit.backend.elements.casts import cast, round_to_half, widen_half
from tracejit.backend.elements.ieee import choose, has_fma
from tracejit.backend.elements.numpy_loop import patch, through_loop
from tracejit.backend.elements.values import (
    DType,
    Element,
    Lowering,
    Lowerings,
    MostLanes,
    each,
    is_supported,
    lanes_of,
    parts_of,
    resize,
    whole_lanes,
)
from tracejit.ir.ops import Fn
from tracejit.ir.originals import np


def _where(condition: Reg, yes: Element, no: Element) -> Element:
    # The fences keep the flags of the operand that is not chosen, which NumPy computes too.
    fence = condition.fn.fence
    return each(lambda a, b: choose(condition, fence(a), fence(b)), yes, no)


_STRUCTURAL: Lowerings = {
    Fn.WHERE: _where,
    Fn.REAL: lambda z: parts_of(z)[0],
    Fn.IMAG: lambda z: z[1] if isinstance(z, tuple) else z.like(0),
    Fn.COMPLEX: lambda real, imag: (real, imag),
}

# Tables by the kind of the first operand. Each applies over the ones before it.
_ALWAYS: dict[str, Lowerings] = {
    "b": integers.BOOLEAN,
    "i": integers.SIGNED,
    "u": integers.UNSIGNED,
    "f": floats.LOWERINGS | powers.LOWERINGS,
    "c": complexes.LOWERINGS,
}
# Without FMA the vector math would lose its accuracy, so NumPy's loops do the work.
_WITH_FMA: dict[str, Lowerings] = {
    "f": floats.WITH_FMA
    | exponential.WITH_FMA
    | logarithm.WITH_FMA
    | trigonometric.WITH_FMA
    | powers.WITH_FMA,
    "c": complexes.WITH_FMA,
}
_SCALAR: dict[str, Lowerings] = {"f": powers.SCALAR, "c": complexes.SCALAR}


def supports(op: np.ufunc | Fn, dtypes: tuple[DType, ...]) -> bool:
    """Whether `apply` can compute this loop, on any processor."""
    if not all(map(is_supported, dtypes)):
        return False
    if not isinstance(op, np.ufunc):
        return op in _STRUCTURAL or op in _ALWAYS[dtypes[0].kind]
    if op.nout != 1 or op.signature is not None:
        return False
    return op in integers.COMPARISONS or loop_symbol(op, dtypes) is not None


def apply(
    fn: Function,
    op: np.ufunc | Fn,
    dtypes: tuple[DType, ...],
    args: Sequence[Element],
    *,
    scalar: bool = False,
) -> Element:
    """Emit `op` on `args`, which have the input dtypes of the resolved loop `dtypes`.

    `scalar` asks for the formulas of NumPy's and Python's scalars rather than the ufunc's.
    The op may end in another block than it began in.
    """
    if op in _STRUCTURAL:
        return _total(_STRUCTURAL[op](*args))
    if op in integers.LOGICAL:
        truths = [
            cast(fn, arg, dtype, dtypes[-1]) for arg, dtype in zip(args, dtypes, strict=False)
        ]
        return _total(integers.LOGICAL[op](*truths))
    lanes = lanes_of(args[0])
    if (whole := whole_lanes(lanes, dtypes)) != lanes:
        padded = [resize(arg, whole) for arg in args]
        return resize(apply(fn, op, dtypes, padded, scalar=scalar), lanes)

    lowering = _find_lowering(fn, op, dtypes, scalar)
    if lowering is not None and dtypes[0] == np.float16:
        lowering = partial(_through_float, lowering)
    result = lowering(*args) if lowering else None
    if result is not None and not isinstance(result, MostLanes):
        return result
    assert isinstance(op, np.ufunc), f"{op} does not apply to {dtypes}"
    if result is None:
        return through_loop(fn, op, dtypes, args)
    return patch(fn, result, op, dtypes, args)


def _total(result: Element | MostLanes | None) -> Element:
    assert isinstance(result, Reg | tuple)
    return result


def _find_lowering(
    fn: Function, op: np.ufunc | Fn, dtypes: tuple[DType, ...], scalar: bool
) -> Lowering | None:
    kind = dtypes[0].kind
    if kind in "biu" and isinstance(op, np.ufunc) and op in integers.COMPARISONS:
        return partial(
            integers.compare, integers.COMPARISONS[op], kind == "i", dtypes[1].kind == "i"
        )
    if dtypes[0] == np.float16 and op in floats.HALF:
        return floats.HALF[op]
    if dtypes[0] == np.float16 and op is np.power and not scalar:
        return powers.c_power  # This loop alone takes no square root for 0.5.
    for applies, tables in ((scalar, _SCALAR), (has_fma(fn), _WITH_FMA), (True, _ALWAYS)):
        if applies and op in tables.get(kind, ()):
            return tables[kind][op]
    return None


def _through_float(lowering: Lowering, *args: Reg) -> Element | MostLanes | None:
    """Compute a float16 op in float32 and round, as NumPy does."""
    result = lowering(*map(widen_half, args))
    if isinstance(result, MostLanes):
        assert isinstance(result.value, Reg)
        return MostLanes(round_to_half(choose(result.odd, 0.0, result.value)), result.odd)
    return round_to_half(result) if isinstance(result, Reg) and result.is_float else result
