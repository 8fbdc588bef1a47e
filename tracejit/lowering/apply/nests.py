"""Writing a nest out as loops over scalar nodes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tracejit.analysis.dependence import ArrayAccess
from tracejit.ir.attributes import EMPTY
from tracejit.ir.elements import identity
from tracejit.ir.nodes import Node
from tracejit.ir.ops import Fn, Op
from tracejit.ir.originals import np
from tracejit.ir.poly import Index, Poly, atoms, substitute
from tracejit.ir.values import INT, LEVELS, Object, Operand, Scalar, Value, is_array, type_of
from tracejit.lowering.apply.bands import Rolling
from tracejit.lowering.apply.loops import with_lanes
from tracejit.lowering.loop_tree import (
    Level,
    Private,
    Step,
    accesses_in,
    contracted_type,
    walks_column,
)
from tracejit.lowering.materialise import Plan
from tracejit.lowering.schedule import Schedule, Transform
from tracejit.lowering.statements import Elements, Indices, Statement
from tracejit.passes.writer import Writer


class Context(NamedTuple):
    """What holds for all the code at one place in the tree."""

    plan: Plan
    schedule: Schedule
    #: The transposed copy of each matrix that has one here.
    transposed: Mapping[Value, Value]
    #: Inside a vectorised loop: its index.
    vector_index: Value | None = None
    is_collapsed: bool = False
    #: Inside a sweep: the memory of its temporaries.
    rolling: Mapping[Value, Rolling] = EMPTY

    def reads_copy(self, load: ArrayAccess) -> bool:
        has_copy = load.array in self.transposed and not self.is_collapsed
        return has_copy and walks_column(load, self.vector_index)


@dataclass
class _Iteration:
    """What belongs to one iteration of the enclosing loops. Several may be written at once."""

    variables: tuple[Index, ...] = ()
    registers: dict[Value, dict[Indices, Operand]] = field(default_factory=dict)
    #: The memory of each private array, with the index of the lane if it has one for each.
    buffers: dict[Value, tuple[Value, Indices]] = field(default_factory=dict)
    accumulators: dict[Statement, Value] = field(default_factory=dict)
    #: The slots of rows in rolling buffers, by table and row.
    slots: dict[tuple[Value, Index], Index] = field(default_factory=dict)

    def inner(self, variable: Index) -> _Iteration:
        parts = dict(self.registers), dict(self.buffers), dict(self.accumulators)
        return _Iteration((*self.variables, variable), *parts, dict(self.slots))


class _Expander(Elements):
    """Writes the loads, stores and scalar ops of a statement, for one iteration."""

    def __init__(self, nest: NestWriter, at: _Iteration) -> None:
        super().__init__(nest.context.plan)
        self._writer, self._private, self._at = nest.writer, nest.private, at
        self._context = nest.context

    def _place(self, array: Value, index: Indices) -> tuple[Value, Indices]:
        if rolling := self._context.rolling.get(array):
            axis, slot = rolling.axis, self._at.slots.get((rolling.slots, index[rolling.axis]))
            slot = rolling.slot(self._writer, index[axis]) if slot is None else slot
            return rolling.buffer, (*index[:axis], slot, *index[axis + 1 :])
        if array not in self._private:
            return array, index
        buffer, lane = self._at.buffers.get(array, (array, ()))
        return buffer, tuple(index[k] for k in self._private[array].axes) + lane

    def load(self, array: Value, index: Indices) -> Operand:
        array, index = self._place(array, index)
        if array in self._at.registers:
            return self._at.registers[array].get(index, array.type.dtype.type(0))
        if self._context.reads_copy(ArrayAccess(array, index)):
            array = self._context.transposed[array]
        return self._writer.load(array, index)

    def store(self, array: Value, index: Indices, value: Operand) -> None:
        array, index = self._place(array, index)
        if array in self._at.registers:
            self._at.registers[array][index] = value
            return
        self._writer.store(array, index, value)
        if array in self._context.transposed:
            self._writer.store(self._context.transposed[array], index, value)

    def apply(self, fn: Any, kind: Scalar, operands: Sequence[Operand], origin: Node) -> Operand:
        self._writer.origin = origin
        return self._writer.map(fn, kind, *operands)


def _before_widening(statement: Statement, value: Operand) -> Operand:
    """A short integer as it was before its cast, so that a sum can add it in few bits."""
    node: Node | None = getattr(value, "node", None)
    # The operand of an older cast may lie outside the kernel.
    is_own_cast = node and node.fn is Fn.CAST and node.serial > statement.origin.serial
    if statement.fn is np.add and node and is_own_cast and type_of(value).dtype.kind in "iu":
        source = type_of(node.inputs[0]).dtype
        if source.kind in "biu" and np.can_cast(source, type_of(value).dtype):
            return node.arguments[0]
    return value


class NestWriter:
    """Writes levels and steps for one thread: collapsed, unrolled, jammed or vectorised."""

    def __init__(self, writer: Writer, context: Context, private: Mapping[Value, Private]) -> None:
        self.writer, self.context, self.private = writer, context, private
        self.schedule = context.schedule
        #: For a reduction over the outermost loop: totals by task, and perhaps by lane.
        self.partials: dict[Statement, list[Value]] = {}
        self.task: Index = 0
        #: The outermost loop, with the start and length of the part of it being written.
        self.part: tuple[Level, Index, Index] | None = None
        #: The number of the lane, inside a vectorised level.
        self._lane: Poly | None = None
        self._lanes = 1

    def write(self, items: Sequence[Step | Level]) -> None:
        self._items(items, [_Iteration()])

    def begin(self, statement: Statement) -> Value:
        start = identity(statement.fn, statement.origin.array.type.dtype)
        return self.writer.emit(Op.BEGIN, [start], statement.fn).define(Object())

    def total(self, statement: Statement, accumulator: Value) -> Node:
        """The node whose results are the total, or the position and the value there."""
        node = self.writer.emit(Op.FINISH, [accumulator])
        if statement.position is not None:
            node.define(Scalar(INT.dtype))
        node.define(Scalar(statement.origin.array.type.dtype))
        return node

    def _deliver(
        self, statement: Statement, at: _Iteration, elements: _Expander, value: Operand
    ) -> None:
        """Store a statement's value, or a finished total, in its target."""
        array, index = statement.place(elements, statement.index_at(at.variables))
        self.writer.origin = statement.origin
        if statement in self.partials:
            (array,) = self.partials[statement]
            lane = (
                (self._lane,) if self._lane is not None and array.type.ndim > len(index) + 1 else ()
            )
            index = (self.task, *index, *lane)
        if statement.totals_in_memory or (statement.origin.op is Op.SCATTER and statement.fn):
            old = elements.load(array, index)
            value = self.writer.map(statement.fn, Scalar(array.type.dtype), old, value)
        elements.store(array, index, value)

    def _element(self, statement: Statement, at: _Iteration) -> None:
        writer, elements = self.writer, _Expander(self, at)
        value = statement.value(elements, statement.index_at(at.variables))
        writer.origin = statement.origin
        if statement in at.accumulators:
            operands = [at.accumulators[statement], _before_widening(statement, value)]
            if statement.position is not None:
                variables = dict(zip(LEVELS, at.variables, strict=False))
                operands.append(substitute(statement.position, variables))
            writer.emit(Op.ACCUMULATE, operands, statement.fn)
            return
        if statement.position is not None:  # A search along axes of length one.
            value = np.int64(0)
        elif statement.origin.op is Op.REDUCE and statement.fn is np.add and not statement.reduced:
            dtype = statement.target.type.dtype  # NumPy's sums start from +0.0.
            value = writer.map(np.add, Scalar(dtype), dtype.type(0), value)
        if is_array(statement.target):
            self._deliver(statement, at, elements, value)
        else:
            writer.emit(Op.MAP, [value], Fn.CAST).results = [statement.target]

    def _finish(self, statement: Statement, at: _Iteration) -> None:
        node = self.total(statement, at.accumulators.pop(statement))
        if statement in self.partials and not statement.totals_in_memory:
            for partial, result in zip(self.partials[statement], node.results, strict=True):
                self.writer.store(partial, [self.task], result)
        elif is_array(statement.target):
            self._deliver(statement, at, _Expander(self, at), node.result)
        else:
            node.results[0] = statement.target

    def _step(self, step: Step, at: _Iteration) -> None:
        self.writer.origin = step.statement.origin
        if step.part == "begin":
            at.accumulators[step.statement] = self.begin(step.statement)
        else:
            (self._finish if step.part == "finish" else self._element)(step.statement, at)

    def _items(self, items: Sequence[Step | Level], iterations: Sequence[_Iteration]) -> None:
        outer = self.context
        for item in items:
            if isinstance(item, Step):
                for at in iterations:
                    self._step(item, at)
            elif self.schedule.has(Transform.COLLAPSE, item):
                self.context = outer._replace(is_collapsed=True)
                self._body(item, iterations, [0])
            elif self.schedule.has(Transform.UNROLL, item):
                for position in range(self.schedule.get(Transform.UNROLL, item)):
                    self._body(item, iterations, [position])
            else:
                self._loop(item, iterations)
            self.context = outer

    def _body(self, level: Level, outer: Sequence[_Iteration], variables: Sequence[Index]) -> None:
        iterations = [at.inner(variable) for at in outer for variable in variables]
        for array, private in self.private.items():
            for at in iterations if private.level is level else ():
                if array in self.schedule.get(Transform.SCALAR_REPLACE, level, ()):
                    at.registers[array] = {}
                else:
                    kind = contracted_type(array.type, private.axes, self._lanes)
                    lane = () if self._lane is None else (self._lane,)
                    at.buffers[array] = self.writer.allocate(kind), lane
        if self.context.rolling and self.part is not None and self.part[0] is level:
            for at in iterations:
                self._find_slots(level, at)
        self._items(level.items, iterations)

    def _find_slots(self, level: Level, at: _Iteration) -> None:
        """Look up the rows that the inner loops use, ahead of those loops."""
        variables, inner = dict(zip(LEVELS, at.variables, strict=False)), LEVELS[level.depth + 1 :]
        for access in accesses_in(level):
            rolling = self.context.rolling.get(access.array)
            row = access.index[rolling.axis] if rolling and access.index else None
            if rolling and row is not None and set(atoms(row)).isdisjoint(inner):
                row = substitute(row, variables)
                at.slots[rolling.slots, row] = rolling.slot(self.writer, row)

    def _loop(self, level: Level, iterations: Sequence[_Iteration]) -> None:
        writer, count = self.writer, self.schedule.trip_count(level)
        start: Index = 0
        if self.part is not None and self.part[0] is level:
            _, start, count = self.part
        outer, attrs = (self._lane, self._lanes), with_lanes(self.schedule.lanes(level))
        if attrs:
            self._lane, self._lanes = Poly.of(attrs["lane"]), attrs["lanes"]
        writer.origin = level.statements[0].origin
        if rows := self.schedule.get(Transform.UNROLL_AND_JAM, level):
            groups = writer.integer(np.floor_divide, count, rows)
            with writer.loop(groups) as index:
                self._body(level, iterations, [start + index * rows + k for k in range(rows)])
            start, count = start + groups * rows, count - groups * rows
        with writer.loop(count, **attrs) as index:
            if attrs:
                self.context = self.context._replace(vector_index=index.atom)
            self._body(level, iterations, [start + index])
        self._lane, self._lanes = outer
