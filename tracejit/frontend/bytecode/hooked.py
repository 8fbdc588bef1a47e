"""Copies of the user's code with hooks at its loops, at its calls and at its entry.

In effect, the header of a loop gains

    if next(hook.ticks, END) is END and hook.call(iterator):
        return Stop([*stack, header, locals(), globals(), *cells])

The frame simply returns, so no `finally` runs, and whoever resumed it carries on from that header.
The first frame of a call has the user's code for its caller. So it drops its variables and returns
`takeover.call(stop)`, hidden as `hidden_frames.py` describes.

A call `f(x)` becomes `hook.call(f)(x)`. And the function begins with

    if globals() is hook.owner.namespace:
        if (result := hook.call(*parameters, *free_cells)) is not DECLINED:
            return result
"""

from __future__ import annotations

import builtins
import dataclasses
import inspect
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any

from tracejit.frontend.bytecode import cfg, stack
from tracejit.frontend.bytecode.hooks import DECLINED, Hook, Hooks, Origin, connect
from tracejit.frontend.bytecode.instructions import NULL, Opcode, next_indices
from tracejit.frontend.bytecode.native import NULL_FIRST, VERSION, Handler, Native, assemble
from tracejit.frontend.bytecode.stack import Slot
from tracejit.frontend.bytecode.translate import LOOP_ENDING, PREPARE_CALL, listing
from tracejit.frontend.bytecode.writer import Writer

_LOCALS, _GLOBALS = builtins.locals, builtins.globals
#: The most that a hook pushes, besides the frame's cells or parameters.
_WORKING_SLOTS = 8
#: The attributes that hooks load, which are added to the code's names.
_ATTRIBUTES = "ticks", "call", "owner", "namespace"
#: These take what they need from a dict at once, as in `f(**locals())` and `text % locals()`.
_CONSUMING = frozenset({"DICT_MERGE", "DICT_UPDATE", "BINARY_OP", "BINARY_SUBSCR", "CONTAINS_OP"})
_PREPARING_CALL = frozenset({Opcode.NULL, Opcode.SWAP, Opcode.NOP})
_STARRED = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS


class Stop(list[Any]):
    """What a frame gives up at a header."""

    def take(self, code: CodeType) -> tuple[int, dict[str, Any], list[Any], dict[str, Any]]:
        """The header, the bound variables, the stack and the globals. This list is left empty."""
        decoded = listing(code)
        cells = {name: self.pop() for name in reversed(decoded.slots) if name in decoded.cells}
        *slots, header, found, namespace = self
        self.clear()
        if found is namespace:
            return header, {}, slots, namespace
        variables = {name: found.pop(name) for name in decoded.slots if name in found}
        return header, variables | cells, slots, namespace


def loop_headers(code: CodeType) -> list[int]:
    """The headers at which a frame of `code` can stop."""
    decoded, graph, shapes = listing(code), cfg.analyse(code), stack.shapes(code)
    # Where a comprehension has a cell, or hides one, a variable's name does not tell what it holds.
    if any(name.endswith(".inner") for name in decoded.slots) or any(
        at.opcode is Opcode.MAKE_CELL
        or (at.opcode is Opcode.SAVE_LOCAL and at.arg in decoded.cells)
        for at in decoded.instructions[decoded.body :]
    ):
        return []
    # An empty slot of the stack is read through a variable, which `locals()` has to show.
    takes_nulls = bool(code.co_flags & inspect.CO_OPTIMIZED) and _spare_slot(code) is not None
    shared = _after_saved_locals(code)
    return [
        block.start
        for block in graph.blocks
        if graph.reducible and block.is_loop_header and block.start in shapes
        if takes_nulls or not any(slot.may_be_null for slot in shapes[block.start])
        if block.start not in shared
    ]


def _after_saved_locals(code: CodeType) -> set[int]:
    """The instructions at which the program may hold the result of `locals()` or `vars()`.

    Before Python 3.13 a frame has only one such dict, which any look at its variables rewrites.
    """
    if VERSION >= (3, 13) or not code.co_flags & inspect.CO_OPTIMIZED:
        return set()
    decoded, work = listing(code), []
    instructions = decoded.instructions
    for index, at in enumerate(instructions):
        if at.opcode is Opcode.LOAD_GLOBAL and at.arg in ("locals", "vars"):
            rest = range(index + 1, len(instructions))
            call = next(k for k in rest if instructions[k].opcode not in _PREPARING_CALL)
            if instructions[call].opcode is Opcode.CALL and not instructions[call].arg[0]:
                user = decoded.origins[call + 1][-1].name
                is_copied = user.startswith("LOAD_") and instructions[call + 1].arg == "copy"
                work += [] if is_copied or user in _CONSUMING else [call]
    reached = set[int]()
    while work:
        if (index := work.pop()) not in reached:
            reached.add(index)
            work += [*next_indices(instructions[index], index), *decoded.hidden_edges[index]]
    return reached


