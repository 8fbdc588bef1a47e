"""Reading the state of a loop's real iterator, without running any of the user's code."""

from __future__ import annotations

import gc
import itertools
import operator
import sys
from collections.abc import Callable
from typing import Any

from tracejit.frontend.model.products import RestOfProduct

_RANGE, _LIST, _TUPLE = type(iter(range(0))), type(iter([0])), type(iter((0,)))
#: Over any object that has only `__getitem__`, as an array does.
_INDEXED = type(iter(type("", (), {"__getitem__": None})()))
_REVERSED_LIST = type(reversed([0]))
_SIZED = frozenset({_RANGE, _LIST, _TUPLE, _REVERSED_LIST, type(iter("")), type(iter(b""))})
#: The iterators whose `__reduce__` gives `(maker, arguments, *position)`, and runs no other code.
_REDUCIBLE = {_RANGE, _LIST, _TUPLE, _INDEXED, _REVERSED_LIST, reversed, enumerate, zip, map}
#: Gives the description of an iterator as it was so many items ago, if there is one.
_Describe = Callable[[int], tuple[Any, ...] | None]


def _is_numpys(value: Any, name: str) -> bool:
    return type(value) is getattr(sys.modules.get("numpy"), name, None)


def _is_array(value: Any) -> bool:
    return _is_numpys(value, "ndarray")


def remaining(iterator: Any) -> int | None:
    """How many items are left, if that is easy to tell."""
    cls = type(iterator)
    if cls in _SIZED:
        return operator.length_hint(iterator)
    if cls in (_INDEXED, reversed) and _is_array(iterator.__reduce__()[1][0]):
        return operator.length_hint(iterator)
    if cls in (enumerate, zip, map) and (parts := iterator.__reduce__()[1]):
        return remaining(parts[cls is map])
    if _is_numpys(iterator, "ndenumerate"):
        return remaining(iterator.iter)
    return len(iterator) - iterator.index if _is_numpys(iterator, "flatiter") else None


def list_items(iterator: Any) -> int:
    """How many items it has yet to draw from lists, which a kernel needs copied into arrays."""
    if type(iterator) in (enumerate, zip):
        return sum(map(list_items, iterator.__reduce__()[1]))
    return operator.length_hint(iterator) if type(iterator) in (_LIST, _REVERSED_LIST) else 0


def take_apart(stack: list[Any], always_skips: bool = False) -> tuple[Any, ...] | None:
    """An iterator like the one on top of `stack`, as `(description, items to skip)`.

    `loop_entry.reopen` makes it from that. Ranges and arrays are cut down to what is left. The
    others, such as a list, which may change, or a product, are kept whole. A skip of 0 is left out,
    unless the loop `always_skips` so that one trace serves wherever it is entered.
    """
    starts: list[int] = []
    describe = _parse(stack, len(stack) - 1, starts, is_copy=False)
    if describe is None or len(set(starts)) > 1:
        return None
    skipped = starts[0] if starts else 0
    description = describe(skipped)
    has_skip = skipped or (starts and always_skips)
    return description and ((description, skipped) if has_skip else (description,))


