"""Random chains of the library calls that have derivative rules, for the gradient fuzzer.

Each step maps a vector of nine numbers to another, smoothly. A sine keeps every vector bounded, so
that matrices stay regular and arguments stay in their domains.
"""

from __future__ import annotations

import importlib.util
import random

#: `v` is the vector, `a` a regular 3 by 3 matrix of it, and `s` a positive definite one.
_NUMPY = [
    "np.sort(v)",
    "np.sort(a, axis=0).ravel()",
    "v * np.median(v) + np.percentile(v, 30)",
    "np.cov(a).ravel() + np.corrcoef(a).ravel()",
    "np.fft.fft(v).imag + abs(np.fft.ifft(v + 3, 12)[:9])",
    "np.fft.irfft(np.fft.rfft(v) ** 2, 9) / 9",
    "np.fft.fftshift(np.fft.fft2(a, norm='ortho')).real.ravel()",
    "np.angle(np.exp(1j * v) + 2)",
    "v * np.linalg.slogdet(a)[1]",
    "np.tile(np.linalg.eigvalsh(s), 3)",
    "(np.linalg.eigh(s)[1] ** 2).ravel()",
    "np.tile(np.linalg.svd(a, compute_uv=False), 3)",
    "(np.linalg.svd(a)[0] @ np.linalg.svd(a)[2]).ravel()",
    "(np.linalg.qr(a)[0] ** 2 + abs(np.linalg.qr(a)[1])).ravel()",
    "np.tile(np.linalg.lstsq(a[:, :2], v[:3], rcond=None)[0], 5)[:9]",
    "np.linalg.pinv(a).ravel()",
    "(np.linalg.solve(a, s) + np.linalg.cholesky(s)).ravel()",
    "np.tile(np.linalg.solve(np.eye(3) + 0.2, v[3:6]), 3)",
    "np.cos(np.outer(np.arange(9.0), np.arange(9.0))) @ v / 3",
]
_SCIPY = [
    "scipy.special.expit(v) + scipy.special.erf(v) * scipy.special.ndtr(v)",
    "scipy.special.gammaln(v + 2) + scipy.special.digamma(v + 2)",
    "v * scipy.special.logsumexp(v) + scipy.special.xlogy(v, v + 2)",
    "scipy.special.j0(3 * v) + scipy.special.i1e(v + 2) + scipy.special.kv(1.5, v + 2)",
    "scipy.stats.norm.logpdf(v, v[0], v[1] + 2) + scipy.stats.gamma.logpdf(v + 2, v[2] + 2)",
    "v * scipy.stats.multivariate_normal.logpdf(v[:3], v[3:6], s)",
    "scipy.linalg.solve_triangular(a, s).ravel()",
    "np.tile(scipy.linalg.solve_banded((1, 1), v.reshape(3, 3) + [[0], [4], [0]], v[:3]), 3)",
    "BAND @ v",
]
_PRELUDE = """
import scipy.linalg, scipy.sparse, scipy.special, scipy.stats
BAND = scipy.sparse.csr_matrix(np.eye(9, k=1) - 0.5 * np.eye(9))
"""
_AROUND = ["", "", "for _ in range(2):", "if v[0] > 0:"]
_STORES = ["v = np.sin({})", "v[:] = np.sin({})", "v[1:] = np.sin({})[:-1]"]


def generate(rng: random.Random) -> str:
    """The source of `library(v)`, and of what it needs."""
    steps = rng.choices(
        _NUMPY + _SCIPY * bool(importlib.util.find_spec("scipy")), k=rng.randint(1, 3)
    )
    lines = ["def library(v):"]
    for step in steps:
        around = rng.choice(_AROUND)
        body = [
            "a = v.reshape(3, 3) + np.diag(np.array([3.5, 6.0, 9.0]))",
            "s = a @ a.T / 9",
            rng.choice(_STORES).format(step),
        ]
        lines += [f"    {around}"] * bool(around) + [" " * (8 if around else 4) + x for x in body]
    prelude = _PRELUDE * any(step in _SCIPY for step in steps)
    return "\n".join([prelude, *lines, "    return v", ""])
