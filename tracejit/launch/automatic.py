"""`tracejit.auto` and `tracejit run --auto`, in a program and in its child processes.

A forked child inherits everything. One that `multiprocessing` or joblib spawns is sent a
*stowaway*, an object whose unpickling makes the same selection there.
"""

from __future__ import annotations

import functools
import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

from tracejit import origins
from tracejit.launch import importing, instrumenting, libraries
from tracejit.launch.selection import NEEDED_TO_COMPILE, Selection

#: The modules that prepare a spawned child.
_SPAWNERS = ("multiprocessing.spawn", "joblib.externals.loky.backend.spawn", "loky.backend.spawn")
#: A child that cannot import tracejit runs in plain Python.
_IN_THE_CHILD = """
try:
    from tracejit.launch.automatic import start_child
except ImportError:
    pass
else:
    start_child(*arguments)
"""


class _Stowaway:
    def __init__(self, spawner: str) -> None:
        self._spawner = spawner

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = self._spawner, _selection.folders, _selection.packages
        return exec, (_IN_THE_CHILD, {"arguments": arguments})


_selection = Selection()
_finder = importing.Finder(
    _selection,
    {
        "numpy": libraries.keep_numpy_unpatched,
        "bdb": libraries.step_over_counters,
        "numba.core.bytecode": libraries.show_numba_plain_code,
        "cloudpickle.cloudpickle": libraries.pickle_plain_code,
        "joblib.externals.cloudpickle.cloudpickle": libraries.pickle_plain_code,
        **{
            x: functools.partial(libraries.send_to_children, stowaway=_Stowaway(x))
            for x in _SPAWNERS
        },
    },
)


def auto(*packages: str) -> None:
    """Compile the hot loops and hot functions of these packages or modules, with no decorator.

    Call it before importing them. In a module that is already imported, the functions are covered
    from their next call on, but the code at module level is not.

    Raises:
        ModuleNotFoundError: There is no such package.
        ValueError: It has no Python source, or is part of Python, NumPy or the compiler.
    """
    if not packages:
        raise TypeError('auto needs the name of a package or module, as in auto("simulation")')
    for name in packages:
        _check(name)
    select(packages=packages)
    if any(name in sys.modules for name in packages):
        instrumenting.adopt_functions(_selection)


def select(folders: tuple[str, ...] = (), packages: tuple[str, ...] = ()) -> None:
    """Instrument these packages, and the user's modules below these folders, from now on."""
    _selection.add(folders, packages)
    _finder.install()


def select_program(name: str, is_module: bool) -> None:
    """Select the folder that starts `sys.path`, and for `-m` the module's own package too."""
    if is_module:
        select((os.getcwd(),), (name.partition(".")[0],))
    else:
        path = os.path.realpath(name)
        select((path if os.path.isdir(path) else os.path.dirname(path),), ("__main__",))


def start_child(spawner: str, folders: tuple[str, ...], packages: tuple[str, ...]) -> None:
    """The parent's script is not loaded by `import`, and a fork server may have loaded modules."""
    select(folders, packages)
    adopt = functools.partial(instrumenting.adopt_functions, _selection)
    if spawner in sys.modules:
        libraries.after_preparing(sys.modules[spawner], adopt)


def _check(name: object) -> None:
    if not isinstance(name, str):
        hint = "; for a function, use jit" if callable(name) else ""
        raise TypeError(f"auto takes names of packages or modules, not {type(name).__name__}{hint}")
    if not all(part.isidentifier() for part in name.split(".")):
        raise ValueError(f"{name!r} is not a name that could follow `import`")
    spec = _find(name)
    file = spec.origin if spec else getattr(sys.modules[name], "__file__", None) or "<input>"
    is_built_in = (
        file in ("built-in", "frozen") or origins.package_of(file or "") == origins.PLATFORM
    )
    if is_built_in or name.partition(".")[0] in NEEDED_TO_COMPILE:
        raise ValueError(f"auto cannot compile {name!r}, which tracejit itself runs on")
    if spec and spec.submodule_search_locations is None and not (file or "").endswith(".py"):
        raise ValueError(f"auto cannot compile {name!r}, which is not Python source")


def _find(name: str) -> ModuleSpec | None:
    """Unlike `importlib.util.find_spec`, this imports no parent, which might import `name`."""
    if (module := sys.modules.get(name)) is not None:
        return getattr(module, "__spec__", None)
    parent, _, last = name.rpartition(".")
    if not parent or parent in sys.modules:
        spec = importlib.util.find_spec(name)
    else:
        outer = _find(parent)
        spec = PathFinder.find_spec(last, list((outer and outer.submodule_search_locations) or ()))
    if spec is None:
        raise ModuleNotFoundError(f"No module named {name!r}", name=name)
    return spec
