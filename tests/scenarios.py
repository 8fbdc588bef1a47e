"""Tests that build a function with its state, and the arguments of each call to it."""

import warnings

import compiled_path
import numpy as np
from check import compare
from compiler_faults import no_compiler_faults
from marks import attempt

import tracejit


def _observe(function, make_arguments):
    args = make_arguments()
    with warnings.catch_warnings(record=True) as caught, np.errstate(all="warn", under="ignore"):
        warnings.simplefilter("always")
        warnings.simplefilter("ignore", ResourceWarning)
        result = attempt(function, *args)
    data = [x for x in args if isinstance(x, np.ndarray | list | dict)]
    return [result, data], {str(x.message).partition(" encountered")[0] for x in caught}


def scenario(build, needs_kernel=False):
    """`build` returns a function, and a maker of arguments for each call. Each run calls it."""

    def test():
        function, *makers = build()
        expected = [_observe(function, make) for make in makers]
        function, *makers = build()
        jitted = tracejit.jit(function, hot=0)
        with no_compiler_faults():
            found = [_observe(jitted, make) for make in makers]
        for (want, warned), (got, warns) in zip(expected, found, strict=True):
            assert list(compare(want, got, "")) == []
            assert warns <= warned
        compiled_path.check(stats := jitted.stats())
        assert stats.kernels or not needs_kernel, stats

    return test


def native(build):
    """A scenario that has to run a kernel."""
    return scenario(build, needs_kernel=True)
