"""What `f.explain` finds out about a call, gathered for `report/` to present."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from tracejit.reasons import Note, Reason
from tracejit.report import causes
from tracejit.report.explanation import Explanation, Retrace
from tracejit.report.regions import Region
from tracejit.runtime import learning, misses, policy
from tracejit.runtime.cached_trace import CachedTrace, notes_of
from tracejit.runtime.options import Options
from tracejit.runtime.outcomes import location_of, notes_at, regions_in
from tracejit.runtime.signals import Arguments, Keywords

if TYPE_CHECKING:
    from tracejit.runtime.dispatcher import Dispatcher
    from tracejit.runtime.regions.watch import Regions
    from tracejit.runtime.tracing import Tracing

#: A call that falls back for one of these does not have its loops compiled either.
_ALL_IN_PYTHON = (
    Reason.COUNTS_REFERENCES, Reason.NO_BYTECODE, Reason.GENERATOR, Reason.PYTHON_VERSION,
    Reason.REPLACED_BUILTIN, Reason.RAISES, Reason.ERROR_STATE, Reason.NO_MEMORY,
    Reason.NO_EXECUTABLE_MEMORY, Reason.SELF_TEST,
)  # fmt: skip


def explain(
    tracing: Tracing, entries: Sequence[CachedTrace], args: Arguments, kwargs: Keywords
) -> Explanation:
    """Trace and optimise a call afresh, and add what earlier calls have met with."""
    trace, kernels = tracing.preview(args, kwargs), None
    recent = sorted(entries, key=lambda entry: -entry.last_used)
    cached = next((entry for entry in recent if entry.accepts(args, kwargs)), None)
    trace.is_called_often = cached is not None and cached.trace.is_called_often
    notes = notes_of(trace)
    must_learn = bool(learning.unknown_sites(trace) - tracing.tried_sites)
    unknown = causes.unknown_results(trace) if must_learn else []
    if not any(note.is_fallback for note in notes):
        try:
            from tracejit.runtime.program import Program  # LLVM may not fit in memory.

            program = Program(trace, tracing.options)
            if not must_learn and (no_gain := program.no_gain(tracing.options)):
                notes.append(no_gain)
            else:
                kernels = program.kernels
        except Exception as error:
            notes.append(tracing.fault(error))
    retraces = _retraces(entries)
    if cached is not None:
        if cached.fallback:
            kernels, unknown = None, []
            notes = [cached.fallback, *(note for note in notes if not note.is_fallback)]
        notes += [note for note in cached.remarks.values() if note not in notes]
    elif recent:
        why = misses.why([entry.trace for entry in recent], args, kwargs)
        retraces.append(Retrace(f"this call would be traced anew, as {why}", is_replacement=False))
    signature = misses.signature(args, kwargs)
    regions = _regions(tracing._regions, tracing.options, notes, cached)
    return Explanation(
        trace, kernels, signature, tracing.location, notes, retraces, regions, unknown
    )


def explain_all(dispatchers: Iterable[Dispatcher]) -> list[tuple[CachedTrace, Explanation]]:
    """Each cached trace, explained. A region is told of with its function, if it has one."""
    return [
        (entry, _explain_cached(dispatcher, entry))
        for dispatcher in dispatchers
        if not dispatcher.is_region or dispatcher.regions.is_lasting
        for entry in dispatcher.traces
    ]


def _explain_cached(dispatcher: Dispatcher, entry: CachedTrace) -> Explanation:
    notes = notes_at(entry, start := location_of(dispatcher, entry))
    kernels, retraces = entry.program.kernels if entry.program else None, _retraces([entry])
    regions = (
        None if dispatcher.is_region else _regions(dispatcher.regions, entry.options, notes, entry)
    )
    return Explanation(entry.trace, kernels, entry.signature, start, notes, retraces, regions)


def _regions(
    regions: Regions, options: Options, notes: Sequence[Note], entry: CachedTrace | None
) -> list[Region] | None:
    """The function's regions, or None if no part of such a call runs watched."""
    if not policy.may_decline(options):
        return None
    if any(note.is_fallback and note.reason in _ALL_IN_PYTHON for note in notes):
        return None
    has_exited = entry is not None and entry.counts.exits.total() > 0
    is_watched = has_exited or any(note.reason not in causes.SINGLE_BREAKS for note in notes)
    return regions_in(regions) if is_watched else None


def _retraces(entries: Iterable[CachedTrace]) -> list[Retrace]:
    return [Retrace(x.retraced_because, x.is_replacement) for x in entries if x.retraced_because]
