"""A loop sees what a signal handler or another thread changes while it runs."""

import itertools
import operator
import sys
import threading
import types
from multiprocessing import shared_memory

import numpy as np
import pytest
from fuzz import polls
from interrupts.alarms import (
    ENDLESS,
    after_polls,
    compiled,
    on_alarm,
    on_another_thread,
    ran_compiled,
)

import tracejit
from tracejit.backend.native import poll
from tracejit.frontend.interpreter import loop_entry
from tracejit.frontend.model.iterators import Cursor, Product
from tracejit.runtime import kernels
from tracejit.runtime.regions import iterators

pytestmark = pytest.mark.usefixtures("recorded_polls")

RUNNING = True
stepping_in = pytest.mark.parametrize("step_in", [on_alarm, on_another_thread])


class World:
    """Each kind of place that can hold a flag."""

    allowed = True

    def __init__(self):
        self.running, self.items, self.table = True, [True], {"go": True}
        self.array, self.limit, self.request = np.ones(3), ENDLESS, None
        self.event, self.log = threading.Event(), []
        going = True

        def clear():
            nonlocal going
            going = False

        self.is_going, self._clear = lambda: going, clear
        globals()["RUNNING"] = World.allowed = True

    def stop(self):
        self.running = self.items[0] = self.table["go"] = globals()["RUNNING"] = False
        self.array[:], self.limit, self.request, World.allowed = 0, 0, "stop", False
        self.event.set()
        self._clear()


CONDITIONS = {
    "attribute": lambda w, n: w.running,
    "class attribute": lambda w, n: w.allowed,
    "global": lambda w, n: RUNNING,
    "cell": lambda w, n: w.is_going(),
    "list": lambda w, n: w.items[0],
    "dict": lambda w, n: w.table["go"],
    "element": lambda w, n: w.array[0],
    "any": lambda w, n: w.array.any(),
    "sum": lambda w, n: w.array.sum() > 0,
    "number": lambda w, n: n < w.limit,
    "None": lambda w, n: w.request is None,
    "event": lambda w, n: not w.event.is_set(),
}


def count_while(world, u, goes_on):
    n = 0
    while goes_on(world, n):
        u += 1
        n += 1
    return n


def count_until_break(world, u):
    for n in range(ENDLESS):
        if not world.running:
            return n
        u += 1


def count_after_setting(world, u):
    world.running, n = True, 0
    while world.running:
        u += 1
        n += 1
    return n


def count_in_inner_loop(world, u):
    counts = np.zeros(4, int)
    for k in range(len(counts)):
        n = 0
        while world.running:
            n += 1
        counts[k] = n
    u += counts[0]
    return counts[0]


def count_in_helper(world, u):
    return 2 * count_until_break(world, u) // 2


def count_in_python_loop(world, u):
    n = 0
    while world.running:
        u += 1
        world.steps = n = n + 1
    return n


def count_with_appends(world, u):
    log = world.log
    while world.running:
        u += 1
        if u[0] % 4096 == 0:
            log.append(u[0])
    return len(log) * 4096 + u[0] % 4096


def check_stops(step_in, function, *more):
    world, u = World(), np.zeros(50)
    jitted = compiled(function, world, u, *more)
    has_polled = after_polls()  # A loop that the driver runs shows itself in `u` instead.
    with step_in(world.stop, when=lambda: has_polled() or u[0]):
        steps = jitted(world, u, *more)
    assert steps > 0 and (u == steps).all()
    assert jitted.stats().kernels and jitted.stats().trace_runs


@pytest.mark.exits(
    "the flag is seen at a poll",
    place=["attribute", "class attribute", "global", "cell", "list", "dict", "number", "None"],
)
@pytest.mark.parametrize("place", CONDITIONS)
def test_a_flag_is_seen_wherever_it_is_kept(place):
    check_stops(on_alarm, count_while, CONDITIONS[place])


@pytest.mark.exits("the change is seen at a poll")
@stepping_in
@pytest.mark.parametrize(
    "function",
    [
        count_until_break,
        count_after_setting,
        count_in_inner_loop,
        count_in_helper,
        count_in_python_loop,
        count_with_appends,
    ],
)
def test_a_flag_stops_any_shape_of_loop(step_in, function):
    check_stops(step_in, function)


@pytest.mark.exits("the change is seen at a poll")
def test_a_flag_that_is_cleared_between_its_store_and_the_loop_is_not_lost():
    def clear_at_line(frame, event, _):
        if world.running and event == "line" and next(lines) == line:
            world.running = False
        return clear_at_line

    world, u, previous = World(), np.zeros(50), sys.gettrace()
    jitted = compiled(count_after_setting, world, u)
    for line in range(4):  # noqa: B007
        world.running, u[:], lines = False, 0, itertools.count()
        with on_alarm():
            sys.settrace(clear_at_line)
            try:
                steps = jitted(world, u)
            finally:
                sys.settrace(previous)
        assert (u == steps).all() and not world.running
    assert ran_compiled(jitted)


