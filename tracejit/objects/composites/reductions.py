"""NumPy's reductions of a short list of numbers, which need no array, and functions of ints.

`cls` is `int` or `float`: what the items are expected to be, or NumPy's scalars of the same width.
"""

from __future__ import annotations

import math
from typing import Any

from tracejit.ir.originals import np
from tracejit.objects.composites.registry import builtin, error_of, usually

#: NumPy halves a longer array before it sums.
_BLOCK = 128
#: A block of smaller ints has a sum that is exact as a float too.
_SMALL = 1 << 45
_INT64, _FLOAT64, _INTP = np.int64, np.float64, np.intp
_MIN, _ARGMAX, _ARGMIN, _SUM = np.min, np.argmax, np.argmin, np.sum
_copysign, _isfinite, _sqrt = math.copysign, math.isfinite, math.sqrt


def _is_plain(item: Any, cls: Any) -> bool:
    if cls is int:
        return (type(item) is int or type(item) is _INT64) and -_SMALL < int(item) < _SMALL
    return (type(item) is float or type(item) is _FLOAT64) and _isfinite(item)


def _are_plain(items: list[Any], cls: Any) -> bool:
    for item in items:
        if not _is_plain(item, cls):
            return False
    return len(items) > 0


def extreme(function: Any, items: list[Any], cls: Any) -> Any:
    if not usually(_are_plain(items, cls)):
        return builtin(function, items)
    is_least = function is _MIN or function is _ARGMIN
    best, position = cls(items[0]), 0
    for k in range(1, len(items)):
        item = cls(items[k])
        if item < best if is_least else item > best:
            best, position = item, k
        elif cls is float and item == best and not usually(_copysign(1.0, item * best) > 0):
            return builtin(function, items)  # Which of two zeros wins depends on the processor.
    if function is _ARGMAX or function is _ARGMIN:
        return _INTP(position)
    return _INT64(best) if cls is int else _FLOAT64(best)


def _pairwise_sum(items: list[Any]) -> float:
    """In the order of NumPy's additions, which keeps eight running totals."""
    a = b = c = d = e = f = g = h = 0.0
    whole = len(items) - len(items) % 8
    for k in range(0, whole, 8):
        a, b = a + float(items[k]), b + float(items[k + 1])
        c, d = c + float(items[k + 2]), d + float(items[k + 3])
        e, f = e + float(items[k + 4]), f + float(items[k + 5])
        g, h = g + float(items[k + 6]), h + float(items[k + 7])
    result = ((a + b) + (c + d)) + ((e + f) + (g + h))
    for k in range(whole, len(items)):
        result += float(items[k])
    return result


def total(function: Any, items: list[Any], cls: Any) -> Any:
    """`np.sum` or `np.mean`."""
    if not usually(len(items) <= _BLOCK and _are_plain(items, cls)):
        return builtin(function, items)
    result = _pairwise_sum(items)
    if not usually(_isfinite(result) and (result != 0 or _copysign(1.0, items[0]) > 0)):
        return builtin(function, items)  # It warns, or knows the sign of the zero.
    if function is _SUM:
        return _INT64(int(result)) if cls is int else _FLOAT64(result)
    return _FLOAT64(result) / len(items)


def greatest_divisor(one: int, other: int) -> int:
    while other:
        one, other = other, one % other
    return abs(one)


def integer_root(number: int) -> int:
    """For an int of one word, whose root as a float is at most one too large."""
    if number < 0:
        raise error_of(math.isqrt, number)
    root = int(_sqrt(number))
    return root - 1 if root * root > number else root
