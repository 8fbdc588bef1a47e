"""Linear systems: NumPy's in other dtypes than double, and SciPy's."""

from __future__ import annotations

import sys
from typing import Any

from tracejit.ir.originals import np
from tracejit.ops.derivatives.steps import flipped, form, inexact, matrices, routine, symmetric
from tracejit.ops.intrinsics import as_int, decline, fixed, listed, numeric, same_shape
from tracejit.ops.recorder import Recorder
from tracejit.ops.table import TANGENTS, intrinsic


def _in_double(function: Any, *operands: Any) -> Any:
    """As NumPy does, compute in double precision and round the result."""
    arrays = [inexact(x, "fdFD") for x in operands]
    dtype = np.result_type(*arrays)
    double = np.result_type(dtype, np.float64)
    if all([isinstance(x, np.ndarray) and x.dtype == double for x in operands]):  # noqa: C419
        decline()  # The primitive has declined for some other reason.
    return function(*[x.astype(double, "C") for x in arrays]).astype(dtype)


@form("numpy.linalg", "inv")
def inv(a: Any) -> Any:
    return _in_double(np.linalg.inv, a)


@form("numpy.linalg", "det")
def det(a: Any) -> Any:
    return _in_double(np.linalg.det, a)


@form("numpy.linalg", "solve")
def solve(a: Any, b: Any) -> Any:
    return _in_double(np.linalg.solve, a, b)


@form("numpy.linalg", "cholesky")
def cholesky(a: Any, /, *, upper: Any = None) -> Any:
    if upper is None:
        return _in_double(np.linalg.cholesky, a)
    return _factor(matrices(a), not fixed(upper))


@form("numpy.linalg", "matrix_power")
def matrix_power(a: Any, n: Any) -> Any:
    a, n = numeric(a), fixed(as_int(n))
    if a.dtype.char not in "fdFD" or a.ndim < 2 or n == 0:
        decline()
    same_shape(a.shape[-2:-1], a.shape[-1:])
    return _power(np.linalg.inv(a), -n) if n < 0 else _power(a, n)


