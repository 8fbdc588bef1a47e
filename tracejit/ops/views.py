"""Views: index arithmetic over a base array."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tracejit.ir import unit_axes
from tracejit.ir.ops import Fn, Op
from tracejit.ir.originals import np
from tracejit.ir.poly import Index, Poly, atoms, dot, product, split, substitute
from tracejit.ir.python.expressions import example_of
from tracejit.ir.values import (
    AXES,
    BOOL,
    Access,
    Array,
    Operand,
    OperandT,
    Value,
    is_array,
    is_dynamic,
    type_of,
)
from tracejit.ops import facts, numbers
from tracejit.ops.layout import copy_order
from tracejit.ops.limits import limit_rank
from tracejit.ops.recorder import Recorder
from tracejit.ops.table import primitive
from tracejit.reasons import ProgramRaises, Reason, Unsupported

AXIS = tuple(Poly.of(axis) for axis in AXES)
_MAX_ELEMENTS = 2**56


def view(
    rec: Recorder,
    array: Value,
    shape: Sequence[Index],
    indices: Sequence[Index],
    access: Access = Access.WRITEABLE,
    unit_strides: Mapping[int, Index] | None = None,
) -> Value:
    """The array whose element at `AXIS[:len(shape)]` is `array[indices]`.

    `unit_strides` sets the strides of axes of length one, which the indices need not mention.
    """
    limit_rank(len(shape))
    kind = array.type
    offset = dot(indices, kind.strides)
    strides = {k: (split(offset, AXES[k]) or (0, 0))[0] for k in range(len(shape))}
    strides.update(unit_strides or {})
    order = view_order(kind, indices, len(shape))
    if array.node.op is Op.VIEW:
        array, inner = array.node.array, array.node.indices
        indices = [substitute(index, dict(zip(AXES, indices, strict=False))) for index in inner]
    access = max(access, kind.access)
    result = Array(kind.dtype, tuple(shape), (*strides.values(),), order, access, kind.is_packed)
    return rec.emit(Op.VIEW, [array, *indices]).define(result)


def view_order(kind: Array, indices: Sequence[Index], ndim: int) -> tuple[int, ...]:
    """A view's memory order. An axis ranks as the base axis it moves, or else as the one before."""
    ranks, rank = [], -1
    for axis in AXES[:ndim]:
        slopes = [(split(indices[k], axis) or (0, 0))[0] for k in kind.order]
        rank = next((place for place, slope in enumerate(slopes) if slope != 0), rank)
        ranks.append(rank)
    return tuple(sorted(range(ndim), key=ranks.__getitem__))


def need_array(operand: Any) -> Value:
    if not is_array(operand):
        raise Unsupported(Reason.NUMPY, "an argument that is not an array")
    return operand


def _as_integer(rec: Recorder, operand: Operand) -> Index:
    if type_of(operand) == BOOL:  # Only some of NumPy's functions take one.
        raise Unsupported(Reason.NUMPY, "a bool as an axis or a size")
    return numbers.as_index(rec, operand)


def as_axis(rec: Recorder, axis: Operand, ndim: int) -> int:
    found = facts.constant(rec, _as_integer(rec, axis), "an axis")
    if not -ndim <= found < ndim:
        raise ProgramRaises("an axis is out of bounds")
    return int(found % ndim)


def as_axes(rec: Recorder, axes: Any, ndim: int) -> tuple[int, ...]:
    """`axis=` in any of its forms, as a tuple of constants from zero."""
    if axes is None:
        return tuple(range(ndim))
    listed = axes if isinstance(axes, tuple | list) else (axes,)
    found = tuple(as_axis(rec, axis, ndim) for axis in listed)
    if len(set(found)) < len(found):
        raise ProgramRaises("an axis is repeated")
    return found


def as_sizes(rec: Recorder, shape: Any) -> list[Index]:
    listed = shape if isinstance(shape, tuple | list) else (shape,)
    limit_rank(len(listed))
    return [rec.canonical(_as_integer(rec, size)) for size in listed]


def as_shape(rec: Recorder, shape: Any) -> list[Index]:
    sizes = as_sizes(rec, shape)
    for size in sizes:
        facts.ensure(rec, size, "a dimension is negative")
    limit_size(rec, sizes)
    return sizes


