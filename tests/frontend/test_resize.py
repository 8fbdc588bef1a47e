"""`ndarray.resize` refuses an array that has another name, and only such an array."""

import functools
import operator
import pickle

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
    assert jitted.stats().trace_runs == 1


def handed_on():
    x = np.zeros((2, 2))
    other = x  # noqa: F841
    functools.reduce(operator.call, [(5, 5)], x.resize)
    return x.shape


def through_the_class():
    x = np.zeros((2, 2))
    np.ndarray.resize(x, (5, 5))
    return x.shape


def by_name():
    x = np.zeros((2, 2))
    getattr(x, "resize")((5, 5))  # noqa: B009
    return x.shape


RESIZE = np.ndarray.resize


def stored_outside():
    x = np.zeros((2, 2))
    RESIZE(x, (5, 5))
    return x.shape


def from_an_untraced_call():
    x = pickle.loads(pickle.dumps(np.zeros((2, 2)))).copy()
    x.resize((5, 5))
    return x.shape


@pytest.mark.falls_back("references are counted")
@pytest.mark.parametrize(
    "plain", [handed_on, through_the_class, by_name, stored_outside, from_an_untraced_call]
)
def test_the_method_is_found_however_it_is_reached(plain):
    jitted = tracejit.jit(plain, hot=0)
    assert [outcome(jitted) for _ in range(3)] == [outcome(plain)] * 3
    assert "counts the references" in jitted.stats().rows[0].reasons[0]


@pytest.mark.falls_back("references are counted")
def test_a_temporary_argument_has_no_other_name():
    @tracejit.jit
    def grow(x, *, size):
        x.resize(size)
        return x.shape

    for _ in range(3):
        by_position, by_keyword = grow(np.zeros(2), size=5), grow(size=6, x=np.zeros(2))
        assert (by_position, by_keyword) == ((5,), (6,))
    named = np.zeros(2)
    with pytest.raises(ValueError, match="cannot resize"):
        grow(named, size=5)


class Picture:
    def resize(self, size):
        return np.ones(size)


def test_another_class_with_such_a_method_is_compiled():
    def plain(saved):
        return pickle.loads(saved).resize(4) * 2

    jitted = tracejit.jit(plain, hot=0)
    for _ in range(4):
        np.testing.assert_array_equal(jitted(pickle.dumps(Picture())), np.full(4, 2.0))
    assert not jitted.stats().plain_calls


@pytest.mark.falls_back("compiled code would hold other references")
@pytest.mark.parametrize("name", ["size", "class", "__debug__", "a b"])
def test_a_call_that_has_references_counted_takes_any_keyword(name):
    def plain(**named):
        x = np.zeros(2)
        x.resize(5)
        return x.shape, named

    assert tracejit.jit(plain, hot=0)(**{name: 1}) == plain(**{name: 1})
