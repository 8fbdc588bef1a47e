"""xarray: the parts of a DataArray, and the labels of results."""

from __future__ import annotations

import functools
import hashlib
import importlib.util
import sys
from dataclasses import dataclass, replace
from typing import Any

from tracejit.ir.arraylikes.parts import Labels, Releases, Static, is_among, is_real_array
from tracejit.ir.originals import np

#: Earlier releases drop attributes where these keep them.
RELEASES: Releases = (2026, 1), (2026, 12)
#: The options that bear on arithmetic, with the values that the operations follow.
_OPTIONS = {"keep_attrs": "default", "arithmetic_broadcast": True, "arithmetic_compat": "minimal"}
_SIMPLE = (str, int, float, bool, bytes, type(None), np.ndarray)


@dataclass(slots=True, eq=False)
class ArrayLabels(Labels):
    dims: tuple[str, ...]
    #: The library's `Variable` for each coordinate, and its `Index` for some of them.
    coords: dict[Any, Any]
    indexes: dict[Any, Any]
    name: str | None
    attrs: dict[Any, Any]


def _xarray() -> Any:
    return sys.modules["xarray"]


def is_usable() -> bool:
    if not is_among("xarray", RELEASES):
        return False
    options = _xarray().core.options.OPTIONS
    return all(options.get(name, usual) == usual for name, usual in _OPTIONS.items())


def is_accelerated() -> Static:
    """Whether xarray may leave reductions to a package that gives another dtype for float32."""
    options = _xarray().core.options.OPTIONS
    return Static(any(options[f"use_{x}"] and _is_installed(x) for x in ("bottleneck", "numbagg")))


@functools.cache
def _is_installed(package: str) -> bool:
    return importlib.util.find_spec(package) is not None


@functools.lru_cache(maxsize=1024)
def dimension(name: str) -> int:
    """What stands for the name of a dimension in a trace, which holds no text of the user's."""
    digest = hashlib.blake2b(name.encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest) >> 2


def _is_simple(value: Any) -> bool:
    """Whether comparing an attribute's value runs none of the user's code."""
    if type(value) in (tuple, list):
        return all(map(_is_simple, value))
    is_known = type(value) in _SIMPLE or isinstance(value, np.number | np.bool_)
    return is_known and getattr(value, "dtype", None) != np.dtype(object)


def _has_ordinary_coordinates(array: Any) -> bool:
    """Whether each index is pandas' own, along the dimension that it is named after."""
    usual, dims = _xarray().indexes.PandasIndex, array.dims
    if any(type(index) is not usual or index.dim != name for name, index in array._indexes.items()):
        return False
    return all(name in array._indexes or name not in dims for name in array._coords)


def _parts(array: Any, data: Any) -> tuple[Any, ...] | None:
    dims, name, attrs = array.dims, array.name, array.attrs
    if not is_real_array(data) or len(set(dims)) < len(dims):
        return None
    if any(type(x) is not str for x in dims) or not (name is None or type(name) is str):
        return None
    if not _has_ordinary_coordinates(array) or not all(map(_is_simple, attrs.values())):
        return None
    labels = ArrayLabels(dims, dict(array._coords), dict(array._indexes), name, dict(attrs))
    return data, Static(tuple(map(dimension, dims))), labels


def flatten(array: Any) -> tuple[Any, ...] | None:
    """The data, the dimensions and the labels. Data that is lazy, or of Dask's, is not read."""
    variable = array.variable
    return _parts(array, variable._data) if type(variable) is _xarray().Variable else None


def unflatten(data: Any, _dims: Any, labels: ArrayLabels, shares_coords: bool) -> Any:
    xarray, coords = _xarray(), labels.coords
    coords = {name: x if shares_coords else x.copy(deep=False) for name, x in coords.items()}
    variable = xarray.Variable(labels.dims, np.asarray(data), labels.attrs)
    indexes = dict(labels.indexes)
    return xarray.DataArray(variable, coords, name=labels.name, indexes=indexes, fastpath=True)


def flatten_dataset(_dataset: Any) -> tuple[Any, ...]:
    return ()


def member(owner: Any, name: str) -> Any:
    """A variable of a Dataset, or a coordinate of a DataArray or of its labels."""
    if type(owner) is not ArrayLabels:
        return owner[name]
    variable = owner.coords[name]
    labels = _along(owner, variable.dims)
    return _xarray().DataArray(
        variable, labels.coords, name=name, indexes=labels.indexes, fastpath=True
    )


