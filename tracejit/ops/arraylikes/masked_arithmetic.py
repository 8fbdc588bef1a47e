"""Operators and ufuncs on masked arrays.

NumPy has two sets of rules. Most operators, and functions such as `np.ma.sqrt`, keep the first
operand's data under the mask. A plain ufunc, such as `np.sqrt`, computes every element.
"""

from __future__ import annotations

import operator
from typing import Any

import numpy.ma

from tracejit.float_errors import DIVIDE, INVALID
from tracejit.ir.arraylikes import masked
from tracejit.ir.originals import np
from tracejit.ops.arraylikes.masked_forms import (
    RULES,
    Masked,
    data_of,
    either_mask,
    element_of,
    has_mask,
    mask_array,
    mask_of,
    owner_among,
    result_from,
    shared_mask,
)
from tracejit.ops.arraylikes.steps import (
    COMPARISONS,
    Named,
    derive,
    is_private,
    is_same,
    muted,
    real,
)
from tracejit.ops.elementwise import OPERATORS
from tracejit.ops.intrinsics import decline, ordered_by, same_shape

_UNDEFINED = DIVIDE | INVALID
_TINY = np.finfo(float).tiny
_NOTHING_MASKED = np.zeros(1, bool)
#: In older versions of NumPy, the union of a mask with itself is never `nomask`.
_SHRINKS_OWN_UNION = numpy.ma.mask_or(_NOTHING_MASKED, _NOTHING_MASKED) is numpy.ma.nomask
#: For each ufunc that has a domain: the test for being outside it, and what NumPy stores there.
_DOMAINS = {
    np.sqrt: (lambda x: x < 0.0, 0.0),
    np.log: (lambda x: x <= 0.0, 1.0),
    np.log2: (lambda x: x <= 0.0, 1.0),
    np.log10: (lambda x: x <= 0.0, 1.0),
    np.arcsin: (lambda x: (x > 1.0) | (x < -1.0), 0.0),
    np.arccos: (lambda x: (x > 1.0) | (x < -1.0), 0.0),
    np.arccosh: (lambda x: x < 1.0, 1.0),
    np.arctanh: (lambda x: (x > 1.0 - 1e-15) | (x < -1.0 + 1e-15), 0.0),
}


def _named(*names: str) -> list[Named]:
    return [Named("numpy.ma", name) for name in names]


def _under_mask(mask: Any, hidden: Any, result: Any) -> Any:
    """`result`, with `hidden` where it is masked."""
    return ordered_by(np.where(mask, hidden.astype(result.dtype), result), [result])


def binary(function: Any, a: Any, b: Any) -> Masked:
    left = data_of(a)
    data, mask = muted(_UNDEFINED, function, left, data_of(b)), either_mask(a, b)
    if mask is not None:
        data = _under_mask(mask, left, data)
    return result_from(owner_among(a, b), data, mask, has_mask(a) | has_mask(b))


def _is_too_small(top: Any, bottom: Any) -> Any:
    """Whether a divisor is outside the domain: `abs(top) * tiny >= abs(bottom)`.

    That product is mostly subnormal, and so very slow. It is skipped where it cannot matter.
    """
    top, bottom = np.absolute(top), np.absolute(bottom)
    return np.where((top < 1) & (bottom > _TINY), top.dtype.type(0), top) * _TINY >= bottom


def domained(function: Any, a: Any, b: Any) -> Masked:
    """A division, which masks what is not finite."""
    top, bottom = data_of(a), data_of(b)
    data = muted(_UNDEFINED, function, top, np.where(bottom == 0, bottom.dtype.type(1), bottom))
    mask = ~np.isfinite(data) | _is_too_small(top, bottom)
    if mask_of(a) is not None:
        mask = mask | a.mask
    if mask_of(b) is not None:
        mask = mask | b.mask
    data = ordered_by(np.where(mask, data.dtype.type(0), data) + mask * top, [data])
    return result_from(owner_among(a, b), data, mask, True)


@RULES.add(*_named("power"))
def power(a: Any, b: Any) -> Masked:
    base, mask = data_of(a), either_mask(a, b)
    harmless = base if mask is None else np.where(mask, base.dtype.type(1), base)
    data = muted(_UNDEFINED, np.power, harmless, data_of(b))
    if mask is not None:
        data = np.where(mask, base, data)
    if real(data).dtype.kind == "f":
        invalid = ~np.isfinite(data)
        fill = result_from(a, data, None, False).fill
        data = np.where(invalid, element_of(fill, data.dtype), data)
        mask = invalid if mask is None else mask | invalid
    return result_from(a, data, mask, mask is not None and mask.any())


def unary(function: Any, a: Any) -> Masked:
    """A function of `numpy.ma` that has no domain. Its result shares the mask."""
    source, mask = data_of(a), mask_of(a)
    data = muted(_UNDEFINED, function, source)
    return result_from(
        a, data if mask is None else _under_mask(mask, source, data), mask, has_mask(a)
    )


def unary_within(function: Any, is_outside: Any, inside: float, a: Any) -> Masked:
    """A function of `numpy.ma` that has a domain."""
    source = data_of(a)
    mask = is_outside(source) if mask_of(a) is None else is_outside(source) | a.mask
    data = muted(_UNDEFINED, function, np.where(mask, source.dtype.type(inside), source))
    mask = mask | ~np.isfinite(data)
    return result_from(a, _under_mask(mask, source, data), mask, True)


def sqrt(a: Any) -> Masked:
    return unary_within(np.sqrt, _IS_NEGATIVE, 0.0, a)


_IS_NEGATIVE = _DOMAINS[np.sqrt][0]


