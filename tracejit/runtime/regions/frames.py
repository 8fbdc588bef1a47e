"""Running a watched frame: stopping it at a hot loop, running that compiled, and resuming it.

The loop is a jitted function of the frame's stack and variables. It returns where the frame is to
go on: after the loop, at an exit, or at the header if no trace took it.
"""

from __future__ import annotations

import dataclasses
import functools
import inspect
import threading
import weakref
from collections.abc import Callable, Iterable
from types import CodeType, FrameType, SimpleNamespace
from typing import TYPE_CHECKING, Any

from tracejit import tuning
from tracejit.frontend import bytecode
from tracejit.frontend.bytecode import cfg, resume
from tracejit.frontend.bytecode.hooked import Stop
from tracejit.frontend.bytecode.hooks import DECLINED
from tracejit.frontend.bytecode.instructions import Opcode
from tracejit.frontend.bytecode.resume import Position
from tracejit.frontend.bytecode.stack import ITERATOR_PARAMETER
from tracejit.frontend.model import region_entries
from tracejit.frontend.model.finalisers import has_finaliser
from tracejit.frontend.model.region_entries import REAL_ITERATOR, SPARE, FunctionEntry, LoopEntry
from tracejit.hidden_frames import calls_unseen, starts_uninterrupted
from tracejit.runtime import eager, held_signals, hooks, late_errors, policy, tracebacks
from tracejit.runtime.regions import iterators, thresholds

if TYPE_CHECKING:
    from tracejit.runtime.object_tier.tier import ObjectTier
    from tracejit.runtime.regions.loops import Loop
    from tracejit.runtime.regions.spots import Function, Spot
    from tracejit.runtime.regions.watch import Regions, Watch

_INERT = frozenset({int, float, complex, bool, str, type(None)})


class _Thread(threading.local):
    #: The calls that have been taken over from their first frame, and have not yet returned.
    nested = 0


_this_thread = _Thread()


@dataclasses.dataclass(eq=False)
class _Onward(Position):
    """Where CPython is to go on. `pending` and `prelude` are as `resume.resume` takes them."""

    pending: Callable[[], object] | None = None
    prelude: Iterable[object] = (None,)


class _Declined(_Onward):
    """The loop has not run at all."""


def is_suspended(regions: Regions) -> bool:
    """Whether code has to stay in CPython for now: in eager mode, or under a debugger."""
    if eager.everywhere or eager.is_on_here() or hooks.python_profiler() is not None:
        return True
    return policy.is_automatic(regions.options) and hooks.are_watching_lines()


