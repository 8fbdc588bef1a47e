"""Determinants, eigenvalues, singular values, QR and least squares.

Some derivatives divide by a gap between two eigenvalues, or by a singular value. Where that is lost
in rounding, the quotient would be noise, so it is NaN. The NaN reaches only what depends on it.

In `v * f(w) @ v.T` a zero of `f` would cancel that NaN, and leave a wrong number. So where vectors
are differentiated at all, a value whose vector has no derivative has none either.
"""

from __future__ import annotations

from typing import Any

from tracejit.ir.originals import np
from tracejit.ops.derivatives.steps import (
    epsilon,
    flipped,
    form,
    inexact,
    matrices,
    named_like,
    routine,
    symmetric,
)
from tracejit.ops.intrinsics import as_size, decline, fixed, same_shape, span
from tracejit.ops.table import TANGENTS


def _square(a: Any, kinds: str = "fd") -> Any:
    a = matrices(a, kinds)
    same_shape(a.shape[-2:-1], a.shape[-1:])
    return a


def _reciprocal(x: Any, scale: Any) -> Any:
    """`1 / x`, or NaN where `x` has under a quarter of its digits left beside `scale`."""
    return 1 / np.where(abs(x) > epsilon(x.dtype) ** 0.75 * scale, x, np.nan)


def over_gaps(values: Any) -> Any:
    """`1 / (values[j] - values[i])`, with zeros on the diagonal."""
    gaps = values[..., None, :] - values[..., None]
    inverses = _reciprocal(gaps, abs(values).max(-1, keepdims=True)[..., None])
    return np.where(np.eye(values.shape[-1], dtype=bool), 0, inverses)


@form("numpy.linalg", "slogdet")
def slogdet(a: Any) -> Any:
    a = _square(a, "fdFD")
    results = (a.dtype, a.shape[:-2]), (a.real.dtype, a.shape[:-2])
    return named_like("slogdet", *routine("slogdet", results, a))


def _slogdet(d: Any, y: Any, a: Any) -> Any:
    change = (flipped(np.linalg.inv(a)) * d).sum((-2, -1))
    return (1j * y[0] * change.imag if a.dtype.kind == "c" else None), change.real


def _eigen(a: Any, triangle: Any) -> Any:
    if triangle not in ("L", "U"):
        decline()
    return routine("eigh", ((a.real.dtype, a.shape[:-1]), (a.dtype, a.shape)), a, triangle)


@form("numpy.linalg", "eigh")
def eigh(a: Any, UPLO: Any = "L") -> Any:
    # A complex eigenvector's phase is LAPACK's choice, which the rule does not follow.
    return named_like("eigh", *_eigen(_square(a), UPLO))


@form("numpy.linalg", "eigvalsh")
def eigvalsh(a: Any, UPLO: Any = "L") -> Any:
    return _eigen(_square(a, "fdFD"), UPLO)[0]


def _eigh(d: Any, y: Any, a: Any, triangle: str) -> Any:
    values, vectors = y
    moved = (symmetric(d) if triangle == "L" else flipped(symmetric(flipped(d)))) @ vectors
    mixing = over_gaps(values) * (flipped(vectors).conj() @ moved)
    return (vectors.conj() * moved).sum(-2).real, vectors @ mixing


def _nan_if_repeated(values: Any) -> Any:
    return np.where(np.isnan(over_gaps(values)).any(-1), np.nan, np.ones_like(values))


def _eigh_with_vectors(d: Any, y: Any, a: Any, triangle: str) -> Any:
    values, vectors = _eigh(d, y, a, triangle)
    return values * _nan_if_repeated(y[0]), vectors


def _singular(a: Any, full: bool) -> Any:
    stack, rows, columns = a.shape[:-2], a.shape[-2], a.shape[-1]
    shape = "tall" if fixed(rows > columns) else "wide" if fixed(rows < columns) else "square"
    rank = rows if shape == "wide" else columns
    left, right = (rows, columns) if full else (rank, rank)
    sizes = (*stack, rows, left), (*stack, rank), (*stack, right, columns)
    return routine("svd", [(a.dtype, size) for size in sizes], a, full, shape)


@form("numpy.linalg", "svd")
def svd(a: Any, full_matrices: Any = True, compute_uv: Any = True) -> Any:
    if not fixed(compute_uv):
        return svdvals(a)
    return named_like("svd", *_singular(matrices(a), bool(fixed(full_matrices))))


@form("numpy.linalg", "svdvals")
def svdvals(x: Any, /) -> Any:
    return _singular(matrices(x), False)[1]


def _svd(d: Any, y: Any, a: Any, full: bool, shape: str) -> Any:
    u, s, vh = y
    if shape == "wide":
        dv, ds, duh = _svd(flipped(d), (flipped(vh), s, flipped(u)), a, full, "tall")
        return flipped(duh), ds, flipped(dv)
    thin, v = span(u, 0, s.shape[-1], u.ndim - 1), flipped(vh)
    moved, across, down = d @ v, s[..., None, :], s[..., None]
    inner, largest = flipped(thin) @ moved, across[..., :1]
    sums = np.where(np.eye(s.shape[-1], dtype=bool), 0, _reciprocal(across + down, largest))
    even, odd = over_gaps(s) * (inner + flipped(inner)), sums * (inner - flipped(inner))
    du = thin @ (0.5 * (even + odd))
    if shape == "tall":
        du = du + (moved - thin @ inner) * _reciprocal(across, largest)
    if shape == "tall" and full:  # The other columns are any basis of what is left.
        spare = np.full_like(u[..., s.shape[-1] :], np.nan) * d.sum((-2, -1), keepdims=True)
        whole = np.empty_like(u)
        whole[..., : s.shape[-1]], whole[..., s.shape[-1] :] = du, spare
        du = whole
    return du, (thin * moved).sum(-2), flipped(v @ (0.5 * (even - odd)))


