"""Masked arrays: their parts, and the fill values of results.

A fill value is unset until it is given or first read. So the part is None, or a `Fill`.
"""

from __future__ import annotations

import sys
from dataclasses import dataclass
from typing import Any

from tracejit.ir.arraylikes.parts import Labels, Static, is_real_array
from tracejit.ir.originals import np

#: All that a masked array keeps in its `__dict__`.
ATTRIBUTES = frozenset({
    "_mask", "_fill_value", "_hardmask", "_sharedmask", "_isfield", "_baseclass", "_optinfo",
    "_basedict",
})  # fmt: skip


@dataclass(slots=True, eq=False)
class Fill(Labels):
    #: An array of no dimensions, which the results of arithmetic share with their operand.
    array: Any

    def contents(self) -> tuple[Any, ...]:
        return self.array.dtype.char, self.array.tobytes()


def _ma() -> Any:
    return sys.modules["numpy.ma"]


def flatten(array: Any) -> tuple[Any, ...] | None:
    """The data, the mask or None, the fill value, and whether the mask counts as shared."""
    own = vars(array)
    if own.keys() != ATTRIBUTES or own["_baseclass"] is not np.ndarray or not array.ndim:
        return None
    if own["_hardmask"] is not False or own["_isfield"] or own["_optinfo"] or own["_basedict"]:
        return None
    data, mask, fill = np.asarray(array), own["_mask"], own["_fill_value"]
    if mask is _ma().nomask:
        mask = None
    elif type(mask) is not np.ndarray or mask.dtype != bool or mask.shape != data.shape:
        return None
    if not is_real_array(data) or (fill is not None and (not is_real_array(fill) or fill.ndim)):
        return None
    return data, mask, None if fill is None else Fill(fill), Static(bool(own["_sharedmask"]))


def unflatten(
    data: Any, mask: Any, fill: Fill | None, is_shared: bool, has_mask: Any, shares_fill: bool
) -> Any:
    result = data.view(_ma().MaskedArray)
    if mask is not None and has_mask:
        result._mask = mask
    if fill is not None:
        result._fill_value = fill.array if shares_fill else fill.array.copy()
    result._sharedmask = bool(is_shared)
    return result


def constant() -> Any:
    return _ma().masked


def _probe(fill: Fill | None, dtype: Any) -> Any:
    """A masked array of one element, on which NumPy can show what becomes of a fill value."""
    return unflatten(np.ones(1, dtype), None, fill, False, False, False)


def _fill_of(array: Any) -> Fill | None:
    return None if array._fill_value is None else Fill(array._fill_value)


def inherited(fill: Fill, source: Any, target: Any) -> Fill | None:
    """The fill value of arithmetic that changes the dtype. From NumPy 2.5 it is converted."""
    result = _probe(None, target)
    result._update_from(unflatten(np.ones(1, source), None, fill, False, False, True))
    return fill if result._fill_value is fill.array else _fill_of(result)


def compared(fill: Fill, dtype: Any) -> Fill | None:
    """The fill value of a comparison."""
    return _fill_of(_probe(fill, dtype) < 0)


def converted(fill: Fill, dtype: Any) -> Fill | None:
    """The fill value of a view or a copy."""
    return given(fill.array, dtype)


def given(value: Any, dtype: Any) -> Fill | None:
    """The fill value that a user gives, or for None the default one."""
    try:
        with np.errstate(all="raise"):
            return Fill(_ma().core._check_fill_value(value, dtype))
    except (TypeError, FloatingPointError):
        return None


def as_element(fill: Fill | None, dtype: Any) -> Any:
    """A fill value as NumPy stores it in an array, or None if that would warn or fail."""
    found = given(None, dtype) if fill is None else fill
    if found is None or not np.can_cast(found.array.dtype, dtype, "same_kind"):
        return None
    try:
        with np.errstate(all="raise"):
            return found.array.astype(dtype)[()]
    except FloatingPointError:
        return None
