"""Common-subexpression elimination merges equal values, unless that could be seen."""

import numpy as np
from kernels.harness import noise

from passes.harness import around, count


def roots(function, *calls):
    return around("cse", count(np.sqrt), function, *calls)


def test_equal_arrays_are_computed_once():
    def f(x):
        return np.sqrt(x).min(), np.sqrt(x).max()

    assert roots(f, (noise(50),)) == (2, 1)


def test_a_write_to_a_new_array_is_no_obstacle():
    def f(x):
        out = np.zeros(2)
        out[0] = np.sqrt(x).min()
        out[1] = np.sqrt(x).max()
        return out

    assert roots(f, (noise(50),)) == (2, 1)


def test_a_write_to_an_input_that_may_overlap_holds_it_back():
    def f(x, y):
        low = np.sqrt(x).min()
        y[:] = 9.0
        return low, np.sqrt(x).min()

    x = noise(50)
    assert roots(f, (x, noise(50)), (x, x)) == (2, 2)


def test_a_write_later_in_a_loop_holds_it_back():
    def f(x):
        total = np.sqrt(x).max()
        for _ in range(3):
            total += np.sqrt(x).max()
            x += 1
        return total

    assert roots(f, (noise(50),)) == (2, 2)


def test_two_results_stay_two_objects():
    def f(x):
        return np.sqrt(x), np.sqrt(x)

    assert roots(f, (noise(50),)) == (2, 2)


def test_an_array_that_is_written_stays_its_own():
    def f(x):
        a, b = np.sqrt(x), np.sqrt(x)
        a[::2] = 7.0
        return a.max(), b.max()

    assert roots(f, (noise(50),)) == (2, 2)


def test_a_value_from_one_arm_does_not_serve_after_the_branch():
    def f(x):
        low = np.sqrt(x).min() if x[0] > 1 else x[1]
        return low, np.sqrt(x).max()

    assert roots(f, (noise(50) + 1,), (noise(50) / 2,)) == (2, 2)
