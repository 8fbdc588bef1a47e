"""What `f.explain` finds out about a call, gathered for `report/` to present."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tracejit.report.explanation import Explanation, Retrace
from tracejit.runtime import misses
from tracejit.runtime.cached_trace import CachedTrace, notes_of
from tracejit.runtime.signals import Arguments, Keywords
from tracejit.runtime.tracing import Tracing


def explain(
    tracing: Tracing, entries: Sequence[CachedTrace], args: Arguments, kwargs: Keywords
) -> Explanation:
    """Trace and optimise a call afresh, and add what the cached `entries` have met with."""
    trace, kernels = tracing.preview(args, kwargs), None
    notes = notes_of(trace)
    if not any(note.is_fallback for note in notes):
        try:
            from tracejit.runtime.program import Program  # LLVM may not fit in memory.

            program = Program(trace, tracing.options)
            if not program.is_learning and (no_gain := program.no_gain(tracing.options)):
                notes.append(no_gain)
            else:
                kernels = program.kernels
        except Exception as error:
            notes.append(tracing.fault(error))
    recent = sorted(entries, key=lambda entry: -entry.last_used)
    retraces = _retraces(entries)
    if cached := next((entry for entry in recent if entry.accepts(args, kwargs)), None):
        notes += [x for x in (cached.fallback, *cached.remarks.values()) if x and x not in notes]
    elif recent:
        why = misses.why([entry.trace for entry in recent], args, kwargs)
        retraces.append(Retrace(f"this call would be traced anew, as {why}", is_replacement=False))
    signature = misses.signature(args, kwargs)
    return Explanation(trace, kernels, signature, tracing.location, notes, retraces)


def explain_cached(entry: CachedTrace) -> Explanation:
    notes = [*entry.notes, *entry.remarks.values()]
    kernels, retraces = entry.program.kernels if entry.program else None, _retraces([entry])
    return Explanation(entry.trace, kernels, entry.signature, entry.location, notes, retraces)


def _retraces(entries: Iterable[CachedTrace]) -> list[Retrace]:
    return [Retrace(x.retraced_because, x.is_replacement) for x in entries if x.retraced_because]
