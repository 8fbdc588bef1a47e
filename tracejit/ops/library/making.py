"""Ranges, grids and special matrices."""

from __future__ import annotations

from typing import Any

from tracejit.ir.originals import math, np
from tracejit.ops.intrinsics import (
    as_axes,
    as_int,
    as_ints,
    decline,
    fixed,
    iota,
    is_apart,
    listed,
    main_diagonal,
    numeric,
    plain_dtype,
    plausible,
    promoted,
    same_shape,
    stretched,
    weak_or_array,
)
from tracejit.ops.library.helpers import placed
from tracejit.ops.table import composite

_NARROW = (np.int8, np.int16, np.int32)


def _exact_limit(dtype: Any) -> int:
    """Integers below this fit the dtype, and so do their differences if it is a float."""
    bits = 8 * dtype.itemsize
    return int(2 ** (bits - 1 if dtype.kind in "iu" else 5 * dtype.itemsize))


def _is_integer(number: Any) -> bool:
    return isinstance(number, (int, np.signedinteger))


def _real(number: Any) -> float:
    """A number with which NumPy would compute in float64."""
    if not isinstance(number, (int, float, np.signedinteger)):
        decline()
    return float(number)


@composite(np.arange)
def arange(start: Any, stop: Any = None, step: Any = None, dtype: Any = None) -> Any:
    if stop is None:
        start, stop = 0, start
    # NumPy finds the length in the arguments' own types, and then through a float.
    has_step, step = step is not None, 1 if step is None else step
    bits = [8 * x.itemsize - 1 for x in (start, stop, step) if isinstance(x, _NARROW)]
    if _is_integer(start) and _is_integer(stop) and _is_integer(step):
        dtype = plain_dtype(np.intp if dtype is None else dtype)
        if dtype.kind not in "iuf":
            decline()
        start, stop, step = int(start), int(stop), int(step)
        for number in (start, stop, step, stop - start, start + step) if bits else ():
            assert abs(number) < 2 ** min(bits)
        if has_step:
            assert abs(stop - start) < 2**53
        values = iota(len(range(start, stop, step))) * step + start
        if dtype.kind == "u":
            assert min(start, stop) >= 0
        if dtype != np.intp:
            assert max(abs(start), abs(stop)) <= _exact_limit(dtype) + min(step, 0)
            assert abs(start) < _exact_limit(dtype)
        return values.astype(dtype)
    if plain_dtype(dtype) != np.float64:
        decline()
    start, stop, step = _real(start), _real(stop), _real(step)
    steps = (stop - start) / step
    assert (steps != 0) | (stop == start)
    positions = iota(math.ceil(steps))
    return np.where(positions == 0, start, start + positions * ((start + step) - start))


@composite(np.linspace)
def linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: Any = True,
    retstep: Any = False,
    dtype: Any = None,
) -> Any:
    if numeric(start).ndim or numeric(stop).ndim:
        decline()
    working = promoted(start, stop, 1.0)
    if working.char not in "fd":
        decline()
    num, endpoint = as_int(num), fixed(endpoint)
    assert num >= 0
    intervals = num - 1 if endpoint else num
    first, last = working.type(start), working.type(stop)
    step = (last - first) / max(intervals, 1)
    assert (step != 0) | (last == first)
    positions = iota(num)
    values = positions.astype(working) * step + first
    if endpoint:
        values = np.where(positions == max(num - 1, 1), last, values)
    if dtype is not None:
        values = (np.floor(values) if plain_dtype(dtype).kind in "iu" else values).astype(dtype)
    if fixed(retstep):
        assert intervals > 0
        return values, step
    return values


@composite(np.logspace)
def logspace(start: Any, stop: Any, num: Any = 50, endpoint: Any = True, base: Any = 10.0) -> Any:
    if numeric(base).ndim:
        decline()
    return np.power(base, linspace(start, stop, num, endpoint))


@composite(np.geomspace)
def geomspace(start: Any, stop: Any, num: Any = 50, endpoint: Any = True) -> Any:
    start, stop, num = _real(start), _real(stop), as_int(num)
    assert (start > 0) & (stop > 0)
    values, positions = logspace(np.log10(start), np.log10(stop), num, endpoint), iota(num)
    if fixed(endpoint):
        values = np.where(positions == num - 1, stop, values)
    return np.where(positions == 0, start, values)


def _rows_and_columns(rows: Any, columns: Any) -> tuple[Any, Any]:
    rows, columns = as_int(rows), as_int(rows if columns is None else columns)
    assert rows >= 0
    assert columns >= 0
    return iota(rows)[:, None], iota(columns)


@composite(np.eye)
def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:
    rows, columns = _rows_and_columns(N, M)
    return (rows + as_int(k) == columns).astype(dtype)


@composite(np.identity)
def identity(n: Any, dtype: Any = None) -> Any:
    return eye(n, None, 0, float if dtype is None else dtype)


def _offset(k: Any) -> Any:
    """A diagonal's offset. NumPy computes with it in its own type, which may wrap."""
    if isinstance(k, (np.ndarray, np.generic)) and (k.dtype.kind != "i" or k.dtype.itemsize < 4):
        decline()
    assert abs(as_int(k)) < 2**62
    return as_int(k)


@composite(np.tri)
def tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:
    rows, columns = _rows_and_columns(N, M)
    return (rows + _offset(k) >= columns).astype(dtype)


def _matrices(m: Any) -> Any:
    m = numeric(m)
    if m.ndim < 2:
        decline()
    return m


@composite(np.tril)
def tril(m: Any, k: Any = 0) -> Any:
    m = _matrices(m)
    return np.where(tri(m.shape[-2], m.shape[-1], k, bool), m, m.dtype.type(0))