def test_a_flag_in_shared_memory():
    def wait(flag):
        n = 0
        while not flag[0]:
            n += 1
        return n

    block = shared_memory.SharedMemory(create=True, size=8)
    try:
        flag = np.ndarray(1, np.int64, block.buf)
        jitted = compiled(wait, flag)
        with on_another_thread(lambda: block.buf.__setitem__(0, 1)):
            assert jitted(flag) > 0
        assert ran_compiled(jitted)
    finally:
        flag = None
        block.close()
        block.unlink()


@pytest.mark.exits("the change is seen at a poll")
def test_a_loop_on_a_worker_thread_sees_a_flag():
    world, u = World(), np.zeros(50)
    jitted = compiled(count_until_break, world, u)
    worker = threading.Thread(target=jitted, args=(world, u), daemon=True)
    worker.start()
    while not u[0]:
        worker.join(0.01)
    world.stop()
    worker.join(60)
    assert not worker.is_alive() and ran_compiled(jitted)


def test_a_handler_that_changes_nothing_costs_no_exit():
    world, u, seen = World(), np.zeros(50), []
    jitted = compiled(count_while, world, u, CONDITIONS["element"])
    actions = *[lambda: seen.append(u[0])] * 3, lambda: world.array.fill(0)
    with on_alarm(*actions, when=lambda: u[0] > max(seen, default=0)):
        jitted(world, u, CONDITIONS["element"])
    assert 0 < seen[0] < seen[1] < seen[2]
    assert ran_compiled(jitted) and jitted.stats().exits == 0


def test_an_array_computed_before_a_loop_keeps_the_old_elements():
    def doubled_then_wait(a, flag):
        doubled, n = a * 2, 0
        while not flag[0]:
            n += 1
        return doubled + a

    a, flag = np.ones(9), np.zeros(1)
    jitted = compiled(doubled_then_wait, a, flag)
    with on_alarm(lambda: (a.fill(10), flag.fill(1))):
        assert (jitted(a, flag) == 12).all()
    assert ran_compiled(jitted)


@pytest.mark.exits("the change is seen at a poll")
@pytest.mark.parametrize("place", [1, 7, 512, 4999])
def test_a_costly_function_of_an_array_follows_changes_to_it(place):
    def relax(source, place):
        u = np.zeros(len(source))
        while True:
            u = 0.5 * u + np.sqrt(source)
            if u[place] >= 1:
                return u

    source = np.zeros(5000)
    source[0] = 4.0
    jitted = compiled(relax, source, place)
    with on_alarm(lambda: source.__setitem__([0, place], [0.0, 4.0])):
        assert jitted(source, place)[place] == 2
    assert ran_compiled(jitted) and jitted.stats().exits == 1


def fill_elements(a, b, n):
    out = np.zeros(n)
    for i in range(len(out)):
        y = np.abs(a).max() - b[0]
        for _ in range(0 if b[0] else 50_000):
            y = np.sqrt(y * y)
        out[i] = y
    return out


def sum_until_changed(a, b, n):
    total = 0.0
    while True:
        total += np.abs(a).max() - (seen := b[0])
        if seen:
            return total


@pytest.mark.exits("the change is seen at a poll")
@pytest.mark.parametrize(
    ("function", "size", "threads"),
    [(fill_elements, 9, 1), (fill_elements, 9, 2), (sum_until_changed, 400_000, 1)],
)
def test_a_handler_s_writes_are_seen_together_despite_hoisting(function, size, threads):
    a, b, n = np.zeros(size), np.zeros(1), 400_000
    jitted = compiled(function, a, b, n, threads=threads)
    with on_alarm(lambda: (a.fill(1), b.fill(1))):
        result = jitted(a, b, n)
    assert b[0] == 1 and not np.any(result)


@pytest.mark.exits("the change is seen at a poll")
def test_a_handler_may_resize_an_array_in_place():
    def fill(u):
        while len(u) > 10:
            u += 1
        return u.sum() / u[0]

    jitted = compiled(fill, u := np.zeros(300_000))
    with on_alarm(lambda: u.resize(10, refcheck=False)):
        assert jitted(u) == 10
    assert ran_compiled(jitted)


# Coming back to compiled code


def loops_entered():
    return [row for row in tracejit.stats().rows if "(loop at line" in row.function]


def drift(settings, u):
    n = 0
    while settings.running:
        u += settings.rate
        n += 1
    return n


def drift_in_ranges(settings, u):
    n = 0
    for _ in range(ENDLESS):
        for k, (x, y) in enumerate(zip(np.arange(9.0), range(2, 20, 2), strict=False), 1):
            u += settings.rate * (x + y + 1) / (3 * k)
            n += 1
            if not settings.running:
                return n


