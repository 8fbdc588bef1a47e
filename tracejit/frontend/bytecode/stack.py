"""What CPython assumes of each slot of the value stack, before each instruction."""

from __future__ import annotations

import dis
import enum
from types import CodeType

from tracejit.frontend.bytecode.cache import per_code
from tracejit.frontend.bytecode.instructions import Instruction, Opcode, next_indices, stack_effect
from tracejit.frontend.bytecode.native import Native
from tracejit.frontend.bytecode.translate import listing

#: The parameter through which a comprehension gets its iterator, where it is a function.
ITERATOR_PARAMETER = ".0"
#: These may push a function and its `self` where our listing has a bound method and NULL.
_METHOD_LOADS = frozenset({"LOAD_METHOD", "LOAD_ATTR", "LOAD_SUPER_ATTR", "LOAD_SPECIAL"})


class Slot(enum.Enum):
    VALUE = enum.auto()
    ITERATOR = enum.auto()
    NULL = enum.auto()
    VALUE_OR_NULL = enum.auto()

    @property
    def may_be_null(self) -> bool:
        return self in (Slot.NULL, Slot.VALUE_OR_NULL)


Shape = tuple[Slot, ...]


@per_code
def shapes(code: CodeType) -> dict[int, Shape]:
    """The stack before each instruction that can be reached without an exception."""
    decoded = listing(code)
    found: dict[int, Shape] = {0: ()}
    work = [0]
    while work:
        index = work.pop()
        instruction, before = decoded.instructions[index], found[index]
        if instruction.opcode is Opcode.FOR_ITER:
            # The loop that stands in for `any(generator)` does not call `iter` first.
            before = found[index] = (*before[:-1], Slot.ITERATOR)
        after = _after(instruction, decoded.origins[index][-1], before)
        for target in next_indices(instruction, index):
            if target not in found and target < len(decoded.instructions):
                exhausted = instruction.opcode is Opcode.FOR_ITER and target == instruction.arg
                found[target] = before[:-1] if exhausted else after
                work.append(target)
    return found


def _after(instruction: Instruction, native: Native, before: Shape) -> Shape:
    opcode, arg = instruction.opcode, instruction.arg
    if opcode is Opcode.UNSUPPORTED:
        number = dis.opmap[native.name]
        has_argument = number in getattr(dis, "hasarg", range(dis.HAVE_ARGUMENT, 256))
        growth = dis.stack_effect(number, native.arg if has_argument else None, jump=False)
        return (before + (Slot.VALUE,) * growth)[: len(before) + growth]
    if opcode is Opcode.SWAP:
        slots = list(before)
        slots[-1], slots[-arg] = slots[-arg], slots[-1]
        return tuple(slots)
    if opcode is Opcode.SAVE_LOCAL:
        pushed = Slot.VALUE_OR_NULL
    elif opcode is Opcode.NULL:
        pushed = Slot.VALUE_OR_NULL if native.name in _METHOD_LOADS else Slot.NULL
    elif (opcode is Opcode.APPLY and arg[0] is iter) or (
        opcode is Opcode.LOAD_LOCAL and arg == ITERATOR_PARAMETER
    ):
        pushed = Slot.ITERATOR
    else:
        pushed = Slot.VALUE
    pops, pushes = stack_effect(instruction)
    return before[: len(before) - pops] + (pushed,) * pushes
