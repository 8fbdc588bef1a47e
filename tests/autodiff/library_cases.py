"""Calls of library functions that have derivatives, with a point at which to check each."""

import math

import numpy as np
import scipy.fft
import scipy.linalg as sl
import scipy.sparse
import scipy.special as sp
import scipy.stats as st
from numpy import fft
from numpy import linalg as la

_rng = np.random.default_rng(3)
V, W, M, TALL = (_rng.normal(size=shape) for shape in (4, 5, (3, 3), (4, 2)))
STACK, WIDE, UNIT = _rng.normal(size=(2, 3, 3)), TALL.T.copy(), _rng.uniform(0.1, 0.9, 3)
SPD, BANDS = M @ M.T + np.eye(3), _rng.normal(size=(4, 4)) + np.array([[0], [5], [0], [0]])
POSITIVE, COUNTS = UNIT * 4, np.array([0, 2, 5])
_DENSE = (
    _rng.normal(size=(5, 4)) * (_rng.random((5, 4)) < 0.5) * np.array([[1], [0], [1], [1], [1]])
)
_LONG = np.exp(1j * np.arange(40)) / 3
CSR, CSC = scipy.sparse.csr_array(_DENSE), scipy.sparse.csc_matrix(_DENSE)
COO, DIA = scipy.sparse.coo_array(_DENSE), scipy.sparse.dia_matrix(_DENSE)


def mixed(*results):
    """A scalar that every element of the results moves in a way of its own."""
    total = 0.0
    for result in results:
        flat = np.ravel(result)
        weights = np.cos(np.arange(flat.size) + 1.0)
        total = total + np.sum(np.sin(flat.real) * weights)
        if np.iscomplexobj(flat):
            total = total + np.sum(np.cos(flat.imag + 1) * weights)
    return total


def _complex(x):
    return x + 1j * np.cos(2 * x + 1)


def _parts_stored(x):
    z = np.zeros(4, complex)
    z.real[:] = x
    z.imag[1:] = x[:-1] ** 2
    z[0] = z[1] * z[2].conjugate()
    return z * z, z.imag[2], z.real[::2]


def _scalar_orbit(x):
    z, c = 0j, complex(x[0], x[1])
    for _ in range(3):
        z = 0.5 * z * z + c / (2 + z)
    return abs(z), z.real, z.imag


def _split_step(x):
    psi = _complex(x)
    for _ in range(len(x) + 20):
        psi = fft.ifft(np.exp(-0.1j * np.arange(4)) * fft.fft(psi))
        psi *= np.exp(0.02j * np.abs(psi) ** 2)
    return (psi,)


def _implicit_steps(x):
    u = x
    for _ in range(len(x) + 20):
        u = u + 0.1 * sl.solve_banded((2, 1), BANDS + 0.1 * x, u) + 0.01 * (CSR.T @ (CSR @ u))
    return (u,)


