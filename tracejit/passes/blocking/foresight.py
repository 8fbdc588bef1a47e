"""Which of a loop's values can be computed before their iteration comes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tracejit import tuning
from tracejit.analysis.alias import Aliases, may_be_absent
from tracejit.analysis.dependence import through_views
from tracejit.ir.nodes import Node, defined_in, root_of, walk
from tracejit.ir.ops import Op
from tracejit.ir.poly import split
from tracejit.ir.values import AXES, Value, is_array
from tracejit.passes.polls import can_be_watched, poll_for_changes


def own_nodes(body: list[Node]) -> Iterator[tuple[Node, list[Node]]]:
    """Each node with its region, but for those in loops."""
    for node in body:
        yield node, body
        if node.op is not Op.LOOP:
            yield from own_nodes(node.body)


class Foresight:
    """A value is *foreseen* if it follows from the index and from what the loop leaves alone.

    `aliases` assumes that the kernel's inputs are apart, as a speculative block may.
    """

    def __init__(self, loop: Node, aliases: Aliases) -> None:
        self.loop, self.made, self._aliases = loop, defined_in([loop]), aliases
        self._targets = {root_of(x.array) for x in walk(loop.body) if x.op.writes}
        self._is_polled = poll_for_changes(loop) is not None
        #: How many nodes lie on the longest way to each foreseen value of the loop.
        self._depths = {loop.index: 0}

    def holds(self, value: Value) -> bool:
        if value in self.made:
            return value in self._depths
        return not is_array(value) or self._is_unchanged(value)

    def assume(self, value: Value) -> None:
        self._depths[value] = 0

    def follow(self, node: Node) -> None:
        """Take in the loop's next node."""
        if node.op in (Op.MAP, Op.LOAD, Op.VIEW) and _can_be_tested(node):
            if is_array(node.result) and self._is_written(node.result):
                return
            sources = node.reads()
            depth = 1 + max((self._depths.get(x, 0) for x in sources), default=0)
            if depth < tuning.MAX_EXPRESSION_DEPTH and all(map(self.holds, sources)):
                self._depths[node.result] = depth

    def behind(self, values: Sequence[Value]) -> list[Value]:
        """These foreseen values, and all that they are computed from."""
        found = list(dict.fromkeys(values))
        for value in found:
            if self._depths.get(value):
                found += (x for x in dict.fromkeys(value.node.reads()) if x not in found)
        return found

    def _is_written(self, array: Value) -> bool:
        return any(self._aliases.may_alias(array, target) for target in self._targets)

    def _is_unchanged(self, array: Value) -> bool:
        return (
            not self._is_written(array)
            and not may_be_absent(array)
            and (not self._is_polled or can_be_watched(array, self._aliases))
        )


def _can_be_tested(node: Node) -> bool:
    """Whether a copy of the node is safe without the checks before it. See `Speculation`."""
    if node.op is Op.MAP:
        return all(x.type.shape == node.result.type.shape for x in filter(is_array, node.inputs))
    axes = AXES[: node.result.type.ndim] if node.op is Op.VIEW else ()
    slopes = (split(x, axis) for x in through_views(node.array, node.indices)[1] for axis in axes)
    return all(x and isinstance(x[0], int) for x in slopes)
