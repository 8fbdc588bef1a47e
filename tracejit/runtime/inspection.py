"""What `f.explain` finds out about a call, gathered for `report/` to present."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from tracejit.reasons import Note, Reason
from tracejit.report import causes
from tracejit.report.explanation import Explanation, ObjectExplanation, Retrace
from tracejit.report.object_code import refusal_of
from tracejit.report.regions import Region
from tracejit.runtime import counters, learning, misses, object_offers, policy
from tracejit.runtime.budget import Budget
from tracejit.runtime.cached_trace import CachedTrace, notes_of
from tracejit.runtime.options import Options
from tracejit.runtime.outcomes import location_of, notes_at, object_targets, regions_in
from tracejit.runtime.signals import Arguments, Keywords

if TYPE_CHECKING:
    from tracejit.runtime.dispatcher import Dispatcher
    from tracejit.runtime.object_tier.target import Target
    from tracejit.runtime.regions.watch import Regions


def explain(dispatcher: Dispatcher, args: Arguments, kwargs: Keywords) -> Explanation:
    """Trace and optimise a call afresh, and add what earlier calls have met with."""
    tracing, entries, options = dispatcher.tracing, dispatcher.traces, dispatcher.options
    may_use_objects = dispatcher.may_use_objects
    if may_use_objects and not any(entry.accepts(args, kwargs) for entry in entries):
        if dispatcher.has_object_program(args, kwargs):
            found = dispatcher.object_calls.find(args, kwargs)
            assert found is not None
            return _explain_target(found[0])
        is_first = object_offers.plainly_suits(dispatcher.target, options, args, kwargs)
        first = _preview_objects(dispatcher, (), args, kwargs) if is_first else None
        if isinstance(first, Explanation):
            return first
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
    explanation = Explanation(
        trace, kernels, signature, tracing.location, notes, retraces, regions, unknown
    )
    if not may_use_objects or object_offers.stays_in_python(notes):
        return explanation
    # Such a loop is in Python only until it is hot, so the user has nothing to rewrite.
    is_in_python = not explanation.kernels and not any(x.objects for x in regions or ())
    suits = is_in_python and object_offers.blames_objects([*explanation.causes, *notes])
    is_large = object_offers.has_large_argument(args, kwargs)
    suits = suits or object_offers.trace_suits(trace, notes, options, kernels is not None, is_large)
    preview = _preview_objects(dispatcher, notes, args, kwargs) if suits else None
    if isinstance(preview, Explanation):
        return preview
    if preview is not None and (preview.because or preview.reason is not Reason.NO_GAIN):
        explanation.messages += (refusal_of(preview),)
    return explanation


def _preview_objects(
    dispatcher: Dispatcher, notes: Sequence[Note], args: Arguments, kwargs: Keywords
) -> Explanation | Note | None:
    """What the object compiler would make of a call, or why it refuses it."""
    from tracejit.runtime.object_tier.target import Target

    if (found := dispatcher.object_calls.find(args, kwargs)) is None:
        return None
    real, values = found
    if real.refusal is not None:
        return real.refusal
    trial = Target.like(real, Budget(dispatcher.options).for_region())
    if not trial.preview(values, object_offers.objection_for(dispatcher.options, notes)):
        return trial.refusal
    explanation = _explain_target(trial, misses.signature(args, kwargs))
    explanation.messages += ("It is compiled so once a call is long, or its loops are hot.",)
    return explanation


def _explain_target(target: Target, signature: str | None = None) -> Explanation:
    from tracejit.runtime.object_tier.describing import code_of, row_of

    row = row_of(target)
    return ObjectExplanation(f"{row.function}({signature or row.signature})", code_of(target))


def explain_all(dispatchers: Sequence[Dispatcher]) -> list[tuple[CachedTrace | None, Explanation]]:
    """Each cached trace and object program. A region is told of with its function, if any."""
    whole = [
        target
        for dispatcher in dispatchers
        if not dispatcher.is_region and dispatcher.options.has_plain_function
        for target in object_targets(dispatcher.regions)
        if target.signature is not None
    ]
    lasting = [target for regions in counters.lasting for target in object_targets(regions)]
    traces = [
        (entry, _explain_cached(dispatcher, entry))
        for dispatcher in dispatchers
        if not dispatcher.is_region or dispatcher.regions.is_lasting
        for entry in dispatcher.traces
    ]
    return [*traces, *((None, _explain_target(target)) for target in (*whole, *lasting))]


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
    if object_offers.stays_in_python(notes):
        return None
    has_exited = entry is not None and entry.counts.exits.total() > 0
    is_watched = has_exited or any(note.reason not in causes.SINGLE_BREAKS for note in notes)
    return regions_in(regions) if is_watched else None


def _retraces(entries: Iterable[CachedTrace]) -> list[Retrace]:
    return [Retrace(x.retraced_because, x.is_replacement) for x in entries if x.retraced_because]
