"""A signal at any line of a handover, or of the way back into a loop, meets the user's handlers."""

import _thread
import contextlib
import contextvars
import functools
import itertools
import signal
import sys
import threading
import types
import warnings

import numpy as np
import pytest
from interrupts.alarms import OutOfTime

import tracejit
from tracejit.autodiff.dispatch import GradientDispatcher
from tracejit.frontend import bytecode
from tracejit.runtime import counters
from tracejit.runtime.dispatcher import Dispatcher
from tracejit.runtime.options import Options
from tracejit.runtime.regions import thresholds
from tracejit.runtime.regions.frames import run_frame
from tracejit.runtime.regions.watch import Regions

SIGNALS = signal.SIGUSR1, signal.SIGUSR2


def time_out(*_):
    raise OutOfTime


@pytest.fixture(autouse=True)
def handlers():
    previous = [signal.signal(number, time_out) for number in SIGNALS]
    yield
    found = [signal.signal(*pair) for pair in zip(SIGNALS, previous, strict=True)]
    assert found == [time_out, time_out]
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def interrupted_at(line, call, numbers=SIGNALS[:1]):
    """Make `call`, with signals arriving as its `line`th line of Python starts, in whatever file.

    Returns whether an exception came of them, or None if the call has fewer lines.
    """
    lines, arrivals = itertools.count(), map(_thread.interrupt_main, numbers)

    def on_event(frame, event, _):
        if event == "line" and next(lines) == line:
            sys.settrace(None)
            _ = [*arrivals]  # After a call, the handler would run here, in the trace function.
        return on_event

    previous, caught = sys.gettrace(), False
    try:
        try:
            try:
                sys.settrace(on_event)
                call()
            finally:
                sys.settrace(previous)
        except OutOfTime:
            caught = True
            sys.gettrace()  # A second signal is handled after this call at the latest.
    except OutOfTime:
        pass
    return caught if next(lines) > line else None


def sweep(function, arguments, check, numbers=SIGNALS[:1]):
    """Interrupt a call at each line in turn. `check` is given its arguments afterwards."""

    def call():
        with contextlib.suppress(IndexError):
            function(*args)

    for _ in range(3):  # Later calls take the same path, and compile nothing.
        args = arguments()
        call()
    before = tracejit.stats()
    for line in itertools.count():
        args = arguments()
        # An interrupted `np.errstate` may stay in force, so each call has a context of its own.
        if (caught := contextvars.copy_context().run(interrupted_at, line, call, numbers)) is None:
            break
        assert caught, f"The signal at line {line} was lost."
        assert signal.getsignal(numbers[0]) is time_out
        assert check(*args), f"After a signal at line {line}: {args}"
    after = tracejit.stats()
    assert after.trace_runs + after.region_runs > before.trace_runs + before.region_runs + 5
    # Every entry to a loop has run its trace.
    first, last = (
        sum(x.calls for x in s.rows if "(loop at" in x.function) for s in (before, after)
    )
    assert last - first == after.region_runs - before.region_runs
    assert after.plain_calls == before.plain_calls


def gather(u, places, saved):
    done = 0
    for k in places:
        u += 1
        try:
            done += 1
            u[0] += u[k] * 0
        finally:
            saved[0] = done


def gather_under_lock(u, places, saved, lock):
    with lock:
        gather(u, places, saved)
    return u


def gather_then_call(u, places, saved, lock):
    with lock:
        gather(u, places[:2], saved)
        try:
            saved[0] = -1
            [].pop()
        finally:
            saved[0] = 2


@pytest.mark.exits("the handover is what is tested")
@pytest.mark.parametrize("numbers", [SIGNALS[:1], SIGNALS], ids=["one", "two"])
@pytest.mark.parametrize("function", [gather_under_lock, gather_then_call])
def test_a_signal_during_an_exit_reaches_every_frame(function, numbers):
    def arguments():
        return np.zeros(3), np.array([0, 1, 7]), np.zeros(1), threading.Lock()

    def check(u, places, saved, lock):
        return saved[0] == u[0] and not lock.locked()

    sweep(jitted := tracejit.jit(function, hot=0), arguments, check, numbers)
    assert jitted.stats().exits > 20


@pytest.mark.parametrize("overlaps", [False, True])
def test_a_signal_while_a_kernel_warns_does_not_lose_its_results(overlaps):
    def arguments():
        u = np.array([0.0, -1.0, 0.0, 0.0])
        return u[:3], u[3:] if overlaps else np.zeros(1), u[2:3] if overlaps else np.zeros(1)

    def shift(u, saved, other):
        done = 0
        try:
            for _ in range(len(u)):
                u += 1
                done += 1
                u[0] += 1 / u[1] + other[0]
        finally:
            saved[0] = done

    with warnings.catch_warnings(action="ignore"):
        sweep(tracejit.jit(shift, hot=0), arguments, lambda u, saved, _: saved[0] == u[2])


def step(u, places, k):
    try:
        u[1] += 1
        u[2] += places[k]
    finally:
        u[3] += 1


def count_steps(u, places, saved):
    done = 0
    try:
        for k in range(8):
            u[0] += 1
            done += 1
            step(u, places, k)
    finally:
        saved[0] = done


