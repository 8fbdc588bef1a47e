"""The loops, functions and calls of watched code, and the decision that each makes when it is due.

A spot counts the work that CPython does in it. When that makes it hot, it is traced alone, unless
it is short and something around it repeats: then that is *nominated* and tried first. So compiling
climbs from the innermost loop to the outermost one that is worth it. A spot that cannot be
compiled, or would gain nothing, switches its hooks off, and the spots inside it get their turn.
"""

from __future__ import annotations

import contextlib
import enum
import itertools
import operator
import sys
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import FrameType
from typing import TYPE_CHECKING, Any

from tracejit.frontend.bytecode import cfg, dormant
from tracejit.frontend.bytecode.hooks import DECLINED, FOR_EVER, Hook, with_nested
from tracejit.runtime.regions import forecast, iterators, prospects, thresholds, work

if TYPE_CHECKING:
    from tracejit.runtime.regions.watch import Watch


class SpotState(enum.Enum):
    COUNTING = "not hot yet"
    ENTERED = "compiled"
    #: These are final.
    TOO_SHORT = "too short to repay entering compiled code"
    REFUSED = "left to Python"
    HOPELESS = "left to Python, as it does little arithmetic"


def weakly(method: Callable[..., Any], otherwise: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """A hook's `call` that does not keep the method's owner alive. See `Hook`."""
    owner, function = weakref.ref(method.__self__), method.__func__  # type: ignore[attr-defined]

    def call(argument: Any) -> Any:
        try:
            return otherwise(argument) if (x := owner()) is None else function(x, argument)
        except RecursionError:  # The user's code may need less of the stack than ours.
            return otherwise(argument)

    return call


def _no(_: Any) -> bool:
    return False


def _has_room(frames: int) -> bool:
    """Whether the recursion limit allows so many more frames."""
    try:
        return not frames or _has_room(frames - 1)
    except RecursionError:
        return False


class Spot:
    """A loop or a function. `count` is its iterations or its calls, as far as CPython ran them."""

    #: A loop's header, the loops around it in its own function from the inside out, and whether it
    #: has a `break` or a `return`.
    header: int | None = None
    outer: Sequence[Loop] = ()
    may_end_early = False

    def __init__(self, watch: Watch, own: Sequence[int]) -> None:
        #: `_own` has the instructions that are in no inner loop.
        self.watch, self._own = watch, own
        self.state = SpotState.COUNTING
        self.hook = Hook(weakly(self.visit, _no), is_on=True)
        self.count = self._batch = 0
        #: The work of one count in its own instructions, and in the spots that have nominated it.
        self._weight = self._inherited = 0
        #: Its work since it was last judged, and all that it has ever counted.
        self._work = self._total = 0
        #: The spots that wait for it, and the one that it waits for, until `_patience` runs out.
        self._nominators: list[Spot] = []
        self._nominee: Spot | None = None
        self._patience = 0
        self._has_prospects = False
        #: Its jitted functions. There may be one for each namespace, and for each way of entering.
        self.jitted: dict[Any, Any] = {}
        self.sleep(0)

    def visit(self, iterator: Any) -> bool:
        raise NotImplementedError

    @property
    def is_settled(self) -> bool:
        return self.state not in (SpotState.COUNTING, SpotState.ENTERED)

    @property
    def each(self) -> int:
        return max(self._weight + self._inherited, 1)

    def repeats_often(self) -> bool:
        return self.count >= thresholds.MANY_TRIPS

    def counted(self) -> int:
        """All the work that it has counted, in CPython or compiled."""
        self._settle()
        return self._total

    def sleep(self, ticks: int) -> None:
        """Let so many counts go by before the next visit."""
        self._settle()
        self._batch = ticks = min(ticks, sys.maxsize)
        self.hook.ticks = itertools.repeat(None, ticks)

    def _settle(self, visits: int = 0) -> None:
        left = operator.length_hint(self.hook.ticks)
        done, self._batch = max(self._batch - left, 0) + visits, left
        self.count += done
        self._work += done * self._weight
        self._total += done * self._weight

    @contextlib.contextmanager
    def _variables(self, frame: FrameType) -> Iterator[Mapping[str, Any]]:
        variables = frame.f_locals
        yield variables
        if type(variables) is dict and variables is not frame.f_globals:
            for name in self.watch.slots:  # This copy would keep the values alive.
                variables.pop(name, None)

    def _weigh(self, frame: FrameType) -> None:
        with self._variables(frame) as variables:
            self._weight = work.estimate(self.watch.code, self._own, variables, frame.f_globals)

    def _is_hot(self, frame: FrameType, left: int | None, iterator: Any = None) -> bool:
        """If it is not, it sleeps until it may be. `left` is what its iterator promises."""
        regions, promised = self.watch.regions, (left or 0) * self.each
        if not regions.is_lasting:
            needed = int(regions.threshold - promised * thresholds.PROMISED_SHARE) - self._work
        else:
            is_certain = left is not None and not self.may_end_early
            needed = forecast.work_until_hot(
                self, frame, self._work, promised if is_certain else None
            )
        is_hot = bool(self._nominators) or needed <= 0
        if (
            regions.is_lasting
            and (is_hot or self.count >= thresholds.JUDGED_AT)
            and self._is_hopeless(frame, iterator)
        ):
            self.give_up(SpotState.HOPELESS)
            return False
        if not is_hot:
            self.sleep(min(needed // max(self._weight, 1), self.count * thresholds.GROWTH))
        return is_hot

    def _is_hopeless(self, frame: FrameType, iterator: Any) -> bool:
        if self._has_prospects:
            return False
        with self._variables(frame) as variables:
            place = self.watch.code, self.header
            is_hopeless = prospects.is_hopeless(*place, iterator, variables, frame.f_globals)
        self._has_prospects = not is_hopeless
        return is_hopeless

    def _around(self, frame: FrameType) -> Iterator[Spot]:
        """The spots that it is running in, from the inside out."""
        raise NotImplementedError

    def _nominate(self, frame: FrameType, amount: int) -> Spot | None:
        """Have the nearest spot around it that repeats tried next, for this much work."""
        for outer in self._around(frame):
            outer._settle()
            if outer.is_settled or outer is self:
                return None
            if outer.repeats_often():
                if outer.state is SpotState.COUNTING:
                    outer._inherited += amount // max(outer.count, 1)
                    outer._nominators.append(self)
                    outer.sleep(0)
                return outer
        return None

    def _defers(self, frame: FrameType, promised: int, each_time: int) -> bool:
        """Whether this hot spot, which does `each_time` when reached, waits for an outer one."""
        if self._nominee is None and each_time < thresholds.LONG:
            self._nominee = self._nominate(frame, (self.count + promised) * self.each)
            # Compiling it alone, and again with what is around it, would cost more than waiting.
            wait = thresholds.COMPILE if self.watch.regions.is_lasting else thresholds.LONG
            self._patience = self.count + wait // self.each
        if (outer := self._nominee) is None:
            return False
        if not outer.is_settled and self.count < self._patience:
            self.sleep(self._patience - self.count)
            return True
        if self in outer._nominators:
            outer._nominators.remove(self)
        return False

    def give_up(self, state: SpotState) -> None:
        self.state = state
        self._settle()
        self.hook.ticks, self._batch = FOR_EVER, 0
        self.hook.switch(False)
        for inner in self._nominators:
            if not inner.is_settled:
                inner.sleep(0)
        self._nominators = []

    def _is_left_alone(self) -> bool:
        """Whether the frame must go on in CPython for now, as under a debugger."""
        if not (is_left := self.watch.regions.is_suspended()):
            return False
        self.sleep(thresholds.HOT // self.each)
        return is_left

    def dispatchers(self) -> list[Any]:
        return [jitted.stats.__self__ for jitted in list(self.jitted.values())]

    def _allow_tracing(self) -> None:
        self._work = 0
        for dispatcher in self.dispatchers():
            dispatcher.may_trace = True

    def _has_failed(self) -> bool:
        """Whether it has been traced, and none of its traces is compiled."""
        dispatchers = self.dispatchers()
        is_trying = not dispatchers or any(x.may_trace for x in dispatchers)
        return not is_trying and not any(x.has_compiled for x in dispatchers)


class Loop(Spot):
    def __init__(self, watch: Watch, header: int, own: Sequence[int], lines: set[int]) -> None:
        super().__init__(watch, own)
        self.header: int = header
        self.lines = lines
        self.outer: list[Loop] = []
        first = cfg.analyse(watch.code).block_at[header]
        exits = (y for x in first.loop - {first} for y in x.successors if y not in first.loop)
        self.may_end_early = not all(block.raises for block in exits)
        self.arrivals = Hook(is_on=True)
        self.arrivals.ticks = itertools.repeat(None, sys.maxsize)
        #: The most iterations that its iterator has promised, if it tells.
        self._trips: int | None = None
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
        self.state = SpotState.ENTERED
        self.arrivals.switch(False)
        self._allow_tracing()
        self.sleep(0)
        return True

    def _pays(self, frame: FrameType, left: int | None, iterator: Any) -> bool:
        """Whether entering is likely to save more than it costs, this time."""
        if self._has_exited:
            self._has_exited, before = False, self._entered_with
            done = before - left if before is not None and left is not None else 0
            if (saved := max(done, 0) * self.each - thresholds.EXIT) >= 0:
                self._hold_backs = 0
            if not self._earn(saved):
                self._credit = 0
                self._hold_back(thresholds.BACKOFF * thresholds.EXIT // self.each)
                return False
        if left is not None and left * self.each < thresholds.SHORTEST_LOOP:
            self._weigh(frame) if self._credit == thresholds.CREDIT else None
            if left * self.each < thresholds.SHORTEST_LOOP:
                self.sleep(left)
                if not self._earn(-thresholds.VISIT):
                    self.give_up(SpotState.TOO_SHORT)
                return False
        if (left is None or self.may_end_early) and not self._passes_trial(iterator):
            return False
        self._entry_work += thresholds.ENTRY
        if self._entry_work > thresholds.COMPILE:  # Compiling what is around it would save that.
            self._entry_work = -sys.maxsize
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

    def declined(self) -> None:
        """No trace took the loop. A first iteration often has other types than the later ones."""
        if self._has_failed():
            return self.give_up(SpotState.REFUSED)
        self._misses += 1
        self._work += thresholds.ENTRY
        promised = self.promised * thresholds.PROMISED_SHARE
        if self._work + promised >= self.watch.regions.threshold and self._misses > 2:
            self._allow_tracing()
        longest = max(thresholds.BACKOFF * thresholds.ENTRY // self.each, 1)
        self.sleep(min(1 << min(2 * (self._misses - 1), 62), longest))


class Function(Spot):
    def __init__(self, watch: Watch, own: Sequence[int]) -> None:
        super().__init__(watch, own)
        self.compiled = Hook(lambda *_: DECLINED)
        #: The globals that it is compiled for. Another function may have its code, but not those.
        self.namespace: dict[str, Any] | None = None
        self._retraces = 0

    def _around(self, frame: FrameType) -> Iterator[Spot]:
        return self.watch.regions.spots_around(frame.f_back)

    def counted(self) -> int:
        return super().counted() + self.each * sum(x.runs() for x in self.dispatchers())

    def visit(self, _: Any) -> bool:
        self._settle(visits=1)
        frame, watch = sys._getframe(2), self.watch
        if self.state is SpotState.COUNTING:
            self._judge(frame)
        if watch.regions.is_lasting and watch.is_idle:  # Even a hook that is off costs a jump.
            dormant.retire(frame, with_nested(watch.code, watch.hooks.constants))
        return False

    def _judge(self, frame: FrameType) -> None:
        self._weigh(frame)
        if self._is_useless(frame):
            return self.give_up(SpotState.TOO_SHORT)
        if not self._is_hot(frame, 0) or self._defers(frame, 0, self.each):
            return
        if self.each < thresholds.SHORTEST_FUNCTION:
            self.give_up(SpotState.TOO_SHORT)
        if self.is_settled or self._is_left_alone():
            return
        self.namespace, self.compiled.owner = frame.f_globals, weakref.proxy(self)
        self.jitted[None] = self.watch.regions.jit_function(self, frame.f_globals)
        self.state, self._work, self.hook.ticks, self._batch = SpotState.ENTERED, 0, FOR_EVER, 0
        is_lasting = self.watch.regions.is_lasting
        self.compiled.call = self.jitted[None] if is_lasting else weakref.proxy(self.jitted[None])
        self.hook.switch(False)
        self.compiled.switch(True)

    def _is_useless(self, frame: FrameType) -> bool:
        """A function too short to compile counts only for the sake of a spot around it."""
        if self.count < thresholds.JUDGED_AT or self.each >= thresholds.SHORTEST_FUNCTION:
            return False
        outer = next((x for x in self._around(frame) if x is not self and x.repeats_often()), None)
        return self.watch.regions.is_lasting and (outer is None or outer.is_settled)

    def declined(self) -> None:
        """No trace took a call."""
        self._work += self.each + thresholds.MISS
        self._total += self.each
        if self._has_failed() or self._retraces > thresholds.MAX_FUNCTION_TRACES:
            self.give_up(SpotState.REFUSED)
        elif self._work >= self.watch.regions.threshold:
            self._retraces += 1
            self._allow_tracing()

    def give_up(self, state: SpotState) -> None:
        super().give_up(state)
        self.compiled.switch(False)


class CallSite:
    """A call whose callee is replaced by a watched copy, for as long as that is worth its cost."""

    def __init__(self, watch: Watch) -> None:
        self._regions = watch.regions
        self.hook = Hook(weakly(self.callee, lambda function: function), is_on=True)
        self._calls = self._counted = 0

    def callee(self, function: Any) -> Any:
        regions = self._regions
        watched = regions.watched(function)
        is_worthwhile = watched is not function
        if is_worthwhile and not self._calls % thresholds.CALLS_PER_VERDICT:
            before, self._counted = self._counted, regions.counted()
            least = thresholds.WATCHED_CALL * thresholds.CALLS_PER_VERDICT
            is_early = self._calls < thresholds.CALLS_BEFORE_VERDICTS
            is_worthwhile = is_early or self._counted - before >= least
        self._calls += 1
        if not is_worthwhile:
            self.hook.switch(False)
        return watched
