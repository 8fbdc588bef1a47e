"""Products and norms."""

from __future__ import annotations

from typing import Any

from tracejit.ir.originals import np
from tracejit.ops.intrinsics import (
    as_axes,
    as_int,
    as_ints,
    decline,
    fixed,
    is_contiguous,
    listed,
    numeric,
    plausible,
    promoted,
    same_shape,
    set_item,
    silent,
    span,
    stretched,
    warning_as_dot,
    windows,
)
from tracejit.ops.library.helpers import axes_of, is_inexact, magnitude_squared
from tracejit.ops.reductions import reduce
from tracejit.ops.table import composite

#: NumPy calls BLAS for each element of a convolution, which pays for longer kernels.
_MAX_TAPS = 512


@composite(np.outer)
def outer(a: Any, b: Any, out: Any = None) -> Any:
    return np.multiply(numeric(a).reshape(-1)[:, None], numeric(b).reshape(-1), out)


@composite(np.inner)
def inner(a: Any, b: Any, /) -> Any:
    a, b = numeric(a), numeric(b)
    if a.ndim == 0 or b.ndim not in (1, 2):
        decline()
    return np.dot(a, b.T)


@composite(np.vdot)
def vdot(a: Any, b: Any, /) -> Any:
    return silent(np.matmul(numeric(a).reshape(-1).conj(), numeric(b).reshape(-1)))


@composite(np.vecdot)
def vecdot(x1: Any, x2: Any, /) -> Any:
    x1, x2 = numeric(x1), numeric(x2)
    if x1.ndim == 0 or x2.ndim == 0 or not (is_contiguous(x1) and is_contiguous(x2)):
        decline()
    same_shape(x1.shape[-1:], x2.shape[-1:])
    return reduce(np.add, x1.conj() * x2, -1, promoted(x1, x2), False)


