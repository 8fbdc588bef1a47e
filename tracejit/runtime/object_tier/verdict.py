"""Whether an object program would beat plain Python, judged by what its instructions became."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tracejit.frontend import bytecode
from tracejit.ir.nodes import Location
from tracejit.reasons import Note, Reason

if TYPE_CHECKING:
    from tracejit.objects.core.path import Step

#: A loop is taken to run this often, for so many levels.
_TRIPS, _DEEPEST = 8, 5
#: An array statement gains nothing here, and might in a kernel. This is its cost in nanoseconds.
_ARRAY_STATEMENT = 150
#: The share of what native instructions save that must be left after paying for the others.
_LEAST_SHARE = 0.3
#: In nanoseconds: starting a run, and the bounds on what one iteration is taken to save.
_START, _LEAST_SAVED, _MOST_SAVED = 3_500, 40, 400
#: A step that costs no more than this calls a function of CPython's directly, with no frame.
_DIRECT_CALL = 15


def _weighted(step: Step) -> int:
    cost = _ARRAY_STATEMENT if step.reason is Reason.ARRAYS_AMONG_OBJECTS else step.cost
    return int(cost * _TRIPS ** min(step.depth, _DEEPEST))


def place_of(step: Step) -> Location:
    code, instruction = step.code, bytecode.decode(step.code)[step.index]
    return Location(code.co_filename, code.co_name, instruction.line, instruction.columns)


def note_of(step: Step) -> Note:
    assert step.reason is not None
    return Note(step.reason, step.detail, place_of(step))


def busiest_place(record: Sequence[Step]) -> Location:
    return place_of(max(record, key=lambda step: step.depth))


def least_ticks(record: Sequence[Step]) -> float:
    """The iterations and recursive calls that a run needs, to repay being started."""
    deepest = max((x.depth for x in record), default=0)
    saved = -sum(x.cost for x in record if x.depth and x.cost < 0) / max(deepest, 1)
    return _START / min(max(saved, _LEAST_SAVED), _MOST_SAVED)


def slow_steps(record: Sequence[Step]) -> list[Step]:
    """The steps in loops that are not native, the costliest first, one for each place."""
    slow = sorted((x for x in record if x.reason is not None and x.depth), key=_weighted)
    return sorted({(id(x.code), x.index): x for x in slow}.values(), key=_weighted, reverse=True)


def objection(record: Sequence[Step], *, is_final: bool) -> Note | None:
    """Why the program is not worth having. Before the last round, unknown types are no reason."""
    for step in record:
        # The code keeps neither the variables that are not read again, nor CPython's counts.
        if step.inspects_frame:
            return Note(Reason.INSPECTS_FRAME, "", place_of(step), is_fallback=True)
        if step.reason is not None and "resize" in step.code.co_names:
            return Note(Reason.COUNTS_REFERENCES, "", place_of(step), is_fallback=True)
    looping = [x for x in record if x.depth and (is_final or x.reason is not Reason.UNKNOWN_TYPE)]
    saved = -sum(_weighted(x) for x in looping if x.cost < 0)
    lost = sum(_weighted(x) for x in looping if x.cost > 0)
    if lost <= (saved * (1 - _LEAST_SHARE) if is_final else 2 * saved) and (saved or not is_final):
        return None
    because = next(map(note_of, slow_steps(looping)), None)
    return Note(
        Reason.NO_GAIN, "", because.where if because else None, is_fallback=True, because=because
    )


def objection_beside_kernels(record: Sequence[Step]) -> Note | None:
    """Why a trace that gains a little is to stay: its kernels may have these array statements."""
    deepest = max((step.depth for step in record), default=0)
    inner = (x for x in slow_steps(record) if x.depth >= deepest - 1)
    step = next((x for x in inner if x.reason is Reason.ARRAYS_AMONG_OBJECTS), None)
    return Note(Reason.NO_GAIN, "", place_of(step), True, note_of(step)) if step else None


def strict_objection(notes: Sequence[Note], record: Sequence[Step]) -> Note | None:
    """Why `strict` refuses a program in place of a trace with these notes."""
    for step in record:
        is_direct = step.reason is Reason.LIBRARY_CALL and step.cost <= _DIRECT_CALL
        if step.reason is Reason.CONSTRUCT or (step.reason and step.depth and not is_direct):
            return note_of(step)
    # If the trace's loops have no break, the program would only hide the breaks outside them.
    looping = {(x.file, x.line) for x in (place_of(step) for step in record if step.depth)}
    for note in notes:
        if note.is_fallback or (note.where and (note.where.file, note.where.line) in looping):
            return None
    return next(iter(notes), None)
