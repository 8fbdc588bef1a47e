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

from tracejit.backend import compiler, linker, support, symbols
from tracejit.backend.builder import Module
from tracejit.backend.target import Target, host, host_features, vector_bytes

__all__ = ["Loaded", "assembly", "host_features", "load", "python_function", "vector_bytes"]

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

    def __init__(self, addresses: dict[str, int], memory: object, from_disk: bool) -> None:
        super().__init__(addresses)
        #: Whether the code came from the disk cache, when this process first loaded it.
        self.from_disk = from_disk
        self._memory = memory


_lock = threading.RLock()
_in_use: weakref.WeakValueDictionary[str, Loaded] = weakref.WeakValueDictionary()
#: Kept alive so that a closure made again and again is compiled once.
_recent: collections.deque[Loaded] = collections.deque(maxlen=256)
#: Kept for good, since workers may be running it.
_support: dict[str, Loaded] = {}


def load(module: Module, *, cache: bool = False) -> Loaded:
    """Compile `module`, unless its code is in memory or, with `cache`, on disk."""
    text = str(module)
    key = hashlib.sha256(text.encode()).hexdigest()
    with _lock:
        loaded = _in_use.get(key)
        if loaded is None:
            loaded = _in_use[key] = _link(module, compiler.object_code(text), cache, False)
            _recent.append(loaded)
        return loaded


def _link(module: Module, code: bytes, cache: bool, from_disk: bool) -> Loaded:
    # The IR does not name the helpers that LLVM chose to call, such as half conversions.
    helpers = [name for name in support.NAMES if name.encode() in code]
    needed = {*module.externals, *helpers} - module.functions.keys()
    imports = {name: _address(name, cache) for name in needed}
    exports = [name for name, fn in module.functions.items() if fn.public]
    memory, addresses = linker.link(code, imports, exports)
    return Loaded(addresses, memory, from_disk)


def _address(name: str, cache: bool) -> int:
    if name not in support.NAMES:
        return symbols.address(name)
    if name not in _support:
        part = load(support.module_defining(name), cache=cache)
        _support.update(dict.fromkeys(part, part))
    return _support[name][name]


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
