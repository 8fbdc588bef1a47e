"""Judging programs on Python's own objects, which go to the object compiler alone.

A call's `m` says how odd its arguments are: 0 for numbers of one type, 1 for mixed ones and
aliasing, and 2 for values that may raise too. Its `k`, which a program's calls share, says how the
program is compiled and run.
"""

from __future__ import annotations

import array
import collections
import functools
import logging
import random
import traceback
from typing import Any
from unittest import mock

import numpy as np
from objects import harness
from objects.regions import check_regions

from fuzz import oracle
from fuzz.oracle import Verdict
from fuzz.programs import Call, Program
from tracejit.backend import compiler as llvm

_PRELUDE = """\
import bisect, contextlib, enum, heapq, math
import numpy as np
from collections import Counter, defaultdict, namedtuple
from functools import cache, partial
from itertools import accumulate, chain, combinations, dropwhile, groupby, islice, pairwise
from itertools import permutations, product, repeat, takewhile, tee, zip_longest
from operator import attrgetter, itemgetter

Pair, SCALE, total = namedtuple("Pair", "left right"), 3, 0

class Shape:
    __slots__ = ()
    def __init__(self, x, y):
        self.x, self.y = x, y
    def __add__(self, other):
        return Point(self.x + other.x, self.y - other.y)
    def __rmul__(self, factor):
        return type(self)(factor * self.x, self.y)
    def dot(self, other):
        return self.x * 2 + other.y
    def move(self, step):
        self.x += step
    def moved(self, step):
        return self if step > 1 else Point(self.y, step)
    def shifted(self, value):
        return value + self.y
    @property
    def size(self):
        return abs(self.x) + self.y
    @size.setter
    def size(self, value):
        self.y = value - self.x

class Point(Shape):
    pass

class Heavy(Point):
    def dot(self, other):
        return super().dot(other) - 1
    def __iadd__(self, other):
        self.y += other.x
        return self

class Slim(Shape):
    __slots__ = ("x", "y")

class Noisy:
    def __init__(self, out, name):
        self.out, self.name = out, name
    def __del__(self):
        self.out.append(self.name)

def halve(value, by=2):
    return value / by

def pieces(items, out):
    for item in items:
        if item > 0:
            yield item
        out.append(item)
    yield 1

def chained(first, second):
    yield from first[:2]
    yield from second

def guarded(items, out):
    try:
        yield from items
    finally:
        out.append("closed")

Side = enum.Enum("Side", "LEFT RIGHT")
remembered = cache(halve)

def fold(items, k):
    return items[0] if k <= 0 else items[k - 1] + fold(items, k - 1) - fold(items, k - 2)

def descend(items, k, value):
    if k > 0:
        items[k - 1] = descend(items, k - 1, value + 1)
    return value

@contextlib.contextmanager
def noted(out):
    out.append("in")
    try:
        yield
    finally:
        out.append("out")

"""


def _arguments(namespace: dict[str, Any], call: Call) -> tuple:
    rng, oddness = random.Random(call.seed), call.m
    makers = [lambda: rng.randint(-9, 400), lambda: rng.randint(-20, 40) / 8]
    makers += [lambda: rng.random() < 0.5, lambda: np.float64(rng.random()), lambda: np.int64(3)]
    makers = [rng.choice(makers[:2])] if not oddness else makers[:2] * 2 + rng.sample(makers, 1)
    odd = [None, None, None, float("inf"), -0.0, 0, 2**63, -(2**63), 2**53 + 1, 1e308]

    def number() -> Any:
        return rng.choice(odd) if oddness == 2 and rng.random() < 0.2 else rng.choice(makers)()

    def numbers() -> list:
        return [number() for _ in range(rng.randint(3, 4))]

    def instance() -> Any:
        name = rng.choice(["Point", "Heavy", "Slim"][: 1 + oddness])
        return namespace[name](number(), number())

    def shared(value: Any, make: Any) -> Any:
        return value if oddness and rng.random() < 0.4 else make()

    a, o = numbers(), namespace["Point"](number(), number())
    if oddness == 2:
        vars(o)
    grid = [row := shared(a, numbers), shared(row, numbers)]
    items = [shared(o, instance) for _ in range(3)]
    table = {0: number(), 1.0 if oddness == 2 else 1: number(), "k": number(), (0, 1): number()}
    queue = collections.deque(numbers(), 4 if oddness == 2 else None)
    text = "".join(rng.choices(["abc", "ab\xe9", "a\u20ac\U0001f600"][oddness], k=4))
    arr = np.arange(4).astype(rng.choice(["f8", "i8", "f4", "i1"][: 2 + oddness]))
    arr = array.array("d", arr) if call.k > 19 else arr
    o.m = (np.arange(9).reshape(3, 3) - 2).astype(rng.choice(["f8", "i8", "f4"][: 1 + oddness]))
    o.long = np.arange(rng.choice([20, 24, 200][: 1 + oddness])).astype(o.m.dtype)
    o.v, o.rng = shared(o.m[0], o.m[1].copy), np.random.default_rng(call.seed)
    namespace["total"] = namespace["Point"].made = 0
    return a, shared(a, numbers), grid, items, o, table, {8, 0, "a"}, queue, text, arr, [], call.n


def _check(program: Program) -> object:
    """A few compiles are enough: exits that teach nothing are as much of a test."""
    namespace, manner = {"__name__": "fuzzed"}, program.calls[0].k
    exec(compile(_PRELUDE + program.source, "<fuzzed>", "exec"), namespace)
    makers = [functools.partial(_arguments, namespace, call) for call in program.calls]
    check = functools.partial(harness.check_exits, most=24) if manner % 2 else harness.check
    check = check_regions if manner % 4 == 2 else check
    optimise = llvm._optimise if manner % 8 == 0 else lambda *_: None
    with mock.patch.multiple(llvm, _optimise=optimise, _machine_options=oracle._unoptimised):
        return check(namespace["f"], *makers, compiles=1 + manner % 3)


def judge(program: Program) -> Verdict:
    """Half of the programs are forced to exit, and a quarter are compiled loop by loop."""
    with mock.patch.object(logging.getLogger("tracejit"), "error") as logged:
        try:
            verdict = Verdict(compiled=bool(_check(program)))
        except harness.Declined as refusal:
            verdict = Verdict(reasons=(str(refusal),))
        except AssertionError as error:
            return Verdict("leak" if "leaks" in str(error) else "differs", str(error), True)
    if not logged.called:
        return verdict
    error = logged.call_args.kwargs["exc_info"]
    place = traceback.extract_tb(error.__traceback__)[-1]
    return Verdict(f"fault in {place.name}", "".join(traceback.format_exception(error)[-6:]))
