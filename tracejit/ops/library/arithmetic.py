"""Functions of each element that are not ufuncs of one result."""

from __future__ import annotations

from typing import Any

from tracejit.ir.originals import math, np
from tracejit.ops.intrinsics import (
    as_int,
    decline,
    fixed,
    is_contiguous,
    numeric,
    plausible,
    promoted,
    same_shape,
    weak_or_array,
)
from tracejit.ops.library.helpers import deliver, is_inexact, scalar_if_0d
from tracejit.ops.table import composite

#: Powers of ten up to this one are exact.
_EXACT_POWERS = 22
_MAX_UNROLLED = 32
#: Older versions of NumPy return the very array of integers that they are given.
_ROUND_COPIES = np.round(_integers := np.arange(2)) is not _integers


@composite((np.ndarray, "conj"), (np.ndarray, "conjugate"))
def conjugate(a: Any) -> Any:
    return np.conjugate(a) if a.dtype.kind == "c" else a


@composite(np.round, np.around, (np.ndarray, "round"))
def round_(a: Any, decimals: Any = 0, out: Any = None) -> Any:
    a, decimals = numeric(a), fixed(as_int(decimals))
    if a.dtype.kind in "iu" and decimals >= 0 and out is None:
        return scalar_if_0d(a.copy("K") if _ROUND_COPIES else a)
    if a.dtype.kind in "iu" and decimals < 0 and out is None:
        return round_(a.astype(np.float64), decimals).astype(a.dtype) if a.ndim < 2 else decline()
    if a.dtype.char not in "fd" or abs(decimals) > _EXACT_POWERS:
        decline()
    if decimals == 0:
        return deliver(np.rint(a), out)
    scale = 10.0 ** abs(decimals)
    result = np.rint(a * scale) / scale if decimals > 0 else np.rint(a / scale) * scale
    return deliver(result.copy("F" if not is_contiguous(a) and is_contiguous(a.T) else "C"), out)


@composite(np.modf)
def modf(x: Any, /) -> Any:
    x = numeric(x)
    if x.dtype.char not in "fd":
        decline()
    finite = np.where(np.isinf(x), 0, x)
    return np.copysign(finite - np.trunc(finite), x), np.trunc(x)


@composite(np.sinc)
def sinc(x: Any) -> Any:
    x = np.pi * numeric(x)
    if x.dtype.kind != "f":
        decline()
    y = np.where(x != 0, x, np.finfo(x.dtype).eps)
    return np.sin(y) / y


@composite(np.angle)
def angle(z: Any, deg: Any = False) -> Any:
    z = numeric(z)
    radians = np.arctan2(z.imag, z.real) if z.dtype.kind == "c" else np.arctan2(0, z)
    return radians * (180 / np.pi) if fixed(deg) else radians


@composite(np.nan_to_num)
def nan_to_num(x: Any, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    x = numeric(x).copy("K")
    if not is_inexact(x):
        return scalar_if_0d(x)
    limits, number = np.finfo(x.dtype), x.dtype.type
    high = limits.max if posinf is None else posinf
    low = limits.min if neginf is None else neginf
    if x.dtype.kind == "c" or numeric(nan).ndim or numeric(high).ndim or numeric(low).ndim:
        decline()
    bounded = np.where(x == np.inf, number(high), np.where(x == -np.inf, number(low), x))
    return scalar_if_0d(np.where(np.isnan(x), number(nan), bounded))


def _infinities(function: Any, infinity: float) -> None:
    @composite(function)
    def is_infinity(x: Any) -> Any:
        x = numeric(x)
        if x.dtype.kind == "c":
            decline()
        return x == infinity


_infinities(np.isposinf, np.inf)
_infinities(np.isneginf, -np.inf)


@composite(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: Any = False) -> Any:
    x, y = weak_or_array(a), weak_or_array(b)
    if not isinstance(rtol, (int, float)) or not isinstance(atol, (int, float)):
        decline()
    assert np.isfinite(rtol) & np.isfinite(atol)
    if isinstance(y, (np.ndarray, np.generic)):
        y = y.astype(promoted(y, 1.0), copy=False)
        # NumPy hides the invalid operations on infinities, so here they never happen.
        finite: Any = np.where(np.isfinite(y), y, 0)
    else:
        y = float(y)
        finite = y if math.isfinite(y) else 0.0
        assert abs(finite) <= float(np.finfo(promoted(x, y)).max)
    result = np.less_equal(abs(x - finite), atol + rtol * abs(finite)) & np.isfinite(y) | (x == y)
    if fixed(equal_nan):
        result |= np.isnan(x) & np.isnan(y)  # In place, as in NumPy, to keep the memory order.
    return result


@composite(np.allclose)
def allclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: Any = False) -> Any:
    return bool(isclose(a, b, rtol, atol, equal_nan).all())


@composite(np.array_equal)
def array_equal(a1: Any, a2: Any) -> Any:
    a1, a2 = numeric(a1), numeric(a2)
    if a1.ndim != a2.ndim:
        return False
    for size, other in zip(a1.shape, a2.shape, strict=True):
        if size != other:
            return False
    same_shape(a1.shape, a2.shape)
    return bool((a1 == a2).all())


@composite(np.polyval)
def polyval(p: Any, x: Any) -> Any:
    p, x = numeric(p), scalar_if_0d(numeric(x))
    if p.ndim != 1:
        decline()
    y = np.zeros_like(x)
    if not plausible(len(p) <= _MAX_UNROLLED):
        decline()
    for k in tuple(range(fixed(len(p)))):
        y = np.multiply(y, x) + p[k]
    return y


@composite((np.ufunc, "outer"))
def ufunc_outer(fn: Any, a: Any, b: Any, /) -> Any:
    a, b = numeric(a), numeric(b)
    if fn.nin != 2 or fn.signature is not None:
        decline()
    return fn(a[(..., *(None,) * b.ndim)], b)
