"""CPython's own instructions, as a list that can be spliced and assembled again.

Arguments stay raw numbers, so a rebuilt code object keeps the original's tables and its
layout of locals. Names would not do: since 3.12 two slots can have the same one.

`bytecode` is imported on use, as it may not load on a version that it does not know.
"""

from __future__ import annotations

import dis
import itertools
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from types import CodeType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bytecode.instr import InstrLocation

from tracejit.reasons import NEWEST_PYTHON, OLDEST_PYTHON, PYTHONS

VERSION = sys.version_info[:2]
SUPPORTED = sys.implementation.name == "cpython" and OLDEST_PYTHON <= VERSION <= NEWEST_PYTHON

#: Whether a call's NULL goes under the callable, and not over it.
NULL_FIRST = VERSION < (3, 13)

#: CPython skips the check where it has proved a local bound, but its proof does not cover
#: a frame that is entered in the middle.
_CHECKED_LOAD = "LOAD_FAST_CHECK" if VERSION >= (3, 12) else "LOAD_FAST"

_SUPERINSTRUCTIONS = {
    "LOAD_FAST_LOAD_FAST": (_CHECKED_LOAD, _CHECKED_LOAD),
    "LOAD_FAST_BORROW_LOAD_FAST_BORROW": (_CHECKED_LOAD, _CHECKED_LOAD),
    "STORE_FAST_LOAD_FAST": ("STORE_FAST", _CHECKED_LOAD),
    "STORE_FAST_STORE_FAST": ("STORE_FAST", "STORE_FAST"),
}
_JUMPS_OR_POPS = {
    "JUMP_IF_TRUE_OR_POP": "POP_JUMP_FORWARD_IF_TRUE",
    "JUMP_IF_FALSE_OR_POP": "POP_JUMP_FORWARD_IF_FALSE",
}


@dataclass(eq=False, slots=True)
class Native:
    """One of CPython's instructions, without its caches and `EXTENDED_ARG` prefixes."""

    name: str
    arg: int = 0
    location: InstrLocation | None = None
    offset: int = 0
    target: Native | None = field(default=None, repr=False)
    handler: Handler | None = field(default=None, repr=False)


@dataclass(frozen=True, slots=True)
class Handler:
    """Where an exception goes, and how much of the stack it leaves."""

    target: Native
    depth: int
    push_lasti: bool


def read(code: CodeType) -> list[Native]:
    """List the instructions of `code`, with compound ones split and every load checked."""
    if not SUPPORTED:
        raise NotImplementedError(f"tracejit reads the bytecode of {PYTHONS} only")
    from bytecode import ConcreteBytecode, ConcreteInstr

    concrete = ConcreteBytecode.from_code(code, extended_arg=True)
    starting_at: dict[int, list[Native]] = {}
    jumps: list[tuple[Native, int]] = []
    start = prefix = 0
    for unit, raw in enumerate(concrete):
        assert isinstance(raw, ConcreteInstr)
        if raw.name == "CACHE":
            start = unit + 1
            continue
        arg = prefix | raw.arg if raw.require_arg() else 0
        if raw.name == "EXTENDED_ARG":
            prefix = arg << 8
            continue
        parts = [Native(*part, raw.location, 2 * start) for part in _split(raw.name, arg)]
        if raw.has_jump():
            distance = -arg if raw.is_backward_rel_jump() else arg
            jump = parts[1] if raw.name in _JUMPS_OR_POPS else parts[0]
            jumps.append((jump, unit + 1 + raw.use_cache_opcodes() + distance))
        starting_at[start] = parts
        start, prefix = unit + 1, 0

    for jump, unit in jumps:
        # END_ASYNC_FOR's argument looks like a jump, but only tells profilers of a branch.
        if jump.name != "END_ASYNC_FOR":
            jump.target = starting_at[unit][0]
    for entry in concrete.exception_table:
        handler = Handler(starting_at[entry.target][0], entry.stack_depth, entry.push_lasti)
        for unit in range(entry.start_offset, entry.stop_offset + 1):
            for native in starting_at.get(unit, ()):
                native.handler = handler
    return list(itertools.chain.from_iterable(starting_at.values()))


