"""Builtins that consume an iterable."""

from __future__ import annotations

import collections
import functools
import math
import struct
import sys
from typing import Any

from tracejit.objects.composites.registry import (
    OMITTED,
    builtin,
    composite,
    error_of,
    is_native,
    is_virtual,
)

#: Since 3.12 `sum` corrects the rounding errors of floats. Since 3.14 it does for ints among them.
_COMPENSATES, _COMPENSATES_INTS = sys.version_info >= (3, 12), sys.version_info >= (3, 14)
#: `sum` leaves its loops for numbers at an int that does not fit a C `long`.
_LONG = 1 << (8 * struct.calcsize("l") - 1)


@composite(sum)
def total(items: Any, /, start: Any = 0) -> Any:
    if (
        not is_native(items)
        or type(start) is str
        or type(start) is bytes
        or type(start) is bytearray
    ):
        return builtin(sum, items, start)
    if _COMPENSATES:
        return _compensated_total(iter(items), start)
    for item in items:
        start = start + item
    return start


def _is_long(value: Any) -> bool:
    return type(value) is bool or (type(value) is int and -_LONG <= value < _LONG)


def _compensated_total(items: Any, result: Any) -> Any:
    """CPython adds ints, then floats, then (since 3.14) complex numbers, then anything."""
    error, is_exact = 0.0, type(result) is float or (type(result) is int and _is_long(result))
    for item in items:
        if is_exact and type(result) is float:
            if type(item) is float or (_COMPENSATES_INTS and isinstance(item, int)):
                term = float(item)
                rounded = result + term
                if abs(result) >= abs(term):
                    error += (result - rounded) + term
                else:
                    error += (term - rounded) + result
                result = rounded
                continue
            if not _COMPENSATES_INTS and isinstance(item, int) and -_LONG <= item < _LONG:
                result += float(item)
                continue
            if error and math.isfinite(error):
                result += error
            error, is_exact = 0.0, False
        result = result + item
        if is_exact and type(result) is complex:
            return builtin(sum, items, result)
        is_exact = is_exact and (type(result) is float or (_is_long(item) and _is_long(result)))
    return result + error if error and math.isfinite(error) else result


def _extreme(function: Any, args: Any, key: Any, default: Any) -> Any:
    is_least = function is min
    if len(args) == 2 and key is None and default is OMITTED:
        first, second = args
        return second if (second < first if is_least else second > first) else first
    if len(args) == 3 and key is None and default is OMITTED:
        return function(function(args[0], args[1]), args[2])
    if not (is_native(args[0]) if len(args) == 1 else len(args) > 1 and default is OMITTED):
        if default is OMITTED:
            return builtin(function, *args, key=key)
        return builtin(function, *args, key=key, default=default)
    items = iter(args[0] if len(args) == 1 else args)
    for best in items:
        if key is None:
            for item in items:
                if item < best if is_least else item > best:
                    best = item
            return best
        record = key(best)
        for item in items:
            score = key(item)
            if score < record if is_least else score > record:
                best, record = item, score
        return best
    if default is OMITTED:
        raise error_of(function, ())
    return default


@composite(min)
def least(*args: Any, key: Any = None, default: Any = OMITTED) -> Any:
    return _extreme(min, args, key, default)


@composite(max)
def greatest(*args: Any, key: Any = None, default: Any = OMITTED) -> Any:
    return _extreme(max, args, key, default)


@composite(all)
def all_of(items: Any, /) -> Any:
    if not is_native(items):
        return builtin(all, items)
    for item in items:  # noqa: SIM110
        if not item:
            return False
    return True


@composite(any)
def any_of(items: Any, /) -> Any:
    if not is_native(items):
        return builtin(any, items)
    for item in items:  # noqa: SIM110
        if item:
            return True
    return False


def gathered(items: Any) -> Any:
    """The items in a list, if they come from an iterator that a builtin could not be given."""
    if not is_virtual(items):
        return items
    found = []
    for item in items:
        found.append(item)
    return found


@composite(list)
def list_of(items: Any = OMITTED, /) -> Any:
    if items is OMITTED:
        return []
    return gathered(items) if is_virtual(items) else builtin(list, items)


@composite(tuple)
def tuple_of(items: Any = (), /) -> Any:
    return items if type(items) is tuple else builtin(tuple, gathered(items))


@composite(set)
def set_of(items: Any = OMITTED, /) -> Any:
    if items is not OMITTED and not is_virtual(items):
        return builtin(set, items)
    members = builtin(set)
    if items is not OMITTED:
        for item in items:
            members.add(item)
    return members


@composite(set.update)
def add_all(members: Any, items: Any, /) -> None:
    if type(members) is set and (is_virtual(items) or type(items) is list):
        for item in items:
            members.add(item)
    else:
        builtin(set.update, members, items)


@composite(list.extend)
def append_all(items: Any, more: Any, /) -> None:
    if type(items) is list and is_virtual(more):
        for item in more:
            items.append(item)
    else:
        builtin(list.extend, items, more)


@composite(str.join)
def joined(separator: Any, parts: Any, /) -> Any:
    return builtin(str.join, separator, gathered(parts))


@composite(collections.Counter)
def counted(items: Any = None, /) -> Any:
    if not is_native(items) or isinstance(items, dict):
        return builtin(collections.Counter, items)
    counts = builtin(collections.Counter)
    for item in items:
        counts[item] = counts.get(item, 0) + 1
    return counts


@composite(functools.reduce)
def folded(function: Any, items: Any, result: Any = OMITTED, /) -> Any:
    if not is_native(items):
        rest = () if result is OMITTED else (result,)
        return builtin(functools.reduce, function, items, *rest)
    items = iter(items)
    if result is OMITTED:
        for result in items:  # noqa: B007
            break
        else:
            return builtin(functools.reduce, function, ())
    for item in items:
        result = function(result, item)
    return result


@composite(collections.deque.extend)
def enqueue_all(queue: Any, more: Any, /) -> None:
    if type(queue) is collections.deque and is_virtual(more):
        for item in more:
            queue.append(item)
    else:
        builtin(collections.deque.extend, queue, more)
