"""The stores that a promoted loop has put off, as a part of the interpreter's state.

See `objects/promotion.py`. Each place has a few variables, which are joined like locals.
"""

from __future__ import annotations

import enum
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tracejit.frontend.model.symbolic import Sym


class Role(enum.Enum):
    #: The value last stored. On a path with no store it is missing, or after a join a filler.
    VALUE = enum.auto()
    #: Zero until the first store. It grows in each iteration that stores without reading.
    COUNT = enum.auto()
    #: For a new key, when it was first stored. The place None has the next rank.
    RANK = enum.auto()

    __hash__ = object.__hash__


class Part(NamedTuple):
    """One of the variables of a promoted place."""

    place: Any
    role: Role


@dataclass(frozen=True)
class Pending:
    parts: dict[Part, Sym] = field(default_factory=dict)
    #: For each place, a serial since which every path has stored to it.
    since: dict[Any, int] = field(default_factory=dict)

    def with_parts(self, parts: dict[Part, Sym]) -> Pending:
        return Pending(self.parts | parts, self.since)


NOTHING_PENDING = Pending()


def parts_of(pendings: Iterable[Pending]) -> list[Part]:
    return list(dict.fromkeys(part for pending in pendings for part in pending.parts))


def where_paths_meet(first: Pending, *others: Pending) -> Pending:
    """The state after a join, still without its parts."""
    if not first.since:
        return NOTHING_PENDING
    paths = first, *others
    return Pending({}, {key: min(x.since.get(key, 0) for x in paths) for key in first.since})
