"""Store-to-load forwarding: keeping in a register what one iteration stores and the next loads.

    for j in range(1, m):                       for j in range(1, m):
        d[j] = min(d[j - 1], c[j])      ->          left = d[0] if j == 1 else last
                                                    d[j] = last = min(left, c[j])

A trip through memory adds some ten cycles to each step of a recurrence, and LLVM removes it only
from loops without branches. It is sound if every iteration makes the store, after the load, and
nothing else can write to the array meanwhile.
"""

from __future__ import annotations

from collections.abc import Sequence

from tracejit.analysis.alias import Aliases
from tracejit.ir.nodes import Node, defined_in, located_by, walk
from tracejit.ir.ops import Op
from tracejit.ir.poly import Poly, atoms, substitute
from tracejit.lowering.loop_tree import Item, Region, walk_tree
from tracejit.lowering.schedule import Schedule, Transform


def forward_stores(items: Sequence[Item], schedule: Schedule, aliases: Aliases) -> None:
    for loop in items:
        if not isinstance(loop, Region) or schedule.has(Transform.VECTORISE, loop):
            continue
        forward_stores(loop.items, schedule, aliases)
        if loop.is_counted and not schedule.has(Transform.THREADS, loop):
            stores = (x for x in loop.items if isinstance(x, Node) and x.op is Op.STORE)
            if pairs := [(x, load) for x in stores if (load := _next_load(x, loop, aliases))]:
                schedule.set(Transform.FORWARD, loop, pairs)


def _next_load(store: Node, loop: Region, aliases: Aliases) -> Node | None:
    """The load that is sure to give, in the next iteration, the value of this store."""
    original, array, index = loop.node.original, store.array, loop.node.index
    previous = [substitute(part, {index: Poly.of(index) - 1}) for part in store.indices]
    load = None
    for item in walk_tree(loop.items[: loop.items.index(store)]):
        if isinstance(item, Node) and item.target is original:
            return None  # A `continue` may skip the store.
        if isinstance(item, Node) and item.op is Op.LOAD and item.inputs == [array, *previous]:
            load = load or item
    if load is None or previous == store.indices:
        return None
    nodes, made = list(walk(original.body)), defined_in([original])
    is_sound = (
        made.isdisjoint(located_by(array))
        and all(x is index or x not in made for part in previous for x in atoms(part))
        and sum(x.op.writes and aliases.may_alias(x.array, array) for x in nodes) == 1
        # A signal handler may write to an input at a poll.
        and not (loop.poll and aliases.may_be_input(array))
    )
    return load if is_sound and not any(x.op is Op.LOOP for x in nodes) else None
