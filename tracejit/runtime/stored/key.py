"""The key under which a call's trace is stored: a digest of all that the call can reach.

A guard knows code, classes and library objects by their identity, which means nothing in another
process. So these are listed in an order that every process finds alike, and the key says what each
one is. Whatever can change, a class's structure included, is left to the guards. Data counts in the
key only so that calls that need different traces get different keys. None of the user's code runs.
"""

from __future__ import annotations

import dataclasses
import enum
import functools
import hashlib
import logging
import sys
import types
from collections.abc import Iterator
from typing import Any, cast

from tracejit import origins
from tracejit.frontend.classes import home_of, in_class, is_immutable
from tracejit.frontend.model.examples import MAX_TUPLE, is_singleton
from tracejit.frontend.model.packages import Packages, codes_in, package_of
from tracejit.ir.originals import np, replaced_builtin
from tracejit.ir.values import is_scalar
from tracejit.numpy_internals import ALIGNED, CONTIGUITY, WRITEABLE
from tracejit.runtime import jitted
from tracejit.runtime.signals import Arguments, Keywords
from tracejit.runtime.stored.user_data import magnitude

logger = logging.getLogger("tracejit")

_MAX_OBJECTS = 3_000
#: Only the start of a longer list or dict is looked at.
_MAX_ITEMS = 8
#: Limits on the length of a string that is part of the key, and of one that a stored trace may
#: depend on.
_MAX_TEXT_IN_KEY, _MAX_TEXT_KEPT = 200, 10_000
_FLAGS = CONTIGUITY | ALIGNED | WRITEABLE
#: The attributes to follow in an instance of a library class.
_PARTS: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__func__", "__self__"),
    functools.partial: ("func", "args", "keywords"),
    property: ("fget", "fset"),
    classmethod: ("__func__",),
    staticmethod: ("__func__",),
    slice: ("start", "stop", "step"),
    types.UnionType: ("__args__",),
}
#: Entries of a class that lead to nothing that a trace needs.
_IGNORED_CLASS_ENTRIES = frozenset(
    {"__doc__", "__annotations__", "__firstlineno__", "__abstractmethods__"}
)
#: `maketuple` tells `np.s_` from `np.index_exp`.
_IDENTIFYING_ATTRIBUTES = ("__module__", "__qualname__", "__name__", "maketuple")
#: Library classes whose attributes are the user's own.
_NAMESPACES = ("<class 'types.SimpleNamespace'>", "<class 'argparse.Namespace'>")
#: A metaclass that defines one of these would run the user's code during the walk.
_METACLASS_HOOKS = ("__eq__", "__hash__", "__getattribute__")
_CODE_FIELDS = (
    "co_code", "co_names", "co_varnames", "co_freevars", "co_cellvars", "co_argcount",
    "co_posonlyargcount", "co_kwonlyargcount", "co_flags", "co_qualname", "co_exceptiontable",
)  # fmt: skip


@dataclasses.dataclass(frozen=True)
class CallKey:
    digest: str
    #: A digest of the files and lines that the code comes from.
    places: bytes
    #: The objects that a trace may refer to. Two calls with one digest list them in the same order.
    objects: list[Any]
    #: The strings, numbers and sizes, which correspond in the same way.
    data: list[Any]


class _NoKey(Exception):
    """A trace of this call would not hold in another process."""


def key_of(function: types.FunctionType, args: Arguments, kwargs: Keywords) -> CallKey | None:
    """The call's key, or None if its trace cannot be stored."""
    if replaced_builtin():
        return None
    walk = _Walk(function)
    try:
        walk.run([function, tuple(args), *kwargs, *kwargs.values()])
    except Exception as error:  # Whatever the cause, the call can do without the disk cache.
        logger.debug("%s will be traced in each process: %r", function.__name__, error)
        return None
    digest, places = (
        hashlib.sha256(repr(part).encode(errors="backslashreplace")) for part in walk.record
    )
    return CallKey(digest.hexdigest(), places.digest(), walk.objects, walk.data)


