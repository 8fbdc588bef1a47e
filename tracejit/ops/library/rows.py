"""The joining functions, for a list that `stacked_lists.py` keeps as the rows of a new array."""

from __future__ import annotations

from typing import Any

from tracejit.ir.originals import np
from tracejit.ops.intrinsics import advanced, as_axis, same_shape, span


def stack(rows: Any, axis: Any = 0) -> Any:
    return np.ascontiguousarray(np.moveaxis(rows, 0, axis))


def concatenate(rows: Any, axis: Any = 0) -> Any:
    assert -rows.ndim < axis < rows.ndim - 1
    axis = axis % (rows.ndim - 1)
    whole = stack(rows, axis)
    shape = whole.shape
    return whole.reshape((*shape[:axis], shape[axis] * shape[axis + 1], *shape[axis + 2 :]))


def vstack(rows: Any) -> Any:
    return rows[:, None] if rows.ndim == 1 else rows if rows.ndim == 2 else concatenate(rows)


def hstack(rows: Any) -> Any:
    return rows if rows.ndim == 1 else concatenate(rows, 0 if rows.ndim == 2 else 1)


def are_equal(lengths: Any) -> Any:
    return (lengths == lengths[0]).all()


def _end_to_end(items: Any, axis: Any, prepare: Any) -> Any:
    """Concatenate a list whose items differ in shape."""
    first, total = prepare(items[0]), 0
    axis = as_axis(axis, first.ndim)
    before, after = first.shape[:axis], first.shape[axis + 1 :]
    for item in items:
        shape = prepare(item).shape
        same_shape((*shape[:axis], *shape[axis + 1 :]), (*before, *after))
        total = advanced(total, shape[axis])
    result, start = np.empty((*before, total, *after), first.dtype), 0
    for item in items:
        part = prepare(item)
        span(result, start, part.shape[axis], axis)[...] = part
        start = advanced(start, part.shape[axis])
    return result


def concatenate_ragged(items: Any, axis: Any = 0) -> Any:
    return _end_to_end(items, 0 if axis is None else axis, np.ravel if axis is None else np.asarray)


def vstack_ragged(items: Any) -> Any:
    return _end_to_end(items, 0, np.atleast_2d)


def hstack_ragged(items: Any) -> Any:
    return _end_to_end(items, int(items[0].ndim > 1), np.asarray)


#: These take the list itself.
RAGGED_JOINS: dict[Any, Any] = {
    np.concatenate: concatenate_ragged,
    np.vstack: vstack_ragged,
    np.hstack: hstack_ragged,
}
JOINS: dict[Any, Any] = {
    np.stack: stack,
    np.concatenate: concatenate,
    np.vstack: vstack,
    np.hstack: hstack,
}
