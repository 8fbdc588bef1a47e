"""Handing a call to the table of lowerings, or failing that to NumPy."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from tracejit.frontend.calls import library
from tracejit.frontend.effects import graph_breaks
from tracejit.frontend.guards import outside
from tracejit.frontend.model.state import Tracer
from tracejit.frontend.model.symbolic import Ref, Sym, assemble, class_of, parts
from tracejit.frontend.objects import containers, sequences
from tracejit.frontend.objects.merging import resolved
from tracejit.ir.poly import Poly
from tracejit.ir.python.expressions import example_of
from tracejit.ops import facts
from tracejit.reasons import Reason, Unsupported

#: The lengths for which a list that NumPy is given is read item by item, each by its own trace.
_MAX_LENGTHS = 2


def in_python(t: Tracer, function: Any, *args: Sym) -> Sym:
    """Have the driver apply an operator. That is a graph break unless the operands are data."""
    if library.is_data(t, args):
        return library.call(t, function, args, {})
    return graph_breaks.unknown_operation(t, function, *args)


def opened(t: Tracer, value: Sym) -> Any:
    """`value` as a primitive takes it: each list of known length is a list of symbolic items."""
    if type(value) in (tuple, slice):
        return assemble(type(value), [opened(t, item) for item in parts(value) or ()])
    if class_of(value) in (list, range):
        if type(value) is not Ref and class_of(value) is list and not _is_short(t, value):
            return value
        if not _has_steady_length(t, value):
            return value
        items = sequences.unpack(t, value)
        return value if items is None else [opened(t, item) for item in items]
    return value


def _is_short(t: Tracer, value: Sym) -> bool:
    return containers.is_readable(t, value) and len(outside.example(value)) <= 16


def _has_steady_length(t: Tracer, value: Sym) -> bool:
    """Whether to trace for one length of a list or range. A growing one needs a trace for each."""
    if type(value) in (Ref, range) or not t.may_decline:
        return True
    sequence = sequences.as_sequence(t, value)
    size = None if sequence is None else sequences.length(t, sequence)
    if not isinstance(size, Poly) or facts.guard_of(size) is None:
        return True
    place = t.site, outside.label(value), "opened"
    return t.profile.is_steady(place, example_of(size), _MAX_LENGTHS)


@functools.cache
def accepts(lowering: Any, count: int, names: tuple[str, ...]) -> bool:
    """Whether a handler or primitive takes such arguments, after its first, which is the tracer."""
    try:
        inspect.signature(lowering).bind(None, *range(count), **dict.fromkeys(names))
    except TypeError:
        return False
    return True


@functools.cache
def is_valid_call(key: Any, count: int, names: tuple[str, ...]) -> bool:
    """Whether the real function takes such arguments, so far as its signature tells.

    One lowering often serves a function and a method, and so accepts more than either.
    """
    try:
        signature = inspect.signature(getattr(*key) if type(key) is tuple else key)
    except (AttributeError, TypeError, ValueError):
        return True
    try:
        signature.bind(*range(count), **dict.fromkeys(names))
    except TypeError:
        return False
    return True


def call_primitive(t: Tracer, lowering: Any, args: Sequence[Sym], kwargs: Mapping[str, Sym]) -> Sym:
    if not accepts(lowering, len(args), tuple(kwargs)):
        raise Unsupported(Reason.NUMPY, "a call with these arguments")

    def lower(values: list[Any]) -> Any:
        values = [t.canonical(value) for value in values]
        return lowering(
            t, *values[: len(args)], **dict(zip(kwargs, values[len(args) :], strict=True))
        )

    return resolved(t, [opened(t, value) for value in (*args, *kwargs.values())], lower)
