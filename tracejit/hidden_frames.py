"""Keeping our frames out of sight of the code that they call.

`warnings.warn(stacklevel=2)`, `sys._getframe`, `logging` and tracebacks all walk the stack, and
must find the user's frames with none of ours between them. CPython skips a frame that has not
passed its first RESUME instruction, since such a frame is still being set up. So a call is hidden
by moving it in front of that instruction:

            JUMP start
    call:   CALL            # While this runs, the frame is not on the visible stack.
            JUMP back
    start:  RESUME
            ...
            JUMP call       # In place of the original call.
    back:   ...

The frame still starts, returns and unwinds after the RESUME, so debuggers and profilers get
their events in pairs. The bytes are edited directly because eager mode loads no compiler, and
because a long driver would take tens of milliseconds to disassemble.
"""

from __future__ import annotations

import dis
import os
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from types import CodeType
from typing import Any, TypeVar

from tracejit.code_tables import (
    HandlerEntry,
    exception_table,
    handler_entries,
    line_table_without_columns,
)
from tracejit.reasons import NEWEST_PYTHON, OLDEST_PYTHON

Function = TypeVar("Function", bound=Callable[..., Any])

_SUPPORTED = (
    sys.implementation.name == "cpython" and OLDEST_PYTHON <= sys.version_info[:2] <= NEWEST_PYTHON
)
_PACKAGE = os.path.join(os.path.dirname(__file__), "")
#: The last constant of code that poses as one of the user's frames.
_STAND_IN = "<tracejit stand-in>"
#: The global in which a driver keeps the node behind each of its lines, for the profiler.
ORIGINS = "<origins>"
#: Offsets and lengths count two-byte code units. A jump takes a prefix, and so reaches this far.
_JUMP_LENGTH, _JUMP_REACH = 2, 1 << 16
_AFTER_YIELD_FROM = 2


def is_ours(file: str) -> bool:
    return file.startswith(_PACKAGE)


def calls_unseen(*names: str) -> Callable[[Function], Function]:
    """Hide a function's frame during the calls on each line that uses one of these names."""

    def decorate(function: Function) -> Function:
        function.__code__ = hide_calls(function.__code__, lines_using(function.__code__, names))
        return function

    return decorate


def starts_uninterrupted(function: Function) -> Function:
    """Run no signal handler as the function starts, so that a `try` can cover all of it.

    CPython does not look for signals at a RESUME whose argument says that it follows `yield from`.
    """
    if _SUPPORTED:
        units = bytearray(function.__code__.co_code)
        units[2 * units[::2].index(dis.opmap["RESUME"]) + 1] = _AFTER_YIELD_FROM
        function.__code__ = function.__code__.replace(co_code=bytes(units))
    return function


def lines_using(code: CodeType, names: Collection[str]) -> set[int | None]:
    found = set()
    for instruction in dis.get_instructions(code):
        # One instruction may load two variables.
        used = instruction.argval if type(instruction.argval) is tuple else (instruction.argval,)
        if instruction.positions and any(type(name) is str and name in names for name in used):
            found.add(instruction.positions.lineno)
    return found


