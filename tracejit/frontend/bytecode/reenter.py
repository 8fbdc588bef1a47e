"""Code that enters a function part of the way through.

It is the function's own body behind a new prologue. The frame's state arrives as one
sequence in an extra free variable. That slot comes after all others, so the body's
arguments keep their meaning, and it is emptied at once, so `locals()` does not show it.
"""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Iterator, Sequence
from types import CodeType
from typing import Any

from tracejit.frontend.bytecode.hooked import assemble_hooked
from tracejit.frontend.bytecode.hooks import Hooks
from tracejit.frontend.bytecode.instructions import Opcode, stack_effect
from tracejit.frontend.bytecode.native import assemble
from tracejit.frontend.bytecode.translate import LOOP_ENDING, PREPARE_CALL, listing
from tracejit.frontend.bytecode.writer import Writer

#: No frame resumes in the middle of these. They run no user code, or leave nothing to do after.
_NEVER_PENDING = frozenset(
    {
        *(Opcode.NOP, Opcode.UNSUPPORTED, Opcode.NULL, Opcode.POP, Opcode.COPY, Opcode.SWAP),
        *(Opcode.SAVE_LOCAL, Opcode.STORE_LOCAL, Opcode.MAKE_CELL),
        *(Opcode.JUMP, Opcode.RETURN, Opcode.YIELD, Opcode.RAISE),
    }
)

#: These have no single result, so what the pending call returns stands for their operand.
_REPEATED = frozenset({Opcode.JUMP_IF_TRUE, Opcode.JUMP_IF_FALSE, Opcode.UNPACK})

#: The most that the prologue pushes on top of the frame's state.
_WORKING_SLOTS = 7


def can_finish(code: CodeType, index: int) -> bool:
    """Say whether a call can stand in for instruction `index` of a resumed frame."""
    decoded = listing(code)
    return (
        decoded.resumable
        and index >= decoded.body
        and decoded.instructions[index].opcode not in _NEVER_PENDING
    )


def build_entry(
    code: CodeType,
    index: int,
    names: Sequence[str],
    nulls: Sequence[bool],
    pending: bool,
    hooks: Hooks | None = None,
) -> CodeType:
    """Build code that runs the rest of `code`, from instruction `index`.

    The last cell of its closure must hold the values of `names`, the pending call, and the stack
    from the top down, with any filler where `nulls` says so. Without `pending`, that call's place
    has an iterable of one item, which the frame draws as its first act. It takes a dummy argument
    if `code` takes any, as `super()` insists on one.
    """
    decoded = listing(code)
    prologue = Prologue(code, index)
    prologue.open_frame(names)
    prologue.restore(names, nulls)
    if pending:
        prologue.finish_instruction()
    else:
        prologue.draw_prelude()
    body = decoded.natives[decoded.natives.index(decoded.origins[decoded.body][0]) :]
    natives = prologue.natives + body
    changes: dict[str, Any] = {
        "co_freevars": (*code.co_freevars, ".state"),
        "co_argcount": min(code.co_argcount, 1),
        "co_posonlyargcount": 0,
        "co_kwonlyargcount": 0,
        "co_flags": code.co_flags & ~(inspect.CO_VARARGS | inspect.CO_VARKEYWORDS),
        "co_stacksize": max(code.co_stacksize, len(nulls)) + len(names) + _WORKING_SLOTS,
    }
    if hooks is not None:
        return assemble_hooked(prologue, natives, hooks, is_first=False, **changes)
    return assemble(natives, code, co_consts=tuple(prologue.constants), **changes)


