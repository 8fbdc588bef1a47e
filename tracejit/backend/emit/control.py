"""Regions: branches and loops, scalar or vectorised."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from tracejit import tuning
from tracejit.backend.builder import Function, Reg
from tracejit.backend.elements.values import each
from tracejit.backend.emit.accumulators import Accumulator
from tracejit.backend.emit.body import EXITED
from tracejit.backend.emit.last_values import LastValues
from tracejit.backend.emit.polling import POLL_INTERVAL, Polling
from tracejit.backend.emit.python_api import null
from tracejit.backend.emit.scope import Handle, Lanes, StackSlot
from tracejit.backend.emit.view_ids import ViewIds
from tracejit.ir.elements import may_warn
from tracejit.ir.kernels import fills_array
from tracejit.ir.nodes import Node, poll_of, walk
from tracejit.ir.ops import Op
from tracejit.ir.originals import np
from tracejit.ir.values import index_in, is_array
from tracejit.lowering.lower import Lowered

_BOOL = np.dtype(bool)


@dataclass
class _JumpTarget:
    """A region that jumps can reach."""

    label: str
    variables: list[Any] = field(default_factory=list)
    #: Where lanes diverge: those that have jumped here, and wait for the others.
    waiting: StackSlot | None = None


class Control(Polling):
    """Walks a nest in order, and emits its jumps, branches and loops.

    A jump stores its values in the stack slots of its target, which LLVM promotes to registers.
    Where the lanes of a vectorised loop diverge, both sides of a branch run, each under a mask.
    Lanes that jump go idle until the walk reaches their target.
    """

    def __init__(self, fn: Function, kernel: Lowered, nodes: Sequence[Node], threads: int) -> None:
        super().__init__(fn, kernel, nodes, threads)
        self._targets: dict[Node, _JumpTarget] = {}
        self.view_ids = ViewIds(fn, kernel.passed_views)
        #: Where lanes diverge: the end of each open body, to skip to when none is active.
        self._ends: list[str] = []

    def emit(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            if not self.fn.is_open:
                break
            if node.body or node.op.ends_region or node.op is Op.POLL:
                self.stores.flush()
            getattr(self, "emit_" + node.op.value)(node)
            if not node.op.is_region and self.fn.is_open:
                self.note_results(node)
        self.stores.flush()

    def emit_tasks(self, node: Node) -> None:
        raise NotImplementedError

    def note_results(self, node: Node) -> None:
        """Called at each place where the node's results get their registers."""

    # Jumps

    def _open(self, region: Node) -> _JumpTarget:
        fn, lanes = self.fn, self.lanes.count if self.lanes else 1
        target = self._targets[region.original or region] = _JumpTarget(fn.label())
        for result in region.results:
            if is_array(result):
                owner = self.allocator.owner_slot(result)  # Then data, `is_whole` and view id.
                target.variables.append((owner, *map(fn.alloca, ("ptr", "i1", "i64"))))
            else:
                target.variables.append(StackSlot(fn, result.type.dtype, lanes))
                target.variables[-1].set(self.element(result.type.cls(0)))
        if self.diverged_mask:
            target.waiting = StackSlot(fn, _BOOL, lanes)
            target.waiting.set(fn.const("i1", 0))
        return target

    def _pass(self, target: _JumpTarget, operands: Sequence[Any]) -> None:
        fn, mask = self.fn, self.diverged_mask
        for variable, operand in zip(target.variables, operands, strict=True):
            if not isinstance(variable, StackSlot):
                absent = Handle(null(fn), null(fn), fn.const("i1", 0))
                handle = absent if operand is None else self.handle(operand)
                for part, slot in zip((*handle, self.view_ids.of(operand)), variable, strict=True):
                    fn.store(part, slot)
            elif operand is not None:
                value = self.element(operand, variable.lanes)
                if mask:
                    value = each(
                        lambda a, b: fn.fence(fn.select(mask, fn.fence(a), b)),
                        value,
                        variable.get(),
                    )
                variable.set(value)
        if mask and target.waiting:
            target.waiting.set(target.waiting.get() | mask)  # type: ignore[operator]

    def _receive(self, region: Node, target: _JumpTarget) -> None:
        for result, variable in zip(region.results, target.variables, strict=True):
            if isinstance(variable, StackSlot):
                self.values[result] = variable.get()
            else:
                self.values[result] = Handle(*map(self.fn.load, variable, ("ptr", "ptr", "i1")))
                self.view_ids.received[result] = self.fn.load(variable[-1], "i64")
        self.note_results(region)

    def emit_jump(self, node: Node) -> None:
        target = self._targets[node.target]
        self._pass(target, node.passed)
        self.fn.jump(self._ends[-1] if self.diverged_mask else target.label)

    def emit_exit(self, node: Node) -> None:
        self.stop_if(self.fn.const("i1", 1), EXITED, node)
        self.fn.terminate("unreachable")

    def _continue_with(self, mask: Any) -> None:
        """Make `mask` the active lanes, and skip the rest of the body if it is empty."""
        assert self.lanes is not None
        self.lanes.mask, onward = mask, self.fn.label()
        self.fn.branch(self.fn.any(mask), onward, self._ends[-1])
        self.fn.begin(onward)

    def _diverged(self, body: Sequence[Node], mask: Reg) -> None:
        self._ends.append(self.fn.label())
        with self.nested():
            self._continue_with(mask)
            self.emit(body)
        self.fn.begin(self._ends.pop())

    def emit_if(self, node: Node) -> None:
        self.is_guarded = True
        if mask := self.diverged_mask:
            condition = self.reg(node.condition, mask.lanes)
            self._diverged(node.body, mask & condition)
            self._continue_with(mask & ~condition)
        else:
            with self.fn.when(self.reg(node.condition), rare=node.rare), self.nested():
                self.emit(node.body)

    def emit_block(self, node: Node) -> None:
        if node.speculative:
            self._speculate(node)
        else:
            self._block(node)

    def _speculate(self, node: Node) -> None:
        fn = self.fn
        if self.kernel.inputs_overlap:
            self.values[node.result] = fn.const("i1", 0)
            return
        flags, taint = fn.call("tj_take_flags", "i32"), fn.load(self.tainted, "i1")
        self._block(node)
        self.values[node.result] &= fn.icmp("eq", fn.call("tj_take_flags", "i32"), 0)
        fn.call("tj_raise_flags", "void", flags)
        fn.store(taint, self.tainted)

    def _block(self, node: Node) -> None:
        target, was_guarded = self._open(node), self.is_guarded
        if self.diverged_mask and target.waiting:
            self._diverged(node.body, self.diverged_mask)
            self._continue_with(target.waiting.get())
        else:
            with self.nested():
                self.emit(node.body)
            self.fn.begin(target.label)
        self._receive(node, target)
        self.is_guarded = was_guarded

    # Loops

    def emit_loop(self, node: Node) -> None:
        if node.threads:
            self.emit_tasks(node)
            return
        is_users = not node.nest or node.blocks
        if is_users and not self.loop_depth and not self.is_task:
            self.gil.release()
        if self.loop_depth and (count := node.trip_count) is not None:
            self.spend_on_iterations(count)
        self.loop_depth += 1
        if node.lanes:
            self._vector_loop(node)
        elif self.diverged_mask:
            self._diverged_loop(node)
        else:
            self._scalar_loop(node)
        self.loop_depth -= 1
        if not self.loop_depth and self.fn.is_open and any(x.streams for x in walk(node.body)):
            self.fn.emit("fence seq_cst")  # Nothing weaker orders such stores.

    def _bounds(self, node: Node) -> tuple[Reg, Reg]:
        first = 0 if node.first is None else node.first
        return self.index(first), self.index(first + index_in(node.trip_count))

    def _open_chunk(self, loop: Node, start: Reg, stop: Reg) -> Reg:
        """Poll before the iterations from `start` on, and return where they end."""
        length = self.fn.intrinsic("umin", stop - start, POLL_INTERVAL)
        self.values[loop.index] = start
        self.poll_when_due(loop.body[0], length)
        return start + length

    def _scalar_loop(self, node: Node) -> None:
        fn, target, counted = self.fn, self._open(node), node.trip_count is not None
        sums, period = self.open_sums(node)
        self._pass(target, node.passed)
        head, body, after, counter = fn.label(), fn.label(), fn.label(), fn.alloca("i64")
        if counted:
            first, stop = self._bounds(node)
            fn.store(first, counter)
        chunk_ended, poll = after, _chunk_poll(node)
        if poll is not None:
            fn.begin(chunk_ended := fn.label())
            self._receive(node, target)
            start, onward = fn.load(counter, "i64"), fn.label()
            fn.branch(fn.icmp("slt", start, stop), onward, after)
            fn.begin(onward)
            stop = self._open_chunk(node, start, stop)
        fn.begin(head)
        self._receive(node, target)
        if counted:
            index = self.values[node.index] = fn.load(counter, "i64")
            fn.branch(fn.icmp("slt", index, stop), body, chunk_ended)
        fn.begin(body)
        self.view_ids.count_iteration(node.original or node)
        was_guarded = self.is_guarded
        with self.nested():
            self.emit(node.body[poll is not None :])
        self.is_guarded = was_guarded
        fn.begin(target.label)
        if sums and node.nest:
            with fn.when(fn.icmp("eq", index & (period - 1), period - 1), rare=period > 1):
                for accumulator in sums:
                    accumulator.end_block()
        if counted:
            fn.store(fn.binary("add nsw", index, 1), counter)
        fn.jump(head)
        if counted:
            fn.begin(after)
            self._receive(node, target)

    def _diverged_loop(self, node: Node) -> None:
        """Iterate for as long as any lane does."""
        fn, target, mask = self.fn, self._open(node), self.diverged_mask
        assert mask is not None and target.waiting is not None
        self._pass(target, node.passed)
        count = None if node.trip_count is None else self.reg(node.trip_count, mask.lanes)
        exhausted, counter = StackSlot(fn, _BOOL, mask.lanes), fn.alloca("i64")
        exhausted.set(fn.const("i1", 0))
        fn.store(self.i64(0), counter)
        fn.begin(target.label)
        self._receive(node, target)
        active: Any = target.waiting.get()
        target.waiting.set(fn.const("i1", 0))
        if count is not None:
            index = self.values[node.index] = fn.load(counter, "i64")
            fn.store(index + 1, counter)
            going = fn.icmp("slt", fn.splat(index, mask.lanes), count)
            exhausted.set(exhausted.get() | (active & ~going))
            active = active & going
        self._diverged(node.body, active)
        fn.branch(fn.any(target.waiting.get()), target.label, after := fn.label())  # type: ignore[arg-type]
        fn.begin(after)
        self._receive(node, target)
        self._continue_with(exhausted.get())

    def _vector_loop(self, node: Node) -> None:
        """Emit the full steps, then a masked one for the rest. A large body is written once."""
        fn, lanes, (first, stop) = self.fn, node.lanes, self._bounds(node)
        (sums, period), size = self.open_sums(node), sum(1 for _ in walk(node.body))
        once = size > tuning.MAX_DUPLICATED or node.diverges
        whole = stop if once else stop - (fn.intrinsic("smax", stop - first, 0) & (lanes - 1))
        results = LastValues(self, node)

        def run(start: Reg, end: Reg) -> None:
            with fn.count(start, end, lanes) as index:
                self._step(node, results, index, stop - index if once else None, once)

        def steps(start: Reg, end: Reg) -> None:
            if _chunk_poll(node) is None:
                run(start, end)
                return
            with fn.count(start, end, POLL_INTERVAL) as chunk:
                results.bind()
                run(chunk, self._open_chunk(node, chunk, end))

        def remainder() -> None:
            with fn.when(fn.icmp("slt", whole, stop)):
                self._step(node, results, whole, stop - whole, False)

        search = self._sole_search(node)
        if not sums and search is None:
            steps(first, whole)
            if not once:
                remainder()
            results.bind()
            return
        block, after = lanes * period, fn.label()
        with fn.count(first, stop, block) as start:
            steps(start, fn.intrinsic("smin", start + block, whole))
            # A sum that finishes right after this loop ends its last block by itself.
            all_end = all(x.depth == self.loop_depth - 1 and x.across for x in sums)
            if all_end or not once:
                with fn.when(fn.icmp("sge", start + block, stop)):
                    if not once:
                        remainder()
                    if all_end:
                        fn.jump(after)
            for accumulator in sums:
                accumulator.end_block()
            if search is not None and (decided := search.is_decided()) is not None:
                with fn.when(decided):
                    fn.jump(after)
        fn.begin(after)

    def _sole_search(self, loop: Node) -> Accumulator | None:
        """The accumulator of a loop that does nothing but look for a true or false element."""
        others = [node for node in loop.body if node.op not in (Op.LOAD, Op.MAP) or may_warn(node)]
        if len({node.accumulator if node.op is Op.ACCUMULATE else node for node in others}) != 1:
            return None
        found = self.values.get(others[0].accumulator) if others[0].op is Op.ACCUMULATE else None
        return found if found is not None and found.dtype.kind == "b" else None

    def _step(
        self, node: Node, results: LastValues, index: Reg, left: Reg | None, may_be_full: bool
    ) -> None:
        """Emit one step of a vectorised loop, from `index`. `left` iterations remain, if given."""
        fn, count = self.fn, node.lanes
        self.lanes = lanes = Lanes(count, (node.index, node.lane))
        self.values[node.index], self.values[node.lane] = index, self.i64(0)
        if left is not None:
            lanes.active, elem = fn.intrinsic("smin", left, count), "i8" if count > 16 else "i32"
            few = fn.convert("trunc", lanes.active, elem)
            lanes.mask = fn.icmp("slt", fn.vector(elem, range(count)), fn.splat(few, count))
            lanes.is_full = fn.icmp("sge", left, count) if may_be_full else None
        body = node.body[_chunk_poll(node) is not None :]
        self.begin_step(node)
        results.bind()
        active = lanes.mask
        if node.diverges and lanes.mask:
            lanes.diverges, lanes.is_full, lanes.active = True, None, None
            target = self._open(node)
            self._diverged(body, lanes.mask)
        else:
            target = self._open(node)
            with self.nested():
                self.emit(body)
            fn.begin(target.label)
        results.take(target.variables, active)
        self.lanes = None


def _chunk_poll(loop: Node) -> Node | None:
    """The poll of a counted, innermost loop, which runs once for each chunk of iterations."""
    poll = poll_of(loop) if loop.trip_count is not None else None
    is_outer = poll is None or any(x.op is Op.LOOP or fills_array(x) for x in walk(loop.body))
    return None if is_outer or (poll and poll.results) else poll
