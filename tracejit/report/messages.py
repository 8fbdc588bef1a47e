"""The part of an explanation that follows the source: the causes, the costliest first.

The order is: why the whole call falls back, what keeps each hot loop in Python, the breaks that
leave a whole helper or the rest of the call to Python, and then one line for all that is cold.
"""

from __future__ import annotations

import dataclasses
import textwrap
from collections.abc import Iterable, Iterator, Sequence

from tracejit import tuning
from tracejit.ir.names import printable
from tracejit.reasons import Note, Reason, quote
from tracejit.report import tables
from tracejit.report.causes import PythonLoop, Survey, as_written, name_at

#: A loop is cold if it does under this share of the call's work.
_HOT_SHARE = 0.03
#: How many causes get a message of their own, and how many places one line lists.
_MOST_CAUSES, _MOST_LISTED = 5, 6
_WIDTH = 76
_LONG = 1_000_000 * tuning.NANOSECOND
#: Breaks that leave one operation to Python, and nothing else.
_SINGLE = (Reason.OPAQUE_CALL, Reason.OPAQUE_OPERATION)


def hot_loops(survey: Survey) -> list[PythonLoop]:
    return [x for x in survey.loops if x.python_work + x.array_work >= _HOT_SHARE * survey.work]


def messages(notes: Sequence[Note], survey: Survey) -> list[str]:
    """`notes` are a trace's graph breaks and fallbacks."""
    hot = hot_loops(survey)
    groups = list(_groups(hot))
    told = {_identity(note) for _, group in groups for note in group}
    rest = list(
        {_identity(x): x for x in notes if _identity(x) not in told and not x.is_fallback}.values()
    )
    cold = [note for note in rest if note.reason in _SINGLE]
    found = [_fallback(note, bool(groups)) for note in notes if note.is_fallback]
    # These may leave any amount of work to Python, so only a loop that is known to be long wins.
    whole = [str(note) for note in rest if note not in cold]
    if not (hot and hot[0].is_counted and hot[0].python_work >= _LONG):
        found, whole = found + whole, []
    found += [_cause(loop, group, group[0] in notes) for loop, group in groups[:_MOST_CAUSES]]
    if smaller := [note for _, group in groups[_MOST_CAUSES:] for note in group]:
        found.append(paragraph(f"Smaller causes in hot loops: {_listed(smaller)}."))
    found += whole
    if len(cold) == 1 and not found:
        return [str(as_written(cold[0]))]
    if cold:
        found.append(_cold(cold))
    return found


def _groups(loops: Iterable[PythonLoop]) -> Iterator[tuple[PythonLoop, list[Note]]]:
    """Each loop's causes, with those that have the same remedy together. No place comes twice."""
    seen: set[object] = set()
    for loop in loops:
        by_remedy: dict[str, list[Note]] = {}
        for note in loop.notes:
            if _identity(note) not in seen:
                by_remedy.setdefault(note.remedy, []).append(note)
        seen.update(map(_identity, loop.notes))
        yield from ((loop, group) for group in by_remedy.values())


def _identity(note: Note) -> object:
    """The same for the notes on one operation, whichever calls led to it."""
    return note.reason, note.where and dataclasses.replace(note.where, caller=None)


def _fallback(note: Note, causes_follow: bool) -> str:
    if note.because is None or not causes_follow or note.where is None:
        return str(note)
    return paragraph(
        f"Fallback: most of the call's work is in the loop at line {note.where.line}, which needs "
        "Python at each step and so is quickest as it is. Results are unaffected."
    )


def _cause(loop: PythonLoop, group: Sequence[Note], is_break: bool) -> str:
    note = as_written(group[0])
    is_near = note.where is not None and note.where.file == loop.where.file
    text = f"{'Graph break' if is_break else 'Loop in Python'}: {note.cause}. "
    text += f"That keeps the loop at {f'line {loop.where.line}' if is_near else loop.where.place} "
    text += "in Python"
    if loop.is_counted:
        text += f", for about {tables.counted(loop.iterations, 'iteration')} in this call"
    text += ". "
    line = note.where and note.where.line
    if others := _listed([x for x in group if x.where and x.where.line != line]):
        text += f"The same goes for {others}. "
    text += "It costs little, as the time goes to whole arrays." if loop.is_cheap else note.remedy
    return "\n".join([*quote(note.where), paragraph(text)])


def _cold(notes: Sequence[Note]) -> str:
    count = tables.counted(len(notes), "graph break")
    return printable(f"{count} outside hot loops, at plain Python's speed: {_listed(notes, 3)}.")


def _listed(notes: Sequence[Note], most: int = _MOST_LISTED) -> str:
    """The first operation on each of the notes' lines, by name."""
    names: dict[int, str] = {}
    for note in notes:
        default = note.detail if note.reason is Reason.OPAQUE_CALL else "an operation"
        names.setdefault(note.where.line if note.where else 0, name_at(note.where, default))
    items = [f"{name} (line {line})" if line else name for line, name in names.items()]
    return ", ".join(items[:most]) + (" and more" if items[most:] else "")


def paragraph(text: str) -> str:
    return textwrap.fill(printable(text), _WIDTH, break_on_hyphens=False, break_long_words=False)
