"""Code that runs in Python may change an array that it was not given."""

import contextlib
import io
import logging
import types
import warnings

import numpy as np
import pytest
from frontend.differential import observes, same, vector

import tracejit

_STASH = []


def _set(name, value):
    def change(array):
        with warnings.catch_warnings(action="ignore"):  # Newer NumPy deprecates these.
            setattr(array, name, value)

    return change


CHANGES = {
    "shrink": lambda array: array.resize(2, refcheck=False),
    "grow": lambda array: array.resize(5000, refcheck=False),
    "reshape": _set("shape", (2, 2)),
    "retype": _set("dtype", np.int64),
    "lock": lambda array: array.setflags(write=False),
}


def _later(change, array):
    """A generator, so that it is never inlined."""
    while True:
        yield change(array)


def _use(a):
    try:
        a += 1
    except ValueError:
        return "locked"
    return a.shape, a.sum()


@pytest.mark.exits("Python code changes the array in mid-call")
@pytest.mark.parametrize("change", CHANGES)
def test_an_argument(change):
    def f(a, steps):
        before = a.sum()
        next(steps)
        return before, _use(a)

    stats = same(f, lambda: (a := vector(), _later(CHANGES[change], a)))
    assert stats.exits


def _shrink_the_stash():
    while True:
        yield _STASH and _STASH.pop().resize(2, refcheck=False)


@pytest.mark.exits("Python code changes the array in mid-call")
@observes(lambda: (vector(), _shrink_the_stash()))
def test_an_array_that_the_call_made_and_stored(x, steps):
    a = x * 2
    _STASH.append(a)
    next(steps)
    return a.sum(), len(a)


@pytest.mark.exits("Python code changes the array in mid-call")
@observes(lambda: (vector(), _shrink_the_stash()))
def test_an_array_that_is_stored_later_in_the_loop(x, steps):
    a, total = x * 2, 0.0
    for k in range(3):
        next(steps)
        total += a.sum()
        if k == 0:
            _STASH.append(a)
    return total


@pytest.mark.exits("Python code changes the array in mid-call")
@observes(lambda: (a := vector(), _later(CHANGES["shrink"], a)))
def test_by_an_iterator(a, steps):
    total = 0.0
    for _ in zip(range(2), steps, strict=False):
        total += a.sum()
    return total


@pytest.mark.exits("Python code changes the array in mid-call")
@observes(lambda: (a := vector(), _later(CHANGES["shrink"], a)))
def test_the_array_that_a_loop_runs_over(a, steps):
    total = 0.0
    for value in a:
        next(steps)
        total += value
    return total


def _advance(steps):
    next(steps)


@pytest.mark.exits("Python code changes the array in mid-call")
@observes(lambda: ((a := vector(),), _later(CHANGES["shrink"], a)))
def test_an_operand_that_waits_for_a_helper(arrays, steps):
    return arrays[0] + (_advance(steps) is None)


@observes(lambda: ((a := vector(),) * 100, _later(CHANGES["shrink"], a)))
def test_an_item_of_a_long_tuple(arrays, steps):
    next(steps)
    return arrays[70].sum(), len(arrays[70])


class Shrinking:
    def __init__(self, array):
        self.array = array

    def __str__(self):
        self.array.resize(2, refcheck=False)
        return ""


@pytest.mark.exits("Python code changes the array in mid-call")
@observes(lambda: (a := vector(), Shrinking(a)))
def test_by_formatting(a, thing):
    return f"{thing}", a.sum()


class ShrinkingLast:
    def __init__(self, array):
        self.array = array

    def __del__(self):
        self.array.resize(2, refcheck=False)


@pytest.mark.exits("Python code changes the array in mid-call")
@observes()
def test_by_a_finaliser(a):
    thing = ShrinkingLast(a)
    before = a.sum()
    del thing
    return before, a.sum()


def _grow(holder):
    while True:
        array, holder.a = holder.a, None
        array.resize(6)
        holder.a = array
        yield


@observes(lambda: (holder := types.SimpleNamespace(a=vector()), _grow(holder)))
def test_resize_counts_no_reference_of_ours(holder, steps):
    before = holder.a.sum()
    next(steps)
    return before, holder.a * 2


def test_by_the_write_method_of_stdout():
    class Stream:
        def __init__(self):
            self.count, self.array = 0, vector()

        def write(self, _):
            self.count += 1
            self.array.resize(2, refcheck=False)

    def f(stream):
        a, before = stream.array, stream.count
        print("text")
        return before, stream.count, a.sum()

    jitted = tracejit.jit(f, hot=0)
    with contextlib.redirect_stdout(io.StringIO()):
        assert jitted(Stream()) == (0, 0, 10)
    with contextlib.redirect_stdout(stream := Stream()):
        assert jitted(stream) == (0, 2, 3)
    assert jitted.stats().trace_runs == 2


def test_unchanged_arrays_of_any_layout_pass():
    log = logging.getLogger("quiet")

    def f(a, b, c):
        picked, wide = a[a > 2], np.broadcast_to(a[0], (2, 4))
        for _ in range(2):
            b = b + 1
            log.debug("%s", b)
        return picked, wide, a + b, c * 2

    def arguments():
        a = np.arange(12.0).reshape(3, 4)
        return a, np.asfortranarray(a), a[::-1, ::2]

    assert same(f, arguments).exits == 0
