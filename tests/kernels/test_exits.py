"""Leaving a kernel: errors, warnings, Ctrl-C, and what has been done by then."""

import copy
import textwrap
import threading
import traceback
import warnings

import numpy as np
import pytest
from scripts import ROOT, python

import tracejit
from kernels.harness import assert_same, noise


def bad_index(x, order):
    for i in range(len(order)):
        x[i] += 1
        x[order[i]] *= 2


def bad_shape(x, order):
    for i in range(len(order)):
        x[i] += 1
        x[: order[i]] += x[:5] * 0.001


def bad_divisor(x, order):
    for i in range(len(order)):
        x[i] += 1
        x[i] *= 7 // (5000 - int(order[i]))


def bad_gather(x, order):
    for i in range(0, len(order), 100):
        doubled = x * 2
        x[i] += 1
        x[:100] = doubled[order[i : i + 100]]


def failure(function, args):
    with pytest.raises((IndexError, ValueError, ZeroDivisionError)) as caught:
        function(*args)
    last = [frame for frame in traceback.extract_tb(caught.tb) if frame.filename == __file__][-1]
    return repr(caught.value), last.name, last.lineno


@pytest.mark.exits("CPython raises the exception")
@pytest.mark.parametrize("function", [bad_index, bad_shape, bad_divisor, bad_gather])
def test_an_error_in_iteration_900_is_pythons_own(function):
    order = np.full(1000, 5)
    order[900] = 5000
    plain, compiled = (noise(1000), order), (noise(1000), order)
    jitted = tracejit.jit(function, hot=0, strict=True)
    assert failure(jitted, compiled) == failure(function, plain)
    assert_same(plain, compiled)
    assert (jitted.stats().kernels, jitted.stats().exits) == (1, 1)


@pytest.mark.exits("an integer outgrows 64 bits")
def test_python_carries_on_when_an_int_outgrows_the_kernel():
    def powers(x, log):
        value, view, fused = 1, log[::2], x * 3
        for i in range(50):
            log[i] += 1
            value *= 7
            view = view[:] if i % 2 else view
        view += 1
        return value, fused + 1, view.shape

    plain = noise(5), np.zeros(50)
    compiled = copy.deepcopy(plain)
    jitted = tracejit.jit(powers, hot=0, strict=True)
    assert_same((powers(*plain), plain), (jitted(*compiled), compiled))
    assert jitted.stats().exits == 1


def caught_warnings(function, *args):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        function(*args)
    return {str(warning.message).partition(" encountered")[0] for warning in caught}


def guarded_division(x, out):
    for i in range(len(x)):
        out[0] += 1 / x[i] if x[i] != 0 else 0


def python_overflow(x, out):
    big = 1e308
    for i in range(len(x)):
        big *= 10
        out[0] += x[i]
    return big


def scalar_overflow(x, out):
    total = np.int8(0)
    for i in range(len(x)):
        total += np.int8(x[i])
    out[0] = total


def late_division(x, out):
    for _ in range(3):
        out[0] = (1 / x).min()


@pytest.mark.parametrize(
    "function", [guarded_division, python_overflow, scalar_overflow, late_division]
)
def test_warnings_are_numpys(function):
    x = np.arange(100_000.0)[::-1] % 100
    jitted = tracejit.jit(function, hot=0, strict=True)
    assert caught_warnings(jitted, x, np.zeros(1)) == caught_warnings(function, x, np.zeros(1))
    assert jitted.stats().trace_runs == 1


CTRL_C = f"""
import signal, sys, threading, numpy as np, tracejit
sys.path.append({str(ROOT / "tests")!r})
from interrupts import alarms
alarms.kernels.watcher = alarms.recording_watcher
main = threading.get_ident()
# Windows raises the signal on a thread of its own.
send = getattr(signal, "pthread_kill", lambda _, number: signal.raise_signal(number))
ctrl_c = alarms.waiting_thread(lambda: send(main, signal.SIGINT))
"""
ENDLESS = {
    "scalar": "while x[0] > 0:\n    x[1] += 1",
    "counted": "for i in range(n):\n    x[1] = x[1] * 0.5 + 1",
    "arrays": "for i in range(n):\n    x[1:] = x[:-1] * 0.5",
    "in one task": (
        "out = np.zeros(len(x))\n"
        "for i in range(len(x)):\n"
        "    y = x[i]\n"
        "    while i == len(x) - 1 and n > 1 and y > 0:\n"
        "        y = y * 0.5 + 1\n"
        "    out[i] = y\n"
        "return out"
    ),
}


