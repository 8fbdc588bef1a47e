"""The fallback that an exception from the tracer or a compiler leads to."""

from __future__ import annotations

import logging

from tracejit.ir.nodes import Location
from tracejit.ops.recorder import LimitReached
from tracejit.reasons import Note, Reason, Unavailable

logger = logging.getLogger("tracejit")


def note_of(error: Exception, name: str, where: Location) -> Note:
    """A bug is also logged."""
    if isinstance(error, LimitReached | Unavailable):
        return Note(error.reason, error.detail, where, True)
    if isinstance(error, MemoryError):
        return Note(Reason.NO_MEMORY, "an allocation failed", where, True)
    if isinstance(error, RecursionError):
        return Note(Reason.LIMIT, "Python's recursion depth", where, True)
    if isinstance(error, SyntaxError) and "too many" in error.msg:  # In the driver's source.
        return Note(Reason.LIMIT, "nesting that Python can compile", where, True)
    logger.error("Could not compile %s, which will run in Python.", name, exc_info=error)
    detail = f"{type(error).__name__}: {error}"[:300]
    return Note(Reason.COMPILER_FAULT, detail, where, is_fallback=True)
