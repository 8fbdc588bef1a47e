"""The operators of objects inside a real container may change what the function reads."""

import bisect
import collections
import heapq
import itertools
import types
import typing

import numpy as np
import pytest
from compiler_faults import no_compiler_faults
from frontend.differential import plain

import tracejit

state = types.SimpleNamespace(uses=0)


def counted(operation):
    def method(self, *args):
        state.uses += 1
        return operation(self.n, *(getattr(x, "n", x) for x in args))

    return method


class Counting:
    """Acts as a number, and counts each use."""

    def __init__(self, n):
        self.n = n

    __eq__, __lt__ = counted(lambda a, b: a == b), counted(lambda a, b: a < b)
    __gt__, __hash__ = counted(lambda a, b: a > b), counted(hash)
    __add__ = __radd__ = __rmul__ = counted(lambda a, b: a + b)
    __bool__, __float__, __repr__ = counted(bool), counted(float), counted(repr)


class Pair(typing.NamedTuple):
    a: int
    b: int

    def __lt__(self, other):
        state.uses += 1
        return True


def after_putting(items, extra):
    own = set()
    own.add(2)
    held = [own, *[0] * len(items)]
    held[0].add(extra)
    return 1 in own


def appended(items, extra):
    items.append(extra)
    return 1000 in items


USES = {
    "in a set": (set, lambda s, _: 1 in s),
    "add": (set, lambda s, _: s.add(1)),
    "discard": (set, lambda s, _: s.discard(1)),
    "max of a set": (set, lambda s, _: max(s) is None),
    "sorted set": (set, lambda s, _: len(sorted(s))),
    "in a deque": (collections.deque, lambda q, _: 1000 in q),
    "count": (collections.deque, lambda q, _: q.count(1)),
    "in a list": (list, lambda items, _: 1000 in items),
    "index": (list, lambda items, _: items.index(2)),
    "sum": (list, lambda items, _: sum(items)),
    "all": (list, lambda items, _: all(items)),
    "sort": (list, lambda items, _: items.sort()),
    "compare": (list, lambda items, _: items == [1] * len(items)),
    "text": (list, lambda items, _: f"{items}"),
    "print": (list, lambda items, _: print(items)),
    "array": (list, lambda items, _: np.array(items, float)[0]),
    "set of": (list, lambda items, _: len(set(items))),
    "heapify": (list, lambda items, _: heapq.heapify(items)),
    "heappush": (list, lambda items, _: heapq.heappush(items, -1)),
    "bisect": (list, lambda items, _: bisect.bisect_left(items, 0)),
    "accumulate": (list, lambda items, _: len(list(itertools.accumulate(items)))),
    "key": (dict.fromkeys, lambda table, _: table[int(np.ones(1)[0])]),
    "get": (dict.fromkeys, lambda table, _: table.get(int(np.ones(1)[0]))),
    "display": (list, lambda _, extra: len({extra, 1}) + len({extra: 1})),
    "own set": (list, after_putting),
    "appended": (list, appended),
    "named tuple": (list, lambda items, _: Pair(len(items), 1) < Pair(0, 0)),
}


@pytest.mark.parametrize("name", USES)
@pytest.mark.parametrize("size", [5, 100])
def test_what_an_item_changes_is_seen(monkeypatch, name, size):
    """The object turns up only after the function has been traced without it."""
    monkeypatch.setenv("TRACEJIT_INTERPRET", "1")
    make, use = USES[name]

    def f(x, items, extra):
        before = state.uses
        result = use(items, extra)
        return x * (state.uses - before), result

    def outcomes(function):
        for first in (1, 1, Counting(1), Counting(1), Counting(1)):
            items, state.uses = make([first, *range(2, size + 1)]), 0
            yield plain([function(np.ones(2), items, first), state.uses])

    jitted = tracejit.jit(f, hot=0)
    with no_compiler_faults():
        assert [*outcomes(jitted)] == [*outcomes(f)]
    assert jitted.stats().trace_runs


def test_a_container_that_the_trace_fills_with_numbers_changes_nothing_else():
    def f(x):
        seen, heap = set(), []
        for k in range(len(x)):
            heapq.heappush(heap, (x[k], k))
            if k % 3 not in seen:
                seen.add(k % 3 + state.uses)
        return len(seen), heapq.heappop(heap)

    x, jitted = np.arange(50.0), tracejit.jit(f, hot=0, strict=True)
    assert jitted(x) == f(x)
    assert str(jitted.trace(x)).count(".uses") == 1
    assert ".uses" in str(jitted.trace(x)).partition("loop")[0]
