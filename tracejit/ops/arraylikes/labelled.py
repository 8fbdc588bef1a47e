"""An xarray DataArray over a NumPy array. Operands are broadcast by the names of their dimensions.

Their coordinates must agree, since aligning is xarray's work.
"""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

from tracejit.ir.arraylikes import labelled
from tracejit.ir.arraylikes.parts import Static
from tracejit.ir.originals import np
from tracejit.ops.arraylikes import skipping
from tracejit.ops.arraylikes.steps import (
    COMPARISONS,
    EVERY_ERROR,
    Attribute,
    Named,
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
from tracejit.ops.recorder import Recorder
from tracejit.ops.table import intrinsic
from tracejit.reasons import Reason, Unsupported

Dims = tuple[int, ...]


class Labelled(NamedTuple):
    #: An array, with no dimensions for a single number.
    data: Any
    #: A `labelled.dimension` for each axis.
    dims: Dims
    labels: Any
    #: Whether its coordinates are the objects in the labels, and not copies of those.
    shares_coords: Any = True


FORM = Labelled
RULES = Rules()
_NOT_ACCELERATED = Static(False)
RULES.describe_by(lambda a: a.data)


def _fixed(dims: Any) -> Dims:
    if type(dims) is not tuple or any(type(dim) is not int for dim in dims):
        raise Unsupported(Reason.NUMPY, "dimensions that vary")
    return dims


@intrinsic
def _spread(rec: Recorder, *operands: Any) -> tuple[Any, ...]:
    """The dimensions of a result, and then each operand's data, ready for NumPy to broadcast."""
    sizes: dict[int, Any] = {}
    for array in (x for x in operands if type(x) is Labelled):
        if len(dims := _fixed(array.dims)) != array.data.type.ndim:
            raise Unsupported(Reason.NUMPY, "a variable that the call gives other dimensions")
        for dim, size in zip(dims, array.data.type.shape, strict=True):
            same_shape(rec, (sizes.setdefault(dim, size),), (size,))
    spread = []
    for operand in operands:
        if type(operand) is not Labelled:
            spread.append(_unlabelled(rec, operand, tuple(sizes.values())))
            continue
        data, order = operand.data, [operand.dims.index(x) for x in sizes if x in operand.dims]
        if order != sorted(order):
            data = rec.call(np.transpose, data, tuple(order))
        if 0 < len(order) < len(sizes):
            key = tuple(slice(None) if x in operand.dims else None for x in sizes)
            data = rec.call(operator.getitem, data, key)
        spread.append(data)
    return tuple(sizes), *spread


def _unlabelled(rec: Recorder, operand: Any, shape: tuple[Any, ...]) -> Any:
    """A number, or a plain array that goes with the last dimensions."""
    if is_plain(rec, real(rec, operand)):
        if operand.type.ndim > len(shape):
            raise Unsupported(Reason.NUMPY, "an array with more dimensions than have names")
        same_shape(rec, operand.type.shape, shape[len(shape) - operand.type.ndim :])
    return operand


@intrinsic
def _labels(rec: Recorder, combine: Any, *operands: Any) -> Any:
    labels, *others = (x.labels for x in operands if type(x) is Labelled)
    for other in others:
        labels = rec.derive(combine, (labels, other), None)
    return labels


def _result(data: Any, dims: Dims, labels: Any, shares_coords: Any = False) -> Labelled:
    return Labelled(np.asarray(real(data)), dims, labels, shares_coords)


def binary(function: Any, as_ufunc: Any, left: Any, right: Any) -> Labelled:
    if type(left) is not Labelled:
        if is_plain(left) or isinstance(left, np.generic):  # Its operator calls the ufunc.
            return ufunc(as_ufunc, left, right)
        shares_coords = right.shares_coords
    else:
        shares_coords = type(right) is not Labelled and left.shares_coords
    dims, x, y = _spread(left, right)
    labels = _labels(labelled.of_operator, left, right)
    return _result(muted(EVERY_ERROR, function, x, y), dims, labels, shares_coords)


def unary(function: Any, a: Labelled) -> Labelled:
    return _result(muted(EVERY_ERROR, function, a.data), a.dims, a.labels, a.shares_coords)


for _function, _ufunc in OPERATORS.items():
    if _ufunc.nin == 1:
        RULES.add(_function, given=(_function,))(unary)
    elif _function in COMPARISONS or _function in IN_PLACE.values():
        _compute = divided if _function is operator.truediv else _function
        RULES.add(_function, given=(_compute, _ufunc))(binary)
del RULES[operator.matmul]


@RULES.add(np.ufunc)
def ufunc(function: Any, *operands: Any) -> Labelled:
    if len(operands) != function.nin or function.nin > 2:
        decline()
    if function.nin == 1:
        (a,) = operands
        return _result(function(a.data), a.dims, a.labels, a.shares_coords)
    dims, x, y = _spread(*operands)
    return _result(function(x, y), dims, _labels(labelled.of_ufunc, *operands))


def _chosen(condition: Any, yes: Any, no: Any) -> Any:
    """`np.where`, for the operands whose common dtype xarray finds as NumPy does."""
    if not is_plain(condition) or condition.dtype != bool:
        decline()
    result = np.where(condition, yes, no)
    is_narrow = result.dtype.kind != "f" and result.dtype != np.int64
    if is_narrow and not (is_plain(yes) and is_plain(no)):
        decline()
    return result


@RULES.add(Named("xarray", "where"))
def where(cond: Any, x: Any, y: Any) -> Labelled:
    if type(cond) is not Labelled:
        decline()
    dims, condition, yes, no = _spread(cond, x, y)
    labels = _labels(labelled.of_ufunc, cond, x, y)
    labels = derive(labelled.of_where, labels, x.labels if type(x) is Labelled else None)
    return _result(_chosen(condition, yes, no), dims, labels)


@RULES.add("where")
def where_method(a: Labelled, cond: Any, other: Any = np.nan) -> Labelled:
    if a.data.dtype.kind != "f":
        decline()
    dims, data, condition, no = _spread(a, cond, other)
    return _result(_chosen(condition, data, no), dims, _labels(labelled.of_ufunc, a, cond, other))


@RULES.add("fillna")
def fillna(a: Labelled, value: Any) -> Labelled:
    if a.data.dtype.kind != "f":
        decline()
    return _result(np.where(np.isnan(a.data), number(value), a.data), a.dims, a.labels)


@RULES.add("clip")
def clip(a: Labelled, min: Any = None, max: Any = None) -> Labelled:
    low, high = None if min is None else number(min), None if max is None else number(max)
    return _result(np.clip(a.data, low, high), a.dims, a.labels)


@RULES.add("isnull", given=(operator.ne,))
@RULES.add("notnull", given=(operator.eq,))
def missing(compare: Any, a: Labelled) -> Labelled:
    return _result(compare(a.data, a.data), a.dims, a.labels, a.shares_coords)


@RULES.add("astype")
def astype(a: Labelled, dtype: Any) -> Labelled:
    return _result(a.data.astype(plain_dtype(dtype)), a.dims, a.labels)


@RULES.add(Attribute("values"), "to_numpy", np.asarray)
def values(a: Labelled) -> Any:
    return a.data


@RULES.add("item", given=(lambda x: x.item(),))
@RULES.add(float, given=(float,))
@RULES.add(int, given=(int,))
@RULES.add(operator.truth, given=(bool,))
def as_number(convert: Any, a: Labelled) -> Any:
    if a.data.ndim:
        decline()
    return convert(a.data[()])


@intrinsic
def _axes(_: Recorder, dims: Dims, names: Any) -> tuple[Dims, Dims]:
    """The axes that a reduction over these names removes, and the dimensions that remain."""
    wanted: Any = _fixed(dims)
    if names is not None and names is not ...:
        names = [names] if type(names) is str else names
        if not isinstance(names, list | tuple) or any(type(x) is not str for x in names):
            raise Unsupported(Reason.NUMPY, "dimensions that are not named by constants")
        wanted = [labelled.dimension(name) for name in names]
    axes = tuple(k for k, dim in enumerate(dims) if dim in wanted)
    if not axes or len(axes) != len(wanted):
        raise Unsupported(Reason.NUMPY, "a reduction over these dimensions")
    return axes, tuple(dim for dim in dims if dim not in wanted)


@RULES.add("sum", given=(skipping.total,))
@RULES.add("prod", given=(skipping.product,))
@RULES.add("mean", given=(skipping.mean,))
@RULES.add("min", given=(skipping.least,))
@RULES.add("max", given=(skipping.greatest,))
@RULES.add("count", given=(skipping.count,))
@RULES.add("any", given=(np.any,))
@RULES.add("all", given=(np.all,))
def reduction(function: Any, a: Labelled, dim: Any = None) -> Labelled:
    if a.data.dtype == np.float32 and derive(labelled.is_accelerated, like=_NOT_ACCELERATED):
        decline()
    axes, dims = _axes(a.dims, dim)
    labels = derive(labelled.of_reduction, a.labels, axes)
    return _result(function(a.data, axes), dims, labels, a.shares_coords)


@RULES.add("var")
def var(a: Labelled, dim: Any = None, *, ddof: Any = 0) -> Labelled:
    return reduction(lambda data, axes: skipping.variance(data, axes, ddof), a, dim)


@RULES.add("std")
def std(a: Labelled, dim: Any = None, *, ddof: Any = 0) -> Labelled:
    return ufunc(np.sqrt, var(a, dim, ddof=ddof))
