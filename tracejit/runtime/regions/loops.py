"""A loop as a spot: when its frame stops to enter compiled code, and when it is held back."""

from __future__ import annotations

import itertools
import operator
import sys
from collections.abc import Iterator, Sequence
from types import FrameType
from typing import TYPE_CHECKING, Any

from tracejit.frontend.bytecode import cfg
from tracejit.frontend.bytecode.hooks import Hook
from tracejit.runtime.regions import iterators, thresholds
from tracejit.runtime.regions.spots import Spot, SpotState

if TYPE_CHECKING:
    from tracejit.runtime.regions.watch import Watch


def _has_room(frames: int) -> bool:
    """Whether the recursion limit allows so many more frames."""
    try:
        return not frames or _has_room(frames - 1)
    except RecursionError:
        return False


class Loop(Spot):
    def __init__(self, watch: Watch, header: int, own: Sequence[int], lines: set[int]) -> None:
        super().__init__(watch, own)
        self.header: int = header
        self.lines = lines
        self.outer: list[Loop] = []
        first = cfg.analyse(watch.code).block_at[header]
        exits = (y for x in first.loop - {first} for y in x.successors if y not in first.loop)
        self.may_end_early = not all(block.raises for block in exits)
        #: Counts how often the loop is begun.
        self.arrivals = Hook(is_on=True)
        self.arrivals.ticks = itertools.repeat(None, sys.maxsize)
        #: The most iterations that its iterator has promised, if it tells.
        self._trips: int | None = None
        #: What it may yet lose to exits and idle visits, what its entries have cost, and how many
        #: in a row no trace has taken.
        self._credit, self._entry_work, self._misses = thresholds.CREDIT, 0, 0
        #: What the iterator promised at the last entry, and whether that ended in an exit.
        self._entered_with: int | None = None
        self._has_exited = False
        #: How often it has been held back since an entry last paid.
        self._hold_backs = 0
        #: See `_passes_trial`: the entries left before the next trial, those that the last one
        #: allowed, and during one, the arrivals when it began.
        self._trust = self._last_trust = 1
        self._trial_began: int | None = None

    def repeats_often(self) -> bool:
        return self._trips is None or max(self._trips, self.count) >= thresholds.MANY_TRIPS

    def _arrivals(self) -> int:
        return max(sys.maxsize - operator.length_hint(self.arrivals.ticks), 1)

    def share_done(self) -> float | None:
        """Its iterations so far, over what they will be when this run ends, if that is certain."""
        if self._trips is None or self.may_end_early:
            return None
        if self.state is not SpotState.COUNTING:
            return None if self._trips >= thresholds.MANY_TRIPS else 1.0
        self._settle()
        return min(self.count / max(self._arrivals() * self._trips, 1), 1.0)

    def _around(self, frame: FrameType) -> Iterator[Spot]:
        yield from self.outer
        yield from [self.watch.function] if self.watch.function else []
        yield from self.watch.regions.spots_around(frame.f_back)

    def visit(self, iterator: Any) -> bool:
        """Whether the frame is to stop here, and run the rest of the loop compiled."""
        self._settle(visits=1)
        frame, left = sys._getframe(2), iterators.remaining(iterator)
        if self.is_settled or (
            self.state is SpotState.COUNTING and not self._is_due(frame, left, iterator)
        ):
            return False
        if not self._pays(frame, left, iterator) or self._is_left_alone():
            return False
        if not _has_room(thresholds.FRAMES_TO_ENTER):
            self.sleep(thresholds.HOT // self.each)
            return False
        self._entered_with = left
        return self.watch.regions.prepare_to_stop(frame, self)

    def _is_due(self, frame: FrameType, left: int | None, iterator: Any) -> bool:
        self._weigh(frame)
        self._trips = None if left is None else max(left, self._trips or 0)
        if not self.watch.has_long_iterations:
            usual = self.count // self._arrivals()
            if self.may_end_early and usual < self._trips_to_pay(iterator):
                left = None  # A search that stops at its third item promises nothing.
            if not self._is_hot(frame, left, iterator):
                return False
            each_time = self.each * max(usual, left or 0)
            if self._defers(frame, left or 0, each_time):
                return False
            if each_time < thresholds.SHORTEST_LOOP:
                self.give_up(SpotState.TOO_SHORT)
                return False
            if self._waits_for_types(left):
                return False
            if self._suits_objects(frame):
                self.try_objects()
        self.state = SpotState.ENTERED
        self.arrivals.switch(False)
        self._allow_tracing()
        self.sleep(0)
        return True

    def _waits_for_types(self, left: int | None) -> bool:
        """Leave a script's long loop its first iteration, in which `t = 0` may become a float64.

        A trace from the second on then also serves after an exit.
        """
        is_long = left is not None and left >= thresholds.TRIPS_TO_SPARE_ONE
        if waits := self.count == 1 and is_long and self.watch.regions.is_lasting:
            self.sleep(0)
        return waits

    def _pays(self, frame: FrameType, left: int | None, iterator: Any) -> bool:
        """Whether entering is likely to save more than it costs, this time."""
        if self._has_exited:
            self._has_exited, before = False, self._entered_with
            done = before - left if before is not None and left is not None else 0
            if (saved := max(done, 0) * self.each - thresholds.EXIT) >= 0:
                self._hold_backs = 0
            if not self._earn(saved):
                self._credit = 0
                if self.try_objects():  # Its trace keeps exiting.
                    return True
                self._hold_back(thresholds.BACKOFF * thresholds.EXIT // self.each)
                return False
        if left is not None and left * self.each < thresholds.SHORTEST_LOOP:
            if self._credit == thresholds.CREDIT:  # Its arrays may have grown since it was weighed.
                self._weigh(frame)
            if left * self.each < thresholds.SHORTEST_LOOP:
                self.sleep(left)
                if not self._earn(-thresholds.VISIT):
                    self.give_up(SpotState.TOO_SHORT)
                return False
        if (left is None or self.may_end_early) and not self._passes_trial(iterator):
            return False
        self._entry_work += thresholds.ENTRY
        if self._entry_work > thresholds.COMPILE:  # Compiling what is around it would save that.
            self._entry_work = -sys.maxsize  # It asks only once.
            self._nominate(frame, self._total)
        return True

    def _trips_to_pay(self, iterator: Any) -> int:
        copying = thresholds.LIST_ITEM * iterators.list_items(iterator)
        return (thresholds.SHORTEST_LOOP + copying) // self.each

    def _passes_trial(self, iterator: Any) -> bool:
        """Whether to enter a loop whose length nothing tells, such as a `while` loop or a search.

        A region does not count its iterations. So now and then CPython runs as many as would pay
        for an entry. The loop passes if it was not begun again meanwhile, and each pass in a row
        doubles the entries until the next trial.
        """
        if self._trust > 0 or self.watch.has_long_iterations:
            return True
        began, trips = self._trial_began, self._trips_to_pay(iterator)
        if not trips or began == operator.length_hint(self.arrivals.ticks):
            self._trial_began = None
            self.arrivals.switch(False)
            self._trust = self._last_trust = min(
                2 * self._last_trust or 1, thresholds.ENTRIES_PER_TRIAL
            )
            return True
        self._trial_began = operator.length_hint(self.arrivals.ticks)
        self.arrivals.switch(True)
        self.sleep(trips)
        if began is not None:
            self._last_trust = 0
            if not self._earn(-thresholds.ENTRY):
                self.give_up(SpotState.TOO_SHORT)
        return False

    def _hold_back(self, iterations: int) -> None:
        """Leave so many iterations to CPython, or all of them if counting is itself a burden."""
        self._hold_backs += 1
        if self._hold_backs > thresholds.MAX_HOLD_BACKS and self.each < thresholds.LIGHT_ITERATION:
            self.give_up(SpotState.REFUSED)
        else:
            self.sleep(iterations)

    def _earn(self, amount: int) -> bool:
        self._credit = min(self._credit + amount, thresholds.CREDIT)
        return self._credit >= 0

    def give_up(self, state: SpotState) -> None:
        super().give_up(state)
        self.arrivals.switch(False)

    # What came of an entry

    @property
    def promised(self) -> int:
        """The work that was left of the loop when it was last entered, if that is known."""
        return (self._entered_with or 0) * self.each

    def ended(self) -> None:
        left = self._entered_with
        saved = thresholds.SHORTEST_LOOP + thresholds.EXIT if left is None else left * self.each
        self._total += saved
        self._misses = self._hold_backs = 0
        self._trust -= 1
        self._earn(saved)

    def exited(self, is_at_header: bool) -> None:
        """At the header, CPython has to run an iteration, or the same exit might come for ever."""
        self._has_exited = True
        self.sleep(int(is_at_header))

    def refused_by_objects(self) -> None:
        self.is_for_objects = False
        if self.has_failed() or not self.is_traceable:
            self.give_up(SpotState.REFUSED)
        else:
            self.sleep(0)

    def declined(self) -> None:
        """No trace took the loop. A first iteration often has other types than the later ones."""
        if self.has_failed():
            return self.sleep(0) if self.try_objects() else self.give_up(SpotState.REFUSED)
        self._misses += 1
        self._work += thresholds.ENTRY
        promised = self.promised * thresholds.PROMISED_SHARE
        if self._work + promised >= self.watch.regions.threshold and self._misses > 2:
            self._allow_tracing()
        longest = max(thresholds.BACKOFF * thresholds.ENTRY // self.each, 1)
        self.sleep(min(1 << min(2 * (self._misses - 1), 62), longest))
