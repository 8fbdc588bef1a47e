"""`heapq` and `bisect`, with the very comparisons that CPython's own versions make."""

from __future__ import annotations

import bisect
import heapq
from typing import Any

from tracejit.objects.composites.registry import builtin, composite

#: CPython arranges a longer list in another order.
_IN_CACHE = 2500
_LEFT, _RIGHT = bisect.bisect_left, bisect.bisect_right


def exchange(items: list[Any], one: int, other: int) -> None:
    """The compiler has a native form, which leaves the reference counts alone."""
    items[one], items[other] = items[other], items[one]


def _rise(heap: list[Any], position: int, top: int = 0) -> None:
    size = len(heap)
    while position > top:
        parent = (position - 1) >> 1
        is_less = bool(heap[position] < heap[parent])
        if len(heap) != size:
            raise RuntimeError("list changed size during iteration")
        if not is_less:
            break
        exchange(heap, position, parent)
        position = parent


def _sink(heap: list[Any], top: int = 0) -> None:
    """Follow the lesser children down to a leaf, and rise from there."""
    size, position = len(heap), top
    while position < size >> 1:
        child = 2 * position + 1
        if child + 1 < size:
            child += not heap[child] < heap[child + 1]
            if len(heap) != size:
                raise RuntimeError("list changed size during iteration")
        exchange(heap, position, child)
        position = child
    _rise(heap, position, top)


@composite(heapq.heappush)
def push(heap: Any, item: Any, /) -> None:
    if type(heap) is list:
        heap.append(item)
        _rise(heap, len(heap) - 1)
    else:
        builtin(heapq.heappush, heap, item)


@composite(heapq.heappop)
def pop(heap: Any, /) -> Any:
    if type(heap) is not list:
        return builtin(heapq.heappop, heap)
    if not heap:
        raise IndexError("index out of range")
    if len(heap) > 1:
        exchange(heap, 0, len(heap) - 1)
    least = heap.pop()
    _sink(heap)
    return least


@composite(heapq.heapreplace)
def replace(heap: Any, item: Any, /) -> Any:
    if type(heap) is not list:
        return builtin(heapq.heapreplace, heap, item)
    if not heap:
        raise IndexError("index out of range")
    least, heap[0] = heap[0], item
    _sink(heap)
    return least


@composite(heapq.heappushpop)
def push_and_pop(heap: Any, item: Any, /) -> Any:
    if type(heap) is not list:
        return builtin(heapq.heappushpop, heap, item)
    return replace(heap, item) if heap and heap[0] < item else item


@composite(heapq.heapify)
def arrange(heap: Any, /) -> None:
    if type(heap) is list and len(heap) <= _IN_CACHE:
        for top in range((len(heap) >> 1) - 1, -1, -1):
            if top >= len(heap):
                raise IndexError("index out of range")
            _sink(heap, top)
    else:
        builtin(heapq.heapify, heap)


def _is_plain(items: Any, low: Any, high: Any) -> bool:
    is_sequence = type(items) is list or type(items) is tuple
    return is_sequence and type(low) is int and (high is None or type(high) is int)


def _bisect(function: Any, a: Any, x: Any, lo: Any, hi: Any, key: Any) -> Any:
    if not _is_plain(a, lo, hi):
        return builtin(function, a, x, lo, hi, key=key)
    if lo < 0:
        raise ValueError("lo must be non-negative")
    hi = len(a) if hi is None or hi == -1 else hi
    while lo < hi:
        middle = (lo + hi) >> 1
        item = a[middle] if key is None else key(a[middle])
        if x < item if function is _RIGHT else not item < x:
            hi = middle
        else:
            lo = middle + 1
    return lo


@composite(_RIGHT)
def right_of(a: Any, x: Any, lo: Any = 0, hi: Any = None, *, key: Any = None) -> Any:
    return _bisect(_RIGHT, a, x, lo, hi, key)


@composite(_LEFT)
def left_of(a: Any, x: Any, lo: Any = 0, hi: Any = None, *, key: Any = None) -> Any:
    return _bisect(_LEFT, a, x, lo, hi, key)


@composite(bisect.insort_right)
def insert_right(a: Any, x: Any, lo: Any = 0, hi: Any = None, *, key: Any = None) -> None:
    if type(a) is list:
        a.insert(right_of(a, x if key is None else key(x), lo, hi, key=key), x)
    else:
        builtin(bisect.insort_right, a, x, lo, hi, key=key)


@composite(bisect.insort_left)
def insert_left(a: Any, x: Any, lo: Any = 0, hi: Any = None, *, key: Any = None) -> None:
    if type(a) is list:
        a.insert(left_of(a, x if key is None else key(x), lo, hi, key=key), x)
    else:
        builtin(bisect.insort_left, a, x, lo, hi, key=key)
