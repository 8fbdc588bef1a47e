"""A kernel's schedule: a list of entries, each of which says how one loop of its tree runs.

A loop with no entry runs its iterations one by one. A new transformation needs a
`Transform` here, a function in `choose/` that adds its entries, and code in `apply/` for them.
"""

from __future__ import annotations

import enum
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tracejit.ir.poly import Index
from tracejit.lowering.loop_tree import Item, Level, Loop, Nest
from tracejit.lowering.sweeps import Sweep


class Transform(enum.Enum):
    """What can be done to a loop. Each comment gives the entry's argument."""

    # Each value is how `explain` spells the entry.
    TRANSPOSE = "transposed copy"  # the matrices to copy before a user's loop
    POLL_BLOCKS = "poll between blocks"  # `Blocks`
    INTERCHANGE = "interchange (strips of {})"  # the rows that go through a user's loop together
    TILE_OVER_TIME = "tile over time ({} steps)"  # the `Tile`
    WAVEFRONT = "wavefront (stage {}), threads"  # its number within a sweep
    EDGE = "at the edge (stage {})"  # likewise
    ROLLING = "rolling buffer"  # none
    THREADS = "threads{}"  # `Tasks`
    COLLAPSE = "collapse into the next"  # none
    UNROLL = "unroll ({})"  # the trip count
    UNROLL_AND_JAM = "unroll and jam ({})"  # the iterations that share their inner loops
    SCALAR_REPLACE = "temporaries in registers"  # the private arrays that need no memory
    VECTORISE = "vectorise ({} lanes)"  # the lanes
    PREDICATE = "mask branches"  # none
    FORWARD = "recurrence in a register"  # pairs of a store and the next iteration's load

    __hash__ = object.__hash__


class Tasks(NamedTuple):
    """How to cut a loop into tasks. Their number is worked out from the sizes of each call."""

    #: For a nest, all of its work. For a user's loop, that of one iteration, on one row if the
    #: loop is interchanged.
    work: Index
    #: The least work of a task.
    grain: int
    #: All of the work, for sizes like the example's.
    likely_work: int

    @property
    def is_likely(self) -> bool:
        """Whether sizes like the example's give more than one task."""
        return self.likely_work >= 2 * self.grain

    def __str__(self) -> str:
        return "" if self.is_likely else " if larger"


class Blocks(NamedTuple):
    """A block has about this much work, and a multiple of this many iterations."""

    work: int
    multiple: int


class Entry(NamedTuple):
    transform: Transform
    loop: Loop
    argument: Any

    def __str__(self) -> str:
        return self.transform.value.format(self.argument)


class Schedule:
    """The entries for the loops of `tree`. A loop has at most one of each transform."""

    def __init__(self, tree: Sequence[Item]) -> None:
        self.tree = tree
        #: Each sweep, by its first item. A tile holds its own.
        self.sweeps: dict[Item, Sweep] = {}
        self._arguments: dict[tuple[Transform, Loop], Any] = {}

    def __iter__(self) -> Iterator[Entry]:
        return (Entry(*key, argument) for key, argument in self._arguments.items())

    def set(self, transform: Transform, loop: Loop, argument: Any = None) -> None:
        self._arguments[transform, loop] = argument

    def clear(self, loop: Loop) -> None:
        for transform in Transform:
            self._arguments.pop((transform, loop), None)

    def has(self, transform: Transform, loop: Item | Level | None) -> bool:
        return (transform, loop) in self._arguments

    def get(self, transform: Transform, loop: Loop, default: Any = None) -> Any:
        return self._arguments.get((transform, loop), default)

    def lanes(self, loop: Loop) -> int:
        return int(self.get(Transform.VECTORISE, loop, 1))

    def trip_count(self, level: Level) -> Index:
        """The level's extent, times those of the levels that are collapsed into it."""
        if level.outer is not None and self.has(Transform.COLLAPSE, level.outer):
            return self.trip_count(level.outer) * level.extent
        return level.extent

    def outermost(self, nest: Nest) -> Level:
        """The first level of a nest that is not collapsed."""
        level = nest.top
        while self.has(Transform.COLLAPSE, level):
            (level,) = level.inner
        return level

    def loops_in(self, level: Level) -> list[Level]:
        """The levels inside this one, at any depth, that are neither collapsed nor unrolled."""
        found = []
        for inner in level.inner:
            if not (self.has(Transform.COLLAPSE, inner) or self.has(Transform.UNROLL, inner)):
                found.append(inner)
            found += self.loops_in(inner)
        return found
