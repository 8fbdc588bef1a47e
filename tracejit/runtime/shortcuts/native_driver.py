"""A driver as machine code, for a trace that is a guard, at most one kernel, and a result.

A call that fails the guard misses, and goes on to the driver in Python. If the kernel exits,
`native_exits.py` is given the values that the guard has read, and finishes the call.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from tracejit import float_errors
from tracejit.backend import machine
from tracejit.backend.builder import Module, Reg
from tracejit.backend.calls import objects
from tracejit.backend.calls.table import Shortcut
from tracejit.backend.calls.writer import NAME, NotNative, ShortcutWriter
from tracejit.frontend.model.snapshots import Maker
from tracejit.frontend.model.symbolic import Choice, Mixed, Ref, Sym, is_concrete, tag_of
from tracejit.ir.nodes import Node, walk
from tracejit.ir.ops import Op
from tracejit.ir.python import operations as py
from tracejit.ir.python.operations import Basic, Operation
from tracejit.ir.support import Exit
from tracejit.ir.values import is_dynamic, type_of
from tracejit.passes.partition import has_bulk_work
from tracejit.runtime.counters import Counter
from tracejit.runtime.program import Program
from tracejit.runtime.shortcuts.native_exits import NativeExits
from tracejit.runtime.shortcuts.native_guard import NativeGuard

#: These need the driver: to take a generator's lock, or to keep a safepoint's values.
_NEED_DRIVER = (Op.DRAW, Op.SAFEPOINT)


def only_computes(body: Sequence[Node]) -> bool:
    """Whether a trace could have a native driver, if its scalar steps were in a kernel."""
    return not body[0].has_handlers and all(
        node.op not in _NEED_DRIVER and (node.removable or not node.op.runs_python)
        for node in walk(body[1:])
    )


class NativeDriver(NativeGuard):
    """Making one writes its code, or raises `NotNative`. `load` then compiles that."""

    def __init__(self, program: Program, runs: Counter, exits: NativeExits) -> None:
        body = program.trace.body
        if not only_computes(body) or len(program.kernels) > 1 or body[-1].op is not Op.RETURN:
            raise NotNative
        self._exits = exits
        self.module = Module(machine.host_features())
        super().__init__(ShortcutWriter(self.module), program.trace)
        self._write_call(program.load(), program.condition, runs)

    def load(self, cache: bool) -> Shortcut:
        return Shortcut(machine.load(self.module, cache=cache), NAME, self.out.table)

    def _write_call(
        self,
        kernels: dict[str, Callable[..., Any]],
        condition: Callable[[], bool] | None,
        runs: Counter,
    ) -> None:
        if has_bulk_work(self._trace.body):  # A caller in C may never look for signals itself.
            self.out.check_signals()
        self.write()
        if condition is not None:
            self._test_error_state(condition)
        *nodes, ending = self._trace.body[1:]
        if not kernels:
            self.out.count_call(runs.increment)
        for node in nodes:
            if node.op is Op.KERNEL:
                self._call_kernel(node, kernels[node.name], runs)
            elif node.op is Op.PYTHON:
                self.objects[node.result] = self._build(node.fn, node.inputs)
            else:
                raise NotNative
        self.out.finish(objects.incref(self.object(ending.value)))

    def _test_error_state(self, condition: Callable[[], bool]) -> None:
        """Repeat the quick test in `float_errors`, and call `condition` if that does not pass."""
        out, fn = self.out, self.fn
        passes = fn.variable(fn.const("i1", 0))
        if (recipe := float_errors.quick_test(condition)) is not None:
            variable, scope, name, position, filters = recipe
            last = out.named_item(out.constant(scope), name)
            state, seen, verdict = (objects.tuple_item(last, k) for k in (0, 1, position))
            is_same = fn.icmp("eq", objects.context_value(out.constant(variable)), state)
            fn.store(is_same & out.same(verdict, True), passes)
            if filters is not None:
                now = out.named_item(out.constant(filters), "filters")
                fn.store(fn.load(passes, "i1") & out.same_items(now, seen), passes)
        with fn.when(~fn.load(passes, "i1"), rare=True):
            self.require_in_python(py.CALL, [out.constant(condition)])

    def _call_kernel(self, node: Node, kernel: Callable[..., Any], runs: Counter) -> None:
        out, operands = self.out, [self.object(x) for x in (*node.inputs, *node.watched)]
        out.count_call(runs.increment)
        outcome = out.call_builtin(kernel, operands)
        with out.catching(outcome, Exit) as event, self.in_branch():
            known = self.lasting()
            hand_over = functools.partial(self._exits.hand_over, known)
            finish = out.call(hand_over, [event, *map(self.object, known)])
            out.forward(out.own(out.raise_if_null(finish)))
        out.own(out.raise_if_null(outcome))
        for k, value in enumerate(node.results):
            self.objects[value] = objects.tuple_item(outcome, k) if node.results[1:] else outcome

    def _sequence(self, cls: type, items: Sequence[Reg]) -> Reg:
        return self.out.own(self.out.raise_if_null(self.out.sequence(cls, items)))

    def _build(self, operation: Operation, operands: Sequence[Any]) -> Reg:
        if operation is Basic.COPY:
            return self.object(operands[0])
        if type(operation) is py.Nested and type(outer := operation.outer) is py.Build:
            items = [self._build(part, own) for part, own in operation.split(operands)]
            if outer.cls is not dict:
                return self._sequence(outer.cls, items)
            return self.out.dictionary(items)
        maker = operands[0] if operation == py.CALL else None
        if type(maker) is Maker and (tree := maker.as_tree()) is not None:
            return self._make(*tree, dict(zip(maker.operands, operands[1:], strict=True)))
        raise NotNative

    def _make(self, value: Sym, heap: dict[Any, Any], given: dict[Any, Any]) -> Reg:
        """What `symbolic.Builder` makes of a result that the branch taken decides."""
        if is_dynamic(value) or is_concrete(value):
            return self.object(given[value] if is_dynamic(value) else value)
        if type(value) is tuple or (type(value) is Ref and value.cls is list):
            cls, items = (tuple, value) if type(value) is tuple else (list, heap[value])
            return self._sequence(cls, [self._make(item, heap, given) for item in items])
        if type(value) is not Choice and type(value) is not Mixed:
            raise NotNative
        fn, place, tag = self.fn, self.fn.alloca("ptr"), self.int64(given[value.tag])
        kinds = {tag_of(kind): kind for kind in value.kinds} if type(value) is Mixed else {}
        for k in sorted(value.options if type(value) is Choice else kinds):
            with fn.when(fn.icmp("eq", tag, k)), self.in_branch():
                if type(value) is Choice:
                    fn.store(self._make(value.options[k], heap, given), place)
                else:
                    fn.store(self._convert(value, kinds[k], heap, given), place)
        return fn.load(place, "ptr")

    def _convert(self, value: Mixed, kind: Any, heap: dict[Any, Any], given: dict[Any, Any]) -> Reg:
        number, held = self._make(value.payload, heap, given), type_of(value.payload)
        if kind == held:
            return number
        if held.dtype.kind == "c":
            raise NotNative
        return self.out.own(self.out.raise_if_null(self.out.call(kind.cls, [number])))
