"""What runs out of order, or in an idle lane, must not show."""

import numpy as np
import pytest
from scenarios import native


def _two_maxima(dtype, shape=(64, 300)):
    a = np.zeros(shape, dtype)
    a[..., 0, 70] = a[..., 1, 6] = 1
    return (a,)


@native
def test_argmax_beside_a_column_sum():
    return (lambda a: (a.sum(0), a.argmax())), lambda: _two_maxima(float)


@native
def test_argmax_of_booleans_beside_a_column_any():
    return (lambda a: (a.any(0), a.argmax())), lambda: _two_maxima(bool)


@native
def test_argmax_beside_a_sum_over_the_middle_axis():
    return (lambda a: (a.sum(1), a.argmax())), lambda: _two_maxima(float, (3, 64, 100))


@native
def test_bincount_of_a_broadcast_index():
    return (lambda i: np.bincount(i)), lambda: (np.broadcast_to(np.int64(2), (100,)),)


@pytest.mark.exits("CPython raises the exception")
@native
def test_warning_from_a_lane_beyond_the_one_that_raises():
    def f(x, y, keys):
        y[0] = 1
        out = np.zeros(len(x))
        for i in range(len(x)):
            out[i] = np.log(x[i]) + y[keys[i]]
        return out

    def make():
        x, keys = np.ones(100), np.zeros(100, int)
        x[3], keys[1] = 0, 99
        return x, np.ones(5), keys

    return f, make


@native
def test_idle_lane_divides_by_a_constant_zero():
    def f(x):
        out = np.zeros(len(x))
        for i in range(len(x)):
            y = np.exp(x[i]) * np.sin(x[i])
            out[i] = x[i] / 0.0 if x[i] == 0 else y
        return out

    return f, lambda: (np.arange(100.0) % 3,)


@native
def test_idle_lane_overflows_a_large_constant():
    def f(x, e):
        out = np.zeros(len(x))
        for i in range(len(x)):
            y = np.exp(x[i]) * np.sin(x[i])
            out[i] = np.ldexp(1e308, e[i]) if e[i] < 0 else y
        return out

    return f, lambda: (np.ones(100), np.arange(100) % 7 - 3)


def _bad_row_then_huge_sizes(huge):
    sizes, keys = np.full(640, 10**6), np.zeros(640, int)
    sizes[10:], keys[9] = huge, 99
    return sizes, np.ones(5), keys


def _good_rows():
    return np.full(640, 1000), np.ones(5), np.zeros(640, int)


@native
def test_later_thread_runs_out_of_memory():
    def f(sizes, y, keys):
        out = np.zeros(len(sizes))
        for i in range(len(sizes)):
            first = y[keys[i]]
            z = np.sin(np.arange(sizes[i]))
            z[0] = first
            out[i] = z.max() + z[sizes[i] // 2]
        return out

    return f, _good_rows, lambda: _bad_row_then_huge_sizes(2**50)


@native
def test_mirror_of_a_broadcast_matrix():
    def f(held, n):  # In a tuple, so that the harness does not copy it.
        a, total = held[0], 0.0
        for i in range(n):
            for j in range(n):
                total += a[:n, j].max() * a[i, j]
        return total

    def make(size, n):
        return (np.broadcast_to(np.ones((size, 1)), (size, size)),), n

    return f, lambda: make(60, 60), lambda: make(10**6, 5)
