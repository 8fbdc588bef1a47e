"""Reductions of masked arrays. Where the whole result is `np.ma.masked`, they exit to NumPy."""

from __future__ import annotations

from typing import Any

from tracejit.ir.originals import np
from tracejit.ops.arraylikes.masked_arithmetic import binary, domained, sqrt
from tracejit.ops.arraylikes.masked_forms import (
    RULES,
    Masked,
    element_of,
    filled_with,
    new_fill,
    result_from,
)
from tracejit.ops.arraylikes.steps import Named, is_plain
from tracejit.ops.intrinsics import decline


def _keys(name: str) -> tuple[Any, ...]:
    """The method, and the functions that only call it."""
    return name, Named("numpy.ma", name), *([getattr(np, name)] if hasattr(np, name) else [])


def _unmasked(a: Masked, axis: Any, keepdims: Any) -> Any:
    return np.sum(~a.mask, axis, np.intp, keepdims=keepdims)


@RULES.add(*_keys("sum"), given=(np.sum, 0))
@RULES.add(*_keys("prod"), given=(np.prod, 1))
@RULES.add(*_keys("any"), given=(np.any, False))
@RULES.add(*_keys("all"), given=(np.all, True))
def reduction(
    function: Any, neutral: Any, a: Any, axis: Any = None, *, keepdims: Any = False
) -> Any:
    if type(a) is not Masked:
        decline()
    assert a.data.size > 0
    data = function(filled_with(a, neutral), axis, keepdims=keepdims)
    mask = None if a.mask is None else _unmasked(a, axis, keepdims) == 0
    if is_plain(data):
        return Masked(data, mask, None, False, a.has_mask)
    assert mask is None or not mask
    return data


@RULES.add(*_keys("min"), given=(np.min, True))
@RULES.add(*_keys("max"), given=(np.max, False))
def extreme(function: Any, is_min: bool, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    if type(a) is not Masked or a.data.dtype.kind == "b":
        decline()
    dtype = a.data.dtype
    if dtype.kind == "f":
        neutral = np.inf if is_min else -np.inf
    else:
        neutral = np.iinfo(dtype).max if is_min else np.iinfo(dtype).min
    result = reduction(function, neutral, a, axis, keepdims=keepdims)
    if type(result) is not Masked or result.mask is None:
        return result
    assert a.has_mask
    fill = new_fill(None, dtype)
    data = np.where(result.mask, element_of(fill, dtype), result.data)
    return Masked(data, result.mask, fill, False, True, False)


@RULES.add(*_keys("count"))
def count(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    if type(a) is not Masked:
        decline()
    if a.mask is None:
        if axis is None and keepdims is False:
            return a.data.size
        return np.asarray(np.sum(np.ones(a.data.shape, np.intp), axis, keepdims=keepdims))
    found = _unmasked(a, axis, keepdims)
    if is_plain(found) or a.has_mask:
        return found
    return int(found) if axis is None else np.asarray(found)


def _needs_mask(a: Masked, result: Any) -> None:
    """With `nomask`, NumPy takes another way. That agrees only on one number in float64."""
    if is_plain(result) or a.data.dtype == np.float32:
        assert a.has_mask


def _with_no_mask(function: Any, a: Masked, axis: Any, keepdims: Any, **options: Any) -> Any:
    """`ndarray`'s own method, whose last division masks what is huge or not finite."""
    result = function(a.data, axis, keepdims=keepdims, **options)
    assert np.all(np.absolute(result) < np.float64(1e300))
    if not is_plain(result):
        return result
    if function is not np.mean or a.fill is not None:
        decline()
    return Masked(result, None, None, False)


@RULES.add(*_keys("mean"))
def mean(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    if type(a) is not Masked:
        decline()
    assert a.data.size > 0
    if a.mask is None:
        return _with_no_mask(np.mean, a, axis, keepdims)
    dtype = None if a.data.dtype.kind == "f" else np.float64
    total = np.sum(filled_with(a, 0), axis, dtype, keepdims=keepdims)
    found = _unmasked(a, axis, keepdims)
    _needs_mask(a, total)
    if is_plain(total):
        return domained(np.divide, Masked(total.astype(np.float64), found == 0, None, False), found)
    assert found > 0
    return total / found


@RULES.add(*_keys("var"))
def var(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Any:
    if type(a) is not Masked or type(ddof) is not int:
        decline()
    if a.mask is None:
        return _with_no_mask(np.var, a, axis, keepdims, ddof=ddof)
    assert a.has_mask
    deviations = filled_with(binary(np.subtract, a, mean(a, axis, keepdims=True)), 0)
    total = np.sum(deviations * deviations, axis, keepdims=keepdims)
    found = _unmasked(a, axis, keepdims)
    # A mean that is not finite masks its deviations, and so their sum.
    is_lost = np.any(mean(a, axis, keepdims=True).mask, axis, keepdims=keepdims)
    if not is_plain(total):
        assert not is_lost and found > ddof and total < 1e300
        return total / (found - ddof)
    data = domained(np.divide, Masked(total, is_lost, None, False), found - ddof).data
    mask = (found == 0) | (found <= ddof)
    return result_from(a, data, mask, mask.any())


@RULES.add(*_keys("std"))
def std(a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Any:
    variance = var(a, axis, ddof=ddof, keepdims=keepdims)
    return sqrt(variance) if type(variance) is Masked else np.sqrt(variance)
