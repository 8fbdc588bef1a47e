"""Lists of any length as NumPy takes them: as arrays, as indices, and as options to choose from.

`cls` is `int` or `float`, as in `reductions.py`.
"""

from __future__ import annotations

import operator
from typing import Any

from tracejit.ir.originals import np
from tracejit.objects.composites.registry import builtin, usually

_INT64, _FLOAT64, _ARRAY, _EMPTY = np.int64, np.float64, np.array, np.empty
_NDARRAY, _STACK = np.ndarray, np.stack
_LEAST, _MOST = -(1 << 63), (1 << 63) - 1
#: How far chances may sum from 1. NumPy allows 1.49e-8, but sums them more precisely.
_TOLERANCE = 1e-8


def _are_all(items: list[Any], cls: Any) -> bool:
    for item in items:
        if cls is float and type(item) is not float and type(item) is not _FLOAT64:
            return False
        if (
            cls is int
            and type(item) is not _INT64
            and not (type(item) is int and _LEAST < item <= _MOST)
        ):
            return False
    return len(items) > 0


def as_array(items: list[Any], cls: Any) -> Any:
    if not usually(_are_all(items, cls)):
        return builtin(_ARRAY, items)
    made = _EMPTY(len(items), cls)
    for k, item in enumerate(items):
        made[k] = item
    return made


def on_array(function: Any, items: list[Any], cls: Any) -> Any:
    return function(as_array(items, cls))


def gathered(array: Any, indices: list[Any]) -> Any:
    """`array[indices]`, for an array with one axis."""
    if not usually(_are_all(indices, int) and _are_within(indices, len(array))):
        return builtin(operator.getitem, array, indices)
    made = _EMPTY(len(indices), array.dtype)
    for k, index in enumerate(indices):
        made[k] = array[index]
    return made


def _are_within(indices: list[Any], length: int) -> bool:
    for index in indices:  # noqa: SIM110
        if not -length <= index < length:
            return False
    return True


def _are_rows(rows: list[Any], dtype: Any) -> bool:
    for row in rows:
        is_vector = type(row) is _NDARRAY and row.ndim == 1 and row.dtype is dtype
        if not is_vector or len(row) != len(rows[0]):
            return False
    return len(rows) > 1 and len(rows[0]) > 1


def stacked(rows: list[Any], axis: int, dtype: Any) -> Any:
    """`np.stack` of vectors, which has a loop in Python where `np.array` has none."""
    if not usually(_are_rows(rows, dtype)):
        return builtin(_STACK, rows, axis)
    return builtin(_ARRAY, rows).T.copy() if axis else builtin(_ARRAY, rows)


def _are_options(options: Any, cls: Any) -> bool:
    if cls is None:
        return (options if type(options) is int else len(options)) > 0
    return _are_all(options, cls)


def _option(options: Any, position: int, cls: Any) -> Any:
    if cls is None:
        return position if type(options) is int else options[position]
    return _INT64(options[position]) if cls is int else _FLOAT64(options[position])


def choice(method: Any, integer: Any, generator: Any, options: Any, cls: Any) -> Any:
    """One of an int's range, of a vector, or of a list of `cls`. `integer` draws its position."""
    if not usually(_are_options(options, cls)):
        return builtin(method, generator, options)
    count = options if type(options) is int else len(options)
    return _option(options, int(integer(generator, count)), cls)


def _total_of(chances: Any) -> float:
    total = 0.0
    for chance in chances:
        if (type(chance) is not float and type(chance) is not _FLOAT64) or not 0 <= chance < 2:
            return 0.0
        total += float(chance)
    return total


def weighted_choice(
    method: Any, unit: Any, generator: Any, options: Any, cls: Any, chances: Any
) -> Any:
    """The same with `p=chances`. `unit` draws a number below 1."""
    count, total = options if type(options) is int else len(options), _total_of(chances)
    is_sound = len(chances) == count and abs(total - 1) < _TOLERANCE
    if not usually(is_sound and _are_options(options, cls)):
        return builtin(method, generator, options, None, True, chances)
    drawn, running, position = unit(generator), 0.0, 0
    for chance in chances:
        running += float(chance)
        position += running / total <= drawn
    return _option(options, position, cls)