def _svd_with_vectors(d: Any, y: Any, a: Any, full: bool, shape: str) -> Any:
    (du, ds, dvh), s = _svd(d, y, a, full, shape), y[1]
    if shape != "square":
        ds = ds * np.where(np.isnan(_reciprocal(s, s[..., :1])), np.nan, np.ones_like(s))
    return du, ds * _nan_if_repeated(s), dvh


@form("numpy.linalg", "norm")
def norm(x: Any, ord: Any = None) -> Any:
    order = ord if ord is None or isinstance(ord, str) else fixed(ord)
    if order not in ("nuc", 2, -2) or matrices(x).ndim != 2:
        decline()
    values = svdvals(x)
    return values.sum() if order == "nuc" else values[0 if order == 2 else -1]


@form("numpy.linalg", "qr")
def qr(a: Any, mode: Any = "reduced") -> Any:
    a = matrices(a)
    if mode not in ("reduced", "r"):
        decline()
    stack, rows, columns = a.shape[:-2], a.shape[-2], a.shape[-1]
    rank = rows if fixed(rows < columns) else columns
    q, r = routine("qr", ((a.dtype, (*stack, rows, rank)), (a.dtype, (*stack, rank, columns))), a)
    return r if mode == "r" else named_like("qr", q, r)


def _qr(d: Any, y: Any, a: Any) -> Any:
    q, r = y
    rank, last = q.shape[-1], a.ndim - 1
    corner = span(r, 0, rank, last)
    pivots = np.diagonal(corner, 0, -2, -1)[..., None, :]
    scales = _reciprocal(pivots, abs(r).max((-2, -1), keepdims=True))
    is_lost = np.isnan(scales).any(-1, keepdims=True)
    moved = span(d, 0, rank, last) @ np.where(is_lost, np.nan, np.linalg.inv(corner))
    inner = flipped(q) @ moved
    turn = np.tril(inner, -1) - flipped(np.tril(inner, -1))
    return q @ (turn - inner) + moved, np.triu(flipped(q) @ d - turn @ r)


@form("numpy.linalg", "pinv")
def pinv(a: Any, rcond: Any = None) -> Any:
    a = matrices(a)
    result = a.dtype, (*a.shape[:-2], a.shape[-1], a.shape[-2])
    return routine("pinv", [result], a, 1e-15 if rcond is None else float(rcond))


def _pinv(d: Any, y: Any, a: Any, rcond: Any) -> Any:
    """Below full rank, the least change of `a` can raise the rank, and then the result jumps."""
    rank = (flipped(y) * a).sum((-2, -1), keepdims=True)
    y = y * np.where(rank > min(a.shape[-2], a.shape[-1]) - 0.5, 1, np.nan).astype(a.dtype)
    if fixed(a.shape[-2] < a.shape[-1]):
        return flipped(_of_tall_inverse(flipped(d), flipped(y), flipped(a)))
    return _of_tall_inverse(d, y, a)


def _of_tall_inverse(d: Any, y: Any, a: Any) -> Any:
    return (y @ flipped(y)) @ (flipped(d) - (flipped(d) @ a) @ y) - (y @ d) @ y


@form("numpy.linalg", "lstsq")
def lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    a, b = matrices(a), inexact(b)
    if a.ndim != 2 or b.ndim not in (1, 2):
        decline()
    (rows, columns), dtype = a.shape, np.result_type(a, b)
    same_shape(b.shape[:1], (rows,))
    a, sides = a.astype(np.float64), (b if b.ndim == 2 else b[:, None]).astype(np.float64)
    cutoff = epsilon(np.float64) * max(rows, columns) if rcond is None else float(rcond)
    cutoff = cutoff if 0 < cutoff < 1 else epsilon(np.float64) / 2  # As LAPACK does.
    results = (np.float64, (columns, sides.shape[1])), (np.intc, ())
    x, rank = routine("lstsq", results, a, sides, cutoff)
    squares = ((sides - a @ x) ** 2).sum(0).astype(dtype)
    count = as_size(len(squares) * ((rank == columns) & (rows > columns)), len(squares))
    solution = (x if b.ndim == 2 else x[:, 0]).astype(dtype)
    return solution, span(squares, 0, count), rank, svdvals(a).astype(dtype)


TANGENTS["slogdet"] = (_slogdet,)
TANGENTS["eigh"] = (_eigh, None)
TANGENTS["svd"] = (_svd, None, None)
TANGENTS["eigh", 1] = (_eigh_with_vectors, None)
TANGENTS["svd", 0] = TANGENTS["svd", 2] = (_svd_with_vectors, None, None)
TANGENTS["qr"] = (_qr,)
TANGENTS["pinv"] = (_pinv, None)
TANGENTS["lstsq"] = (
    lambda d, y, a, b, cutoff: (_pinv(d, pinv(a, cutoff), a, cutoff) @ b, None),
    lambda d, y, a, b, cutoff: (pinv(a, cutoff) @ d, None),
    None,
)
