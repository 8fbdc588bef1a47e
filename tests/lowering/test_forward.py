"""Which stored elements reach the next iteration in a register."""

import pytest
from kernels.harness import nodes, noise

from lowering.harness import checked, on_user_loops
from tracejit.ir.ops import Op
from tracejit.lowering.schedule import Transform


def running_best(x):
    y = x.copy()
    for i in range(1, len(x)):
        y[i] = max(y[i - 1] - 0.1, x[i])
    return y


def backwards_in_a_branch(x):
    y = x.copy()
    for i in range(len(x) - 2, -1, -1):
        y[i] = y[i + 1] if x[i] > x[0] else x[i] / 2
    return y


@pytest.mark.parametrize("function", [running_best, backwards_in_a_branch])
def test_a_recurrence_is_carried_round_its_loop(function):
    kernel = checked(function, noise(99))
    assert on_user_loops(kernel, Transform.FORWARD)
    assert any(loop.results for loop in nodes(kernel, Op.LOOP))


def skips_the_store(x):
    y = x.copy()
    for i in range(1, len(x)):
        if x[i] > x[0]:
            continue
        y[i] = y[i - 1] + 1
    return y


def stores_again(x):
    y = x.copy()
    for i in range(1, len(x)):
        y[i] = y[i - 1] + 1
        y[len(x) - i - 1 :][:1] = 0
    return y


def changes_rows(x):
    y = x.reshape(3, -1).copy()
    for i in range(1, y.shape[1]):
        row = i % 3
        y[row, i] = y[row, i - 1] + 1
    return y


def reads_further_back(x):
    y = x.copy()
    for i in range(2, len(x)):
        y[i] = y[i - 2] + 1
    return y


@pytest.mark.parametrize(
    "function", [skips_the_store, stores_again, changes_rows, reads_further_back]
)
def test_a_load_that_may_give_another_value_stays(function):
    assert not on_user_loops(checked(function, noise(99)), Transform.FORWARD)


def test_a_load_of_an_argument_stays_after_a_poll():
    def f(y):
        for i in range(1, len(y)):
            y[i] = y[i - 1] + 1

    assert not on_user_loops(checked(f, noise(99)), Transform.FORWARD)
