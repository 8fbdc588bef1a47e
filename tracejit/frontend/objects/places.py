"""Naming the place that a load or a store touches, and guarding which names mean the same one.

`o.x`, `vars(o)["x"]` and `p.x` are one place if `p` is `o` or shares its `__dict__`. So a place is
a key in a *home*: a dict, or else the cell or the object with `__slots__` itself. The examples say
which homes are the same, and a guard holds every call to that.
"""

from __future__ import annotations

import enum
import types
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tracejit.frontend.guards import lookups, outside
from tracejit.frontend.model.examples import UNKNOWN
from tracejit.frontend.model.state import Tracer
from tracejit.frontend.model.symbolic import ConstObject, Sym, class_of
from tracejit.ir.python import operations as py
from tracejit.ir.python.effects import CELLS, DICT_ITEMS, Field, Place
from tracejit.ir.python.operations import Basic, Operation
from tracejit.ir.values import Value, key_of

_CELL_CONTENTS = "cell_contents"
_VARS = py.GetAttr("__dict__")
_C_DESCRIPTORS = (types.GetSetDescriptorType, types.MemberDescriptorType)


class Kind(enum.Enum):
    ITEM = "an item of a dict, which may be a module's globals"
    FIELD = "an attribute in an object's `__dict__`"
    MEMBER = "an attribute in `__slots__`, or the contents of a cell"


@dataclass(frozen=True, eq=False)
class Access:
    """One way to reach a place."""

    kind: Kind
    base: Sym
    name: Any
    #: The home in the traced call, or `UNKNOWN`.
    example: Any

    @property
    def place(self) -> tuple[Any, Any]:
        """Equal for two accesses that reach the same place in the traced call."""
        return key_of(self.base) if self.example is UNKNOWN else id(self.example), self.name

    @property
    def identity(self) -> tuple[Any, ...]:
        return outside.identity(self.load, self.base, *self.keys)

    @property
    def route(self) -> tuple[Any, ...]:
        return route_of(self.load, self.base, *self.keys)

    @property
    def load(self) -> Operation:
        if self.kind is Kind.ITEM:
            return py.GET_ITEM
        return Basic.GET_CELL if class_of(self.base) is types.CellType else py.GetAttr(self.name)

    @property
    def keys(self) -> tuple[Any, ...]:
        """The operands of `load`, after the base."""
        return (self.name,) if self.kind is Kind.ITEM else ()

    @property
    def home(self) -> Operation:
        """The operation that gives the home, from the base."""
        return _VARS if self.kind is Kind.FIELD else py.COPY

    @property
    def versions(self) -> list[Place]:
        """What a store invalidates."""
        if self.load is Basic.GET_CELL:
            return [CELLS]
        named: list[Place] = [Field(self.name)] if type(self.name) is str else []
        return (
            [*named, DICT_ITEMS] if self.kind is Kind.ITEM and type(self.base) is Value else named
        )


def _is_plain_key(key: object) -> bool:
    return all(map(_is_plain_key, key)) if type(key) is tuple else type(key) in (str, int, bool)


def route_of(load: Operation, base: Sym, *keys: Any) -> tuple[Any, ...]:
    """Like `outside.identity`, but the same for two keys that are equal tuples."""
    return load, key_of(base), *(x if _is_plain_key(x) else key_of(x) for x in keys)


def access_of(t: Tracer, load: Operation, base: Sym, *keys: Any) -> Access | None:
    """How this load reaches its place, or None if it is no load of a place that a loop can keep."""
    cls, example = class_of(base), outside.example(base)
    if load is Basic.GET_CELL:
        return Access(Kind.MEMBER, base, _CELL_CONTENTS, example)
    if load is py.GET_ITEM and cls is dict:
        return Access(Kind.ITEM, base, keys[0], example) if _is_plain_key(keys[0]) else None
    if type(load) is not py.GetAttr or cls is None or issubclass(cls, type):
        return None
    found = lookups.find(t, cls, load.name)
    if type(found) is types.MemberDescriptorType and "__slots__" in vars(found.__objclass__):
        return Access(Kind.MEMBER, base, load.name, example)
    getter = lookups.find(t, cls, "__dict__")
    if type(found) in _C_DESCRIPTORS or type(getter) not in _C_DESCRIPTORS:
        return None
    home = example if example is UNKNOWN else getter.__get__(example)
    return Access(Kind.FIELD, base, load.name, home)


def is_filled(t: Tracer, access: Access) -> bool:
    """Whether a place is expected to hold something. `guard_filled` makes sure."""
    if _was_written(t, access):
        return True
    if access.kind is Kind.MEMBER or access.example is UNKNOWN:
        return False
    guard = outside.guard_for(t, access.base, *access.versions[:1])
    return dict.__contains__(access.example, access.name) and guard.site not in t.profile.loose


def _was_written(t: Tracer, access: Access) -> bool:
    return all(access.identity in t.version(place).written for place in access.versions)


def guard_filled(t: Tracer, access: Access) -> None:
    if not _was_written(t, access):
        contains = Basic.CONTAINS.of(access.home)
        outside.test(t, access.base, contains, access.name, changed_by=tuple(access.versions))


def _first_positions(*homes: object) -> tuple[int, ...]:
    first: dict[object, int] = {}
    return tuple([first.setdefault(id(home), k) for k, home in enumerate(homes)])


def guard_homes(t: Tracer, accesses: Sequence[Access]) -> bool:
    """Guard that of these accesses, the same ones share a home as in the example.

    Returns False if that guard has failed before, in mid-call.
    """
    if len(accesses) < 2 or not any(type(x.base) is Value for x in accesses):
        return True
    changed_by = (Field("__dict__"),)
    guards = {x: outside.guard_for(t, x.base, *changed_by) for x in accesses}
    ordered = sorted(accesses, key=lambda x: -guards[x].serial)
    if guards[ordered[0]].site in t.profile.loose:
        return False
    places, homes = [x.place[0] for x in ordered], [x.home for x in ordered]
    first, *others = (x.base for x in ordered)
    if len(ordered) == 2:
        test: Operation = py.IS if places[0] == places[1] else Basic.IS_NOT
        outside.test(t, first, test.of(*homes), *others, changed_by=changed_by)
    else:
        expected = ConstObject(tuple(map(places.index, places)))
        test = py.EQUAL.of(py.Apply(_first_positions).of(*homes))
        outside.test(t, first, test, *others, expected, changed_by=changed_by)
    return True
