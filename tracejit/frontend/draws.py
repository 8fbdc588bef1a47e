"""Single random numbers that a loop draws, in a form that a kernel can take over.

The arguments are checked first, so the draw itself cannot raise and its type needs no guard.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from random import Random
from typing import Any

import numpy as np
from numpy.random import Generator, RandomState

from tracejit.frontend import library_calls, opaque, outside, snapshots
from tracejit.frontend.lowered_calls import opened
from tracejit.frontend.state import Tracer
from tracejit.frontend.symbolic import Sym, class_of, is_concrete
from tracejit.ir import forms
from tracejit.ir.nodes import Op
from tracejit.ir.poly import Index, interval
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

#: The parameters of each of NumPy's methods before `size`, with their defaults.
_PARAMETERS: dict[str, dict[str, Any]] = {
    "random": {},
    "standard_normal": {},
    "standard_exponential": {},
    "uniform": {"low": 0.0, "high": 1.0},
    "normal": {"loc": 0.0, "scale": 1.0},
    "lognormal": {"mean": 0.0, "sigma": 1.0},
    "exponential": {"scale": 1.0},
    "gamma": {"shape": None, "scale": 1.0},
    "beta": {"a": None, "b": None},
    "poisson": {"lam": 1.0},
    "binomial": {"n": None, "p": None},
    "integers": {"low": None, "high": None},
    "randint": {"low": None, "high": None},
    "choice": {"a": None},
}
_SYNONYMS = {"rand": "random", "random_sample": "random", "randn": "standard_normal"}
_PYTHON_ARITIES = {
    "random": (0,), "uniform": (2,), "expovariate": (1,),
    "randrange": (1, 2), "randint": (2,), "choice": (1,),
}  # fmt: skip
_PYTHON_SOURCES = ("random", "getrandbits")
#: The method that gives an integer from `low` up to, and without, `high`.
_BOUNDED = {Generator: "integers", RandomState: "randint", Random: "randrange"}
_LIMITS = {"lam": 1e18, "p": 1.0}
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
        given = _bound(name, args, kwargs) if hasattr(class_of(receiver), name) else None
        result = None if given is None else _from_numpy(t, receiver, name, given)
    if result is not None:
        t.snapshot = snapshots.after(t, result)
    return result


def _from_numpy(t: Tracer, receiver: Sym, name: str, given: Mapping[str, Sym]) -> Operand:
    cls: Any = class_of(receiver)
    if name == "choice":
        return _choice(t, receiver, opened(t, given["a"])) if _chooses_by_index(cls) else None
    if name == _BOUNDED[cls]:
        low, high = (0, given["low"]) if given["high"] is None else given.values()
        return _integer(t, receiver, low, high) if _is(low, "iu") and _is(high, "iu") else None
    if all(_is(x, "iu" if key == "n" else "iuf") for key, x in given.items()):
        return _distribution(t, receiver, _SYNONYMS.get(name, name), given)
    return None


def _from_python(t: Tracer, receiver: Sym, name: str, args: Sequence[Sym]) -> Operand:
    if len(args) not in _PYTHON_ARITIES.get(name, ()):
        return None
    items = opened(t, args[0]) if name == "choice" else args
    if type(items) not in (list, tuple) or not all(_is(x, "biuf") for x in items):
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
        return _integer(t, receiver, low, high) if _is(high, "i") else None
    for whole in (x for x in items if type_of(x) == INT):  # Python subtracts them exactly.
        numbers.within(t, whole, -numbers.EXACT, numbers.EXACT, "an int is too large for a float")
    operands = [numbers.to_float(t, x) for x in items]
    if name == "expovariate":
        t.check(numbers.test(t, np.not_equal, operands[0], 0.0), _INVALID)
    return _emit(t, receiver, name, operands, FLOAT).operand


def _is_unpatched(t: Tracer, receiver: Sym) -> bool:
    """Python's methods are built on two, which a program may replace."""
    own = getattr(outside.example(receiver), "__dict__", {})
    if any(name in own or name in vars(Random) for name in _PYTHON_SOURCES):
        return False
    for name in _PYTHON_SOURCES:
        outside.test(t, receiver, name, "{1} not in {0}.__dict__", name)
        outside.test(t, Random, name, "{1} not in {0}.__dict__", name)
    return True


