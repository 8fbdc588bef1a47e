"""Writing CPython's instructions, in the dialect of the running version."""

from __future__ import annotations

from collections.abc import Iterable
from types import CodeType

from tracejit.frontend.bytecode.instructions import Opcode
from tracejit.frontend.bytecode.native import NULL_FIRST, VERSION, Native
from tracejit.frontend.bytecode.translate import Step, listing
from tracejit.frontend.classes import bind_special


class Writer:
    """Gathers instructions and constants that are to be added to a copy of `code`."""

    def __init__(self, code: CodeType) -> None:
        self.code, self.decoded = code, listing(code)
        self.natives: list[Native] = []
        self.constants = list(code.co_consts)

    def encode(self, steps: Iterable[Step]) -> None:
        """Turn instructions of ours back into CPython's: those that can end a group."""
        for opcode, arg in steps:
            match opcode:
                case Opcode.NULL:
                    self.emit("PUSH_NULL")
                case Opcode.SWAP | Opcode.COPY:
                    self.emit(opcode.name, arg)
                case Opcode.CONST:
                    self.constant(arg)
                case Opcode.APPLY:
                    self.apply(*arg)
                case Opcode.CALL:
                    if VERSION < (3, 12):
                        self.emit("PRECALL", arg[0])
                    self.emit("CALL", arg[0])
                case Opcode.LOAD_SPECIAL:
                    self.encode([(Opcode.CONST, arg), (Opcode.APPLY, (bind_special, 2))])
                case Opcode.STORE_ITEM:
                    self.emit("STORE_SUBSCR")
                case Opcode.UNPACK if arg[1] is None:
                    self.emit("UNPACK_SEQUENCE", arg[0])
                case Opcode.UNPACK:
                    self.emit("UNPACK_EX", arg[0] | arg[1] << 8)
                case Opcode.JUMP_IF_TRUE | Opcode.JUMP_IF_FALSE:
                    jump = self.branch("TRUE" if opcode is Opcode.JUMP_IF_TRUE else "FALSE")
                    jump.target = self.decoded.origins[arg][0]
                case Opcode.RETURN:
                    self.emit("RETURN_VALUE")
                case _:
                    raise AssertionError(f"{opcode} does not end a group")

    def apply(self, function: object, count: int) -> None:
        self.emit("BUILD_TUPLE", count)
        load, null = (Opcode.CONST, function), (Opcode.NULL, None)
        for step in (null, load) if NULL_FIRST else (load, null):
            self.encode([step, (Opcode.SWAP, 2)])
        if VERSION >= (3, 14):
            self.emit("PUSH_NULL")
        self.emit("CALL_FUNCTION_EX")

    def constant(self, value: object) -> None:
        self.emit("LOAD_CONST", len(self.constants))
        self.constants.append(value)

    def load_attribute(self, name: int) -> None:
        self.emit("LOAD_ATTR", name << 1 if VERSION >= (3, 12) else name)

    def load_cell(self, slot: int) -> None:
        """Push a cell itself, and not its contents."""
        self.emit("LOAD_FAST" if VERSION >= (3, 13) else "LOAD_CLOSURE", slot)

    def branch(self, sense: str) -> Native:
        """A forward jump if the top is `sense`, "TRUE" or "FALSE". The caller sets its target."""
        if VERSION >= (3, 13):
            self.emit("TO_BOOL")
        family = "POP_JUMP_IF" if VERSION >= (3, 12) else "POP_JUMP_FORWARD_IF"
        jump = self.emit(f"{family}_{sense}")
        if VERSION >= (3, 14):
            self.emit("NOT_TAKEN")
        return jump

    def jump(self, name: str, index: int) -> None:
        self.emit(name).target = self.decoded.origins[index][0]

    def emit(self, name: str, arg: int = 0) -> Native:
        self.natives.append(Native(name, arg))
        return self.natives[-1]
