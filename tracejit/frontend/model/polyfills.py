"""Builtins and parts of the object protocol, in Python that the tracer can inline.

CPython may resume inside these, so each must also work when it really runs.
"""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from tracejit.ir.originals import math, np

_ABSENT: Any = type("Absent", (), {})
#: From 3.12, `sum` carries the rounding error of Python floats along.
_COMPENSATES_FLOATS = sum([1e100, 1.0, -1e100]) == 1.0
#: From 3.14, that of complex numbers and of the ints among them too.
_COMPENSATES_ALL = sum([1e100j, 1j, -1e100j]) == 1j


def each(items: Iterable[Any], step: Callable[[Any], Any]) -> Any:
    """Call `step` on each item until it returns true, and say whether it did.

    If `items` is a generator, the tracer inlines its body instead, with a step at each `yield`.
    """
    for item in items:  # noqa: SIM110
        if step(item):
            return True
    return False


def list_of(items: Iterable[Any] = (), /) -> list[Any]:
    result: list[Any] = []
    each(items, result.append)
    return result


def extend(target: Any, items: Iterable[Any], /) -> None:
    """Each item is stored at once, since the code that makes the next may look at `target`."""
    each(items, target.append)


def update(target: Any, pairs: Iterable[Any], /) -> None:
    def step(pair: Any) -> None:
        key, value = pair
        target[key] = value

    each(pairs, step)


def leading(items: Iterable[Any], count: int, /) -> list[Any]:
    """The first `count` items, or all if it is negative."""
    result, drawn = [], 0

    def step(item: Any) -> bool:
        nonlocal drawn
        result.append(item)
        drawn += 1
        return drawn == count

    if count != 0:
        each(items, step)
    return result


def first(items: Iterable[Any], default: Any = _ABSENT, /) -> Any:
    """`next`, of a generator that nothing else holds."""
    found = default

    def step(item: Any) -> bool:
        nonlocal found
        found = item
        return True

    each(items, step)
    if found is _ABSENT:
        raise StopIteration
    return found


def filtered(keep: Any, items: Iterable[Any], /) -> Iterator[Any]:
    for item in items:
        if item if keep is None else keep(item):
            yield item


def ranks(key: Any, items: Any) -> list[Any]:
    return [key(item) for item in items]


def arranged(items: Any, ranks: Any, reverse: Any) -> list[Any]:
    """`sorted`, given the key of each item."""
    order = sorted(range(len(ranks)), key=ranks.__getitem__, reverse=reverse)
    return [items[k] for k in order]


def item_getter(key: Any, container: Any, /) -> Any:
    return container[key]


def indexed(array: Any, index: Any, /) -> Any:
    return index, array[index]


def cells(arrays: Any, index: Any, /) -> Any:
    """What `np.nditer` gives at an index: a view of one element of each array."""
    if len(arrays) == 1:
        return arrays[0][(*index, ...)]
    return tuple([array[(*index, ...)] for array in arrays])


def scaled_draw(draw: Any, shape: tuple[int, ...], loc: Any, scale: Any, /) -> Any:
    """`rvs` of a distribution of `scipy.stats`, given the draw of its standard form."""
    return (draw(shape) if shape else np.float64(draw())) * scale + loc


def united(left: dict[Any, Any], right: dict[Any, Any]) -> dict[Any, Any]:
    return {**left, **right}


def _rounding_error(a: float, b: float) -> float:
    """What `a + b` loses, as in Neumaier's summation."""
    return (a - (a + b)) + b if abs(a) >= abs(b) else (b - (a + b)) + a


def _corrected(number: float, lost: float) -> float:
    return number + lost if lost and math.isfinite(lost) else number


def _is_word(number: int) -> bool:
    return -sys.maxsize - 1 <= number <= sys.maxsize


def total(items: Iterable[Any], /, start: Any = 0) -> Any:
    """`sum`. CPython has a loop for ints, then one for floats, and from 3.14 one for complex.

    The last two carry rounding errors along. A sum that has left them does not come back.
    """
    if not _COMPENSATES_FLOATS:
        return fold(lambda a, b: a + b, items, start)
    result, lost, lost_imag = start, 0.0, 0.0
    is_in_loops = type(start) is int or type(start) is float or type(start) is complex

    def settled() -> Any:
        if type(result) is complex and _COMPENSATES_ALL:
            return complex(_corrected(result.real, lost), _corrected(result.imag, lost_imag))
        return _corrected(result, lost) if type(result) is float else result

    def step(item: Any) -> None:
        nonlocal result, lost, lost_imag, is_in_loops
        if type(result) is int and (type(item) is int or type(item) is bool):
            result = result + item
        elif type(result) is float and _is_added_to_float(item) and is_in_loops:
            if type(item) is float or _COMPENSATES_ALL:
                lost += _rounding_error(result, float(item))
            result = result + float(item)
        elif type(result) is complex and _is_added_to_complex(item) and is_in_loops:
            real = item.real if type(item) is complex else float(item)
            lost += _rounding_error(result.real, real)
            if type(item) is complex:
                lost_imag += _rounding_error(result.imag, item.imag)
            result = result + (item if type(item) is complex else real)
        else:
            was_int, was_float = type(result) is int and _is_word(result), type(result) is float
            result, lost, lost_imag = settled() + item, 0.0, 0.0
            if type(result) is complex:
                is_in_loops = is_in_loops and (was_int or was_float)
            else:
                is_in_loops = is_in_loops and was_int and type(result) is float

    each(items, step)
    return settled()


