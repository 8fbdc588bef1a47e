"""Writing a nest as tasks, with partial totals where tasks or lanes would share one.

                                        for task in range(tasks):  # on threads
    for i in range(n):                      for i in share(task): partial[task] += x[i]
        s += x[i]               ->      for task in range(tasks): s += partial[task]

The partial totals are combined in order, so a sum does not depend on which thread ran a task.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from tracejit import tuning
from tracejit.ir.elements import identity
from tracejit.ir.ops import Op
from tracejit.ir.originals import np
from tracejit.ir.poly import Index, product
from tracejit.ir.values import INT, Array, Scalar, Value, is_array
from tracejit.lowering.apply.loops import count_tasks, each_task, with_lanes
from tracejit.lowering.apply.nests import NestWriter
from tracejit.lowering.loop_tree import Level, Nest, contracted_type
from tracejit.lowering.schedule import Tasks, Transform
from tracejit.lowering.statements import Statement


def _flat(array: Value, first: Index, flat: Index) -> list[Index]:
    """The index of an element of a dense array, with all but its first axis numbered as one."""
    inner = array.type.order[-1]
    return [flat if k == inner else first if k == 0 else 0 for k in range(array.type.ndim)]


class TaskWriter(NestWriter):
    """Writes a whole nest, on threads if the schedule says so."""

    def write_nest(self, nest: Nest) -> None:
        top, level = nest.top, self.schedule.outermost(nest)
        self.writer.origin = top.statements[0].origin
        in_memory = any(x.totals_in_memory for x in nest.totals)
        threads = self.schedule.get(Transform.THREADS, level)
        tasks = self._count_tasks(level, threads, in_memory) if threads else 1
        for statement in nest.totals:
            lanes = self._lanes_within(statement, top)
            if threads or lanes > 1:
                self.partials[statement] = self._allocate(statement, tasks, lanes)
        with self._each_task(tasks, level, threads.work) if threads else contextlib.nullcontext():
            self._write_with_totals(nest)
        self.combine_totals(tasks)

    def keep_totals(self, nest: Nest, rows: Index) -> None:
        """Allocate partial totals for `write_rows`, so that no sum depends on how rows are cut."""
        for statement in nest.totals:
            lanes = self._lanes_within(statement, nest.top)
            self.partials[statement] = self._allocate(statement, rows, lanes)

    def write_rows(
        self, nest: Nest, level: Level, first: Index, count: Index, offset: Index
    ) -> None:
        """Write a nest for only some iterations of a level. Row 0 has its totals at `offset`."""
        if level.depth or not nest.totals:
            self.part = level, first, count
            self.write([nest.top])
            return
        with self.writer.loop(count) as row:
            self.task, self.part = offset + first + row, (level, first + row, 1)
            self._write_with_totals(nest)

    def _write_with_totals(self, nest: Nest) -> None:
        for statement in self.partials:
            if statement.totals_in_memory:
                self._clear(statement)
        begins = [step for step in nest.around if step.part == "begin"]
        self.write([*begins, nest.top, *(step for step in nest.around if step not in begins)])

    def combine_totals(self, tasks: Index, first: Index = 0) -> None:
        for statement, partials in self.partials.items():
            self.writer.origin = statement.origin
            combine = self._combine_arrays if statement.totals_in_memory else self._combine
            combine(statement, partials, first, tasks)

    def _count_tasks(self, level: Level, tasks: Tasks, has_array_totals: bool) -> Index:
        writer, limit = self.writer, self.schedule.trip_count(level)
        if has_array_totals:
            few, many = (writer.integer(np.floor_divide, limit, n) for n in tuning.ROWS_FOR_TOTALS)
            few = writer.integer(np.minimum, few, tuning.FEW_TASKS)
            limit = writer.integer(np.maximum, few, many)
        return count_tasks(writer, tasks.work, tasks.grain, limit)

    @contextlib.contextmanager
    def _each_task(self, tasks: Index, level: Level, work: Index) -> Iterator[None]:
        trip_count, step = self.schedule.trip_count(level), self.schedule.lanes(level)
        with each_task(self.writer, tasks, trip_count, step, work) as (self.task, start, count):
            self.part = level, start, count
            yield

    def _lanes_within(self, statement: Statement, level: Level) -> int:
        """The lanes of the loop that both vectorises a statement and adds into its totals."""
        for depth in range(statement.accumulates_from):
            if self.schedule.has(Transform.VECTORISE, level):
                return self.schedule.lanes(level) if depth in statement.reduced else 1
            level = next((x for x in level.inner if statement in x.statements), level)
        return 1

    def _allocate(self, statement: Statement, tasks: Index, lanes: int) -> list[Value]:
        dtype = statement.origin.array.type.dtype
        if not statement.totals_in_memory:
            dtypes = [INT.dtype, dtype] if statement.position is not None else [dtype]
            return [self.writer.allocate(Array.dense(each, [tasks])) for each in dtypes]
        kind = statement.target.type
        inner = contracted_type(kind, range(kind.ndim), lanes)
        order = [0, *(axis + 1 for axis in inner.order)]
        return [self.writer.allocate(Array.dense(dtype, [tasks, *inner.shape], order))]

    def _clear(self, statement: Statement) -> None:
        (partial,), writer = self.partials[statement], self.writer
        size, start = product(partial.type.shape[1:]), identity(statement.fn, partial.type.dtype)
        with writer.loop(size, **with_lanes(tuning.COPY_LANES)) as flat:
            writer.store(partial, _flat(partial, self.task, flat), start)

    def _combine(
        self, statement: Statement, partials: list[Value], first: Index, tasks: Index
    ) -> None:
        writer, accumulator = self.writer, self.begin(statement)
        with writer.loop(tasks) as task:
            values = [writer.load(partial, [first + task]) for partial in reversed(partials)]
            writer.emit(Op.ACCUMULATE, [accumulator, *values], statement.fn)
        node = self.total(statement, accumulator)
        if is_array(statement.target):
            writer.store(statement.target, [0] * statement.target.type.ndim, node.result)
        else:
            node.results[0] = statement.target

    def _combine_arrays(
        self, statement: Statement, partials: list[Value], first: Index, tasks: Index
    ) -> None:
        writer, target, (partial,) = self.writer, statement.target, partials
        kind = target.type
        lanes = partial.type.shape[-1] if partial.type.ndim > kind.ndim + 1 else 1
        attrs = with_lanes(tuning.COPY_LANES if lanes == 1 else 1)
        with writer.loop(tasks) as task, writer.loop(kind.size, **attrs) as flat:
            index = [flat if axis == kind.order[-1] else 0 for axis in range(kind.ndim)]
            if lanes == 1:
                value = writer.load(partial, _flat(partial, first + task, flat))
            else:
                accumulator = self.begin(statement)
                with writer.loop(lanes) as lane:
                    item = writer.load(partial, _flat(partial, first + task, flat * lanes + lane))
                    writer.emit(Op.ACCUMULATE, [accumulator, item], statement.fn)
                value = self.total(statement, accumulator).result
            old = writer.load(target, index)
            writer.store(target, index, writer.map(statement.fn, Scalar(kind.dtype), old, value))
