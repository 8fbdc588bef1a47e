"""What a signal handler raises, and a MemoryError, meet the frame as CPython would have left it."""

import contextlib
import itertools
import signal
import threading
import traceback
import types

import numpy as np
import pytest
from interrupts.alarms import ENDLESS, OutOfTime, after_polls, compiled, on_alarm, ran_compiled

import tracejit
from tracejit.backend.emit import polling
from tracejit.frontend.bytecode import resume
from tracejit.runtime import kernels

pytestmark = pytest.mark.usefixtures("recorded_polls")
errors = pytest.mark.parametrize("error", [KeyboardInterrupt, OutOfTime])


def checkpointed(u, steps, saved):
    done = 0
    try:
        for _ in range(steps):
            u += 1
            done += 1
    finally:
        saved.update(done=done, u=u.copy())


def checkpointed_with_new_arrays(u, steps, saved):
    done = 0
    try:
        while done < steps:
            u, done = u + 1, done + 1
    finally:
        saved.update(done=done, u=u)


def advance(u, done, steps, saved):
    try:
        for done in range(done, steps):  # noqa: B020
            u[:] = done
    finally:
        saved["done"] = done


def checkpointed_in_helper(u, steps, saved):
    mine = u.copy()
    with contextlib.ExitStack() as stack:
        stack.callback(saved.update, u=mine)
        advance(mine, 0, steps, saved)


def checkpointed_in_inner_loop(u, steps, saved):
    done = 0
    for _ in range(3):
        try:
            for _ in range(steps):
                for i in range(len(u)):
                    u[i] += 1
                done += 1
        finally:
            saved.update(done=done, u=u)


@errors
@pytest.mark.parametrize(
    "function",
    [
        checkpointed,
        checkpointed_with_new_arrays,
        checkpointed_in_helper,
        checkpointed_in_inner_loop,
    ],
)
def test_finally_sees_locals_that_match_the_arrays(function, error):
    jitted, saved = tracejit.jit(function, hot=0), {}
    for _ in range(3):
        jitted(np.zeros(40), 3, {})
    with pytest.raises(error), on_alarm(error):
        jitted(np.zeros(40), 2**31 - 1, saved)
    assert saved["done"] > 0 and (saved["u"] == saved["done"]).all()
    assert ran_compiled(jitted)


@pytest.mark.exits("CPython takes over at the exception")
@errors
def test_except_catches_it_and_keeps_the_best_so_far(error):
    def search(x, error):
        best, tried = 2.0, 0
        try:
            while True:
                tried += 1
                best = min(best, abs(np.sin(tried * x)))
        except (KeyboardInterrupt, error):
            return best, tried

    jitted = compiled(search, 0.3, error)
    with on_alarm(error):
        best, tried = jitted(0.3, error)
    assert best == pytest.approx(np.abs(np.sin(np.arange(1, tried + 1) * 0.3)).min())
    assert ran_compiled(jitted)


@pytest.mark.exits("CPython takes over at the exception")
def test_the_traceback_has_the_line_and_the_locals_of_the_loop():
    def spin(u):
        for step in range(ENDLESS):
            u += step

    jitted = compiled(spin, u := np.zeros(4))
    with pytest.raises(KeyboardInterrupt) as caught, on_alarm(KeyboardInterrupt):
        jitted(u)
    frames = {f.f_code.co_name: (f, line) for f, line in traceback.walk_tb(caught.tb)}
    frame, line = frames["spin"]
    assert line == spin.__code__.co_firstlineno + 1 and frame.f_locals["u"] is u


def locked_steps(u, lock, counts):
    for _ in range(ENDLESS):
        with lock:
            u += 1


def released_steps(u, lock, counts):
    while True:
        try:
            counts[0] += 1
            u *= 1.0
        finally:
            counts[1] += 1


def logged_steps(u, lock, counts):
    state = types.SimpleNamespace()
    id(state)
    with lock:
        for step in itertools.count():
            u += 1
            state.step = step


