"""From a module of IR to addresses that can be called."""

from __future__ import annotations

import collections
import ctypes
import hashlib
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any

from llvmlite.binding import ffi

from tracejit.backend import compiler, disk_cache, linker, support, symbols
from tracejit.backend.builder import Module
from tracejit.backend.target import Target, host, host_features, vector_bytes

__all__ = ["Loaded", "assembly", "host_features", "load", "python_function", "vector_bytes"]

_RECENT_MODULES = 256
_METH_FASTCALL = 0x80


class _MethodDefinition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


class Loaded(dict[str, int]):
    """The addresses of a module's public functions, valid while this object lives."""

    def __init__(self, module: Module, key: str, code: bytes, from_disk: bool, cache: bool) -> None:
        # The IR does not name the helpers that LLVM chose to call, such as half conversions.
        helpers = [name for name in support.NAMES if name.encode() in code]
        needed = {*module.externals, *helpers} - module.functions.keys()
        self._support = {name: _load_support(name, cache) for name in needed & support.NAMES}
        imports = {name: part[name] for name, part in self._support.items()}
        imports |= {name: symbols.address(name) for name in needed - support.NAMES}
        exports = [name for name, fn in module.functions.items() if fn.public]
        self._memory, addresses = linker.link(code, imports, exports)
        super().__init__(addresses)
        #: Whether the code came from the disk cache, when this process first loaded it.
        self.from_disk = from_disk
        self._unsaved = None if from_disk else (key, code)

    def _save(self) -> None:
        """Write to disk all that another process needs in order to load this."""
        if self._unsaved:
            disk_cache.write(*self._unsaved)
            self._unsaved = None
        for part in self._support.values():
            part._save()


_lock = threading.RLock()
_in_use: weakref.WeakValueDictionary[str, Loaded] = weakref.WeakValueDictionary()
#: Kept alive so that a closure made again and again is compiled once.
_recent: collections.OrderedDict[str, Loaded] = collections.OrderedDict()
#: Kept for good, since workers may be running it.
_support: dict[str, Loaded] = {}


def load(module: Module, *, cache: bool = False) -> Loaded:
    """Compile `module`, unless its code is in memory or, with `cache`, on disk.

    Raises `symbols.UnknownSymbolError` if it names something that does not exist.
    """
    text = str(module)
    key = f"object code {compiler.fingerprint()} {hashlib.sha256(text.encode()).hexdigest()}"
    with _lock:
        loaded = _in_use.get(key)
        if loaded is None:
            stored = disk_cache.read(key) if cache else None
            code = stored or compiler.object_code(text)
            loaded = _in_use[key] = Loaded(module, key, code, bool(stored), cache)
        if cache:
            loaded._save()
        _recent[key] = loaded
        _recent.move_to_end(key)
        if len(_recent) > _RECENT_MODULES:
            _recent.popitem(last=False)
        return loaded


def _load_support(name: str, cache: bool) -> Loaded:
    if name not in _support:
        part = load(support.module_defining(name), cache=cache)
        _support.update(dict.fromkeys(part, part))
    return _support[name]


def assembly(module: Module, target: Target | None = None) -> str:
    """The optimised code as text, for the host or for one such as `target.NEON`."""
    with _lock:
        return compiler.assembly(str(module), target or host())


_new_builtin = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.py_object
)(("PyCFunction_NewEx", ctypes.pythonapi))


class _Anchor(str):
    """A builtin's `__module__`: the one slot, beside `self`, where it can own anything."""

    owned: object


def python_function(loaded: Loaded, name: str, self_object: object) -> Callable[..., Any]:
    """Wrap `PyObject *name(PyObject *self, PyObject *const *args, Py_ssize_t nargs)`."""
    anchor = _Anchor("tracejit")
    definition = _MethodDefinition(name.encode(), loaded[name], _METH_FASTCALL, None)
    anchor.owned = loaded, definition
    function: Callable[..., Any] = _new_builtin(
        ctypes.addressof(definition), ctypes.py_object(self_object), ctypes.py_object(anchor)
    )
    return function


def _guard_forks() -> None:
    """Make a fork wait until no other thread is inside LLVM, or the child would hang."""
    # llvmlite's own lock is also taken when the garbage collector frees a kernel.
    for lock in getattr(getattr(ffi.lib, "_lock", None), "_lock", None), _lock:
        if lock is not None:
            os.register_at_fork(
                before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
            )


if hasattr(os, "register_at_fork"):
    _guard_forks()
