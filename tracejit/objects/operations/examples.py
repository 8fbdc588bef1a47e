"""Predicting what a call of CPython or NumPy gives, by making it on tiny examples.

Only functions that have no side effects are tried, and never on the user's objects. Without this,
all that follows `table = np.zeros((n, m))` would be compiled for a value of unknown type.
"""

from __future__ import annotations

import builtins
import collections
import contextlib
import math
import operator
import random
import types
from collections.abc import Sequence
from typing import Any

from tracejit.ir.originals import np
from tracejit.objects.core.path import Path
from tracejit.objects.model import kinds
from tracejit.objects.model.kinds import Kind
from tracejit.objects.model.shapes import Shape
from tracejit.objects.model.values import Const, Form, Mixed, Num, Ref, Value

_OF_NUMPY = """
    zeros ones empty full zeros_like ones_like empty_like full_like array asarray arange linspace
    eye copy sum mean min max argmin argmax argsort sort cumsum dot where clip round any all stack
    concatenate float64 float32 int64 int32
"""
_OF_BUILTINS = """
    int float complex str repr format round pow divmod chr ord bin hex hash abs len bytes bytearray
    getattr
"""
_PURE = {
    *(id(getattr(np, name)) for name in _OF_NUMPY.split()),
    *(id(getattr(builtins, name)) for name in _OF_BUILTINS.split()),
    *(
        id(x)
        for module in (math, operator)
        for x in vars(module).values()
        if x is not operator.call
    ),
}
#: The methods of these change nothing but their own object, which is an example too.
_PURE_METHODS = (str, bytes, int, float, np.ndarray, np.generic, random.Random.__base__)
_WRITING = ("tofile", "dump")
_SCALARS = {str: "1", bytes: b"1", float: 1.0, complex: 1j, type(None): None, range: range(2)}


class _NoExample(Exception):
    pass


def _of_kind(kind: Kind, shape: Shape | None, depth: int) -> Any:
    cls = kind.cls
    if cls is np.ndarray and kind.detail:
        return np.ones((2,) * kind.detail[1], kind.detail[0])
    if cls in _SCALARS:
        return _SCALARS[cls]
    if cls in (int, bool) or kind in kinds.DTYPES:
        return cls(1)
    if cls is random.Random:
        return random.Random(0)
    if shape is None or not depth:
        raise _NoExample
    if cls is tuple and kind.length is not None:
        return tuple(_of_shape(shape.part((kind.length, k)), depth - 1) for k in range(kind.length))
    if cls in (list, tuple, collections.deque):
        return cls([_of_shape(shape.part("item"), depth - 1)] * 2)
    raise _NoExample


def _of_shape(shape: Shape, depth: int) -> Any:
    if not (options := shape.predicted()):
        raise _NoExample
    return _of_kind(options[-1], shape, depth)


def _of_constant(value: Any) -> Any:
    cls = type(value)
    if cls is tuple:
        return tuple(map(_of_constant, value))
    if cls is int:
        return value if -2 <= value <= 1 else 1  # A size or an index, and perhaps an axis.
    is_dtype = cls is type and (
        value in (int, float, bool, complex) or issubclass(value, np.generic)
    )
    if is_dtype or cls is str or value is Ellipsis or isinstance(value, np.dtype):
        return value
    if cls is slice:
        return slice(None)
    return _of_kind(kinds.kind_of(value), None, 0)


def _of_value(p: Path, value: Value) -> Any:
    value = p.state.latest(value)
    if type(value) is Const:
        return _of_constant(value.value)
    if type(value) is Num or type(value) is Mixed:
        return _of_kind(value.kind if type(value) is Num else value.kinds[-1], None, 0)  # type: ignore[union-attr]
    if type(value) is Ref:
        return _of_kind(value.kind, value.shape, 3) if value.kind else _of_shape(value.shape, 3)
    thing = p.state.thing(value)
    if thing is not None and thing.form is Form.TUPLE:
        return tuple(_of_value(p, item) for item in thing.items)
    if thing is not None and thing.form is Form.ROW:
        return _of_kind(kinds.kind(np.ndarray, *thing.static), None, 0)
    if thing is not None and thing.form is Form.CALL and thing.static[0] is not super:
        return slice(None) if thing.static[0] is slice else range(2)
    raise _NoExample


def _is_pure(function: Any) -> bool:
    if type(function) is types.MethodDescriptorType:
        return function.__objclass__ in _PURE_METHODS and function.__name__ not in _WRITING
    return id(function) in _PURE or (type(function) is np.ufunc and "O" not in function.types[0])


def predict(
    p: Path, shape: Shape, function: Any, args: Sequence[Value], keywords: Sequence[str]
) -> None:
    """Add to `shape` what the call gives for examples of its arguments, if it can be tried."""
    if _is_pure(function):
        with contextlib.suppress(Exception), np.errstate(all="ignore"):
            examples = [_of_value(p, x) for x in args]
            named = {name: examples.pop() for name in reversed(keywords)}
            if (result := function(*examples, **named)) is not NotImplemented:
                p.knowledge.sample(shape, [result])