def _bound(name: str, args: Sequence[Sym], kwargs: Mapping[str, Sym]) -> dict[str, Sym] | None:
    defaults = _PARAMETERS.get(_SYNONYMS.get(name, name))
    if defaults is None or len(args) > len(defaults):
        return None
    if not set(kwargs) <= set(list(defaults)[len(args) :]):
        return None
    return defaults | dict(zip(defaults, args, strict=False)) | dict(kwargs)


def _is(value: Sym, kinds: str) -> bool:
    is_huge = type(value) is int and not INT_MIN <= value <= INT_MAX
    return is_scalar(value) and type_of(value).dtype.kind in kinds and not is_huge


def _emit(t: Tracer, receiver: Sym, name: str, operands: Sequence[Operand], kind: Scalar) -> Value:
    method = getattr(cls := class_of(receiver), name)
    if is_concrete(receiver):  # A kernel is given its generator.
        receiver = opaque.at_entry(t, forms.COPY, receiver)
    opaque.effect(t, forms.call(len(operands) + 1), [method, receiver, *operands], keeps=False)
    node = t.body[-1]
    node.attrs |= {"draws": True, "needs_gil": cls is Random}
    node.results = []
    return node.define(kind)


def _integer(t: Tracer, receiver: Sym, low: Any, high: Any, as_int: bool = False) -> Operand:
    low, high = numbers.to_int(t, low), numbers.to_int(t, high)
    t.check(facts.compare(t, np.less, low, high), "there is nothing to choose from")
    cls: Any = class_of(receiver)
    kind = Scalar(INT.dtype) if cls is Generator else INT
    result = _emit(t, receiver, _BOUNDED[cls], [low, high], kind)
    result.low, result.high = max(interval(low)[0], INT_MIN), min(interval(high)[1], INT_MAX) - 1
    return numbers.to_int(t, result.operand) if as_int else result.operand


@functools.cache
def _chooses_by_index(cls: Any) -> bool:
    """NumPy does not promise that `choice` draws as its method for integers does."""
    left, right = (cls(np.random.PCG64(0)) for _ in range(2))
    return all(left.choice(n) == getattr(right, _BOUNDED[cls])(n) for n in (1, 5, 99, 2**40, 7))


def _choice(t: Tracer, receiver: Sym, options: Any) -> Operand:
    if _is(options, "iu"):
        return _integer(t, receiver, 0, options, as_int=True)
    if type(options) in (list, tuple) and 0 < len(options) <= _MAX_OPTIONS:
        options = creation.asarray(t, options) if all(_is(x, "biuf") for x in options) else None
    if not is_array(options) or options.type.ndim != 1:
        return None
    position: Index = _integer(t, receiver, 0, options.type.shape[0], as_int=True)
    return t.value(Scalar(options.type.dtype), Op.LOAD, [options, position])


def _distribution(t: Tracer, receiver: Sym, name: str, given: Mapping[str, Operand]) -> Operand:
    operands = [_parameter(t, key, value) for key, value in given.items()]
    if name == "uniform":
        width = numbers.binary(t, np.subtract, *operands[::-1])
        t.check(numbers.test(t, np.isfinite, width), _INVALID)
        if class_of(receiver) is Generator:
            _check_sign(t, width)
    kind = INT if name in ("poisson", "binomial") else FLOAT
    return _emit(t, receiver, name, operands, kind).operand


def _parameter(t: Tracer, key: str, value: Operand) -> Operand:
    if key == "n":
        facts.ensure(t, count := numbers.to_int(t, value), _INVALID)
        return count
    number = numbers.to_float(t, value)
    if key in ("scale", "sigma", "shape"):
        _check_sign(t, number)
    elif key in ("a", "b"):
        t.check(numbers.test(t, np.greater, number, 0.0), _INVALID)
    elif key in _LIMITS:
        t.check(numbers.test(t, np.greater_equal, number, 0.0), _INVALID)
        t.check(numbers.test(t, np.less_equal, number, _LIMITS[key]), _INVALID)
    return number


def _check_sign(t: Tracer, number: Operand) -> None:
    """NumPy refuses -0.0 too."""
    t.check(numbers.test(t, np.logical_not, numbers.test(t, np.signbit, number)), _INVALID)
