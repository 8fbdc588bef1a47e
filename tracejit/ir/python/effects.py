"""The places outside a trace that a Python operation may read or write.

`o.t = x` writes `Field("t")` and `p.t` reads it, so the load may find what the store put there.
A place never names an object, since any two objects may be the same one.
"""

from __future__ import annotations

import enum
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple


class Field(NamedTuple):
    """The attribute of this name on any object, or the global of this name in any module."""

    name: str


@dataclass(frozen=True)
class Item:
    """A part of `World.ITEMS`: what is held under this string, or for None under any number."""

    key: str | None


class World(enum.Enum):
    """The places that have no name or key."""

    ANYTHING = "every place"
    ITEMS = "the items of any container"
    OLD_ITEMS = "the part of ITEMS that is in lists which the entry guard has read"
    DICT_ITEMS = "the part of ITEMS that is in dicts"
    CELLS = "the contents of any cell"
    ARRAYS = "the elements of any array"
    RNG = "the state of any random generator"
    NAMES = "which attributes and globals exist, and so the keys of any dict that holds them"
    CLASSES = "what classes define, which only unknown code changes"
    CONTENTS = "whether containers hold objects with operators of their own"
    SETTINGS = "other state of the process that only unknown code changes, such as signal handlers"

    __hash__ = object.__hash__


Place = Field | Item | World
Places = tuple[Place, ...]
ANYTHING, ITEMS, CELLS, NAMES = World.ANYTHING, World.ITEMS, World.CELLS, World.NAMES
OLD_ITEMS, DICT_ITEMS = World.OLD_ITEMS, World.DICT_ITEMS


class Effects(NamedTuple):
    reads: Places = ()
    writes: Places = ()


NO_EFFECTS = Effects()
ANY_EFFECTS = Effects((ANYTHING,), (ANYTHING,))
#: The effects of a random generator's method that leaves its arguments alone.
DRAWING = Effects((World.RNG, World.ARRAYS, ITEMS), (World.RNG,))


def reading(*places: Place) -> Effects:
    return Effects(places)


def _covers(whole: Place, part: Place) -> bool:
    return whole == part or whole is ANYTHING or (whole is ITEMS and type(part) is Item)


def overlap(left: Collection[Place], right: Collection[Place]) -> bool:
    return any(_covers(a, b) or _covers(b, a) for a in left for b in right)
