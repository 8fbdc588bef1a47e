"""Compare all that a call produced, its return value and its arguments, with NumPy's."""

import collections
import random
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

DOUBLE_TOLERANCE = 1e-9
SINGLE_TOLERANCE = 1e-4
NUMERIC = (bool, int, float, complex, np.generic, np.ndarray)

#: The leaves of a result, keyed by where they were found, such as `result[0]`.
Outcome = dict[str, Any]


def outcome_of(result: Any, arguments: tuple[Any, ...]) -> Outcome:
    return dict(_leaves(result, "result")) | dict(_leaves(arguments, "arguments"))


def observe(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Outcome:
    return outcome_of(function(*arguments), arguments)


def first_difference(expected: Outcome, actual: Outcome, *, exact_types: bool) -> str | None:
    """Describe how `actual` is wrong, or return None if it is right.

    With `exact_types`, types, dtypes and shapes must match as well as values.
    """
    if unmatched := sorted(expected.keys() ^ actual.keys()):
        return f"{unmatched[0]} is {'missing' if unmatched[0] in expected else 'unexpected'}"
    single = any(_is_single_precision(leaf) for leaf in expected.values())
    tolerance = SINGLE_TOLERANCE if single else DOUBLE_TOLERANCE
    for where, wanted in expected.items():
        got = actual[where]
        if exact_types and _describe(wanted) != _describe(got):
            return f"{where} is {_describe(got)}, not {_describe(wanted)}"
        if isinstance(wanted, NUMERIC):
            if problem := _compare_numbers(np.ravel(wanted), np.asarray(got).ravel(), tolerance):
                return f"{where} {problem}"
        elif wanted != got:
            return f"{where} is {got!r}, not {wanted!r}"
    return None


def _leaves(value: Any, where: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, np.random.Generator):
        yield f"{where}.state", repr(value.bit_generator.state)
    elif isinstance(value, random.Random):
        yield f"{where}.state", value.getstate()
    elif parts := _parts_of_table(value):
        yield f"{where}.class", type(value).__name__
        for name, item in parts.items():
            yield from _leaves(item, f"{where}.{name}")
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(item, f"{where}[{key!r}]")
    elif isinstance(value, list | tuple | collections.deque):
        for index, item in enumerate(value):
            yield from _leaves(item, f"{where}[{index}]")
    elif callable(value):
        yield where, getattr(value, "__qualname__", type(value).__name__)
    elif hasattr(value, "__array__"):  # A peer's array too, whatever attributes it has.
        yield where, value
    elif hasattr(value, "__dict__"):
        for name, item in vars(value).items():
            yield from _leaves(item, f"{where}.{name}")
    elif slots := getattr(type(value), "__slots__", ()):
        for name in slots:
            yield from _leaves(getattr(value, name), f"{where}.{name}")
    else:
        yield where, value


def _parts_of_table(value: Any) -> dict[str, Any]:
    """The plain arrays and labels that make up a structured, masked or labelled array."""
    pandas, xarray = sys.modules.get("pandas"), sys.modules.get("xarray")
    if isinstance(value, np.ma.MaskedArray):
        return {"mask": np.ma.getmaskarray(value), "data": value.compressed()}
    if isinstance(value, np.ndarray) and value.dtype.names:
        return {name: value[name] for name in value.dtype.names}
    if pandas and isinstance(value, pandas.DataFrame):
        return {"columns": dict(value.items())}
    if pandas and isinstance(value, pandas.Series):
        labels = {"name": value.name, "dtype": str(value.dtype), "index": value.index.to_numpy()}
        return labels | {"values": value.to_numpy()}
    if xarray and isinstance(value, xarray.DataArray):
        coords = {name: each.values for name, each in value.coords.items()}
        return {"dims": value.dims, "coords": coords, "attrs": value.attrs, "values": value.values}
    return {}


def _is_single_precision(leaf: Any) -> bool:
    return isinstance(leaf, np.ndarray | np.generic) and leaf.dtype in (np.float32, np.complex64)


def _describe(leaf: Any) -> str:
    if isinstance(leaf, np.ndarray):
        return f"{type(leaf).__name__} of {leaf.dtype}, shape {leaf.shape}"
    return f"{type(leaf).__module__}.{type(leaf).__name__}".removeprefix("builtins.")


def _compare_numbers(wanted: np.ndarray, got: np.ndarray, tolerance: float) -> str | None:
    if wanted.size != got.size:
        return f"has {got.size} elements, not {wanted.size}"
    if np.array_equal(wanted, got, equal_nan=wanted.dtype.kind == got.dtype.kind in "mM"):
        return None
    if wanted.dtype.kind not in "fc" or got.dtype.kind not in "biufc":
        return f"differs in {np.count_nonzero(wanted != got)} of {wanted.size} elements"
    finite = np.isfinite(wanted)
    if not np.array_equal(wanted[~finite], got[~finite], equal_nan=True):
        return "differs where NumPy has NaN or infinity"
    error = np.abs(wanted[finite] - got[finite]).max(initial=0)
    allowed = tolerance * np.abs(wanted[finite]).max(initial=0)
    return None if error <= allowed else f"is off by {error:.3g}, where {allowed:.3g} is allowed"
