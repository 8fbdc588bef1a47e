"""Generators, iterators, recursion, handlers, and ints that outgrow a word."""

import contextlib
import itertools

from objects.cases import Cases

case = Cases()


def _evens(items, log):
    for item in items:
        log.append(item)
        if item % 2 == 0:
            yield item
            yield item / 4


@case(lambda: ([2, 3, 400, 6], []), lambda: ([2, None], []), is_quick=True)
def generators(items, log):
    total = 0
    for x in _evens(items, log):
        for y in (x * k for k in range(2)):
            total += y
    return total


@case(lambda: ([2, 4, 5, 6, 8], []), lambda: ([1], []))
def generator_is_resumed_later(items, log):
    source = _evens(items, log)
    first = next(source)
    for x in source:
        if x > 3:
            break
    return first, list(source), next(source, "ended")


def _walk(tree):
    if tree is not None:
        yield from _walk(tree[0])
        yield tree[1]
        yield from _walk(tree[2])


def _chained(a, b):
    yield from a
    yield from (x + 1 for x in b)


@case(lambda: ([[None, 1, None], 2, [None, 3.5, None]],), lambda: ([None, 1, []],))
def delegation(tree):
    return [x * 2 for x in _chained([7], _walk(tree))]


def _stops(items):
    for _ in range(3):
        yield next(items)


@case(lambda: ([1, 2, 3],), lambda: ([1],))
def stop_iteration_in_a_generator(items):
    return sum(_stops(iter(items)))


@contextlib.contextmanager
def _noted(log):
    log.append("in")
    try:
        yield len(log)
    finally:
        log.append("out")


@case(lambda: ([1, 2], []), lambda: ([1, 0], []))
def context_managers(items, log):
    for item in items:
        with _noted(log) as depth:
            log.append(depth // item)


@case(lambda: ([1, 2, 3], "abc"), lambda: ([1, 2], "abc"), is_quick=True)
def iterators(a, b):
    found = []
    for k, (x, y) in enumerate(zip(reversed(a), b, strict=True), 1):
        found.append((k, x, y))
    return found, list(map(max, a, filter(None, [0, 2, 2])))


@case(lambda: ([1, 2, 3],), lambda: ([],))
def combinatorics(a):
    found = [x * y for x, y in itertools.product(a, range(2))]
    found += [pair for pair in itertools.combinations(a, 2) if pair]
    for k, (x, y) in zip(itertools.count(5), itertools.pairwise(a)):
        found.append(k * x - y)
    return found


@case(lambda: ({1: 2, 3: 0}, [1, 2, 3, 1]), lambda: ({}, [[]]))
def handlers(table, keys):
    found = []
    for key in keys:
        try:
            found.append(10 // table[key])
        except KeyError:
            table[key] = 5
        except ZeroDivisionError as error:
            found.append(str(error))
        finally:
            found.append(None)
    return found


def _fibonacci(n, memo):
    if n not in memo:
        memo[n] = n if n < 2 else _fibonacci(n - 1, memo) + _fibonacci(n - 2, memo)
    return memo[n]


@case(lambda: (8, {}), lambda: (100, {}), lambda: (5, {2: 0.5}), lambda: (5, {2: None}))
def memoised(n, memo):
    return _fibonacci(n, memo)


@case(lambda: ([5, 3, 8, 1.5, 9, 2], 0, 5), lambda: ([5, 3, "8", 1], 0, 3), is_quick=True)
def quicksort(a, low, high):
    if low < high:
        i = low
        for j in range(low, high):
            if a[j] < a[high]:
                a[i], a[j] = a[j], a[i]
                i += 1
        a[i], a[high] = a[high], a[i]
        quicksort(a, low, i - 1)
        quicksort(a, i + 1, high)


def _depth(n):
    return 0 if n == 0 else 1 + _depth(n - 1)


@case(lambda: (5,), lambda: (700,), lambda: (-1,))
def deep_recursion(n):
    return _depth(n)


@case(lambda: (12345, 2**61 - 1, 5), lambda: (-(2**63), -7, 3), lambda: (1, 0, 1), is_quick=True)
def wide_ints(x, p, n):
    h = 14695981039346656037
    for k in range(n):
        x = (x * 6364136223846793005 + 1442695040888963407) % p
        h = ((h ^ k) * 1099511628211) & 0xFFFFFFFFFFFFFFFF
        h ^= h >> 33
    return x, h, pow(x, 65537, p)


@case(lambda: (10,), lambda: (70,))
def ints_that_keep_growing(n):
    product, bits = 1, 1
    for k in range(1, n):
        product, bits = product * -k, bits << 1 | 1
    return product, bits, product // bits


@case(lambda: (3,), lambda: (0,), is_native=True)
def several_variables_turn_into_floats(n):
    x, y = 0, 10
    for _ in range(n):
        x, y = x + 0.5, y - 0.25
    return x * 2, y * 2


def _closing(log):
    try:
        yield 1
        yield 2
    finally:
        log.append("closed")


@case(lambda: ([], 0), lambda: ([], 1), lambda: ([], None))
def generator_is_closed_with_its_frame(log, n):
    source = _closing(log)
    log.append(next(source) + n)
    return 1 // n


test_as_in_python, test_with_exits = case.tests()
