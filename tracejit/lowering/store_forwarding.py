"""Keeping in a register the element that one iteration stores and the next one loads.

A trip through memory adds some ten cycles to each step of a recurrence. LLVM removes it
only from loops that have no branches, which rules out any loop with a check.
"""

from __future__ import annotations

from tracejit.analysis.alias import Aliases
from tracejit.ir.nodes import Node, Op, located_by, walk
from tracejit.ir.originals import np
from tracejit.ir.poly import Poly, atoms, substitute
from tracejit.ir.values import BOOL


def carry_stored_elements(body: list[Node], aliases: Aliases) -> None:
    for node in body:
        if node.op is Op.LOOP and not any(inner.op is Op.LOOP for inner in walk(node.body)):
            if node.inputs[0] is not None and not node.attrs.keys() & {"nest", "lanes", "first"}:
                for store in [inner for inner in node.body if inner.op is Op.STORE]:
                    _carry(node, store, aliases)
        elif "lanes" not in node.attrs:
            carry_stored_elements(node.body, aliases)


def _carry(loop: Node, store: Node, aliases: Aliases) -> None:
    array, value, *index = store.inputs
    counter, nodes = loop.attrs["index"], list(walk(loop.body))
    varying = {result for node in (loop, *nodes) for result in node.results}
    moves = any(x is counter or x in varying for x in located_by(array))
    if moves or any(not varying.isdisjoint(atoms(part)) for part in index):
        return
    if sum(x.op is Op.STORE and aliases.may_alias(x.inputs[0], array) for x in nodes) > 1:
        return
    before = list(walk(loop.body[: loop.body.index(store)]))
    repeats = [x for x in nodes if x.op is Op.JUMP and x.attrs["target"] is loop.attrs["original"]]
    previous = [array, *(substitute(part, {counter: Poly.of(counter) - 1}) for part in index)]
    load = next((x for x in before if x.op is Op.LOAD and x.inputs == previous), None)
    if load is None or previous[1:] == index or any(jump in before for jump in repeats):
        return
    kind = load.result.type
    loop.results, loop.inputs = list(loop.results), [*loop.inputs, kind.cls(0)]
    carried = loop.define(kind)
    for jump in repeats:
        jump.inputs = [*jump.inputs, value]
    test = Node(Op.MAP, [counter.operand, 0], np.equal, scalar=True, data=True)
    first, block = Node(Op.IF, [test.define(BOOL)], rare=True), Node(Op.BLOCK)
    fresh = Node(Op.LOAD, previous)
    first.body = [fresh, Node(Op.JUMP, [fresh.define(kind)], target=block)]
    block.body, block.results = [test, first, Node(Op.JUMP, [carried], target=block)], load.results
    region = next(x.body for x in (loop, *nodes) if load in x.body)
    region[region.index(load)] = block
