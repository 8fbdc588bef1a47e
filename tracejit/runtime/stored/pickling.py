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
from typing import Any, Literal, NamedTuple

from tracejit import origins
from tracejit.frontend.classes import is_named_tuple
from tracejit.frontend.effects import stubs
from tracejit.frontend.model.examples import ANY_BOOL, FLAGS_TYPE, GLOBAL_RNGS, UNKNOWN
from tracejit.frontend.model.packages import Packages, codes_in
from tracejit.frontend.model.profile import Profile
from tracejit.frontend.model.symbolic import assemble
from tracejit.ir import originals
from tracejit.ir.closed import ClosedFunction
from tracejit.ir.nodes import Node, is_computed
from tracejit.ir.originals import np
from tracejit.ir.values import AXES, Value
from tracejit.runtime.dotted_names import look_up
from tracejit.runtime.misses import describe
from tracejit.runtime.stored import user_data
from tracejit.runtime.stored.libraries import identify, is_library_class

_PLAIN = frozenset({
    type(None), type(...), bool, int, float, complex, str, bytes, tuple, list, set, frozenset,
    range, slice,
})  # fmt: skip
#: Instances of the classes in these are parts of a trace, and are copied.
_OWN_PACKAGES = tuple(
    f"tracejit.{name}"
    for name in (
        "ir", "ops", "frontend", "backend", "cache", "runtime", "reasons", "float_errors",
        "autodiff.annotations", "autodiff.dispatch", "autodiff.journal",
    )
)  # fmt: skip


#: Attributes of nodes that lead to the tracer's own state, and so to the user's data.
_WHILE_TRACING = "cache", "versions", "promotion"


class NotStorable(Exception):
    """The trace holds something that has no counterpart in the other process."""


#: The objects that every process has, but under no name of their own.
_WELL_KNOWN = (
    *AXES, sys.modules, originals.np, originals.math, FLAGS_TYPE, *GLOBAL_RNGS, UNKNOWN, ANY_BOOL,
)  # fmt: skip


def _is_library(module: str) -> bool:
    return module.partition(".")[0] in ("numpy", "tracejit") or not origins.is_users(
        origins.file_of_module(module)
    )


def _own_modules() -> list[types.ModuleType]:
    return [x for name, x in list(sys.modules.items()) if name.startswith("tracejit.") and x]


def _own_scope(module: str) -> dict[str, Any]:
    return vars(importlib.import_module(module))


def _own_global(module: str, name: str) -> Any:
    return _own_scope(module)[name]


@functools.cache
def _own_parts(module: str) -> list[Any]:
    """The functions and methods in one of our modules, and their code, in a fixed order."""
    entries = list(_own_scope(module).values())
    entries += [x for cls in entries if isinstance(cls, type) for x in vars(cls).values()]
    entries += [x.fget for x in entries if type(x) is property]
    entries += [x.__func__ for x in entries if type(x) in (classmethod, staticmethod)]
    functions = [x for x in entries if type(x) is types.FunctionType and x.__module__ == module]
    return [*functions, *(code for each in functions for code in codes_in(each.__code__))]


def _own_part(module: str, position: int) -> Any:
    return _own_parts(module)[position]


def _among_ours(value: Any) -> tuple[Any, ...] | None:
    """How to find a function, code or global of tracejit's again. The key covers all its source."""
    code = value.__code__ if type(value) is types.FunctionType else value
    for module in _own_modules():
        name, scope = module.__name__, vars(module)
        if type(code) is not types.CodeType:
            found = next((key for key, x in scope.items() if x is value), None)
            if found is not None and type(value) is not types.ModuleType:
                return _own_global, (name, found)
        elif code.co_filename == scope.get("__file__"):
            positions = (k for k, part in enumerate(_own_parts(name)) if part is value)
            return next(((_own_part, (name, k)) for k in positions), None)
    return None


def _look_up(module: str, name: str) -> Any:
    """Nothing is imported but parts of NumPy and of tracejit."""
    if module not in sys.modules and module.startswith(("numpy.", "tracejit.")):
        importlib.import_module(module)
    if type(found := look_up(module, name)) is property:
        return found.fget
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
            places += [("scipy.special", name), ("scipy.special._ufuncs", name)]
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


_MAKERS = _find, _new_value, _own_part, _own_global


class _Reference(NamedTuple):
    """Stands for an object that the loading process finds by itself."""

    kind: Literal["datum", "helper", "scope"]
    #: A position among the key's data, a helper's code, or the name of one of our modules.
    place: Any
    #: For a datum: its class's name, and what to use if the loading call has no such thing there.
    otherwise: Any = None


