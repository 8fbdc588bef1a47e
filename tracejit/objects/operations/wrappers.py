"""Calls that go through `itemgetter`, `attrgetter`, `partial` and `lru_cache`."""

from __future__ import annotations

import functools
import operator
import sys
from typing import Any

from tracejit.objects.composites import wrappers
from tracejit.objects.core import boxing, narrowing
from tracejit.objects.core.narrowing import class_of, lifted, loaded
from tracejit.objects.core.path import Path
from tracejit.objects.model import kinds
from tracejit.objects.model.shapes import keyword_part
from tracejit.objects.model.values import NONE, Call, Const, Form, Outcome, Ref, Value
from tracejit.objects.native import access, wrapper_layout
from tracejit.objects.native.access import Memory, held, is_null, read, write
from tracejit.objects.operations import generic, mappings, sequences
from tracejit.objects.operations.registry import MOST_FAILURES, intrinsic

_PLACEHOLDER = getattr(functools, "Placeholder", None)
_OTHER_PARTIAL = "a partial has other arguments than before"


@intrinsic(operator.itemgetter, resolved=0)
def _item_getter(p: Path, first: Value, *rest: Value) -> Outcome:
    return p.virtual(Form.CALL, (operator.itemgetter,), dict(enumerate((first, *rest))))


@intrinsic(operator.attrgetter)
def _attribute_getter(p: Path, *names: Value) -> Outcome:
    if not names or not all(type(x) is Const and type(x.value) is str for x in names):
        return None
    return p.virtual(Form.CALL, (operator.attrgetter,), dict(enumerate(names)))


def _through_getter(p: Path, call: Call) -> Outcome:
    getter, keys = call.function, list[Any]()
    if type(getter) is Const:
        keys = [lifted(p, x) for x in getter.value.__reduce__()[1]]
    elif (thing := p.state.thing(getter)) is not None:
        keys = thing.items
    if not keys or len(call.args) != 1 or call.keywords:
        return None
    fetch = Const(operator.getitem)
    if class_of(p, getter) is operator.attrgetter:
        if not all(type(x) is Const for x in keys):
            return None
        fetch = Const(wrappers.along)
        keys = [p.new_tuple(map(Const, map(sys.intern, x.value.split(".")))) for x in keys]
    if len(keys) == 1:
        return Call(fetch, [call.args[0], keys[0]])
    return Call(Const(wrappers.fetched), [fetch, call.args[0], p.new_tuple(keys)])


def new_partial(p: Path, call: Call) -> Outcome:
    """Have CPython make it, and predict what it holds."""
    count = len(call.args) - len(call.keywords)
    if not 0 < count <= kinds.LONGEST_RECORD:
        return None
    shape, refs = p.shape("result"), [boxing.real(p, x) for x in call.args]
    boxing.admit(shape.part("__func__"), refs[0])
    for k, ref in enumerate(refs[1:count]):
        boxing.admit(shape.part("args").part((count - 1, k)), ref)
    for name, ref in zip(call.keywords, refs[count:], strict=True):
        boxing.admit(shape.part(keyword_part(name)), ref)
    shape.part("args").add(kinds.kind(tuple, count - 1))
    shape.part("keywords").add(kinds.kind(dict, *call.keywords))
    return generic.call(p, call.function, refs, call.keywords)


