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
from tracejit.ir.nodes import Location
from tracejit.reasons import Note, Reason, quote
from tracejit.report import tables
from tracejit.report.causes import SINGLE_BREAKS, PythonLoop, Survey
from tracejit.report.places import as_written, loop_name, name_at
from tracejit.report.regions import Fate, Region

#: A loop is cold if it does under this share of the call's work.
_HOT_SHARE = 0.03
#: How many causes get a message of their own, and how many places one line lists.
_MOST_CAUSES, _MOST_LISTED = 5, 6
_WIDTH = 76
_FATES = {
    Fate.COMPILED: "Compiled by itself",
    Fate.PYTHON: "Hot, but left in Python",
    Fate.LITTLE_ARITHMETIC: "Left in Python, for doing little arithmetic",
    Fate.TOO_SHORT: "Too short to repay entering compiled code",
}
_LONG = 1_000_000 * tuning.NANOSECOND


def hot_loops(survey: Survey) -> list[PythonLoop]:
    least = _HOT_SHARE * survey.work
    return [x for x in survey.loops if x.has_been_hot or x.python_work + x.array_work >= least]


def messages(
    notes: Sequence[Note], survey: Survey, overview: Sequence[str], has_kernels: bool
) -> list[str]:
    """`notes` are the graph breaks and fallbacks. `overview` goes after the latter."""
    hot = hot_loops(survey)
    groups = list(_groups(hot))
    told = {_identity(note) for _, group in groups for note in group}
    rest = list(
        {_identity(x): x for x in notes if _identity(x) not in told and not x.is_fallback}.values()
    )
    cold = [note for note in rest if note.reason in SINGLE_BREAKS]
    found = [_fallback(note, bool(groups)) for note in notes if note.is_fallback]
    falls_back = bool(found)
    found += map(paragraph, overview)
    # These may leave any amount of work to Python, so only a loop that is known to be long wins.
    alike: dict[str, list[Note]] = {}
    for note in rest:
        if note not in cold:
            alike.setdefault(note.cause, []).append(note)
    whole = [f"{first}{_also(first, others)}" for first, *others in alike.values()]
    if not (hot and hot[0].is_counted and hot[0].python_work >= _LONG):
        found, whole = found + whole, []
    found += [_cause(loop, group, group[0] in notes) for loop, group in groups[:_MOST_CAUSES]]
    if smaller := [note for _, group in groups[_MOST_CAUSES:] for note in group]:
        found.append(paragraph(f"Smaller causes in hot loops: {_listed(smaller)}."))
    found += whole
    # Where there is nothing else to blame, these are why so little is compiled.
    if cold and not groups and not falls_back and (len(cold) == 1 or not has_kernels):
        found.append(f"{as_written(cold[0])}{_also(cold[0], cold)}")
    elif cold:
        found.append(_cold(cold))
    return found


def overview(regions: Sequence[Region], home: str) -> list[str]:
    """Which loops and callees have been compiled by themselves, and which have not."""
    sentences = []
    for fate, words in _FATES.items():
        if names := list(dict.fromkeys(x.name(home) for x in regions if x.fate is fate)):
            sentences.append(f"{words}: {_first(names, _MOST_LISTED)}.")
    return [" ".join(sentences)] if sentences else []


def outlook(loops: Sequence[Location], home: str) -> str:
    """What may become of a call that falls back, where none of its loops has been hot yet."""
    names = list(dict.fromkeys(loop_name(where, home) for where in loops))
    text = "Python runs such a call, and each loop or callee that gets hot is tried by itself. "
    if names:
        return f"{text}These would compile: {_first(names, _MOST_LISTED)}."
    return f"{text}None has been hot so far."


def provisional(places: Sequence[Location | None]) -> str:
    names = [f"{name_at(x, 'a call')} (line {x.line})" for x in places if x]
    listed = _first(list(dict.fromkeys(names)), 3)
    return (
        f"Provisional: only a run can show what type comes from {listed}. "
        "The first call learns that, and more may then be compiled. Explain it again afterwards."
    )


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
        f"Fallback: most of the call's work is in the loop at {note.where.place}, which needs "
        "Python at each step. So the call is not compiled whole. Results are unaffected."
    )


def _cause(loop: PythonLoop, group: Sequence[Note], is_break: bool) -> str:
    note = as_written(group[0])
    text = f"{'Graph break' if is_break else 'Loop in Python'}: {note.cause}. "
    text += f"That keeps {loop_name(loop.where, note.where.file if note.where else '')} in Python"
    if loop.is_counted:
        text += f", for about {tables.counted(loop.iterations, 'iteration')} in this call"
    text += ". "
    text += _also(note, group, "{} ")
    text += "It costs little, as the time goes to whole arrays." if loop.is_cheap else note.remedy
    return "\n".join([*quote(note.where), paragraph(text)])


def _also(first: Note, others: Sequence[Note], form: str = "\n{}") -> str:
    line = first.where and first.where.line
    listed = _listed([x for x in others if x.where and x.where.line != line])
    return listed and form.format(paragraph(f"The same goes for {listed}."))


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
    return _first(items, most)


def _first(items: Sequence[str], most: int) -> str:
    return ", ".join(items[:most]) + (" and more" if items[most:] else "")


def paragraph(text: str) -> str:
    return textwrap.fill(printable(text), _WIDTH, break_on_hyphens=False, break_long_words=False)
