"""Reductions that skip NaN, as pandas' and xarray's do. None warns if there is nothing else."""

from __future__ import annotations

from typing import Any

from tracejit.ir.originals import np
from tracejit.ops.intrinsics import decline


def _without_nan(values: Any, filler: Any) -> Any:
    if values.dtype.kind != "f":
        return values
    return np.where(np.isnan(values), values.dtype.type(filler), values)


def count(values: Any, axes: Any, keepdims: bool = False) -> Any:
    return np.sum(values == values, axes, keepdims=keepdims)


def total(values: Any, axes: Any) -> Any:
    return np.sum(_without_nan(values, 0), axes)


def product(values: Any, axes: Any) -> Any:
    return np.prod(_without_nan(values, 1), axes)


def _shared_out(amount: Any, shares: Any) -> Any:
    """`amount / shares` in the dtype of `amount`, and NaN where there are none."""
    kind = amount.dtype.type
    quotient = (amount / np.maximum(shares, 1)).astype(kind)
    return np.where(shares > 0, quotient, kind(np.nan))[()]


def mean(values: Any, axes: Any, keepdims: bool = False) -> Any:
    if values.dtype.kind != "f":
        return np.mean(values, axes, keepdims=keepdims)
    amount = np.sum(_without_nan(values, 0), axes, keepdims=keepdims)
    return _shared_out(amount, count(values, axes, keepdims))


def variance(values: Any, axes: Any, ddof: Any) -> Any:
    if type(ddof) is not int:
        decline()
    if values.dtype.kind != "f":
        return np.var(values, axes, ddof=ddof)
    assert ddof >= 0
    deviations = np.where(np.isnan(values), values.dtype.type(0), values - mean(values, axes, True))
    return _shared_out(np.sum(deviations * deviations, axes), count(values, axes) - ddof)


def least(values: Any, axes: Any) -> Any:
    return np.fmin.reduce(values, axes) if values.dtype.kind == "f" else np.min(values, axes)


def greatest(values: Any, axes: Any) -> Any:
    return np.fmax.reduce(values, axes) if values.dtype.kind == "f" else np.max(values, axes)
