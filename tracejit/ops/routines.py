"""Recording calls of compiled routines, for the composites that keep a loop native.

Outside a loop the library's own wrapper does as well, and costs no compilation. Under a gradient
the forms of `derivatives/` take over, since those have rules.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from tracejit import lapack as lapack_table
from tracejit import numpy_internals, tuning
from tracejit.ir.compiled_routines import Lapack, PairwiseSum, Partition, Sort
from tracejit.ir.ops import Fn, Op
from tracejit.ir.originals import np
from tracejit.ir.poly import Index
from tracejit.ir.python.expressions import estimate
from tracejit.ir.values import Array, Operand, Scalar, Value, is_array, is_dynamic, value_in
from tracejit.ops import creation, facts, numbers, views
from tracejit.ops.layout import copy_order
from tracejit.ops.recorder import Recorder
from tracejit.ops.table import intrinsic
from tracejit.reasons import Reason, Unsupported

_INTP, _FORTRAN_INT = np.dtype(np.intp), np.dtype(np.int32)


def _need(condition: object) -> None:
    if not condition:
        raise Unsupported(Reason.NUMPY, "this form of the call")


def is_in_plain_loop(rec: Recorder) -> bool:
    return bool(rec.loop_depth and rec.has_plain_function and not rec.gradient_depth)


@intrinsic
def looped(rec: Recorder, a: Any) -> Value:
    """`np.asarray`, declining outside a loop, and for rows that a library call would share out."""
    _need(is_in_plain_loop(rec))
    array = creation.asarray(rec, a)
    _need(array.type.ndim < 2 or estimate(array.type.size) < tuning.SHARED_CALL)
    return array


@intrinsic
def settled(rec: Recorder, condition: Operand) -> Operand:
    """A condition as a constant if a guard can test it. Otherwise both branches are traced."""
    can_guard = is_dynamic(condition) and facts.guard_of(condition) is not None
    return facts.decide(rec, value_in(condition)) if can_guard else condition


@intrinsic
def laid_out(rec: Recorder, array: Value, like: Any = "C") -> Value:
    """A fresh array as one that owns its memory, in C order or that of a copy of `like`."""
    kind = array.type
    order = copy_order(like.type, "K") if is_array(like) else copy_order(kind, like)
    wanted = Array.dense(kind.dtype, kind.shape, order)
    is_ready = kind == wanted and not array.node.op.is_view
    return array if is_ready else rec.map(wanted, Fn.CAST, [array])


def _dense(rec: Recorder, array: Value, order: str = "C") -> Value:
    is_dense = rec.canonical(array).type.is_dense(copy_order(array.type, order))
    return array if is_dense else views.copy(rec, array, order)


def _aligned(rec: Recorder, operand: Operand) -> Operand:
    """A field of records may be unaligned, which no ufunc's loop allows."""
    return views.copy(rec, operand) if is_array(operand) and operand.type.is_packed else operand


def _record(
    rec: Recorder, fn: Any, operands: Sequence[Operand], kinds: Sequence[Array], **attrs: Any
) -> list[Value]:
    node = rec.emit(Op.ROUTINE, operands, fn, **attrs)
    return [node.define(kind) for kind in kinds]


def generalised(
    rec: Recorder,
    fn: Any,
    operands: Sequence[Operand],
    ranks: Sequence[int],
    results: Sequence[tuple[Any, Sequence[Index]]],
    **attrs: Any,
) -> list[Value]:
    """Call a generalised ufunc, broadcasting all but the last `ranks` axes of its arrays.

    Each of the `results` is a dtype, and a shape without the broadcast axes.
    """
    operands = [_aligned(rec, x) for x in operands]
    cuts = {x: x.type.ndim - rank for x, rank in zip(operands, ranks, strict=True) if is_array(x)}
    batch = views.common_shape(rec, [x.type.shape[:cut] for x, cut in cuts.items()])
    inputs = [
        views.stretch(rec, x, (*batch, *x.type.shape[x.type.ndim - rank :])) if is_array(x) else x
        for x, rank in zip(operands, ranks, strict=True)
    ]
    kinds = [Array.dense(np.dtype(x), [*batch, *map(rec.canonical, core)]) for x, core in results]
    return _record(rec, fn, inputs, kinds, batch=len(batch), **attrs)


def need_plain_stack(array: Value, rank: int) -> None:
    """NumPy's results keep the memory order of the axes before the last `rank`."""
    if any(k != axis for k, axis in enumerate(array.type.order[: array.type.ndim - rank])):
        raise Unsupported(Reason.NUMPY, "a stack of matrices in this memory order")


@intrinsic
def in_double(rec: Recorder, *operands: Any) -> tuple[Any, ...]:
    """The dtype of a result of `np.linalg`, then the operands in double precision."""
    _need(is_in_plain_loop(rec))
    arrays = [creation.asarray(rec, operand) for operand in operands]
    chars = [x.type.dtype.char if x.type.dtype.kind in "fc" else "d" for x in arrays]
    _need("e" not in chars)
    dtype = np.result_type(*chars)
    return dtype, *(creation.converted(rec, x, np.promote_types(dtype, "d")) for x in arrays)


@intrinsic
def linalg(rec: Recorder, name: str, operands: Any, ranks: Any, *results: Any) -> Any:
    """Call one of the generalised ufuncs behind `np.linalg`. It reports a failure only by NaN.

    `qr_r_raw` works in place, so it has one more result than the ufunc: the changed operand.
    """
    _need(fn := numpy_internals.LINALG[name])
    for operand, rank in zip(operands, ranks, strict=True):
        if is_array(operand):
            need_plain_stack(operand, rank)
    in_place = int(name == "qr_r_raw")
    operands = [_dense(rec, x) for x in operands] if in_place else operands
    quiet = fn in numpy_internals.NEVER_WARN
    found = generalised(rec, fn, operands, ranks, results, in_place=in_place, quiet=quiet)
    return tuple(found) if len(found) > 1 else found[0]