@pytest.mark.exits("CPython takes over at the exception")
@pytest.mark.parametrize("function", [locked_steps, released_steps, logged_steps])
def test_clean_up_runs_wherever_the_signal_lands(function):
    u, lock, counts = np.zeros(8), threading.Lock(), np.zeros(2, int)
    jitted = tracejit.jit(function, hot=0)
    for attempt in range(60):
        error = (KeyboardInterrupt, OutOfTime)[attempt % 2]
        jitted.compile(u, lock, counts)
        u[:] = counts[:] = 0
        with pytest.raises(error), on_alarm(error, when=lambda: u[0] or counts[0]):
            jitted(u, lock, counts)
        assert not lock.locked() and counts[0] == counts[1]
    assert ran_compiled(jitted)


@pytest.mark.exits("CPython takes over at the exception")
@pytest.mark.parametrize("is_caught", [False, True])
def test_a_timeout_during_a_library_call_is_not_lost(is_caught):
    def spectra(x):
        for _ in range(ENDLESS):
            x = np.unwrap(x) * 1.0

    def patient(x):
        try:
            return spectra(x)
        except OutOfTime:
            return "caught"

    def is_in_library():
        return any(entry.name == "unwrap" for entry in traceback.extract_stack())

    jitted = compiled(patient if is_caught else spectra, x := np.ones(4096))
    for _ in range(10):
        jitted.compile(x)
        expected = contextlib.nullcontext() if is_caught else pytest.raises(OutOfTime)
        with expected, on_alarm(OutOfTime, when=is_in_library):
            assert jitted(x) == "caught"
    assert jitted.stats().trace_runs


@pytest.mark.exits("CPython takes over at the exception")
def test_a_generator_expression_can_be_interrupted():
    def total(x):
        try:
            return sum(x * i for i in range(ENDLESS))
        except OutOfTime:
            return "caught"

    jitted = compiled(total, 0.5)
    with on_alarm(OutOfTime):
        assert jitted(0.5) == "caught"
    assert ran_compiled(jitted)


# Loops that run several iterations at once


@pytest.mark.exits("CPython takes over at the exception")
def test_an_interchanged_loop_shows_whole_steps():
    def advance(u, steps):
        for _ in range(steps):
            u += 1

    u, spreads = np.zeros(500_000), []
    jitted = compiled(advance, u, 2)
    look = [lambda: spreads.append(np.ptp(u))] * 2
    with pytest.raises(KeyboardInterrupt), on_alarm(*look, KeyboardInterrupt):
        jitted(u, 2**31 - 1)
    assert spreads == [0, 0] and np.ptp(u) == 0 and u[0] > 0 and ran_compiled(jitted)


def fill_counted(out, depth):
    for i in range(len(out)):
        x = i * 1.0
        for _ in range(depth):
            x = x * 0.5 + 1
        out[i] = x


def fill_while(out, depth):
    for i in range(len(out)):
        x = i * 1.0
        while x < i + depth:
            x += 1
        out[i] = x


def fill_in_place(out, depth):
    for i in range(len(out)):
        for _ in range(depth):
            out[i] = out[i] * 0.5 + 1


def fill_own_array(out, depth):
    mine = np.zeros(len(out))
    try:
        fill_counted(mine, depth)
    finally:
        out[:] = mine


@pytest.mark.exits("CPython takes over at the exception")
@pytest.mark.parametrize("depth", [100_000, 2**31 - 1])
@pytest.mark.parametrize("function", [fill_counted, fill_while, fill_in_place, fill_own_array])
def test_an_independent_loop_stops_after_some_iteration_and_before_the_next(function, depth):
    out = np.zeros(2_000_000)
    jitted = compiled(function, out, 5, threads=2)
    has_polled = after_polls(between_blocks=depth < 2**30)
    with pytest.raises(OutOfTime), on_alarm(OutOfTime, when=has_polled):
        jitted(out, depth)
    begun = np.count_nonzero(out)
    assert out[:begun].all() and (begun > 0 if depth < 2**30 else begun <= 1)
    assert ran_compiled(jitted)


def test_a_loop_whose_iterations_are_long_is_entered_again_without_threads():
    out, expected = np.zeros(2), np.zeros(2)
    jitted = compiled(fill_counted, out, 5)
    jitted(out, 2**27)
    fill_counted(expected, 200)
    assert (out == expected).all() and jitted.stats().exits == 1