LINALG = {
    "slogdet": (la.slogdet, M),
    "slogdet of a stack": (lambda a: [la.slogdet(a).logabsdet], STACK),
    "complex slogdet": (lambda a: la.slogdet(_complex(a)), M),
    "eigh": (la.eigh, M),
    "eigh of upper triangles": (lambda a: la.eigh(a, "U"), STACK),
    "eigvalsh": (lambda a: [la.eigvalsh(a)], M),
    "Hermitian eigvalsh": (lambda a: [la.eigvalsh(_complex(a)), la.eigvalsh(_complex(a), "U")], M),
    "svd": (la.svd, STACK),
    "tall svd": (lambda a: la.svd(a, full_matrices=False), TALL),
    "wide svd": (lambda a: la.svd(a, False), WIDE),
    "full svd": (lambda a: [la.svd(a).U[:, :2], la.svd(a.T).Vh[:2], la.svd(a).S], TALL),
    "singular values": (lambda a: [la.svd(a, compute_uv=False), la.norm(a, 2)], TALL),
    "nuclear norm": (lambda a: [la.norm(a, "nuc")], WIDE),
    "qr": (la.qr, STACK),
    "tall qr": (la.qr, TALL),
    "wide qr": (lambda a: [*la.qr(a), la.qr(a, "r")], WIDE),
    "pinv": (lambda a: [la.pinv(a), la.pinv(a.T), la.pinv(a[:2])], TALL),
    "lstsq": (lambda a: la.lstsq(a, V * a[0, 0], rcond=None), TALL),
    "wide lstsq": (lambda a: la.lstsq(a, M[:2] * a[0, 0]), WIDE),
    "lstsq of deficient rank": (lambda b: la.lstsq(np.ones((4, 2)), b)[:3], V),
    "mixed dtypes": (lambda b: [la.solve(np.array([[2, 1], [0, 3]]), b)], WIDE),
    "matrix_power": (lambda a: [la.matrix_power(a / 2, 5), la.matrix_power(a, -2)], SPD / 2),
    "upper cholesky": (lambda a: [la.cholesky(a, upper=True)], SPD),
}
SOLVES = {
    "both triangles of a factor": (lambda a: [sl.cho_factor(a)[0]], SPD),
    "triangular": (lambda a: [sl.solve_triangular(a, a[0]), sl.solve_triangular(a, M, "T")], SPD),
    "unit lower": (lambda a: [sl.solve_triangular(a, a, lower=True, unit_diagonal=True)], M),
    "cho_solve": (lambda a: [sl.cho_solve(sl.cho_factor(a), a[0] ** 2), sl.cholesky(a)], SPD),
    "lower cho_solve": (lambda a: [sl.cho_solve((sl.cholesky(a, lower=True), True), M)], SPD),
    "scipy solve": (lambda a: [sl.solve(a, UNIT), sl.inv(a), sl.det(a)], M),
    "symmetric solve": (
        lambda a: [sl.solve(a, M, assume_a="pos"), sl.solve(a, M, assume_a="sym")],
        SPD,
    ),
    "banded": (
        lambda a: [sl.solve_banded((2, 1), a, a[0]), sl.solve_banded((1, 1), a[:3], TALL)],
        BANDS,
    ),
    "csr": (lambda x: [CSR @ x, CSR.dot(x), (CSR @ x) @ CSR], V),
    "csc": (lambda x: [CSC @ x, CSC * x, (CSC @ x).T @ CSC], TALL),
    "coo": (lambda x: [COO @ x, (COO @ x) @ COO], V),
    "transposes": (lambda x: [CSR.T @ (CSR @ x), CSC.T.T @ x], V),
    "dia": (lambda x: [DIA @ x], V),
    "implicit steps": (_implicit_steps, V),
}
ORDER = {
    "sort": (lambda a: [np.sort(a), np.sort(a, 0), np.sort(a, axis=None)], TALL),
    "median": (lambda x: [np.median(x), np.median(x[1:]), np.median(x[x > -0.5])], W),
    "median by axes": (lambda a: [np.median(a, 1), np.median(a, (0, 2), keepdims=True)], STACK),
    "percentile": (lambda x: [np.percentile(x, 30), np.percentile(x, [0, 50, 85, 100])], W),
    "quantile": (
        lambda a: [np.quantile(a, [0.2, 0.9], 0), np.quantile(a, 0.4, 1, keepdims=True)],
        TALL,
    ),
    "moving quantile": (lambda q: [np.quantile(W, q)], UNIT),
    "cov": (lambda a: [np.cov(a), np.cov(a, rowvar=False, bias=True), np.cov(a[:, 0])], TALL),
    "cov of two": (lambda x: [np.cov(x, V**2, ddof=2), np.corrcoef(x, V**2)], V),
}
COMPLEX = {
    "hermitian": (lambda x: [fft.hfft(_complex(x), 7), fft.ihfft(x, norm="forward")], V),
    "arithmetic": (lambda x: [(z := _complex(x)) * z / (2 - z.conj()), -z, 1 / z, z * x], V),
    "magnitude": (lambda x: [abs(z := _complex(x)), np.angle(z), la.norm(z), np.var(z)], V),
    "functions": (
        lambda x: [np.exp(z := _complex(x)), np.log(z), np.sqrt(z), np.tanh(z), np.sin(z)],
        V,
    ),
    "more functions": (
        lambda x: [np.expm1(z := _complex(x)), np.log1p(z), np.cos(z), np.cosh(z)],
        V,
    ),
    "powers": (lambda x: [(z := _complex(x) / 2) ** 2, z**3, z**1.5, 2**z, z**z], UNIT),
    "reductions": (lambda x: [(z := _complex(x)).sum(), z.prod(), z.cumsum(), np.vdot(z, z**2)], V),
    "selection": (lambda x: [np.where(x > 0, z := _complex(x), 1j), z[np.array([0, 0, 2])]], V),
    "matrices": (
        lambda a: [(z := _complex(a)) @ z.conj().T, la.inv(z), la.solve(z, a[0]), la.det(z)],
        M,
    ),
    "stored parts": (_parts_stored, V),
    "scalars": (_scalar_orbit, UNIT),
    "fft": (lambda x: [fft.fft(x), fft.ifft(_complex(x), 7), fft.fft(x, 3, norm="ortho")], W),
    "rfft": (lambda x: [fft.rfft(x), fft.rfft(x, 4), fft.rfft(x, 8, norm="forward")], W),
    "irfft": (
        lambda x: [fft.irfft(z := _complex(x)), fft.irfft(z, 5), fft.irfft(z, 9, norm="ortho")],
        V,
    ),
    "fft2": (
        lambda a: [fft.fftshift(fft.fft2(a)), fft.ifftn(fft.ifftshift(a, 0)), fft.fft(a, axis=0)],
        TALL,
    ),
    "rfftn": (
        lambda a: [fft.irfft2(fft.rfft2(a) ** 2, (3, 3)), fft.rfftn(a, (2, 4), (2, 0))],
        STACK[:, :, :3] / 3,
    ),
    "scipy.fft": (lambda a: [scipy.fft.rfft(a, 5, 0), scipy.fft.ifft2(a, norm="ortho")], TALL),
    "large product": (lambda x: [(np.outer(_LONG, x) @ np.outer(x + 1j, _LONG))[::9, ::9]], V),
    "split step": (_split_step, V),
}


