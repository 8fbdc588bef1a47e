"""Writing one tile of a user's loop: several steps, which a sweep takes down the rows together.

Each wavefront goes through the tile's steps by itself. It repeats their scalar work, and passes the
arrays round as the loop does. The kernel then does the same once more, for the loop's results.
"""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterator, Sequence

from tracejit.ir.nodes import Node
from tracejit.ir.ops import Fn, Op
from tracejit.ir.originals import np
from tracejit.ir.poly import Index
from tracejit.ir.substitution import replace_in, replaced
from tracejit.ir.values import Operand, Value, is_array, type_of
from tracejit.lowering.apply.last_values import Carried, loop_of
from tracejit.lowering.apply.nests import Context
from tracejit.lowering.apply.sweeps import SweepWriter
from tracejit.lowering.loop_tree import Region
from tracejit.lowering.sweeps import Sweep
from tracejit.passes.writer import Writer


def write_tile(
    loop: Region, sweep: Sweep, writer: Writer, context: Context, first: Index, count: Index
) -> Carried:
    """Write `count` steps from `first` on. Returns the loop's results after them."""
    jump = loop.items[-1]
    assert isinstance(jump, Node)
    carried, again = list(loop.node.results), list(jump.passed)
    start = [_renamed(writer, x.operand) for x in carried]
    for new in (x for x in jump.passed if is_array(x) and x not in loop.node.results):
        # The steps take turns at the new array and a spare one, so that the last has the new one.
        spare, other = writer.allocate(new.type), Value(new.type, new.node)
        writer.aliases.add(other, [new, spare])
        carried += [new, other]
        start += _in_turn(writer, count, spare, new)
        again += [other, new]

    @contextlib.contextmanager
    def steps() -> Iterator[Index]:
        with writer.loop(count) as step:
            node = loop_of(step)
            node.results, node.passed = carried, start
            writer.emit(Op.MAP, [first + step], Fn.CAST, data=True).results = [loop.node.index]
            writer.body += sweep.each_step
            yield step
            writer.emit(Op.JUMP, again, target=node)

    SweepWriter(writer, context, sweep).write(steps)
    return _results(loop.node, sweep.each_step, jump, writer, first, count)


def _results(
    loop: Node, scalars: Sequence[Node], jump: Node, writer: Writer, first: Index, count: Index
) -> Carried:
    """Go through the steps with only their scalar nodes, which get values of their own."""
    if not loop.results:
        return {}
    with writer.loop(count) as step:
        own = loop_of(step)
        own.passed = [x.operand for x in loop.results]
        results: Carried = {x: own.define(x.type).operand for x in loop.results}
        renamed = {**results, loop.index: first + step}
        for original in scalars:
            node = copy.copy(original)
            node.results = []
            replace_in(node, renamed)
            renamed |= {x: node.define(x.type).operand for x in original.results}
            writer.body.append(node)
        writer.emit(Op.JUMP, [replaced(x, renamed) for x in jump.passed], target=own)
    for old, new in zip(loop.results, own.results, strict=True):
        if is_array(new):
            writer.aliases.add(new, [old])
    return results


def _renamed(writer: Writer, operand: Operand) -> Operand:
    """Another name for a scalar or an array."""
    block = writer.emit(Op.BLOCK)
    block.body = [Node(Op.JUMP, [operand], target=block)]
    result = block.define(type_of(operand))
    if is_array(operand):
        writer.aliases.add(result, [operand])
    return result.operand


def _in_turn(writer: Writer, count: Index, one: Value, other: Value) -> Sequence[Value]:
    """Two arrays, swapped if `count` is odd."""
    with writer.loop(writer.integer(np.bitwise_and, count, 1)) as index:
        node = loop_of(index)
        node.passed = [one, other]
        for result in node.define(one.type), node.define(one.type):
            writer.aliases.add(result, [one, other])
        writer.emit(Op.JUMP, node.results[::-1], target=node)
    return node.results
