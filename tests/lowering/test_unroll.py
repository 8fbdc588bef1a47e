"""Collapsing, unrolling, scalar replacement, and unroll-and-jam."""

import numpy as np
import pytest
from kernels.harness import nodes, noise

from lowering.harness import checked, on_levels
from tracejit.ir.ops import Op
from tracejit.lowering.schedule import Transform


def test_dense_rows_collapse_into_one_loop():
    kernel = checked(lambda a: a + 1, noise(20, 30))
    assert on_levels(kernel, Transform.COLLAPSE) == [(0, None)]
    assert len([x for x in nodes(kernel, Op.LOOP) if not x.threads]) == 1


@pytest.mark.parametrize("function", [lambda a: a[:, 1:] + 1, lambda a: a + a[0]])
def test_rows_with_gaps_or_a_repeated_operand_do_not_collapse(function):
    assert not on_levels(checked(function, noise(20, 30)), Transform.COLLAPSE)


def test_only_a_short_axis_of_fixed_length_is_unrolled():
    short, long = (lambda a: a[:, :3] + 1), (lambda a: a[:, :9] + 1)
    found = [on_levels(checked(f, noise(20, 30)), Transform.UNROLL) for f in (short, long)]
    assert found == [[(1, 3)], []]


def test_a_private_row_is_held_in_registers_only_if_it_is_unrolled():
    def f(a):
        t = a / 3 / a / 7 / a / 9
        return t - t[:, ::-1]

    short, long = (checked(g, noise(20, 30)) for g in (lambda a: f(a[:, :3]), f))
    assert on_levels(short, Transform.SCALAR_REPLACE)
    assert not on_levels(long, Transform.SCALAR_REPLACE)
    assert [len(nodes(kernel, Op.ALLOC)) for kernel in (short, long)] == [1, 2]


def test_rows_are_jammed_into_column_totals_with_one_store_for_four():
    kernel = checked(lambda a: a.max(axis=0), noise(43, 100))
    assert on_levels(kernel, Transform.UNROLL_AND_JAM) == [(0, 4)]
    bodies = [[x.op for x in loop.body] for loop in nodes(kernel, Op.LOOP)]
    assert (5, 1) in [(ops.count(Op.LOAD), ops.count(Op.STORE)) for ops in bodies]


@pytest.mark.parametrize(
    "function",
    [lambda a: np.exp(np.exp(a)).max(axis=0), lambda a: (a.max(axis=0), a.argmax())],
    ids=["costly", "beside a search"],
)
def test_rows_are_not_jammed(function):
    assert not on_levels(checked(function, noise(43, 100), rtol=1e-14), Transform.UNROLL_AND_JAM)


@pytest.mark.parametrize(("side", "jammed"), [(403, [(0, 8)]), (43, [])])
def test_the_rows_of_a_large_transposition_are_jammed(side, jammed):
    kernel = checked(lambda a: a.copy() - a.T.copy(), noise(side, side))
    assert on_levels(kernel, Transform.UNROLL_AND_JAM) == jammed
