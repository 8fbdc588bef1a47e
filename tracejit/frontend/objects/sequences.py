"""Iteration, as a length and an item for each position, so that loops can be counted.

    for i, (x, y) in enumerate(zip(a, b)):      loop k, min(len(a), len(b)) times:
                                                  i, x, y = k, a[k], b[k]

A *sequence* here is an array, list or tuple, or a `Range`, `Zipped`, `Enumerated` and so on from
`model/iterators.py`. `length` and `item` work on any of them. A symbolic iterator is then only a
sequence and a position, so the loop has a trip count and an index, which vectorising, threading
and removing bounds checks all need. An iterator that does not fit this form is created for real,
and the driver calls its `__next__`.
"""

from __future__ import annotations

import functools
import itertools
import operator
import types
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, Literal, cast

from tracejit.frontend.effects import graph_breaks, reify
from tracejit.frontend.guards import lookups, outside
from tracejit.frontend.model.examples import UNKNOWN
from tracejit.frontend.model.iterators import (
    Cursor,
    ElementOf,
    Entries,
    Enumerated,
    Product,
    Range,
    Reversed,
    Zipped,
)
from tracejit.frontend.model.state import Tracer
from tracejit.frontend.model.symbolic import Fields, Marker, Ref, Sym, class_of
from tracejit.frontend.model.wrapped import RecArray, Record, Records, Wrapped
from tracejit.frontend.objects import arraylikes, container_reads, containers, wrapped
from tracejit.ir.ops import Op
from tracejit.ir.originals import np
from tracejit.ir.poly import Index, Poly
from tracejit.ir.python import operations as py
from tracejit.ir.python.expressions import example_of
from tracejit.ir.values import (
    INT,
    INT_MAX,
    SIZE_MAX,
    Object,
    Value,
    index_in,
    is_array,
    is_scalar,
    type_of,
)
from tracejit.ops import facts, indexing, numbers
from tracejit.reasons import ProgramRaises, Reason, Unsupported

MAX_UNROLLED = 256
#: These consume their arguments when they are created, not item by item.
_EAGER = (
    itertools.product,
    itertools.permutations,
    itertools.combinations,
    itertools.combinations_with_replacement,
)
_BUILTIN_ITERABLES = (list, tuple, range, dict, np.ndarray, str, Iterator, *containers.COLLECTIONS)


def _entries(t: Tracer, source: Sym, name: str) -> Entries | None:
    keys = containers.keys(t, source)
    return None if keys is None else Entries(source, name, keys)


def as_sequence(t: Tracer, value: Sym) -> Sym:
    """A sequence with the same items as iterating over `value` gives, or None."""
    cls = class_of(value)
    if type(value) is range:
        return Range(value.start, value.stop, value.step)
    if cls is range and type(value) is not Range:
        ends = [containers.attribute(t, value, name) for name in ("start", "stop", "step")]
        return Range(*map(index_in, ends)) if all(type_of(end) == INT for end in ends) else None
    if type(value) is Range:
        return value
    if isinstance(value, tuple) or type(value) in (str, bytes, frozenset):
        return tuple(cast("Iterable[Sym]", value))
    if is_array(value):
        if not value.type.ndim:
            raise ProgramRaises("a 0-d array is iterated")
        return value
    if isinstance(value, Wrapped):
        return value if wrapped.is_sequence(t, value) else None
    if type(value) is containers.DictView:
        return _entries(t, value.source, value.name)
    if cls is dict:
        return _entries(t, value, "keys")
    if cls in (list, tuple):
        return value
    if (count := arraylikes.row_count(t, value)) is not None:
        return Zipped((Range(0, count, 1),), ElementOf(operator.getitem, (value,), Fields((), ())))
    return _take(t, value) if cls is Iterator and type(value) is Ref else None


def _take(t: Tracer, iterator: Ref) -> Sym:
    """The sequence under a symbolic iterator, which must be unstarted and have no other user."""
    cursor: Cursor | Literal[Marker.TAKEN] = t.heap[iterator]
    if type(cursor) is not Cursor or cursor.position != 0 or t.is_held(iterator):
        raise t.realise(iterator)
    return cursor.sequence


