"""What one function keeps on disk, so that a later process starts where this one has got to.

A trace is stored in one of three forms:

    program   if it was compiled
    verdict   if it fell back: only its entry guard, and the reason
    draft     while it is cold or learning. A draft is never compiled, but is traced again for that.

A replacement is also stored under the keys of the traces that it replaces, and ahead of them. So
the next process loads the last of a line at once, and skips those that only served to learn from.

Loading charges the budget with what the trace once cost. Otherwise each process would have enough
left to compile what the one before could not afford, and its results would change in the last bit.
"""

from __future__ import annotations

import dataclasses
import logging
import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from tracejit.frontend.model import region_entries
from tracejit.frontend.model.profile import Profile
from tracejit.ir.nodes import Trace, walk
from tracejit.reasons import Note, Reason
from tracejit.runtime import policy
from tracejit.runtime.budget import Budget
from tracejit.runtime.options import Options
from tracejit.runtime.signals import Arguments, Keywords
from tracejit.runtime.stored import key, lessons, user_data
from tracejit.runtime.stored.traces import Record, TraceFile

if TYPE_CHECKING:
    from tracejit.runtime.program import Program

logger = logging.getLogger("tracejit")

#: These tell of one call or one process, and not of the code.
_FLEETING = frozenset({
    Reason.RAISES, Reason.REPLACED_BUILTIN, Reason.ERROR_STATE, Reason.EXITS, Reason.NO_MEMORY,
    Reason.NO_EXECUTABLE_MEMORY, Reason.SELF_TEST, Reason.NO_THREADS, Reason.COMPILER_FAULT,
})  # fmt: skip
#: A replacement is stored under its own key, and those of the first traces of its line.
_MAX_FILES = 3
#: A trace that was too large is tried again if the budget has so many times the room it had then.
_MORE_ROOM = 2
#: How often a region is left to CPython in the hope that a stored trace will accept it later.
_MAX_WAITS = 2


@dataclasses.dataclass
class Cost:
    """The work spent on a trace and on those that it replaces, in the budget's terms."""

    spent: int = 0
    wasted: int = 0
    #: What the budget allowed for tracing it, and for compiling it.
    room: tuple[float, float] = (0, 0)


@dataclasses.dataclass
class Stored:
    """The contents of a record."""

    #: For a verdict, only the entry guard, with the fallback among its `breaks`.
    trace: Trace
    program: Program | None
    cost: Cost
    #: The work of compiling it alone.
    price: int
    lessons: list[bytes]
    #: For a gradient, a pickle of the trace as it was before the passes.
    original: bytes = b""
    is_draft: bool = False


class DiskSlot:
    """The place of one trace on disk, and of the trace that is to replace it."""

    def __init__(
        self, files: list[TraceFile], profile: Profile, cost: Cost, saved: set[bytes]
    ) -> None:
        """The name of each record that it saves is added to `saved`."""
        self.files, self._profile, self.cost, self._saved = files, profile, cost, saved
        self.record = Record(os.urandom(8), (), False)
        #: True if kernels have been compiled for such a call, and so are likely to be on disk.
        self.was_compiled = False
        #: False for a trace that has to be made in every process.
        self.keeps_trace = True
        self._originals: dict[TraceFile, bytes] = {}
        #: The values that the whole trace has pinned, of which its notes or original may tell.
        self._pinned: list[Any] = []

    def keep_original(self, trace: Trace) -> None:
        """Have a gradient's trace stored as it is now too, since the passes will rewrite it."""
        self._pinned += user_data.pinned(walk(trace.body))
        for file in self.files if self.keeps_trace else ():
            try:
                self._originals[file] = file.dumps(trace, self._profile)[0]
            except Exception as error:
                logger.debug("%s will be traced in each process: %s", trace.name, error)
                self.keeps_trace = False

    def original(self, stored: Stored) -> Trace:
        trace: Trace = self.files[0].loads(stored.original, self._profile)
        return trace

    def save(self, program: Program, price: int) -> None:
        self._save(Stored(program.trace, program, self.cost, price, []))

    def save_draft(self, trace: Trace) -> None:
        self._save(Stored(trace, None, self.cost, 0, [], is_draft=True))

    def save_verdict(self, trace: Trace, notes: Sequence[Note]) -> None:
        fallback = next(note for note in notes if note.is_fallback)
        if fallback.reason not in _FLEETING and "recursion depth" not in fallback.detail:
            guard = Trace(trace.name, trace.parameters, trace.body[:1], list(notes))
            self._pinned += user_data.pinned(walk(trace.body))
            self.record = self.record._replace(name=os.urandom(8))  # Its program may be on disk.
            self._save(Stored(guard, None, self.cost, 0, []))

    def _save(self, stored: Stored) -> None:
        record = self.record._replace(is_compiled=stored.program is not None)
        self._saved.add(record.name)
        for file in self.files:
            sealed = record
            try:
                if self.keeps_trace:
                    stored.lessons = lessons.dumps(self._profile, file)
                    stored.original = self._originals.pop(file, b"")
                    sealed = file.seal(record, stored, self._pinned, self._profile)
            except Exception as error:
                logger.debug("%s will be traced in each process: %s", stored.trace.name, error)
            if sealed.encrypted or sealed.is_compiled:
                file.add(sealed)


