"""Which floating-point flags may have been raised too early when a check fails.

    for i in range(n):
        if d == 0: raise ValueError
        total += x / d

LLVM may divide before the loop, where plain Python raises first. An exit at that check must
therefore not warn of a division by zero.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Iterator

from tracejit.analysis.invariance import varying_in
from tracejit.ir.elements import flags_of, may_warn
from tracejit.ir.nodes import Node, root_of, walk
from tracejit.ir.ops import Op
from tracejit.ir.values import is_array


def flags_ahead_of(check: Node, body: list[Node]) -> int:
    """The flags of work that plain Python does after `check`, but that may have run before it.

    A pass may have moved such work up, or LLVM may have hoisted it out of a loop. And in a loop
    that CPython redoes from its start, lanes or threads may have run later iterations.
    """
    ahead = list(itertools.takewhile(lambda node: node is not check, walk(body)))
    loops = [node for node in ahead if node.op is Op.LOOP and check in walk(node.body)]
    for loop in loops:
        ahead += _invariant_nodes(loop)
    early = [node for node in ahead if node.serial > check.serial]
    early += walk([loop for loop in loops if check.snapshot.serial <= loop.serial])
    return functools.reduce(operator.or_, map(flags_of, early), 0)


def doubtful_flags(body: list[Node]) -> int:
    """The flags that one node may raise in silence and another with a warning."""
    silent = loud = 0
    for node in walk(body):
        silent |= flags_of(node) & node.muted
        loud |= flags_of(node) & ~node.muted if may_warn(node) else 0
    return silent & loud


def _invariant_nodes(loop: Node) -> Iterator[Node]:
    """The nodes that LLVM might hoist. Each one too many may cost a warning at an exit."""
    written = {root_of(node.array) for node in walk(loop.body) if node.op.writes}

    def reads_changing_state(node: Node) -> bool:
        arrays = filter(is_array, node.inputs)
        return node.op is Op.DRAW or not written.isdisjoint(map(root_of, arrays))

    varying = varying_in(loop.body, loop.defines(), reads_changing_state)
    for node in walk(loop.body):
        if not reads_changing_state(node) and varying.isdisjoint(node.reads()):
            yield node
