"""Choosing the nests that run as one sweep, and the loops to tile over time. See `../sweeps.py`.

A sweep is legal if each array that it writes is touched only at rows that follow the wavefront, or
that belong to the edge. Nothing in it may exit, so a tile is whole steps, with a poll before it.
"""

from __future__ import annotations

import collections
import itertools
from collections.abc import Container, Iterable, Iterator, Sequence

from tracejit import tuning
from tracejit.analysis import costs
from tracejit.analysis.alias import Aliases
from tracejit.ir.nodes import Node, defined_in, root_of
from tracejit.ir.ops import Op
from tracejit.ir.poly import Index, atoms, evaluate
from tracejit.ir.python.expressions import estimate, example_of
from tracejit.ir.values import LEVELS, Value, is_array, sizes_in
from tracejit.lowering.choose import unroll, vectorise
from tracejit.lowering.choose.stages import Describer, elements_of, row_level, uses_in
from tracejit.lowering.loop_tree import Item, Level, Nest, Region, Step, accesses_in, walk_tree
from tracejit.lowering.schedule import Schedule, Transform
from tracejit.lowering.sweeps import Skew, Stage, Sweep, Touch

#: The nodes that a sweep may hold. None can exit.
_PLAIN = (Op.MAP, Op.LOAD, Op.STORE, Op.WARN, Op.ALLOC)
#: A loop that has one of these keeps its body as it is.
_TAKEN = (
    Transform.THREADS, Transform.VECTORISE, Transform.INTERCHANGE, Transform.TRANSPOSE,
    Transform.FORWARD,
)  # fmt: skip


def _is_plain(item: Item) -> bool:
    return item.op in _PLAIN and not item.zeroed if isinstance(item, Node) else _is_array(item)


def _is_array(item: Item) -> bool:
    return isinstance(item, Step | Nest)


def _is_allocation(item: Item) -> bool:
    return isinstance(item, Node) and item.op is Op.ALLOC


def _reads(item: Item) -> set[Value]:
    """The scalars that an item needs, and the roots of the arrays that it names."""
    if isinstance(item, Step | Nest):
        statements = [item.statement] if isinstance(item, Step) else item.top.statements
        named = [x.array for each in statements for x in (*each.reads, each.write)]
    else:
        node = item.node if isinstance(item, Region) else item
        exits = (node, node.safepoint) if node.safepoint else (node,)
        named = [x for n in exits for x in (*n.recalls(), *n.exports, *n.views, *n.read_ahead)]
        named += node.reads()
    found = set()
    for value in named:
        is_view = value.node is not None and value.node.op.is_view
        named += value.node.reads() if is_view else sizes_in(value.type)
        found.add(value)
    return found


def _writes(item: Item) -> set[Value]:
    """The scalars that an item defines, and the roots of the arrays that it makes or changes."""
    if isinstance(item, Node):
        return {root_of(item.array)} if item.op.writes else set(item.results)
    assert isinstance(item, Step | Nest)
    statements = [item.statement] if isinstance(item, Step) else item.top.statements
    return {root_of(x.target) for x in statements}


def _likely(index: Index) -> int:
    return evaluate(index, lambda x: int(example_of(x.operand) or 0))


def _likely_largest(indices: Iterable[Index]) -> Index:
    return max(map(_likely, indices))


