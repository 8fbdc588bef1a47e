"""Finding updates such as `counts[k] += 1`, to an array that other threads may update too.

CPython switches threads only at calls and backward jumps, so such an update never loses a count.
A kernel that makes one therefore keeps the GIL between its polls.

A loop that sweeps over floats, as in `c[i, j] += a[i, k] * b[k, j]`, is not taken for a tally.
Threads run those side by side on their own parts, as they do NumPy's `c += x`.
"""

from __future__ import annotations

from tracejit.analysis.alias import is_new
from tracejit.ir.nodes import Node, behind, is_computed, root_of, walk
from tracejit.ir.ops import Op
from tracejit.ir.values import values_in


def has_shared_tally(kernel: Node) -> bool:
    nodes = list(walk(kernel.body))
    counters = {node.index for node in nodes if node.op is Op.LOOP}
    for store in filter(_updates_old_element, nodes):
        position = (y for x in (store.array, *store.inputs[2:]) for y in values_in(x))
        sources = behind(
            position, lambda x: is_computed(x) or (x.node is not None and x.node.op.is_view)
        )
        if store.array.type.dtype.kind in "iu" or counters.isdisjoint(sources):
            return True
    return False


def _updates_old_element(store: Node) -> bool:
    if store.op is not Op.STORE or is_new(root := root_of(store.array)):
        return False
    loads = (x.node for x in behind(values_in(store.inputs[1])) if x.node is not None)
    return any(
        x.op is Op.LOAD and root_of(x.array) is root and x.inputs[1:] == store.inputs[2:]
        for x in loads
    )
