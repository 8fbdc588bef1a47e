"""The gradient of a function of eigenvalues, in a form that has a derivative where they repeat.

If `g` is the gradient by the eigenvalues `w`, that by the matrix is `v * g @ v.T`. Its derivative
has the quotients `(g[i] - g[j]) / (w[i] - w[j])`, which at a repeated value are 0 / 0. A smooth
function treats equal values alike, so the limit is the same quotient for any way of parting them.
`parted` is the tangent of `g` as each `w[i]` moves by `i`; see `autodiff/reverse/spectra.py`.
"""

from __future__ import annotations

from typing import Any

from tracejit.ir.originals import np
from tracejit.ops.derivatives.decompositions import eigh, over_gaps
from tracejit.ops.derivatives.steps import epsilon, flipped, routine, symmetric
from tracejit.ops.table import TANGENTS


def eigenvalue_adjoint(a: Any, triangle: str, g: Any, parted: Any) -> Any:
    whole = routine("with_eigenvalues", [(a.dtype, a.shape)], a, triangle, g, parted)
    lower = np.tril(whole) + np.tril(whole, -1)
    return lower if triangle == "L" else flipped(lower)


def _differences(x: Any) -> Any:
    return x[..., None, :] - x[..., None]


def _by_matrix(d: Any, y: Any, a: Any, triangle: str, g: Any, parted: Any) -> Any:
    values, vectors = eigh(a, triangle)
    steps = _differences(np.arange(a.shape[-1]).astype(a.dtype))
    limits = _differences(parted) / np.where(steps == 0, 1, steps)
    # Where `g` jumps across a repeated value, as for the largest eigenvalue, there is no limit.
    jumps = abs(_differences(g) - limits * _differences(values))
    is_smooth = jumps <= epsilon(a.dtype) ** 0.5 * (abs(g)[..., None, :] + abs(g)[..., None])
    inverses = over_gaps(values)
    at_ties = np.where(is_smooth, limits, np.nan)
    quotients = np.where(np.isnan(inverses), at_ties, _differences(g) * inverses)
    moved = symmetric(d) if triangle == "L" else flipped(symmetric(flipped(d)))
    return vectors @ (quotients * (flipped(vectors) @ moved @ vectors)) @ flipped(vectors)


def _by_values(d: Any, y: Any, a: Any, triangle: str, g: Any, parted: Any) -> Any:
    vectors = eigh(a, triangle)[1]
    return (vectors * d[..., None, :]) @ flipped(vectors)


TANGENTS["with_eigenvalues"] = (_by_matrix, None, _by_values, None)
