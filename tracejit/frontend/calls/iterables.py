"""The builtins that make and consume iterables."""

from __future__ import annotations

import collections
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeGuard

from tracejit.frontend.calls import library, methods, operators
from tracejit.frontend.calls.builtin_functions import PURE
from tracejit.frontend.effects import contents, graph_breaks, opaque, reify
from tracejit.frontend.guards import lookups, outside
from tracejit.frontend.model import polyfills
from tracejit.frontend.model.examples import ANY_BOOL, UNKNOWN, Instance
from tracejit.frontend.model.iterators import Cursor, Enumerated, Product, Range, Reversed, Zipped
from tracejit.frontend.model.state import DECLINED, Restart, Tracer, attempt
from tracejit.frontend.model.symbolic import Choice, Mixed, Ref, Sym, class_of, is_literal
from tracejit.frontend.model.wrapped import whole_array
from tracejit.frontend.objects import containers, sequences, stacked_lists
from tracejit.frontend.objects.sequences import as_sequence, make_iterator
from tracejit.ir.originals import math, np
from tracejit.ir.poly import Index
from tracejit.ir.python import operations as py
from tracejit.ir.python.operations import Operation
from tracejit.ir.values import INT, SIZE_MAX, index_in, is_array, is_scalar, operand_in, type_of
from tracejit.ops import facts, numbers, views
from tracejit.ops.table import registers
from tracejit.reasons import ProgramRaises, Reason, Unsupported

#: By the function that each one traces. `callees.py` merges these tables.
HANDLERS: dict[Any, Callable[..., Sym]] = {}
handles = functools.partial(registers, HANDLERS)
#: The end of an `itertools.count`. Counting this far would take a century.
_NEVER_REACHED = 2**62
_PLAIN = (None, bool, str)
#: These draw the items of their first argument before they do anything else.
CONSUMERS = frozenset({dict, set, frozenset, sorted, math.fsum, np.fromiter})


def drawn_by(t: Tracer, function: Any, args: Sequence[Sym], kwargs: Mapping[str, Sym]) -> Sym:
    """What to give one of `CONSUMERS` in place of its first argument."""
    counts = [*args[2:3], *(x for name, x in kwargs.items() if name == "count")]
    if function is np.fromiter and counts:
        is_counted = sequences.is_generator(args[0]) and type_of(counts[0]) == INT
        return t.call(polyfills.leading, args[0], counts[0]) if is_counted else args[0]
    return args[0] if lookups.has(t, class_of(args[0]), "keys") else sequences.drawn(t, args[0])


def _use_polyfill(function: Any, polyfill: Any) -> None:
    """Trace `polyfill`, written in plain Python, in place of a builtin."""

    def handler(t: Tracer, /, *args: Sym, **kwargs: Sym) -> Sym:
        if _builtin_may_raise(function, args, kwargs):
            return DECLINED
        # Python is quicker over a real list than a loop that leaves each item to the driver.
        if function in PURE and len(args) == 1 and _is_unread_container(t, args[0]) and not kwargs:
            found = containers.item_example(t, args[0])
            found = ANY_BOOL if function in (any, all) else found
            return contents.call(t, function, args, kwargs, found)
        return attempt(t, lambda: t.invoke(polyfill, args, kwargs))

    HANDLERS[function] = handler


def _builtin_may_raise(function: Any, args: tuple[Sym, ...], kwargs: dict[str, Sym]) -> bool:
    """Whether the builtin may reject arguments that its polyfill would accept."""
    if function is sum:
        start = class_of(args[1] if len(args) > 1 else kwargs.get("start", 0))
        return start is None or issubclass(start, str | bytes | bytearray)
    return function in (max, min) and (not args or (len(args) > 1 and "default" in kwargs))


