"""NumPy's functions on dates and durations, each through its counterpart on the ticks.

A lowering gets the recorder and the call's arguments, with `Times` for dates and durations.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from tracejit.ir.originals import np
from tracejit.ir.poly import product
from tracejit.ir.python.expressions import estimate
from tracejit.ir.values import DType, Operand, is_array, is_numeric, shape_of, type_of
from tracejit.ops import creation, elementwise, facts, indexing, numbers, stores, views
from tracejit.ops.dates import arithmetic, units
from tracejit.ops.dates.ticks import NAT, TICKS, Term, Times, as_time_dtype, ask, stand_in
from tracejit.ops.library.searching import search_once
from tracejit.ops.recorder import Recorder
from tracejit.ops.table import registers
from tracejit.reasons import Reason, Unsupported

#: Ranking a table that is so many times as long as the keys costs more than NumPy's search.
_FEW_KEYS = 16
#: By the function, or by `(np.ndarray, method name)`.
FUNCTIONS: dict[Any, Callable[..., Any]] = {}
lowers = functools.partial(registers, FUNCTIONS)


def _both(function: Any) -> tuple[Any, Any]:
    return function, (np.ndarray, function.__name__)


def _need_times(value: Any, kinds: str = "mM") -> Times:
    if type(value) is not Times or value.dtype.kind not in kinds:
        raise Unsupported(Reason.NUMPY, "an argument of this type")
    return value


def _need_array(value: Any, kinds: str = "mM") -> Times:
    views.need_array(_need_times(value, kinds).ticks)
    return _need_times(value)


def _on_ticks(rec: Recorder, function: Any, *args: Any, **kwargs: Any) -> Operand:
    """Trace a function or a method on integers. Lists, which were opened up, become tuples."""
    positional = [_as_tuples(x) for x in args]
    if type(function) is tuple:
        function = rec.call(getattr, positional.pop(0), function[1])
    result = rec.call(function, *positional, **{k: _as_tuples(x) for k, x in kwargs.items()})
    if not is_numeric(result):
        raise Unsupported(Reason.NUMPY, "this form of the call")
    return result


def _as_tuples(value: Any) -> Any:
    if type(value) is Times:
        raise Unsupported(Reason.NUMPY, "a date as this argument")
    return tuple(map(_as_tuples, value)) if isinstance(value, list | tuple) else value


def _in_common(rec: Recorder, values: Sequence[Any]) -> tuple[list[Operand], DType]:
    """The ticks of dates, or of durations, in the finest of their units."""
    dtypes = [_need_times(x, _need_times(values[0]).dtype.kind).dtype for x in values]
    dtype = as_time_dtype(ask(np.result_type, *dtypes))
    return [units.converted(rec, x, dtype) for x in values], dtype


# Ufuncs


def _register_ufunc(fn: np.ufunc) -> None:
    @lowers(fn)
    def call(rec: Recorder, /, *args: Any, out: Any = None) -> Any:
        if len(args) != fn.nin or not any(type(x) is Times for x in args):
            raise Unsupported(Reason.NUMPY, f"this call of {fn.__name__}")
        result = arithmetic.apply(rec, fn, args)
        if out is None:
            return result
        if type(result) is not Times:
            return elementwise.store_result(rec, out, result)
        ask(fn, *map(stand_in, args), out=stand_in(_need_array(out)))
        elementwise.store_result(rec, out.ticks, units.converted(rec, result, out.dtype))
        return out


for _fn in arithmetic.UFUNCS:
    _register_ufunc(_fn)


@lowers(np.where)
def where(rec: Recorder, condition: Any, yes: Any, no: Any, /) -> Times:
    options, dtype = _in_common(rec, [yes, no])
    return Times(elementwise.where(rec, condition, *options), dtype)


@lowers(*_both(np.clip))
def clip(rec: Recorder, a: Any, low: Any, high: Any, /) -> Any:
    ticks, dtype = _in_common(rec, [a, low, high])
    a, low, high = (Times(x, dtype) for x in ticks)
    return arithmetic.apply(rec, np.minimum, [arithmetic.apply(rec, np.maximum, [a, low]), high])


@lowers(np.diff)
def diff(rec: Recorder, a: Any, *, axis: Any = -1) -> Any:
    ticks = views.need_array(_need_times(a).ticks)
    leading = (slice(None),) * views.as_axis(rec, axis, ticks.type.ndim)
    parts = [indexing.getitem(rec, ticks, (*leading, x)) for x in (slice(1, None), slice(-1))]
    return arithmetic.apply(rec, np.subtract, [Times(part, a.dtype) for part in parts])


# Making and casting


def _register_scalar(cls: Any) -> None:
    @lowers(cls)
    def construct(rec: Recorder, value: Any, /, *unit: Any) -> Times:
        if any(type(x) is not str for x in unit):
            raise Unsupported(Reason.NUMPY, "this unit")
        if type(value) in (str, int):
            return units.parsed(cls, value, *unit)
        is_times = type(value) is Times
        if is_array(value.ticks if is_times else value):
            raise Unsupported(Reason.NUMPY, "an array as one date")
        dtype = as_time_dtype(ask(cls, stand_in(value), *unit).dtype)
        return Times(units.converted(rec, value if is_times else _exact(rec, value), dtype), dtype)


def _exact(rec: Recorder, number: Any) -> Operand:
    if type_of(number).dtype.kind not in "iu":
        raise Unsupported(Reason.NUMPY, "such a number as a date")
    return numbers.as_index(rec, number)


_register_scalar(np.datetime64)
_register_scalar(np.timedelta64)


@lowers((np.ndarray, "astype"))
def astype(rec: Recorder, a: Any, dtype: Any, *, copy: Any = True) -> Any:
    source = a.ticks if type(a) is Times else a
    if not isinstance(dtype, str | np.dtype) or ask(np.dtype, dtype).kind not in "mM":
        ask(stand_in(_need_times(a)).astype, numbers.as_dtype(dtype))
        return creation.astype(rec, source, dtype)
    dtype = as_time_dtype(dtype)
    if type(a) is Times and a.dtype == dtype and not facts.constant(rec, copy, "copy="):
        return a
    ticks = units.converted(rec, a, dtype)
    if is_array(source):  # The result is new, and an array even if it has no axes.
        ticks = creation.copy(rec, ticks) if ticks is source else creation.asarray(rec, ticks)
    return Times(ticks, dtype)


@lowers((np.ndarray, "view"))
def view(rec: Recorder, a: Any, dtype: Any) -> Any:
    ticks = a.ticks if type(a) is Times else a
    if not is_numeric(ticks) or type_of(ticks).dtype != TICKS:
        raise Unsupported(Reason.NUMPY, "a view of this type as dates")
    ticks = views.reinterpret(rec, ticks) if is_array(ticks) else ticks
    if isinstance(dtype, str | np.dtype) and ask(np.dtype, dtype).kind in "mM":
        return Times(ticks, as_time_dtype(dtype))
    if numbers.as_dtype(dtype) != TICKS:
        raise Unsupported(Reason.NUMPY, "a view of dates as this type")
    return ticks


def _register_conversion(function: Any, copies: bool) -> None:
    @lowers(function)
    def convert(rec: Recorder, a: Any, /, dtype: Any = None) -> Any:
        if isinstance(a, list | tuple) and a:
            if dtype is None:
                items, dtype = _in_common(rec, a)
            else:
                items = [units.stored(rec, x, as_time_dtype(dtype)) for x in a]
            return Times(creation.array(rec, items), as_time_dtype(dtype))
        views.need_array(a.ticks if type(a) is Times else a)
        return astype(rec, a, _need_times(a).dtype if dtype is None else dtype, copy=copies)


_register_conversion(np.array, copies=True)
_register_conversion(np.asarray, copies=False)


def _register_blank(plain: Any, like: Any) -> None:
    @lowers(plain)
    def blank(rec: Recorder, shape: Any, dtype: Any) -> Times:
        dtype = as_time_dtype(dtype)
        return Times(_on_ticks(rec, plain, shape, TICKS), dtype)

    @lowers(like)
    def blank_like(rec: Recorder, a: Any, /, dtype: Any = None) -> Any:
        model = a.ticks if type(a) is Times else a
        dtype = _need_times(a).dtype if dtype is None else dtype
        if isinstance(dtype, str | np.dtype) and ask(np.dtype, dtype).kind in "mM":
            return Times(_on_ticks(rec, like, model, TICKS), as_time_dtype(dtype))
        return _on_ticks(rec, like, _need_times(a).ticks, numbers.as_dtype(dtype))


_register_blank(np.empty, np.empty_like)
_register_blank(np.zeros, np.zeros_like)


@lowers(np.full)
def full(rec: Recorder, shape: Any, fill_value: Any, dtype: Any = None) -> Times:
    dtype = as_time_dtype(_need_times(fill_value).dtype if dtype is None else dtype)
    return Times(creation.full(rec, shape, units.stored(rec, fill_value, dtype)), dtype)


@lowers(np.full_like)
def full_like(rec: Recorder, a: Any, fill_value: Any) -> Times:
    ticks = units.stored(rec, fill_value, _need_array(a).dtype)
    return Times(creation.full_like(rec, a.ticks, ticks), a.dtype)


@lowers((np.ndarray, "fill"))
def fill(rec: Recorder, a: Any, value: Any, /) -> None:
    ticks = units.stored(rec, value, _need_array(a).dtype)
    if is_array(ticks):
        raise Unsupported(Reason.NUMPY, "filling with an array")
    stores.assign(rec, a.ticks, ticks)


# Moving elements about


def _register_move(key: Any, most: int) -> None:
    """`most` is the number of further arguments that come before any `out` or `dtype`."""

    @lowers(key)
    def move(rec: Recorder, a: Any, /, *args: Any, **kwargs: Any) -> Times:
        if len(args) > most or not kwargs.keys() <= {"axis", "order"}:
            raise Unsupported(Reason.NUMPY, "a call with these arguments")
        ticks = _on_ticks(rec, key, views.reinterpret(rec, _need_array(a).ticks), *args, **kwargs)
        return Times(ticks, a.dtype)


for _function in np.copy, np.ravel, np.take, np.repeat, np.swapaxes:
    for _key in _both(_function):
        _register_move(_key, 2)
for _key in np.reshape, np.transpose, np.flip, np.roll, np.tile, np.expand_dims:
    _register_move(_key, 2)
for _name in "reshape", "transpose", "flatten":
    _register_move((np.ndarray, _name), 8)


def _register_join(function: Any) -> None:
    @lowers(function)
    def join(rec: Recorder, arrays: Any, /, axis: Any = 0) -> Times:
        if not isinstance(arrays, list | tuple) or not arrays:
            raise Unsupported(Reason.NUMPY, "joining these")
        parts = [FUNCTIONS[np.array](rec, x) if isinstance(x, list | tuple) else x for x in arrays]
        ticks, dtype = _in_common(rec, parts)
        return Times(_on_ticks(rec, function, ticks, axis), dtype)


_register_join(np.concatenate)
_register_join(np.stack)


# Reducing, sorting and searching


def _ranks(rec: Recorder, ticks: Operand) -> Operand:
    """Integers in the order of a sort, which puts NaT last."""
    return (Term(rec, ticks) - 1).operand


def _from_ranks(rec: Recorder, ranks: Operand, dtype: DType) -> Times:
    return Times((Term(rec, ranks) + 1).operand, dtype)


@lowers(*_both(np.min), np.amin)
def least(rec: Recorder, a: Any, axis: Any = None, *, keepdims: Any = False) -> Times:
    return Times(_on_ticks(rec, np.min, _need_array(a).ticks, axis, keepdims=keepdims), a.dtype)


@lowers(*_both(np.max), np.amax)
def greatest(rec: Recorder, a: Any, axis: Any = None, *, keepdims: Any = False) -> Times:
    ranks = _ranks(rec, _need_array(a).ticks)
    return _from_ranks(rec, _on_ticks(rec, np.max, ranks, axis, keepdims=keepdims), a.dtype)


@lowers(np.ptp)
def ptp(rec: Recorder, a: Any, axis: Any = None) -> Any:
    return arithmetic.apply(rec, np.subtract, [greatest(rec, a, axis), least(rec, a, axis)])


@lowers(*_both(np.argmin))
def argmin(rec: Recorder, a: Any, axis: Any = None) -> Operand:
    return _on_ticks(rec, np.argmin, _need_array(a).ticks, axis)


@lowers(*_both(np.argmax))
def argmax(rec: Recorder, a: Any, axis: Any = None) -> Operand:
    return _on_ticks(rec, np.argmax, _ranks(rec, _need_array(a).ticks), axis)


def _added(rec: Recorder, function: Any, a: Any, axis: Any) -> Times:
    """A sum or a running sum of durations, if no order of adding them could overflow."""
    ticks = Term(rec, _need_array(a, "m").ticks)
    missing = ticks.is_nat()
    ticks = ticks.unless(missing, 0)
    bound = _on_ticks(rec, np.sum, abs(ticks).astype(float).operand, axis)
    (Term(rec, bound) < 0.999 * 2.0**63).require(units.OVERFLOW)
    total, gaps = (Term(rec, _on_ticks(rec, function, x.operand, axis)) for x in (ticks, missing))
    return Times(total.unless(gaps >= 1, NAT).operand, a.dtype)


@lowers(*_both(np.sum))
def total(rec: Recorder, a: Any, axis: Any = None) -> Times:
    return _added(rec, np.sum, a, axis)


@lowers(*_both(np.cumsum))
def cumsum(rec: Recorder, a: Any, axis: Any = None) -> Times:
    return _added(rec, np.cumsum, a, axis)


@lowers(*_both(np.mean))
def mean(rec: Recorder, a: Any, axis: Any = None) -> Any:
    shape = shape_of(_need_array(a).ticks)
    count = product(shape[k] for k in views.as_axes(rec, axis, len(shape)))
    return arithmetic.apply(rec, np.divide, [total(rec, a, axis), count])


@lowers(np.sort)
def sort(rec: Recorder, a: Any, axis: Any = -1) -> Times:
    """NumPy sorts integers in vectors, and dates one by one."""
    ranks = _ranks(rec, _need_array(a).ticks)
    return _from_ranks(rec, _on_ticks(rec, np.sort, ranks, axis), a.dtype)


def _rank_precedes(element: Any, key: Any, right: bool) -> Any:
    compare = np.less_equal if right else np.less
    return compare(np.subtract(element, 1), np.subtract(key, 1))


@lowers(np.searchsorted, (np.ndarray, "searchsorted"))
def searchsorted(rec: Recorder, a: Any, v: Any, side: Any = "left") -> Operand:
    (among, sought), _ = _in_common(rec, [_need_array(a), v])
    if type(side) is not str or side not in ("left", "right") or len(shape_of(among)) != 1:
        raise Unsupported(Reason.NUMPY, "a call with these arguments")
    if not is_array(sought):
        return _on_ticks(rec, search_once, among, sought, side == "right", _rank_precedes)
    if estimate(shape_of(among)[0]) > _FEW_KEYS * estimate(sought.type.size):
        raise Unsupported(Reason.NUMPY, "a search for few keys")
    return _on_ticks(rec, np.searchsorted, _ranks(rec, among), _ranks(rec, sought), side)
