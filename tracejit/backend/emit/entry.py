"""A kernel as a builtin function: its arguments, its results and its exits."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tracejit.backend.abi.kernel_calls import ENTRY, FINISHED, UNRELIABLE, Saved
from tracejit.backend.builder import Module, Reg
from tracejit.backend.emit import python_api
from tracejit.backend.emit.body import INTERRUPTED
from tracejit.backend.emit.callbacks import (
    LEAVING,
    OTHERWISE,
    REPORT,
    REQUIRE_UNDISTURBED,
    Callbacks,
)
from tracejit.backend.emit.overlap import any_overlap
from tracejit.backend.emit.python_api import is_null, null
from tracejit.backend.native import modes
from tracejit.backend.samplers import symbol_of
from tracejit.ir.nodes import Node
from tracejit.ir.ops import Fn, Op
from tracejit.ir.values import INT, Value, is_array
from tracejit.lowering.lower import Lowered


@dataclass(eq=False)
class Emitted:
    module: Module
    #: The node of each exit, by its number.
    exits: list[Node]
    saved: Saved


#: Each is called with a lowered kernel before it is emitted. Tests add one to verify it.
OBSERVERS: list[Callable[[Lowered], None]] = []


def emit_kernel(
    kernel: Lowered,
    features: frozenset[str],
    threads: int,
    *,
    fastmath: bool = False,
    keeps_gil: bool = False,
) -> Emitted:
    for observe in OBSERVERS:
        observe(kernel)
    module = Module(features)
    module.fastmath = fastmath
    fn = module.function(ENTRY, "ptr", ["ptr", "ptr", "i64"], public=True)
    entry = _KernelFunction(fn, kernel, kernel.body, threads)
    entry.gil.is_kept |= keeps_gil
    entry.write()
    # Such a kernel only sets up each of its threaded loops, once.
    tasks = [x for x in module.functions.values() if x.name.startswith("task")]
    module.is_tight = (
        bool(tasks) and not any(x.is_internal for x in tasks) and _runs_once(kernel.body)
    )
    return Emitted(module, entry.exits, entry.saved)


def _runs_once(body: Sequence[Node]) -> bool:
    """Whether the only loops outside tasks are those that go over the tasks' totals."""
    for node in (x for x in body if not x.threads):
        if node.op is Op.LOOP:
            counted = getattr(getattr(node.trip_count, "atom", None), "node", None)
            if counted is None or counted.fn is not Fn.TASK_COUNT:
                return False
        if not _runs_once(node.body):
            return False
    return True


