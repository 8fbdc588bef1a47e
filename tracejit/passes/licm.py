"""Moving costly array work that is the same in every iteration to before its loop."""

from __future__ import annotations

from tracejit.analysis import costs
from tracejit.analysis.alias import Aliases, may_be_absent
from tracejit.ir.nodes import WRITES, Node, Op, defined_in, root_of, walk
from tracejit.ir.originals import np
from tracejit.ir.poly import interval
from tracejit.ir.values import Value, is_array
from tracejit.passes.polls import can_be_watched, poll_for_changes

#: A cheaper map is better fused into its users each time than stored once.
_COSTLY = 8


def hoist_invariants(body: list[Node], aliases: Aliases | None = None) -> None:
    aliases = aliases or Aliases(body, inputs_overlap=True)
    result: list[Node] = []
    for node in body:
        hoist_invariants(node.body, aliases)
        if node.op is Op.LOOP:
            hoisted = _worth_hoisting(_invariant(node, aliases))
            for each in hoisted:
                node.body.remove(each)
                each.snapshot = node.snapshot
            if (poll := poll_for_changes(node)) is not None and hoisted:
                arrays = (x for each in hoisted for x in each.inputs if is_array(x))
                poll.attrs["read_ahead"] = list(filter(aliases.may_be_input, arrays))
            result += hoisted
        result.append(node)
    body[:] = result


def _invariant(loop: Node, aliases: Aliases) -> list[Node]:
    """The array nodes that are safe to run once, whatever the loop's checks go on to find."""
    nodes = list(walk([loop]))
    varying = defined_in([loop])
    targets = [node.inputs[0] for node in nodes if node.op in WRITES]
    # An array that leaves the iteration, or is written in it, must be new each time.
    held = [
        x
        for node in nodes
        for x in (node.reads() if node.op in (Op.JUMP, Op.LOOP) else node.recalls())
    ]
    own = {root_of(x) for x in (*held, *targets) if is_array(x)}
    runs = loop.inputs[0] is None or interval(loop.inputs[0])[0] > 0
    found, is_polled = [], poll_for_changes(loop) is not None
    for node in loop.body:
        runs = runs and not node.body
        if node.op not in (Op.MAP, Op.REDUCE) or not any(map(is_array, node.inputs)):
            continue
        arrays = list(filter(is_array, node.inputs))
        if (
            varying.isdisjoint(node.reads())
            and node.result not in own
            and (runs or not costs.flags_of(node))
            and not (node.fn is np.power and node.result.type.dtype.kind == "i")
            and (
                node.op is Op.REDUCE or all(x.type.shape == node.result.type.shape for x in arrays)
            )
            and not any(map(may_be_absent, arrays))
            and (not is_polled or all(can_be_watched(x, aliases) for x in arrays))
            and not any(aliases.may_alias(x, target) for x in arrays for target in targets)
        ):
            varying.remove(node.result)
            found.append(node)
    return found


def _worth_hoisting(nodes: list[Node]) -> list[Node]:
    needed: set[Value] = set()
    kept = []
    for node in reversed(nodes):
        if node.op is Op.REDUCE or costs.cost(node) >= _COSTLY or node.result in needed:
            needed.update(node.reads())
            kept.append(node)
    return kept[::-1]
