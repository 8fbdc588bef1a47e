"""CPython's own instructions, as a list that can be spliced and assembled again.

Arguments stay raw numbers, so a rebuilt code object keeps the original's tables and its
layout of locals. Names would not do: since 3.12 two slots can have the same one.

A whole program's code may pass through here as it starts, so both directions work on the bytes.
"""

from __future__ import annotations

import dis
import itertools
import opcode
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

from tracejit.code_tables import HandlerEntry, exception_table, handler_entries, line_table
from tracejit.reasons import NEWEST_PYTHON, OLDEST_PYTHON, PYTHONS

VERSION = sys.version_info[:2]
SUPPORTED = sys.implementation.name == "cpython" and OLDEST_PYTHON <= VERSION <= NEWEST_PYTHON

#: Whether a call's NULL goes under the callable, and not over it.
NULL_FIRST = VERSION < (3, 13)

#: CPython skips the check where it has proved a local bound, but its proof does not cover
#: a frame that is entered in the middle.
CHECKED_LOAD = "LOAD_FAST_CHECK" if VERSION >= (3, 12) else "LOAD_FAST"

_SUPERINSTRUCTIONS = {
    "LOAD_FAST_LOAD_FAST": (CHECKED_LOAD, CHECKED_LOAD),
    "LOAD_FAST_BORROW_LOAD_FAST_BORROW": (CHECKED_LOAD, CHECKED_LOAD),
    "STORE_FAST_LOAD_FAST": ("STORE_FAST", CHECKED_LOAD),
    "STORE_FAST_STORE_FAST": ("STORE_FAST", "STORE_FAST"),
}
_JUMPS_OR_POPS = {
    "JUMP_IF_TRUE_OR_POP": "POP_JUMP_FORWARD_IF_TRUE",
    "JUMP_IF_FALSE_OR_POP": "POP_JUMP_FORWARD_IF_FALSE",
}

_CACHE, _EXTENDED_ARG = dis.opmap["CACHE"], dis.opmap["EXTENDED_ARG"]
_JUMPS = frozenset(dis.hasjrel)
_TAKES_ARGUMENT = frozenset(getattr(dis, "hasarg", range(dis.HAVE_ARGUMENT, 256)))
#: How many units of inline cache follow each instruction. Since 3.13 CPython lists them by name.
_CACHE_SIZES: Any = getattr(opcode, "_inline_cache_entries", {})
if isinstance(_CACHE_SIZES, list):
    _CACHE_SIZES = dict(zip(dis.opname, _CACHE_SIZES, strict=False))


