"""Reverse mode through arrays that change shape or have two names, and through `ufunc.at`."""

import numpy as np
import pytest
from autodiff.differences import check, differences

import tracejit
from tracejit import tuning

X, PLACES = np.array([0.65, 0.39, 0.23, 0.21, 0.77, 0.84]), np.array([0, 2, 2, 5, 0, -1])
pytestmark = pytest.mark.any_path("most run in eager mode, and `check` has its own test")


def growing(x):
    y = x[:1]
    for k in range(4 * len(x)):
        y = np.append(y, np.sin(y[-1]) + x[k % 6])
    return y @ y


def eliminating(x):
    a, total = np.outer(x, x[::-1]), 0.0
    while a.shape[1] > 1:
        a = a[1:, 1:] - 0.3 * np.outer(a[1:, 0], a[0, 1:])
        a[0] *= x[1]
        total = total + a[0, 0]
    return total


def by_the_path(x):
    y = x
    for _ in range(4 * len(x)):
        y = np.sin(2 * y[1:]) if y[0] > 0.5 and len(y) > 2 else np.append(1.3 * y[::-1], x[:2])
    return y @ y


def either_name(x):
    a, c = x * 2, x * x
    for k in range(3 * len(x)):
        b = a if k % 2 else c
        b[k % 6] *= x[3]
    return np.sin(a).sum() + np.cos(c).sum()


def swapped(x):
    u, v = a, c = x * 2, x * x
    for _ in range(3 * len(x) + 1):
        v[1:] = np.sin(u[:-1])
        u, v = v, u
    return np.sin(a).sum() + np.cos(c).sum() + u[2]


def best_so_far(x):
    best = u = x * 2
    low = 9.0
    for _ in range(3 * len(x)):
        u = np.cos(0.7 * u)
        if u[0] < low:
            best, low = u, u[0]
        u[1:3] *= x[0]
        np.add.at(u, PLACES, x)
    return best @ u


def scattered(x):
    y = x.reshape(3, 2) * np.arange(2)
    np.multiply.at(y, PLACES[:3], x.reshape(3, 2) * [[1], [0], [1]])
    z = 0.9 * x[::-1]
    for combine in np.maximum, np.minimum, np.divide, np.logaddexp:
        combine.at(z, PLACES, np.sin(2 * z[::-1] + x) + 1.1)
    return np.sin(y).sum() + np.sin(z).sum()


SHAPES = [growing, eliminating, by_the_path]
OTHERS = [either_name, swapped, best_so_far, scattered]


@pytest.fixture
def only_reverse(monkeypatch):
    monkeypatch.setattr(tuning, "MAX_GRADIENT_DIRECTIONS", 0)


@pytest.mark.parametrize("function", SHAPES + OTHERS)
def test_in_reverse_mode(function, only_reverse):
    check(function, X, compiled=False)


@pytest.mark.slow
@pytest.mark.parametrize("function", SHAPES + OTHERS)
def test_compiled(function, only_reverse):
    check(function, X, strict=function in OTHERS)


@pytest.mark.parametrize("function", [eliminating, either_name])
def test_second_derivatives(function):
    with tracejit.eager():
        found = tracejit.hessian(function)(X)[0]
        wanted = differences(lambda x: tracejit.grad(function)(x)[0], [X], 0)
    np.testing.assert_allclose(found, wanted, 1e-5, 1e-7)


def test_ties_in_maximum_at_share_the_gradient():
    def function(x):
        y = np.zeros(2)
        np.maximum.at(y, np.array([1, 1]), x)
        return y.sum()

    assert tracejit.grad(function)(np.ones(2)).tolist() == [0.5, 0.5]


def test_a_bad_index_in_multiply_at_raises():
    def function(x, places):
        np.multiply.at(x, places, x[0])
        return x.sum()

    with pytest.raises(IndexError, match="out of bounds"):
        tracejit.jit(tracejit.grad(function), hot=0)(X, np.array([1, 2**40]))


def test_two_names_that_are_returned_stay_one_array():
    def function(x):
        a, c = x * 2, x * x
        b = a if x[0] > 0 else c
        b[0] = x[3] ** 2
        return np.sin(a).sum(), (a, b)

    gradient, (a, b) = tracejit.grad(function, has_aux=True)(X)
    assert a is b
    np.testing.assert_allclose(gradient, differences(lambda x: function(x)[0], [X], 0), 1e-6)
    with pytest.raises(TypeError, match="two names"):  # Too many inputs for forward mode.
        tracejit.grad(function, has_aux=True)(np.ones(tuning.MAX_GRADIENT_DIRECTIONS + 1))
