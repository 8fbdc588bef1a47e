"""If-conversion: a small branch on scalars becomes a selection, which cannot be mispredicted.

    if v > best:                       taken = v > best
        best, at = v, i         ->     best = where(taken, v, best)
                                       at = where(taken, i, at)

Both arms then always run, so they may hold only cheap operations that touch no memory and raise
no floating-point flag. A check or an overflow warning in an arm stays, and counts only when that
arm would have been taken.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tracejit import tuning
from tracejit.ir.elements import cost, flags_of
from tracejit.ir.nodes import Node, walk
from tracejit.ir.ops import Fn, Op
from tracejit.ir.originals import np
from tracejit.ir.values import BOOL, Operand, is_scalar


def _can_speculate(node: Node, block: Node) -> bool:
    """Whether `node` can run on a path through `block` that would have skipped it."""
    if node.op is Op.JUMP:
        return node.target is block
    if node.op is Op.MAP:
        cheap = is_scalar(node.result) and cost(node) == 1
        return cheap and not flags_of(node)
    return "condition" in node.op.operands


def convert_branches(body: list[Node]) -> None:
    result: list[Node] = []
    for node in body:
        convert_branches(node.body)
        inside = list(walk(node.body)) if node.op is Op.BLOCK else []
        if (
            0 < len(inside) <= tuning.MAX_IF_CONVERTED
            and all(map(is_scalar, node.results))
            and all(_can_speculate(x, node) for x in inside)
        ):
            result += _Predicated(node).nodes
        else:
            result.append(node)
    body[:] = result


class _Predicated:
    """Straight-line `nodes` for a block. Each jump has a predicate: that its path was taken."""

    def __init__(self, block: Node) -> None:
        self.nodes: list[Node] = []
        self._block = block
        self._ends: list[tuple[Operand, list[Operand]]] = []
        self._run(block.body, True)
        for k, result in enumerate(block.results):
            options = [(taken, given[k]) for taken, given in self._ends if given[k] is not None]
            chosen = options[-1][1] if options else result.type.cls(0)
            for taken, operand in options[-2::-1]:
                chosen = self._map(result.type, Fn.WHERE, taken, operand, chosen)
            self._map(result.type, Fn.CAST, chosen)
            result.node, self.nodes[-1].results = self.nodes[-1], [result]

    def _map(self, kind: Any, fn: Any, *inputs: Operand) -> Operand:
        node = Node(Op.MAP, inputs, fn, scalar=True, data=True)
        node.where, node.snapshot = self._block.where, None
        self.nodes.append(node)
        return node.define(kind).operand

    def _both(self, left: Operand, right: Operand) -> Operand:
        return right if left is True else self._map(BOOL, np.bitwise_and, left, right)

    def _run(self, body: Sequence[Node], taken: Operand) -> None:
        for node in body:
            if node.op is Op.JUMP:
                self._ends.append((taken, node.inputs))
            elif node.op is Op.IF:
                self._run(node.body, self._both(taken, node.condition))
                taken = self._both(taken, self._map(BOOL, np.logical_not, node.condition))
            else:
                if node.op is Op.WARN:
                    node.inputs = [self._both(taken, node.condition)]
                elif node.op is Op.CHECK and taken is not True:
                    skipped = self._map(BOOL, np.logical_not, taken)
                    node.inputs = [self._map(BOOL, np.bitwise_or, skipped, node.condition)]
                self.nodes.append(node)
