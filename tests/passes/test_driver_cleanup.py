"""Driver cleanup drops the casts that Python does not need."""

import numpy as np
import pytest
from kernels.harness import noise

from passes.harness import around, count
from tracejit.ir.kernels import driver_nodes
from tracejit.ir.ops import Fn, Op


def casts(function, *args):
    def measure(body):
        return count(Fn.CAST, driver_nodes)(body)

    return around("driver_cleanup", measure, function, args)


def test_a_python_float_meets_a_float64_as_it_is():
    def f(x, rate, log):
        for i in range(len(x)):
            log.append(repr(x[i] * rate))
        return x + 1

    assert casts(f, noise(5), 0.3, []) == (1, 0)


def test_a_cast_that_python_can_see_stays():
    def f(x, rate, log):
        for _ in range(len(x)):
            log.append(repr(np.float64(rate) * 2.0))
            log.append(repr(np.float64(rate)))
        return x + 1

    assert casts(f, noise(5), 0.3, []) == (1, 1)


def test_an_overflow_warns_once_without_its_signal():
    def f(x, log):
        for i in range(len(x)):
            log.append(repr(x[i] + x[i]))
        return x // 2

    with pytest.warns(RuntimeWarning, match="overflow") as caught:
        signals = around("driver_cleanup", count(Op.WARN), f, (np.int8([1, 100]), []))
    assert signals == (1, 0)
    assert len(caught) == 2  # One from the plain function, and one from ours.