def _is_added_to_float(item: Any) -> bool:
    return type(item) is float or (isinstance(item, int) and (_COMPENSATES_ALL or _is_word(item)))


def _is_added_to_complex(item: Any) -> bool:
    return _COMPENSATES_ALL and (type(item) is complex or isinstance(item, (int, float)))


def any_of(items: Iterable[Any], /) -> Any:
    return each(items, lambda item: item) is True


def all_of(items: Iterable[Any], /) -> Any:
    return each(items, lambda item: not item) is not True


def _extreme(args: Any, key: Any, default: Any, beats: Any, builtin: Any) -> Any:
    best = rank = _ABSENT

    def step(item: Any) -> None:
        nonlocal best, rank
        score = item if key is None else key(item)
        if best is _ABSENT or beats(score, best if key is None else rank):
            best = item
            if key is not None:
                rank = score

    each(args[0] if len(args) == 1 else args, step)
    if best is _ABSENT:
        return builtin(()) if default is _ABSENT else default
    return best


def largest(*args: Any, key: Any = None, default: Any = _ABSENT) -> Any:
    return _extreme(args, key, default, lambda a, b: a > b, max)


def smallest(*args: Any, key: Any = None, default: Any = _ABSENT) -> Any:
    return _extreme(args, key, default, lambda a, b: a < b, min)


def larger(a: Any, b: Any) -> Any:
    return b if b > a else a


def smaller(a: Any, b: Any) -> Any:
    return b if b < a else a


def fold(function: Any, items: Iterable[Any], result: Any = _ABSENT, /) -> Any:
    def step(item: Any) -> None:
        nonlocal result
        result = item if result is _ABSENT else function(result, item)

    each(items, step)
    if result is _ABSENT:
        raise TypeError("reduce() of empty iterable with no initial value")
    return result


def multiplied(items: Iterable[Any], /, *, start: Any = 1) -> Any:
    return fold(lambda a, b: a * b, items, start)


def quotient_and_remainder(a: Any, b: Any, /) -> Any:
    return a // b, a % b


def contains(items: Iterable[Any], wanted: Any) -> Any:
    return each(items, lambda item: item == wanted) is True


def equal_items(left: Any, right: Any) -> Any:
    for a, b in zip(left, right, strict=False):  # noqa: SIM110
        if not a == b:  # noqa: SIM201
            return False
    return True


def construct(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    instance = object.__new__(cls)
    if instance.__init__(*args, **kwargs) is not None:
        raise TypeError("__init__() should return None")
    return instance


def replace(instance: Any, names: tuple[str, ...], changes: dict[str, Any]) -> Any:
    kept = {name: getattr(instance, name) for name in names if name not in changes}
    return type(instance)(**kept, **changes)


def tuple_replace(instance: Any, /, **changes: Any) -> Any:
    """A named tuple's `_replace`."""
    items = {**tuple_as_dict(instance), **changes}
    if len(items) != len(instance):
        return type(instance)._replace(instance, **changes)  # Raises for the unknown field.
    return tuple.__new__(type(instance), tuple(items.values()))


def tuple_as_dict(instance: Any, /) -> dict[str, Any]:
    return dict(zip(instance._fields, instance, strict=True))


def tuple_make(cls: Any, items: Iterable[Any], /) -> Any:
    result = tuple.__new__(cls, tuple(items))
    if len(result) != len(cls._fields):
        raise TypeError(f"Expected {len(cls._fields)} arguments, got {len(result)}")
    return result


def length(method: Any, instance: Any) -> int:
    """`len`, of an object whose class has the method for it."""
    size = int(operator.index(method(instance)))
    if not 0 <= size <= sys.maxsize:
        raise _refusal(len, instance, size)
    return size


def converted(function: Any, method: Any, instance: Any) -> Any:
    """`float`, `int` or `abs`, of an object whose class has the method for it."""
    result = method(instance)
    if function is abs:
        return result
    if not isinstance(result, function):
        raise _refusal(function, instance, result)
    return function(result)


def _refusal(function: Any, instance: Any, result: Any) -> Exception:
    """Python's own error for a special method that gave `result`."""
    stand_in = type(type(instance).__name__, (), {f"__{function.__name__}__": lambda _: result})
    try:
        function(stand_in())
    except (TypeError, ValueError, OverflowError) as error:
        return error
    return TypeError(f"__{function.__name__}__ returned {type(result).__name__}")


def binary_method(method: Any, function: Any, own: Any, left: Any, right: Any) -> Any:
    """Call `own`'s side of an operator; if that declines, let Python try both sides."""
    result = method(own, right if own is left else left)
    return function(left, right) if result is NotImplemented else result
