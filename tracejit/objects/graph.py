"""Compiling one routine: a worklist over the joins of its control flow, with its callees inlined.

Each join has a merged state. The code from there to the next joins is written when that state is
first known, and again whenever it has become more general. The states at loop headers only ever
become more general, so this ends.
"""

from __future__ import annotations

import heapq
import itertools
from dataclasses import dataclass, field
from typing import Any

from tracejit.backend.builder import Reg
from tracejit.frontend import bytecode
from tracejit.frontend.bytecode import cfg
from tracejit.frontend.bytecode.instructions import Opcode
from tracejit.objects import interpreter
from tracejit.objects.core import exits, merging, narrowing
from tracejit.objects.core.exits import AN_EXCEPTION
from tracejit.objects.core.path import Ended, Path, Step, Stretch
from tracejit.objects.core.unit import Routine, Unit, Writer
from tracejit.objects.model import kinds
from tracejit.objects.model.control import control_of
from tracejit.objects.model.values import Const, Form, Frame, Ref, State, Value
from tracejit.objects.operations import catching, functions, routines
from tracejit.reasons import Reason, Unsupported

#: What CPython takes for one instruction, in nanoseconds, and so what compiling it saves.
_SAVING = 6
#: The most states that one join may have, as generators stand at different places.
_MOST_VERSIONS = 24
#: A step's price includes merging a state of this size. Beyond it, so many entries cost one more.
_USUAL_STATE, _ENTRIES_PER_STEP = 400, 8
#: After these, no reference can have gone out of use.
_ONLY_PUSHING = frozenset(
    {Opcode.LOAD_LOCAL, Opcode.CONST, Opcode.NULL, Opcode.LOAD_GLOBAL, Opcode.COPY, Opcode.NOP}
)
#: The cause of the exit at the end of a loop that is compiled alone.
LOOP_HAS_ENDED = "the loop has ended"


@dataclass(eq=False)
class _Join:
    label: str
    order: tuple[int, ...]
    is_header: bool = False
    #: The states that come here, by the label that each has jumped to.
    arriving: dict[str, State] = field(default_factory=dict)
    #: Where its own paths have gone.
    leaving: dict[str, _Join] = field(default_factory=dict)
    merged: merging.Merged | None = None
    labels: list[str] = field(default_factory=list)
    phi_names: dict[Any, Reg] = field(default_factory=dict)
    lines: list[str] = field(default_factory=list)
    record: list[Step] = field(default_factory=list)
    is_queued: bool = False