class _KernelFunction(Callbacks):
    """The function that Python calls: it unboxes its inputs, runs the nest and returns or exits."""

    def write(self) -> None:
        fn, kernel = self.fn, self.kernel
        self.exits: list[Node] = []
        self.make_slots()
        self._number, self._result = fn.alloca("i64"), fn.variable(null(fn))
        self._exited, self._failed, self._end = fn.label(), fn.label(), fn.label()
        self._can_fail = False
        for k, value in enumerate(kernel.inputs):
            instance = fn.load(fn.offset(fn.parameters[1], k, "ptr"), "ptr")
            self.values[value] = python_api.unbox(instance, value.type)
        self._check_overlap()
        if self.updates_places:
            with fn.when(~self.answer(REQUIRE_UNDISTURBED), rare=True):
                fn.ret(null(fn))
        self.prepare_to_poll()
        self._safepoint: Node | None = None
        #: All the allocations after a safepoint share the code that exits there.
        self._safepoint_exits: dict[Node, str] = {}
        if kernel.may_warn:
            fn.call("tj_take_flags", "i32")
        self.emit(kernel.body)
        if fn.is_open:
            self._finish()
        self._write_endings()

    def emit_draw(self, node: Node) -> None:
        fn, result, generator, args = self.fn, node.result, node.generator, node.arguments
        if is_array(result):
            out, count = self.handle(result).data, self.index(result.type.size)
            self.spend(count)
        else:
            out, count = fn.alloca("i64"), self.i64(1)
        if node.needs_gil:
            self.gil.acquire()
        operands = self.values[generator], out, count, *map(self.reg, args)
        fn.call(symbol_of(node.fn), "void", *operands)
        if not is_array(result):
            self.values[result] = python_api.read(out, result.type.dtype)

    def emit_alloc(self, node: Node) -> None:
        self._safepoint = node.safepoint
        super().emit_alloc(node)
        self._safepoint = None

    def _check_overlap(self) -> None:
        """Hand the call to the second callback if inputs overlap, or if rounding is directed."""
        fn, written = self.fn, self.kernel.apart
        read = [x for x in self.kernel.inputs if is_array(x) and x not in written]
        arrays = [*written, *read] if written and len(written) + len(read) > 1 else []
        overlaps = any_overlap(fn, [self.extent(array) for array in arrays], len(written))
        with fn.when(modes.is_directed(fn) | overlaps, rare=True):
            fn.ret(self.call_with_arguments(OTHERWISE))

    def _flags(self) -> Reg:
        fn = self.fn
        if not self.kernel.may_warn:
            return self.i64(0)
        flags = fn.convert("zext", fn.call("tj_take_flags", "i32"), "i64")
        return fn.select(
            fn.load(self.tainted, "i1") & fn.icmp("ne", flags, 0), flags | UNRELIABLE, flags
        )

    def _take_exception(self) -> Reg:
        """Clear the pending exception and return it, or null if there is none."""
        fn = self.fn
        kind, value, traceback = slots = [fn.alloca("ptr") for _ in range(3)]
        fn.call("PyErr_Fetch", "void", *slots)
        fn.call("PyErr_NormalizeException", "void", *slots)
        error, frames = fn.load(value, "ptr"), fn.load(traceback, "ptr")
        with fn.when(~is_null(frames)):
            fn.call("PyException_SetTraceback", "i32", error, frames)
        for instance in frames, fn.load(kind, "ptr"):
            fn.call("Py_DecRef", "void", instance)
        return error

    def _report(self, number: Reg, flags: Reg, error: Reg | None = None) -> Reg:
        fn, more = self.fn, [] if error is None else [error]
        count = self.i64(0) if error is None else fn.convert("zext", ~is_null(error), "i64")
        outcome = self._tell(REPORT, number, flags, more, count)
        for instance in more:
            fn.call("Py_DecRef", "void", instance)
        return outcome

    def _leave(self, number: Reg, flags: Reg) -> Reg:
        fn, (_, given, count) = self.fn, self.fn.parameters
        places = range(len(self.kernel.inputs) + len(self.kernel.watched))
        arguments = [fn.load(fn.offset(given, k, "ptr"), "ptr") for k in places]
        return self._tell(LEAVING, number, flags, arguments, count)

    def _tell(self, position: int, number: Reg, flags: Reg, more: list[Reg], count: Reg) -> Reg:
        """Call back with the number, the flags, the exports' address and `count` of `more`."""
        fn, arguments = self.fn, self.fn.alloca("ptr", count=3 + len(more))
        values = number, flags, fn.convert("ptrtoint", self.slots, "i64")
        boxed = [fn.call("PyLong_FromLongLong", "ptr", value) for value in values]
        for k, instance in enumerate([*boxed, *more]):
            fn.store(instance, fn.offset(arguments, k, "ptr"))
        call = self.callback(position), arguments, count + 3, null(fn)
        outcome = fn.call("PyObject_Vectorcall", "ptr", *call)
        for instance in boxed:
            fn.call("Py_DecRef", "void", instance)
        return outcome

    def _box(self, value: Value) -> Reg:
        fn = self.fn
        if not is_array(value) or value not in self.kernel.view_candidates:
            return self.box_as_it_is(value)
        view_id, place, result = self.view_ids.of(value), self.i64(-1), fn.alloca("ptr")
        for k, candidate in enumerate(self.kernel.view_candidates[value]):
            place = fn.select(
                fn.icmp("eq", view_id, self.view_ids.of(candidate)), self.i64(k), place
            )
        is_candidate = fn.icmp("ne", view_id, 0) & fn.icmp("sge", place, 0)
        with fn.when(is_candidate):
            fn.store(python_api.box(fn, place, INT), result)
        with fn.when(~is_candidate), self.nested():
            fn.store(python_api.box_array(self, self.handle(value), value.type), result)
        return fn.load(result, "ptr")

    def _finish(self) -> None:
        fn, outputs = self.fn, self.kernel.outputs
        self.return_to_python()
        if not outputs:
            fn.call("Py_IncRef", "void", result := fn.symbol("python.None"))
        elif len(outputs) == 1:
            result = self._box(outputs[0])
        else:
            result = fn.call("PyTuple_New", "ptr", self.i64(len(outputs)))
            self.stop_if(is_null(result), INTERRUPTED)
            for k, value in enumerate(outputs):
                fn.call("PyTuple_SetItem", "i32", result, self.i64(k), self._box(value))
            with fn.when(~is_null(fn.call("PyErr_Occurred", "ptr")), rare=True):
                fn.call("Py_DecRef", "void", result)
                fn.jump(self._end)
        fn.store(result, self._result)
        # Read the flags last: LLVM may delay arithmetic until its result is stored.
        flags = self._flags()
        with fn.when(fn.icmp("ne", flags, 0) & ~is_null(result), rare=True):
            tell = self._leave if self.kernel.promoted else self._report
            outcome = tell(self.i64(FINISHED), flags)
            with fn.when(is_null(outcome)):
                fn.call("Py_DecRef", "void", result)
                fn.store(null(fn), self._result)
            fn.call("Py_DecRef", "void", outcome)
        fn.jump(self._end)

    def stop_if(self, condition: Reg, why: int | Reg, node: Node | None = None) -> None:
        fn = self.fn
        with fn.when(condition, rare=True), self.nested():
            if node is not None:
                self._exit([node], self.i64(0))
            elif (safepoint := self._safepoint) is None:
                self._can_fail = True
                fn.jump(self._failed)
            elif safepoint in self._safepoint_exits:
                fn.jump(self._safepoint_exits[safepoint])
            else:
                fn.begin(self._safepoint_exits.setdefault(safepoint, fn.label()))
                self._exit([safepoint], self.i64(0))

    def exit_at_one_of(self, condition: Reg, nodes: Sequence[Node], which: Reg) -> None:
        with self.fn.when(condition, rare=True), self.nested():
            self._exit(nodes, which)

    def _exit(self, nodes: Sequence[Node], which: Reg) -> None:
        fn = self.fn
        fn.store(which + len(self.exits), self._number)
        self.exits += nodes
        self.export(nodes[0])
        fn.jump(self._exited)

    def _raise_exit(self) -> None:
        fn, may_have_error = self.fn, any(x.op.takes_interrupts for x in self.exits)
        self.gil.acquire()
        error = self._take_exception() if may_have_error else None
        self.return_to_python()
        number, flags, event = fn.load(self._number, "i64"), self._flags(), fn.alloca("ptr")
        if self.kernel.promoted:
            fn.call("Py_DecRef", "void", self._leave(number, flags))
            fn.call("PyErr_Clear", "void")  # The handover makes the stores again.
        fn.store(self._report(number, flags, error), event)
        if any(x.snapshot.is_protected for x in self.exits):
            # A signal that has been waiting interrupts the callback, and must go with the exit.
            with fn.when(is_null(fn.load(event, "ptr")), rare=True):
                fn.store(self._report(number, flags, self._take_exception()), event)
        with fn.when(~is_null(raised := fn.load(event, "ptr"))):
            kind = fn.call("PyObject_Type", "ptr", raised)
            fn.call("PyErr_SetObject", "void", kind, raised)
            for instance in kind, raised:
                fn.call("Py_DecRef", "void", instance)

    def _write_endings(self) -> None:
        fn = self.fn
        if self.exits:
            fn.begin(self._exited)
            self._raise_exit()
            fn.jump(self._end)
        if self._can_fail:
            fn.begin(self._failed)
            self.gil.acquire()
            if self.appends is not None:
                self.appends.replay()
            with fn.when(is_null(fn.call("PyErr_Occurred", "ptr"))):
                fn.call("PyErr_NoMemory", "ptr")
        fn.begin(self._end)
        self.allocator.free_all()
        fn.ret(fn.load(self._result, "ptr"))
