"""`scipy.special`: rules for its ufuncs, by name, and forms of its other functions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tracejit.ir.ops import Fn
from tracejit.ir.originals import math, np
from tracejit.ops.derivatives.steps import form, inexact, routine, special_ufunc, unknown
from tracejit.ops.elementwise import call_ufunc
from tracejit.ops.intrinsics import as_int, decline, fixed, numeric, stretched
from tracejit.ops.table import TANGENTS

_ERF_SLOPE, _ROOT_TAU = 2 / math.sqrt(math.pi), math.sqrt(2 * math.pi)


def _f(name: str, *operands: Any) -> Any:
    """Call a ufunc in a rule, where SciPy's error state has been guarded already."""
    return call_ufunc(special_ufunc(name), *operands)


def _zeta(s: Any, x: Any) -> Any:
    return routine("zeta", [(x.dtype, x.shape)], s, x)


def _ratio(a: Any, b: Any) -> Any:
    """`a / b`, but zero where `a` is."""
    return a / np.where((a == 0) & (b == 0), 1, b)


def _log(x: Any) -> Any:
    """`np.log`, with no floating-point error."""
    return _f("xlogy", 1, x)


def _digamma(x: Any) -> Any:
    """For `math`, where SciPy may be absent: by reflection, ten steps up, and a series."""
    x, is_negative = np.float64(1) * x, x < 0
    z, found = np.where(is_negative, 1 - x, x), 0.0
    for step in (0, 1, 2, 3, 4, 5, 6, 7, 8, 9):
        found = found - 1 / (z + step)
    z, series = z + 10, 0.0
    for term in (1 / 12, -691 / 32760, 1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12):
        series = (series + term) / z / z
    turn = np.where(is_negative, x - np.rint(x), 0.5)
    reflection = np.where(is_negative, math.pi / np.tan(math.pi * turn), 0)
    return found + np.log(z) - 0.5 / z - series - reflection


def _beta(a: Any, b: Any) -> Any:
    return _f("psi", a) - _f("psi", a + b)


def _gamma_density(a: Any, x: Any) -> Any:
    return np.exp(_f("xlogy", a - 1, x) - x - _f("gammaln", a))


def _beta_density(a: Any, b: Any, x: Any) -> Any:
    return np.exp(_f("xlogy", a - 1, x) + _f("xlog1py", b - 1, -x) - _f("betaln", a, b))


def _erfcx(d: Any, y: Any, x: Any) -> Any:
    """Far out the two terms cancel, and a series takes over."""
    x, is_far = np.float64(1) * x, x > 100
    t = 0.5 / np.square(np.where(is_far, x, 100))
    series = -_ERF_SLOPE * t * (1 - 3 * t * (1 - 5 * t * (1 - 7 * t)))
    return d * np.where(is_far, series, 2 * x * _f("erfcx", x) - _ERF_SLOPE)


def _log_ndtr(d: Any, y: Any, x: Any) -> Any:
    low, high = np.where(x < 0, x, 0), np.where(x < 0, 0, x)
    tail = 2 / _f("erfcx", low * -math.sqrt(0.5))
    return d * (np.where(x < 0, tail, np.exp(-0.5 * high * high) / _f("ndtr", high)) / _ROOT_TAU)


def _neighbours(name: str, v: Any, x: Any, sign: int) -> Any:
    """The recurrence for a Bessel function's slope, which has no division by `x`."""
    return 0.5 * (_f(name, v - 1, x) + sign * _f(name, v + 1, x))


def _scaled_i(v: Any, y: Any, x: Any) -> Any:
    return _neighbours("ive", v, x, 1) - np.sign(x) * y