def identify(value: Any) -> tuple[Any, ...]:
    """What tells a library's object from something that was put in its place."""
    cls = type(value)
    if cls is types.FunctionType:
        code = value.__code__
        return home_of(value), code.co_qualname, code.co_firstlineno
    if cls is types.ModuleType:
        return (vars(value).get("__name__"),)
    if issubclass(cls, type):
        return _class_name(value), _class_name(cls)
    names = (getattr(value, name, None) for name in _IDENTIFYING_ATTRIBUTES)
    return _class_name(cls), *names, value.types if cls is np.ufunc else None


def is_library_class(cls: type, packages: Packages) -> bool:
    """Whether a class's name identifies it. A class of the user's may claim any module."""
    module = sys.modules.get(cls.__module__) if type(cls.__module__) is str else None
    if is_immutable(cls):
        return True
    if type(module) is not types.ModuleType or packages.is_inlined(cls):
        return False
    return vars(module).get(cls.__qualname__) is cls


def _class_name(cls: type) -> str:
    return type.__repr__(cls)


def _attributes(instance: Any) -> Iterator[Any]:
    """An instance's `__dict__`, and the contents of its slots."""
    for base in type(instance).__mro__:
        for name, getter in vars(base).items():
            is_dict = name == "__dict__" and type(getter) is types.GetSetDescriptorType
            if is_dict or type(getter) is types.MemberDescriptorType:
                try:
                    yield getter.__get__(instance)
                except AttributeError:
                    yield ...