class Chooser:
    """Finds the sweeps of one kernel, once its other loops have their schedule."""

    def __init__(
        self, schedule: Schedule, aliases: Aliases, outputs: Sequence[Value], vector_bytes: int,
        cores: int,
    ) -> None:  # fmt: skip
        self._schedule, self._aliases, self._outputs = schedule, aliases, outputs
        self._vector_bytes, self._cores = vector_bytes, cores
        self._reads: dict[Item, set[Value]] = {}
        #: The items that name each value. None stands for the kernel's caller.
        self._users: dict[Value, set[Item | None]] = collections.defaultdict(set)

    def choose(self) -> None:
        items = list(walk_tree(self._schedule.tree))
        if all(elements_of(x) < tuning.MIN_SWEPT_ELEMENTS for x in items):
            return
        for item in items:
            self._reads[item] = _reads(item)
            for value in self._reads[item]:
                self._users[value].add(item)
        for value in self._outputs:
            self._users[root_of(value)].add(None)
        self._choose_in(self._schedule.tree)

    def _choose_in(self, body: Sequence[Item]) -> None:
        for is_plain, run in itertools.groupby(body, _is_plain):
            items = list(run)
            while is_plain and items:
                items = items[self._sweep_from(items) :]
            for region in (x for x in items if isinstance(x, Region)):
                is_taken = any(self._schedule.has(x, region) for x in _TAKEN)
                if not is_taken and not self._tile(region):
                    self._choose_in(region.items)

    # Legality

    def _may_alias(self, left: Iterable[Value], right: Iterable[Value]) -> bool:
        """Whether an array of one set may overlap another array of the other."""
        others = list(filter(is_array, right))
        pairs = ((x, y) for x in left if is_array(x) for y in others if x is not y)
        return any(self._aliases.may_alias(*pair) for pair in pairs)

    def _scalar_stage(self, items: Sequence[Item], skipped: Container[Item]) -> list[Item] | None:
        """The first item and the next nodes, until no later one needs a scalar of theirs."""
        group: list[Item] = []
        waiting: set[Item | None] = set()
        for item in (x for x in items if x not in skipped):
            if isinstance(item, Nest) or _is_allocation(item):
                break
            group.append(item)
            waiting.update(*(self._users[x] for x in _writes(item) if not is_array(x)))
            if waiting.issubset(group):
                return group
        return None

    # Sweeps within one body

    def _sweep_from(self, items: list[Item]) -> int:
        """Make a sweep of as many of the first items as can be. Returns how many are dealt with."""
        if sum(elements_of(x) >= tuning.MIN_SWEPT_ELEMENTS for x in items) < 2:
            return len(items)
        describer = Describer(items, {}, ())
        sweep = self._gather(items, describer)
        if sweep is None:
            return next((k for k, x in enumerate(items) if x in describer.bulk), len(items)) + 1
        bulk = [x for x in sweep.stages if x.items[0] in describer.bulk]
        if len(bulk) < 2 or not sweep.main.level or not sweep.main.level.inner:
            return len(sweep.items)
        if not self._fit(sweep):
            half = items[: items.index(bulk[len(bulk) // 2].items[0])]
            return self._sweep_from(half) if len(bulk) > 2 else len(half)
        if self._bytes(sweep) >= tuning.MIN_SWEPT_BYTES and _shares_grids(bulk):
            self._adopt(sweep)
        return len(sweep.items)

    def _gather(self, items: list[Item], describer: Describer) -> Sweep | None:
        before: list[Item] = []
        stages: list[Stage] = []
        read: set[Value] = set()
        written: set[Value] = set()
        #: What is known only once the sweep is over.
        totals: set[Value] = set()
        end = 0
        while end < len(items):
            item = items[end]
            reads, writes = self._reads[item], _writes(item)
            if self._may_alias(writes, read) or self._may_alias(written, reads) or reads & totals:
                break
            is_free = written.isdisjoint(reads) and read.isdisjoint(writes)
            fills_grid = _is_array(item) and any(x in describer.axes for x in writes)
            is_small = item not in describer.bulk and not (fills_grid and _is_large(writes))
            if is_free and is_small:
                before.append(item)
                end += 1
                continue
            group = [item] if isinstance(item, Nest) else self._scalar_stage(items[end:], ())
            stage = group and describer.stage(group)
            if not stage or not all(_are_ordered(x, stage) for x in stages):
                break
            reads = set().union(*(self._reads[x] for x in stage.items))
            writes = set().union(*map(_writes, stage.items))
            if self._may_alias(writes, read | reads) or self._may_alias(written, reads):
                break
            if reads & totals:
                break
            if isinstance(item, Nest) and stage.has_totals:
                totals.update(statement.target for statement in item.totals)
            stages.append(stage)
            read |= reads
            written |= writes
            end += len(stage.items)
        return self._assemble(items[:end], before, stages, describer)

    def _assemble(
        self, items: list[Item], before: list[Item], stages: list[Stage], describer: Describer
    ) -> Sweep | None:
        by_item = {stage.items[0]: stage for stage in stages}
        main = next((by_item[x] for x in describer.bulk if x in by_item), None)
        if main is None:
            return None
        used = {x for stage in stages for touch in stage.touches for x in _atoms_of(touch)}
        used.update(x for stage in stages for margin in stage.margins for x in atoms(margin.row))
        used.update(x for stage in stages for x in atoms(stage.start))
        shifts = {x: pair for x, pair in describer.shifts.items() if x in used}
        return Sweep(items, before, stages, main, describer.axes, shifts, cores=self._cores)

    # Tiles over time

    def _tile(self, loop: Region) -> bool:
        sweep = self._as_sweep(loop)
        if sweep is None or self._bytes(sweep) < tuning.MIN_TILED_BYTES:
            return False
        most = min(costs.likely_trips(loop.node), tuning.MAX_TILED_STEPS)
        work = sum(estimate(x.work) for x in sweep.items if isinstance(x, Nest))
        most = min(most, tuning.MAX_TILE_WORK * self._cores // work)
        while most >= 2:
            sweep.steps = most
            if self._fit(sweep):
                self._adopt(sweep, loop)
                return True
            most = most * 3 // 4
        return False

    def _as_sweep(self, loop: Region) -> Sweep | None:
        """The body of a loop as a sweep, if the stages of one step can follow those of the last."""
        if not loop.is_counted or (loop.poll is not None and loop.poll.results):
            return None
        *items, jump = loop.items[loop.poll is not None :]
        if not isinstance(jump, Node) or jump.target is not loop.node.original:
            return None
        if not all(map(_is_plain, items)):
            return None
        allocated = {x for item in items if _is_allocation(item) for x in _writes(item)}
        if (grids := _grids(loop.node, jump, allocated)) is None:
            return None
        written = {x for item in items for x in _writes(item) if is_array(x)}
        written |= {x for x in grids if any(grids.get(y) is grids[x] for y in written)}
        named = {root_of(x.access.array) for item in items for x in uses_in(item)}
        if self._may_alias(written & named, named):
            return None
        varying = set(loop.node.defines())
        staged = {x for x in written if x not in allocated or x in grids or _is_large([x])}
        each_step, in_stages = self._divide(items, varying, staged)
        sized = (size for array in (*named, *allocated) for size in sizes_in(array.type))
        if not (varying | staged).isdisjoint(sized):
            return None
        if any(x in staged and not is_array(x) for x in self._reads[jump]):
            return None
        describer, stages = Describer(in_stages, grids, varying | staged), []
        rest = in_stages
        while rest:
            group = rest[:1] if isinstance(rest[0], Nest) else self._scalar_stage(rest, ())
            if not group or (stage := describer.stage(group)) is None or stage.has_totals:
                return None
            stages.append(stage)
            rest = rest[len(group) :]
        if not all(_are_ordered(*x) for x in itertools.combinations_with_replacement(stages, 2)):
            return None
        moved = {*each_step, *in_stages}
        sweep = self._assemble(items, [x for x in items if x not in moved], stages, describer)
        if sweep is not None:
            sweep.each_step = each_step
        return sweep

    def _divide(
        self, items: list[Item], varying: set[Value], staged: set[Value]
    ) -> tuple[list[Node], list[Item]]:
        """The scalar nodes that differ between steps, and the items that must be in stages.

        `varying` and `staged` grow by what those two kinds define or write.
        """
        count = 0
        while count != (count := len(varying) + len(staged)):
            each_step, in_stages = [], []
            for item in (x for x in items if not _is_allocation(x)):
                reads, writes = self._reads[item], _writes(item)
                varies = not varying.isdisjoint(reads)
                if not staged.isdisjoint(reads) or (varies and any(map(is_array, writes))):
                    in_stages.append(item)
                    staged |= writes
                elif varies and isinstance(item, Node):
                    each_step.append(item)
                    varying |= writes
                elif varies:
                    in_stages.append(item)
                    staged |= writes
        return each_step, in_stages

    # Sizes

    def _arrays(self, sweep: Sweep) -> set[Value]:
        items = (item for stage in sweep.stages for item in stage.items)
        return {root_of(use.access.array) for item in items for use in uses_in(item)}

    def _bytes(self, sweep: Sweep) -> int:
        return sum(estimate(x.type.size) * x.type.dtype.itemsize for x in self._arrays(sweep))

    def _fit(self, sweep: Sweep) -> bool:
        """Choose a sweep's stride. Returns whether all cores get a band, whose rows fit in cache."""
        main, level = sweep.main, sweep.main.level
        assert level is not None
        positions = estimate(main.count) * main.pace
        length = max(elements_of(main.items[0]) // estimate(main.count), 1)
        if level.inner and length < tuning.MIN_SWEPT_LENGTH:
            return False
        sweep.stride = max(tuning.SWEPT_ELEMENTS // length, 1) * main.pace
        skew = Skew(sweep, _likely_largest)
        start, end = map(_likely, skew.bounds())
        if end - start < _likely(skew.least_band()) * self._cores * tuning.BAND_TO_SEAM:
            return False
        trail = _likely_largest(x.end for x in skew.insets.values())
        rows = _likely(trail + (sweep.steps - 1) * skew.step.end) + 2 * sweep.stride
        held = self._bytes(sweep) * rows // positions
        is_few = sweep.steps <= tuning.FEW_TILED_STEPS
        return sweep.steps == 1 or held <= (tuning.SHARED_CACHE if is_few else tuning.TILE_CACHE)

    def _adopt(self, sweep: Sweep, loop: Region | None = None) -> None:
        schedule, in_stages = self._schedule, {x for stage in sweep.stages for x in stage.items}
        assert sweep.main.level is not None
        has_rows = bool(sweep.main.level.inner)
        for array in (x for item in sweep.before if _is_allocation(item) for x in _writes(item)):
            touches = [x for stage in sweep.stages for x in stage.touches if x.array is array]
            if (
                has_rows
                and in_stages.issuperset(self._users[array] - {*filter(_is_allocation, sweep.before)})
                and any(x.array is array for _, x, _, _ in sweep.moving())
                and all(x.rows is not None for x in touches)
                and estimate(array.type.size) * array.type.dtype.itemsize >= tuning.MIN_ROLLING_BYTES
            ):
                sweep.rolling.append(array)
        schedule.sweeps[loop or sweep.items[0]] = sweep
        if loop is not None:
            schedule.set(Transform.TILE_OVER_TIME, loop, sweep)
        for number, stage in enumerate(sweep.stages, 1):
            if isinstance(nest := stage.items[0], Nest):
                self._reschedule(nest, stage, sweep)
                kind = Transform.EDGE if stage.start is None else Transform.WAVEFRONT
                schedule.set(kind, stage.level or nest.top, number)
                if any(x.writes and x.array in sweep.rolling for x in stage.touches):
                    schedule.set(Transform.ROLLING, stage.level or nest.top)

    def _reschedule(self, nest: Nest, stage: Stage, sweep: Sweep) -> None:
        """Choose again for a nest, whose loops along rows must stay as they are."""
        rows = (
            x.index[sweep.axes[x.array]]
            for x in accesses_in(nest)
            if x.array in sweep.rolling and x.index
        )
        depths = {LEVELS.index(x) for row in rows for x in atoms(row) if x in LEVELS}
        levels = [nest.top]
        for level in levels:
            levels += level.inner
            self._schedule.clear(level)
        outer = levels[: stage.level.depth + 1] if stage.level else []
        kept = {*outer, *(x for x in levels if x.depth in depths)}
        unroll.collapse_and_unroll(nest, self._schedule, kept)
        is_flat = sweep.main.level is not None and not sweep.main.level.inner
        scalar = outer[:-1] if is_flat else outer
        vectorise.vectorise_nest(nest, self._schedule, self._vector_bytes, scalar)
        for level in stage.level.inner if stage.level else [nest.top]:
            unroll.unroll_and_jam(level, self._schedule)


def _atoms_of(touch: Touch) -> Iterator[Value]:
    for row in touch.rows or ():
        yield from atoms(row)


def _is_large(values: Iterable[Value]) -> bool:
    sizes = (estimate(x.type.size) for x in values if is_array(x))
    return any(size >= tuning.MIN_SWEPT_ELEMENTS for size in sizes)


def _shares_grids(stages: Sequence[Stage]) -> bool:
    counts = collections.Counter(x for each in stages for x in {y.grid for y in each.touches})
    return max(counts.values(), default=0) > 1


def _are_ordered(earlier: Stage, later: Stage) -> bool:
    """Whether a sweep keeps the order of all that two stages do to the same arrays.

    For one stage twice, the question is about different steps of a tile.
    """
    if earlier.start is None and later.start is None:
        return True
    if earlier is later and earlier.level is None:
        return True
    return all(
        (left.rows and right.rows) or not (left.writes or right.writes)
        for left in earlier.touches
        for right in later.touches
        if left.grid is right.grid
    )


def _grids(loop: Node, jump: Node, allocated: Container[Value]) -> dict[Value, Value] | None:
    """A name for each group of arrays that a loop passes round, or None if it does otherwise.

    It may swap arrays of one layout, or replace one by a new array at each step.
    """
    grids: dict[Value, Value] = {}
    pairs = [(x, y) for x, y in zip(loop.results, jump.passed, strict=True) if is_array(x)]
    passed = [y for _, y in pairs]
    for result, array in pairs:
        if not is_array(array) or passed.count(array) > 1:
            return None
        is_new = array in allocated and result not in passed
        layouts = {(x.type.shape, x.type.strides, x.type.access) for x in (result, array)}
        if len(layouts) > 1 or not (is_new or array in loop.results):
            return None
        old, new = grids.setdefault(result, result), grids.setdefault(array, array)
        grids = {x: new if grid is old else grid for x, grid in grids.items()}
    return grids
