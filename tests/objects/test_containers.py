"""Lists, dicts, sets, deques, heaps and strings."""

import array
import bisect
import collections
import heapq
import math

import numpy as np
from objects.cases import Cases

case = Cases()
_MISSING = (math.nan,)


def floats(n=6):
    return [k * 1.5 - 2 for k in range(n)]


def twice(value):
    return value, value


@case(
    lambda: (floats(), floats()),
    lambda: twice(floats()),
    lambda: (floats(), [1, 2.5, 3, 4, 5, 6]),
    lambda: (floats(), floats(3)),
    is_native=True,
    is_quick=True,
)
def stores(a, b):
    for i in range(1, len(a)):
        old = a[i]
        a[i] += b[i - 1] * 2
        b[i] = old
    return a[-1], b


@case(lambda: (3, 2), lambda: (0, 2))
def shared_rows(n, m):
    same, own = [[0] * n] * m, [[0.5] * n for _ in range(m)]
    for i in range(m):
        for j in range(n):
            same[i][j] += i + j
            own[i][j] += same[0][j]
    return same, own, same[0][0]


@case(lambda: ([[1.5], [2.5], [3.5], [4.5]],), lambda: ([[1]],), is_quick=True)
def item_outlives_its_place(rows):
    found = []
    for _ in range(3):
        first = rows[0]
        value = first[0]
        rows[0] = [value + 1]
        last = rows.pop()
        first[0] = last
        found.append((first, value))
    return found


@case(lambda: (list(range(300, 308)),), lambda: ([],))
def list_methods(a):
    out = []
    for k in range(4):
        a.insert(k - 2, a.pop(k) + 1000)
        a[k], a[-k] = a[-k], a[k]
        out.append((a[k:5], a[::-2], 301 in a, a.index(a[k]), a.count(302)))
        del a[0]
        a += [k]
    a.reverse()
    return out


@case(lambda: ([1, 2, 3],))
def list_changes_under_its_loop(a):
    for k, x in enumerate(a):
        if k < 4:
            a.append(x * 500)
        elif k == 4:
            a.pop()
    for x in reversed(a):
        del a[: x % 3]
    return a


@case(
    lambda: ([0.1] * 10 + [1e100, 1.0, -1e100],),
    lambda: ([1, 0.1, True, 2**62, 0.2, 2**62, 0.3],),
    lambda: ([math.nan, 1.0, -0.0],),
    lambda: ([],),
)
def folds(a):
    return sum(a), sum(x * 3 for x in a), min(a), max(a, key=abs), any(x < 0 for x in a), all(a)


@case(lambda: ([(2, "b"), (1, "z"), (2, "a"), (1, "c")],), lambda: ([(1, "a"), (None, "b")],))
def ties(pairs):
    least = min(pairs, key=lambda p: p[0])
    return least, sorted(pairs, key=lambda p: -p[0]), sorted(pairs, reverse=True)


@case(lambda: ([1.5, math.nan, float("nan")],))
def nan_is_found_by_identity(a):
    return [(x in a, x == x, [x] == [x], (x, 1) == (x, 1)) for x in a]


@case(
    lambda: ({}, [5, 700, 5, -1, -2, 700]),
    lambda: ({1.0: 3}, [1, True, 1.0, "a", (1, 2), (1.0, 2), 2**61 - 1, 0]),
    lambda: ({}, [1, []]),
    is_quick=True,
)
def counting(table, keys):
    for key in keys:
        table[key] = table.get(key, 0) + 1
    return [(key, count) for key, count in table.items() if count > 1]


@case(lambda: ({(0, 0): 1.5}, 4), lambda: ({}, 2))
def tuple_keys(table, n):
    for i in range(1, n):
        table[i, -i] = table[i - 1, 1 - i] * 2
        table.setdefault((i % 2, "x"), []).append(i)
        if (i - 2, 2 - i) in table:
            del table[i - 2, 2 - i]
    return table.pop((0, "x")), table.pop(9, None)


@case(lambda: ({1: 2, 3: 4}, 9), lambda: ({1: 2, 3: 4}, 1))
def dict_changes_under_its_loop(table, at):
    for key in table:
        table[key] += 1
        if key == at:
            table[key + 100] = 0


@case(lambda: (set(), [8, 0, 16, 3, 1000, 8, -1, 24, 7]), lambda: ({"a"}, [1.0, 1, (2, 3)]))
def set_order(members, items):
    for item in items:
        if item in members:
            members.remove(item)
        else:
            members.add(item)
    members.discard(3)
    return [x for x in members if x], {x for x in items if x}, set(items)


@case(lambda: (["the", "cat", "and", "the", "hat"],))
def library_tables(words):
    groups, counts = collections.defaultdict(list), collections.Counter()
    for word in words:
        groups[len(word), word[0]].append(word)
        counts[word[1:]] += 1
    return groups, counts, counts["none"], collections.Counter(x[0] for x in words)