_Rules = tuple[Callable[..., Any], ...]
RULES: dict[str, _Rules] = {
    "expit": (lambda d, y, x: d * (y * _f("expit", -x)),),
    "log_expit": (lambda d, y, x: d * _f("expit", -x),),
    "logit": (lambda d, y, x: d / np.where((x < 0) | (x > 1), np.nan, x * (1 - x)),),
    "erf": (lambda d, y, x: d * (_ERF_SLOPE * np.exp(-x * x)),),
    "erfc": (lambda d, y, x: d * (-_ERF_SLOPE * np.exp(-x * x)),),
    "erfcx": (_erfcx,),
    "erfinv": (lambda d, y, x: d * (np.exp(y * y) / _ERF_SLOPE),),
    "erfcinv": (lambda d, y, x: d * (np.exp(y * y) / -_ERF_SLOPE),),
    "ndtr": (lambda d, y, x: d * (np.exp(-0.5 * x * x) / _ROOT_TAU),),
    "log_ndtr": (_log_ndtr,),
    "ndtri": (lambda d, y, x: d * (_ROOT_TAU * np.exp(0.5 * y * y)),),
    "gamma": (lambda d, y, x: d * (y * _f("psi", x)),),
    "gammaln": (lambda d, y, x: d * _f("psi", x),),
    "loggamma": (lambda d, y, x: d * np.where(x < 0, np.nan, _f("psi", x)),),
    "psi": (lambda d, y, x: d * _zeta(2, x),),
    "betaln": (lambda d, y, a, b: d * _beta(a, b), lambda d, y, a, b: d * _beta(b, a)),
    "beta": (lambda d, y, a, b: d * (y * _beta(a, b)), lambda d, y, a, b: d * (y * _beta(b, a))),
    "gammainc": (unknown, lambda d, y, a, x: d * _gamma_density(a, x)),
    "gammaincc": (unknown, lambda d, y, a, x: d * -_gamma_density(a, x)),
    "betainc": (unknown, unknown, lambda d, y, a, b, x: d * _beta_density(a, b, x)),
    "xlogy": (lambda d, y, a, b: d * _log(b), lambda d, y, a, b: d * _ratio(a, b)),
    "xlog1py": (
        lambda d, y, a, b: d * _f("xlog1py", 1, b),
        lambda d, y, a, b: d * _ratio(a, 1 + b),
    ),
    "entr": (lambda d, y, x: d * (-1 - _log(x)),),
    "rel_entr": (lambda d, y, a, b: d * (1 + _log(a / b)), lambda d, y, a, b: d * -_ratio(a, b)),
    "kl_div": (lambda d, y, a, b: d * _log(a / b), lambda d, y, a, b: d * (1 - _ratio(a, b))),
    "huber": (
        lambda d, y, delta, r: d * np.where(abs(r) > delta, abs(r) - delta, 0),
        lambda d, y, delta, r: d * np.clip(r, -delta, delta),
    ),
    "exp1": (lambda d, y, x: d * (-np.exp(-x) / x),),
    "expi": (lambda d, y, x: d * (np.exp(x) / x),),
    "cbrt": (lambda d, y, x: d / (3 * y * y),),
    "expm1": (lambda d, y, x: d * np.exp(x),),
    "log1p": (lambda d, y, x: d / (1 + x),),
    "j0": (lambda d, y, x: d * -_f("j1", x),),
    "j1": (lambda d, y, x: d * _neighbours("jv", 1, x, -1),),
    "y0": (lambda d, y, x: d * -_f("y1", x),),
    "y1": (lambda d, y, x: d * _neighbours("yv", 1, x, -1),),
    "i0": (lambda d, y, x: d * _f("i1", x),),
    "i1": (lambda d, y, x: d * _neighbours("iv", 1, x, 1),),
    "k0": (lambda d, y, x: d * -_f("k1", x),),
    "k1": (lambda d, y, x: d * -_neighbours("kv", 1, x, 1),),
    "i0e": (lambda d, y, x: d * (_f("i1e", x) - np.sign(x) * y),),
    "i1e": (lambda d, y, x: d * _scaled_i(1, y, x),),
    "k0e": (lambda d, y, x: d * (y - _f("k1e", x)),),
    "k1e": (lambda d, y, x: d * (y - _neighbours("kve", 1, x, 1)),),
    "jv": (unknown, lambda d, y, v, x: d * _neighbours("jv", v, x, -1)),
    "yv": (unknown, lambda d, y, v, x: d * _neighbours("yv", v, x, -1)),
    "yn": (unknown, lambda d, y, v, x: d * _neighbours("yv", v, x, -1)),
    "iv": (unknown, lambda d, y, v, x: d * _neighbours("iv", v, x, 1)),
    "kv": (unknown, lambda d, y, v, x: d * -_neighbours("kv", v, x, 1)),
    "kn": (unknown, lambda d, y, v, x: d * -_neighbours("kv", v, x, 1)),
    "ive": (unknown, lambda d, y, v, x: d * _scaled_i(v, y, x)),
    "kve": (unknown, lambda d, y, v, x: d * (y - _neighbours("kve", v, x, 1))),
}
TANGENTS["zeta"] = (unknown, lambda d, y, s, x: d * (-s * _zeta(s + 1, x)))
TANGENTS[Fn.LIBM_ERF], TANGENTS[Fn.LIBM_ERFC] = RULES["erf"], RULES["erfc"]
TANGENTS[Fn.LGAMMA] = (lambda d, y, x: d * _digamma(x),)
TANGENTS[Fn.GAMMA] = (lambda d, y, x: d * (y * _digamma(x)),)
TANGENTS[Fn.LIBM_LOG] = (lambda d, y, x: d / np.float64(x),)
TANGENTS[Fn.LIBM_REMAINDER] = (
    lambda d, y, a, b: d * 1.0,
    lambda d, y, a, b: d * -np.rint(np.divide(a - y, b)),
)
TANGENTS[Fn.LIBM_FMA] = (
    lambda d, y, a, b, c: d * b,
    lambda d, y, a, b, c: d * a,
    lambda d, y, a, b, c: d * 1.0,
)
TANGENTS[np.ldexp] = (lambda d, y, x, n: d * np.ldexp(np.ones_like(y)[()], n), None)


