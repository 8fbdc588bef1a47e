"""Writing a new array over a temporary that it is computed from, as NumPy does.

    t = a @ b                       y = a @ b
    y = np.maximum(t, 0)    ->      np.maximum(y, 0, out=y)

The two can share memory where one loop body reads an element of the temporary for the last time,
then writes the same element of the new array, and touches no other element of either.
"""

from __future__ import annotations

import collections

from tracejit.analysis.alias import Aliases
from tracejit.ir.nodes import Node, root_of, walk
from tracejit.ir.ops import Op
from tracejit.ir.values import Value, is_array
from tracejit.lowering.materialise import is_expression


def reuse_temporaries(body: list[Node], outputs: list[Value], aliases: Aliases) -> None:
    """Reuse only outside the user's loops. Inside one, each iteration reuses the last's memory."""
    allocations = {node.result: node for node in body if node.op is Op.ALLOC}
    #: For each array, the nodes that name it, by the position of the top node that holds them.
    users: dict[Value, dict[int, list[Node]]] = collections.defaultdict(dict)
    #: The arrays that are known by other names too, or are seen from outside.
    shared = {root_of(x) for x in outputs if is_array(x)}
    for position, top in enumerate(body):
        for node in walk([top]):
            shared.update(root_of(x) for x in node.exports if is_array(x))
            for array in filter(is_array, (*node.inputs, *node.results)):
                if node.op.passes_values or array is not root_of(array):
                    shared.update(aliases.origins(array))
                if node.op is not Op.ALLOC:
                    users[root_of(array)].setdefault(position, []).append(node)
    for new, allocation in allocations.items():
        if not users[new] or not is_expression(new.node) or allocation.zeroed:
            continue
        position = min(users[new])
        store = users[new][position][0]
        region = next((x.body for x in walk([body[position]]) if store in x.body), [])
        if sum(node.op is Op.STORE for node in users[new][position]) != 1 or not region:
            continue
        before = region[: region.index(store)]
        for old in dict.fromkeys(node.array for node in before if node.op is Op.LOAD):
            if old in shared or old not in allocations or old.type != new.type:
                continue
            if max(users[old]) == position and all(
                node.op is Op.LOAD and node in before and node.indices == store.indices
                for node in users[old][position]
            ):
                _rename(old, new, [allocations[old], *(x for y in users[old].values() for x in y)])
                for place, nodes in users.pop(old).items():
                    users[new].setdefault(place, []).extend(nodes)
                allocation.results, allocations[new] = [], allocations[old]
                break
    body[:] = [node for node in body if node.op is not Op.ALLOC or node.results]


def _rename(old: Value, new: Value, nodes: list[Node]) -> None:
    for node in nodes:
        node.inputs = [new if x is old else x for x in node.inputs]
        node.results = [new if x is old else x for x in node.results]
