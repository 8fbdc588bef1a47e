"""A threaded loop: its body becomes a function that the pool calls for each task."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tracejit import tuning
from tracejit.backend.builder import Reg
from tracejit.backend.emit.body import EXITED, INTERRUPTED, NO_MEMORY
from tracejit.backend.emit.control import Control
from tracejit.backend.emit.scope import Handle
from tracejit.backend.native.memory import is_traced
from tracejit.backend.native.pool import BESIDE_BLAS, MAY_POLL, SHORT
from tracejit.backend.native.system import acquire, release
from tracejit.backend.threads import MAX_THREADS
from tracejit.ir.nodes import Node, walk
from tracejit.ir.ops import Op
from tracejit.ir.values import Value, index_in, is_array, sizes_in, values_in

#: The words of a context's header. Word 0 asks the tasks to stop. Then come the kernel's lookout,
#: whether any task set `Body.tainted`, and the number of the check that failed.
_LOOKOUT, _TAINT, _FAILED, _HEADER = 1, 2, 3, 4


def _checks(loop: Node) -> list[Node]:
    """The checks and exits in a threaded loop. All go to one snapshot, from before the loop."""
    return [node for node in walk(loop.body) if node.op.is_side_exit]


def _captured(loop: Node, known: dict[Value, Any]) -> list[Value]:
    """The values from outside that the loop's body uses."""
    nodes = list(walk([loop]))
    made = {value for node in nodes for value in (*node.defines(), node.lane)}
    pending = [x for node in nodes[1:] for x in (*node.reads(), *values_in(node.first))]
    found: dict[Value, None] = {}
    for value in pending:
        pending += sizes_in(value.type)
        if value.node is not None and value.node.op.is_view and value not in known:
            pending += value.node.reads()
        elif value not in made:
            found[value] = None
    return list(found)


def _registers(value: Any) -> list[Reg]:
    if isinstance(value, Handle):
        return [value.data]
    return list(value) if isinstance(value, tuple) else [value]


class Threaded(Control):
    """Emits a threaded loop as a context of the values that it captures, and a call of the pool."""

    #: How many tasks enclose the code being written.
    nesting = 0

    def emit_tasks(self, node: Node) -> None:
        fn, captured = self.fn, _captured(node, self.values)
        registers = [_registers(self.values[value]) for value in captured]
        # Several values may be in one register, which is then passed once.
        passed = list({str(reg): reg for group in registers for reg in group}.values())
        context = fn.alloca("i64", count=len(passed) + _HEADER)
        for word in range(_HEADER):
            fn.store(self.i64(0), fn.offset(context, word, "i64"))
        for k, register in enumerate(passed, _HEADER):
            fn.store(register, fn.offset(context, k, "i64"))
        poll = next((x for x in walk(node.body) if x.op is Op.POLL), None)
        if poll is not None:
            fn.store(self.lookout_for(poll, for_tasks=True), fn.offset(context, _LOOKOUT, "i64"))
        task = fn.module.function(f"task{self.nesting}", "i32", ["ptr", "i64"])
        task.attributes.append("noinline")
        writer = _Task(task, self.kernel, node.body, self.threads)
        writer.nesting = self.nesting + 1
        writer.write(node, dict(zip(captured, registers, strict=True)), passed)
        name = fn.module.share(task, is_apart=task.size >= tuning.MIN_COMPILED_APART)

        count, status = self.index(index_in(node.trip_count)), fn.alloca("i32")
        is_shared = fn.icmp("sgt", count, 1)
        is_users = any(x.op is Op.LOOP and not x.nest for x in walk(node.body))
        if is_users and not self.is_task:
            self.gil.release()
        alone, shared, after = fn.label(), fn.label(), fn.label()
        fn.branch(is_shared, shared, alone)
        fn.begin(alone)
        fn.store(fn.call(name, "i32", context, self.i64(0)), status)
        fn.jump(after)
        fn.begin(shared)
        if not is_users and not self.is_task:
            self.gil.release()
        is_brief = not is_users and all(x.op is not Op.ROUTINE for x in walk(node.body))
        setting = min(self.threads, MAX_THREADS) + MAY_POLL * (poll is not None)
        setting += BESIDE_BLAS * (is_brief and self.kernel.has_large_product)
        options = self._unless_workers_need_gil(setting)
        if node.work is not None and is_brief:
            is_short = fn.icmp("ult", self.index(node.work), tuning.WAKING_WORK)
            options = options | fn.select(is_short, self.i64(SHORT), 0)
        fn.store(fn.call("tj_parallel", "i32", fn.symbol(name), context, count, options), status)
        fn.begin(after)
        self.spend(count << 15)
        if writer.may_taint:
            self.taint_if(fn.icmp("ne", fn.load(fn.offset(context, _TAINT, "i64"), "i64"), 0))
        if writer.may_stop or poll is not None:
            self._stop_with_tasks(node, poll, context, fn.load(status, "i32"))

    def _unless_workers_need_gil(self, setting: int) -> Reg:
        """While tracemalloc is on, allocating takes the GIL. A kernel that keeps it works alone."""
        fn = self.fn
        if not self.gil.is_kept or self.is_task:
            return self.i64(setting)
        return fn.select(is_traced(fn), self.i64(1), setting)

    def _stop_with_tasks(self, loop: Node, poll: Node | None, context: Reg, why: Reg) -> None:
        fn, checks = self.fn, _checks(loop)
        if poll is not None:
            self.stop_at(poll, fn.icmp("ne", why & INTERRUPTED, 0))
        if not checks:
            self.stop_if(fn.icmp("ne", why & NO_MEMORY, 0), NO_MEMORY)
        else:  # An earlier iteration may fail a check, so CPython has to find the first error.
            which = fn.load(fn.offset(context, _FAILED, "i64"), "i64")
            self.exit_at_one_of(fn.icmp("ne", why, 0), checks, which)

    def exit_at_one_of(self, condition: Reg, nodes: Sequence[Node], which: Reg) -> None:
        self.stop_if(condition, EXITED, nodes[0])


