"""A numeric pandas Series. Operands must have equal indexes, since aligning is pandas' work.

No composite writes to the values, so pandas' copy-on-write sees all that it has to.
"""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

from tracejit.ir.arraylikes import series
from tracejit.ir.arraylikes.parts import Static
from tracejit.ir.originals import np
from tracejit.ops.arraylikes import skipping
from tracejit.ops.arraylikes.steps import (
    COMPARISONS,
    EVERY_ERROR,
    Attribute,
    Replaced,
    Rules,
    derive,
    divided,
    is_plain,
    muted,
    number,
    real,
)
from tracejit.ops.elementwise import IN_PLACE, OPERATORS
from tracejit.ops.intrinsics import decline, plain_dtype, same_shape


class Series(NamedTuple):
    values: Any
    labels: Any
    #: Whether its index is the object in the labels, and not a view of that.
    shares_index: Any = True


FORM = Series
RULES = Rules()
RULES.describe_by(lambda s: s.values)
_NO_ACCELERATORS = Static((False, False))
#: Every integer below this is a float64 too, so pandas keeps the dtype when it stores one.
_EXACT = 2**53


def _values(operand: Any, like: Series) -> Any:
    """An operand as an array of the right length, or as a number."""
    values = operand.values if type(operand) is Series else real(operand)
    if is_plain(values):
        if values.ndim != 1:
            decline()
        same_shape(values.shape, like.values.shape)
    return values


def _labels(combine: Any, left: Any, right: Any) -> Any:
    if type(left) is not Series:
        return right.labels
    return derive(combine, left.labels, right.labels) if type(right) is Series else left.labels


def _weak(operand: Any) -> Any:
    """In arithmetic, pandas takes a NumPy number for one of Python's."""
    if isinstance(operand, np.floating):
        return float(operand)
    return int(operand) if isinstance(operand, np.integer) else operand


def _is_boolean(operand: Any) -> Any:
    return operand.dtype.kind == "b" if is_plain(operand) else isinstance(operand, (bool, np.bool))


def _arithmetic(function: Any, left: Any, right: Any) -> Any:
    if _is_boolean(left) and _is_boolean(right):
        decline()
    left, right = _weak(left), _weak(right)
    if function is operator.floordiv or function is operator.mod:
        assert np.all(right != 0)  # Otherwise pandas may change the dtype.
    result = muted(EVERY_ERROR, divided if function is operator.truediv else function, left, right)
    if result.itemsize < 8 and derive(series.accelerators, like=_NO_ACCELERATORS)[0]:
        decline()
    return result


def _comparison(function: Any, left: Any, right: Any) -> Any:
    return function(left, right)


def _logical(function: Any, left: Any, right: Any) -> Any:
    if not (_is_boolean(left) and _is_boolean(right)):
        decline()
    return function(left, right)


def binary(compute: Any, function: Any, left: Any, right: Any) -> Series:
    own = left if type(left) is Series else right
    labels = _labels(series.of_operator, left, right)
    values = compute(function, _values(left, own), _values(right, own))
    return Series(real(values), labels, own.shares_index)


def in_place(compute: Any, function: Any, left: Any, right: Any) -> Any:
    if type(left) is not Series:
        decline()
    return Replaced(Series(binary(compute, function, left, right).values, left.labels, False))


def unary(function: Any, s: Series) -> Series:
    is_inverted = function is operator.neg and s.values.dtype.kind == "b"
    return Series(~s.values if is_inverted else function(s.values), s.labels, False)


_ARITHMETIC = "add", "sub", "mul", "truediv", "floordiv", "mod", "pow"
_COMPUTED_BY = (
    {getattr(operator, name): _arithmetic for name in _ARITHMETIC}
    | dict.fromkeys(COMPARISONS, _comparison)
    | dict.fromkeys((operator.and_, operator.or_, operator.xor), _logical)
)
# pandas takes an operator's ufunc for the operator.
for _function, _compute in _COMPUTED_BY.items():
    RULES.add(_function, OPERATORS[_function], given=(_compute, _function))(binary)
for _key, _function in IN_PLACE.items():
    if _function in _COMPUTED_BY:
        RULES.add(_key, given=(_COMPUTED_BY[_function], _function))(in_place)
RULES.add(operator.neg, np.negative, given=(operator.neg,))(unary)
RULES.add(operator.invert, given=(operator.invert,))(unary)
RULES.add(abs, operator.abs, np.absolute, "abs", given=(np.absolute,))(unary)
RULES.add("copy", given=(np.copy,))(unary)
RULES.add(np.positive, given=())(lambda s: decline())


@RULES.add(np.ufunc)
def ufunc(function: Any, *operands: Any) -> Series:
    if len(operands) != function.nin or function.nin > 2:
        decline()
    left, right = operands[0], operands[-1]
    if function.nin == 1:
        return Series(real(function(left.values)), left.labels, left.shares_index)
    own = left if type(left) is Series else right
    labels = _labels(series.of_ufunc, left, right)
    shares_index = own.shares_index if type(left) is not type(right) else False
    return Series(real(function(_values(left, own), _values(right, own))), labels, shares_index)


