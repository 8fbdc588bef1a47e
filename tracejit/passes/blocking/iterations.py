"""Computing a loop's reductions for a block of iterations, so that large arrays are read once.

    for i in range(n):                      for i in range(n):
        y[i] = x[bins == i].sum()   ->          if i % 32 == 0: try to fill ahead[:32]
                                                if that failed: ahead[i % 32] = x[bins == i].sum()
                                                y[i] = ahead[i % 32]

The reductions must be foreseen (`foresight.py`). They are computed in a *speculative* block, which
changes nothing that the program can see, and which fails if anything is out of bounds, raises a
floating-point flag or might overlap. Each iteration then does its own work, and warns or exits as
it always would. The loop's poll watches the inputs that are read ahead.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol

from tracejit import tuning
from tracejit.analysis.alias import Aliases
from tracejit.analysis.costs import likely_trips
from tracejit.ir.nodes import Node, escaping, poll_of, walk
from tracejit.ir.ops import Fn, Op
from tracejit.ir.originals import np
from tracejit.ir.poly import Index, Poly
from tracejit.ir.python.expressions import estimate
from tracejit.ir.values import BOOL, Array, Value, index_in, is_array
from tracejit.passes.blocking.foresight import Foresight, own_nodes
from tracejit.passes.blocking.products import find_products
from tracejit.passes.blocking.totals import find_totals
from tracejit.passes.blocking.writing import ArrayWriter, is_under_try
from tracejit.passes.polls import note_read_ahead


class Batch(Protocol):
    """Some reductions that are computed ahead together."""

    nodes: list[Node]
    #: All that they are computed from.
    sources: list[Value]

    def prepare(self, writer: ArrayWriter) -> Index:
        """Write what comes before the loop. Returns the iterations in a block."""

    def fill(self, writer: ArrayWriter, block: Node, first: Index, count: Index) -> None:
        """Write the body of the speculative block, for so many iterations."""

    def place(self, writer: ArrayWriter, node: Node, slot: Index) -> tuple[Value, list[Index]]:
        """Where a node's result is kept: as an element, or as a whole view with no index."""


def block_iterations(kernel: Node, is_supported: Callable[[Node], bool]) -> None:
    regions = [kernel.body, *(x.body for x in walk(kernel.body))]
    loops = [(x, region) for region in regions for x in region if _may_gain(x)]
    if not loops or is_under_try(kernel.body):
        return
    aliases = Aliases(kernel.body, inputs_overlap=False)
    for loop, region in loops:
        batches: list[Batch] = [*find_products(Foresight(loop, aliases), is_supported)]
        batches += find_totals(Foresight(loop, aliases))
        for batch in batches:
            _rewrite(loop, region, batch, aliases)


def _may_gain(loop: Node) -> bool:
    """A loop that may end early could waste most of a block."""
    return (
        loop.op is Op.LOOP
        and loop.trip_count is not None
        and likely_trips(loop) >= tuning.MIN_BLOCKED_TRIPS
        and any(x.op in (Op.REDUCE, Op.ROUTINE) and _is_large(x) for x in loop.body)
        and not escaping(loop)
    )


def _is_large(node: Node) -> bool:
    arrays = [x.node.array if x.node.op is Op.VIEW else x for x in node.inputs if is_array(x)]
    return any(estimate(x.type.size) >= tuning.MIN_BLOCKED_ELEMENTS for x in arrays)


def _rewrite(loop: Node, region: list[Node], batch: Batch, aliases: Aliases) -> None:
    made = {x for node in walk(loop.body) for x in node.results}
    read = [x for x in batch.sources if is_array(x) and x not in made]
    note_read_ahead(poll_of(loop), loop, read, aliases)

    writer = ArrayWriter([], aliases)
    writer.origin = batch.nodes[0]
    is_filled, size = writer.allocate(Array.dense(BOOL.dtype, [1])), batch.prepare(writer)
    _insert(region, region.index(loop), writer)

    index = Poly.of(loop.index)
    slot = writer.integer(np.remainder, index, size)
    with writer.unless(writer.map(np.not_equal, BOOL, slot, 0)):
        left = index_in(loop.trip_count) - index
        count = writer.size(np.minimum, left, size, likely=min(estimate(size), likely_trips(loop)))
        with writer.inside(block := writer.emit(Op.BLOCK, speculative=True)):
            batch.fill(writer, block, index, count)
            writer.emit(Op.JUMP, [True], target=block)
        writer.store(is_filled, [0], block.define(BOOL))
    _insert(loop.body, int(poll_of(loop) is not None), writer)

    for node, body in [pair for pair in own_nodes(loop.body) if pair[0] in batch.nodes]:
        writer = ArrayWriter([], aliases)
        writer.origin = node
        kept, position = batch.place(writer, node, slot)
        with writer.unless(writer.load(is_filled, [0])):
            own = writer.like(node, node.inputs, node.result.type)
            own.node.attrs |= {"seldom": True} if node.op is Op.REDUCE else {}
            writer.emit(Op.STORE if position else Op.ASSIGN, [kept, own, *position])
        _insert(body, body.index(node), writer)
        node.op, node.fn = (Op.LOAD, None) if position else (Op.MAP, Fn.CAST)
        node.inputs, node.attrs = [kept, *position], {}


def _insert(region: list[Node], position: int, writer: ArrayWriter) -> None:
    region[position:position] = writer.body
    writer.body = []
