"""Check motion: moving checks out from between array operations, which can then fuse.

    t = x * 2                          check k < len(w)
    check k < len(w)            ->     t = x * 2
    y = t + w[k]                       y = t + w[k]

A check that needs nothing from the run of array operations goes before it, along with the scalars
that it tests. It exits to the snapshot that holds there, so CPython does the skipped work itself
and then raises in the usual order. If no snapshot holds there, the check stays.

A `deferred` check guards code that is safe either way, such as a gather with clamped indices. It
goes after the run, but never past a write that Python could see.
"""

from __future__ import annotations

from tracejit.analysis.costs import is_array_work
from tracejit.ir.nodes import Node
from tracejit.ir.ops import Op
from tracejit.ir.values import Value


def move_checks(body: list[Node]) -> None:
    result: list[Node] = []
    run: list[Node] = []
    deferred: list[Node] = []
    made: set[Value] = set()
    has_written = False

    def end_run() -> None:
        nonlocal has_written
        result.extend((*run, *deferred))
        run.clear()
        deferred.clear()
        made.clear()
        has_written = False

    for node in body:
        move_checks(node.body)
        can_rise = (
            node.op in (Op.MAP, Op.CHECK, Op.WARN)
            or node.op.is_view
            or (node.op is Op.LOAD and not has_written)
        )
        can_rise = can_rise and not is_array_work(node) and made.isdisjoint(node.reads())
        if not run and not is_array_work(node):
            result.append(node)
        elif can_rise and (node.op is not Op.CHECK or run[0].snapshot is not None):
            node.snapshot = run[0].snapshot
            result.append(node)
        elif node.op is Op.CHECK and node.deferred:
            deferred.append(node)
        elif node.op.is_pure or node.op.writes or node.op is Op.WARN:
            if deferred and node.visible:
                end_run()
            run.append(node)
            made.update(node.results)
            has_written |= node.op.writes
        else:
            end_run()
            result.append(node)
    end_run()
    body[:] = result
