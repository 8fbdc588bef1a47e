"""Sweeps: several nests that go down the rows of a grid together, each a little behind the last.

                                            for i in range(n + 1):
    t = u[2:] + u[:-2]              ->          t[i] = u[i + 2] + u[i]
    u[1:-1] = t                                 u[i] = t[i - 1]

Such a loop is a *wavefront*, and each nest is a *stage* of it. A row is used by all the stages
while it is in cache. The stages of several steps of a user's loop can follow one another in the
same way, which is *tiling over time*.

Each iteration of a stage has a *position* among the rows. Threads take *bands* of positions, by
split tiling: in a band, each stage leaves out some positions at either end, whose inputs another
band has yet to compute. Those make up the *seams*, which run once all bands are done.

    stage 3     e e e . . . . s s s s s s . . . . e e e
    stage 2     e e . . . . . . s s s s . . . . . . e e        . a band
    stage 1     e . . . . . . . . s s . . . . . . . . e        s a seam
                ---------------- position ------------->       e the edge

The *edge* is the seam at the first and last rows. It runs its stages in program order, so it also
takes what does not follow the wavefront: boundary conditions, and rows that wrap around.

Every element is computed once, by the same operations, and any two accesses to an element keep
their order if one is a write. So no bit of a result depends on how a sweep is cut.
"""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from tracejit.ir.poly import Index
from tracejit.ir.values import Value
from tracejit.lowering.loop_tree import Item, Level


class Touch(NamedTuple):
    """The rows of an array that one iteration of a stage reads or writes."""

    array: Value
    #: One name for all the arrays that take each other's places from step to step.
    grid: Value
    writes: bool
    #: The first and the last row, counted from the position. In an edge stage, counted from row 0.
    #: None if they could be anywhere.
    rows: tuple[Index, Index] | None
    #: The index along each axis, where that is a constant.
    constants: tuple[int | None, ...] = ()


class Margin(NamedTuple):
    """The rows of a grid that only the edge may touch: those before `row`, or those from it on."""

    grid: Value
    row: Index
    is_first: bool


@dataclass(eq=False)
class Stage:
    """A nest, or some scalar nodes. Iteration `i` has the position `start + pace * i`."""

    items: list[Item]
    #: None for an edge stage, which runs whole in the edge.
    start: Index | None = None
    #: The loop along the rows. Without one, the whole stage is one iteration.
    level: Level | None = None
    pace: int = 1
    touches: list[Touch] = field(default_factory=list)
    margins: list[Margin] = field(default_factory=list)

    @property
    def count(self) -> Index:
        return 1 if self.level is None else self.level.extent

    @property
    def totals(self) -> list[Value]:
        """What it reduces to along the rows. Each row has totals of its own, until the end."""
        level = self.level
        return [x.target for x in level.statements if level.depth in x.reduced] if level else []


@dataclass(eq=False)
class Sweep:
    #: The items of the tree that it stands for.
    items: list[Item]
    #: What can run before all the stages.
    before: list[Item]
    stages: list[Stage]
    #: The largest stage, whose positions are shared out.
    main: Stage
    #: The axis along which each grid has its rows.
    axes: dict[Value, int]
    #: Offsets that stand for a shift, modulo a length: the one that is nearest to zero.
    shifts: dict[Value, tuple[Index, Index]]
    #: The temporaries that need memory only for the rows that are in use.
    rolling: list[Value] = field(default_factory=list)
    #: The steps of the user's loop in one tile.
    steps: int = 1
    #: The positions by which the wavefront advances at a time.
    stride: int = 1
    cores: int = 1

    @property
    def has_rows(self) -> bool:
        """False if the grids are vectors, so that each position is one element."""
        return self.main.level is not None and bool(self.main.level.inner)

    def moving(self) -> Iterator[tuple[Stage, Touch, Index, Index]]:
        """Each touch that follows the wavefront, with its first and last row."""
        for stage in self.stages:
            for touch in stage.touches if stage.start is not None else ():
                if touch.rows is not None:
                    yield stage, touch, *touch.rows


