"""Compiled code updates a place that a daemon thread or a signal handler updates too.

Each loop keeps `sim.step` equal to an array's element, which is stored at once. The other party
steps in as often as it can, and so is waiting whenever the kernel lets go.
"""

import collections
import contextlib
import signal
import sys
import threading
import tracemalloc
import types
import warnings

import numpy as np
import pytest
from interrupts.alarms import compiled, ran_compiled

pytestmark = pytest.mark.any_path("a write from outside may hand the loop to CPython")


@contextlib.contextmanager
def on_a_daemon(action):
    def repeat():
        while not is_over.wait(1e-4):
            action()

    is_over, interval = threading.Event(), sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    (thread := threading.Thread(target=repeat, daemon=True)).start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()
        sys.setswitchinterval(interval)


@contextlib.contextmanager
def in_a_handler(action, interval=5e-4):
    previous = signal.signal(signal.SIGALRM, lambda *_: action())
    signal.setitimer(signal.ITIMER_REAL, interval, interval)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, signal.SIG_IGN)  # This discards one that is on its way.
        signal.signal(signal.SIGALRM, previous)


def ends(sim, seen, n):
    for _ in range(n):
        sim.x = (sim.x * 1.5 + 1) % 7
        seen[0] += 1
        sim.step += 1


def fails_a_check(sim, seen, n):
    for i in range(n + 1):
        sim.x = (sim.x * 1.5 + sim.u[i // n * 1000]) % 7
        sim.pair = sim.x, i
        seen[0] += 1
        sim.step += 1


def fails_with_arrays(sim, seen, n):
    for i in range(n + 1):
        sim.doubled, sim.tail = sim.u * 2, sim.u[1:]
        sim.u = sim.doubled / 2
        seen[0] += 1
        sim.step += 1
        sim.x = sim.u[i // n * 1000]


def warns(sim, seen, n):
    for _ in range(n):
        sim.x = (sim.x * 1.5 + 1) % 7
        sim.ratio = 1 / (sim.u[0] - 1)
        seen[0] += 1
        sim.step += 1


def draws(sim, seen, n):
    for i in range(n):
        sim.x = sim.rng.random()
        sim.last = i
        seen[0] += 1
        sim.step += 1


def draws_and_breaks(sim, seen, n):
    for i in range(2 * n):
        sim.x = sim.rng.random()
        seen[0] += 1
        sim.step += 1
        if i == n:
            break


def simulation():
    rng = np.random.default_rng(0)
    return types.SimpleNamespace(step=0, x=np.float64(0), u=np.ones(4), rng=rng), np.zeros(1, int)


def assert_no_count_is_lost(jitted, sim, seen, stepping_in, sizes):
    others, gaps = 0, set()

    def count():
        nonlocal others
        gaps.add(seen[0] + others - sim.step)
        sim.step += 1
        others += 1

    with warnings.catch_warnings(record=True) as shown, stepping_in(count):
        warnings.simplefilter("always")
        while not seen[0] or others < 3:
            for n in sizes:
                with contextlib.suppress(IndexError):
                    jitted(sim, seen, n)
    assert sim.step == seen[0] + others
    return gaps, shown


@pytest.mark.parametrize("stepping_in", [on_a_daemon, in_a_handler])
@pytest.mark.parametrize(
    "loop", [ends, fails_a_check, fails_with_arrays, warns, draws, draws_and_breaks]
)
def test_however_the_loop_ends(loop, stepping_in):
    if loop in (draws, draws_and_breaks) and np.lib.NumpyVersion(np.__version__) < "2.4.0":
        pytest.skip("while there is a signal handler, draws run in Python")
    sim, seen = simulation()
    jitted = compiled(loop, sim, seen, 1000)
    assert "Slot" in str(jitted.trace(sim, seen, 1000))
    gaps, shown = assert_no_count_is_lost(jitted, sim, seen, stepping_in, [100_000] * 4)
    assert gaps == {0} and jitted.stats().kernels and jitted.stats().trace_runs
    assert bool(shown) == (loop is warns)


@pytest.mark.parametrize("stepping_in", [on_a_daemon, in_a_handler])
def test_at_polls_and_as_the_loop_starts(stepping_in):
    sim, seen = simulation()
    jitted = compiled(ends, sim, seen, 1000)
    sizes = [4_000_000, *[10] * 3000]
    gaps, _ = assert_no_count_is_lost(jitted, sim, seen, stepping_in, sizes)
    assert gaps == {0}


@pytest.mark.parametrize("stepping_in", [on_a_daemon, in_a_handler])
def test_a_loop_that_the_driver_runs(stepping_in):
    def transforms(sim, seen, n):
        for _ in range(n):
            sim.u = np.fft.fft(sim.u).real / 4
            seen[0] += 1
            sim.step += 1

    sim, seen = simulation()
    jitted = compiled(transforms, sim, seen, 1000)
    gaps, _ = assert_no_count_is_lost(jitted, sim, seen, stepping_in, [3000])
    assert gaps <= {0, 1} and jitted.stats().trace_runs  # One may come between two statements.


class Counted:
    calls = 0


class Slotted:
    __slots__ = ("calls",)


UPDATES = {
    "an attribute": ("box = types.SimpleNamespace(calls=0)", "box.calls"),
    "a class's default": ("box = Counted()", "box.calls"),
    "a slot": ("box = Slotted(); box.calls = 0.0", "box.calls"),
    "a global": ("calls = 0", "calls"),
    "a dict's item": ("box = {'calls': np.int64(0)}", "box['calls']"),
    "a list's item": ("box = [0, 0]", "box[k]"),
    "a varying key": ("box = {1: 0}", "box[k]"),
    "a defaultdict": ("box = collections.defaultdict(int)", "box['calls']"),
    "a Counter": ("box = collections.Counter()", "box['calls']"),
}


@pytest.mark.parametrize("stepping_in", [on_a_daemon, in_a_handler])
@pytest.mark.parametrize("case", UPDATES)
def test_an_update_after_a_kernel(case, stepping_in):
    setup, place = UPDATES[case]
    scope = globals() | {"k": 1, "others": 0}
    source = f"""
{setup}
def work(u, k):
    global calls
    total = (u * u).sum()
    {place} += 1
    total += (u + 1).sum()
    {place} += 1
    return total
def count():
    global calls, others
    {place} += 1
    others += 1
"""
    exec(source, scope)
    jitted = compiled(scope["work"], u := np.ones(20_000), 1)
    calls = 0
    with stepping_in(scope["count"]):
        while calls < 500 or scope["others"] < 50:
            jitted(u, 1)
            calls += 1
    assert eval(place, scope) == 2 * calls + scope["others"]
    assert jitted.stats().compiled_calls > calls / 2


def test_an_update_by_a_driver_that_cpython_has_yet_to_specialise():
    """Until it is specialised, even a call of `type` looks for signals."""

    def work(u):
        total = (u * u).sum()
        counts["calls"] += 1
        return total

    def count():
        counts["calls"] += 1
        counts["others"] += 1

    counts, u = collections.Counter(calls=0, others=0), np.ones(2000)
    for _ in range(60):
        jitted = compiled(work, u)
        with in_a_handler(count, interval=5e-5):
            for _ in range(20):
                jitted(u)
    assert counts["calls"] == 60 * 20 + counts["others"] and ran_compiled(jitted)


def test_threads_that_allocate_under_tracemalloc_do_not_wait_for_the_gil():
    def relax(sim, n):
        for _ in range(n):
            for i in range(len(sim.u)):
                row = np.cumsum(sim.u[i])
                sim.u[i] = row[::-1] / row[-1]
            sim.step += 1

    def grid():
        return types.SimpleNamespace(step=0, u=np.ones((64, 8000)))

    found = []
    for function in relax, (jitted := compiled(relax, grid(), 30)):
        sim = grid()
        tracemalloc.start()
        try:
            function(sim, 30)
        finally:
            tracemalloc.stop()
        found.append((sim.step, sim.u.tolist()))
    assert found[0] == found[1] and ran_compiled(jitted)


def tally(counts, bins, rounds):
    for _ in range(rounds):
        for k in bins:
            counts[k] += 1


@pytest.mark.parametrize("dtype", [int, float])
def test_threads_that_count_in_one_array(dtype):
    counts, bins, added = np.zeros(2, dtype), np.arange(1000) % 2, []
    jitted = compiled(tally, counts.copy(), bins, 2)

    def add():
        counts[0] += 1
        added.append(1)

    with on_a_daemon(add):
        for _ in range(10):
            jitted(counts, bins, 2000)
    assert counts.sum() == 20_000_000 + len(added) and added and jitted.stats().compiled_calls
