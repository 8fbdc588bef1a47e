"""Comparing what a program observes of itself, with and without `jit`."""

import gc

import numpy as np
from frontend.differential import no_compiler_faults, plain

import tracejit


def vector():
    return np.arange(1.0, 5.0)


def _outcomes(function, make_arguments, calls):
    found = []
    for _ in range(calls):
        try:
            found.append(plain(function(*make_arguments())))
        except Exception as error:
            found.append(repr(error))
    return found


def same(function, make_arguments=lambda: (vector(),), calls=3, compiled=True, **options):
    """Check each call, the traced one too. No garbage collection helps. Returns the last result."""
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
    assert stats.compiled_calls == (calls if compiled else 0), stats
    return stats


def observes(make_arguments=lambda: (vector(),), **options):
    """Turn a program into a test that it gives the same under `jit`, and runs compiled."""

    def decorate(function):
        def test():
            same(function, make_arguments, **options)

        return test

    return decorate