@dataclass(eq=False, slots=True)
class Native:
    """One of CPython's instructions, without its caches and `EXTENDED_ARG` prefixes."""

    name: str
    arg: int = 0
    location: dis.Positions | None = None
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
    units, positions = code.co_code, list(code.co_positions())
    positions += [(None, None, None, None)] * (len(units) // 2 - len(positions))
    natives: list[Native] = []
    index_at: dict[int, int] = {}
    jumps: list[tuple[Native, int]] = []
    start = prefix = 0
    was_borrowed = False
    for unit, number in enumerate(units[::2]):
        if number == _CACHE:
            start = unit + 1
            continue
        arg = prefix | units[2 * unit + 1] if number in _TAKES_ARGUMENT else 0
        if number == _EXTENDED_ARG:
            prefix = arg << 8
            continue
        name, location = dis.opname[number], tuple.__new__(dis.Positions, positions[unit])
        if was_borrowed and name == "LOAD_ATTR" and code.co_names[arg >> 1] == "resize":
            natives[-1].name = "LOAD_FAST_BORROW"  # NumPy counts the references to the array.
        was_borrowed = name.endswith("LOAD_FAST_BORROW")
        index_at[start] = len(natives)
        for part, part_arg in _split(name, arg):
            natives.append(Native(part, part_arg, location, 2 * start))
        # END_ASYNC_FOR's argument looks like a jump, but only tells profilers of a branch.
        if number in _JUMPS and name != "END_ASYNC_FOR":
            target = unit + 1 + _CACHE_SIZES.get(name, 0) + (-arg if "BACKWARD" in name else arg)
            jumps.append((natives[-2 if name in _JUMPS_OR_POPS else -1], target))
        start, prefix = unit + 1, 0

    index_at[start] = len(natives)
    for jump, unit in jumps:
        jump.target = natives[index_at[unit]]
    for first, length, target, depth in handler_entries(code):
        handler = Handler(natives[index_at[target]], depth >> 1, bool(depth & 1))
        covered = [index_at[unit] for unit in range(first, first + length) if unit in index_at]
        stop = next(index_at[unit] for unit in itertools.count(first + length) if unit in index_at)
        for native in natives[min(covered, default=stop) : stop]:
            native.handler = handler
    return natives


def _split(name: str, arg: int) -> list[tuple[str, int]]:
    if name in _SUPERINSTRUCTIONS:
        first, second = _SUPERINSTRUCTIONS[name]
        return [(first, arg >> 4), (second, arg & 15)]
    if name in _JUMPS_OR_POPS:
        return [("COPY", 1), (_JUMPS_OR_POPS[name], 0), ("POP_TOP", 0)]
    if name in ("LOAD_FAST", "LOAD_FAST_BORROW"):
        return [(CHECKED_LOAD, arg)]
    return [(name, arg)]


def assemble(natives: Sequence[Native], like: CodeType, **changes: Any) -> CodeType:
    """Return `like.replace(**changes)`, with `natives` for its instructions."""
    args = [0 if native.target else native.arg for native in natives]
    caches = [_CACHE_SIZES.get(native.name, 0) for native in natives]
    sizes = [1 + count + _prefixes(arg) for arg, count in zip(args, caches, strict=True)]
    place = {native: index for index, native in enumerate(natives)}
    jumps = [(index, place[x.target]) for index, x in enumerate(natives) if x.target]

    # A long jump needs a prefix, which lengthens the jumps across it.
    settled = False
    while not settled:
        starts = list(itertools.accumulate(sizes, initial=0))
        settled = True
        for index, target in jumps:
            args[index] = abs(starts[target] - starts[index + 1])
            size = 1 + caches[index] + _prefixes(args[index])
            settled &= size == sizes[index]
            sizes[index] = size

    units = bytearray(2 * starts[-1])  # Zeros are empty caches.
    for native, arg, count, stop in zip(natives, args, caches, starts[1:], strict=True):
        at, number = 2 * (stop - count - 1), dis.opmap[native.name]
        units[at], units[at + 1] = number, arg & 255
        while arg := arg >> 8:
            at -= 2
            units[at], units[at + 1] = _EXTENDED_ARG, arg & 255

    entries = []
    for handler, run in itertools.groupby(natives, lambda native: native.handler):
        if handler:
            covered = list(run)
            first, stop = starts[place[covered[0]]], starts[place[covered[-1]] + 1]
            target, depth = starts[place[handler.target]], 2 * handler.depth + handler.push_lasti
            entries.append(HandlerEntry(first, stop - first, target, depth))
    runs = zip([native.location for native in natives], sizes, strict=True)
    return like.replace(
        co_code=bytes(units),
        co_linetable=line_table(runs, changes.get("co_firstlineno", like.co_firstlineno)),
        co_exceptiontable=exception_table(entries),
        **changes,
    )


def _prefixes(arg: int) -> int:
    """How many `EXTENDED_ARG`s an argument needs."""
    return (arg.bit_length() - 1) // 8 if arg else 0


def relocate(
    template: CodeType, code: CodeType, line: int, columns: tuple[int, int] | None
) -> CodeType:
    """Copy `template`, so that all of it seems to be at one place in `code`."""
    natives = read(template)
    location = dis.Positions(line, line, *(columns or (None, None)))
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