def unflatten_coordinate(_data: Any, _dims: Any, labels: ArrayLabels, shares_coords: bool) -> Any:
    if not shares_coords:
        labels = replace(labels, coords={k: x.copy(deep=False) for k, x in labels.coords.items()})
    return member(labels, str(labels.name))


def flatten_member(owner: Any, name: str) -> tuple[Any, ...] | None:
    is_dataset = type(owner) is _xarray().Dataset
    if name not in (owner.variables if is_dataset else owner.coords):
        return None
    array = member(owner, name)
    is_index = type(array.variable) is _xarray().IndexVariable
    return _parts(array, array.values) if is_index else flatten(array)


def _along(labels: ArrayLabels, dims: tuple[str, ...]) -> ArrayLabels:
    """The labels with only these dimensions, and the coordinates that need no other."""
    kept = set(dims)
    coords = {name: x for name, x in labels.coords.items() if kept.issuperset(x.dims)}
    indexes = {name: x for name, x in labels.indexes.items() if name in coords}
    return ArrayLabels(dims, coords, indexes, labels.name, labels.attrs)


def of_reduction(labels: ArrayLabels, axes: tuple[int, ...]) -> ArrayLabels:
    return _along(labels, tuple(x for k, x in enumerate(labels.dims) if k not in axes))


def _are_equal(left: dict[Any, Any], right: dict[Any, Any]) -> bool:
    """Whether two dicts of attributes are alike. Where that is hard to tell, they are not."""
    if left.keys() != right.keys():
        return False
    are_equivalent = _xarray().structure.merge.equivalent_attrs
    pairs = ((x, right[name]) for name, x in left.items())
    return all(x is y or (_is_simple((x, y)) and are_equivalent(x, y)) for x, y in pairs)


def _agree(left: ArrayLabels, right: ArrayLabels, name: Any) -> bool:
    """Whether xarray finds no conflict in a coordinate that both have, and nothing to align."""
    ours, theirs = left.coords[name], right.coords[name]
    if ours is theirs:
        return True
    if ours.dims != theirs.dims or ours.dtype != theirs.dtype:
        return False
    if not _are_equal(ours.attrs, theirs.attrs):
        return False
    if name in left.indexes and name in right.indexes:
        return bool(left.indexes[name].equals(right.indexes[name]))
    if ours._data is theirs._data:
        return True
    is_in_memory = type(ours._data) is type(theirs._data) is np.ndarray
    return bool(is_in_memory and ours.dtype.kind != "O" and ours.equals(theirs))


def _merged(left: ArrayLabels, right: ArrayLabels, name: Any, attrs: Any) -> ArrayLabels | None:
    dims = (*left.dims, *(x for x in right.dims if x not in left.dims))
    if any(x in dims and x not in each.indexes for each in (left, right) for x in each.coords):
        return None  # One has a dimension where the other has a single label.
    if not all(_agree(left, right, x) for x in right.coords if x in left.coords):
        return None
    added = {x: variable for x, variable in right.coords.items() if x not in left.coords}
    if not added and (dims, name) == (left.dims, left.name) and attrs is left.attrs:
        return left
    indexes = left.indexes | {x: right.indexes[x] for x in added if x in right.indexes}
    return ArrayLabels(dims, left.coords | added, indexes, name, attrs)


def of_operator(left: ArrayLabels, right: ArrayLabels) -> ArrayLabels | None:
    attrs = left.attrs
    if right.attrs and not _are_equal(attrs, right.attrs):
        attrs = _xarray().structure.merge.merge_attrs([attrs, right.attrs], "drop_conflicts")
        attrs = left.attrs if attrs.keys() == left.attrs.keys() else attrs
    return _merged(left, right, left.name if left.name == right.name else None, attrs)


def of_ufunc(left: ArrayLabels, right: ArrayLabels) -> ArrayLabels | None:
    return _merged(left, right, left.name, left.attrs)


def of_where(labels: ArrayLabels, chosen: ArrayLabels | None) -> ArrayLabels:
    """`xarray.where` takes all attributes from its second operand, even those of coordinates."""
    coords = {name: x.copy(deep=False) for name, x in labels.coords.items()}
    for name, variable in coords.items():
        is_there = chosen is not None and name in chosen.coords
        variable.attrs = chosen.coords[name].attrs if chosen and is_there else {}
    return replace(labels, coords=coords, attrs={} if chosen is None else chosen.attrs)
