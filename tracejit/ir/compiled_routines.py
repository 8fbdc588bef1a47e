"""The compiled functions of NumPy and SciPy that a ROUTINE can call, besides generalised ufuncs.

Like a ufunc, each is called with its operands and then the arrays for its results. That call is
its meaning in the evaluator. `backend/emit/routines.py` calls the same function from machine code.
"""

from __future__ import annotations

import ctypes
from dataclasses import dataclass
from typing import Any

from tracejit import lapack
from tracejit.ir.originals import np


class Routine:
    """The base class. A routine works along the last axis of dense arrays, unless it says not."""

    __name__: str


@dataclass(frozen=True)
class Sort(Routine):
    """Sorts an array in place, or with `gives_indices` fills a second one with the positions."""

    is_stable: bool
    gives_indices: bool

    @property
    def __name__(self) -> str:  # type: ignore[override]
        return "argsort" if self.gives_indices else "sort"

    def __call__(self, array: Any, indices: Any = None) -> None:
        if self.gives_indices:
            indices[...] = array.argsort(stable=self.is_stable)
        else:
            array.sort(stable=self.is_stable)


@dataclass(frozen=True)
class Partition(Routine):
    """Like `Sort`, for a partition around the valid position `kth`. It needs the GIL."""

    gives_indices: bool

    @property
    def __name__(self) -> str:  # type: ignore[override]
        return "argpartition" if self.gives_indices else "partition"

    def __call__(self, array: Any, kth: Any, indices: Any = None) -> None:
        if self.gives_indices:
            indices[...] = array.argpartition(kth)
        else:
            array.partition(kth)


@dataclass(frozen=True)
class PairwiseSum(Routine):
    """A sum in NumPy's own order, for where the rounding of a REDUCE would be magnified."""

    __name__ = "sum"

    def __call__(self, array: Any, totals: Any) -> None:
        np.add.reduce(array, -1, out=totals)


@dataclass(frozen=True)
class Lapack(Routine):
    """A routine of SciPy's LAPACK. Fortran takes every argument by address, numbers included."""

    name: str
    #: For each of its parameters, the position of the argument among the operands and results.
    places: tuple[int, ...]

    @property
    def __name__(self) -> str:  # type: ignore[override]
        return self.name

    def __call__(self, *arguments: Any) -> None:
        arrays = [np.asarray(arguments[k]) for k in self.places]
        signature = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(arrays))
        if (address := lapack.address(self.name)) is None:
            raise LookupError(f"SciPy's LAPACK has no {self.name}")
        signature(address)(*(array.ctypes.data for array in arrays))
