"""NumPy's functions that make, copy or rearrange records.

A lowering gets the tracer, and then the call's arguments with lists and tuples opened up.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from tracejit.frontend.effects import opaque
from tracejit.frontend.model.examples import hollow
from tracejit.frontend.model.record_order import sorted_positions
from tracejit.frontend.model.state import Tracer
from tracejit.frontend.model.symbolic import Sym, is_literal
from tracejit.frontend.model.wrapped import Record, Records, is_record_dtype, own_copy, wrap
from tracejit.frontend.objects import records
from tracejit.ir.originals import np
from tracejit.ir.poly import Index
from tracejit.ir.python import operations as py
from tracejit.ir.python.expressions import estimate, example_of
from tracejit.ir.values import INT, Array, DType, Value, value_in
from tracejit.ops import indexing, layout, reshaping, views
from tracejit.ops import records as arrays
from tracejit.ops.dates.ticks import ask
from tracejit.ops.table import registers
from tracejit.reasons import Reason, Unsupported

#: By the function, or by `(np.ndarray, method name)`.
FUNCTIONS: dict[Any, Callable[..., Sym]] = {}
lowers = functools.partial(registers, FUNCTIONS)


def _array_of(t: Tracer, value: Any, cls: type | None = None) -> Value:
    if not isinstance(value, Records) or value.path or cls not in (None, value.cls):
        raise Unsupported(Reason.NUMPY, "an argument of this type")
    return t.canonical(value.array)


def _is_constant(spec: Any) -> bool:
    return all(map(_is_constant, spec)) if type(spec) in (list, tuple) else is_literal(spec)


def _as_record_dtype(spec: Any) -> DType:
    dtype: DType | None = ask(np.dtype, spec) if _is_constant(spec) else None
    if dtype is None or dtype.type is not np.void or not is_record_dtype(dtype):
        raise Unsupported(Reason.NUMPY, "this dtype")
    return dtype


def _register_blank(plain: Any, like: Any, make: Callable[..., Value]) -> None:
    @lowers(plain)
    def blank(t: Tracer, shape: Any, dtype: Any) -> Sym:
        dtype = _as_record_dtype(dtype)
        kind = Array.dense(own_copy(dtype), views.as_shape(t, shape))
        return wrap(make(t, kind, records.descriptor_for(t, dtype)))

    @lowers(like)
    def blank_like(t: Tracer, a: Any, /) -> Sym:
        array = _array_of(t, a)
        return wrap(make(t, _like(array, "K"), records.descriptor_like(t, array)))


def _like(array: Value, order: str) -> Array:
    return Array.dense(array.type.dtype, array.type.shape, layout.copy_order(array.type, order))


_register_blank(np.empty, np.empty_like, arrays.empty)
_register_blank(np.zeros, np.zeros_like, arrays.zeros)


def _copied(t: Tracer, array: Value, order: str) -> Value:
    return arrays.copy(t, array, _like(array, order), records.descriptor_like(t, array))


@lowers((np.ndarray, "copy"))
def copy_method(t: Tracer, a: Any) -> Sym:
    if isinstance(a, Record) and not a.path:
        one = _copied(t, views.view(t, a.array, (), a.index), "C")
        return type(a)(one, b"", ())
    return wrap(_copied(t, _array_of(t, a), "C"))


@lowers(np.copy, np.array)
def copy(t: Tracer, a: Any, /) -> Sym:
    return wrap(_copied(t, _array_of(t, a, np.ndarray), "K"))


@lowers(np.asarray)
def asarray(t: Tracer, a: Any, /) -> Sym:
    _array_of(t, a, np.ndarray)
    same: Sym = a
    return same


@lowers(np.transpose)
def transpose(t: Tracer, a: Any, axes: Any = None) -> Sym:
    return wrap(views.transpose(t, _array_of(t, a), axes))


def _reshaped(t: Tracer, a: Any, shape: Any) -> Sym:
    array = _array_of(t, a)
    if not array.type.is_dense():  # It might have to be copied.
        raise Unsupported(Reason.NUMPY, "a reshape of these records")
    return wrap(reshaping.reshape(t, array, shape))


@lowers((np.ndarray, "reshape"))
def reshape(t: Tracer, a: Any, first: Any, /, *rest: Any) -> Sym:
    return _reshaped(t, a, (first, *rest) if rest else first)


@lowers((np.ndarray, "ravel"))
def ravel(t: Tracer, a: Any) -> Sym:
    return _reshaped(t, a, -1)


def _sorted(t: Tracer, a: Any, order: Any) -> Value:
    dtype = (array := _array_of(t, a)).type.dtype
    names = (order,) if type(order) is str else order or dtype.names
    is_valid = type(names) in (list, tuple) and all(type(x) is str for x in names)
    if not is_valid or len({*names} & {*dtype.names}) != len(names) or order in ([], ()):
        raise Unsupported(Reason.NUMPY, "this order")
    if array.type.ndim != 1 or any(x.kind not in "biufmMSU" for x, _ in arrays.members(dtype)):
        raise Unsupported(Reason.NUMPY, "sorting such records")
    size = 0 if example_of(array.type.size) == 0 else estimate(array.type.size)
    found = hollow(INT.dtype, [size], [INT.dtype.itemsize], writeable=True)
    with t.mid_instruction():
        positions = opaque.pure(t, py.Apply(sorted_positions), [array, tuple(names)], found)
    views.same_shape(t, views.need_array(positions).type.shape, array.type.shape)
    picked = indexing.Picked(array, [value_in(positions)], _like(array, "C"))
    return arrays.gather(t, picked, records.descriptor_like(t, array))


@lowers(np.sort)
def sort(t: Tracer, a: Any, *, order: Any = None) -> Sym:
    return wrap(_sorted(t, a, order))


@lowers((np.ndarray, "sort"))
def sort_in_place(t: Tracer, a: Any, *, order: Any = None) -> None:
    ordered = wrap(_sorted(t, a, order))
    records.setitem(t, a, ..., ordered)


@lowers(np.concatenate)
def concatenate(t: Tracer, parts: Any, /) -> Sym:
    if not isinstance(parts, list | tuple) or not parts:
        raise Unsupported(Reason.NUMPY, "joining these")
    vectors = [_array_of(t, part, np.ndarray) for part in parts]
    dtype = vectors[0].type.dtype
    is_kept = repr(ask(np.result_type, *[x.type.dtype for x in vectors])) == repr(dtype)
    if not is_kept or any(x.type.ndim != 1 or x.type.dtype != dtype for x in vectors):
        raise Unsupported(Reason.NUMPY, "joining these records")
    sizes = views.as_shape(t, sum(x.type.shape[0] for x in vectors))
    result = arrays.empty(t, Array.dense(dtype, sizes), records.descriptor_like(t, vectors[0]))
    start: Index = 0
    for vector in vectors:
        part = views.view(t, result, vector.type.shape, [start + views.AXIS[0]])
        arrays.copy_into(t, part, vector)
        start += vector.type.shape[0]
    return wrap(result)