def _is_unread_container(t: Tracer, value: Sym) -> bool:
    """Whether `value` is a real container of data, whose items the trace does not know."""
    cls = class_of(value)
    if not outside.is_object(value) or cls not in (list, tuple, *containers.COLLECTIONS):
        return False
    if stacked_lists.stacked(t, value):
        return False
    if type(item := containers.item_example(t, value)) is Instance and item.cls not in _PLAIN:
        return False
    return cls in containers.COLLECTIONS or not containers.is_readable(t, value)


for _pair in (
    (sum, polyfills.total), (any, polyfills.any_of), (all, polyfills.all_of),
    (functools.reduce, polyfills.fold), (math.prod, polyfills.multiplied),
):  # fmt: skip
    _use_polyfill(*_pair)


def _register_extreme(function: Any, of_two: Any, of_many: Any, of_ints: Any) -> None:
    _use_polyfill(function, of_many)
    general = HANDLERS[function]

    def pick(t: Tracer, a: Sym, b: Sym) -> Sym:
        if type_of(a) == type_of(b) == INT and all(
            abs(x) < 2**63 for x in (a, b) if type(x) is int
        ):
            return index_in(of_ints(t, a, b))
        return t.call(of_two, a, b)

    @handles(function)
    def handler(t: Tracer, /, *args: Sym, **kwargs: Sym) -> Sym:
        numeric = all(is_scalar(x) or type(x) in (Choice, Mixed) for x in args)
        if len(args) < 2 or kwargs or not numeric:
            return general(t, *args, **kwargs)
        return functools.reduce(functools.partial(pick, t), args)


_register_extreme(max, polyfills.larger, polyfills.largest, facts.maximum)
_register_extreme(min, polyfills.smaller, polyfills.smallest, facts.minimum)


@handles(range)
def _range(t: Tracer, /, *args: Sym) -> Sym:
    def make() -> Sym:
        ends = [numbers.as_index(t, arg) for arg in args]
        if len(ends) == 3:
            t.check(facts.compare(t, np.not_equal, ends[2], 0), "a range has a step of zero")
        return Range(*([0, *ends, 1] if len(ends) == 1 else [*ends, 1][:3]))

    return attempt(t, make) if 1 <= len(args) <= 3 else DECLINED


def _all_sequences(t: Tracer, values: tuple[Sym, ...]) -> tuple[Sym, ...] | None:
    iterators = [value for value in values if type(value) is Ref and value.cls is Iterator]
    if len(set(iterators)) < len(iterators):  # As in `zip(it, it)`, which pairs up its items.
        t.profile.real.update(iterator.site for iterator in iterators)
        raise Restart
    found = tuple(as_sequence(t, value) for value in values)
    return None if any(sequence is None for sequence in found) else found


def _zipped(t: Tracer, iterables: tuple[Sym, ...], function: Sym, strict: bool = False) -> Sym:
    if (found := _all_sequences(t, iterables)) is None:
        return None
    # `zip` draws one extra item from each argument before the one that runs out. From a `map`
    # that would be an extra call, which a counted loop does not make.
    for earlier, later in itertools.combinations(found, 2):
        if sequences.calls_for_items(earlier):
            spare = sequences.length(t, later) - sequences.length(t, earlier)
            try:
                facts.ensure(t, spare, "a map is longer than what it is zipped with")
            except ProgramRaises:
                return None
    return Zipped(found, function, strict)


@handles(enumerate)
def _enumerate(t: Tracer, iterable: Sym, start: Sym = 0) -> Sym:
    def sequence() -> Sym:
        found = as_sequence(t, iterable) if is_scalar(start) else None
        return None if found is None else Enumerated(found, numbers.as_index(t, start))

    return make_iterator(t, enumerate, (iterable, start), sequence)


@handles(zip)
def _zip(t: Tracer, /, *iterables: Sym, strict: Sym = False) -> Sym:
    def sequence() -> Sym:
        return _zipped(t, iterables, None, bool(facts.constant(t, strict, "strict=")))

    return make_iterator(t, zip, iterables, sequence, {"strict": strict})