class _Pickler(pickle.Pickler):
    def __init__(
        self, file: io.BytesIO, objects: Sequence[Any], data: user_data.Positions, profile: Profile
    ) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self._places = {id(value): k for k, value in enumerate(objects)}
        self._helpers = {id(wrapper): code for code, wrapper in profile.wrappers.items()}
        self._data = data
        self.nodes: list[Node] = []
        #: The ids of the arrays that the tracer has made of constants. No other is ever an operand.
        self._tables: set[int] = set()

    def _example(self, value: Value) -> Any:
        """What to store in place of a value's example."""
        example = value.example
        if example is None or user_data.is_small(example):
            return example
        if is_computed(value) and not value.node.data:
            return None  # It is worked out again on demand.
        vague = user_data.magnitude(example) if type(example) is int else None
        if (position := self._data.get(example)) is not None:
            return _Reference("datum", position, (type(example).__name__, vague))
        return vague

    def persistent_id(self, value: Any) -> Any:
        if (place := self._places.get(id(value))) is not None:
            return place
        if type(value) is _Reference:
            return tuple(value)
        if id(value) in self._helpers:
            return tuple(_Reference("helper", self._helpers[id(value)]))
        if type(value) is dict and value.keys() & {"__name__", "__builtins__"}:
            name = str(value.get("__name__"))
            if name.startswith("tracejit.") and value is vars(sys.modules[name]):
                return tuple(_Reference("scope", name))
            raise NotStorable("it holds the globals of code that the call does not name")
        return None

    def reducer_override(self, value: Any) -> Any:
        cls = type(value)
        if cls in _PLAIN or any(value is x for x in _MAKERS) or isinstance(value, np.generic):
            return NotImplemented
        if cls is Node:
            self.nodes.append(value)
            for name in _WHILE_TRACING:  # A node of an abandoned attempt may still have them.
                vars(value).pop(name, None)
            self._tables.update(id(x) for x in value.inputs if type(x) is np.ndarray)
            # Pickle would copy these, and it is their identity that matters.
            for operand in (x for x in value.inputs if type(x) in (list, dict, set)):
                if self.persistent_id(operand) is None:
                    raise NotStorable(f"it holds a {type(operand).__name__}")
        if cls is Value:
            state = {name: getattr(value, name) for name in Value.__slots__}
            return _new_value, (), (None, state | {"example": self._example(value)})
        if cls is ClosedFunction:
            return cls, (value.parameters, value.region, value.name)
        if isinstance(value, np.dtype):
            is_shared = value.isbuiltin == 1 and np.dtype(value.char) is value
            return (np.dtype, (value.char,)) if is_shared else NotImplemented
        if id(value) in self._tables:
            return np.array, (value.tolist(), value.dtype)
        if cls in (np.finfo, np.iinfo):
            return cls, (value.dtype,)
        if cls is Profile:
            raise NotStorable("it holds the tracer's state")
        if cls.__module__.startswith(_OWN_PACKAGES) or isinstance(value, enum.Enum):
            return NotImplemented  # Pickled as usual. Its class then comes through here too.
        if is_named_tuple(cls):
            return assemble, (cls, [*tuple.__iter__(value)])
        if cls is types.FunctionType and (origin := stubs.origin_of(value)):
            return stubs.call_stub, origin
        try:
            return _find, (*_name_of(value), identify(value))
        except NotStorable:
            if (found := _among_ours(value)) is None:
                raise
            return found


class _Unpickler(pickle.Unpickler):
    objects: Sequence[Any]
    data: Sequence[Any]
    profile: Profile

    def persistent_load(self, place: Any) -> Any:
        if type(place) is int:
            return self.objects[place]
        kind, place, otherwise = place
        if kind == "datum":
            found = self.data[place] if place < len(self.data) else None
            return found if type(found).__name__ == otherwise[0] else otherwise[1]
        return self.profile.wrapper(place) if kind == "helper" else _own_scope(place)


def dumps(
    value: Any, objects: Sequence[Any], data: user_data.Positions, profile: Profile
) -> tuple[bytes, list[Node]]:
    """The pickle, and all the nodes in it. Some may no longer be in the trace's body."""
    pickler = _Pickler(file := io.BytesIO(), [*_WELL_KNOWN, *objects], data, profile)
    pickler.dump(value)
    return file.getvalue(), pickler.nodes


def loads(pickled: bytes, objects: Sequence[Any], data: Sequence[Any], profile: Profile) -> Any:
    unpickler = _Unpickler(io.BytesIO(pickled))
    unpickler.objects, unpickler.data, unpickler.profile = [*_WELL_KNOWN, *objects], data, profile
    return unpickler.load()