class Archive:
    """Finds the stored traces of one function, and gives each new one its slot."""

    def __init__(self, function: Any, options: Options, profile: Profile, budget: Budget) -> None:
        self._function, self._profile, self._budget = function, profile, budget
        policies = policy.may_decline(options), policy.is_automatic(options)
        self._choices = options.fastmath, options.threads, options.has_plain_function, policies
        #: The names of the traces that have been replaced, in this process or an earlier one.
        self._replaced: set[bytes] = set()
        #: The names of those that this process has made or loaded, and how often it has waited.
        self._known: set[bytes] = set()
        self._waits = 0
        #: Lessons are opened only if the tracer is needed.
        self._lessons: list[tuple[list[bytes], TraceFile]] = []

    def slot_for(
        self, name: str, args: Arguments, kwargs: Keywords, freed: DiskSlot | None
    ) -> DiskSlot | None:
        """A slot for this call's trace, which replaces that of `freed`. None without a key."""
        if (found := key.key_of(self._function, args, kwargs)) is None:
            return None
        file, budget = TraceFile(found, f"{self._choices} {name}"), self._budget
        room = budget.allowance_for_tracing(), budget.allowance_for_compiling()
        slot = DiskSlot([file], self._profile, Cost(room=room), self._known)
        if freed is not None:
            slot.files += [x for x in reversed(freed.files) if x.key != file.key][: _MAX_FILES - 1]
            slot.record = slot.record._replace(replaces=(*freed.record.replaces, freed.record.name))
            slot.cost.spent, slot.cost.wasted = freed.cost.spent, freed.cost.wasted
            self._replaced.add(freed.record.name)
        return slot

    def candidates(self, slot: DiskSlot, in_use: set[bytes]) -> Iterator[tuple[Record, Stored]]:
        """The stored traces that may serve the call, as far as can be told without their guards."""
        records = slot.files[0].records()
        slot.was_compiled = any(record.is_compiled for record in records)
        for record in records:
            if record.name in in_use or record.name in self._replaced:
                continue
            try:
                stored = slot.files[0].open(record, self._profile)
            except RecursionError:
                raise
            except Exception as error:
                logger.debug("A stored trace cannot be used: %s", error)
                continue
            if stored and not _deserves_retrial(stored, slot.cost.room):
                yield record, stored

    def is_worth_waiting(self, slot: DiskSlot) -> bool:
        """Whether a region that no stored trace accepts should let CPython run a little longer.

        After `total = 0`, a loop's first iteration has other types than the rest. The process that
        stored its trace may have entered it later than this one does.
        """
        if self._waits >= _MAX_WAITS or region_entries.ATTRIBUTE not in vars(self._function):
            return False
        records = slot.files[0].records()
        is_unused = any(
            x.places == slot.files[0].places and x.name not in self._known for x in records
        )
        self._waits += is_unused
        return is_unused

    def adopt(self, slot: DiskSlot, record: Record, stored: Stored) -> None:
        """Go on as if this process had made the trace."""
        self._budget.spend(max(stored.cost.spent - slot.cost.spent, 0))
        self._budget.waste(max(stored.cost.wasted - slot.cost.wasted, 0))
        slot.record, slot.cost = Record(record.name, record.replaces, False), stored.cost
        self._replaced.update(record.replaces)
        self._known.update((record.name, *record.replaces))
        self._lessons.append((stored.lessons, slot.files[0]))

    def teach_profile(self) -> None:
        while self._lessons:
            lessons.load(*self._lessons.pop(), self._profile)


def _deserves_retrial(stored: Stored, room: tuple[float, float]) -> bool:
    is_too_large = any(x.is_fallback and x.reason is Reason.LIMIT for x in stored.trace.breaks)
    pairs = zip(room, stored.cost.room, strict=True)
    return is_too_large and any(now > _MORE_ROOM * max(then, 0) for now, then in pairs)
