"""A call of constants that warns does so on every call, at the user's line."""

import math
import warnings

import numpy as np
import pytest

import tracejit


def inverts():
    flag = True
    return ~flag


def observe(function):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = function()
    return result, [(x.category, x.filename, x.lineno) for x in caught]


@pytest.mark.parametrize(
    "plain",
    [
        lambda: float(np.complex64(1 + 2j)),
        lambda: int(np.complex128(1 + 2j)),
        lambda: math.sqrt(np.complex128(4 + 2j)),
        lambda: np.float32(np.complex128(1 + 2j)),
        inverts,
    ],
)
def test_it_is_not_folded(plain):
    jitted = tracejit.jit(plain, hot=0)
    assert [observe(jitted), observe(jitted)] == [observe(plain)] * 2
    assert jitted.stats().trace_runs == 2