def limit_size(rec: Recorder, sizes: Sequence[Index]) -> None:
    """Leave absurd shapes to NumPy. An array that is fused away would never fail to fit."""
    total, why = product(size for size in sizes if size != 0), "an array is too big"
    if isinstance(total, Poly) and all(atom.is_size for atom in atoms(total)):
        return
    if facts.assumed(rec, _MAX_ELEMENTS - total):
        return
    rough: Operand = 1.0  # The exact product might wrap.
    for size in sizes:
        factor = numbers.to_float(rec, facts.maximum(rec, size, 1))
        rough = numbers.binary(rec, np.multiply, rough, factor)
    rec.check(numbers.binary(rec, np.less_equal, rough, float(_MAX_ELEMENTS)), why)


@primitive(np.transpose)
def transpose(rec: Recorder, a: Any, axes: Any = None) -> Value:
    kind = need_array(a).type
    picks = as_axes(rec, axes, kind.ndim)[:: -1 if axes is None else 1]
    if len(picks) != kind.ndim:
        raise ProgramRaises("the axes do not match the array")
    indices = [AXIS[picks.index(axis)] for axis in range(kind.ndim)]
    return view(rec, a, [kind.shape[axis] for axis in picks], indices)


@primitive(np.expand_dims)
def expand_dims(rec: Recorder, a: Any, axis: Any) -> Value:
    kind = need_array(a).type
    axis = axis if isinstance(axis, tuple | list) else (axis,)
    new = as_axes(rec, axis, kind.ndim + len(axis))
    shape, strides = _spread(kind.shape, new, 1), _spread(kind.strides, new, 0)
    return insert_axes(rec, a, new, unit_axes.after_reshape(shape, strides) if new else {})


def _spread(items: Sequence[Index], new: Sequence[int], filler: int) -> list[Index]:
    rest = iter(items)
    return [filler if k in new else next(rest) for k in range(len(items) + len(new))]


def insert_axes(
    rec: Recorder, array: Value, new: Sequence[int], unit_strides: Mapping[int, Index]
) -> Value:
    """A view with axes of length one at these places."""
    shape = _spread(array.type.shape, new, 1)
    limit_rank(len(shape))
    indices = [AXIS[k] for k in range(len(shape)) if k not in new]
    return view(rec, array, shape, indices, unit_strides=unit_strides)


def is_one(rec: Recorder, size: Index) -> bool:
    if rec.canonical(size) == 1:
        return True
    return example_of(size) == 1 and facts.assumed_equal(rec, size, 1)


def common_size(rec: Recorder, left: Index, right: Index) -> Index:
    """The size to which two sizes broadcast."""
    left, right = rec.canonical(left), rec.canonical(right)
    if left == 1 or right == 1:
        return right if left == 1 else left
    if not facts.assumed_equal(rec, left, right):
        for one, other in ((left, right), (right, left)):
            if is_one(rec, one):
                return other
        if not facts.decide_equal(rec, left, right, likely=True):
            _mismatch(rec, left, right)
    return rec.canonical(left if is_dynamic(right) else right)


def _mismatch(rec: Recorder, *sizes: Index) -> None:
    """Fail to broadcast. Guard that no size is one, so that such a call gets its own trace."""
    for size in sizes:
        facts.decide_equal(rec, size, 1)
    raise ProgramRaises("shapes do not broadcast together")


def common_shape(rec: Recorder, shapes: Sequence[Sequence[Index]]) -> tuple[Index, ...]:
    result: list[Index] = [1] * max(map(len, shapes))
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            result[axis] = common_size(rec, result[axis], size)
    return tuple(map(rec.canonical, result))


def stretch(rec: Recorder, operand: OperandT, shape: Sequence[Index]) -> OperandT | Value:
    """View an array in a shape to which it is known to broadcast."""
    if not is_array(operand) or rec.canonical(operand).type.shape == tuple(shape):
        return operand
    own = operand.type.shape
    indices = [0 if size == 1 else AXIS[k] for k, size in enumerate(own, len(shape) - len(own))]
    return view(rec, operand, shape, indices)


