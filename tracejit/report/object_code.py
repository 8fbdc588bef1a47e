"""What the object compiler has made of a function or a loop, in words."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from tracejit.ir.nodes import Location
from tracejit.reasons import Note, Reason, quote
from tracejit.report import tables
from tracejit.report.messages import paragraph

if TYPE_CHECKING:
    from tracejit.report.placement import Placements

#: How many steps get a message of their own.
_MOST_TOLD = 5
#: What could make a step native, where the tracer's remedy for the same reason would not.
_REMEDIES = {
    Reason.LIBRARY_CALL: "The loop around it stays native.",
    Reason.LAZY_GENERATOR: "The loop around it stays native.",
    Reason.CONSTRUCT: "If it is reached, CPython goes on from there.",
}


def refusal_of(note: Note) -> str:
    """Why the object compiler does not take a call."""
    cause = note.because or note
    place = f"at {cause.where.place}, " if cause.where else ""
    return paragraph(f"It is not compiled for its objects either: {place}{cause.cause}.")


class Exit(NamedTuple):
    why: str
    where: Location
    times: int

    def __str__(self) -> str:
        return f"{tables.counted(self.times, 'exit')} to CPython: {self.why}"


@dataclass(frozen=True, eq=False)
class ObjectCode:
    where: Location
    is_loop: bool
    #: The places of the steps that are machine code.
    native: Sequence[Location]
    #: The steps that call CPython: those in loops, the costliest first, and the others.
    slow: Sequence[Note]
    cold: Sequence[Note]
    exits: Sequence[Exit]

    @cached_property
    def lines(self) -> set[tuple[str, int]]:
        """The file and number of each line that it covers."""
        places = (*self.native, *(x.where for x in (*self.slow, *self.cold)))
        return {(x.file, x.line) for x in places if x is not None}

    @property
    def verdict(self) -> str:
        calls = tables.counted(len(self.slow), "step")
        return f"native on Python's objects, with {calls} in loops left to CPython"

    def label(self, placements: Placements) -> None:
        for where in dict.fromkeys(self.native):
            placements.add_label(where, "native", "native")
        for note in (*self.slow, *self.cold):
            label = "exits to CPython" if note.reason is Reason.CONSTRUCT else "calls CPython"
            placements.add_label(note.where, "python", label)

    def messages(self) -> list[str]:
        found = []
        for note in self.slow[:_MOST_TOLD]:
            text = f"Left to CPython: {note.cause}. {_REMEDIES.get(note.reason, note.remedy)}"
            found.append("\n".join([*quote(note.where), paragraph(text)]))
        if rest := dict.fromkeys(x.where.place for x in self.slow[_MOST_TOLD:] if x.where):
            found.append(paragraph(f"Smaller steps are left to CPython at {', '.join(rest)}."))
        for exit in self.exits[:_MOST_TOLD]:
            text = f"{exit}. Results are unaffected."
            found.append("\n".join([*quote(exit.where), paragraph(text)]))
        return found