def _spare_slot(code: CodeType) -> int | None:
    decoded = listing(code)
    return next((k for k, name in enumerate(decoded.slots) if name not in decoded.cells), None)


def call_sites(code: CodeType) -> Iterator[int]:
    """The instructions before which a callee can be swapped: calls, and loads of methods."""
    shapes = stack.shapes(code)
    return (index for index in shapes if _callee_depth(code, index) is not None)


def _callee_depth(code: CodeType, index: int) -> int | None:
    """How far down the stack the callee is, or 0 if this instruction looks it up."""
    decoded = listing(code)
    at, native = decoded.instructions[index], decoded.origins[index][-1]
    if index < decoded.body or decoded.origins[index] is decoded.origins[index - 1]:
        return None
    if native.name == "LOAD_METHOD" or (
        native.name == "LOAD_ATTR" and VERSION >= (3, 12) and native.arg & 1
    ):
        # `ndarray.resize` counts the references to its array, and a bound method is one more.
        return None if at.arg == "resize" else 0
    if at.opcode is Opcode.CALL:
        count = int(at.arg[0])
    elif native.name == "CALL_FUNCTION_EX":
        count = 2 if at.opcode is Opcode.CALL_STAR else 1
    else:
        return None
    first, second = stack.shapes(code)[index][-count - 2 :][:2]
    if (first if NULL_FIRST else second) is Slot.NULL:
        return count + 1 if NULL_FIRST else count + 2
    is_comprehension = (first, second, count) == (Slot.VALUE, Slot.ITERATOR, 0)
    return 2 if is_comprehension else None


def has_hookable_entry(code: CodeType) -> bool:
    is_function = code.co_flags & inspect.CO_OPTIMIZED and not code.co_flags & _STARRED
    return bool(is_function) and stack.ITERATOR_PARAMETER not in code.co_varnames[:1]


def hooked_copy(code: CodeType, hooks: Hooks) -> CodeType:
    """A copy of `code` that is called in the same way."""
    return assemble_hooked(Writer(code), listing(code).natives, hooks, is_first=True)


def assemble_hooked(
    writer: Writer, natives: list[Native], hooks: Hooks, is_first: bool, **changes: Any
) -> CodeType:
    """Assemble `natives` with hooks. `is_first` is false for code that resumes a frame."""
    code, inserter = writer.code, _Inserter(writer, natives, hooks, is_first)
    natives = inserter.hooked()
    writer.constants[: len(hooks.constants)] = hooks.constants
    size = changes.pop("co_stacksize", code.co_stacksize) + len(writer.decoded.slots)
    return connect(
        assemble(
            natives,
            code,
            co_consts=(*writer.constants, Origin(code)),
            co_names=(*code.co_names, *_ATTRIBUTES),
            co_stacksize=size + _WORKING_SLOTS,
            **changes,
        )
    )


