"""`itertools`, `yield from`, and generators that clean up."""

import itertools

from objects.cases import Cases

case = Cases()


def _logged(items, log):
    for item in items:
        log.append(item)
        yield item + 0


@case(
    lambda: ([*range(9)], 2, 7, 2, []),
    lambda: ([*range(9)], 5, 3, 1, []),
    lambda: ([1, 2], 0, 0, 1, []),
    lambda: ([1, 2], -1, 3, 1, []),
    lambda: ([1, None], 0, 3, 1, []),
    is_native=True,
)
def slices_draw_no_more_than_they_need(items, start, stop, step, log):
    source = _logged(items, log)
    return list(itertools.islice(source, start, stop, step)), next(source, -1)


@case(lambda: ([[1, 2], [], [3]], (4, 5)), is_native=True)
@case(lambda: ([[1], 2], ()))
def chains_and_running_totals(rows, more):
    found = list(itertools.accumulate(itertools.chain.from_iterable(rows)))
    return found, list(itertools.accumulate(itertools.chain(found, more), max, initial=2))


@case(lambda: ([1, 2, 7, 1, 0],), lambda: ([],), is_native=True)
def filters(items):
    head = itertools.takewhile(lambda x: x < 5, items)
    tail = itertools.dropwhile(lambda x: x < 5, items)
    found = list(itertools.zip_longest(head, itertools.filterfalse(None, tail), fillvalue=9))
    pairs = zip(itertools.compress(items, items), itertools.repeat(3, 2), strict=False)
    return found, sum(itertools.starmap(lambda a, b: a * b, pairs))


@case(lambda: ([1, 3, 2, 4, 6, 5], []), is_native=True)
@case(lambda: ([], []), lambda: ([2, "a"], []))
def groups(items, log):
    found = []
    for is_odd, group in itertools.groupby(_logged(items, log), key=lambda x: x % 2):
        found.append(sum(group) if is_odd else next(group))  # noqa: B031
    return found


@case(lambda: ("aabccc",))
def groups_that_outlive_their_turn(text):
    return [(key, list(group)) for key, group in list(itertools.groupby(text))]


@case(lambda: ([1, 4, 9, 16], []), lambda: ([], []), is_native=True)
def two_branches(items, log):
    first, second = itertools.tee(_logged(items, log))
    next(second, None)
    return [b - a for a, b in zip(first, second, strict=False)]


@case(lambda: ([1, 2, 3],))
def a_branch_that_escapes_is_real(items):
    first, second = itertools.tee(items)
    return sum(first), type(second).__name__, repr(second)[:12], list(second)


@case(lambda: ([1, 2, 2, 4],), lambda: ([1],), is_native=True)
def arrangements(items):
    return [100 * a + 10 * b + c for a, b, c in itertools.permutations(items, 3)]


@case(lambda: ([1, 2, 3],), lambda: ([],))
def transposing_a_generator(items):
    whole, halves = zip(*((x, x / 2) for x in items), strict=True)
    return whole[-1] + max(halves)


def _both(items, log):
    yield from range(2)
    if items:
        yield from _logged(items, log)
    yield -1


@case(lambda: ([5, 6], []), lambda: ([], []), lambda: ([None], []), is_native=True, is_quick=True)
def delegation(items, log):
    return list(_both(items, log))


def _guarded(items, log):
    try:
        yield from items
    except KeyError:
        log.append("caught")
        yield 0
    finally:
        log.append("closed")


def _outer(items, log):
    yield from _guarded(items, log)


@case(lambda: ([1, 2], []), is_native=True)
@case(lambda: ([1, "a"], []))
def cleanup_at_the_end(items, log):
    total = 0
    for x in _outer(items, log):
        total += x
    return total


@case(lambda: ([1, 2, 3], []))
def cleanup_when_dropped(items, log):
    for _ in range(2):
        for x in _outer(items, log):
            if x == 2:
                break
        log.append("after")
    return next(_guarded(items, log))


@case(lambda: ([1, 2, None], []))
def an_error_is_thrown_through_a_delegation(items, log):
    source = _outer(items, log)
    try:
        for x in source:
            log.append(-x)
    except TypeError:
        return source.throw(KeyError), list(source)


class Countdown:
    def __init__(self, left):
        self.left = left

    def __iter__(self):
        return self

    def __next__(self):
        if self.left == 0:
            raise StopIteration
        self.left -= 1
        return self.left


class Shelf:
    def __init__(self, items):
        self.items = items

    def __iter__(self):
        return iter(self.items)


@case(lambda: (Shelf([3, 0, 2]),), lambda: (Shelf([1, None]),), is_native=True)
def iterators_of_the_users(shelf):
    total = 0
    for count in shelf:
        for x in Countdown(count):
            total += x
    return total, next(Countdown(total))


class Rewinding(Countdown):
    def __iter__(self):
        self.left = 3
        return self


class OnlyNext:
    __init__, __next__ = Countdown.__init__, Countdown.__next__


class Opening:
    def __iter__(self):
        return OnlyNext(2)


@case(lambda: (Rewinding(0),), lambda: (Opening(),))
def builtins_call_iter_once(items):
    found = [pair for pair in zip(range(9), items, strict=False)]  # noqa: C416
    return found, list(itertools.islice(enumerate(items), 9))


@case(lambda: ((),))
def no_sources(columns):
    rows = list(itertools.islice(zip(*columns, strict=True), 3))
    return rows, list(itertools.product(*columns, repeat=2))


@case(lambda: ([1],))
def many_pools(items):
    return list(itertools.product(items, items, items, repeat=3))


@case(lambda: ([1, 2],))
def iterators_have_their_own_classes(items):
    found = (
        isinstance(enumerate(items), enumerate),
        type(reversed(items)),
        map(abs, items).__class__,
    )
    return found, enumerate(items).count


test_as_in_python, test_with_exits = case.tests()
