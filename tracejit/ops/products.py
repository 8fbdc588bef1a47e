"""Matrix products, and the LAPACK routines that loops call on small matrices."""

from __future__ import annotations

from typing import Any

from tracejit import openblas, tuning
from tracejit.ir.nodes import root_of
from tracejit.ir.ops import Op
from tracejit.ir.originals import np
from tracejit.ir.poly import Index, product
from tracejit.ir.python.expressions import estimate, example_of
from tracejit.ir.values import Array, Operand, Value, is_array, shape_of, value_in
from tracejit.numpy_internals import LINALG, NEVER_WARN
from tracejit.ops import (
    creation,
    elementwise,
    facts,
    intrinsics,
    numbers,
    reductions,
    reshaping,
    routines,
    views,
)
from tracejit.ops.recorder import Recorder
from tracejit.ops.table import primitive
from tracejit.reasons import ProgramRaises, Reason, Unsupported


def _contract(rec: Recorder, left: Value, right: Value, axis: int) -> Operand:
    terms = value_in(elementwise.apply(rec, np.multiply, [left, right]))
    total: Operand = reductions.reduce(rec, np.add, terms, axis, terms.type.dtype, False)
    if is_array(total):
        total.type = Array.dense(total.type.dtype, total.type.shape)
        total.node.product = True
    return total


def _routine(rec: Recorder, fn: Any, arrays: list[Value], cores: list[int], core: Any) -> Value:
    """Call a generalised ufunc, broadcasting all but the last `cores` axes."""
    for array, rank in zip(arrays, cores, strict=True):
        routines.need_plain_stack(array, rank)
    (result,) = routines.generalised(rec, fn, arrays, cores, [(arrays[0].type.dtype, core)])
    if fn in NEVER_WARN and routines.is_in_plain_loop(rec):
        result.node.quiet = True
    return result


def _small(rec: Recorder, *sizes: Index) -> bool:
    examples = [example_of(size) for size in sizes]
    if any(example is None or example > tuning.SMALL_MATRIX for example in examples):
        return False
    return all(facts.assumed(rec, tuning.SMALL_MATRIX - size) for size in sizes)


def _small_product(rec: Recorder, a: Value, b: Value) -> Operand:
    sizes = *a.type.shape[-2:], b.type.shape[-1]
    if rec.may_fix(tuple(map(example_of, sizes))):
        for size in sizes:  # Known lengths need no masks or remainders.
            facts.assumed_equal(rec, size, example_of(size))
    a, b = rec.canonical(a), rec.canonical(b)
    return _contract(rec, views.expand_dims(rec, a, -1), views.expand_dims(rec, b, -3), -2)


def _stack_times_matrix(rec: Recorder, stack: Value, matrix: Value) -> Operand:
    """Multiply a stack by one matrix as a single tall product, which BLAS does much faster."""
    (*outer, inner), columns = stack.type.shape, matrix.type.shape[1]
    tall = reshaping.reshape(rec, stack, (product(outer), inner))
    whole = _routine(rec, np.matmul, [tall, matrix], [2, 2], [product(outer), columns])
    return views.copy(rec, reshaping.reshape(rec, whole, (*outer, columns)), "C")


def _is_left_to_blas(matrix: Value) -> bool:
    """Whether BLAS should multiply this matrix by a vector, since its threads hold the cores."""
    kind = matrix.type
    is_plain = kind.ndim == 2 and kind.dtype.char in "fd" and kind.is_dense(kind.order)
    is_stored = root_of(matrix).node.op is not Op.MAP  # An expression gains more from fusion.
    is_large = estimate(kind.size) >= openblas.THREADED_FROM
    return is_plain and is_stored and is_large and openblas.keeps_its_cores()


def _packed(rec: Recorder, vector: Value, matrix: Value) -> Value:
    """A dense copy of a strided vector, if each of many rows would otherwise gather it again."""
    length, is_dense = estimate(vector.type.size), vector.type.strides[0] in (0, 1)
    sides = length, estimate(matrix.type.size) // length
    return vector if is_dense or min(sides) < tuning.SHORT_LOOP else views.copy(rec, vector)