@pytest.mark.no_jit_here("it runs in child processes")
@pytest.mark.parametrize("body", ENDLESS.values(), ids=ENDLESS)
def test_ctrl_c_stops_a_loop_that_never_ends(body):
    script = f"""
{CTRL_C}
@tracejit.jit(hot=0, strict=True)
def spin(x, n):
{textwrap.indent(body, "    ")}
x = np.ones(200_000)
spin.compile(x, 2**39)
try:
    with ctrl_c:
        spin(x, 2**39)
except KeyboardInterrupt:
    print(spin.stats().trace_runs)
"""
    assert python("-c", script).stdout.split() == ["1"]


@pytest.mark.no_jit_here("it runs in child processes")
@pytest.mark.parametrize("loop", ["while x[0] > 0", "for _ in range(n)"])
def test_ctrl_c_runs_finally_and_leaves_with_blocks(loop):
    script = f"""
{CTRL_C}
@tracejit.jit(hot=0, strict=True)
def spin(x, n, log):
    doubled = x * 2
    try:
        with np.errstate(divide="ignore"):
            {loop}:
                x[1] = x[1] * 0.5 + 1
    finally:
        log.append(doubled[0])
x, log = np.ones(3), []
spin.compile(x, 2**39, log)
try:
    with ctrl_c:
        spin(x, 2**39, log)
except KeyboardInterrupt:
    print(*log, np.geterr()["divide"], spin.stats().kernels > 0)
"""
    assert python("-c", script).stdout.split() == ["2.0", "warn", "True"]


def test_an_allocation_that_fails_leaves_the_process_usable():
    def table(n):
        scratch = np.empty((n, n))
        for i in range(3):
            scratch[i, i] = i
        return scratch[2, 2], np.ones((n, 2)) * n

    jitted = tracejit.jit(table, hot=0, strict=True)
    assert_same(table(5), jitted(5))
    with pytest.raises(MemoryError):
        jitted(2**25)
    assert_same(table(6), jitted(6))
    assert jitted.stats().traces == 1


def test_positions_past_two_to_the_31():
    def mark(x):
        x[-3] = 7
        x[2**31 :] += 1
        return x.argmax(), x[::1024].sum()

    x = np.zeros(2**31 + 1000, np.int8)  # Pages that are only read take no memory.
    jitted = tracejit.jit(mark, hot=0, strict=True)
    assert jitted(x) == (2**31 + 997, 1)
    assert x[-4:].tolist() == [1, 8, 1, 1]
    assert jitted.stats().trace_runs == 1


def test_an_allocation_that_fails_reaches_the_handlers():
    def guarded(x, n):
        with lock:
            return np.ones((n, n)) * x[0]

    def caught(x, n):
        try:
            return np.ones((n, n)) * x[0]
        except Exception:
            return "too large"

    lock, x = threading.Lock(), np.arange(3.0)
    first, second = (tracejit.jit(function, hot=0) for function in (guarded, caught))
    for jitted in (first, second, first):
        assert_same(jitted.__wrapped__(x, 4), jitted(x, 4))
    with pytest.raises(MemoryError):
        first(x, 2**25)
    assert not lock.locked()
    assert second(x, 2**25) == "too large"
    assert first.stats().exits == second.stats().exits == 1


@pytest.mark.exits("only an exception ends the loop")
def test_a_loop_under_try_that_ends_only_by_an_exit():
    def fill(x):
        try:
            k = 0
        except KeyError:
            return None
        y = x[::-1]
        y += 1
        k += int(x[0])
        while True:
            x[k] += 1
            k += 1

    jitted, found = tracejit.jit(fill, hot=0), []
    for function in fill, jitted:
        with pytest.raises(IndexError):
            function(x := np.zeros(5))
        found.append(x.tolist())
    assert found[0] == found[1] and jitted.stats().compiled_calls == 1
