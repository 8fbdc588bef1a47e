"""The table of instructions' handlers, and doing one instruction."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tracejit.frontend.bytecode.instructions import Opcode, stack_effect
from tracejit.objects.core.path import Path
from tracejit.objects.model.values import Call, Const, Value
from tracejit.objects.operations import calls, catching, patterns
from tracejit.objects.operations.calls import Entered
from tracejit.objects.operations.iteration import END

#: A handler is given the path, the instruction's argument and its operands, which stay on the
#: stack.
Result = Value | Call | Entered
Handler = Callable[..., Result]
HANDLERS: dict[Opcode, Handler] = {}
#: By the names of CPython's instructions.
_UNTRANSLATED: dict[str, Any] = patterns.HANDLERS | catching.HANDLERS


def handles(*opcodes: Opcode) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(opcodes, handler))
        return handler

    return register


def calling(function: object, *args: Value) -> Call:
    return Call(Const(function), list(args))


def execute(p: Path) -> None:
    """Do the instruction, or finish it with the outcome that a branch has left."""
    frame, result = p.frame, p.outcome
    if result is None:
        instruction = frame.instruction
        if instruction.opcode is Opcode.UNSUPPORTED and instruction.arg in _UNTRANSLATED:
            _UNTRANSLATED[instruction.arg](p)
            p.is_split = False  # The rest of a pattern relies on the class that it has found.
            return go_to(p, frame.index + 1)
        if (handler := HANDLERS.get(instruction.opcode)) is None:
            name = (
                instruction.arg
                if instruction.opcode is Opcode.UNSUPPORTED
                else instruction.opcode.name
            )
            raise p.give_up(f"the instruction {name}")
        operands = frame.stack[len(frame.stack) - stack_effect(instruction)[0] :]
        found = handler(p, instruction.arg, *operands)
    else:
        found, p.outcome = result, None
    if type(found) is Call:
        found = calls.call(p, found)
    if not isinstance(found, (Entered, Call)):
        finish(p, found, has_operands=True)


def go_to(p: Path, index: int) -> None:
    p.frame.index, p.has_moved = index, True


def finish(p: Path, result: Value, *, has_operands: bool) -> None:
    """Give the frame's instruction its result, and move on."""
    frame = p.frame
    instruction, stack = frame.instruction, frame.stack
    opcode, (pops, pushes) = instruction.opcode, stack_effect(instruction)
    if has_operands:
        del stack[len(stack) - pops :]
    if opcode in _REPEATED:  # The result stands for the operand, in a form that is native.
        stack.append(result)
        p.has_moved = False
    elif opcode is Opcode.FOR_ITER and type(result) is Const and result.value is END.value:
        stack.pop()
        go_to(p, instruction.arg)
    else:
        stack += [result] * pushes
        go_to(p, frame.index + 1)


_REPEATED = (Opcode.JUMP_IF_TRUE, Opcode.JUMP_IF_FALSE, Opcode.UNPACK)


def moved(p: Path, index: int) -> Entered:
    go_to(p, index)
    return Entered()
