"""The key under which a call's trace is stored: a digest of all that the call can reach.

A guard knows code, classes and library objects by their identity, which means nothing in another
process. So these are listed in an order that every process finds alike, and the key says what each
one is. Whatever can change, a class's structure included, is left to the guards. Data counts in the
key only so that calls that need different traces get different keys. None of the user's code runs.
"""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import enum
import functools
import hashlib
import itertools
import logging
import sys
import types
from collections.abc import Iterable, Iterator
from typing import Any, cast

from tracejit import origins
from tracejit.frontend.bytecode import cfg, dormant
from tracejit.frontend.bytecode.hooks import original
from tracejit.frontend.classes import home_of, in_class
from tracejit.frontend.model import region_entries
from tracejit.frontend.model.examples import MAX_NESTING, MAX_TUPLE, is_singleton
from tracejit.frontend.model.packages import Packages, codes_in, package_of
from tracejit.frontend.model.region_entries import FunctionEntry, LoopEntry
from tracejit.ir.arraylikes.kinds import stand_in_of
from tracejit.ir.closed import ClosedFunction
from tracejit.ir.originals import np, replaced_builtin
from tracejit.numpy_internals import ALIGNED, CONTIGUITY, WRITEABLE
from tracejit.runtime import jitted
from tracejit.runtime.signals import Arguments, Keywords
from tracejit.runtime.stored import user_data
from tracejit.runtime.stored.libraries import class_name, identify, is_library_class
from tracejit.runtime.stored.user_data import magnitude

logger = logging.getLogger("tracejit")