def _stored_in(rec: Recorder, out: Any, result: Operand) -> Value:
    if len(shape_of(result)) != len(shape_of(out)):
        raise Unsupported(Reason.NUMPY, "a product with an output of another rank")
    for size, wanted in zip(shape_of(result), shape_of(out), strict=True):
        facts.ensure_equal(rec, size, wanted, "the output has the wrong shape")
    return value_in(elementwise.store_result(rec, out, result))


@primitive(np.matmul)
def matmul(rec: Recorder, a: Any, b: Any, /, out: Any = None) -> Operand:
    if out is not None:
        return _stored_in(rec, out, matmul(rec, a, b))
    a, b = creation.asarray(rec, a), creation.asarray(rec, b)
    if not a.type.ndim or not b.type.ndim:
        raise ProgramRaises("a product needs at least one axis")
    for kind in (a.type, b.type):  # NumPy's result keeps the order of the batch's axes.
        if (batch := [k for k in kind.order if k < kind.ndim - 2]) != sorted(batch):
            raise Unsupported(Reason.NUMPY, "a stack of matrices in this memory order")
    dtype = elementwise.result_dtype([a, b])
    a, b = creation.converted(rec, a, dtype), creation.converted(rec, b, dtype)
    inner = b.type.shape[max(b.type.ndim - 2, 0)]
    facts.ensure_equal(rec, a.type.shape[-1], inner, "the shapes of a product do not align")
    a, b = rec.canonical(a), rec.canonical(b)
    if b.type.ndim == 1 and _is_left_to_blas(a):
        column = _routine(
            rec, np.matmul, [a, views.expand_dims(rec, b, 1)], [2, 2], [a.type.shape[0], 1]
        )
        vector = views.view(rec, column, column.type.shape[:1], [views.AXIS[0], 0])
        return value_in(rec.call(np.copy, vector))
    if a.type.ndim == 1 and _is_left_to_blas(b):
        return matmul(rec, rec.call(np.transpose, b), a)
    if b.type.ndim == 1:
        return _contract(rec, a, _packed(rec, b, a), -1)
    if a.type.ndim == 1:
        return _contract(rec, views.expand_dims(rec, _packed(rec, a, b), 1), b, -2)
    rows, columns = a.type.shape[-2], b.type.shape[-1]
    repeated = rec.avoids_python or max(a.type.ndim, b.type.ndim) > 2
    if repeated and dtype != np.float16 and _small(rec, rows, inner, columns):
        return _small_product(rec, a, b)
    if (
        a.type.ndim > b.type.ndim == 2
        and a.type.is_dense()
        and estimate(rows) <= tuning.FLAT_MATRIX
    ):
        return _stack_times_matrix(rec, a, b)
    return _routine(rec, np.matmul, [a, b], [2, 2], [rows, columns])


@primitive(np.dot, (np.ndarray, "dot"))
def dot(rec: Recorder, a: Any, b: Any, out: Any = None) -> Any:
    if any(type(x) in (list, tuple) and not x for x in (a, b)):  # It takes the other's dtype.
        raise Unsupported(Reason.NUMPY, "dot with an empty list")
    a, b = creation.asarray(rec, a), creation.asarray(rec, b)
    low, high = sorted((a.type.ndim, b.type.ndim))
    if out is not None:
        fits = views.need_array(out).type.dtype == elementwise.result_dtype([a, b])
        if not (fits and low and high == 2 and reshaping.is_contiguous(rec, out)):
            raise Unsupported(Reason.NUMPY, "dot with this output")
        return _stored_in(rec, out, intrinsics.warning_as_dot(rec, matmul(rec, a, b)))
    if low == 0 and high <= 1:
        return intrinsics.silent(rec, elementwise.apply(rec, np.multiply, [a, b]))
    is_scaling = high == 2 and any(example_of(x.type.size) == 1 for x in (a, b))
    if is_scaling and not rec.avoids_python:  # BLAS skips a scaling by zero, even of NaN.
        raise Unsupported(Reason.NUMPY, "dot with a single element")
    if low == 0 or (high > 2 and b.type.ndim > 1):
        raise Unsupported(Reason.NUMPY, "dot of these ranks")
    return intrinsics.warning_as_dot(rec, matmul(rec, a, b))


