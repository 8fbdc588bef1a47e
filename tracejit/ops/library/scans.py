"""Running totals and differences."""

from __future__ import annotations

from typing import Any

import numpy as np

from tracejit.ops.table import composite, decline
from tracejit.ops.views import as_axes, fixed


def along(axis: int, part: Any) -> tuple[Any, ...]:
    """The key that applies `part` to one axis."""
    return (*(slice(None),) * axis, part)


@composite((np.ufunc, "accumulate"))
def accumulate(fn: Any, array: Any, axis: Any = 0, dtype: Any = None) -> Any:
    array = np.asarray(array)
    (axis,) = as_axes(axis, array.ndim)
    dtype = np.sum(array[along(axis, slice(0))], dtype=dtype).dtype if (
        fn is np.add or fn is np.multiply
    ) else array.dtype if dtype is None else dtype  # fmt: skip
    result = np.empty_like(array, dtype=dtype)
    source, target = np.moveaxis(array, axis, -1), np.moveaxis(result, axis, -1)
    length = array.shape[axis]
    if length == 0:
        return result
    if axis == array.ndim - 1:
        for row in np.ndindex(source.shape[:-1]):
            total = source[row][0].astype(dtype)
            target[row][0] = total
            for k in range(1, length):
                total = fn(total, source[row][k].astype(dtype))
                if total.dtype != dtype:
                    decline()
                target[row][k] = total
    else:
        target[..., 0] = source[..., 0]
        for k in range(1, length):
            fn(target[..., k - 1], source[..., k].astype(dtype), out=target[..., k])
    return result


@composite(np.cumsum, (np.ndarray, "cumsum"))
def cumsum(a: Any, axis: Any = None, dtype: Any = None) -> Any:
    if axis is None:
        return accumulate(np.add, np.ravel(a), 0, dtype)
    return accumulate(np.add, a, axis, dtype)


@composite(np.cumprod, (np.ndarray, "cumprod"))
def cumprod(a: Any, axis: Any = None, dtype: Any = None) -> Any:
    if axis is None:
        return accumulate(np.multiply, np.ravel(a), 0, dtype)
    return accumulate(np.multiply, a, axis, dtype)


@composite(np.diff)
def diff(a: Any, n: Any = 1, axis: Any = -1) -> Any:
    a = np.asarray(a)
    (axis,) = as_axes(axis, a.ndim)
    assert n >= 0
    for _ in (None,) * fixed(n):
        after, before = a[along(axis, slice(1, None))], a[along(axis, slice(-1))]
        a = after != before if a.dtype == bool else after - before
    return a
