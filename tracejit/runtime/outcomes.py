"""What has become of each of a program's loops and functions so far, gathered for reports."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from types import CodeType
from typing import TYPE_CHECKING, NamedTuple

from tracejit.frontend import bytecode
from tracejit.frontend.model import region_entries
from tracejit.hidden_frames import is_ours
from tracejit.ir.nodes import Location, Trace
from tracejit.reasons import Note, Reason
from tracejit.report import causes, places
from tracejit.report.causes import PythonLoop
from tracejit.report.regions import Fate, Region, native_loops, python_loops
from tracejit.runtime import eager
from tracejit.runtime.regions.loops import Loop
from tracejit.runtime.regions.spots import Spot, SpotState

if TYPE_CHECKING:
    from tracejit.report.object_code import ObjectCode
    from tracejit.runtime.cached_trace import CachedTrace
    from tracejit.runtime.dispatcher import Dispatcher
    from tracejit.runtime.object_tier.target import Target
    from tracejit.runtime.regions.watch import Regions

#: These do not say why a whole function's lines ran in Python.
_NO_CAUSE = (Reason.NO_GAIN, Reason.RAISES, Reason.LATE_TYPE, *causes.SINGLE_BREAKS)
_WHY = {
    Fate.COMPILED: "is compiled, and this is its time before that or after an exit",
    Fate.PYTHON: "was hot, but compiling it would not have paid or was over the budget",
    Fate.TOO_SHORT: "does too little each time to repay entering compiled code",
    Fate.LITTLE_ARITHMETIC: "works mostly on text, files or libraries, and so was not tried",
    Fate.COLD: "did not do enough work to repay compiling",
}


def object_targets(regions: Regions) -> list[Target]:
    """The functions and loops that have a program of the object compiler's."""
    tier = regions.used_object_tier
    return [target for target in tier.targets if target.compiled] if tier else []


def _object_code(target: Target) -> ObjectCode:
    from tracejit.runtime.object_tier.describing import code_of

    return code_of(target)


def regions_in(regions: Regions) -> list[Region]:
    """The loops and functions that watched code has run, the busiest first."""
    spots = sorted(regions.spots, key=lambda spot: -spot.counted())
    found = [region for spot in spots if (region := _region_of(spot))]
    # One `while` may have two headers, and then the one that got furthest speaks for it.
    best = {(x.where, x.is_loop): x for x in sorted(found, key=lambda x: -list(Fate).index(x.fate))}
    return [region for region in found if best[region.where, region.is_loop] is region]


def _region_of(spot: Spot) -> Region | None:
    is_loop = isinstance(spot, Loop)
    where = _start_of(spot.watch.code, getattr(spot, "header", None))
    for target in sorted(object_targets(spot.watch.regions), key=lambda x: -x.runs):
        if target.start.code is spot.watch.code and target.start.header == spot.header:
            return Region(where, is_loop, Fate.COMPILED, objects=_object_code(target))
    entries = [entry for dispatcher in spot.dispatchers() for entry in dispatcher.traces]
    if (entry := max(entries, key=_importance, default=None)) is None:
        if not spot.count or (spot.state is SpotState.REFUSED and not is_loop):
            return None  # It has not run, or is the jitted function itself.
        fates = {
            SpotState.TOO_SHORT: Fate.TOO_SHORT,
            SpotState.REFUSED: Fate.PYTHON,
            SpotState.HOPELESS: Fate.LITTLE_ARITHMETIC,
        }
        return Region(where, is_loop, fates.get(spot.state, Fate.COLD))
    kernels = entry.program.kernels if entry.program else ()
    fate = Fate.COMPILED if kernels else Fate.PYTHON
    return Region(where, is_loop, fate, entry.trace, kernels, notes_at(entry, where))


def _importance(entry: CachedTrace) -> tuple[int, int]:
    return entry.counts.runs.total(), entry.last_used


def _start_of(code: CodeType, header: int | None) -> Location:
    if header is None:
        return Location(code.co_filename, code.co_name, code.co_firstlineno)
    where = Location(code.co_filename, code.co_name, bytecode.decode(code)[header].line)
    return places.loop_start(where) or where


def location_of(dispatcher: Dispatcher, entry: CachedTrace) -> Location:
    """Where a trace starts in the user's source. A region's function is one of ours."""
    if not dispatcher.is_region:
        return entry.location
    region = vars(dispatcher.target)[region_entries.ATTRIBUTE]
    return _start_of(region.code, getattr(region, "header", None))


def notes_at(entry: CachedTrace, start: Location) -> list[Note]:
    """A trace's notes. Those that are about all of it are put at `start`."""
    return [
        replace(note, where=start) if note.where and is_ours(note.where.file) else note
        for note in (*entry.notes, *list(entry.remarks.values()))
    ]


class Outcome(NamedTuple):
    """Why a line ran in Python."""

    why: str
    #: The cause to remove in order to have it compiled, if there is one.
    note: Note | None = None


