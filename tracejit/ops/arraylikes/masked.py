"""Masked arrays: making them, indexing them, and getting plain arrays out of them."""

from __future__ import annotations

import operator
from typing import Any

import numpy.ma

from tracejit.ir.originals import np
from tracejit.ir.values import Value
from tracejit.ops.arraylikes import masked_arithmetic, masked_reductions  # noqa: F401
from tracejit.ops.arraylikes.masked_forms import (
    RULES,
    Masked,
    copy_from,
    data_of,
    element_of,
    filled_with,
    mask_array,
    mask_of,
    new_fill,
    result_from,
    shared_mask,
    with_fill_read,
)
from tracejit.ops.arraylikes.steps import (
    EVERY_ERROR,
    ROWS,
    Attribute,
    Element,
    Named,
    is_plain,
    is_private,
    muted,
    number,
    real,
)
from tracejit.ops.intrinsics import decline, plain_dtype, same_shape
from tracejit.ops.table import intrinsic

FORM = Masked
RULES.describe_by(lambda a: a.data)
_MASKED_CONSTANT = type(numpy.ma.masked)


def _ma(*names: str) -> list[Named]:
    return [Named("numpy.ma", name) for name in names]


def _array(a: Any) -> Any:
    """The data of a masked array, or a plain array with at least one dimension."""
    data = data_of(a)
    if not data.ndim:
        decline()
    return data


def _condition(condition: Any, data: Any) -> Any:
    """A boolean array with the shape of the data. A condition holds where it is masked."""
    if _array(condition).dtype != bool or _array(condition).ndim != data.ndim:
        decline()
    same_shape(data_of(condition).shape, data.shape)
    return filled_with(condition, True) if type(condition) is Masked else condition


@RULES.add(*_ma("MaskedArray", "masked_array"))
def construct(data: Any, mask: Any = ..., *, fill_value: Any = None) -> Masked:
    if not is_plain(data) or type(mask) is Masked:
        decline()
    fill = None if fill_value is None else new_fill(number(fill_value), data.dtype)
    if mask is ...:
        mask = None
    elif mask is True or mask is False:
        mask = np.full(data.shape, mask)
    else:
        mask = _condition(mask, data)
    return Masked(_array(data)[...], mask, fill, True, True, False)


RULES.add(*_ma("array"))(
    lambda data, *, mask=..., fill_value=None: construct(data, mask, fill_value=fill_value)
)


@RULES.add(*_ma("masked_where"))
def masked_where(condition: Any, a: Any) -> Masked:
    data = np.copy(_array(a))
    mask = _condition(condition, data)
    if mask_of(a) is not None:
        mask = mask | a.mask
        return copy_from(a, data, mask, True if a.has_mask is True else a.has_mask | mask.any())
    mask = mask.copy()
    if type(a) is Masked:
        return copy_from(a, data, mask, mask.any())
    return Masked(data, mask, None, False, mask.any())


def masked_if(function: Any, x: Any, value: Any) -> Masked:
    return masked_where(function(_array(x), data_of(number(value))), x)


for _name in ("greater", "greater_equal", "less", "less_equal", "not_equal"):
    RULES.add(*_ma(f"masked_{_name}"), given=(getattr(np, _name),))(masked_if)


@RULES.add(*_ma("masked_equal"))
def masked_equal(x: Any, value: Any) -> Masked:
    a = masked_if(np.equal, x, value)
    return Masked(a.data, a.mask, new_fill(value, a.data.dtype), a.is_shared, a.has_mask, False)


@RULES.add(*_ma("masked_inside"), given=(True,))
@RULES.add(*_ma("masked_outside"), given=(False,))
def masked_range(is_inside: bool, x: Any, v1: Any, v2: Any) -> Masked:
    if number(v2) < number(v1):
        v1, v2 = v2, v1
    if mask_of(x) is not None:
        x = with_fill_read(x)
    data = _array(x)
    return masked_where((data >= v1) & (data <= v2) if is_inside else (data < v1) | (data > v2), x)


@RULES.add(*_ma("masked_invalid"))
def masked_invalid(a: Any) -> Masked:
    result = masked_where(~np.isfinite(_array(a)), a)
    return Masked(result.data, result.mask, result.fill, result.is_shared, True, False)


