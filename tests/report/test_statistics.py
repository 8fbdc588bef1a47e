"""A call counts as compiled only if a kernel ran in it."""

import numpy as np
import pytest

import tracejit

X = np.arange(1.0, 7.0)


def counts(jitted):
    stats = jitted.stats()
    assert stats.calls == stats.compiled_calls + stats.eager_calls
    assert stats.calls == stats.trace_runs + stats.plain_calls
    return stats.calls, stats.trace_runs, stats.compiled_calls


def test_a_trace_without_a_kernel_is_not_compiled():
    jitted = tracejit.jit(lambda table: table["key"], hot=0)
    assert [jitted({"key": "a"}) for _ in range(3)] == ["a"] * 3
    assert counts(jitted) == (3, 3, 0)
    assert [row.state for row in jitted.stats().rows] == ["no kernel"]
    assert "0 compiled, 3 eager (3 in a trace, but in no kernel)" in str(jitted.stats())


def test_a_call_that_skips_the_kernel_is_not_compiled():
    def f(x, limit):
        if limit > 1.0:
            return np.fft.fft(x * limit)
        return None

    jitted = tracejit.jit(f, hot=0)
    np.testing.assert_array_equal(jitted(X, 2.0), f(X, 2.0))
    assert jitted(X, 0.5) is None
    assert (counts(jitted), jitted.stats().traces) == ((2, 2, 1), 1)


@pytest.mark.parametrize("steps", [0, 5])
def test_a_call_counts_once_however_many_kernels_run(steps):
    def f(x, steps):
        for _ in range(steps):
            x = np.unwrap(x * 0.5) + 1
        return x

    jitted = tracejit.jit(f, hot=0)
    np.testing.assert_allclose(jitted(X, steps), f(X, steps))
    assert counts(jitted) == (1, 1, min(steps, 1))
    jitted.stats(reset=True)
    assert counts(jitted) == (0, 0, 0)
    jitted(X, 1)
    assert counts(jitted) == (1, 1, 1)
