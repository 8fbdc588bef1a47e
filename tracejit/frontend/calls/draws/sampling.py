"""Recording one call of a sampler, whose arguments have been checked."""

from __future__ import annotations

from collections.abc import Sequence
from random import Random
from typing import Any, TypeGuard

from numpy.random import Generator, RandomState

from tracejit.frontend.effects import graph_breaks, opaque
from tracejit.frontend.model.state import Tracer
from tracejit.frontend.model.symbolic import Sym, class_of, is_concrete
from tracejit.ir.ops import Op
from tracejit.ir.originals import np
from tracejit.ir.poly import interval
from tracejit.ir.python import operations as py
from tracejit.ir.values import (
    INT,
    INT_MAX,
    INT_MIN,
    Array,
    Operand,
    Scalar,
    Value,
    is_scalar,
    type_of,
)
from tracejit.ops import creation, facts, numbers, views

Sizes = Sequence[Operand]

#: The method that gives an integer from `low` up to, and without, `high`.
INTEGER_METHOD = {Generator: "integers", RandomState: "randint", Random: "randrange"}
#: The most listed numbers that a kernel chooses from.
MAX_OPTIONS = 16
#: A `RandomState` gives its integers as C's `long`, which has 32 bits on Windows.
LONG = np.iinfo("long")
INVALID = "a distribution's parameter is out of range"


def is_number(value: Sym, kinds: str = "biuf") -> TypeGuard[Operand]:
    is_huge = type(value) is int and not INT_MIN <= value <= INT_MAX
    return is_scalar(value) and type_of(value).dtype.kind in kinds and not is_huge


def sample(
    t: Tracer, receiver: Sym, name: str, operands: Sequence[Operand], kind: Scalar, size: Sizes = ()
) -> Value:
    shape = views.as_shape(t, size)
    method = getattr(cls := class_of(receiver), name)
    if is_concrete(receiver):  # A kernel is given its generator.
        receiver = graph_breaks.at_entry(t, py.COPY, receiver)
    node = opaque.native_effect(t, Op.DRAW, method, [receiver, *operands])
    node.needs_gil = cls is Random
    t.snapshot = None  # The caller takes a new one, once it has the method's result.
    result = node.define(Array.dense(kind.dtype, shape) if shape else kind)
    is_long = cls is RandomState and bool(shape) and kind.dtype.kind == "i"
    return creation.converted(t, result, LONG.dtype) if is_long else result


def sample_integer(t: Tracer, receiver: Sym, low: Any, high: Any, size: Sizes = ()) -> Operand:
    low, high = numbers.to_int(t, low), numbers.to_int(t, high)
    t.check(facts.compare(t, np.less, low, high), "there is nothing to choose from")
    cls: Any = class_of(receiver)
    if cls is RandomState and LONG.max < INT_MAX:
        t.check(facts.compare(t, np.greater_equal, low, LONG.min), INVALID)
        t.check(facts.compare(t, np.less_equal, high, LONG.max + 1), INVALID)
    kind = Scalar(INT.dtype) if cls is Generator else INT
    result = sample(t, receiver, INTEGER_METHOD[cls], [low, high], kind, size)
    if not size:
        result.low = max(interval(low)[0], INT_MIN)
        result.high = min(interval(high)[1], INT_MAX) - 1
    return result.operand
