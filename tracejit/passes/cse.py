"""Common-subexpression elimination (CSE) within a kernel.

    a = np.exp(x).sum()                t = np.exp(x)
    b = np.exp(x).max()         ->     a = t.sum()
                                       b = t.max()

A pure node is replaced by an earlier one with the same op, attributes and operands, if that one
has run on every path to it and nothing in between may have written to what it reads. A poll
counts as a write to every input, because a signal handler may run there. A node of a backward
pass never warns, so it cannot stand in for one that may.

Two equal arrays are still two objects. So they merge only if neither is ever written, and the
second never leaves: not as a result, through a jump, or in a snapshot.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from tracejit.analysis.alias import Aliases
from tracejit.ir.nodes import Node, root_of, walk
from tracejit.ir.ops import Op
from tracejit.ir.poly import substitute
from tracejit.ir.substitution import replace_in
from tracejit.ir.values import Operand, Value, is_array


class _Available(NamedTuple):
    """The nodes that have run on every path to here, and whose results still hold."""

    nodes: dict[Any, Node]
    #: The keys of those that read each array, so that a write need not look at the others.
    readers: dict[Value, tuple[Any, ...]]

    def first_like(self, node: Node) -> Node:
        """The available node that equals this one. If there is none, this becomes it."""
        key = node.key()
        first = self.nodes.setdefault(key, node)
        if first is node and not node.op.is_view:
            for root in {root_of(x) for x in node.inputs if is_array(x)}:
                self.readers[root] = (*self.readers.get(root, ()), key)
        return first

    def forget_readers(self, root: Value) -> None:
        for key in self.readers.pop(root):
            self.nodes.pop(key, None)


def _rename_bounds(node: Node, renamed: dict[Value, Operand]) -> None:
    """Lowering may compute an integer's bounds, so they must not name a value that has gone."""
    for value in node.defines():
        if value.above or value.below:
            value.above = tuple(substitute(x, renamed) for x in value.above)
            value.below = tuple(substitute(x, renamed) for x in value.below)


def eliminate_common_subexpressions(body: list[Node], outputs: Sequence[Value]) -> None:
    """`outputs` are the values that are used outside `body`, and so must stay."""
    aliases, nodes = Aliases(body), list(walk(body))
    escaping = {root_of(x) for x in outputs if is_array(x)} | set(outputs)
    written: set[Value] = set()
    for node in nodes:
        held = node.recalls()
        if node.op.passes_values:
            held = node.reads()
        escaping.update(held, (root_of(x) for x in held if is_array(x)))
        if node.op.writes:
            written.update(aliases.origins(node.array))
    renamed: dict[Value, Operand] = {}

    def invalidate(available: _Available, region: Sequence[Node]) -> None:
        targets = {root_of(node.array) for node in walk(region) if node.op.writes}
        has_poll = any(node.op is Op.POLL for node in walk(region))
        for root in list(available.readers) if targets or has_poll else ():
            is_written = any(aliases.may_alias(root, target) for target in targets)
            if is_written or (has_poll and aliases.may_be_input(root)):
                available.forget_readers(root)

    def visit(region: list[Node], available: _Available) -> None:
        kept = []
        for node in region:
            if renamed:
                replace_in(node, renamed)
                _rename_bounds(node, renamed)
            is_value = node.op.is_pure and node.op is not Op.ALLOC and len(node.results) == 1
            if is_value and node.result not in written:
                first = available.first_like(node)
                loses_warning = (first.quiet and not node.quiet) or first.muted & ~node.muted
                if first is not node and node.result not in escaping and not loses_warning:
                    renamed[node.result] = first.result.operand
                    continue
            if node.op is Op.LOOP:
                invalidate(available, [node])
            if node.body:
                visit(node.body, _Available(dict(available.nodes), dict(available.readers)))
            if node.op.writes or node.op is Op.BLOCK:
                invalidate(available, [node])
            kept.append(node)
        region[:] = kept

    visit(body, _Available({}, {}))
