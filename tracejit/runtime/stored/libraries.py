"""Naming a library's functions, classes and objects so that another process knows them again."""

from __future__ import annotations

import sys
import types
from typing import Any

from tracejit.frontend.classes import home_of, is_immutable
from tracejit.frontend.model.packages import Packages
from tracejit.ir.originals import np

#: `maketuple` tells `np.s_` from `np.index_exp`.
_IDENTIFYING_ATTRIBUTES = ("__module__", "__qualname__", "__name__", "maketuple")


def identify(value: Any) -> tuple[Any, ...]:
    """What tells a library's object from something that was put in its place."""
    cls = type(value)
    if cls is types.FunctionType:
        code = value.__code__
        return home_of(value), code.co_qualname, code.co_firstlineno
    if cls is types.ModuleType:
        return (vars(value).get("__name__"),)
    if issubclass(cls, type):
        return class_name(value), class_name(cls)
    names = (getattr(value, name, None) for name in _IDENTIFYING_ATTRIBUTES)
    return class_name(cls), *names, value.types if cls is np.ufunc else None


def is_library_class(cls: type, packages: Packages) -> bool:
    """Whether a class's name identifies it. A class of the user's may claim any module."""
    module = sys.modules.get(cls.__module__) if type(cls.__module__) is str else None
    if is_immutable(cls):
        return True
    if type(module) is not types.ModuleType or packages.is_inlined(cls):
        return False
    return vars(module).get(cls.__qualname__) is cls


def class_name(cls: type) -> str:
    return type.__repr__(cls)
