"""Building the loop tree: what is stored, what is fused, and what is contracted."""

from unittest import mock

import numpy as np
import pytest
from kernels.harness import compare, lowered, nodes, noise

from lowering.harness import checked, nests
from tracejit import tuning
from tracejit.ir.ops import Op


def statements(kernel):
    return [len(nest.top.statements) for nest in nests(kernel)]


def test_an_expression_is_computed_where_it_is_read():
    assert statements(checked(lambda x: (x * 2 + 1) * x, noise(50))) == [1]


def test_an_expression_is_stored_if_its_operand_is_overwritten_first():
    def f(x):
        doubled = x * 2
        x[:] = 0
        return doubled[::-1] + 1

    assert len(nodes(checked(f, noise(50)), Op.ALLOC)) == 2


def test_a_costly_expression_is_stored_if_each_element_is_read_often():
    kernel = checked(lambda x, a: a + x / 3 / x / 7, noise(50), noise(40, 50))
    assert statements(kernel) == [1, 1]


def test_statements_in_step_share_a_loop():
    def f(x, y):
        x += 1
        y *= x

    assert statements(checked(f, noise(50), noise(50))) == [2]


def test_statements_out_of_step_keep_their_own_loops():
    def f(x, y):
        x += 1
        y *= x[::-1]

    assert statements(checked(f, noise(50), noise(50))) == [1, 1]


def test_an_assignment_that_reads_its_own_target_out_of_step_goes_through_a_copy():
    def in_step(x):
        x[1:] += x[1:]

    def shifted(x):
        x[1:] += x[:-1]

    assert [len(nodes(checked(f, noise(50)), Op.ALLOC)) for f in (in_step, shifted)] == [0, 1]


def remaining_axes(kernel):
    return sorted(len(x.axes) for nest in nests(kernel) for x in nest.private.values())


def test_an_array_that_lives_within_a_row_is_contracted_to_one():
    def f(a):
        t = a / 3 / a / 7
        return t - t.max(axis=1, keepdims=True)

    assert remaining_axes(checked(f, noise(40, 50))) == [0, 1]


def test_an_array_that_is_returned_is_not_contracted():
    def f(a):
        t = a / 3 / a / 7
        return t, t - t.max(axis=1, keepdims=True)

    assert remaining_axes(checked(f, noise(40, 50))) == [0]


def test_a_sum_of_short_rows_in_a_loop_runs_column_by_column():
    def f(a, steps):
        for _ in range(steps):
            a[0] = a.sum(axis=0) / 64

    for columns, is_tiled in ((20, True), (200, False)):
        found = nests(checked(f, noise(30, columns), 3, rtol=1e-14))
        assert any(x.lanes_at == 0 for nest in found for x in nest.top.statements) == is_tiled


def with_a_table(x, weights):
    total = np.sqrt(np.abs(x)).sum(axis=1)
    return (x * np.exp(weights)).sum(axis=1) / total + weights[0] * total


def by_components(q):
    q[:, 1:] -= 0.5 * q[:, 1:] ** 2
    return q[:, 2:] - q[:, :-2]


@pytest.mark.parametrize(
    ("function", "shapes", "count"),
    [(with_a_table, [(40, 20), (20,)], 2), (by_components, [(3, 40, 20)], 2)],
    ids=["a table goes first", "a short outer loop is not shared"],
)
def test_fusion_among_large_arrays(function, shapes, count):
    arguments = [noise(*shape) for shape in shapes]
    small = len(nests(lowered(function, *arguments)))
    with mock.patch.object(tuning, "MIN_FUSED_ELEMENTS", 100):
        compare(function, arguments, rtol=1e-12, cache=False)
        assert len(nests(lowered(function, *arguments))) == count != small
