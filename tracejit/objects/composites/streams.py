"""The iterators of `itertools` that transform a stream, each step for step as in CPython."""

from __future__ import annotations

import collections
import itertools
import sys
from typing import Any

from tracejit.objects.composites.iterators import Class, Zip, iterators_of
from tracejit.objects.composites.protocols import is_same
from tracejit.objects.composites.registry import (
    DONE,
    Stepper,
    Underway,
    builtin,
    class_method,
    composite,
    error_of,
    is_native,
    is_virtual,
)

_LARGEST = sys.maxsize


def _is_bound(value: Any) -> bool:
    return value is None or 0 <= value <= _LARGEST


@composite(itertools.islice)
class Slice(Stepper):
    __slots__ = ("count", "items", "stop", "stride", "wanted")

    @staticmethod
    def accepts(items: Class, /, *bounds: Class) -> bool:
        return 1 <= len(bounds) <= 3 and all(x in (int, type(None)) for x in bounds)

    def __init__(self, items: Any, /, *bounds: Any) -> None:
        start, stop = (None, bounds[0]) if len(bounds) == 1 else bounds[:2]
        stride = bounds[2] if len(bounds) == 3 else None
        if not (_is_bound(start) and _is_bound(stop) and _is_bound(stride)) or stride == 0:
            raise error_of(itertools.islice, (), *bounds)
        self.items: Any = Underway(iter(items))
        self.count, self.stop = 0, stop
        self.wanted = 0 if start is None else start
        self.stride = 1 if stride is None else stride

    def step(self) -> Any:
        if self.items is None:
            return DONE
        try:
            while self.count < self.wanted or self.stop is None or self.count < self.stop:
                for item in self.items:  # noqa: B007
                    break
                else:
                    break
                self.count += 1
                if self.count > self.wanted:
                    self.wanted += self.stride
                    if self.stop is not None:
                        self.wanted = min(self.wanted, self.stop)
                    return item
        except BaseException:
            self.items = None
            raise
        self.items = None
        return DONE


def _links(sources: Any, active: list[Any]) -> Any:
    for source in sources:
        active[0] = Underway(iter(source))
        for item in active[0]:  # noqa: UP028 A chain never closes a link.
            yield item
        active[0] = None


@composite(class_method(itertools.chain, "from_iterable"))
class Flattened(Stepper):
    __slots__ = ("active", "items", "sources")

    def __init__(self, sources: Any, /) -> None:
        self.sources, self.active = Underway(iter(sources)), [None]
        self.items = _links(self.sources, self.active)

    def step(self) -> Any:
        try:
            for item in self.items:
                return item
        except BaseException:  # Unlike a generator, a chain outlives an error in one of its links.
            if self.active[0] is not None:
                rest = itertools.chain(self.active, self.sources)
                self.items, self.active = itertools.chain.from_iterable(rest), [None]
            raise
        return DONE


@composite(itertools.chain)
class Chain(Flattened):
    __slots__ = ()

    @staticmethod
    def accepts(*sources: Class) -> bool:
        return all(x in (list, tuple, str) for x in sources)

    def __init__(self, *sources: Any) -> None:
        Flattened.__init__(self, sources)


@composite(itertools.accumulate)
class Accumulate(Stepper):
    __slots__ = ("function", "has_total", "is_due", "items", "total")

    def __init__(self, iterable: Any, func: Any = None, *, initial: Any = None) -> None:
        self.items, self.function, self.total = Underway(iter(iterable)), func, initial
        self.has_total = self.is_due = initial is not None

    def step(self) -> Any:
        if self.is_due:
            self.is_due = False
            return self.total
        for item in self.items:
            if not self.has_total:
                self.has_total = True
            elif self.function is None:
                item = self.total + item
            else:
                item = self.function(self.total, item)
            self.total = item
            return item
        return DONE


@composite(itertools.repeat)
class Repeat(Stepper):
    __slots__ = ("item", "left")

    @staticmethod
    def accepts(item: Class, /, *times: Class) -> bool:
        return times in ((), (int,))

    def __init__(self, item: Any, /, *times: int) -> None:
        if times and not -_LARGEST - 1 <= times[0] <= _LARGEST:
            raise error_of(itertools.repeat, item, *times)
        self.item, self.left = item, times[0] if times else None

    def step(self) -> Any:
        if self.left is not None:
            if self.left <= 0:
                return DONE
            self.left -= 1
        return self.item


@composite(itertools.takewhile)
class TakeWhile(Stepper):
    __slots__ = ("has_ended", "items", "test")

    def __init__(self, test: Any, items: Any, /) -> None:
        self.test, self.items, self.has_ended = test, Underway(iter(items)), False

    def step(self) -> Any:
        if not self.has_ended:
            for item in self.items:
                if self.test(item):
                    return item
                self.has_ended = True
                break
        return DONE


