"""Describing items of the loop tree as stages of a sweep: which rows of which arrays they touch.

    u[1:-1, 1:-1] = ...     follows the wavefront, and so does `u[:, 0] = u[:, 1]`
    u[0] = u[-2]            an edge stage: its rows are near the ends, and only the edge has them
    u[k, j] += s            one iteration, at position `k`. It holds no other stage back.

The example's sizes decide what is near, and so affect only speed.
"""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping, Sequence
from typing import NamedTuple

from tracejit import tuning
from tracejit.analysis.dependence import ArrayAccess
from tracejit.ir.nodes import Node, root_of
from tracejit.ir.poly import Index, Poly, atoms, product, split
from tracejit.ir.python.expressions import estimate, example_of
from tracejit.ir.values import INT, LEVELS, Access, Value, is_array
from tracejit.lowering.loop_tree import Item, Level, Nest, Step, accesses_in
from tracejit.lowering.sweeps import Margin, Stage, Sweep, Touch

_LEVELS = frozenset(LEVELS)


class Use(NamedTuple):
    access: ArrayAccess
    writes: bool
    #: The trip counts of the loops around it.
    extents: tuple[Index, ...]


class _Rows(NamedTuple):
    """Iteration `i` touches the rows from `pace * i + first` to `pace * i + last`."""

    pace: int
    first: Index
    last: Index


def uses_in(item: Item) -> Iterator[Use]:
    """An item's accesses to arrays that have memory outside it."""
    if isinstance(item, Node):
        yield from (Use(x, item.op.writes, ()) for x in accesses_in(item))
    elif isinstance(item, Step | Nest):
        steps = [item] if isinstance(item, Step) else [*item.top.steps(), *item.around]
        private = item.private if isinstance(item, Nest) else ()
        for step in steps:
            for accesses, writes in (step.writes, True), (step.reads, False):
                found = (x for x in accesses if is_array(x.array) and x.array not in private)
                yield from (Use(x, writes, tuple(step.statement.extents)) for x in found)


def elements_of(item: Item) -> int:
    return item.likely_size if isinstance(item, Nest) else 1


def is_large(array: Value) -> bool:
    return estimate(array.type.size) >= tuning.MIN_SWEPT_ELEMENTS


def are_ordered(earlier: Stage, later: Stage) -> bool:
    """Whether a sweep keeps the order of all that two stages do to the same arrays.

    For one stage twice, the question is about different steps of a tile.
    """
    if (earlier.start is None and later.start is None) or (earlier is later and not later.level):
        return True
    return all(
        (left.rows and right.rows) or not (left.writes or right.writes)
        for left in earlier.touches
        for right in later.touches
        if left.grid is right.grid
    )


def row_level(item: Item) -> Level | None:
    """The first long loop of a nest, if it is around all the statements."""
    if not isinstance(item, Nest):
        return None
    level = item.top
    while estimate(level.extent) < tuning.MIN_SWEPT_ROWS:
        if len(level.items) > 1 or not level.inner:
            return None
        (level,) = level.inner
    return level


def _can_be_cut(nest: Nest, level: Level) -> bool:
    """Whether a loop's iterations may run apart. Totals along it must be small, to keep by row."""
    depth = level.depth
    for statement in level.statements:
        if depth in statement.ordered:
            return False
        if depth and 0 in statement.reduced and max(statement.reduced) >= depth:
            return False
        if depth in statement.reduced:
            terms = estimate(product(statement.extents[k] for k in statement.reduced if k))
            if depth or terms < tuning.MIN_SWEPT_LENGTH:
                return False
    return all(private.level.depth >= depth for private in nest.private.values())


