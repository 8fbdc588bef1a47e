"""The builtin iterators and those of `itertools`.

The real one serves where a stepper does not accept the arguments, or would have to be allocated.
"""

from __future__ import annotations

import itertools
from typing import Any

from tracejit.objects.composites.registry import DONE, Stepper, Underway, composite

#: The class of an argument, or None if that is not known.
Class = type | None


@composite(enumerate)
class Enumerate(Stepper):
    __slots__ = ("count", "items")

    @staticmethod
    def accepts(items: Class, /, start: Class = int) -> bool:
        return start is int

    def __init__(self, items: Any, /, start: int = 0) -> None:
        self.items, self.count = Underway(iter(items)), start

    def step(self) -> Any:
        for item in self.items:
            self.count += 1
            return self.count - 1, item
        return DONE


def iterators_of(sources: Any) -> Any:
    return (Underway(iter(sources[0])), *iterators_of(sources[1:])) if sources else ()


@composite(zip)
class Zip(Stepper):
    __slots__ = ("is_strict", "sources")

    @staticmethod
    def accepts(*sources: Class, strict: Class = bool) -> bool:
        return len(sources) > 0

    def __init__(self, *sources: Any, strict: Any = False) -> None:
        self.is_strict, self.sources = bool(strict), iterators_of(sources)

    def step(self) -> Any:
        return Row(self, ()).step()


class Row(Stepper):
    """One step of a `zip`, from the items that it has drawn so far."""

    __slots__ = ("found", "whole")

    def __init__(self, whole: Zip, found: tuple[Any, ...]) -> None:
        self.whole, self.found = whole, found

    def step(self) -> Any:
        sources, count = self.whole.sources, len(self.found)
        if count == len(sources):
            return self.found
        for item in sources[count]:
            for row in Row(self.whole, (*self.found, item)):
                return row
            return DONE
        if self.whole.is_strict:
            _require_ends(sources, count)
        return DONE


def _mismatch(position: int, how: str) -> str:
    others = "argument 1" if position == 1 else f"arguments 1-{position}"
    return f"zip() argument {position + 1} is {how} than {others}"


def _require_ends(sources: Any, ended: int, position: int = 1) -> None:
    if ended:
        raise ValueError(_mismatch(ended, "shorter"))
    if position < len(sources):
        for _ in sources[position]:
            raise ValueError(_mismatch(position, "longer"))
        _require_ends(sources, 0, position + 1)


@composite(reversed)
class Reversed(Stepper):
    __slots__ = ("items", "position")

    @staticmethod
    def accepts(items: Class, /) -> bool:
        return items in (list, tuple, str)

    def __init__(self, items: Any, /) -> None:
        self.items, self.position = items, len(items) - 1

    def step(self) -> Any:
        if not 0 <= self.position < len(self.items):
            self.position = -1
            return DONE
        self.position -= 1
        return self.items[self.position + 1]


@composite(map)
class Map(Stepper):
    __slots__ = ("function", "rows")

    @staticmethod
    def accepts(function: Class, /, *sources: Class) -> bool:
        return len(sources) > 0

    def __init__(self, function: Any, /, *sources: Any) -> None:
        self.function, self.rows = function, Zip(*sources)

    def step(self) -> Any:
        for row in self.rows:
            return self.function(*row)
        return DONE


@composite(filter)
class Filter(Stepper):
    __slots__ = ("items", "test")

    def __init__(self, test: Any, items: Any, /) -> None:
        self.test, self.items = test, Underway(iter(items))

    def step(self) -> Any:
        for item in self.items:
            if item if self.test is None else self.test(item):
                return item
        return DONE


@composite(itertools.count)
class Count(Stepper):
    __slots__ = ("stride", "value")

    @staticmethod
    def accepts(start: Class = int, step: Class = int) -> bool:
        return start is int and step is int

    def __init__(self, start: int = 0, step: int = 1) -> None:
        self.value, self.stride = start, step

    def step(self) -> Any:
        value = self.value
        self.value = value + self.stride
        return value


@composite(itertools.pairwise)
class Pairwise(Stepper):
    __slots__ = ("has_ended", "has_started", "items", "last")

    def __init__(self, items: Any, /) -> None:
        self.items, self.last = Underway(iter(items)), None
        self.has_started = self.has_ended = False

    def step(self) -> Any:
        if self.has_ended:
            return DONE
        self.has_ended = True  # An exception ends it too.
        for item in self.items:
            last, self.last = self.last, item
            if self.has_started:
                self.has_ended = False
                return last, item
            self.has_started = True
        return DONE


class _Loops(Stepper):
    """Nested loops over tuples, as a generator. None of the user's code runs once it is made."""

    __slots__ = ("rows",)
    rows: Any

    def step(self) -> Any:
        for row in self.rows:
            return row
        return DONE


def _pool(items: Any) -> Any:
    return items if type(items) is range else tuple(items)


def _pools(sources: Any) -> Any:
    return (_pool(sources[0]), *_pools(sources[1:])) if sources else ()


def _product(pools: Any, chosen: Any) -> Any:
    for item in pools[len(chosen)]:
        if len(chosen) + 1 == len(pools):
            yield (*chosen, item)
        else:
            yield from _product(pools, (*chosen, item))


@composite(itertools.product)
class Product(_Loops):
    __slots__ = ()
    counts = ("repeat",)

    @staticmethod
    def accepts(*sources: Class, repeat: Class = None) -> bool:
        """Each pool becomes a nested loop, so their number has to be small."""
        return 0 < len(sources) <= (4 if repeat is None else 2)

    def __init__(self, *sources: Any, repeat: int = 1) -> None:
        self.rows = _product(_pools(sources) * repeat, ())


def _combinations(pool: Any, start: int, left: int, chosen: Any) -> Any:
    for position in range(start, len(pool) - left + 1):
        if left == 1:
            yield (*chosen, pool[position])
        else:
            yield from _combinations(pool, position + 1, left - 1, (*chosen, pool[position]))


@composite(itertools.combinations)
class Combinations(_Loops):
    __slots__ = ()
    counts = ("r",)

    def __init__(self, iterable: Any, r: int) -> None:
        self.rows = _combinations(_pool(iterable), 0, r, ())


def _permutations(pool: Any, left: int, taken: Any, chosen: Any) -> Any:
    for position in range(len(pool)):
        if _is_among(position, taken):
            continue
        if left == 1:
            yield (*chosen, pool[position])
        else:
            yield from _permutations(pool, left - 1, (*taken, position), (*chosen, pool[position]))


def _is_among(position: int, taken: Any) -> bool:
    return (position == taken[0]) | _is_among(position, taken[1:]) if taken else False


@composite(itertools.permutations)
class Permutations(_Loops):
    __slots__ = ()
    counts = ("r",)

    def __init__(self, iterable: Any, r: int) -> None:
        self.rows = _permutations(_pool(iterable), r, (), ())