def _parse(holder: Any, position: Any, starts: list[int], is_copy: bool) -> _Describe | None:
    """Read `holder[position]`. Each part that is kept whole adds its position to `starts`.

    A new iterator takes its place, so nothing but `holder` may refer to it. With `is_copy`,
    `holder` is a temporary tuple, and the iterator's real owner refers to it too.
    """
    if _references(holder, position) > _references([object()], 0) + is_copy:
        return None
    iterator = holder[position]
    if type(iterator) in (itertools.product, RestOfProduct):
        return _parse_product(iterator, starts)
    if type(iterator) is itertools.count:
        return _parse_count(iterator)
    if type(iterator) not in _REDUCIBLE:
        return _parse_numpys(iterator, starts)
    _, parts, *state = iterator.__reduce__()
    if type(iterator) in (enumerate, zip):
        is_zip = type(iterator) is zip  # Then `parts` is its own tuple.
        inners = [_parse(parts, k, starts, not is_zip) for k in range(len(parts) if is_zip else 1)]

        def describe(back: int) -> tuple[Any, ...] | None:
            found = [inner and inner(back) for inner in inners]
            if not found or not all(found):
                return None
            if is_zip:
                return ("strict zip" if any(state) else "zip", *found)
            return ("enumerate", *found, parts[1] - back)

        return describe
    if type(iterator) is map:
        return None if any(state) else _parse_map(parts, starts)
    whole, start = parts[0], (state and state[0]) or 0
    if type(iterator) in (reversed, _REVERSED_LIST):
        return _parse_reversed(whole, start, starts) if state else None
    if type(whole) is range:
        first, step = whole.start + start * whole.step, whole.step
        return lambda back: ("range", first - back * step, whole.stop, *[step] * (step != 1))
    if _is_array(whole):
        return lambda back: ("iter", whole[start - back :]) if back <= start else None
    if type(whole) not in (list, tuple) or not state:  # An exhausted iterator has no state.
        return None
    starts.append(start)
    return lambda _: ("iter", whole)


def _parse_map(parts: tuple[Any, ...], starts: list[int]) -> _Describe:
    inners = [_parse(parts, k, starts, is_copy=True) for k in range(1, len(parts))]

    def describe(back: int) -> tuple[Any, ...] | None:
        found = [inner and inner(back) for inner in inners]
        return ("map", parts[0], *found) if all(found) and callable(parts[0]) else None

    return describe


def _parse_reversed(whole: Any, index: int, starts: list[int]) -> _Describe | None:
    """`whole[index]` is the next item."""
    if not (_is_array(whole) or type(whole) is list) or not 0 <= index < len(whole):
        return None
    if _is_array(whole):
        ahead = len(whole) - 1 - index
        return lambda back: ("iter", whole[index + back :: -1]) if back <= ahead else None
    starts.append(len(whole) - 1 - index)
    return lambda _: ("reversed", whole)


def _parse_count(iterator: Any) -> _Describe | None:
    """A count of small integers in steps of one refers only to that step. `repr` tells the rest."""
    held = [x for x in gc.get_referents(iterator) if x is not itertools.count]
    if [*map(type, held)] != [int] or held != [1]:
        return None
    first = int(repr(iterator).removeprefix("count(").removesuffix(")"))
    return lambda back: ("count", first - back)


def _parse_numpys(iterator: Any, starts: list[int]) -> _Describe | None:
    if _is_numpys(iterator, "ndindex") and "_iter" in vars(iterator):  # Newer ones wrap a product.
        return _parse(vars(iterator), "_iter", starts, is_copy=False)
    name = "ndenumerate" if _is_numpys(iterator, "ndenumerate") else "flat"
    flat = iterator if name == "flat" else iterator.iter
    if not _is_numpys(flat, "flatiter") or not _is_array(whole := flat.base):
        return None
    starts.append(flat.index)
    return lambda _: (name, whole)


def _parse_product(iterator: Any, starts: list[int]) -> _Describe | None:
    """A product of ranges. A real one holds a tuple of its factors, and then its last item."""
    if type(iterator) is RestOfProduct:
        factors, last, position = iterator.factors, [], iterator.position
    else:
        factors, *last = [x for x in gc.get_referents(iterator) if type(x) is tuple]
        position = len(last)
    if not factors or not all(x and set(map(type, x)) == {int} for x in factors):
        return None
    ranges = [range(x[0], x[0] + len(x)) for x in factors]
    if any(tuple(x) != y for x, y in zip(ranges, factors, strict=True)):
        return None
    taken = 0
    for factor, digit in zip(ranges, last[0] if last else (), strict=False):
        taken = taken * len(factor) + factor.index(digit)
    starts.append(taken + position)
    return lambda _: ("product", *[("range", x.start, x.stop) for x in ranges])


def _references(holder: Any, position: Any) -> int:
    return sys.getrefcount(holder[position])
