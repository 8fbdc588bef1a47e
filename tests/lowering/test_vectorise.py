"""Which loops are vectorised, and with how many lanes."""

import numpy as np
import pytest
from kernels.harness import loops, noise
from numpy.lib.stride_tricks import sliding_window_view

from lowering.harness import checked, on_levels, on_user_loops
from tracejit.lowering.choose.vectorise import choose_lanes
from tracejit.lowering.schedule import Transform

VECTORISE = Transform.VECTORISE


@pytest.mark.no_jit_here("a function of numbers")
@pytest.mark.parametrize(
    ("width", "work", "trips", "options", "lanes"),
    [
        (8, 5, 1000, {}, 8),
        (4, 5, 1000, {}, 16),
        (8, 500, 1000, {}, 4),
        (1, 5, 1000, {"is_scattered": True}, 16),
        (8, 5, 1000, {"is_innermost": False}, 4),
        (8, 5, 1000, {"is_innermost": False, "waits_for_totals": True}, 16),
        (1, 5, 7, {}, 8),
    ],
)
def test_lanes_fill_registers_and_no_more_than_the_loop(width, work, trips, options, lanes):
    assert choose_lanes(32, width, work, trips, may_grow=False, **options) == lanes


def test_the_innermost_level_is_vectorised():
    kernel = checked(lambda a: a + a[0], noise(200, 100))
    assert on_levels(kernel, VECTORISE) == [(1, 8)]
    assert [loop.lanes for loop in loops(kernel, "lanes")] == [8]


def test_an_outer_level_is_vectorised_around_a_short_one():
    assert on_levels(checked(lambda a: a.max(axis=1), noise(200, 10)), VECTORISE) == [(0, 4)]


def test_windows_are_reduced_side_by_side():
    kernel = checked(lambda x: sliding_window_view(x, 40).max(axis=1), noise(1000))
    assert on_levels(kernel, VECTORISE) == [(0, 16)]


def test_a_product_of_floats_keeps_its_order():
    assert not on_levels(checked(lambda x: x.prod(), noise(100)), VECTORISE)


def doubled(x, y):
    for i in range(len(x)):
        y[i] = x[i] * 2


def guarded(x, y):
    for i in range(len(x)):
        if x[i] > 1:
            y[i] = np.sqrt(x[i])


@pytest.mark.parametrize(("function", "is_masked"), [(doubled, False), (guarded, True)])
def test_a_users_loop_is_vectorised_and_masked_only_if_it_branches(function, is_masked):
    kernel = checked(function, noise(101), noise(101))
    assert on_user_loops(kernel, VECTORISE) == [(0, 8)]
    assert bool(on_user_loops(kernel, Transform.PREDICATE)) == is_masked
    assert [loop.diverges for loop in loops(kernel, "lanes")] == [is_masked]


@pytest.mark.parametrize(("columns", "vectorised"), [(3, [(0, 8)]), (30, [])])
def test_a_users_loop_takes_the_lanes_only_if_its_nests_are_unrolled(columns, vectorised):
    def f(a, b):
        for i in range(len(a)):
            b[i] = a[i] / 3 + b[i]

    kernel = checked(f, noise(101, columns), noise(101, columns))
    assert on_user_loops(kernel, VECTORISE) == vectorised


def dependent(x, y):
    for i in range(1, len(x)):
        y[i] = y[i - 1] + x[i]


def strided(x, y):
    for i in range(len(x) // 9):
        y[9 * i] = x[9 * i]


@pytest.mark.parametrize("function", [dependent, strided])
def test_a_users_loop_stays_scalar(function):
    assert not on_user_loops(checked(function, noise(101), noise(101)), VECTORISE)


def from_the_row_above(a):
    for i in range(1, len(a)):
        for j in range(1, a.shape[1]):
            a[i, j] = a[i - 1, j] + a[i - 1, j - 1]


def beyond_the_pivot(a):
    for k in range(a.shape[1]):
        for j in range(k + 1, a.shape[1]):
            a[0, j] -= a[0, k] / 9


def from_the_pivot(a):
    for k in range(a.shape[1]):
        for j in range(k, a.shape[1]):
            a[0, j] -= a[0, k] / 9


def from_the_left(a):
    for j in range(1, a.shape[1]):
        a[0, j] -= a[0, j - 1] / 9


@pytest.mark.parametrize(
    ("function", "is_independent"),
    [
        (from_the_row_above, True),
        (beyond_the_pivot, True),
        (from_the_pivot, False),
        (from_the_left, False),
    ],
)
def test_iterations_may_share_elements_that_none_of_them_writes(function, is_independent):
    kernel = checked(lambda a: function(b := a.copy()) or b, noise(20, 50))
    assert bool(on_user_loops(kernel, VECTORISE)) == is_independent