def _power(a: Any, n: int) -> Any:
    if n == 1:
        return a
    half = _power(a, n // 2)
    return half @ half @ a if n % 2 else half @ half


def _factor(a: Any, lower: bool) -> Any:
    return np.linalg.cholesky(a) if lower else flipped(np.linalg.cholesky(flipped(a)))


def _checked(a: Any, check_finite: Any) -> Any:
    """An operand of SciPy's, which rejects an infinity or NaN unless it is told not to look."""
    if numeric(a).dtype.kind != "f" and numeric(a).dtype.itemsize < 4:
        decline()  # SciPy may take these in single precision.
    a = inexact(a)
    if fixed(check_finite):
        assert np.isfinite(a).all()
    return a


def _matrix(a: Any, check_finite: Any) -> Any:
    a = matrices(_checked(a, check_finite))
    if a.ndim != 2:
        decline()
    return a


def _solved(name: str, a: Any, b: Any, adjoint: bool, *options: Any) -> Any:
    """Call a linear routine on the columns of `b`."""
    if b.ndim not in (1, 2):
        decline()
    same_shape(b.shape[:1], a.shape[1:])
    dtype = np.result_type(a, b)
    return _on_rows(name, b.T.astype(dtype), adjoint, a.astype(dtype, copy=False), *options).T


def _on_rows(name: str, x: Any, *parameters: Any) -> Any:
    return routine(name, [(x.dtype, x.shape)], x, *parameters)


@form("scipy.linalg", "cholesky")
def scipy_cholesky(a: Any, lower: Any = False, *, check_finite: Any = True) -> Any:
    return _factor(_matrix(a, check_finite), fixed(lower))


@intrinsic
def _keeps_other_triangle(_: Recorder) -> bool:
    return bool(sys.modules["scipy.linalg"].cho_factor(1 + np.eye(2))[0][1, 0])


@form("scipy.linalg", "cho_factor")
def cho_factor(a: Any, lower: Any = False, *, check_finite: Any = True) -> Any:
    factor = scipy_cholesky(a, lower, check_finite=check_finite)
    if _keeps_other_triangle():
        factor = factor + (np.triu(inexact(a), 1) if fixed(lower) else np.tril(inexact(a), -1))
    return factor, lower


@form("scipy.linalg", "cho_solve")
def cho_solve(c_and_lower: Any, b: Any, *, check_finite: Any = True) -> Any:
    factor, lower = c_and_lower
    lower = bool(fixed(lower))
    half = solve_triangular(factor, b, int(not lower), lower, check_finite=check_finite)
    return solve_triangular(factor, half, int(lower), lower, check_finite=False)


@form("scipy.linalg", "solve")
def scipy_solve(
    a: Any, b: Any, lower: Any = False, *, check_finite: Any = True, assume_a: Any = None
) -> Any:
    a, b = _matrix(a, check_finite), _checked(b, check_finite)
    if assume_a in ("pos", "positive definite"):
        return cho_solve((_factor(a, fixed(lower)), lower), b, check_finite=False)
    if assume_a in ("sym", "symmetric"):
        a = symmetric(a if fixed(lower) else a.T)
    elif assume_a not in (None, "gen", "general") or b.ndim > 2:
        decline()
    return np.linalg.solve(a, b)


@form("scipy.linalg", "inv")
def scipy_inv(a: Any, *, check_finite: Any = True) -> Any:
    return np.linalg.inv(_matrix(a, check_finite))


@form("scipy.linalg", "det")
def scipy_det(a: Any, *, check_finite: Any = True) -> Any:
    return np.linalg.det(_matrix(a, check_finite).astype(np.float64))


@form("scipy.linalg", "solve_triangular")
def solve_triangular(
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: Any = False,
    unit_diagonal: Any = False,
    *,
    check_finite: Any = True,
) -> Any:
    a, b = _matrix(a, check_finite), _checked(b, check_finite)
    same_shape(a.shape[:1], a.shape[1:])
    trans = trans if isinstance(trans, str) else fixed(trans)
    if trans not in (0, 1, 2, "N", "T", "C"):
        decline()
    options = bool(fixed(lower)), bool(fixed(unit_diagonal))
    return _solved("solve_triangular", a, b, trans not in (0, "N"), *options)


def _triangle(d: Any, y: Any, x: Any, adjoint: bool, a: Any, lower: bool, unit: bool) -> Any:
    read = np.tril(d, -int(unit)) if lower else np.triu(d, int(unit))
    return -_on_rows("solve_triangular", y @ (read if adjoint else read.T), adjoint, a, lower, unit)


@form("scipy.linalg", "solve_banded")
def solve_banded(l_and_u: Any, ab: Any, b: Any, *, check_finite: Any = True) -> Any:
    below, above = [fixed(as_int(count)) for count in listed(l_and_u)]
    bands = _matrix(ab, check_finite)
    same_shape(bands.shape[:1], (below + above + 1,))
    if fixed(bands.shape[1] <= max(below, above)):
        decline()
    return _solved("solve_banded", bands, _checked(b, check_finite), False, below, above)


def _bands(d: Any, y: Any, x: Any, adjoint: bool, bands: Any, below: int, above: int) -> Any:
    product, side = np.zeros_like(y), y.shape[-1]
    for k in tuple(range(below + above + 1)):  # `d[k, j]` lies in the row `j + k - above`.
        down, up = max(k - above, 0), max(above - k, 0)
        rows, columns = slice(down, side - up), slice(up, side - down)
        target, source = (columns, rows) if adjoint else (rows, columns)
        product[..., target] += d[k, columns] * y[..., source]
    return -_on_rows("solve_banded", product, adjoint, bands, below, above)


TANGENTS["solve_triangular"] = (
    lambda d, y, x, *rest: _on_rows("solve_triangular", d, *rest),
    *(None, _triangle, None, None),
)
TANGENTS["solve_banded"] = (
    lambda d, y, x, *rest: _on_rows("solve_banded", d, *rest),
    *(None, _bands, None, None),
)
