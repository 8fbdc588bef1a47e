"""What several composites share. A loop over a tuple is unrolled, and one over a range is not."""

from __future__ import annotations

from typing import Any

from tracejit.ir.originals import np
from tracejit.ops.elementwise import store_result
from tracejit.ops.intrinsics import decline, same_shape


def axes_of(a: Any) -> tuple[int, ...]:
    return tuple(range(a.ndim))


def along(axis: int, part: Any) -> tuple[Any, ...]:
    """The key that applies `part` to one axis."""
    return (*(slice(None),) * axis, part)


def placed(vector: Any, axis: int, ndim: int) -> Any:
    """A vector along one axis of `ndim`, ready to broadcast."""
    return vector[(*(None,) * axis, slice(None), *(None,) * (ndim - axis - 1))]


def scalar_if_0d(a: Any) -> Any:
    return a[()] if a.ndim == 0 else a


def is_inexact(a: Any) -> Any:
    return a.dtype.kind in "fc"


def magnitude_squared(x: Any) -> Any:
    return x.real * x.real + x.imag * x.imag if x.dtype.kind == "c" else x * x


def deliver(result: Any, out: Any) -> Any:
    """Return a result, or store it in `out`, which would otherwise set its precision."""
    if out is None:
        return result
    if not isinstance(out, np.ndarray) or out.dtype != result.dtype:
        decline()
    same_shape(out.shape, result.shape)
    return store_result(out, result)
