"""What has become of the object compiler's targets, gathered for statistics and reports."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tracejit.objects.core.path import Step
from tracejit.reasons import Note, Reason
from tracejit.report import places
from tracejit.report.object_code import Exit, ObjectCode
from tracejit.runtime.object_tier import verdict
from tracejit.runtime.object_tier.target import Target
from tracejit.runtime.statistics import TraceRow

#: How many of a program's slow steps, and of its exits, a row of the statistics names.
_MOST_REASONS = 3


def _as_written(note: Note) -> Note:
    if note.reason is Reason.CONSTRUCT:
        return note
    return replace(note, detail=places.name_at(note.where, note.detail))


def code_of(target: Target, record: Sequence[Step] | None = None) -> ObjectCode:
    """The latest program of a target, or the one with this `record`."""
    record = target.record if record is None else record
    start = target.where
    where = start if target.start.header is None else places.loop_start(start) or start
    return ObjectCode(
        where,
        target.start.header is not None,
        [replace(verdict.place_of(x), columns=None) for x in record if x.reason is None],
        [_as_written(verdict.note_of(x)) for x in verdict.slow_steps(record)],
        [verdict.note_of(x) for x in record if x.reason is not None and not x.depth],
        [Exit(why, place, count) for (why, place), count in target.exits.most_common()],
    )


def row_of(target: Target) -> TraceRow:
    code, name = code_of(target), target.start.code.co_qualname.rpartition("<locals>.")[2]
    notes = [target.refusal] if target.refusal else code.slow[:_MOST_REASONS]
    reasons = [f"{x.where.place}: {x.cause}" if x.where else x.cause for x in notes]
    reasons += [f"{x.where.place}: {x}" for x in code.exits[:_MOST_REASONS]]
    return TraceRow(
        function=name + f" (loop at line {code.where.line})" * code.is_loop,
        signature=target.signature or "",
        state="objects" if target.compiled else "fallback",
        calls=target.runs,
        kernels=int(target.compiled is not None),
        compile_seconds=target.compile_seconds,
        retraced_because=target.recompiled_because,
        reasons=tuple(reasons),
    )
