"""Joining, splitting, repeating and padding."""

from __future__ import annotations

from typing import Any

from tracejit.ir.originals import np
from tracejit.ops.intrinsics import (
    advanced,
    as_axis,
    as_int,
    as_ints,
    as_size,
    decline,
    fixed,
    iota,
    is_contiguous,
    is_read_only,
    item,
    joined,
    listed,
    numeric,
    plain_dtype,
    plausible,
    promoted,
    same_shape,
    set_item,
    span,
    taken,
    weak_or_array,
)
from tracejit.ops.library.helpers import along, axes_of
from tracejit.ops.table import composite

_MAX_PIECES = 64
_MAX_REPEATS = 2**31


def _arrays(sequence: Any) -> tuple[Any, ...]:
    parts = tuple([numeric(part) for part in listed(sequence)])
    if not parts:
        decline()
    return parts


@composite(np.concatenate)
def concatenate(arrays: Any, /, axis: Any = 0, *, dtype: Any = None) -> Any:
    parts = _arrays(arrays)
    dtype = promoted(*parts) if dtype is None else plain_dtype(dtype)
    if axis is None:
        for part in listed(arrays):  # Python's numbers would not decide the dtype.
            if isinstance(part, (int, float, complex)):
                decline()
        parts, axis = tuple([part.reshape(-1) for part in parts]), 0
    first = parts[0]
    axis = as_axis(axis, first.ndim)
    before, after, length = first.shape[:axis], first.shape[axis + 1 :], 0
    for part in parts:
        assert part.ndim == first.ndim
        assert np.can_cast(part.dtype, dtype, "same_kind")
        same_shape(part.shape[:axis] + part.shape[axis + 1 :], before + after)
        length = length + part.shape[axis]
    result = joined((*before, length, *after), dtype, parts, axis)
    start = 0
    for part in parts:
        span(result, start, part.shape[axis], axis)[...] = part
        start = start + part.shape[axis]
    return result


@composite(np.stack)
def stack(arrays: Any, axis: Any = 0, *, dtype: Any = None) -> Any:
    parts = _arrays(arrays)
    for part in parts:
        same_shape(part.shape, parts[0].shape)
    return concatenate([np.expand_dims(part, as_int(axis)) for part in parts], axis, dtype=dtype)


@composite(np.hstack)
def hstack(tup: Any) -> Any:
    parts = [np.atleast_1d(part) for part in _arrays(tup)]
    return concatenate(parts, 0 if parts[0].ndim == 1 else 1)


@composite(np.vstack)
def vstack(tup: Any) -> Any:
    return concatenate([np.atleast_2d(part) for part in _arrays(tup)], 0)


@composite(np.dstack)
def dstack(tup: Any) -> Any:
    return concatenate([np.atleast_3d(part) for part in _arrays(tup)], 2)


@composite(np.column_stack)
def column_stack(tup: Any) -> Any:
    return concatenate([np.atleast_2d(x).T if x.ndim < 2 else x for x in _arrays(tup)], 1)


@composite(np.append)
def append(arr: Any, values: Any, axis: Any = None) -> Any:
    return concatenate((numeric(arr), numeric(values)), axis)


