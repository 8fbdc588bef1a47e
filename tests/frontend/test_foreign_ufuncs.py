"""What another package's ufunc raises or warns comes at that operation, as in plain NumPy."""

import itertools
import sys
import warnings

import numpy as np
import pytest

import tracejit
from tracejit.frontend.calls import foreign_ufuncs

special = pytest.importorskip("scipy.special")

POLE = np.array([1.0, 2, 0, 4, 5])
LATE_POLE = np.append(np.linspace(1, 2, 300_000), 0)


def observe(function, *args):
    """The exception, the warnings with their places, and what the arguments hold afterwards."""
    args, error = [np.copy(arg) for arg in args], None
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            function(*args)
        except Exception as raised:
            error = repr(raised)
    places = [(str(x.message), x.filename, x.lineno) for x in caught]
    return error, places, [arg.tobytes() for arg in args], special.geterr()


def is_native(jitted, name, *args):
    return any(name in kernel.loops for kernel in jitted.explain(*args).kernels)


def whole(x, out):
    out[0] = 7
    out[:] = special.gammaln(x) + 1


def one_by_one(x, out):
    for i in range(len(x)):
        out[i] = special.gammaln(x[i])


def unused(x, out):
    special.gammaln(x)
    out += 1


def into(x, out):
    special.gammaln(x, out=out)


def constant(x, out):
    out[:] = x + special.gammaln(0.0)


def caught(x, out):
    try:
        out[:] = special.gammaln(x)
    except special.SpecialFunctionError:
        out[:] = -1


def outer(x, out):
    out[:] = special.beta.outer(x, x)[2]


def scattered(x, out):
    special.beta.at(out, np.arange(len(x)), x)


@pytest.mark.parametrize("action", ["raise", "warn"])
@pytest.mark.parametrize(
    ("plain", "x"),
    [(whole, LATE_POLE)]
    + [(f, POLE) for f in (one_by_one, unused, into, constant, caught, outer, scattered)],
    ids=lambda x: getattr(x, "__name__", ""),
)
def test_scipys_error_state_is_followed(plain, x, action):
    jitted, out = tracejit.jit(plain, hot=0, threads=2), np.zeros_like(x)
    assert observe(jitted, x, out)[:2] == (None, [])
    with special.errstate(all=action):
        assert observe(jitted, x, out) == observe(plain, x, out)
    assert jitted.stats().trace_runs


@pytest.mark.exits("CPython raises the exception")
def test_a_state_that_the_function_sets_is_followed_and_undone():
    def plain(x, out):
        out[:] = special.gammaln(x)
        with special.errstate(singular="raise"):
            out[:] = special.gammaln(x) + 1

    jitted = tracejit.jit(plain, hot=0)
    for _ in range(3):
        assert observe(jitted, POLE, POLE) == observe(plain, POLE, POLE)
    assert jitted.stats().trace_runs == 3


@pytest.mark.no_jit_here("it only traces")
def test_special_functions_are_native_in_the_default_state_only():
    jitted = tracejit.jit(one_by_one)
    assert is_native(jitted, "gammaln", POLE, POLE.copy())
    with special.errstate(singular="raise"):
        assert not is_native(jitted, "gammaln", POLE, POLE.copy())


@pytest.mark.parametrize("order", [np.full(5, 2.5), np.full(5, 2)])
def test_a_loop_that_warns_in_any_state_is_left_to_numpy(order):
    def plain(n, x):
        return special.yn(n, x) * 2

    jitted = tracejit.jit(plain, hot=0, strict=True)
    assert observe(jitted, order, POLE) == observe(plain, order, POLE)
    assert is_native(jitted, "yn", order, POLE) == (order.dtype.kind == "i")


@pytest.mark.exits("CPython raises the exception")
def test_an_unknown_packages_loop_is_left_to_numpy():
    always_error = pytest.importorskip("numpy._core._umath_tests").always_error

    def plain(x, out):
        out[0] = 3
        out[1:] = always_error(x, x)[1:] * 2

    jitted = tracejit.jit(plain, hot=0, strict=True)
    assert observe(jitted, POLE, POLE) == observe(plain, POLE, POLE)
    assert "RuntimeError" in observe(jitted, POLE, POLE)[0]


@pytest.mark.no_jit_here("it tests SciPy's own loops")
def test_the_installed_scipys_native_loops_are_silent(monkeypatch):
    values = [0.25, 0.5, 1, 2.5, 30]  # Some of SciPy's functions never return for wilder ones.
    noisy = set()
    for ufunc in {x for x in vars(special).values() if isinstance(x, np.ufunc) and x.nout == 1}:
        takes_floats = not ufunc.signature and "d" * ufunc.nin + "->d" in ufunc.types
        if not takes_floats or not foreign_ufuncs.is_silent_by_default(ufunc, [0.5] * ufunc.nin):
            continue
        monkeypatch.setattr(sys, "unraisablehook", lambda _, x=ufunc: noisy.add(x.__name__))
        columns = np.array(list(itertools.product(values, repeat=min(ufunc.nin, 3)))).T
        if observe(ufunc, *columns, *[0.5] * (ufunc.nin - 3))[:2] != (None, []):
            noisy.add(ufunc.__name__)
    assert not noisy
