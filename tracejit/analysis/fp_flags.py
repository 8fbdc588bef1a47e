"""Which floating-point errors may have been signalled too early when a check fails."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Iterator

from tracejit.analysis import costs
from tracejit.ir.nodes import WRITES, Node, Op, root_of, walk
from tracejit.ir.values import is_array


def flags_ahead_of(check: Node, body: list[Node]) -> int:
    """Later work runs first where a pass has moved it, or LLVM has lifted it out of a loop.

    And in a loop that CPython redoes from its start, lanes or threads may have run later turns.
    """
    ahead = list(itertools.takewhile(lambda node: node is not check, walk(body)))
    loops = [node for node in ahead if node.op is Op.LOOP and check in walk(node.body)]
    for loop in loops:
        ahead += _unchanging(loop)
    early = [node for node in ahead if node.serial > check.serial]
    early += walk([loop for loop in loops if check.snapshot.serial <= loop.serial])
    return functools.reduce(operator.or_, map(costs.flags_of, early), 0)


def _unchanging(loop: Node) -> Iterator[Node]:
    varying = set(loop.defines())
    varying.update(root_of(node.inputs[0]) for node in walk(loop.body) if node.op in WRITES)
    for node in walk(loop.body):
        read = (root_of(x) if is_array(x) else x for x in node.reads())
        if node.op is Op.DRAW or not varying.isdisjoint([*node.reads(), *read]):
            varying.update(node.defines())
        else:
            yield node
