"""Methods of lists, dicts and strings, enums, `functools`, `operator`, `import` and `match`."""

import dataclasses
import enum
import functools
import heapq
import math
import operator

import numpy as np
import pytest
from objects.cases import NO_JIT, Cases
from objects.harness import check

from tracejit.objects.native import wrapper_layout

case = Cases()


@case(lambda: ([3, 1, 3, 2], [3, 2]), lambda: ([1], [1, 1]), is_native=True)
def searching_and_copying_lists(items, sought):
    found = []
    for x in sought:
        found.append((items.index(x), items.count(x), [x] * 2 + list(items)))
        items.remove(x)
        del found[-1][2][0]
    return found


@case(lambda: ({1: [1], "a": 2.5, (1, 2): 3}, [1, "a", (1, 2)]), lambda: ({}, [1]), is_native=True)
def taking_from_dicts(table, keys):
    found = []
    for key in keys:
        found.append(table.pop(key))
        table[key] = table.pop(key, None)
        del table[key]
    return found


def _mixed_entries():
    times = [0, 2.0, np.float64(2), np.int64(1), 2, np.float64(0.5)] * 3
    return ([(t, (np.int64(k % 4) if k % 3 else k % 4, k)) for k, t in enumerate(times)],)


@case(_mixed_entries, is_native=True)
def a_heap_of_pythons_and_numpys_numbers(entries):
    heap = []
    for entry in entries:
        heapq.heappush(heap, entry)
    return [heapq.heappop(heap) for _ in entries]


@case(lambda: ([5, 3, 9, 1, 3, 0, 7],), is_native=True)
@case(lambda: ([],), lambda: ([1, "a", 2],))
def arranging_a_heap(items):
    heapq.heapify(items)
    return [heapq.heappushpop(items, x) for x in (4, -1)]


@case(
    lambda: ([4, 7, 1, 3, 9, 6], False),
    lambda: ([4, 7, 1, 3, 9, 6], True),
    lambda: ([*range(40)], True),
    lambda: ([4, 99, 1], False),
)
def sorting_by_a_key(items, reverse):
    sizes = []

    def key(x):
        sizes.append(len(items))
        if x == 99:
            items.append(0)
        return x % 3

    items.sort(key=key, reverse=reverse)
    return sizes


@case(
    lambda: ([(2, "b", 0), (1, "b", 1), (2, "a", 2), (1, "b", 3)],),
    lambda: ([(2, "b", 0), (2, None, 1)],),
)
def sorting_by_several_keys(rows):
    return sorted(rows, key=lambda row: (-row[0], row[1]), reverse=True)


def _waves(count):
    return [math.sin(k) * 10 ** (k % 5) for k in range(count)]


@case(lambda: ([_waves(count)[1:] for count in (2, 8, 9, 30, 129)],), is_native=True)
def numpy_on_lists_of_floats(rows):
    return [(np.max(x), np.argmin(x), np.sum(x), np.mean(x)) for x in rows]


@case(lambda: ([[3, 9, 9, -2], [0]],), is_native=True)
def numpy_on_lists_of_ints(rows):
    return [(np.min(x), np.argmax(x), np.sum(x), np.mean(x)) for x in rows]


@case(lambda: ([(12, -18), (0, 0), (2**62 - 1, 5), (49, 7)],), lambda: ([(-1, 1)],), is_native=True)
def divisors_and_roots(pairs):
    return [(math.gcd(a, b), math.isqrt(a)) for a, b in pairs]


@case(lambda: ("aZ 9_\x1c{@",), is_native=True)
@case(lambda: ("é²ß",))
def characters(text):
    return [(c.isalpha(), c.isdigit(), c.isspace(), c.upper(), c.lower()) for c in text]


@case(lambda: (bytearray(b"abc"), 1), is_native=True)
@case(lambda: (bytearray(b"abc"), 158))
def bytes_that_change(data, step):
    for k, byte in enumerate(data):
        data[k] = byte + step
    return data[-1]


@case(lambda: ([{"name": "a", "size": 1, "marks": [0.5]}],), is_native=True)
def dicts_as_records(rows):
    rows.append({"name": "b", "size": 2, "marks": [1.5]})
    for row in rows:
        row["size"] += len(row["name"])
        row["marks"].append(row["marks"][0] * row.get("size"))


@case(lambda: ([("a",), ("a", 1), ("a", 1, 2)],))
def tuples_that_nest_without_end(rows):
    nest = ()
    for row in rows:
        nest = (*nest, nest)[: len(row)] + row
    return nest, tuple(rows)