def _through_partial(p: Path, call: Call) -> Outcome:
    partial, fn = boxing.real(p, call.function), p.fn
    parts = [partial.shape.part(x) for x in ("__func__", "args", "keywords")]
    functions, tuples, tables = (x.predicted() for x in parts)
    is_steady = functions and len(tuples) == len(tables) == 1 and tuples[0].length is not None
    if p.failures or not is_steady or not wrapper_layout.is_as_expected():
        return None
    names, count = tables[0].detail, tuples[0].length or 0
    if not set(names).isdisjoint(call.keywords):
        return None
    offsets = wrapper_layout.PARTIAL_FUNCTION, wrapper_layout.PARTIAL_ARGS
    function, args = (held(access.at(partial.reg, x)) for x in offsets)
    table = Ref(held(access.at(partial.reg, wrapper_layout.PARTIAL_KEYWORDS)), parts[2], kinds.DICT)
    p.require(fn.icmp("eq", access.length_of(args), count), _OTHER_PARTIAL)
    p.require(fn.icmp("eq", access.length_of(table.reg), len(names)), _OTHER_PARTIAL)
    for k in range(count if _PLACEHOLDER else 0):
        item = held(access.tuple_slot(args, k))
        p.require(fn.icmp("ne", item, p.constant(_PLACEHOLDER)), _OTHER_PARTIAL)
    leading = sequences.known_items(p, Ref(args, parts[1], tuples[0])) or []
    named, last = [], access.null(fn)
    for name in names:
        slot = mappings.find(p, table, Const(name))
        assert slot is not None
        p.require(fn.icmp("ugt", slot, last), _OTHER_PARTIAL)  # It is there, and in this order.
        named.append(loaded(p, held(last := slot), partial.shape.part(keyword_part(name))))
    given = len(call.args) - len(call.keywords)
    values = [*leading, *call.args[:given], *named, *call.args[given:]]
    return Call(loaded(p, function, parts[0]), values, (*names, *call.keywords))


def _count(p: Path, wrapper: Value, offset: int) -> Value:
    reg = boxing.real(p, wrapper).reg
    write(reg, offset, read(reg, offset, "i64", Memory.SIZE) + 1, Memory.SIZE)
    p.effect()
    return NONE


@intrinsic(wrappers.count_miss)
def _count_miss(p: Path, wrapper: Value) -> Outcome:
    return _count(p, wrapper, wrapper_layout.CACHE_MISSES)


def _through_cache(p: Path, call: Call) -> Outcome:
    wrapper, fn = boxing.real(p, call.function), p.fn
    if call.keywords or not wrapper.shape.part("__func__").predicted():
        return None
    args = [narrowing.resolve(p, x) for x in call.args]
    if len(args) == 1 and class_of(p, args[0]) is None:
        return None
    is_own_key = len(args) == 1 and class_of(p, args[0]) in (int, str)
    key = args[0] if is_own_key else p.new_tuple(args)
    limit = read(wrapper.reg, wrapper_layout.CACHE_LIMIT, "i64", Memory.HEAD)
    is_typed = read(wrapper.reg, wrapper_layout.CACHE_IS_TYPED, "i32", Memory.HEAD)
    p.require(fn.icmp("eq", limit, -1) & fn.icmp("eq", is_typed, 0), "a cache has a limit")
    offsets = wrapper_layout.CACHE_TABLE, wrapper_layout.CACHE_FUNCTION
    entries, inner = (held(access.at(wrapper.reg, x)) for x in offsets)
    table = Ref(entries, wrapper.shape.part("cache").add(kinds.DICT), kinds.DICT)
    if (slot := mappings.find(p, table, key)) is None:
        return None
    function = Ref(inner, wrapper.shape.part("__func__"))
    missed = Call(Const(wrappers.remembered), [wrapper, table, key, function, *args])
    p.either(~is_null(slot), missed)
    found = loaded(p, held(slot), table.shape.part("item"))
    _count(p, wrapper, wrapper_layout.CACHE_HITS)
    return found


_BY_CLASS = {
    operator.itemgetter: _through_getter,
    operator.attrgetter: _through_getter,
    functools.partial: _through_partial,
    wrapper_layout.CACHE: _through_cache,
}


def through(p: Path, call: Call) -> Outcome:
    """The result of calling one of these, or the call that it makes."""
    if type(call.function) is Const and call.function.value is functools.partial:
        return new_partial(p, call)
    cls = class_of(p, call.function)
    handler = _BY_CLASS.get(cls) if type(cls) is type else None
    return handler(p, call) if handler and p.failures < MOST_FAILURES else None
