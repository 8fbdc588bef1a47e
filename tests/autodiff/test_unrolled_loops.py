"""Derivatives through lists that grow in loops, and through attributes that change in them."""

import itertools

import numpy as np
import pytest
from autodiff.differences import check, differences

import tracejit

X = np.array([0.3, 1.0, -0.7])
pytestmark = pytest.mark.any_path("most run in eager mode, and `check` has its own test")


def trajectory(x, n):
    path = [x]
    for _ in range(n):
        path.append(np.sin(path[-1]) + 0.1 * path[0])
    return (np.array(path) ** 2).sum() + np.stack(path)[:, 0].mean()


def terms(x, n):
    found = []
    for k in range(n):
        found.append(np.cos(x * k).sum())
    return np.sum(np.array(found) ** 2) + sum(found) + found[-1]


def comprehension(x, n):
    return np.concatenate([np.sin(x * k) for k in range(n)]).var()


def pairs(x, n):
    found = []
    for k in range(n):
        found.append((k, np.sin(x * k)))
    return sum(k * y[1] for k, y in found)


def one_array_many_times(x, n):
    path = []
    for _ in range(n):
        x[:] = np.sin(x)
        path.append(x)
    return np.array(path).sum()


class Model:
    def step(self):
        self.state = np.sin(self.state) + 0.1
        self.total += self.state[0] * self.state[1]


MODEL, TICKS = Model(), itertools.repeat(2.0)


def attributes(x, n):
    MODEL.state, MODEL.total = x, 0.0
    for _ in range(n):
        MODEL.step()
    return MODEL.state.sum() + MODEL.total


def with_an_untraced_call(x, n):
    return terms(x, n) * next(TICKS)


@pytest.mark.parametrize(
    "function",
    [
        trajectory,
        terms,
        comprehension,
        pairs,
        one_array_many_times,
        attributes,
        with_an_untraced_call,
    ],
)
def test_each_length(function):
    for n in (18, 3):
        check(function, X, n, compiled=False)


def test_compiled():
    check(terms, X, 3)


def test_side_effects_run_once():
    log = []

    def function(x, n):
        log.append(next(TICKS))
        return terms(x, n) * log[-1]

    found = tracejit.grad(function)(X, 18)
    assert log == [2.0]
    np.testing.assert_allclose(found, 2 * differences(terms, [X, 18], 0), 1e-5)


def test_a_long_loop_is_refused():
    with pytest.raises(TypeError, match=r"(?s)a long one.*found.append"):
        tracejit.grad(terms)(X, 5000)
