"""The numerical check of a gradient, and of forward mode against it."""

import contextlib
from unittest import mock

import compiled_path
import numpy as np
import pytest

import tracejit
from tracejit import tuning
from tracejit.autodiff import columns


def _copies(args):
    return [x.copy() if isinstance(x, np.ndarray) else x for x in args]


def differences(function, args, position, step=1e-6):
    """Central differences of the plain function."""
    start = np.array(args[position], float)
    result = np.empty_like(start)
    for index in np.ndindex(start.shape):
        values = []
        for sign in (1, -1):
            moved, given = start.copy(), _copies(args)
            moved[index] += sign * step
            given[position] = moved if isinstance(args[position], np.ndarray) else float(moved)
            values.append(function(*given))
        result[index] = (values[0] - values[1]) / (2 * step)
    return result


@contextlib.contextmanager
def in_mode(mode):
    """Have `jacobian` use this mode whatever the shapes, and this layout for its directions."""
    ratio = 0 if mode == "rows" else 2**20
    with (
        mock.patch.multiple(tuning, COLUMNS_PER_ROW=ratio, MIN_BLAS_SIDE=2, MIN_BLAS_WORK=0),
        mock.patch.object(columns, "_is_innermost", lambda *_: mode == "inner"),
    ):
        yield


def check_forward(function, args, floats, gradients):
    """Compare a batch of directions, in eager mode, with the gradients from reverse mode."""
    count = sum(np.size(args[k]) for k in floats)
    with tracejit.eager(), in_mode("inner" if count % 2 else "outer"):
        by_columns = tracejit.jacobian(function, floats)(*_copies(args))
    for found, wanted in zip(by_columns, gradients, strict=True):
        assert np.shape(found) == np.shape(wanted)
        error = 1e4 * np.finfo(np.result_type(wanted)).eps * (1 + np.abs(wanted).max())
        np.testing.assert_allclose(found, wanted, rtol=0, atol=error)


def check(function, *args, compiled=True, strict=True):
    """Compare the gradient by every floating-point argument, eager and compiled."""
    floats = tuple(k for k, x in enumerate(args) if np.result_type(x).kind == "f")
    both, before = tracejit.value_and_grad(function, floats), _copies(args)
    with tracejit.eager():
        results = [both(*args)]
    if compiled:
        jitted = compiled_path.watch(tracejit.jit(both, hot=0, strict=strict))
        results.append(jitted(*args))
        assert not strict or (jitted.stats().trace_runs, jitted.stats().exits) == (1, 0)
    expected = [differences(function, args, k) for k in floats]
    for value, gradients in results:
        np.testing.assert_allclose(value, function(*_copies(args)), rtol=1e-10)
        for gradient, wanted in zip(gradients, expected, strict=True):
            assert np.shape(gradient) == wanted.shape
            scale = 1 + np.abs(wanted).max()
            np.testing.assert_allclose(gradient, wanted, rtol=1e-5, atol=1e-6 * scale)
    check_forward(function, args, floats, results[0][1])
    for argument, copy in zip(args, before, strict=True):
        np.testing.assert_array_equal(argument, copy)


def _twice(function, make_arguments):
    """Value and gradient, which the first call gives as well as the second."""
    first, second = (tracejit.value_and_grad(function)(*make_arguments()) for _ in range(2))
    for found, expected in zip(first, second, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-12)
    return second


def differentiable(build):
    """`build` returns a function and makers of its arguments, which may hold state."""

    def test():
        function, *makers = build()
        for make in makers:

            def afresh(x, make=make):
                return function(x, *make()[1:])

            with np.errstate(invalid="ignore", over="ignore"):
                value, gradient = _twice(function, make)
                np.testing.assert_allclose(value, function(*make()))
                np.testing.assert_allclose(gradient, differences(afresh, make()[:1], 0), 1e-4, 1e-5)

    return test


def refused(build):
    @pytest.mark.any_path("the gradient is refused, which most often happens while tracing")
    def test():
        function, make, *_ = build()
        with pytest.raises(TypeError, match=r"gradient|another name|two names"):
            _twice(function, make)

    return test