@RULES.add(Attribute("values"), "to_numpy", np.asarray)
def to_numpy(s: Series) -> Any:
    return np.broadcast_to(s.values, s.values.shape)  # A view that is read-only.


@RULES.add(np.array)
def to_array(s: Series) -> Any:
    return s.values.copy()


@RULES.add(np.where)
def numpy_where(condition: Any, yes: Any, no: Any, /) -> Any:
    return np.where(_unlabelled(condition), _unlabelled(yes), _unlabelled(no))


def _unlabelled(operand: Any) -> Any:
    return operand.values if type(operand) is Series else real(operand)


@RULES.add("astype")
def astype(s: Series, dtype: Any) -> Series:
    dtype = plain_dtype(dtype)
    if dtype.kind != "f" and s.values.dtype.kind != "b":
        decline()  # pandas looks for values that do not fit.
    return Series(real(s.values.astype(dtype)), s.labels, False)


@RULES.add("isna", "isnull", given=(operator.ne,))
@RULES.add("notna", "notnull", given=(operator.eq,))
def missing(compare: Any, s: Series) -> Series:
    return Series(compare(s.values, s.values), s.labels, s.shares_index)


def _storable(value: Any, s: Series) -> Any:
    """A number that pandas stores among these values as it is, with no change of dtype."""
    if _is_boolean(number(value)):
        decline()
    is_integer = isinstance(value, (int, np.integer))
    if s.values.dtype != np.float64 and not (is_integer and s.values.dtype == np.int64):
        decline()
    if is_integer:
        assert -_EXACT < value < _EXACT
    return s.values.dtype.type(value)


@RULES.add("fillna")
def fillna(s: Series, value: Any) -> Series:
    return Series(np.where(s.values != s.values, _storable(value, s), s.values), s.labels, False)


@RULES.add("clip")
def clip(s: Series, lower: Any = None, upper: Any = None) -> Series:
    values = s.values
    if lower is None and upper is None:
        decline()
    if lower is not None:
        values = np.where(values < _storable(lower, s), _storable(lower, s), values)
    if upper is not None:
        values = np.where(values > _storable(upper, s), _storable(upper, s), values)
        assert lower is None or lower <= upper
    return Series(values, s.labels, False)


@RULES.add("where", given=(True,))
@RULES.add("mask", given=(False,))
def where(keeps: bool, s: Series, cond: Any, other: Any = np.nan) -> Series:
    condition = _values(cond, s)
    if not is_plain(condition) or not _is_boolean(condition):
        decline()
    _labels(series.of_first, s, cond)
    if type(other) is not Series:
        others = _storable(other, s)
    elif other.values.dtype == s.values.dtype:
        _labels(series.of_first, s, other)
        others = _values(other, s)
    else:
        decline()
    chosen = np.where(condition if keeps else ~condition, s.values, others)
    return Series(chosen, s.labels, False)


def _all_of(s: Series, may_be_accelerated: bool) -> Any:
    """The values to reduce. Where there is nothing to reduce, pandas gives a float of Python's."""
    if may_be_accelerated and derive(series.accelerators, like=_NO_ACCELERATORS)[1]:
        decline()
    assert s.values.size > 0
    return s.values


def _known(result: Any) -> Any:
    assert result == result
    return result


@RULES.add("sum", np.sum, given=(skipping.total,))
@RULES.add("count", given=(skipping.count,))
def total(function: Any, s: Series) -> Any:
    return function(s.values, 0)


@RULES.add("mean", np.mean, given=(skipping.mean, False))
@RULES.add("min", np.min, given=(skipping.least, True))
@RULES.add("max", np.max, given=(skipping.greatest, True))
def statistic(function: Any, may_be_accelerated: bool, s: Series) -> Any:
    return _known(function(_all_of(s, may_be_accelerated), 0))


@RULES.add("var")
def var(s: Series, *, ddof: Any = 1) -> Any:
    values = _all_of(s, True)
    result = _known(skipping.variance(values.astype(np.float64), 0, ddof))
    return result.astype(values.dtype) if values.dtype.kind == "f" else result


@RULES.add("std")
def std(s: Series, *, ddof: Any = 1) -> Any:
    return np.sqrt(var(s, ddof=ddof))


RULES.add(np.var)(lambda s, *, ddof=0: var(s, ddof=ddof))
RULES.add(np.std)(lambda s, *, ddof=0: std(s, ddof=ddof))


@RULES.add("any", np.any, given=(np.any,))
@RULES.add("all", np.all, given=(np.all,))
def truth(function: Any, s: Series) -> Any:
    if s.values.dtype.kind == "f":
        decline()
    return function(s.values)
