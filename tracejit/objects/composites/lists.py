"""Searching and sorting lists."""

from __future__ import annotations

import functools
from typing import Any

from tracejit.objects.composites.folds import gathered
from tracejit.objects.composites.heaps import exchange
from tracejit.objects.composites.protocols import is_same
from tracejit.objects.composites.registry import builtin, composite, error_of, is_native

#: Up to this length, sorting by insertion beats a call of CPython's sort.
_SHORT = 16


def position_of(items: Any, sought: Any) -> int:
    for position, item in enumerate(items):
        if is_same(item, sought):
            return position
    raise error_of(type(items)().index, sought)


def count_of(items: Any, sought: Any) -> int:
    count = 0
    for item in items:
        if is_same(item, sought):
            count += 1
    return count


def remove(items: list[Any], sought: Any) -> None:
    for position, item in enumerate(items):
        if is_same(item, sought):
            if position < len(items):  # The comparison may have shortened it.
                del items[position]
            return
    raise error_of([].remove, sought)


def exchange_contents(one: list[Any], other: list[Any]) -> None:
    """The compiler has a native form, which exchanges their storage."""
    one[:], other[:] = other[:], one[:]


def may_be_ordered(keys: list[Any]) -> bool:
    """Whether `_are_ordered` is predicted to hold. The compiler answers this; CPython says no."""
    return False


def _is_like(key: Any, first: Any) -> bool:
    if type(first) is tuple:
        if not is_native(first):  # For a key of unknown type, inlining would never end.
            return False
        return type(key) is tuple and len(key) == len(first) and _are_like(key, first)
    if type(first) is str:
        return type(key) is str
    return type(key) is int or (type(key) is float and key == key)


def _are_like(keys: Any, firsts: Any) -> bool:
    return _is_like(keys[0], firsts[0]) and _are_like(keys[1:], firsts[1:]) if keys else True


def _are_ordered(keys: list[Any]) -> bool:
    """Whether all stable sorts agree on these, and nobody can see which comparisons they make."""
    for key in keys:  # noqa: SIM110
        if not _is_like(key, keys[0]):
            return False
    return True


def _sort_by(items: list[Any], function: Any, reverse: bool) -> None:
    keys = []
    for item in items:
        keys.append(function(item))
    if may_be_ordered(keys) and len(keys) <= _SHORT and _are_ordered(keys):
        for k in range(1, len(keys)):
            while k and (keys[k - 1] < keys[k] if reverse else keys[k] < keys[k - 1]):
                exchange(keys, k, k - 1)
                exchange(items, k, k - 1)
                k -= 1
    else:  # CPython asks for each key once and in order, and so can be handed them.
        recall = builtin(functools.partial, next, builtin(iter, keys))
        builtin(list.sort, items, key=recall, reverse=reverse)


@composite(sorted)
def in_order(items: Any, /, *, key: Any = None, reverse: Any = False) -> Any:
    if key is None or type(reverse) is not bool or not is_native(items):
        return builtin(sorted, gathered(items), key=key, reverse=reverse)
    found = list(items)
    _sort_by(found, key, reverse)
    return found


@composite(list.sort)
def sort(items: Any, /, *, key: Any = None, reverse: Any = False) -> None:
    if key is None or type(reverse) is not bool or type(items) is not list:
        builtin(list.sort, items, key=key, reverse=reverse)
        return
    aside: list[Any] = []
    exchange_contents(items, aside)  # A list is empty while it is being sorted.
    try:
        _sort_by(aside, key, reverse)
    finally:
        exchange_contents(items, aside)
    if aside:
        raise ValueError("list modified during sort")
