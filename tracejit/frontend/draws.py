"""Single random numbers that a loop draws from NumPy, in a form that a kernel can take over.

The arguments are checked first, so the draw itself cannot raise and its type needs no guard.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.random import Generator, RandomState

from tracejit.frontend import library_calls, opaque, snapshots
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

#: Each method's parameters before `size`, with their defaults.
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
_BOUNDED = {Generator: "integers", RandomState: "randint"}
_LIMITS = {"lam": 1e18, "p": 1.0}
_MAX_OPTIONS = 16
_INVALID = "a distribution's parameter is out of range"


def draw(
    t: Tracer, receiver: Sym, name: str, args: Sequence[Sym], kwargs: Mapping[str, Sym]
) -> Sym:
    """Call a method of a random generator."""
    number = _single(t, receiver, name, args, kwargs)
    return library_calls.draw(t, receiver, name, args, kwargs) if number is None else number


def _single(
    t: Tracer, receiver: Sym, name: str, args: Sequence[Sym], kwargs: Mapping[str, Sym]
) -> Operand:
    """The number, or None if this call is not of that kind."""
    cls = class_of(receiver)
    if cls not in _BOUNDED or not t.loop_depth or t.snapshot is None or t.is_standalone:
        return None
    given = _bound(name, args, kwargs) if hasattr(cls, name) else None
    if given is None or not snapshots.can_continue(t):
        return None
    if name == "choice":
        result = _choice(t, receiver, opened(t, given["a"])) if _chooses_by_index(cls) else None
    elif name == _BOUNDED[cls]:
        low, high = (0, given["low"]) if given["high"] is None else given.values()
        result = _integer(t, receiver, low, high) if _is(low, "iu") and _is(high, "iu") else None
    elif all(_is(x, "iu" if key == "n" else "iuf") for key, x in given.items()):
        result = _distribution(t, receiver, _SYNONYMS.get(name, name), given)
    else:
        return None
    if result is not None:
        t.snapshot = snapshots.after(t, result)
    return result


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
    method = getattr(class_of(receiver), name)
    if is_concrete(receiver):  # A kernel is given its generator.
        receiver = opaque.at_entry(t, forms.COPY, receiver)
    opaque.effect(t, forms.call(len(operands) + 1), [method, receiver, *operands], keeps=False)
    node = t.body[-1]
    node.attrs["draws"], node.results = True, []
    return node.define(kind)


def _integer(t: Tracer, receiver: Sym, low: Any, high: Any, as_int: bool = False) -> Operand:
    low, high = numbers.to_int(t, low), numbers.to_int(t, high)
    t.check(facts.compare(t, np.less, low, high), "there is nothing to choose from")
    cls: Any = class_of(receiver)
    kind = INT if cls is RandomState else Scalar(INT.dtype)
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
