"""What a class defines, found without running any of its code."""

from __future__ import annotations

import collections
from typing import Any

ABSENT = object()
#: The type of a named tuple's fields.
TUPLE_FIELD = type(vars(collections.namedtuple("Single", "item"))["item"])
#: With one of these, a subclass no longer acts as the tuple of its items.
_TUPLE_PROTOCOL = (
    "__bool__", "__len__", "__iter__", "__reversed__", "__contains__", "__getitem__",
    "__array__", "__array_interface__", "__array_ufunc__", "__array_function__",
)  # fmt: skip


def in_class(cls: type, name: str, after: type | None = None) -> Any:
    bases = cls.__mro__[cls.__mro__.index(after) + 1 :] if after else cls.__mro__
    return next((vars(base)[name] for base in bases if name in vars(base)), ABSENT)


def is_immutable(cls: type) -> bool:
    """Whether its attributes can never be set, as is so of most classes written in C."""
    return bool(cls.__flags__ & 1 << 8)


def bind_special(instance: Any, name: str) -> Any:
    """Look up a method as `with` does: in the class alone."""
    cls = type(instance)
    method = in_class(cls, name)
    if method is ABSENT:
        raise TypeError(f"{cls.__name__!r} object does not support the context manager protocol")
    bind = getattr(type(method), "__get__", None)
    return bind(method, instance, cls) if bind else method


def is_named_tuple(cls: Any) -> bool:
    """Whether it is a class of named tuples that are no more than their items."""
    return (
        isinstance(cls, type)
        and issubclass(cls, tuple)
        and in_class(cls, "_fields") is not ABSENT
        and not cls.__dictoffset__
        and all(in_class(cls, name) is in_class(tuple, name) for name in _TUPLE_PROTOCOL)
    )
