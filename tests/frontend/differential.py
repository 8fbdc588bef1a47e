"""Running a program with and without `jit`, and comparing all that can be observed."""

import contextlib
import copy
import gc
import io
import random
import re

import compiled_path
import numpy as np
import pytest
from compiler_faults import no_compiler_faults

import tracejit

X = np.linspace(0.5, 3.0, 6)
M = np.arange(12.0).reshape(3, 4)


def vector():
    return np.arange(1.0, 5.0)


def plain(value, depth=0):
    """Nested lists that are equal only for values of the same types and contents."""
    cls = type(value)
    if depth > 8:
        return "..."
    if isinstance(value, np.ndarray | np.generic):
        return [cls.__name__, str(value.dtype), value.shape, plain(value.tolist())]
    if isinstance(value, float):
        return f"{value:.10g} as float"
    if isinstance(value, dict):
        return [cls.__name__, plain(list(value.items()), depth + 1)]
    if isinstance(value, list | tuple):
        return [cls.__name__, *(plain(item, depth + 1) for item in value)]
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state
    if isinstance(value, BaseException):
        return [cls.__name__, str(value)]
    if hasattr(value, "__dict__") and not callable(value):
        return [cls.__name__, plain(vars(value), depth + 1)]
    return re.sub("0x[0-9a-f]+", "", repr(value))


def observe(function, calls):
    np.random.seed(0)
    random.seed(0)
    seen = []
    for args in copy.deepcopy(calls):
        with contextlib.redirect_stdout(io.StringIO()) as output:
            try:
                result = function(*args)
            except tracejit.TraceError:
                raise
            except Exception as error:
                result = error
        seen.append(plain([result, args, output.getvalue()]))
    return [*seen, np.random.random(), random.random()]


def agree(function, *calls, strict=True):
    """Make each call three times, on the same objects. Returns the statistics."""
    jitted = tracejit.jit(function, hot=0, strict=strict)
    with no_compiler_faults():
        assert observe(jitted, calls * 3) == observe(function, calls * 3)
    compiled_path.check(stats := jitted.stats())
    return stats


def compiles(*args, also=(), exits=False):
    """Turn a program into a test that it runs compiled, with no graph break."""

    def decorate(function):
        def test():
            stats = agree(function, args, *also)
            assert not stats.fallbacks, stats
            assert exits or stats.exits < stats.calls / 2, stats

        return test

    return decorate


def breaks(*args, also=()):
    """Turn a program into a test that the code around its graph breaks runs compiled."""

    def decorate(function):
        def test():
            stats = agree(function, args, *also, strict=False)
            assert stats.breaks and not stats.fallbacks, stats
            with pytest.raises(tracejit.TraceError):
                agree(function, args, *also)

        return test

    return decorate


def matches(*args, also=()):
    """Turn a program into a test that it runs compiled, with or without graph breaks."""

    def decorate(function):
        def test():
            agree(function, args, *also, strict=False)

        return test

    return decorate


def _outcomes(function, make_arguments, calls):
    found = []
    for _ in range(calls):
        try:
            found.append(plain(function(*make_arguments())))
        except Exception as error:
            found.append(repr(error))
    return found


def same(function, make_arguments=lambda: (vector(),), calls=3, compiled=True, **options):
    """Compare each call, on fresh arguments and with the collector off. Returns the statistics."""
    jitted = tracejit.jit(function, **{"hot": 0} | options)
    gc.disable()
    try:
        with no_compiler_faults():
            expected, found = (_outcomes(f, make_arguments, calls) for f in (function, jitted))
    finally:
        gc.enable()
    assert found == expected, f"{found} != {expected}"
    assert not isinstance(expected[-1], str) or "Error(" not in expected[-1], expected
    stats = jitted.stats()
    assert stats.trace_runs == (calls if compiled else 0), stats
    if compiled:
        compiled_path.check(stats)
    return stats


def observes(make_arguments=lambda: (vector(),), **options):
    """Turn a program into a test that it gives the same under `jit`, and runs compiled."""

    def decorate(function):
        def test():
            same(function, make_arguments, **options)

        return test

    return decorate
