"""Compute lanes by spilling them to the stack and calling NumPy's own inner loop."""

from __future__ import annotations

from collections.abc import Sequence

from tracejit.backend.abi.ufunc_loops import call_loop, loop_symbol
from tracejit.backend.builder import Function, Module, Reg
from tracejit.backend.elements.values import DType, Element, MostLanes, each, elem_of, lanes_of
from tracejit.ir.originals import np

#: Bytes between operands. NumPy takes buffers that touch to overlap, and then runs other code.
_GAP = 64


def through_loop(
    fn: Function, ufunc: np.ufunc, dtypes: tuple[DType, ...], args: Sequence[Element]
) -> Element:
    lanes = lanes_of(args[0])
    offsets = [0]
    for dtype in dtypes:
        offsets.append(offsets[-1] + (lanes * dtype.itemsize + 2 * _GAP - 1) // _GAP * _GAP)
    scratch = fn.scratch(offsets.pop())
    for arg, offset in zip(args, offsets, strict=False):
        spill(fn, arg, fn.offset(scratch, offset))
    fn.call(_caller(fn.module, ufunc, dtypes, offsets, lanes), "void", scratch)
    return reload(fn, fn.offset(scratch, offsets[-1]), dtypes[-1], lanes)


def patch(
    fn: Function,
    partial: MostLanes,
    ufunc: np.ufunc,
    dtypes: tuple[DType, ...],
    args: Sequence[Element],
) -> Element:
    """Fill in the odd lanes, on a rare branch. The other lanes keep their bits."""
    before = fn.block
    with fn.when(fn.any(partial.odd), rare=True):
        exact = through_loop(fn, ufunc, dtypes, args)
        mended = each(lambda new, old: fn.select(partial.odd, new, old), exact, partial.value)
        cold = fn.block
    return each(lambda old, new: fn.phi((old, before), (new, cold)), partial.value, mended)


def _caller(
    module: Module, ufunc: np.ufunc, dtypes: tuple[DType, ...], offsets: list[int], lanes: int
) -> str:
    """The module's one function that runs this loop on operands at `offsets`."""
    symbol = loop_symbol(ufunc, dtypes)
    if symbol is None:
        raise NotImplementedError(f"{ufunc.__name__} has no loop for {dtypes}")
    name = f"{symbol}.x{lanes}"
    if name not in module.functions:
        fn = module.function(name, "void", ["ptr"])
        fn.attributes += ["noinline", "memory(read, argmem: readwrite, inaccessiblemem: readwrite)"]
        pointers = [fn.offset(fn.parameters[0], offset) for offset in offsets]
        steps = [fn.const("i64", dtype.itemsize) for dtype in dtypes]
        call_loop(fn, symbol, pointers, [fn.const("i64", lanes)], steps)
        fn.ret()
    return name


def spill(fn: Function, value: Element, pointer: Reg) -> None:
    if isinstance(value, Reg):
        fn.store(fn.convert("zext", value, "i8") if value.elem == "i1" else value, pointer)
    elif (lanes := lanes_of(value)) == 1:
        fn.store(value[0], pointer)
        fn.store(value[1], fn.offset(pointer, 1, value[1].elem))
    else:
        picks = [lane + part for lane in range(lanes) for part in (0, lanes)]
        fn.store(fn.shuffle(*value, picks), pointer)


def reload(fn: Function, pointer: Reg, dtype: DType, lanes: int) -> Element:
    elem = elem_of(dtype)
    if dtype.kind == "b":
        return fn.icmp("ne", fn.load(pointer, "i8", lanes), 0)
    if dtype.kind != "c":
        return fn.load(pointer, elem, lanes)
    both = fn.load(pointer, elem, 2 * lanes)
    if lanes == 1:
        return fn.lane(both, 0), fn.lane(both, 1)
    real, imag = (fn.shuffle(both, None, range(part, 2 * lanes, 2)) for part in (0, 1))
    return real, imag
