"""Calls of NumPy's functions and methods that take or make dates or records."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tracejit.frontend.calls.lowered import accepts, call_primitive, is_valid_call
from tracejit.frontend.calls.record_functions import FUNCTIONS as RECORD_FUNCTIONS
from tracejit.frontend.model.state import DECLINED, Tracer
from tracejit.frontend.model.symbolic import Sym, reachable
from tracejit.frontend.model.wrapped import Date, Dates, Strings, Text, Wrapped
from tracejit.frontend.objects import dates, strings, wrapped
from tracejit.frontend.objects.merging import swapped
from tracejit.ir.values import is_array
from tracejit.ops.dates.functions import FUNCTIONS as DATE_FUNCTIONS
from tracejit.ops.elementwise import IN_PLACE, OPERATORS


def holds_wrapped(t: Tracer, values: Sequence[Sym]) -> bool:
    return any(isinstance(value, Wrapped) for value in reachable(values, t.heap))


def call(t: Tracer, key: Any, args: Sequence[Sym], kwargs: Mapping[str, Sym]) -> Sym:
    """Lower a function, or a method of `np.ndarray`, or return `DECLINED`."""
    if not wrapped.may_look_inside(t):
        return DECLINED
    count, names = len(args), tuple(kwargs)
    for table, adapt in (DATE_FUNCTIONS, _on_times), (RECORD_FUNCTIONS, lambda x: x):
        if key in table and accepts(table[key], count, names) and is_valid_call(key, count, names):
            lower = functools.partial(call_primitive, t, adapt(table[key]), args, kwargs)
            if (result := wrapped.as_one_call(t, lower)) is not DECLINED:
                return result
    return DECLINED


@functools.cache
def _on_times(lowering: Callable[..., Any]) -> Callable[..., Sym]:
    """One of `DATE_FUNCTIONS`, as a lowering that takes and gives symbolic values."""

    def lower(t: Tracer, /, *args: Any, **kwargs: Any) -> Sym:
        given: list[tuple[Any, Sym]] = []

        def unwrapped(value: Sym) -> Any:
            given.append((dates.as_times(t, value), value))
            return given[-1][0]

        positional, named = swapped(
            [[*args], [*kwargs.values()]], lambda x: type(x) in (Date, Dates), unwrapped
        )
        result = lowering(t, *positional, **dict(zip(kwargs, named, strict=True)))
        same = [value for times, value in given if times is result]
        return same[0] if same else dates.from_times(t, result)

    return lower


def operate(t: Tracer, function: Any, args: Sequence[Sym]) -> Sym:
    """Apply an operator to dates, durations or a field's strings, or return `DECLINED`."""
    if any(type(x) in (Strings, Text) for x in args):
        is_known = function in (operator.eq, operator.ne) and wrapped.may_look_inside(t)
        compare = functools.partial(strings.compare, t, function, args)
        return wrapped.as_one_call(t, compare) if is_known else DECLINED
    is_in_place = function in IN_PLACE and (type(args[0]) is Dates or is_array(args[0]))
    ufunc = OPERATORS[IN_PLACE.get(function, function)]
    return call(t, ufunc, args, {"out": args[0]} if is_in_place else {})
