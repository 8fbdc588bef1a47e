"""A sparse matrix times a dense vector or matrix, as a gather and a scatter of its own arrays."""

from __future__ import annotations

from typing import Any

from tracejit.ir.originals import np
from tracejit.ops.intrinsics import as_size, decline, same_shape


def _entries(layout: str, height: int, width: int, data: Any, *structure: Any) -> Any:
    """The row, column and value of each stored element."""
    if layout == "coo":
        return (*structure, data)
    if layout == "dia":
        offsets = structure[0][:, None]
        columns = np.arange(data.shape[1]) + 0 * offsets
        rows = columns - offsets
        is_inside = (rows >= 0) & (rows < height) & (columns < width)
        return rows[is_inside], columns[is_inside], data[is_inside]
    indices, starts = structure
    major = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
    minor, values = indices[: len(major)], data[: len(major)]
    return (major, minor, values) if layout == "csr" else (minor, major, values)


def product(layout: str, shape: Any, arrays: Any, x: Any, is_transposed: bool) -> Any:
    """`a @ x`, or else `x @ a`. See `frontend/calls/sparse.py` for the parts of `a`."""
    if x.ndim not in (1, 2) or x.dtype.char not in "fdFD":
        decline()
    (height, width), (rows, columns, values) = shape, _entries(layout, *shape, *arrays)
    if is_transposed:
        height, width, rows, columns, x = width, height, columns, rows, x.T
    same_shape(x.shape[:1], (width,))
    terms = (values if x.ndim == 1 else values[:, None]) * x[columns]
    result = np.zeros((as_size(height), *x.shape[1:]), terms.dtype)
    np.add.at(result, rows, terms)
    return result.T if is_transposed else result
