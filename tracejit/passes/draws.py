"""Letting a native loop draw single numbers from random generators.

The tracer has checked the arguments. The driver holds a generator's lock while a kernel that
draws from it runs, which pays only if the kernel holds the loop too.
"""

from __future__ import annotations

from tracejit.ir.nodes import Node, Op, outermost_loops, walk


def make_draws_native(body: list[Node]) -> None:
    for node in walk(list(outermost_loops(body))):
        if "draws" in node.attrs:
            node.op, node.fn, node.inputs = Op.DRAW, node.inputs[0], node.inputs[1:]
            node.attrs = {"visible": True, "effect": True, "needs_gil": node.attrs["needs_gil"]}
            node.snapshot = None


def draws_outside_loops(node: Node) -> bool:
    return node.op is Op.DRAW or (
        node.op is not Op.LOOP and any(map(draws_outside_loops, node.body))
    )
