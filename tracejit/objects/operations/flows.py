"""How items flow through the builtins that work on containers, for the sake of predictions."""

from __future__ import annotations

import collections
import functools
import inspect
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from tracejit.ir.originals import np
from tracejit.objects.composites.registry import class_method
from tracejit.objects.core import boxing
from tracejit.objects.core.path import Path
from tracejit.objects.model import kinds
from tracejit.objects.model.kinds import INT, kind
from tracejit.objects.model.shapes import Shape
from tracejit.objects.model.values import Ref

_TABLE: dict[Any, Any] = {}
_EMPTY_VIEWS: list[Any] = [_TABLE.keys(), _TABLE.values(), _TABLE.items()]
_KEYS, _VALUES, _ITEMS = VIEWS = tuple(map(type, _EMPTY_VIEWS))
deque = collections.deque
_EMPTY: list[Any] = [[], (), {}, set(), frozenset(), deque(), range(0)]
#: Each container, and the class of its iterators, whose steps run no Python code.
ITERATORS: dict[type, type] = {type(x): type(iter(x)) for x in (*_EMPTY_VIEWS, *_EMPTY)}
ITERATORS |= dict.fromkeys((collections.defaultdict, collections.Counter), ITERATORS[dict])

Rule = Callable[..., Any]
_RULES: dict[int, Rule] = {}


def items_of(p: Path, ref: Ref) -> Shape:
    """The shape of what a loop over it gets."""
    found = ref.kind or next(iter(ref.shape.predicted()), None)
    if found is None:
        return ref.shape.part("item")
    if issubclass(found.cls, dict):
        return ref.shape.part("key")
    if found.cls in (range, bytes, bytearray, str):
        return p.shape("element").add(kinds.STR if found.cls is str else INT)
    if found.cls is np.ndarray and found.detail and found.detail[1]:
        dtype, rank = found.detail
        return p.shape("element").add(
            kind(np.ndarray, dtype, rank - 1) if rank > 1 else kind(dtype.type)
        )
    return ref.shape.flatten() if found.is_tuple else ref.shape.part("item")


def _rule(*functions: object) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(map(id, functions), rule))
        return rule

    return register


def _methods(classes: Sequence[type], names: str) -> list[object]:
    return [vars(cls)[name] for cls in classes for name in names.split() if name in vars(cls)]


def _register_container(function: Any, cls: type) -> None:
    @_rule(function)
    def gather(p: Path, result: Shape, source: Ref | None = None, *_: Ref) -> None:
        result.add(kind(cls))
        if source is not None:
            (result.flatten() if cls is tuple else result.part("item")).unify(items_of(p, source))


_cls: type
for _cls in (list, tuple, set, frozenset, deque):
    _register_container(_cls, _cls)
_register_container(sorted, list)


@_rule(reversed, itertools.islice, itertools.chain, itertools.cycle)
def _passing(p: Path, result: Shape, source: Ref, *_: Ref) -> None:
    result.part("item").unify(items_of(p, source))


@_rule(functools.partial)
def _partial(p: Path, result: Shape, *_: Ref) -> None:
    result.add(kind(functools.partial))


@_rule(iter)
def _iterator(p: Path, result: Shape, source: Ref) -> None:
    if source.kind is not None and source.kind.cls in ITERATORS:
        result.add(kind(ITERATORS[source.kind.cls]))
    result.part("item").unify(items_of(p, source))


@_rule(class_method(dict, "fromkeys"))
def _from_keys(p: Path, result: Shape, keys: Ref, *value: Ref) -> None:
    result.add(kinds.DICT).part("key").unify(items_of(p, keys))
    boxing.admit(result.part("item"), value[0]) if value else result.part("item").add(kinds.NONE)


def _register_table(cls: type) -> None:
    @_rule(cls)
    def table(p: Path, result: Shape, source: Ref | None = None, *_: Ref) -> None:
        result.add(kind(cls))
        if source is not None and cls is collections.defaultdict:
            boxing.admit(result.part("factory"), source)
        elif source is not None and source.kind is not None and issubclass(source.kind.cls, dict):
            for label in ("key", "item"):
                result.part(label).unify(source.shape.part(label))
        elif source is not None and cls is collections.Counter and source.kind is not kinds.NONE:
            result.part("key").unify(items_of(p, source))
        if cls is collections.Counter:
            result.part("item").add(INT)


for _cls in (dict, collections.defaultdict, collections.Counter):
    _register_table(_cls)


def _register_view(method: object, cls: type) -> None:
    @_rule(method)
    def view(p: Path, result: Shape, table: Ref) -> None:
        item = result.add(kind(cls)).part("item")
        if cls is _ITEMS:
            item.add(kind(tuple, 2)).part((2, 0)).unify(table.shape.part("key"))
            item.part((2, 1)).unify(table.shape.part("item"))
        else:
            item.unify(table.shape.part("key" if cls is _KEYS else "item"))


