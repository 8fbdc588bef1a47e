"""What a derivative needs to know about memory: which buffers are read, written and aliased."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Sequence

from tracejit.analysis.alias import Aliases
from tracejit.autodiff.common.activity import operands_of, reach
from tracejit.autodiff.common.escapes import changed_by, is_opaque
from tracejit.ir.nodes import Node, defined_in, passed, root_of, walk
from tracejit.ir.ops import Op
from tracejit.ir.values import Operand, Value, is_array, values_in
from tracejit.passes.dce import find_live, remove_dead


def free_roots(nodes: Sequence[Node]) -> list[Value]:
    """The roots that these nodes use but do not define."""
    own = defined_in(nodes)
    used = (root_of(x) for node in walk(nodes) for x in operands_of(node) if type(x) is Value)
    return [root for root in dict.fromkeys(used) if root not in own]


def returned_by_python(nodes: Sequence[Node]) -> set[Value]:
    """The arrays that Python calls return. A later call may refill them, as a data loader does."""
    guards = [node for node in nodes if node.op is Op.GUARD and node.data]
    return set(filter(is_array, defined_in(guards)))


def _targets(node: Node) -> list[Value]:
    """The roots that a node writes, or that the Python code it calls may write."""
    written = [node.array] if node.op.writes else changed_by(node) if is_opaque(node) else ()
    return [root_of(x) for x in written if is_array(x)]


def written_by(nodes: Sequence[Node], aliases: Aliases | None = None) -> set[Value]:
    """Each name of the buffers that `nodes` write. `aliases` may cover more than these nodes."""
    names = (aliases or Aliases(nodes)).names
    return {name for node in walk(nodes) for root in _targets(node) for name in names(root)}


def feeding(order: Sequence[Node], active: set[Value]) -> set[Value]:
    """The active roots, and all the roots that they are computed from."""
    feeds: dict[Value, list[Value]] = collections.defaultdict(list)
    for node in order:
        for result, operand in passed(node):
            feeds[result] += map(root_of, values_in(operand))
        for result in (*_targets(node), *(() if node.body else node.results)):
            feeds[result] += map(root_of, node.reads())
    return reach(active, feeds)


def second_names(
    nodes: Sequence[Node], outputs: Sequence[Operand], active: set[Value]
) -> Iterator[Value]:
    """The results of regions that name a buffer which is written while both names are in use.

        b = a if flag else c
        b[0] = 1.0          # a may change too
        return a.sum()

    The backward pass keeps one adjoint for each name, so it would miss that change.
    """
    order = list(walk(nodes))
    place = {node: k for k, node in enumerate(order)}
    end = {node: place[node] + sum(1 for _ in walk(node.body)) for node in order if node.body}
    loops = [node for node in end if node.op is Op.LOOP]
    uses: dict[Value, list[int]] = collections.defaultdict(list)
    stores: dict[Value, list[int]] = collections.defaultdict(list)
    aliases = Aliases(nodes)
    for node in order:
        for operand in () if node.op.is_view else filter(is_array, operands_of(node)):
            uses[root_of(operand)].append(place[node])
        for root in () if node.body else written_by([node], aliases):
            stores[root].append(place[node])
    for output in filter(is_array, outputs):
        uses[root_of(output)].append(len(order))
    written, needed = written_by(nodes, aliases), feeding(order, active)

    # For each arm of a branch, the nodes that it skips: those up to its nearest jump target's end.
    gaps = []
    for arm in (node for node in end if node.op is Op.IF):
        targets = {node.target for node in walk(arm.body)}
        stops = [end[x] for x in targets if x in end and place[x] < place[arm]]
        gaps.append((arm, range(end[arm] + 1, min(stops, default=len(order)) + 1)))

    def may_follow(places: list[int], root: Value, region: Node, passing: Node) -> bool:
        """Whether one of `places` may run after `passing` has given `root` to `region`."""
        born = place.get(root.node, -1)
        if passing.op is Op.JUMP and region.op is Op.LOOP and born >= place[region]:
            return False
        start = place[region] if region.op is Op.LOOP else end[region]
        for loop in loops:
            if born < place[loop] < place[region] <= end[loop]:
                start = min(start, place[loop])
        # After its own loop, a carried array is whatever the last iteration passed on.
        encloses = root.node in loops and place[region] <= end[root.node]
        stop = end[root.node] if encloses and region is not root.node else len(order)
        skipped = [gap for arm, gap in gaps if start >= place[arm] and place[region] <= end[arm]]
        return any(start < k <= stop and not any(k in gap for gap in skipped) for k in places)

    for node in order:
        pairs = [(result, root_of(x)) for result, x in passed(node) if is_array(x)]
        for result, root in pairs:
            if result.node not in place or not (result in needed or root in needed):
                continue
            receivers = [other for other, source in pairs if source is root]
            shared = len(receivers) > 1 or may_follow(uses[root], root, result.node, node)
            if shared and (result in written or may_follow(stores[root], root, result.node, node)):
                yield result


def drop_dead(region: Node) -> set[Value]:
    """Drop from a region all that has no effect outside it. Returns the values still read.

    Checks and warnings go too, since the forward pass has already made them.
    """
    live = find_live([region], lambda x: x is region or x.effect, _uses, region.results)
    remove_dead([region], live)
    return {x for x in live if type(x) is Value}


def keep_needed(body: list[Node], outputs: Sequence[Value]) -> None:
    """Like `drop_dead`, for a sequence of which only these values are used."""
    remove_dead(body, find_live(body, lambda x: x.effect, _uses, outputs))


def _uses(node: Node) -> list[Value]:
    return [*node.reads(), *(x for x in operands_of(node) if type(x) is Value)]
