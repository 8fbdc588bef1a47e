"""The ufuncs on dates and durations.

NaT is the lowest int64. So negating leaves it as it is, and it wins `minimum` unaided. Subtracting
one wraps it to the top and keeps the order of all else, which is how NumPy sorts.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from tracejit.ir.ops import Fn
from tracejit.ir.originals import np
from tracejit.ir.values import (
    BOOL,
    INT_MAX,
    DType,
    Operand,
    Scalar,
    is_array,
    is_dynamic,
    number_in,
    type_of,
)
from tracejit.ops.dates import units
from tracejit.ops.dates.ticks import NAT, OVERFLOW_RAISES, TICKS, Term, Times, ask, stand_in
from tracejit.ops.dates.units import OVERFLOW
from tracejit.ops.recorder import Recorder
from tracejit.reasons import Reason, Unsupported

_BY_ZERO = "a duration is divided by zero"


def _sum(fn: np.ufunc, a: Term, b: Term) -> Term:
    missing, result = a.is_nat() | b.is_nat(), a.apply(fn, b)
    if OVERFLOW_RAISES:
        signs = (a ^ result) & ((b ^ result) if fn is np.add else (a ^ b))
        (missing | (signs >= 0) & ~result.is_nat()).require(OVERFLOW)
    return result.unless(missing, NAT)


def _as_float(ticks: Term, missing: Term) -> Term:
    return ticks.astype(float).unless(missing, np.nan)


def _times_integer(a: Term, n: Term) -> Term:
    missing = a.is_nat()
    if OVERFLOW_RAISES and not is_dynamic(n.operand):
        limit = INT_MAX // max(abs(int(number_in(n.operand))), 1)
        (abs(a) <= limit).require(OVERFLOW)  # NaT's magnitude is negative.
    elif OVERFLOW_RAISES:
        (missing | (abs(a.astype(float) * n.astype(float)) < 0.999 * INT_MAX)).require(OVERFLOW)
    return (a * n).unless(missing, NAT)


def _by_float(fn: np.ufunc, a: Term, x: Term) -> Term:
    return units.truncated(_as_float(a, a.is_nat()).apply(fn, x))


def _over_integer(a: Term, n: Term) -> Term:
    """Both `/` and `//` round towards zero."""
    n.apply(np.not_equal, 0).require(_BY_ZERO)
    missing = a.is_nat()
    a = a.unless(missing, 0)
    return ((a - a.apply(np.fmod, n)) // n).unless(missing, NAT)


def _ratio(a: Term, b: Term) -> Term:
    return _as_float(a, a.is_nat() | b.is_nat()) / b.astype(float)


def _quotient(a: Term, b: Term) -> Term:
    b.apply(np.not_equal, 0).require(_BY_ZERO)
    (~(a.is_nat() | b.is_nat())).require("`//` is given NaT")
    return a // b


def _remainder(a: Term, b: Term) -> Term:
    b.apply(np.not_equal, 0).require(_BY_ZERO)
    return (a % b).unless(a.is_nat() | b.is_nat(), NAT)


def _ordered(fn: np.ufunc, lower: Term, higher: Term) -> Term:
    """If only `higher` is NaT, the integers compare false as they are."""
    return lower.apply(fn, higher) & ~lower.is_nat()


def _equal(a: Term, b: Term) -> Term:
    return a.apply(np.equal, b) & ~(a if is_array(b.operand) else b).is_nat()


def _with_nat_highest(fn: np.ufunc, a: Term, b: Term) -> Term:
    return (a - 1).apply(fn, b - 1) + 1


def _plain(fn: np.ufunc) -> Callable[..., Term]:
    return lambda a, *others: a.apply(fn, *others)


_partial = functools.partial
#: By the ufunc, then by its loop's operands: "t" for dates or durations, or a number's kind.
UFUNCS: dict[np.ufunc, dict[str, Callable[..., Term]]] = {
    np.add: {"tt": _partial(_sum, np.add)},
    np.subtract: {"tt": _partial(_sum, np.subtract)},
    np.multiply: {
        "ti": _times_integer,
        "it": lambda n, a: _times_integer(a, n),
        "tf": _partial(_by_float, np.multiply),
        "ft": lambda x, a: _by_float(np.multiply, a, x),
    },
    np.divide: {"ti": _over_integer, "tf": _partial(_by_float, np.divide), "tt": _ratio},
    np.floor_divide: {"ti": _over_integer, "tf": _partial(_by_float, np.divide), "tt": _quotient},
    np.remainder: {"tt": _remainder},
    np.negative: {"t": _plain(np.negative)},
    np.positive: {"t": _plain(np.positive)},
    np.absolute: {"t": _plain(np.absolute)},
    np.equal: {"tt": _equal},
    np.not_equal: {"tt": lambda a, b: ~_equal(a, b)},
    np.less: {"tt": _partial(_ordered, np.less)},
    np.less_equal: {"tt": _partial(_ordered, np.less_equal)},
    np.greater: {"tt": lambda a, b: _ordered(np.less, b, a)},
    np.greater_equal: {"tt": lambda a, b: _ordered(np.less_equal, b, a)},
    np.minimum: {"tt": _plain(np.minimum)},
    np.maximum: {"tt": _partial(_with_nat_highest, np.maximum)},
    np.fmin: {"tt": _partial(_with_nat_highest, np.minimum)},
    np.fmax: {"tt": _plain(np.maximum)},
    np.isnat: {"t": Term.is_nat},
    np.isnan: {"t": Term.is_nat},
    np.isfinite: {"t": lambda a: ~a.is_nat()},
}


def _promotes_as(operand: Any) -> Any:
    kind: Any = operand if type(operand) is Times else type_of(operand)
    return kind.cls if getattr(kind, "weak", False) and kind != BOOL else kind.dtype


def apply(rec: Recorder, fn: np.ufunc, args: Sequence[Any]) -> Times | Operand:
    """Call one of `UFUNCS`."""
    ask(fn, *map(stand_in, args))
    *loop, result = ask(fn.resolve_dtypes, (*map(_promotes_as, args), None))
    kinds = "".join("t" if dtype.kind in "mM" else dtype.kind for dtype in loop)
    if kinds not in UFUNCS[fn] or any(dtype.itemsize != TICKS.itemsize for dtype in loop):
        raise Unsupported(Reason.NUMPY, f"{fn.__name__} of these types")
    terms = [
        Term(rec, units.converted(rec, x, dtype)) if kind == "t" else Term(rec, x).astype(dtype)
        for x, dtype, kind in zip(args, loop, kinds, strict=True)
    ]
    computed = UFUNCS[fn][kinds](*terms).operand
    if result.kind in "mM":
        return Times(computed, result)
    return computed if type_of(computed).dtype.type is result.type else _as(rec, computed, result)


def _as(rec: Recorder, quotient: Operand, dtype: DType) -> Operand:
    """`//` gives `np.longlong`, whose dtype equals int64, so that no other cast would be made."""
    if not is_dynamic(quotient):
        constant: Operand = dtype.type(quotient)
        return constant
    kind = replace(quotient.type, dtype=dtype) if is_array(quotient) else Scalar(dtype)
    cast: Operand = rec.map(kind, Fn.CAST, [quotient])
    return cast
