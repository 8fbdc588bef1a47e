"""The form of a masked array, and the steps that its composites share.

They follow `numpy/ma/core.py`, down to the data under a mask, and to which results share a mask.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from tracejit.ir.arraylikes import masked
from tracejit.ir.originals import np
from tracejit.ops.arraylikes.steps import Rules, derive, is_plain, is_private, is_same, real
from tracejit.ops.intrinsics import decline


class Masked(NamedTuple):
    #: An array with at least one dimension. A single element is a number, or `np.ma.masked`.
    data: Any
    #: A boolean array of the same shape, or None for `np.ma.nomask`.
    mask: Any
    #: A `masked.Fill`, or None while the fill value is unset.
    fill: Any
    #: NumPy's `sharedmask`.
    is_shared: Any
    #: Many operations give `nomask` if nothing is masked. Then this is False, and so is the mask.
    has_mask: Any = True
    #: Whether its fill value is the array in `fill`, and not a copy of that.
    shares_fill: Any = True


RULES = Rules()


def data_of(operand: Any) -> Any:
    """`np.ma.getdata`. A number becomes an array, and so has a say in the result's dtype."""
    return operand.data if type(operand) is Masked else np.asarray(real(operand))


def mask_of(operand: Any) -> Any:
    return operand.mask if type(operand) is Masked else None


def has_mask(operand: Any) -> Any:
    return False if mask_of(operand) is None else operand.has_mask


def mask_array(operand: Any) -> Any:
    """`np.ma.getmaskarray`, to be read only."""
    mask = mask_of(operand)
    return np.zeros(data_of(operand).shape, bool) if mask is None else mask


def shared_mask(operand: Any) -> Any:
    """`np.ma.getmaskarray`, for a result. The mask that stands for `nomask` must stay False."""
    mask = mask_array(operand)
    if mask_of(operand) is None or is_private(mask) or operand.has_mask:
        return mask
    return np.zeros_like(mask)


def either_mask(left: Any, right: Any) -> Any:
    """A new mask of all that either operand masks, or None if neither has a mask."""
    if mask_of(left) is None and mask_of(right) is None:
        return None
    return mask_array(left) | mask_array(right)


def owner_among(left: Any, right: Any) -> Any:
    """The operand whose fill value the result takes."""
    return left if type(left) is Masked else right


def result_from(owner: Any, data: Any, mask: Any, is_there: Any) -> Masked:
    """A result with the fill value of `owner`, as `MaskedArray._update_from` gives it."""
    if not is_plain(real(data)) or not data.ndim:
        decline()
    if type(owner) is not Masked:
        return Masked(data, mask, None, False, is_there)
    fill = owner.fill
    if fill is not None and data.dtype != owner.data.dtype:
        fill = derive(masked.inherited, fill, owner.data.dtype, data.dtype)
    shares_fill = owner.shares_fill if is_same(fill, owner.fill) else False
    return Masked(data, mask, fill, owner.is_shared, is_there, shares_fill)


def copy_from(owner: Masked, data: Any, mask: Any, is_there: Any) -> Masked:
    """A result with a copy of the fill value of `owner`, as `__array_finalize__` gives it."""
    fill = None if owner.fill is None else derive(masked.converted, owner.fill, data.dtype)
    return Masked(data, mask, fill, owner.is_shared, is_there, False)


def new_fill(value: Any, dtype: Any) -> Any:
    """The fill value that `value` stands for: the default one, for None."""
    return derive(masked.given, value, dtype, like=masked.Fill)


def element_of(fill: Any, dtype: Any) -> Any:
    """What filling stores in an array of this dtype."""
    return derive(masked.as_element, fill, dtype, like=dtype.type(0))


def with_fill_read(a: Masked) -> Masked:
    """`a` after a read of its `fill_value`, which sets that if it is unset.

    `a` itself stays as it is. Its later results then have the same fill value if it holds floats.
    """
    if a.fill is not None or a.data.dtype == np.float64:
        return a
    if a.data.dtype.kind != "f":
        decline()
    return Masked(a.data, a.mask, new_fill(None, a.data.dtype), a.is_shared, a.has_mask, False)


def filled_with(a: Masked, value: Any) -> Any:
    """`a.filled(value)`, to be read only."""
    return a.data if a.mask is None else np.where(a.mask, a.data.dtype.type(value), a.data)
