"""The helpers that a trace's Python source calls, where NumPy has no single function."""

from __future__ import annotations

import contextlib
import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import Any

from tracejit.float_errors import KINDS
from tracejit.ir.originals import np
from tracejit.numpy_internals import bit_generator, has_reentrant_locks


class Signal:
    """What the source of a trace returns in place of a result."""

    __slots__ = ("detail", "name")

    def __init__(self, name: str, detail: Any = None) -> None:
        self.name, self.detail = name, detail

    def __repr__(self) -> str:
        return self.name


#: The entry guard failed.
MISS = Signal("MISS")


def subscripted(get: Any, **more: Any) -> Any:
    """An object whose subscripts call functions in C. Unlike a call, that takes no signal."""
    return type("Subscripted", (), {"__getitem__": staticmethod(get), **more})()


CLASS_OF = subscripted(type)


class Exit(BaseException):
    """The trace cannot go on, and CPython must take over at a node's snapshot."""

    def __init__(
        self,
        node: Any,
        values: Any = None,
        error: BaseException | None = None,
        step: Any = None,
        kernel: Any = None,
    ) -> None:
        self.node, self.error, self.kernel = node, error, kernel
        #: For each `Value` that a kernel exported, a function that makes it from other values.
        self.values = values or {}
        #: The part of a guard that failed.
        self.step = step


def array_pattern(dtype: Any, ndim: int, mask: int, flags: int) -> Any:
    """The layout that the native array test compares with. The caller keeps `dtype` alive."""
    return np.array([id(np.ndarray), id(dtype), ndim, mask, flags], np.int64)


def empty(shape: Sequence[int], dtype: Any, order: Sequence[int]) -> Any:
    """A new array that owns its memory, with its axes in `order`, longest stride first."""
    ndim = len(order)
    strides = [ndim - order.index(axis) for axis in range(ndim)]  # Only their order counts.
    model: Any = np.ndarray([2] * ndim, bool, bytes(ndim * ndim + 1), strides=strides)
    return np.empty_like(model, dtype, shape=shape)


def arranged(array: Any, order: Sequence[int]) -> Any:
    """`array` if its axes lie densely in `order`, or else a copy in which they do."""
    array = np.asarray(array)
    if array.transpose(order).flags.c_contiguous:
        return array
    copy = empty(array.shape, array.dtype, order)
    copy[...] = array
    return copy


def cast(value: Any, dtype: Any, shape: Sequence[int], order: Sequence[int]) -> Any:
    """A new array of this dtype, shape and order that holds `value`."""
    result = empty(shape, dtype, order) if shape else np.empty((), dtype)
    np.copyto(result, np.asarray(value), casting="unsafe")
    return result


def strided(
    base: Any,
    starts: Sequence[int],
    shape: Sequence[int],
    steps: Sequence[Sequence[int]],
    writeable: bool,
) -> Any:
    """The view whose axis `k` moves `steps[k][j]` along axis `j` of `base`."""
    corner = base[tuple(slice(start, None) for start in starts)]
    strides = [sum(n * s for n, s in zip(step, base.strides, strict=True)) for step in steps]
    # `as_strided` gives a `.base` of its own, so it serves only where the memory is no one block.
    owner = corner.base
    if type(owner) is np.ndarray:
        block = owner if owner.flags.forc else owner.transpose(np.argsort(owner.strides))
        if block.flags.forc and (block.flags.writeable or not corner.flags.writeable):
            offset = 0 if 0 in shape else corner.ctypes.data - block.ctypes.data
            with contextlib.suppress(TypeError, ValueError):  # An empty view may reach outside.
                view: Any = np.ndarray(shape, corner.dtype, block, offset, strides)
                view.flags.writeable = writeable and corner.flags.writeable
                return view
    return np.lib.stride_tricks.as_strided(corner, shape, strides, writeable=writeable)


def stretched(array: Any, shape: Sequence[int]) -> Any:
    """`np.broadcast_to`, but writeable if nothing repeats, as in the slice `v[:, None][:, :n]`."""
    if all(wanted <= size for wanted, size in zip(shape, array.shape, strict=True)):
        return array[tuple(map(slice, shape))]
    return np.broadcast_to(array, shape)


