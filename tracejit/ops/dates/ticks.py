"""Dates and durations as operands: int64 ticks, with a dtype that gives their unit."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from tracejit.ir.ops import Fn, Op
from tracejit.ir.originals import np
from tracejit.ir.values import (
    INT,
    INT_MAX,
    INT_MIN,
    DType,
    Operand,
    Value,
    is_array,
    is_dynamic,
    is_numeric,
    type_of,
    value_in,
)
from tracejit.numpy_internals import raises
from tracejit.ops import creation, elementwise, records, reductions
from tracejit.ops.limits import is_time_dtype
from tracejit.ops.recorder import Recorder
from tracejit.reasons import Reason, Unsupported

T = TypeVar("T")

TICKS = INT.dtype
NAT = np.int64(INT_MIN)
#: From NumPy 2.5, a result that does not fit raises. Before that it wraps.
OVERFLOW_RAISES = raises(OverflowError, np.add, *[np.timedelta64(INT_MAX, "s")] * 2)


@dataclass(frozen=True)
class Times:
    """Dates or durations. The ticks are an array or a NumPy scalar."""

    ticks: Operand
    dtype: DType


def as_time_dtype(spec: Any) -> DType:
    if not isinstance(spec, str | np.dtype) or not is_time_dtype(dtype := ask(np.dtype, spec)):
        raise Unsupported(Reason.NUMPY, "this dtype")
    return dtype


def ticks_under(rec: Recorder, dates: Value) -> Value:
    """The same memory as int64. The program must be handed only a view of the result."""
    if dates.node.op is Op.ALIAS and dates.node.fn is Fn.VIEW:
        return rec.canonical(value_in(dates.node.array))
    return records.field(rec, dates, TICKS, 0)


def dates_over(rec: Recorder, ticks: Value, dtype: DType) -> Value:
    return rec.emit(Op.ALIAS, [ticks], Fn.VIEW).define(replace(ticks.type, dtype=dtype))


def ask(function: Callable[..., T], *args: Any, **kwargs: Any) -> T:
    """What NumPy gives. If it raises or warns, the call that is being traced is left to it."""
    try:
        with warnings.catch_warnings(action="error"), np.errstate(all="raise", under="ignore"):
            return function(*args, **kwargs)
    except Exception:
        raise Unsupported(Reason.NUMPY, "this use of dates") from None


def stand_in(operand: Any) -> Any:
    """A real value of the same type, to `ask` with."""
    if type(operand) is Times:
        ones = np.ones(1, TICKS).view(operand.dtype)
        return ones if is_array(operand.ticks) else ones[0]
    if not is_numeric(operand):
        raise Unsupported(Reason.NUMPY, "an operand that is not a date or a number")
    if is_array(operand):
        return np.ones(1, operand.type.dtype)
    return type_of(operand).cls(1) if is_dynamic(operand) else operand


def _operator(fn: np.ufunc) -> Callable[[Term, Any], Term]:
    return lambda left, right: left.apply(fn, right)


class Term:
    """An operand with operators that record ufuncs, so that formulas can be written as such."""

    def __init__(self, rec: Recorder, operand: Operand) -> None:
        self.rec, self.operand = rec, operand

    def apply(self, fn: np.ufunc, *others: Any) -> Term:
        operands = [self.operand, *map(_operand_of, others)]
        return Term(self.rec, elementwise.apply(self.rec, fn, operands))

    __add__, __sub__, __mul__ = map(_operator, (np.add, np.subtract, np.multiply))
    __truediv__, __floordiv__, __mod__ = map(_operator, (np.divide, np.floor_divide, np.remainder))
    __lt__, __le__, __ge__ = map(_operator, (np.less, np.less_equal, np.greater_equal))
    __xor__ = _operator(np.bitwise_xor)

    def __invert__(self) -> Term:
        return self.apply(np.invert)

    def __abs__(self) -> Term:
        return self.apply(np.absolute)

    def __or__(self, other: Any) -> Term:
        if type(other) is Term and self.operand is np.False_:
            return other
        return self if _operand_of(other) is np.False_ else self.apply(np.bitwise_or, other)

    def __and__(self, other: Any) -> Term:
        if type(other) is Term and self.operand is np.True_:
            return other
        return self if _operand_of(other) is np.True_ else self.apply(np.bitwise_and, other)

    def astype(self, dtype: Any) -> Term:
        return Term(self.rec, creation.converted(self.rec, self.operand, np.dtype(dtype)))

    def is_nat(self) -> Term:
        return self.apply(np.equal, NAT)

    def unless(self, condition: Term, other: Any) -> Term:
        """This, or the number `other` where the condition holds."""
        if condition.operand is np.False_:
            return self
        if condition.operand is np.True_ and not is_array(self.operand):
            return Term(self.rec, type_of(self.operand).dtype.type(other))
        return Term(self.rec, elementwise.select(self.rec, condition.operand, other, self.operand))

    def require(self, why: str) -> None:
        """Exit unless this holds of every element."""
        holds = reductions.all_true(self.rec, self.operand)
        self.rec.check(holds, why, deferred=is_array(self.operand))


def _operand_of(value: Any) -> Any:
    return value.operand if type(value) is Term else value
