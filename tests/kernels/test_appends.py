"""Loops that append numbers to lists stay native, and the lists come out as Python's."""

import _thread

import numpy as np
import pytest
from interrupts.alarms import waiting_thread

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


@pytest.mark.exits("CPython raises the exception")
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


@pytest.mark.exits("CPython raises the exception")
@pytest.mark.usefixtures("recorded_polls")
def test_appends_before_ctrl_c_are_in_place():
    def forever(found):
        count = 0
        while count >= 0:
            if count < 5:
                found.append(count)
            count = min(count + 1, 9)

    jitted, found = tracejit.jit(forever, strict=True), []
    jitted.compile(found)
    with pytest.raises(KeyboardInterrupt), waiting_thread(_thread.interrupt_main):
        jitted(found)
    assert (found, jitted.stats().kernels) == ([0, 1, 2, 3, 4], 1)
