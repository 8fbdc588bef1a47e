"""Writing a loop that is tiled over time. See `../tiles.py`.

Besides its own results, the loop carries how many steps of the tile are left, how many are done,
and the arrays that the tile has made. Each wavefront goes through the tile's steps by itself. It
repeats their scalar work, and passes the arrays round as the loop does.
"""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tracejit.ir.nodes import Node, walk
from tracejit.ir.ops import Fn, Op
from tracejit.ir.originals import np
from tracejit.ir.poly import Index, Poly
from tracejit.ir.substitution import replace_in, replaced
from tracejit.ir.values import BOOL, INT, Array, Operand, Value, index_in, is_array, type_of
from tracejit.lowering.apply.last_values import loop_of
from tracejit.lowering.apply.nests import Context
from tracejit.lowering.apply.sweeps import SweepWriter, runs_before
from tracejit.lowering.build import as_safepoint
from tracejit.lowering.loop_tree import Item, Region
from tracejit.lowering.tiles import Tile, Turn
from tracejit.passes.writer import Writer


class TileWriter:
    """`write_items` writes the items that the tile leaves as they are."""

    def __init__(
        self, loop: Region, tile: Tile, writer: Writer, context: Context,
        write_items: Callable[[Sequence[Item]], list[Node]],
    ) -> None:  # fmt: skip
        self._loop, self._poll, self._tile = loop.node, loop.poll, tile
        self._writer, self._context, self._write_items = writer, context, write_items

    def write(self) -> None:
        loop, tile, writer = self._loop, self._tile, self._writer
        #: Each total of the stages, for all the steps of a tile.
        self._totals = {
            total: writer.allocate(Array.dense(total.type.dtype, [tile.sweep.steps]))
            for stage in tile.sweep.stages
            for total in stage.totals
        }
        # An array that lasts for further steps takes turns with as many others.
        rings = {x: [x, *(self._name(x) for _ in range(n))] for x, n in tile.lasting.items()}
        arrays = [x for ring in rings.values() for x in ring]
        left, done, *held = (Value(INT, loop), Value(INT, loop), *map(self._name, arrays))
        unstarted: list[Any] = [0, 0, *(None for _ in arrays)]
        loop.results, loop.passed = [*loop.results, left, done, *held], [*loop.passed, *unstarted]
        loop.tile_poll = self._poll
        writer.body.append(loop)
        with writer.inside(loop):
            is_under_way = writer.map(np.greater, BOOL, left.operand, 0)
            if self._poll is not None:
                with self._block([]) as block:
                    self._leave_if(is_under_way, block, [])
                    writer.body += [self._poll, Node(Op.JUMP, target=block)]
            self._move_allocations()
            writer.body += self._write_items(tile.head)
            steps, position = Value(INT, loop), Value(INT, loop)
            with self._block([steps, position, *arrays]) as block:
                self._leave_if(is_under_way, block, [left.operand, done.operand, *held])
                count, first = self._start_tile(rings)
                writer.emit(Op.JUMP, [count, 0, *first], target=block)
            for total, kept in self._totals.items():
                writer.emit(Op.LOAD, [kept, position.operand]).results = [total]
            writer.body += self._write_items(tile.tail)
        onward = [Poly.of(steps) - 1, Poly.of(position) + 1, *_turned(rings)]
        for jump in (x for x in walk(loop.body) if x.target is loop.original):
            jump.passed = [*jump.passed, *(onward if jump is tile.jump else unstarted)]

    def _move_allocations(self) -> None:
        """Have each allocation that now comes before the stages exit to the safepoint there."""
        safepoint = None
        for item in (self._poll, *self._tile.head, *self._tile.sweep.before):
            if isinstance(item, Region):
                safepoint = None
            elif isinstance(item, Node) and item.op is Op.ALLOC:
                item.safepoint = safepoint
            elif isinstance(item, Node) and item.op.takes_interrupts:
                safepoint = as_safepoint(item) or safepoint
        self._writer.safepoint = safepoint

    def _start_tile(self, rings: dict[Value, list[Value]]) -> tuple[Index, list[Value]]:
        """Run a tile. Gives its steps, and the rings as they are in the first."""
        tile, writer, count = self._tile, self._writer, self._count_steps()
        first = []
        for node in runs_before(tile.sweep):
            assert isinstance(node, Node)
            if node.result in rings:
                first += self._allocate_ring(node, len(rings[node.result]))
            else:
                writer.body.append(node)
        self._write_sweep(rings, first, count)
        return count, first

    def _count_steps(self) -> Index:
        """Go through the steps with only their scalars, as far as they keep to the usual path."""
        loop, tile, writer = self._loop, self._tile, self._writer
        most: Index = tile.sweep.steps
        if loop.trip_count is not None:
            most = writer.integer(np.minimum, most, loop.trip_count - Poly.of(loop.index))
        if not any(isinstance(x, Turn) for x in (*tile.before, *tile.after)):
            return most
        scalars = [x for x in tile.passed if not is_array(x)]
        with self._block([count := Value(INT, loop)]) as block:
            with writer.loop(most) as step:
                own = loop_of(step)
                own.passed = [x.operand for x in scalars]
                renamed: dict[Value, Operand] = {x: own.define(x.type).operand for x in scalars}
                if loop.index:
                    renamed[loop.index] = Poly.of(loop.index) + step
                for part, is_done in (tile.before, 0), (tile.after, 1):
                    for item in part:
                        if isinstance(item, Node):
                            writer.body.append(_copy(item, renamed))
                            continue
                        test = np.logical_not if item.usually else Fn.CAST
                        leaves = writer.map(test, BOOL, replaced(item.condition, renamed))
                        # The loop itself has brought the first step as far as its stages.
                        has_steps = writer.map(np.greater, BOOL, step + is_done, 0)
                        leaves = writer.map(np.logical_and, BOOL, leaves, has_steps)
                        self._leave_if(leaves, block, [step + is_done])
                writer.emit(
                    Op.JUMP, [replaced(tile.passed[x], renamed) for x in scalars], target=own
                )
            writer.emit(Op.JUMP, [most], target=block)
        return Poly.of(count)

    def _allocate_ring(self, allocation: Node, size: int) -> list[Value]:
        """The arrays that the steps take in turn. Python may come to see any of them."""
        writer, array = self._writer, allocation.result
        with writer.loop(size) as index:
            making = loop_of(index)
            making.results = ring = [self._name(array) for _ in range(size)]
            making.passed = [None for _ in ring]  # type: ignore[misc]
            writer.body += [allocation, Node(Op.JUMP, [*ring[1:], array], target=making)]
        return ring

    def _write_sweep(
        self, rings: dict[Value, list[Value]], first: list[Value], count: Index
    ) -> None:
        """In a task, the steps have the names that the stages know. So they start from copies."""
        loop, tile, writer = self._loop, self._tile, self._writer
        carried = [*tile.passed, *(x for ring in rings.values() for x in ring)]
        start = [self._copy_of(x.operand) for x in (*tile.passed, *first)]
        index = self._copy_of(loop.index.operand) if loop.index else None

        @contextlib.contextmanager
        def steps() -> Iterator[Index]:
            with writer.loop(count) as step:
                own = loop_of(step)
                own.results, own.passed = carried, start
                if index is not None:
                    writer.emit(Op.MAP, [index_in(index) + step], Fn.CAST, data=True).results = [
                        loop.index
                    ]
                writer.body += (copy.copy(x) for x in tile.before if isinstance(x, Node))
                yield step
                is_last = writer.map(np.equal, BOOL, step + 1, count)
                self._leave_if(is_last, own, [x.operand for x in carried])
                writer.body += (copy.copy(x) for x in tile.after if isinstance(x, Node))
                writer.emit(Op.JUMP, [*tile.passed.values(), *_turned(rings)], target=own)

        sweep = SweepWriter(writer, self._context, tile.sweep)
        sweep.write(steps)
        if self._totals:
            with writer.loop(count) as step:
                sweep.combine_totals(step)
                for total, kept in self._totals.items():
                    writer.store(kept, [step], total.operand)

    def _name(self, array: Value) -> Value:
        """A value for a region's result that is passed this array."""
        name = Value(array.type, self._loop)
        self._writer.aliases.add(name, [array])
        return name

    def _copy_of(self, operand: Operand) -> Operand:
        result = self._name(operand) if is_array(operand) else Value(type_of(operand), self._loop)
        with self._block([result]) as block:
            self._writer.emit(Op.JUMP, [operand], target=block)
        return result.operand

    def _leave_if(self, condition: Operand, region: Node, passed: Sequence[Operand]) -> None:
        self._writer.emit(Op.IF, [condition]).body = [Node(Op.JUMP, passed, target=region)]

    @contextlib.contextmanager
    def _block(self, results: list[Value]) -> Iterator[Node]:
        block = self._writer.emit(Op.BLOCK)
        block.results = results
        with self._writer.inside(block):
            yield block


def _turned(rings: dict[Value, list[Value]]) -> list[Value]:
    return [x for ring in rings.values() for x in (*ring[1:], ring[0])]


def _copy(original: Node, renamed: dict[Value, Operand]) -> Node:
    """A scalar node with results of its own, which are added to `renamed`."""
    node = copy.copy(original)
    node.results = []
    replace_in(node, renamed)
    renamed |= {x: node.define(x.type).operand for x in original.results}
    return node
