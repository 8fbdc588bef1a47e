"""Reshaping: a view where NumPy gives one, and a copy where it copies."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tracejit.ir import unit_axes
from tracejit.ir.nodes import root_of
from tracejit.ir.ops import Fn, Op
from tracejit.ir.originals import np
from tracejit.ir.poly import Index, divide, dot, product
from tracejit.ir.values import Array, Operand, Value, is_dynamic
from tracejit.ops import facts, numbers
from tracejit.ops.recorder import Recorder
from tracejit.ops.table import primitive
from tracejit.ops.views import AXIS, as_sizes, copy, is_one, need_array, transpose, view, view_order
from tracejit.reasons import ProgramRaises, Reason, Unsupported

_SHORT_AXIS = "a short axis turns a copy into a view"


def _resolve_shape(rec: Recorder, size: Index, shape: Any) -> tuple[list[Index], int | None]:
    """The sizes, and the axis whose size was left to be inferred."""
    sizes = as_sizes(rec, shape)
    unknown = [k for k, n in enumerate(sizes) if not facts.assumed(rec, n) and _is_free(rec, n)]
    if len(unknown) > 1:
        raise ProgramRaises("more than one dimension is unknown")
    for k in unknown:
        rest = product(sizes[:k] + sizes[k + 1 :])
        facts.ensure(rec, rest - 1, "an unknown dimension stands beside an empty one")
        exact = divide(size, rest)
        sizes[k] = numbers.floor_divide(rec, size, rest) if exact is None else exact
    facts.ensure_equal(rec, product(sizes), size, "the new shape has another size")
    return [rec.canonical(n) for n in sizes], unknown[0] if unknown else None


def _is_free(rec: Recorder, size: Index) -> bool:
    if facts.assumed(rec, -size - 1):
        return True
    facts.ensure(rec, size, "a dimension is negative")
    return False


def _groups(old: Sequence[Index], new: Sequence[Index]) -> list[tuple[list[int], list[int]]]:
    """Pair off runs of old and new axes that hold the same elements."""
    left = [k for k, size in enumerate(old) if size != 1]
    right = [k for k, size in enumerate(new) if size != 1]
    groups = []
    while left and right:
        ends = [(i, j) for i in range(1, len(left) + 1) for j in range(1, len(right) + 1)]
        equal = (
            (i, j)
            for i, j in ends
            if product(old[k] for k in left[:i]) == product(new[k] for k in right[:j])
            and (i == len(left)) == (j == len(right))
        )
        i, j = next(equal, ends[-1])
        groups.append((left[:i], right[:j]))
        left, right = left[i:], right[j:]
    return groups


def _is_flattened_blind(rec: Recorder, array: Value) -> bool:
    """Whether an array is transposed, and no guard can tell if an axis has length one or zero."""
    kind = rec.canonical(array).type
    axes = [k for k in kind.order if kind.shape[k] != 1]
    is_open = any(is_dynamic(n) and facts.guard_of(n) is None for n in kind.shape)
    return is_open and axes != sorted(axes)


def _flattened_copy(rec: Recorder, array: Value) -> Value:
    """Copy an array in C order, after a check that NumPy's reshape would copy too.

    `passes/choices.py` drops the check if the program cannot tell a copy from a view.
    """
    kind = array.type
    axes = [k for k in range(kind.ndim) if kind.shape[k] != 1]
    is_copy: Operand = False
    for outer, inner in itertools.pairwise(axes):
        step = kind.strides[inner] * kind.shape[inner]
        breaks = facts.compare(rec, np.not_equal, kind.strides[outer], step)
        is_copy = numbers.binary(rec, np.bitwise_or, is_copy, breaks)
    for axis in axes:
        is_long = facts.compare(rec, np.greater, kind.shape[axis], 1)
        is_copy = numbers.binary(rec, np.bitwise_and, is_copy, is_long)
    check = rec.exiting(Op.CHECK, [is_copy], why=_SHORT_AXIS, deferred=False)
    result = copy(rec, array, "C")
    result.node.check = check
    return result


def _needs_copy(rec: Recorder, kind: Array, old: list[int], new: list[Index]) -> bool:
    """Whether axes that do not chain must be copied. Not if they split into runs that do chain."""
    for i, j in itertools.product(range(1, len(old)), range(1, len(new))):
        if facts.decide_equal(rec, product(kind.shape[k] for k in old[:i]), product(new[:j])):
            return any(
                not _chains(rec, kind, axes) and _needs_copy(rec, kind, axes, sizes)
                for axes, sizes in ((old[:i], new[:j]), (old[i:], new[j:]))
            )
    return True


def _stepped_axes(rec: Recorder, kind: Array, axes: list[int]) -> list[int]:
    """The axes whose strides count. The stride of an axis of length one may be anything."""
    if len(axes) == 1 or Array.dense(kind.dtype, kind.shape).strides == kind.strides:
        return axes
    return [k for k in axes if not is_one(rec, kind.shape[k])]


def _chains(rec: Recorder, kind: Array, axes: list[int]) -> bool:
    """Whether these axes step through memory as one."""
    axes = _stepped_axes(rec, kind, axes)
    for outer, inner in itertools.pairwise(axes):
        if not facts.decide_equal(
            rec, kind.strides[outer], kind.strides[inner] * kind.shape[inner]
        ):
            for k in axes:
                facts.ensure(rec, kind.shape[k] - 2, _SHORT_AXIS)
            return False
    return True


@primitive(np.reshape)
def reshape(rec: Recorder, a: Any, shape: Any, order: str = "C") -> Value:
    if order == "F":
        flipped = reshape(rec, transpose(rec, a), as_sizes(rec, shape)[::-1])
        return transpose(rec, flipped)
    if order != "C":
        raise Unsupported(Reason.NUMPY, "this order")
    return _reshaped(rec, a, *_resolve_shape(rec, need_array(a).type.size, shape))


def _reshaped(rec: Recorder, a: Value, sizes: list[Index], inferred: int | None) -> Value:
    if inferred is None and rec.canonical(a).type.shape == tuple(sizes):  # Every stride is kept.
        return view(rec, a, sizes, AXIS[: len(sizes)])
    if len(sizes) == 1 and _is_flattened_blind(rec, a):
        a = _flattened_copy(rec, a)
    kind = rec.canonical(a).type
    for old, new in _groups(kind.shape, sizes)[1:]:  # Equal totals say nothing if they are zero.
        before, after = product(kind.shape[k] for k in old), product(sizes[k] for k in new)
        facts.ensure_equal(rec, before, after, "an empty array is reshaped")
    kind, sizes = rec.canonical(a).type, [rec.canonical(size) for size in sizes]
    for old, new in _groups(kind.shape, sizes):
        if not _chains(rec, kind, old):
            if not _needs_copy(rec, kind, old, [sizes[k] for k in new]):
                return _reshaped(rec, a, _newly_canonical(rec, a, kind, sizes), inferred)
            a = copy(rec, a, "C")
            break
    kind = rec.canonical(a).type
    sizes = [rec.canonical(size) for size in sizes]
    groups = _groups(kind.shape, sizes)
    indices: list[Index] = [0] * kind.ndim
    strides: list[Index] = [0] * len(sizes)
    for old, new in groups:
        steps = Array.dense(kind.dtype, [sizes[k] for k in new]).strides
        inner = (_stepped_axes(rec, kind, old) or old)[-1]
        indices[inner] = dot(steps, [AXIS[k] for k in new])
        for k, step in zip(new, steps, strict=True):
            strides[k] = step * kind.strides[inner]
    unit_strides = unit_axes.after_reshape(sizes, strides)
    # A step of zero would read as a broadcast, which is read-only.
    if all(len(old) == 1 for old, _ in groups) and 0 not in sizes[1:]:
        return view(rec, a, sizes, indices, unit_strides=unit_strides)
    strides = [unit_strides.get(k, stride) for k, stride in enumerate(strides)]
    order_now = view_order(kind, indices, len(sizes))
    merged = replace(kind, shape=tuple(sizes), strides=tuple(strides), order=order_now)
    return rec.emit(Op.ALIAS, [a], Fn.RESHAPE, inferred=inferred).define(merged)


def _newly_canonical(rec: Recorder, array: Value, before: Array, sizes: list[Index]) -> list[Index]:
    """The sizes for another attempt, now that a guard has found two of them equal."""
    known = [rec.canonical(size) for size in sizes]
    if rec.canonical(array).type.shape == before.shape and known == sizes:
        raise Unsupported(Reason.NUMPY, "a reshape of this view")
    return known


def is_contiguous(rec: Recorder, array: Value) -> bool:
    root_of(array).node.check = None  # Keep the check of `_flattened_copy`: layout matters now.
    kind = array.type
    dense = Array.dense(kind.dtype, kind.shape)
    steps = dense.byte_strides if kind.is_packed else dense.strides
    for size, stride, wanted in zip(kind.shape, kind.strides, steps, strict=True):
        if not (stride == wanted or is_one(rec, size) or facts.decide_equal(rec, stride, wanted)):
            facts.ensure(rec, size - 2, "a short axis makes an array contiguous")
            for other in kind.shape:
                facts.ensure(rec, other - 1, "an empty array is contiguous")
            return False
    return True


@primitive(np.ravel, (np.ndarray, "ravel"))
def ravel(rec: Recorder, a: Any, order: Any = "C") -> Value:
    if order not in ("C", "F"):
        raise Unsupported(Reason.NUMPY, "this order")
    a = a if order == "C" else transpose(rec, a)
    return reshape(rec, a if is_contiguous(rec, need_array(a)) else copy(rec, a, "C"), -1)
