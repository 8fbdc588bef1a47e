"""A sparse matrix times a dense vector or matrix, by the loops that SciPy has in C++.

Each sum takes its terms in SciPy's order. A matrix comes as the name of its layout, its shape, and
the arrays that `frontend/calls/sparse.py` lists for the layout. SciPy trusts its indices. Here one
that is out of range fails a check, and SciPy gets the call.
"""

from __future__ import annotations

from typing import Any

from tracejit.ir.originals import np
from tracejit.ops.intrinsics import (
    as_size,
    decline,
    item,
    promoted,
    same_shape,
    set_item,
    silent,
    span,
)


def product(layout: str, shape: Any, arrays: Any, x: Any) -> Any:
    """`a @ x`."""
    height, dtype = as_size(shape[0]), promoted(arrays[0], x)
    if x.ndim not in (1, 2) or dtype.kind == "b" or dtype == np.float16:
        decline()
    same_shape(x.shape[:1], shape[1:])
    x = x.astype(dtype, copy=False)
    if layout == "csr" and x.ndim == 1:
        return silent(_row_sums(height, x, *arrays))
    result = np.zeros((height, *x.shape[1:]), dtype)
    if layout == "csr":
        _add_rows(result, x, *arrays)
    elif layout == "csc":
        _add_columns(result, x, *arrays)
    elif layout == "coo":
        _add_entries(result, x, *arrays)
    else:
        _add_diagonals(result, x, *arrays)
    return silent(result)


def _entries(major: int, data: Any, indices: Any, starts: Any) -> Any:
    """The positions in `data` and `indices` of one row of a CSR matrix, or column of a CSC one."""
    start, stop = item(starts, major), item(starts, major + 1)
    assert (start >= 0) & (stop <= min(len(data), len(indices)))
    return range(start, stop)


def _index(indices: Any, position: int, size: int) -> int:
    index = int(item(indices, position))
    assert np.int64(index).astype(np.uint64) < np.uint64(size)
    return index


def _add_term(result: Any, row: int, factor: Any, x: Any, column: int) -> None:
    total = np.add(item(result, row), np.multiply(factor, item(x, column)))
    if x.ndim == 1:
        set_item(result, row, total)
    else:
        item(result, row)[...] = total


def _row_sums(height: int, x: Any, data: Any, indices: Any, starts: Any) -> Any:
    same_shape(starts.shape, (height + 1,))
    result = np.empty(height, x.dtype)
    for row in range(height):
        total = x.dtype.type(0)
        for k in _entries(row, data, indices, starts):
            total = np.add(total, np.multiply(item(data, k), item(x, _index(indices, k, len(x)))))
        set_item(result, row, total)
    return result


def _add_rows(result: Any, x: Any, data: Any, indices: Any, starts: Any) -> None:
    same_shape(starts.shape, (len(result) + 1,))
    for row in range(len(result)):
        for k in _entries(row, data, indices, starts):
            _add_term(result, row, item(data, k), x, _index(indices, k, len(x)))


def _add_columns(result: Any, x: Any, data: Any, indices: Any, starts: Any) -> None:
    same_shape(starts.shape, (len(x) + 1,))
    for column in range(len(x)):
        for k in _entries(column, data, indices, starts):
            _add_term(result, _index(indices, k, len(result)), item(data, k), x, column)


def _add_entries(result: Any, x: Any, data: Any, rows: Any, columns: Any) -> None:
    same_shape((*rows.shape, *columns.shape), data.shape * 2)
    for k in range(len(data)):
        row, column = _index(rows, k, len(result)), _index(columns, k, len(x))
        _add_term(result, row, item(data, k), x, column)


def _add_diagonals(result: Any, x: Any, data: Any, offsets: Any) -> None:
    same_shape(offsets.shape, data.shape[:1])
    for k in range(len(offsets)):
        offset = int(item(offsets, k))
        first = max(offset, 0)
        count = as_size(max(min(len(result) + offset, len(x), data.shape[1]) - first, 0))
        factors = span(item(data, k), first, count)
        rows = span(result, first - offset, count)
        rows += (factors if x.ndim == 1 else factors[:, None]) * span(x, first, count)


def diagonal(shape: Any, data: Any, indices: Any, starts: Any, length: int) -> Any:
    """The main diagonal of a CSR or CSC matrix with so many rows or columns. Duplicates add up."""
    if data.dtype.kind == "b" or data.dtype == np.float16:
        decline()
    same_shape(starts.shape, (length + 1,))
    result = np.empty(min(as_size(shape[0]), as_size(shape[1])), data.dtype)
    for major in range(len(result)):
        total = data.dtype.type(0)
        for k in _entries(major, data, indices, starts):
            if item(indices, k) == major:
                total = np.add(total, item(data, k))
        set_item(result, major, total)
    return silent(result)
