"""The solvers of `scipy.linalg` in a loop, by the LAPACK routines that SciPy itself calls.

A singular matrix fails the check in `lapack`, so SciPy raises or warns in its own words.
"""

from __future__ import annotations

import functools
import sys
from typing import Any

from tracejit.ir.originals import np
from tracejit.ops.intrinsics import (
    as_int,
    decline,
    fixed,
    is_contiguous,
    listed,
    numeric,
    promoted,
    same_shape,
    span,
)
from tracejit.ops.recorder import Recorder
from tracejit.ops.routines import lapack, looped
from tracejit.ops.table import composite_by_name, intrinsic

#: LAPACK counts in 32 bits.
_MAX_SIZE = 2**30


def _operands(check_finite: Any, overwrites: Any, *arrays: Any) -> tuple[Any, ...]:
    """A matrix and any right-hand sides, in their common dtype."""
    arrays = tuple([looped(a) for a in arrays])
    if fixed(overwrites) or arrays[0].ndim != 2:
        decline()
    for a in arrays:
        # SciPy has its own rules for the precision of narrower numbers.
        if a.ndim not in (1, 2) or not (a.dtype.char in "fdFD" or a.dtype == np.int64):
            decline()
        assert a.size > 0
        assert a.size < _MAX_SIZE
        if fixed(check_finite):
            assert np.isfinite(a).all()
    same_shape(arrays[0].shape[1:], arrays[-1].shape[:1])
    dtype = promoted(*arrays, np.float32(0))
    return tuple([a.astype(dtype, copy=False) for a in arrays])


def _side(a: Any) -> Any:
    same_shape(a.shape[:1], a.shape[1:])
    return len(a)


def _columns(b: Any) -> Any:
    return 1 if b.ndim == 1 else b.shape[1]


@composite_by_name("scipy.linalg", "solve_banded")
def solve_banded(
    l_and_u: Any,
    ab: Any,
    b: Any,
    overwrite_ab: Any = False,
    overwrite_b: Any = False,
    check_finite: Any = True,
) -> Any:
    bands, b = _operands(check_finite, fixed(overwrite_ab) or fixed(overwrite_b), ab, b)
    if len(listed(l_and_u)) != 2:
        decline()
    below, above = [fixed(as_int(count)) for count in listed(l_and_u)]
    if below < 0 or above < 0:
        decline()
    same_shape(bands.shape[:1], (below + above + 1,))
    n = len(b)
    assert n > 1
    if below == above == 1:
        diagonals = span(bands[2], 0, n - 1), bands[1], span(bands[0], 1, n - 1)
        return lapack("gtsv", (2, 3, 4, 5), n, _columns(b), *diagonals, b, n)[-1]
    height = 2 * below + above + 1  # Pivoting fills in more diagonals.
    padded, pivots = np.zeros((height, n), b.dtype, "F"), np.empty(n, np.int32)
    padded[below:] = bands
    return lapack("gbsv", (4, 6, 7), n, below, above, _columns(b), padded, height, pivots, b, n)[-1]


def _transposition(trans: Any) -> str:
    if isinstance(trans, str):
        if trans not in ("N", "T", "C"):
            decline()
        return trans
    number: int = fixed(as_int(trans))
    if number not in (0, 1, 2):
        decline()
    return "NTC"[number]


@composite_by_name("scipy.linalg", "solve_triangular")
def solve_triangular(
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: Any = False,
    unit_diagonal: Any = False,
    overwrite_b: Any = False,
    check_finite: Any = True,
) -> Any:
    matrix, b = _operands(check_finite, overwrite_b, a, b)
    n, trans, lower = _side(matrix), _transposition(trans), bool(fixed(lower))
    if trans != "C" and not is_contiguous(numeric(a).T):  # As SciPy does, to spare a copy.
        matrix, lower, trans = matrix.T, not lower, "T" if trans == "N" else "N"
    letters = "L" if lower else "U", trans, "U" if fixed(unit_diagonal) else "N"
    return lapack("trtrs", (7,), *letters, n, _columns(b), matrix, n, b, n)[0]


@composite_by_name("scipy.linalg", "cho_solve")
def cho_solve(c_and_lower: Any, b: Any, overwrite_b: Any = False, check_finite: Any = True) -> Any:
    if len(listed(c_and_lower)) != 2:
        decline()
    factor, b = _operands(check_finite, overwrite_b, c_and_lower[0], b)
    n, lower = _side(factor), numeric(c_and_lower[1])  # From SciPy 1.18 it is an array.
    if lower.ndim or lower.dtype != bool:
        decline()
    letter = np.where(lower, np.uint8(ord("L")), np.uint8(ord("U")))
    return lapack("potrs", (5,), letter, n, _columns(b), factor, n, b, n)[0]


@composite_by_name("scipy.linalg", "lu_solve")
def lu_solve(
    lu_and_piv: Any, b: Any, trans: Any = 0, overwrite_b: Any = False, check_finite: Any = True
) -> Any:
    if len(listed(lu_and_piv)) != 2 or isinstance(trans, str):
        decline()
    factors, sides = _operands(False, overwrite_b, lu_and_piv[0], b)
    n, pivots = _side(factors), numeric(lu_and_piv[1])
    if pivots.dtype.kind != "i":
        decline()
    same_shape(pivots.shape, (n,))
    assert ((pivots >= 0) & (pivots < n)).all()
    if fixed(check_finite):
        assert np.isfinite(sides).all()
    rows = pivots.astype(np.int32) + 1
    return lapack(
        "getrs", (6,), _transposition(trans), n, _columns(sides), factors, n, rows, sides, n
    )[0]


@composite_by_name("scipy.linalg", "lu_factor")
def lu_factor(a: Any, overwrite_a: Any = False, check_finite: Any = True) -> Any:
    (a,) = _operands(check_finite, overwrite_a, a)
    n = len(a)
    factors, rows = lapack("getrf", (2, 4), n, n, a, n, np.empty(n, np.int32))
    return factors, rows - 1


@functools.cache
def _factors_by_potrf() -> bool:
    """From SciPy 1.18, `cho_factor` has code of its own, and returns `lower` as an array."""
    return type(sys.modules["scipy.linalg"].cho_factor(np.eye(1))[1]) is bool


@intrinsic
def _need_potrf(rec: Recorder) -> None:
    if not _factors_by_potrf():
        decline(rec)


@composite_by_name("scipy.linalg", "cho_factor")
def cho_factor(
    a: Any, lower: Any = False, overwrite_a: Any = False, check_finite: Any = True
) -> Any:
    (a,) = _operands(check_finite, overwrite_a, a)
    _need_potrf()
    return lapack("potrf", (2,), "L" if fixed(lower) else "U", len(a), a, len(a))[0], lower
