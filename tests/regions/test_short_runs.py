"""A loop is not entered again and again where that costs more than it saves."""

import itertools
import json

import numpy as np
import pytest
from fuzz.regions import always_hot

import tracejit
from tracejit.runtime.regions import frames, thresholds
from tracejit.runtime.regions.spots import SpotState


def search(values, limit):
    for index, value in enumerate(values):
        if value > limit:
            return index


def count_down(_, steps):
    total = 0
    while steps > 0:
        steps -= 1
        total += steps
    return total


def run(function, values, limits):
    found = []
    for limit in json.loads(limits):
        dir()  # This keeps the loop in Python.
        found.append(function(values, limit))
    return found


def watched(function, values, limits):
    """Compare with plain Python. Returns the entries into the function's loop, and its spot."""
    jitted = tracejit.jit(run, cache=False)
    assert jitted(function, values, str(limits)) == run(function, values, str(limits))
    (loop,) = jitted.stats.__self__.regions.watch(function.__code__).loops.values()
    return sum(x.runs() for x in loop.dispatchers()), loop


@pytest.mark.any_path("the function may be compiled, though its loop is not")
@pytest.mark.parametrize("kind", [np.array, list])
def test_a_search_that_ends_early_is_not_entered_for_the_length_of_its_sequence(kind):
    entries, _ = watched(search, kind(np.arange(50_000.0).tolist()), [3] * 500)
    assert entries == 0


@pytest.mark.parametrize("function", [search, count_down])
def test_a_loop_whose_runs_have_become_short_is_left_alone(function):
    entries, loop = watched(function, np.arange(900_000.0), [800_000] + [200] * 1_000)
    assert 1 <= entries <= thresholds.ENTRIES_PER_TRIAL and loop.state is SpotState.TOO_SHORT


@pytest.mark.parametrize("function", [search, count_down])
def test_a_loop_whose_runs_stay_long_is_entered_each_time(function):
    entries, loop = watched(function, np.arange(900_000.0), [800_000] + [5_000] * 100)
    assert entries == 101 and loop.count < 20_000


@pytest.mark.exits("every third iteration raises")
def test_a_light_loop_that_keeps_exiting_loses_its_counter(traces_only):
    def divide(text):
        total, divisors = 0, json.loads(text)
        for k in range(700_000):
            try:
                total += 6 // divisors[k % 3]
            except ZeroDivisionError:
                total += 1
        return total

    jitted = tracejit.jit(divide, cache=False)
    assert jitted("[1, 2, 0]") == divide("[1, 2, 0]")
    (loop,) = jitted.stats.__self__.regions.watch(divide.__code__).loops.values()
    assert not loop.hook.is_on


@pytest.mark.exits("the first iteration needs more than 64 bits")
def test_a_loop_that_exits_at_its_header_goes_on_while_a_new_trace_is_allowed(monkeypatch):
    def grow(start):
        for _ in range(3):
            start = start * start % 1009
        return start

    def enter(loop, *rest):
        assert next(entries) < 50, "the frame keeps stopping at one iteration"
        loop._allow_tracing()
        return real_enter(loop, *rest)

    entries, real_enter = itertools.count(), frames._enter
    monkeypatch.setattr(frames, "_enter", enter)
    with always_hot():
        jitted = tracejit.jit(grow, cache=False)
        assert [jitted(2**39) for _ in range(3)] == [grow(2**39)] * 3