@RULES.add(*_ma("where"))
def where(condition: Any, x: Any, y: Any) -> Masked:
    chosen = filled_with(condition, False) if type(condition) is Masked else real(condition)
    data = _array(np.where(chosen, data_of(x), data_of(y)))
    mask = np.where(chosen, mask_array(x), mask_array(y)) | mask_array(condition)
    return Masked(data, mask, None, True, mask.any())


@RULES.add("copy")
def copy(a: Masked) -> Masked:
    return result_from(a, a.data.copy(), None if a.mask is None else a.mask.copy(), a.has_mask)


@RULES.add("astype")
def astype(a: Masked, dtype: Any) -> Masked:
    data = real(a.data.astype(plain_dtype(dtype)))
    if a.fill is not None and data.dtype.kind != "f":
        decline()  # NumPy's versions differ on a fill value that does not fit.
    assert a.data.size > 0  # NumPy tells a copy from a view by its address.
    return copy_from(a, data, None if a.mask is None else np.copy(a.mask), a.has_mask)


@RULES.add(Attribute("T"))
def transposed(a: Masked) -> Masked:
    return result_from(a, a.data.T, None if a.mask is None else a.mask.T, a.has_mask)


@RULES.add(Attribute("data"), np.asarray, *_ma("getdata"))
def plain_data(a: Any) -> Any:
    return a.data[...] if type(a) is Masked else decline()


@RULES.add(Attribute("mask"))
def mask_view(a: Masked) -> Any:
    if a.mask is None:
        decline()
    assert a.has_mask
    return a.mask[...]


@RULES.add(*_ma("getmaskarray"))
def get_mask_array(arr: Any) -> Any:
    return shared_mask(arr)


@RULES.add("filled", *_ma("filled"))
def filled(a: Any, fill_value: Any = None) -> Any:
    """With nothing masked, the result is a view of the data."""
    if type(a) is not Masked:
        decline()
    if a.mask is None:
        return a.data[...]
    if fill_value is None:
        a = with_fill_read(a)
    dtype = a.data.dtype
    value = element_of(a.fill if fill_value is None else new_fill(number(fill_value), dtype), dtype)
    if is_private(a.data) or a.mask.any():
        return np.where(a.mask, value, a.data)
    return a.data[...]


@RULES.add("compressed")
def compressed(a: Masked) -> Any:
    if a.mask is None:
        decline()
    assert a.has_mask
    return a.data[~a.mask]


def _plain_key(key: Any) -> Any:
    return key.data if type(key) is Masked else key


@RULES.add(operator.getitem)
def getitem(a: Any, key: Any) -> Any:
    if type(a) is not Masked:
        decline()
    data = a.data[_plain_key(key)]
    mask = None if a.mask is None else a.mask[_plain_key(key)]
    if not is_plain(data):
        return data if mask is None else Element(data, mask)
    if not data.ndim:
        decline()
    is_shared = a.is_shared if mask is None else a.is_shared | a.has_mask
    return Masked(data, mask, a.fill, is_shared, a.has_mask, a.shares_fill)


@RULES.add(ROWS)
def rows(a: Masked) -> Any:
    return len(a.data) if a.data.ndim > 1 else decline()


@intrinsic
def _is_masked_constant(_: Any, value: Any) -> bool:
    return type(value) is Value and getattr(value.type, "cls", None) is _MASKED_CONSTANT


@RULES.add(operator.setitem)
def setitem(a: Any, key: Any, value: Any) -> None:
    if type(a) is not Masked:
        decline()
    hides = _is_masked_constant(value)
    if a.mask is None and (hides or mask_of(value) is not None):
        decline()  # It would get a mask.
    assert a.mask is None or a.has_mask
    if hides:
        a.mask[_plain_key(key)] = True
        return
    source = value.data if type(value) is Masked else real(value)
    muted(EVERY_ERROR, operator.setitem, a.data, _plain_key(key), source)
    if a.mask is not None and (type(key) is not Masked or type(value) is Masked):
        a.mask[_plain_key(key)] = False if mask_of(value) is None else value.mask
