"""Writing a fused nest out as loops over scalar nodes."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tracejit.ir.expressions import estimate
from tracejit.ir.nodes import Node, Op
from tracejit.ir.poly import Index, Poly, product, substitute
from tracejit.ir.values import (
    INT,
    Array,
    DType,
    Object,
    Operand,
    Scalar,
    Value,
    integer_range,
    is_array,
    key_of,
)
from tracejit.passes.aliasing import Aliases
from tracejit.passes.fusion import Item, Level, Plain, Step
from tracejit.passes.shaping import Shape, inner_levels, private_type, work_of
from tracejit.passes.statements import LEVELS, Elements, Indices, Statement

#: The least work, as `work_of` counts it, that is worth handing to a thread: some 3 µs.
GRAIN = 100_000
MAX_TASKS = 64


def identity(fn: Any, dtype: DType) -> Any:
    """The value that a reduction starts from."""
    if fn in (np.fmin, np.fmax) and dtype.kind == "f":
        return dtype.type(np.nan)
    if getattr(fn, "identity", None) is not None:
        return np.array(fn.identity).astype(dtype)[()]
    low, high = (-np.inf, np.inf) if dtype.kind == "f" else integer_range(dtype)
    return dtype.type(high if fn in (np.minimum, np.fmin, "argmin") else low)


class Writer:
    """Appends scalar nodes and loops to a body."""

    def __init__(self, body: list[Node], aliases: Aliases) -> None:
        self.body, self.aliases = body, aliases
        self.origin: Node = NotImplemented
        self._known: dict[Any, Operand] = {}

    def emit(self, op: Op, inputs: Sequence[Operand] = (), fn: Any = None, **attrs: Any) -> Node:
        node = Node(op, inputs, fn, **attrs)
        node.where = self.origin.where
        self.body.append(node)
        return node

    def map(self, fn: Any, kind: Scalar, *operands: Operand) -> Operand:
        key = (fn, kind, *map(key_of, operands))
        if key not in self._known:
            self._known[key] = self.emit(Op.MAP, operands, fn, data=True).define(kind).operand
        return self._known[key]

    def allocate(self, kind: Array) -> Value:
        array = self.emit(Op.ALLOC).define(kind)
        self.aliases.add(array)
        return array

    def load(self, array: Value, index: Sequence[Index]) -> Operand:
        key = (Op.LOAD, array, *index)
        if key not in self._known:
            node = self.emit(Op.LOAD, [array, *index])
            self._known[key] = node.define(Scalar(array.type.dtype))
        return self._known[key]

    def store(self, array: Value, index: Sequence[Index], value: Operand) -> None:
        self.emit(Op.STORE, [array, value, *index])
        self._forget(array)
        self._known[Op.LOAD, array, *index] = value

    def _forget(self, array: Value | None) -> None:
        for key in [key for key in self._known if key[0] is Op.LOAD]:
            if array is None or self.aliases.may_alias(key[1], array):
                del self._known[key]

    @contextlib.contextmanager
    def loop(self, count: Index, **attrs: Any) -> Iterator[Poly]:
        node = self.emit(Op.LOOP, [count], nest=True, **attrs)
        node.attrs["index"] = index = Value(INT, node)
        self._forget(None)
        outer, known = self.body, dict(self._known)
        self.body = node.body
        yield Poly.of(index)
        self.body, self._known = outer, known


class _Expander(Elements):
    def __init__(self, nest: Nest) -> None:
        super().__init__(nest.virtual)
        self._nest = nest

    def load(self, array: Value, index: Indices) -> Operand:
        return self._nest.load(array, index)

    def apply(self, fn: Any, kind: Scalar, operands: Sequence[Operand], origin: Node) -> Operand:
        writer = self._nest.writer
        writer.origin = origin
        return writer.map(fn, kind, *operands)


class Nest:
    def __init__(self, writer: Writer, virtual: set[Value], shape: Shape) -> None:
        self.writer, self.virtual, self.shape = writer, virtual, shape
        self._variables: list[Index] = []
        #: The number of the lane, inside a vectorised loop.
        self._lane: Poly | None = None
        self._lanes = 1
        self._registers: dict[Value, dict[Indices, Operand]] = {}
        self._buffers: dict[Value, tuple[Value, Indices]] = {}
        self._accumulators: dict[Statement, Value] = {}
        #: For a reduction over the outermost loop: totals by task, and perhaps by lane.
        self._partials: dict[Statement, list[Value]] = {}
        self._task: Index = 0
        self._range: tuple[Level, Index, Index] | None = None

    # Elements

    def _private(self, array: Value, index: Indices) -> Indices:
        return tuple(index[k] for k in self.shape.private[array].axes)

    def load(self, array: Value, index: Indices) -> Operand:
        if array in self._registers:
            return self._registers[array].get(self._private(array, index), array.type.dtype.type(0))
        if array in self._buffers:
            buffer, lane = self._buffers[array]
            return self.writer.load(buffer, self._private(array, index) + lane)
        return self.writer.load(array, index)

    def _store(self, array: Value, index: Indices, value: Operand) -> None:
        if array in self._registers:
            self._registers[array][self._private(array, index)] = value
        elif array in self._buffers:
            buffer, lane = self._buffers[array]
            self.writer.store(buffer, self._private(array, index) + lane, value)
        else:
            self.writer.store(array, index, value)

    def _deliver(self, statement: Statement, elements: Elements, value: Operand) -> None:
        """Store a statement's value, or a finished total, in its target."""
        array, index = statement.place(elements, statement.index_at(self._variables))
        self.writer.origin = statement.origin
        if statement in self._partials:
            (array,) = self._partials[statement]
            index = (self._task, *index, *[self._lane] * (array.type.ndim - len(index) - 1))  # type: ignore[arg-type]
        if statement.is_spread or (statement.origin.op is Op.SCATTER and statement.fn):
            value = self.writer.map(
                statement.fn, Scalar(array.type.dtype), self.load(array, index), value
            )
        self._store(array, index, value)

    def step(self, step: Step) -> None:
        statement, writer = step.statement, self.writer
        elements, writer.origin = _Expander(self), statement.origin
        if step.part == "begin":
            self._accumulators[statement] = self._begin(statement)
        elif step.part == "finish":
            self._finish(statement, elements)
        else:
            index = statement.index_at(self._variables)
            value = statement.value(elements, index)
            if statement in self._accumulators:
                values = dict(zip(LEVELS, self._variables, strict=False))
                position = (
                    [] if statement.position is None else [substitute(statement.position, values)]
                )
                writer.origin = statement.origin
                writer.emit(
                    Op.ACCUMULATE, [self._accumulators[statement], value, *position], statement.fn
                )
            elif is_array(statement.target):
                self._deliver(statement, elements, 0 if statement.position is not None else value)
            else:  # A reduction over axes of length one.
                node = writer.emit(Op.MAP, [0 if statement.position is not None else value], "cast")
                node.results = [statement.target]

    def _begin(self, statement: Statement) -> Value:
        dtype = statement.origin.inputs[0].type.dtype
        return self.writer.emit(Op.BEGIN, [identity(statement.fn, dtype)], statement.fn).define(
            Object()
        )

    def _total(self, statement: Statement, accumulator: Value) -> Node:
        """The node whose results are the total, or the position and the value there."""
        node = self.writer.emit(Op.FINISH, [accumulator])
        if statement.position is not None:
            node.define(Scalar(INT.dtype))
        node.define(Scalar(statement.origin.inputs[0].type.dtype))
        return node

    def _finish(self, statement: Statement, elements: Elements) -> None:
        node = self._total(statement, self._accumulators.pop(statement))
        if statement in self._partials and not statement.is_spread:
            for partial, result in zip(self._partials[statement], node.results, strict=True):
                self.writer.store(partial, [self._task], result)
        elif is_array(statement.target):
            self._deliver(statement, elements, node.result)
        else:
            node.results[0] = statement.target

    # Loops

    def _items(self, level: Level, variable: Index) -> None:
        self._variables.append(variable)
        for array, private in self.shape.private.items():
            if private.level is level and private.in_registers:
                self._registers[array] = {}
            elif private.level is level:
                buffer = self.writer.allocate(private_type(array.type, private.axes, self._lanes))
                self._buffers[array] = buffer, () if self._lane is None else (self._lane,)
        for item in level.items:
            self.item(item)
        self._variables.pop()

    def item(self, item: Item) -> None:
        if isinstance(item, Step):
            self.step(item)
        elif isinstance(item, Plain):
            self.writer.body.append(item.node)
        elif item in self.shape.merged:
            self._items(item, 0)
        elif item in self.shape.unrolled:
            for position in range(self.shape.extents[item]):  # type: ignore[arg-type]
                self._items(item, position)
        else:
            self._loop(item)

    def _loop(self, level: Level) -> None:
        start, count = 0, self.shape.extents[level]
        if self._range is not None and self._range[0] is level:
            _, start, count = self._range  # type: ignore[assignment]
        lanes, outer = self.shape.lanes.get(level, 1), (self._lane, self._lanes)
        attrs: dict[str, Any] = {"lines": {at for s in level.statements for at in s.lines}}
        if lanes > 1:
            attrs.update(lanes=lanes, lane=Value(INT))
            self._lane, self._lanes = Poly.of(attrs["lane"]), lanes
        self.writer.origin = level.statements[0].origin
        with self.writer.loop(count, **attrs) as index:
            self._items(level, start + index)
        self._lane, self._lanes = outer

    # Threads

    def write(self, top: Level, around: Sequence[Step], repeated: bool) -> None:
        """Write a whole nest, with the steps that begin and finish its scalar totals."""
        outermost, depth = top, 0
        while outermost in self.shape.merged:
            outermost, depth = inner_levels(outermost)[0], depth + 1
        work = work_of(top)
        is_fixed = repeated or isinstance(work, int)
        threaded = (
            not (is_fixed and estimate(work) < GRAIN) and outermost not in self.shape.unrolled
        )
        threaded = threaded and not any(0 in statement.ordered for statement in top.statements)
        spread = [s for s in top.statements if s.is_spread and 0 in s.reduced]
        by_lane = {s: self._lanes_within(s, top) for s in spread}
        totals = [step.statement for step in around if step.part == "begin"]
        writer, writer.origin = self.writer, top.statements[0].origin
        extent = self.shape.extents[outermost]
        tasks: Index = 1
        if threaded:
            # Totals of its own cost a task a pass over them, so it takes several rows.
            limit = writer.map(np.floor_divide, INT, extent, 16) if spread else extent
            tasks = writer.map(
                "task_count", INT, work, GRAIN, writer.map(np.minimum, INT, limit, MAX_TASKS)
            )
        for statement in spread + totals if threaded else [s for s in spread if by_lane[s] > 1]:
            self._partials[statement] = self._allocate_partials(
                statement, tasks, by_lane.get(statement, 1)
            )
        with self._each_task(tasks, outermost, extent) if threaded else contextlib.nullcontext():
            for statement in spread:
                if statement in self._partials:
                    self._clear(statement)
            for step in (
                *(s for s in around if s.part == "begin"),
                top,
                *(s for s in around if s.part != "begin"),
            ):
                self.item(step)
        for statement, partials in self._partials.items():
            writer.origin = statement.origin
            (self._combine_spread if statement.is_spread else self._combine)(
                statement, partials, tasks
            )

    def _lanes_within(self, statement: Statement, level: Level) -> int:
        """The lanes of the loop that both vectorises a statement and adds into its totals."""
        for depth in range(statement.accumulates_from):
            if level in self.shape.lanes:
                return self.shape.lanes[level] if depth in statement.reduced else 1
            level = next((x for x in inner_levels(level) if statement in x.statements), level)
        return 1

    def _allocate_partials(self, statement: Statement, tasks: Index, lanes: int) -> list[Value]:
        dtype = statement.origin.inputs[0].type.dtype
        if not statement.is_spread:
            dtypes = [INT.dtype, dtype] if statement.position is not None else [dtype]
            return [self.writer.allocate(Array.dense(each, [tasks])) for each in dtypes]
        kind = statement.target.type
        inner = private_type(kind, range(kind.ndim), lanes)
        order = [0, *(axis + 1 for axis in inner.order)]
        return [self.writer.allocate(Array.dense(dtype, [tasks, *inner.shape], order))]

    @contextlib.contextmanager
    def _each_task(self, tasks: Index, level: Level, extent: Index) -> Iterator[None]:
        """The split depends on sizes alone, so the thread count never changes a sum."""
        writer, step = self.writer, self.shape.lanes.get(level, 1)
        blocks = writer.map(np.floor_divide, INT, extent + step - 1, step)
        with writer.loop(tasks, threads=True) as task:
            start, stop = (
                writer.map("share", INT, blocks, k, tasks) * step for k in (task, task + 1)
            )
            stop = writer.map(np.minimum, INT, stop, extent)
            self._task, self._range = task, (level, start, stop - start)
            yield

    def _flat(self, array: Value) -> Any:
        """Index all but the first axis of a dense array by one number."""
        inner = array.type.order[-1]
        return lambda first, flat: [
            flat if k == inner else first if k == 0 else 0 for k in range(array.type.ndim)
        ]

    def _vector_loop(self, count: Index) -> Any:
        return self.writer.loop(count, lanes=8, lane=Value(INT))

    def _clear(self, statement: Statement) -> None:
        (partial,) = self._partials[statement]
        with self._vector_loop(product(partial.type.shape[1:])) as flat:
            start = identity(statement.fn, partial.type.dtype)
            self.writer.store(partial, self._flat(partial)(self._task, flat), start)

    def _combine(self, statement: Statement, partials: list[Value], tasks: Index) -> None:
        writer, accumulator = self.writer, self._begin(statement)
        with writer.loop(tasks) as task:
            values = [writer.load(partial, [task]) for partial in reversed(partials)]
            writer.emit(Op.ACCUMULATE, [accumulator, *values], statement.fn)
        node = self._total(statement, accumulator)
        if is_array(statement.target):
            writer.store(statement.target, [0] * statement.target.type.ndim, node.result)
        else:
            node.results[0] = statement.target

    def _combine_spread(self, statement: Statement, partials: list[Value], tasks: Index) -> None:
        writer, target, (partial,) = self.writer, statement.target, partials
        kind = target.type
        lanes = partial.type.shape[-1] if partial.type.ndim > kind.ndim + 1 else 1
        with (
            writer.loop(tasks) as task,
            (self._vector_loop if lanes == 1 else writer.loop)(kind.size) as flat,
        ):
            index = [flat if axis == kind.order[-1] else 0 for axis in range(kind.ndim)]
            if lanes == 1:
                value = writer.load(partial, self._flat(partial)(task, flat))
            else:
                accumulator = self._begin(statement)
                with writer.loop(lanes) as lane:
                    item = writer.load(partial, self._flat(partial)(task, flat * lanes + lane))
                    writer.emit(Op.ACCUMULATE, [accumulator, item], statement.fn)
                value = self._total(statement, accumulator).result
            total = writer.map(statement.fn, Scalar(kind.dtype), writer.load(target, index), value)
            writer.store(target, index, total)
