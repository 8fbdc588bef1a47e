"""Writing a sweep. One piece of code serves the bands, the seams and the edge.

for phase in range(2):                      # the bands, then the seams
    for task in range(tasks):               # on threads
        for front in range(fronts):         # a seam has only one
            for step in range(steps):
                for row in this stage's rows: ...
                for row in the next stage's rows: ...
"""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Callable, Iterator
from typing import NamedTuple

from tracejit import tuning
from tracejit.ir.nodes import Node
from tracejit.ir.ops import Op
from tracejit.ir.originals import np
from tracejit.ir.poly import Index
from tracejit.lowering.apply.bands import Bands, choose, largest, least
from tracejit.lowering.apply.nests import Context, NestWriter
from tracejit.lowering.apply.totals import TaskWriter
from tracejit.lowering.loop_tree import Item, Nest, Step, accesses_in
from tracejit.lowering.sweeps import Stage, Sweep
from tracejit.passes.writer import Writer

#: Beyond every position, with room to add insets.
_FAR = 2**60

#: Gives the number of a step within its tile, inside a loop over those.
_Steps = Callable[[], contextlib.AbstractContextManager[Index]]


class _Limits(NamedTuple):
    """A stage with insets `s` and `e` runs from `max(low + s, back - e)`, up to the least of
    `high + s` and `front - e`. In the edge it runs twice: at the first rows, and at the last."""

    low: Index
    back: Index
    high: Index
    front: Index
    #: 2 in an edge with bands between its two parts, and otherwise 1.
    parts: Index
    #: Where the last band ends.
    end: Index
    is_edge: Index


def runs_before(sweep: Sweep) -> list[Item]:
    """What to write ahead of a sweep. It allocates its rolling buffers itself."""
    return [
        item
        for item in sweep.before
        if not (isinstance(item, Node) and item.op is Op.ALLOC and item.result in sweep.rolling)
    ]


class SweepWriter:
    def __init__(self, writer: Writer, context: Context, sweep: Sweep) -> None:
        self._writer, self._sweep = writer, sweep
        assert sweep.main.level is not None
        writer.origin = sweep.main.level.statements[0].origin
        self._bands = Bands(writer, sweep)
        # The rolling buffers exit where the arrays that they stand for would have.
        points = (x.safepoint for x in sweep.before if isinstance(x, Node))
        writer.safepoint = writer.safepoint or next(filter(None, points), None)
        self._context = context._replace(rolling=self._bands.fold())
        writer.safepoint = None
        self._nests = {
            stage: TaskWriter(writer, self._context, nest.private)
            for stage in sweep.stages
            if isinstance(nest := stage.items[0], Nest)
        }

    def write(self, steps: _Steps = lambda: contextlib.nullcontext(0)) -> None:
        writer, bands = self._writer, self._bands
        for stage in (x for x in self._nests if x.totals):
            self._nests[stage].keep_totals(_nest_of(stage), stage.count * self._sweep.steps)
        with (
            writer.loop(2) as phase,
            writer.loop(bands.tasks, threads=True, work=bands.work) as task,
            self._each_front(phase, task) as limits,
            steps() as step,
        ):
            for stage in self._sweep.stages:
                self._stage(stage, limits, step)

    def combine_totals(self, step: Index = 0) -> None:
        """Compute the totals of one step from those of its rows."""
        for stage, nest in self._nests.items():
            nest.combine_totals(stage.count, step * stage.count)

    @contextlib.contextmanager
    def _each_front(self, phase: Index, task: Index) -> Iterator[_Limits]:
        writer, bands, stride = self._writer, self._bands, self._sweep.stride

        def in_band(band: Index, seam: Index) -> Index:
            return choose(writer, phase, 1, band, seam)

        start, has_bands = bands.start + task * bands.height, least(writer, bands.count, 1)
        is_edge = in_band(0, 1 - least(writer, task, 1))
        fronts = writer.integer(np.floor_divide, bands.height + stride - 1, stride)
        low, high = in_band(start, -_FAR), in_band(_FAR, choose(writer, 0, has_bands, start, _FAR))
        end, behind = (
            bands.start + bands.count * bands.height,
            choose(writer, 0, task, start, -_FAR),
        )
        with writer.loop(in_band(fronts * has_bands, 1)) as number:
            back = start + number * stride
            front = in_band(least(writer, back + stride, start + bands.height), _FAR)
            parts = 1 + is_edge * has_bands
            yield _Limits(low, in_band(back, behind), high, front, parts, end, is_edge)

    def _stage(self, stage: Stage, limits: _Limits, step: Index) -> None:
        writer, skew = self._writer, self._bands.skew
        if stage.start is None:
            with writer.loop(limits.is_edge):
                self._whole(stage)
            return
        before, after = (x + step * y for x, y in zip(skew.insets[stage], skew.step, strict=True))
        with writer.loop(limits.parts) as part:
            back = choose(writer, part, 1, limits.back, limits.end)
            high = choose(writer, part, 1, limits.high, _FAR)
            first = writer.integer(np.maximum, limits.low + before, back - after)
            stop = least(writer, high + before, limits.front - after)
            first = largest(writer, [self._iteration(stage, first), 0])
            count = least(writer, self._iteration(stage, stop), stage.count) - first
            with writer.loop(choose(writer, 0, count, 1, 0)):
                if stage.level is None:
                    self._whole(stage)
                else:
                    with self._apart(stage):
                        nest, level, offset = _nest_of(stage), stage.level, step * stage.count
                        self._nests[stage].write_rows(nest, level, first, count, offset)

    def _apart(self, stage: Stage) -> contextlib.AbstractContextManager[object]:
        """Make a long stage of a long sweep a task of its own, which LLVM compiles by itself."""
        costs = {x: sum(y.cost for y in _nest_of(x).top.statements) for x in self._nests}
        is_long = sum(costs.values()) >= tuning.LONG_SWEEP and costs[stage] >= tuning.LONG_STAGE
        return self._writer.loop(1, threads=True) if is_long else contextlib.nullcontext()

    def _iteration(self, stage: Stage, position: Index) -> Index:
        """The first iteration at or after a position."""
        assert stage.start is not None
        offset = position - stage.start
        if stage.pace == 1:
            return offset
        return self._writer.integer(np.floor_divide, offset + stage.pace - 1, stage.pace)

    def _whole(self, stage: Stage) -> None:
        for item in stage.items:
            if isinstance(item, Node):
                self._writer.body.append(self._in_its_slot(item))
            else:
                # A writer of its own knows of no load that the nodes in between have outdated.
                writer = Writer(self._writer.body, self._writer.aliases)
                private = item.private if isinstance(item, Nest) else {}
                assert isinstance(item, Nest | Step)
                steps = [item.top if isinstance(item, Nest) else item]
                NestWriter(writer, self._context, private).write(steps)

    def _in_its_slot(self, node: Node) -> Node:
        if not accesses_in(node) or (rolling := self._context.rolling.get(node.array)) is None:
            return node
        moved, index = copy.copy(node), node.indices
        index[rolling.axis] = rolling.slot(self._writer, index[rolling.axis])
        moved.array, moved.indices = rolling.buffer, index
        return moved


def _nest_of(stage: Stage) -> Nest:
    (nest,) = stage.items
    assert isinstance(nest, Nest)
    return nest
