"""The methods of `Generator` and `RandomState` that a kernel can call."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from numpy.random import Generator, RandomState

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


def _positive(t: Tracer, number: Operand) -> None:
    t.check(numbers.test(t, np.greater, number, 0.0), INVALID)


def _up_to(limit: float, t: Tracer, number: Operand) -> None:
    t.check(numbers.test(t, np.greater_equal, number, 0.0), INVALID)
    t.check(numbers.test(t, np.less_equal, number, limit), INVALID)


def _count(t: Tracer, number: Operand) -> None:
    facts.ensure(t, index_in(number), INVALID)


class _Parameter(NamedTuple):
    name: str
    #: A required parameter has `...`, which fails `is_number`.
    default: Any = ...
    check: Callable[[Tracer, Operand], None] | None = None
    is_whole: bool = False


_SCALE = _Parameter("scale", 1.0, _not_negative)
#: Each method's parameters, up to `size`.
_PARAMETERS: dict[str, list[_Parameter]] = {
    "random": [],
    "standard_normal": [],
    "standard_exponential": [],
    "uniform": [_Parameter("low", 0.0), _Parameter("high", 1.0)],
    "normal": [_Parameter("loc", 0.0), _SCALE],
    "lognormal": [_Parameter("mean", 0.0), _Parameter("sigma", 1.0, _not_negative)],
    "exponential": [_SCALE],
    "gamma": [_Parameter("shape", check=_not_negative), _SCALE],
    "beta": [_Parameter("a", check=_positive), _Parameter("b", check=_positive)],
    "poisson": [_Parameter("lam", 1.0, functools.partial(_up_to, 1e18))],
    "binomial": [
        _Parameter("n", check=_count, is_whole=True),
        _Parameter("p", check=functools.partial(_up_to, 1.0)),
    ],
    "integers": [_Parameter("low"), _Parameter("high", None)],
    "randint": [_Parameter("low"), _Parameter("high", None)],
    "choice": [_Parameter("a")],
}
_SYNONYMS = {"rand": "random", "random_sample": "random", "randn": "standard_normal"}


def _bind(name: str, args: Sequence[Sym], kwargs: Mapping[str, Sym]) -> dict[str, Sym] | None:
    if name in ("rand", "randn"):
        return None if kwargs else {"size": tuple(args) or None}
    if (parameters := _PARAMETERS.get(_SYNONYMS.get(name, name))) is None:
        return None
    defaults = {x.name: x.default for x in parameters} | {"size": None}
    names = list(defaults)
    keywords = {*names[len(args) :], *(["p"] if name == "choice" else [])}
    if len(args) > len(names) or not kwargs.keys() <= keywords:
        return None
    return defaults | dict(zip(names, args, strict=False)) | dict(kwargs)


def draw(
    t: Tracer, receiver: Sym, name: str, args: Sequence[Sym], kwargs: Mapping[str, Sym]
) -> Operand | None:
    cls: Any = class_of(receiver)
    if not lookups.has(t, cls, name) or (given := _bind(name, args, kwargs)) is None:
        return None
    size = given.pop("size")
    if name == "choice":
        fits = size is None and _chooses_as_we_do(cls)
        return (
            _choice(t, receiver, opened(t, given["a"]), opened(t, given.get("p"))) if fits else None
        )
    sizes = () if size is None else size if type(size) is tuple else (size,)
    if (size is not None and not sizes) or not all(is_number(n, "iu") for n in sizes):
        return None
    shape = tuple(map(operand_in, sizes))
    if name != INTEGER_METHOD[cls]:
        return _distribution(t, receiver, _SYNONYMS.get(name, name), list(given.values()), shape)
    low, high = (0, given["low"]) if given["high"] is None else given.values()
    is_whole = is_number(low, "iu") and is_number(high, "iu")
    return sample_integer(t, receiver, low, high, shape) if is_whole else None


@functools.cache
def _chooses_as_we_do(cls: Any) -> bool:
    """Test that this NumPy's `choice` draws as `_choice` does, which NumPy does not promise."""
    chooser, reference = (cls(np.random.PCG64(0)) for _ in range(2))
    integer, chances = getattr(reference, INTEGER_METHOD[cls]), np.full(40, 0.025)
    return all(
        chooser.choice(count) == integer(count)
        and chooser.choice(40, p=chances) == np.sum(chances.cumsum() <= reference.random())
        for count in (1, 5, 99, min(2**40, LONG.max), 7)
    )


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
    pairs, operands = list(zip(_PARAMETERS[name], map(operand_in, given), strict=True)), []
    if not all(is_number(x, "iu" if parameter.is_whole else "iuf") for parameter, x in pairs):
        return None
    for parameter, value in pairs:
        operands.append((numbers.to_int if parameter.is_whole else numbers.to_float)(t, value))
        if parameter.check is not None:
            parameter.check(t, operands[-1])
    if name == "uniform":
        width = numbers.binary(t, np.subtract, *operands[::-1])
        t.check(numbers.test(t, np.isfinite, width), INVALID)
        if class_of(receiver) is Generator:
            _not_negative(t, width)
    if name == "poisson" and class_of(receiver) is RandomState and LONG.max < INT_MAX:
        _up_to(0.9 * LONG.max, t, operands[0])
    kind = INT if name in ("poisson", "binomial") else FLOAT
    return sample(t, receiver, name, operands, kind, size).operand