def _split(name: str, arg: int) -> list[tuple[str, int]]:
    if name in _SUPERINSTRUCTIONS:
        first, second = _SUPERINSTRUCTIONS[name]
        return [(first, arg >> 4), (second, arg & 15)]
    if name in _JUMPS_OR_POPS:
        return [("COPY", 1), (_JUMPS_OR_POPS[name], 0), ("POP_TOP", 0)]
    if name in ("LOAD_FAST", "LOAD_FAST_BORROW"):
        return [(_CHECKED_LOAD, arg)]
    return [(name, arg)]


def assemble(natives: Sequence[Native], like: CodeType, **changes: Any) -> CodeType:
    """Return `like.replace(**changes)`, with `natives` for its instructions."""
    from bytecode import CompilerFlags, ConcreteBytecode, ConcreteInstr
    from bytecode.concrete import ExceptionTableEntry
    from bytecode.instr import UNSET, opcode_has_argument

    raws = [
        ConcreteInstr(
            native.name,
            (0 if native.target else native.arg)
            if opcode_has_argument(dis.opmap[native.name])
            else UNSET,
            location=_encodable(native.location),
        )
        for native in natives
    ]
    caches = [raw.use_cache_opcodes() for raw in raws]
    place = {native: index for index, native in enumerate(natives)}

    # A long jump needs a prefix, which lengthens the jumps across it.
    settled = False
    while not settled:
        sizes = (raw.size // 2 + count for raw, count in zip(raws, caches, strict=True))
        starts = list(itertools.accumulate(sizes, initial=0))
        settled = True
        for index, (native, raw) in enumerate(zip(natives, raws, strict=True)):
            if native.target:
                size = raw.size
                raw.arg = abs(starts[place[native.target]] - starts[index + 1])
                settled &= raw.size == size

    concrete = ConcreteBytecode()
    concrete.flags = CompilerFlags.OPTIMIZED  # or else CPython looks for the locals' names
    concrete.first_lineno = changes.get("co_firstlineno", like.co_firstlineno)
    cache = ConcreteInstr("CACHE", 0)
    for raw, count in zip(raws, caches, strict=True):
        concrete.extend([raw, *[cache] * count])
    for handler, run in itertools.groupby(natives, lambda native: native.handler):
        if handler:
            covered = list(run)
            first, last = starts[place[covered[0]]], starts[place[covered[-1]] + 1] - 1
            target = starts[place[handler.target]]
            concrete.exception_table.append(
                ExceptionTableEntry(first, last, target, handler.depth, handler.push_lasti)
            )
    encoded = concrete.to_code(stacksize=0, compute_exception_stack_depths=False)
    return like.replace(
        co_code=encoded.co_code,
        co_linetable=encoded.co_linetable,
        co_exceptiontable=encoded.co_exceptiontable,
        **changes,
    )


def _encodable(place: InstrLocation | None) -> InstrLocation:
    """`bytecode` writes columns 128 to 255 as bytes that CPython takes for new entries.

    Every later line number would be wrong, so such a place goes without its columns.
    """
    from bytecode.instr import InstrLocation

    if place is None:
        return InstrLocation(None, None, None, None)
    last = max(place.col_offset or 0, place.end_col_offset or 0)
    if place.lineno == place.end_lineno and 128 <= last < 256:
        return InstrLocation(place.lineno, place.lineno, None, None)
    return place


def relocate(
    template: CodeType, code: CodeType, line: int, columns: tuple[int, int] | None
) -> CodeType:
    """Copy `template`, so that all of it seems to be at one place in `code`."""
    from bytecode.instr import InstrLocation

    natives = read(template)
    location = InstrLocation(line, line, *(columns or (None, None)))
    for native in natives:
        native.location = location
    return assemble(
        natives,
        template,
        co_filename=code.co_filename,
        co_name=code.co_name,
        co_qualname=code.co_qualname,
        co_firstlineno=code.co_firstlineno,
    )
