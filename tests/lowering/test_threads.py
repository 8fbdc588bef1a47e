"""Which loops are cut into tasks, and into blocks between polls."""

import types
from unittest import mock

import numpy as np
import pytest
from kernels.harness import loops, lowered, nodes, noise

import tracejit
from lowering.harness import checked, on_levels, on_user_loops
from tracejit import tuning
from tracejit.ir.ops import Op
from tracejit.lowering.schedule import Transform

THREADS = Transform.THREADS


def likely(entries):
    return [(depth, tasks.is_likely) for depth, tasks in entries]


@pytest.mark.parametrize(("size", "is_likely"), [(100_000, True), (100, False)])
def test_a_nest_gets_tasks_in_case_it_grows(size, is_likely):
    kernel = checked(lambda x: x + 1, noise(size))
    assert likely(on_levels(kernel, THREADS)) == [(0, is_likely)]
    assert len(loops(kernel, "threads")) == 1


def small_and_deep(x):
    for _ in range(20):
        for _ in range(20):
            x += 1


@pytest.mark.parametrize(
    ("function", "size"),
    [(lambda x: np.arange(100) * x[0], 100), (small_and_deep, 100), (lambda x: x.prod(), 1000)],
    ids=["fixed size", "deep in loops", "ordered"],
)
def test_a_nest_stays_on_one_thread(function, size):
    assert not on_levels(checked(function, noise(size)), THREADS)


def test_each_task_has_a_partial_total():
    kernel = checked(lambda x: x.sum(), noise(100_000), rtol=1e-14)
    (tasks,), (partials,) = loops(kernel, "threads"), nodes(kernel, Op.ALLOC)
    assert partials.result.type.shape == (tasks.trip_count,)


def table(a):
    for i in range(len(a)):
        for j in range(a.shape[1]):
            a[i, j] /= 3


def down_the_rows(a):
    for i in range(1, len(a)):
        for j in range(a.shape[1]):
            a[i, j] /= a[i - 1, j]


def test_only_the_outermost_independent_loop_is_threaded_and_polls_between_blocks():
    kernel = checked(table, noise(40, 30_000))
    assert likely(on_user_loops(kernel, THREADS)) == [(0, True)]
    assert [depth for depth, _ in on_user_loops(kernel, Transform.POLL_BLOCKS)] == [0]
    (blocks,) = loops(kernel, "blocks")
    assert Op.POLL in [x.op for x in blocks.body]


@pytest.mark.parametrize(("columns", "threaded"), [(30_000, [(1, True)]), (100, [])])
def test_an_inner_loop_is_threaded_only_if_it_is_large(columns, threaded):
    kernel = checked(down_the_rows, noise(5, columns))
    assert likely(on_user_loops(kernel, THREADS)) == threaded
    assert not on_user_loops(kernel, Transform.POLL_BLOCKS)


def test_a_few_iterations_leave_the_threads_to_their_nests():
    def f(a, out):
        for i in range(len(a)):
            out[i] = a[i].max()

    kernel = checked(f, noise(5, 100_000), noise(5))
    assert not on_user_loops(kernel, THREADS)
    assert likely(on_levels(kernel, THREADS)) == [(0, True)]


@pytest.mark.parametrize("is_written", [True, False])
def test_a_column_is_shared_out_only_with_rows_that_threads_write(is_written):
    def f(a, b):
        for k in range(a.shape[1]):
            a[:] = np.minimum(a, b[:, k, None].copy() + a[k].copy())

    def same(a):
        f(a, a)

    args = [noise(400, 400)] * (1 if is_written else 2)
    kernel = checked(same if is_written else f, *(x.copy() for x in args))
    assert any(x.grain < tuning.GRAIN for _, x in on_levels(kernel, THREADS)) == is_written


def test_each_of_very_many_tasks_has_room_for_its_last_values():
    def f(x, y, state):
        for i in range(len(x)):
            state.last = y[i] = np.sqrt(x[i])

    x, y, state = noise(4096) ** 2, np.zeros(4096), types.SimpleNamespace(last=np.float64(0))
    with mock.patch.multiple(tuning, GRAIN=1, LONG_TASK=1):
        kernel = lowered(f, x, y, state)
        tracejit.jit(f, hot=0, strict=True, cache=False)(x, y, state)
    assert {x.result.type.size for x in nodes(kernel, Op.ALLOC)} == {tuning.MAX_LONG_TASKS}
    assert (y == abs(noise(4096))).all() and state.last == y[-1]