class Graph:
    def __init__(self, unit: Unit, routine: Routine) -> None:
        self.unit, self.routine = unit, routine
        passed = {x: y for x, y in routine.parameters.items() if type(y) is not Const}
        types = [kinds.REGISTERS.get(kind, "ptr") for kind in passed.values()]
        self.fn = Writer(unit.module, routine.name, routines.RETURNS, types)
        self._arguments = dict(zip(passed, self.fn.parameters[1:], strict=True))
        self._start = _Join("start", ())
        self._joins: dict[tuple[Any, ...], _Join] = {}
        self._versions: dict[tuple[int, ...], int] = {}
        self._queue: list[tuple[tuple[int, ...], int, _Join]] = []
        self._count = itertools.count()

    def compile(self) -> list[Step]:
        """Write the routine, and say what became of its instructions."""
        self._write(self._start, self._first_state())
        while self._queue:
            (join := heapq.heappop(self._queue)[2]).is_queued = False
            self._visit(join)
        return self._assemble()

    def _first_state(self) -> State:
        routine, values = self.routine, dict[Any, Value]()
        for name, passed_as in routine.parameters.items():
            is_known = type(passed_as) is Const
            values[name] = (
                passed_as if is_known else routines.parameter(routine, name, self._arguments[name])
            )
        stack = [values.pop(k) for k in range(sum(type(x) is int for x in values))]
        index = (
            routine.header if routine.header is not None else bytecode.listing(routine.code).body
        )
        site = (self.unit.knowledge.identify(routine.shape),)
        flow = cfg.analyse(routine.code)
        return State([Frame(routine.code, routine.globals, flow, site, index, values, stack)])

    def _begin(self, p: Path) -> None:
        """Make the routine's cells, and check its arguments."""
        frame = p.frame
        if self.routine.header is None:
            functions.make_cells(p, frame.code, frame.locals)
        p.take_checkpoint(is_at_boundary=True)
        p.unit.first_point = p.unit.first_point or p.point
        live = frame.flow.live(frame.index)
        for name, value in frame.locals.items():
            if type(value) is Ref and name in live:
                frame.locals[name] = narrowing.narrowed(p, value, name)
        p.has_moved = True

    def _enqueue(self, join: _Join) -> None:
        if not join.is_queued:
            join.is_queued = True
            heapq.heappush(self._queue, (join.order, next(self._count), join))

    def _withdraw(self, join: _Join) -> None:
        for label, target in join.leaving.items():
            del target.arriving[label]
            self._enqueue(target)
        join.leaving = {}

    def _visit(self, join: _Join) -> None:
        if not join.arriving:
            join.merged = None
            return self._withdraw(join)
        states, before = dict(join.arriving), join.merged
        if join.is_header and before is not None:
            states["before"] = before.state
        stretch = Stretch(self.unit, self.fn, self.routine)
        join.merged = merging.merge(stretch, states, join.phi_names, join.is_header)
        join.labels = list(states)
        for _ in range(_USUAL_STATE, len(join.merged.summary), _ENTRIES_PER_STEP):
            self.unit.spend(self.unit.module.size)
        if before is None or before.summary != join.merged.summary:
            self._withdraw(join)
            self._write(join, join.merged.state.copy())

    def _write(self, join: _Join, state: State) -> None:
        fn, stretch = self.fn, Stretch(self.unit, self.fn, self.routine)
        join.lines, join.record = fn.piece(join.label), stretch.record
        p = Path(stretch, state)
        if join is self._start:
            self._begin(p)
        elif join.is_header:
            routines.poll(p)
        self._follow(p, join)
        while stretch.waiting:
            label, p = stretch.waiting.pop()
            fn.begin(label)
            self._follow(p, join)
        for stub in stretch.stubs.values():
            routines.give_back(fn, exits.write_stub(self.unit, fn, stub, self.routine.is_root))

    def _follow(self, p: Path, source: _Join) -> None:
        last = Opcode.RETURN
        try:
            while True:
                frame = p.frame
                control = control_of(frame.code)
                is_at_boundary = control.is_boundary[frame.index]
                if p.has_moved and is_at_boundary:
                    self._check_the_way(p, source)
                    if last not in _ONLY_PUSHING:
                        p.release_unused()
                if p.outcome is None:
                    if p.point is None:
                        p.take_checkpoint(is_at_boundary)
                    self._record(p)
                last, p.has_moved = frame.instruction.opcode, False
                interpreter.execute(p)
                p.state.boxed.clear()
        except Ended:
            pass

    def _check_the_way(self, p: Path, source: _Join) -> None:
        """End the path if it has come to a join, or to code that is left to CPython."""
        frame, region = p.frame, self.routine.region
        control = control_of(frame.code)
        p.note_dropped(p.state.roots())
        has_left = region is not None and len(p.state.frames) == 1 and frame.index not in region
        if has_left and (frame.index in control.cold or frame.index in control.doomed):
            has_left = "RETURN" in bytecode.listing(frame.code).origins[frame.index][-1].name
        if has_left:
            p.take_checkpoint(is_at_boundary=True)
            raise p.exit(LOOP_HAS_ENDED)
        if frame.index in control.raising and not catching.goes_on(p):
            p.take_checkpoint(is_at_boundary=True)
            raise p.exit(AN_EXCEPTION, blame=p.lesson_of_raising())
        if frame.instruction.opcode is Opcode.POP and frame.index not in control.headers:
            # Join after the POP, since merging a value that is dropped would blur the shapes.
            p.is_split |= frame.index in control.joins
        elif p.is_split or frame.index in control.joins:
            merging.tidy(p)
            join = self._join_for(p.state, frame.index in control.headers)
            self.fn.jump(label := self.fn.label())
            join.arriving[label], source.leaving[label] = p.state, join
            self._enqueue(join)
            raise Ended

    def _join_for(self, state: State, is_header: bool) -> _Join:
        if (key := merging.version_of(state)) not in self._joins:
            order = tuple(frame.index for frame in state.frames)
            self._versions[order] = self._versions.get(order, 0) + 1
            if self._versions[order] > _MOST_VERSIONS:
                things = (state.thing(x, Form.GENERATOR) for x in state.heap)
                self.unit.escaped.update(x.site for x in things if x)
                raise Unsupported(Reason.MANY_TYPES, f"over {_MOST_VERSIONS}")
            self._joins[key] = _Join(self.fn.label(), order, is_header)
        return self._joins[key]

    def _record(self, p: Path) -> None:
        self.unit.spend(self.unit.module.size)
        depth = sum(control_of(x.code).depth[x.index] for x in p.state.frames) + self.routine.depth
        frame = p.users_frame
        p.step = Step(frame.code, frame.index, depth, -_SAVING * (frame is p.frame))
        p.stretch.record.append(p.step)

    def _assemble(self) -> list[Step]:
        reached, labels = [self._start], set[str]()
        for join in reached:
            labels.update(join.leaving)
            reached += [x for x in dict.fromkeys(join.leaving.values()) if x not in reached]
        pieces = [self._start.lines]
        for join in sorted(reached[1:], key=lambda x: x.order):
            assert join.merged is not None
            live = [k for k, label in enumerate(join.labels) if label in labels]
            arrivals = join.merged.arrivals
            pieces += [[*arrivals[k].lines, f"br label %{join.label}"] for k in live]
            phis = [
                f"{reg.name} = phi {reg.elem} "
                + ", ".join(f"[{column[k].name}, %{arrivals[k].block}]" for k in live)
                for reg, column in join.merged.phis
            ]
            pieces.append([join.lines[0], *phis, *join.lines[1:]])
        self.fn.assemble(pieces)
        return [step for join in reached for step in join.record]
