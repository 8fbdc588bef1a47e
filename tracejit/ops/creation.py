"""New arrays, copies and casts."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any, overload

from tracejit.ir.ops import Fn, Op
from tracejit.ir.originals import np
from tracejit.ir.poly import Index
from tracejit.ir.values import (
    DTYPES,
    INT,
    INT_MAX,
    INT_MIN,
    Array,
    DType,
    Operand,
    Scalar,
    Value,
    is_array,
    is_numeric,
    is_scalar,
    shape_of,
    type_of,
    value_in,
)  # fmt: skip
from tracejit.numpy_internals import raises
from tracejit.ops import facts, numbers, reshaping, stores, views
from tracejit.ops.layout import copy_order, is_fortran_only
from tracejit.ops.limits import limit_cast, limit_rank
from tracejit.ops.recorder import Recorder
from tracejit.ops.table import PRIMITIVES, primitive
from tracejit.reasons import Reason, Unsupported

_MAX_LISTED = 256


@overload
def converted(rec: Recorder, operand: Value, dtype: DType) -> Value: ...
@overload
def converted(rec: Recorder, operand: Operand, dtype: DType) -> Operand: ...
def converted(rec: Recorder, operand: Operand, dtype: DType) -> Operand:
    """A NumPy scalar or array of this dtype; the operand itself if it is one."""
    limit_cast(type_of(operand).dtype, dtype)
    if is_array(operand):
        return stores.stored(rec, operand, dtype)
    return numbers.convert(rec, operand, Scalar(dtype))


def _order(order: Any, allowed: str) -> str:
    if not isinstance(order, str) or len(order) != 1 or order not in allowed:
        raise Unsupported(Reason.NUMPY, "this order")
    return order


def _new(rec: Recorder, shape: Any, dtype: Any, order: Any) -> Array:
    sizes = views.as_shape(rec, shape)
    axes = range(len(sizes))[:: 1 if _order(order, "CF") == "C" else -1]
    return Array.dense(numbers.as_dtype(dtype), sizes, axes)


def _like(rec: Recorder, model: Any, dtype: Any, order: Any, shape: Any) -> Array:
    kind = asarray(rec, model).type
    dtype = numbers.as_dtype(kind.dtype if dtype is None else dtype)
    sizes = kind.shape if shape is None else views.as_shape(rec, shape)
    if len(sizes) != kind.ndim:
        return _new(rec, sizes, dtype, "F" if _order(order, "CFK") == "F" else "C")
    return Array.dense(dtype, sizes, copy_order(kind, _order(order, "CFK")))


#: Whether a Python float is cast even to fill an empty array, as it is after NumPy 2.0.
_CASTS_FLOATS_EARLY = raises(FloatingPointError, np.full, 0, 1e300, np.float32)


def to_fill(rec: Recorder, value: Operand, kind: Array) -> Operand:
    """`value` in the array's dtype. NumPy casts none for an empty array, so that must not warn."""
    given = type_of(value)
    is_early = _CASTS_FLOATS_EARLY and is_scalar(value) and given.weak and kind.dtype.kind in "fc"
    if given.dtype.kind in "fc" and not is_early and not np.can_cast(given.dtype, kind.dtype):
        if is_array(value):
            value = views.fit(rec, value, kind.shape)
        else:
            is_used = facts.compare(rec, np.greater, kind.size, 0)
            value = numbers.select(rec, is_used, value, given.cls(0))
    return converted(rec, value, kind.dtype)


def _filled(rec: Recorder, kind: Array, value: Any) -> Operand:
    value = value if is_numeric(value) else array(rec, value)
    if type_of(value) == INT:
        value = stores.stored(rec, value, kind.dtype)
    return rec.map(kind, Fn.CAST, [views.fit(rec, to_fill(rec, value, kind), kind.shape)])


