"""The standard form of each distribution of `scipy.stats` that is compiled.

A formula is given a point of the support and the shape parameters, all in float64. It must give
NaN for NaN, and may raise a floating-point flag only where SciPy warns. A method with no formula
here runs in SciPy.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from tracejit.ir.originals import math, np
from tracejit.ops.scipy_library.steps import choose, special

_ROOT_TAU = math.sqrt(2 * math.pi)
_LOG_ROOT_TAU, _LOG_PI, _LOG_2 = math.log(_ROOT_TAU), math.log(math.pi), math.log(2)
#: The square of anything larger overflows.
_ROOT_OF_LARGEST = math.sqrt(np.finfo(float).max)
#: Boost's functions raise on overflow, which takes operands far smaller or larger than these.
_TINY, _HUGE = 1e-100, 1e9


class Family(NamedTuple):
    shapes: tuple[str, ...]
    #: The two ends, and whether the density is taken to be zero at the ends themselves. An upper
    #: end of None stands for the first shape parameter.
    support: tuple[float, float | None, bool]
    #: Tells whether the shape parameters are valid.
    test: Callable[..., Any]
    formulas: dict[str, Callable[..., Any]]

    @property
    def is_discrete(self) -> bool:
        return "pmf" in self.formulas


FAMILIES: dict[str, Family] = {}
_LINE, _HALF_LINE = (-math.inf, math.inf, False), (0.0, math.inf, False)
_POSITIVE, _UNIT = (0.0, math.inf, True), (0.0, 1.0, False)


def _are_positive(*shapes: Any) -> Any:
    is_valid = np.True_
    for shape in shapes:
        is_valid = is_valid & (shape > 0)
    return is_valid


def _family(
    name: str, shapes: str, support: Any, test: Any = _are_positive, **formulas: Any
) -> None:
    """Register a family. With no formula of its own, a density comes from its logarithm."""
    for density in ("pdf", "pmf"):
        if density not in formulas and f"log{density}" in formulas:
            formulas[density] = _exponential_of(formulas[f"log{density}"])
    FAMILIES[name] = Family(tuple(shapes.split()), support, test, formulas)


def _exponential_of(formula: Any) -> Any:
    return lambda *operands: np.exp(formula(*operands))


def _quiet_log(p: Any) -> Any:
    return choose(p == 0, -np.inf, np.log(choose(p == 0, 1.0, p)))


def _boost(name: str, *operands: Any) -> Any:
    """Call one of SciPy's wrappers of Boost, or exit if it might raise.

    The call gets no such operand either way, as a pass may move it ahead of the check.
    """
    tame = []
    for operand in operands:
        is_extreme = ((operand > 0) & (operand < _TINY)) | (operand > _HUGE)
        assert not np.any(is_extreme)
        tame.append(choose(is_extreme, np.nan, operand))
    return special(name, *tame)


# Continuous distributions


def _normal_logpdf(x: Any) -> Any:
    return -(x * x) / 2.0 - _LOG_ROOT_TAU


def _normal_pdf(x: Any) -> Any:
    return np.exp(-(x * x) / 2.0) / _ROOT_TAU


_family(
    "norm", "", _LINE,
    pdf=_normal_pdf,
    logpdf=_normal_logpdf,
    cdf=lambda x: special("ndtr", x),
    sf=lambda x: special("ndtr", -x),
    logcdf=lambda x: special("log_ndtr", x),
    logsf=lambda x: special("log_ndtr", -x),
    ppf=lambda q: special("ndtri", q),
    isf=lambda q: -special("ndtri", q),
)  # fmt: skip
_family(
    "halfnorm", "", _HALF_LINE,
    pdf=lambda x: math.sqrt(2.0 / math.pi) * np.exp(-x * x / 2.0),
    logpdf=lambda x: 0.5 * math.log(2.0 / math.pi) - x * x / 2.0,
    cdf=lambda x: special("erf", x / math.sqrt(2)),
    sf=lambda x: 2 * special("ndtr", -x),
    ppf=lambda q: special("ndtri", (1 + q) / 2.0),
)  # fmt: skip
_family(
    "lognorm", "s", _POSITIVE,
    logpdf=lambda x, s: -np.square(np.log(x)) / (2 * (s * s)) - np.log(s * x * _ROOT_TAU),
    cdf=lambda x, s: special("ndtr", np.log(x) / s),
    sf=lambda x, s: special("ndtr", -(np.log(x) / s)),
    logcdf=lambda x, s: special("log_ndtr", np.log(x) / s),
    logsf=lambda x, s: special("log_ndtr", -(np.log(x) / s)),
    ppf=lambda q, s: np.exp(s * special("ndtri", q)),
)  # fmt: skip
_family(
    "uniform", "", _UNIT,
    pdf=lambda x: 0.0 * x + 1.0,
    logpdf=lambda x: 0.0 * x + 0.0,
    cdf=lambda x: x,
    sf=lambda x: 1.0 - x,
    ppf=lambda q: q,
)  # fmt: skip
_family(
    "expon", "", _HALF_LINE,
    logpdf=lambda x: -x,
    cdf=lambda x: -special("expm1", -x),
    sf=lambda x: np.exp(-x),
    logsf=lambda x: -x,
    ppf=lambda q: -special("log1p", -q),
    isf=lambda q: -np.log(q),
)  # fmt: skip
_family(
    "gamma", "a", _HALF_LINE,
    logpdf=lambda x, a: special("xlogy", a - 1.0, x) - x - special("gammaln", a),
    cdf=lambda x, a: special("gammainc", a, x),
    sf=lambda x, a: special("gammaincc", a, x),
    ppf=lambda q, a: special("gammaincinv", a, q),
    isf=lambda q, a: special("gammainccinv", a, q),
)  # fmt: skip
_family(
    "invgamma", "a", _POSITIVE,
    logpdf=lambda x, a: -(a + 1) * np.log(x) - special("gammaln", a) - 1.0 / x,
    cdf=lambda x, a: special("gammaincc", a, 1.0 / x),
    sf=lambda x, a: special("gammainc", a, 1.0 / x),
    ppf=lambda q, a: 1.0 / special("gammainccinv", a, q),
)  # fmt: skip


def _chi2_logpdf(x: Any, df: Any) -> Any:
    found = special("xlogy", df / 2.0 - 1, x) - x / 2.0 - special("gammaln", df / 2.0)
    return found - _LOG_2 * df / 2.0


_family(
    "chi2", "df", _HALF_LINE,
    logpdf=_chi2_logpdf,
    cdf=lambda x, df: special("chdtr", df, x),
    sf=lambda x, df: special("chdtrc", df, x),
    ppf=lambda q, df: 2 * special("gammaincinv", df / 2, q),
    isf=lambda q, df: special("chdtri", df, q),
)  # fmt: skip


def _beta_logpdf(x: Any, a: Any, b: Any) -> Any:
    return special("xlog1py", b - 1.0, -x) + special("xlogy", a - 1.0, x) - special("betaln", a, b)


_family(
    "beta", "a b", _UNIT,
    pdf=lambda x, a, b: _boost("_beta_pdf", x, a, b),
    logpdf=_beta_logpdf,
    cdf=lambda x, a, b: special("betainc", a, b, x),
    sf=lambda x, a, b: special("betaincc", a, b, x),
)  # fmt: skip


def _student_logpdf(x: Any, df: Any) -> Any:
    assert not np.any(df == np.inf)
    constant = np.log(special("poch", 0.5 * df, 0.5)) - 0.5 * (np.log(df) + _LOG_PI)
    return constant - (df + 1) / 2 * np.log1p(x * x / df)


_family(
    "t", "df", _LINE,
    logpdf=_student_logpdf,
    cdf=lambda x, df: special("stdtr", df, x),
    sf=lambda x, df: special("stdtr", df, -x),
    ppf=lambda q, df: special("stdtrit", df, q),
    isf=lambda q, df: -special("stdtrit", df, q),
)  # fmt: skip


def _fisher_logpdf(x: Any, n: Any, m: Any) -> Any:
    top = m / 2 * np.log(m) + n / 2 * np.log(n) + special("xlogy", n / 2 - 1, x)
    return top - ((n + m) / 2 * np.log(m + n * x) + special("betaln", n / 2, m / 2))


_family(
    "f", "dfn dfd", _HALF_LINE,
    logpdf=_fisher_logpdf,
    cdf=lambda x, n, m: special("fdtr", n, m, x),
    sf=lambda x, n, m: special("fdtrc", n, m, x),
)  # fmt: skip


def _cauchy_pdf(x: Any) -> Any:
    x = choose(abs(x) > _ROOT_OF_LARGEST, np.inf, x)
    return 1.0 / math.pi / (1.0 + x * x)


def _cauchy_logpdf(x: Any) -> Any:
    far = choose(abs(x) < 1, 1.0, abs(x))
    near = choose(abs(x) < 1, abs(x), 1 / far)
    return -_LOG_PI - (2 * np.log(far) + np.log1p(near * near))


_family(
    "cauchy", "", _LINE,
    pdf=_cauchy_pdf,
    logpdf=_cauchy_logpdf,
    cdf=lambda x: np.arctan2(1.0, -x) / math.pi,
    sf=lambda x: np.arctan2(1.0, x) / math.pi,
)  # fmt: skip


def _laplace_pdf(x: Any) -> Any:
    return 0.5 * np.exp(-abs(x))


def _laplace_cdf(x: Any) -> Any:
    tail = 0.5 * np.exp(choose(x > 0, -x, x))  # With `abs`, the slope at zero would be lost.
    return choose(x > 0, 1.0 - tail, tail)


_family(
    "laplace", "", _LINE,
    pdf=_laplace_pdf,
    logpdf=lambda x: _quiet_log(_laplace_pdf(x)),
    cdf=_laplace_cdf,
    sf=lambda x: _laplace_cdf(-x),
    ppf=lambda q: choose(q > 0.5, -np.log(2 * (1 - q)), np.log(2 * q)),
)  # fmt: skip
_family(
    "logistic", "", _LINE,
    logpdf=lambda x: -abs(x) - 2.0 * special("log1p", np.exp(-abs(x))),
    cdf=lambda x: special("expit", x),
    sf=lambda x: special("expit", -x),
    logcdf=lambda x: special("log_expit", x),
    logsf=lambda x: special("log_expit", -x),
    ppf=lambda q: special("logit", q),
)  # fmt: skip
_family(
    "gumbel_r", "", _LINE,
    logpdf=lambda x: -x - np.exp(-x),
    cdf=lambda x: np.exp(-np.exp(-x)),
    sf=lambda x: -special("expm1", -np.exp(-x)),
    logcdf=lambda x: -np.exp(-x),
    ppf=lambda q: -np.log(-np.log(q)),
)  # fmt: skip
_family(
    "weibull_min", "c", _HALF_LINE,
    pdf=lambda x, c: c * np.power(x, c - 1) * np.exp(-np.power(x, c)),
    logpdf=lambda x, c: np.log(c) + special("xlogy", c - 1, x) - np.power(x, c),
    cdf=lambda x, c: -special("expm1", -np.power(x, c)),
    sf=lambda x, c: np.exp(-np.power(x, c)),
    logsf=lambda x, c: -np.power(x, c),
    ppf=lambda q, c: np.power(-special("log1p", -q), 1.0 / c),
)  # fmt: skip
_family(
    "rayleigh", "", _POSITIVE,
    logpdf=lambda r: np.log(r) - 0.5 * r * r,
    cdf=lambda r: -special("expm1", -0.5 * (r * r)),
    sf=lambda r: np.exp(-0.5 * r * r),
    ppf=lambda q: np.sqrt(-2 * special("log1p", -q)),
)  # fmt: skip
_family(
    "pareto", "b", (1.0, math.inf, False),
    pdf=lambda x, b: b * np.power(x, -b - 1),
    logpdf=lambda x, b: _quiet_log(b * np.power(x, -b - 1)),
    cdf=lambda x, b: 1 - np.power(x, -b),
    sf=lambda x, b: np.power(x, -b),
    ppf=lambda q, b: np.power(1 - q, -1.0 / b),
)  # fmt: skip


# Discrete distributions. `cdf` and `sf` are given whole numbers.


def _is_probability(p: Any) -> Any:
    return (p >= 0) & (p <= 1)


def _binomial_logpmf(k: Any, n: Any, p: Any) -> Any:
    ways = special("gammaln", n + 1) - (special("gammaln", k + 1) + special("gammaln", n - k + 1))
    return ways + special("xlogy", k, p) + special("xlog1py", n - k, -p)


def _negative_binomial_logpmf(k: Any, n: Any, p: Any) -> Any:
    ways = special("gammaln", n + k) - special("gammaln", k + 1) - special("gammaln", n)
    return ways + n * np.log(p) + special("xlog1py", k, -p)


_family(
    "poisson", "mu", _HALF_LINE, lambda mu: mu >= 0,
    logpmf=lambda k, mu: special("xlogy", k, mu) - special("gammaln", k + 1) - mu,
    cdf=lambda k, mu: special("pdtr", k, mu),
    sf=lambda k, mu: special("pdtrc", k, mu),
)  # fmt: skip
_family(
    "binom", "n p", (0.0, None, False),
    lambda n, p: (n >= 0) & (np.floor(n) == n) & _is_probability(p),
    pmf=lambda k, n, p: _boost("_binom_pmf", k, n, p),
    logpmf=_binomial_logpmf,
    cdf=lambda k, n, p: _boost("_binom_cdf", k, n, p),
    sf=lambda k, n, p: _boost("_binom_sf", k, n, p),
)  # fmt: skip
_family(
    "bernoulli", "p", _UNIT, _is_probability,
    pmf=lambda k, p: _boost("_binom_pmf", k, 1.0, p),
    logpmf=lambda k, p: 0.0 + special("xlogy", k, p) + special("xlog1py", 1 - k, -p),
    cdf=lambda k, p: _boost("_binom_cdf", k, 1.0, p),
)  # fmt: skip
_family(
    "nbinom", "n p", _HALF_LINE, lambda n, p: (n > 0) & (p > 0) & (p <= 1),
    pmf=lambda k, n, p: _boost("_nbinom_pmf", k, n, p),
    logpmf=_negative_binomial_logpmf,
    cdf=lambda k, n, p: _boost("_nbinom_cdf", k, n, p),
    sf=lambda k, n, p: _boost("_nbinom_sf", k, n, p),
)  # fmt: skip
_family(
    "geom", "p", (1.0, math.inf, False), lambda p: (p > 0) & (p <= 1),
    pmf=lambda k, p: np.power(1 - p, k - 1) * p,
    logpmf=lambda k, p: special("xlog1py", k - 1, -p) + np.log(p),
    cdf=lambda k, p: -np.expm1(np.log1p(-p) * k),
    sf=lambda k, p: np.exp(k * np.log1p(-p)),
)  # fmt: skip
