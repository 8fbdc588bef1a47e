"""A view that a branch or a loop passes on is the same object as in the plain function."""

import random

import numpy as np
import pytest
from kernels.harness import assert_same, noise

import tracejit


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


def made_on_each_iteration(x, y, log):
    last = best = x[:2]
    for i in range(len(x) - 2):
        last = x[i : i + 2]
        if x[i] > y[1]:
            best = last
    return [best, last]


def equal_views_of_different_iterations(x, y, log):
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
        made_on_each_iteration,
        equal_views_of_different_iterations,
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
    assert stats.trace_runs >= 8


def statement(rng, depth):
    """Lines that move the arrays `a` to `d` between names, and may leave a kernel."""
    u, v, w = rng.choices("abcd", k=3)
    test = rng.choice([f"y[{rng.randrange(6)}] > 0", f"{v}[1] > 0", f"{w}.sum() > 0"])
    if depth < 3 and rng.random() < 0.3:
        head = rng.choice([f"if {test}:", "for i in range(n):"])
        inner = [line for _ in range(rng.randint(1, 3)) for line in statement(rng, depth + 1)]
        return [head, *(f"    {line}" for line in inner)]
    return rng.choice(
        [
            [f"{u} = {v}"],
            [f"{u}, {v} = {v}, {u}"],
            [f"{u} = " + rng.choice([f"{v}[:]", "x[1:]", f"({v} + {w})[:]", f"{v}.reshape(-1)"])],
            [f"{u} = {v} if {test} else {w}"],
            [f"{u} += 1"],
            [f"log({u})"],
            ["try:", f"    {u}[0] = {v}[n + 1]", "except IndexError:", f"    log({w})"],
            [f"if {test}:", "    return [a, b, c, d]"],
        ]
    )


def identities(function, trips):
    x, y = np.random.default_rng(trips).integers(-3, 4, (2, 6)).astype(float)
    seen = [x, y]
    arrays = function(x, y, trips, seen.append) + seen
    return [(left.tolist(), [left is right for right in arrays]) for left in arrays]


@pytest.mark.parametrize("seed", range(25))
def test_random_moves_between_names_keep_each_identity(seed):
    rng, scope = random.Random(seed), {}
    lines = ["a, b, c, d = x[1:], (x * 2)[1:], (x - y)[:-1], y[1:] * 3"]
    lines += [line for _ in range(5) for line in statement(rng, 0)]
    exec("\n    ".join(["def f(x, y, n, log):", *lines, "return [a, b, c, d]"]), scope)
    jitted = tracejit.jit(scope["f"], hot=0)
    for trips in (2, 3, 0, 1, 5, 4):
        assert identities(jitted, trips) == identities(scope["f"], trips), "\n".join(lines)
    assert jitted.stats().kernels
