"""Finding elements and positions."""

from __future__ import annotations

from typing import Any

from tracejit.ir.originals import np
from tracejit.ops.intrinsics import (
    advanced,
    as_int,
    as_ints,
    as_size,
    decline,
    either,
    fixed,
    iota,
    item,
    listed,
    numeric,
    ordered_by,
    plausible,
    promoted,
    rows_of,
    same_shape,
    set_item,
    set_own_item,
    silent,
    span,
    taken,
)
from tracejit.ops.library.helpers import axes_of, placed, scalar_if_0d
from tracejit.ops.table import composite

#: The elements of a mask that one word holds.
_BLOCK = 64
#: Comparing a key with this many elements, in vectors, beats bisecting.
_FEW = 32
#: On unsorted data the answer shows which elements NumPy compares. Those changed in 2.5.
_ANSWERS = [int(np.searchsorted([3, 6, 1, 4, 0, 7, 2, 5, 8, 1], key)) for key in (1, 3, 5, 7)]
_NARROWS, _HALVES = _ANSWERS == [0, 5, 5, 5], _ANSWERS == [0, 3, 5, 5]


def _list_hits(flat: Any, start: Any, length: Any, found: Any, filled: Any) -> None:
    """Write positions without a branch: store each, and advance on a hit. Needs spare slots."""
    for k in range(length):
        set_item(found, filled, start + k)
        filled = advanced(filled, 1, item(flat, start + k))


def _positions_of_hits(hits: Any, dtype: Any) -> Any:
    flat = hits.reshape(-1)
    blocks = len(flat) // _BLOCK
    rest = as_size(np.intp(len(flat) % _BLOCK), _BLOCK)
    bits = np.left_shift(np.uint64(1), iota(_BLOCK).astype(np.uint64))
    words = np.where(rows_of(flat, blocks, _BLOCK), bits, 0).sum(1)
    counts = np.bitwise_count(words)
    in_blocks = as_size(counts.sum(0, np.intp), len(flat))
    in_all = np.add(in_blocks, span(flat, blocks * _BLOCK, rest).sum())
    count = as_size(either(in_all, hits.sum()), len(flat))
    found, ends = np.empty(count + _BLOCK, dtype), np.cumsum(counts, dtype=np.intp)
    for block in range(blocks):
        word, start = item(words, block), advanced(0, block * _BLOCK)
        here = as_size(np.bitwise_count(word), _BLOCK)
        first = as_size(np.subtract(item(ends, block), here))
        # A trip count of zero stands in for a branch, so that DCE can remove these loops.
        for k in range(_BLOCK * int(here == _BLOCK)):
            set_own_item(found, advanced(first, k), start + k)
        for k in range(here % _BLOCK):
            lower = np.subtract(word, 1)
            zeros = np.bitwise_count(np.bitwise_and(np.invert(word), lower))
            set_own_item(found, advanced(first, k), np.add(np.intp(start), zeros))
            word = np.bitwise_and(word, lower)
    _list_hits(flat, blocks * _BLOCK, rest, found, in_blocks)
    return span(found, 0, count)


@composite(np.flatnonzero)
def flatnonzero(a: Any) -> Any:
    """Keep the positions in 32 bits if they fit, and widen them where they are used."""
    hits = numeric(a).astype(bool, copy=False)
    if not plausible(hits.size < 2**32):
        return _positions_of_hits(hits, np.intp)
    assert hits.size < 2**32
    return _positions_of_hits(hits, np.uint32).astype(np.intp)


def _table_of_hits(a: Any) -> Any:
    """A row of indices for each element that is not zero."""
    hits = a.astype(bool, copy=False)
    count = as_size(hits.sum(), a.size)
    table = np.empty((count + 1, a.ndim), np.intp)
    filled = 0
    for outer in np.ndindex(a.shape[:-1]):
        line = hits[outer]
        for k in range(len(line)):
            # Another thread may change the array between the count and this loop.
            entry = item(table, min(filled, count))
            for axis, index in enumerate((*outer, k)):
                set_item(entry, axis, index)
            filled = advanced(filled, 1, item(line, k))
    return span(table, 0, count)


@composite(np.nonzero, (np.ndarray, "nonzero"))
def nonzero(a: Any) -> Any:
    a = numeric(a)
    if a.ndim == 0:
        decline()
    if a.ndim == 1:
        return (flatnonzero(a),)
    table = _table_of_hits(a)
    return tuple([table[:, axis] for axis in axes_of(a)])


@composite(np.argwhere)
def argwhere(a: Any) -> Any:
    a = numeric(a)
    if a.ndim == 0:
        decline()
    return _table_of_hits(a).copy("F")


@composite(np.unravel_index)
def unravel_index(indices: Any, shape: Any) -> Any:
    rest, sizes = as_int(indices), as_ints(shape)
    if not sizes:
        decline()
    assert rest >= 0
    found: tuple[Any, ...] = ()
    for size in sizes[::-1]:
        assert size > 0
        found, rest = (np.intp(rest % size), *found), rest // size
    assert rest == 0
    return found


