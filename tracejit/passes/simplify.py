"""Rewrites that leave a trace a trace."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import Any

from tracejit.analysis import costs
from tracejit.analysis.alias import Aliases
from tracejit.ir.nodes import VIEWS, WRITES, Node, Op, drop_nodes, passed, replace_in, root_of, walk
from tracejit.ir.originals import np
from tracejit.ir.values import (
    BOOL,
    Operand,
    Value,
    is_array,
    is_scalar,
    key_of,
    sizes_in,
    values_in,
)

PURE = frozenset({Op.MAP, Op.IOTA, Op.REDUCE, Op.ALLOC, Op.LOAD, Op.GATHER, Op.ROUTINE, *VIEWS})
_STEERING = (Op.IF, Op.POLL, Op.SAFEPOINT)
_MAX_FLATTENED = 48


def _is_removable(node: Node) -> bool:
    return (
        node.op in PURE
        or bool(node.attrs.get("removable"))
        or (node.op is Op.GUARD and not node.body)
    )


def remove_dead(body: list[Node]) -> bool:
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


def share_common(body: list[Node], outputs: Sequence[Value]) -> None:
    """Compute equal expressions once.

    Two arrays merge only if neither is ever written and nobody can see the second.
    """
    aliases, nodes = Aliases(body, inputs_overlap=True), list(walk(body))
    seen = {root_of(x) for x in outputs if is_array(x)} | set(outputs)
    written: set[Value] = set()
    for node in nodes:
        held = node.recalls()
        if node.op in (Op.JUMP, Op.LOOP):
            held = node.reads()
        seen.update(held, (root_of(x) for x in held if is_array(x)))
        if node.op in WRITES:
            written.update(aliases.origins(node.inputs[0]))
    renamed: dict[Value, Operand] = {}

    def forget(known: dict[Any, Node], region: Sequence[Node]) -> None:
        targets = {root_of(node.inputs[0]) for node in walk(region) if node.op in WRITES}
        has_poll = any(node.op is Op.POLL for node in walk(region))
        for key, node in list(known.items()) if targets or has_poll else ():
            read = [x for x in node.inputs if is_array(x) and node.op not in VIEWS]
            is_written = any(aliases.may_alias(x, target) for x in read for target in targets)
            if is_written or (has_poll and any(map(aliases.may_be_input, read))):
                del known[key]

    def visit(region: list[Node], known: dict[Any, Node]) -> None:
        kept = []
        for node in region:
            if renamed:
                replace_in(node, renamed)
            if node.op in PURE and node.op is not Op.ALLOC and node.result not in written:
                key = (
                    node.op,
                    node.fn,
                    node.result.type,
                    str([item for item in node.attrs.items() if item[0] != "backward"]),
                    *map(key_of, node.inputs),
                )
                first = known.setdefault(key, node)
                if first is not node and node.result not in seen:
                    renamed[node.result] = first.result.operand
                    continue
            if node.op is Op.LOOP:
                forget(known, [node])
            if node.body:
                visit(node.body, dict(known))
            if node.op in WRITES or node.op is Op.BLOCK:
                forget(known, [node])
            kept.append(node)
        region[:] = kept

    visit(body, {})


def _is_harmless(node: Node, inner: set[Node]) -> bool:
    """Whether running it on a path where it would have been skipped changes nothing."""
    if node.op is Op.JUMP:
        return node.attrs["target"] in inner
    if node.op is Op.MAP:
        cheap = is_scalar(node.result) and costs.cost(node) == 1
        return cheap and not costs.flags_of(node)
    return node.op in (Op.IF, Op.CHECK, Op.SIGNAL)


def flatten_branches(body: list[Node]) -> None:
    """Turn small branches on scalars into selections, which cannot be mispredicted."""
    result: list[Node] = []
    for node in body:
        flatten_branches(node.body)
        inside = list(walk(node.body)) if node.op is Op.BLOCK else []
        if (
            0 < len(inside) <= _MAX_FLATTENED
            and all(map(is_scalar, node.results))
            and all(_is_harmless(x, {node}) for x in inside)
        ):
            result += _Flattener(node).nodes
        else:
            result.append(node)
    body[:] = result


class _Flattener:
    def __init__(self, block: Node) -> None:
        self.nodes: list[Node] = []
        self._block = block
        self._ends: list[tuple[Operand, list[Operand]]] = []
        self._run(block.body, True)
        for k, result in enumerate(block.results):
            options = [(taken, given[k]) for taken, given in self._ends if given[k] is not None]
            chosen = options[-1][1] if options else result.type.cls(0)
            for taken, operand in options[-2::-1]:
                chosen = self._map(result.type, "where", taken, operand, chosen)
            self._map(result.type, "cast", chosen)
            result.node, self.nodes[-1].results = self.nodes[-1], [result]

    def _map(self, kind: Any, fn: Any, *inputs: Operand) -> Operand:
        node = Node(Op.MAP, inputs, fn, scalar=True, data=True)
        node.where, node.snapshot = self._block.where, None
        self.nodes.append(node)
        return node.define(kind).operand

    def _both(self, left: Operand, right: Operand) -> Operand:
        return right if left is True else self._map(BOOL, np.bitwise_and, left, right)

    def _run(self, body: Sequence[Node], taken: Operand) -> None:
        for node in body:
            if node.op is Op.JUMP:
                self._ends.append((taken, node.inputs))
            elif node.op is Op.IF:
                self._run(node.body, self._both(taken, node.inputs[0]))
                taken = self._both(taken, self._map(BOOL, np.logical_not, node.inputs[0]))
            else:
                if node.op is Op.SIGNAL:
                    node.inputs = [self._both(taken, node.inputs[0])]
                elif node.op is Op.CHECK and taken is not True:
                    skipped = self._map(BOOL, np.logical_not, taken)
                    node.inputs = [self._map(BOOL, np.bitwise_or, skipped, node.inputs[0])]
                self.nodes.append(node)


def is_array_work(node: Node) -> bool:
    if node.op is Op.MAP:
        return is_array(node.result)
    return node.op in (Op.IOTA, Op.REDUCE, Op.GATHER, Op.ASSIGN, Op.SCATTER, Op.ROUTINE)


def move_checks(body: list[Node]) -> None:
    """Move checks out of runs of array nodes, which can then fuse.

    A check that depends on nothing in the run goes before it, and exits to the snapshot
    that holds there. A deferred one goes after it, or just before its first visible write.
    """
    result: list[Node] = []
    run: list[Node] = []
    waiting: list[Node] = []
    made: set[Value] = set()
    has_written = False

    def close() -> None:
        nonlocal has_written
        result.extend((*run, *waiting))
        run.clear()
        waiting.clear()
        made.clear()
        has_written = False

    for node in body:
        move_checks(node.body)
        early = node.op in (Op.MAP, Op.CHECK, Op.SIGNAL, *VIEWS) or (
            node.op is Op.LOAD and not has_written
        )
        early = early and not is_array_work(node) and made.isdisjoint(node.reads())
        if not run and not is_array_work(node):
            result.append(node)
        elif early and (node.op is not Op.CHECK or run[0].snapshot is not None):
            node.snapshot = run[0].snapshot
            result.append(node)
        elif node.op is Op.CHECK and node.attrs["deferred"]:
            waiting.append(node)
        elif node.op in PURE or node.op in WRITES or node.op is Op.SIGNAL:
            if waiting and node.attrs.get("visible"):
                close()
            run.append(node)
            made.update(node.results)
            has_written |= node.op in WRITES
        else:
            close()
            result.append(node)
    close()
    body[:] = result
