"""Ranges, grids and special matrices."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tracejit.ops.creation import iota
from tracejit.ops.table import composite, decline


@composite(np.arange)
def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Any:
    if stop is None:
        start, stop = 0, start
    if isinstance(start, int) and isinstance(stop, int) and isinstance(step, int):
        if dtype is not None and np.dtype(dtype).kind not in "if":
            decline()
        values = iota(len(range(start, stop, step))) * step + start
        if dtype is None:
            return values
        assert np.dtype(dtype).itemsize == 8 or max(abs(start), abs(stop)) < _exact(dtype)
        return values.astype(dtype)
    for bound in (start, stop, step):
        if not isinstance(bound, (int, float)) or dtype is not None:
            decline()
    start, stop, step = float(start), float(stop), float(step)
    return start + iota(math.ceil((stop - start) / step)) * ((start + step) - start)


def _exact(dtype: Any) -> int:
    dtype = np.dtype(dtype)
    return int(2 ** (8 * dtype.itemsize - 1 if dtype.kind == "i" else 5 * dtype.itemsize))


@composite(np.linspace)
def linspace(
    start: Any, stop: Any, num: Any = 50, endpoint: Any = True, *, dtype: Any = None
) -> Any:
    if not isinstance(start, (int, float)) or not isinstance(stop, (int, float)):
        decline()
    if dtype is not None and np.dtype(dtype).kind != "f":
        decline()
    num = range(num).stop
    intervals = num - 1 if endpoint else num
    assert num >= 0
    span = np.float64(stop) - np.float64(start)
    step = span / max(intervals, 1)
    assert (step != 0) | (span == 0)
    positions = iota(num)
    values = positions * step + np.float64(start)
    if endpoint:
        values = np.where(positions == max(num - 1, 1), np.float64(stop), values)
    return values if dtype is None else values.astype(dtype)


@composite(np.eye)
def eye(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:  # noqa: N803
    rows, columns = range(N).stop, range(N if M is None else M).stop
    assert rows >= 0
    assert columns >= 0
    return (iota(rows)[:, None] + k == iota(columns)).astype(dtype)
