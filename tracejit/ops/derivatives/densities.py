"""The densities of `scipy.stats`.

As in SciPy, a log-density is `-inf` outside the support, where its derivative is zero. With an
invalid parameter it is NaN, and so is its derivative. Formulas get safe operands in both cases.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tracejit.ir.originals import math, np
from tracejit.ops.derivatives.steps import form, inexact, routine, special_ufunc, symmetric
from tracejit.ops.intrinsics import decline, fixed, same_shape
from tracejit.ops.library.helpers import scalar_if_0d
from tracejit.ops.table import TANGENTS

_LOG_ROOT_TAU = 0.5 * math.log(2 * math.pi)


def _f(name: str, *operands: Any) -> Any:
    return special_ufunc(name)(*operands)


def _double(x: Any) -> Any:
    return inexact(x).astype(np.float64, copy=False)


def _valid(x: Any, is_valid: Any) -> Any:
    return x * np.where(is_valid, 1.0, np.nan)


def _positive(x: Any) -> Any:
    x = _double(x)
    return _valid(x, x > 0)


def _probability(p: Any) -> Any:
    p = _double(p)
    return _valid(p, (p >= 0) & (p <= 1))


def _standard(x: Any, loc: Any, scale: Any) -> Any:
    return (_double(x) - _double(loc)) / _positive(scale)


def _within(z: Any, is_outside: Any, inside: float, formula: Any) -> Any:
    """`formula(z)` on the support, which holds the point `inside`."""
    found = formula(np.where(is_outside, inside, z))
    return np.where(is_outside & ~np.isnan(found), -np.inf, found)


def _scaled(found: Any, scale: Any) -> Any:
    return found - np.log(_positive(scale))


def _density(name: str, method: str = "pdf") -> Callable[[Any], Any]:
    """Register a log-density, and the density itself."""

    def register(formula: Any) -> Any:
        @form("scipy.stats", f"{name}.log{method}")
        def logarithm(*args: Any, **kwargs: Any) -> Any:
            return scalar_if_0d(np.asarray(formula(*args, **kwargs)))

        @form("scipy.stats", f"{name}.{method}")
        def density(*args: Any, **kwargs: Any) -> Any:
            return np.exp(formula(*args, **kwargs))

        return formula

    return register


@_density("norm")
def norm(x: Any, loc: Any = 0, scale: Any = 1) -> Any:
    return _scaled(-0.5 * _standard(x, loc, scale) ** 2 - _LOG_ROOT_TAU, scale)


@form("scipy.stats", "norm.cdf")
def norm_cdf(x: Any, loc: Any = 0, scale: Any = 1) -> Any:
    return _f("ndtr", _standard(x, loc, scale))


@form("scipy.stats", "norm.sf")
def norm_sf(x: Any, loc: Any = 0, scale: Any = 1) -> Any:
    return _f("ndtr", -_standard(x, loc, scale))


@form("scipy.stats", "norm.logcdf")
def norm_logcdf(x: Any, loc: Any = 0, scale: Any = 1) -> Any:
    return _f("log_ndtr", _standard(x, loc, scale))


@form("scipy.stats", "norm.logsf")
def norm_logsf(x: Any, loc: Any = 0, scale: Any = 1) -> Any:
    return _f("log_ndtr", -_standard(x, loc, scale))


@_density("laplace")
def laplace(x: Any, loc: Any = 0, scale: Any = 1) -> Any:
    return _scaled(-abs(_standard(x, loc, scale)) - math.log(2), scale)


@_density("logistic")
def logistic(x: Any, loc: Any = 0, scale: Any = 1) -> Any:
    z = _standard(x, loc, scale)
    return _scaled(_f("log_expit", z) + _f("log_expit", -z), scale)


@_density("cauchy")
def cauchy(x: Any, loc: Any = 0, scale: Any = 1) -> Any:
    return _scaled(-2 * np.log(np.hypot(_standard(x, loc, scale), 1)) - math.log(math.pi), scale)


@_density("t")
def student(x: Any, df: Any, loc: Any = 0, scale: Any = 1) -> Any:
    z, df = _standard(x, loc, scale), _positive(df)
    n = np.where(df == np.inf, 1, df)
    found = -_f("betaln", 0.5 * n, 0.5) - 0.5 * np.log(n) - 0.5 * (n + 1) * np.log1p(z * z / n)
    return _scaled(np.where(df == np.inf, -0.5 * z * z - _LOG_ROOT_TAU, found), scale)


@_density("uniform")
def uniform(x: Any, loc: Any = 0, scale: Any = 1) -> Any:
    z = _standard(x, loc, scale)
    return _within(z, (z < 0) | (z > 1), 0.5, lambda z: _scaled(0 * z, scale))


@_density("expon")
def expon(x: Any, loc: Any = 0, scale: Any = 1) -> Any:
    z = _standard(x, loc, scale)
    return _within(z, z < 0, 1.0, lambda z: _scaled(-z, scale))


@_density("gamma")
def gamma(x: Any, a: Any, loc: Any = 0, scale: Any = 1) -> Any:
    z, a = _standard(x, loc, scale), _positive(a)
    return _within(
        z, z < 0, 1.0, lambda z: _scaled(_f("xlogy", a - 1, z) - z - _f("gammaln", a), scale)
    )


@_density("chi2")
def chi2(x: Any, df: Any, loc: Any = 0, scale: Any = 1) -> Any:
    return gamma(x, 0.5 * _double(df), loc, 2 * _double(scale))


@_density("lognorm")
def lognorm(x: Any, s: Any, loc: Any = 0, scale: Any = 1) -> Any:
    z = _standard(x, loc, scale)
    return _within(z, z <= 0, 1.0, lambda z: _scaled(norm(np.log(z), 0, s) - np.log(z), scale))


@_density("beta")
def beta(x: Any, a: Any, b: Any, loc: Any = 0, scale: Any = 1) -> Any:
    z, a, b = _standard(x, loc, scale), _positive(a), _positive(b)

    def formula(z: Any) -> Any:
        return _scaled(_f("xlogy", a - 1, z) + _f("xlog1py", b - 1, -z) - _f("betaln", a, b), scale)

    return _within(z, (z < 0) | (z > 1), 0.5, formula)


def _counts(k: Any, most: Any, formula: Any) -> Any:
    """`formula(k)` at the whole numbers up to `most`. No derivative passes through a count."""
    k = _double(k)
    return _within(np.floor(k), (k < 0) | (k > most) | (np.floor(k) < k), 0.0, formula)


@_density("poisson", "pmf")
def poisson(k: Any, mu: Any) -> Any:
    mu = _valid(_double(mu), _double(mu) >= 0)
    return _counts(k, np.inf, lambda k: _f("xlogy", k, mu) - _f("gammaln", k + 1) - mu)


@_density("binom", "pmf")
def binom(k: Any, n: Any, p: Any) -> Any:
    n, p = _double(n), _probability(p)
    n = _valid(np.floor(n), (n >= 0) & (np.floor(n) == n))

    def formula(k: Any) -> Any:
        ways = _f("gammaln", n + 1) - (_f("gammaln", k + 1) + _f("gammaln", n - k + 1))
        return ways + _f("xlogy", k, p) + _f("xlog1py", n - k, -p)

    return _counts(k, n, formula)


@_density("bernoulli", "pmf")
def bernoulli(k: Any, p: Any) -> Any:
    p = _probability(p)
    return _counts(k, 1, lambda k: _f("xlogy", k, p) + _f("xlog1py", 1 - k, -p))


@_density("multivariate_normal")
def multivariate_normal(x: Any, mean: Any = None, cov: Any = 1) -> Any:
    x, cov = _double(x), _double(cov)
    if x.ndim not in (1, 2) or cov.ndim > 2 or (mean is None and cov.ndim < 2):
        decline()
    mean = np.zeros(len(cov)) if mean is None else _double(mean)
    if mean.ndim != 1 or fixed(len(mean) < 2):
        decline()  # With one dimension, a vector stands for many points.
    cov = cov if cov.ndim == 2 else np.eye(len(mean)) * cov
    points = x if x.ndim == 2 else x[None]
    same_shape((points.shape[1], *cov.shape), (len(mean),) * 3)
    found = routine("multivariate_normal", [(np.float64, points.shape[:1])], points, mean, cov)
    return found[0] if fixed(len(points) == 1) else found


def _pulls(x: Any, mean: Any, cov: Any) -> Any:
    """The slope of each point's log-density in the mean."""
    return np.linalg.solve(symmetric(cov), (x - mean).T).T


def _covariance(d: Any, y: Any, x: Any, mean: Any, cov: Any) -> Any:
    pulls, d = _pulls(x, mean, cov), symmetric(d)
    return 0.5 * (((pulls @ d) * pulls).sum(1) - (np.linalg.inv(symmetric(cov)) * d).sum())


TANGENTS["multivariate_normal"] = (
    lambda d, y, x, mean, cov: -(_pulls(x, mean, cov) * d).sum(1),
    lambda d, y, x, mean, cov: _pulls(x, mean, cov) @ d,
    _covariance,
)