@composite(np.ravel_multi_index)
def ravel_multi_index(multi_index: Any, dims: Any) -> Any:
    parts, sizes = [numeric(part) for part in listed(multi_index)], as_ints(dims)
    if not parts or len(parts) != len(sizes):
        decline()
    flat, total = np.intp(0), 1
    for part, size in zip(parts, sizes, strict=True):
        if not np.can_cast(part.dtype, np.intp):
            decline()
        total = total * size  # As a Python int, it cannot wrap unnoticed.
        assert total > 0
        assert ((part >= 0) & (part < size)).all()
        flat = flat * size + part.astype(np.intp)
    return ordered_by(flat, parts)


def _precedes(element: Any, key: Any, right: bool) -> Any:
    """Whether `key` belongs after an element that is not NaN. A NaN key sorts last."""
    return ~(element > key) if right else ~(element >= key)


def _sorts_before(element: Any, key: Any, right: bool) -> Any:
    """`_precedes`, for an element that may be NaN."""
    return _precedes(element, key, right) & ((element == element) | (right & (key != key)))


def _bisect(a: Any, key: Any, right: bool, precedes: Any = _precedes) -> Any:
    """The place of a key in a vector that is not empty, by the steps of NumPy 2.5.

    The steps depend only on its length, so several searches run in one register.
    """
    low, size = 0, len(a)
    while size > 1:
        half = size >> 1
        low = advanced(low, half, precedes(item(a, advanced(low, half)), key, right))
        size = advanced(size, -half)
    return advanced(low, 1, precedes(item(a, low), key, right))


def positions_in(a: Any, keys: Any, right: bool) -> Any:
    """`np.searchsorted`, in a vector of the keys' dtype that is sorted and not empty."""
    if not plausible(len(a) > _FEW):
        return _precedes(placed(a, keys.ndim, keys.ndim + 1), keys[..., None], right).sum(-1).copy()
    result = np.empty(keys.shape, np.intp)
    flat, places = keys.reshape(-1), result.reshape(-1)
    for k in range(len(flat)):
        set_item(places, k, _bisect(a, item(flat, k), right))
    return result


def search_once(a: Any, key: Any, right: bool, precedes: Any = _sorts_before) -> Any:
    """Search for one key by NumPy's own steps, which give its answer even if `a` is not sorted."""
    if _HALVES:
        return np.intp(_bisect(a, key, right, precedes) if len(a) else 0)
    if not _NARROWS:
        decline()
    low, high = 0, len(a)
    while low < high:
        middle = (low + high) >> 1
        if precedes(item(a, middle), key, right):
            low = middle + 1
        else:
            high = middle
    return np.intp(low)


def _assert_sorted(a: Any) -> None:
    assert len(a) > 0
    assert (a[:-1] <= a[1:]).all() & (a[0] == a[0])


@composite(np.searchsorted, (np.ndarray, "searchsorted"))
def searchsorted(a: Any, v: Any, side: Any = "left") -> Any:
    a, v = numeric(a), numeric(v)
    dtype = promoted(a, v)
    if a.ndim != 1 or dtype.kind == "c" or side not in ("left", "right"):
        decline()
    a, v = a.astype(dtype, copy=False), v.astype(dtype, copy=False)
    if v.ndim == 0:
        return search_once(a, v[()], side == "right")
    # Each of NumPy's searches starts from the last, which shows if `a` is out of order.
    if not plausible(len(a) <= 256 * (v.size + 4)):
        decline()
    _assert_sorted(a)
    return positions_in(a, v, side == "right")


@composite(np.digitize)
def digitize(x: Any, bins: Any, right: Any = False) -> Any:
    x, bins = numeric(x), numeric(bins)
    dtype = promoted(x, bins)
    if bins.ndim != 1 or dtype.kind == "c":
        decline()
    _assert_sorted(bins)
    keys = x.astype(dtype, copy=False)
    return scalar_if_0d(positions_in(bins.astype(dtype, copy=False), keys, not fixed(right)))


def _as_float64(a: Any) -> Any:
    a = numeric(a)
    if a.dtype.kind == "c":
        decline()
    return a.astype(np.float64, copy=False)


@composite(np.interp)
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    x, xp, fp = _as_float64(x), _as_float64(xp), _as_float64(fp)
    if xp.ndim != 1 or not plausible(len(xp) <= 256 * (x.size + 4)):
        decline()
    same_shape(xp.shape, fp.shape)
    assert len(xp) > 1
    _assert_sorted(xp)
    below = fp[0] if left is None else np.float64(float(left))
    above = fp[-1] if right is None else np.float64(float(right))
    keys = x.reshape(-1)
    inner = np.minimum(np.maximum(keys, xp[0]), xp[-1])
    j = np.minimum(positions_in(xp, inner, True), len(xp) - 1) - 1
    x0, x1, y0, y1 = taken(xp, j), taken(xp, j + 1), taken(fp, j), taken(fp, j + 1)
    # A key on a knot takes the knot's own value, by way of a line that gives it a gradient.
    knot, height = np.where(keys == x1, x1, x0), np.where(keys == x1, y1, y0)
    # NumPy has its own rules for whatever is not finite.
    line = silent((y1 - y0) / np.where(x1 == x0, 1.0, x1 - x0) * (inner - knot) + height, True)
    values = np.where((keys == knot) & (height == 0) & np.signbit(height), height, line)
    values = np.where(keys < xp[0], below, np.where(keys > xp[-1], above, values))
    return scalar_if_0d(values.reshape(x.shape))