class Insets(NamedTuple):
    """How many positions a stage leaves out at the start and at the end of a band.

    The second is also how far it trails the wavefront.
    """

    start: Index
    end: Index


class Window(NamedTuple):
    """Where an array is touched during a tile."""

    #: A seam touches it from so many rows before its place, to so many after.
    before: Index
    after: Index
    #: The rows that a wavefront touches between one advance and the next.
    rows: Index


class Skew:
    """The least insets that keep every dependence of a sweep.

    Two stages that touch one row keep their order if the later one, at each end of a band, touches
    no row that the earlier one has left out. `largest` gives the maximum of some indices: for
    example sizes, or as nodes.
    """

    def __init__(self, sweep: Sweep, largest: Callable[[Iterable[Index]], Index]) -> None:
        self._sweep, self._largest = sweep, largest
        self.insets: dict[Stage, Insets] = {}
        #: For each touch so far: the insets, in rows, within which it has touched every row.
        reached: dict[Value, list[tuple[Touch, Insets]]] = collections.defaultdict(list)
        for stage in sweep.stages:
            touches = [(x, *x.rows) for x in stage.touches if x.rows and stage.start is not None]
            needs = [
                Insets(earlier.start - first, earlier.end + last)
                for touch, first, last in touches
                for other, earlier in reached[touch.grid]
                if other.array is touch.array and _may_depend(other, touch)
            ]
            own = self.insets[stage] = self._at_least(needs)
            for touch, first, last in touches:
                reached[touch.grid].append((touch, Insets(own.start + last, own.end - first)))
        #: What each further step adds to the insets of every stage.
        self.step = self._at_least(
            Insets(earlier.start - first - own.start, earlier.end + last - own.end)
            for stage, touch, first, last in (sweep.moving() if sweep.steps > 1 else ())
            for own in [self.insets[stage]]
            for other, earlier in reached[touch.grid]
            if _may_depend(other, touch)
        )

    def _at_least(self, needs: Iterable[Insets]) -> Insets:
        starts, ends = zip(Insets(0, 0), *needs, strict=True)
        return Insets(self._largest(starts), self._largest(ends))

    def window(self, array: Value) -> Window:
        found = [
            (self.insets[stage], first, last)
            for stage, touch, first, last in self._sweep.moving()
            if touch.array is array
        ]
        more, largest = self._sweep.steps - 1, self._largest
        before = largest([0, *(own.end - first for own, first, _ in found)]) + more * self.step.end
        after = largest([0, *(own.start + last for own, _, last in found)]) + more * self.step.start
        ahead = largest(last - own.end for own, _, last in found)
        return Window(before, after, before + ahead + self._sweep.stride)

    def least_band(self, windows: Iterable[Window] = ()) -> Index:
        """The positions that a band needs, so that the seams at its two ends do not meet."""
        widest = self._largest(map(sum, self.insets.values()))
        widest += (self._sweep.steps - 1) * sum(self.step)
        return self._largest([1, widest, *(x.before + x.after for x in windows)])

    def bounds(self) -> tuple[Index, Index]:
        """The positions between which the bands lie: the main stage's, but for the margins."""
        sweep, main = self._sweep, self._sweep.main
        assert main.start is not None
        starts, ends = [0, main.start], [main.start + main.pace * main.count]
        margins: dict[Value, dict[Margin, None]] = collections.defaultdict(dict)
        for margin in (x for stage in sweep.stages for x in stage.margins):
            margins[margin.grid][margin] = None
        for stage, touch, first, last in sweep.moving():
            own = self.insets[stage]
            starts += [x.row - first - own.start for x in margins[touch.grid] if x.is_first]
            ends += [x.row - last + own.end for x in margins[touch.grid] if not x.is_first]
        return self._largest(starts), -self._largest(-x for x in ends)


def _may_depend(left: Touch, right: Touch) -> bool:
    pairs = zip(left.constants, right.constants, strict=False)
    return (left.writes or right.writes) and all(a is None or b in (a, None) for a, b in pairs)