@handles(map)
def _map(t: Tracer, function: Sym, iterable: Sym, /, *others: Sym) -> Sym:
    def sequence() -> Sym:
        t.map_sites[id(function)] = t.site
        return None if function is None else _zipped(t, (iterable, *others), function)

    return make_iterator(t, map, (function, iterable, *others), sequence)


@handles(filter)
def _filter(t: Tracer, keep: Sym, iterable: Sym, /) -> Sym:
    return DECLINED if t.site in t.profile.real else t.call(polyfills.filtered, keep, iterable)


@handles(itertools.count)
def _count(t: Tracer, start: Sym = 0) -> Sym:
    def sequence() -> Sym:
        return Range(start, _NEVER_REACHED, 1) if _is_small_int(start) else None

    return make_iterator(t, itertools.count, (start,), sequence)


def _is_small_int(value: Sym) -> TypeGuard[Index]:
    return type_of(value) == INT and max(map(abs, numbers.range_of(operand_in(value)))) <= SIZE_MAX


@handles(np.ndenumerate)
def _ndenumerate(t: Tracer, array: Sym, /) -> Sym:
    if not is_array(array) or t.site in t.profile.real:
        return DECLINED
    return sequences.over_elements(t, array, polyfills.indexed)


def _register_real_iterator(function: Any) -> None:
    @handles(function)
    def handler(t: Tracer, /, *args: Sym) -> Sym:
        if function is itertools.accumulate and contents.may_run_code(t, args, True):
            return DECLINED
        return make_iterator(t, function, args, lambda: None)


for _function in (
    itertools.combinations, itertools.combinations_with_replacement, itertools.permutations,
    itertools.pairwise, itertools.chain, itertools.islice, itertools.cycle,
    itertools.repeat, itertools.accumulate,
):  # fmt: skip
    _register_real_iterator(_function)


@handles(reversed)
def _reversed(t: Tracer, value: Sym, /) -> Sym:
    def sequence() -> Sym:
        found = None if class_of(value) in (Iterator, frozenset) else as_sequence(t, value)
        return None if found is None else Reversed(found, sequences.raw_length(t, found))

    return make_iterator(t, reversed, (value,), sequence)


@handles(itertools.product)
def _product(t: Tracer, /, *iterables: Sym, repeat: Sym = 1) -> Sym:
    def sequence() -> Sym:
        count = facts.constant(t, repeat, "repeat=") if is_scalar(repeat) else None
        if not isinstance(count, int | np.integer) or count < 0:
            return None
        if (found := _all_sequences(t, iterables)) is None:
            return None
        found = tuple(sequences.frozen(t, x) for x in found)  # `product` copies its inputs.
        return None if any(x is None for x in found) else Product(found * int(count))

    return make_iterator(t, itertools.product, iterables, sequence, {"repeat": repeat})


@handles(np.ndindex)
def _ndindex(t: Tracer, /, *shape: Sym) -> Sym:
    def sequence() -> Sym:
        sizes = views.as_shape(t, shape[0] if len(shape) == 1 else shape)
        return Product(tuple(Range(0, size, 1) for size in sizes))

    return make_iterator(t, np.ndindex, shape, sequence)


@handles(next)
def _next(t: Tracer, iterator: Sym, /, *default: Sym) -> Sym:
    if sequences.is_generator(iterator):
        return t.invoke(polyfills.first, [iterator, *default], {})
    cursor = t.heap[iterator] if type(iterator) is Ref else None
    if cursor is None and not default and any(x.consumer is not None for x in t.frames):
        raise Unsupported(Reason.LAZY_GENERATOR)  # Only a real generator sees StopIteration.
    if class_of(iterator) is Iterator and type(iterator) is not Ref:
        if not default:
            graph_breaks.may_stop_iteration(t)
        found = containers.item_example(t, iterator)
        return opaque.effect_call(t, next, [iterator, *default], {}, found=found)
    if type(iterator) is not Ref or type(cursor) is not Cursor or default:
        return DECLINED
    facts.ensure(
        t,
        sequences.raw_length(t, cursor.sequence) - 1 - cursor.position,
        "an iterator is exhausted",
    )
    t.heap[iterator] = Cursor(cursor.sequence, cursor.position + 1)
    return sequences.item(t, cursor.sequence, cursor.position)


