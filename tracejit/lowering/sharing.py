"""Sharing a nest out among threads, and combining their totals."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from tracejit.analysis.costs import SHORT_LOOP
from tracejit.ir.nodes import Node, Op
from tracejit.ir.originals import np
from tracejit.ir.poly import Index, Poly, product
from tracejit.ir.python.expressions import estimate
from tracejit.ir.values import INT, Array, Scalar, Value, is_array
from tracejit.lowering.fusion import Level, Step
from tracejit.lowering.locality import Footprint
from tracejit.lowering.nests import Nest
from tracejit.lowering.shaping import (
    Shape,
    columns_of,
    inner_levels,
    outermost_loop,
    private_type,
    work_of,
)
from tracejit.lowering.statements import Statement
from tracejit.passes.writer import GRAIN, identity

#: Totals of its own cost a task two passes over them, so it takes at least this many rows:
#: the first number for up to eight tasks, and the second for more.
_ROWS_FOR_TOTALS = 32, 128
_FLAT_LANES = 8


def _flat(array: Value, first: Index, flat: Index) -> list[Index]:
    """The index of an element of a dense array, with all but its first axis numbered as one."""
    inner = array.type.order[-1]
    return [flat if k == inner else first if k == 0 else 0 for k in range(array.type.ndim)]


def _footprint(top: Level, shape: Shape, counter: Node | None) -> Footprint:
    depth = outermost_loop(top, shape)[1]
    steps = list(top.steps())
    return Footprint(
        estimate(work_of(top)),
        counter,
        written=[x.array for step in steps for x in step.writes if is_array(x.array)],
        columns=[] if depth or inner_levels(top) else columns_of(top, shape),
    )


class SharedNest(Nest):
    def write(self, top: Level, around: Sequence[Step], depth: int) -> None:
        """Write a nest, with the steps that begin and finish its scalar totals.

        `depth` counts the user's loops around it.
        """
        writer, writer.origin = self.writer, top.statements[0].origin
        outermost, work = outermost_loop(top, self.shape)[0], work_of(top)
        # Unless calls would be too many, allow for a later call's arrays being larger.
        may_grow = depth == 0 or (
            depth == 1 and estimate(self.shape.extents[outermost]) >= SHORT_LOOP
        )
        is_small = estimate(work) < GRAIN and (isinstance(work, int) or not may_grow)
        in_order = any(0 in statement.ordered for statement in top.statements)
        threaded = not (is_small or in_order or outermost in self.shape.unrolled)
        spread = {
            s: self._lanes_within(s, top) for s in top.statements if s.is_spread and 0 in s.reduced
        }
        begins = [step for step in around if step.part == "begin"]
        tasks: Index = 1
        if threaded:
            limit = self.shape.extents[outermost]
            if spread:
                few, many = (writer.map(np.floor_divide, INT, limit, n) for n in _ROWS_FOR_TOTALS)
                limit = writer.map(np.maximum, INT, writer.map(np.minimum, INT, few, 8), many)
            tasks = writer.task_count(work, limit)
        for statement in [*spread, *(step.statement for step in begins)]:
            if threaded or spread.get(statement, 1) > 1:
                self.partials[statement] = self._allocate(
                    statement, tasks, spread.get(statement, 1)
                )
        start = len(writer.body)
        with self._each_task(tasks, outermost) if threaded else contextlib.nullcontext():
            for statement in spread:
                if statement in self.partials:
                    self._clear(statement)
            self.write_items([*begins, top, *(step for step in around if step not in begins)])
        for loop in [node for node in writer.body[start:] if node.op is Op.LOOP][:1]:
            counter = tasks.atom.node if isinstance(tasks, Poly) and tasks.atom else None
            loop.attrs["footprint"] = _footprint(top, self.shape, counter)
        for statement, partials in self.partials.items():
            writer.origin = statement.origin
            combine = self._combine_spread if statement.is_spread else self._combine
            combine(statement, partials, tasks)

    @contextlib.contextmanager
    def _each_task(self, tasks: Index, level: Level) -> Iterator[None]:
        extent, step = self.shape.extents[level], self.shape.lanes.get(level, 1)
        with self.writer.each_task(tasks, extent, step) as (self.task, start, count):
            self.part = level, start, count
            yield

    def _lanes_within(self, statement: Statement, level: Level) -> int:
        """The lanes of the loop that both vectorises a statement and adds into its totals."""
        for depth in range(statement.accumulates_from):
            if level in self.shape.lanes:
                return self.shape.lanes[level] if depth in statement.reduced else 1
            level = next((x for x in inner_levels(level) if statement in x.statements), level)
        return 1

    def _allocate(self, statement: Statement, tasks: Index, lanes: int) -> list[Value]:
        dtype = statement.origin.inputs[0].type.dtype
        if not statement.is_spread:
            dtypes = [INT.dtype, dtype] if statement.position is not None else [dtype]
            return [self.writer.allocate(Array.dense(each, [tasks])) for each in dtypes]
        kind = statement.target.type
        inner = private_type(kind, range(kind.ndim), lanes)
        order = [0, *(axis + 1 for axis in inner.order)]
        return [self.writer.allocate(Array.dense(dtype, [tasks, *inner.shape], order))]

    def _flat_loop(
        self, count: Index, vectorised: bool = True
    ) -> contextlib.AbstractContextManager[Poly]:
        attrs: dict[str, Any] = {"lanes": _FLAT_LANES, "lane": Value(INT)} if vectorised else {}
        return self.writer.loop(count, **attrs)

    def _clear(self, statement: Statement) -> None:
        (partial,) = self.partials[statement]
        with self._flat_loop(product(partial.type.shape[1:])) as flat:
            start = identity(statement.fn, partial.type.dtype)
            self.writer.store(partial, _flat(partial, self.task, flat), start)

    def _combine(self, statement: Statement, partials: list[Value], tasks: Index) -> None:
        writer, accumulator = self.writer, self.begin(statement)
        with writer.loop(tasks) as task:
            values = [writer.load(partial, [task]) for partial in reversed(partials)]
            writer.emit(Op.ACCUMULATE, [accumulator, *values], statement.fn)
        node = self.total(statement, accumulator)
        if is_array(statement.target):
            writer.store(statement.target, [0] * statement.target.type.ndim, node.result)
        else:
            node.results[0] = statement.target

    def _combine_spread(self, statement: Statement, partials: list[Value], tasks: Index) -> None:
        writer, target, (partial,) = self.writer, statement.target, partials
        kind = target.type
        lanes = partial.type.shape[-1] if partial.type.ndim > kind.ndim + 1 else 1
        with writer.loop(tasks) as task, self._flat_loop(kind.size, lanes == 1) as flat:
            index = [flat if axis == kind.order[-1] else 0 for axis in range(kind.ndim)]
            if lanes == 1:
                value = writer.load(partial, _flat(partial, task, flat))
            else:
                accumulator = self.begin(statement)
                with writer.loop(lanes) as lane:
                    item = writer.load(partial, _flat(partial, task, flat * lanes + lane))
                    writer.emit(Op.ACCUMULATE, [accumulator, item], statement.fn)
                value = self.total(statement, accumulator).result
            old = writer.load(target, index)
            writer.store(target, index, writer.map(statement.fn, Scalar(kind.dtype), old, value))
