"""Pickling a trace for another process.

Only the trace's own parts and plain values are copied. Whatever has an identity is referred to:
by its position among the objects of the call's key, or else by its name in a library. Anything else
makes the trace unfit to be stored. The examples of numbers are left behind (see `user_data.py`).
"""

from __future__ import annotations

import enum
import functools
import importlib
import io
import pickle
import sys
import types
from collections.abc import Sequence
from typing import Any, NamedTuple

from tracejit import origins
from tracejit.frontend.effects import stubs
from tracejit.frontend.model import polyfills
from tracejit.frontend.model.examples import FLAGS_TYPE, GLOBAL_RNGS
from tracejit.frontend.model.packages import Packages, codes_in
from tracejit.ir import originals
from tracejit.ir.nodes import Node, is_computed
from tracejit.ir.originals import np
from tracejit.ir.values import AXES, Value
from tracejit.runtime.dotted_names import look_up
from tracejit.runtime.misses import describe
from tracejit.runtime.stored import user_data
from tracejit.runtime.stored.key import identify, is_library_class

_PLAIN = frozenset({
    type(None), type(...), bool, int, float, complex, str, bytes, tuple, list, set, frozenset,
    range, slice,
})  # fmt: skip
_OWN_PACKAGES = tuple(
    f"tracejit.{name}"
    for name in ("ir", "ops", "frontend", "backend", "cache", "runtime", "reasons", "float_errors")
)


class NotStorable(Exception):
    """The trace holds something that has no counterpart in the other process."""


@functools.cache
def _well_known() -> list[Any]:
    """The objects that every process has, but under no name of their own."""
    scope = vars(polyfills)
    functions = [x for x in scope.values() if type(x) is types.FunctionType]
    codes = [code for function in functions for code in codes_in(function.__code__)]
    classes = [x for x in scope.values() if type(x) is type]
    modules = sys.modules, originals.np, originals.math
    return [*AXES, *modules, scope, FLAGS_TYPE, *GLOBAL_RNGS, *codes, *classes]


def is_well_known(value: Any) -> bool:
    return any(value is each for each in _well_known())


def _is_library(module: str) -> bool:
    if module.partition(".")[0] == "tracejit":
        return module.startswith(_OWN_PACKAGES)
    is_numpy = module.partition(".")[0] == "numpy"
    return is_numpy or origins.package_of(origins.file_of_module(module)) == origins.PLATFORM


def _look_up(module: str, name: str) -> Any:
    """Nothing is imported but parts of NumPy and of tracejit."""
    if module not in sys.modules and module.startswith(("numpy.", "tracejit.")):
        importlib.import_module(module)
    found = look_up(module, name)
    return getattr(found, "__func__", found) if type(found) is staticmethod else found


def _name_of(value: Any) -> tuple[str, str]:
    if type(value) is types.ModuleType:
        places = [(value.__name__, "")]
    else:
        name = getattr(value, "__qualname__", None) or getattr(value, "__name__", "?")
        owner = getattr(value, "__objclass__", value)
        places = [(getattr(owner, "__module__", None) or "", name)]
        if type(value) is np.ufunc:
            places += [(each, name) for each in list(sys.modules) if each.startswith("numpy")]
        elif isinstance(value, type) and value.__module__ == "builtins":
            places += [("types", each) for each in vars(types)]
    if isinstance(value, type) and not is_library_class(value, Packages()):
        places = []
    for module, name in places:
        if _is_library(module) and _look_up(module, name) is value:
            return module, name
    raise NotStorable(f"it holds {describe(value)}")


def _find(module: str, name: str, expected: tuple[Any, ...]) -> Any:
    found = _look_up(module, name)
    if found is None or identify(found) != expected:
        raise NotStorable(f"{module}.{name} is not what it was")
    return found


def _new_value() -> Value:
    return Value.__new__(Value)


class _Datum(NamedTuple):
    """Stands for what the loading call has at this position of its data."""

    position: int


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, objects: Sequence[Any], data: user_data.Positions) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._places = {id(value): k for k, value in enumerate(objects)}
        self._data, self._first_datum = data, len(objects)
        self.nodes: list[Node] = []

    def _example(self, value: Value) -> Any:
        """What to store in place of a value's example."""
        example = value.example
        if example is None or user_data.is_small(example):
            return example
        if is_computed(value) and not value.node.data:
            return None  # It is worked out again on demand.
        if (position := self._data.get(example)) is not None:
            return _Datum(position)
        return user_data.magnitude(example) if type(example) is int else None

    def persistent_id(self, value: Any) -> int | None:
        if type(value) is _Datum:
            return self._first_datum + value.position
        place = self._places.get(id(value))
        if place is None and type(value) is dict and value.keys() & {"__name__", "__builtins__"}:
            raise NotStorable("it holds the globals of code that the call does not name")
        return place

    def reducer_override(self, value: Any) -> Any:
        cls = type(value)
        if cls in _PLAIN or value is _find or value is _new_value or isinstance(value, np.generic):
            return NotImplemented
        if cls is Node:
            self.nodes.append(value)
        if cls is Value:
            state = {name: getattr(value, name) for name in Value.__slots__}
            return _new_value, (), (None, state | {"example": self._example(value)})
        if isinstance(value, np.dtype):
            is_shared = value.isbuiltin == 1 and np.dtype(value.char) is value
            return (np.dtype, (value.char,)) if is_shared else NotImplemented
        if cls in (np.finfo, np.iinfo):
            return cls, (value.dtype,)
        if cls.__module__.startswith(_OWN_PACKAGES) or isinstance(value, enum.Enum):
            return NotImplemented  # Pickled as usual. Its class then comes through here too.
        if cls is types.FunctionType and (origin := stubs.origin_of(value)):
            return stubs.call_stub, origin
        return _find, (*_name_of(value), identify(value))


class _Unpickler(pickle.Unpickler):
    objects: Sequence[Any]

    def persistent_load(self, place: Any) -> Any:
        return self.objects[place]


def dumps(
    value: Any, objects: Sequence[Any], data: user_data.Positions
) -> tuple[bytes, list[Node]]:
    """The pickle, and all the nodes in it. Some may no longer be in the trace's body."""
    pickler = _Pickler(file := io.BytesIO(), [*_well_known(), *objects], data)
    pickler.dump(value)
    return file.getvalue(), pickler.nodes


def loads(pickled: bytes, objects: Sequence[Any], data: Sequence[Any]) -> Any:
    unpickler = _Unpickler(io.BytesIO(pickled))
    unpickler.objects = [*_well_known(), *objects, *data]
    return unpickler.load()