def make_iterator(
    t: Tracer,
    function: Any,
    args: tuple[Sym, ...],
    sequence: Callable[[], Sym],
    kwargs: dict[str, Sym] | None = None,
) -> Sym:
    """`function(*args)`: a symbolic iterator over `sequence()`, or a real one if that is None."""
    found = None if t.site in t.profile.real else sequence()
    if found is not None:
        return t.new(Iterator, Cursor(found, 0))
    kwargs = kwargs or {}
    wraps = any(class_of(arg) is Iterator for arg in args)
    if (
        function is map
        or not all(map(_iterates_without_user_code, args))
        or (wraps and function in _EAGER)
    ):
        bound = functools.partial(function, **kwargs) if kwargs else function
        return graph_breaks.unknown_operation(t, bound, *args)
    operands = [function, *(reify.real(t, arg) for arg in args), *kwargs.values()]
    call = py.Call(keywords=tuple(kwargs))
    why = "an iterator could not be made"
    result = t.exiting(Op.PYTHON, operands, call, effect=False, why=why).define(Object(Iterator))
    if wraps:  # Drawing from it changes an older object.
        result.born = 0
    t.stored[result] = _item_example(t, function, args)
    return result


def _iterates_without_user_code(value: Sym) -> bool:
    """True for a builtin iterable, and for a number, such as the `start` of `enumerate`."""
    return (
        class_of(value) in _BUILTIN_ITERABLES
        or type(value) is containers.DictView
        or isinstance(value, Wrapped)
        or is_scalar(value)
    )


def _item_example(t: Tracer, function: Any, args: tuple[Sym, ...]) -> Any:
    def of(value: Sym) -> Any:
        return containers.last_item(t, value) if class_of(value) in (list, Iterator) else UNKNOWN

    if function is enumerate:
        return 0, of(args[0])
    if function is zip:
        return tuple(map(of, args))
    return of(args[0]) if function in (iter, reversed) else UNKNOWN


def over_elements(t: Tracer, array: Value, function: Any) -> Ref:
    """An iterator that gives `function(array, index)` for each index."""
    indices = Product(tuple(Range(0, size, 1) for size in t.canonical(array).type.shape))
    return t.new(
        Iterator, Cursor(Zipped((indices,), ElementOf(function, (array,), Fields((), ()))), 0)
    )


def is_generator(value: Sym) -> bool:
    return type(value) is Ref and value.cls is types.GeneratorType


def calls_for_items(sequence: Sym) -> bool:
    """Whether each item of the sequence comes from a call, as the items of a `map` do."""
    if type(sequence) is Enumerated:
        return calls_for_items(sequence.sequence)
    if type(sequence) is not Zipped:
        return False
    is_map = sequence.function is not None and not isinstance(sequence.function, ElementOf)
    return is_map or any(map(calls_for_items, sequence.sequences))


def is_lazy(t: Tracer, value: Sym) -> bool:
    """Whether drawing an item from `value` runs the user's code."""
    if type(value) is Ref and type(cursor := t.heap[value]) is Cursor:
        return calls_for_items(cursor.sequence)
    return is_generator(value) or bool(outside.special_method(t, value, "__iter__"))


def frozen(t: Tracer, sequence: Sym) -> Sym:
    """A copy of the sequence that later writes do not affect, or None."""
    if is_array(sequence):
        return t.call(np.copy, sequence) if sequence.type.ndim == 1 else sequence
    if isinstance(sequence, Wrapped):
        return sequence if type(sequence) in (Records, RecArray) else None
    if class_of(sequence) is list:
        return as_sequence(t, t.call(tuple, sequence))
    if type(sequence) is Entries or getattr(sequence, "function", None) is not None:
        return _items(t, sequence)
    if type(sequence) is Enumerated or type(sequence) is Reversed:
        inner = frozen(t, sequence.sequence)
        return None if inner is None else replace(sequence, sequence=inner)
    if type(sequence) is Zipped:
        parts = tuple(frozen(t, part) for part in sequence.sequences)
        return None if any(x is None for x in parts) else replace(sequence, sequences=parts)
    return sequence


def drawn(t: Tracer, value: Sym) -> Sym:
    """`value`, or a list of its items if drawing them runs the user's code."""
    if outside.special_method(t, value, "__iter__"):
        with t.mid_instruction():
            value = iterate(t, value)
    return t.call(list, value) if is_generator(value) else value


