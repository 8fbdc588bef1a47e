"""Giving a block one exit, so that it can be a kernel although Python runs after some of its jumps.

    block outer:                       block outer:
        block:                             way, k = block:
            loop:                              loop:
                if a: jump outer(i)  ->            if a: jump (1, i)
                if b: jump                         if b: jump (0, None)
        print("not found")                 if way == 1: jump outer(k)
                                           print("not found")

Each jump past the block's end stops there instead, with a number that names it and the values
that it needs. The driver then makes the real jump. Nothing runs in between, so nothing can tell.
"""

from __future__ import annotations

from tracejit.ir.nodes import Node, defined_in, escaping, walk
from tracejit.ir.ops import Op
from tracejit.ir.originals import np
from tracejit.ir.substitution import replaced, retyped
from tracejit.ir.values import BOOL, INT, Operand, Value, is_array, sizes_in, values_in


def make_single_exit(block: Node) -> list[Node]:
    """Rewrite the block, and return the nodes that have to follow it."""
    leaving, made = escaping(block), defined_in([block])
    ending = [x for x in walk([block]) if x.target is block]
    way = block.define(INT)
    way.low, way.high = 0, len(leaving)
    given: dict[Node, dict[Value, Operand]] = {
        jump: dict(zip(block.results, [*jump.inputs, 0], strict=True)) for jump in ending
    }
    after: list[Node] = []
    for number, jump in enumerate(leaving, 1):
        slots = _slots(block, jump, made)
        given[jump] = {way: number} | {slot: x.operand for x, slot in slots.items()}
        renamed = {x: slot.operand for x, slot in slots.items()}
        onward = Node(Op.JUMP, [replaced(x, renamed) for x in jump.inputs], target=jump.target)
        test = Node(Op.MAP, [way.operand, number], np.equal, scalar=True, data=True)
        branch = Node(Op.IF, [test.define(BOOL)])
        branch.body, onward.where, test.where, branch.where = [onward], *[jump.where] * 3
        after += [test, branch]
    for jump, operands in given.items():
        jump.inputs, jump.target = [operands.get(x) for x in block.results], block
    return after


def _slots(block: Node, jump: Node, made: set[Value]) -> dict[Value, Value]:
    """A new result for each value from inside that the jump needs."""
    needed = [value for operand in jump.inputs for value in values_in(operand)]
    needed = [*(size for value in needed for size in sizes_in(value.type)), *needed]
    slots: dict[Value, Value] = {}
    for value in dict.fromkeys(x for x in needed if x in made):
        sizes = {x: slot.operand for x, slot in slots.items()}
        slots[value] = block.define(retyped(value.type, sizes) if is_array(value) else value.type)
    return slots
