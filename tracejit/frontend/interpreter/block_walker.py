"""Walking a frame's blocks and branches, and recording them as nested regions.

    while x > 1:             loop (x):
        if x % 2: break        if not x > 1: jump out
        x //= 2                if x % 2: jump out
                               jump loop (x // 2)

A branch on a constant is simply followed. A branch on data is traced both ways, and the paths are
joined where they meet. So one trace serves all data, whereas straight-line traces would multiply
at each unpredictable branch. `bytecode/cfg.py` gives the order of the walk, in which each block
comes after all the forward jumps to it.
"""

from __future__ import annotations

import abc
import collections
import contextlib
import dataclasses
from typing import Any

from tracejit.frontend.bytecode.cfg import Block
from tracejit.frontend.bytecode.instructions import Instruction, Opcode
from tracejit.frontend.calls import operators
from tracejit.frontend.effects import graph_breaks, lifetimes
from tracejit.frontend.guards import polls, rechecks
from tracejit.frontend.interpreter import rare_branches
from tracejit.frontend.interpreter.opcodes import HANDLERS
from tracejit.frontend.model import snapshots
from tracejit.frontend.model.state import Restart, Retry, Tracer, Unreachable
from tracejit.frontend.model.symbolic import Method, Sym
from tracejit.frontend.objects import merging
from tracejit.frontend.objects.merging import Edge
from tracejit.frontend.objects.promotion import NotPromotable
from tracejit.ir.nodes import Location, Node, Snapshot
from tracejit.ir.ops import Op
from tracejit.ir.python import operations as py
from tracejit.ir.values import (
    BOOL,
    INT,
    Operand,
    Value,
    is_dynamic,
    next_serial,
    operand_in,
    type_of,
    value_in,
)
from tracejit.ops import facts
from tracejit.reasons import Note, ProgramRaises, Reason, Unsupported

#: Within a long block, the budget is checked after so many instructions.
_STEPS_PER_CHECK = 32


