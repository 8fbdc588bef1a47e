"""A loop whose only Python is in a branch that is seldom taken runs as one kernel."""

import io

import pytest

import tracejit


def oscillate(steps, every, log):
    x, v = 1.0, 0.0
    for step in range(steps):
        v -= 0.001 * x
        if step % every == 0:
            print(step, x, file=log)
        x += 0.001 * v
    return x


def run(function, every):
    log = io.StringIO()
    return function(100_000, every, log), log.getvalue()


@pytest.mark.exits("each print is made by CPython")
def test_a_rare_print_leaves_the_kernel_and_comes_back():
    jitted = tracejit.jit(oscillate, cache=False)
    assert run(jitted, 10_000) == run(oscillate, 10_000)
    assert jitted.stats().kernels == 1 and 9 <= jitted.stats().exits <= 10


@pytest.mark.any_path("the loop gains nothing, wherever it runs")
def test_a_frequent_print_does_not():
    jitted = tracejit.jit(oscillate, cache=False)
    assert run(jitted, 50) == run(oscillate, 50)
    assert jitted.stats().exits < 10
