"""Whose code a function is, judged by where its file lies and never by its module's name.

    ~/tides/wave.py                           the user's, though Python has a `wave` too
    ~/src/mine/solver.py                      the user's, also after `pip install -e`
    .../site-packages/xarray/core/ops.py      another package's
    .../lib/python3.11/random.py              the platform's: Python, NumPy and tracejit

An installed package counts as the user's own while one of its functions is the jitted one. Callers
name such packages in `own`. This module imports no part of the compiler.
"""

from __future__ import annotations

import functools
import importlib.util
import inspect
import os
import sys
import threading
import types
from collections.abc import Collection
from typing import Any

#: What `package_of` gives for the user's files, and for those of Python, NumPy and tracejit.
USER, PLATFORM = "", "<platform>"

_SOLVERS = "scipy.optimize.", "scipy.integrate."
_SITES = frozenset({"site-packages", "dist-packages"})
_STDLIB = os.path.realpath(os.path.dirname(os.__file__))


def _folder_of(package: str) -> str:
    module = sys.modules.get(package)
    spec = module.__spec__ if module else importlib.util.find_spec(package)
    return os.path.realpath(os.path.dirname(spec.origin or "")) if spec else ""


_OURS = tuple(_folder_of(name) + os.sep for name in ("numpy", "tracejit"))


def is_users(file: str, own: Collection[str] = ()) -> bool:
    """Whether the code in `file`, a `co_filename` or a `__file__`, is the user's own.

    `own` holds the `package_of` each function that the user has asked to have compiled.
    """
    package = package_of(file)
    return package == USER or (package != PLATFORM and package in own)


@functools.lru_cache(maxsize=4096)
def package_of(file: str) -> str:
    """`USER`, `PLATFORM`, or the path of the installed top-level package that holds `file`."""
    if file.startswith("<"):  # Made by `exec`, typed at a prompt, or built into Python.
        return PLATFORM if file.startswith("<frozen ") else USER
    try:
        path = os.path.realpath(file)
    except (OSError, ValueError):
        return USER
    if path.startswith(_OURS):
        return PLATFORM
    # Some installers fill site-packages with links to a store, so the path as given counts too.
    for parts in (file.split(os.sep), path.split(os.sep)):
        if sites := [k for k, part in enumerate(parts[:-1]) if part in _SITES]:
            return os.sep.join(parts[: sites[-1] + 2])
    if path.startswith(_STDLIB + os.sep):
        top = path[len(_STDLIB) + 1 :].partition(os.sep)[0]
        is_standard = top.removesuffix(".py") in sys.stdlib_module_names or top == "lib-dynload"
        return PLATFORM if is_standard else os.path.join(_STDLIB, top)
    while os.path.isfile(os.path.join(os.path.dirname(path), "__init__.py")):
        if path == os.path.dirname(path):
            break
        path = os.path.dirname(path)
    folder, top = os.path.split(path)
    return path if top in _installed_in(folder) else USER


@functools.lru_cache(maxsize=256)
def _installed_in(folder: str) -> frozenset[str]:
    """The names that an installer has put in an ordinary folder, as `pip install --target` does."""
    names: set[str] = set()
    try:
        for entry in os.listdir(folder):
            if entry.endswith(".dist-info"):
                with open(os.path.join(folder, entry, "RECORD"), encoding="utf-8") as record:
                    names.update(line.partition(",")[0].partition("/")[0] for line in record)
    except (OSError, ValueError):
        pass
    return frozenset(names)


def file_of_module(name: object) -> str:
    """The file of the module that is imported under `name`, in the form that `is_users` takes."""
    module = sys.modules.get(name) if type(name) is str else None
    if not issubclass(type(module), types.ModuleType):
        return "<unknown>"
    file = object.__getattribute__(module, "__dict__").get("__file__")
    if type(file) is str:
        return file
    return f"<frozen {name}>" if name in sys.builtin_module_names else "<unknown>"


def function_behind(target: Any) -> types.FunctionType | None:
    """The Python function that a call of `target` runs, through any partials and methods."""
    while isinstance(target, functools.partial | types.MethodType):
        target = target.__func__ if isinstance(target, types.MethodType) else target.func
    if type(target) is not types.FunctionType:
        target = inspect.getattr_static(type(target), "__call__", None)
    return target if type(target) is types.FunctionType else None


def calls_back(callee: Any) -> bool:
    """Whether it is a solver, or starts a thread, and only calls the function that it is given."""
    function = callee.__func__ if type(callee) is types.MethodType else callee
    if type(function) is not types.FunctionType:
        return callee is threading.Thread
    module, name = function.__module__, function.__qualname__
    if module == "concurrent.futures.thread":
        return name == "ThreadPoolExecutor.submit"
    if module == "concurrent.futures._base" and name == "Executor.map" and function is not callee:
        pools = sys.modules.get("concurrent.futures.thread")
        return type(callee.__self__) is getattr(pools, "ThreadPoolExecutor", None)
    return type(module) is str and module.startswith(_SOLVERS) and "." not in name


def file_of_function(function: types.FunctionType) -> str:
    """The file of a function's module. `co_filename` is stale if a `.pyc` file has been moved."""
    return file_of_code(function.__code__, function.__globals__)


def file_of_code(code: types.CodeType, scope: dict[str, object]) -> str:
    """The same for code that runs in the globals `scope`. With no file, it is the user's."""
    if code.co_filename.startswith("<"):
        return code.co_filename
    return named if type(named := scope.get("__file__")) is str else "<unknown>"
