"""A trace as Python source.

Run as it is, this is the evaluator: op by op in NumPy. Once passes have gathered
nodes into kernels, the same source is the driver that calls them.
"""

from __future__ import annotations

import functools
import itertools
import linecache
import time
from collections.abc import Callable, Sequence
from typing import Any

from tracejit.ir.kernels import can_redo, driver_nodes, locked_by
from tracejit.ir.names import Names, printable
from tracejit.ir.nodes import Node, Trace, Watch, has_loop, jumps_to, under_views
from tracejit.ir.ops import Op
from tracejit.ir.originals import np
from tracejit.ir.python import interrupts
from tracejit.ir.python import operations as py
from tracejit.ir.python.expressions import Speller
from tracejit.ir.python.liveness import Deletions
from tracejit.ir.python.operations import Basic
from tracejit.ir.python.prologue import DriverPrologue
from tracejit.ir.python.spelling import is_statement, spell_operation, spell_type_test
from tracejit.ir.support import MISS, array_pattern
from tracejit.ir.values import Operand, Scalar, Value, is_dynamic

_LONGEST_INLINED = 60
#: Holds signals back until the user's frames are rebuilt. See `runtime/held_signals.py`.
_HOLD = "on_exit.hold()"


def _tests_for_a_number(step: Node) -> bool:
    cls = step.inputs[1] if type(step.fn) is py.TypeIs else None
    return isinstance(cls, type) and issubclass(cls, (int, float, complex, np.number))


