"""`np.linalg` in a loop, by the compiled loops that it calls itself, in double precision.

Those loops report a failure by NaN, so an `assert` leaves it to NumPy to raise `LinAlgError`.
LAPACK may print a complaint about an operand that is not finite, so that is ruled out first.
"""

from __future__ import annotations

import functools
from typing import Any

from tracejit.ir.originals import np
from tracejit.ops.derivatives.steps import epsilon, flipped, named_like
from tracejit.ops.intrinsics import as_int, as_size, decline, fixed, numeric, same_shape, span
from tracejit.ops.library.helpers import scalar_if_0d
from tracejit.ops.recorder import Recorder
from tracejit.ops.routines import in_double, linalg, looped, settled
from tracejit.ops.table import composite, intrinsic

_EPSILON = float(np.finfo(np.float64).eps)


def _real(dtype: Any) -> Any:
    return np.dtype(dtype.char.lower())


def _cast(a: Any, dtype: Any) -> Any:
    return a.astype(dtype, copy=False)


def _matrices(a: Any) -> tuple[Any, Any]:
    dtype, a = in_double(a)
    if a.ndim < 2:
        decline()
    assert a.shape[-2] > 0
    assert a.shape[-1] > 0
    return dtype, a


def _squares(a: Any) -> tuple[Any, Any]:
    dtype, a = _matrices(a)
    same_shape(a.shape[-2:-1], a.shape[-1:])
    return dtype, a


def _shorter_side(a: Any) -> Any:
    rows, columns = a.shape[-2:]
    return rows if settled(rows <= columns) else columns


def _converged(values: Any) -> Any:
    assert (values == values).all()
    return values


def _triangle(uplo: Any) -> str:
    if not isinstance(uplo, str) or uplo not in ("L", "U", "l", "u"):
        decline()
    return "_lo" if uplo in ("L", "l") else "_up"


@composite(np.linalg.slogdet)
def slogdet(a: Any) -> Any:
    dtype, a = _squares(a)
    sign, size = linalg("slogdet", (a,), (2,), (a.dtype, ()), (np.float64, ()))
    sign, size = scalar_if_0d(_cast(sign, dtype)), scalar_if_0d(_cast(size, _real(dtype)))
    return named_like("slogdet", sign, size)


@composite(np.linalg.eigh)
def eigh(a: Any, UPLO: Any = "L") -> Any:
    dtype, a = _squares(a)
    results = (np.float64, a.shape[-1:]), (a.dtype, a.shape[-2:])
    values, vectors = linalg("eigh" + _triangle(UPLO), (a,), (2,), *results)
    return named_like("eigh", _cast(_converged(values), _real(dtype)), _cast(vectors, dtype))


@composite(np.linalg.eigvalsh)
def eigvalsh(a: Any, UPLO: Any = "L") -> Any:
    dtype, a = _squares(looped(a))
    values = linalg("eigvalsh" + _triangle(UPLO), (a,), (2,), (np.float64, a.shape[-1:]))
    return _cast(_converged(values), _real(dtype))


@functools.cache
def _stays_complex(name: str) -> bool:
    found = getattr(np.linalg, name)(np.eye(1))
    return bool(found[0].dtype.kind == "c")


@intrinsic
def _eigen_dtype(rec: Recorder, name: str, dtype: Any) -> Any:
    """Before NumPy 2.5, the data decide whether a real matrix's eigenvalues have a real dtype."""
    if dtype.kind != "c" and not _stays_complex(name):
        decline(rec)
    return np.promote_types(dtype, np.complex64)


@composite(np.linalg.eig)
def eig(a: Any) -> Any:
    dtype, a = _squares(a)
    dtype = _eigen_dtype("eig", dtype)
    assert np.isfinite(a).all()
    results = (np.complex128, a.shape[-1:]), (np.complex128, a.shape[-2:])
    values, vectors = linalg("eig", (a,), (2,), *results)
    return named_like("eig", _cast(_converged(values), dtype), _cast(vectors, dtype))


@composite(np.linalg.eigvals)
def eigvals(a: Any) -> Any:
    dtype, a = _squares(a)
    dtype = _eigen_dtype("eigvals", dtype)
    assert np.isfinite(a).all()
    return _cast(_converged(linalg("eigvals", (a,), (2,), (np.complex128, a.shape[-1:]))), dtype)


@composite(np.linalg.svd)
def svd(a: Any, full_matrices: Any = True, compute_uv: Any = True) -> Any:
    dtype, a = _matrices(a)
    (rows, columns), side = a.shape[-2:], _shorter_side(a)
    assert np.isfinite(a).all()
    if not fixed(compute_uv):
        return _cast(_converged(linalg("svd", (a,), (2,), (np.float64, (side,)))), _real(dtype))
    name, left, right = ("svd_f", rows, columns) if fixed(full_matrices) else ("svd_s", side, side)
    results = (a.dtype, (rows, left)), (np.float64, (side,)), (a.dtype, (right, columns))
    u, s, vh = linalg(name, (a,), (2,), *results)
    return named_like("svd", _cast(u, dtype), _cast(_converged(s), _real(dtype)), _cast(vh, dtype))


