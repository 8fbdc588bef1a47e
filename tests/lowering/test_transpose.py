"""Transposed copies of the matrices that a loop reads by column."""

import pytest
from interrupts.alarms import ENDLESS, compiled, on_alarm, ran_compiled
from kernels.harness import lowered, nodes, noise

from lowering.harness import checked, on_user_loops
from tracejit.ir.ops import Op
from tracejit.lowering.schedule import Transform


def copies(kernel):
    return sum(len(matrices) for _, matrices in on_user_loops(kernel, Transform.TRANSPOSE))


def by_columns(a, r, rounds):
    for _ in range(rounds):
        for j in range(a.shape[1]):
            r[0] += (r * a[:, j]).max() / 1000


def by_elements(a, r, rounds):
    for k in range(rounds):
        a[k, k] = k
        for j in range(a.shape[1]):
            for i in range(len(a)):
                r[i] = r[i] / 2 + a[i, j]


def test_column_reads_go_to_the_copy():
    kernel = checked(by_columns, noise(100, 30), noise(100), 10)
    assert copies(kernel) == 1
    (copy,) = (x.result for x in nodes(kernel, Op.ALLOC) if x.result.type.ndim == 2)
    assert copy.type.order == (1, 0)
    assert copy in [x.array for x in nodes(kernel, Op.LOAD)]


def test_a_vectorised_loop_of_the_users_reads_the_copy_and_stores_reach_it():
    kernel = checked(by_elements, noise(100, 30), noise(100), 10)
    assert copies(kernel) == 1
    assert nodes(kernel, Op.ALLOC)[0].result in [x.array for x in nodes(kernel, Op.LOAD)]


def test_a_matrix_that_is_read_once_is_not_copied():
    assert not copies(checked(by_columns, noise(100, 30), noise(100), 1))


def written_under_another_name(a, r):
    for k in range(len(r)):
        a.reshape(-1)[k] = k
        for j in range(a.shape[1]):
            r[0] += (r * a[:, j]).max() / 1000


def written_past_its_rows(a, r):
    for k in range(len(r)):
        a[:2] = k
        for j in range(a.shape[1]):
            r[0] += (r * a[:, j]).max() / 1000


def written_between_polls(a, r):
    k = 0
    while k < 10:
        a[0, 0] = k = k + 1
        for j in range(a.shape[1]):
            r[0] += (r * a[:, j]).max() / 1000


@pytest.mark.parametrize(
    "function", [written_under_another_name, written_past_its_rows, written_between_polls]
)
def test_a_matrix_is_not_copied_if_a_write_could_miss_the_copy(function):
    assert not copies(checked(function, noise(100, 30), noise(100)))


@pytest.mark.exits("the poll finds that the matrix has changed")
@pytest.mark.usefixtures("recorded_polls")
def test_a_signal_handlers_write_to_the_matrix_is_seen():
    def until_negative(a, rounds):
        for _ in range(rounds):
            for j in range(a.shape[1]):
                if a[:, j].min() < 0:
                    return j
        return -1

    a = noise(100, 30)
    assert copies(lowered(until_negative, a, ENDLESS)) == 1
    jitted = compiled(until_negative, a, ENDLESS)
    with on_alarm(lambda: a.__setitem__((50, 7), -1.0)):
        assert jitted(a, ENDLESS) == 7
    assert ran_compiled(jitted)
