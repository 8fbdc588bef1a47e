"""Rewinding which attributes and dict keys exist, while a gradient's journal is replayed.

    if not hasattr(model, "cache"):
        build(model)  # Untraced. It adds the attribute.

A trace made after `build` has run must still take this branch. The journal can replay a read, but
the tracer and the guards of other traces look at the object itself. So the attribute is really
taken out, and is put back as the replay passes the call.
"""

from __future__ import annotations

from collections.abc import Iterator
from types import MemberDescriptorType
from typing import Any, NamedTuple

from tracejit.frontend.classes import ABSENT, in_class, is_immutable


class Binding(NamedTuple):
    """What a dict, a class or an object's slot held under a key: a value, or `ABSENT`."""

    holder: Any
    #: None stands for all the keys of a dict, and the value is then a copy of the dict.
    key: str | None
    value: Any


def bindings_for(owner: Any, key: str | None) -> Iterator[Binding]:
    """Each place where a look-up of `key` in a dict, or of that attribute of an object, may end."""
    holders = [owner]
    if type(owner) is not dict:
        cls = owner if issubclass(type(owner), type) else type(owner)
        holders = [base for base in cls.__mro__ if key and not is_immutable(base)]
        if cls is not owner and key and type(in_class(cls, key)) is MemberDescriptorType:
            holders.append(owner)
        elif cls is not owner and cls.__dictoffset__:
            holders.append(object.__getattribute__(owner, "__dict__"))
    return (Binding(x, key, dict(x) if key is None else _get(x, key)) for x in holders)


class Presence:
    """Adds and removes bindings, and can undo all that. No value is ever replaced by another."""

    def __init__(self) -> None:
        #: The true state of each binding that has been changed, and of each dict's order.
        self._true: dict[tuple[int, str], Binding] = {}
        self._orders: dict[int, tuple[Any, list[Any]]] = {}

    def rewind_to(self, binding: Binding) -> None:
        holder, key, value = binding
        if key is None:
            for each in [*holder, *value]:
                self.rewind_to(Binding(holder, each, value.get(each, ABSENT)))
        elif ((now := _get(holder, key)) is ABSENT) != (value is ABSENT):
            if type(holder) is dict:
                self._orders.setdefault(id(holder), (holder, list(holder)))
            true = self._true.setdefault((id(holder), key), Binding(holder, key, now)).value
            _set(holder, key, value if value is ABSENT or true is ABSENT else true)

    def undo(self) -> None:
        for binding in self._true.values():
            if (_get(*binding[:2]) is ABSENT) != (binding.value is ABSENT):
                _set(*binding)
        for holder, order in self._orders.values():
            if list(holder) != order:
                for key in filter(holder.__contains__, order):
                    holder[key] = holder.pop(key)
        self._true, self._orders = {}, {}


def _get(holder: Any, key: Any) -> Any:
    if type(holder) is dict or issubclass(type(holder), type):
        return (holder if type(holder) is dict else vars(holder)).get(key, ABSENT)
    try:
        return object.__getattribute__(holder, key)
    except AttributeError:
        return ABSENT


def _set(holder: Any, key: Any, value: Any) -> None:
    base: Any = type if issubclass(type(holder), type) else object
    put, delete = base.__setattr__, base.__delattr__
    if type(holder) is dict:
        put, delete = dict.__setitem__, dict.__delitem__
    if value is ABSENT:
        delete(holder, key)
    else:
        put(holder, key, value)
