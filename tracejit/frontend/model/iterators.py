"""Iterators and sequences as symbolic values, and how each is rebuilt for CPython."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from tracejit.frontend.model import polyfills
from tracejit.frontend.model.products import RestOfProduct
from tracejit.frontend.model.symbolic import Compound, Fields, Partial, Sym
from tracejit.ir.originals import np
from tracejit.ir.poly import Index


class _Opener(functools.partial):  # type: ignore[type-arg]
    """Gives a real iterator that starts at a position."""


def _open(sequence: Any, position: int) -> Iterator[Any]:
    if isinstance(sequence, _Opener):
        return sequence(position)  # type: ignore[no-any-return]
    iterator = iter(sequence)
    if hasattr(iterator, "__setstate__") and not isinstance(iterator, itertools.product):
        iterator.__setstate__(position)
    else:
        next(itertools.islice(iterator, position, position), None)
    return iterator  # type: ignore[no-any-return]


@dataclass(frozen=True, eq=False)
class Cursor(Compound):
    """The state of an iterator: a sequence, and the position of its next item."""

    sequence: Sym
    position: Index
    real = staticmethod(_open)


@dataclass(frozen=True, eq=False)
class Stepped(Compound):
    """The state of an `np.nditer` that `iternext` advances. A `for` loop cannot use it."""

    sequence: Sym
    #: The position of its current item, or the length once it has finished.
    position: Index

    @staticmethod
    def real(*fields: Any) -> Any:
        iterator, position = fields[0](0), fields[1]
        iterator.iterindex = min(position, iterator.itersize - 1)
        if position >= iterator.itersize:
            iterator.iternext()
        return iterator


@dataclass(frozen=True, eq=False)
class Suspended(Compound):
    """A generator that has not started."""

    function: Sym
    args: tuple[Sym, ...]
    keywords: Fields

    @staticmethod
    def real(*fields: Any) -> Any:
        function = filter if fields[0] is polyfills.filtered else fields[0]
        return function(*fields[1], **fields[2])


@dataclass(frozen=True, eq=False)
class Range(Compound):
    start: Index
    stop: Index
    step: Index
    cls = range

    @staticmethod
    def real(*fields: Any) -> Any:
        start, stop, step = fields
        # This may run ahead of the check that the step is not zero, which then raises.
        return range(start, stop, step or 1)


@dataclass(frozen=True, eq=False)
class Enumerated(Compound):
    sequence: Sym
    start: Index

    @staticmethod
    def real(*fields: Any) -> Any:
        return _Opener(lambda at: enumerate(_open(fields[0], at), fields[1] + at))


@dataclass(frozen=True, eq=False)
class Zipped(Compound):
    sequences: tuple[Sym, ...]
    #: Applied to each set of items, if given, as `map` does.
    function: Sym = None
    strict: bool = False

    @staticmethod
    def real(*fields: Any) -> Any:
        if isinstance(fields[1], _Opener):  # A `Visitor` stands for the whole iterator.
            return fields[1]

        def combined(position: int) -> Iterator[Any]:
            parts = [_open(part, position) for part in fields[0]]
            return zip(*parts, strict=fields[2]) if fields[1] is None else map(fields[1], *parts)

        return _Opener(combined)


class ElementOf(Partial):
    """The function of a `Zipped` that reads an array at an index, and does nothing else."""


@dataclass(frozen=True, eq=False)
class Visitor(ElementOf):
    """Gives the item of an `np.nditer` at an index, and holds what would make the real one."""

    operands: tuple[Sym, ...]
    options: Fields
    #: The operands' axes, in the order of the index.
    axes: tuple[int, ...]

    @staticmethod
    def real(*fields: Any) -> Any:
        return _Opener(lambda position: _open(np.nditer(fields[3], **fields[4]), position))


@dataclass(frozen=True, eq=False)
class Reversed(Compound):
    sequence: Sym
    #: Its length when the iterator was made, from which positions count back.
    size: Index

    @staticmethod
    def real(*fields: Any) -> Any:
        return _Opener(functools.partial(_open_reversed, *fields))


def _open_reversed(sequence: Any, size: int, position: int) -> Iterator[Any]:
    if type(sequence) in (range, np.ndarray):
        rest: Iterable[Any] = sequence[::-1][position:]
        return iter(rest)
    if type(sequence) is not list:
        return itertools.islice(reversed(sequence), position, None)
    skipped = len(sequence) - (size - position)
    return itertools.islice(reversed(sequence), skipped, None) if skipped >= 0 else iter(())


@dataclass(frozen=True, eq=False)
class Product(Compound):
    sequences: tuple[Sym, ...]

    @staticmethod
    def real(*fields: Any) -> Any:
        return _Opener(functools.partial(_open_product, fields[0]))


def _open_product(sequences: Any, position: int) -> Iterator[Any]:
    factors = [tuple(_open(part, 0)) for part in sequences]
    if not position or not all(factors):
        return itertools.product(*factors)
    return RestOfProduct(factors, position)


@dataclass(frozen=True, eq=False)
class Entries(Compound):
    """A view of a dict whose keys are known. Each value is read when it is reached."""

    source: Sym
    name: str
    keys: tuple[Any, ...]

    @staticmethod
    def real(*fields: Any) -> Any:
        source, name, keys = fields
        if len(source) != len(keys):
            return _Opener(lambda _: _resized())
        return getattr(source, name)()


def _resized() -> Iterator[Any]:
    """An iterator over a dict that has changed size, which raises what Python raises."""
    scratch: dict[None, None] = {}
    iterator = iter(scratch)
    scratch[None] = None
    return iterator