def _each(*functions):
    return lambda x: [f(x) for f in functions]


def _of_order(*functions):
    return lambda x: [f(2, x) for f in functions]


SPECIAL = {
    "math": (
        lambda x: [
            math.lgamma(x[0] - 3),
            math.gamma(x[1]),
            math.log(*x[1:]),
            math.remainder(*x[:2]),
        ],
        UNIT,
    ),
    "divergences": (
        lambda x: [f(x, x[::-1] / 2) for f in (sp.rel_entr, sp.kl_div, sp.huber)],
        UNIT,
    ),
    "integrals": (_each(sp.exp1, sp.expi, sp.cbrt, lambda x: np.ldexp(x, COUNTS)), UNIT),
    "logistic": (_each(sp.expit, sp.log_expit, sp.erf, sp.erfc, sp.erfcx), V),
    "normal": (
        _each(sp.ndtr, sp.log_ndtr, sp.expm1, lambda x: math.erf(x[0]) * math.erfc(x[1])),
        V,
    ),
    "inverses": (_each(sp.logit, sp.erfinv, sp.erfcinv, sp.ndtri, sp.entr, sp.log1p), UNIT),
    "gamma": (_each(sp.gamma, sp.gammaln, sp.digamma), np.array([-1.5, 0.7, 3.0])),
    "polygamma": (lambda x: [sp.polygamma(1, x), sp.polygamma(0, x), sp.loggamma(x)], POSITIVE + 1),
    "beta": (lambda x: [sp.betaln(x, x[0]), sp.beta(2, x), sp.betainc(2, 3, x)], UNIT),
    "incomplete gamma": (_of_order(sp.gammainc, sp.gammaincc), POSITIVE),
    "xlogy": (lambda x: [sp.xlogy(x, x[::-1]), sp.xlog1py(x[0], x), sp.xlogy(COUNTS, x)], UNIT),
    "regular Bessel": (_each(sp.j0, sp.j1, sp.i0, sp.i1), np.array([-1.0, 0.0, 2.0])),
    "scaled Bessel": (_each(sp.i0e, sp.i1e), np.array([-1.0, 2.0])),
    "singular Bessel": (_each(sp.y0, sp.y1, sp.k0, sp.k1, sp.k0e, sp.k1e), POSITIVE + 1),
    "Bessel of an order": (
        _of_order(sp.jv, sp.yv, sp.yn, sp.iv, sp.kv, sp.kn, sp.ive, sp.kve),
        POSITIVE + 1,
    ),
    "logsumexp": (
        lambda a: [sp.logsumexp(a), sp.logsumexp(a, 0), sp.logsumexp(a, 1, keepdims=True)],
        TALL,
    ),
    "weighted logsumexp": (
        lambda x: [sp.logsumexp(x, b=x - np.array([UNIT[0], 0, 0]) * 0.5)],
        UNIT,
    ),
    "softmax": (lambda a: [sp.softmax(a, 1), sp.log_softmax(a, axis=0), sp.softmax(a)], TALL),
}
DENSITIES = {
    "frozen": (
        lambda p: [
            st.gamma(p[0], p[1] - 1, p[2]).logpdf(POSITIVE),
            st.poisson(p).logpmf(COUNTS),
            st.multivariate_normal(p, SPD * p[0]).logpdf(M),
        ],
        UNIT,
    ),
    "a cdf whose density has a kink here": (lambda p: [st.laplace.cdf(p - UNIT)], UNIT),
    "by SciPy's formulas": (
        lambda p: [
            st.weibull_min.logpdf(POSITIVE, p[0], scale=p[1]),
            st.nbinom.logpmf(COUNTS, p[0], p[1]),
            st.expon.cdf(V, scale=p[2]),
            st.laplace.cdf(p - 0.45),
        ],
        UNIT,
    ),
    "norm": (lambda p: [st.norm.logpdf(V * p[2], p[0], p[1]), st.norm.pdf(p[0], scale=p[1])], UNIT),
    "norm tails": (
        lambda p: [st.norm.cdf(V, p[0], p[1]), st.norm.sf(p), st.norm.logcdf(p), st.norm.logsf(p)],
        UNIT,
    ),
    "heavy tails": (
        lambda p: [st.t.logpdf(V, *p), st.cauchy.logpdf(V, p[0], p[1]), st.t.pdf(p, np.inf)],
        POSITIVE,
    ),
    "laplace": (
        lambda p: [st.laplace.logpdf(V, p[0], p[1]), st.logistic.logpdf(V, p[0], p[1])],
        UNIT,
    ),
    "gamma density": (
        lambda p: [
            st.gamma.logpdf(UNIT, p[0], scale=p[1]),
            st.chi2.logpdf(UNIT, p[2]),
            st.gamma.pdf(V, p[0]),
        ],
        POSITIVE,
    ),
    "lognorm": (
        lambda p: [st.lognorm.pdf(V, p[0], 0, p[1]), st.expon.pdf(V, scale=p[2])],
        POSITIVE,
    ),
    "beta density": (
        lambda p: [st.beta.logpdf(UNIT, p[0], p[1]), st.uniform.pdf(V, 0, p[2])],
        POSITIVE,
    ),
    "counts": (
        lambda p: [
            st.poisson.logpmf(COUNTS, p),
            st.binom.pmf(COUNTS, 4, p),
            st.bernoulli.logpmf(COUNTS > 0, p),
        ],
        UNIT,
    ),
    "multivariate": (lambda a: [st.multivariate_normal.logpdf(M * a[0, 0], a[1], a)], SPD),
    "diagonal covariance": (
        lambda p: [
            st.multivariate_normal.pdf(p, UNIT, cov=p),
            st.multivariate_normal.logpdf(UNIT, p, p[0]),
        ],
        POSITIVE,
    ),
}
CASES = LINALG | SOLVES | ORDER | COMPLEX | SPECIAL | DENSITIES
