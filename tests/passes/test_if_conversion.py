"""If-conversion turns a branch into a selection, if both arms are safe to run."""

import numpy as np
import pytest
from kernels.harness import noise

from passes.harness import around, count, exiting
from tracejit.ir.ops import Op


def test_a_choice_of_scalars_becomes_a_selection():
    def f(x):
        best, at = x[0], 0
        for i in range(len(x)):
            v = x[i]
            if v > best:
                best, at = v, i
        return best, at

    assert around("if_conversion", count(Op.IF), f, (noise(50),)) == (1, 0)


def test_a_check_counts_only_if_its_arm_is_taken():
    def f(x, n):
        for i in range(len(x)):
            if x[i] > 1:
                n = n * 4
        return n

    calls = (noise(50) / 2, 2**62), (noise(50) + 1, 2**62)
    assert around("if_conversion", count(Op.IF), f, *calls, run=exiting) == (1, 0)


@pytest.mark.filterwarnings("error")
def test_an_arm_that_could_warn_stays_a_branch():
    def f(x):
        y = x[0]
        for i in range(len(x)):
            v = x[i]
            if v < 1e300:
                y = v * 1e8
        return y

    assert around("if_conversion", count(Op.IF), f, (np.array([1.0, 1e308, 2.0, 1e308]),)) == (1, 1)


def test_an_arm_that_stores_stays_a_branch():
    def f(x):
        for i in range(len(x)):
            if x[i] > 1:
                x[i] = 0.0

    assert around("if_conversion", count(Op.IF), f, (noise(50),)) == (1, 1)
