"""The user's own loops: vectorised, threaded or interchanged only where that changes nothing."""

import math

import numpy as np
import pytest

import tracejit
from kernels.harness import compare, loops, lowered, nodes, noise
from tracejit.ir.nodes import walk
from tracejit.ir.ops import Op


def escape_times(points, limit):
    counts = np.zeros(points.shape, np.int32)
    for i in range(points.shape[0]):
        for j in range(points.shape[1]):
            x, n = 0.0, 0
            while n < limit:
                x = x * x + points[i, j]
                if abs(x) > 2:
                    break
                n += 1
            counts[i, j] = n
    return counts


def products(a, b):
    c = np.empty((len(a), b.shape[1]))
    for i in range(len(a)):
        for j in range(b.shape[1]):
            total = 0.0
            for k in range(len(b)):
                total += a[i, k] * b[k, j]
            c[i, j] = total
    return c


def guarded_roots(x):
    out = np.zeros(len(x))
    for i in range(len(x)):
        if x[i] <= 0:
            continue
        out[i] = 1 / np.sqrt(x[i])
    return out


INDEPENDENT = [
    (escape_times, (noise(23, 37) * 3 - 4, 50)),
    (products, (noise(19, 11), noise(11, 45))),
    (guarded_roots, (np.round(noise(1003) * 4) - 4,)),
]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("function", "args"), INDEPENDENT)
def test_independent_iterations_run_in_lanes_and_threads(function, args):
    kernel = lowered(function, *args)
    assert any(not loop.nest for loop in loops(kernel, "lanes"))
    assert loops(kernel, "threads")
    compare(function, args)


def running(x):
    for i in range(1, len(x)):
        x[i] += x[i - 1]


def tally(x):
    counts = np.zeros(4)
    for i in range(len(x)):
        counts[int(x[i] * 2)] += x[i]
    return counts


def overlapping_windows(x):
    for i in range(len(x) - 1):
        x[i : i + 2] += x[i] * 0.001


def ordered_sum(x):
    total = 0
    for value in x:
        total += value
    return total


@pytest.mark.parametrize("function", [running, tally, overlapping_windows, ordered_sum])
def test_dependent_iterations_keep_their_order(function):
    x = noise(100_000)
    kernel = lowered(function, x)
    assert not any(loop.first is not None for loop in nodes(kernel, Op.LOOP))
    assert all(loop.nest for loop in loops(kernel, "lanes"))
    compare(function, (x,))


def along_rows(a, weights):
    for j in range(1, a.shape[1]):
        a[:, j] = a[:, j] * weights[j] - 0.5 * a[:, j - 1]


def along_columns(a, weights):
    for i in range(1, len(a)):
        a[i] = a[i] * weights[i] - 0.5 * a[i - 1]


def diagonally(a, weights):
    for i in range(1, len(a)):
        a[i, 1:] = a[i, 1:] * weights[i] - 0.5 * a[i - 1, :-1]


def by_its_own_corner(a, weights):
    for i in range(1, len(a)):
        a[i] = a[i] * weights[i] - 0.5 * a[i - 1, 0]


@pytest.mark.parametrize(
    ("function", "shape", "moves_inside"),
    [
        (along_rows, (301, 40), True),
        (along_columns, (40, 5003), True),
        (diagonally, (40, 5003), False),
        (by_its_own_corner, (40, 5003), False),
    ],
)
def test_a_recurrence_moves_inside_the_axis_that_it_does_not_cross(function, shape, moves_inside):
    args = noise(*shape), noise(40, seed=1)
    outermost = [node for node in lowered(function, *args).body if node.op is Op.LOOP]
    assert all(loop.nest for loop in outermost) == moves_inside
    compare(function, args)


def relax(u, v, steps):
    for _ in range(steps):
        v[1:-1] = 0.5 * (u[:-2] + u[2:])
        u, v = v, u
    return u