@intrinsic
def matrix_product(rec: Recorder, a: Value, b: Value) -> Value:
    """`a @ b` for matrices, by BLAS however small they are, and so with NumPy's bits."""
    shape = a.type.shape[0], b.type.shape[1]
    return generalised(rec, np.matmul, [a, b], [2, 2], [(a.type.dtype, shape)])[0]


@functools.cache
def _fourier_dtypes(fn: np.ufunc, given: Any, factor: Any, result: Any) -> Any:
    """The loop that NumPy picks. Single precision is transformed in double unless it is scaled."""
    return fn.resolve_dtypes((given, factor, result))


@intrinsic
def fourier(
    rec: Recorder,
    name: str,
    a: Value,
    axis: int,
    factor: Any,
    dtype: Any,
    length: Index,
    order: str,
) -> Value:
    """Call one of the generalised ufuncs behind `np.fft`. A `factor` of None scales nothing.

    The result has `length` elements along the axis, and lies as `a.copy(order)` would.
    """
    _need(fn := numpy_internals.fourier_ufunc(name))
    scale = int if factor is None else np.finfo(dtype).dtype
    source, scale, result = _fourier_dtypes(fn, a.type.dtype, scale, dtype)
    factor = scale.type(1) if factor is None else creation.converted(rec, factor, scale)
    shape = [rec.canonical(length if k == axis else n) for k, n in enumerate(a.type.shape)]
    views.limit_size(rec, shape)
    kind, last = Array.dense(result, shape, copy_order(a.type, order)), len(shape) - 1
    operands = [_aligned(rec, creation.converted(rec, a, source)), factor]
    (found,) = _record(rec, fn, operands, [kind], batch=last, axis=None if axis == last else axis)
    return creation.converted(rec, found, dtype)


def _reordered(
    rec: Recorder, fn: Sort | Partition, a: Value, *more: Operand, **attrs: Any
) -> Value:
    kind = Array.dense(_INTP if fn.gives_indices else a.type.dtype, a.type.shape)
    attrs |= {"batch": kind.ndim - 1, "in_place": int(not fn.gives_indices), "quiet": True}
    return _record(rec, fn, [_dense(rec, a), *more], [kind], **attrs)[0]


@intrinsic
def sorted_rows(rec: Recorder, a: Value, stable: bool = False, indices: bool = False) -> Value:
    """`np.sort` or `np.argsort` along the last axis, in C order."""
    _need(numpy_internals.sorts_as_exported(a.type.dtype.char, stable, indices))
    return _reordered(rec, Sort(stable, indices), a)


@intrinsic
def partitioned_rows(rec: Recorder, a: Value, kth: Operand, indices: bool) -> Value:
    """`np.partition` or `np.argpartition` along the last axis, for intp positions in range."""
    kth = _dense(rec, kth) if is_array(kth) else numbers.convert(rec, kth, Scalar(_INTP))
    return _reordered(rec, Partition(indices), a, kth, needs_gil=True)


@intrinsic
def pairwise_sums(rec: Recorder, a: Value) -> Value:
    """`a.sum(-1)`, with the bits that NumPy gives for an array in C order."""
    kind = Array.dense(a.type.dtype, a.type.shape[:-1])
    return _record(rec, PairwiseSum(), [_dense(rec, a)], [kind], batch=kind.ndim)[0]


@intrinsic
def lapack(rec: Recorder, name: str, changed: Any, *arguments: Any) -> tuple[Value, ...]:
    """Call a routine of SciPy's LAPACK, and check that its last argument, `info`, is zero.

    The `arguments` are arrays, letters, and integers below 2**31. `changed` gives the positions of
    the arrays that it overwrites. It is given copies of those, and they are the results.
    """
    name = "sdcz"["fdFD".index(arguments[changed[0]].type.dtype.char)] + name
    _need(lapack_table.address(name))

    def operand(argument: Any) -> Operand:
        if is_array(argument):
            return _dense(rec, argument, "F")
        if type(argument) is str:
            return np.uint8(ord(argument))
        return numbers.convert(rec, argument, Scalar(_FORTRAN_INT))

    order = [*changed, *(k for k in range(len(arguments)) if k not in changed)]
    operands = [operand(arguments[k]) for k in order]
    overwritten = [value_in(x).type for x in operands[: len(changed)]]
    kinds = [Array.dense(x.dtype, x.shape, copy_order(x, "F")) for x in overwritten]
    fn = Lapack(name, (*map(order.index, range(len(order))), len(order)))
    *results, info = _record(
        rec, fn, operands, [*kinds, Array.dense(_FORTRAN_INT, ())], in_place=len(kinds), quiet=True
    )
    status = numbers.to_int(rec, numbers.element(rec, info))
    rec.check(facts.compare(rec, np.equal, status, 0), "a matrix is singular")
    return tuple(results)


@intrinsic
def unflattened(rec: Recorder, matrix: Value, shape: Any) -> Value:
    """A matrix's rows spread over the leading axes of `shape`, which is known to fit."""
    *outer, last = views.AXIS[: len(shape)]
    row: Index = 0
    for size, axis in zip(shape, outer, strict=False):
        row = row * size + axis
    return views.view(rec, matrix, shape, [row, last])