class BlockWalker(abc.ABC):
    """Interprets the top frame, block by block.

    It handles the instructions that transfer control, and passes the rest to `opcodes.HANDLERS`.
    A method that returns `Block | None` gives the next block, or None if the path has ended.
    """

    def __init__(self, t: Tracer) -> None:
        self.t, self.frame, self.flow = t, t.frame, t.frame.flow
        #: The jumps that wait for each block; for None, the returns.
        self.edges: dict[Block | None, list[Edge]] = collections.defaultdict(list)
        self._open_loops: list[Block] = []
        #: The header of the one loop that is being traced, if the rest of the frame is not.
        self._sole_loop: Block | None = None
        self._is_starting = len(t.frames) == 1
        #: The latest safepoint's snapshot, and the body that holds it.
        self._safepoint: tuple[Snapshot | None, list[Node] | None] = None, None

    @abc.abstractmethod
    def _loop(self, header: Block) -> Block | None:
        """Trace a whole loop."""

    @abc.abstractmethod
    def _next(self, block: Block, at: Instruction) -> Block | None:
        """Trace a FOR_ITER."""

    def _visit(self, block: Block | None, entering: bool = False) -> None:
        waiting: list[Block] = []
        while block is not None or waiting:
            if block is None:
                merge = waiting.pop()
                block = merge if self._arrive(merge) else None
            elif block.is_loop_header and not entering:
                waiting += block.followers[::-1]
                block = self._retried_loop(block)
            else:
                waiting += block.inner[::-1]
                block, entering = self._until_exit(self._execute, block), False

    def _retried_loop(self, header: Block) -> Block | None:
        retry = Retry(self.t)
        while True:
            try:
                following = self._until_exit(self._loop, header)
            except Restart as lesson:
                retry.take(lesson)
                self._drop_jumps(retry.since)
                self._safepoint = None, None
            else:
                return following

    def _drop_jumps(self, since: int) -> None:
        """Forget the jumps of an attempt that was undone."""
        for edges in self.edges.values():
            edges[:] = [edge for edge in edges if edge.jump.serial < since]

    def _arrive(self, block: Block) -> bool:
        self._safepoint = None, None
        return merging.arrive(self.t, self.edges.pop(block, []), self.flow.live(block.start))

    def _until_exit(self, trace: Any, block: Block) -> Block | None:
        """Trace a block, ending the path where only CPython can go on."""
        t = self.t
        try:
            return trace(block)  # type: ignore[no-any-return]
        except ProgramRaises as error:
            merging.exit_here(t, str(error))
        except Unreachable:
            pass
        except Unsupported as error:
            error.where = error.where or t.where
            raise
        return None

    def _locate(self, index: int) -> Instruction:
        """Move to an instruction, and make ready the snapshot and guards that it may need."""
        t, frame = self.t, self.frame
        frame.index = index
        at = frame.instruction
        if not frame.trusted:
            t.where = Location(
                frame.code.co_filename, frame.code.co_name, at.line, at.columns, frame.caller
            )
        if self._is_starting and at.resumable:
            self._is_starting = False
            polls.note_start(t)
        t.snapshot = t.snapshot or snapshots.here(t)
        if at.protected or t.entry.has_handlers:
            # A safepoint frees what the previous one held, so it must precede the guards.
            self._mark_safepoint()
        if t.snapshot is not None:
            snapshots.guard_versions(t)
        rechecks.check_if_due(t)
        return at

    def _mark_safepoint(self) -> None:
        """From the first `try` or `with` on, keep a snapshot ready for whatever interrupts."""
        t = self.t
        t.entry.has_handlers = True
        if t.snapshot is None:
            return
        if t.snapshot.handlers != snapshots.handlers(t):
            t.snapshot = snapshots.if_rebuildable(t) or t.snapshot
        snapshot, body = self._safepoint
        if t.snapshot is not snapshot or t.body is not body:
            t.emit(Op.SAFEPOINT, why="it was interrupted, or ran out of memory", expected=True)
            self._safepoint = t.snapshot, t.body

    def _execute(self, block: Block) -> Block | None:
        t, frame = self.t, self.frame
        for index in range(block.start, block.stop):
            if not (index - block.start) % _STEPS_PER_CHECK:
                t.count_steps(min(block.stop - index, _STEPS_PER_CHECK))
            at = self._locate(index)
            if at.resumable and (frame.site, index) in t.profile.handovers:
                self._hand_over(t.profile.handovers[frame.site, index])
                return None
            if at.opcode is Opcode.CALL and self._enters_builtin():
                self._enter_builtin(at)
            elif at.opcode in HANDLERS:
                HANDLERS[at.opcode](t, frame, at.arg)
            elif at.opcode is Opcode.JUMP:
                return self._jump(at.arg)
            elif at.opcode is Opcode.RETURN:
                self._return(frame.stack.pop())
                return None
            elif at.opcode is Opcode.YIELD:
                self._yield()
            elif at.opcode is Opcode.FOR_ITER:
                return self._next(block, at)
            elif at.opcode is Opcode.RAISE:
                raise ProgramRaises("it reaches a raise statement")
            else:
                condition = operand_in(operators.truth(t, frame.stack.pop()))
                if at.opcode is Opcode.JUMP_IF_TRUE:
                    return self._branch(condition, at.arg, index + 1)
                return self._branch(condition, index + 1, at.arg)
        return self._jump(block.stop)

    def _enters_builtin(self) -> bool:
        """Whether this CALL is a `with` statement's call of a C `__enter__`, such as a lock's."""
        index = self.frame.index
        prepared = self.flow.instructions[max(index - 3, 0) : index]
        return any(
            x.opcode is Opcode.LOAD_SPECIAL and x.arg == "__enter__" for x in prepared
        ) and any(type(x) is Method for x in self.frame.stack[-2:])

    def _enter_builtin(self, at: Instruction) -> None:
        start = len(self.t.body)
        HANDLERS[at.opcode](self.t, self.frame, at.arg)
        for node in self.t.body[start:]:
            if node.effect and (call := py.stubbed_call(node)) and not call.arguments:
                node.fn = dataclasses.replace(node.fn, enters=True)

    def _hand_over(self, note: Note) -> None:
        """Let CPython run the rest of the call."""
        t = self.t
        graph_breaks.report(t, note)
        t.snapshot = snapshots.here(t)
        t.exiting(Op.EXIT, (), why=note.cause, expected=True)

    def _return(self, value: Sym, stopped: bool = False) -> None:
        # What a generator returns is whether its consumer stopped it.
        lifetimes.leave(self.t, value if self.frame.consumer is None else stopped)
        self.edges[None].append(merging.leave(self.t))

    def _yield(self) -> None:
        """Pass the item to the generator's consumer, and return if that asks to stop."""
        t = self.t
        if self.frame.instruction.protected:
            raise Unsupported(Reason.CONSTRUCT, "a yield under try or with")
        stop = operators.truth(t, t.call(self.frame.consumer, self.frame.stack.pop()))
        if is_dynamic(stop):
            with merging.arm(t, stop, True):
                self._return(None, stopped=True)
        elif stop:
            self._return(None, stopped=True)
            raise Unreachable
        self.frame.stack.append(None)

    def _jump(self, index: int) -> Block | None:
        """End the path with a jump, or return the block that simply comes next."""
        target = self.flow.block_at[index]
        if target.raises:
            self._locate(index)
            merging.exit_here(self.t, "it reaches a raise statement")
        elif self._ends_path(target):
            self.edges[target].append(merging.leave(self.t))
        else:
            return target
        return None

    def _should_specialise(self, condition: Value) -> bool:
        """Whether to guard that `condition` is as in the example, and trace only that side."""
        if facts.guard_of(condition) is None:
            return False
        if self.t.site in self.t.profile.decided:
            return True
        recursive = self.t.profile.recursive
        if condition.is_size or (recursive and any(f.code in recursive for f in self.t.frames)):
            return True
        return self.frame.trusted and not self.frame.resumable and _tests_ints(condition)

    def _ends_path(self, target: Block) -> bool:
        is_outside = self._sole_loop is not None and target not in self._sole_loop.loop
        return target.raises or target.is_merge or target in self._open_loops or is_outside

    def _branch(self, condition: Operand, yes: int, no: int) -> Block | None:
        t = self.t
        if type(condition) is Value and self._should_specialise(condition):
            condition = facts.decide(t, condition)
        if not is_dynamic(condition):
            return self._jump(yes if condition else no)
        if (rare := rare_branches.rare_outcome(t, condition)) is not None:
            with merging.arm(t, condition, rare):
                self._rare_path(yes if rare else no)
            return self._jump(no if rare else yes)
        # The side that ends at once goes in the arm, so that the trace nests less deeply.
        first, second = self.flow.block_at[yes], self.flow.block_at[no]
        holds = not second.raises and (self._ends_path(first) or not self._ends_path(second))
        with merging.arm(t, condition, holds):
            if facts.guard_of(condition) is not None and _tests_ints(value_in(condition)):
                t.decidable.append((next_serial(), t.site))
            self._visit(self._jump(yes if holds else no))
        return self._jump(no if holds else yes)

    def _rare_path(self, index: int) -> None:
        t, since, roll_back = self.t, next_serial(), self.t.checkpoint()
        if t.site not in t.rare_exits:
            with contextlib.suppress(NotPromotable):
                self._visit(self._jump(index))
                if not rare_branches.needs_python(t.body):
                    return
            roll_back()
            self._drop_jumps(since)
            t.rare_exits.add(t.site)
        if not rare_branches.exit_at(t, index):
            self._visit(self._jump(index))


def _tests_ints(condition: Value) -> bool:
    node = condition.node
    return node.op is Op.MAP and all(type_of(x) in (INT, BOOL) for x in node.inputs)