class _Inserter:
    """Writes the hooks into a copy of some natives. Their rare paths go at the end."""

    def __init__(self, writer: Writer, natives: list[Native], hooks: Hooks, is_first: bool) -> None:
        self._w, self._hooks, self._is_first = writer, hooks, is_first
        self._copies = {native: dataclasses.replace(native) for native in natives}
        self._rare: list[Native] = []
        #: The calls that go before RESUME, where the frame is hidden.
        self._hidden: list[Native] = []
        self._stopped, self._reraise = Native("NOP"), Native("RERAISE")

    def hooked(self) -> list[Native]:
        w, hooks, copies = self._w, self._hooks, self._copies
        origins = w.decoded.origins
        inserted: dict[Native, list[Native]] = {}
        for index, hook in hooks.calls.items():
            inserted[origins[index][0]] = self._call(index, hook)
        #: Where a backward jump lands, past the hook that counts arrivals.
        again: dict[Native, Native] = {}
        for header, (arrivals, iterations) in hooks.loops.items():
            first = origins[header][0]
            rest = inserted.get(first, [])
            counter = self._counter(iterations, (*rest, copies[first])[0], header)
            inserted[first] = [*self._counter(arrivals, counter[0]), *counter, *rest]
            again[first] = counter[0]

        def arrival(target: Native) -> Native:
            return inserted[target][0] if target in inserted else copies.get(target, target)

        natives: list[Native] = []
        for native, copy in copies.items():
            natives += [*inserted.get(native, ()), copy]
            if (target := copy.target) is not None:
                copy.target = again.get(target) if "BACKWARD" in copy.name else None
                copy.target = copy.target or arrival(target)
        for native in (*natives, *self._rare):
            if native.name == _JUMP_PAST:
                assert native.target is not None
                native.name, native.target = "JUMP_FORWARD", arrival(native.target)
            if native.handler:
                native.handler = dataclasses.replace(
                    native.handler, target=arrival(native.handler.target)
                )
        return self._with_ends(natives)

    def _with_ends(self, natives: list[Native]) -> list[Native]:
        start = next(k for k, native in enumerate(natives) if native.name == "RESUME")
        resume, body = natives[start], natives[start + 1 :]
        entry = (
            self._entry(*self._hooks.entry, body[0]) if self._is_first and self._hooks.entry else []
        )
        if self._hooks.loops:
            self._write(self._rare, resume, self._finish_stop)
        if self._hidden:
            self._hidden.insert(0, Native("JUMP_FORWARD", 0, resume.location, target=resume))
            self._rare.append(self._reraise)
        return [*natives[:start], *self._hidden, resume, *entry, *body, *self._rare]

    def _write(
        self, into: list[Native], like: Native, write: Callable[[], object], handled: bool = False
    ) -> list[Native]:
        """Add instructions that seem to be at `like`, and if `handled` are under its handler."""
        outer, self._w.natives, start = self._w.natives, into, len(into)
        write()
        self._w.natives = outer
        for native in into[start:]:
            native.location = native.location or like.location
            native.handler = native.handler or (like.handler if handled else None)
        return into

    def _load(self, hook: Hook, name: str) -> None:
        self._w.constant(hook)
        self._attribute(name)

    def _attribute(self, name: str) -> None:
        self._w.load_attribute(len(self._w.code.co_names) + _ATTRIBUTES.index(name))

    def _switch(self, onward: Native) -> None:
        self._w.emit("JUMP_FORWARD").target = onward

    def _go_back(self, onward: Native) -> Native:
        jump = self._w.emit("JUMP_BACKWARD_NO_INTERRUPT")
        jump.target = onward
        return jump

    def _counter(self, hook: Hook, onward: Native, header: int | None = None) -> list[Native]:
        """A hook that draws from `ticks`. At a `header`, its `call` may stop the frame."""
        w, start = self._w, len(self._rare)
        is_counted = header is not None and w.decoded.instructions[header].opcode is Opcode.FOR_ITER

        def exhausted() -> None:
            for name in LOOP_ENDING:
                w.emit(name)
            w.emit("COPY", 1) if is_counted else w.constant(None)
            self._load(hook, "call")
            w.encode([(Opcode.SWAP, 2), (Opcode.CALL, (0, ()))])
            if header is None:
                w.emit("POP_TOP")
                self._go_back(onward)
            else:
                branch = w.branch("TRUE")
                self._go_back(onward)
                branch.target = w.emit("NOP")

        def count() -> None:
            self._switch(onward)
            self._load(hook, "ticks")
            w.emit("FOR_ITER").target = self._rare[start]
            w.emit("POP_TOP")
            w.emit("POP_TOP")

        self._write(self._rare, onward, exhausted, handled=True)
        if header is not None:
            self._write(self._rare, onward, lambda: self._begin_stop(header))
        return self._write([], onward, count, handled=True)

    def _begin_stop(self, header: int) -> None:
        """Gather the stack and the variables into one list."""
        w, shape = self._w, stack.shapes(self._w.code)[header]
        w.constant(header)
        w.apply(_LOCALS, 0)
        w.apply(_GLOBALS, 0)
        for depth, slot in enumerate(reversed(shape), start=4):
            if slot.may_be_null:
                w.emit("SWAP", depth)
                self._replace_null(len(shape) + 2)
                w.emit("SWAP", depth)
        cells = [k for k, name in enumerate(w.decoded.slots) if name in w.decoded.cells]
        for cell in cells:
            w.load_cell(cell)
        w.emit("BUILD_LIST", len(shape) + 3 + len(cells))
        w.emit("JUMP_FORWARD").target = self._stopped

    def _replace_null(self, depth_below: int) -> None:
        """Turn an empty slot on top into `NULL`. Only a variable can take one off the stack."""
        w, spare = self._w, _spare_slot(self._w.code)
        assert spare is not None
        w.emit("STORE_FAST", spare)
        load, jump = w.emit("LOAD_FAST_CHECK", spare), w.emit("JUMP_FORWARD")
        load.handler = Handler(w.emit("POP_TOP"), depth_below, False)
        w.constant(NULL)
        jump.target = w.emit("NOP")

    def _finish_stop(self) -> None:
        w = self._w
        w.natives.append(self._stopped)
        w.apply(Stop, 1)
        if self._is_first:
            for slot, name in enumerate(w.decoded.slots):
                if name not in w.decoded.cells:
                    w.constant(None)
                    w.emit("STORE_FAST", slot)
            self._load(self._hooks.takeover, "call")
            w.emit("SWAP", 2)
            self._call_unseen(0)
        w.emit("RETURN_VALUE")

    def _call_unseen(self, count: int) -> None:
        w, start = self._w, len(self._hidden)
        jump, back = w.emit("JUMP_BACKWARD_NO_INTERRUPT"), w.emit("NOP")

        def call() -> None:
            w.emit("NOP")  # Since 3.13, a handler may be looked up at the unit before the call.
            w.encode([(Opcode.CALL, (count, ()))])
            w.emit("JUMP_FORWARD").target = back

        like = Native("NOP", handler=Handler(self._reraise, 0, False))
        like.location = w.decoded.origins[w.decoded.body - 1][0].location
        jump.target = self._write(self._hidden, like, call, handled=True)[start]

    def _call(self, index: int, hook: Hook) -> list[Native]:
        w, run = self._w, self._w.decoded.origins[index]
        onward, depth = self._copies[run[0]], _callee_depth(w.code, index)

        def swap_callee() -> None:
            self._switch(onward)
            self._load(hook, "call")
            if depth:
                w.encode([(Opcode.COPY, depth + 1), (Opcode.CALL, (0, ()))])
                w.emit("SWAP", depth + 1)
                w.emit("POP_TOP")
                return
            w.emit("SWAP", 2)
            w.load_attribute(w.code.co_names.index(w.decoded.instructions[index].arg))
            w.encode([(Opcode.CALL, (0, ())), *PREPARE_CALL])
            w.emit(_JUMP_PAST).target = w.decoded.origins[index + 1 + len(PREPARE_CALL)][0]

        return self._write([], onward, swap_callee, handled=True)

    def _entry(self, calls: Hook, compiled: Hook, onward: Native) -> list[Native]:
        w, code, start = self._w, self._w.code, len(self._rare)
        count, slots = code.co_argcount + code.co_kwonlyargcount, w.decoded.slots
        like = Native("NOP", location=onward.location)

        def offer() -> None:
            self._attribute("namespace")
            w.constant(_GLOBALS)
            w.encode([*PREPARE_CALL, (Opcode.CALL, (0, ()))])
            w.emit("IS_OP")
            branch = w.branch("TRUE")
            self._go_back(onward)
            branch.target = w.emit("NOP")
            self._load(compiled, "call")
            w.encode(PREPARE_CALL)
            for slot in range(count):
                w.emit("LOAD_DEREF" if slots[slot] in w.decoded.cells else "LOAD_FAST", slot)
            for slot in range(len(slots) - len(code.co_freevars), len(slots)):
                w.load_cell(slot)
            self._call_unseen(count + len(code.co_freevars))
            w.emit("COPY", 1)
            w.constant(DECLINED)
            w.emit("IS_OP")
            branch = w.branch("TRUE")
            w.emit("RETURN_VALUE")
            branch.target = w.emit("POP_TOP")
            self._go_back(onward)

        def switch() -> None:
            self._switch(onward)
            self._load(compiled, "owner")
            w.emit("JUMP_FORWARD").target = self._rare[start]

        self._write(self._rare, like, offer)
        second = self._write([], like, switch)
        return [*self._counter(calls, second[0]), *second]


#: A forward jump to one of the user's instructions, and so to any hook that is put before it.
_JUMP_PAST = "JUMP_PAST"
