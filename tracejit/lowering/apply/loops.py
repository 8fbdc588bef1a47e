"""The forms that a loop of either kind, a nest's or the user's, can take: lanes and tasks."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from tracejit.ir.ops import Fn
from tracejit.ir.originals import np
from tracejit.ir.poly import Index, Poly
from tracejit.ir.values import INT, Value
from tracejit.passes.writer import Writer


def with_lanes(lanes: int) -> dict[str, Any]:
    """The attributes that have the backend run so many iterations of a loop at once."""
    return {"lanes": lanes, "lane": Value(INT)} if lanes > 1 else {}


def count_tasks(writer: Writer, work: Index, grain: int, limit: Index) -> Index:
    return writer.integer(Fn.TASK_COUNT, work, grain, limit)


@contextlib.contextmanager
def each_task(
    writer: Writer, tasks: Index, trip_count: Index, step: int, work: Index | None = None
) -> Iterator[tuple[Poly, Index, Index]]:
    """A threaded loop, giving each task's number, and the start and length of its share.

    Each share but the last is a multiple of `step` iterations.
    """
    steps = writer.integer(np.floor_divide, trip_count + step - 1, step)
    with writer.loop(tasks, threads=True, work=work) as task:
        start, stop = (writer.integer(Fn.SHARE, steps, k, tasks) * step for k in (task, task + 1))
        yield task, start, writer.integer(np.minimum, stop, trip_count) - start