@primitive(np.empty, np.ndarray)
def empty(rec: Recorder, shape: Any, dtype: Any = None, *, order: Any = "C") -> Value:
    return rec.value(_new(rec, shape, dtype, order), Op.ALLOC)


@primitive(np.empty_like)
def empty_like(
    rec: Recorder, prototype: Any, dtype: Any = None, order: Any = "K", *, shape: Any = None
) -> Operand:
    return rec.value(_like(rec, prototype, dtype, order, shape), Op.ALLOC)


@primitive(np.full)
def full(rec: Recorder, shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C") -> Any:
    dtype = _common_dtype([fill_value]) if dtype is None else dtype
    return _filled(rec, _new(rec, shape, dtype, order), fill_value)


@primitive(np.full_like)
def full_like(
    rec: Recorder,
    a: Any,
    fill_value: Any,
    dtype: Any = None,
    order: Any = "K",
    *,
    shape: Any = None,
) -> Operand:
    return _filled(rec, _like(rec, a, dtype, order, shape), fill_value)


def _constant_fills(plain: Any, like: Any, value: int) -> None:
    @primitive(plain)
    def fill(rec: Recorder, shape: Any, dtype: Any = None, order: Any = "C") -> Operand:
        return _filled(rec, _new(rec, shape, dtype, order), value)

    @primitive(like)
    def fill_like(
        rec: Recorder, a: Any, dtype: Any = None, order: Any = "K", *, shape: Any = None
    ) -> Operand:
        return _filled(rec, _like(rec, a, dtype, order, shape), value)


_constant_fills(np.zeros, np.zeros_like, 0)
_constant_fills(np.ones, np.ones_like, 1)


def iota(rec: Recorder, size: Index) -> Value:
    """`np.arange(size)`, for a Python int."""
    length = facts.maximum(rec, size, 0, assume=True)
    return rec.value(Array.dense(INT.dtype, [length]), Op.IOTA)


def _leaves(nested: Any, path: tuple[int, ...] = ()) -> Iterator[tuple[tuple[int, ...], Any]]:
    if isinstance(nested, list | tuple):
        for position, item in enumerate(nested):
            yield from _leaves(item, (*path, position))
    elif not is_numeric(nested) or (type(nested) is int and not INT_MIN <= nested <= INT_MAX):
        raise Unsupported(Reason.NUMPY, "an array of these objects")
    else:
        yield path, nested


def _common_dtype(nested: Any) -> DType:
    """The dtype that `np.array` finds. It promotes from left to right, and the order matters."""
    dtypes = [type_of(leaf).dtype for _, leaf in _leaves(nested)]
    return DTYPES[functools.reduce(np.promote_types, dtypes).type if dtypes else np.float64]


def _nested_shape(rec: Recorder, nested: Any) -> tuple[Index, ...]:
    if not isinstance(nested, list | tuple):
        return shape_of(nested)
    first, *others = [_nested_shape(rec, item) for item in nested] or [()]
    for other in others:
        if len(other) != len(first):
            raise Unsupported(Reason.NUMPY, "a ragged array")
        for left, right in zip(first, other, strict=True):
            facts.ensure_equal(rec, left, right, "an array would be ragged")
    return len(nested), *map(rec.canonical, first)


def _from_nested(rec: Recorder, nested: Any, dtype: DType, order: str) -> Value:
    leaves = list(_leaves(nested))
    if len(leaves) > _MAX_LISTED:
        raise Unsupported(Reason.NUMPY, "a long list")
    result = empty(rec, _nested_shape(rec, nested), dtype, order=order)
    for path, leaf in leaves:
        rest = result.type.shape[len(path) :]
        if rest:
            part = views.view(rec, result, rest, [*path, *views.AXIS[: len(rest)]])
            stores.assign(rec, part, leaf)
        else:
            value = numbers.element(rec, stores.stored(rec, leaf, dtype))
            rec.write(Op.STORE, [result, value, *path])
    return result


def _with_rank(rec: Recorder, a: Value, rank: int, order: Any) -> Value:
    """With leading axes of length one, as `ndmin=` adds them."""
    limit_rank(rank)
    kind, new = a.type, range(rank - a.type.ndim)
    is_fortran = order == "F" or not kind.ndim or is_fortran_only(kind)
    stride = 1 if is_fortran else kind.strides[0] * kind.shape[0]
    return views.insert_axes(rec, a, new, dict.fromkeys(new, stride))


@primitive(np.array)
def array(
    rec: Recorder,
    object: Any,
    dtype: Any = None,
    *,
    copy: Any = True,
    order: Any = "K",
    ndmin: Any = 0,
) -> Value:
    if rank := facts.constant(rec, numbers.as_index(rec, ndmin), "ndmin="):
        result = array(rec, object, dtype, copy=copy, order=order)
        return _with_rank(rec, result, rank, order) if rank > result.type.ndim else result
    if copy is None:
        return asarray(rec, object, dtype, order)
    if copy is not True:
        raise Unsupported(Reason.NUMPY, "copy=False")
    dtype = _common_dtype(object) if dtype is None else numbers.as_dtype(dtype)
    if is_array(object):
        return value_in(astype(rec, object, dtype, order))
    return _from_nested(rec, object, dtype, "F" if _order(order, "CFK") == "F" else "C")


@primitive(np.asarray, np.asanyarray)
def asarray(rec: Recorder, a: Any, dtype: Any = None, order: Any = None) -> Value:
    order = order or "K"
    if not is_array(a):
        return array(rec, a, dtype, order=order)
    dtype = a.type.dtype if dtype is None else dtype
    return value_in(astype(rec, a, dtype, order, copy=False))


def _lies_in(rec: Recorder, a: Value, order: str) -> bool:
    a = views.transpose(rec, a) if order == "F" else a
    return order == "K" or reshaping.is_contiguous(rec, a)


@primitive(np.astype)
def astype_function(rec: Recorder, x: Any, dtype: Any, /, *, copy: Any = True) -> Operand:
    if not is_array(x) and np.lib.NumpyVersion(np.__version__) < "2.1.0":
        raise Unsupported(Reason.NUMPY, "astype of a scalar")
    return astype(rec, x, dtype, copy=copy)


@primitive((np.ndarray, "astype"))
def astype(rec: Recorder, a: Operand, dtype: Any, order: Any = "K", *, copy: Any = True) -> Operand:
    dtype, order = numbers.as_dtype(dtype), _order(order, "CFK")
    if is_scalar(a) and not type_of(a).weak:
        return converted(rec, a, dtype)
    kind = views.need_array(a).type
    limit_cast(kind.dtype, dtype)
    may_share = not facts.constant(rec, copy, "copy=") and dtype == kind.dtype
    if may_share and _lies_in(rec, value_in(a), order):
        return a
    return rec.map(Array.dense(dtype, kind.shape, copy_order(kind, order)), Fn.CAST, [a])


@primitive((np.ndarray, "copy"))
def copy_method(rec: Recorder, a: Any, order: Any = "C") -> Operand:
    return astype(rec, a, type_of(a).dtype, order)


@primitive(np.copy)
def copy(rec: Recorder, a: Any, order: Any = "K") -> Operand:
    return array(rec, a, order=order)


def _constructor(dtype: DType) -> Any:
    def construct(rec: Recorder, value: Any, /) -> Operand:
        if not is_scalar(value):
            result = asarray(rec, value, dtype)
            return result if result.type.ndim else numbers.element(rec, result)
        return (stores.stored if type_of(value).weak else converted)(rec, value, dtype)

    return construct


for _cls, _dtype in DTYPES.items():
    # Kernels would give `np.int64` for `np.longlong`, whose dtype is equal.
    if np.dtype(_dtype.name).type is _cls:
        PRIMITIVES[_cls] = _constructor(_dtype)
