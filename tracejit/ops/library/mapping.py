"""The loops of NumPy's functions that call a function of the user's.

`frontend/calls/callbacks.py` prepares their arguments, and makes sure that the function changes
nothing. So it may be called in any order, and again by NumPy after an exit.
"""

from __future__ import annotations

from typing import Any

from tracejit.ir.originals import np
from tracejit.ops.intrinsics import decline, listed, numeric, plain_dtype, same_shape
from tracejit.ops.library.helpers import placed


def call_with(function: Any, values: Any, names: tuple[str, ...]) -> Any:
    """Call `function`, and give it the last values by name."""
    count = len(values) - len(names)
    result = function(*values[:count], **dict(zip(names, values[count:], strict=True)))
    assert result is not None  # The end of an `if` and `elif` that cover every case.
    if isinstance(result, tuple) and len(result) == 1:
        decline()  # `np.vectorize` takes it for one result, and not for a tuple of them.
    return result


def map_elements(results: Any, function: Any, values: Any, mapped: Any, names: Any) -> None:
    """`np.vectorize`. The values that are `mapped` have the shape of the results."""
    for index in np.ndindex(results[0].shape):
        items = [x[index].item() if each else x for x, each in zip(values, mapped, strict=True)]
        found = call_with(function, items, names)
        found = found if isinstance(found, tuple) else (found,)
        if len(found) != len(results):
            decline()
        for result, number in zip(results, found, strict=True):
            result[index] = number


def map_blocks(
    results: Any, rank: int, function: Any, values: Any, mapped: Any, names: Any, is_single: bool
) -> None:
    """Call `function` at each index of the first `rank` axes, on what lies there."""
    for index in np.ndindex(results[0].shape[:rank]):
        items = [x[index] if each else x for x, each in zip(values, mapped, strict=True)]
        found = call_with(function, items, names)
        for result, block in zip(results, (found,) if is_single else found, strict=True):
            result[(*index, ...)] = numeric(block)


def grid(shape: Any, axis: int, dtype: Any) -> Any:
    """`np.indices(shape, dtype)[axis]`."""
    positions = np.arange(shape[axis], dtype=plain_dtype(dtype))
    return np.broadcast_to(placed(positions, axis, len(shape)), shape).copy()


def piecewise(x: Any, conditions: Any, pieces: Any, /, *args: Any, **kwargs: Any) -> Any:
    x, pieces = numeric(x), listed(pieces)
    if x.ndim == 0:
        return _piecewise_of_number(x, conditions, pieces, args, kwargs)
    if isinstance(conditions, np.ndarray) and conditions.ndim == x.ndim == 1:
        conditions = (conditions,)
    masks = []
    for condition in listed(conditions):
        if not isinstance(condition, np.ndarray) or condition.ndim != x.ndim:
            decline()
        same_shape(condition.shape, x.shape)
        masks.append(condition.astype(bool, copy=False))
    result = np.zeros_like(x)
    for mask, piece in zip(_with_default(masks, len(pieces)), pieces, strict=True):
        if isinstance(piece, (int, float, complex, np.generic, np.ndarray)):
            result[mask] = piece
        elif mask.any():
            result[mask] = piece(x[mask], *args, **kwargs)
    return result


def _piecewise_of_number(x: Any, conditions: Any, pieces: Any, args: Any, kwargs: Any) -> Any:
    masks = []
    for condition in listed(conditions):
        if not isinstance(condition, (bool, np.bool_)):
            decline()
        masks.append(np.bool_(condition))
    result = np.zeros_like(x)
    for mask, piece in zip(_with_default(masks, len(pieces)), pieces, strict=True):
        if mask:
            is_number = isinstance(piece, (int, float, complex, np.generic))
            result[None][:] = piece if is_number else piece(x[None].copy(), *args, **kwargs)
    return result


def _with_default(masks: Any, count: int) -> Any:
    """One mask for each piece. A spare piece applies wherever no other does."""
    if not masks or count - len(masks) not in (0, 1):
        decline()
    if count == len(masks):
        return masks
    covered = masks[0]
    for mask in masks[1:]:
        covered = covered | mask
    return [*masks, ~covered]
