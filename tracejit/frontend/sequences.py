"""Iteration, as a length and an item for each position, so that loops can be counted."""

from __future__ import annotations

import functools
import itertools
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tracejit.frontend import containers, opaque
from tracejit.frontend.state import Tracer
from tracejit.frontend.symbolic import (
    Compound,
    Fields,
    Marker,
    Ref,
    Sym,
    class_of,
    compound,
    reachable,
)  # fmt: skip
from tracejit.ir.nodes import Op
from tracejit.ir.poly import Index, Poly
from tracejit.ir.values import INT, INT_MAX, Object, is_array, is_scalar
from tracejit.ops import facts, indexing, numbers
from tracejit.reasons import ProgramRaises

#: A list of numbers that is longer than this is not unrolled.
_SHORT_LIST = 16
MAX_UNROLLED = 256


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


@compound
class Cursor(Compound):
    sequence: Sym
    position: Index

    @staticmethod
    def real(*fields: Any) -> Any:
        return _open(*fields)


@compound
class Suspended(Compound):
    """A generator that has not started."""

    function: Sym
    args: tuple[Sym, ...]
    keywords: Fields

    @staticmethod
    def real(*fields: Any) -> Any:
        return fields[0](*fields[1], **fields[2])


@compound
class Range(Compound):
    start: Index
    stop: Index
    step: Index
    cls = range

    @staticmethod
    def real(*fields: Any) -> Any:
        return range(*fields)


@compound
class Enumerated(Compound):
    sequence: Sym
    start: Index

    @staticmethod
    def real(*fields: Any) -> Any:
        return _Opener(lambda at: enumerate(_open(fields[0], at), fields[1] + at))


@compound
class Zipped(Compound):
    sequences: tuple[Sym, ...]
    #: Applied to each set of items, if given, as `map` does.
    function: Sym = None

    @staticmethod
    def real(*fields: Any) -> Any:
        combine = zip if fields[1] is None else functools.partial(map, fields[1])
        return _Opener(lambda at: combine(*(_open(part, at) for part in fields[0])))


@compound
class Reversed(Compound):
    sequence: Sym

    @staticmethod
    def real(*fields: Any) -> Any:
        return _Opener(lambda at: itertools.islice(reversed(fields[0]), at, None))


@compound
class Product(Compound):
    sequences: tuple[Sym, ...]

    @staticmethod
    def real(*fields: Any) -> Any:
        return _Opener(lambda at: itertools.islice(itertools.product(*fields[0]), at, None))


def as_sequence(t: Tracer, value: Sym) -> Sym:
    """Something with a length and items that iterates as `value` does, or None."""
    cls = class_of(value)
    if type(value) is range:
        return Range(value.start, value.stop, value.step)
    if cls is range and type(value) is not Range:
        ends = (containers.attribute(t, value, name) for name in ("start", "stop", "step"))
        return Range(*ends)
    if isinstance(value, tuple | Range) or type(value) in (str, bytes, frozenset):
        return value if type(value) is Range else tuple(value)
    if is_array(value):
        if not value.type.ndim:
            raise ProgramRaises("a 0-d array is iterated")
        return value
    if type(value) is containers.DictView:
        return containers.view_items(t, value)
    if cls is dict:
        return containers.keys(t, value)
    if cls in (list, tuple):
        return value if type(value) is Ref or containers.is_readable(t, value) else None
    return _take(t, value) if cls is Iterator and type(value) is Ref else None


def _take(t: Tracer, iterator: Ref) -> Sym:
    cursor = t.heap[iterator]
    if cursor is Marker.TAKEN or cursor.position != 0 or is_held(t, iterator):
        raise t.realise(iterator)
    return cursor.sequence


def is_held(t: Tracer, iterator: Ref) -> bool:
    """Whether the user's code can still reach an iterator after this instruction."""
    held: list[Sym] = []
    for frame in t.frames:
        if not frame.trusted:
            live = frame.flow.live(frame.index)
            held += [*frame.stack, *(x for name, x in frame.locals.items() if name in live)]
    return any(value is iterator for value in reachable(held, t.heap))


def make_iterator(
    t: Tracer,
    function: Any,
    args: tuple[Sym, ...],
    sequence: Callable[[], Sym],
    kwargs: dict[str, Sym] | None = None,
) -> Sym:
    """The result of `function`, an iterator over `sequence()` unless that is None."""
    found = None if t.site in t.memory.real else sequence()
    if found is not None:
        return t.new(Iterator, Cursor(found, 0))
    known = (list, tuple, range, dict, np.ndarray, str, set, containers.DictView)
    if function is not map and all(
        class_of(arg) in (*known, Iterator) or type(arg) in known or is_scalar(arg) for arg in args
    ):
        operands = [opaque.real(t, arg) for arg in args]
        source = opaque.call_source(len(args) + len(kwargs or ()), kwargs or ())
        node = t.exiting(Op.PYTHON, [function, *operands, *(kwargs or {}).values()], source)
        node.attrs.update(effect=False, why="an iterator could not be made")
        result = node.define(Object(Iterator))
        if function is iter and class_of(args[0]) is list:
            t.stored[result] = containers.last_item(t, args[0])
        return result
    return opaque.unknown_operation(
        t, functools.partial(function, **kwargs) if kwargs else function, *args
    )


