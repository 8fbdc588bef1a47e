"""Check motion."""

from __future__ import annotations

from tracejit.ir.nodes import (
    PURE,
    VIEWS,
    WRITES,
    Node,
    Op,
    is_array_work,
)
from tracejit.ir.values import (
    Value,
)


def move_checks(body: list[Node]) -> None:
    """Move checks out of runs of array nodes, which can then fuse.

    A check that depends on nothing in the run goes before it, and exits to the snapshot
    that holds there. A deferred one goes after it, or just before its first visible write.
    """
    result: list[Node] = []
    run: list[Node] = []
    waiting: list[Node] = []
    made: set[Value] = set()
    has_written = False

    def close() -> None:
        nonlocal has_written
        result.extend((*run, *waiting))
        run.clear()
        waiting.clear()
        made.clear()
        has_written = False

    for node in body:
        move_checks(node.body)
        early = node.op in (Op.MAP, Op.CHECK, Op.SIGNAL, *VIEWS) or (
            node.op is Op.LOAD and not has_written
        )
        early = early and not is_array_work(node) and made.isdisjoint(node.reads())
        if not run and not is_array_work(node):
            result.append(node)
        elif early and (node.op is not Op.CHECK or run[0].snapshot is not None):
            node.snapshot = run[0].snapshot
            result.append(node)
        elif node.op is Op.CHECK and node.attrs["deferred"]:
            waiting.append(node)
        elif node.op in PURE or node.op in WRITES or node.op is Op.SIGNAL:
            if waiting and node.attrs.get("visible"):
                close()
            run.append(node)
            made.update(node.results)
            has_written |= node.op in WRITES
        else:
            close()
            result.append(node)
    close()
    body[:] = result
