"""Testing at run time that the arrays which come from Python do not overlap.

    a[:] = x * 2              _must_not_overlap(a, b)
    y = b.sum()       ->      a[:] = x * 2
                              y = b.sum()

The backward pass takes two roots to be separate memory. If `a` and `b` overlapped, `y` would depend
on `x` by a path that it cannot see. So the call raises in place of giving a wrong gradient.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tracejit.analysis.alias import Aliases
from tracejit.autodiff.annotations import annotate, mark_backward
from tracejit.autodiff.common import emit, memory
from tracejit.autodiff.common.activity import find_varied
from tracejit.autodiff.errors import GradientError
from tracejit.ir.nodes import Node, root_of, walk
from tracejit.ir.ops import Op
from tracejit.ir.originals import np
from tracejit.ir.python import operations as py
from tracejit.ir.values import Value, is_array, type_of
from tracejit.ops.recorder import Recorder


def _must_not_overlap(where: Any, array: Any, *others: Any) -> None:
    if any(np.shares_memory(array, other) for other in others):
        raise GradientError(
            "an array that is written here is also reached by another name. Pass a copy.", where
        )


def check_overlap(rec: Recorder, nodes: Sequence[Node], sources: Sequence[Value]) -> None:
    """Add the tests to `nodes`, which lie in `rec.body`, for the pairs that affect a gradient."""
    aliases, tops = Aliases(nodes), {node: k for k, node in enumerate(nodes)}
    #: The last store to each array, after the index in `nodes` of the node that contains it.
    stores = {
        root: (k, node)
        for k, top in enumerate(nodes)
        for node in walk([top])
        if node.op.writes
        for root in aliases.names(node.array)
    }
    calls = [node for node in walk(nodes) if node.op is Op.PYTHON]
    handed = {root_of(x) for node in calls for x in node.inputs if is_array(x)}
    varied = find_varied(nodes, sources, memory.written_by(nodes, aliases)) if stores else set()
    needed = memory.feeding(list(walk(nodes)), varied) if stores else set()

    def test(array: Value, earlier: Sequence[Value], top: int, is_result: bool = False) -> None:
        def matters(written: Value, other: Value) -> bool:
            """Whether stores to one would pass a gradient to the other, or spoil its value."""
            if written not in stores:
                return False
            if stores[written][0] < top:  # What a call returns already shows earlier stores.
                return written in varied and not is_result
            return written in varied or other in needed

        if others := [x for x in earlier if matters(array, x) or matters(x, array)]:
            written = array if matters(array, others[0]) else others[0]
            operands = _must_not_overlap, stores[written][1].where, array, *others
            check = emit.python(rec, py.CALL, *operands, effect=True)
            mark_backward(annotate(check, custom=True))
            check.define(type_of(None))

    def visit(body: list[Node], part: Sequence[Node], known: list[Value], top: int) -> None:
        for node in part:
            top = tops.get(node, top)
            if node.op is not Op.GUARD:
                visit(node.body, node.body[:], known[:], top)
                known += [x for x in node.results if x in handed]
                continue
            with emit.inserting(rec, body, node, after=True):
                for array in (x for step in node.body for x in step.results if is_array(x)):
                    test(array, known, top, is_result=node.data)
                    known.append(array)

    outer = [x for x in memory.free_roots(nodes) if is_array(x) and x.node.op is Op.PYTHON]
    for k, array in enumerate(outer):
        test(array, outer[:k], 0)
    visit(rec.body, nodes, outer, 0)