def with_stride(array: Any, axis: int, stride: int) -> Any:
    """A view in which this axis, of length one, has a stride of so many elements.

    Unlike `as_strided`, these steps keep the array's `.base`.
    """
    if array.shape[axis] != 1:  # A slice has emptied it.
        return array
    rest = array.squeeze(axis)
    # A subarray dtype appends an axis that steps by one element, and slicing scales that step.
    result = rest.view((array.dtype, (1,)))[..., ::stride] if stride else rest[..., None]
    return result.transpose(*range(axis), rest.ndim, *range(axis, rest.ndim))


def place_among(view: Any, *others: Any) -> Any:
    """The position of `view` among `others`, or `view` itself if it is none of them."""
    return next((k for k, other in enumerate(others) if other is view), view)


def clamped(array: Any, indices: Sequence[Any]) -> tuple[Any, ...]:
    """Indices clamped to the array's bounds, since their bounds check may have moved later."""
    return tuple(_clamp(i, n) for i, n in zip(indices, array.shape, strict=True))


def _clamp(index: Any, size: int) -> Any:
    """Keep a broadcast index broadcast: expanded, it would take eight bytes per item picked."""
    if not isinstance(index, np.ndarray) or 0 not in index.strides:
        return np.clip(index, 0, size - 1)
    distinct = index[tuple(slice(None if stride else 1) for stride in index.strides)]
    return np.broadcast_to(np.clip(distinct, 0, size - 1), index.shape)


def routine(
    fn: Any,
    in_place: int,
    operands: tuple[Any, ...],
    results: tuple[Any, ...],
    axis: int | None = None,
) -> Any:
    """Evaluate a ROUTINE into the new arrays `results`, and return them."""
    for result, operand in zip(results[:in_place], operands, strict=False):
        result[...] = operand
    arguments = [*results[:in_place], *operands[in_place:], *results[in_place:]]
    if axis is not None:
        arguments = [x.swapaxes(axis, -1) if x.ndim else x for x in arguments]
    fn(*arguments)
    return results if len(results) > 1 else results[0]


def muting(flags: int, compute: Any) -> Any:
    ignored: Any = {key: "ignore" for flag, (key, _) in KINDS.items() if flags & flag}
    with np.errstate(**ignored):
        return compute()


def unflagged(function: Any, *args: Any) -> Any:
    with np.errstate(all="ignore"):
        return function(*args)


def _locks(generators: Sequence[Any]) -> list[Any]:
    """The generators' locks, in the order in which all threads take them.

    A generator that the call never made has no lock, and generators of one stream share one.
    """
    classes = np.random.Generator, np.random.RandomState
    return sorted({bit_generator(x).lock for x in generators if type(x) in classes}, key=id)


def locking(*generators: Any) -> tuple[Iterator[None], Iterator[None]]:
    """An iterator that takes the generators' locks, and one that frees those it has taken.

    Unlike the end of a `with`, drawing from them lets in no signal handler and no other thread,
    which could find a loop's stores unmade.
    """
    locks, taken = _locks(generators), list[Any]()
    taking = itertools.compress(locks, map(operator.methodcaller("acquire"), locks))
    return map(taken.append, taking), map(operator.methodcaller("release"), taken)


@contextlib.contextmanager
def unlocked(*generators: Any) -> Iterator[None]:
    """Let NumPy's methods take the locks that this thread holds. Before 2.4 they could not."""
    is_needed = generators and not has_reentrant_locks()
    held = _locks(generators) if is_needed else []
    for lock in held:
        lock.release()
    try:
        yield
    finally:
        for lock in held:
            lock.acquire()


def quietly(function: Any, *args: Any) -> Any:
    """Python's own arithmetic, with NaN where it raises or leaves the reals."""
    cls = complex if function.__module__ == "cmath" else float
    try:
        result = function(*args)
    except (ArithmeticError, ValueError):
        return cls("nan")
    return result if type(result) is cls else cls("nan")


def watched(callee: Any) -> Any:
    """Stands for `Regions.watched`, through which a driver calls what may be the user's code."""
    return callee