@composite(itertools.dropwhile)
class DropWhile(Stepper):
    __slots__ = ("has_started", "items", "test")

    def __init__(self, test: Any, items: Any, /) -> None:
        self.test, self.items, self.has_started = test, Underway(iter(items)), False

    def step(self) -> Any:
        for item in self.items:
            if self.has_started or not self.test(item):
                self.has_started = True
                return item
        return DONE


@composite(itertools.filterfalse)
class FilterFalse(Stepper):
    __slots__ = ("items", "test")

    def __init__(self, test: Any, items: Any, /) -> None:
        self.test, self.items = test, Underway(iter(items))

    def step(self) -> Any:
        for item in self.items:
            if not (item if self.test is None else self.test(item)):
                return item
        return DONE


@composite(itertools.compress)
class Compress(Stepper):
    __slots__ = ("pairs",)

    def __init__(self, data: Any, selectors: Any) -> None:
        self.pairs = Zip(data, selectors)

    def step(self) -> Any:
        for item, is_chosen in self.pairs:
            if is_chosen:
                return item
        return DONE


@composite(itertools.starmap)
class StarMap(Stepper):
    __slots__ = ("function", "rows")

    def __init__(self, function: Any, rows: Any, /) -> None:
        self.function, self.rows = function, Underway(iter(rows))

    def step(self) -> Any:
        for row in self.rows:
            args = tuple(row)
            return self.function(*args)
        return DONE


@composite(itertools.zip_longest)
class ZipLongest(Stepper):
    """Of two sources, which is the usual number."""

    __slots__ = ("active", "filler", "has_left", "has_right", "left", "right")

    def __init__(self, left: Any, right: Any, /, *, fillvalue: Any = None) -> None:
        self.left, self.right = iterators_of((left, right))
        self.filler, self.has_left, self.has_right, self.active = fillvalue, True, True, 2

    def step(self) -> Any:
        active, self.active = self.active, 0  # An exception ends it.
        left = right = self.filler
        if active and self.has_left:
            for left in self.left:  # noqa: B007
                break
            else:
                active, self.has_left = active - 1, False
        if active and self.has_right:
            for right in self.right:  # noqa: B007
                break
            else:
                active, self.has_right = active - 1, False
        self.active = active
        if active:
            return left, right
        return DONE


@composite(itertools.groupby)
class GroupBy(Stepper):
    """`item` and `key` count if `has_item`. Only the group whose number is `current` has items."""

    __slots__ = ("current", "function", "has_item", "has_target", "item", "items", "key", "target")

    def __init__(self, iterable: Any, key: Any = None) -> None:
        self.items, self.function, self.current = Underway(iter(iterable)), key, 0
        self.has_item = self.has_target = False
        self.item = self.key = self.target = None

    def draw(self) -> bool:
        for item in self.items:
            self.key = item if self.function is None else self.function(item)
            self.item, self.has_item = item, True
            return True
        return False

    def step(self) -> Any:
        self.current += 1
        while not self.has_item or (self.has_target and is_same(self.target, self.key)):
            if not self.draw():
                return DONE
        self.target, self.has_target = self.key, True
        return self.key, Group(self)


class Group(Stepper):
    __slots__ = ("key", "number", "whole")

    def __init__(self, whole: GroupBy) -> None:
        self.whole, self.key, self.number = whole, whole.key, whole.current

    def step(self) -> Any:
        whole = self.whole
        if whole.current != self.number or not (whole.has_item or whole.draw()):
            return DONE
        if not is_same(self.key, whole.key):
            return DONE
        whole.has_item = False
        return whole.item


def _fork(items: Any) -> None:
    """The compiler makes a `Fork` in its place, unless a branch of that has to be allocated."""


@composite(_fork)
class Fork(Stepper):
    """What two branches share: the items that only the one on side `ahead` has had."""

    __slots__ = ("ahead", "is_running", "items", "waiting")

    def __init__(self, items: Any, /) -> None:
        self.items, self.waiting = Underway(iter(items)), collections.deque()  # type: ignore[var-annotated]
        self.ahead, self.is_running = 0, False


class Branch(Stepper):
    __slots__ = ("fork", "side")

    def __init__(self, fork: Any, side: int) -> None:
        self.fork, self.side = fork, side

    def step(self) -> Any:
        fork = self.fork
        if fork.waiting and fork.ahead != self.side:
            return fork.waiting.popleft()
        if fork.is_running:
            raise RuntimeError("cannot re-enter the tee iterator")
        fork.is_running = True
        try:
            for item in fork.items:
                fork.waiting.append(item)
                fork.ahead = self.side
                return item
        finally:
            fork.is_running = False
        return DONE


@composite(itertools.tee)
def tee(items: Any, count: Any = 2, /) -> Any:
    if type(count) is int and count == 2 and is_native(items):
        fork = _fork(items)  # type: ignore[func-returns-value]
        if is_virtual(fork):
            return Branch(fork, 0), Branch(fork, 1)
    return builtin(itertools.tee, items, count)
