"""pandas: the parts of a Series or a column, and the labels of results."""

from __future__ import annotations

import copy
import sys
from dataclasses import dataclass
from typing import Any

from tracejit.ir.arraylikes.parts import Labels, Releases, Static, is_among, is_real_array
from tracejit.ir.originals import np

#: Before 3.0, a column is a cached view that writes through to its frame.
RELEASES: Releases = (3, 0), (3, 1)
_ATTRIBUTES = frozenset({"_mgr", "_attrs", "_flags", "_name", "_is_copy"})
_SIMPLE = (str, int, float, bool, bytes, type(None), np.int64, np.float64)


@dataclass(slots=True, eq=False)
class SeriesLabels(Labels):
    index: Any
    name: Any
    attrs: dict[Any, Any]


def _pandas() -> Any:
    return sys.modules["pandas"]


def is_usable() -> bool:
    if not is_among("pandas", RELEASES):
        return False
    return not _pandas()._config.config._global_config["future"].get("python_scalars")


def accelerators() -> Static:
    """Whether pandas uses numexpr, and bottleneck. Their types differ from NumPy's."""
    core = _pandas().core
    return Static((bool(core.computation.expressions.USE_NUMEXPR), core.nanops._USE_BOTTLENECK))


def _is_simple(value: Any) -> bool:
    """Whether copying or comparing a value runs none of the user's code."""
    if type(value) is dict:
        return all(map(_is_simple, value.items()))
    return all(map(_is_simple, value)) if type(value) in (tuple, list) else type(value) in _SIMPLE


def _is_ordinary(table: Any) -> bool:
    is_plain = vars(table).keys() <= _ATTRIBUTES and table.flags.allows_duplicate_labels
    return bool(is_plain and (not table.attrs or _is_simple(table.attrs)))


def _parts(series: Any, index: Any) -> tuple[Any, ...] | None:
    values, name, attrs = series._values, series.name, series.attrs
    if not is_real_array(values) or not _is_simple(name):
        return None
    return values, SeriesLabels(index, name, dict(attrs))


def flatten(series: Any) -> tuple[Any, ...] | None:
    """The values and the labels."""
    return _parts(series, series.index) if _is_ordinary(series) else None


def unflatten(values: Any, labels: SeriesLabels, shares_index: bool) -> Any:
    index = labels.index if shares_index else labels.index.view()
    result = _pandas().Series(values, index=index, name=labels.name, copy=False)
    if labels.attrs:
        result.attrs = copy.deepcopy(labels.attrs)
    return result


def flatten_frame(frame: Any) -> tuple[Any, ...] | None:
    """The number of rows. With none, assigning a column would replace the index."""
    columns = frame.columns
    is_flat = type(columns) is _pandas().Index and columns.is_unique
    return (len(frame.index),) if is_flat and len(frame.index) and _is_ordinary(frame) else None


def column(frame: Any, name: str) -> Any:
    return frame[name]


def flatten_column(frame: Any, name: str) -> tuple[Any, ...] | None:
    """The parts of `frame[name]`, whose index is a view of the frame's."""
    if flatten_frame(frame) is None or name not in frame.columns:
        return None
    parts = _parts(frame[name], frame.index)
    return parts and (*parts, Static(False))


def example_of_column(values: Any) -> tuple[Any, ...]:
    return values, SeriesLabels, Static(False)


def _are_aligned(left: Any, right: Any) -> bool:
    """Whether pandas leaves two indexes as they are, and either would do for the result."""
    if left is right:
        return True
    if type(left) is not type(right) or left.dtype != right.dtype or left.names != right.names:
        return False
    return bool(getattr(left, "freq", None) == getattr(right, "freq", None) and left.equals(right))


def _combined(left: SeriesLabels, right: SeriesLabels, attrs: Any) -> SeriesLabels | None:
    if not _are_aligned(left.index, right.index):
        return None
    names = left.name, right.name
    if any(name != name for name in names):  # pandas has rules of its own for NaN.
        return None
    name = names[0] if names[0] == names[1] else None
    is_unchanged = name is left.name and (attrs is left.attrs or not (attrs or left.attrs))
    return left if is_unchanged else SeriesLabels(left.index, name, attrs)


def of_operator(left: SeriesLabels, right: SeriesLabels) -> SeriesLabels | None:
    return _combined(left, right, right.attrs or left.attrs)


def of_ufunc(left: SeriesLabels, right: SeriesLabels) -> SeriesLabels | None:
    return _combined(left, right, {})


def of_first(left: SeriesLabels, right: SeriesLabels) -> SeriesLabels | None:
    """The labels of an operation that only takes values from its second operand."""
    return left if _are_aligned(left.index, right.index) else None