def comparison(function: Any, swapped: Any, a: Any, b: Any) -> Masked:
    if type(a) is not Masked:
        function, a, b = swapped, b, a
    data, mask = function(a.data, data_of(b)), either_mask(a, b)
    if mask is not None and (function is operator.eq or function is operator.ne):
        data = np.where(mask, function(mask_array(a), mask_array(b)), data)
    fill = None if a.fill is None else derive(masked.compared, a.fill, a.data.dtype)
    return Masked(data, mask, fill, a.is_shared, mask is not None and mask.any(), False)


def _wrapped(owner: Masked, data: Any, mask: Any, is_there: Any) -> Masked:
    result = result_from(owner, data, mask, is_there)
    return Masked(data, mask, result.fill, False, is_there, result.shares_fill)


@RULES.add(np.ufunc)
def ufunc(function: Any, *operands: Any) -> Masked:
    """A plain ufunc, whose mask `__array_wrap__` makes."""
    if len(operands) != function.nin or function.nin > 2:
        decline()
    a, b = operands[0], operands[-1]
    if function.nin == 1:
        return _wrapped(a, function(a.data), shared_mask(a), True)
    data = function(
        a.data if type(a) is Masked else real(a), b.data if type(b) is Masked else real(b)
    )
    if mask_of(a) is not None and mask_of(b) is not None:
        if is_same(a.mask, b.mask):
            return _wrapped(a, data, a.mask, a.mask.any() if _SHRINKS_OWN_UNION else a.has_mask)
        assert a.mask is not b.mask
    mask = either_mask(a, b)
    return _wrapped(owner_among(a, b), data, mask, mask is not None and mask.any())


def ufunc_within(function: Any, is_outside: Any, stored: float, a: Masked) -> Masked:
    """A plain ufunc that has a domain. Its result shares the mask only if that hides nothing."""
    data, mask = function(a.data), is_outside(a.data) | mask_array(a)
    data = ordered_by(np.where(mask, data.dtype.type(stored), data), [data])
    if a.mask is not None and not is_private(a.mask) and a.has_mask and not mask.any():
        mask = a.mask
    return _wrapped(a, data, mask, True)


def ufunc_dividing(function: Any, a: Any, b: Any) -> Masked:
    result = ufunc(function, a, b)
    outside = _is_too_small(data_of(a), data_of(b))
    if is_same(result.mask, mask_of(a)) and result.mask is not None:
        decline()  # The result may or may not share the mask.
    data = np.where(outside, result.data.dtype.type(1), result.data)
    mask = outside if result.mask is None else result.mask | outside
    return _wrapped(owner_among(a, b), ordered_by(data, [result.data]), mask, mask.any())


def either_way(own: Any, plain: Any, function: Any, a: Any, b: Any) -> Any:
    """An operator. A NumPy number on the left calls the plain ufunc, and not the array's method."""
    return plain(function, a, b) if isinstance(a, np.generic) else own(function, a, b)


def in_place(function: Any, neutral: int, a: Any, b: Any) -> Any:
    if type(a) is not Masked:
        decline()
    other = data_of(b)
    if a.mask is None:
        if mask_of(b) is not None or function is operator.itruediv:
            decline()  # It would get a mask.
        function(a.data, other)
        return a
    assert a.has_mask
    mask = a.mask | mask_array(b)
    same_shape(mask.shape, a.mask.shape)
    if function is operator.itruediv:
        mask = mask | _is_too_small(a.data, other)
    function(a.data, np.where(mask, other.dtype.type(neutral), other))
    a.mask[...] = mask
    return a


for _name in ("add", "subtract", "multiply", "arctan2", "hypot"):
    RULES.add(*_named(_name), given=(getattr(np, _name),))(binary)
for _name in ("divide", "true_divide", "floor_divide", "remainder", "mod", "fmod"):
    RULES.add(*_named(_name), given=(getattr(np, _name),))(domained)
    RULES.add(getattr(np, _name), given=(getattr(np, _name),))(ufunc_dividing)
for _name in (
    "exp", "sin", "cos", "arctan", "arcsinh", "sinh", "cosh", "tanh", "absolute", "abs", "fabs",
    "negative", "floor", "ceil",
):  # fmt: skip
    RULES.add(*_named(_name), given=(getattr(np, _name),))(unary)
for _ufunc, _domain in _DOMAINS.items():
    RULES.add(*_named(_ufunc.__name__), given=(_ufunc, *_domain))(unary_within)
    RULES.add(_ufunc, given=(_ufunc, *_domain))(ufunc_within)
RULES.add(np.tan)(lambda *_: decline())

for _function in (operator.add, operator.sub, operator.mul):
    RULES.add(_function, given=(binary, ufunc, OPERATORS[_function]))(either_way)
for _function in (operator.truediv, operator.floordiv):
    RULES.add(_function, given=(domained, ufunc_dividing, OPERATORS[_function]))(either_way)
RULES.add(operator.mod, given=(np.remainder,))(ufunc_dividing)
RULES.add(operator.pow, given=(lambda _, a, b: power(a, b), ufunc, np.power))(either_way)
for _function, _swapped in COMPARISONS.items():
    RULES.add(_function, given=(_function, _swapped))(comparison)
for _operator in (
    operator.neg, operator.pos, operator.invert, operator.abs, abs, operator.and_, operator.or_,
    operator.xor,
):  # fmt: skip
    RULES.add(_operator, given=(OPERATORS[_operator],))(ufunc)
for _function, _neutral in {
    operator.iadd: 0, operator.isub: 0, operator.imul: 1, operator.itruediv: 1,
}.items():  # fmt: skip
    RULES.add(_function, given=(_function, _neutral))(in_place)
