"""Pickling a trace for another process.

Only the trace's own parts and plain values are copied. Whatever has an identity is referred to:
by its place in the call's surroundings, or else by its name in a library. Anything else makes
the trace unfit to be stored.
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
from typing import Any

import numpy as np

from tracejit.frontend import protocols, stubs
from tracejit.frontend.examples import FLAGS_TYPE, GLOBAL_RNGS
from tracejit.ir.values import AXES
from tracejit.runtime.misses import describe
from tracejit.runtime.surroundings import codes_in, identify, is_library_class
from tracejit.runtime.wrapper import look_up

_PLAIN = frozenset({
    type(None), type(...), bool, int, float, complex, str, bytes, tuple, list, set, frozenset,
    range, slice,
})  # fmt: skip
_OWN_PACKAGES = tuple(
    f"tracejit.{name}"
    for name in ("ir", "ops", "frontend", "backend", "runtime", "reasons", "float_errors")
)


class NotPortable(Exception):
    """The trace holds something that has no counterpart in the other process."""


@functools.cache
def _everywhere() -> list[Any]:
    """The objects that every process has, but under no name of their own."""
    scope = vars(protocols)
    functions = [x for x in scope.values() if type(x) is types.FunctionType]
    codes = [code for function in functions for code in codes_in(function.__code__)]
    classes = [x for x in scope.values() if type(x) is type]
    return [*AXES, sys.modules, scope, FLAGS_TYPE, *GLOBAL_RNGS, *codes, *classes]


def is_everywhere(value: Any) -> bool:
    return any(value is each for each in _everywhere())


def _is_library(module: str) -> bool:
    package = module.partition(".")[0]
    is_standard = package in sys.stdlib_module_names and package != "__main__"
    return is_standard or package == "numpy" or module.startswith(_OWN_PACKAGES)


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
    if isinstance(value, type) and not is_library_class(value):
        places = []
    for module, name in places:
        if _is_library(module) and _look_up(module, name) is value:
            return module, name
    raise NotPortable(f"it holds {describe(value)}")


def _find(module: str, name: str, expected: tuple[Any, ...]) -> Any:
    found = _look_up(module, name)
    if found is None or identify(found) != expected:
        raise NotPortable(f"{module}.{name} is not what it was")
    return found


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, objects: Sequence[Any]) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._places = {id(value): k for k, value in enumerate(objects)}

    def persistent_id(self, value: Any) -> int | None:
        place = self._places.get(id(value))
        if place is None and type(value) is dict and value.keys() & {"__name__", "__builtins__"}:
            raise NotPortable("it holds the globals of code that the call does not name")
        return place

    def reducer_override(self, value: Any) -> Any:
        cls = type(value)
        if cls in _PLAIN or value is _find or isinstance(value, np.generic):
            return NotImplemented
        if isinstance(value, np.dtype):
            is_shared = value.isbuiltin == 1 and np.dtype(value.char) is value
            return (np.dtype, (value.char,)) if is_shared else NotImplemented
        if cls.__module__.startswith(_OWN_PACKAGES) or isinstance(value, enum.Enum):
            return NotImplemented  # The class is looked at in its turn.
        if cls is types.FunctionType and (origin := stubs.origin_of(value)):
            return stubs.call_stub, origin
        return _find, (*_name_of(value), identify(value))


class _Unpickler(pickle.Unpickler):
    objects: Sequence[Any]

    def persistent_load(self, place: Any) -> Any:
        return self.objects[place]


def dumps(value: Any, objects: Sequence[Any]) -> bytes:
    _Pickler(file := io.BytesIO(), [*_everywhere(), *objects]).dump(value)
    return file.getvalue()


def loads(data: bytes, objects: Sequence[Any]) -> Any:
    unpickler = _Unpickler(io.BytesIO(data))
    unpickler.objects = [*_everywhere(), *objects]
    return unpickler.load()