@pytest.mark.parametrize(
    "length", [8, pytest.param(6, marks=pytest.mark.exits("the loop raises IndexError"))]
)
def test_a_signal_on_the_way_into_a_loop_or_out_reaches_its_frame(length, monkeypatch):
    for name in ("HOT", "SHORTEST_LOOP", "LONG", "EXIT"):
        monkeypatch.setattr(thresholds, name, 0)
    regions, code = (
        Regions(Options(hot=0), Dispatcher.jit_region, lambda _: False),
        count_steps.__code__,
    )

    def from_cpython(u, places, saved):
        state = bytecode.listing(code).body, {"u": u, "places": places, "saved": saved}, []
        return run_frame(regions, False, None, 0, code, globals(), *state, None)

    def check(u, places, saved):
        return saved[0] == u[0] and u[1] == u[3]

    sweep(from_cpython, lambda: (np.zeros(4), np.zeros(length), np.zeros(1)), check)


def test_a_signal_in_a_gradient_reaches_its_finally():
    def loss(x, counts):
        try:
            counts[0] += 1
            return np.sum(np.sin(x) * x) * np.median(counts * 2)
        finally:
            counts[1] += 1

    gradient = tracejit.grad(tracejit.jit(loss, hot=0))
    sweep(gradient, lambda: (np.ones(3), np.zeros(2)), lambda _, counts: counts[0] <= counts[1])


def alternating_scale(state):
    """Untraced, and of another type in each call, so that another trace has to take over."""
    state.calls += 1
    return next(state.scales)


def loss_under_lock(x, counts, state):
    with state.lock:
        try:
            counts[0] += 1
            state.depth += 1
            state.log.append(1)
            return np.sum(x * x) * state.draw(state)
        finally:
            counts[1] += 1
            state.depth = 0


def gradient_arguments(scales):
    state = types.SimpleNamespace(lock=threading.Lock(), depth=0, calls=0, log=[], scales=scales)
    state.draw = functools.lru_cache(0)(alternating_scale)
    return np.ones(3), np.zeros(2), state


def is_cleaned_up(_, counts, state):
    is_in_order = state.calls <= len(state.log) <= counts[0] <= counts[1] <= 1
    return is_in_order and not state.depth and not state.lock.locked()


@pytest.mark.parametrize("numbers", [SIGNALS[:1], SIGNALS], ids=["one", "two"])
@pytest.mark.parametrize("scales", [[2.0], [2.0, 3]], ids=["journaled", "replayed"])
def test_a_signal_in_a_gradient_with_untraced_calls_reaches_its_with(scales, numbers):
    gradient = tracejit.grad(tracejit.jit(loss_under_lock, hot=0))

    def call(*args):
        gradient(*args)

    def arguments():
        for scale in scales:  # The trace for the last of these is tried first.
            gradient(*gradient_arguments(iter([scale])))
        return gradient_arguments(iter(scales))

    sweep(call, arguments, is_cleaned_up, numbers)


def test_a_signal_while_a_gradient_is_traced_again_reaches_its_with(monkeypatch):
    def loss(x, counts, state):
        return loss_under_lock(x, counts, state)

    def add(self, args, kwargs):
        if state.calls:
            _thread.interrupt_main(SIGNALS[0])
        return original(self, args, kwargs)

    original, gradient = GradientDispatcher._add, tracejit.grad(tracejit.jit(loss, hot=0))
    monkeypatch.setattr(GradientDispatcher, "_add", add)
    *_, state = args = gradient_arguments(iter([2.0]))
    with pytest.raises(OutOfTime):
        gradient(*args)
    assert state.calls == 1 and is_cleaned_up(*args)
    assert (gradient(*gradient_arguments(iter([2.0]))) == 4).all()


def forgetful(number, frame):
    del number, frame
    raise OutOfTime


class Forgetful:
    def __call__(self, *args):
        del args
        raise OutOfTime


@pytest.mark.parametrize("handler", [forgetful, functools.partial(forgetful), Forgetful()])
def test_the_exception_of_a_handler_that_drops_its_arguments_is_not_lost(handler):
    def shifted(u, lock):
        with lock:
            u += np.median(u)

    def call():
        jitted(*args)

    jitted = tracejit.jit(shifted, hot=0)
    for _ in range(3):
        jitted(np.zeros(3), threading.Lock())
    signal.signal(SIGNALS[0], handler)
    try:
        for line in itertools.count():
            args = np.zeros(3), threading.Lock()
            if (caught := contextvars.copy_context().run(interrupted_at, line, call)) is None:
                break
            assert caught and not args[1].locked(), f"After a signal at line {line}"
    finally:
        signal.signal(SIGNALS[0], time_out)


def test_an_exit_near_the_recursion_limit_leaves_the_handlers_in_place():
    @tracejit.jit(hot=0)
    def item(x, i):
        try:
            x[0] += 1
            return x[i]
        except IndexError:
            return None

    def exit_with_room(frames):
        """Call from so many frames above the deepest that there can be."""
        try:
            below = exit_with_room(frames)
        except RecursionError:
            below = 0
        if below == frames:
            with contextlib.suppress(RecursionError):
                item(x, 100)
        return below + 1

    x = np.zeros(3)
    for frames in range(2, 40):
        for _ in range(20):  # Exits must stay rare, or the trace would rest.
            item(x, 1)
        exit_with_room(frames)
        assert signal.getsignal(SIGNALS[0]) is time_out
    assert item.stats().exits


@pytest.mark.exits("the power needs more than 64 bits")
def test_an_exit_takes_no_lock_that_other_functions_need(monkeypatch):
    def item(x, k):
        x[0] += 1
        return x[k] if k < 100 else k**20

    jitted, x = tracejit.jit(item, hot=0), np.zeros(3)
    assert (jitted(x, 1), jitted(x, 100)) == (0, 100**20)
    with monkeypatch.context() as patch:
        patch.setattr(counters, "_lock", None)
        assert [jitted(x, 100) for _ in range(12)] == [100**20] * 12
    assert jitted.stats().exits >= 9