@case(
    lambda: (collections.deque([(0, 1.5)]), 5),
    lambda: (collections.deque([(0, [1])], maxlen=2), 5),
    lambda: (collections.deque(), 1),
)
def queues(queue, n):
    while n:
        depth, value = queue.popleft()
        queue.append((depth + 1, value * 2))
        queue.appendleft((depth + 2, value))
        n -= 1
    return queue[0], queue[-1], queue.pop(), len(queue)


@case(
    lambda: ([(k * 7 % 4 * 0.5, k % 2) for k in range(7)],),
    lambda: ([(1.0, 1), (1.0, None), (0.5, 2)],),
    is_quick=True,
)
def heaps(items):
    heap = []
    for item in items:
        heapq.heappush(heap, item)
    heapq.heapreplace(heap, (1, 0))
    return [heapq.heappop(heap) for _ in range(4)], heap


@case(lambda: ([], [3, 1, 3.0, 2, 1.0]), lambda: ([1], ["a"]))
def bisection(ordered, items):
    places = []
    for item in items:
        bisect.insort(ordered, item)
        places.append(bisect.bisect_left(ordered, item))
    return places


@case(
    lambda: ("abcab", b"xyz"),
    lambda: ("a\xe9\u20ac\U0001f600a", b"\xff\0\x80"),
    lambda: ("abc", b""),
    is_quick=True,
)
def text(s, data):
    total, seen = 0, {}
    for i, c in enumerate(s):
        total += ord(c) * (c == s[-1 - i]) + (c < "b") + (c in "bc") + data[i % 3]
        seen[s[i : i + 2]] = c
    return total, seen


@case(
    lambda: (array.array("d", [1, 2, 3]), array.array("b", [1, 2, 3])),
    lambda: (array.array("f", [1, 2, 3]), array.array("b", [1, 100, 3])),
)
def typed_arrays(reals, small):
    for i in range(len(reals)):
        reals[i] = reals[i] / 3 + small[i]
        small[i] *= 2


@case(
    lambda: (np.arange(6.0).reshape(2, 3), [[0, 1], [1, -1]]),
    lambda: (np.full((2, 3), 100, np.int8), [[0, 1], [2, 0]]),
)
def arrays_among_lists(grid, places):
    found = []
    for i, j in places:
        grid[i, j] += grid[i][j - 1]
        found.append(grid[i, j] / (j - 1))
    return found, np.array(found), grid[0]


@case(lambda: ([(np.float64(1), 2), (np.float64(3), 1)],))
def tuples_compare_as_their_items_do(pairs):
    return [(pair < pairs[1], pair == pairs[1]) for pair in pairs]


@case(lambda: ([math.inf],))
def computed_nan_is_itself(a):
    found = []
    for x in a:
        y = z = x - x
        found.append((y is z, y == z))
    return found


@case(lambda: ([(0, 1), (np.float64(2.5), 0), (np.int64(2), 3), (2.0, 1)],), is_native=True)
def a_heap_of_several_kinds_of_number(items):
    heap = []
    for item in items:
        heapq.heappush(heap, item)
    return [heapq.heappop(heap) for _ in items]


def _same_number(x, depth):
    return _same_number(x, depth - 1) if depth else x


@case(lambda: ([1.0, math.inf], [0.5]))
def computed_nan_is_found_where_it_was_put(a, last):
    found = []
    for x in a:
        y = x - x
        one, other = [y], (y, 2)
        last[0] = y
        found.append((y in one, one == [y], y in last, other.count(y), last == one))
        found.append(_same_number(y, 3) in one)
        found.append([y if x < 2 else _MISSING[0]].count(_MISSING[0]))
    return found


def _nested(depth):
    found = ()
    for _ in range(depth):
        found = (found,)
    return found


@case(lambda: (40,), lambda: (100_000,))
def deep_tuples_are_compared_by_python(depth):
    one, other, equal = _nested(depth), _nested(depth), 0
    for _ in range(3):
        equal += one == other
    return equal


@case(lambda: ([-(2**62), 2**63, 0.1, 1e20, 1.0, -1e20],))
def sum_after_a_large_int(a):
    return sum(a)


@case(lambda: ([2.5, 1.5, 3], [0, 1, 2]), lambda: ([1, 2], [0, 5]))
def errors_in_a_loop_are_caught(a, places):
    found = []
    for k in places * 2:
        row = [a[0] + 0.5]
        try:
            row.append(a.pop(k) / k)
        except (IndexError, ZeroDivisionError):
            a.append(row[0])
        found.append(row)
    return found


@case(lambda: (collections.defaultdict(None, a=1), ["a", "b"]))
def defaultdict_with_no_factory(table, keys):
    return [table[key] for key in keys]


test_as_in_python, test_with_exits = case.tests()
