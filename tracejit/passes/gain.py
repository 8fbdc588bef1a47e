"""Estimating whether a driver and its kernels will beat the plain function at all.

Kernels save NumPy's time. Scalar steps that stay in Python lose a little each, being spelled
out and guarded. Figures are nanoseconds, and only their orders of magnitude matter.
"""

from __future__ import annotations

import collections
from collections.abc import Sequence

from tracejit.ir.expressions import estimate
from tracejit.ir.nodes import VIEWS, Node, Op, walk
from tracejit.ir.values import is_array
from tracejit.passes.partition import driver_nodes

_ARRAY_CALL, _ELEMENT, _SCALAR_STEP, _LOST_STEP = 600, 1, 40, 20
#: A smaller loss is not worth the surprise of a fallback.
_NOTICEABLE = 10_000
_WHILE_TRIPS = 64


def losing_loop(body: Sequence[Node]) -> Node | None:
    """The Python loop that loses most, if such loops lose more than the kernels save."""
    if not any(node.op is Op.LOOP for node in driver_nodes(body)):
        return None
    sizes = (estimate(x.type.size) for node in walk(body) for x in node.results if is_array(x))
    largest, saved = max(sizes, default=0), 0
    lost: collections.Counter[Node] = collections.Counter()

    def trips_of(loop: Node) -> int:
        if loop.inputs[0] is not None:
            return estimate(loop.inputs[0])
        ops = {node.op for node in walk(loop.body)}
        is_work_list = Op.STORE in ops and Op.KERNEL not in ops  # It may visit every element.
        return max(largest * is_work_list, _WHILE_TRIPS)

    def visit(nodes: Sequence[Node], trips: int, loop: Node | None, is_native: bool) -> None:
        nonlocal saved
        for node in nodes:
            arrays = [x for x in (*node.inputs, *node.results) if is_array(x)]
            if not is_native and loop is not None:
                lost[loop] += trips * _LOST_STEP
            elif is_native and arrays and node.op not in (Op.LOAD, Op.STORE, *VIEWS):
                elements = max(estimate(x.type.size) for x in arrays)
                saved += trips * (_ARRAY_CALL + _ELEMENT * elements)
            elif is_native:
                saved += trips * _SCALAR_STEP
            if node.op is Op.LOOP:
                visit(node.body, trips * trips_of(node), node, is_native)
            else:
                visit(node.body, trips, loop, is_native or node.op is Op.KERNEL)

    visit(body, 1, None, False)
    return lost.most_common(1)[0][0] if lost.total() > max(saved, _NOTICEABLE) else None