class Outcomes:
    """Tells why a place in the program did not run compiled, from all its traces and regions."""

    def __init__(self, dispatchers: Sequence[Dispatcher], lasting: Regions | None = None) -> None:
        """`lasting` has the regions of `auto`, which belong to no jitted function."""
        self.is_eager, self.has_auto = eager.everywhere, lasting is not None
        #: By the file and line of a loop's header, or by the file and name of a function.
        self._loops: dict[tuple[str, int], PythonLoop] = {}
        self._notes: dict[tuple[str, int | str], Note] = {}
        self._fates: dict[tuple[str, int | str], Fate] = {}
        self._jitted: set[tuple[str, str]] = set()
        #: By file and line, for the lines that the object compiler's programs cover.
        self._object_lines: dict[tuple[str, int], Outcome] = {}
        entries = [entry for dispatcher in dispatchers for entry in dispatcher.traces]
        #: Whether code has been compiled that the next run would find on disk.
        self.has_filled_cache = any(
            x.slot and x.program and not all(kernel.from_disk for kernel in x.program.kernels)
            for x in entries
        )
        for dispatcher in dispatchers:
            if not dispatcher.is_region:
                self._add_function(dispatcher)
        owned = (x.regions for x in dispatchers if x.options.has_plain_function)
        for regions in dict.fromkeys([*owned, *([lasting] if lasting else [])]):
            for region in regions_in(regions):
                self._add_region(region)
            for target in object_targets(regions):
                self._add_object_code(_object_code(target))

    def _add_object_code(self, code: ObjectCode) -> None:
        why = "is compiled for its objects, and this is its time before that or after an exit"
        name = places.loop_name(code.where, "") if code.is_loop else f"{code.where.function}()"
        self._object_lines |= dict.fromkeys(code.lines, Outcome(f"{name} {why}"))
        for note in (*code.cold, *reversed(code.slow)):
            assert note.where is not None
            self._object_lines[note.where.file, note.where.line] = Outcome(note.cause)

    def _add_function(self, dispatcher: Dispatcher) -> None:
        if code := getattr(dispatcher.target, "__code__", None):
            self._jitted.add((code.co_filename, code.co_name))
        for entry in sorted(dispatcher.traces, key=lambda entry: entry.last_used):
            key = entry.location.file, entry.location.function
            self._jitted.add(key)
            if entry.program is not None:
                self._add_compiled(entry.trace)
            self._add_causes(key, entry.trace, notes_at(entry, entry.location))

    def _add_region(self, region: Region) -> None:
        where = region.where
        key = where.file, where.line if region.is_loop else where.function
        if self._fates.get(key) is not Fate.COMPILED:
            self._fates[key] = region.fate
        if region.trace is not None:
            if region.fate is Fate.COMPILED:
                self._add_compiled(region.trace)
            self._add_causes(key, region.trace, region.notes)

    def _add_compiled(self, trace: Trace) -> None:
        for where in native_loops(trace.body, outermost=False):
            self._loops.pop((where.file, where.line), None)
            self._fates[where.file, where.line] = Fate.COMPILED

    def _add_causes(self, key: tuple[str, int | str], trace: Trace, notes: Sequence[Note]) -> None:
        loops = python_loops(trace, notes)
        # Where a type was unknown to the whole call's trace, a region may know better.
        for loop in reversed([x for x in loops if x.is_certain or type(key[1]) is int]):
            for where in (*loop.outer, loop.where):
                self._loops[where.file, where.line] = loop
        for note in notes:
            if note.reason in _NO_CAUSE:
                continue
            is_about_all = note.is_fallback or note.where is None or note.reason is Reason.EXITS
            self._notes[key if is_about_all else _function_of(note)] = note

    def of(self, frames: Sequence[tuple[Location, Sequence[int]]]) -> Outcome | None:
        """None if no JIT has seen it. `frames` has each line and its loops', innermost first."""
        if self.is_eager:
            return Outcome("eager mode is on")
        for where, _ in frames[:1]:
            if outcome := self._object_lines.get((where.file, where.line)):
                return outcome
        weaker = None
        for key in _keys(frames):
            if type(key[1]) is int and (loop := self._loops.get((key[0], key[1]))):
                return _outcome_of(loop, frames[0][0])
            fate = self._fates.get(key)
            if fate is Fate.COMPILED and key not in self._notes:
                return Outcome(f"{_name(key)} {_WHY[fate]}")
            if note := self._notes.get(key):
                return Outcome(_cause(note, frames[0][0]), note)
            if fate is not None and weaker is None:
                weaker = Outcome(f"{_name(key)} {_WHY[fate]}")
        if weaker is None and any((x.file, x.function) in self._jitted for x, _ in frames):
            return Outcome("in a jitted function, but outside its kernels or before they were made")
        return weaker


def _function_of(note: Note) -> tuple[str, str]:
    assert note.where is not None
    return note.where.file, note.where.function


def _keys(frames: Sequence[tuple[Location, Sequence[int]]]) -> Iterator[tuple[str, int | str]]:
    for where, headers in frames:
        yield from ((where.file, header) for header in headers)
        yield where.file, where.function


def _name(key: tuple[str, int | str]) -> str:
    return f"the loop at line {key[1]}" if type(key[1]) is int else f"{key[1]}()"


def _cause(note: Note, line: Location | None = None) -> str:
    """A note's cause, with its place unless that is `line`."""
    where, cause = note.where, places.as_written(note).cause
    is_here = line and where and (where.file, where.line) == (line.file, line.line)
    if where is None or is_here:
        return cause
    return f"at {places.place_from(where, line.file if line else '')}, {cause}"


def _outcome_of(loop: PythonLoop, line: Location) -> Outcome:
    here = (
        x for x in loop.notes if x.where and (x.where.file, x.where.line) == (line.file, line.line)
    )
    why = f"{places.loop_name(loop.where, line.file)} stays in Python: "
    why += _cause(next(here, loop.notes[0]), line)
    return Outcome(why, None if loop.is_cheap else loop.notes[0])
