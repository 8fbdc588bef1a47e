"""The library calls that a derivative's trace makes, and for which `ops/derivatives/` has rules.

Each is a pure function of arrays and constants. A *linear* one takes `(x, adjoint, *parameters)`,
and maps the last axis of `x`, whatever axes come before. With `adjoint` it applies the conjugate
transpose of that map. So it is its own derivative in `x`, in both modes.

SciPy is looked up only after the user's code has called it.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from tracejit.ir.originals import np

_ADJOINT_NORM = {"backward": "forward", "ortho": "ortho", "forward": "backward"}


def run(name: str, dtypes: str, *operands: Any) -> list[Any]:
    """A routine's results as its node declares them: scalars or C-ordered arrays, of `dtypes`."""
    with np.errstate(all="ignore"):
        found = _ROUTINES[name](*operands)
    results = found if isinstance(found, tuple) else (found,)
    pairs = zip(results, dtypes, strict=True)
    arrays = [np.asarray(result, dtype, order="C") for result, dtype in pairs]
    return [array if array.ndim else array[()] for array in arrays]


def _resized(x: Any, length: int) -> Any:
    """Cut the last axis, or pad it with zeros."""
    if length <= x.shape[-1]:
        return x[..., :length]
    return np.concatenate([x, np.zeros((*x.shape[:-1], length - x.shape[-1]), x.dtype)], -1)


def _along_rows(name: str, x: Any, n: int, norm: Any) -> Any:
    """A transform straight into C's order. NumPy's own result would have the order of `x`."""
    dtype = x.real.dtype if name == "irfft" else np.result_type(x, np.complex64)
    out = np.empty((*x.shape[:-1], n // 2 + 1 if name == "rfft" else n), dtype)
    return getattr(np.fft, name)(x, n, norm=norm, out=out)


def _fourier(x: Any, adjoint: bool, name: str, length: int, n: int, norm: Any) -> Any:
    """The transform `name`, of `n` points, of `length` values."""
    if not adjoint:
        return _along_rows(name, x, n, norm)
    norm = _ADJOINT_NORM[norm]
    if name == "irfft":
        back = _along_rows("rfft", x, n, norm)
        back[..., 1 : (n + 1) // 2] *= 2  # Each of these stands for its mirror image too.
    else:
        back = _along_rows("fft" if name == "ifft" else "ifft", x, n, norm)
    return _resized(back.real if name == "rfft" else back, length)


def _on_rows(x: Any, solve: Callable[[Any], Any]) -> Any:
    """Solve for each row of `x`. A row of zeros stays zero, even if the matrix holds a NaN."""
    found = solve(x.reshape(-1, x.shape[-1]).T).T.reshape(x.shape) if x.size else x.copy()
    return np.where(x.any(-1, keepdims=True), found, 0) if np.isnan(found).any() else found


def _triangular(x: Any, adjoint: bool, a: Any, lower: bool, unit: bool) -> Any:
    solve = sys.modules["scipy.linalg"].solve_triangular
    return _on_rows(x, lambda b: solve(a, b, int(adjoint), lower, unit, check_finite=False))


def _banded(x: Any, adjoint: bool, bands: Any, below: int, above: int) -> Any:
    if adjoint:
        bands = np.array([np.roll(band, below - k) for k, band in enumerate(bands[::-1])])
        below, above = above, below
    solve = sys.modules["scipy.linalg"].solve_banded
    return _on_rows(x, lambda b: solve((below, above), bands, b, check_finite=False))


def _least_squares(a: Any, b: Any, rcond: float) -> Any:
    solution, _, rank, _ = np.linalg.lstsq(a, b, rcond)
    return solution, rank


def _with_eigenvalues(a: Any, triangle: Any, values: Any, _: Any) -> Any:
    """The matrix with the eigenvectors of `a`, and these eigenvalues."""
    vectors = np.linalg.eigh(a, triangle)[1]
    return (vectors * values[..., None, :]) @ np.swapaxes(vectors, -1, -2)


def _normal_density(x: Any, mean: Any, cov: Any) -> Any:
    return np.reshape(sys.modules["scipy.stats"].multivariate_normal.logpdf(x, mean, cov), len(x))


LINEAR: dict[str, Callable[..., Any]] = {
    "fourier": _fourier,
    "solve_triangular": _triangular,
    "solve_banded": _banded,
}
_ROUTINES: dict[str, Callable[..., Any]] = {
    **LINEAR,
    "argsort": lambda a: np.argsort(a, kind="stable"),
    "slogdet": np.linalg.slogdet,
    "eigh": np.linalg.eigh,
    "with_eigenvalues": _with_eigenvalues,
    "svd": lambda a, full, _: np.linalg.svd(a, full),
    "qr": np.linalg.qr,
    "pinv": np.linalg.pinv,
    "lstsq": _least_squares,
    "zeta": lambda s, x: sys.modules["scipy.special"].zeta(s, x),
    "multivariate_normal": _normal_density,
}
