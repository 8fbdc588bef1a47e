"""Dormant code: a function's own bytes, behind a prologue that asks whether to run something else.

    if substitute := wake():
        return substitute(*parameters)   # hidden, as `hidden_frames.py` describes

Hooks take milliseconds to add to a function, and most functions of a program hardly run. This takes
microseconds, since jumps are relative and so the body need not be read.
"""

from __future__ import annotations

import abc
import ctypes
import dis
import functools
import inspect
import sys
import weakref
from types import CodeType, FrameType, FunctionType
from typing import Any

from tracejit.code_tables import HandlerEntry, exception_table, handler_entries, line_table
from tracejit.frontend.bytecode.hooks import Origin, connect
from tracejit.frontend.bytecode.instructions import Opcode
from tracejit.frontend.bytecode.native import Handler, Native, assemble
from tracejit.frontend.bytecode.translate import PREPARE_CALL
from tracejit.frontend.bytecode.writer import Writer

_RESUME = dis.opmap["RESUME"]
_BACKWARD = [
    number
    for name, number in dis.opmap.items()
    if "JUMP_BACKWARD" in name and number < 256 and "NO_INTERRUPT" not in name
]
_STARRED = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
_BLANK = (lambda: None).__code__
_guarded = weakref.WeakSet[FunctionType]()


class Waker(abc.ABC):
    """The constant that dormant code calls first."""

    __slots__ = ()

    @abc.abstractmethod
    def __call__(self) -> FunctionType | None:
        """The substitute, or None if the frame is to run its own body."""

    @abc.abstractmethod
    def wake(self, function: FunctionType) -> None:
        """Give `function` the code that it will have from now on."""

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial, (bool,)  # A copy in another process never wakes.


def lasting_code(function: FunctionType) -> CodeType:
    """The function's `__code__`, after waking it, so that a guard on that will go on holding."""
    constants = function.__code__.co_consts
    if len(constants) > 1 and issubclass(type(constants[-2]), Waker):
        constants[-2].wake(function)
    _guarded.add(function)
    return function.__code__


def retire(frame: FrameType, plain: CodeType) -> None:
    """Give the frame's function code with no hooks, unless a guard tests the code that it has."""
    function = function_of(frame)
    if function is not None and function.__code__ is frame.f_code and function not in _guarded:
        function.__code__ = plain


def may_loop(code: CodeType) -> bool:
    opcodes = code.co_code[::2]
    return any(number in opcodes for number in _BACKWARD)


def dormant_copy(code: CodeType, constants: tuple[Any, ...], wake: Waker) -> CodeType:
    """`code` must be a function's, and not a generator's. A substitute takes all its parameters by
    position, as `flattened` arranges."""
    units = code.co_code
    body = 2 * units[::2].index(_RESUME) + 2
    are_cells = tuple(name in code.co_cellvars for name in code.co_varnames[: _parameters(code)])
    prologue, handlers, start = _prologue(units[: body - 2], are_cells, len(constants))
    added, first = len(prologue) // 2, code.co_firstlineno
    # A debugger sees the prologue as part of the body's first line.
    line = next((x for _, stop, x in code.co_lines() if stop > body and x is not None), first)
    runs = (first, start), (line, added - start - 1), (first, 1)
    shifted = [
        x._replace(start=x.start + added, target=x.target + added) for x in handler_entries(code)
    ]
    return code.replace(
        co_code=prologue + units,
        co_consts=(*constants, wake, Origin(code)),
        co_linetable=line_table((((x, x, None, None), n) for x, n in runs), first)
        + code.co_linetable,
        co_exceptiontable=exception_table([*handlers, *shifted]),
        co_stacksize=max(code.co_stacksize, len(are_cells) + 3),
    )


def _parameters(code: CodeType) -> int:
    return code.co_argcount + code.co_kwonlyargcount + (code.co_flags & _STARRED).bit_count()


def flattened(code: CodeType) -> CodeType:
    """A copy of hooked code that takes its keywords, `args` and `kwargs` by position."""
    if _parameters(code) == code.co_argcount:
        return code
    flags, count = code.co_flags & ~_STARRED, _parameters(code)
    return connect(code.replace(co_argcount=count, co_kwonlyargcount=0, co_flags=flags))


@functools.lru_cache(maxsize=1024)
def _prologue(
    opening: bytes, are_cells: tuple[bool, ...], wake: int
) -> tuple[bytes, list[HandlerEntry], int]:
    """The bytes, their handlers, and the unit after their RESUME. `opening` makes the cells."""
    w = Writer(_BLANK)
    skip, reraise = w.emit("JUMP_FORWARD"), Native("RERAISE")
    hidden = w.emit("NOP")  # Since 3.13, a handler may be looked up at the unit before the call.
    w.encode([(Opcode.CALL, (len(are_cells), ()))])
    returned = w.emit("JUMP_FORWARD")
    for native in w.natives[1:]:
        native.handler = Handler(reraise, 0, False)
    skip.target = w.emit("RESUME")
    w.emit("LOAD_CONST", wake)
    w.encode([*PREPARE_CALL, (Opcode.CALL, (0, ())), (Opcode.COPY, 1)])
    declined = w.branch("FALSE")
    w.encode(PREPARE_CALL)
    for slot, is_cell in enumerate(are_cells):  # Moved, so that the substitute can free them.
        w.emit("LOAD_DEREF" if is_cell else "LOAD_FAST", slot)
        w.emit("DELETE_DEREF" if is_cell else "DELETE_FAST", slot)
    w.emit("JUMP_BACKWARD_NO_INTERRUPT").target = hidden
    returned.target = w.emit("RETURN_VALUE")
    w.natives.append(reraise)
    declined.target = w.emit("POP_TOP")
    w.emit("JUMP_FORWARD", len(opening) // 2 + 2)  # Over the NOP, `opening` again, and a RESUME.
    w.emit("NOP")
    made, shift = assemble(w.natives, _BLANK), len(opening) // 2
    handlers = [
        x._replace(start=x.start + shift, target=x.target + shift) for x in handler_entries(made)
    ]
    return opening + made.co_code, handlers, shift + made.co_code[::2].index(_RESUME) + 1


def function_of(frame: FrameType) -> FunctionType | None:
    """The function that a running frame is a call of. Python has no attribute for it."""
    if (place := _place_of_function()) is None:
        return None
    function: FunctionType = ctypes.cast(_word(frame, place), ctypes.py_object).value
    return function


def _word(frame: FrameType, place: int) -> int:
    """One of the pointers in the interpreter's own frame. Since 3.14 its low bits are a tag."""
    size = ctypes.sizeof(ctypes.c_size_t)
    inner = ctypes.c_size_t.from_address(id(frame) + object.__basicsize__ + size).value
    return ctypes.c_size_t.from_address(inner + place * size).value & ~3


@functools.cache
def _place_of_function() -> int | None:
    """Found by looking for this very function in its own frame."""
    wanted = id(_place_of_function.__wrapped__)
    words = list(map(functools.partial(_word, sys._getframe()), range(4)))
    return words.index(wanted) if wanted in words else None