@composite(np.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    a, b = numeric(a), numeric(b)
    if isinstance(axes, (list, tuple)):
        left, right = listed(axes)
    else:
        count = fixed(as_int(axes))
        left, right = tuple(range(-count, 0)), tuple(range(count))
    left, right = as_axes(as_ints(left), a.ndim), as_axes(as_ints(right), b.ndim)
    same_shape([a.shape[k] for k in left], [b.shape[k] for k in right])
    rows = tuple([k for k in axes_of(a) if k not in left])
    columns = tuple([k for k in axes_of(b) if k not in right])
    height, width = (_size(a, rows),) if rows else (), (_size(b, columns),) if columns else ()
    first = a.transpose(rows + left).reshape((*height, _size(a, left)))
    second = b.transpose(right + columns).reshape((_size(b, right), *width))
    shape = [a.shape[k] for k in rows] + [b.shape[k] for k in columns]
    return numeric(np.dot(first, second)).reshape(shape)


def _size(a: Any, axes: Any) -> Any:
    size = 1
    for axis in axes:
        size = size * a.shape[axis]
    return size


@composite(np.kron)
def kron(a: Any, b: Any) -> Any:
    a, b = numeric(a), numeric(b)
    if a.ndim == 0 or a.ndim != b.ndim:
        decline()
    ndim = 2 * a.ndim
    left = np.expand_dims(a, tuple(range(1, ndim, 2)))
    right = np.expand_dims(b, tuple(range(0, ndim, 2)))
    if not (is_contiguous(a) and is_contiguous(b)):
        decline()
    return (left * right).copy().reshape([a.shape[k] * b.shape[k] for k in axes_of(a)])


@composite(np.cross)
def cross(a: Any, b: Any, *, axis: Any = None) -> Any:
    axis = -1 if axis is None else axis
    a, b = np.moveaxis(numeric(a), axis, -1), np.moveaxis(numeric(b), axis, -1)
    if not (plausible(a.shape[-1] == 3) and plausible(b.shape[-1] == 3)):
        decline()
    same_shape((a.shape[-1], b.shape[-1]), (3, 3))
    dtype = promoted(a, b)
    a, b = stretched(a.astype(dtype, copy=False), b.astype(dtype, copy=False))
    result = np.empty((*a.shape[:-1], 3), dtype)
    for i, j, k in ((0, 1, 2), (1, 2, 0), (2, 0, 1)):
        result[..., i] = np.subtract(
            np.multiply(a[..., j], b[..., k]), np.multiply(a[..., k], b[..., j])
        )
    return np.moveaxis(result, -1, axis)


def _slide(a: Any, kernel: Any, mode: Any) -> Any:
    """Correlate a vector with a kernel of at most its length."""
    if mode not in ("valid", "same", "full") or not plausible(len(kernel) <= _MAX_TAPS):
        decline()
    dtype, taps = promoted(a, kernel), len(kernel)
    if dtype == np.float16:
        decline()
    assert taps > 0
    assert len(a) >= taps
    a, kernel = a.astype(dtype, copy=False), kernel.astype(dtype, copy=False)
    before = 0 if mode == "valid" else taps - 1 if mode == "full" else taps // 2
    length = len(a) if mode == "same" else len(a) - taps + 1 + 2 * before
    result = np.empty(length, dtype)
    inner = len(a) - taps + 1
    span(result, before, inner)[...] = (windows(a, taps, 0) * kernel).sum(1, dtype)
    for k in range(before):  # At the ends, the kernel hangs over.
        count = taps - before + k
        set_item(result, k, (span(a, 0, count) * span(kernel, before - k, count)).sum(0, dtype))
    for k in range(length - before - inner):
        count = taps - 1 - k
        total = (span(a, inner + k, count) * span(kernel, 0, count)).sum(0, dtype)
        set_item(result, before + inner + k, total)
    return silent(result)


def _vectors(a: Any, v: Any) -> tuple[Any, Any]:
    a, v = numeric(a), numeric(v)
    if a.ndim != 1 or v.ndim != 1:
        decline()
    return a, v


@composite(np.convolve)
def convolve(a: Any, v: Any, mode: Any = "full") -> Any:
    a, v = _vectors(a, v)
    if plausible(len(a) >= len(v)):
        return _slide(a, v[::-1], mode)
    return _slide(v, a[::-1], mode)


@composite(np.correlate)
def correlate(a: Any, v: Any, mode: Any = "valid") -> Any:
    a, v = _vectors(a, v)
    if not plausible(len(a) >= len(v)):
        decline()
    return _slide(a, v.conj(), mode)


def _vector_norm(x: Any, order: Any, axis: Any, keepdims: Any) -> Any:
    if order == np.inf:
        return abs(x).max(axis, keepdims=keepdims)
    if order == -np.inf:
        return abs(x).min(axis, keepdims=keepdims)
    if order == 0:
        return (x != 0).astype(x.real.dtype).sum(axis, keepdims=keepdims)
    if order == 1:
        return abs(x).sum(axis, keepdims=keepdims)
    total = (abs(x) ** order).sum(axis, keepdims=keepdims)
    return total ** np.reciprocal(order, dtype=total.dtype)


@composite(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    x = numeric(x)
    if not is_inexact(x):
        x = x.astype(np.float64)
    if isinstance(axis, (list, range)):
        decline()
    axes = as_axes(axis, x.ndim)
    order = ord if ord is None or isinstance(ord, str) else fixed(ord)
    if order is None:
        is_euclidean = axis is None or len(axes) in (1, 2)
    else:
        is_euclidean = len(axes) == 2 if order == "fro" else order == 2 and len(axes) == 1
    if is_euclidean:
        total = reduce(np.add, magnitude_squared(x), axes, None, keepdims)
        return np.sqrt(warning_as_dot(total) if axis is None else total)
    if len(axes) == 1 and isinstance(order, (int, float)):
        return _vector_norm(x, order if isinstance(order, int) else float(order), axes, keepdims)
    if axis is None and x.ndim == 2 and order in (2, -2, "nuc") and not fixed(keepdims):
        values = np.linalg.svdvals(x)
        return values.sum() if order == "nuc" else values[0 if order == 2 else -1]
    if len(axes) != 2 or order not in (1, np.inf):
        decline()
    sums = abs(x).sum(axes[0] if order == 1 else axes[1], keepdims=True)
    return sums.max(axes, keepdims=keepdims)
