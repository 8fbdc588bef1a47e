"""Small statements that run once in a long call are left to NumPy."""

import warnings

import numpy as np
import pytest

import tracejit
from tracejit.ir.nodes import walk

#: Each marks one stage of the functions below.
SET_UP, STEP, WRAP_UP = np.cos, np.tanh, np.arctan


def relax(u, steps):
    weights = np.cos(np.linspace(0, 1, len(u))) ** 2
    weights /= weights.sum()
    for _ in range(steps):
        u += weights * np.tanh(u[::-1])
    return np.arctan(u).max() - u.mean()


def filter_image(image, taps):
    taps = np.cos(taps) / np.abs(taps).sum()
    sums = np.tanh(image * taps).sum(axis=0)
    return np.arctan(sums)


def around_a_break(u, steps, log):
    log.append(repr(np.cos(u).sum() > 0))
    for _ in range(steps):
        u += np.tanh(u[::-1])
    return u


def search(u, steps):
    u = np.cos(u)
    for _ in range(steps):
        u = np.tanh(u)
        if u[0] < 0.5:
            break
    return np.arctan(u)


def orbit(start, steps):
    state = np.cos(np.array([start, 1.0, 2.0]))
    for _ in range(steps):
        state += np.tanh(state[::-1]) * 1e-6
    return np.arctan(state)


def ripple(n):
    x = np.cos(np.arange(n))
    return np.arctan(np.tanh(x[:, None] * x))


def compiled_stages(function, make_arguments, **options):
    jitted = tracejit.jit(function, **options)
    for _ in range(2):
        got, expected = jitted(*make_arguments()), function(*make_arguments())
        assert type(got) is type(expected)
        np.testing.assert_allclose(got, expected, rtol=1e-9)
    kernels = (view._kernel.node for view in jitted.explain(*make_arguments()).kernels)
    found = {node.fn for node in walk(list(kernels))}
    return [stage for stage in (SET_UP, STEP, WRAP_UP) if stage in found]


def test_set_up_and_wrap_up_stay_in_numpy():
    assert compiled_stages(relax, lambda: (np.ones(100), 20_000)) == [STEP]
    assert compiled_stages(filter_image, lambda: (np.ones((20_000, 100)), np.ones(100))) == [STEP]
    assert compiled_stages(around_a_break, lambda: (np.ones(100), 20_000, [])) == [STEP]


@pytest.mark.parametrize(
    ("function", "make_arguments", "options"),
    [
        pytest.param(relax, lambda: (np.ones(100), 20), {}, id="a short call"),
        pytest.param(relax, lambda: (np.ones(50_000), 200), {}, id="large arrays"),
        pytest.param(relax, lambda: (np.ones(100), 20_000), {"hot": 0}, id="asked to compile"),
        pytest.param(search, lambda: (np.ones(100), 10**6), {}, id="a loop that ends early"),
        pytest.param(orbit, lambda: (0.5, 50_000), {}, id="an array in registers"),
        pytest.param(ripple, lambda: (1000,), {}, id="a formula that is fused"),
    ],
)
def test_all_is_compiled_where_that_may_pay(function, make_arguments, options):
    assert compiled_stages(function, make_arguments, **options) == [SET_UP, STEP, WRAP_UP]


def logs(u, steps):
    scale = np.log(u)
    for _ in range(steps):
        u += np.tanh(u[::-1])
    return scale, np.sqrt(-u)


def test_cold_code_warns_and_raises_as_numpy_does():
    def outcome(function):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            function(np.arange(100.0), 20_000)
        u = np.arange(100.0)
        with np.errstate(divide="raise"), pytest.raises(FloatingPointError, match="in log"):
            function(u, 20_000)
        return [(str(x.message), x.filename, x.lineno) for x in caught], list(u)

    assert outcome(tracejit.jit(logs)) == outcome(logs)
