"""How many threads a kernel uses when the `threads` option is not set."""

from __future__ import annotations

import functools
import logging
import os

from tracejit.platforms import system
from tracejit.reasons import Note, Reason

logger = logging.getLogger("tracejit")

MAX_THREADS = 256


def default_count() -> int:
    """TRACEJIT_NUM_THREADS, or else the usable CPUs, capped by OMP_NUM_THREADS."""
    count = _setting("TRACEJIT_NUM_THREADS")
    if count is None:
        count = min(system.usable_cpus(), _setting("OMP_NUM_THREADS") or MAX_THREADS)
    return min(count, MAX_THREADS)


@functools.cache  # so that it is said once
def log_shortage() -> None:
    note = Note(Reason.NO_THREADS)
    logger.info("Threads: %s. %s", note.cause, note.remedy)


def _setting(variable: str) -> int | None:
    text = os.environ.get(variable, "").strip()
    return _parse(variable, text) if text else None


@functools.cache  # so that a bad value is logged once
def _parse(variable: str, text: str) -> int | None:
    try:
        # OpenMP allows a count for each level of nesting: "4,2".
        count = int(text.partition(",")[0] if variable == "OMP_NUM_THREADS" else text)
    except ValueError:
        count = 0
    if count < 1:
        logger.warning("Ignoring %s=%r, which is not a positive integer.", variable, text)
        return None
    return count
