"""Describing arguments, and why a cached trace did not accept them."""

from __future__ import annotations

import enum
import functools
import logging
import types
from collections.abc import Sequence
from typing import Any

from tracejit.frontend.model.class_record import ClassRecord
from tracejit.frontend.model.region_entries import SPARE
from tracejit.ir.names import describe_constant
from tracejit.ir.nodes import Node, Trace, behind, is_computed
from tracejit.ir.ops import Op
from tracejit.ir.originals import np
from tracejit.ir.python import operations as py
from tracejit.ir.python.expressions import Speller, compute
from tracejit.ir.python.operations import Basic
from tracejit.ir.values import Access, Array, Scalar, Value, is_dynamic
from tracejit.numpy_internals import is_writeable
from tracejit.runtime.signals import Arguments, Keywords

logger = logging.getLogger("tracejit")

#: How many of the most recently used traces are compared with a call that missed.
_COMPARED = 3
#: How many levels of a formula are spelled out.
_DEEPEST = 6
_NAMED = (type, types.ModuleType, types.FunctionType, types.BuiltinFunctionType, np.ufunc)


def _array(dtype: Any, ndim: int, is_c: bool, is_f: bool, writeable: bool) -> str:
    order = "" if is_c else " F" if is_f else " strided"
    return f"{dtype}[{', '.join(':' * ndim) or '()'}]{order}{'' if writeable else ' read-only'}"


def describe(value: Any, depth: int = 0) -> str:
    """As much of a value as a trace may depend on. None of the user's code runs."""
    cls = type(value)
    if cls is np.ndarray:
        flags, writeable = value.flags, is_writeable(value)
        text = _array(value.dtype, value.ndim, flags.c_contiguous, flags.f_contiguous, writeable)
        return text if flags.aligned else f"{text} unaligned"
    if value is None or cls is bool or (cls in (str, bytes) and len(value) <= 24):
        return repr(value)
    if cls is tuple and len(value) <= 4 and depth < 2:
        return f"({', '.join(describe(x, depth + 1) for x in value)}{',' * (len(value) == 1)})"
    if cls is tuple:
        return f"tuple of {len(value)}"
    if cls is types.CodeType:
        return f"the code of {value.co_name} (line {value.co_firstlineno})"
    if issubclass(cls, np.dtype):
        return f"dtype({value})"
    if issubclass(cls, enum.Enum):
        return f"{cls.__name__}.{value._name_}"
    if cls in _NAMED:
        return str(value.__name__)
    return f"np.{cls.__name__}" if issubclass(cls, np.generic) else cls.__name__


def signature(args: Arguments, kwargs: Keywords) -> str:
    """The arguments' types. A loop's are its variables, without those that it does not use."""
    named = (f"{name}={describe(x)}" for name, x in kwargs.items() if name != SPARE)
    items = [*map(describe, args), *named]
    return ", ".join(items if len(items) <= 24 else [*items[:24], "..."])


def why(recent: Sequence[Trace], args: Arguments, kwargs: Keywords) -> str:
    """The test that failed in the trace that came nearest to accepting a call."""
    try:
        failures = [_failure(trace, args, kwargs) for trace in recent[:_COMPARED]]
    except Exception:  # An explanation is never worth failing a call for.
        logger.debug("Could not explain a miss.", exc_info=True)
        return "a guard failed"
    return max(failures, key=lambda failure: failure[0], default=(0, ""))[1]


def _failure(trace: Trace, args: Arguments, kwargs: Keywords) -> tuple[float, str]:
    """Run an entry guard step by step. Returns how far it got, and what stopped it."""
    known: dict[Value, Any] = dict(zip(trace.parameters, (args, kwargs), strict=True))

    @functools.cache
    def value_of(value: Value) -> Any:
        return known[value] if value in known else compute(value.node, value_of)

    for position, step in enumerate(trace.body[0].body):
        try:
            found = compute(step, value_of)
            if step.op is not Op.REQUIRE:
                items = found if type(step.fn) is py.Unpacked else [found]
                known.update(zip(step.results, items, strict=True))
            elif not found:
                return position + _nearness(step, known), _cause(step, trace, known)
        except (LookupError, AttributeError, ValueError, TypeError):
            return position, f"{_name(step.results[0]) if step.results else 'a value'} is gone"
    return 0, ""


def _nearness(step: Node, known: dict[Value, Any]) -> float:
    """How much of a failed test of an array's layout held, as a fraction."""
    if step.fn is not Basic.HAS_LAYOUT or type(array := known[step.inputs[0]]) is not np.ndarray:
        return 0
    return 2 / 3 if [array.dtype, array.ndim] == step.inputs[1:3] else 1 / 3


def _cause(step: Node, trace: Trace, known: dict[Value, Any]) -> str:
    first, last = step.inputs[0], step.inputs[-1]
    if first is trace.parameters[0]:
        return f"the number of positional arguments was {last}, now {len(known[first])}"
    if first is trace.parameters[1]:
        return f"the keywords were {[] if last is first else list(last)}, now {list(known[first])}"
    if type(first) is ClassRecord:
        return first.change() or "a class was being changed"
    if step.subject is not None:
        value = step.subject[1]
        old, new = _expected(step, value), describe(known[value])
        if old == new == "int":
            return f"{_name(value)} is now {known[value]:.3g}, beyond the range that was assumed"
        if old == new and type(known[value]) is np.ndarray:
            return f"{_name(value)} was {old}, now {new} with other strides"
        return f"{_name(value)} was {old}, now {'another ' * (old == new)}{new}"
    values = list(dict.fromkeys(step.reads()))
    if step.fn == py.IS and type(first) is Value:
        old, new = describe(last), describe(known[first])
        return f"{_name(first)} was {old}, now {'another ' * (old == new)}{new}"
    changes = [
        f"{_name(x)} was {x.example}, now {known[x]}"
        for x in _leaves(values)
        if isinstance(x.type, Scalar) and x in known and x.example != known[x]
    ]
    changes += [
        f"{_name(x)} is now a {type(known[x]).__name__} of {len(known[x])}"
        for x in values
        if type(known.get(x)) in (list, dict) and step.fn == py.HAS_LENGTH
    ]
    condition = _spelled(step)
    return f"{condition} no longer holds" + (f" ({'; '.join(changes)})" if changes else "")


def _leaves(values: Sequence[Value]) -> list[Value]:
    return [value for value in behind(values) if not is_computed(value)]


def _expected(step: Node, value: Value) -> str:
    kind = value.type
    if isinstance(kind, Array):
        backwards = range(kind.ndim)[::-1]
        writeable = kind.access != Access.READ_ONLY
        return _array(kind.dtype, kind.ndim, kind.is_dense(), kind.is_dense(backwards), writeable)
    if isinstance(kind, Scalar) or kind.cls is not None:
        return str(kind)
    last = step.inputs[-1]
    if step.fn == py.TypeIs(py.HAS_LENGTH):
        return f"tuple of {last}"
    return "other" if is_dynamic(last) else describe(last)


def _spelled(node: Node, depth: int = 0) -> str:
    return Speller(lambda value: _name(value, depth + 1), describe_constant).expression(node)


def _name(value: Value, depth: int = 0) -> str:
    """What the user would call a value."""
    if value.label or value.node is None:
        return value.label or "the arguments"
    if value.node.fn == py.GetAttr("__code__"):
        return "a function's code"
    return f"({_spelled(value.node, depth)})" if depth < _DEEPEST else "..."
