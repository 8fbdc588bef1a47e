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


def _weighted(step: Step) -> int:
    cost = _ARRAY_STATEMENT if step.reason is Reason.ARRAYS_AMONG_OBJECTS else step.cost
    return int(cost * _TRIPS ** min(step.depth, _DEEPEST))


def note_of(step: Step) -> Note:
    assert step.reason is not None
    code, instruction = step.code, bytecode.decode(step.code)[step.index]
    where = Location(code.co_filename, code.co_qualname, instruction.line, instruction.columns)
    return Note(step.reason, step.detail, where)


def slow_steps(record: Sequence[Step]) -> list[Step]:
    """The steps in loops that are not native, the costliest first, one for each place."""
    slow = sorted((x for x in record if x.reason is not None and x.depth), key=_weighted)
    return sorted({(id(x.code), x.index): x for x in slow}.values(), key=_weighted, reverse=True)


def objection(record: Sequence[Step], *, is_final: bool) -> Note | None:
    """Why the program is not worth having. Before the last round, unknown types are no reason."""
    looping = [x for x in record if x.depth and (is_final or x.reason is not Reason.UNKNOWN_TYPE)]
    saved = -sum(_weighted(x) for x in looping if x.cost < 0)
    lost = sum(_weighted(x) for x in looping if x.cost > 0)
    if lost <= (saved * (1 - _LEAST_SHARE) if is_final else 2 * saved) and (saved or not is_final):
        return None
    because = next(map(note_of, slow_steps(looping)), None)
    return Note(
        Reason.NO_GAIN, "", because.where if because else None, is_fallback=True, because=because
    )