def hide_calls(code: CodeType, lines: Collection[int | None] | None = None) -> CodeType:
    """A copy of `code` whose frame is hidden during the calls on these lines, or on all."""
    if not _SUPPORTED:
        return code
    units, line_of = bytearray(code.co_code), _line_of_each_unit(code)
    handlers = handler_entries(code)
    calls = list(_calls(code, line_of, lines))
    resume = units[::2].index(dis.opmap["RESUME"])
    added = _JUMP_LENGTH + sum(len(call) + _JUMP_LENGTH for call in calls)
    end = len(line_of) + added
    if not calls or end >= _JUMP_REACH:
        return code

    moved = bytearray(_jump(resume, resume + added))
    moved_lines, moved_handlers = [line_of[resume]] * _JUMP_LENGTH, []
    for call in calls:
        here, place = resume + len(moved) // 2, slice(2 * call.start, 2 * call.stop)
        moved += units[place] + _jump(here + len(call), call.stop + added)
        moved_lines += [line_of[call.start]] * (len(call) + _JUMP_LENGTH)
        units[place] = _jump(call.start + added, here) + _unit("NOP") * (len(call) - _JUMP_LENGTH)
        # With no handler of its own, an exception leaves by a RERAISE at the very end. Since 3.13,
        # one that comes from a Python function is looked up at the unit before the call.
        covering = (x for x in handlers if 0 <= call.start - x.start < x.length)
        _, _, target, depth = next(covering, (0, 0, end - added, 0))
        moved_handlers.append(HandlerEntry(here - 1, len(call) + 1, target + added, depth))
    shifted = [x._replace(start=x.start + added, target=x.target + added) for x in handlers]
    all_lines = [*line_of[:resume], *moved_lines, *line_of[resume:], None]
    return code.replace(
        co_code=bytes(units[: 2 * resume] + moved + units[2 * resume :] + _unit("RERAISE")),
        co_linetable=line_table_without_columns(all_lines, code.co_firstlineno),
        co_exceptiontable=exception_table([*moved_handlers, *shifted]),
    )


def stand_in(code: CodeType, file: str, name: str, first: int, lines: Sequence[int]) -> CodeType:
    """A copy of `code` that poses as a function of the user's. Its line `k` is `lines[k - 1]`."""
    if not _SUPPORTED:
        return code
    new_line = dict(enumerate([0, *lines]))
    moved = map(new_line.get, _line_of_each_unit(code))  # type: ignore[arg-type]
    table = line_table_without_columns(moved, first)
    names: dict[str, Any] = {"co_filename": file, "co_name": name, "co_qualname": name}
    return marked(code.replace(co_firstlineno=first, co_linetable=table, **names))


def marked(code: CodeType) -> CodeType:
    """A copy of `code` that `is_stand_in` knows."""
    return code.replace(co_consts=(*code.co_consts, _STAND_IN))


def is_stand_in(code: CodeType) -> bool:
    return bool(code.co_consts) and type(last := code.co_consts[-1]) is str and last == _STAND_IN


def _calls(
    code: CodeType, line_of: Sequence[int | None], lines: Collection[int | None] | None
) -> Iterator[range]:
    """The units of each call: with its caches, and with the instructions that must precede it."""
    opcodes = code.co_code[::2]
    starts: list[int] = []  # Where each instruction starts, with its EXTENDED_ARGs.
    names: list[str] = []
    is_prefixed = False
    for unit, opcode in enumerate(opcodes):
        if (name := dis.opname[opcode]) != "CACHE":
            starts += [] if is_prefixed else [unit]
            is_prefixed = name == "EXTENDED_ARG"
            names += [] if is_prefixed else [name]
    starts.append(len(opcodes))
    for last, name in enumerate(names):
        is_call = name in ("CALL", "CALL_KW", "CALL_FUNCTION_EX")
        if is_call and (lines is None or line_of[starts[last]] in lines):
            first = last
            while names[first - 1] in ("PRECALL", "KW_NAMES"):
                first -= 1
            if starts[last + 1] - starts[first] < _JUMP_LENGTH:
                first -= 1  # To make room for the jump, the previous instruction moves too.
                is_target = 2 * starts[last] in dis.findlabels(code.co_code)  # type: ignore[arg-type]
                if is_target or names[first].startswith("CALL"):
                    continue
            yield range(starts[first], starts[last + 1])


def _unit(name: str, argument: int = 0) -> bytes:
    return bytes([dis.opmap[name], argument])


def _jump(source: int, target: int) -> bytes:
    distance = target - source - _JUMP_LENGTH
    name = "JUMP_FORWARD" if distance >= 0 else "JUMP_BACKWARD_NO_INTERRUPT"
    high, low = divmod(abs(distance), 256)
    return _unit("EXTENDED_ARG", high) + _unit(name, low)


def _line_of_each_unit(code: CodeType) -> list[int | None]:
    found: list[int | None] = []
    for start, stop, line in code.co_lines():
        found += [line] * ((stop - start) // 2)
    return found
