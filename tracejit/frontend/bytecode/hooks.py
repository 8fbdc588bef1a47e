"""Hooks: a few instructions in a copy of the user's code, which can be switched on and off.

A hook starts with a jump over itself. Switching it on overwrites that jump with a NOP, in the code
object itself, as CPython does when it specialises an instruction. So the change reaches running
frames and every closure at once, and a hook that is off costs one jump. A program behaves alike
either way, so a switch that cannot be made is simply skipped.
"""

from __future__ import annotations

import ctypes
import dis
import enum
import itertools
import operator
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, Final

from tracejit.frontend.bytecode.cache import per_code

_ON, _OFF = dis.opmap["NOP"], dis.opmap["JUMP_FORWARD"]
#: The instructions that CPython runs are the variable part of the code object.
_INSTRUCTIONS = CodeType.__basicsize__
_LABELS = "co_name", "co_qualname", "co_filename", "co_firstlineno"
FOR_EVER = itertools.repeat(None)


class _Declined(enum.Enum):
    DECLINED = enum.auto()


#: What the hook at a function's entry returns if the frame is to run after all.
DECLINED: Final = _Declined.DECLINED


class Hook:
    """A constant of hooked code. `hooked.py` says how each kind of hook uses its attributes.

    The garbage collector does not look into code objects, so `call` must not keep the code alive.
    """

    __slots__ = ("_switches", "call", "is_on", "owner", "ticks")

    def __init__(self, call: Callable[..., Any] = bool, is_on: bool = False) -> None:
        self.call, self.is_on = call, is_on
        #: A counting hook draws one item each time, and uses `call` only when there is none left.
        self.ticks: Iterator[None] = FOR_EVER
        #: For a hook that offers calls to compiled code, a weak proxy with their `namespace`.
        self.owner: Any = None
        self._switches: list[tuple[weakref.ref[CodeType], int]] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return Hook, ()  # `co_code`, which a pickle holds, has every hook off.

    def switch(self, is_on: bool) -> None:
        if is_on != self.is_on:
            self.is_on = is_on
            for owner, offset in self._switches:
                if (code := owner()) is not None:
                    _write(code, offset, is_on)


def _write(code: CodeType, offset: int, is_on: bool) -> None:
    opcode = ctypes.c_uint8.from_address(id(code) + _INSTRUCTIONS + offset)
    if opcode.value in (_ON, _OFF):  # Otherwise `sys.monitoring` has replaced it.
        opcode.value = _ON if is_on else _OFF


def connect(code: CodeType) -> CodeType:
    """Tell each hook of newly assembled code where its switch is, and set that."""
    units, constants = code.co_code, code.co_consts  # CPython keeps this copy of the instructions.
    opcodes, load, prefix = units[::2], dis.opmap["LOAD_CONST"], dis.opmap["EXTENDED_ARG"]
    jump = -1
    while (jump := opcodes.find(_OFF, jump + 1)) >= 0:
        unit, argument = jump + 1, 0
        while opcodes[unit] == prefix:
            unit, argument = unit + 1, (argument | units[2 * unit + 1]) << 8
        if opcodes[unit] == load and type(x := constants[argument | units[2 * unit + 1]]) is Hook:
            x._switches.append((weakref.ref(code), 2 * jump))
            _write(code, 2 * jump, x.is_on)
    return code


@dataclass
class Hooks:
    """The hooks of one code object, by the index of an instruction in its listing."""

    #: The constants of the copy. Nested code may itself have been replaced by a hooked copy.
    constants: tuple[Any, ...]
    #: Runs the rest of a call whose first frame has stopped at a loop.
    takeover: Hook
    #: For each header, one that counts arrivals from outside the loop, and one for iterations.
    loops: dict[int, tuple[Hook, Hook]] = field(default_factory=dict)
    calls: dict[int, Hook] = field(default_factory=dict)
    #: One that counts calls of the function, and one that offers them to compiled code.
    entry: tuple[Hook, Hook] | None = None
    #: The copies that `resume.py` has made with these hooks.
    entries: dict[tuple[Any, ...], Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Origin:
    """The last constant of hooked code."""

    code: CodeType


def original(code: CodeType) -> CodeType:
    """The user's own code, if `code` is a hooked copy of it, and otherwise `code`."""
    constants = code.co_consts
    return _with_edits(code) if constants and type(constants[-1]) is Origin else code


@per_code
def _with_edits(copy: CodeType) -> CodeType:
    """A copy's origin, with whatever the program has since changed by `copy.replace(...)`."""
    code: CodeType = copy.co_consts[-1].code
    edits = {x: getattr(copy, x) for x in _LABELS if getattr(copy, x) != getattr(code, x)}
    if (names := copy.co_names[: len(code.co_names)]) != code.co_names:
        edits["co_names"] = names
    constants = tuple(
        original(x) if type(x) is CodeType and x is not old else x
        for x, old in zip(copy.co_consts, code.co_consts, strict=False)
    )
    if any(map(operator.is_not, constants, code.co_consts)):
        edits["co_consts"] = constants
    return code.replace(**edits) if edits else code


def with_nested(code: CodeType, constants: tuple[Any, ...]) -> CodeType:
    """`code` with no hooks of its own, but with constants whose nested code may have some."""
    if all(map(operator.is_, constants, code.co_consts)):
        return code
    return code.replace(co_consts=(*constants, Origin(code)))
