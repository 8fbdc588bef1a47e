"""Changing a library that has been imported, as if each of its definitions had a decorator."""

from __future__ import annotations

import functools
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from types import FunctionType, ModuleType
from typing import Any

#: How deep in tables of functions a replacement is made.
_DEPTH = 4


def decorate_library(
    package: str,
    pattern: str,
    decorator: Callable[[FunctionType], Any],
    namespaces: Iterable[dict[str, Any]],
) -> None:
    """Decorate what the modules that match define, here and wherever the package refers to it.

    `namespaces` are more places that may refer to it. Libraries compare functions by identity,
    so no undecorated alias may stay.
    """
    modules = {k: x for k, x in list(sys.modules.items()) if k.partition(".")[0] == package}
    decorated: dict[FunctionType, Any] = {}
    for module_name, module in modules.items():
        if re.match(pattern, module_name) and ".tests" not in module_name:
            for owner, name, function in list(_definitions(module)):
                if function not in decorated:
                    setattr(owner, name, None)  # A decorator runs before the name is bound.
                    decorated[function] = decorator(function)
                setattr(owner, name, decorated[function])
    for namespace in [*map(vars, modules.values()), *namespaces]:
        _replaced(namespace, decorated, _DEPTH)


def call_from_loops(
    module: ModuleType, jit: Callable[[Any], Any], namespaces: Iterable[dict[str, Any]]
) -> None:
    """Replace the module's public functions, here and in `namespaces`, by jitted loops of one call.

    Many routines are compiled only in a loop, and tests seldom have one.
    """

    def looping(function: Any) -> Any:
        def loop(turns: int, args: Any, kwargs: Any) -> Any:
            result = None
            for _ in range(turns):
                result = function(*args, **kwargs)
            return result

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            return jit(loop)(1, args, kwargs)

        return call

    public = (getattr(module, name) for name in module.__all__)
    loops = {id(x): looping(x) for x in public if callable(x) and not isinstance(x, type)}
    for namespace in [vars(module), *namespaces]:
        namespace.update({name: loops[id(x)] for name, x in namespace.items() if id(x) in loops})


def _definitions(module: ModuleType) -> Iterator[tuple[Any, str, FunctionType]]:
    """Its functions and its classes' methods. Of the special methods, only two count."""

    def is_own(value: Any, cls: type) -> bool:
        return issubclass(type(value), cls) and value.__module__ == module.__name__

    for owner in [module, *(x for x in vars(module).values() if is_own(x, type))]:
        for name, value in vars(owner).items():
            is_ordinary = not name.startswith("__") or name in ("__init__", "__call__")
            if is_ordinary and is_own(value, FunctionType):
                yield owner, name, value


def _replaced(value: Any, decorated: dict[FunctionType, Any], depth: int) -> Any:
    """Lists and dicts are changed in place."""
    if type(value) is FunctionType:
        return decorated.get(value, value)
    if depth and type(value) is tuple:
        items = tuple(_replaced(item, decorated, depth - 1) for item in value)
        return value if all(a is b for a, b in zip(items, value, strict=True)) else items
    if depth and type(value) in (list, dict):
        for key in list(value) if type(value) is dict else range(len(value)):
            value[key] = _replaced(value[key], decorated, depth - 1)
    return value
