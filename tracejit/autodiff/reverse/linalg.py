"""The vector-Jacobian products of matrix products and LAPACK routines.

    c = a @ b           ->      da += dc @ b.T;  db += a.T @ dc
    x = solve(a, b)     ->      t = solve(a.T, dx);  db += t;  da -= t @ x.T

Each rule uses only routines that have rules themselves, so it can be differentiated again.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from tracejit.autodiff.annotations import annotate
from tracejit.autodiff.reverse import emit
from tracejit.autodiff.reverse.adjoints import Adjoints
from tracejit.autodiff.reverse.emit import Primal, Term
from tracejit.ir.derivatives import over, times
from tracejit.ir.nodes import Node
from tracejit.ir.ops import Op
from tracejit.ir.originals import np
from tracejit.ir.poly import Index, Poly
from tracejit.ir.values import Array, Operand, Value, value_in
from tracejit.numpy_internals import LINALG
from tracejit.ops import views
from tracejit.ops.recorder import Recorder
from tracejit.ops.views import AXIS

#: Past this condition number, second derivatives of `det(a) * inv(a)` lose half their digits.
_ILL_CONDITIONED = 1e8
#: The largest ill-conditioned matrix for which the cofactors are computed one by one instead.
_SMALL_SIDE = 8


def _transposed(rec: Recorder, a: Value) -> Value:
    *batch, rows, columns = a.type.shape
    n = len(batch)
    return views.view(rec, a, [*batch, columns, rows], [*AXIS[:n], AXIS[n + 1], AXIS[n]])


def _call(rec: Recorder, fn: Any, batch: int, core: Sequence[Index], *arrays: Value) -> Value:
    kind = Array.dense(arrays[0].type.dtype, [*arrays[0].type.shape[:batch], *core])
    return rec.emit(Op.ROUTINE, arrays, fn, batch=batch).define(kind)


def _inverse(rec: Recorder, a: Value) -> Value:
    return _call(rec, LINALG["inv"], a.type.ndim - 2, a.type.shape[-2:], a)


def _product(rec: Recorder, a: Value, b: Value) -> Value:
    result = _call(rec, np.matmul, a.type.ndim - 2, [a.type.shape[-2], b.type.shape[-1]], a, b)
    result.node.strong = True
    return result


def _matmul(adjoints: Adjoints, node: Node, primal: Primal, g: Value) -> None:
    rec, (a, b) = adjoints.rec, node.inputs
    if adjoints.wants(a):
        adjoints.add(a, _product(rec, g, _transposed(rec, primal(b))))
    if adjoints.wants(b):
        adjoints.add(b, _product(rec, _transposed(rec, primal(a)), g))


def _solve(adjoints: Adjoints, node: Node, primal: Primal, g: Value) -> None:
    rec, (a, b), batch = adjoints.rec, node.inputs, node.batch
    back = _call(rec, node.fn, batch, g.type.shape[batch:], _transposed(rec, primal(a)), g)
    # A column of zeros stays zero, even if the matrix holds a NaN.
    found = Term.of(rec, back)
    unused = emit.total(rec, (Term.of(rec, g) == 0).operand, [batch], np.logical_and)
    unused = found.beside(emit.spread(rec, unused, g.type.shape, [batch]))
    masked: Any = np.where(np.logical_and(unused, np.isnan(found)), 0, found)
    back = masked.operand
    adjoints.add(b, back)
    if not adjoints.wants(a):
        return
    x = primal(node.result)
    if node.fn is LINALG["solve"]:
        outer = Term.of(rec, _product(rec, back, _transposed(rec, x)))
    else:
        column = emit.spread(rec, back, a.type.shape, [batch + 1])
        row = emit.spread(rec, x, a.type.shape, [batch])
        outer = times(Term.of(rec, column), Term.of(rec, row))
    adjoints.add(a, (-outer).operand)


def _inv(adjoints: Adjoints, node: Node, primal: Primal, g: Value) -> None:
    rec = adjoints.rec
    y = _transposed(rec, primal(node.result))
    adjoints.add(
        node.inputs[0], emit.apply(rec, np.negative, _product(rec, _product(rec, y, g), y))
    )


def _det(adjoints: Adjoints, node: Node, primal: Primal, g: Value) -> None:
    """The derivative is the matrix of cofactors: `det(a) * inv(a).T`, where there is an inverse."""
    rec, a, batch = adjoints.rec, primal(node.inputs[0]), node.batch
    shape, core = a.type.shape, [batch, batch + 1]

    def each(of_matrix: Operand) -> Any:
        return Term.of(rec, emit.spread(rec, emit.total(rec, of_matrix, ()), shape, core))

    det, inverse = each(primal(node.result)), Term.of(rec, _transposed(rec, _inverse(rec, a)))
    largest = each(emit.total(rec, abs(Term.of(rec, a)).operand, core, np.maximum))
    side = Term.of(rec, emit.cast(rec, shape[-1], a.type.dtype))
    limit = np.where(side > _SMALL_SIDE, np.inf, _ILL_CONDITIONED)
    # The inverse of a singular matrix is NaN. One that holds a NaN has no cofactors either.
    is_usual = np.logical_or(abs(inverse) < over(limit, largest), np.isnan(det))
    all_usual = emit.total(rec, is_usual.operand, range(len(shape)), np.logical_and)
    block, kind = annotate(rec.emit(Op.BLOCK), fork=True), Array.dense(a.type.dtype, shape)
    with rec.inside(block):
        with rec.inside(rec.emit(Op.IF, [all_usual])):
            emit.jump(rec, block, [emit.in_layout(rec, times(det, inverse).operand, kind)])
        emit.jump(rec, block, [_cofactors(rec, a)])
    cofactors = block.define(kind)
    adjoints.add(node.inputs[0], times(each(g), Term.of(rec, cofactors)).operand)


def _cofactors(rec: Recorder, a: Value) -> Value:
    """Cofactor (i, j) is the determinant of `a` with the j-th unit vector for its row i."""
    *batch, _, side = a.type.shape
    n, stacked = len(batch), [*batch, side, side, side]
    result: Value = rec.value(Array.dense(a.type.dtype, a.type.shape), Op.ALLOC)
    loop = emit.counted_loop(rec, side, [])
    with rec.inside(loop):
        i = Poly.of(loop.index)

        def vanishes(index: Index) -> Any:
            gaps = emit.cast(rec, emit.positions(rec, index, stacked), a.type.dtype)
            return Term.of(rec, gaps) == 0

        copies = Term.of(rec, emit.spread(rec, a, stacked, [n]))
        units = np.where(vanishes(AXIS[n] - AXIS[n + 2]), 1, 0)
        matrices: Any = np.where(vanishes(AXIS[n + 1] - i), units, copies)
        row = views.view(rec, result, [*batch, side], [*AXIS[:n], i, AXIS[n]])
        emit.write(rec, Op.ASSIGN, [row, _call(rec, LINALG["det"], n + 1, [], matrices.operand)])
        emit.jump(rec, loop)
    return result


def _cholesky(adjoints: Adjoints, node: Node, primal: Primal, g: Value) -> None:
    rec, lower, flip = (
        adjoints.rec,
        primal(node.result),
        functools.partial(_transposed, adjoints.rec),
    )
    inner = _lower_half(rec, _product(rec, flip(lower), g))
    undo = _inverse(rec, lower)
    both = _product(rec, _product(rec, flip(undo), inner), undo)
    # Only the lower triangle is read, so it takes the upper one's share.
    adjoints.add(
        node.inputs[0], _lower_half(rec, value_in(emit.apply(rec, np.add, both, flip(both))))
    )


def _lower_half(rec: Recorder, a: Value) -> Value:
    """The lower triangle, with half of the diagonal."""
    n, dtype = a.type.ndim, a.type.dtype
    gap = emit.cast(rec, emit.positions(rec, AXIS[n - 2] - AXIS[n - 1], a.type.shape), dtype)
    return value_in(times(Term.of(rec, a), 0.5 + 0.5 * np.sign(Term.of(rec, gap))).operand)


RULES: dict[Any, Callable[[Adjoints, Node, Primal, Value], None]] = {
    np.matmul: _matmul,
    LINALG["solve"]: _solve,
    LINALG["solve1"]: _solve,
    LINALG["inv"]: _inv,
    LINALG["det"]: _det,
    LINALG["cholesky_lo"]: _cholesky,
}
