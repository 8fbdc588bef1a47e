"""The Jacobian-vector products of matrix products and LAPACK routines.

    c = a @ b           ->      dc = da @ b + a @ db
    x = solve(a, b)     ->      dx = solve(a, db - da @ x)

A batch of directions becomes more rows or columns of one call. So a matrix is factorised once, and
a matrix times a vector becomes a product of two matrices.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from tracejit.autodiff.annotations import annotation
from tracejit.autodiff.common import emit, slopes
from tracejit.autodiff.common.emit import Term, as_it_is
from tracejit.autodiff.common.matrices import merged, plan_product, split
from tracejit.autodiff.forward.tangents import Tangents
from tracejit.ir.derivatives import times
from tracejit.ir.nodes import Node
from tracejit.ir.ops import Op
from tracejit.ir.originals import np
from tracejit.ir.poly import atoms
from tracejit.ir.values import AXES, Array, Operand, Value, is_array, value_in
from tracejit.numpy_internals import LINALG
from tracejit.ops import views
from tracejit.ops.views import AXIS


def _on_columns(tangents: Tangents, apply: Callable[[Value], Value], d: Value) -> Value:
    """Apply a function that treats each column of a matrix alone to a tangent."""
    if tangents.batch is None:
        return apply(d)
    *stack, rows, columns = range(1, d.type.ndim)
    side = [columns, 0] if tangents.batch.is_innermost else [0, columns]
    groups = [*([axis] for axis in stack), [rows], side]
    result = apply(merged(tangents.rec, d, groups))
    shape = [*d.type.shape[:-2], result.type.shape[-2], d.type.shape[-1]]
    return split(tangents.rec, result, groups, shape)


def _times_matrix(tangents: Tangents, d: Value, matrix: Value) -> Value:
    """`d @ matrix`, for a tangent `d`."""
    rec = tangents.rec
    if tangents.batch is None:
        return emit.product(rec, d, matrix)
    *stack, rows, columns = range(1, d.type.ndim)
    groups = [*([axis] for axis in stack), [0, rows], [columns]]
    result = emit.product(rec, merged(rec, d, groups), matrix)
    return split(rec, result, groups, [*d.type.shape[:-1], matrix.type.shape[-1]])


def _matmul(tangents: Tangents, node: Node) -> Operand:
    rec, (a, b), shares = tangents.rec, node.inputs, []
    if tangents.varies(a):
        shares.append(_times_matrix(tangents, tangents.array(a), b))
    if tangents.varies(b):
        left = functools.partial(emit.product, rec, a)
        shares.append(_on_columns(tangents, left, tangents.array(b)))
    return value_in(emit.add(rec, shares))


def _solve(tangents: Tangents, node: Node) -> Operand:
    rec, (a, b), x = tangents.rec, node.inputs, node.result
    is_vector = node.fn is LINALG["solve1"]

    def as_matrix(array: Value) -> Value:
        shape = array.type.shape
        return views.view(rec, array, [*shape, 1], AXIS[: len(shape)]) if is_vector else array

    def solve(sides: Value) -> Value:
        return emit.strong_solve(rec, LINALG["solve"], node.batch, a, sides)

    sides: Any = Term.of(rec, as_matrix(tangents.array(b))) if tangents.varies(b) else None
    if tangents.varies(a):
        moved = Term.of(rec, _times_matrix(tangents, tangents.array(a), as_matrix(x)))
        sides = -moved if sides is None else sides - moved
    d = _on_columns(tangents, solve, sides.operand)
    shape = d.type.shape[:-1]
    return views.view(rec, d, shape, [*AXIS[: len(shape)], 0]) if is_vector else d


def _det(tangents: Tangents, node: Node) -> Operand:
    rec = tangents.rec
    cofactors = Term.of(rec, slopes.of_determinant(rec, node, as_it_is))
    terms = times(Term.of(rec, tangents.array(node.inputs[0])), cofactors)
    return tangents.total(terms.operand, [node.batch, node.batch + 1])


RULES: dict[Any, Callable[[Tangents, Node], Operand]] = {
    np.matmul: _matmul,
    LINALG["solve"]: _solve,
    LINALG["solve1"]: _solve,
    LINALG["det"]: _det,
}


def contraction(tangents: Tangents, node: Node) -> Operand | None:
    """The tangents of `(a * b).sum(axes)` as matrix products, or None if loops do as well.

    The factors must be unchanged since they were multiplied.
    """
    rec, factors = tangents.rec, node.array.node.inputs
    pairs = [(a, b) for a, b in (factors, factors[::-1]) if tangents.varies(a)]
    plans = [plan_product(tangents.front, node, a, b) for a, b in pairs]
    picks = [_picked(tangents, node, a, b) for a, b in pairs]
    if not any(plans) and not any(picks):
        return None
    shape, shares = [*tangents.front, *node.array.type.shape], list[Operand]()
    for (a, b), plan, picked in zip(pairs, plans, picks, strict=True):
        if picked is not None:
            shares.append(picked)
            continue
        d = tangents.broadcast(a, node.array.type.shape)
        if plan is None:
            terms = times(Term.of(rec, d), Term.of(rec, b))
            shares.append(tangents.total(terms.operand, node.axes))
            continue
        stack, rows, inner, columns = plan
        left = merged(rec, value_in(d), [*stack, rows, inner])
        right = merged(rec, value_in(tangents.repeated(b)), [*stack, inner, columns])
        if tangents.batch and tangents.batch.is_innermost:
            both = emit.product(rec, emit.transposed(rec, right), emit.transposed(rec, left))
            shares.append(split(rec, both, [*stack, columns, rows], shape))
        else:
            both = emit.product(rec, left, right)
            shares.append(split(rec, both, [*stack, rows, columns], shape))
    return value_in(emit.add(rec, shares))


def _picked(tangents: Tangents, node: Node, a: Operand, b: Operand) -> Value | None:
    """If `a` is a slice of a Jacobian's source, its share: the columns of `b`, with no product."""
    if not (is_array(a) and is_array(b) and a.node.op is Op.VIEW and len(node.axes) == 1):
        return None
    rec, source, (axis,) = tangents.rec, a.node.array, node.axes
    if source in tangents.written or source not in tangents.roots or source.type.ndim != 1:
        return None
    offset = annotation(tangents.array(source).node).first_direction
    start = a.node.indices[0] - AXIS[axis]
    if offset is None or not set(AXES).isdisjoint(atoms(start)):
        return None
    kind = tangents.kind(node.result)
    assert isinstance(kind, Array)
    if not kind.dtype == a.type.dtype == b.type.dtype:
        return None
    shape = [rec.canonical(b).type.shape[axis], *kind.shape[1:]]
    others = AXIS[1 : len(shape)]
    columns = views.view(rec, b, shape, [*others[:axis], AXIS[0], *others[axis:]])
    if rec.canonical(shape[0] - kind.shape[0]) == 0:
        return columns
    share = value_in(tangents.zeros(node.result))
    part = views.view(rec, share, shape, [AXIS[0] + offset + start, *others])
    emit.write(rec, Op.ASSIGN, [part, columns])
    return share