@composite(np.linalg.svdvals)
def svdvals(x: Any, /) -> Any:
    return svd(x, compute_uv=False)


@composite(np.linalg.qr)
def qr(a: Any, mode: Any = "reduced") -> Any:
    dtype, a = _matrices(a)
    # NumPy factors a copy in the operand's memory order, which shows in that of a stack's `r`.
    if not isinstance(mode, str) or mode not in ("reduced", "complete", "r") or a.ndim > 2:
        decline()
    (rows, columns), side = a.shape, _shorter_side(a)
    raw, scales = linalg("qr_r_raw", (a,), (2,), (a.dtype, a.shape), (a.dtype, (side,)))
    _converged(scales)
    is_complete = mode == "complete" and fixed(rows > columns)
    height = rows if is_complete else side
    r = _cast(np.triu(span(raw, 0, height)), dtype)
    if mode == "r":
        return r
    name = "qr_complete" if is_complete else "qr_reduced"
    q = linalg(name, (raw, scales), (2, 1), (a.dtype, (rows, height)))
    return named_like("qr", _cast(_converged(q), dtype), r)


def _real_number(value: Any) -> Any:
    if not isinstance(value, (int, float, np.floating)):
        decline()
    return np.float64(value)


@composite(np.linalg.lstsq)
def lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    dtype, a, b = in_double(a, b)
    if a.ndim != 2 or b.ndim not in (1, 2):
        decline()
    sides = b[:, None] if b.ndim == 1 else b
    (rows, columns), count = a.shape, sides.shape[1]
    same_shape(b.shape[:1], (rows,))
    assert rows > 0
    assert columns > 0
    assert count > 0
    assert np.isfinite(a).all() & np.isfinite(b).all()
    cutoff = _real_number(_EPSILON * max(rows, columns) if rcond is None else rcond)
    x, residuals, rank, s = linalg(
        "lstsq", (a, sides, cutoff), (2, 2, 0),
        (a.dtype, (columns, count)), (np.float64, (count,)), (np.intc, ()),
        (np.float64, (_shorter_side(a),)),
    )  # fmt: skip
    assert rank[()] >= 0
    kept = as_size(np.intp(count) * ((rank[()] == columns) & (rows > columns)), count)
    residuals = span(residuals, 0, kept).astype(_real(dtype))
    x = x[:, 0].astype(dtype) if b.ndim == 1 else _cast(x, dtype)
    return x, residuals, rank[()], _cast(s, _real(dtype))


@composite(np.linalg.pinv)
def pinv(a: Any, rcond: Any = None) -> Any:
    u, s, vh = svd(looped(a).conjugate(), False)
    cutoff = _real_number(1e-15 if rcond is None else rcond)
    is_large = s > cutoff * s[..., :1]
    inverses = np.where(is_large, 1 / np.where(is_large, s, 1), 0)
    return flipped(vh) @ (inverses[..., None] * flipped(u))


@composite(np.linalg.matrix_rank)
def matrix_rank(A: Any, tol: Any = None) -> Any:
    s = svdvals(A)
    if tol is None:
        longer = max(numeric(A).shape[-2], numeric(A).shape[-1])
        return (s > s[..., :1] * (longer * s.dtype.type(epsilon(s.dtype)))).sum(-1)
    return (s > _real_number(tol)).sum(-1)


@composite(np.linalg.cond)
def cond(x: Any) -> Any:
    s = svdvals(x)
    # NumPy has its own rules for a quotient that is not finite.
    assert (s[..., -1] > s[..., 0] * (1e-300 if s.dtype == np.float64 else 1e-37)).all()
    return s[..., 0] / s[..., -1]


@composite(np.linalg.matrix_power)
def matrix_power(a: Any, n: Any) -> Any:
    a, n = looped(a), fixed(as_int(n))
    if a.ndim < 2 or n == 0:
        decline()
    same_shape(a.shape[-2:-1], a.shape[-1:])
    if n < 0:
        a, n = np.linalg.inv(a), -n
    if n == 3:
        return a @ a @ a
    result = None
    for bit in tuple(range(n.bit_length())):
        a = a @ a if bit else a
        if n >> bit & 1:
            result = a if result is None else result @ a
    return result


@composite(np.linalg.multi_dot)
def multi_dot(arrays: Any) -> Any:
    """Three matrices, multiplied in the cheaper order."""
    if not isinstance(arrays, (list, tuple)) or len(arrays) != 3:
        decline()
    a, b, c = looped(arrays[0]), looped(arrays[1]), looped(arrays[2])
    if (a.ndim, b.ndim, c.ndim) != (2, 2, 2):
        decline()
    (rows, first), (second, columns) = a.shape, c.shape
    if fixed(rows * second * (first + columns) < first * columns * (rows + second)):
        return np.dot(np.dot(a, b), c)
    return np.dot(a, np.dot(b, c))
