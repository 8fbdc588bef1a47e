"""What each item of a loop tree reads and writes, for the choices that move items about."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Sequence

from tracejit.analysis.alias import Aliases
from tracejit.ir.nodes import Node, root_of
from tracejit.ir.ops import Op
from tracejit.ir.values import Value, is_array, sizes_in
from tracejit.lowering.loop_tree import Item, Nest, Region, Step, walk_tree

_PLAIN = (Op.MAP, Op.LOAD, Op.STORE, Op.WARN, Op.ALLOC)


def is_plain(item: Item) -> bool:
    """Whether an item only computes: it cannot branch, exit or call out."""
    if isinstance(item, Node):
        return item.op in _PLAIN and not item.zeroed
    return not isinstance(item, Region)


def allocated_by(items: Iterable[Item]) -> list[Value]:
    return [x.result for x in items if isinstance(x, Node) and x.op is Op.ALLOC]


def _reads(item: Item) -> set[Value]:
    if isinstance(item, Step | Nest):
        statements = [item.statement] if isinstance(item, Step) else item.top.statements
        named = [x.array for each in statements for x in (*each.reads, each.write)]
    else:
        node = item.node if isinstance(item, Region) else item
        exits = (node, node.safepoint) if node.safepoint else (node,)
        named = [x for n in exits for x in (*n.recalls(), *n.exports, *n.views, *n.read_ahead)]
        named += node.reads()
    found = set()
    for value in named:
        if value not in found:
            found.add(value)
            is_view = value.node is not None and value.node.op.is_view
            named += value.node.reads() if is_view else sizes_in(value.type)
    return found


def _writes(item: Item) -> set[Value]:
    if isinstance(item, Step | Nest):
        statements = [item.statement] if isinstance(item, Step) else item.top.statements
        return {root_of(x.target) for x in statements}
    node = item.node if isinstance(item, Region) else item
    return {root_of(node.array)} if node.op.writes else set(node.results)


class Usage:
    """The values that each item names. A region counts without its contents."""

    def __init__(self, tree: Sequence[Item], outputs: Sequence[Value], aliases: Aliases) -> None:
        self._aliases = aliases
        #: The scalars that an item needs, and the arrays that it reads or writes.
        self.reads = {item: _reads(item) for item in walk_tree(tree)}
        #: The scalars that it defines, and the arrays that it makes or changes.
        self.writes = {item: _writes(item) for item in self.reads}
        #: The items that read each value. None stands for the kernel's caller.
        self.users: dict[Value, set[Item | None]] = collections.defaultdict(set)
        for item, values in self.reads.items():
            for value in values:
                self.users[value].add(item)
        for value in outputs:
            self.users[root_of(value)].add(None)

    def add(self, node: Node) -> None:
        """Note a node that is not in the tree."""
        self.reads[node], self.writes[node] = _reads(node), _writes(node)

    def overlap(self, left: Iterable[Value], right: Iterable[Value]) -> bool:
        """Whether an array on the left may share memory with a different one on the right."""
        others = [x for x in right if is_array(x) and x is root_of(x)]
        pairs = ((x, y) for x in left if is_array(x) for y in others if x is not y)
        return any(self._aliases.may_alias(*pair) for pair in pairs)

    def first_group(self, items: Sequence[Item]) -> list[Item] | None:
        """The first item if it is a nest, or else the fewest whose scalars no other item needs."""
        if isinstance(items[0], Nest):
            return [items[0]]
        group: list[Item] = []
        waiting: set[Item | None] = set()
        for item in items:
            if isinstance(item, Nest) or allocated_by([item]):
                break
            group.append(item)
            waiting.update(*(self.users[x] for x in self.writes[item] if not is_array(x)))
            if waiting.issubset(group):
                return group
        return None
