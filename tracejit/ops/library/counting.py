"""Histograms."""

from __future__ import annotations

from typing import Any

from tracejit.ir.originals import np
from tracejit.ops.intrinsics import (
    add_at,
    as_int,
    as_size,
    decline,
    fixed,
    iota,
    listed,
    numeric,
    promoted,
    same_shape,
    silent,
    taken,
    unpicked,
)
from tracejit.ops.library.searching import positions_in
from tracejit.ops.routines import looped
from tracejit.ops.table import composite

_MAX_BINS, _MAX_MASKED_BINS = 2**32, 2**31
#: Several take turns, so that no addition waits for the one before.
_SPARE_BINS = 8


@composite(np.bincount)
def bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    x, minlength = numeric(x), as_int(minlength)
    if x.ndim != 1 or not np.can_cast(x.dtype, np.intp):
        decline()
    assert minlength >= 0
    if weights is not None:
        weights = numeric(weights)
        if weights.dtype.kind == "c":
            decline()
        same_shape(weights.shape, x.shape)
    whole = unpicked(x) if weights is None else unpicked(x, weights)
    if whole is not None:
        return _bincount_under_mask(minlength, *whole)
    if weights is not None:
        assert len(x) > 0  # For empty input NumPy gives integers, whatever the weights.
    x = x.astype(np.intp, copy=False)
    # Read as unsigned, a negative index is too large.
    length = np.uint64(0)
    if len(x) > 0:
        highest = x.astype(np.uint64).max()
        assert highest < _MAX_BINS
        length = highest + np.uint64(1)
    size = max(as_size(length), minlength)
    totals = np.zeros(size, np.intp if weights is None else np.float64)
    add_at(totals, x, 1 if weights is None else weights)
    return silent(totals)


def _bincount_under_mask(minlength: Any, mask: Any, x: Any, weights: Any = None) -> Any:
    """`np.bincount(x[mask], weights[mask])`, with no packing. The rest goes to spare bins."""
    bins = np.minimum(x.astype(np.intp).astype(np.uint64), _MAX_MASKED_BINS).astype(np.uint32)
    spare = iota(len(x)).astype(np.uint32) % _SPARE_BINS
    bins = np.where(mask, bins + _SPARE_BINS, spare)
    highest = bins.max() if len(x) > 0 else np.uint32(0)
    assert highest < _MAX_MASKED_BINS
    if weights is not None:
        assert highest >= _SPARE_BINS
    size = max(as_size(highest) + 1, minlength + _SPARE_BINS)
    totals = np.zeros(size, np.intp if weights is None else np.float64)
    add_at(totals, bins.astype(np.intp), 1 if weights is None else np.where(mask, weights, False))
    return silent(totals)[_SPARE_BINS:].copy()


def _outer_edges(a: Any, limits: Any) -> tuple[Any, Any]:
    if limits is None:
        assert a.size > 0
        first, last = a.min(), a.max()
    else:
        first, last = listed(limits)
    assert (first < last) & np.isfinite(first) & np.isfinite(last)
    return first, last


def _equal_bins(a: Any, edges: Any, first: Any, last: Any) -> Any:
    """Estimate each bin by scaling, and correct it against the edges, as NumPy does."""
    bins = len(edges) - 1
    keep = (a >= first) & (a <= last)
    values = np.where(keep, a.astype(edges.dtype), edges[0])
    width = edges.dtype.type(last) - edges.dtype.type(first)
    assert bins < 2**30  # Few CPUs convert vectors of floats to wider integers.
    scaled = ((values - edges[0]) / width * bins).astype(np.int32)
    index = np.clip(scaled.astype(np.intp), 0, bins - 1)
    index = np.maximum(index - (values < taken(edges, index)), 0)
    index = index + ((values >= taken(edges, index + 1)) & (index != bins - 1))
    return np.where(keep, index, bins)


