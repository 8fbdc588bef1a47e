"""Check elimination drops a check only if it could never fail."""

import numpy as np
import pytest
from kernels.harness import noise

from passes.harness import around, count, exiting
from tracejit.ir.nodes import walk
from tracejit.ir.ops import Op


def overflow_checks(body):
    return sum(x.op is Op.CHECK and "60 bits" not in x.why for x in walk(body))


def test_a_sum_of_narrow_numbers_cannot_overflow():
    def f(x, out):
        for i in range(len(x)):
            out[i] = np.int32(x[i]) * 3 + 1

    call = np.arange(256, dtype=np.uint8), np.zeros(256, np.int32)
    assert around("check_elimination", count(Op.WARN), f, call) == (2, 0)


def test_a_product_of_narrow_numbers_that_can_overflow_still_warns():
    def f(x, out):
        for i in range(len(x)):
            out[i] = np.int16(x[i]) * 129

    call = np.arange(256, dtype=np.uint8), np.zeros(256, np.int16)
    with pytest.warns(RuntimeWarning, match="overflow"):
        assert around("check_elimination", count(Op.WARN), f, call) == (1, 1)


def test_a_check_that_one_choice_could_fail_stays():
    def f(x):
        for i in range(len(x)):
            k = 2**32 if x[i] > 1 else 7
            x[i] = k * k

    calls = (noise(50) / 2,), (noise(50),)
    assert around("check_elimination", overflow_checks, f, *calls, run=exiting) == (1, 1)


def test_one_bound_on_a_carried_int_replaces_the_checks_of_its_sums():
    def f(x, s):
        for i in range(len(x)):
            s = s + s
            s = s + i
            s = s + 3
            s = s - 1
        return s

    calls = (noise(20), 1), (noise(20), 2**50)
    assert around("check_elimination", overflow_checks, f, *calls, run=exiting) == (3, 0)
