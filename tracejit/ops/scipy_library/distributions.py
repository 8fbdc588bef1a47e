"""The methods of the distributions of `scipy.stats`, given the formulas in `families.py`.

SciPy picks out the elements that lie in the support and have valid parameters, and applies its
formula to those alone. Here the formula gets every element, with NaN in place of the others. NaN
raises no floating-point flag, and is also SciPy's result where a parameter is not valid.

Each method takes the formula, the family's test of its shapes, the ends of the support, and then
the call's own arguments.
"""

from __future__ import annotations

from typing import Any

from tracejit.ir.originals import np
from tracejit.ops.intrinsics import decline
from tracejit.ops.scipy_library.steps import array_or_scalar, choose


def _double(value: Any) -> Any:
    """An operand with which SciPy's formulas would compute in float64."""
    value = array_or_scalar(value)
    if value.dtype != np.float64 and (value.dtype.kind != "i" or value.itemsize < 4):
        decline()
    return value.astype(np.float64, copy=False)


def _real(value: Any) -> Any:
    value = array_or_scalar(value)
    if value.dtype.kind not in "biuf":
        decline()
    return value


def _checked(test: Any, shapes: Any) -> Any:
    """Whether the shape parameters are valid, and the parameters with NaN where they are not."""
    shapes = [_double(shape) for shape in shapes]
    is_valid = test(*shapes)
    return is_valid, [choose(is_valid, shape, np.nan) for shape in shapes]


def _probability(k: Any, found: Any) -> Any:
    """Some functions of counts, such as `pdtr(nan, 0)`, do not pass NaN on by themselves."""
    return choose(np.isnan(k), np.nan, np.clip(found, 0.0, 1.0))


def _finished(result: Any) -> Any:
    return np.ascontiguousarray(result) if result.ndim else result


def _standardised(test: Any, x: Any, loc: Any, scale: Any, shapes: Any) -> Any:
    """The argument of the formula, the scale and the shapes."""
    scale = _real(scale)
    if scale.dtype != np.float32:
        _double(scale)
    z = np.divide(np.subtract(_real(x), _real(loc)), scale).astype(np.float64, copy=False)
    is_valid, shapes = _checked(test, shapes)
    return choose(is_valid & (scale > 0), z, np.nan), choose(scale > 0, scale, np.nan), shapes


def _is_outside(z: Any, support: Any) -> Any:
    low, high, is_open = support
    if is_open:
        return (z <= low) | (z >= high)
    if high == np.inf:
        return low > -np.inf and z < low
    return (z < low) | (z > high)


def pdf(formula: Any, test: Any, support: Any, x: Any, loc: Any, scale: Any, *shapes: Any) -> Any:
    z, scale, shapes = _standardised(test, x, loc, scale, shapes)
    is_outside = _is_outside(z, support)
    found = formula(choose(is_outside, np.nan, z), *shapes) / scale
    return _finished(choose(is_outside, 0.0, found))


def logpdf(
    formula: Any, test: Any, support: Any, x: Any, loc: Any, scale: Any, *shapes: Any
) -> Any:
    z, scale, shapes = _standardised(test, x, loc, scale, shapes)
    is_outside = _is_outside(z, support)
    found = formula(choose(is_outside, np.nan, z), *shapes) - np.log(scale)
    return _finished(choose(is_outside, -np.inf, found))


def _cumulative(below: float, above: float) -> Any:
    """A method such as `cdf`, which has these values on either side of the support."""

    def method(
        formula: Any, test: Any, support: Any, x: Any, loc: Any, scale: Any, *shapes: Any
    ) -> Any:
        z, _, shapes = _standardised(test, x, loc, scale, shapes)
        is_below, is_above = z <= support[0], z >= support[1]
        found = formula(choose(is_below | is_above, np.nan, z), *shapes)
        return _finished(choose(is_below, below, choose(is_above, above, found)))

    return method


def _quantile(first: int) -> Any:
    """`ppf` or `isf`. At a probability of zero it gives `support[first]`."""

    def method(
        formula: Any, test: Any, support: Any, q: Any, loc: Any, scale: Any, *shapes: Any
    ) -> Any:
        q, loc, scale = _double(q), _double(loc), _double(scale)
        is_valid, shapes = _checked(test, shapes)
        z = formula(choose((q > 0) & (q < 1), q, np.nan), *shapes)
        z = choose(q == 0, support[first], choose(q == 1, support[1 - first], z))
        return _finished(z * choose(is_valid & (scale > 0), scale, np.nan) + loc)

    return method


def _counts(test: Any, support: Any, k: Any, loc: Any, shapes: Any) -> Any:
    """The argument of a discrete formula, the greatest count, and the shapes."""
    is_valid, shapes = _checked(test, shapes)
    k = choose(is_valid, _double(np.subtract(_real(k), _real(loc))), np.nan)
    return k, shapes[0] if support[1] is None else support[1], shapes


def _mass(is_log: bool) -> Any:
    def method(formula: Any, test: Any, support: Any, k: Any, loc: Any, *shapes: Any) -> Any:
        k, most, shapes = _counts(test, support, k, loc, shapes)
        is_outside = (k < support[0]) | (k > most) | (np.floor(k) < k)
        found = formula(choose(is_outside, np.nan, k), *shapes)
        if is_log:
            return _finished(choose(is_outside, -np.inf, found))
        return _finished(choose(is_outside, 0.0, _probability(k, found)))

    return method


def _cumulative_mass(below: float) -> Any:
    def method(formula: Any, test: Any, support: Any, k: Any, loc: Any, *shapes: Any) -> Any:
        k, most, shapes = _counts(test, support, k, loc, shapes)
        is_below, is_above = k < support[0], k >= most
        found = _probability(k, formula(np.floor(choose(is_below | is_above, np.nan, k)), *shapes))
        return _finished(choose(is_below, below, choose(is_above, 1 - below, found)))

    return method


def is_proper_scale(scale: Any) -> Any:
    return np.all(np.greater(scale, 0))


CONTINUOUS = {
    "pdf": pdf,
    "logpdf": logpdf,
    "cdf": _cumulative(0.0, 1.0),
    "sf": _cumulative(1.0, 0.0),
    "logcdf": _cumulative(-np.inf, 0.0),
    "logsf": _cumulative(0.0, -np.inf),
    "ppf": _quantile(0),
    "isf": _quantile(1),
}
DISCRETE = {
    "pmf": _mass(is_log=False),
    "logpmf": _mass(is_log=True),
    "cdf": _cumulative_mass(0.0),
    "sf": _cumulative_mass(1.0),
}
