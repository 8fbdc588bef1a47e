"""Sorting in a loop, by NumPy's own sorts, and the statistics that are read off sorted data."""

from __future__ import annotations

import functools
from typing import Any

from tracejit.ir.originals import np
from tracejit.ops.intrinsics import (
    add_at,
    advanced,
    as_axis,
    as_size,
    decline,
    fixed,
    is_contiguous,
    item,
    numeric,
    plausible,
    set_item,
    span,
    taken,
)
from tracejit.ops.library.helpers import along, is_inexact, scalar_if_0d
from tracejit.ops.recorder import Recorder
from tracejit.ops.routines import laid_out, looped, partitioned_rows, sorted_rows
from tracejit.ops.table import composite, intrinsic

#: For longer rows, NumPy's selection of a median may beat a sort by more than its call costs.
_MAX_SORTED = 4096


@functools.cache
def _has_double_positions() -> bool:
    """Older versions of NumPy find a quantile of float32 data from a position in float32."""
    steps, q = np.array([0, 0, 2**30], np.float32), 0.5 + 2**-30
    found = [np.quantile(steps, q), np.percentile(steps, 100 * q)]
    return all(x == 2 and x.dtype == np.float32 for x in found)


@intrinsic
def _need_double_positions(rec: Recorder, dtype: Any) -> None:
    if dtype == np.float32 and not _has_double_positions():
        decline(rec)


def _with_axis(a: Any, axis: Any) -> tuple[Any, int]:
    a = looped(a)
    if a.ndim == 0:
        decline()
    return (a.reshape(-1), 0) if axis is None else (a, as_axis(axis, a.ndim))


def _as_rows(a: Any, axis: int) -> Any:
    return a if axis == a.ndim - 1 else np.moveaxis(a, axis, -1)


def _from_rows(rows: Any, axis: int) -> Any:
    return rows if axis == rows.ndim - 1 else np.moveaxis(rows, -1, axis)


def _is_stable(kind: Any, stable: Any) -> Any:
    if kind is None:
        return stable is not None and bool(fixed(stable))
    if stable is not None or kind not in ("quicksort", "stable", "mergesort"):
        decline()
    return kind != "quicksort"


@composite(np.sort)
def sort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    a, axis = _with_axis(a, axis)
    return laid_out(_from_rows(sorted_rows(_as_rows(a, axis), _is_stable(kind, stable)), axis), a)


