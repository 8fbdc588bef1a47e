"""From a module of IR to addresses that can be called."""

from __future__ import annotations

import collections
import ctypes
import functools
import hashlib
import marshal
import struct
import threading
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from tracejit import forks
from tracejit.backend import compiler, linker, native, symbols
from tracejit.backend.builder import Module
from tracejit.backend.target import Target, host, host_features, vector_bytes
from tracejit.cache import installation, store

__all__ = [
    "Loaded",
    "assembly",
    "drop_spare_memory",
    "find",
    "host_features",
    "load",
    "load_fixed",
    "python_function",
    "vector_bytes",
]

_RECENT_MODULES = 256
_METH_FASTCALL = 0x80
#: A `PyMethodDef`: the name, the function, its flags and its docstring.
_METHOD_DEFINITION = "PPiP"


class _Object(NamedTuple):
    """Object code, with the names that it needs and those that it offers."""

    code: bytes
    externals: list[str]
    exports: list[str]


def _compiled(module: Module, text: str) -> _Object:
    code = compiler.object_code(text)
    # The IR does not name the helpers that LLVM chose to call, such as half conversions.
    helpers = [name for name in native.NAMES if name.encode() in code]
    needed = {*module.externals, *helpers} - module.functions.keys()
    exports = [name for name, fn in module.functions.items() if fn.public]
    return _Object(code, sorted(needed), exports)


def _on_disk(key: str) -> str:
    return f"linkable code {compiler.fingerprint()} {key}"


class Loaded(dict[str, int]):
    """The addresses of a module's public functions, valid while this object lives."""

    def __init__(self, key: str, unit: _Object, from_disk: bool, cache: bool) -> None:
        needed = set(unit.externals)
        self._support = {name: _load_support(name, cache) for name in needed & native.NAMES}
        imports = {name: part[name] for name, part in self._support.items()}
        imports |= {name: symbols.address(name) for name in needed - native.NAMES}
        self._memory, addresses = linker.link(unit.code, imports, unit.exports)
        super().__init__(addresses)
        #: The key finds this code again, in any process. The externals are the symbols it needs.
        self.key, self.externals = key, unit.externals
        #: Whether the code came from the disk cache, when this process first loaded it.
        self.from_disk = from_disk
        self._unsaved = None if from_disk else unit

    def _save(self) -> None:
        """Write to disk all that another process needs in order to load this."""
        if self._unsaved:
            store.write(_on_disk(self.key), marshal.dumps(tuple(self._unsaved)))
            self._unsaved = None
        for part in self._support.values():
            part._save()


_lock = threading.RLock()
_in_use: weakref.WeakValueDictionary[str, Loaded] = weakref.WeakValueDictionary()
#: Kept alive so that a closure made again and again is compiled once.
_recent: collections.OrderedDict[str, Loaded] = collections.OrderedDict()
#: The support library's parts, by symbol. They are never unloaded: workers may be running them.
_support: dict[str, Loaded] = {}


def load(module: Module, *, cache: bool = False) -> Loaded:
    """Compile `module`, unless its code is in memory or, with `cache`, on disk.

    Raises `symbols.UnknownSymbolError` if it names something that does not exist.
    """
    text = str(module)
    return _load(hashlib.sha256(text.encode()).hexdigest(), lambda: _compiled(module, text), cache)


def load_fixed(name: str, build: Callable[[], Module], cache: bool) -> Loaded:
    """Load a module that depends on nothing but tracejit itself, and is built only if need be."""
    key = f"{name} {installation.FINGERPRINT}"
    return _load(key, lambda: _compiled(module := build(), str(module)), cache)


def _load(key: str, compile_it: Callable[[], _Object], cache: bool) -> Loaded:
    with _lock:
        return find(key, cache) or _keep(Loaded(key, compile_it(), False, cache), cache)


def find(key: str, cache: bool) -> Loaded | None:
    """The code with this key, if it is in memory or, with `cache`, on disk."""
    with _lock:
        loaded = _in_use.get(key)
        if loaded is None and cache and (stored := store.read(_on_disk(key))):
            loaded = Loaded(key, _Object(*marshal.loads(stored)), True, cache)
        return loaded and _keep(loaded, cache)


def _keep(loaded: Loaded, cache: bool) -> Loaded:
    if cache:
        loaded._save()
    _in_use[loaded.key] = _recent[loaded.key] = loaded
    _recent.move_to_end(loaded.key)
    if len(_recent) > _RECENT_MODULES:
        _recent.popitem(last=False)
    return loaded


def _load_support(name: str, cache: bool) -> Loaded:
    if name not in _support:
        part = native.prepare(name)
        loaded = load_fixed(part, functools.partial(native.module_defining, name), cache)
        _support.update(dict.fromkeys(loaded, loaded))
    return _support[name]


def support_address(name: str) -> int:
    with _lock:
        return _load_support(name, cache=False)[name]


def drop_spare_memory() -> None:
    """Free the scratch blocks that are kept between calls."""
    with _lock:
        if loaded := _support.get("tj_drop_spares"):
            ctypes.PYFUNCTYPE(None)(loaded["tj_drop_spares"])()


def assembly(module: Module, target: Target | None = None) -> str:
    """The optimised code as text, for the host or for one such as `target.NEON`."""
    with _lock:
        return compiler.assembly(str(module), target or host())


_new_builtin = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.py_object
)(("PyCFunction_NewEx", ctypes.pythonapi))


def python_function(loaded: Loaded, name: str, self_object: object) -> Callable[..., Any]:
    """Wrap `PyObject *name(PyObject *self, PyObject *const *args, Py_ssize_t nargs)`."""
    text = name.encode()
    location = ctypes.cast(ctypes.c_char_p(text), ctypes.c_void_p).value
    definition = struct.pack(_METHOD_DEFINITION, location, loaded[name], _METH_FASTCALL, 0)
    # `__module__` is the one slot, beside `self`, where a builtin can own anything. It reads its
    # definition even as it is freed, and the collector empties any container but a tuple first.
    owned = loaded, text, definition
    function: Callable[..., Any] = _new_builtin(
        definition, ctypes.py_object(self_object), ctypes.py_object(owned)
    )
    return function


def _guard_forks() -> None:
    """Make a fork wait until no other thread is inside LLVM, or the child would hang."""
    for lock in compiler.llvm_lock(), _lock:
        if lock is not None:
            forks.register_at_fork(
                before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
            )


_guard_forks()
