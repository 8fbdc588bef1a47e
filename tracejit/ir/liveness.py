"""When a driver lets go of each array and object."""

from __future__ import annotations

from collections.abc import Sequence

from tracejit.ir.nodes import Node, Op, walk
from tracejit.ir.values import Scalar, Value, values_in


def unwinding_marks(body: Sequence[Node]) -> dict[Node, Node]:
    """Each node that holds a loop under `try` or `with`, with the mark that precedes it."""
    found, mark = {}, None
    for node in body:
        if "unwinds" in node.attrs:
            mark = node
        elif mark is not None and node.op in (Op.KERNEL, Op.LOOP, Op.BLOCK):
            found[node], mark = mark, None
    return found


def _may_die(value: Value) -> bool:
    return not isinstance(value.type, Scalar) and not value.node.attrs.get("holders")


def last_uses(body: Sequence[Node]) -> list[list[Value]]:
    """For each node, the arrays and objects made in `body` that nothing later needs."""
    last: dict[Value, int] = {}
    marks = unwinding_marks(body)
    for position, node in enumerate(body):
        inside = [node] if node.op is Op.KERNEL else list(walk([node]))
        for inner in inside + ([marks[node]] if node in marks else []):
            # A kernel that meets a floating-point error may be redone from its own snapshot.
            redone = inner.snapshot.operands if inner.op is Op.KERNEL and inner.snapshot else ()
            recalled = (value for operand in redone for value in values_in(operand))
            for value in (*inner.reads(), *inner.recalls(), *recalled):
                if value in last:
                    last[value] = position
        for maker in node.body if node.op is Op.GUARD else (node,):
            last.update({x: position for x in maker.results if _may_die(x)})
    dying: list[list[Value]] = [[] for _ in body]
    for value, position in last.items():
        dying[position].append(value)
    return dying
