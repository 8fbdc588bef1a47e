"""Our own instruction set, the same on every version of CPython.

The value stack mirrors CPython's slot for slot, NULL slots included, so that a frame
can be handed back at any instruction that is `resumable`.
"""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import Any, Final


class _Null(enum.Enum):
    NULL = enum.auto()

    def __repr__(self) -> str:
        return "NULL"


#: Stands for an empty slot of the value stack.
NULL: Final = _Null.NULL


class Opcode(enum.Enum):
    """Stack effects are written `before -- after`, with the top on the right."""

    __hash__ = object.__hash__  # Enum's own is written in Python.

    NOP = enum.auto()
    UNSUPPORTED = enum.auto()  # arg: the name of CPython's opcode
    CONST = enum.auto()  # -- arg
    NULL = enum.auto()  # -- NULL
    POP = enum.auto()
    COPY = enum.auto()  # pushes stack[-arg]
    SWAP = enum.auto()  # exchanges stack[-1] and stack[-arg]

    # The argument of these is a name.
    LOAD_LOCAL = enum.auto()  # raises if unbound
    SAVE_LOCAL = enum.auto()  # pushes the local, or NULL if unbound, and unbinds it
    STORE_LOCAL = enum.auto()  # storing NULL unbinds
    DELETE_LOCAL = enum.auto()
    MAKE_CELL = enum.auto()  # wraps the local, bound or not, in a new cell, in place
    LOAD_CELL = enum.auto()  # cells, free ones too, live among the locals
    STORE_CELL = enum.auto()
    DELETE_CELL = enum.auto()
    LOAD_GLOBAL = enum.auto()
    STORE_GLOBAL = enum.auto()
    LOAD_ATTR = enum.auto()  # object -- value; a method load adds NULL and maybe SWAP
    STORE_ATTR = enum.auto()  # value object --
    DELETE_ATTR = enum.auto()  # object --
    LOAD_SUPER_ATTR = enum.auto()  # super class self -- value
    LOAD_SPECIAL = enum.auto()  # object -- its bound special method
    IMPORT = enum.auto()  # level fromlist -- module
    IMPORT_FROM = enum.auto()  # module -- module value

    #: operands -- result. arg: (function, operand count), where the function is the
    #: one in `operator` (add, iadd, neg, lt, is_, not_, truth, getitem, contains, ...),
    #: or `iter`, `tuple`, `slice`, `str`, `repr`, `ascii` or `format`.
    APPLY = enum.auto()
    STORE_ITEM = enum.auto()  # value container key --
    DELETE_ITEM = enum.auto()  # container key --
    BUILD = enum.auto()  # arg: (tuple, list, set, dict or str, slots); dict: k v k v
    BUILD_KEYED = enum.auto()  # arg values, then a tuple of keys -- dict
    #: operands --. arg: (method name, depth, operand count). Pops the operands, then
    #: calls "append", "extend", "add", "update", "__setitem__" or "merge" (an update
    #: that refuses duplicates) on stack[-depth].
    GROW = enum.auto()
    UNPACK = enum.auto()  # arg: (before, after), where after is None without a star

    #: first second arguments -- result. arg: (argument count, keyword names). One of
    #: the first two is NULL; or else `second` is an extra leading argument.
    CALL = enum.auto()
    CALL_STAR = enum.auto()  # first second args kwargs -- result; kwargs may be NULL
    #: parts code -- function. arg: the names of the parts, deepest first, out of
    #: "defaults", "kwdefaults", "annotations" and "closure".
    MAKE_FUNCTION = enum.auto()
    #: part function -- function. arg: one such name, or "annotate" for `__annotate__`.
    SET_FUNCTION_PART = enum.auto()

    JUMP = enum.auto()  # The argument of a jump is an index into the instructions.
    JUMP_IF_TRUE = enum.auto()  # condition --
    JUMP_IF_FALSE = enum.auto()  # condition --
    #: iterator -- iterator item. When it is exhausted: iterator --, and jumps.
    FOR_ITER = enum.auto()
    RETURN = enum.auto()  # value --
    YIELD = enum.auto()  # value -- sent
    RAISE = enum.auto()  # ends the block; arg: the operand count


@dataclass(frozen=True, slots=True)
class Instruction:
    opcode: Opcode
    arg: Any
    line: int
    #: The first and past-the-last columns, where CPython knows them on that line.
    columns: tuple[int, int] | None
    #: Whether CPython can resume so as to run this instruction next.
    resumable: bool
    #: Where the innermost `try` or `with` of this function that covers it sends an exception.
    handler: int | None

    @property
    def protected(self) -> bool:
        return self.handler is not None


JUMPS = frozenset({Opcode.JUMP, Opcode.JUMP_IF_TRUE, Opcode.JUMP_IF_FALSE, Opcode.FOR_ITER})

_NO_FALL_THROUGH = frozenset({Opcode.JUMP, Opcode.RETURN, Opcode.RAISE})

_FIXED_EFFECTS = {
    opcode: effect
    for effect, opcodes in {
        (0, 0): (
            *(Opcode.NOP, Opcode.SWAP, Opcode.JUMP),
            *(Opcode.DELETE_LOCAL, Opcode.MAKE_CELL, Opcode.DELETE_CELL),
        ),
        (0, 1): (
            *(Opcode.CONST, Opcode.NULL, Opcode.COPY, Opcode.IMPORT_FROM, Opcode.FOR_ITER),
            *(Opcode.LOAD_LOCAL, Opcode.SAVE_LOCAL, Opcode.LOAD_CELL, Opcode.LOAD_GLOBAL),
        ),
        (1, 0): (
            *(Opcode.POP, Opcode.STORE_LOCAL, Opcode.STORE_CELL, Opcode.STORE_GLOBAL),
            *(Opcode.DELETE_ATTR, Opcode.JUMP_IF_TRUE, Opcode.JUMP_IF_FALSE, Opcode.RETURN),
        ),
        (1, 1): (Opcode.LOAD_ATTR, Opcode.LOAD_SPECIAL, Opcode.YIELD),
        (2, 0): (Opcode.STORE_ATTR, Opcode.DELETE_ITEM),
        (2, 1): (Opcode.IMPORT, Opcode.SET_FUNCTION_PART),
        (3, 0): (Opcode.STORE_ITEM,),
        (3, 1): (Opcode.LOAD_SUPER_ATTR,),
        (4, 1): (Opcode.CALL_STAR,),
    }.items()
    for opcode in opcodes
}


def stack_effect(instruction: Instruction) -> tuple[int, int]:
    """Count the slots that a supported instruction pops and pushes, if it does not jump."""
    arg = instruction.arg
    match instruction.opcode:
        case Opcode.APPLY | Opcode.BUILD:
            return arg[1], 1
        case Opcode.BUILD_KEYED:
            return arg + 1, 1
        case Opcode.GROW:
            return arg[2], 0
        case Opcode.UNPACK:
            return 1, arg[0] if arg[1] is None else arg[0] + 1 + arg[1]
        case Opcode.CALL:
            return arg[0] + 2, 1
        case Opcode.MAKE_FUNCTION:
            return len(arg) + 1, 1
        case Opcode.RAISE:
            return arg, 0
    return _FIXED_EFFECTS[instruction.opcode]


def next_indices(instruction: Instruction, index: int) -> tuple[int, ...]:
    """List what may run next if nothing is raised: the following instruction comes first."""
    following = () if instruction.opcode in _NO_FALL_THROUGH else (index + 1,)
    return (*following, instruction.arg) if instruction.opcode in JUMPS else following
