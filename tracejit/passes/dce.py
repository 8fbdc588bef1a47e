"""Dead-code elimination."""

from __future__ import annotations

import collections
from collections.abc import Sequence

from tracejit.analysis import costs
from tracejit.ir.nodes import (
    PURE,
    WRITES,
    Node,
    Op,
    drop_nodes,
    passed,
    root_of,
    walk,
)
from tracejit.ir.values import (
    Operand,
    Value,
    sizes_in,
    values_in,
)

_STEERING = (Op.IF, Op.POLL, Op.SAFEPOINT)


def _is_removable(node: Node) -> bool:
    return (
        node.op in PURE
        or bool(node.attrs.get("removable"))
        or (node.op is Op.GUARD and not node.body)
    )


def eliminate_dead_code(body: list[Node]) -> bool:
    """Drop what nothing needs. Returns whether any of it might have warned."""
    might_warn = _remove_unused(body)
    while _remove_empty_regions(body):
        might_warn |= _remove_unused(body)
    return might_warn


def _remove_empty_regions(body: list[Node]) -> bool:
    """Drop counted loops and blocks that only steer themselves. Returns whether there were any."""
    removed = False
    for node in list(body):
        removed |= _remove_empty_regions(node.body)
        ends = node.op is Op.BLOCK or (node.op is Op.LOOP and node.inputs[0] is not None)
        if (
            ends
            and not node.results
            and all(x.op in _STEERING or x.attrs.get("target") is node for x in walk(node.body))
        ):
            body.remove(node)
            removed = True
    return removed


def _is_private_write(node: Node) -> bool:
    return node.op in WRITES and root_of(node.inputs[0]).node.op in PURE


def live_values(body: Sequence[Node]) -> set[Value]:
    sources: dict[Value, list[Operand]] = collections.defaultdict(list)
    writes: dict[Value, list[Node]] = collections.defaultdict(list)
    pending: list[Value] = []
    for node in walk(body):
        if node.op in (Op.JUMP, Op.LOOP):
            for result, operand in passed(node):
                sources[result].append(operand)
            pending += values_in(node.inputs[0]) if node.op is Op.LOOP else ()
        elif _is_private_write(node):
            writes[root_of(node.inputs[0])].append(node)
        elif not _is_removable(node):
            pending += (*node.reads(), *node.recalls())
    live: set[Value] = set()
    while pending:
        value = pending.pop()
        if value not in live:
            live.add(value)
            pending += [x for operand in sources.get(value, ()) for x in values_in(operand)]
            pending += sizes_in(value.type)
            pending += [x for node in writes.get(value, ()) for x in node.reads()]
            if value.node is not None and _is_removable(value.node):
                pending += value.node.reads()
    return live


def _remove_unused(body: list[Node]) -> bool:
    nodes, live = list(walk(body)), live_values(body)
    _drop_arguments(nodes, live)
    dropped = [node for node in nodes[1:] if _is_removable(node) and live.isdisjoint(node.results)]
    dropped += [x for x in nodes if _is_private_write(x) and root_of(x.inputs[0]) not in live]
    drop_nodes(body, set(dropped))
    for node in nodes:
        if node.snapshot and not all(
            x in live for y in node.snapshot.operands for x in values_in(y)
        ):
            node.snapshot = None
    return any(map(costs.may_warn, dropped))


def _drop_arguments(nodes: Sequence[Node], live: set[Value]) -> None:
    for node in nodes:
        if node.op in (Op.JUMP, Op.LOOP):
            skip, results = int(node.op is Op.LOOP), node.attrs.get("target", node).results
            node.inputs[skip:] = [
                x for x, r in zip(node.inputs[skip:], results, strict=True) if r in live
            ]
    for node in nodes:
        if node.op in (Op.BLOCK, Op.LOOP):
            node.results = [result for result in node.results if result in live]
