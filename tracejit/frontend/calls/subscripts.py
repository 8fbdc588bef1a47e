"""Reading and writing `container[key]`, for every kind of container."""

from __future__ import annotations

import collections
import functools
import operator
from typing import Any, TypeGuard, cast

from tracejit.frontend.calls import library
from tracejit.frontend.calls.lowered import in_python, opened
from tracejit.frontend.effects import graph_breaks, opaque
from tracejit.frontend.guards import outside
from tracejit.frontend.guards.outside import special_method
from tracejit.frontend.model.examples import ANY_BOOL, FLAGS_TYPE, UNKNOWN, remembered
from tracejit.frontend.model.iterators import Range
from tracejit.frontend.model.state import DECLINED, Tracer, attempt
from tracejit.frontend.model.symbolic import Choice, Mixed, Sym, class_of, is_concrete, is_tagged
from tracejit.frontend.model.wrapped import whole_array
from tracejit.frontend.objects import (
    arraylikes,
    container_reads,
    container_writes,
    containers,
    sequences,
    visits,
    wrapped,
)
from tracejit.frontend.objects.arraylikes import as_arrays
from tracejit.frontend.objects.merging import resolved, swapped
from tracejit.ir.originals import np
from tracejit.ir.poly import Index
from tracejit.ir.python import operations as py
from tracejit.ir.python.effects import ITEMS
from tracejit.ir.values import is_array, is_numeric, is_scalar, shape_of, type_of
from tracejit.ops import facts, indexing, numbers
from tracejit.ops.library import joining
from tracejit.reasons import ProgramRaises

_WITH_DEFAULTS = (collections.defaultdict, collections.Counter)


def _is_integer(value: Sym) -> bool:
    if type(value) is Choice:
        return all(map(_is_integer, value.options.values()))
    kinds = value.kinds if type(value) is Mixed else [type_of(value)] if is_scalar(value) else []
    return bool(kinds) and all(x.dtype.kind in "iu" and x.dtype != np.uint64 for x in kinds)


def _as_position(t: Tracer, value: Sym) -> Index:
    if type(value) is not Choice:
        return numbers.as_index(t, value.payload if type(value) is Mixed else value)
    *others, (_, position) = [(k, _as_position(t, x)) for k, x in value.options.items()]
    for tag, option in others:
        position = numbers.select(t, facts.compare(t, np.equal, value.tag, tag), option, position)
    return position


def with_plain_positions(t: Tracer, container: Sym, key: Sym) -> Sym:
    """`key`, with each integer of varying type as a plain index, which needs no branch."""
    if not is_array(whole_array(container)) and class_of(container) not in (list, tuple):
        return key
    plain: Sym = swapped(
        key, lambda x: is_tagged(x) and _is_integer(x), lambda x: _as_position(t, x)
    )
    return plain


def _is_subscripted_plainly(t: Tracer, container: Sym, key: Sym) -> bool:
    cls = class_of(container)
    if cls is dict:
        return is_concrete(key) or library.is_data(t, [key])
    if cls is collections.deque:
        return is_numeric(key)
    is_sequence = isinstance(container, tuple) or cls in (list, tuple)
    return is_sequence and (type(key) is slice or is_numeric(key))


def _item_or_default(t: Tracer, table: Sym, key: Sym) -> Sym:
    name = "default_factory"
    factory = int if class_of(table) is collections.Counter else outside.read(
        t, table, py.GetAttr(name), find=operator.attrgetter(name),
        fallback=lambda: t.default_factories.get(table, UNKNOWN),
    )  # fmt: skip
    if not any(factory is cls for cls in containers.FACTORIES):
        return DECLINED
    found = remembered(cast(type, factory)())
    return opaque.effect(t, py.GET_ITEM, [table, key], [ITEMS], found, target=table)


def _are_numbers_and_vectors(key: Sym) -> TypeGuard[tuple[Sym, ...]]:
    if type(key) is not tuple or not all(map(is_numeric, key)):
        return False
    return max((len(shape_of(item)) for item in key), default=0) == 1


