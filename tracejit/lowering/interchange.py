"""Moving a user's loop inside the nest that is its body.

A loop such as `for j in ...: a[:, j] = f(a[:, j - 1])` is sequential, but each row is
independent of the others. Taking a block of rows through the whole loop keeps the block
in cache, and threads then need not meet after each iteration.
"""

from __future__ import annotations

import itertools

from tracejit.analysis.alias import Access, Aliases, in_step
from tracejit.ir.nodes import Node, Op, defined_in
from tracejit.ir.originals import np
from tracejit.ir.poly import Index, atoms, product
from tracejit.ir.python.expressions import estimate
from tracejit.ir.values import INT, LEVELS, is_array
from tracejit.lowering.fusion import Level
from tracejit.lowering.materialise import Plan
from tracejit.lowering.nests import Nest
from tracejit.lowering.shaping import Shape, outermost_loop, strided_accesses, work_of
from tracejit.passes.writer import GRAIN, Writer

#: The elements in a block, where they are contiguous.
_BLOCK = 1024
#: Where each lane has a row to itself, more rows than this would evict one another.
_ROWS = 8


def can_sweep(loop: Node, top: Level, shape: Shape, aliases: Aliases) -> bool:
    """Whether each iteration of the outermost loop of `top` keeps to its own elements."""
    outermost, depth = outermost_loop(top, shape)
    varying = defined_in([loop])
    extent = shape.extents[outermost]
    if outermost in shape.unrolled or not varying.isdisjoint(atoms(extent)):
        return False
    if any(min(s.reduced | s.ordered, default=depth + 1) <= depth for s in top.statements):
        return False
    if estimate(extent) < 2 * _block(top, shape) or estimate(loop.inputs[0]) < 2:
        return False
    steps = list(top.steps())
    writes = [x for step in steps for x in step.writes if x.array not in shape.private]
    others = [x for step in steps for x in (*step.reads, *step.writes) if is_array(x.array)]
    # A scalar that the loop loads is read by every row.
    others += [Access(node.inputs[0], None) for node in loop.body if node.op is Op.LOAD]
    return all(
        in_step(write, other, LEVELS[k], varying.union(LEVELS[k + 1 :]))
        for write, other, k in itertools.product(writes, others, range(depth + 1))
        if aliases.may_alias(write.array, other.array)
    )


def _block(top: Level, shape: Shape) -> int:
    outermost, depth = outermost_loop(top, shape)
    if outermost in shape.lanes and strided_accesses(outermost, depth, shape):
        return _ROWS
    each = max(estimate(product(s.extents[depth + 1 :])) for s in top.statements)
    step = shape.lanes.get(outermost, 1)
    return max(_BLOCK // each // step, 1) * step


def write_sweep(
    writer: Writer, loop: Node, top: Level, shape: Shape, plan: Plan, repeated: bool
) -> None:
    """`loop` is the lowered loop, or a block of it. Its body so far holds the scalar nodes."""
    outermost, _ = outermost_loop(top, shape)
    extent, block, writer.origin = shape.extents[outermost], _block(top, shape), loop
    if outermost in shape.lanes:
        shape.lanes[outermost] = min(shape.lanes[outermost], block)

    def write_blocks(start: Index, count: Index) -> None:
        with writer.loop(writer.map(np.floor_divide, INT, count + block - 1, block)) as number:
            size = writer.map(np.minimum, INT, count - number * block, block)
            writer.body.append(loop)
            nest = Nest(Writer(loop.body, writer.aliases), plan, shape)
            nest.part = outermost, start + number * block, size
            nest.write_items([top])

    each = min(estimate(work_of(top)) // estimate(extent) + 1, GRAIN)
    if repeated and each * estimate(extent) * estimate(loop.inputs[0]) < 2 * GRAIN:
        write_blocks(0, extent)
        return
    trips = writer.map(np.minimum, INT, writer.map(np.maximum, INT, loop.inputs[0], 0), 2**16)
    work = writer.map(np.minimum, INT, extent, 2**24) * trips * each
    tasks = writer.task_count(work, writer.map(np.floor_divide, INT, extent, block))
    with writer.each_task(tasks, extent, block) as (_, start, count):
        write_blocks(start, count)