class _Walk:
    """A breadth-first walk over what a call can reach, which records some facts of each object."""

    def __init__(self, root: types.FunctionType) -> None:
        self._facts: list[Any] = []
        self._places: list[Any] = []
        self.record = self._facts, self._places
        self.objects: list[Any] = [root]
        self.data: list[Any] = []
        #: The number of each object seen, by its id. Holding the object keeps the id unique.
        self._numbers: dict[int, tuple[int, Any]] = {}
        self._pending: list[Any] = []
        self._packages, self._has_home = Packages(), False

    def run(self, roots: list[Any]) -> None:
        self._pending = roots
        for value in roots:
            if len(roots) > _MAX_OBJECTS:
                raise _NoKey(f"it reaches more than {_MAX_OBJECTS} objects")
            self._facts.append(self._describe(value))

    def _is_new(self, value: Any) -> bool:
        number = len(self._numbers)
        self._facts.append(known := self._numbers.setdefault(id(value), (number, value))[0])
        return known == number

    def _describe(self, value: Any) -> Any:
        cls = type(value)
        if type(cls) is not type and any(
            type(in_class(type(cls), name)) is types.FunctionType for name in _METACLASS_HOOKS
        ):
            raise _NoKey("it reaches a metaclass that could notice")
        if value is None or cls is bool:
            return value
        if cls is np.ndarray:
            return repr(value.dtype), [*map(self._datum, value.shape)], value.flags.num & _FLAGS
        if cls in (int, float, complex, str, bytes) or issubclass(cls, np.generic):
            return self._datum(value)
        if cls in (tuple, list, dict):
            return self._container(value, cls)
        if not self._is_new(value):
            return None
        if value is frozenset:  # The order of its items differs from process to process.
            raise _NoKey("it makes a frozenset")
        if cls is types.FunctionType:
            return self._function(value)
        if not is_singleton(value):
            self._instance(value)
            return None
        self.objects.append(value)
        if cls is types.CodeType:
            return self._code(value)
        if issubclass(cls, type):
            return self._class(value)
        if issubclass(cls, np.dtype):
            return repr(value), repr(value.metadata)
        if issubclass(cls, enum.Enum) or cls is types.UnionType:
            self._instance(value)
            return int.__repr__(value) if issubclass(cls, int) else None
        if issubclass(cls, types.ModuleType) and cls is not types.ModuleType:
            raise _NoKey("it reaches a module that may load when it is looked at")
        return identify(value)

    def _datum(self, value: Any) -> Any:
        cls = type(value)
        is_text = cls in (str, bytes)
        # Only what is short is kept, since a cached trace holds on to it.
        self.data.append(
            value if is_scalar(value) or (is_text and len(value) < _MAX_TEXT_KEPT) else None
        )
        if cls is int:
            return magnitude(value) if value.bit_length() < 64 else "vast"
        return value if cls is str and len(value) < _MAX_TEXT_IN_KEY else _class_name(cls)

    def _container(self, value: Any, cls: type) -> Any:
        limit = MAX_TUPLE if len(value) <= MAX_TUPLE else _MAX_ITEMS
        if cls is tuple or self._is_new(value):
            for item, _ in zip(value.items() if cls is dict else value, range(limit), strict=False):
                self._pending += item if cls is dict else (item,)
        return cls.__name__, self._datum(len(value))

    def _code(self, code: types.CodeType) -> Any:
        self._places.append((code.co_filename, code.co_firstlineno, code.co_linetable))
        inner = [each for each in code.co_consts if type(each) is types.CodeType]
        self._pending += inner
        constants = [None if type(each) is types.CodeType else (each,) for each in code.co_consts]
        return [getattr(code, name) for name in _CODE_FIELDS], constants

    def _find_home(self, code: Any) -> None:
        """The first function or class outside the platform is the one that the user has jitted."""
        file = code.__code__.co_filename if code is self.objects[0] else "<unknown>"
        is_adapter = origins.package_of(file) == origins.PLATFORM
        if not (self._has_home or is_adapter or package_of(code) == origins.PLATFORM):
            self._has_home = True
            self._packages.adopt(code)

    def _function(self, function: types.FunctionType) -> Any:
        home, code, scope = home_of(function), function.__code__, function.__globals__
        if home.startswith("tracejit.autodiff"):
            raise _NoKey("it uses gradients or Variables")
        if code is jitted.CODE:
            self._pending += code, (plain := vars(function).get("__wrapped__"))
            if type(plain) is types.FunctionType:
                self._packages.adopt(plain)
            return "jitted"
        self._find_home(function)
        if not self._packages.is_inlined(function):
            self.objects += [] if function.__closure__ else [function]
            return identify(function)
        self._pending += code, function.__defaults__, function.__kwdefaults__
        for cell in function.__closure__ or ():
            try:
                self._pending.append(cell.cell_contents)
            except ValueError:
                self._pending.append(...)
        names = list(dict.fromkeys(name for each in codes_in(code) for name in each.co_names))
        for namespace in (scope, cast(Any, function).__builtins__):
            self._namespace(namespace, names, set())
        return home, function.__module__, function.__name__, function.__qualname__

    def _namespace(self, scope: dict[str, Any], names: list[str], opened: set[int]) -> None:
        """Follow the names that some code uses, through as many modules as they lead to."""
        if self._is_new(scope):
            self.objects.append(scope)
        opened.add(id(scope))
        for name in names:
            if name in scope:
                self._facts.append(name)
                self._pending.append(value := scope[name])
                if type(value) is types.ModuleType and id(vars(value)) not in opened:
                    self._namespace(vars(value), names, opened)

    def _class(self, cls: type) -> Any:
        if str(cls.__module__).startswith("tracejit"):
            raise _NoKey("it uses gradients or Variables")
        self._find_home(cls)
        if not is_library_class(cls, self._packages):
            self._pending += type(cls), cls.__bases__
            self._pending += (
                x for name, x in vars(cls).items() if name not in _IGNORED_CLASS_ENTRIES
            )
        return identify(cls)

    def _instance(self, value: Any) -> None:
        cls = type(value)
        if issubclass(cls, jitted.JittedProxy):
            self._pending.append(value.func)
            self.objects.append(cls)
            return
        self._pending.append(cls)
        if issubclass(cls, tuple):
            self._pending.append(tuple(tuple.__iter__(value)))
        self._find_home(cls)
        if _class_name(cls) in _NAMESPACES or not is_library_class(cls, self._packages):
            self._pending += _attributes(value)
        else:
            self._pending += (getattr(value, name) for name in _PARTS.get(cls, ()))
