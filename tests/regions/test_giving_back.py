"""A region whose trace gains little goes back to Python, or on to the object compiler."""

import logging
import threading

import numpy as np
import pytest

import tracejit
from tracejit import tuning
from tracejit.reasons import Note, Reason
from tracejit.runtime.object_tier import choice
from tracejit.runtime.program import Program
from tracejit.runtime.regions import frames

pytestmark = pytest.mark.any_path("the rows show what became of each region")
REFUSAL = Note(Reason.NO_GAIN, is_fallback=True)
STATIONS = np.array([("a", 1.0), ("b", 2.0), ("c", 3.0)], [("code", "U1"), ("x", float)])


def repeat(function, count, *args):
    found = []
    for _ in range(count):
        dir()  # This keeps the loop in Python.
        found.append(function(*args))
    return found


def rows_of(function, count, *args):
    """Compare with plain Python. Returns the state and the calls of the function's regions."""
    jitted = tracejit.jit(repeat, cache=False)
    np.testing.assert_allclose(jitted(function, count, *args), repeat(function, count, *args))
    rows = jitted.stats().rows
    return [(x.state, x.calls) for x in rows if x.function.startswith(function.__name__)]


def lateness(picks):
    total = 0.0
    for station in STATIONS:
        if station["code"] in picks:
            total += picks[station["code"]] - np.sqrt(station["x"])
    return total


def test_a_callee_with_no_kernel(traces_only):
    ((state, calls),) = rows_of(lateness, 1500, {"a": 1.0, "c": 2.0})
    assert state == "fallback" and calls < 600


def descend(weights, moments):
    dir()  # This leaves only its loop to be compiled.
    for k, weight in enumerate(weights):
        moment = moments.pop(k)  # Its rank varies, so it has no type.
        moments[k] = np.median(moment) * moment + np.sqrt(weight * weight)
    return moments[0]


def test_an_unrolled_loop_whose_kernels_do_little(traces_only):
    weights = [np.zeros(2), np.zeros((2, 2))] * 3
    rows = rows_of(descend, 40, weights, dict(enumerate(weights)))
    assert rows and "compiled" not in dict(rows)


def springs(x, pairs):
    energy = 0.0
    for i, j in pairs:
        d = x[i] - x[j]
        energy += np.dot(d, d) * np.exp(-np.dot(d, d))
    return energy


def test_a_python_loop_around_a_small_kernel_goes_to_the_object_compiler():
    pairs = [(k % 50, k % 7) for k in range(2000)]
    rows = rows_of(springs, 8, np.linspace(0, 1, 100).reshape(50, 2), pairs)
    assert max(rows, key=lambda row: row[1])[0] == "objects"


def roots(count):
    total = 0.0
    for k in range(count):
        total += k**0.5
    return total


def test_threads_that_reach_a_loop_together_compile_it_once(monkeypatch):
    together, make = threading.Barrier(2, timeout=60), frames._declining_loop
    monkeypatch.setattr(frames, "_declining_loop", lambda x: (together.wait(), make(x))[1])
    jitted = tracejit.jit(repeat, cache=False)
    watched = jitted.stats.__self__.regions.watched(roots)
    threads = [threading.Thread(target=watched, args=(10**6,)) for _ in range(2)]
    for step in ("start", "join"):
        for thread in threads:
            getattr(thread, step)()
    assert jitted.stats().kernels == 1 and tracejit.stats().region_runs >= 2
    assert [row.calls for row in jitted.stats().rows] == [2]


def census(people):
    ages = {}
    for person in people:
        ages[person[1]] = ages.get(person[1], 0) + 1
    print(f"each person is in one of {len(ages)} ages")
    return len(ages)


def test_a_word_in_a_message_is_not_taken_for_a_variable():
    jitted = tracejit.jit(repeat, cache=False)
    assert jitted(census, 2, [(str(k), k % 9) for k in range(20_000)]) == [9, 9]
    assert "objects" in [row.state for row in jitted.stats().rows]


def test_a_logger_does_not_make_a_function_one_on_objects():
    for k in range(100):
        logging.getLogger(f"{__name__}.{k}")
    assert not choice.holds_objects([logging.getLogger(__name__)])


def test_a_hot_loop_saves_up_while_the_budget_is_spent():
    jitted = tracejit.jit(repeat, cache=False)
    regions = jitted.stats.__self__.regions
    regions.budget.spend(regions.budget.left - 150 * tuning.MILLISECOND)
    watched = regions.watched(roots)
    assert watched(20_000) == roots(20_000) and not jitted.stats().rows
    assert watched(10**6) == pytest.approx(roots(10**6)) and jitted.stats().kernels == 1


def smoothed(u):
    return 0.5 * (u + np.roll(u, 1))


def journal(u):
    entries = {}
    for k in range(200):
        entries[k, str(k)] = u = smoothed(u)
    return u


def test_a_loop_around_array_work_is_not_offered_to_the_object_compiler(monkeypatch):
    monkeypatch.setattr(
        Program, "no_gain", lambda program, _: REFUSAL if program.trace.body[0].is_loop else None
    )
    regions = tracejit.jit(repeat, cache=False).stats.__self__.regions
    u = np.linspace(0, 1, 5000)
    np.testing.assert_allclose(regions.watched(journal)(u), journal(u))
    assert regions.compiled_runs() and regions.used_object_tier is None