#: A call with more objects has no key. Once there are `_MAX_DATA`, rough data is left out.
_MAX_OBJECTS, _MAX_DATA = 10_000, 2_000
_MAX_ATTRIBUTES = 256
#: Only the start of a longer list or dict is looked at.
_MAX_ITEMS = 8
#: A longer string is no part of the key.
_MAX_TEXT_IN_KEY = 200
_FLAGS = CONTIGUITY | ALIGNED | WRITEABLE
#: The attributes to follow in an instance of a library class.
_PARTS: dict[type, tuple[str, ...]] = {
    ClosedFunction: ("name",),
    types.MethodType: ("__func__", "__self__"),
    functools.partial: ("func", "args", "keywords"),
    np.vectorize: ("pyfunc",),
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
    #: The strings, numbers and sizes. Those in lists and dicts come last, and may not correspond.
    data: list[Any]


class _NoKey(Exception):
    """A trace of this call would not hold in another process."""


def key_of(function: types.FunctionType, args: Arguments, kwargs: Keywords) -> CallKey | None:
    """The call's key, or None if its trace cannot be stored."""
    if replaced_builtin():
        return None
    walk = _Walk(function)
    try:
        walk.run(args, kwargs)
    except Exception as error:  # Whatever the cause, the call can do without the disk cache.
        logger.debug("%s will be traced in each process: %r", function.__name__, error)
        return None
    parts = (walk.facts, sorted(walk.rough_facts)), walk.places
    digest, places = (hashlib.sha256(repr(x).encode(errors="backslashreplace")) for x in parts)
    return CallKey(digest.hexdigest(), places.digest(), walk.objects, walk.data)


def _is_ours(module: Any) -> bool:
    return type(module) is str and module.partition(".")[0] == "tracejit"


def _is_short_text(value: Any) -> bool:
    return type(value) is str and len(value) < _MAX_TEXT_IN_KEY


def _load_if_lazy(scope: dict[str, Any], name: str) -> None:
    """Some names are loaded on first use, and the key must not depend on whether that has come."""
    numpy, ours = sys.modules["numpy"], sys.modules["tracejit"]
    if scope is vars(numpy) and name in ("fft", "ma", "polynomial", "random"):
        getattr(numpy, name)
    elif scope is vars(ours) and name in ours.__all__:
        getattr(ours, name)


def _names_among(values: tuple[Any, ...], depth: int = MAX_NESTING) -> Iterator[str]:
    """The short strings in nested tuples, such as those that describe a loop's iterator."""
    for value in values[:_MAX_ITEMS]:
        if _is_short_text(value):
            yield value
        elif type(value) is tuple and depth:
            yield from _names_among(value, depth - 1)


def _check_metaclass(cls: type) -> None:
    if type(cls) is not type and any(
        type(in_class(type(cls), name)) is types.FunctionType for name in _METACLASS_HOOKS
    ):
        raise _NoKey("it reaches a metaclass that could notice")


def _attributes(instance: Any) -> Iterator[tuple[Any, Any]]:
    """The names and values in an instance's `__dict__` and in its slots."""
    for base in type(instance).__mro__:
        for name, getter in vars(base).items():
            is_dict = name == "__dict__" and type(getter) is types.GetSetDescriptorType
            if is_dict or type(getter) is types.MemberDescriptorType:
                with contextlib.suppress(AttributeError):
                    found = getter.__get__(instance)
                    is_namespace = name == "__dict__" and type(found) is dict
                    yield from found.items() if is_namespace else [(name, found)]


def _cells_of(function: types.FunctionType) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:
            yield ...


def _names_in(code: types.CodeType, header: int | None = None) -> list[str]:
    """The global and attribute names in some code, or in one of its loops and what that defines."""
    if header is None:
        return list(dict.fromkeys(name for each in codes_in(code) for name in each.co_names))
    graph, names = cfg.analyse(code), list[str]()
    for block in sorted(graph.block_at[header].loop, key=lambda block: block.start):
        for instruction in graph.instructions[block.start : block.stop]:
            for part in instruction.arg if type(instruction.arg) is tuple else [instruction.arg]:
                if type(part) is types.CodeType:
                    names += _names_in(part)
                elif type(part) is str and part in code.co_names:
                    names.append(part)
    return list(dict.fromkeys(names))


class _Detail(enum.Enum):
    """How much the key says of some data. Of code, classes and functions it always says all."""

    #: For what a class holds.
    EXACT = enum.auto()
    #: For arguments, variables and attributes.
    USUAL = enum.auto()
    #: For what lists and dicts hold: only which kinds of item there are, in no order. A region's
    #: data depends on the iteration in which it is entered, so there only the arrays count at all.
    ROUGH = enum.auto()


class _Walk:
    """A breadth-first walk over what a call can reach, which records some facts of each object.

    Rough data waits until nothing else is left, so that its amount changes no other fact's place.
    """

    def __init__(self, root: types.FunctionType) -> None:
        self.facts: list[Any] = []
        self.rough_facts: set[str] = set()
        self.places: list[Any] = []
        self.objects: list[Any] = [root]
        self.data: list[Any] = []
        self._region = vars(root).get(region_entries.ATTRIBUTE)
        #: The number of each object seen, by its id. Holding the object keeps the id unique.
        self._numbers: dict[int, tuple[int, Any]] = {}
        self._seen_roughly: dict[int, Any] = {}
        self._pending = collections.deque[tuple[Any, _Detail]]()
        self._pending_rough = collections.deque[tuple[Any, _Detail]]()
        self._detail, self._count = _Detail.USUAL, 0
        self._packages, self._has_home = Packages(), False

    def run(self, args: Arguments, kwargs: Keywords) -> None:
        self.facts += len(args), tuple(kwargs)
        if self._region is None:
            self._reach(self.objects[:1])
        else:
            self._enter(self._region)
            # Guards pin these names, so they get places that the loop's own data cannot shift.
            self.data += *kwargs, *_names_among(args)
        # A loop's dead variables come and go with the way that its frame has run so far.
        values = [x for name, x in kwargs.items() if name != region_entries.SPARE]
        self._reach([*args, *kwargs, *values], self._region and _Detail.ROUGH)
        while queue := self._pending or self._pending_rough:
            value, self._detail = queue.popleft()
            _check_metaclass(type(value))
            if type(value) is types.FunctionType or (value is not None and is_singleton(value)):
                if self._detail is _Detail.ROUGH and id(value) in self._numbers:
                    continue
                self._detail = _Detail.USUAL
            elif self._region and self._detail is _Detail.USUAL:
                self._detail = _Detail.ROUGH
            if self._detail is not _Detail.ROUGH:
                self.facts.append(self._describe(value))
            elif (fact := self._describe(value)) and (
                type(value) is np.ndarray or not self._region
            ):
                self.rough_facts.add(repr(fact))

    def _reach(self, values: Iterable[Any], detail: _Detail | None = None) -> None:
        """Walk these too. Data may be left out, since a trace cannot refer to what is unlisted."""
        detail = detail or self._detail
        if detail is _Detail.ROUGH and self._count > _MAX_DATA:
            return
        found = [(value, detail) for value in values]
        (self._pending_rough if detail is _Detail.ROUGH else self._pending).extend(found)
        self._count += len(found)
        if self._count > _MAX_OBJECTS:
            raise _NoKey(f"it reaches more than {_MAX_OBJECTS} objects")

    def _is_new(self, value: Any) -> bool:
        if self._detail is _Detail.ROUGH:
            is_new = id(value) not in self._numbers and id(value) not in self._seen_roughly
            self._seen_roughly[id(value)] = value
            return is_new
        number = len(self._numbers)
        self.facts.append(known := self._numbers.setdefault(id(value), (number, value))[0])
        return known == number

    def _describe(self, value: Any) -> Any:
        cls = type(value)
        if value is None or cls is bool:
            return value
        if cls is np.ndarray:
            self.data += value.shape
            dtype = value.dtype.str if value.dtype.isbuiltin == 1 else repr(value.dtype)
            return dtype, [*map(magnitude, value.shape)], value.flags.num & _FLAGS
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
            return self._instance(value)
        self.objects.append(value)
        if cls is types.CodeType:
            return self._code(value)
        if issubclass(cls, type):
            return self._class(value)
        if issubclass(cls, np.dtype):
            return repr(value), repr(value.metadata)
        if issubclass(cls, enum.Enum) or cls is types.UnionType:
            self._detail = _Detail.EXACT
            return self._instance(value), int.__repr__(value) if issubclass(cls, int) else None
        if issubclass(cls, types.ModuleType) and cls is not types.ModuleType:
            raise _NoKey("it reaches a module that may load when it is looked at")
        return identify(value)

    def _datum(self, value: Any) -> Any:
        cls = type(value)
        self.data.append(user_data.kept(value))
        if self._detail is _Detail.ROUGH:
            return class_name(cls)
        if cls is int:
            return magnitude(value) if value.bit_length() < 64 else "vast"
        return value if cls is str and len(value) < _MAX_TEXT_IN_KEY else class_name(cls)

    def _container(self, value: Any, cls: type) -> Any:
        limit = MAX_TUPLE if len(value) <= MAX_TUPLE else _MAX_ITEMS
        is_kept = cls is tuple or self._detail is _Detail.EXACT
        items = list(itertools.islice(value.items() if cls is dict else value, limit))
        if cls is tuple or self._is_new(value):
            parts = itertools.chain.from_iterable(items) if cls is dict else items
            self._reach(parts, None if is_kept else _Detail.ROUGH)
        return cls.__name__, self._datum(len(value))

    def _code(self, code: types.CodeType) -> Any:
        if original(code) is not code:
            self._reach([original(code)])
            return "watched"
        self.places.append((code.co_filename, code.co_firstlineno, code.co_linetable))
        self._reach(each for each in code.co_consts if type(each) is types.CodeType)
        constants = [None if type(each) is types.CodeType else (each,) for each in code.co_consts]
        return [getattr(code, name) for name in _CODE_FIELDS], constants

    def _enter(self, region: LoopEntry | FunctionEntry) -> None:
        """Start from a region. Its function is only a stand-in."""
        code, scope = region.code, region.globals
        self._packages.own |= {origins.package_of(origins.file_of_code(code, scope))}
        self._has_home = True
        choices = {name: x for name, x in vars(region).items() if name not in ("code", "globals")}
        self.facts.append(choices)
        self._reach([code])
        builtins = scope.get("__builtins__", vars(sys.modules["builtins"]))
        for namespace in (scope, builtins if type(builtins) is dict else vars(builtins)):
            self._namespace(namespace, _names_in(code, choices.get("header")), set())

    def _find_home(self, code: Any) -> None:
        """The first function or class outside the platform is the one that the user has jitted."""
        file = code.__code__.co_filename if code is self.objects[0] else "<unknown>"
        is_adapter = origins.package_of(file) == origins.PLATFORM
        if not (self._has_home or is_adapter or package_of(code) == origins.PLATFORM):
            self._has_home = True
            self._packages.adopt(code)

    def _function(self, function: types.FunctionType) -> Any:
        home, code, scope = home_of(function), function.__code__, function.__globals__
        if code is jitted.CODE:
            self._reach([code, plain := vars(function).get("__wrapped__")])
            if type(plain) is types.FunctionType:
                self._packages.adopt(plain)
            return "jitted"
        self._find_home(function)
        if not self._packages.is_inlined(function):
            self.objects += [] if function.__closure__ else [function]
            self._reach(_cells_of(function) if _is_ours(home) else ())
            return identify(function)
        self.objects.append(dormant.lasting_code(function))  # Under `auto`, a copy with hooks.
        defaults, names = (
            (function.__defaults__, function.__kwdefaults__),
            _names_in(original(code)),
        )
        self._reach([original(code), *defaults, *_cells_of(function)])
        for namespace in (scope, cast(Any, function).__builtins__):
            self._namespace(namespace, names, set())
        return home, function.__module__, function.__name__, function.__qualname__

    def _namespace(self, scope: dict[str, Any], names: list[str], opened: set[int]) -> None:
        """Follow the names that some code uses, through as many modules as they lead to."""
        if self._is_new(scope):
            self.objects.append(scope)
        opened.add(id(scope))
        for name in names:
            if name not in scope:
                _load_if_lazy(scope, name)
            if name in scope:
                self.facts.append(name)
                self._reach([value := scope[name]])
                if type(value) is types.ModuleType and id(vars(value)) not in opened:
                    self._namespace(vars(value), names, opened)

    def _class(self, cls: type) -> Any:
        if _is_ours(cls.__module__):
            return identify(cls)
        self._find_home(cls)
        if not is_library_class(cls, self._packages):
            entries = (x for name, x in vars(cls).items() if name not in _IGNORED_CLASS_ENTRIES)
            self._reach([type(cls), cls.__bases__, *entries], _Detail.EXACT)
        return identify(cls)

    def _instance(self, value: Any) -> Any:
        cls = type(value)
        if issubclass(cls, jitted.JittedProxy):
            self._reach([value.func, cls])
            return None
        self._reach([cls])
        if issubclass(cls, tuple):
            self._reach([tuple(tuple.__iter__(value))])
        self._find_home(cls)
        if _is_ours(cls.__module__):
            is_open = stand_in_of(cls) is not None  # A `Variable`, but no gradient's journal.
        else:
            is_open = class_name(cls) in _NAMESPACES or not is_library_class(cls, self._packages)
        if not is_open:
            self._reach(getattr(value, name) for name in _PARTS.get(cls, ()))
            return None
        attributes = list(itertools.islice(_attributes(value), _MAX_ATTRIBUTES))
        is_deep = self._count > _MAX_DATA // 2 and self._detail is _Detail.USUAL
        self._reach(itertools.chain.from_iterable(attributes), _Detail.ROUGH if is_deep else None)
        return [name for name, _ in attributes if _is_short_text(name)]
