"""Moving a user's loop inside its nest."""

import pytest
from kernels.harness import noise

from lowering.harness import checked, on_levels, on_user_loops
from tracejit.lowering.schedule import Transform


def along_rows(a):
    for j in range(1, a.shape[1]):
        a[:, j] -= 0.5 * a[:, j - 1]


def along_columns(a):
    for i in range(1, len(a)):
        a[i] -= 0.5 * a[i - 1]


@pytest.mark.parametrize(
    ("function", "shape", "strip"), [(along_rows, (301, 40), 8), (along_columns, (40, 5003), 1024)]
)
def test_strips_go_through_the_whole_loop_on_threads(function, shape, strip):
    kernel = checked(function, noise(*shape))
    assert on_user_loops(kernel, Transform.INTERCHANGE) == [(0, strip)]
    assert on_user_loops(kernel, Transform.THREADS)
    assert not on_levels(kernel, Transform.THREADS)


def diagonally(a):
    for i in range(1, len(a)):
        a[i, 1:] -= 0.5 * a[i - 1, :-1]


def by_one_element(a):
    for i in range(1, len(a)):
        a[i] -= 0.5 * a[i - 1, 0]


def by_a_total(a):
    for i in range(1, len(a)):
        a[i] -= a[i - 1].max()


def with_a_carried_scalar(a):
    scale = 1.0
    for i in range(1, len(a)):
        scale /= 2
        a[i] -= scale * a[i - 1]


def with_a_break(a):
    for i in range(1, len(a)):
        a[i] -= 0.5 * a[i - 1]
        if i == 7:
            break


@pytest.mark.parametrize(
    "function", [diagonally, by_one_element, by_a_total, with_a_carried_scalar, with_a_break]
)
def test_a_loop_stays_outside_if_strips_would_see_one_another(function):
    assert not on_user_loops(checked(function, noise(40, 5003)), Transform.INTERCHANGE)


def test_a_loop_stays_outside_a_nest_of_one_strip():
    assert not on_user_loops(checked(along_columns, noise(40, 500)), Transform.INTERCHANGE)