def _square(rec: Recorder, name: str, *arrays: Any) -> Index:
    """The side of the first array. Outside loops and gradients, NumPy's wrapper does as well."""
    kind = views.need_array(arrays[0]).type
    same = all(views.need_array(array).type.dtype == kind.dtype for array in arrays)
    is_supported = LINALG[name] and same and kind.ndim > 1 and kind.dtype.char in "dD"
    if not (rec.avoids_python and is_supported):
        raise Unsupported(Reason.NUMPY, f"this call of linalg.{name}")
    facts.ensure_equal(rec, kind.shape[-2], kind.shape[-1], "a matrix is not square")
    facts.ensure(rec, kind.shape[-1] - 1, "a matrix is empty")
    side: Index = rec.canonical(kind.shape[-1])
    return side


def _succeeded(rec: Recorder, result: Value) -> Value:
    """Check a LAPACK routine's result, which is NaN where NumPy's wrapper would raise.

    A gradient has no plain function to exit to, so it accepts a NaN that its operands explain.
    """
    valid = elementwise.apply(rec, np.equal, [result, result])
    batch = result.node.batch
    for k, operand in enumerate(() if rec.has_plain_function else result.node.inputs):
        axes = (batch,) if k else (batch, batch + 1)  # A right-hand side spoils only its column.
        finite = elementwise.apply(rec, np.isfinite, [operand])
        finite = reductions.reduce(rec, np.logical_and, finite, axes, None, False)
        if is_array(finite):
            finite = views.expand_dims(rec, finite, batch)
            if not k and result.type.ndim > batch + 1:
                finite = views.expand_dims(rec, finite, batch)
        spoilt = elementwise.apply(rec, np.logical_not, [finite])
        valid = elementwise.apply(rec, np.logical_or, [valid, spoilt])
    rec.check(rec.call(np.all, valid), "a matrix is singular or holds NaN")
    return result


def _in_double(rec: Recorder, *arrays: Any) -> tuple[Any, list[Any]]:
    """The dtype of `np.linalg`'s result, and the operands in the precision that it computes in."""
    if not routines.is_in_plain_loop(rec):
        return views.need_array(arrays[0]).type.dtype, list(arrays)
    dtype, *doubles = routines.in_double(rec, *arrays)
    return dtype, doubles


@primitive(np.linalg.inv)
def inv(rec: Recorder, a: Any) -> Value:
    dtype, (a,) = _in_double(rec, a)
    side = _square(rec, "inv", a)
    result = _succeeded(rec, _routine(rec, LINALG["inv"], [a], [2], [side, side]))
    return creation.converted(rec, result, dtype)


@primitive(np.linalg.cholesky)
def cholesky(rec: Recorder, a: Any, /, *, upper: Any = False) -> Value:
    if upper is not False and not (upper is True and routines.is_in_plain_loop(rec)):
        raise Unsupported(Reason.NUMPY, "this call of linalg.cholesky")
    (dtype, (a,)), name = _in_double(rec, a), "cholesky_up" if upper else "cholesky_lo"
    side = _square(rec, name, a)
    result = _succeeded(rec, _routine(rec, LINALG[name], [a], [2], [side, side]))
    return creation.converted(rec, result, dtype)


@primitive(np.linalg.det)
def det(rec: Recorder, a: Any) -> Operand:
    dtype, (a,) = _in_double(rec, a)
    _square(rec, "det", a)
    result = _routine(rec, LINALG["det"], [a], [2], [])
    found = result if result.type.ndim else numbers.element(rec, result)
    return creation.converted(rec, found, dtype)


@primitive(np.linalg.solve)
def solve(rec: Recorder, a: Any, b: Any) -> Value:
    dtype, (a, b) = _in_double(rec, a, b)
    rank = min(views.need_array(b).type.ndim, 2)
    name = "solve1" if rank == 1 else "solve"
    side = _square(rec, name, a, b)
    if not rank:
        raise ProgramRaises("a right-hand side has no axis")
    facts.ensure_equal(rec, b.type.shape[-rank], side, "a system's sides do not match")
    result = _routine(rec, LINALG[name], [a, b], [2, rank], b.type.shape[-rank:])
    return creation.converted(rec, _succeeded(rec, result), dtype)
