"""Choosing the one change that would gain most: the one that covers most time outside kernels."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Sequence

from tracejit.ir.nodes import Location
from tracejit.reasons import Note
from tracejit.report import places, tables
from tracejit.report.profile import Activity, Change, Row
from tracejit.runtime.outcomes import Outcomes

#: A change is not worth making for under this share of the run.
_WORTHWHILE = 0.05
#: A wider change, such as to a caller, is preferred only if it covers so many times as much.
_WIDER = 1.3
#: Roughly the seconds that a first compile takes in a process.
_COMPILE = 0.5
_ONCE = (Activity.TRACING, Activity.COMPILING)


class Gains:
    """The seconds that each possible change would act on."""

    def __init__(self) -> None:
        self.by_note: dict[Note, float] = collections.defaultdict(float)
        self.by_decorator: dict[Location, float] = collections.defaultdict(float)
        #: The same, counting only the innermost function of each sample.
        self.by_innermost: dict[Location, float] = collections.defaultdict(float)
        self.by_auto = 0.0

    def without_decorator(self, functions: Sequence[Location], seconds: float) -> None:
        """Count time that a decorator on any of these functions would cover, innermost first."""
        self.by_auto += seconds
        for function in functions:
            self.by_decorator[function] += seconds
        for function in functions[:1]:
            self.by_innermost[function] += seconds


def best_change(gains: Gains, rows: Sequence[Row], seconds: float, outcomes: Outcomes) -> Change:
    changes = [*_for_causes(gains), *_for_cache(rows, outcomes)]
    if outcomes.is_eager:
        changes = [Change("Switch eager mode off, since it compiles nothing.", seconds)]
    elif gains.by_auto:
        changes.append(_for_undecorated(gains, outcomes.has_auto))
    best = max(changes, key=lambda change: change.seconds, default=None)
    if best is None or best.seconds < _WORTHWHILE * seconds:
        return Change(_nothing_to_gain(rows), 0.0)
    return best


def _for_causes(gains: Gains) -> Iterator[Change]:
    for note, seconds in gains.by_note.items():
        note = places.as_written(note.because or note)
        place = f"At {note.where.place}, " if note.where else "Here "
        yield Change(f"{place}{note.cause}. {note.remedy}", seconds, note.where)


def _for_cache(rows: Sequence[Row], outcomes: Outcomes) -> Iterator[Change]:
    if outcomes.has_filled_cache:
        seconds = sum(row.seconds for row in rows if row.activity is Activity.COMPILING)
        yield Change("Run it again, since the disk cache now has the compiled code.", seconds)


def _for_undecorated(gains: Gains, has_auto: bool) -> Change:
    def covered(function: Location) -> float:
        return gains.by_decorator[function]

    inner = max(gains.by_innermost, key=gains.by_innermost.__getitem__, default=None)
    outer = max(gains.by_decorator, key=covered, default=None)
    function = outer if outer and inner and covered(outer) > _WIDER * covered(inner) else inner
    if function is not None and (has_auto or gains.by_auto <= _WIDER * covered(function)):
        text = f"Add @tracejit.jit to {function.function} ({function.place})."
        change = Change(text, covered(function), function)
    elif has_auto:
        change = Change("Name its module in a call of tracejit.auto.", gains.by_auto)
    else:
        change = Change("Use tracejit run --auto, which compiles hot loops.", gains.by_auto)
    if change.seconds < _COMPILE:
        return change._replace(text=f"{change.text} So short a run may not repay compiling.")
    return change


def _nothing_to_gain(rows: Sequence[Row]) -> str:
    if not rows:
        return "None, since the program ended before it could be sampled."
    top = next((x for x in rows if x.activity not in _ONCE), rows[0])
    where = f"{top.place}, with {tables.duration(top.seconds)},"
    if top.activity is Activity.COMPILED:
        return f"None. The costliest work, at {where} already runs compiled."
    if top.activity is Activity.LIBRARY:
        doing = "imports a module" if top.library == "import" else f"is in {top.library}"
        return f"None that tracejit can help with. The costliest work, at {where} {doing}."
    doing = "waits" if top.activity is Activity.WAITING else f"is {top.activity.phrase}"
    return f"None that tracejit can help with. The costliest work, at {where} {doing}."