class Source:
    """Defines `run(args, kwargs)`, which returns `MISS` if the entry guard fails.

    When a node exits, `run` returns `on_exit(exit, locals)`. With `array_test`, a quick
    sufficient test, guards test an array in Python only where that fails. Each poll that can
    exit also watches `also_watched`.

    A signal's exception can come at any call. In a trace with `try` or `with` it exits too, with
    no node. The variable `safepoint` then holds the latest SAFEPOINT and its values, and
    `has_changed` says whether anything visible has been done since.
    """

    def __init__(
        self,
        trace: Trace,
        *,
        readable: bool = False,
        prologue: DriverPrologue | None = None,
        array_test: Callable[[Any, Any], bool] | None = None,
        also_watched: Sequence[Watch] = (),
    ) -> None:
        self._also_watched = also_watched
        self._readable, self._array_test = readable, array_test
        self.names = Names(readable)
        self._name = self.names.of
        self._speller = self._new_speller()
        self._speller.spells_numbers = readable
        self._inliner = Speller(self._inline, self._speller.constant)
        #: The text for each value that the current guard has computed.
        self._inlined: dict[Value, str] = {}
        self.namespace = self._speller.namespace
        self.namespace.update(MISS=MISS, interrupts=interrupts)
        self.namespace.update(starmap=itertools.starmap, clock=time.monotonic)
        self._lines: list[str] = []
        #: The node behind each line, if there is one.
        self.origins: list[Node | None] = []
        self._deletions = Deletions(trace.body)
        self._depth = 0
        self._where: Any = None
        #: The regions that are open as Python loops, each with the targets of jumps that leave it.
        self._loops: list[tuple[Node, set[Node]]] = []
        self._labels: dict[Node, int] = {}
        self.entry = trace.body[0]
        self._has_handlers = self.entry.has_handlers
        self._prologue = prologue or DriverPrologue()
        self._write_function(trace, self._prologue)
        self.text = "\n".join(self._lines) + "\n"

    def _new_speller(self) -> Speller:
        return Speller(self._name)

    def _inline(self, value: Value) -> str:
        """A value's text in a guard, where arithmetic that the trace does later is written out.

        A long part gets a line of its own, or the text would double with each value used twice.
        """
        if value.node is None or value.node.op is not Op.MAP or not isinstance(value.type, Scalar):
            return self._name(value)
        if value not in self._inlined:
            text = self._inliner.expression(value.node)
            if len(text) > _LONGEST_INLINED:
                self._line(f"{(name := self._name(Value(value.type)))} = {text}")
                self._inlined[value] = name
            else:
                self._inlined[value] = f"({text})"
        return self._inlined[value]

    def _line(self, text: str, node: Node | None = None) -> None:
        where = node.where if node else None
        if self._readable and where and (where.file, where.line) != self._where:
            self._where = where.file, where.line
            self._line("# " + citation(where))
        self._lines.append("    " * self._depth + text)
        self.origins.append(node)

    def _suite(self, head: str, write: Callable[[], Any], node: Node | None = None) -> None:
        self._line(head, node)
        self._depth += 1
        count = len(self._lines)
        write()
        if len(self._lines) == count:
            self._line("pass")
        self._depth -= 1

    def _write_function(self, trace: Trace, prologue: DriverPrologue) -> None:
        entry, *rest = trace.body
        self.names.update(zip(trace.parameters, ("args", "kwargs"), strict=True))

        def missed() -> None:
            self._line("if interrupts.is_asynchronous(error): raise")
            self._line("return MISS")

        def run() -> None:
            self._suite("try:", lambda: self._steps(entry, lambda _: "return MISS"))
            self._suite("except Exception as error:", missed, entry)
            for line in prologue.lines(self.namespace):
                self._line(line)
            if not rest:
                return
            if self._also_watched or any(x.watches for x in driver_nodes(rest)):
                self._line("next_look = 0")
            if self._has_handlers:
                self._line("safepoint = None")
            self._suite("try:", lambda: self._body(rest, ()))
            self._suite("except support.Exit as exit_:", lambda: self._line("left = exit_"))
            if self._has_handlers:
                unexpected = f"{_HOLD}; left = support.Exit(None, error=error)"
                self._suite("except BaseException as error:", lambda: self._line(unexpected))
                self._line(_HOLD)
            self._line("return on_exit(left, locals())")

        self._suite("def run(args, kwargs):", run)

    def _exit(self, node: Node, extra: str = "") -> str:
        return f"raise support.Exit({self._speller.constant(node)}{extra})"

    def _exit_on_error(self, node: Node, write: Callable[[], None]) -> None:
        self._suite("try:", write, node)
        is_all = self._has_handlers or node.effect
        if is_all and node.op is not Op.PYTHON:
            self._suite("except support.Exit:", lambda: self._line("raise"))
        hold = f"{_HOLD}; " * self._has_handlers
        leave = functools.partial(self._line, hold + self._exit(node, ", error=error"))
        self._suite(f"except {'BaseException' if is_all else 'Exception'} as error:", leave)

    def _steps(self, guard: Node, fail: Callable[[Node], str]) -> None:
        self._inlined.clear()
        for step in guard.body:
            if step.op is Op.REQUIRE:
                self._line(f"if not ({self._test(step, guard)}): {fail(step)}", step)
            else:
                self._line(self._assignment(step), step)

    def _test(self, step: Node, guard: Node) -> str:
        operands = [*map(self._tested, step.inputs)]
        if guard is not self.entry and not self._readable and _tests_for_a_number(step):
            # This may stand between the read and the store of `counts[key] += 1`, where a call
            # of `type` would let a signal handler or another thread in.
            found = f"support.CLASS_OF[{operands[0]}]"
            return spell_type_test(step.fn, found, operands, self._speller.operand)
        text = spell_operation(step.fn, operands, self._speller.operand)
        if self._array_test is None or step.fn is not Basic.HAS_LAYOUT:
            return text
        array, *layout = step.inputs
        test, pattern = map(self._speller.constant, (self._array_test, array_pattern(*layout)))
        return f"{test}({self._name(array)}, {pattern}) or {text}"

    def _tested(self, operand: Operand) -> str:
        # CPython cannot cache the attributes of a module that has `__getattr__`, as NumPy's does.
        if isinstance(operand, type) and not self._readable:
            return self._speller.constant(operand)
        return self._inliner.operand(operand)

    def _assignment(self, node: Node) -> str:
        text = self._speller.expression(node)
        if node.op.writes or node.op is Op.APPEND or is_statement(node.fn):
            return text + "".join(f"; {self._name(result)} = None" for result in node.results)
        is_unpacked = type(node.fn) is py.Unpacked
        if is_unpacked and node.fn.sequence == py.SHAPE and len(node.results) == 1:
            return f"{self._name(node.result)} = len({self._speller.bare(node.inputs[0])})"
        return f"{', '.join(map(self._name, node.results))}{',' * is_unpacked} = {text}"

    def _body(self, body: Sequence[Node], tails: tuple[Node, ...]) -> None:
        """Write nodes. A jump to any of `tails` need only fall off the end."""
        for position, node in enumerate(body):
            self._delete(self._deletions.before.get(node))
            if node.op is Op.IF and tails and jumps_to(node.body, tails):
                condition = self._speller.bare(node.condition)
                self._suite(f"if {condition}:", lambda: self._body(node.body, tails), node)  # noqa: B023
                self._suite("else:", lambda: self._body(body[position + 1 :], tails))  # noqa: B023
                return
            if node.op is Op.KERNEL:
                self._kernel(node, body[position + 1 : position + 2])
            else:
                self._node(node, tails)

    def _delete(self, values: Sequence[Value] | None) -> None:
        if values:
            self._line("del " + ", ".join(map(self._name, values)))

    def _node(self, node: Node, tails: tuple[Node, ...]) -> None:
        op, spell = node.op, self._speller.bare
        changes = self._has_handlers and (node.visible or (node.effect and not node.quiet))
        if self._has_handlers and node.fn is Basic.RELEASE:
            self._line("safepoint = None", node)  # The safepoint would keep the object alive.
        if changes and not node.can_exit:
            self._line("has_changed = True", node)
        if op is Op.JUMP:
            self._jump(node, tails)
        elif op is Op.IF:
            self._suite(f"if {spell(node.condition)}:", lambda: self._body(node.body, ()), node)
        elif op is Op.BLOCK:
            self._block(node)
        elif op is Op.LOOP:
            self._loop(node)
        elif op is Op.RETURN:
            if self._has_handlers and self.entry.is_loop:  # CPython must still resume the frame.
                self._line(_HOLD, node)
            self._line(f"return {spell(node.value)}", node)
        elif op is Op.CHECK:
            self._line(f"if not {spell(node.condition)}: {self._exit(node)}", node)
        elif op is Op.EXIT:
            self._line(self._exit(node), node)
        elif op is Op.GUARD:
            self._exit_on_error(
                node, lambda: self._steps(node, functools.partial(self._fail, node))
            )
        elif op is Op.SAFEPOINT:
            self._safepoint(node)
        elif op is Op.POLL:
            self._watch(node)
            for result in node.results:  # Here any poll may be the one to look.
                self._line(f"{self._name(result)} = True", node)
        elif op is Op.PYTHON and node.can_exit:
            text = self._assignment(node)
            if type(node.fn) is py.Call and node.fn.enters:  # Unpacking runs no signal handler.
                self._line(f"call = starmap({spell(node.inputs[-1])}, [()])", node)
                text = f"{self._name(node.result)}, = call"
            self._exit_on_error(node, lambda: self._line(text, node))
            if changes:
                self._line("has_changed = True", node)
        elif op is not Op.WARN:  # In NumPy, the operation itself warns.
            self._line(self._assignment(node), node)
        for step in node.body if op is Op.GUARD else (node,):
            if step.observe is not None:
                site = self._speller.constant(step.observe)
                self._line(f"observe({site}, {self._name(step.result)})", step)

    def _fail(self, guard: Node, step: Node) -> str:
        return self._exit(guard, f", step={self._speller.constant(step)}")

    def _safepoint(self, node: Node) -> None:
        if self._has_handlers:
            values = map(self._name, under_views(node.snapshot.values()))
            held = "".join(f"{x}, " for x in (self._speller.constant(node), *values))
            self._line(f"safepoint, has_changed = ({held}), False", node)

    def _watch(self, poll: Node) -> None:
        watches = [*poll.watches, *(self._also_watched if poll.can_exit else ())]

        def write() -> None:
            for step, expected, complain in watches:
                now, then = self._speller.expression(step), self._speller.constant(expected)
                then = self._speller.operand(expected) if is_dynamic(expected) else then
                changed = f"({now}) is not {then} and not interrupts.is_same({now}, {then})"
                test = f"not ({now})" if step.op is Op.REQUIRE else changed
                fail = complain and f"has_changed = True; {self._speller.constant(complain)}()"
                self._line(f"if {test}: {fail or self._exit(poll)}", poll)

        def look() -> None:
            self._line(f"next_look = clock() + {interrupts.POLL_SECONDS}")
            if poll.published:
                self._line(self._speller.expression(poll.snapshot.stores), poll)
            if watches[0].complain:
                write()
            else:
                self._exit_on_error(poll, write)

        if watches:
            self._suite("if clock() > next_look:", look, poll)

    def _kernel(self, node: Node, following: Sequence[Node]) -> None:
        name, results = node.name, ", ".join(map(self._name, node.results))
        operands = [*map(self._speller.bare, node.inputs), *map(self._name, node.watched)]
        call = f"{name}({', '.join(operands)})"

        def write() -> None:
            if generators:
                self._line("[*taking]", node)
            if not self._has_handlers or (can_redo(node) and not has_loop(node)):
                self._line(f"{results} = {call}" if results else call, node)
                return
            # CPython looks for signals after each call, and would lose the results to one.
            # So the kernel runs while an iterator is unpacked, and a safepoint comes first.
            self._line(f"call = starmap({name}, [({''.join(f'{x}, ' for x in operands)})])", node)
            self._line(f"has_changed = True; ({results or 'call'}), = call")
            for safepoint in following if generators else ():
                if safepoint.op is Op.SAFEPOINT:
                    self._safepoint(safepoint)

        for line in self._prologue.lines_before_kernel():
            self._line(line, node)
        if generators := locked_by(node):
            names = ", ".join(map(self._name, generators))
            self._line(f"taking, freeing = support.locking({names})", node)
            self._suite("try:", write, node)
            self._suite("finally:", lambda: self._line("[*freeing]", node), node)
        else:
            write()

    def _pass(self, results: Sequence[Value], operands: Sequence[Operand], node: Node) -> None:
        names = [self._name(result) for result in results]
        pairs = [
            (a, b) for a, b in zip(names, map(self._speller.bare, operands), strict=True) if a != b
        ]
        if pairs:
            self._line(f"{', '.join(a for a, _ in pairs)} = {', '.join(b for _, b in pairs)}", node)
        self._delete(self._deletions.passed[node])

    def _label(self, region: Node) -> int:
        return self._labels.setdefault(region, len(self._labels) + 1)

    def _jump(self, node: Node, tails: tuple[Node, ...]) -> None:
        target = node.target
        self._pass(target.results, node.inputs, node)
        if target in tails:
            return
        if self._loops[-1][0] is target:
            self._line("continue" if target.op is Op.LOOP else "break", node)
            return
        for region, passing in reversed(self._loops):
            if region is target:
                break
            passing.add(target)
        self._line(f"jump = {self._label(target)}; break", node)

    def _repeat(self, head: str, region: Node, write: Callable[[], None]) -> None:
        """A Python loop. A jump to a region further out sets `jump` and breaks."""
        passing: set[Node] = set()
        mark = len(self._lines)
        self._loops.append((region, passing))
        self._suite(head, write, region)
        self._loops.pop()
        if not passing:
            return
        self._lines.insert(mark, "    " * self._depth + "jump = 0")
        self.origins.insert(mark, None)
        outer = self._loops[-1][0]
        if outer in passing:
            onward = "continue" if outer.op is Op.LOOP else "break"
            self._line(f"if jump == {self._label(outer)}: jump = 0; {onward}")
        if passing - {outer}:
            self._line("if jump: break")

    def _block(self, node: Node) -> None:
        if node.speculative:
            self._line(f"{self._name(node.result)} = False", node)
        elif _only_tail_jumps(node.body, node):
            self._body(node.body, (node,))
        else:
            self._repeat("while True:", node, lambda: self._body(node.body, ()))

    def _loop(self, node: Node) -> None:
        count, initial = node.trip_count, node.passed
        self._pass(node.results, initial, node)
        head = "while True:"
        if count is not None:
            head = f"for {self._name(node.index)} in range({self._speller.bare(count)}):"
        tails = (node,) if _only_tail_jumps(node.body, node) else ()
        self._repeat(head, node, lambda: self._body(node.body, tails))


def citation(where: Any) -> str:
    """A place and its source line, as text that cannot end a comment."""
    source = linecache.getline(where.file, where.line).strip()
    text = where.place + (f": {source}" if source else "")
    return printable(text)


def _only_tail_jumps(body: Sequence[Node], target: Node, depth: int = 0) -> bool:
    """Whether nested `if` and `else` can express every jump to `target`."""
    for node in body:
        if node.body and jumps_to(node.body, [target]):
            depth += 1
            if node.op is not Op.IF or depth > 8 or not _only_tail_jumps(node.body, target, depth):
                return False
    return True
