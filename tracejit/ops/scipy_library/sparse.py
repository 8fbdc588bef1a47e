"""A sparse matrix times a dense vector or matrix, by the loops that SciPy has in C++.

Each sum takes its terms in SciPy's order. A matrix comes as the name of its layout, its shape, and
the arrays that `frontend/calls/sparse.py` lists for the layout. SciPy trusts its indices. Here one
that is out of range fails a check, and SciPy gets the call.
"""

from __future__ import annotations

from typing import Any

from tracejit.ir.originals import np
from tracejit.ir.poly import Index
from tracejit.ir.python.expressions import estimate
from tracejit.ir.values import Operand, Scalar, values_in
from tracejit.ops import elementwise, numbers
from tracejit.ops.intrinsics import (
    as_size,
    decline,
    item,
    plausible,
    promoted,
    same_shape,
    set_item,
    silent,
    span,
)
from tracejit.ops.recorder import Recorder
from tracejit.ops.table import intrinsic

#: The dense columns, and the products in all, from which threads repay copying a CSC product.
_MIN_SHARED_COLUMNS, _MIN_SHARED_TERMS = 16, 2**19


def product(layout: str, shape: Any, arrays: Any, x: Any) -> Any:
    """`a @ x`."""
    height, dtype = as_size(shape[0]), promoted(arrays[0], x)
    if x.ndim not in (1, 2) or dtype.kind == "b" or dtype == np.float16:
        decline()
    same_shape(x.shape[:1], shape[1:])
    x = x.astype(dtype, copy=False)
    if layout == "csr":
        return _row_sums(height, x, *arrays) if x.ndim == 1 else silent(_rows(height, x, *arrays))
    if layout == "csc" and x.ndim == 2 and _is_wide(x.shape[1], len(arrays[0])):
        return silent(_by_halves(height, x, *arrays))
    result = np.zeros((height, *x.shape[1:]), dtype)
    if layout == "csc":
        _add_columns(result, x, *arrays)
    elif layout == "coo":
        _add_entries(result, x, *arrays)
    else:
        _add_diagonals(result, x, *arrays)
    return silent(result)


@intrinsic
def _run(rec: Recorder, start: Index, stop: Index, size: Index, runs: Index) -> tuple[Index, Index]:
    """The start and length of one of the `runs` into which `size` items are cut."""
    for end in (start, stop):
        _within(rec, end, size + 1)
    length = rec.integer(np.subtract, [stop, start], scalar=True)
    values_in(length)[0].example = max(estimate(size) // max(estimate(runs), 1), 1)
    return start, length


@intrinsic
def _within(rec: Recorder, index: Operand, size: Index) -> Index:
    """An index, checked to be in range. Read as unsigned, a negative one is too large."""
    index = numbers.as_index(rec, index)
    unsigned = [numbers.convert(rec, x, Scalar(np.dtype(np.uint64))) for x in (index, size)]
    rec.check(elementwise.apply(rec, np.less, unsigned), "a sparse matrix has an invalid index")
    return index


def _entries(major: int, data: Any, indices: Any, starts: Any) -> Any:
    """The positions in `data` and `indices` of one row of a CSR matrix, or column of a CSC one."""
    same_shape(data.shape, indices.shape)
    start, stop = int(item(starts, major)), int(item(starts, major + 1))
    start, length = _run(start, stop, len(data), len(starts) - 1)
    return range(start, start + length)


def _index(indices: Any, position: int, size: int) -> Any:
    return _within(item(indices, position), size)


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
        set_item(result, row, silent(total))
    return result


def _rows(height: int, x: Any, data: Any, indices: Any, starts: Any) -> Any:
    same_shape(starts.shape, (height + 1,))
    result = np.empty((height, x.shape[1]), x.dtype)
    for row in range(height):
        total = np.zeros(x.shape[1], x.dtype)
        for k in _entries(row, data, indices, starts):
            total += np.multiply(item(data, k), item(x, _index(indices, k, len(x))))
        item(result, row)[...] = total
    return result


def _add_columns(result: Any, x: Any, data: Any, indices: Any, starts: Any) -> None:
    same_shape(starts.shape, (len(x) + 1,))
    for column in range(len(x)):
        for k in _entries(column, data, indices, starts):
            _add_term(result, _index(indices, k, len(result)), item(data, k), x, column)


def _is_wide(columns: int, entries: int) -> Any:
    return plausible((columns >= _MIN_SHARED_COLUMNS) & (columns * entries >= _MIN_SHARED_TERMS))


def _by_halves(height: int, x: Any, *arrays: Any) -> Any:
    """A CSC product for each half of `x`'s columns, so that two threads share it and no sum.

    Sharing out the result's rows cannot pay, since every thread would scan every entry.
    """
    width = as_size((x.shape[1] + 1) // 2)
    halves, second = np.zeros((2, height, width), x.dtype), as_size(x.shape[1] - width)
    for half in range(len(halves)):
        _add_columns(item(halves, half), span(x, half * second, width, 1), *arrays)
    result = np.empty((height, x.shape[1]), x.dtype)
    span(result, 0, width, 1)[...] = halves[0]
    span(result, second, width, 1)[...] = halves[1]
    return result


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