def iterate(t: Tracer, value: Sym) -> Sym:
    """`iter(value)`."""
    if class_of(value) in (Iterator, types.GeneratorType):
        return value
    if method := outside.special_method(t, value, "__iter__"):
        result = t.invoke(method, [value], {})
        if (cls := class_of(result)) is not None and not lookups.has(t, cls, "__next__"):
            raise Unsupported(Reason.CONSTRUCT, "an __iter__ that gives no iterator")
        return result
    return make_iterator(t, iter, (value,), lambda: as_sequence(t, value))


def _exact(t: Tracer, fn: np.ufunc, left: Index, right: Index) -> Index:
    """Arithmetic on Python ints, with a check for overflow where one is needed."""
    return index_in(numbers.binary(t, fn, left, right))


def raw_length(t: Tracer, sequence: Sym) -> Index:
    """The length, except that it may be negative for an empty range. That suits a trip count."""
    if type(sequence) is Range:
        start, stop, step = sequence.start, sequence.stop, sequence.step
        if not facts.assumed(t, step - 1) and facts.assumed(t, -step - 1):
            start, stop, step = stop, start, -step
        if not facts.assumed(t, step - 1):  # Rounding up serves for a step of either sign.
            behind = numbers.floor_divide(t, _exact(t, np.subtract, start, stop), step)
            return _exact(t, np.subtract, 0, behind)
        span = _exact(t, np.subtract, stop, start)
        return numbers.floor_divide(t, _exact(t, np.add, span, step - 1), step)
    if type(sequence) is Enumerated:
        return raw_length(t, sequence.sequence)
    if type(sequence) is Reversed:
        if class_of(sequence.sequence) is list:
            facts.ensure_equal(
                t, raw_length(t, sequence.sequence), sequence.size, "a list changed size"
            )
        return sequence.size
    if type(sequence) is Zipped:
        for other in sequence.sequences[1:] if sequence.strict else ():
            sizes = length(t, sequence.sequences[0]), length(t, other)
            facts.ensure_equal(t, *sizes, "zipped sequences differ in length")
        counts = [raw_length(t, part) for part in sequence.sequences] or [0]
        return functools.reduce(lambda a, b: facts.minimum(t, a, b, assume=True), counts)
    if type(sequence) is Product:
        counts = [length(t, part) for part in sequence.sequences]
        return functools.reduce(functools.partial(_exact, t, np.multiply), counts, index_in(1))
    if type(sequence) is Entries:
        if containers.keys(t, sequence.source) != sequence.keys:
            raise Unsupported(Reason.CONSTRUCT, "changing a dict's keys in a loop over it")
        return len(sequence.keys)
    if is_array(sequence):
        return t.canonical(index_in(sequence.type.shape[0]))
    if isinstance(sequence, Wrapped):
        return wrapped.length(t, sequence)
    return len(sequence) if isinstance(sequence, tuple) else containers.length(t, sequence)


def length(t: Tracer, sequence: Sym) -> Index:
    return facts.maximum(t, raw_length(t, sequence), 0, assume=True)


def item(t: Tracer, sequence: Sym, position: Index) -> Sym:
    """The item at a position that is known to be in range."""
    if type(sequence) is Range:
        return sequence.start + position * sequence.step
    if type(sequence) is Enumerated:
        return _exact(t, np.add, sequence.start, position), item(t, sequence.sequence, position)
    if type(sequence) is Reversed:
        return item(t, sequence.sequence, sequence.size - 1 - position)
    if type(sequence) is Zipped:
        makers = (functools.partial(item, t, part, position) for part in sequence.sequences)
        items = t.each_pinned(sequence, makers)
        return items if sequence.function is None else _mapped(t, sequence.function, items)
    if type(sequence) is Product:
        return combination(t, sequence.sequences, position)
    if type(sequence) is Entries:
        key: Sym = sequence.keys[facts.constant(t, position, "a position in a dict")]
        if sequence.name == "keys":
            return key
        value = container_reads.getitem(t, sequence.source, key)
        return value if sequence.name == "values" else (key, value)
    if is_array(sequence):
        return indexing.row(t, sequence, position)
    if isinstance(sequence, Wrapped):
        return wrapped.item(t, sequence, position)
    return container_reads.getitem(t, sequence, position)


