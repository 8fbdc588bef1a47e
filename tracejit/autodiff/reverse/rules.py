"""The vector-Jacobian product of each op that is not control flow.

    y = a[i]        ->      da[i] += dy
    a[i] = x        ->      dx += da[i];  da[i] = 0

A read adds to the adjoint of what it read. A store hands that adjoint to the stored value and then
clears it, since the old contents no longer reach the output. The derivatives of element ops are in
`ir/derivatives.py`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from tracejit.autodiff.errors import GradientError
from tracejit.autodiff.reverse import emit, linalg
from tracejit.autodiff.reverse.adjoints import Adjoints
from tracejit.autodiff.reverse.emit import Primal
from tracejit.ir.derivatives import times
from tracejit.ir.elements import row_of
from tracejit.ir.nodes import Node
from tracejit.ir.ops import Fn, Op
from tracejit.ir.originals import np
from tracejit.ir.poly import dot
from tracejit.ir.values import BOOL, INT, Array, Operand, Value, is_array, shape_of, value_in
from tracejit.ops.views import AXIS


def _no_rule(node: Node, suffix: str = "") -> GradientError:
    name = getattr(node.fn, "__name__", node.fn or node.op.value)
    return GradientError(
        f"{name}{suffix} has no gradient rule. Give it one with custom_gradient, or cut it off "
        "with stop_gradient.",
        node.where,
    )


def _map(adjoints: Adjoints, node: Node, primal: Primal, g: Operand) -> None:
    rec, dtype = adjoints.rec, node.result.type.dtype
    if node.fn is Fn.CAST:
        adjoints.add(node.inputs[0], g)
        return
    if not (derivative := row_of(node.fn).derivative):
        raise _no_rule(node)

    def fetch(operand: Operand) -> Operand:
        is_condition = node.fn is Fn.WHERE and operand is node.inputs[0]
        return emit.cast(rec, primal(operand), BOOL.dtype if is_condition else dtype)

    terms = [
        emit.Term(rec, dtype, functools.partial(fetch, x)) for x in (node.result, *node.inputs)
    ]
    gradient = emit.Term(rec, dtype, lambda: g, is_gradient=True)
    for operand, rule in zip(node.inputs, derivative, strict=True):
        if rule is not None and adjoints.wants(operand):
            adjoints.add(operand, rule(gradient, *terms).operand)


def _reduce(adjoints: Adjoints, node: Node, primal: Primal, g: Operand) -> None:
    rec, array, axes = adjoints.rec, node.array, node.axes
    shape, dtype = array.type.shape, array.type.dtype

    def term(operand: Operand) -> Any:
        return emit.Term(rec, dtype, lambda: operand)

    def spread(reduced: Operand) -> Any:
        return term(emit.spread(rec, reduced, shape, axes))

    def across(values: Any, fn: Any = np.add) -> Any:
        return spread(emit.total(rec, values.operand, axes, fn))

    if node.fn is np.add:
        result = spread(g)
    elif node.fn is np.multiply:
        # Dividing the product by each factor would fail at zeros, so those are set apart.
        x, each = term(primal(array)), spread(g)
        x = np.where(np.logical_or(each != 0, np.isfinite(x)), x, 1)
        safe, zero = np.where(x == 0, 1, x), np.where(x == 0, 1, 0)
        small = across(np.where(x == 0, x, 0)) - np.where(x == 0, x, 0)
        others = across(zero) - zero
        factor = np.where(others == 0, 1, np.where(others == 1, small, 0))
        result = times(times(each, factor), across(safe, np.multiply) / safe)
    elif node.fn in (np.maximum, np.minimum, np.fmax, np.fmin):
        x, extreme = term(primal(array)), spread(primal(node.result))
        is_chosen = x == extreme
        ties = np.maximum(across(np.where(is_chosen, 1, 0)), 1)
        result = np.where(is_chosen, spread(g) / ties, 0)
        if node.fn in (np.maximum, np.minimum):  # These choose a NaN.
            result = np.where(np.isnan(x), times(spread(g), x), result)
    else:
        raise _no_rule(node, ".reduce")
    adjoints.add(array, result.operand)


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
        raise _no_rule(node)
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
    if node.fn not in (None, np.add, np.subtract):
        raise _no_rule(node, ".at")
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
