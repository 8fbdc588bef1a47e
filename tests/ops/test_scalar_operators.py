"""An operator on scalars of any two types gives NumPy's value and NumPy's warnings."""

import itertools

import numpy as np
import pytest
from ops.comparison import outcome

import tracejit

WEAK = (bool, int, float, complex)
STRONG = (np.bool_, np.int8, np.uint8, np.int64, np.uint64, np.float32, np.float64, np.complex64)


def edges(cls):
    dtype = np.dtype(cls)
    if dtype.kind == "b":
        return [cls(0), cls(1)]
    if dtype.kind in "iu":
        return [cls(x) for x in (0, 1, np.iinfo(dtype).min, np.iinfo(dtype).max)]
    return [cls(x) for x in (0, 1, float(np.finfo(dtype).max), np.inf, np.nan)]


@pytest.mark.parametrize(
    "function", [lambda a, b: a + b, lambda a, b: a - b, lambda a, b: a * b, lambda a, b: a / b]
)
def test_edge_values_warn_as_in_numpy(function):
    pairs = list(itertools.product(WEAK + STRONG, repeat=2))
    traced = 0
    for left, right in pairs:
        jitted = tracejit.jit(function, hot=0, cache=False)
        for a, b in itertools.product(edges(left), edges(right)):
            want, expected = outcome(function, {"a": a, "b": b})
            got, warned = outcome(jitted, {"a": a, "b": b})
            assert (repr(got), warned) == (repr(want), expected), (a, b)
        traced += jitted.stats().trace_runs > 0
    assert traced > 0.9 * len(pairs)