def test_swapped_buffers_need_no_temporary():
    assert not nodes(lowered(relax, noise(99), noise(99), 5), Op.ALLOC)
    stats = compare(relax, *[(noise(n), noise(n, seed=1), k) for n, k in [(99, 5), (70_000, 2)]])
    assert stats.traces == 1


def leapfrog(x, steps):
    older, old = x * 0, x * 1
    for _ in range(steps):
        older, old = old, (old[::-1] - older) * 0.5
        if old[0] > 0:
            old = old[:] + older
    return older, old


def test_carried_arrays_are_not_reused_while_a_variable_holds_them():
    compare(leapfrog, *[(noise(50), steps) for steps in (0, 1, 2, 3, 40)])


def quantise(samples):
    level, total = 0, 0
    for sample in samples:
        error = abs(int(sample) - level)
        level = min(level + error - (error >> 2), 30_000) if error > 9 else level - error - 1
        total = (total + level - error) & 0xFFFF
    return level, total


def test_ranges_remove_overflow_checks():
    samples = (noise(500) * 9000).astype(np.int16)
    overflow_tests = {
        node.result
        for node in nodes(lowered(quantise, samples), Op.MAP)
        if "overflows" in str(node.fn)
    }
    assert len(nodes(lowered(quantise, samples), Op.CHECK)) < len(overflow_tests)
    compare(quantise, (samples,))


def test_math_functions_are_within_four_ulp_in_lanes():
    def waves(x):
        out = np.empty(len(x))
        for i in range(len(x)):
            out[i] = math.sin(x[i]) * math.exp(x[i]) + math.erf(x[i])
        return out

    compare(waves, (noise(1001),), rtol=1e-15)


def by_columns(a, residual):
    for _ in range(10):
        for j in range(a.shape[1]):
            residual -= a[:, j] * 0.125


def test_a_matrix_read_by_column_is_transposed_once_unless_it_is_written():
    a = noise(100, 30)
    (copy,) = nodes(lowered(by_columns, a, noise(100)), Op.ALLOC)
    assert copy.result.type.order == (1, 0)
    compare(by_columns, (a, noise(100)))
    plain, compiled = a.copy(), a.copy()
    by_columns(plain, plain.reshape(-1)[:100])
    tracejit.jit(by_columns, hot=0, strict=True)(compiled, compiled.reshape(-1)[:100])
    np.testing.assert_array_equal(compiled, plain)


def warp(a, b):
    cost = np.full((len(a) + 1, len(b) + 1), np.inf)
    cost[0, 0] = 0
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            best = min(cost[i - 1, j], cost[i, j - 1], cost[i - 1, j - 1])
            cost[i, j] = abs(a[i - 1] - b[j - 1]) + best
    return cost


@pytest.mark.filterwarnings("error")
def test_min_in_a_recurrence_treats_nan_as_python_does():
    a, b = noise(30), noise(41, seed=1)
    with_nan = b.copy()
    with_nan[[7, 20]] = np.nan
    compare(warp, (a, b), (a, with_nan))


def test_a_remainder_near_its_modulus_is_pythons():
    def wrap(n, m):
        out = np.empty(n, np.int64)
        for i in range(n):
            out[i] = (i - 40) % m
        return out

    compare(wrap, (90, 50), (90, 7), (90, -50), (90, 1))


def damped(x, table, steps):
    y = x.copy()
    for _ in range(steps):
        y = y * 0.5 + table.max()
    for _ in range(3):
        y += np.exp(table)
    for _ in range(steps):
        y -= np.log(table - 1.5)
    return y


@pytest.mark.filterwarnings("error")
def test_invariant_work_leaves_a_loop_unless_it_could_invent_a_warning():
    args = noise(300), noise(300, seed=1) + 2
    repeated = [x for loop in loops(lowered(damped, *args, 4), "original") for x in walk([loop])]
    functions = {node.fn for node in repeated}
    assert np.log in functions
    assert not functions & {np.maximum, np.exp}
    compare(damped, (*args, 4), (args[0], args[1] - 2, 0), rtol=1e-13)
