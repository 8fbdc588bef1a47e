"""Defaults that are assigned to a jitted function take effect, however it is then called."""

import numpy as np
import pytest
from objects import harness

import tracejit


def new_scale():
    def scale(x, by=2.0, *, plus=0.0):
        return x * by + plus

    return scale


def changes(function):
    """Makes one change before each item."""
    yield function.__defaults__
    function.__defaults__ = (3.0,)
    yield function.__defaults__
    function.__kwdefaults__["plus"] = 1.0
    yield function.__kwdefaults__.copy()
    function.__kwdefaults__ = {"plus": 5.0}
    yield function.__kwdefaults__.copy()


@pytest.mark.parametrize("repeats", [1, 700], ids=["dispatcher", "shortcut"])
def test_a_direct_call(repeats):
    def results(function):
        return [(x, [function(np.ones(2))[0] for _ in range(repeats)]) for x in changes(function)]

    assert results(tracejit.jit(new_scale(), hot=0)) == results(new_scale())


def total(function, values):
    found = 0.0
    for value in values:
        found += function(value)
    return found


def test_a_call_that_a_trace_inlines():
    def results(outer, function):
        return [outer(function, np.ones(3)) for _ in changes(function)]

    jitted = tracejit.jit(total, hot=0), tracejit.jit(new_scale())
    assert results(*jitted) == results(total, new_scale())


@pytest.mark.any_path("the harness raises unless machine code has run")
def test_a_call_that_the_object_compiler_inlines(monkeypatch):
    def outer(values):
        return [helper(x) for x in values]  # noqa: F821

    def results(outer, function):
        monkeypatch.setitem(globals(), "helper", function)
        return [outer([1.0, 2.0]) for _ in changes(function)]

    assert results(harness.Compiled(outer), tracejit.jit(new_scale())) == results(
        outer, new_scale()
    )


def shift(x, by=1.0):
    return x + by


def test_an_alias_and_its_plain_function(monkeypatch):
    fast = tracejit.jit(shift, hot=0)
    monkeypatch.setattr(fast, "__defaults__", (2.0,))
    assert fast(np.zeros(1)) == 2
    shift.__defaults__ = (3.0,)
    assert fast(np.zeros(1)) == 3 and fast.__defaults__ == (3.0,)
