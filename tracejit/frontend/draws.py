"""Single random numbers that a loop draws, in a form that a kernel can take over.

The arguments are checked first, so the draw itself cannot raise and its type needs no guard.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from random import Random
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator, RandomState

from tracejit.frontend import library_calls, opaque, outside, snapshots
from tracejit.frontend.lowered_calls import opened
from tracejit.frontend.state import Tracer
from tracejit.frontend.symbolic import Sym, class_of, is_concrete
from tracejit.ir import forms
from tracejit.ir.nodes import Op
from tracejit.ir.poly import interval
from tracejit.ir.values import (
    FLOAT,
    INT,
    INT_MAX,
    INT_MIN,
    Operand,
    Scalar,
    Value,
    is_array,
    is_scalar,
    type_of,
)
from tracejit.ops import creation, facts, numbers

#: The method that gives an integer from `low` up to, and without, `high`.
_INTEGER_METHOD = {Generator: "integers", RandomState: "randint", Random: "randrange"}
_MAX_OPTIONS = 16
_INVALID = "a distribution's parameter is out of range"


def draw(
    t: Tracer, receiver: Sym, name: str, args: Sequence[Sym], kwargs: Mapping[str, Sym]
) -> Sym:
    """Call a method of a random generator."""
    number = single(t, receiver, name, args, kwargs)
    return library_calls.draw(t, receiver, name, args, kwargs) if number is None else number


def single(
    t: Tracer, receiver: Sym, name: str, args: Sequence[Sym], kwargs: Mapping[str, Sym]
) -> Operand:
    """The number, or None if this call is not of that kind."""
    if not t.loop_depth or t.snapshot is None or t.is_standalone or not snapshots.can_continue(t):
        return None
    if class_of(receiver) is Random:
        result = None if kwargs else _from_python(t, receiver, name, args)
    else:
        given = _bind(name, args, kwargs) if hasattr(class_of(receiver), name) else None
        result = None if given is None else _from_numpy(t, receiver, name, given)
    if result is not None:
        t.snapshot = snapshots.after(t, result)
    return result


def _is_number(value: Sym, kinds: str = "biuf") -> bool:
    is_huge = type(value) is int and not INT_MIN <= value <= INT_MAX
    return is_scalar(value) and type_of(value).dtype.kind in kinds and not is_huge


def _emit(t: Tracer, receiver: Sym, name: str, operands: Sequence[Operand], kind: Scalar) -> Value:
    method = getattr(cls := class_of(receiver), name)
    if is_concrete(receiver):  # A kernel is given its generator.
        receiver = opaque.at_entry(t, forms.COPY, receiver)
    source, operands = forms.call(len(operands) + 1), [method, receiver, *operands]
    result = opaque.typed_effect(t, source, operands, kind)
    result.node.attrs |= {"draws": True, "needs_gil": cls is Random}
    return result


def _integer(t: Tracer, receiver: Sym, low: Any, high: Any) -> Operand:
    low, high = numbers.to_int(t, low), numbers.to_int(t, high)
    t.check(facts.compare(t, np.less, low, high), "there is nothing to choose from")
    cls: Any = class_of(receiver)
    kind = Scalar(INT.dtype) if cls is Generator else INT
    result = _emit(t, receiver, _INTEGER_METHOD[cls], [low, high], kind)
    result.low, result.high = max(interval(low)[0], INT_MIN), min(interval(high)[1], INT_MAX) - 1
    return result.operand


# NumPy's generators


def _unsigned(t: Tracer, number: Operand) -> None:
    """NumPy refuses -0.0 too."""
    t.check(numbers.test(t, np.logical_not, numbers.test(t, np.signbit, number)), _INVALID)


def _positive(t: Tracer, number: Operand) -> None:
    t.check(numbers.test(t, np.greater, number, 0.0), _INVALID)


def _up_to(limit: float, t: Tracer, number: Operand) -> None:
    t.check(numbers.test(t, np.greater_equal, number, 0.0), _INVALID)
    t.check(numbers.test(t, np.less_equal, number, limit), _INVALID)


def _count(t: Tracer, number: Operand) -> None:
    facts.ensure(t, number, _INVALID)


class _Parameter(NamedTuple):
    name: str
    #: An ellipsis, which is no number, where there is none.
    default: Any = ...
    check: Callable[[Tracer, Operand], None] | None = None
    is_whole: bool = False


_SCALE = _Parameter("scale", 1.0, _unsigned)
#: Those of each method, as far as `size`.
_PARAMETERS: dict[str, list[_Parameter]] = {
    "random": [],
    "standard_normal": [],
    "standard_exponential": [],
    "uniform": [_Parameter("low", 0.0), _Parameter("high", 1.0)],
    "normal": [_Parameter("loc", 0.0), _SCALE],
    "lognormal": [_Parameter("mean", 0.0), _Parameter("sigma", 1.0, _unsigned)],
    "exponential": [_SCALE],
    "gamma": [_Parameter("shape", check=_unsigned), _SCALE],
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


def _bind(name: str, args: Sequence[Sym], kwargs: Mapping[str, Sym]) -> list[Sym] | None:
    parameters = _PARAMETERS.get(_SYNONYMS.get(name, name))
    if parameters is None or len(args) > len(parameters):
        return None
    rest = {parameter.name: parameter.default for parameter in parameters[len(args) :]}
    return [*args, *(rest | dict(kwargs)).values()] if kwargs.keys() <= rest.keys() else None


def _from_numpy(t: Tracer, receiver: Sym, name: str, given: Sequence[Sym]) -> Operand:
    cls: Any = class_of(receiver)
    if name == "choice":
        return _choice(t, receiver, opened(t, given[0])) if _chooses_by_index(cls) else None
    if name != _INTEGER_METHOD[cls]:
        return _distribution(t, receiver, _SYNONYMS.get(name, name), given)
    ends = (0, given[0]) if given[1] is None else given
    return _integer(t, receiver, *ends) if all(_is_number(x, "iu") for x in ends) else None


@functools.cache
def _chooses_by_index(cls: Any) -> bool:
    """NumPy does not promise that `choice` draws as its method for integers does."""
    chooser, twin = (cls(np.random.PCG64(0)) for _ in range(2))
    integer = getattr(twin, _INTEGER_METHOD[cls])
    return all(chooser.choice(count) == integer(count) for count in (1, 5, 99, 2**40, 7))


def _choice(t: Tracer, receiver: Sym, options: Any) -> Operand:
    if _is_number(options, "iu"):
        return numbers.to_int(t, _integer(t, receiver, 0, options))
    if type(options) in (list, tuple) and 0 < len(options) <= _MAX_OPTIONS:
        options = creation.asarray(t, options) if all(map(_is_number, options)) else None
    if not is_array(options) or options.type.ndim != 1:
        return None
    position = numbers.to_int(t, _integer(t, receiver, 0, options.type.shape[0]))
    return t.value(Scalar(options.type.dtype), Op.LOAD, [options, position])


def _distribution(t: Tracer, receiver: Sym, name: str, given: Sequence[Sym]) -> Operand:
    pairs, operands = list(zip(_PARAMETERS[name], given, strict=True)), []
    if not all(_is_number(x, "iu" if parameter.is_whole else "iuf") for parameter, x in pairs):
        return None
    for parameter, value in pairs:
        operands.append((numbers.to_int if parameter.is_whole else numbers.to_float)(t, value))
        if parameter.check is not None:
            parameter.check(t, operands[-1])
    if name == "uniform":
        width = numbers.binary(t, np.subtract, *operands[::-1])
        t.check(numbers.test(t, np.isfinite, width), _INVALID)
        if class_of(receiver) is Generator:
            _unsigned(t, width)
    kind = INT if name in ("poisson", "binomial") else FLOAT
    return _emit(t, receiver, name, operands, kind).operand


# Python's generator

_ARITIES = {
    "random": (0,), "uniform": (2,), "expovariate": (1,),
    "randrange": (1, 2), "randint": (2,), "choice": (1,),
}  # fmt: skip
#: Its other methods are built on these, which a program may replace.
_SOURCES = ("random", "getrandbits")


def _from_python(t: Tracer, receiver: Sym, name: str, args: Sequence[Sym]) -> Operand:
    if len(args) not in _ARITIES.get(name, ()):
        return None
    items = opened(t, args[0]) if name == "choice" else args
    if type(items) not in (list, tuple) or not all(map(_is_number, items)):
        return None
    kinds = set(map(type_of, items))
    if name == "choice":
        fits = len(kinds) == 1 and len(items) <= _MAX_OPTIONS
    else:  # A NumPy number would change the type of the result.
        fits = kinds <= ({INT} if name in ("randint", "randrange") else {INT, FLOAT})
    if not fits or not _is_unpatched(t, receiver):
        return None
    if name == "choice":
        position, chosen = _integer(t, receiver, 0, len(items)), items[0]
        for k, item in enumerate(items[1:], 1):
            chosen = numbers.select(t, facts.compare(t, np.equal, position, k), item, chosen)
        return chosen
    if name in ("randint", "randrange"):
        low, high = [0, *items][-2:]
        high = numbers.binary(t, np.add, high, int(name == "randint"))
        return _integer(t, receiver, low, high) if _is_number(high, "i") else None
    for whole in (x for x in items if type_of(x) == INT):  # Python subtracts them exactly.
        numbers.within(t, whole, -numbers.EXACT, numbers.EXACT, "an int is too large for a float")
    operands = [numbers.to_float(t, x) for x in items]
    if name == "expovariate":
        t.check(numbers.test(t, np.not_equal, operands[0], 0.0), _INVALID)
    return _emit(t, receiver, name, operands, FLOAT).operand


def _is_unpatched(t: Tracer, receiver: Sym) -> bool:
    own = getattr(outside.example(receiver), "__dict__", {})
    if any(name in own or name in vars(Random) for name in _SOURCES):
        return False
    for name in _SOURCES:
        outside.test(t, receiver, name, "{1} not in {0}.__dict__", name)
        outside.test(t, Random, name, "{1} not in {0}.__dict__", name)
    return True