for _method, _cls in zip((dict.keys, dict.values, dict.items), VIEWS, strict=True):
    _register_view(_method, _cls)


@_rule(*_methods((list, set, deque, dict), "pop popleft get setdefault"))
def _an_item(p: Path, result: Shape, container: Ref, *rest: Ref) -> None:
    result.unify(container.shape.part("item"))
    for default in rest[1:]:
        boxing.admit(result, default)


@_rule(min, max)
def _an_extreme(p: Path, result: Shape, *args: Ref) -> None:
    for each in args:
        result.unify(items_of(p, each)) if len(args) == 1 else boxing.admit(result, each)


@_rule(*_methods((list, set, frozenset, deque, dict), "copy union intersection difference"))
def _the_like(p: Path, result: Shape, container: Ref, *_: Ref) -> None:
    result.unify(container.shape)


@_rule(*_methods((list, set, deque), "append appendleft add insert"))
def _adding(p: Path, result: Shape, container: Ref, *args: Ref) -> None:
    result.add(kinds.NONE)
    boxing.admit(container.shape.part("item"), args[-1])


@_rule(*_methods((list, set, deque), "extend extendleft update"))
def _adding_all(p: Path, result: Shape, container: Ref, source: Ref) -> None:
    result.add(kinds.NONE)
    container.shape.part("item").unify(items_of(p, source))


@_rule(*_methods((list, tuple, deque), "index count"), len)
def _counting(p: Path, result: Shape, *_: Ref) -> None:
    result.add(INT)


@_rule(*_methods((list, set, deque, dict), "sort reverse clear remove discard rotate"))
def _changing(p: Path, result: Shape, *_: Ref) -> None:
    result.add(kinds.NONE)


_COMBINING = [
    getattr(operator, f"__{i}{x}__")
    for x in ("add", "mul", "sub", "and", "or", "xor")
    for i in ("", "i")
]


@_rule(*_COMBINING)
def _combining(p: Path, result: Shape, *operands: Ref) -> bool:
    found = [
        x for x in operands if x.kind is not None and x.kind.cls in (list, set, frozenset, tuple)
    ]
    for each in found:
        if each.kind is not None and each.kind.cls is tuple:
            result.add(kinds.TUPLE).flatten().unify(each.shape.flatten())
        else:
            result.unify(each.shape)
    return bool(found) and not any(x.kind and x.kind.cls is np.ndarray for x in operands)


@_rule(operator.getitem)
def _indexing(p: Path, result: Shape, container: Ref, key: Ref) -> bool:
    cls = container.kind.cls if container.kind else object
    if cls in (list, tuple) and key.kind is not None and key.kind.cls is slice:
        return _combining(p, result, container)  # type: ignore[no-any-return]
    if is_held := issubclass(cls, (list, dict, deque)):
        result.unify(container.shape.part("item"))
    return is_held


@_rule(operator.setitem)
def _storing(p: Path, result: Shape, container: Ref, key: Ref, value: Ref) -> None:
    result.add(kinds.NONE)
    if key.kind is not None and key.kind.cls is slice:
        container.shape.part("item").unify(items_of(p, value))
    elif container.kind is not None and issubclass(container.kind.cls, (list, dict, deque)):
        boxing.admit(container.shape.part("key"), key)
        boxing.admit(container.shape.part("item"), value)


@_rule(operator.contains, operator.truth, isinstance)
def _testing(p: Path, result: Shape, *_: Ref) -> None:
    result.add(kinds.BOOL)


@_rule(format, repr, str, ascii, str.join)
def _writing(p: Path, result: Shape, *_: Ref) -> None:
    result.add(kinds.STR)


def transpose(p: Path, result: Shape, rows: Ref) -> None:
    """For `zip(*rows)`, whose tuples may hold any item of any row."""
    row, cells = items_of(p, rows), result.add(kind(zip)).part("item").add(kinds.TUPLE).flatten()
    for each in row.predicted():
        parts = [row.part((each.length, k)) for k in range(each.length or 0)] or [row.part("item")]
        for found in (x for part in parts for x in part.predicted()):
            cells.add(found)  # To unify them would blur what each column holds.


def follow(p: Path, result: Shape, function: Any, args: Sequence[Ref]) -> bool:
    """Tie the shape of a call's result to those of its arguments. False if no rule says how."""
    if (rule := _RULES.get(id(function))) is None:
        return False
    code = rule.__code__
    least = code.co_argcount - 2 - len(rule.__defaults__ or ())
    if len(args) < least or (
        len(args) > code.co_argcount - 2 and not code.co_flags & inspect.CO_VARARGS
    ):
        return False
    return rule(p, result, *args) is not False
