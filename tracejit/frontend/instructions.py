"""Our own instruction set, the same on every version of CPython.

The value stack mirrors CPython's slot for slot, NULL slots included, so that a frame
can be handed back at any instruction that has an `offset`.
"""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import Any


class Opcode(enum.Enum):
    """Stack effects are written `before -- after`, with the top on the right."""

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
    SET_FUNCTION_PART = enum.auto()  # part function -- function; arg: one such name

    JUMP = enum.auto()  # The argument of a jump is an index into the instructions.
    JUMP_IF_TRUE = enum.auto()  # condition --
    JUMP_IF_FALSE = enum.auto()  # condition --
    #: iterator -- iterator item. When it is exhausted: iterator --, and jumps.
    FOR_ITER = enum.auto()
    RETURN = enum.auto()  # value --
    YIELD = enum.auto()  # value -- sent
    RAISE = enum.auto()  # ends the block


@dataclass(frozen=True, slots=True)
class Instruction:
    opcode: Opcode
    arg: Any
    line: int
    #: The first and past-the-last columns, where CPython knows them on that line.
    columns: tuple[int, int] | None
    #: Where CPython can resume so as to run this instruction next, if it can.
    offset: int | None
    #: Whether a `try` or `with` of this function covers it.
    protected: bool
