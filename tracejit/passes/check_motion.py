"""Check motion: moving checks out from between array operations, which can then fuse.

    t = x * 2                          check k < len(w)
    check k < len(w)            ->     t = x * 2
    y = t + w[k]                       y = t + w[k]

A check that needs nothing from the run of array operations goes before it, along with the scalars
that it tests. It exits to the snapshot that holds there, so CPython does the skipped work itself
and then raises in the usual order. If no snapshot holds there, the check stays.

A `deferred` check guards code that is safe either way, such as a gather with clamped indices. It
goes after the run, but never past a write that Python could see. If such a write stops it, it stays
where it was when that gives far fewer elements a need for memory.
"""

from __future__ import annotations

from tracejit import tuning
from tracejit.analysis.costs import is_array_work
from tracejit.ir.nodes import Node, root_of
from tracejit.ir.ops import Op
from tracejit.ir.python.expressions import estimate
from tracejit.ir.values import Value, is_array


def move_checks(body: list[Node]) -> None:
    result: list[Node] = []
    run: list[Node] = []
    #: Each with the length that the run had when it came.
    deferred: dict[Node, int] = {}
    made: set[Value] = set()
    has_written = False

    def end_run() -> None:
        nonlocal has_written
        result.extend((*run, *deferred))
        run.clear()
        deferred.clear()
        made.clear()
        has_written = False

    for position, node in enumerate(body):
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
            deferred[node] = len(run)
        elif node.op.is_pure or node.op.writes or node.op is Op.WARN:
            if deferred and node.visible:
                last = max(deferred.values())
                early, late = (_elements_across(run, k, body[position:]) for k in (last, len(run)))
                if late < early + tuning.MIN_FUSED_ELEMENTS:
                    last = len(run)
                run[last:last] = deferred
                deferred.clear()
                end_run()
            run.append(node)
            made.update(node.results)
            has_written |= node.op.writes
        else:
            end_run()
            result.append(node)
    end_run()
    body[:] = result


def _elements_across(run: list[Node], cut: int, rest: list[Node]) -> int:
    """The elements of the arrays that a run makes before a place, and that are needed after it."""
    made = {x for node in run[:cut] for x in node.results}
    needed = {root_of(x) for node in (*run[cut:], *rest) for x in node.inputs if is_array(x)}
    return sum(estimate(x.type.size) for x in made & needed)
