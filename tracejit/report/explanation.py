"""What becomes of each source line, and why."""

from __future__ import annotations

import linecache
import os
import re
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tracejit.ir.names import printable
from tracejit.ir.nodes import Location, Trace
from tracejit.ir.printer import format_nest
from tracejit.reasons import Note
from tracejit.report import html, tables
from tracejit.report.placement import Fate, Fates
from tracejit.runtime import misses
from tracejit.runtime.cached_trace import CachedTrace, notes_of
from tracejit.runtime.signals import Arguments, Keywords

if TYPE_CHECKING:
    from tracejit.runtime.dispatcher import Dispatcher
    from tracejit.runtime.kernels import Kernel
    from tracejit.runtime.program import Program

#: How far above a function's first traced line its `def` is looked for.
_LONGEST_PREAMBLE = 60
#: A longer run of lines in which nothing was traced is left out.
_LONGEST_GAP = 8


@dataclass(frozen=True)
class Line:
    number: int
    text: str
    fates: tuple[Fate, ...]


@dataclass(frozen=True)
class Excerpt:
    """The source of the jitted function, or of one that was inlined in it."""

    title: str
    lines: tuple[Line, ...]


class KernelView:
    def __init__(self, kernel: Kernel) -> None:
        self._kernel, self.name = kernel, str(kernel.node.attrs["name"])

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
    """`str` gives the annotated source, then each break, fallback and retrace."""

    def __init__(
        self,
        trace: Trace,
        program: Program | None,
        signature: str,
        location: Location,
        notes: Sequence[Note],
        retraces: Sequence[str],
    ) -> None:
        kernels = program.kernels if program else []
        self.kernels = tuple(map(KernelView, kernels))
        self.title = printable(f"{trace.name}({signature})")
        self.notes = tuple(dict.fromkeys(notes))
        fates = Fates(trace, kernels, self.notes, is_compiled=program is not None)
        self.excerpts = _excerpts(fates, location)
        #: The message for each break, fallback and retrace.
        self.messages = tuple(map(fates.message, self.notes)) + tuple(retraces)
        breaks = sum(not note.is_fallback for note in self.notes)
        if program is not None:
            counts = tables.counted(len(kernels), "kernel"), tables.counted(breaks, "graph break")
            self.verdict = ", ".join(counts)
        elif any(note.is_fallback for note in self.notes):
            self.verdict = "falls back to Python"
        else:
            self.verdict = "not compiled"

    def __repr__(self) -> str:
        labels = [str(fate) for x in self.excerpts for line in x.lines for fate in line.fates]
        width = max(map(len, labels), default=0)
        lines = [f"{self.title}: {self.verdict}"]
        for excerpt in self.excerpts:
            lines += ["", excerpt.title]
            for line in excerpt.lines:
                first, *others = list(map(str, line.fates)) or [""]
                lines.append(f"{first:{width}} {line.number or '':>4} | {line.text}".rstrip())
                lines += [f"{other:{width + 5}} |" for other in others]
        return "\n\n".join(["\n".join(lines), *self.messages])

    def _repr_html_(self) -> str:
        return html.fragment(html.explanation(self))


def explain(dispatcher: Dispatcher, args: Arguments, kwargs: Keywords) -> Explanation:
    tracing, program = dispatcher.tracing, None
    trace = tracing.preview(args, kwargs)
    notes = notes_of(trace)
    if not any(note.is_fallback for note in notes):
        try:
            from tracejit.runtime.program import Program  # LLVM may not fit in memory.

            program = Program(trace, dispatcher.options)
            if not program.is_learning and (no_gain := program.no_gain(dispatcher.options)):
                program, notes = None, [*notes, no_gain]
        except Exception as error:
            notes.append(tracing.fault(error))
    recent = sorted(dispatcher.traces, key=lambda entry: -entry.last_used)
    retraces = _retraces(dispatcher.traces)
    if cached := next((entry for entry in recent if entry.accepts(args, kwargs)), None):
        notes += [x for x in (cached.fallback, *cached.remarks.values()) if x and x not in notes]
    elif recent:
        why = misses.why([entry.trace for entry in recent], args, kwargs)
        cause = f"this call would be traced anew, as {why}"
        retraces.append(_retrace(cause, is_lesson=False))
    signature = misses.signature(args, kwargs)
    return Explanation(trace, program, signature, tracing.location, notes, retraces)


def explain_cached(entry: CachedTrace) -> Explanation:
    notes = [*entry.notes, *entry.remarks.values()]
    retraces = _retraces([entry])
    return Explanation(entry.trace, entry.program, entry.signature, entry.location, notes, retraces)


def _retraces(entries: Iterable[CachedTrace]) -> list[str]:
    return [_retrace(x.retraced_because, x.is_replacement) for x in entries if x.retraced_because]


def _retrace(cause: str, is_lesson: bool) -> str:
    remedy = (
        "This happens once, as the trace learns what only a run can show."
        if is_lesson
        else "Each trace is kept. To share one, keep that the same from call to call."
    )
    return textwrap.fill(f"Retrace: {printable(cause)}. {remedy}", 76)


def _excerpts(fates: Fates, top: Location) -> tuple[Excerpt, ...]:
    functions: dict[tuple[str, str], set[int]] = {(top.file, top.function): {top.line}}
    for file, function, number in fates.lines:
        functions.setdefault((file, function), set()).add(number)
    return tuple(
        _excerpt(fates, file, function, numbers, (file, function) == (top.file, top.function))
        for (file, function), numbers in functions.items()
    )


def _excerpt(fates: Fates, file: str, function: str, numbers: set[int], is_top: bool) -> Excerpt:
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
            found = fates.lines.get((file, function, each), {})
            lines.append(Line(each, printable(text), tuple(found.values())))
        previous = number
    title = f"{os.path.basename(file)}, in {function}" + ("" if is_top else " (inlined)")
    return Excerpt(printable(title + ("" if source else ", with no source to show")), tuple(lines))
