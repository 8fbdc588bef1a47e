"""What becomes of each source line, and why."""

from __future__ import annotations

import linecache
import os
import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

from tracejit.ir.names import printable
from tracejit.ir.nodes import Location, Trace
from tracejit.ir.printer import format_nest
from tracejit.reasons import Note, Reason
from tracejit.report import html, messages, tables
from tracejit.report.object_code import ObjectCode
from tracejit.report.placement import KernelStages, Placement, Placements
from tracejit.report.regions import Fate, Region, combined_survey, native_loops, object_lines
from tracejit.report.schedules import format_schedule

#: How far above a function's first traced line its `def` is looked for.
_LONGEST_PREAMBLE = 60
#: A longer run of lines in which nothing was traced is left out.
_LONGEST_GAP = 8


@dataclass(frozen=True)
class Line:
    number: int
    text: str
    placements: tuple[Placement, ...]


@dataclass(frozen=True)
class Excerpt:
    """The source of the jitted function, or of one that it calls."""

    title: str
    lines: tuple[Line, ...]


class Retrace(NamedTuple):
    """Why a function was traced again."""

    cause: str
    #: True if the new trace took the old one's place, because of what a run revealed.
    is_replacement: bool

    def __str__(self) -> str:
        remedy = (
            "The new trace replaced the old one, and there is nothing to change."
            if self.is_replacement
            else "Each trace is kept. To share one, keep that the same from call to call."
        )
        return textwrap.fill(f"Retrace: {printable(self.cause)}. {remedy}", 76)


class KernelView:
    """An item of `Explanation.kernels`."""

    def __init__(self, kernel: KernelStages, name: str) -> None:
        self._kernel, self.name = kernel, name

    @property
    def schedule(self) -> str:
        """How each of the kernel's loops runs."""
        return format_schedule(self.name, self._kernel.lowered.schedule)

    @property
    def loops(self) -> str:
        """The loop nest, as the code generator gets it."""
        lowered = self._kernel.lowered
        return format_nest(self.name, lowered.inputs, lowered.body, lowered.outputs)

    @property
    def assembly(self) -> str:
        from tracejit.backend import machine

        return machine.assembly(self._kernel.module)

    def __repr__(self) -> str:
        return f"<{self.name} at {self._kernel.node.where}>"


class Explanation:
    """`str` gives the annotated source, then the causes, the costliest first."""

    def __init__(
        self,
        trace: Trace,
        kernels: Sequence[KernelStages] | None,
        signature: str,
        location: Location,
        notes: Sequence[Note],
        retraces: Sequence[Retrace],
        regions: Sequence[Region] | None = None,
        unknown: Sequence[Location | None] = (),
    ) -> None:
        """`kernels` is None if the trace is not compiled, and `regions` if the call is not watched.

        `unknown` has the places whose types a run is yet to show.
        """
        is_watched, regions = (
            regions is not None,
            [x for x in regions or () if x.fate is not Fate.COLD],
        )
        compiled = [x for x in regions if x.fate is Fate.COMPILED]
        every = [*(kernels or ()), *(kernel for region in compiled for kernel in region.kernels)]
        self.kernels = tuple(KernelView(x, f"kernel{k}") for k, x in enumerate(every, 1))
        self.title = printable(f"{trace.name}({signature})")
        self.notes = tuple(dict.fromkeys(notes))
        self.verdict = _verdict(kernels, self.notes, compiled)
        survey = combined_survey(trace, regions)
        #: The operations that keep hot loops in Python, the costliest first.
        self.causes = tuple(note for loop in messages.hot_loops(survey) for note in loop.notes)

        # A region that falls back is only a part of the call, and NO_GAIN is told by the causes.
        theirs = (x for region in regions for x in region.notes if x.reason is not Reason.NO_GAIN)
        told = list(dict.fromkeys([*notes, *(replace(x, is_fallback=False) for x in theirs)]))
        covered = object_lines(regions)
        told = [x for x in told if not _is_within(x.because or x, covered)]
        placements, names = Placements(told, self.causes), (x.name for x in self.kernels)
        if kernels is not None:
            placements.add_trace(trace, kernels, list(islice(names, len(kernels))))
        for region in regions:
            kind = "native" if region.fate is Fate.COMPILED else "python"
            placements.add_label(region.where, kind, region.fate.value)
        for region in compiled:
            if region.objects is not None:
                region.objects.label(placements)
                continue
            assert region.trace is not None
            own = list(islice(names, len(region.kernels)))
            placements.add_trace(region.trace, region.kernels, own)
        overview = messages.overview(regions, location.file)
        if is_watched and kernels is None and not regions:
            loops = list(native_loops(trace.body))
            overview.append(messages.outlook(loops, location.file))
            for where in loops:
                placements.add_label(where, "native", "by itself if hot")
        overview += [messages.provisional(unknown)] if any(unknown) else []
        placements.add_notes()
        self.excerpts = _excerpts(placements, location)
        self.messages = (
            *messages.messages(told, survey, overview, bool(every)),
            *(text for x in compiled if x.objects for text in x.objects.messages()),
            *map(str, retraces),
        )

    @property
    def schedule(self) -> str:
        """The schedules of all the kernels."""
        return "\n\n".join(kernel.schedule for kernel in self.kernels)

    def __repr__(self) -> str:
        labels = [
            str(placement)
            for x in self.excerpts
            for line in x.lines
            for placement in line.placements
        ]
        width = max(map(len, labels), default=0)
        lines = [f"{self.title}: {self.verdict}"]
        for excerpt in self.excerpts:
            lines += ["", excerpt.title]
            for line in excerpt.lines:
                first, *others = list(map(str, line.placements)) or [""]
                lines.append(f"{first:{width}} {line.number or '':>4} | {line.text}".rstrip())
                lines += [f"{other:{width + 5}} |" for other in others]
        return "\n\n".join(["\n".join(lines), *self.messages])

    def _repr_html_(self) -> str:
        return html.fragment(html.explanation(self))