@handles(list)
def _list(t: Tracer, iterable: Sym = (), /) -> Sym:
    if outside.special_method(t, iterable, "__iter__"):
        with t.mid_instruction():
            return t.invoke(list, [sequences.iterate(t, iterable)], {})
    if sequences.is_generator(iterable):
        return attempt(t, lambda: t.invoke(polyfills.list_of, [iterable], {}))
    with t.mid_instruction():
        items = sequences.unpack(t, iterable)
    if items is not None:
        return containers.new_list(t, items)
    if type(iterable) is Ref and iterable.cls is Iterator:
        return attempt(t, lambda: t.invoke(polyfills.list_of, [iterable], {}))
    if class_of(iterable) is Iterator:  # `make_iterator` made it, so it runs no user code.
        found = Instance(list)
        return opaque.effect(t, py.Apply(list), [iterable], found=found, target=iterable)
    if class_of(iterable) in containers.COLLECTIONS or library.is_data(t, [iterable]):
        return _copied(t, py.Apply(list), iterable)
    return DECLINED


def _copied(
    t: Tracer, operation: Operation, iterable: Sym, *operands: Sym, runs_code: bool = False
) -> Sym:
    """A real list of the items of `iterable`."""
    if isinstance(iterable, tuple):  # The copy shares its items.
        iterable = tuple(reify.real(t, item) for item in iterable)
    result = contents.evaluate(t, runs_code, operation, [iterable, *operands], Instance(list))
    if isinstance(iterable, tuple):
        t.stored[result] = iterable[-1] if iterable else UNKNOWN
    elif class_of(iterable) is list:
        t.stored[result] = containers.last_item(t, iterable)
    return result


@handles(collections.defaultdict)
def _defaultdict(t: Tracer, factory: Sym, /) -> Sym:
    if not any(factory is cls for cls in containers.FACTORIES):
        return DECLINED
    table = reify.create(t, collections.defaultdict, py.CALL, collections.defaultdict, factory)
    t.default_factories[table] = factory
    return table


@handles(dict)
def _dict(t: Tracer, source: Sym = (), /, **kwargs: Sym) -> Sym:
    items = methods.as_mapping(t, source)
    return DECLINED if items is None else containers.new_dict(t, items | kwargs)


@handles(sorted)
def _sorted(t: Tracer, iterable: Sym, /, *, key: Sym = None, reverse: Sym = False) -> Sym:
    with t.mid_instruction():
        items = None if is_array(whole_array(iterable)) else sequences.unpack(t, iterable)
    if key is None and items is not None and is_literal((items, reverse)):
        return operators.fold(t, sorted, [items], {"reverse": reverse})
    source = iterable if items is None else items

    def sort() -> Sym:
        ranks = source if key is None else t.call(polyfills.ranks, key, source)
        if not library.is_data(t, [ranks]):
            raise Unsupported(Reason.CONSTRUCT, "sorting such objects")
        copy = functools.partial(_copied, t, runs_code=contents.may_run_code(t, [ranks], True))
        if key is None:
            return copy(py.Apply(sorted, keywords=("reverse",)), source, reverse)
        arrange = py.Apply(polyfills.arranged).of(py.Apply(list), py.COPY, py.COPY)
        return copy(arrange, source, ranks, reverse)

    is_container = is_array(source) or class_of(source) in (tuple, list, dict, set, range)
    return attempt(t, sort) if is_container else DECLINED
