"""Making the traces of one function, and remembering what their runs have revealed."""

from __future__ import annotations

import copy
import functools
import inspect
import logging
import math
import types
from collections.abc import Callable, Sequence
from typing import Any

from tracejit.analysis.costs import work_of_compiling
from tracejit.frontend.model.adapter import function_calling
from tracejit.frontend.model.profile import Profile
from tracejit.ir.nodes import Location, Trace
from tracejit.origins import function_behind
from tracejit.reasons import Note, Reason
from tracejit.runtime import collector, faults, misses, policy
from tracejit.runtime.budget import Budget
from tracejit.runtime.cached_trace import CachedTrace
from tracejit.runtime.eager import flag_from_environment
from tracejit.runtime.options import Options
from tracejit.runtime.regions import thresholds
from tracejit.runtime.regions.watch import Regions
from tracejit.runtime.signals import Arguments, Keywords
from tracejit.runtime.stored.archive import Archive, DiskSlot, Stored

logger = logging.getLogger("tracejit")
_NOT_PLAIN = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


def trace_call(*args: Any) -> Trace:
    from tracejit.frontend import tracer  # A process that loads all its traces does not need it.

    return tracer.trace_call(*args)


def empty_trace(name: str, note: Note) -> Trace:
    from tracejit.frontend import tracer

    return tracer.empty_trace(name, note)


