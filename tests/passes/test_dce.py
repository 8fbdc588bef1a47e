"""Dead-code elimination drops what nothing needs, and nothing else."""

import numpy as np
import pytest
from kernels.harness import noise

import tracejit
from passes.harness import around, count, exiting
from tracejit.ir.ops import Op


def test_unused_arithmetic_goes():
    def f(x):
        np.exp(x).sum()
        return x + 1

    assert around("dce", count(np.exp), f, (noise(50),)) == (1, 0)


def test_writes_to_an_array_that_nobody_reads_go():
    def f(x):
        scratch = np.empty(len(x))
        scratch[:] = x
        return x + 1

    assert around("dce", count(Op.ASSIGN), f, (noise(50),)) == (1, 0)


def test_a_loop_goes_with_its_last_effect():
    def f(x):
        for i in range(len(x)):
            x[i] * 2
        return x + 1

    assert around("dce", count(Op.LOOP), f, (noise(50),)) == (1, 0)


def test_a_branch_that_decides_nothing_goes_with_its_condition():
    def f(x):
        unused = 1.0 if x.sum() > 3 else 2.0  # noqa: F841
        return x + 1

    assert around("dce", count(Op.REDUCE), f, (noise(50),)) == (1, 0)


def test_a_write_to_an_argument_stays():
    def f(x, out):
        out[:] = np.sqrt(x)

    assert around("dce", count(np.sqrt), f, (noise(50), np.zeros(50))) == (1, 1)


def test_a_write_through_another_name_stays():
    def f(x):
        a, b = np.zeros(len(x)), np.zeros(len(x))
        target = a if x[0] > 1 else b
        target[:] = np.sqrt(x)
        return a

    assert around("dce", count(np.sqrt), f, (noise(50) + 1,), (noise(50) / 2,)) == (1, 1)


def test_the_bounds_check_of_an_unused_element_stays():
    def f(x, at):
        x[at[0]]
        return x + 1

    calls = (noise(50), np.array([3])), (noise(50), np.array([50]))
    before, after = around("dce", count(Op.CHECK), f, *calls, run=exiting)
    assert before == after > 0


def test_a_while_loop_stays_although_nothing_uses_it():
    def f(x):
        while x[0] > 100:  # For other data it would never end.
            pass
        return x + 1

    assert around("dce", count(Op.LOOP), f, (noise(50),)) == (1, 1)


def test_dropped_work_still_raises_if_the_error_state_says_so():
    def f(x):
        1 / x
        return x + 1

    jitted = tracejit.jit(f, hot=0)
    np.testing.assert_array_equal(jitted(np.ones(50)), f(np.ones(50)))
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        jitted(np.zeros(50))
