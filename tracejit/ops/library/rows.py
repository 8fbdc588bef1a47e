"""The joining functions, for a list that `stacked_lists.py` keeps as the rows of a new array."""

from __future__ import annotations

from typing import Any

from tracejit.ir.originals import np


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


JOINS: dict[Any, Any] = {
    np.stack: stack,
    np.concatenate: concatenate,
    np.vstack: vstack,
    np.hstack: hstack,
}
