"""What a class defines, found without running any of its code.

Nothing here is guarded. The tracer asks through `guards/lookups.py`, which guards each answer.
"""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import enum
import types
import weakref
from typing import Any

#: What a look-up gives for a name that is not there.
ABSENT: Any = object()
#: The type of a named tuple's fields.
TUPLE_FIELD = type(vars(collections.namedtuple("Single", "item"))["item"])
#: The class of the one object that a dataclass has for a default, where a factory makes the value.
FACTORY_MARK = type(
    dataclasses.make_dataclass(
        "Made", [("item", list, dataclasses.field(default_factory=list))]
    ).__init__.__defaults__[0]  # type: ignore[misc]
)
#: With one of these, a subclass no longer acts as the tuple of its items.
_TUPLE_PROTOCOL = (
    "__bool__", "__len__", "__iter__", "__reversed__", "__contains__", "__getitem__",
    "__array__", "__array_interface__", "__array_ufunc__", "__array_function__",
)  # fmt: skip
_OF_C = (
    types.WrapperDescriptorType, types.MethodDescriptorType, types.ClassMethodDescriptorType,
    types.MemberDescriptorType, types.GetSetDescriptorType,
)  # fmt: skip
#: Special methods that no operator, conversion or comparison of an instance calls.
_NOT_OPERATORS = ("__new__", "__init__", "__annotate", "__class_getitem__", "__post_init__")


def in_class(cls: type, name: str, after: type | None = None) -> Any:
    """The unbound entry for `name`, or `ABSENT`. With `after`, search as `super` does."""
    bases = cls.__mro__[cls.__mro__.index(after) + 1 :] if after else cls.__mro__
    return next((vars(base)[name] for base in bases if name in vars(base)), ABSENT)


def is_immutable(cls: type) -> bool:
    """Whether a class's attributes can never be set, as is so of most classes written in C."""
    return all(base.__flags__ & 1 << 8 for base in cls.__mro__)


def inherits(cls: type, base: type) -> bool:
    return any(each is base for each in cls.__mro__)


def is_enum(cls: type) -> bool:
    return inherits(cls, enum.Enum)


def bases_and_methods(cls: type) -> list[Any]:
    """What a class is made of, to judge its size by. No guard covers this."""
    found: list[Any] = list(cls.__mro__)
    for entry in list(vars(cls).values()):
        if type(entry) in (classmethod, staticmethod):
            found.append(entry.__func__)
        elif type(entry) is property:
            found += entry.fget, entry.fset
        elif in_class(type(entry), "__get__") is not ABSENT:
            found.append(entry)
    return found


def home_of(entry: Any) -> str:
    """The name of the module in which a Python function was defined, or else nothing."""
    if type(entry) in (classmethod, staticmethod):
        entry = entry.__func__
    return str(entry.__globals__.get("__name__")) if type(entry) is types.FunctionType else ""


def defines_own(cls: type, names: tuple[str, ...], module: str) -> bool:
    """Whether a library's class has nothing under these names that a program has put there."""
    packages = module.partition(".")[0], "numpy", "builtins"
    entries = (in_class(cls, name) for name in names)
    functions = (x.fget if type(x) is property else x for x in entries if x is not ABSENT)
    return all((home_of(x) or type(x).__module__).partition(".")[0] in packages for x in functions)


def kind_of_entry(cls: type, name: str, after: type | None = None) -> Any:
    """What kind of thing a class holds under `name`, described alike in every process.

    The tracer may rely on this much without reading the entry itself.
    """
    return _kind_of(in_class(cls, name, after))


def _kind_of(entry: Any) -> Any:
    cls = type(entry)
    if entry is ABSENT:
        return None
    if cls is types.FunctionType:
        return home_of(entry), entry.__code__.co_qualname
    if cls is classmethod or cls is staticmethod:
        return cls.__name__, _kind_of(entry.__func__)
    if cls is TUPLE_FIELD:
        return cls.__name__, entry.__reduce__()[1][0]
    if cls is types.BuiltinFunctionType or any(cls is each for each in _OF_C):
        return cls.__name__, entry.__qualname__
    protocol = [in_class(cls, name) is not ABSENT for name in ("__get__", "__set__", "__call__")]
    return "data" if is_immutable(cls) and not any(protocol) else (type.__repr__(cls), protocol)


def has_plain_lookup(cls: type) -> bool:
    is_builtin = type(in_class(cls, "__getattribute__")) is types.WrapperDescriptorType
    return is_builtin and not any(inherits(cls, proxy) for proxy in weakref.ProxyTypes)


def is_abstract(cls: type) -> bool:
    return bool(cls.__flags__ & 1 << 20)


def _is_users(entry: Any) -> bool:
    """Whether an entry is callable, and neither written in C nor made by `enum` or `namedtuple`."""
    is_callable = any(in_class(type(entry), name) is not ABSENT for name in ("__call__", "__get__"))
    is_builtin = type(entry) in (*_OF_C, types.BuiltinFunctionType)
    return is_callable and not is_builtin and home_of(entry) not in ("enum", "collections")


def has_own_operators(cls: type) -> bool:
    """Whether an enum or a named tuple has special methods beyond those that it was made with."""
    return any(
        name.startswith("__") and not name.startswith(_NOT_OPERATORS) and _is_users(entry)
        for base in cls.__mro__
        if not is_immutable(base) and base.__module__ != "typing"
        for name, entry in vars(base).items()
    )


def is_keyed_plainly(cls: type) -> bool:
    """Whether an enum's members are hashed and compared by no code of the user's."""
    return not any(_is_users(in_class(cls, name)) for name in ("__hash__", "__eq__", "__ne__"))


def has_equality_in_c(cls: type) -> bool:
    """Whether `==` on an instance runs no Python code. A guard asks this anew on each call."""
    return type(in_class(cls, "__eq__")) is types.WrapperDescriptorType


def bind_special(instance: Any, name: str) -> Any:
    """Look up a method as `with` does: in the class alone."""
    cls = type(instance)
    method = in_class(cls, name)
    if method is ABSENT:
        raise TypeError(f"{cls.__name__!r} object does not support the context manager protocol")
    bind = getattr(type(method), "__get__", None)
    return bind(method, instance, cls) if bind else method


def set_own_attribute(instance: Any, name: str, value: Any) -> None:
    """Fill a slot or `__dict__`, even if the class has since gained a property of that name."""
    entry = in_class(type(instance), name)
    if entry is ABSENT or type(entry) is types.MemberDescriptorType:
        object.__setattr__(instance, name, value)
    else:
        # A class that has replaced a slot has left no place for the value.
        with contextlib.suppress(AttributeError):
            object.__getattribute__(instance, "__dict__")[name] = value


def is_named_tuple(cls: Any) -> bool:
    """Whether `cls` is a named tuple that adds no state and overrides no tuple behaviour."""
    return (
        isinstance(cls, type)
        and issubclass(cls, tuple)
        and in_class(cls, "_fields") is not ABSENT
        and not cls.__dictoffset__
        and all(in_class(cls, name) is in_class(tuple, name) for name in _TUPLE_PROTOCOL)
    )