def iterate(t: Tracer, value: Sym) -> Sym:
    """`iter(value)`."""
    if type(value) is Ref and value.cls in (Iterator, types.GeneratorType):
        return value
    return make_iterator(t, iter, (value,), lambda: as_sequence(t, value))


def trips(t: Tracer, sequence: Sym) -> Index:
    """The length, or for an empty range possibly less."""
    if type(sequence) is Range:
        start, stop, step = sequence.start, sequence.stop, sequence.step
        if not facts.assumed(t, step - 1) and facts.assumed(t, -step - 1):
            start, stop, step = stop, start, -step
        facts.ensure(t, step - 1, "a range does not step forward")
        span = numbers.binary(t, np.subtract, stop, start)
        return numbers.floor_divide(t, numbers.binary(t, np.add, span, step - 1), step)
    if type(sequence) in (Enumerated, Reversed):
        return trips(t, sequence.sequence)
    if type(sequence) is Zipped:
        counts = [trips(t, part) for part in sequence.sequences] or [0]
        return functools.reduce(lambda a, b: facts.minimum(t, a, b, assume=True), counts)
    if type(sequence) is Product:
        counts = [length(t, part) for part in sequence.sequences]
        return functools.reduce(functools.partial(numbers.binary, t, np.multiply), counts, 1)
    if is_array(sequence):
        return t.settle(sequence.type.shape[0])  # type: ignore[no-any-return]
    return len(sequence) if isinstance(sequence, tuple) else containers.length(t, sequence)


def length(t: Tracer, sequence: Sym) -> Index:
    return facts.maximum(t, trips(t, sequence), 0, assume=True)


def item(t: Tracer, sequence: Sym, position: Index) -> Sym:
    """The item at a position that is known to be in range."""
    if type(sequence) is Range:
        return sequence.start + position * sequence.step
    if type(sequence) is Enumerated:
        return numbers.binary(t, np.add, sequence.start, position), item(
            t, sequence.sequence, position
        )
    if type(sequence) is Reversed:
        return item(t, sequence.sequence, trips(t, sequence) - 1 - position)
    if type(sequence) is Zipped:
        items = tuple(item(t, part, position) for part in sequence.sequences)
        return items if sequence.function is None else t.call(sequence.function, *items)
    if type(sequence) is Product:
        return _combination(t, sequence.sequences, position)
    if is_array(sequence):
        return indexing.row(t, sequence, position)
    return containers.getitem(t, sequence, position)


def _combination(t: Tracer, sequences: tuple[Sym, ...], position: Index) -> tuple[Sym, ...]:
    items = []
    for part in sequences[:0:-1]:
        size = length(t, part)
        outer = numbers.floor_divide(t, position, size)
        inner = position - outer * size
        if isinstance(inner, Poly):
            inner = facts.bounded(t.map(INT, np.positive, [inner], scalar=True), 0, INT_MAX)
            inner.atom.above = (size - 1,)  # type: ignore[union-attr]
        items.append(item(t, part, inner))
        position = outer
    if sequences:
        if isinstance(position, Poly) and len(sequences) > 1:
            position = facts.bounded(t.map(INT, np.positive, [position], scalar=True), 0, INT_MAX)
            position.atom.above = (length(t, sequences[0]) - 1,)  # type: ignore[union-attr]
        items.append(item(t, sequences[0], position))
    return tuple(items[::-1])


def must_unroll(t: Tracer, sequence: Sym) -> bool:
    """Whether its items differ too much for one loop body to serve them all."""
    if type(sequence) in (Enumerated, Reversed):
        return must_unroll(t, sequence.sequence)
    if type(sequence) in (Zipped, Product):
        return any(must_unroll(t, part) for part in sequence.sequences)
    if type(sequence) is Range or is_array(sequence):
        return False
    return not containers.is_long_table(t, sequence, _SHORT_LIST)


def reads_lists(t: Tracer, sequence: Sym) -> bool:
    return any(class_of(part) is list for part in reachable([sequence], {}))


def unpack(t: Tracer, value: Sym, count: int | None = None) -> tuple[Sym, ...] | None:
    """All the items, if their number can be fixed. `count` is how many are expected."""
    if class_of(value) is types.GeneratorType and type(value) is Ref:
        value = t.call(list, value)
    sequence = as_sequence(t, value)
    if sequence is None:
        return None
    total = length(t, sequence)
    if count is not None:
        facts.ensure_equal(t, total, count, "the number of values to unpack is wrong")
    elif facts.guard_of(total) is None and isinstance(total, Poly):
        return None
    elif facts.example_of(total) > MAX_UNROLLED:
        return None
    total = facts.constant(t, total, "a length") if count is None else count
    return tuple(item(t, sequence, position) for position in range(total))
