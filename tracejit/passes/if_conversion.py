"""If-conversion."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tracejit.analysis import costs
from tracejit.ir.nodes import (
    Node,
    Op,
    walk,
)
from tracejit.ir.originals import np
from tracejit.ir.values import (
    BOOL,
    Operand,
    is_scalar,
)

_MAX_FLATTENED = 48


def _is_harmless(node: Node, inner: set[Node]) -> bool:
    """Whether running it on a path where it would have been skipped changes nothing."""
    if node.op is Op.JUMP:
        return node.attrs["target"] in inner
    if node.op is Op.MAP:
        cheap = is_scalar(node.result) and costs.cost(node) == 1
        return cheap and not costs.flags_of(node)
    return node.op in (Op.IF, Op.CHECK, Op.SIGNAL)


def convert_branches(body: list[Node]) -> None:
    """Turn small branches on scalars into selections, which cannot be mispredicted."""
    result: list[Node] = []
    for node in body:
        convert_branches(node.body)
        inside = list(walk(node.body)) if node.op is Op.BLOCK else []
        if (
            0 < len(inside) <= _MAX_FLATTENED
            and all(map(is_scalar, node.results))
            and all(_is_harmless(x, {node}) for x in inside)
        ):
            result += _Flattener(node).nodes
        else:
            result.append(node)
    body[:] = result


class _Flattener:
    def __init__(self, block: Node) -> None:
        self.nodes: list[Node] = []
        self._block = block
        self._ends: list[tuple[Operand, list[Operand]]] = []
        self._run(block.body, True)
        for k, result in enumerate(block.results):
            options = [(taken, given[k]) for taken, given in self._ends if given[k] is not None]
            chosen = options[-1][1] if options else result.type.cls(0)
            for taken, operand in options[-2::-1]:
                chosen = self._map(result.type, "where", taken, operand, chosen)
            self._map(result.type, "cast", chosen)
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
                self._run(node.body, self._both(taken, node.inputs[0]))
                taken = self._both(taken, self._map(BOOL, np.logical_not, node.inputs[0]))
            else:
                if node.op is Op.SIGNAL:
                    node.inputs = [self._both(taken, node.inputs[0])]
                elif node.op is Op.CHECK and taken is not True:
                    skipped = self._map(BOOL, np.logical_not, taken)
                    node.inputs = [self._map(BOOL, np.bitwise_or, skipped, node.inputs[0])]
                self.nodes.append(node)