class Tally(dict):
    def __missing__(self, key):
        return -key


class Stack(list):
    def top(self):
        return self[-1]


@case(lambda: (Tally({1: 5}), Stack([1, 2, 1])), is_native=True)
def subclasses_of_containers(tally, stack):
    while stack:
        tally[stack.top()] += len(tally)
        stack[0] += 1
        stack.pop()


class Colour(enum.Enum):
    RED = 1
    BLUE = 2.5


@case(lambda: ([0, 1, 0],), is_native=True)
def members_of_an_enum(numbers):
    totals, names = {Colour.BLUE: 0}, []
    for number in numbers:
        colour = Colour.BLUE if number else Colour.RED
        totals[colour] = totals.get(colour, 0) + colour.value * (colour == Colour.RED)
        names.append(colour.name)
    return names, list(totals.values())


@dataclasses.dataclass
class Pair:
    left: object
    right: object


_SECOND = operator.itemgetter(1)


@case(lambda: ([(1, Pair(2, Pair(3, None)))],), is_native=True)
@case(lambda: ([(1, Pair(2, 3))],))
def getters(rows):
    both, parts = operator.itemgetter(1, 0), operator.attrgetter("left", "right.left")
    return [(both(row), parts(_SECOND(row))) for row in rows]


def _line(a, x, b=0, c=0):
    return a * x + b - c


@case(
    lambda: ([1, 2], functools.partial(_line, 2, b=1)),
    is_native=True,
)
@case(
    lambda: ([1], functools.partial(_line, 2, b=1)), lambda: ([1], functools.partial(_line, 2, c=1))
)
def partials(items, given):
    made = functools.partial(_line, 3, c=0.5)
    return [given(x) + made(x, b=2) for x in items]


def _paths(limit):
    @functools.lru_cache(maxsize=limit)
    def paths(i, j):
        return 1 if i == 0 or j == 0 else paths(i - 1, j) + paths(i, j - 1)

    return paths


@functools.cache
def _half(x):
    return x / 2


def caches(limit, items):
    _half.cache_clear()
    paths = _paths(limit)
    return paths(4, 3), [_half(x) for x in items], paths.cache_info(), _half.cache_info()


@case(lambda: ([2, 3, 2],), is_native=True)
def hits_of_a_cache(items):
    return [_half(x) for x in items]


@case(lambda: ([4.0, 9.0],), is_native=True)
def imports(items):
    found = []
    for x in items:
        import os.path
        from math import sqrt

        found.append((sqrt(x), os.sep))
    return found


@case(
    lambda: ([("add", 2), [1, 2, 3], Pair(0, 5), Pair(1, 5), {"k": 4}, {}, 7],),
)
@case(
    lambda: (["ab", None, 2.5],),
)
def patterns(subjects):
    found = []
    for subject in subjects:
        match subject:
            case ("add", x) | Pair(0, right=x) | {"k": x} | int(x):
                found.append(x)
            case [x, *_]:
                found.append(-x)
            case _:
                found.append(None)
    return found


@case(lambda: ([("add", 2), ("neg",), Pair(0, 5), Pair(1, 5)],), is_native=True)
def patterns_are_native(subjects):
    total = 0
    for subject in subjects:
        match subject:
            case ("add", x) | Pair(0, x):
                total += x
            case ("neg",):
                total = -total
    return total


test_as_in_python, test_with_exits = case.tests()


@NO_JIT
def test_the_layout_of_wrappers_is_known():
    assert wrapper_layout.is_as_expected()


@NO_JIT
@pytest.mark.slow
def test_caches_keep_their_keys_limits_and_figures():
    check(caches, lambda: (None, [1, 1.0, 1]), lambda: (2, [True]), lambda: (None, [[]]))


@NO_JIT
@pytest.mark.slow
@pytest.mark.parametrize("reduce", [np.max, np.sum])
def test_unusual_lists_are_left_to_numpy(reduce):
    def reduced(rows):
        return [reduce(x) for x in rows]

    rows = [0.0, -0.0], [-0.0], [math.nan, 1.0], [1e308, 1e308], _waves(200)
    check(reduced, lambda: ([list(x) for x in rows],), lambda: ([[1.0], []],))


@NO_JIT
@pytest.mark.slow
def test_sorting_by_keys_that_have_no_order():
    makers = lambda: ([2.0, math.nan, 1.0, 0.0], False), lambda: ([4, None, 1], False)
    check(sorting_by_a_key, *makers)
