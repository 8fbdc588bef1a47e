"""Guarding a promoted loop that has not become a kernel.

    require _can_wait(slot)             require _can_wait(slot)
    for i in range(n):          ->      require runs_alone()
        total += np.median(a[i])        for i in range(n): ...

A driver is Python, so signal handlers and other threads get in at any of its calls, and would find
the loop's stores unmade. If the guard fails, the next trace makes each store where it stands.
"""

from __future__ import annotations

from tracejit.ir.kernels import driver_nodes
from tracejit.ir.nodes import Node
from tracejit.ir.ops import Op
from tracejit.ir.python import operations as py
from tracejit.ir.python.interrupts import runs_alone
from tracejit.ops.facts import require


def guard_python_loops(body: list[Node]) -> None:
    nodes = [node for node in driver_nodes(body) if node.slots]
    in_python = {node.slots[0] for node in nodes if node.op is Op.LOOP}
    for node in nodes:
        if node.op is Op.GUARD and node.slots[0] in in_python:
            require(node, py.CALL, runs_alone)
