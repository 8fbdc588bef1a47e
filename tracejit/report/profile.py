"""Where a program's time went, as text and as JSON. `profiler/` gathers the facts."""

from __future__ import annotations

import enum
import os
import textwrap
from dataclasses import dataclass
from typing import Any, NamedTuple

from tracejit.ir.names import printable
from tracejit.ir.nodes import Location
from tracejit.report import tables

HEADINGS = ("time", "share", "ran", "line", "source")
#: The table has at most so many rows, each with at least this share of the time.
_MOST_ROWS, _LEAST_SHARE = 15, 0.005
_WIDTH = 100


class Activity(enum.StrEnum):
    COMPILED = "compiled"
    #: The user's own bytecode, and the functions in C that it calls, NumPy's operators among them.
    PYTHON = "Python"
    LIBRARY = "library"
    WAITING = "waiting"
    TRACING = "tracing"
    COMPILING = "compiling"
    #: Finding the trace for a call, leaving compiled code and entering it.
    DISPATCH = "dispatch"

    @property
    def phrase(self) -> str:
        phrases = {"Python": "in Python", "library": "in libraries", "dispatch": "in dispatch"}
        return phrases.get(self.value, self.value)


class Row(NamedTuple):
    """The time that one line spent in one activity."""

    file: str
    line: int
    #: The lines whose time cannot be told apart from that line's, as in one kernel.
    first_line: int
    last_line: int
    function: str
    source: str
    seconds: float
    activity: Activity
    #: The package that was called, or "import".
    library: str
    #: Why it was not compiled.
    why: str

    @property
    def place(self) -> str:
        return f"{os.path.basename(self.file)}:{self.line}"

    @property
    def remark(self) -> str:
        span = f"with lines {self.first_line} to {self.last_line}"
        parts = [span] * (self.first_line != self.last_line)
        parts += [f"in {self.library}"] * (self.library not in ("", "import"))
        return printable("; ".join([*parts, *filter(None, [self.why])]))


class Change(NamedTuple):
    text: str
    #: The time that it acts on, and so the most that it could save.
    seconds: float
    where: Location | None = None


@dataclass(frozen=True)
class Profile:
    seconds: float
    samples: int
    #: The costliest first.
    rows: tuple[Row, ...]
    change: Change

    def share(self, seconds: float) -> float:
        return seconds / self.seconds if self.seconds else 0.0

    @property
    def by_activity(self) -> dict[Activity, float]:
        return {x: sum(row.seconds for row in self.rows if row.activity is x) for x in Activity}

    @property
    def summary(self) -> str:
        largest = sorted(self.by_activity.items(), key=lambda item: -item[1])
        shares = [f"{self.share(x):.0%} {k.phrase}" for k, x in largest if self.share(x) >= 0.005]
        outside = 1 - self.share(sum(self.by_activity.values()))
        shares += [f"{outside:.0%} outside your code"] * (self.samples > 0 and outside >= 0.005)
        total = f"{tables.duration(self.seconds)}, {tables.counted(self.samples, 'sample')}"
        return f"{total}: {', '.join(shares)}" if shares else total

    @property
    def advice(self) -> str:
        text, seconds, _ = self.change
        if seconds:
            share = f"{tables.duration(seconds)} ({self.share(seconds):.0%} of the run)"
            text += f" That could save up to {share}."
        return printable(f"The change that would gain most: {text}")

    @property
    def table(self) -> list[tuple[Row, tuple[str, ...]]]:
        """The rows that are worth showing, each with a cell for each of the headings."""
        shown = (x for x in self.rows[:_MOST_ROWS] if self.share(x.seconds) >= _LEAST_SHARE)
        return [(row, self._cells(row)) for row in shown]

    def _cells(self, row: Row) -> tuple[str, ...]:
        time, share = tables.duration(row.seconds), f"{self.share(row.seconds):.0%}"
        return time, share, row.activity.value, printable(row.place), printable(row.source)

    def to_dict(self) -> dict[str, Any]:
        text, seconds, where = self.change
        place = {"file": where and where.file, "line": where and where.line}
        return {
            "seconds": self.seconds,
            "samples": self.samples,
            "activities": self.by_activity,
            "lines": [x._asdict() | {"share": self.share(x.seconds)} for x in self.rows],
            "advice": {"text": text, "seconds": seconds, **place},
        }

    def __str__(self) -> str:
        table = [("", HEADINGS), *((row.remark, cells) for row, cells in self.table)]
        widths = [max(len(cells[k]) for _, cells in table) for k in range(4)]
        indent = " " * (widths[0] + widths[1] + 4)
        lines = [*_wrapped(f"tracejit profile: {self.summary}"), ""]
        previous = ""
        for remark, (time, share, ran, place, text) in table if self.table else ():
            cells = time.rjust(widths[0]), share.rjust(widths[1]), ran.ljust(widths[2])
            start = "  ".join([*cells, place.ljust(widths[3]), ""])
            room = max(_WIDTH - len(start), 40)
            lines.append(start + (text if len(text) <= room else f"{text[: room - 3]}..."))
            remark, previous = "as above" if remark == previous != "" else remark, remark
            lines += _wrapped(remark, initial_indent=f"{indent}- ", subsequent_indent=f"{indent}  ")
        return "\n".join([*lines, *[""] * bool(self.table), *_wrapped(self.advice)])


def _wrapped(text: str, **indents: Any) -> list[str]:
    return textwrap.wrap(text, _WIDTH, break_on_hyphens=False, break_long_words=False, **indents)