def prepare_to_stop(frame: FrameType, loop: Loop) -> bool:
    """Whether the frame may stop. If so, and it has a handler, signals wait for its successor."""
    code = loop.watch.code
    has_own_scope = (
        not code.co_flags & inspect.CO_OPTIMIZED and frame.f_locals is not frame.f_globals
    )
    if has_own_scope or _this_thread.nested > thresholds.MAX_NESTED:
        loop.sleep(thresholds.HOT // loop.each)
        return False
    if bytecode.decode(code)[loop.header].protected:
        held_signals.hold()
    return True


@starts_uninterrupted
@calls_unseen("_run")
def take_over(watch: Watch, stop: Stop) -> Any:
    """Finish a call whose first frame has stopped."""
    _this_thread.nested += 1
    try:
        return _run(watch, None, stop)
    except BaseException as error:
        tracebacks.hide_machinery(error)
        raise
    finally:
        _this_thread.nested -= 1


@calls_unseen("resume", "_run")
def run_frame(
    regions: Regions,
    in_loop: bool,
    long_iterations_at: int | None,
    depth: int,
    code: CodeType,
    globals: dict[str, Any],
    *state: Any,
    **more: Any,
) -> Any:
    """Like `resume.resume`, but watched. This runs each frame that an exit has rebuilt.

    If the exit is from a loop's own trace (`in_loop`), the call that entered the loop is waiting to
    run the outermost frame. The frame at depth `long_iterations_at` enters its loop at once.
    """
    watch = regions.watch(code) if bytecode.listing(code).resumable else None
    if watch is not None and depth == long_iterations_at:
        watch.has_long_iterations = True
        for loop in watch.loops.values():
            loop.sleep(0)
    if in_loop and not depth:
        return _Onward(*state, **more)
    if watch is None:
        return resume.resume(code, globals, *state, **more)
    return _run(watch, globals, _Onward(*state, **more))


@calls_unseen("resume", "_enter")
def _run(watch: Watch, namespace: Any, at: Any) -> Any:
    """Run a frame to its end, from a `Stop` or an `_Onward`."""
    code, watched = watch.code, watch.hooks
    instructions = bytecode.decode(code)
    try:
        while True:
            if type(at) is Stop:
                header, variables, stack, namespace = at.take(code)
                at = _Onward(header, variables, stack)
                try:
                    held_signals.release()
                    at = _enter(watch.loops[header], namespace, at)
                    if instructions[at.index].protected:
                        held_signals.hold()
                except BaseException as error:  # The frame's own handlers must get it.
                    held_signals.hold()
                    at.prelude = late_errors.at_once(error)
                    if at.pending is not None:
                        at.pending = functools.partial(list, held_signals.then_release(at.prelude))
                del variables, stack
            state = at.index, at.locals, at.stack, at.pending
            prelude = held_signals.then_release(at.prelude)
            at = resume.resume(code, namespace, *state, prelude=prelude, hooks=watched)
            if type(at) is not Stop:
                return at
    except BaseException:
        held_signals.release()
        raise


@calls_unseen("outcome", "_enter_objects")
def _enter(loop: Loop, namespace: dict[str, Any], at: _Onward) -> _Onward:
    """Run a loop compiled, if a trace takes it."""
    watch, regions = loop.watch, loop.watch.regions
    graph = cfg.analyse(watch.code)
    live, assigned = graph.live(at.index), graph.block_at[at.index].assigned
    # The region's arguments would outlive their variables.
    if any(type(x := at.locals.get(name)) not in _INERT and has_finaliser(x) for name in assigned):
        loop.declined()
        return at
    if loop.is_for_objects:
        return _enter_objects(loop, namespace, at)
    if ITERATOR_PARAMETER not in live:  # A comprehension's iterator is on its stack too.
        at.locals.pop(ITERATOR_PARAMETER, None)
    is_counted = graph.instructions[at.index].opcode is Opcode.FOR_ITER
    parts = iterators.take_apart(at.stack, loop.may_end_early) if is_counted else None
    key = id(namespace), parts is not None, watch.has_long_iterations, regions.keeps_place
    watch.has_long_iterations = False
    if key not in loop.jitted:
        entry = LoopEntry(watch.code, namespace, at.index, *key[1:])
        # Threads that get here together must share one, or each would compile the loop.
        loop.jitted.setdefault(key, _jit(loop, _declining_loop(entry)))
    stack, given = at.stack, {name: x for name, x in at.locals.items() if name in live}
    spare = given[SPARE] = SimpleNamespace(**{k: x for k, x in at.locals.items() if k not in live})
    if parts is not None:
        setattr(spare, REAL_ITERATOR, stack[-1])
        stack = [*stack[:-1], parts]
    dispatcher = loop.jitted[key].stats.__self__
    if not dispatcher.traces:
        dispatcher.budget.forgive(loop.promised * tuning.NANOSECOND)
    outcome: Position = loop.jitted[key](*stack, **given)
    if type(outcome) is _Declined:
        if dispatcher.exits_afresh and not regions.keeps_place:
            regions.keeps_place = True
            loop.sleep(0)
        else:
            loop.declined()
            dispatcher.budget.earn(thresholds.BACKOFF * thresholds.ENTRY * tuning.NANOSECOND)
        return at
    regions.entries += dispatcher.has_compiled
    if type(outcome) is not _Onward:
        loop.ended()
        outcome = _Onward(outcome.index, outcome.locals, outcome.stack)
    elif not dispatcher.has_paused:
        loop.exited(is_at_header=outcome.index == at.index and outcome.pending is None)
    # A variable that the loop leaves alone has waited here, unless the loop needed it.
    waiting = {name: x for name, x in at.locals.items() if name not in assigned}
    outcome.locals = waiting | outcome.locals
    return outcome


@calls_unseen("run")
def _enter_objects(loop: Loop, namespace: dict[str, Any], at: _Onward) -> _Onward:
    """Run a loop in the object compiler's code, if it takes the loop."""
    from tracejit.runtime.object_tier.target import Left

    regions = loop.watch.regions
    tier: Any = regions.object_tier
    target, values = tier.target_for_loop(loop.watch.code, namespace, at) or (None, None)
    if target is not None and loop.objection is not None:
        target.prepare(values, loop.objection)
    if type(left := target and target.run(values)) is not Left:
        if target is None or target.compiled is None:
            loop.refused_by_objects()
        else:  # CPython has to run an iteration, or the loop would be offered for ever.
            loop.sleep(max(thresholds.HOT // loop.each, 1))
        return at
    del values
    _count_object_run(regions, tier)
    has_ended = left.has_ended_loop
    outcome: _Onward = left.rest(functools.partial(run_frame, regions, True, None))()
    if has_ended:
        loop.ended()
    else:
        loop.exited(is_at_header=outcome.index == at.index and outcome.pending is None)
    assigned = cfg.analyse(loop.watch.code).block_at[at.index].assigned
    waiting = {name: x for name, x in at.locals.items() if name not in assigned}
    outcome.locals = waiting | outcome.locals
    return outcome


def _count_object_run(regions: Regions, tier: ObjectTier) -> None:
    regions.entries += 1
    regions.object_runs += 1
    tier.settings.count_region()


def call_by_objects(function: Function) -> Callable[..., Any]:
    """What a hot function's frames offer their calls to, if it is the object compiler's."""
    from tracejit.runtime.object_tier import target as targets

    owner = weakref.ref(function)  # See `Hook`.
    #: By the classes of the parameters.
    known: weakref.WeakValueDictionary[tuple[int, ...], targets.Target]
    known = weakref.WeakValueDictionary()

    @calls_unseen("run", "releasing")
    def call(*values: Any) -> Any:
        if (spot := owner()) is None or is_suspended(regions := spot.watch.regions):
            return DECLINED
        try:
            tier: Any = regions.object_tier
            target = known.get(classes := tuple(map(id, map(type, values))))
            if target is None or target.compiled is None:
                target = tier.target_for_function(spot.watch.code, spot.namespace, values)
                if target is None or target.prepare(values, spot.objection) is None:
                    spot.refused_by_objects()
                    return DECLINED
                known[classes] = target
        except RecursionError:  # The user's code may need less of the stack than ours.
            return DECLINED
        try:
            if (outcome := target.run(values)) is targets.DECLINED:
                return DECLINED
            spot.ran_by_objects()
            _count_object_run(regions, tier)
            if type(outcome) is not targets.Left:
                return outcome
            rest = outcome.rest(functools.partial(run_frame, regions, False, None))
            return held_signals.releasing(rest)
        except BaseException as error:
            tracebacks.hide_machinery(error)
            raise

    return call


def _named(function: Any, entry: LoopEntry | FunctionEntry, suffix: str) -> Any:
    function.__code__ = function.__code__.replace(co_name=entry.code.co_name)
    function.__qualname__ = entry.code.co_qualname + suffix
    vars(function)[region_entries.ATTRIBUTE] = entry
    return function


def _jit(spot: Spot, function: Any) -> Any:
    jitted = spot.watch.regions.jit(function, spot.watch.regions)
    jitted.stats.__self__.give_way = spot.give_way
    return jitted


def _declining_loop(entry: LoopEntry) -> Any:
    """The plain function behind a loop's jitted one, which hands the loop back to its frame."""

    def loop(*stack: Any, **variables: Any) -> _Onward:
        return _Declined(entry.header, {}, [])

    return _named(loop, entry, f" (loop at line {bytecode.decode(entry.code)[entry.header].line})")


def jit_function(spot: Function, namespace: dict[str, Any]) -> Any:
    """The jitted function that a hot function's frames offer their calls to."""

    def function(*_: Any) -> Any:
        spot.declined()
        return DECLINED

    return _jit(spot, _named(function, FunctionEntry(spot.watch.code, namespace), ""))
