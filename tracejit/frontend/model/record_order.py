"""Sorting records at run time, field by field.

NumPy compares whole records through a call for each field. Its sorts of plain arrays are several
times as fast, and give the same answer wherever only one is right.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tracejit.ir.originals import np


def sorted_positions(records: Any, order: Sequence[str]) -> Any:
    """The positions that put a vector of records in the order of `np.sort`.

    Ties in the fields of `order` are broken by the others, in turn.
    """
    records = np.asarray(records)
    keys = [np.ascontiguousarray(records[name]) for name in order]
    positions = np.argsort(keys[0]) if len(keys) == 1 else np.lexsort(keys[::-1])
    if not _has_ties(keys, positions):
        return positions
    keys += [records[name] for name in records.dtype.names if name not in order]
    if any(map(_has_unlike_equals, keys)):
        return np.argsort(records, order=list(order))
    return np.lexsort(keys[::-1])


def _has_ties(keys: Sequence[Any], positions: Any) -> bool:
    tied = np.ones(max(len(positions) - 1, 0), bool)
    for key in keys:
        ordered = key[positions]
        tied &= (ordered[:-1] == ordered[1:]) | (ordered[:-1] != ordered[:-1])  # NaN sorts last.
    return bool(tied.any())


def _has_unlike_equals(key: Any) -> bool:
    """Whether two items may sort as equal and yet differ, so that their order would show."""
    return key.dtype.kind == "f" and bool((np.isnan(key) | ((key == 0) & np.signbit(key))).any())