class Describer:
    """Makes stages of some items, which come from one body.

    `grids` names the arrays that take each other's places, and `varying` has the values that
    differ between the steps of a tile.
    """

    def __init__(
        self, items: Sequence[Item], grids: Mapping[Value, Value], varying: Container[Value]
    ) -> None:
        self._grids, self._varying = grids, varying
        self.uses = {item: list(dict.fromkeys(uses_in(item))) for item in items}
        self.written = {
            self.grid(x.access.array) for uses in self.uses.values() for x in uses if x.writes
        }
        sizes = {item: elements_of(item) for item in items if row_level(item)}
        most = max(sizes.values(), default=0)
        #: The nests that are about as large as any, the largest first.
        self.bulk = sorted(
            (x for x in sizes if sizes[x] * tuning.BULK_SHARE >= most), key=lambda x: -sizes[x]
        )
        self.axes: dict[Value, int] = {}
        self.shifts: dict[Value, tuple[Index, Index]] = {}
        for item in sizes:
            if item in self.bulk:
                self._find_axes(item)

    def grid(self, array: Value) -> Value:
        return self._grids.get(root := root_of(array), root)

    def _axes_along(self, access: ArrayAccess, level: Level) -> list[int]:
        parts = [*enumerate(access.index or ()), *((x.axis, x.index) for x in access.wraps)]
        return [axis for axis, part in parts if LEVELS[level.depth] in atoms(part)]

    def _find_axes(self, item: Item) -> None:
        level = row_level(item)
        assert level is not None
        for access, _, _ in self.uses[item]:
            if access.array is root_of(access.array) and (axes := self._axes_along(access, level)):
                self.axes.setdefault(self.grid(access.array), axes[0])

    def stage(self, items: list[Item]) -> Stage | None:
        """The stage for one nest, or for some scalar nodes. None if they cannot be one."""
        uses = [x for item in items for x in self.uses[item]]
        level = row_level(nest := items[0])
        if level is not None and any(
            self.axes.get(self.grid(x.access.array)) in self._axes_along(x.access, level)
            for x in uses
        ):
            assert isinstance(nest, Nest)
            if not _can_be_cut(nest, level) or not self._is_fixed(level.extent):
                return None
            self._find_axes(nest)
        elif nest in self.bulk or (isinstance(nest, Nest) and nest.totals):
            return None
        else:
            level = None
        stage, uses = Stage(items, level=level), [x for x in uses if self._matters(x)]
        found = [(use, self._rows(use, stage)) for use in uses]
        placed = [rows for _, rows in found if rows and (rows.pace > 0 or level is None)]
        is_one_row = len({row for rows in placed for row in (rows.first, rows.last)}) == 1
        is_at_ends = all(not rows or self._margin(use, rows) for use, rows in found)
        if level is None and is_at_ends and not (is_one_row and len(placed) == len(found)):
            stage.margins += filter(None, (rows and self._margin(x, rows) for x, rows in found))
            stage.touches = [self._touch(x, rows and (rows.first, rows.last)) for x, rows in found]
            return stage
        stage.pace, stage.start = (placed[0].pace or 1, placed[0].first) if placed else (1, 0)
        for use, rows in found:
            if rows is None or rows.pace != (stage.pace if level else 0):
                stage.touches.append(self._touch(use, None))
                continue
            offsets = rows.first - stage.start, rows.last - stage.start
            is_near = all(self._is_near(x, use) for x in offsets)
            stage.touches.append(self._touch(use, offsets if is_near else None))
        return stage

    def sweep(self, items: list[Item], before: list[Item], stages: list[Stage]) -> Sweep | None:
        """The sweep of these stages, unless none of them is large."""
        by_item = {stage.items[0]: stage for stage in stages}
        if (main := next((by_item[x] for x in self.bulk if x in by_item), None)) is None:
            return None
        # Whatever has a shift has a margin that depends on it.
        used = {x for stage in stages for margin in stage.margins for x in atoms(margin.row)}
        shifts = {x: pair for x, pair in self.shifts.items() if x in used}
        return Sweep(items, before, stages, main, self.axes, shifts)

    def _matters(self, use: Use) -> bool:
        return self.grid(use.access.array) in self.written

    def _is_fixed(self, index: Index) -> bool:
        return not any(x in self._varying for x in atoms(index))

    def _touch(self, use: Use, rows: tuple[Index, Index] | None) -> Touch:
        array, index = use.access.array, use.access.index or ()
        axis = self.axes.get(grid := self.grid(array))
        constants = (x if isinstance(x, int) and k != axis else None for k, x in enumerate(index))
        return Touch(root_of(array), grid, use.writes, rows, tuple(constants))

    def _height(self, use: Use) -> Index:
        array = use.access.array
        height: Index = array.type.shape[self.axes[self.grid(array)]]
        return height

    def _is_near(self, offset: Index, use: Use) -> bool:
        example = example_of(offset)
        reach = tuning.NEAR_ROWS + estimate(self._height(use)) // tuning.NEAR_SHARE
        return example is not None and abs(example) <= reach

    def _margin(self, use: Use, rows: _Rows) -> Margin | None:
        grid = self.grid(use.access.array)
        if self._is_near(rows.last, use):
            return Margin(grid, rows.last + 1, is_first=True)
        is_last = self._is_near(self._height(use) - rows.first, use)
        return Margin(grid, rows.first, is_first=False) if is_last else None

    def _rows(self, use: Use, stage: Stage) -> _Rows | None:
        """The rows of an access, if they can be told. Those that wrap become margins."""
        access, axis = use.access, self.axes.get(self.grid(use.access.array))
        array = access.array
        if axis is None or access.index is None or array is not root_of(array):
            return None
        if array.type.access is Access.OVERLAPPING:
            return None
        variable = LEVELS[stage.level.depth] if stage.level else None
        if (index := access.index[axis]) is not None:
            return self._span(index, variable, use.extents)
        wrap = next((x for x in access.wraps if x.axis == axis), None)
        inside = wrap and self._span(wrap.index, variable, use.extents)
        base = wrap and self._span(wrap.base, None, ())
        if not (wrap and inside and base and inside.pace and self._is_fixed(wrap.length)):
            return None
        if not self._is_fixed(wrap.shift):
            return None
        shift = self._least_shift(wrap.shift, wrap.length)
        first, last = inside.first - shift, inside.last - shift
        # What falls before the first row comes from the last ones, and the other way round.
        beyond = inside.pace * (stage.count - 1) + last + 1 - wrap.length
        grid, start = self.grid(array), base.first
        stage.margins += [Margin(grid, start + x, is_first=True) for x in (0, beyond)]
        stage.margins += [Margin(grid, start + wrap.length + x, is_first=False) for x in (0, first)]
        return _Rows(inside.pace, start + first, start + last)

    def _least_shift(self, shift: Index, length: Index) -> Index:
        """An equal shift, modulo the length, that is likely to be small."""
        if (example := example_of(shift)) is not None:
            return shift - length if 2 * example > estimate(length) else shift
        offset = next((x for x, pair in self.shifts.items() if pair == (shift, length)), None)
        if offset is None:
            offset = Value(INT)
            offset.example, self.shifts[offset] = 1, (shift, length)
        return Poly.of(offset)

    def _span(self, index: Index, variable: Value | None, extents: Sequence[Index]) -> _Rows | None:
        pace, below, above = 0, list[Index](), list[Index]()
        for atom in (x for x in atoms(index) if x in _LEVELS):
            slope, index = split(index, atom) or (None, 0)
            if not isinstance(slope, int) or LEVELS.index(atom) >= len(extents):
                return None
            if atom is variable:
                pace = slope
            else:
                (above if slope > 0 else below).append(slope * (extents[LEVELS.index(atom)] - 1))
        rows = _Rows(pace, sum(below, index), sum(above, index))
        return rows if self._is_fixed(rows.first) and self._is_fixed(rows.last) else None
