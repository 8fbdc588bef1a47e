"""Converting dates, durations and numbers to the ticks of some unit, as `astype` does."""

from __future__ import annotations

from fractions import Fraction
from typing import Any

from tracejit.ir.originals import np
from tracejit.ir.values import INT_MAX, INT_MIN, DType, Operand, is_array, type_of
from tracejit.ops.dates.ticks import NAT, OVERFLOW_RAISES, TICKS, Term, Times, ask, stand_in
from tracejit.ops.recorder import Recorder
from tracejit.reasons import Reason, Unsupported

OVERFLOW = "a date or a duration overflows"
_SECONDS = {"W": 604_800, "D": 86_400, "h": 3600, "m": 60, "s": 1} | {
    unit: Fraction(1, 1000**k) for k, unit in enumerate(["ms", "us", "ns", "ps", "fs", "as"], 1)
}
_MONTHS = {"Y": 12, "M": 1}
#: The Gregorian calendar repeats after an era of 400 years.
_DAYS_IN_ERA, _MONTHS_IN_ERA = 146_097, 4800
_DAYS_TO_2000 = 10_957
#: No step between units overflows for a count of months up to this.
_MAX_MONTHS = 2**40


def converted(rec: Recorder, value: Any, dtype: DType) -> Operand:
    """The ticks of `value` in this dtype. They may be the value's own."""
    if type(value) is Times and value.dtype == dtype:
        return value.ticks
    ask(np.asarray(stand_in(value)).astype, dtype)
    if type(value) is not Times:
        return _from_number(Term(rec, value)).operand
    if value.dtype.kind != dtype.kind:
        raise Unsupported(Reason.NUMPY, "a cast between dates and durations")
    if np.datetime_data(value.dtype)[0] == "generic":
        return value.ticks
    ticks = Term(rec, value.ticks)
    missing = ticks.is_nat()
    return _in_unit(ticks, missing, value.dtype, dtype).unless(missing, NAT).operand


def stored(rec: Recorder, value: Any, dtype: DType) -> Operand:
    """The ticks that assigning `value` to an array of this dtype stores."""
    if type(value) is str:
        return parsed(lambda text: np.array(text, dtype)[()], value).ticks
    if type(value) is not Times and stand_in(value).__class__ is not int and not is_array(value):
        raise Unsupported(Reason.NUMPY, "storing such a number as a date")
    ask(np.empty(1, dtype).__setitem__, slice(None), stand_in(value))
    return converted(rec, value, dtype)


def parsed(make: Any, *constants: Any) -> Times:
    """The scalar that `make` gives for these constants, unless it reads the clock."""
    if any(type(x) is str and x.strip().lower() in ("now", "today") for x in constants):
        raise Unsupported(Reason.NUMPY, "reading the clock")
    scalar = ask(make, *constants)
    return Times(scalar.view(TICKS), scalar.dtype)


def _from_number(number: Term) -> Term:
    kind = type_of(number.operand).dtype.kind
    if kind == "c":
        raise Unsupported(Reason.NUMPY, "a complex number as a date")
    return truncated(number.astype(float)) if kind == "f" else number.astype(TICKS)


def truncated(number: Term) -> Term:
    """Floats as ticks, with NaT for NaN."""
    fits = abs(number) < 2.0**63
    (fits | number.apply(np.isnan)).require(OVERFLOW)
    return number.unless(~fits, float(NAT)).astype(TICKS)


def _in_unit(ticks: Term, missing: Term, source: DType, target: DType) -> Term:
    (old, old_count), (new, new_count) = np.datetime_data(source), np.datetime_data(target)
    for lengths in _SECONDS, _MONTHS:
        if old in lengths and new in lengths:
            factor = Fraction(lengths[old] * old_count) / (lengths[new] * new_count)
            return _scaled(ticks, missing, factor, may_wrap=lengths is _SECONDS)
    if source.kind == "m" or old_count != 1 or new_count != 1:
        raise Unsupported(Reason.NUMPY, "this change of unit")
    if old in _MONTHS:
        (abs(ticks) <= _MAX_MONTHS // _MONTHS[old]).require(OVERFLOW)  # NaT's is negative.
        days = _first_days(ticks * 12 if old == "Y" else ticks)
        return _scaled(days.unless(missing, 0), missing, Fraction(86_400) / _SECONDS[new])
    per_day = Fraction(86_400) / _SECONDS[old]
    if per_day > INT_MAX:
        raise Unsupported(Reason.NUMPY, "this change of unit")
    if per_day <= 1:
        (abs(ticks) <= INT_MAX // 8).require(OVERFLOW)
    months = _months(ticks // int(per_day) if per_day > 1 else ticks * int(1 / per_day))
    return months // 12 if new == "Y" else months


def _scaled(ticks: Term, missing: Term, factor: Fraction, may_wrap: bool = False) -> Term:
    """`floor(ticks * factor)`. With `may_wrap`, an array overflows as in an older NumPy."""
    above, below = factor.numerator, factor.denominator
    if max(above, below) > INT_MAX // 2:
        raise Unsupported(Reason.NUMPY, "this change of unit")
    if OVERFLOW_RAISES or not (may_wrap and is_array(ticks.operand) and 1 in (above, below)):
        (abs(ticks) <= (INT_MAX - below) // above).require(OVERFLOW)  # NaT's is negative.
    elif below > 1:  # NumPy rounds down by subtracting first, which wraps for the lowest.
        ticks = ticks - (ticks < INT_MIN + below - 1) * (below - 1)
    ticks = ticks * above if above > 1 else ticks
    return ticks // below if below > 1 else ticks


def _months(days: Term) -> Term:
    """The month in which each day falls, both counted from 1970.

    Within an era all fits 32 bits, which divide in vectors. Years start in March here, so that a
    leap day comes last, and the months before it repeat every 153 days. Counting quarter days makes
    centuries equally long, and the years of one century too.
    """
    days = days - _DAYS_TO_2000
    era = days // _DAYS_IN_ERA
    since_march_1600 = (days - era * _DAYS_IN_ERA).astype(np.uint32) + (_DAYS_IN_ERA - 60)
    quarters = since_march_1600 * 4 + 3
    century, in_century = quarters // _DAYS_IN_ERA, quarters % _DAYS_IN_ERA | 3
    year, day = in_century // 1461, in_century % 1461 // 4
    months = century * 1200 + year * 12 + (day * 5 + 2) // 153
    return era * _MONTHS_IN_ERA + months.astype(TICKS) + ((1600 - 1970) * 12 + 2)


def _first_days(months: Term) -> Term:
    """The day on which each month begins, both counted from 1970. See `_months`."""
    since_march_0 = months + (1970 * 12 - 2)
    year, month = since_march_0 // 12, since_march_0 % 12
    leap_days = year // 4 - year // 100 + year // 400
    return year * 365 + leap_days + (month * 153 + 2) // 5 - 719_468
