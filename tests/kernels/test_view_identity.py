"""A view that a branch or a loop passes on is the same object as in the plain function."""

import numpy as np
import pytest

import tracejit
from kernels.harness import assert_same, noise


def merged(x, y, log):
    view = (x - y)[1:]
    other = view if view[0] > 0 else x[1:]
    return [other, view]


def logged_first(x, y, log):
    view = x[1:]
    log(view)
    other = view if (x - y)[1] > 0 else y[1:]
    return [other, view]


def merged_twice(x, y, log):
    first, second = (x * 2)[1:], (y * 2)[1:]
    one = first if x[1] > y[1] else second
    two = first if x[2] > y[2] else second
    return [one, two]


def ping_pong(x, y, log):
    buffers = np.stack([x, y])
    first = source = buffers[0]
    target = buffers[1]
    for _ in range(len(x) + int(x[1] > y[1])):
        target[:] = source * 0.5 + 1
        source, target = target, source
    return [source, target, first]


def made_on_each_turn(x, y, log):
    last = best = x[:2]
    for i in range(len(x) - 2):
        last = x[i : i + 2]
        if x[i] > y[1]:
            best = last
    return [best, last]


def equal_views_of_different_turns(x, y, log):
    old = new = x[1:]
    for i in range(len(x)):
        old, new = new, x[1:]
        y[i] += old[0]
    return [old, new]


def view_of_a_merged_view(x, y, log):
    view = (x * 2)[1:]
    other = view if x[1] > y[1] else y[1:]
    inner = other[1:]
    return [other, view, inner, inner if x[2] > y[2] else x[2:]]


def exits_after_a_merge(x, y, log):
    view = (x - y)[1:]
    other = view if view[0] > 0 else x[1:]
    again = view if view[1] > 0 else x[1:]
    x[0] += 1
    try:
        y[0] = x[int(y[0])]
    except IndexError:
        log(other)
    return [other, view, again]


def exits_with_a_logged_view(x, y, log):
    view = x[1:]
    log(view)
    other = view if (x - y).cumsum()[1] > x[0] - y[0] else y[1:]
    x[3:] += 1
    try:
        y[0] = x[int(y[0])]
    except IndexError:
        log(view)
    return [other, view]


def outcome(function, index, high, overlap):
    x = noise(12)
    y = x[::-1] if overlap else noise(12, seed=1)
    x[1:3], y[1:3], y[0] = high, 1.0, index
    seen = []
    arrays = function(x, y, seen.append) + seen
    return arrays, [[left is right for left in arrays] for right in arrays]


@pytest.mark.parametrize(
    "function",
    [
        merged,
        logged_first,
        merged_twice,
        ping_pong,
        made_on_each_turn,
        equal_views_of_different_turns,
        view_of_a_merged_view,
        exits_after_a_merge,
        exits_with_a_logged_view,
    ],
)
@pytest.mark.parametrize("overlap", [False, True])
def test_objects_are_the_same_where_they_are_in_numpy(function, overlap):
    jitted = tracejit.jit(function, hot=0)
    for index in (0, 0, 99):
        for high in ([2, 2], [0, 2], [2, 0], [0, 0]):
            want, same = outcome(function, index, high, overlap)
            got, found = outcome(jitted, index, high, overlap)
            assert_same(want, got)
            assert found == same
    stats = jitted.stats()
    assert stats.kernels
    assert stats.compiled_calls >= 8
