"""The Jacobian-vector product of each op that is not control flow.

    y = a[i]        ->      dy = da[i]
    a[i] = x        ->      da[i] = dx
    y = np.sin(x)   ->      dy = dx * np.cos(x)

A read or a store does the same to the tangents. The derivatives of element ops are in
`ir/derivatives.py`, and are the ones that reverse mode uses.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable

from tracejit.autodiff.common import emit, slopes
from tracejit.autodiff.common.emit import Term, as_it_is
from tracejit.autodiff.common.routines import has_complex_operand
from tracejit.autodiff.errors import no_rule
from tracejit.autodiff.forward import products
from tracejit.autodiff.forward.tangents import Tangents
from tracejit.ir import elements
from tracejit.ir.derivatives import times
from tracejit.ir.nodes import Node
from tracejit.ir.ops import Fn, Op
from tracejit.ir.originals import np
from tracejit.ir.values import INT, Array, Operand, is_array, shape_of
from tracejit.ops import views
from tracejit.ops.views import AXIS


def _map(tangents: Tangents, node: Node) -> Operand | None:
    rec, shape, dtype = tangents.rec, shape_of(node.result), node.result.type.dtype
    if node.fn in (Fn.CAST, Fn.REAL):
        moved = tangents.broadcast(node.inputs[0], shape)
        return emit.cast(rec, moved, dtype) if has_complex_operand(node) else moved
    # A slope that takes a division or a function is computed once, however many directions use it.
    is_costly = elements.row_of(node.fn).speed.cost > elements.ARITHMETIC.cost
    shares = []
    for operand, scaled in slopes.of_element(rec, node, as_it_is):
        if tangents.varies(operand):
            d = Term.of(rec, emit.cast(rec, tangents.broadcast(operand, shape), dtype))
            one = d.beside(dtype.type(1))
            shares.append(times(d, scaled(one)) if is_costly else scaled(d))
    return functools.reduce(operator.add, shares).operand if shares else None


def _reduce(tangents: Tangents, node: Node) -> Operand:
    rec, array = tangents.rec, node.array
    d = Term.of(rec, tangents.array(array))
    if node.fn is not np.add:
        one = d.beside(array.type.dtype.type(1))
        d = times(d, slopes.of_reduction(rec, node, as_it_is, one))
    return tangents.total(d.operand, node.axes)


def _load(tangents: Tangents, node: Node) -> Operand:
    if tangents.batch is not None:
        return tangents.view(node.array, (), node.indices)
    return emit.load(tangents.rec, tangents.array(node.array), *node.indices)


def _subscripts(tangents: Tangents, node: Node) -> list[Operand]:
    """Those that pick the same elements in each direction."""
    if tangents.batch is None:
        return node.subscripts
    rec, shape = tangents.rec, next(shape_of(x) for x in node.subscripts if is_array(x))
    steps = rec.value(Array.dense(INT.dtype, tangents.front), Op.IOTA, whole_axis=True)
    directions = views.view(rec, steps, [*tangents.front, *shape], AXIS[:1])
    return [directions, *map(tangents.repeated, node.subscripts)]


def _gather(tangents: Tangents, node: Node) -> Operand:
    inputs = [tangents.array(node.array), *_subscripts(tangents, node)]
    return tangents.rec.value(tangents.kind(node.result), Op.GATHER, inputs)


def _routine(tangents: Tangents, node: Node) -> Operand:
    if node.fn not in products.RULES:
        raise no_rule(node)
    return products.RULES[node.fn](tangents, node)


def _store(tangents: Tangents, node: Node) -> None:
    value = tangents.broadcast(node.value, ())
    if tangents.batch is None:
        emit.write(tangents.rec, Op.STORE, [tangents.array(node.array), value, *node.indices])
    else:
        emit.write(tangents.rec, Op.ASSIGN, [tangents.view(node.array, (), node.indices), value])


def _assign(tangents: Tangents, node: Node) -> None:
    inputs = [tangents.array(node.array), tangents.broadcast(node.value, shape_of(node.array))]
    mask = [] if node.mask is None else [tangents.repeated(node.mask)]
    emit.write(tangents.rec, Op.ASSIGN, [*inputs, *mask])


def _scatter(tangents: Tangents, node: Node) -> None:
    if node.fn is None or tangents.varies(node.value):
        shape = next(shape_of(x) for x in node.subscripts if is_array(x))
        inputs = [tangents.array(node.array), tangents.broadcast(node.value, shape)]
        emit.write(tangents.rec, Op.SCATTER, [*inputs, *_subscripts(tangents, node)], node.fn)


#: For nodes with a result, of which some operand varies. None stands for a tangent of zero.
READS: dict[Op, Callable[[Tangents, Node], Operand | None]] = {
    Op.MAP: _map,
    Op.REDUCE: _reduce,
    Op.LOAD: _load,
    Op.GATHER: _gather,
    Op.ROUTINE: _routine,
}
#: For stores to an array that varies.
STORES: dict[Op, Callable[[Tangents, Node], None]] = {
    Op.STORE: _store,
    Op.ASSIGN: _assign,
    Op.SCATTER: _scatter,
}
