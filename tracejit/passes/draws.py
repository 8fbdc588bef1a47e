"""Letting a native loop draw from random generators.

The tracer has checked the arguments. The driver holds a generator's lock while a kernel that
draws from it runs, which pays only if the kernel holds the loop too.
"""

from __future__ import annotations

from tracejit.ir.nodes import Node, Op, has_loop, outermost_loops, walk
from tracejit.ir.values import shape_of


def make_draws_native(body: list[Node]) -> None:
    for node in walk(list(outermost_loops(body))):
        if "draws" in node.attrs:
            node.op, node.fn, node.inputs = Op.DRAW, node.inputs[0], node.inputs[1:]
            del node.inputs[len(node.inputs) - len(shape_of(node.result)) :]
            node.attrs = {"visible": True, "effect": True, "needs_gil": node.attrs["needs_gil"]}
            node.snapshot = None


def has_draw(node: Node) -> bool:
    return any(inner.op is Op.DRAW for inner in walk([node]))


def draws_without_loop(node: Node) -> bool:
    return has_draw(node) and not has_loop(node)
