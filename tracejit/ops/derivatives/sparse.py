"""A sparse matrix times a dense vector or matrix, as a gather and a scatter of its own arrays."""

from __future__ import annotations

from typing import Any

from tracejit.ir.originals import np
from tracejit.ops.intrinsics import as_size, decline, same_shape


def _entries(a: Any, layout: str, height: int, width: int) -> Any:
    """The row, column and value of each stored element."""
    if layout == "coo":
        return (*a.coords, a.data)
    if layout == "dia":
        columns = np.arange(a.data.shape[1]) + 0 * a.offsets[:, None]
        rows = columns - a.offsets[:, None]
        is_inside = (rows >= 0) & (rows < height) & (columns < width)
        return rows[is_inside], columns[is_inside], a.data[is_inside]
    if layout not in ("csr", "csc"):
        decline()
    starts = a.indptr
    major = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
    minor, values = a.indices[: len(major)], a.data[: len(major)]
    return (major, minor, values) if layout == "csr" else (minor, major, values)


def transposed(a: Any, cls: Any) -> Any:
    """`a.T`. A CSR matrix's arrays are those of its transpose as a CSC matrix, and the reverse."""
    result = object.__new__(cls)
    result._shape, result.maxprint = a._shape[::-1], a.maxprint
    result.data, result.indices, result.indptr = a.data, a.indices, a.indptr
    if len(result._shape) != 2:
        decline()
    return result


def product(a: Any, layout: str, x: Any, is_transposed: bool) -> Any:
    """`a @ x`, or else `x @ a`."""
    if x.ndim not in (1, 2) or x.dtype.char not in "fdFD":
        decline()
    shape = a._shape  # The public property leads to more of SciPy's code than is inlined.
    if len(shape) != 2:
        decline()
    (height, width), (rows, columns, values) = shape, _entries(a, layout, *shape)
    if is_transposed:
        height, width, rows, columns, x = width, height, columns, rows, x.T
    same_shape(x.shape[:1], (width,))
    terms = (values if x.ndim == 1 else values[:, None]) * x[columns]
    result = np.zeros((as_size(height), *x.shape[1:]), terms.dtype)
    np.add.at(result, rows, terms)
    return result.T if is_transposed else result