class ObjectExplanation(Explanation):
    """That of a call which the object compiler serves whole. It has no trace, and so no kernels."""

    def __init__(self, title: str, code: ObjectCode) -> None:
        self.title, self.verdict = printable(title), code.verdict
        self.kernels, self.notes, self.causes = (), (), ()
        code.label(placements := Placements((), ()))
        self.excerpts, self.messages = _excerpts(placements, code.where), tuple(code.messages())


def _is_within(note: Note, lines: set[tuple[str, int]]) -> bool:
    return note.where is not None and (note.where.file, note.where.line) in lines


def _verdict(
    kernels: Sequence[KernelStages] | None, notes: Sequence[Note], compiled: Sequence[Region]
) -> str:
    loops = sum(region.is_loop for region in compiled)
    parts = [(loops, "loop"), (len(compiled) - loops, "function")]
    alone = " and ".join(tables.counted(count, noun) for count, noun in parts if count)
    alone = alone and f", with {alone} compiled by {'themselves' if compiled[1:] else 'itself'}"
    if kernels is not None:
        breaks = tables.counted(sum(not note.is_fallback for note in notes), "graph break")
        return f"{tables.counted(len(kernels), 'kernel')}, {breaks}{alone}"
    if alone:
        return f"runs in Python{alone}"
    return "falls back to Python" if any(note.is_fallback for note in notes) else "not compiled"


def _excerpts(placements: Placements, top: Location) -> tuple[Excerpt, ...]:
    functions: dict[tuple[str, str], set[int]] = {(top.file, top.function): {top.line}}
    for file, function, number in placements.lines:
        functions.setdefault((file, function), set()).add(number)
    return tuple(
        _excerpt(placements, file, function, numbers, (file, function) == (top.file, top.function))
        for (file, function), numbers in functions.items()
    )


def _excerpt(
    placements: Placements, file: str, function: str, numbers: set[int], is_top: bool
) -> Excerpt:
    source = linecache.getlines(file)
    first, shown = min(numbers), set(numbers)
    header = re.compile(rf"\s*(async\s+)?def\s+{re.escape(function)}\b")
    for number in range(min(first, len(source)), max(first - _LONGEST_PREAMBLE, 0), -1):
        if header.match(source[number - 1]) and not is_top:
            shown.add(number)
            break
    lines, previous = [], min(shown) - 1
    for number in sorted(shown):
        if number - previous > _LONGEST_GAP + 1 and source:
            lines.append(Line(0, "...", ()))
            previous = number - 1
        for each in range(previous + 1 if source else number, number + 1):
            text = source[each - 1].rstrip().expandtabs() if 0 < each <= len(source) else ""
            found = placements.lines.get((file, function, each), {})
            lines.append(Line(each, printable(text), tuple(found.values())))
        previous = number
    title = f"{os.path.basename(file)}, in {function}" + ("" if is_top else " (a callee)")
    return Excerpt(printable(title + ("" if source else ", with no source to show")), tuple(lines))
