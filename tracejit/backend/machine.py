"""From a module of IR to addresses that can be called."""

from __future__ import annotations

import collections
import ctypes
import functools
import hashlib
import marshal
import struct
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from tracejit.backend import (
    compiler,
    linker,
    native,
    resources,
    self_test,
    symbols,
    threads,
    unlocked,
)
from tracejit.backend.builder import Module
from tracejit.backend.target import Target, host, host_features, vector_bytes
from tracejit.backend.workers import Job, Workers
from tracejit.cache import installation, store
from tracejit.locks import RLock
from tracejit.platforms import forks, system

__all__ = [
    "Loaded",
    "assembly",
    "drop_spare_memory",
    "find",
    "host_features",
    "load",
    "load_all",
    "load_fixed",
    "python_function",
    "vector_bytes",
]

_RECENT_MODULES = 256
#: The most object code that is kept for units that may be wanted again.
_RECENT_UNIT_BYTES = 16 * resources.MIB
_METH_FASTCALL = 0x80
#: A `PyMethodDef`: the name, the function, its flags and its docstring.
_METHOD_DEFINITION = "PPiP"


class _Object(NamedTuple):
    """Object code, with the names that it needs and those that it offers."""

    #: One object file for each of the module's units.
    files: list[bytes]
    externals: list[str]
    exports: list[str]


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _on_disk(key: str) -> str:
    return f"linkable code {compiler.fingerprint()} {key}"


class Loaded(dict[str, int]):
    """The addresses of a module's public functions, valid while this object lives."""

    def __init__(self, key: str, unit: _Object, from_disk: bool, cache: bool) -> None:
        self_test.require_pass()
        needed = set(unit.externals)
        self._support = {name: _load_support(name, cache) for name in needed & native.NAMES}
        imports = {name: part[name] for name, part in self._support.items()}
        imports |= {name: symbols.address(name) for name in needed - native.NAMES}
        self._memory, addresses = linker.link(unit.files, imports, unit.exports)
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


_lock = RLock()
_in_use: weakref.WeakValueDictionary[str, Loaded] = weakref.WeakValueDictionary()
#: Kept alive so that a closure made again and again is compiled once.
_recent: collections.OrderedDict[str, Loaded] = collections.OrderedDict()
#: The support library's parts, by symbol. They are never unloaded: workers may be running them.
_support: dict[str, Loaded] = {}
#: Object code by the digest of its unit's text, the latest last. Kernels share their equal tasks.
_recent_units: collections.OrderedDict[str, bytes] = collections.OrderedDict()


def load(module: Module, *, cache: bool = False) -> Loaded:
    """Compile `module`, unless its code is in memory or, with `cache`, on disk.

    Raises `symbols.UnknownSymbolError` if it names something that does not exist.
    """
    return load_all([module], cache=cache)[0]


def load_all(
    modules: Sequence[Module],
    *,
    cache: bool = False,
    cores: int | None = None,
    between_units: Callable[[], None] = lambda: None,
) -> list[Loaded]:
    """`load` each module, compiling on so many cores. `between_units` may raise to give up."""
    keys = [_digest(str(module)) for module in modules]
    with _lock:
        found = {key: loaded for key in keys if (loaded := find(key, cache))}
        missing = {key: x for key, x in zip(keys, modules, strict=True) if key not in found}
        if missing:
            support = _missing_support(missing.values(), cache)
            objects = _compile(support, missing, cores or threads.default_count(), between_units)
            for key, unit in objects.items():
                found[key] = _keep(Loaded(key, unit, False, cache), cache)
        return [found[key] for key in keys]


def load_fixed(name: str, build: Callable[[], Module], cache: bool) -> Loaded:
    """Load a module that depends on nothing but tracejit itself, and is built only if need be."""
    key = _fixed_key(name)
    with _lock:
        return find(key, cache) or _keep(
            Loaded(key, _compile({key: build()}, {})[key], False, cache), cache
        )


def _fixed_key(name: str) -> str:
    return f"{name} {installation.FINGERPRINT}"


def _missing_support(modules: Iterable[Module], cache: bool) -> dict[str, Module]:
    """The parts of the support library that these need and nobody has compiled, callees first."""
    missing: dict[str, Module] = {}

    def visit(module: Module) -> None:
        for name in module.externals:
            if name in native.NAMES and name not in _support:
                key = _fixed_key(native.prepare(name))
                if key not in missing and not find(key, cache):
                    visit(part := native.module_defining(name))
                    missing[key] = part

    for module in modules:
        visit(module)
    return missing


def _compile(
    support: Mapping[str, Module],
    kernels: Mapping[str, Module],
    cores: int = 1,
    between_units: Callable[[], None] = lambda: None,
) -> dict[str, _Object]:
    """Compile the units that are new. Other threads start on the support while Numba loads."""
    self_test.require_pass()
    modules = {**support, **kernels}
    units = {key: {_digest(x): x for x in module.units()} for key, module in modules.items()}
    names = [name for each in units.values() for name in each]
    code = {name: _recent_units[name] for name in names if name in _recent_units}

    def jobs(keys: Iterable[str], is_support: bool) -> dict[str, Job]:
        new = (unit for key in keys for unit in units[key].items() if unit[0] not in code)
        return {
            name: functools.partial(compiler.object_code, text, is_support)
            for name, text in sorted(new, key=lambda unit: -len(unit[1]))  # The longest first.
        }

    compiler.initialise()
    room = max(compiler.room_for(text) for each in units.values() for text in each.values())
    with Workers(cores if unlocked.may_wait_for_llvm() else 1, room) as workers:
        workers.add(jobs(support, True), is_caller_busy=bool(kernels))
        if kernels:
            compiler.load_numba()
            workers.add(jobs(kernels, False))
        code |= workers.finish(between_units)
    _remember(code)
    return {key: _object(x, [code[name] for name in units[key]]) for key, x in modules.items()}


def _remember(code: Mapping[str, bytes]) -> None:
    for name in code:
        _recent_units[name] = code[name]
        _recent_units.move_to_end(name)
    excess = sum(map(len, _recent_units.values())) - _RECENT_UNIT_BYTES
    while excess > 0:
        excess -= len(_recent_units.popitem(last=False)[1])


def _object(module: Module, files: list[bytes]) -> _Object:
    # The IR does not name the helpers that LLVM chose to call, such as half conversions.
    known = *native.NAMES, *system.HELPERS
    helpers = [name for name in known if any(name.encode() in code for code in files)]
    needed = {*module.externals, *helpers} - module.functions.keys()
    exports = [name for name, fn in module.functions.items() if fn.public]
    return _Object(files, sorted(needed), exports)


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


# A fork waits until no other thread compiles. The hook that is registered last runs first.
compiler.guard_forks()
forks.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)
