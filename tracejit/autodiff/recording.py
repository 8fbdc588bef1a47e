"""The tapes that are open in plain Python, in this thread or task."""

from __future__ import annotations

import contextlib
import contextvars
import operator
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from tracejit.declarations import declare
from tracejit.frontend.guards import outside
from tracejit.frontend.model.state import Tracer
from tracejit.ir.python.effects import World


class Entry:
    """A value that never changes."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value


@dataclass(eq=False, frozen=True)
class Step:
    """One call. Its arguments hold an `Entry` for each recorded value."""

    function: Any
    call: tuple[tuple[Any, ...], dict[str, Any]]
    #: One for each leaf of the result, or None where it is not floating point.
    outputs: list[Entry | None]
    where: Any


@dataclass(eq=False)
class Log:
    """What one tape has seen."""

    steps: list[Step] = field(default_factory=list)
    known: set[Entry] = field(default_factory=set)
    #: By Variable: the value first read, and the latest one.
    first: dict[Any, Entry] = field(default_factory=dict)
    latest: dict[Any, Entry] = field(default_factory=dict)

    def begin(self, variable: Any, entry: Entry) -> None:
        """Note the first read of a Variable since the tape was opened."""
        self.latest[variable] = entry
        self.known.add(entry)
        first = self.first.setdefault(variable, entry)
        if first.value.shape != entry.value.shape:
            self.first[variable] = entry
        elif first is not entry:  # The tape was open before. Both reads count for the Variable.
            self.steps.append(Step(operator.pos, ((first,), {}), [entry], None))


open_logs: contextvars.ContextVar[tuple[Log, ...]] = contextvars.ContextVar("tapes", default=())


def is_recording() -> bool:
    return bool(open_logs.get())


def _trace_is_recording(t: Tracer) -> bool:
    """Compiled code runs only while no tape is open in plain Python."""
    outside.test_answer(t, is_recording, False, World.SETTINGS)
    return False


declare(is_recording, call=_trace_is_recording)


@contextlib.contextmanager
def only(logs: tuple[Log, ...]) -> Iterator[None]:
    token = open_logs.set(logs)
    try:
        yield
    finally:
        open_logs.reset(token)
