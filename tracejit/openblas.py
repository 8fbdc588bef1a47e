"""What NumPy's BLAS says of its threads. The only module that looks up OpenBLAS's symbols."""

from __future__ import annotations

import ctypes
import functools
from typing import Any, NamedTuple

import numpy as np

#: OpenBLAS uses its threads for a product of about this many multiplications or more.
THREADED_FROM = 500_000

_SPELLINGS = ("scipy_openblas_{}64_", "scipy_openblas_{}", "openblas_{}64_", "openblas_{}")
_USES_PTHREADS = 1


class EntryPoints(NamedTuple):
    #: `int openblas_get_num_threads()`
    count: Any
    #: `int gotoblas_pthread(int count, void *function, void *first, int step)`; None if hidden.
    launch: Any


@functools.cache
def entry_points() -> EntryPoints | None:
    """None unless NumPy's BLAS is an OpenBLAS with its own threads, which spin after each call."""
    try:
        # Looking in NumPy's extension module also searches the libraries that it needs.
        library = ctypes.CDLL(np.empty.__self__.__file__)  # type: ignore[attr-defined]
        spelling = next(x for x in _SPELLINGS if hasattr(library, x.format("get_parallel")))
        if library[spelling.format("get_parallel")]() != _USES_PTHREADS:
            return None
        count = library[spelling.format("get_num_threads")]
    except (AttributeError, OSError, StopIteration):
        return None
    return EntryPoints(count, getattr(library, "gotoblas_pthread", None))


def keeps_its_cores() -> bool:
    """Whether OpenBLAS's threads may be spinning on the cores, and cannot be borrowed."""
    found = entry_points()
    return found is not None and found.launch is None and found.count() > 1
