"""Questions about a trace that partitioning has divided into a driver and its kernels."""

from __future__ import annotations

from collections.abc import Sequence

from tracejit.ir.nodes import Node, walk
from tracejit.ir.ops import Op
from tracejit.ir.values import Value, is_array


def driver_nodes(body: Sequence[Node]) -> list[Node]:
    """Like `walk`, but without the contents of kernels."""
    found = []
    for node in body:
        found.append(node)
        if node.op is not Op.KERNEL:
            found += driver_nodes(node.body)
    return found


def always_runs_kernel(body: Sequence[Node]) -> bool:
    """Whether every call that passes the entry guard gets as far as a kernel."""
    for node in body[1:]:
        if node.op is Op.KERNEL:
            return True
        if any(map(_may_leave, driver_nodes([node]))):
            break
    return False


def _may_leave(node: Node) -> bool:
    if node.op is Op.PYTHON:
        return not node.removable
    return node.op is Op.RETURN or (node.op.may_exit and node.op is not Op.SAFEPOINT)


def can_redo(kernel: Node) -> bool:
    """Whether CPython can redo all of a kernel, from the snapshot at its start."""
    is_visible = any(node.visible or node.slots for node in walk(kernel.body))
    return kernel.snapshot is not None and not is_visible


def promoted_loop(kernel: Node) -> Node | None:
    """The loop of a kernel that has pending stores. A kernel has at most one."""
    return next((node for node in walk(kernel.body) if node.slots), None)


def polls_in(kernel: Node) -> list[Node]:
    return [node for node in walk(kernel.body) if node.op is Op.POLL]


def locked_by(kernel: Node) -> list[Value]:
    """The random generators whose locks must be held while a kernel runs."""
    draws = (x for x in walk(kernel.body) if x.op is Op.DRAW and not x.needs_gil)
    return list(dict.fromkeys(draw.generator for draw in draws))


def fills_array(node: Node) -> bool:
    """Whether the node calls a library's function, which writes all of its new arrays."""
    return node.op in (Op.ROUTINE, Op.DRAW) and is_array(node.result)
