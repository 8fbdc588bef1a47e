"""Between the symbolic values for dates and durations, and the operands of `ops/dates/`."""

from __future__ import annotations

from typing import Any

from tracejit.frontend.model.state import Tracer
from tracejit.frontend.model.symbolic import Sym
from tracejit.frontend.model.wrapped import Date, Dates
from tracejit.ir.originals import np
from tracejit.ir.values import is_array, value_in
from tracejit.ops import indexing
from tracejit.ops.dates import units
from tracejit.ops.dates.ticks import Times, dates_over, ticks_under
from tracejit.reasons import Reason, Unsupported


def as_times(t: Tracer, value: Any) -> Any:
    """`Times` for dates or durations. Anything else comes back as it is."""
    if type(value) is Dates:
        return Times(ticks_under(t, value.array), value.array.type.dtype)
    return Times(value.ticks, np.dtype(value.code)) if type(value) is Date else value


def from_times(t: Tracer, value: Any) -> Sym:
    """The inverse of `as_times`. An array is a new object."""
    if type(value) is not Times:
        other: Sym = value
        return other
    if is_array(value.ticks):
        return Dates(dates_over(t, value.ticks, value.dtype))
    return Date(value.ticks, value.dtype.str)


def getitem(t: Tracer, dates: Dates, key: Any) -> Sym:
    times = as_times(t, dates)
    return from_times(t, Times(indexing.getitem(t, times.ticks, key), times.dtype))


def setitem(t: Tracer, dates: Dates, key: Any, value: Any) -> None:
    times = as_times(t, dates)
    if isinstance(value, list | tuple):
        raise Unsupported(Reason.NUMPY, "storing a list of dates")
    ticks = units.stored(t, as_times(t, value), times.dtype)
    indexing.setitem(t, value_in(times.ticks), key, ticks)