def drift_under_with(settings, u):
    def count():
        return n

    n = 0
    with settings.lock:
        for _ in range(5, ENDLESS, 3):
            if not settings.running:
                break
            u += settings.rate
            n += 1
    return count()


@pytest.mark.exits("the change is seen at a poll")
@pytest.mark.parametrize("function", [drift, drift_in_ranges, drift_under_with])
def test_a_loop_goes_on_compiled_with_the_new_value(function):
    settings = types.SimpleNamespace(running=True, rate=1.0, lock=threading.Lock())
    u, at_change = np.zeros(50), []
    jitted = compiled(function, settings, u)

    def change():
        at_change.append(u[0])
        settings.rate = 3.0

    def stop_once_compiled():
        mine = [x for x in loops_entered() if x.function.startswith(function.__name__ + " ")]
        settings.running = not any(row.calls and row.kernels for row in mine)

    with on_alarm(change, stop_once_compiled, repeats=True):
        steps = jitted(settings, u)
    assert (u == at_change[0] + 3 * (steps - at_change[0])).all()
    assert steps > at_change[0] and not settings.lock.locked()


@pytest.mark.no_jit_here("a unit test of rebuilding iterators")
def test_an_iterator_that_is_shared_is_not_taken_apart():
    shared = iter(range(10))
    stack = [zip(shared, shared, strict=False), zip(range(3), shared, strict=False), shared]
    while stack:
        assert iterators.take_apart(stack) is None
        stack.pop()
    stack = [enumerate(zip(range(9), range(5, 0, -1), strict=False), 4)]
    next(stack[0])
    rest = loop_entry.reopen(*iterators.take_apart(stack), operator.call)
    assert list(rest) == list(stack[0])


@pytest.mark.no_jit_here("a unit test of rebuilding iterators")
@pytest.mark.parametrize("position", range(25))
def test_a_product_is_rebuilt_at_any_position(position):
    factors = range(2), "abc", (0.5, 1, 2, 3)
    rebuilt = Cursor.real(Product.real(factors), position)
    assert list(rebuilt) == list(itertools.product(*factors))[position:]


def test_a_parallel_loop_that_is_redone_comes_back_to_compiled_code():
    def settle(settings, x):
        out = np.zeros(len(x))
        for i in range(len(x)):
            y = x[i]
            while y < settings.limit:
                y += 1
            out[i] = y
        return out

    settings, x = types.SimpleNamespace(limit=1e15), np.zeros(64)
    jitted = compiled(settle, settings, x)
    with on_alarm(lambda: setattr(settings, "limit", 1e6)):
        assert (jitted(settings, x) == 1e6).all()
    assert jitted.stats().exits == 1
    assert any(row.function.startswith("settle ") and row.kernels for row in loops_entered())


def test_variables_that_the_loop_leaves_alone_keep_their_lifetimes(tmp_path):
    def write_and_drift(settings, u, path):
        file = open(path, "w")  # noqa: SIM115
        file.write("data")
        while u[0] < settings.limit:
            u += settings.rate
        file = None
        return path.read_text()

    settings, u = types.SimpleNamespace(limit=5.0, rate=1.0), np.zeros(50)
    jitted = tracejit.jit(write_and_drift, hot=0)
    for _ in range(3):
        jitted(settings, np.zeros(50), tmp_path / "file")
    settings.limit = np.inf

    def stop_once_compiled():
        settings.rate += 1
        if any(row.function.startswith("write_and_drift ") for row in loops_entered()):
            settings.limit = 0.0

    with on_alarm(stop_once_compiled, repeats=True):
        assert jitted(settings, u, tmp_path / "file") == "data"


@pytest.mark.exits("the change is seen at a poll")
def test_a_builtin_that_is_traced_as_a_loop_can_be_handed_over(monkeypatch):
    def is_full(x):
        return all(x)

    monkeypatch.setattr(kernels, "watcher", lambda *_: lambda *_: False)
    monkeypatch.setattr(poll, "aim", polls.aim_overdue)
    jitted = compiled(is_full, x := np.ones(5000), cache=False)
    assert jitted(x) is True and jitted.stats().exits == 1


def test_an_array_of_a_computed_size_is_not_taken_to_have_changed():
    def draw_until_stopped(x, rng, flag):
        doubled = np.repeat(x[1::2], 2, 0)
        while not flag[0] and doubled[-1] >= 0:
            rng.random((3, 3))

    x, rng, flag = np.ones(5), np.random.default_rng(0), np.zeros(1)
    jitted = compiled(draw_until_stopped, x, rng, flag)
    with on_alarm(lambda: flag.fill(1), when=after_polls(2)):
        jitted(x, rng, flag)
    assert ran_compiled(jitted) and jitted.stats().exits == 0
