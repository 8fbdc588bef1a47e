"""What became of the loops and callees of a call that was not compiled whole."""

from __future__ import annotations

import enum
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from tracejit.ir.nodes import Location, Node, Trace
from tracejit.ir.ops import Op
from tracejit.reasons import Note
from tracejit.report import causes
from tracejit.report.causes import PythonLoop, Survey
from tracejit.report.places import loop_name, loop_start

if TYPE_CHECKING:
    from tracejit.report.object_code import ObjectCode
    from tracejit.report.placement import KernelStages


class Fate(enum.Enum):
    """Each value is the label of the region's first line."""

    COMPILED = "compiled by itself"
    PYTHON = "stays in Python"
    TOO_SHORT = "too short to compile"
    LITTLE_ARITHMETIC = "little arithmetic"
    COLD = "not hot"


@dataclass(frozen=True)
class Region:
    """A loop or a function that has run in watched code."""

    where: Location
    is_loop: bool
    fate: Fate
    #: The trace that it has used most, if it has one, with that trace's kernels and notes.
    trace: Trace | None = None
    kernels: Sequence[KernelStages] = ()
    notes: Sequence[Note] = ()
    #: What the object compiler has made of it, in place of a trace.
    objects: ObjectCode | None = None

    def name(self, home: str) -> str:
        """What to call it in a report on the file `home`."""
        return loop_name(self.where, home) if self.is_loop else f"{self.where.function}()"


def combined_survey(trace: Trace, regions: Sequence[Region]) -> Survey:
    """The loops that stay in Python, by the whole call's trace and by those of its regions.

    The first knows how often each loop runs. The others know the types that a run has shown.
    """
    whole = causes.survey(trace)
    loops = {_header(x.where): x for x in reversed(whole.loops) if x.is_certain or not regions}
    for region in regions:
        if region.trace is None:
            continue
        if region.fate is Fate.COMPILED:
            for where in native_loops(region.trace.body, outermost=False):
                loops.pop(_header(where), None)
        for loop in python_loops(region.trace, region.notes):
            loops[_header(loop.where)] = _merged(loops.get(_header(loop.where)), loop)
    covered = object_lines(regions)
    left = [loop for header, loop in loops.items() if header not in covered]
    return Survey(causes.by_cost(left), whole.work)


def object_lines(regions: Sequence[Region]) -> set[tuple[str, int]]:
    """The files and lines that the object compiler's code covers."""
    return {line for region in regions if region.objects for line in region.objects.lines}


def python_loops(trace: Trace, notes: Sequence[Note]) -> list[PythonLoop]:
    """The loops that a trace leaves in Python. A verdict from the disk cache has only its notes."""
    return causes.survey(trace).loops or [
        PythonLoop(loop_start(x.where) or x.where, 1, False, causes=Counter({x.because: 1}))
        for x in notes
        if x.because and x.where
    ]


def _merged(in_whole: PythonLoop | None, alone: PythonLoop) -> PythonLoop:
    if in_whole is None:  # A region's trace counts only the iterations of one entry.
        return replace(alone, is_counted=False, has_been_hot=True)
    return replace(in_whole, causes=alone.causes, has_been_hot=True)


def _header(where: Location) -> tuple[str, int]:
    return where.file, where.line


def native_loops(
    body: Sequence[Node], outermost: bool = True, in_kernel: bool = False
) -> Iterator[Location]:
    """The user's loops that an optimised trace has in its kernels."""
    for node in body:
        if in_kernel and node.op is Op.LOOP and (where := loop_start(node.where)):
            yield where
            if outermost:
                continue
        yield from native_loops(node.body, outermost, in_kernel or node.op is Op.KERNEL)
