"""The vector-Jacobian product of each op that is not control flow.

    y = a[i]        ->      da[i] += dy
    a[i] = x        ->      dx += da[i];  da[i] = 0

A read adds to the adjoint of what it read. A store hands that adjoint to the stored value and then
clears it, since the old contents no longer reach the output. The derivatives of element ops are in
`ir/derivatives.py`.
"""

from __future__ import annotations

from collections.abc import Callable

from tracejit.autodiff.common import emit, slopes
from tracejit.autodiff.common.emit import Primal
from tracejit.autodiff.errors import no_rule
from tracejit.autodiff.reverse import linalg
from tracejit.autodiff.reverse.adjoints import Adjoints
from tracejit.ir.nodes import Node
from tracejit.ir.ops import Fn, Op
from tracejit.ir.originals import np
from tracejit.ir.poly import dot
from tracejit.ir.values import BOOL, INT, Array, Operand, Value, is_array, shape_of, value_in
from tracejit.ops.views import AXIS


def _map(adjoints: Adjoints, node: Node, primal: Primal, g: Operand) -> None:
    if node.fn in (Fn.CAST, Fn.REAL):
        adjoints.add(node.inputs[0], g)
        return
    gradient = emit.Term(adjoints.rec, node.result.type.dtype, lambda: g, is_gradient=True)
    for operand, scaled in slopes.of_element(adjoints.rec, node, primal):
        if adjoints.wants(operand):
            adjoints.add(operand, scaled(gradient).operand)


def _reduce(adjoints: Adjoints, node: Node, primal: Primal, g: Operand) -> None:
    rec, array = adjoints.rec, node.array
    each = emit.Term.of(rec, emit.spread(rec, g, array.type.shape, node.axes))
    adjoints.add(array, slopes.of_reduction(rec, node, primal, each).operand)


def _load(adjoints: Adjoints, node: Node, _: Primal, g: Operand) -> None:
    adjoints.add_at(node.array, node.indices, g)


def _gather(adjoints: Adjoints, node: Node, primal: Primal, g: Operand) -> None:
    array, indices = node.array, node.subscripts
    rec = adjoints.rec
    if array.node.op is Op.VIEW and _may_repeat(array):
        scratch = emit.zeros(rec, array.type)
        emit.write(rec, Op.SCATTER, [scratch, g, *map(primal, indices)], np.add)
        adjoints.add(array, scratch)
    else:
        emit.write(rec, Op.SCATTER, [adjoints.shadow(array), g, *map(primal, indices)], np.add)


def _may_repeat(view: Value) -> bool:
    """Whether several elements of a view may be the same memory, as in a broadcast."""
    return bool(view.type.access) or any(stride == 0 for stride in view.type.strides)


def _routine(adjoints: Adjoints, node: Node, primal: Primal, g: Operand) -> None:
    if node.fn not in linalg.RULES:
        raise no_rule(node)
    if _may_repeat(g := value_in(g)):
        g = emit.in_layout(adjoints.rec, g, Array.dense(g.type.dtype, g.type.shape))
    linalg.RULES[node.fn](adjoints, node, primal, g)


def _store(adjoints: Adjoints, node: Node, _: Primal) -> None:
    array, value, indices = node.array, node.value, node.indices
    shadow = adjoints.shadow(array)
    g = emit.load(adjoints.rec, shadow, *indices)
    emit.write(adjoints.rec, Op.STORE, [shadow, array.type.dtype.type(0), *indices])
    adjoints.add(value, g)


def _assign(adjoints: Adjoints, node: Node, primal: Primal) -> None:
    rec, array, value = adjoints.rec, node.array, node.value
    if node.mask is None:
        adjoints.add(value, adjoints.clear(array))
        return
    shadow, zero, where = adjoints.shadow(array), array.type.dtype.type(0), primal(node.mask)
    g = emit.apply(rec, Fn.WHERE, where, shadow, zero)
    emit.write(rec, Op.ASSIGN, [shadow, zero, where])
    adjoints.add(value, g)


def _scatter(adjoints: Adjoints, node: Node, primal: Primal) -> None:
    rec, array, value, indices = adjoints.rec, node.array, node.value, node.subscripts
    shadow, indices = adjoints.shadow(array), [primal(x) for x in indices]
    shape = next(shape_of(x) for x in indices if is_array(x))
    zero = array.type.dtype.type(0)
    g: Operand = rec.value(Array.dense(zero.dtype, shape), Op.GATHER, [shadow, *indices])
    if node.fn is None:
        if is_array(value) or adjoints.wants(value):  # Of the stores to one place, the last counts.
            order = dot(Array.dense(INT.dtype, shape).strides, AXIS[: len(shape)])
            ranks = emit.positions(rec, order, shape)
            last = rec.value(Array.dense(INT.dtype, array.type.shape), Op.ALLOC)
            emit.write(rec, Op.SCATTER, [last, ranks, *indices])
            winners = rec.value(Array.dense(INT.dtype, shape), Op.GATHER, [last, *indices])
            won = emit.apply(rec, np.equal, winners, ranks, dtype=BOOL.dtype)
            g = emit.apply(rec, Fn.WHERE, won, g, zero)
        emit.write(rec, Op.SCATTER, [shadow, zero, *indices])
    adjoints.add(value, emit.apply(rec, np.negative, g) if node.fn is np.subtract else g)


#: For nodes with a result, whose adjoint is the last argument.
READS: dict[Op, Callable[[Adjoints, Node, Primal, Operand], None]] = {
    Op.MAP: _map,
    Op.REDUCE: _reduce,
    Op.LOAD: _load,
    Op.GATHER: _gather,
    Op.ROUTINE: _routine,
}
STORES: dict[Op, Callable[[Adjoints, Node, Primal], None]] = {
    Op.STORE: _store,
    Op.ASSIGN: _assign,
    Op.SCATTER: _scatter,
}
