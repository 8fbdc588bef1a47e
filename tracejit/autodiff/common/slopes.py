"""The derivatives that only scale each element, and so are the same in both modes.

Where `y` moves by `slope * dx`, forward mode multiplies a tangent by the slope, and reverse mode a
cotangent. A reduction is such a scaling followed by a sum, and so is a determinant.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

from tracejit.autodiff.annotations import annotate
from tracejit.autodiff.common import emit
from tracejit.autodiff.common.emit import Primal, Term
from tracejit.autodiff.errors import no_rule
from tracejit.ir.derivatives import over, times
from tracejit.ir.elements import row_of
from tracejit.ir.nodes import Node
from tracejit.ir.ops import Fn, Op
from tracejit.ir.originals import np
from tracejit.ir.poly import Index, Poly
from tracejit.ir.values import BOOL, Array, Operand, Value
from tracejit.numpy_internals import LINALG
from tracejit.ops import views
from tracejit.ops.recorder import Recorder
from tracejit.ops.views import AXIS

#: Past this condition number, second derivatives of `det(a) * inv(a)` lose half their digits.
_ILL_CONDITIONED = 1e8
#: The largest ill-conditioned matrix for which the cofactors are computed one by one instead.
_SMALL_SIDE = 8


def of_element(rec: Recorder, node: Node, primal: Primal) -> Iterator[tuple[Operand, Any]]:
    """Each operand of an element op, with a function that scales a term by the slope in it."""
    dtype = node.result.type.dtype
    if not (derivative := row_of(node.fn).derivative):
        raise no_rule(node)

    def fetch(operand: Operand) -> Operand:
        is_condition = node.fn is Fn.WHERE and operand is node.inputs[0]
        return emit.cast(rec, primal(operand), BOOL.dtype if is_condition else dtype)

    terms = [Term(rec, dtype, functools.partial(fetch, x)) for x in (node.result, *node.inputs)]
    for operand, rule in zip(node.inputs, derivative, strict=True):
        if rule is not None:
            yield operand, lambda g, rule=rule: rule(g, *terms)


def of_reduction(rec: Recorder, node: Node, primal: Primal, g: Any) -> Any:
    """The term `g`, of the operand's shape, times the result's slope in each element."""
    array, axes = node.array, node.axes

    def spread(reduced: Operand) -> Any:
        return g.beside(emit.spread(rec, reduced, array.type.shape, axes))

    def across(values: Any, fn: Any = np.add) -> Any:
        return spread(emit.total(rec, values.operand, axes, fn))

    if node.fn is np.add:
        return g
    if node.fn is np.multiply:
        # Dividing the product by each factor would fail at zeros, so those are set apart.
        x = g.beside(primal(array))
        x = np.where(np.logical_or(g != 0, np.isfinite(x)), x, 1)
        safe, zero = np.where(x == 0, 1, x), np.where(x == 0, 1, 0)
        small = across(np.where(x == 0, x, 0)) - np.where(x == 0, x, 0)
        others = across(zero) - zero
        factor = np.where(others == 0, 1, np.where(others == 1, small, 0))
        return times(times(g, factor), across(safe, np.multiply) / safe)
    if node.fn not in (np.maximum, np.minimum, np.fmax, np.fmin):
        raise no_rule(node, ".reduce")
    x = g.beside(primal(array))
    is_chosen = x == spread(primal(node.result))
    ties = np.maximum(across(np.where(is_chosen, 1, 0)), 1)
    result = np.where(is_chosen, g / ties, 0)
    if node.fn in (np.maximum, np.minimum):  # These choose a NaN.
        result = np.where(np.isnan(x), times(g, x), result)
    return result


def of_determinant(rec: Recorder, node: Node, primal: Primal) -> Value:
    """The matrix of cofactors: `det(a) * inv(a).T`, where there is an inverse."""
    a, batch = primal(node.inputs[0]), node.batch
    shape, core = a.type.shape, [batch, batch + 1]

    def each(of_matrix: Operand) -> Any:
        return Term.of(rec, emit.spread(rec, emit.total(rec, of_matrix, ()), shape, core))

    det = each(primal(node.result))
    inverse = emit.routine(rec, LINALG["inv"], batch, shape[-2:], a)
    flipped = Term.of(rec, emit.transposed(rec, inverse))
    largest = each(emit.total(rec, abs(Term.of(rec, a)).operand, core, np.maximum))
    side = Term.of(rec, emit.cast(rec, shape[-1], a.type.dtype))
    limit = np.where(side > _SMALL_SIDE, np.inf, _ILL_CONDITIONED)
    # The inverse of a singular matrix is NaN. One that holds a NaN has no cofactors either.
    is_usual = np.logical_or(abs(flipped) < over(limit, largest), np.isnan(det))
    all_usual = emit.total(rec, is_usual.operand, range(len(shape)), np.logical_and)
    block, kind = annotate(rec.emit(Op.BLOCK), fork=True), Array.dense(a.type.dtype, shape)
    with rec.inside(block):
        with rec.inside(rec.emit(Op.IF, [all_usual])):
            emit.jump(rec, block, [emit.in_layout(rec, times(det, flipped).operand, kind)])
        emit.jump(rec, block, [_cofactors(rec, a)])
    return block.define(kind)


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
        emit.write(
            rec, Op.ASSIGN, [row, emit.routine(rec, LINALG["det"], n + 1, [], matrices.operand)]
        )
        emit.jump(rec, loop)
    return result