class Tracing:
    """Makes the traces of one function: from the disk cache if it can, or else by the tracer.

    A trace may need jitted functions of its own, for large helpers.
    `jit(function, options, budget)` makes those.
    """

    def __init__(
        self,
        target: Callable[..., Any],
        name: str,
        options: Options,
        jit: Callable[..., Any],
        budget: Budget,
        regions: Regions,
    ) -> None:
        self._name, self.options, self._budget = name, options, budget
        self._regions = regions
        #: The sites that learning runs have had the chance to show, and the number of those runs.
        self.tried_sites: set[Any] = set()
        self.learning_runs = 0
        self.profile = Profile(has_plain_function=False)
        if options.has_plain_function:
            self.profile = Profile(wrap=functools.partial(jit, options=options, budget=budget))
        is_plain = type(target) is types.FunctionType
        self._function: Any = target if is_plain else function_calling(target, name)
        own_code = getattr(function_behind(target), "__code__", None)
        code = own_code or self._function.__code__
        self.location = Location(code.co_filename, code.co_name, code.co_firstlineno)
        self._archive = Archive(self._function, options, self.profile, budget)
        #: The place on disk of a trace that was dropped, for the one that replaces it.
        self.freed_slot: DiskSlot | None = None
        #: Whether the disk cache has had each trace that was asked of it.
        self.expects_stored = True
        #: Why no call of this function can be traced, if that is so.
        self._refusal: Note | None = None
        if own_code is None:
            self._refusal = Note(Reason.NO_BYTECODE, name, is_fallback=True)
        elif code.co_flags & _NOT_PLAIN:
            self._refusal = Note(Reason.GENERATOR, where=self.location, is_fallback=True)

    def fault(self, error: Exception) -> Note:
        """The fallback for an exception from the tracer or the compiler. A bug is also logged."""
        return faults.note_of(error, self._name, self.location)

    def _trace(self, args: Arguments, kwargs: Keywords, profile: Profile) -> tuple[Trace, str]:
        """The trace, and what `trace_print` had to say."""
        from tracejit.runtime import symbolic_printing

        if self._refusal is not None:
            return empty_trace(self._name, self._refusal), ""
        trace = trace_call(self._function, args, kwargs, profile)
        trace.name = self._name.rpartition("<locals>.")[2]
        return trace, "".join(symbolic_printing.take(trace))

    def preview(self, args: Arguments, kwargs: Keywords, prints: bool = False) -> Trace:
        """A trace for a report. It is made with a copy of the profile, so it affects no other."""
        self._archive.teach_profile()
        profile = copy.copy(self.profile)
        vars(profile).update({name: copy.copy(part) for name, part in vars(profile).items()})
        profile.seen = {site: set(values) for site, values in profile.seen.items()}
        profile.allowance = policy.MAX_TRACING if self._budget.is_bounded else math.inf
        with collector.freeing_examples():
            try:
                trace, printed = self._trace(args, kwargs, profile)
            except Exception as error:
                return empty_trace(self._name, self.fault(error))
        if prints and printed:
            print(printed, end="")
        return trace

    def _slot(self, args: Arguments, kwargs: Keywords) -> DiskSlot | None:
        freed, self.freed_slot = self.freed_slot, None
        if self._refusal or not self.options.cache or flag_from_environment("TRACEJIT_INTERPRET"):
            return None
        return self._archive.slot_for(self._name, args, kwargs, freed)

    def _entry(
        self, trace: Trace, args: Arguments, kwargs: Keywords, stored: Stored | None = None
    ) -> CachedTrace:
        # A loop's positional arguments are its frame's stack, which means nothing to the user.
        signature = misses.signature(() if trace.body[0].is_loop else args, kwargs)
        return CachedTrace(trace, self.options, signature, self.location, self._regions, stored)

    def _load(
        self, slot: DiskSlot, args: Arguments, kwargs: Keywords, recent: Sequence[CachedTrace]
    ) -> CachedTrace | None:
        in_use = {other.slot.record.name for other in recent if other.slot}
        for record, stored in self._archive.candidates(slot, in_use):
            if (entry := self._entry(stored.trace, args, kwargs, stored)).accepts(args, kwargs):
                self._archive.adopt(slot, record, stored)
                entry.slot, entry.must_learn = slot, stored.is_draft and self._must_learn(entry)
                return entry
        return None

    def _make(self, slot: DiskSlot | None, args: Arguments, kwargs: Keywords) -> CachedTrace:
        self._archive.teach_profile()
        profile = self.profile
        profile.allowance = self._budget.allowance_for_tracing()
        try:
            trace, printed = self._trace(args, kwargs, profile)
        finally:
            self._budget.spend_on_trace(profile.spent)
        entry = self._entry(trace, args, kwargs)
        entry.price = sum(work_of_compiling(trace.body))
        is_wasted = entry.fallback is not None and entry.fallback.reason is not Reason.RAISES
        self._budget.waste(profile.spent * is_wasted)
        entry.must_learn = self._must_learn(entry)
        if printed:
            print(printed, end="")
        if slot is not None:
            entry.slot, slot.keeps_trace = slot, not printed
            slot.cost.spent += profile.spent
            slot.cost.wasted += profile.spent * is_wasted
            entry.is_replacement = bool(slot.record.replaces)
            if entry.fallback:
                slot.save_verdict(trace, entry.notes)
            elif policy.is_automatic(self.options) and (entry.must_learn or not entry.is_due()):
                slot.save_draft(trace)
        return entry

    def _must_learn(self, entry: CachedTrace) -> bool:
        from tracejit.runtime import learning

        if entry.fallback or not policy.is_automatic(self.options):
            return False
        if flag_from_environment("TRACEJIT_INTERPRET"):
            return False
        has_runs_left = self.learning_runs < thresholds.MAX_LEARNING_RUNS
        return has_runs_left and not learning.unknown_sites(entry.trace) <= self.tried_sites

    def new_entry(
        self,
        args: Arguments,
        kwargs: Keywords,
        replacing_because: str,
        recent: Sequence[CachedTrace],
    ) -> CachedTrace | None:
        """A cold entry for a call that the `recent` ones, latest first, did not accept.

        There may be none: once the budget is spent only the disk cache is asked, and a region may
        wait for values that a stored trace accepts.
        """
        # Not a decorator: a signal cannot cut tracing short through a frame of `contextlib`.
        with collector.freeing_examples():
            try:
                slot = self._slot(args, kwargs)
                entry = slot and self._load(slot, args, kwargs, recent)
                if entry is None and slot and self._archive.is_worth_waiting(slot):
                    return None
                self.expects_stored = entry is not None
                if entry is None and not self._budget.allowance_for_tracing():
                    return None
                entry = entry or self._make(slot, args, kwargs)
            except RecursionError:
                raise
            except Exception as error:
                if not self.options.has_plain_function:
                    raise
                entry = self._entry(empty_trace(self._name, self.fault(error)), args, kwargs)
            entry.is_replacement |= bool(replacing_because)
            traces = [other.trace for other in recent]
            entry.retraced_because = replacing_because or misses.why(traces, args, kwargs)
        if entry.retraced_because:
            logger.info("Tracing %s again: %s.", self._name, entry.retraced_because)
        for note in entry.notes:
            logger.info("%s", note)
        return entry
