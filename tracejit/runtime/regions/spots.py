"""The loops and functions of watched code, and the decision that each makes when it is due.

A spot counts the work that CPython does in it. When that makes it hot, it is traced alone, unless
it is short and something around it repeats: then that is *nominated* and tried first. So compiling
climbs from the innermost loop to the outermost one that is worth it. A spot that cannot be
compiled, or would gain nothing, switches its hooks off, and the spots inside it get their turn.

A spot may be tried by both compilers, once each. The tracer is first, unless the spot is recursive
or plainly works on Python's objects.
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

from tracejit import tuning
from tracejit.frontend.bytecode import dormant
from tracejit.frontend.bytecode.hooks import DECLINED, FOR_EVER, Hook, with_nested
from tracejit.runtime.object_tier import choice
from tracejit.runtime.regions import forecast, prospects, thresholds, work

if TYPE_CHECKING:
    from tracejit.runtime.regions.loops import Loop
    from tracejit.runtime.regions.watch import Watch


class SpotState(enum.Enum):
    COUNTING = "not hot yet"
    ENTERED = "compiled"
    #: These are final.
    TOO_SHORT = "too short to repay entering compiled code"
    REFUSED = "left to Python"
    HOPELESS = "left to Python, as it does little but call libraries"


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
        #: The parts of those two that are on long arrays.
        self._bulk = self._inherited_bulk = 0
        #: Its work since it was last judged, and all that it has ever counted.
        self._work = self._total = 0
        #: The count up to which its work has been paid into the budget.
        self._paid_in = 0
        #: The spots that wait for it, and the one that it waits for, until `_patience` runs out.
        self._nominators: list[Spot] = []
        self._nominee: Spot | None = None
        self._patience = 0
        self._has_prospects = False
        #: Whether the tracer may take it, whether it is the object compiler's now, and ever was.
        self.is_traceable, self.is_for_objects, self._has_tried_objects = True, False, False
        #: What the object compiler's code must be free of, to take the place of a trace.
        self.objection: Any = None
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

    @property
    def leads_to_arrays(self) -> bool:
        """Whether it is hot for whole-array work inside it, which only traces can speed up."""
        return self._inherited_bulk > self.each * thresholds.BULK_SHARE

    def repeats_often(self) -> bool:
        return self.count >= thresholds.MANY_TRIPS

    def counted(self) -> int:
        """All the work that it has counted, in CPython or compiled."""
        self._settle()
        return self._total

    def work_in_python(self) -> int:
        self._settle()
        return self.count * self._weight

    def try_objects(self) -> bool:
        """Give the object compiler its turn. False if it has had that."""
        has_tier = self.watch.regions.has_object_tier
        if self._has_tried_objects or not has_tier or self.leads_to_arrays:
            return False
        self.is_for_objects = self._has_tried_objects = True
        return True

    def give_way(self, objection: Any) -> None:
        """Its trace gains little, so the object compiler gets the next run."""
        self.objection = objection
        self.try_objects()

    def _suits_objects(self, frame: FrameType) -> bool:
        if not self.is_traceable or self.watch.regions.prefers_objects:
            return True
        with self._variables(frame) as variables:
            own = [] if variables is frame.f_globals else list(variables.values())
        return choice.holds_objects([*own, *choice.globals_named(self.watch.code, frame.f_globals)])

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
            machine = work.follow(self.watch.code, self._own, variables, frame.f_globals)
        self._weight, self._bulk = machine.work, machine.bulk_work

    def _is_hot(self, frame: FrameType, left: int | None, iterator: Any = None) -> bool:
        """If it is not, it sleeps until it may be. `left` is what its iterator promises."""
        regions, promised = self.watch.regions, (left or 0) * self.each
        if not regions.is_lasting:
            needed = int(regions.threshold - promised * thresholds.PROMISED_SHARE) - self._work
        else:
            is_certain = left is not None and not self.may_end_early
            share = 1 if self.is_traceable else thresholds.OBJECT_SHARE
            done, ahead = int(self._work * share), int(promised * share)
            needed = forecast.work_until_hot(self, frame, done, ahead if is_certain else None)
        is_hot = bool(self._nominators) or needed <= 0
        if (
            regions.is_lasting
            and (is_hot or self.count >= thresholds.JUDGED_AT)
            and self._is_hopeless(frame, iterator)
        ):
            self.give_up(SpotState.HOPELESS)
            return False
        if is_hot and not self._can_afford():
            self.sleep(thresholds.SAVING // self.each)
            return False
        if not is_hot:
            self.sleep(min(needed // max(self._weight, 1), self.count * thresholds.GROWTH))
        return is_hot

    def _can_afford(self) -> bool:
        """It has one try at each compiler, so it saves up for that if the budget is spent."""
        budget, least = self.watch.regions.budget, thresholds.COMPILE * tuning.NANOSECOND
        if budget is not None and budget.left < least:
            budget.earn((self.count - self._paid_in) * self.each * tuning.NANOSECOND)
            self._paid_in = self.count
        return budget is None or budget.left >= least

    def _is_hopeless(self, frame: FrameType, iterator: Any) -> bool:
        if self._has_prospects:
            return False
        with self._variables(frame) as variables:
            place = self.watch.code, self.header, iterator, variables, frame.f_globals
            self.is_traceable &= not prospects.is_hopeless(*place)
            self._has_prospects = self.is_traceable or (
                self.watch.regions.has_object_tier and not prospects.is_hopeless(*place, True)
            )
        return not self._has_prospects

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
                    outer._inherited += (each := amount // max(outer.count, 1))
                    outer._inherited_bulk += each * (self._bulk + self._inherited_bulk) // self.each
                    outer._nominators.append(self)
                    outer.sleep(0)
                return outer
        return None

    def _defers(self, frame: FrameType, promised: int, each_time: int) -> bool:
        """Whether this hot spot, which does `each_time` when reached, waits for an outer one."""
        if self._nominee is not None and self._nominee.is_settled:
            self._nominee = None  # A nearer one may have proved to repeat by now.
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
        if is_suspended := self.watch.regions.is_suspended():
            self.sleep(thresholds.HOT // self.each)
        return is_suspended

    def dispatchers(self) -> list[Any]:
        return [jitted.stats.__self__ for jitted in list(self.jitted.values())]

    def _allow_tracing(self) -> None:
        self._work = 0
        for dispatcher in self.dispatchers():
            dispatcher.may_trace = True

    def has_failed(self) -> bool:
        """Whether it has been traced, and none of its traces is compiled."""
        dispatchers = self.dispatchers()
        is_trying = not dispatchers or any(x.may_trace for x in dispatchers)
        return not is_trying and not any(x.has_compiled for x in dispatchers)


class Function(Spot):
    def __init__(self, watch: Watch, own: Sequence[int]) -> None:
        super().__init__(watch, own)
        self.compiled = Hook(lambda *_: DECLINED)
        #: The globals that it is compiled for. Another function may have its code, but not those.
        self.namespace: dict[str, Any] | None = None
        self._retraces, self._is_recursive = 0, False

    def _around(self, frame: FrameType) -> Iterator[Spot]:
        """In a recursion, those around its outermost call."""
        around = list(self.watch.regions.spots_around(frame.f_back))
        return reversed(list(itertools.takewhile(lambda x: x is not self, reversed(around))))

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
        regions = self.watch.regions
        self._is_recursive |= regions.has_object_tier and self in regions.spots_around(frame.f_back)
        if self._is_useless(frame):
            return self.give_up(SpotState.TOO_SHORT)
        # The calls of a short function do not stay watched for long. See `callees.CallSite`.
        is_deep = self._is_recursive and self.count >= thresholds.RECURSIVE_CALLS
        is_hot = (is_deep and not regions.is_lasting) or self._is_hot(frame, 0)
        if not is_hot or self._defers(frame, 0, self.each):
            return
        if self.each < thresholds.SHORTEST_FUNCTION and not self._is_recursive:
            self.give_up(SpotState.TOO_SHORT)
        if self.is_settled or self._is_left_alone():
            return
        self.namespace, self.compiled.owner = frame.f_globals, weakref.proxy(self)
        if not ((self._is_recursive or self._suits_objects(frame)) and self._use_objects()):
            self._use_traces()
        if not self.is_settled:
            self.state, self.hook.ticks, self._batch = SpotState.ENTERED, FOR_EVER, 0
            self.hook.switch(False)
            self.compiled.switch(True)

    def _use_objects(self) -> bool:
        if is_its_turn := self.try_objects():
            self.compiled.call = self.watch.regions.call_by_objects(self)
        return is_its_turn

    def give_way(self, objection: Any) -> None:
        self.objection = objection
        self._use_objects()

    def _use_traces(self) -> None:
        regions, self.is_for_objects = self.watch.regions, False
        has_failed = bool(self.jitted) and (self.objection is None or self.has_failed())
        if not self.is_traceable or has_failed or self.each < thresholds.SHORTEST_FUNCTION:
            return self.give_up(SpotState.REFUSED)
        assert self.namespace is not None
        if (jitted := self.jitted.get(None)) is None:
            jitted = self.jitted[None] = regions.jit_function(self, self.namespace)
        self._work = 0
        self.compiled.call = jitted if regions.is_lasting else weakref.proxy(jitted)

    def refused_by_objects(self) -> None:
        self._use_traces()

    def ran_by_objects(self) -> None:
        self._total += max(self.each, thresholds.WATCHED_CALL)

    def _is_useless(self, frame: FrameType) -> bool:
        """A function too short to compile counts only for the sake of a spot around it."""
        is_long = self._is_recursive or self.each >= thresholds.SHORTEST_FUNCTION
        if is_long or self.count < thresholds.JUDGED_AT:
            return False
        outer = next((x for x in self._around(frame) if x is not self and x.repeats_often()), None)
        return self.watch.regions.is_lasting and (outer is None or outer.is_settled)

    def declined(self) -> None:
        """No trace took a call."""
        self._work += self.each + thresholds.MISS
        self._total += self.each
        if self.has_failed() or self._retraces > thresholds.MAX_FUNCTION_TRACES:
            if not self._use_objects():
                self.give_up(SpotState.REFUSED)
        elif self._work >= self.watch.regions.threshold:
            self._retraces += 1
            self._allow_tracing()

    def give_up(self, state: SpotState) -> None:
        super().give_up(state)
        self.compiled.switch(False)