@composite((np.ndarray, "sort"))
def sort_in_place(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> None:
    if axis is None:
        decline()
    a[...] = sort(a, axis, kind, stable=stable)


@composite(np.argsort, (np.ndarray, "argsort"))
def argsort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    a, axis = _with_axis(a, axis)
    return laid_out(
        _from_rows(sorted_rows(_as_rows(a, axis), _is_stable(kind, stable), True), axis)
    )


def _partitioned(a: Any, kth: Any, axis: int, indices: bool) -> Any:
    kth, length = numeric(kth), a.shape[axis]
    if kth.dtype.kind != "i" or kth.ndim > 1:
        decline()
    kth = scalar_if_0d(kth.astype(np.intp, copy=False))
    assert ((kth >= -length) & (kth < length)).all()
    return _from_rows(partitioned_rows(_as_rows(a, axis), kth, indices), axis)


@composite(np.partition)
def partition(a: Any, kth: Any, axis: Any = -1) -> Any:
    a, axis = _with_axis(a, axis)
    return laid_out(_partitioned(a, kth, axis, False), a)


@composite((np.ndarray, "partition"))
def partition_in_place(a: Any, kth: Any, axis: Any = -1) -> None:
    if axis is None:
        decline()
    a[...] = partition(a, kth, axis)


@composite(np.argpartition, (np.ndarray, "argpartition"))
def argpartition(a: Any, kth: Any, axis: Any = -1) -> Any:
    a, axis = _with_axis(a, axis)
    return laid_out(_partitioned(a, kth, axis, True))


def _starts_of_runs(ordered: Any) -> Any:
    """Where each run of equal elements starts. All NaNs, which sort last, are one run."""
    starts, count = np.empty(len(ordered) + 1, np.intp), min(len(ordered), 1)
    set_item(starts, 0, 0)
    for k in range(len(ordered) - 1):
        before = item(ordered, k)
        set_item(starts, count, k + 1)
        count = advanced(count, 1, (before != item(ordered, k + 1)) & (before == before))
    set_item(starts, count, len(ordered))
    return span(starts, 0, count), span(starts, 1, count)


@composite(np.unique)
def unique(
    ar: Any, return_index: Any = False, return_inverse: Any = False, return_counts: Any = False
) -> Any:
    a = looped(ar)
    with_index, with_inverse = fixed(return_index), fixed(return_inverse)
    if a.dtype.kind == "c" or (with_inverse and a.ndim != 1):
        decline()
    a = a.reshape(-1)
    order = sorted_rows(a, bool(with_index), True) if with_index or with_inverse else None
    ordered = sorted_rows(a) if order is None else taken(a, order)
    starts, ends = _starts_of_runs(ordered)
    found: tuple[Any, ...] = (taken(ordered, starts),)
    if with_index:
        found += (taken(order, starts),)
    if with_inverse:
        steps, inverse = np.zeros(len(a), np.intp), np.zeros(len(a), np.intp)
        add_at(steps, starts, 1)
        add_at(inverse, order, np.cumsum(steps) - 1)
        found += (inverse,)
    if fixed(return_counts):
        found += (ends - starts,)
    return found if len(found) > 1 else found[0]


def _in_order(a: Any, axis: Any) -> Any:
    """The sorted rows of a statistic's operand, none of them empty."""
    a, axis = _with_axis(a, axis)
    is_plain = a.ndim < 3 or is_contiguous(a)  # Otherwise the result has another memory order.
    if a.dtype.kind not in "iuf" or a.dtype == np.float16 or not is_plain:
        decline()
    if not plausible(a.shape[axis] <= _MAX_SORTED):
        decline()
    assert a.shape[axis] > 0
    return sorted_rows(_as_rows(a, axis))


def _without_nan(a: Any) -> Any:
    """All the elements that are not NaN, in order."""
    ordered = _in_order(a, None)
    count = as_size((ordered == ordered).sum(), len(ordered))
    assert count > 0
    return span(ordered, 0, count)


def _column(rows: Any, position: Any) -> Any:
    """The elements at one position in each row, or at an array of them in a single row."""
    if isinstance(position, np.ndarray):
        return taken(rows, position)
    position = as_size(position)
    return (
        item(rows, position) if rows.ndim == 1 else span(rows, position, 1, rows.ndim - 1)[..., 0]
    )


def _spoilt_by_nan(rows: Any, result: Any) -> Any:
    if not is_inexact(rows):
        return result
    last = _column(rows, rows.shape[-1] - 1)
    return scalar_if_0d(np.where(last != last, last, result))


def _with_kept_axes(result: Any, a: Any, axis: Any, keepdims: Any) -> Any:
    if not fixed(keepdims):
        return result
    ndim = numeric(a).ndim
    return numeric(result)[(None,) * ndim if axis is None else along(as_axis(axis, ndim), None)]


def _middle(rows: Any) -> Any:
    """The mean of one or two elements. As any sum of NumPy's, it starts from a positive zero."""
    length = rows.shape[-1]
    number = rows.dtype.type if is_inexact(rows) else np.float64
    low, high = _column(rows, (length - 1) // 2), _column(rows, length // 2)
    is_even = np.bool(length % 2 == 0)
    total = np.add(np.add(number(0), number(low)), np.where(is_even, number(high), number(0)))
    return np.divide(total, number(1) + is_even)


@composite(np.median)
def median(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    rows = _in_order(a, axis)
    return _with_kept_axes(_spoilt_by_nan(rows, _middle(rows)), a, axis, keepdims)


@composite(np.nanmedian)
def nanmedian(a: Any, /) -> Any:
    return _middle(_without_nan(a))


def _interpolated(rows: Any, position: Any, is_weak: bool) -> Any:
    """NumPy's linear interpolation, which works from the nearer of the two neighbours."""
    last, below = rows.shape[-1] - 1, np.floor(position)
    low = _column(rows, below.astype(np.intp))
    high = _column(rows, np.minimum(below.astype(np.intp) + 1, last))
    share = position - scalar_if_0d(np.where(position >= last, -1.0, below))
    share = float(share) if is_weak else share
    if is_inexact(rows):  # NumPy warns of these in its own way.
        assert not (np.isinf(low) | np.isinf(high)).any()
    gap = np.subtract(high, low)
    if not is_inexact(rows):
        assert (gap >= 0).all()
    rising, falling = np.add(low, gap * share), np.subtract(high, gap * (1 - share))
    return scalar_if_0d(np.where(share >= 0.5, falling, rising))


def _quantiles(rows: Any, q: Any, method: Any, scale: int) -> Any:
    is_weak, q = type(q) in (int, float), numeric(q)
    is_double = q.dtype == np.float64 or (scale > 1 and q.dtype.kind in "iu")
    if not is_double or q.ndim > (1 if rows.ndim == 1 else 0):
        decline()
    _need_double_positions(rows.dtype)
    q = np.divide(q, scale)
    assert ((q >= 0) & (q <= 1)).all()
    position = (rows.shape[-1] - 1) * q
    if method == "linear":
        result = _interpolated(rows, position, is_weak)
    elif method in ("lower", "higher", "nearest"):
        rounded = np.floor if method == "lower" else np.ceil if method == "higher" else np.rint
        result = _column(rows, rounded(position).astype(np.intp)).copy()
    else:
        decline()
    if is_inexact(rows):  # Among zeros of both signs, a selection may pick another than a sort.
        is_zero = rows == 0
        is_mixed = (is_zero & np.signbit(rows)).any() & (is_zero & ~np.signbit(rows)).any()
        assert not (is_mixed & (result == 0).any())
        if result.ndim == 0 and result.dtype != rows.dtype:  # NumPy's NaN keeps the data's dtype.
            assert not np.isnan(_column(rows, len(rows) - 1))
    return _spoilt_by_nan(rows, result)


def _fractiles(function: Any, ignoring_nan: Any, scale: int) -> None:
    @composite(function)
    def fractile(
        a: Any, q: Any, axis: Any = None, *, method: Any = "linear", keepdims: Any = False
    ) -> Any:
        if fixed(keepdims) and numeric(q).ndim:
            decline()
        return _with_kept_axes(_quantiles(_in_order(a, axis), q, method, scale), a, axis, keepdims)

    @composite(ignoring_nan)
    def of_the_rest(a: Any, q: Any, *, method: Any = "linear") -> Any:
        if looped(a).dtype != np.float64:
            decline()
        return _quantiles(_without_nan(a), q, method, scale)


_fractiles(np.quantile, np.nanquantile, 1)
_fractiles(np.percentile, np.nanpercentile, 100)
