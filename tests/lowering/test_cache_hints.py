"""Prefetching, and stores that bypass the cache."""

from unittest import mock

import numpy as np
import pytest
from kernels.harness import compare, lowered, noise

from lowering.harness import checked
from tracejit import tuning
from tracejit.ir.nodes import walk


@pytest.fixture(autouse=True)
def small_arrays_are_large():
    with mock.patch.multiple(tuning, MIN_PREFETCHED=16_000, MIN_STREAMED=16_000):
        yield


def hints(kernel):
    nodes = list(walk(kernel.body))
    return sum(x.prefetches for x in nodes), sum(x.streams for x in nodes)


def stencil(a):
    return a[2:] + a[1:-1] + a[:-2]


def halves(a):
    return a[:64] + a[-64:]


def first_columns(a):
    return a[:, :16].max(axis=1)


@pytest.mark.parametrize(
    ("function", "shape", "count"),
    [
        (stencil, (128, 99), 2),
        (halves, (128, 99), 3),
        (stencil, (9, 99), 0),
        (first_columns, (9, 999), 0),
    ],
)
def test_each_stream_through_a_large_array_is_prefetched_once(function, shape, count):
    assert hints(checked(function, noise(*shape))) == (count, 0)


def fill(a, out):
    out[1:] = a[1:] * 2


def test_an_output_that_is_only_written_bypasses_the_cache():
    assert hints(lowered(fill, noise(40, 99), noise(40, 99))) == (1, 1)
    # A row of odd length leaves the rest of the array aligned or not.
    compare(fill, *[(noise(n, m), noise(n, m)) for n, m in [(40, 99), (41, 100), (3, 2)]])


def update(a, out):
    out += a


def fill_and_read(a, out):
    out[:] = a * 2
    return out[::-1, 0] + 1


def fill_new(a, _):
    (out := np.empty_like(a))[:] = a * 2
    return out


@pytest.mark.parametrize("function", [update, fill_and_read, fill_new])
def test_other_stores_go_through_the_cache(function):
    assert hints(checked(function, noise(40, 99), noise(40, 99)))[1] == 0