@composite(np.array_split)
def array_split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> Any:
    if not isinstance(ary, np.ndarray):
        decline()
    axis = as_axis(axis, ary.ndim)
    length = ary.shape[axis]
    if isinstance(indices_or_sections, (list, tuple)):
        cuts = (0, *as_ints(indices_or_sections), length)
    else:
        count = fixed(as_int(indices_or_sections))
        if not 0 < count <= _MAX_PIECES:
            decline()
        cuts = tuple(
            [k * (length // count) + min(k, length % count) for k in tuple(range(count + 1))]
        )
    return [ary[along(axis, slice(cuts[k], stop))] for k, stop in enumerate(cuts[1:])]


@composite(np.split)
def split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> Any:
    if isinstance(indices_or_sections, (list, tuple)):
        return array_split(ary, indices_or_sections, axis)
    count = fixed(as_int(indices_or_sections))
    if not isinstance(ary, np.ndarray) or not 0 < count <= _MAX_PIECES:
        decline()
    axis = as_axis(axis, ary.ndim)
    assert ary.shape[axis] % count == 0
    each = ary.shape[axis] // count
    return [span(ary, k * each, each, axis) for k in tuple(range(count))]


@composite(np.hsplit)
def hsplit(ary: Any, indices_or_sections: Any) -> Any:
    return split(ary, indices_or_sections, 1 if numeric(ary).ndim > 1 else 0)


@composite(np.vsplit)
def vsplit(ary: Any, indices_or_sections: Any) -> Any:
    assert numeric(ary).ndim > 1
    return split(ary, indices_or_sections, 0)


@composite(np.tile)
def tile(A: Any, reps: Any) -> Any:
    a, counts = numeric(A), as_ints(reps)
    if not is_contiguous(a):
        # With nothing to repeat, NumPy keeps the memory order.
        assert not all([count == 1 for count in counts])  # noqa: C419
    if is_read_only(a):
        assert a.size > 0  # NumPy would return a view.
    a = a[(*(None,) * (len(counts) - a.ndim), ...)]
    counts = (1,) * (a.ndim - len(counts)) + counts
    spread = np.expand_dims(a, tuple(range(0, 2 * a.ndim, 2)))
    pairs = tuple(zip(counts, a.shape, strict=True))
    copies = np.broadcast_to(spread, [size for pair in pairs for size in pair]).copy()
    return copies.reshape([count * size for count, size in pairs])


def _repeat_each(values: Any, counts: Any) -> Any:
    """Each element of a vector, as many times as its count says."""
    counts = counts.astype(np.intp, copy=False)
    assert (counts.astype(np.uint64) < _MAX_REPEATS).all()
    assert len(counts) < _MAX_REPEATS
    result = np.empty(int(counts.sum()), values.dtype)
    filled = 0
    for k in range(len(counts)):
        # Another thread may have changed the counts since they were added up.
        count = max(min(as_size(item(counts, k)), len(result) - filled), 0)
        value = item(values, k)
        for offset in range(count):
            set_item(result, advanced(filled, offset), value)
        filled = advanced(filled, count)
    return result


@composite(np.repeat, (np.ndarray, "repeat"))
def repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    a, counts = numeric(a), numeric(repeats)
    if axis is None:
        a, axis = a.reshape(-1), 0
    if a.ndim == 0 or counts.ndim > 1 or not np.can_cast(counts.dtype, np.intp):
        decline()
    axis = as_axis(axis, a.ndim)
    before, length, after = a.shape[:axis], a.shape[axis], a.shape[axis + 1 :]
    if counts.ndim:
        if not plausible(len(counts) == length):
            decline()
        same_shape(counts.shape, (length,))
        if a.ndim == 1:
            return _repeat_each(a, counts)
        return taken(a, _repeat_each(iota(length), counts), axis)
    count = as_int(repeats)
    copies = np.broadcast_to(np.expand_dims(a, axis + 1), (*before, length, count, *after))
    return copies.copy().reshape((*before, length * count, *after))


def _pairs(given: Any, ndim: int) -> tuple[Any, ...]:
    """A width or a constant in any of its short forms, as a pair for each axis."""
    if not isinstance(given, (list, tuple)):
        if isinstance(weak_or_array(given), np.ndarray):
            decline()
        return ((given, given),) * ndim
    rows, shape = listed(given), numeric(given).shape
    if len(shape) == 1:
        rows = (rows,)
    if len(shape) > 2 or len(rows) not in (1, ndim) or shape[-1] not in (1, 2):
        decline()
    return tuple([(row[0], row[-1]) for row in rows]) * (ndim // len(rows))


def _constant_pairs(given: Any, ndim: int) -> tuple[Any, ...]:
    """NumPy makes one array of the constants. From a table it takes them as Python numbers."""
    table = numeric(given)
    number = table.dtype.type
    pairs = [(number(before), number(after)) for before, after in _pairs(given, ndim)]
    if table.size > 2 or table.shape == (2, 1):
        return tuple([(before.item(), after.item()) for before, after in pairs])
    return tuple(pairs)


def _extend(line: Any, before: Any, after: Any, mode: Any, constants: Any) -> None:
    """Fill both ends of the first axis from what lies between them."""
    length = len(line) - before - after
    start, end = span(line, 0, before), span(line, before + length, after)
    inner = span(line, before, length)
    if mode == "constant":
        start[...], end[...] = constants
    elif mode == "edge":
        start[...], end[...] = inner[:1], inner[-1:]
    elif mode == "wrap":
        start[...], end[...] = span(inner, length - before, before), span(inner, 0, after)
    else:
        skip = 1 if mode == "reflect" else 0
        start[...] = span(inner, skip, before)[::-1]
        end[...] = span(inner, length - skip - after, after)[::-1]


@composite(np.pad)
def pad(array: Any, pad_width: Any, mode: Any = "constant", *, constant_values: Any = ...) -> Any:
    a = numeric(array)
    if a.ndim == 0 or mode not in ("constant", "edge", "wrap", "reflect", "symmetric"):
        decline()
    if constant_values is not ... and mode != "constant":
        decline()
    widths = [as_ints(pair) for pair in _pairs(pad_width, a.ndim)]
    if numeric(pad_width).dtype.kind != "i":
        decline()
    constants = _constant_pairs(0 if constant_values is ... else constant_values, a.ndim)
    for (before, after), size in zip(widths, a.shape, strict=True):
        for width in (before, after):
            assert width >= 0
            if mode != "constant":
                assert size > 0
            if mode not in ("constant", "edge"):
                room = size - 1 if mode == "reflect" else size
                if not plausible(width <= room):
                    decline()
                assert width <= room
    shape = [a.shape[k] + before + after for k, (before, after) in enumerate(widths)]
    is_fortran = not is_contiguous(a) and is_contiguous(a.T)
    result = np.empty(shape, a.dtype, order="F" if is_fortran else "C")
    # Each axis is padded across the axes that are done, so the last has the corners.
    regions: tuple[Any, ...] = (result,)
    for axis in axes_of(a)[::-1]:
        regions = (span(regions[0], widths[axis][0], a.shape[axis], axis), *regions)
    regions[0][...] = a
    for axis, (before, after) in enumerate(widths):
        _extend(np.moveaxis(regions[axis + 1], axis, 0), before, after, mode, constants[axis])
    return result


def end_to_end(*parts: Any) -> Any:
    """`np.r_`, of numbers and vectors."""
    dtype = promoted(*parts)
    return np.concatenate([np.asarray(part, dtype).reshape(-1) for part in parts])
