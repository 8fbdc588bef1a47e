"""Finding and counting elements."""

from __future__ import annotations

from typing import Any

import numpy as np

from tracejit.ops.indexing import unchecked
from tracejit.ops.table import composite, decline


@composite(np.flatnonzero)
def flatnonzero(a: Any) -> Any:
    flat = np.ravel(np.asarray(a, dtype=bool))
    count = int(np.count_nonzero(flat))
    # Every position is written and only hits advance, which needs no branch but a spare slot.
    found = np.empty(count + 1, np.intp)
    filled = 0
    for k in range(len(flat)):
        unchecked(found, min(filled, count))[...] = k
        filled += int(flat[k])
    return found[:count]


@composite(np.nonzero, (np.ndarray, "nonzero"))
def nonzero(a: Any) -> Any:
    a = np.asarray(a)
    if a.ndim == 0:
        decline()
    flat = flatnonzero(a)
    if a.ndim == 1:
        return (flat,)
    table = np.empty((len(flat), a.ndim), np.intp)
    for axis in tuple(range(a.ndim - 1, 0, -1)):
        size = max(a.shape[axis], 1)
        outer = flat // size
        table[:, axis] = flat - outer * size
        flat = outer
    table[:, 0] = flat
    return tuple(table.T)
