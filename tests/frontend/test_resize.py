"""`ndarray.resize` refuses an array that has another name, and only such an array."""

import numpy as np
import pytest

import tracejit


def with_another_name():
    x = np.zeros((2, 2))
    other = x  # noqa: F841
    x.resize((5, 5))
    return x.shape


def of_objects():
    x = np.array([None, None, None], "O,O")
    x.resize((2, 1))
    return x.shape


def outcome(function):
    try:
        return function()
    except ValueError as error:
        return str(error)


@pytest.mark.falls_back("compiled code would hold other references")
@pytest.mark.parametrize("plain", [with_another_name, of_objects])
def test_a_call_that_has_references_counted_runs_in_python(plain):
    jitted = tracejit.jit(plain, hot=0)
    assert outcome(jitted) == outcome(plain)
    assert "counts the references" in jitted.stats().rows[0].reasons[0]


@pytest.mark.exits("Python code changes the array in mid-call")
def test_one_that_does_not_is_compiled():
    def plain(x):
        y = x * 2
        y.resize(5, refcheck=False)
        return y + 1

    jitted = tracejit.jit(plain, hot=0)
    np.testing.assert_array_equal(jitted(np.ones(3)), plain(np.ones(3)))
    assert jitted.stats().compiled_calls == 1