def fit(rec: Recorder, operand: OperandT, shape: Sequence[Index]) -> OperandT | Value:
    """Broadcast an operand to a shape that cannot itself grow."""
    if not is_array(operand):
        return operand
    for k, size in enumerate(operand.type.shape, len(shape) - operand.type.ndim):
        wanted = shape[k] if k >= 0 else 1
        agrees = rec.canonical(size) == 1 or facts.assumed_equal(rec, size, wanted)
        if not (agrees or is_one(rec, size) or facts.decide_equal(rec, size, wanted, True)):
            _mismatch(rec, size)
    return _stretch_dropping(rec, rec.canonical(operand), tuple(map(rec.canonical, shape)))


def _stretch_dropping(rec: Recorder, array: Value, shape: tuple[Index, ...]) -> Value:
    extra = array.type.ndim - len(shape)
    if extra > 0:
        array = view(rec, array, array.type.shape[extra:], [*[0] * extra, *AXIS[: len(shape)]])
    return stretch(rec, array, shape)


@primitive(np.broadcast_to)
def broadcast_to(rec: Recorder, array: Any, shape: Any) -> Value:
    sizes = as_shape(rec, shape)
    if need_array(array).type.ndim > len(sizes):
        raise ProgramRaises("the array has too many dimensions")
    fitted = fit(rec, array, sizes)
    indices = [0 if size == 1 else AXIS[k] for k, size in enumerate(fitted.type.shape)]
    return view(rec, fitted, fitted.type.shape, indices, Access.READ_ONLY)


def windows(rec: Recorder, array: Value, size: Index, axis: int) -> Value:
    """A read-only view with a last axis that slides `size` elements along `axis`."""
    shape, indices = list(array.type.shape), list[Index](AXIS[: array.type.ndim])
    facts.ensure(rec, size, "a window has a negative size")
    facts.ensure(rec, shape[axis] - size, "a window is larger than the array")
    shape[axis] = shape[axis] - size + 1
    indices[axis] = indices[axis] + AXIS[len(shape)]
    return view(rec, array, [*shape, size], indices, Access.READ_ONLY)


def main_diagonal(rec: Recorder, array: Value, writeable: bool = False) -> Value:
    """The diagonal of the last two axes."""
    *batch, rows, columns = array.type.shape
    shape = [*batch, facts.minimum(rec, rows, columns, assume=True)]
    indices = [*AXIS[: len(shape)], AXIS[len(batch)]]
    return view(rec, array, shape, indices, Access.WRITEABLE if writeable else Access.READ_ONLY)


def copy(rec: Recorder, array: Value, order: str | None = "K") -> Value:
    kind = array.type
    return rec.map(Array.dense(kind.dtype, kind.shape, copy_order(kind, order)), Fn.CAST, [array])


def part(rec: Recorder, array: Value, fn: Fn) -> Value:
    """The REAL or IMAG view of a complex array."""
    kind = array.type
    strides = kind.strides if kind.is_packed else tuple(2 * stride for stride in kind.strides)
    halves = replace(kind, dtype=np.finfo(kind.dtype).dtype, strides=strides)
    return rec.emit(Op.ALIAS, [array], fn).define(halves)


@primitive((np.ndarray, "view"))
def reinterpret(rec: Recorder, a: Any, dtype: Any = ...) -> Value:
    kind = need_array(a).type
    if dtype is ...:
        return view(rec, a, kind.shape, AXIS[: kind.ndim])
    wanted = numbers.as_dtype(dtype)
    if wanted.itemsize != kind.dtype.itemsize or wanted.kind == "b":
        raise Unsupported(Reason.NUMPY, "a view with another item size")
    return rec.emit(Op.ALIAS, [a], Fn.VIEW).define(replace(kind, dtype=wanted))


def same_shape(rec: Recorder, left: Sequence[Index], right: Sequence[Index]) -> None:
    """Assert that two shapes are equal, and treat their sizes as one from now on."""
    if len(left) != len(right):
        raise ProgramRaises("two arrays differ in rank")
    for size, other in zip(left, right, strict=True):
        facts.ensure_equal(rec, size, other, "two arrays differ in shape")