class _Task(Threaded):
    """Emits the function that runs one task. Where a kernel would exit, it returns a status."""

    is_task = True
    #: Whether the task can return a status other than 0.
    may_stop = False

    def write(self, loop: Node, captured: dict[Value, list[Reg]], passed: list[Reg]) -> None:
        fn = self.fn
        context, self.values[loop.index] = fn.parameters
        self._numbers = {check: k for k, check in enumerate(_checks(loop))}
        self._status, self._end = fn.variable(fn.const("i32", 0)), fn.label()
        received = {
            str(reg): fn.load(fn.offset(context, k, "i64"), reg.elem)
            for k, reg in enumerate(passed, _HEADER)
        }
        for value, group in captured.items():
            loaded = [received[str(reg)] for reg in group]
            if is_array(value):
                self.values[value] = Handle(loaded[0], loaded[0], fn.const("i1", 0))
            else:
                self.values[value] = loaded[0] if len(loaded) == 1 else tuple(loaded)
        self.emit(loop.body)
        fn.begin(self._end)
        if self.may_taint:
            with fn.when(fn.load(self.tainted, "i1"), rare=True):
                fn.store(self.i64(1), fn.offset(context, _TAINT, "i64"))
        if self.may_stop:
            with fn.when(fn.icmp("ne", fn.load(self._status, "i32"), 0), rare=True):
                release(1, context)
        self.allocator.free_all()
        fn.ret(fn.load(self._status, "i32"))

    def lookout_for(self, node: Node, *, for_tasks: bool) -> Reg:
        return self.fn.load(self.fn.offset(self.fn.parameters[0], _LOOKOUT, "i64"), "ptr")

    def call_poll(self, node: Node) -> None:
        super().call_poll(node)
        # Stop if asked to. The status stays 0, since the thread that asked reports the cause.
        self.stop_if(self.fn.icmp("ne", acquire(self.fn.parameters[0]), 0), 0)

    def stop_at(self, poll: Node, condition: Reg) -> None:
        self.stop_if(condition, INTERRUPTED)

    def stop_if(self, condition: Reg, why: int | Reg, node: Node | None = None) -> None:
        self.may_stop = True
        with self.fn.when(condition, rare=True):
            self.fn.store(self.fn.const("i32", 0).like(why), self._status)
            if node is not None:
                release(self._numbers[node], self.fn.offset(self.fn.parameters[0], _FAILED, "i64"))
            self.fn.jump(self._end)
