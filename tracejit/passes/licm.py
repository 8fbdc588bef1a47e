"""Loop-invariant code motion (LICM) for costly array work. LLVM hoists the scalars.

    for i in range(n):                 t = np.exp(w)
        x += np.exp(w) * i      ->     for i in range(n):
                                           x += t * i

A node is hoisted only if its operands are the same in each iteration, and no write in the loop
may alias them. It then runs even if the loop would have skipped it, so it must have memory to
read, and must either be unable to warn or be certain to run. A signal handler could still write
to an operand, so the loop's poll watches the inputs that were read ahead.
"""

from __future__ import annotations

import itertools

from tracejit import tuning
from tracejit.analysis.alias import Aliases, may_be_absent
from tracejit.analysis.invariance import varying_in
from tracejit.ir.elements import cost, flags_of
from tracejit.ir.nodes import Node, poll_of, root_of, walk
from tracejit.ir.ops import Op
from tracejit.ir.originals import np
from tracejit.ir.poly import interval
from tracejit.ir.values import Value, is_array
from tracejit.passes.polls import can_be_watched, note_read_ahead, poll_for_changes


def hoist_invariants(body: list[Node], aliases: Aliases | None = None) -> None:
    aliases = aliases or Aliases(body)
    result: list[Node] = []
    for node in body:
        hoist_invariants(node.body, aliases)
        if node.op is Op.LOOP:
            hoisted = _worth_hoisting(_hoistable(node, aliases))
            for each in hoisted:
                node.body.remove(each)
                each.snapshot = node.snapshot
            arrays = [x for each in hoisted for x in each.inputs if is_array(x)]
            note_read_ahead(poll_of(node), node, arrays, aliases)
            result += hoisted
        result.append(node)
    body[:] = result


def _hoistable(loop: Node, aliases: Aliases) -> list[Node]:
    """The array nodes that are safe to run once, whatever the loop's checks go on to find."""
    candidates = {
        node
        for node in loop.body
        if node.op in (Op.MAP, Op.REDUCE) and any(map(is_array, node.inputs))
    }
    if not candidates:
        return []
    nodes = list(walk([loop]))
    targets = [node.array for node in nodes if node.op.writes]
    # An array that leaves the iteration, or is written in it, must be new each time.
    held = [
        x for node in nodes for x in (node.reads() if node.op.passes_values else node.recalls())
    ]
    own = {root_of(x) for x in (*held, *targets) if is_array(x)}
    runs = loop.trip_count is None or interval(loop.trip_count)[0] > 0
    certain = set(itertools.takewhile(lambda node: runs and not node.body, loop.body))
    is_polled = poll_for_changes(loop) is not None

    def can_move(node: Node) -> bool:
        arrays = list(filter(is_array, node.inputs))
        return (
            node.result not in own
            and (node in certain or not flags_of(node))
            # A negative integer exponent raises.
            and not (node.fn is np.power and node.result.type.dtype.kind == "i")
            and (
                node.op is Op.REDUCE or all(x.type.shape == node.result.type.shape for x in arrays)
            )
            and not any(map(may_be_absent, arrays))
            and (not is_polled or all(can_be_watched(x, aliases) for x in arrays))
            and not any(aliases.may_alias(x, target) for x in arrays for target in targets)
        )

    varying = varying_in(
        loop.body, loop.defines(), lambda node: node not in candidates or not can_move(node)
    )
    return [node for node in loop.body if node in candidates and node.result not in varying]


def _worth_hoisting(nodes: list[Node]) -> list[Node]:
    """The reductions and costly maps, with the cheap maps that they need."""
    needed: set[Value] = set()
    kept = []
    for node in reversed(nodes):
        if node.op is Op.REDUCE or cost(node) >= tuning.MIN_HOISTED or node.result in needed:
            needed.update(node.reads())
            kept.append(node)
    return kept[::-1]
