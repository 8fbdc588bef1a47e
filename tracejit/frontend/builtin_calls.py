"""Python's builtins. A handler returns `DECLINED` to leave a call to Python."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
import operator
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tracejit.frontend import (
    attributes,
    containers,
    library_calls,
    methods,
    opaque,
    operators,
    outside,
    protocols,
    sequences,
)  # fmt: skip
from tracejit.frontend.attributes import ABSENT
from tracejit.frontend.examples import Instance
from tracejit.frontend.lowered_calls import DECLINED, attempt
from tracejit.frontend.sequences import Cursor, as_sequence, make_iterator
from tracejit.frontend.state import Tracer
from tracejit.frontend.symbolic import (
    Choice,
    Fields,
    Mixed,
    Partial,
    Ref,
    Super,
    Sym,
    class_of,
    is_concrete,
    is_literal,
)  # fmt: skip
from tracejit.ir.values import INT, is_array, is_numeric, is_scalar, type_of
from tracejit.ops import facts, numbers, views
from tracejit.reasons import ProgramRaises, Reason, Unsupported

HANDLERS: dict[Any, Callable[..., Sym]] = {}
#: With constant arguments these are called while tracing, and with data they change nothing.
PURE = frozenset({
    abs, all, any, bin, bool, chr, complex, divmod, float, hex, int, isinstance, issubclass, len,
    max, min, oct, ord, pow, range, round, sorted, str, sum, tuple, type, frozenset, bytes,
    operator.index,
})  # fmt: skip


def handles(*functions: Any) -> Callable[[Any], Any]:
    def register(handler: Any) -> Any:
        HANDLERS.update(dict.fromkeys(functions, handler))
        return handler

    return register


def _inlines(function: Any, protocol: Any) -> None:
    def handler(t: Tracer, /, *args: Sym, **kwargs: Sym) -> Sym:
        items = (
            args[function is functools.reduce]
            if len(args) > (function is functools.reduce)
            else None
        )
        if outside.is_object(items) and not _is_countable(t, items):
            if function in PURE and library_calls.is_data(t, [*args, *kwargs.values()]):
                return DECLINED
        return attempt(t, lambda: t.invoke(protocol, args, kwargs))

    HANDLERS[function] = handler


def _is_countable(t: Tracer, value: Sym) -> bool:
    return class_of(value) in (list, tuple) and containers.is_readable(t, value)


for _pair in (
    (sum, protocols.total), (any, protocols.any_of), (all, protocols.all_of),
    (functools.reduce, protocols.fold), (math.prod, protocols.multiplied),
):  # fmt: skip
    _inlines(*_pair)


def _extremes(function: Any, of_two: Any, of_many: Any, of_ints: Any) -> None:
    _inlines(function, of_many)
    general = HANDLERS[function]

    def pick(t: Tracer, a: Sym, b: Sym) -> Sym:
        if type_of(a) == type_of(b) == INT and all(
            abs(x) < 2**63 for x in (a, b) if type(x) is int
        ):
            return of_ints(t, a, b)
        return t.call(of_two, a, b)

    @handles(function)
    def handler(t: Tracer, /, *args: Sym, **kwargs: Sym) -> Sym:
        numeric = all(is_scalar(x) or type(x) in (Choice, Mixed) for x in args)
        if len(args) < 2 or kwargs or not numeric:
            return general(t, *args, **kwargs)
        return functools.reduce(functools.partial(pick, t), args)


_extremes(max, protocols.larger, protocols.largest, facts.maximum)
_extremes(min, protocols.smaller, protocols.smallest, facts.minimum)


@handles(divmod)
def _divmod(t: Tracer, a: Sym, b: Sym, /) -> Sym:
    numeric = is_numeric(a) and is_numeric(b)
    return t.call(protocols.quotient_and_remainder, a, b) if numeric else DECLINED


@handles(pow)
def _pow(t: Tracer, base: Sym, exp: Sym) -> Sym:
    return operators.apply(t, operator.pow, [base, exp])


@handles(bool)
def _bool(t: Tracer, value: Sym, /) -> Sym:
    return operators.truth(t, value)


@handles(operator.setitem)
def _setitem(t: Tracer, container: Sym, key: Sym, value: Sym, /) -> None:
    operators.setitem(t, container, key, value)


@handles(len)
def _len(t: Tracer, value: Sym, /) -> Sym:
    if method := operators.special_method(t, value, "__len__"):
        return t.call(method, value)
    if class_of(value) in (list, dict, set, str, tuple) and not isinstance(value, tuple):
        return containers.length(t, value)
    if isinstance(value, tuple | sequences.Range) or is_array(value):
        return sequences.length(t, as_sequence(t, value))
    return DECLINED


@handles(range)
def _range(t: Tracer, /, *args: Sym) -> Sym:
    def make() -> Sym:
        ends = [numbers.as_index(t, arg) for arg in args]
        if len(ends) == 3:
            t.check(facts.compare(t, np.not_equal, ends[2], 0), "a range has a step of zero")
        return sequences.Range(*([0, *ends, 1] if len(ends) == 1 else [*ends, 1][:3]))

    return attempt(t, make) if 1 <= len(args) <= 3 else DECLINED


def _all_sequences(t: Tracer, values: tuple[Sym, ...]) -> tuple[Sym, ...] | None:
    found = tuple(as_sequence(t, value) for value in values)
    return None if any(sequence is None for sequence in found) else found


@handles(enumerate)
def _enumerate(t: Tracer, iterable: Sym, start: Sym = 0) -> Sym:
    def sequence() -> Sym:
        found = as_sequence(t, iterable) if is_scalar(start) else None
        return None if found is None else sequences.Enumerated(found, numbers.as_index(t, start))

    return make_iterator(t, enumerate, (iterable, start), sequence)


@handles(zip)
def _zip(t: Tracer, /, *iterables: Sym, strict: Sym = False) -> Sym:
    def sequence() -> Sym:
        found = _all_sequences(t, iterables)
        if found and facts.constant(t, strict, "strict="):
            for other in found[1:]:
                sizes = sequences.length(t, found[0]), sequences.length(t, other)
                facts.ensure_equal(t, *sizes, "zipped sequences differ in length")
        return None if found is None else sequences.Zipped(found)

    return make_iterator(t, zip, iterables, sequence, {"strict": strict})


@handles(map)
def _map(t: Tracer, function: Sym, iterable: Sym, /, *others: Sym) -> Sym:
    def sequence() -> Sym:
        found = _all_sequences(t, (iterable, *others))
        return None if found is None else sequences.Zipped(found, function)

    return make_iterator(t, map, (function, iterable, *others), sequence)


@handles(reversed)
def _reversed(t: Tracer, value: Sym, /) -> Sym:
    def sequence() -> Sym:
        found = None if class_of(value) in (Iterator, frozenset) else as_sequence(t, value)
        return None if found is None else sequences.Reversed(found)

    return make_iterator(t, reversed, (value,), sequence)


@handles(itertools.product)
def _product(t: Tracer, /, *iterables: Sym, repeat: Sym = 1) -> Sym:
    def sequence() -> Sym:
        # It copies its inputs at once, so those that could change later are copied here.
        frozen = [t.call(np.copy, x) if is_array(x) and x.type.ndim == 1 else x for x in iterables]
        frozen = [t.call(tuple, x) if class_of(x) is list else x for x in frozen]
        found = _all_sequences(t, tuple(frozen))
        return (
            None
            if found is None
            else sequences.Product(found * facts.constant(t, repeat, "repeat="))
        )

    return make_iterator(t, itertools.product, iterables, sequence, {"repeat": repeat})


@handles(np.ndindex)
def _ndindex(t: Tracer, /, *shape: Sym) -> Sym:
    def sequence() -> Sym:
        sizes = views.as_shape(t, shape[0] if len(shape) == 1 else shape)
        return sequences.Product(tuple(sequences.Range(0, size, 1) for size in sizes))

    return make_iterator(t, np.ndindex, shape, sequence)


@handles(next)
def _next(t: Tracer, iterator: Sym, /, *default: Sym) -> Sym:
    cursor = t.heap[iterator] if type(iterator) is Ref else None
    if type(cursor) is not Cursor or default:
        return DECLINED
    facts.ensure(
        t, sequences.trips(t, cursor.sequence) - 1 - cursor.position, "an iterator is exhausted"
    )
    t.heap[iterator] = Cursor(cursor.sequence, cursor.position + 1)
    return sequences.item(t, cursor.sequence, cursor.position)


@handles(list)
def _list(t: Tracer, iterable: Sym = (), /) -> Sym:
    if type(iterable) is Ref and iterable.cls is types.GeneratorType:
        return attempt(t, lambda: t.invoke(protocols.list_of, [iterable], {}))
    with t.sealing():
        items = sequences.unpack(t, iterable)
    if items is not None:
        return containers.new_list(t, items)
    if library_calls.is_data(t, [iterable]):
        return opaque.pure(t, "list({})", [iterable], Instance(list))
    return DECLINED


@handles(dict)
def _dict(t: Tracer, source: Sym = (), /, **kwargs: Sym) -> Sym:
    items = methods.as_mapping(t, source)
    return DECLINED if items is None else containers.new_dict(t, items | kwargs)


@handles(sorted)
def _sorted(t: Tracer, iterable: Sym, /, *, reverse: Sym = False) -> Sym:
    with t.sealing():
        items = None if is_array(iterable) else sequences.unpack(t, iterable)
    if items is None:
        return DECLINED
    if is_literal((items, reverse)):
        return operators.fold(t, sorted, [items], {"reverse": reverse})
    if library_calls.is_data(t, [items]):
        return opaque.pure(t, "sorted({}, reverse={})", [items, reverse], Instance(list))
    return opaque.unknown_operation(t, functools.partial(sorted, reverse=reverse), items)


@handles(type)
def _type(_: Tracer, value: Sym, /) -> Sym:
    return class_of(value) if _has_true_class(value) else DECLINED


def _has_true_class(value: Sym) -> bool:
    return class_of(value) not in (None, Iterator, object)


@handles(isinstance)
def _isinstance(t: Tracer, value: Sym, classes: Sym, /) -> Sym:
    if not is_concrete(classes):
        return DECLINED
    if not _has_true_class(value):
        return opaque.pure(t, "isinstance({}, {})", [value, classes], Instance(bool))
    try:
        return issubclass(class_of(value), classes)  # type: ignore[arg-type]
    except TypeError:
        return DECLINED


@handles(callable)
def _callable(_: Tracer, value: Sym, /) -> Sym:
    cls = class_of(value)
    return DECLINED if cls is None else attributes.in_class(cls, "__call__") is not ABSENT


@handles(getattr)
def _getattr(t: Tracer, base: Sym, name: Sym, default: Sym = ABSENT, /) -> Sym:
    if type(name) is not str:
        return DECLINED
    if default is ABSENT:
        return attributes.load(t, base, name)
    value = _passive_lookup(t, base, name)
    return default if value is ABSENT else value


def _passive_lookup(t: Tracer, base: Sym, name: str) -> Sym:
    """An attribute, unless finding it runs code, whose AttributeError would be caught."""
    cls = class_of(base)
    if cls is None or hasattr(cls, "__getattr__") or not attributes.has_plain_lookup(cls):
        return DECLINED
    if type(attributes.in_class(cls, name)) is property:
        return DECLINED
    breaks = len(t.breaks)

    def look() -> Sym:
        with t.sealing():
            value = attributes.lookup(t, base, name)
        if len(t.breaks) > breaks or (outside.is_object(value) and class_of(value) is None):
            raise Unsupported(Reason.CONSTRUCT, "this attribute")
        return value

    return attempt(t, look)


@handles(hasattr)
def _hasattr(t: Tracer, base: Sym, name: Sym, /) -> Sym:
    if is_numeric(base) and type(name) is str:
        return hasattr(class_of(base), name)
    value = _passive_lookup(t, base, name) if type(name) is str else DECLINED
    return value if value is DECLINED else value is not ABSENT


@handles(setattr)
def _setattr(t: Tracer, base: Sym, name: Sym, value: Sym, /) -> Sym:
    return attributes.store(t, base, name, value) if type(name) is str else DECLINED  # type: ignore[func-returns-value]


@handles(object.__setattr__)
def _object_setattr(t: Tracer, base: Sym, name: Sym, value: Sym, /) -> Sym:
    if type(name) is not str or class_of(base) is None or is_numeric(base):
        return DECLINED
    attributes.store_plainly(t, base, name, value)
    return None


@handles(object.__init__)
def _object_init(_: Tracer, __: Sym, /) -> None:
    return None


@handles(super)
def _super(t: Tracer, /, *args: Sym) -> Sym:
    frame = t.frame
    if not args and "__class__" in frame.locals and frame.code.co_argcount:
        first = frame.code.co_varnames[0]
        receiver = frame.locals[first]
        if first in frame.code.co_cellvars:
            receiver = attributes.load_cell(t, receiver, first)
        args = attributes.load_cell(t, frame.locals["__class__"], "__class__"), receiver
    if len(args) != 2 or not isinstance(args[0], type):
        raise ProgramRaises("super() has no class")
    return Super(*args)


@handles(functools.partial)
def _partial(_: Tracer, function: Sym, /, *args: Sym, **keywords: Sym) -> Sym:
    return Partial(function, args, Fields.of(keywords))


@handles(dataclasses.replace)
def _replace(t: Tracer, instance: Sym, /, **changes: Sym) -> Sym:
    cls = class_of(instance)
    names = protocols.init_fields(cls) if dataclasses.is_dataclass(cls) else None
    if names is None:
        return DECLINED
    return t.invoke(protocols.replace, [instance, names, t.new(dict, Fields.of(changes))], {})


@handles(print)
def _print(t: Tracer, /, *args: Sym, **kwargs: Sym) -> Sym:
    if not library_calls.is_data(t, [*args, *kwargs.values()]):
        return DECLINED
    opaque.effect_call(t, print, args, kwargs, found=None, keeps=False)
    return None


@handles(np.errstate)
def _errstate(t: Tracer, /, **modes: Sym) -> Sym:
    if not all(map(is_literal, modes.values())):
        return DECLINED
    return opaque.pure_call(t, np.errstate, (), modes, Instance(np.errstate))


@handles(np.errstate.__enter__)
def _enter_errstate(t: Tracer, state: Sym, /) -> Sym:
    opaque.effect(t, "{}.__enter__()", [state])
    opaque.require_quiet_errors(t)
    return None


@handles(np.errstate.__exit__)
def _exit_errstate(t: Tracer, state: Sym, /, *details: Sym) -> Sym:
    opaque.effect(t, "{}.__exit__({}, {}, {})", [state, *details])
    return None


#: These do not look at what they are given, or see to choices themselves.
TAKE_CHOICES = frozenset({
    max, min, bool, print, setattr, object.__setattr__, functools.partial, dataclasses.replace, dict,
})  # fmt: skip
