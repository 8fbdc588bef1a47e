"""Reading the state of a loop's real iterator, without running any of the user's code."""

from __future__ import annotations

import gc
import itertools
import operator
import sys
from collections.abc import Callable
from typing import Any

_RANGE, _LIST, _TUPLE = type(iter(range(0))), type(iter([0])), type(iter((0,)))
#: Over any object that has only `__getitem__`, as an array does.
_INDEXED = type(iter(type("", (), {"__getitem__": None})()))
_SIZED = frozenset({_RANGE, _LIST, _TUPLE, *map(type, (iter(""), iter(b""), reversed([])))})


def _is_array(value: Any) -> bool:
    return type(value) is getattr(sys.modules.get("numpy"), "ndarray", None)


def remaining(iterator: Any) -> int | None:
    """How many items are left, if that is easy to tell."""
    cls = type(iterator)
    if cls in _SIZED:
        return operator.length_hint(iterator)
    if cls is _INDEXED and _is_array(iterator.__reduce__()[1][0]):
        return operator.length_hint(iterator)
    if cls in (enumerate, zip) and (parts := iterator.__reduce__()[1]):
        return remaining(parts[0])
    return None


def take_apart(stack: list[Any]) -> tuple[Any, ...] | None:
    """An iterator like the one on top of `stack`, as `(description, items to skip)`.

    `loop_entry.reopen` makes it from that. Ranges and arrays are cut down to what is left, and only
    a list, which may change, or a product has to be kept whole.
    """
    starts: list[int] = []
    describe = _parse(stack, len(stack) - 1, starts, is_copy=False)
    if describe is None or len(set(starts)) > 1:
        return None
    skipped = starts[0] if starts else 0
    description = describe(skipped)
    return description and ((description, skipped) if skipped else (description,))


def _parse(
    holder: Any, position: int, starts: list[int], is_copy: bool
) -> Callable[[int], tuple[Any, ...] | None] | None:
    """A function that describes `holder[position]` as it was so many items ago.

    A new iterator takes its place, so nothing but `holder` may refer to it. With `is_copy`,
    `holder` is a temporary tuple, and the iterator's real owner refers to it too.
    """
    if _references(holder, position) > _references([object()], 0) + is_copy:
        return None
    iterator = holder[position]
    if type(iterator) is itertools.product:
        return _parse_product(iterator, starts)
    if type(iterator) not in (_RANGE, _LIST, _TUPLE, _INDEXED, enumerate, zip):
        return None
    _, parts, *state = iterator.__reduce__()
    if type(iterator) in (enumerate, zip):
        is_zip = type(iterator) is zip  # Then `parts` is its own tuple.
        inners = [_parse(parts, k, starts, not is_zip) for k in range(len(parts) if is_zip else 1)]

        def describe(back: int) -> tuple[Any, ...] | None:
            found = [inner and inner(back) for inner in inners]
            if not found or not all(found) or any(state):
                return None
            return ("zip", *found) if is_zip else ("enumerate", *found, parts[1] - back)

        return describe
    whole, start = parts[0], (state and state[0]) or 0
    if type(whole) is range:
        first, step = whole.start + start * whole.step, whole.step
        return lambda back: ("range", first - back * step, whole.stop, *[step] * (step != 1))
    if _is_array(whole):
        return lambda back: ("iter", whole[start - back :]) if back <= start else None
    if type(whole) not in (list, tuple) or not state:  # An exhausted iterator has no state.
        return None
    starts.append(start)
    return lambda _: ("iter", whole)


def _parse_product(iterator: Any, starts: list[int]) -> Callable[[int], tuple[Any, ...]] | None:
    """A product of ranges. It holds a tuple of its factors, as tuples, and then its last item."""
    factors, *last = [x for x in gc.get_referents(iterator) if type(x) is tuple]
    if not factors or not all(x and set(map(type, x)) == {int} for x in factors):
        return None
    ranges = [range(x[0], x[0] + len(x)) for x in factors]
    if any(tuple(x) != y for x, y in zip(ranges, factors, strict=True)):
        return None
    taken = 0
    for factor, digit in zip(ranges, last[0] if last else (), strict=False):
        taken = taken * len(factor) + factor.index(digit)
    starts.append(taken + bool(last))
    return lambda _: ("product", *[("range", x.start, x.stop) for x in ranges])


def _references(holder: Any, position: int) -> int:
    return sys.getrefcount(holder[position])
