"""Stand-in arrays, with which we ask NumPy for the memory order of a result."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable, Sequence
from typing import Any

from tracejit.ir.nodes import root_of
from tracejit.ir.ops import Op
from tracejit.ir.originals import math, np
from tracejit.ir.python.expressions import example_of
from tracejit.ir.support import empty
from tracejit.ir.values import Array, Value
from tracejit.ops import facts
from tracejit.ops.recorder import Recorder
from tracejit.reasons import Reason, Unsupported

Pattern = tuple[tuple[int, ...], tuple[int, ...], tuple[bool, ...]]
#: The most elements in a stand-in. Each axis doubles their number.
_MAX_STAND_IN = 2**26


def _pattern(kind: Array) -> Pattern:
    shape = tuple(1 if size == 1 else 2 for size in kind.shape)
    return shape, kind.order, tuple(stride == 0 for stride in kind.strides)


def _build(pattern: Pattern, dtype: Any = bool) -> Any:
    shape, order, repeats = pattern
    if math.prod(shape) > _MAX_STAND_IN:
        raise Unsupported(Reason.NUMPY, "the memory order of an array of so many axes")
    array = empty([1 if r else n for n, r in zip(shape, repeats, strict=True)], dtype, order)
    array[...] = 0
    return np.broadcast_to(array, shape)


def stand_in(kind: Array) -> Any:
    """A tiny array with the same axis order, repeated axes and axes of length one."""
    return _build(_pattern(kind), kind.dtype if kind.dtype.names is None else bool)


def order_of(array: Any) -> tuple[int, ...]:
    """The memory order of a new array. C order is preferred where several fit."""
    return tuple(range(array.ndim)) if array.flags.c_contiguous else exact_order_of(array)


def exact_order_of(array: Any) -> tuple[int, ...]:
    """The order that gives a new array its very strides, those of axes of length one included."""
    ranks = [(-abs(step), size == 1) for size, step in zip(array.shape, array.strides, strict=True)]
    return tuple(sorted(range(array.ndim), key=ranks.__getitem__))


def is_fortran_only(kind: Array) -> bool:
    """Whether an array is known to be contiguous in Fortran's order, and not in C's."""
    return kind.is_dense(range(kind.ndim)[::-1]) and not kind.is_dense()


@functools.lru_cache(maxsize=256)
def _joint_order(patterns: tuple[Pattern, ...]) -> tuple[int, ...]:
    return order_of(np.nditer([*map(_build, patterns), None]).operands[-1])


def ufunc_order(kinds: Sequence[Array]) -> tuple[int, ...]:
    """The order of a ufunc's result, for operands that are already broadcast."""
    plain = tuple(range(kinds[0].ndim))
    if all(kind.order == plain for kind in kinds):
        return plain
    if all(map(is_fortran_only, kinds)):
        return plain[::-1]
    return _joint_order(tuple(map(_pattern, kinds)))


def as_seen_by_numpy(rec: Recorder, array: Value, permutes: bool = False) -> Array:
    """The array's type, with the strides that NumPy would see if the array is empty.

    This matters where an empty operand gives a result that is not empty, as in a sum. NumPy gives a
    new empty array strides of zero, so it does not affect the result's order. The strides of an
    empty array from outside are not guarded, so that case is declined. A size that no guard can
    test is taken not to be zero. An array in C order does not affect the result's order either,
    unless the call `permutes` axes.
    """
    kind: Array = array.type
    root = root_of(array)
    sizes = [size for size in root.type.shape if size == 0 or facts.guard_of(size) is not None]
    is_new = root.node.op is not Op.PYTHON
    if not rec.has_plain_function or (
        is_new and not permutes and kind.order == tuple(range(kind.ndim))
    ):
        return kind
    if all(facts.assumed(rec, size - 1) for size in sizes):
        return kind
    if not is_new:
        raise Unsupported(Reason.NUMPY, "the memory order of an empty array")
    facts.constant(rec, next(size for size in sizes if example_of(size) == 0), "a size")
    return dataclasses.replace(kind, strides=(0,) * kind.ndim)


def shortened(model: Any, ones: Iterable[bool]) -> Any:
    """A stand-in with these axes cut to length one, so that they do not affect the order."""
    return model[(*(slice(1 if is_one else None) for is_one in ones), ...)]


def has_repeats(kind: Array) -> bool:
    pairs = zip(kind.shape, kind.strides, strict=True)
    return any(stride == 0 and size != 1 for size, stride in pairs)


def copy_order(kind: Array, order: str | None) -> tuple[int, ...]:
    """The order of a copy, for NumPy's "C", "F" or "K"."""
    plain = tuple(range(kind.ndim))
    if order in ("C", "F"):
        return plain if order == "C" else plain[::-1]
    if 1 in kind.shape and (kind.is_dense() or is_fortran_only(kind)):
        return plain if kind.is_dense() else plain[::-1]
    return order_of(np.empty_like(stand_in(kind))) if has_repeats(kind) else kind.order
