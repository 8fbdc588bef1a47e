"""Loops that append numbers to lists stay native, and the lists come out as Python's."""

import _thread
import threading

import numpy as np
import pytest

import tracejit
from kernels.harness import compare, noise


def crossings(x, found):
    level = 0.0
    for i in range(len(x)):
        before, level = level, 0.5 * level + 0.5 * x[i]
        if before <= 1 < level:
            found.append(i)
    return len(found)


def records(x, found):
    own = []
    for i, value in enumerate(x):
        own.append(np.float32(value))
        for k in range(i % 3):
            found.append((i, value, value > 1, k == 1, complex(k, value), np.uint8(k), 2.5))
        found.append(float(value))
    return own


def is_one_native_loop(function, *args):
    kernels = tracejit.jit(function).explain(*args).kernels
    return len(kernels) == 1 and "append" in kernels[0].loops


@pytest.mark.parametrize("function", [crossings, records])
def test_appends_keep_their_order_and_types(function):
    assert is_one_native_loop(function, noise(9), [])
    compare(function, *[(noise(size), ["earlier"]) for size in (9, 5000)])


def test_two_names_for_one_list():
    def both(x, left, right):
        for value in x:
            left.append(value)
            right.append(-value)

    shared = []
    compare(both, (noise(3000), shared, shared), (noise(10), [], []))


def test_appends_before_an_error_are_in_place():
    def picks(x, order, found):
        total = 0
        for i in order:
            found.append(total)
            total += 3 * int(x[i]) + 1
            found.append(x[i])

    order = np.arange(3000)
    order[2900] = 9999
    assert is_one_native_loop(picks, noise(3000), order, [])
    lists = [], []
    for function, found in zip((picks, tracejit.jit(picks, strict=True)), lists, strict=True):
        with pytest.raises(IndexError):
            function(noise(3000), order, found)
    assert lists[0] == lists[1]


def test_appends_before_ctrl_c_are_in_place():
    def forever(found):
        count = 0
        while count >= 0:
            if count < 5:
                found.append(count)
            count = min(count + 1, 9)

    jitted, found = tracejit.jit(forever, strict=True), []
    jitted.compile(found)
    threading.Timer(0.3, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        jitted(found)
    assert (found, jitted.stats().kernels) == ([0, 1, 2, 3, 4], 1)


def test_a_scalar_loop_that_needs_python_is_left_to_it():
    def walk(rng, steps):
        position = 0.0
        for _ in range(steps):
            position += np.tanh(rng.normal())
        return position

    want = walk(np.random.default_rng(0), 500)
    free, strict = tracejit.jit(walk), tracejit.jit(walk, strict=True)
    assert free(np.random.default_rng(0), 500) == strict(np.random.default_rng(0), 500) == want
    assert (free.stats().fallbacks, strict.stats().compiled_calls) == (1, 1)
    assert str(free.explain(np.random.default_rng(0), 500)).count("needs Python") == 1


@pytest.mark.parametrize("first", [np.inf, 1, np.float64(2), 1j, True])
@pytest.mark.parametrize("dtype", [np.float32, np.int8])
def test_r_joins_numbers_and_vectors(first, dtype):
    def joined(first, x):
        return np.r_[first, x[:-1], x[0]]

    compare(joined, (first, (noise(7) * 9).astype(dtype)))
