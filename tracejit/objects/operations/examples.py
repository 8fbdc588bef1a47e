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
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from tracejit.ir.originals import np
from tracejit.objects.core import boxing
from tracejit.objects.core.path import Path
from tracejit.objects.model import kinds
from tracejit.objects.model.kinds import Kind
from tracejit.objects.model.shapes import LONG, Shape
from tracejit.objects.model.values import ARRAYS, Const, Form, Mixed, Num, Ref, Value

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
_MOST_ELEMENTS = 1 << 17
_WRITING = ("tofile", "dump")
_SCALARS = {str: "1", bytes: b"1", float: 1.0, complex: 1j, type(None): None, range: range(2)}


_Numbers = TypeVar("_Numbers", bound=Sequence[Any])


class _NoExample(Exception):
    pass


class _Examples:
    """Makes examples. Those that are `is_faithful` have the lengths of the real values, if short.

    A long or unknown length is then one that is too long to be predicted. Otherwise all is tiny,
    which also suits a constant that is an axis or an index.
    """

    def __init__(self, p: Path, is_faithful: bool) -> None:
        self._p, self._is_faithful = p, is_faithful
        self._count = LONG if is_faithful else 1

    def _lengths(self, axes: Iterable[list[int]]) -> list[int]:
        found = [max(x) if self._is_faithful and x else self._count + 1 for x in axes]
        return self._modest(found)

    def _modest(self, numbers: _Numbers) -> _Numbers:
        """They may be the shape of an array, which is about to be made."""
        if math.prod(abs(x) or 1 for x in numbers if type(x) is int) > _MOST_ELEMENTS:
            raise _NoExample
        return numbers

    def of_kind(self, kind: Kind, shape: Shape | None = None, depth: int = 0) -> Any:
        cls = kind.cls
        if cls is np.ndarray and kind.detail:
            dtype, rank = kind.detail
            return np.ones(self._lengths(shape.axes(rank) if shape else [[]] * rank), dtype)
        if cls in _SCALARS:
            return _SCALARS[cls]
        if cls in (int, bool) or kind in kinds.DTYPES:
            return cls(self._count if cls is int else 1)
        if cls is random.Random:
            return random.Random(0)
        if shape is None or not depth:
            raise _NoExample
        if cls is tuple and kind.length is not None:
            parts = (shape.part((kind.length, k)) for k in range(kind.length))
            return self._modest(tuple(self.of_shape(part, depth - 1) for part in parts))
        if cls in (list, tuple, collections.deque):
            item = self.of_shape(shape.part("item"), depth - 1)
            if self._is_faithful and type(item) is not float:  # It may be a shape, or be nested.
                raise _NoExample
            return cls([item] * (self._count + 1))
        raise _NoExample

    def of_shape(self, shape: Shape, depth: int) -> Any:
        if not (options := shape.predicted()):
            raise _NoExample
        return self.of_kind(options[-1], shape, depth)

    def of_constant(self, value: Any) -> Any:
        cls = type(value)
        if cls is tuple:
            return self._modest(tuple(map(self.of_constant, value)))
        if cls is int:
            return value if -self._count - 1 <= value <= self._count else self._count
        is_dtype = cls is type and (
            value in (int, float, bool, complex) or issubclass(value, np.generic)
        )
        if is_dtype or cls is str or value is Ellipsis or isinstance(value, np.dtype):
            return value
        if cls is slice:
            return value if self._is_faithful else slice(None)
        return self.of_kind(kinds.kind_of(value))

    def of_value(self, value: Value) -> Any:
        p = self._p
        value = p.state.latest(value)
        if type(value) is Const:
            return self.of_constant(value.value)
        if type(value) is Num or type(value) is Mixed:
            return self.of_kind(value.kind if isinstance(value, Num) else value.kinds[-1])
        if type(value) is Ref:
            kind, shape = value.kind, value.shape
            return self.of_kind(kind, shape, 3) if kind else self.of_shape(shape, 3)
        if (thing := p.state.thing(value)) is None:
            raise _NoExample
        if thing.form is Form.TUPLE:
            return self._modest(tuple(map(self.of_value, thing.items)))
        if thing.form in ARRAYS:  # The call is about to allocate it anyway.
            return self.of_value(boxing.real(p, value))
        if thing.form is Form.CALL and thing.static[0] is slice:
            bounds = [x.value for x in map(p.state.latest, thing.items) if type(x) is Const]
            is_known = self._is_faithful and len(bounds) == len(thing.fields)
            if self._is_faithful and not is_known:
                raise _NoExample
            return slice(*bounds) if is_known else slice(None)
        if thing.form is Form.CALL and thing.static[0] is range:
            return range(self._count + 1)
        raise _NoExample


def _is_pure(function: Any) -> bool:
    if type(function) is types.MethodDescriptorType:
        return function.__objclass__ in _PURE_METHODS and function.__name__ not in _WRITING
    return id(function) in _PURE or (type(function) is np.ufunc and "O" not in function.types[0])


def predict(
    p: Path, shape: Shape, function: Any, args: Sequence[Value], keywords: Sequence[str]
) -> None:
    """Add to `shape` what the call gives for examples of its arguments, if it can be tried."""
    if not _is_pure(function):
        return
    for is_faithful in (True, False):
        with contextlib.suppress(Exception), np.errstate(all="ignore"):
            examples = [*map(_Examples(p, is_faithful).of_value, args)]
            named = {name: examples.pop() for name in reversed(keywords)}
            result = function(*examples, **named)
            # Only an array's length is worth a guess, and a large int would mislead.
            if type(result) is np.ndarray if is_faithful else result is not NotImplemented:
                p.knowledge.sample(shape, [result], with_lengths=is_faithful)
                return