def range_item(t: Tracer, whole: Range, key: Sym) -> Sym:
    """`whole[key]`, for an integer or a slice."""
    size = length(t, whole)
    numbers.within(t, size, 0, SIZE_MAX, "a range is longer than any axis")

    def at(position: Index) -> Index:
        offset = _exact(t, np.multiply, position, whole.step)
        return _exact(t, np.add, whole.start, offset)

    if type(key) is not slice:
        return at(indexing.position(t, numbers.as_index(t, key), size))
    start, stop, step, _ = indexing.slice_indices(t, key, size)
    if step in (SIZE_MAX, -SIZE_MAX):
        raise Unsupported(Reason.NUMPY, "a slice with so long a step")
    return Range(at(start), at(stop), _exact(t, np.multiply, step, whole.step))


def _mapped(t: Tracer, function: Sym, items: tuple[Sym, ...]) -> Sym:
    """Call a `map`'s function. `t.running_maps` tells a graph break which maps to make real."""
    outer = t.running_maps
    if not isinstance(function, ElementOf):  # A merge of branches may have rebuilt the function.
        t.running_maps = (
            [t.map_sites[id(function)]] if id(function) in t.map_sites else [*t.map_sites.values()]
        )
    try:
        return t.call(function, *items)
    finally:
        t.running_maps = outer


def factors(sequence: Sym) -> tuple[Sym, ...]:
    """The factors of a `Product`, or of a `map` over one. Other sequences have none."""
    if type(sequence) is Zipped and sequence.function is not None and len(sequence.sequences) == 1:
        return factors(sequence.sequences[0])
    return sequence.sequences if type(sequence) is Product else ()


def item_at(t: Tracer, sequence: Sym, positions: tuple[Index, ...]) -> Sym:
    """The item at a position in each of the sequence's `factors`."""
    if type(sequence) is Zipped:
        return _mapped(t, sequence.function, (item_at(t, sequence.sequences[0], positions),))
    return tuple(item(t, *pair) for pair in zip(factors(sequence), positions, strict=True))


def combination(t: Tracer, sequences: tuple[Sym, ...], position: Index) -> tuple[Sym, ...]:
    """The item of a `Product` at a position. The last factor varies fastest."""
    items = []
    for part in sequences[:0:-1]:
        size = length(t, part)
        outer = numbers.floor_divide(t, position, size)
        inner = position - outer * size
        if isinstance(inner, Poly):
            inner = facts.bounded(t.integer(np.positive, [inner], scalar=True), 0, INT_MAX)
            inner.atom.above = (size - 1,)  # type: ignore[union-attr]
        items.append(item(t, part, inner))
        position = outer
    if sequences:
        if isinstance(position, Poly) and len(sequences) > 1:
            position = facts.bounded(t.integer(np.positive, [position], scalar=True), 0, INT_MAX)
            position.atom.above = (length(t, sequences[0]) - 1,)  # type: ignore[union-attr]
        items.append(item(t, sequences[0], position))
    return tuple(items[::-1])


def must_unroll(t: Tracer, sequence: Sym) -> bool:
    """Whether the items differ too much in type for one loop body to serve them all."""
    if type(sequence) is Enumerated or type(sequence) is Reversed:
        return must_unroll(t, sequence.sequence)
    if type(sequence) is Zipped or type(sequence) is Product:
        return any(must_unroll(t, part) for part in sequence.sequences)
    if type(sequence) is Range or is_array(sequence) or isinstance(sequence, Wrapped):
        return isinstance(sequence, Record)
    return type(sequence) is Entries or containers.must_unroll(t, sequence)


def unpack(t: Tracer, value: Sym, count: int | None = None) -> tuple[Sym, ...] | None:
    """All the items, if their number can be fixed. `count` is how many are expected."""
    if is_generator(value):
        value = t.call(list, value)
    sequence = as_sequence(t, value)
    return None if sequence is None else _items(t, sequence, count)


def _items(t: Tracer, sequence: Sym, count: int | None = None) -> tuple[Sym, ...] | None:
    total = length(t, sequence)
    if count is not None:
        facts.ensure_equal(t, total, count, "the number of values to unpack is wrong")
    else:
        is_known = not isinstance(total, Poly) or facts.guard_of(total) is not None
        if not is_known or example_of(total) > MAX_UNROLLED:
            return None
        count = facts.constant(t, total, "a length")
    return t.each_pinned(sequence, (functools.partial(item, t, sequence, k) for k in range(count)))