def _uneven_bins(a: Any, edges: Any) -> Any:
    dtype, bins = promoted(a, edges), len(edges) - 1
    values, limits = a.astype(dtype, copy=False), edges.astype(dtype, copy=False)
    index = np.minimum(positions_in(limits, values, True), bins) - 1
    return np.where((values >= limits[0]) & (values <= limits[-1]), index, bins)


def _tally(index: Any, bins: Any, weights: Any) -> Any:
    """The total of each bin. An index equal to `bins` marks a value that is outside them all."""
    counts = np.zeros(bins + 1, np.intp if weights is None else np.float64)
    add_at(counts, index, 1 if weights is None else weights)
    return silent(counts)[:bins].copy()


@composite(np.histogram)
def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    a = numeric(a)
    if weights is not None:
        weights = numeric(weights)
        # For uneven bins NumPy takes differences of running totals, which round otherwise.
        if weights.dtype != np.float64 or numeric(bins).ndim:
            decline()
        same_shape(weights.shape, a.shape)
        weights = weights.reshape(-1)
    a = a.reshape(-1)
    if a.dtype.kind not in "iuf" or a.dtype == np.float16:
        decline()
    edges = numeric(bins)
    if edges.ndim == 0:
        bins = as_int(bins)
        assert bins > 0
        first, last = _outer_edges(a, range)
        edges = np.linspace(first, last, bins + 1, dtype=promoted(first, last, a, 1.0))
        assert (edges[:-1] < edges[1:]).all()
        index = _equal_bins(a, edges, first, last)
    else:
        if edges.ndim != 1 or edges.dtype.kind not in "iuf":
            decline()
        assert len(edges) > 1
        assert (edges[:-1] <= edges[1:]).all()
        index = _uneven_bins(a, edges)
    counts = _tally(index, len(edges) - 1, weights)
    if density is not None and fixed(density):
        return counts / np.diff(edges).astype(float) / counts.sum(), edges
    return counts, edges


def _binned(a: Any, bins: Any, limits: Any) -> tuple[Any, Any]:
    """The edges along one axis, and each value's bin. The first and last bins are for outliers."""
    edges = numeric(bins)
    if edges.ndim == 0:
        assert as_int(bins) > 0
        edges = np.linspace(*_outer_edges(a, limits), as_int(bins) + 1)
    if edges.ndim != 1 or edges.dtype.kind not in "iuf":
        decline()
    assert len(edges) > 1
    assert (edges[:-1] <= edges[1:]).all()
    return edges, positions_in(edges.astype(a.dtype, copy=False), a, True) - (a == edges[-1])


@composite(np.histogram2d)
def histogram2d(
    x: Any, y: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    x, y = looped(x), looped(y)
    if x.ndim != 1 or promoted(x, y) != np.float64:
        decline()
    same_shape(x.shape, y.shape)
    if isinstance(bins, (list, tuple)):
        bins = listed(bins)
    elif numeric(bins).ndim == 0 or (bins.ndim == 1 and fixed(len(bins) > 2)):
        bins = bins, bins
    else:
        decline()
    limits = (None, None) if range is None else listed(range)
    if len(bins) != 2 or len(limits) != 2:
        decline()
    x_edges, rows = _binned(x.astype(np.float64, copy=False), bins[0], limits[0])
    y_edges, columns = _binned(y.astype(np.float64, copy=False), bins[1], limits[1])
    if weights is not None:
        weights = numeric(weights)
        if weights.dtype.kind == "c":
            decline()
        same_shape(weights.shape, x.shape)
    height, width = len(x_edges) + 1, len(y_edges) + 1
    totals = np.zeros(height * width)
    add_at(totals, rows * width + columns, 1.0 if weights is None else weights)
    counts = silent(totals).reshape(height, width)[1:-1, 1:-1]
    if density is not None and fixed(density):
        counts = counts / np.diff(x_edges)[:, None] / np.diff(y_edges) / counts.sum()
    return counts, x_edges, y_edges
