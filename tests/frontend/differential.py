"""Running a program with and without `jit`, and comparing all that can be observed."""

import contextlib
import copy
import io
import logging
import logging.handlers
import random
import re

import numpy as np
import pytest

import tracejit

X = np.linspace(0.5, 3.0, 6)
M = np.arange(12.0).reshape(3, 4)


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


@contextlib.contextmanager
def no_compiler_faults():
    handler = logging.handlers.BufferingHandler(1000)
    handler.setLevel(logging.ERROR)
    logging.getLogger("tracejit").addHandler(handler)
    try:
        yield
    finally:
        logging.getLogger("tracejit").removeHandler(handler)
        for record in handler.buffer:
            raise AssertionError(record.getMessage()) from record.exc_info[1]


def agree(function, *calls, strict=True):
    """Make each call three times, on the same objects. Returns the statistics."""
    jitted = tracejit.jit(function, hot=0, strict=strict)
    with no_compiler_faults():
        assert observe(jitted, calls * 3) == observe(function, calls * 3)
    return jitted.stats()


def compiles(*args, also=(), exits=False):
    """Turn a program into a test that it runs compiled, with no graph break."""

    def decorate(function):
        def test():
            stats = agree(function, args, *also)
            assert stats.compiled_calls and not stats.fallbacks, stats
            assert exits or stats.exits < stats.calls / 2, stats

        return test

    return decorate


def breaks(*args, also=()):
    """Turn a program into a test that the code around its graph breaks runs compiled."""

    def decorate(function):
        def test():
            stats = agree(function, args, *also, strict=False)
            assert stats.compiled_calls and stats.breaks and not stats.fallbacks, stats
            with pytest.raises(tracejit.TraceError):
                agree(function, args, *also)

        return test

    return decorate


def matches(*args, also=()):
    """Turn a program into a test that it is right, however much of it is compiled."""

    def decorate(function):
        def test():
            agree(function, args, *also, strict=False)

        return test

    return decorate
