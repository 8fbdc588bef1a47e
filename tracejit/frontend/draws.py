"""Random numbers that a loop draws, in a form that a kernel can take over.

The arguments are checked first, so the draw itself cannot raise and its type needs no guard.
"""

from __future__ import annotations

import functools
import operator
import random
import types
from collections.abc import Callable, Mapping, Sequence
from random import Random
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator, RandomState

from tracejit import float_errors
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
    Array,
    Operand,
    Scalar,
    Value,
    is_array,
    is_scalar,
    type_of,
)
from tracejit.ops import creation, elementwise, facts, numbers, reductions, views

Sizes = Sequence[Operand]

#: The method that gives an integer from `low` up to, and without, `high`.
_INTEGER_METHOD = {Generator: "integers", RandomState: "randint", Random: "randrange"}
_MAX_OPTIONS = 16
#: NumPy lets chances miss 1 by 1.49e-8, and adds them up with more care than we do.
_TOLERANCE = 1e-8
_INVALID = "a distribution's parameter is out of range"


def draw(
    t: Tracer, receiver: Sym, name: str, args: Sequence[Sym], kwargs: Mapping[str, Sym]
) -> Sym:
    """Call a method of a random generator."""
    result = native_draw(t, receiver, name, args, kwargs)
    return library_calls.draw(t, receiver, name, args, kwargs) if result is None else result


def native_draw(
    t: Tracer, receiver: Sym, name: str, args: Sequence[Sym], kwargs: Mapping[str, Sym]
) -> Operand:
    """The number or array, or None if this call is not of that kind."""
    if not t.loop_depth or t.snapshot is None or t.is_standalone or not snapshots.can_continue(t):
        return None
    # A kernel that draws cannot be redone, as it must be if an error has to raise.
    is_quiet = float_errors.are_quiet()
    outside.test(t, float_errors.are_quiet, outside.NOTHING, "{}() is {}", is_quiet)
    if not is_quiet:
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


def _emit(
    t: Tracer, receiver: Sym, name: str, operands: Sequence[Operand], kind: Scalar, size: Sizes = ()
) -> Value:
    shape = views.as_shape(t, size)
    method = getattr(cls := class_of(receiver), name)
    if is_concrete(receiver):  # A kernel is given its generator.
        receiver = opaque.at_entry(t, forms.COPY, receiver)
    source = forms.sized_call(len(operands) + 1, len(shape))
    operands = [method, receiver, *operands, *shape]
    result = opaque.typed_effect(
        t, source, operands, Array.dense(kind.dtype, shape) if shape else kind
    )
    result.node.attrs |= {"draws": True, "needs_gil": cls is Random}
    return result


def _integer(t: Tracer, receiver: Sym, low: Any, high: Any, size: Sizes = ()) -> Operand:
    low, high = numbers.to_int(t, low), numbers.to_int(t, high)
    t.check(facts.compare(t, np.less, low, high), "there is nothing to choose from")
    cls: Any = class_of(receiver)
    kind = Scalar(INT.dtype) if cls is Generator else INT
    result = _emit(t, receiver, _INTEGER_METHOD[cls], [low, high], kind, size)
    if not size:
        result.low = max(interval(low)[0], INT_MIN)
        result.high = min(interval(high)[1], INT_MAX) - 1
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
#: Those of each method before `size`.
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


def _from_numpy(t: Tracer, receiver: Sym, name: str, given: dict[str, Sym]) -> Operand:
    cls: Any = class_of(receiver)
    size = given.pop("size")
    if name == "choice":
        fits = size is None and _chooses_as_we_do(cls)
        return (
            _choice(t, receiver, opened(t, given["a"]), opened(t, given.get("p"))) if fits else None
        )
    sizes = () if size is None else size if type(size) is tuple else (size,)
    if (size is not None and not sizes) or not all(_is_number(n, "iu") for n in sizes):
        return None
    if name != _INTEGER_METHOD[cls]:
        return _distribution(t, receiver, _SYNONYMS.get(name, name), list(given.values()), sizes)
    low, high = (0, given["low"]) if given["high"] is None else given.values()
    is_whole = _is_number(low, "iu") and _is_number(high, "iu")
    return _integer(t, receiver, low, high, sizes) if is_whole else None


