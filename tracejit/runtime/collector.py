"""Pausing the garbage collector while a trace is made or loaded."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator

from tracejit.platforms import forks

_has_paused_collector = False


@contextlib.contextmanager
def freeing_examples() -> Iterator[None]:
    """Free the tracer's garbage as soon as the block ends, and with it the user's objects.

    Nodes and values form cycles. With the collector paused, they all stay in its youngest
    generation, which is quick to collect.
    """
    global _has_paused_collector
    pauses = gc.isenabled()
    try:
        if pauses:
            _has_paused_collector = True
            gc.disable()
        yield
    finally:
        if pauses:
            _resume_collector()
        gc.collect(0)


def _resume_collector() -> None:
    global _has_paused_collector
    if _has_paused_collector:
        _has_paused_collector = False
        gc.enable()


forks.register_at_fork(after_in_child=_resume_collector)  # Another thread may have been tracing.
