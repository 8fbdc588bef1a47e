"""Driver cleanup: scalar code that stays in Python loses the steps that only machine code needs.

    t = np.float64(rate)
    y = x[i] * t                       ->   y = x[i] * rate
    ok = np.uint64(i) < np.uint64(n)        ok = 0 <= i < n

Making a NumPy scalar takes as long as most operations on one, so this pays in a Python loop. A
cast goes only where NumPy or Python would make the same conversion itself. The test for overflow
goes too, because in Python the operation that overflows warns by itself.
"""

from __future__ import annotations

from typing import Any

from tracejit.ir.elements import may_warn
from tracejit.ir.kernels import driver_nodes
from tracejit.ir.nodes import Node
from tracejit.ir.ops import Fn, Op
from tracejit.ir.originals import np
from tracejit.ir.poly import interval
from tracejit.ir.values import BOOL, FLOAT, INT, Operand, Scalar, Value, is_scalar, type_of
from tracejit.passes.dce import find_live, remove_dead

_TRUTH, _DOUBLE, _UNSIGNED = (Scalar(np.dtype(cls)) for cls in (bool, float, np.uint64))


def clean_up_driver(body: list[Node]) -> None:
    nodes = driver_nodes(body)
    if not any(node.op is Op.LOOP for node in nodes):
        return
    casts = {node.result: node.inputs[0] for node in nodes if node.fn is Fn.CAST}

    def uncast(operand: Any, source: Scalar, target: Scalar) -> Any:
        is_cast = type(operand) is Value and operand in casts and operand.type == target
        return casts[operand] if is_cast and type_of(casts[operand]) == source else None

    for node in nodes:
        if node.op is Op.MAP and node.fn is np.less and node.result.type == _TRUTH:
            index, size = (
                int(x) if type(x) is np.uint64 else uncast(x, INT, _UNSIGNED) for x in node.inputs
            )
            if index is not None and size is not None and interval(size)[0] >= 0:
                node.fn, node.inputs = Fn.WITHIN, [index, size]
            elif index is not None and _is_unsigned_size(node.inputs[1]):  # Cast in a kernel.
                node.fn, node.inputs = Fn.WITHIN, [index, node.inputs[1]]
        for k, operand in enumerate(node.inputs):
            if (number := uncast(operand, FLOAT, _DOUBLE)) is not None and _converts(node, k):
                node.inputs[k] = number
            elif (truth := uncast(operand, _TRUTH, BOOL)) is not None and _only_tests(node):
                node.inputs[k] = truth
    carried = [x for node in nodes if node.op.is_jump_target for x in node.results]
    remove_dead(body, find_live(body, _is_essential, _uses, carried))


def _is_unsigned_size(operand: Operand) -> bool:
    if type(operand) is not Value or operand.node is None or operand.node.fn is not Fn.CAST:
        return False
    (source,) = operand.node.inputs
    return operand.type == _UNSIGNED and type_of(source) == INT and interval(source)[0] >= 0


def _only_tests(node: Node) -> bool:
    return node.op in (Op.IF, Op.CHECK) or (node.fn is np.logical_not and node.result.type == BOOL)


def _converts(node: Node, position: int) -> bool:
    """Whether NumPy would itself make a float64 of a Python float in this place."""
    if node.op is Op.STORE:
        return position == 1
    if node.op is not Op.MAP or not isinstance(node.fn, np.ufunc) or not is_scalar(node.result):
        return False
    others: list[Operand] = [x for k, x in enumerate(node.inputs) if k != position]
    is_operator = node.scalar or node.python is not None
    return all(type_of(x) == _DOUBLE for x in others) and bool(others or not is_operator)


def _is_essential(node: Node) -> bool:
    if node.op is Op.MAP:
        return not is_scalar(node.result) or may_warn(node)
    return node.op is not Op.WARN


def _uses(node: Node) -> list[Value]:
    redone = node.snapshot.values() if node.op is Op.KERNEL and node.snapshot else []
    return [*node.reads(), *node.recalls(), *redone]