def getitem(t: Tracer, container: Sym, key: Sym) -> Sym:
    indexer: Any = container  # It may be `np.r_` or the like.
    if is_array(container):
        key = as_arrays(t, key)
        result = attempt(
            t, lambda: resolved(t, opened(t, key), lambda k: indexing.getitem(t, container, k))
        )
    elif wrapped.is_traced(container, t):
        find = functools.partial(wrapped.getitem, t, container)
        result = wrapped.as_one_call(t, lambda: resolved(t, opened(t, key), find))
    elif _is_subscripted_plainly(t, container, key):
        return container_reads.getitem(t, container, key)
    elif visits.is_nditer(t, container):
        return visits.operand(t, container, key)
    elif type(container) is Range:
        pick = functools.partial(sequences.range_item, t, container)
        result = attempt(t, lambda: resolved(t, key, pick))
    elif class_of(container) in _WITH_DEFAULTS and library.is_data(t, [key]):
        result = _item_or_default(t, container, key)
    elif (result := arraylikes.apply(t, operator.getitem, [container, key], {})) is not DECLINED:
        return result
    elif class_of(container) is FLAGS_TYPE and type(key) is str:
        return opaque.pure(t, py.GET_ITEM, [container, key], ANY_BOOL)
    elif (indexer is np.r_ or indexer is np.c_) and library.is_data(t, [key]):
        if indexer is np.r_ and _are_numbers_and_vectors(key):
            joined = attempt(t, lambda: t.call(joining.end_to_end, *key))
            if joined is not DECLINED:
                return joined
        return library.call(t, indexer.__getitem__, [key], {})
    elif indexer is np.s_:
        return key
    elif type(indexer) in (type(np.mgrid), type(np.ogrid)):
        return t.invoke(type(indexer).__getitem__, [container, key], {})
    elif method := special_method(t, container, "__getitem__"):
        return t.invoke(method, [container, key], {})
    else:
        result = DECLINED
    return in_python(t, operator.getitem, container, key) if result is DECLINED else result


def setitem(t: Tracer, container: Sym, key: Sym, value: Sym) -> None:
    if arraylikes.apply(t, operator.setitem, [container, key, value], {}) is not DECLINED:
        return
    if visits.is_nditer(t, container):
        container, key = visits.operand(t, container, key), ...
    if is_array(container):
        key, value = as_arrays(t, key), as_arrays(t, value)
    key = with_plain_positions(t, container, key)
    if (
        is_array(container)
        and type(value) is Mixed
        and type_of(value.payload).dtype == container.type.dtype
    ):
        value = value.payload

    if class_of(container) in (list, dict):
        resolved(t, [container, key], lambda pair: _store(t, pair[0], pair[1], value))
    else:
        resolved(t, [container, key, value], lambda operands: _store(t, *operands))


def _store(t: Tracer, target: Sym, key: Sym, item: Sym) -> None:
    operands = [target, key, item]
    if target is None:
        raise ProgramRaises("None has no items")
    if is_array(target) or wrapped.is_traced(target, t):
        lists = [opened(t, key), opened(t, item)]
        setitem: Any = indexing.setitem if is_array(target) else wrapped.setitem
        lower = functools.partial(setitem, t, target)
        if attempt(t, lambda: resolved(t, lists, lambda pair: lower(*pair))) is not DECLINED:
            return
        if library.is_data(t, operands):
            opaque.effect(t, py.SET_ITEM, operands, keeps=False)
            return
    elif class_of(target) in (list, dict) and _is_subscripted_plainly(t, target, key):
        container_writes.setitem(t, target, key, item)
        return
    elif class_of(target) in _WITH_DEFAULTS and library.is_data(t, [key]):
        container_writes.change(t, target, py.SET_ITEM, key, item)
        return
    elif method := special_method(t, target, "__setitem__"):
        t.invoke(method, operands, {})
        return
    graph_breaks.unknown_operation(t, operator.setitem, *operands)
