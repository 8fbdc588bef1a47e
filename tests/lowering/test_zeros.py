"""A large `np.zeros` comes cleared from the system, so that only the pages in use cost anything."""

import numpy as np
import pytest

import tracejit
from tracejit.ir.nodes import walk
from tracejit.ir.ops import Op

SIZE = 5_000_000


def in_a_loop(x):
    table = np.zeros(SIZE)
    for i in range(10):
        table[i] = x[i]
    return table[:12].sum()


def by_slices(x):
    table = np.zeros((1000, 5000), np.int32)
    table[3, :10] = x
    return table[3].sum() + table[4, 4]


def by_a_scatter(x):
    table = np.zeros(len(x) * SIZE // 10)
    table[x.astype(int)] = x
    return table[:12].sum()


def in_each_iteration(x):
    total = 0.0
    for i in range(len(x)):
        table = np.zeros(SIZE)
        table[i] += x[i]
        total += table[:12].sum()
    return total


def in_each_task(x):
    out = np.empty(len(x) * 4)
    for i in range(len(out)):
        table = np.zeros(SIZE)
        for j in range(len(x)):
            table[j] += x[j] + i
        out[i] = np.exp(-table[:20_000]).sum()
    return out


def carried_and_returned(x):
    table = np.zeros(SIZE)
    for i in range(len(x)):
        last, table = table, np.zeros(SIZE)
        table[i] = last[i - 1] + x[i]
    return table[:12]


def filled_each_time(x):
    total = 0.0
    for i in range(len(x)):
        table = np.zeros(SIZE // 50)
        for j in range(1, len(table)):
            table[j] += table[j - 1] + x[i]
        total += table[-1]
    return total


def small(x):
    table = np.zeros(100)
    for i in range(10):
        table[i] = x[i]
    return table[:12].sum()


def cleared_by_the_system(function):
    """For each array of `function` that has memory, whether it is."""
    x, jitted = np.arange(10.0), tracejit.jit(function, hot=0)
    for _ in range(2):
        np.testing.assert_allclose(jitted(x), function(x), rtol=1e-12)
    bodies = (view._kernel.lowered.body for view in jitted.explain(x).kernels)
    made = (node for body in bodies for node in walk(body) if node.op is Op.ALLOC)
    return [bool(node.zeroed) for node in made]


@pytest.mark.parametrize(
    "function", [in_a_loop, by_slices, by_a_scatter, in_each_iteration, in_each_task]
)
def test_zeros_of_which_little_is_used_are_not_filled(function):
    assert sum(cleared_by_the_system(function)) == 1


def test_zeros_that_a_loop_carries_are_new_each_time():
    assert cleared_by_the_system(carried_and_returned) == [True, True]


@pytest.mark.parametrize("function", [filled_each_time, small])
def test_other_zeros_reuse_their_memory(function):
    assert cleared_by_the_system(function) == [False]
