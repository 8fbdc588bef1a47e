"""The logs of the tapes that are open in plain Python, in this thread or task."""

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


class LoggedValue:
    """One state of a recorded array or number. A store makes a new version, so none changes."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value


@dataclass(eq=False, frozen=True)
class LoggedCall:
    """One call on a tape. Among its arguments, a `LoggedValue` stands for each recorded value."""

    function: Any
    arguments: tuple[tuple[Any, ...], dict[str, Any]]
    #: One for each leaf of the result, or None where it is not floating point.
    outputs: list[LoggedValue | None]
    where: Any


@dataclass(eq=False)
class Log:
    """The calls that one tape has recorded, in order, and the values that it follows."""

    calls: list[LoggedCall] = field(default_factory=list)
    #: The versions that depend on something that this tape watches.
    known: set[LoggedValue] = field(default_factory=set)
    #: For each Variable, the version that was first read and the one that it now holds.
    first: dict[Any, LoggedValue] = field(default_factory=dict)
    latest: dict[Any, LoggedValue] = field(default_factory=dict)

    def begin(self, variable: Any, version: LoggedValue) -> None:
        """Note the first read of a Variable since the tape was opened."""
        self.latest[variable] = version
        self.known.add(version)
        first = self.first.setdefault(variable, version)
        if first.value.shape != version.value.shape:
            self.first[variable] = version
        elif first is not version:  # The tape was open before. Both reads count for the Variable.
            self.calls.append(LoggedCall(operator.pos, ((first,), {}), [version], None))


open_logs: contextvars.ContextVar[tuple[Log, ...]] = contextvars.ContextVar("tapes", default=())


def is_recording() -> bool:
    return bool(open_logs.get())


def _trace_is_recording(t: Tracer) -> bool:
    """Guard that no tape is open in plain Python, since it would miss compiled code's calls."""
    outside.test_answer(t, is_recording, False, World.SETTINGS)
    return False


declare(is_recording, call=_trace_is_recording)


@contextlib.contextmanager
def recording_to(logs: tuple[Log, ...]) -> Iterator[None]:
    """Make these the only open logs, for the length of a `with` block."""
    token = open_logs.set(logs)
    try:
        yield
    finally:
        open_logs.reset(token)
