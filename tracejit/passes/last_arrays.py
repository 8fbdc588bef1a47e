"""Giving a loop's temporary array memory only in those iterations after which it can be seen.

    for step in range(n):               for step in range(n):
        du = f(u)                           du = f(u)
        u = u + dt * du         ->          u = u + dt * du
                                            if step == n - 1 or a poll is due: kept = du.copy()

A global or an attribute outlives its last use, so the loop passes `du` on, which would need memory.
Now it passes `kept`, and `du` can fuse as a local would.

In between, `kept` is out of date. That is sound if no iteration reads it, and each exit either
comes in the first iteration, or has CPython assign it again before anything can raise.
"""

from __future__ import annotations

from collections.abc import Sequence

from tracejit.analysis.invariance import varying_in
from tracejit.ir.nodes import Node, escaping, poll_of, root_of, walk
from tracejit.ir.ops import Fn, Op
from tracejit.ir.originals import np
from tracejit.ir.values import BOOL, Operand, Value, is_array


def keep_only_last_arrays(body: list[Node]) -> None:
    for loop in reversed([node for node in walk(body) if node.op is Op.LOOP and node.last_values]):
        jumps = [node for node in walk(loop.body) if node.target is loop]
        if len(jumps) == 1 and (temporaries := _temporaries(loop, jumps[0])):
            _rewrite(loop, jumps[0], temporaries)


def _temporaries(loop: Node, again: Node) -> dict[Value, tuple[Value, Value]]:
    """For each result that may be out of date: its count, and the array that is assigned to it."""
    passed, nodes = dict(zip(loop.results, again.passed, strict=True)), list(walk(loop.body))
    varying = varying_in(loop.body, loop.defines(), lambda node: node.op is not Op.MAP)
    first_only = {x for x in loop.body if x.op is Op.CHECK and varying.isdisjoint(x.reads())}
    found = {}
    for count, *rest in loop.last_values:
        if len(rest) != 1 or not is_array(array := passed.get(rest[0])):
            continue
        if array.node not in loop.body or array.node.op not in (Op.MAP, Op.GATHER, Op.REDUCE):
            continue
        exits = (x for x in nodes if rest[0] in x.recalls() and x not in first_only)
        if not any(rest[0] in x.reads() for x in nodes) and all(
            x is poll_of(loop)
            or x.op is Op.SAFEPOINT
            or (x.op.is_side_exit and x.serial > loop.last_stores[count])
            for x in exits
        ):
            found[rest[0]] = count, array
    needed = {x for result, x in passed.items() if result not in found and is_array(x)}
    for node in nodes:  # A copy must not be told from the array, as by a view or a write.
        handed = node.published if node.op is Op.POLL else node.reads()
        is_leaving = node is again or (node.op is Op.JUMP and node in escaping(loop))
        if node.op.passes_values or node.op is Op.POLL:
            arrays = filter(is_array, handed)
            needed.update(root_of(x) for x in arrays if not is_leaving or x is not root_of(x))
        elif node.op.writes:
            needed.add(root_of(node.array))
    return {result: pair for result, pair in found.items() if pair[1] not in needed}


def _map(body: list[Node], loop: Node, kind: object, fn: object, *inputs: Operand) -> Value:
    body.append(node := Node(Op.MAP, inputs, fn))
    node.where = loop.where
    if kind == BOOL:
        node.scalar = node.data = True
    else:
        node.seldom = True
    return node.define(kind)


def _is_wanted(body: list[Node], loop: Node, counts: Sequence[Value]) -> Value:
    """Whether this iteration is the first to assign, or the last, or comes before a poll."""
    tests = [_map(body, loop, BOOL, np.equal, count.operand, 0) for count in counts]
    if loop.trip_count is not None:
        tests.append(_map(body, loop, BOOL, np.equal, loop.index.operand, loop.trip_count - 1))
    if (poll := poll_of(loop)) is not None:
        tests.append(poll.result if poll.results else poll.define(BOOL))
    wanted = tests.pop()
    for test in tests:
        wanted = _map(body, loop, BOOL, np.bitwise_or, wanted, test)
    return wanted


def _rewrite(loop: Node, again: Node, temporaries: dict[Value, tuple[Value, Value]]) -> None:
    def copies(body: list[Node], arrays: Sequence[Value]) -> dict[Value, Value]:
        return {x: _map(body, loop, x.type, Fn.CAST, x) for x in dict.fromkeys(arrays)}

    made = {array for _, array in temporaries.values()}
    for jump in escaping(loop):
        region = next(x.body for x in walk([loop]) if jump in x.body)
        region.pop()
        copied = copies(region, [x for x in jump.inputs if is_array(x) and x in made])
        jump.inputs = [copied.get(x, x) if is_array(x) else x for x in jump.inputs]
        region.append(jump)
    # The copies come as late as the memory that they read allows, so as to split no fusion.
    groups: dict[Node, list[Value]] = {}
    for result, (_, array) in temporaries.items():
        later = loop.body[loop.body.index(array.node) + 1 :]
        barrier = next(x for x in later if x.op.writes or x.body or x.op.ends_region)
        groups.setdefault(barrier, []).append(result)
    passed = dict(zip(loop.results, again.passed, strict=True))
    for barrier, results in groups.items():
        nodes: list[Node] = []
        counts, arrays = zip(*(temporaries[x] for x in results), strict=True)
        branch, block = Node(Op.IF, [_is_wanted(nodes, loop, counts)], rare=True), Node(Op.BLOCK)
        copied = copies(branch.body, arrays)
        branch.body.append(Node(Op.JUMP, [copied[x] for x in arrays], target=block))
        block.body = [branch, Node(Op.JUMP, results, target=block)]
        block.where = branch.where = loop.where
        passed |= {result: block.define(result.type) for result in results}
        position = loop.body.index(barrier)
        loop.body[position:position] = [*nodes, block]
    again.passed = list(passed.values())
