"""The methods of `Generator` and `RandomState` that a kernel can call."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from typing import Any

from numpy.random import Generator, RandomState

from tracejit.frontend.calls.draws.parameters import (
    PARAMETERS,
    SYNONYMS,
    Parameter,
    bind,
    chooses_as_we_do,
)
from tracejit.frontend.calls.draws.sampling import (
    INTEGER_METHOD,
    INVALID,
    LONG,
    MAX_OPTIONS,
    Sizes,
    is_number,
    sample,
    sample_integer,
)
from tracejit.frontend.calls.lowered import opened
from tracejit.frontend.guards import lookups
from tracejit.frontend.model.state import Tracer
from tracejit.frontend.model.symbolic import Sym, class_of
from tracejit.ir.ops import Op
from tracejit.ir.originals import np
from tracejit.ir.poly import Index
from tracejit.ir.values import (
    FLOAT,
    INT,
    INT_MAX,
    Operand,
    Scalar,
    Value,
    index_in,
    is_array,
    operand_in,
)
from tracejit.ops import creation, elementwise, facts, numbers, reductions

#: How far probabilities may sum from 1. NumPy allows 1.49e-8, but sums them more precisely.
_TOLERANCE = 1e-8


def _not_negative(t: Tracer, number: Operand) -> None:
    """Check the sign bit, since NumPy refuses -0.0 too."""
    t.check(numbers.test(t, np.logical_not, numbers.test(t, np.signbit, number)), INVALID)


def _up_to(limit: float, t: Tracer, number: Operand) -> None:
    t.check(numbers.test(t, np.less_equal, number, limit), INVALID)


def _check(t: Tracer, parameter: Parameter, number: Operand) -> None:
    if parameter.is_whole:
        facts.ensure(t, index_in(number), INVALID)
    elif parameter.least == 0:
        _not_negative(t, number)
    elif parameter.least is not None:
        t.check(numbers.test(t, np.greater_equal, number, parameter.least), INVALID)
    if parameter.most is not None:
        _up_to(parameter.most, t, number)


def draw(
    t: Tracer, receiver: Sym, name: str, args: Sequence[Sym], kwargs: Mapping[str, Sym]
) -> Operand | None:
    cls: Any = class_of(receiver)
    if not lookups.has(t, cls, name) or (given := bind(name, args, kwargs)) is None:
        return None
    size = given.pop("size")
    if name == "choice":
        fits = size is None and chooses_as_we_do(cls)
        return (
            _choice(t, receiver, opened(t, given["a"]), opened(t, given.get("p"))) if fits else None
        )
    sizes = () if size is None else size if type(size) is tuple else (size,)
    if (size is not None and not sizes) or not all(is_number(n, "iu") for n in sizes):
        return None
    shape = tuple(map(operand_in, sizes))
    if name != INTEGER_METHOD[cls]:
        return _distribution(t, receiver, SYNONYMS.get(name, name), list(given.values()), shape)
    low, high = (0, given["low"]) if given["high"] is None else given.values()
    is_whole = is_number(low, "iu") and is_number(high, "iu")
    return sample_integer(t, receiver, low, high, shape) if is_whole else None


def _choice(t: Tracer, receiver: Sym, options: Any, chances: Any) -> Operand | None:
    options = options if is_number(options, "iu") else _vector(t, options)
    weights = _vector(t, chances)
    is_plain = chances is None or (weights is not None and weights.type.dtype == np.float64)
    if options is None or not is_plain:
        return None
    count = options.type.shape[0] if is_array(options) else numbers.to_int(t, options)
    if weights is None:
        position = numbers.to_int(t, sample_integer(t, receiver, 0, count))
    else:
        facts.ensure_equal(t, weights.type.shape[0], count, "the chances are not one for each")
        position = _weighted(t, receiver, weights)
    if not is_array(options):
        return position
    return t.value(Scalar(options.type.dtype), Op.LOAD, [options, position])


def _vector(t: Tracer, value: Any) -> Value | None:
    if type(value) in (list, tuple) and 0 < len(value) <= MAX_OPTIONS:
        return creation.asarray(t, value) if all(map(is_number, value)) else None
    return value if is_array(value) and value.type.ndim == 1 else None


def _weighted(t: Tracer, receiver: Sym, chances: Value) -> Index:
    """Draw a position with these probabilities."""
    limits = running_chances(t, chances)
    passed = elementwise.apply(t, np.less_equal, [limits, sample(t, receiver, "random", [], FLOAT)])
    return numbers.to_int(t, reductions.reduce(t, np.add, passed, None, None, False))


def running_chances(t: Tracer, chances: Value) -> Operand:
    """Check probabilities, and give their running total. It ends at 1, which no draw reaches."""

    def apply(function: Any, *operands: Operand) -> Operand:
        return elementwise.apply(t, function, operands)

    why = "the chances are negative, or do not add up to 1"
    facts.ensure(t, chances.type.shape[0] - 1, why)
    is_sound = apply(
        np.logical_and, apply(np.greater_equal, chances, 0), apply(np.less, chances, 2)
    )
    t.check(operand_in(t.call(np.all, is_sound)), why)
    running = operand_in(t.call(np.cumsum, chances))
    total = operand_in(t.call(operator.getitem, running, -1))
    t.check(apply(np.less, apply(np.absolute, apply(np.subtract, total, 1)), _TOLERANCE), why)
    return apply(np.divide, running, total)


def _distribution(
    t: Tracer, receiver: Sym, name: str, given: Sequence[Sym], size: Sizes
) -> Operand | None:
    pairs, operands = list(zip(PARAMETERS[name], map(operand_in, given), strict=True)), []
    if not all(is_number(x, "iu" if parameter.is_whole else "iuf") for parameter, x in pairs):
        return None
    for parameter, value in pairs:
        operands.append((numbers.to_int if parameter.is_whole else numbers.to_float)(t, value))
        _check(t, parameter, operands[-1])
    if name == "uniform":
        width = numbers.binary(t, np.subtract, *operands[::-1])
        t.check(numbers.test(t, np.isfinite, width), INVALID)
        if class_of(receiver) is Generator:
            _not_negative(t, width)
    if name == "poisson" and class_of(receiver) is RandomState and LONG.max < INT_MAX:
        _up_to(0.9 * LONG.max, t, operands[0])
    kind = INT if name in ("poisson", "binomial") else FLOAT
    return sample(t, receiver, name, operands, kind, size).operand