@form("scipy.special", "polygamma")
def polygamma(n: Any, x: Any) -> Any:
    n, x = fixed(as_int(n)), inexact(x, "d")
    if n < 0:
        decline()
    if n == 0:
        return special_ufunc("psi")(x)
    return (-1.0) ** (n + 1) * math.factorial(n) * _zeta(n + 1, x)


def _shift(a: Any, axis: Any) -> Any:
    """About the largest element, as a step function, so that no derivative passes through it."""
    top = a.max(axis, keepdims=True)
    return np.where(np.isfinite(top), np.floor(top), 0)


def _log_of_sum(total: Any) -> Any:
    """`np.log`, which here does not warn of zero."""
    is_odd = ~(total > 0)
    odd = np.where(total == 0, -np.inf, np.nan).astype(total.dtype)
    return np.where(is_odd, odd * (1 + total), np.log(np.where(is_odd, 1, total)))


def _scores(a: Any) -> Any:
    a = inexact(a)
    if a.ndim == 0:
        decline()
    return a


@form("scipy.special", "logsumexp")
def logsumexp(a: Any, axis: Any = None, b: Any = None, keepdims: Any = False) -> Any:
    a = _scores(a)
    if b is None:
        shift = _shift(a, axis)
        terms = np.exp(a - shift)
    else:
        a, b = stretched(a, numeric(b))
        if b.dtype != a.dtype:
            decline()
        shift = _shift(np.where(b == 0, -np.inf, a), axis)
        # A term with no weight may be far larger than the others, and must not overflow.
        limit = np.log(np.finfo(a.dtype).max) - 1
        terms = b * np.exp(np.where((b == 0) & ~(a - shift < limit), limit, a - shift))
    found = _log_of_sum(terms.sum(axis, keepdims=True)) + shift
    return found if fixed(keepdims) else found.sum(axis)


@form("scipy.special", "softmax")
def softmax(x: Any, axis: Any = None) -> Any:
    x = _scores(x)
    terms = np.exp(x - _shift(x, axis))
    return terms / terms.sum(axis, keepdims=True)


@form("scipy.special", "log_softmax")
def log_softmax(x: Any, axis: Any = None) -> Any:
    x = _scores(x)
    shifted = x - _shift(x, axis)
    return shifted - _log_of_sum(np.exp(shifted).sum(axis, keepdims=True))