@pytest.mark.exits("CPython takes over at the exception")
def test_a_flag_keeps_what_an_independent_loop_has_done():
    def fill(settings, n):
        out = np.zeros(n)
        for i in range(n):
            if settings.stop:
                break
            x = i * 1.0
            for _ in range(settings.depth):
                x = x * 0.5 + 1
            out[i] = x
        return out

    settings = types.SimpleNamespace(stop=False, depth=20_000)
    jitted = compiled(fill, settings, 10**7)
    with on_alarm(lambda: setattr(settings, "stop", True), when=after_polls(between_blocks=True)):
        out = jitted(settings, 10**7)
    done = np.count_nonzero(out)
    assert 0 < done < len(out) and out[:done].all() and ran_compiled(jitted)


# MemoryError


def grow_once(counts, n, log):
    step = "start"
    try:
        counts += 1
        step = "counted"
        table = np.ones((n, n)) * counts[0]
        counts += 1
        return table
    finally:
        log.append((step, counts.tolist()))


def grow_in_loop(counts, n, log):
    try:
        for k in range(4):
            counts += 1
            table = np.ones((n if k == 2 else 2, n)) * counts[0]
            counts[1] += table[1, 1]
        return table
    except MemoryError:
        log.append((k, counts.tolist()))
        raise


def grow_under_with(counts, n, log):
    with contextlib.suppress(MemoryError):
        counts[0] = 5
        table = np.empty((n, n))
        counts += 1
        return table
    log.append(counts.tolist())
    raise MemoryError


@pytest.mark.parametrize("function", [grow_once, grow_in_loop, grow_under_with])
def test_a_memory_error_reaches_the_handlers_with_the_state_of_that_moment(function):
    jitted, logs = tracejit.jit(function, hot=0), ([], [])
    for _ in range(3):
        jitted(np.zeros(2), 30, [])
    for call, log in zip((function, jitted), logs, strict=True):
        with pytest.raises(MemoryError):
            call(np.zeros(2), 10**7, log)
    assert logs[0] == logs[1] != [] and ran_compiled(jitted)


@pytest.mark.exits("CPython takes over at the exception")
def test_a_signal_while_the_frames_are_rebuilt_reaches_their_handlers(monkeypatch):
    def pick(x, k, log):
        try:
            return x[k] * 2
        finally:
            log.append("cleaned")

    def interrupted_once(*args, **kwargs):
        monkeypatch.undo()
        signal.raise_signal(signal.SIGINT)
        return resume.prepare(*args, **kwargs)

    jitted, log = compiled(pick, np.ones((3, 3)), np.int64(1), []), []
    monkeypatch.setattr(resume, "prepare", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        jitted(np.ones((3, 3)), np.int64(7), log)
    assert log == ["cleaned"] and jitted.stats().exits == 1


@pytest.mark.exits("CPython takes over at the exception")
def test_an_endless_lane_does_not_hold_up_an_earlier_iteration_that_raises(monkeypatch):
    def settle(x, places, table):
        out = np.zeros(len(x))
        for i in range(len(x)):
            y = x[i]
            while y > 0:
                y = np.sqrt(y * y) - x[0]
            out[i] = y + table[places[i]]
        return out

    monkeypatch.setattr(polling, "_MOST_INTERVALS", 8)
    x, places = np.ones(64), np.zeros(64, int)
    jitted = compiled(settle, x, places, np.ones(2), cache=False)
    x[6], places[5] = np.inf, 9
    with pytest.raises(IndexError), on_alarm():
        jitted(x, places, np.ones(2))
    assert ran_compiled(jitted)


@pytest.mark.exits("the signal is taken at a poll")
@pytest.mark.parametrize("error", [OutOfTime, KeyboardInterrupt])
def test_finally_sees_the_locals_where_numpy_runs_the_kernel(error, monkeypatch):
    def count(u, v, saved):
        done = 0
        try:
            for _ in range(ENDLESS):
                u += 1
                v[0] = u[0]
                done += 1
        finally:
            saved.append(done)

    monkeypatch.setattr(kernels.Kernel, "_load_for_overlap", kernels.Kernel._in_numpy)
    u, saved = np.zeros(50), []
    jitted = compiled(count, u, u[:1], saved)
    with pytest.raises(error), on_alarm(error, when=lambda: u[0]):
        jitted(u, u[:1], saved)
    assert saved == [u[0]] and u[0] > 0