@functools.cache
def _chooses_as_we_do(cls: Any) -> bool:
    """NumPy does not promise how `choice` draws."""
    chooser, twin = (cls(np.random.PCG64(0)) for _ in range(2))
    integer, chances = getattr(twin, _INTEGER_METHOD[cls]), np.full(40, 0.025)
    return all(
        chooser.choice(count) == integer(count)
        and chooser.choice(40, p=chances) == np.sum(chances.cumsum() <= twin.random())
        for count in (1, 5, 99, 2**40, 7)
    )


def _choice(t: Tracer, receiver: Sym, options: Any, chances: Any) -> Operand:
    options = options if _is_number(options, "iu") else _vector(t, options)
    weights = _vector(t, chances)
    is_plain = chances is None or (weights is not None and weights.type.dtype == np.float64)
    if options is None or not is_plain:
        return None
    count = options.type.shape[0] if is_array(options) else numbers.to_int(t, options)
    if weights is None:
        position = numbers.to_int(t, _integer(t, receiver, 0, count))
    else:
        facts.ensure_equal(t, weights.type.shape[0], count, "the chances are not one for each")
        position = _weighted(t, receiver, weights)
    if not is_array(options):
        return position
    return t.value(Scalar(options.type.dtype), Op.LOAD, [options, position])


def _vector(t: Tracer, value: Any) -> Value | None:
    if type(value) in (list, tuple) and 0 < len(value) <= _MAX_OPTIONS:
        return creation.asarray(t, value) if all(map(_is_number, value)) else None
    return value if is_array(value) and value.type.ndim == 1 else None


def _weighted(t: Tracer, receiver: Sym, chances: Value) -> Operand:
    """A position. The running total ends at exactly 1, which no draw reaches."""

    def apply(function: Any, *operands: Operand) -> Operand:
        return elementwise.apply(t, function, operands)

    why = "the chances are negative, or do not add up to 1"
    facts.ensure(t, chances.type.shape[0] - 1, why)
    is_sound = apply(
        np.logical_and, apply(np.greater_equal, chances, 0), apply(np.less, chances, 2)
    )
    t.check(t.call(np.all, is_sound), why)
    running = t.call(np.cumsum, chances)
    total = t.call(operator.getitem, running, -1)
    t.check(apply(np.less, apply(np.absolute, apply(np.subtract, total, 1)), _TOLERANCE), why)
    unit = _emit(t, receiver, "random", [], FLOAT)
    passed = apply(np.less_equal, apply(np.divide, running, total), unit)
    return numbers.to_int(t, reductions.reduce(t, np.add, passed, None, None, False))


def _distribution(
    t: Tracer, receiver: Sym, name: str, given: Sequence[Sym], size: Sizes
) -> Operand:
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
    return _emit(t, receiver, name, operands, kind, size).operand


# Python's generator

_ARITIES = {
    "random": (0,), "uniform": (2,), "expovariate": (1,),
    "randrange": (1, 2), "randint": (2,), "choice": (1,),
}  # fmt: skip
#: Its methods are built on these, which a program may replace.
_SOURCES = ("random", "getrandbits", "randrange", "_randbelow")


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
    found = {name: getattr(Random, name, None) for name in _SOURCES}
    if own.keys() & _SOURCES or not all(map(_is_pythons, found.values())):
        return False
    for name, method in found.items():
        outside.test(t, receiver, name, "{1} not in {0}.__dict__", name)
        outside.test(t, Random, name, f"{{0}}.{name} is {{1}}", method)
    return True


def _is_pythons(method: Any) -> bool:
    if type(method) is types.FunctionType:
        return method.__globals__ is vars(random)
    return type(method) is types.MethodDescriptorType