class Prologue(Writer):
    """The instructions that go before the body, in the order of these methods."""

    def __init__(self, code: CodeType, index: int) -> None:
        super().__init__(code)
        self.index, self.origin = index, self.decoded.origins[index][-1]

    def open_frame(self, names: Sequence[str]) -> None:
        code, slots, cells = self.code, self.decoded.slots, self.decoded.cells
        self.emit("COPY_FREE_VARS", len(code.co_freevars) + 1)
        # Even a cell about to be replaced is made: `locals()` looks for the instruction.
        for slot, name in enumerate(slots[: len(slots) - len(code.co_freevars)]):
            if name in cells:
                self.emit("MAKE_CELL", slot)
        if code.co_flags & inspect.CO_GENERATOR:
            self.emit("RETURN_GENERATOR")
            self.emit("POP_TOP")
        self.emit("RESUME").location = self.origin.location
        if code.co_argcount and slots[0] not in names:
            self.emit("DELETE_DEREF" if slots[0] in cells else "DELETE_FAST", 0)

    def restore(self, names: Sequence[str], nulls: Sequence[bool]) -> None:
        """Bind the locals and fill the stack, leaving the pending call on top."""
        slots = {name: slot for slot, name in enumerate(self.decoded.slots)}
        self.emit("LOAD_DEREF", len(slots))
        self.emit("DELETE_DEREF", len(slots))
        self.emit("UNPACK_SEQUENCE", len(names) + 1 + len(nulls))
        for name in names:
            self.emit("STORE_FAST", slots[name])
        for depth, is_null in enumerate(reversed(nulls), start=3):
            if is_null:
                self.emit("PUSH_NULL")
                self.emit("SWAP", depth)
                self.emit("POP_TOP")

    def draw_prelude(self) -> None:
        """Run the prelude under the instruction's handler. Unlike a call, this takes no signal."""
        self.emit("UNPACK_SEQUENCE", 1).handler = self.origin.handler
        self.emit("POP_TOP")
        self.jump("JUMP_FORWARD", self.index)
        for native in self.natives[-3:]:
            native.location = self.origin.location

    def finish_instruction(self) -> None:
        """Make the pending call, then do what remains of the instruction's group."""
        instructions, origins = self.decoded.instructions, self.decoded.origins
        current = instructions[self.index]
        first = len(self.natives)
        if current.opcode is Opcode.FOR_ITER:
            self.take_item(current.arg)
        else:
            self.encode([*PREPARE_CALL, (Opcode.CALL, (0, ()))])
            if current.opcode in _REPEATED:
                self.encode([(current.opcode, current.arg)])
            elif (current.opcode is Opcode.APPLY and current.arg[0] is iter) or (
                current.opcode is Opcode.CALL
                and instructions[self.index + 1].opcode is Opcode.FOR_ITER
            ):
                self.apply(_require_iterator, 1)
            elif not stack_effect(current)[1]:
                self.emit("POP_TOP")

        following = self.index + 1
        while following < len(origins) and origins[following] is origins[self.index]:
            self.encode([(instructions[following].opcode, instructions[following].arg)])
            following += 1
        if self.natives[-1].name != "RETURN_VALUE":
            self.jump("JUMP_FORWARD", following)
        for native in self.natives[first:]:
            native.location, native.handler = self.origin.location, self.origin.handler

    def take_item(self, exhausted: int) -> None:
        """Get a loop's next item from the pending call, which may raise StopIteration."""
        self.apply(_calling_once, 1)
        step = self.emit("FOR_ITER")
        self.emit("SWAP", 2)
        self.emit("POP_TOP")
        self.jump("JUMP_FORWARD", self.index + 1)
        ending = [self.emit(name) for name in (*LOOP_ENDING, "POP_TOP")]
        step.target = ending[0]
        self.jump("JUMP_FORWARD", exhausted)


def _calling_once(pending: Callable[[], object]) -> Iterator[object]:
    return map(operator.call, [pending])


def _require_iterator(value: object) -> object:
    """Keep a non-iterator from FOR_ITER, which would crash on it."""
    if not hasattr(type(value), "__next__"):
        raise TypeError(f"iter() returned non-iterator of type {type(value).__name__!r}")
    return value
