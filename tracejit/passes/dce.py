"""Dead-code elimination (DCE), by mark and sweep.

    t = np.exp(x)
    buffer = np.zeros(n)
    buffer[0] = 1               ->     return x + 1
    return x + 1

A node stays if the world can tell that it ran, or if a node that stays needs it: for an operand,
for a write to memory that it reads, or for the control flow that leads to it. So what goes could
only have been seen through a floating-point warning, and the caller is told of that.

`remove_dead` is the algorithm. The pass, the driver's cleanup and the backward pass of a gradient
differ only in which nodes they call essential.
"""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterable

from tracejit.analysis.alias import Aliases
from tracejit.ir.elements import may_warn
from tracejit.ir.kernels import driver_nodes
from tracejit.ir.nodes import Node, passed, root_of, walk
from tracejit.ir.ops import Op
from tracejit.ir.values import Value, sizes_in, values_in

Live = set[Node | Value]


def find_live(
    body: list[Node],
    is_essential: Callable[[Node], bool],
    uses: Callable[[Node], Iterable[Value]],
    outputs: Iterable[Value],
) -> Live:
    """The nodes and values that the essential nodes and `outputs` need. A kernel is one node.

    A write is essential too, if it may reach an array that `body` does not define. A poll or
    a safepoint stays for as long as its region does.
    """
    nodes, aliases = driver_nodes(body), Aliases(body)
    pending: list[Node | Value] = [*outputs, *filter(is_essential, nodes)]
    needs: dict[Node | Value, list[Node | Value]] = collections.defaultdict(list)
    for node in nodes:
        for value in node.results:
            needs[value].append(node)
    defined = set(needs)
    for node in nodes:
        for result, operand in passed(node):
            needs[result] += values_in(operand)
        for count, *values in node.last_values:
            for value in values:
                needs[value].append(count)
        if node.op.writes:
            for name in aliases.names(node.array):
                (needs[name] if name in defined else pending).append(node)
        elif node.op is Op.JUMP:
            needs[node.target].append(node)
        elif node.body and node.op is not Op.KERNEL:
            for inner in node.body:
                needs[inner].append(node)
            needs[node] += [x for x in node.body if x.op.takes_interrupts]
            needs[node] += node.body[-1:] if node.op is not Op.GUARD else ()
    pending += [node for node in body if node.op.takes_interrupts]
    live: Live = set()
    while pending:
        if (item := pending.pop()) not in live:
            live.add(item)
            pending += needs.get(item, ())
            if isinstance(item, Value):
                pending += sizes_in(item.type)
            elif item.op is Op.LOOP:  # What a loop or a jump passes is live only if the result is.
                pending += values_in(item.trip_count)
            elif item.op is not Op.JUMP:
                pending += uses(item)
    return live


def remove_dead(body: list[Node], live: Live) -> list[Node]:
    """Drop the nodes, and the results of regions, that are not live. Returns those nodes."""
    nodes = driver_nodes(body)
    for node in nodes:
        if node.op.passes_values:
            node.passed = [x for result, x in passed(node) if result in live]
    for node in nodes:
        if node.op.is_jump_target:
            node.results = [result for result in node.results if result in live]
            if node.last_values:
                node.last_values = [group for group in node.last_values if group[0] in live]
        if node.body and node.op is not Op.KERNEL:
            node.body[:] = [inner for inner in node.body if inner in live]
    body[:] = [node for node in body if node in live]
    return [node for node in nodes if node not in live]


def _is_removable(node: Node) -> bool:
    return node.op.is_pure or bool(node.removable)


def _is_essential(node: Node) -> bool:
    if node.op is Op.LOOP:
        return node.trip_count is None  # A `while` loop may never end.
    if node.op is Op.GUARD:
        return bool(node.body)
    if node.op.writes:
        return not root_of(node.array).node.op.is_pure
    only_steers = node.op in (Op.BLOCK, Op.IF, Op.JUMP) or node.op.takes_interrupts
    return not only_steers and not _is_removable(node)


def _uses(node: Node) -> list[Value]:
    return node.reads() if _is_removable(node) else node.reads() + node.recalls()


def live_in_trace(body: list[Node]) -> Live:
    """What a whole trace needs. That includes whatever a signal handler could see."""
    seen = [x for node in walk(body) if node.op.takes_interrupts for x in node.recalls()]
    return find_live(body, lambda node: node is body[0] or _is_essential(node), _uses, seen)


def eliminate_dead_code(body: list[Node]) -> bool:
    """Returns whether any of the dropped nodes might have warned."""
    dropped: list[Node] = []
    while True:
        live = live_in_trace(body)
        dropped += (last := remove_dead(body, live))
        # A region takes its polls with it, and then what only they could see is dead too.
        if not any(node.op.is_region for node in last):
            break
    for node in walk(body):
        if node.snapshot and not live.issuperset(node.snapshot.values()):
            node.snapshot = None
    return any(map(may_warn, dropped))
