"""Store-to-load forwarding: keeping in a register what one iteration stores and the next loads.

    for j in range(1, m):                       for j in range(1, m):
        d[j] = min(d[j - 1], c[j])      ->          left = d[0] if j == 1 else last
                                                    d[j] = last = min(left, c[j])

A trip through memory adds some ten cycles to each step of a recurrence, and LLVM removes it only
from loops without branches. It is sound if every iteration makes the store, after the load, and
nothing else can write to the array meanwhile.
"""

from __future__ import annotations

import collections
from collections.abc import Sequence

from tracejit.analysis.alias import Aliases
from tracejit.ir.nodes import Node, defined_in, located_by, root_of, walk
from tracejit.ir.ops import Op
from tracejit.ir.poly import Poly, atoms, substitute
from tracejit.ir.values import Operand
from tracejit.lowering.loop_tree import Item, Region, walk_tree
from tracejit.lowering.schedule import Schedule, Transform


def forward_stores(items: Sequence[Item], schedule: Schedule, aliases: Aliases) -> None:
    for loop in items:
        if not isinstance(loop, Region) or schedule.has(Transform.VECTORISE, loop):
            continue
        forward_stores(loop.items, schedule, aliases)
        is_serial = loop.is_counted and not schedule.has(Transform.THREADS, loop)
        if is_serial and (pairs := _forwarded(loop, aliases)):
            schedule.set(Transform.FORWARD, loop, pairs)


def _forwarded(loop: Region, aliases: Aliases) -> list[tuple[Node, Node]]:
    """Each store whose value a load is sure to give in the next iteration, with that load."""
    original, index = loop.node.original, loop.node.index
    nodes, made = list(walk(original.body)), defined_in([original])
    if any(x.op is Op.LOOP for x in nodes):
        return []
    writes = collections.Counter(root_of(x.array) for x in nodes if x.op.writes)
    loads: dict[tuple[Operand, ...], Node] = {}
    pairs: list[tuple[Node, Node]] = []
    for item in loop.items:
        for node in (x for x in walk_tree([item]) if isinstance(x, Node)):
            if node.target is original:
                return pairs  # A `continue` may skip the later stores.
            if node.op is Op.LOAD:
                loads.setdefault(tuple(node.inputs), node)
        if not isinstance(item, Node) or item.op is not Op.STORE:
            continue
        array = item.array
        previous = [substitute(part, {index: Poly.of(index) - 1}) for part in item.indices]
        load = loads.get((array, *previous))
        if (
            load is not None
            and previous != item.indices
            and made.isdisjoint(located_by(array))
            and all(x is index or x not in made for part in previous for x in atoms(part))
            and sum(n for root, n in writes.items() if aliases.may_alias(root, array)) == 1
            # A signal handler may write to an input at a poll.
            and not (loop.poll and aliases.may_be_input(array))
        ):
            pairs.append((item, load))
    return pairs