@composite(np.triu)
def triu(m: Any, k: Any = 0) -> Any:
    m = _matrices(m)
    return np.where(tri(m.shape[-2], m.shape[-1], _offset(k) - 1, bool), m.dtype.type(0), m)


def _from_corner(a: Any, offset: Any) -> Any:
    """The part of a matrix whose main diagonal is the one at `offset`."""
    return a[..., max(-offset, 0) :, max(offset, 0) :]


@composite(np.diagonal, (np.ndarray, "diagonal"))
def diagonal(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Any:
    a = _matrices(a)
    matrices = np.moveaxis(a, as_axes((axis1, axis2), a.ndim), (-2, -1))
    return main_diagonal(_from_corner(matrices, as_int(offset)))


@composite(np.trace, (np.ndarray, "trace"))
def trace(a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None) -> Any:
    return diagonal(a, offset, axis1, axis2).sum(-1, dtype)


@composite(np.diag)
def diag(v: Any, k: Any = 0) -> Any:
    v, k = numeric(v), as_int(k)
    if v.ndim == 2:
        return diagonal(v, k)
    assert v.ndim == 1
    side = len(v) + abs(k)
    result = np.zeros((side, side), v.dtype)
    main_diagonal(_from_corner(result, k), True)[...] = v
    return result


@composite(np.fill_diagonal)
def fill_diagonal(a: Any, val: Any) -> None:
    if not isinstance(a, np.ndarray) or a.ndim != 2:
        decline()
    val = np.array(val, a.dtype) if isinstance(val, (list, tuple)) else weak_or_array(val)
    target = main_diagonal(a, True)
    if isinstance(val, np.ndarray):
        # NumPy repeats or cuts other lengths, and reads `val` while it writes.
        if val.ndim != 1 or not plausible(len(val) == len(target)) or not is_apart(val, a):
            decline()
        same_shape(val.shape, target.shape)
    target[...] = val


def _stacked(vectors: Any, shape: Any) -> Any:
    """Vectors, each spread along its own axis, as one expression that needs no memory."""
    ndim = len(shape) + 1
    which = placed(iota(len(shape)), 0, ndim)
    result = placed(vectors[0], 1, ndim)
    for axis in tuple(range(1, len(shape))):
        result = np.where(which == axis, placed(vectors[axis], axis + 1, ndim), result)
    return result.copy()


def _reshaped_along(vector: Any, axis: int, ndim: int) -> Any:
    """`placed`, with the strides that `reshape` gives."""
    return vector.reshape((*(1,) * axis, len(vector), *(1,) * (ndim - axis - 1)))


def _grid(vectors: Any, sparse: Any, place: Any = _reshaped_along) -> Any:
    if not vectors:
        decline()
    if sparse:
        return tuple([place(v, axis, len(vectors)) for axis, v in enumerate(vectors)])
    return _stacked(vectors, [len(vector) for vector in vectors])


@composite(np.indices)
def indices(dimensions: Any, dtype: Any = int, sparse: Any = False) -> Any:
    sizes = as_ints(listed(dimensions))
    for size in sizes:
        assert size >= 0
    return _grid(tuple([arange(size, dtype=plain_dtype(dtype)) for size in sizes]), fixed(sparse))


def _grid_axis(part: Any) -> tuple[Any, Any, Any]:
    """The length, start and step of one axis. An imaginary step is a number of points."""
    if not isinstance(part, slice):
        decline()
    start = 0 if part.start is None else part.start
    step = 1 if part.step is None else part.step
    for number in (start, part.stop, step.imag if isinstance(step, complex) else step):
        if not isinstance(number, (int, float, np.int64)):
            decline()
    if isinstance(step, complex):
        assert step.real == 0
        count = int(abs(step.imag))
        assert count > 1
        return count, start, (part.stop - start) / float(count - 1)
    if _is_integer(start) and _is_integer(part.stop) and isinstance(step, (int, np.int64)):
        assert step > 0
        count = (int(part.stop) - int(start) + int(step) - 1) // int(step)
    else:
        step = _real(step)
        count = math.ceil((part.stop - start) / step)
    assert count >= 0
    return count, start, step


@composite(type(np.mgrid).__getitem__)
def grid(kind: Any, key: Any, /) -> Any:
    if isinstance(key, slice) and not isinstance(key.step, complex):
        if key.stop is None:
            decline()
        start = 0 if key.start is None else key.start
        return arange(start, key.stop, key.step)
    axes = [_grid_axis(part) for part in ((key,) if isinstance(key, slice) else listed(key))]
    dtype = promoted(*[step for _, _, step in axes], 0)
    vectors = tuple([iota(count).astype(dtype) * step + start for count, start, step in axes])
    return vectors[0] if isinstance(key, slice) else _grid(vectors, kind is np.ogrid, placed)


@composite(np.meshgrid)
def meshgrid(*xi: Any, sparse: Any = False, indexing: Any = "xy") -> Any:
    if not xi or not isinstance(indexing, str) or indexing not in ("xy", "ij"):
        decline()
    axes = tuple(range(len(xi)))
    if indexing == "xy" and len(xi) > 1:
        axes = (1, 0, *axes[2:])
    parts = [placed(numeric(xi[k]).reshape(-1), axis, len(xi)) for k, axis in enumerate(axes)]
    return tuple([part.copy() for part in (parts if fixed(sparse) else stretched(*parts))])


@composite(np.ix_)
def ix(*args: Any) -> Any:
    vectors = [numeric(arg) for arg in args]
    for vector in vectors:
        if vector.ndim != 1 or vector.dtype.kind not in "iu":
            decline()
        assert len(vector) > 0
    return _grid(tuple(vectors), True)
