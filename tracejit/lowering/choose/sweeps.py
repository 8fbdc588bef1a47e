"""Choosing the nests that run as one sweep, and the loops to tile over time. See `../sweeps.py`.

A sweep is legal if each array that it writes is touched only at rows that follow the wavefront, or
that belong to the edge. It pays if the arrays do not fit in cache, and the wavefront's rows do.
"""

from __future__ import annotations

import collections
import itertools
from collections.abc import Iterable, Sequence

from tracejit import tuning
from tracejit.analysis import costs
from tracejit.analysis.alias import Aliases
from tracejit.analysis.dependence import ArrayAccess
from tracejit.ir.nodes import root_of
from tracejit.ir.poly import Index, atoms, evaluate
from tracejit.ir.python.expressions import estimate, example_of
from tracejit.ir.values import LEVELS, Value
from tracejit.lowering.choose import unroll, vectorise
from tracejit.lowering.choose.stages import Describer, are_ordered, elements_of, is_large, uses_in
from tracejit.lowering.choose.tiles import as_tile
from tracejit.lowering.choose.usage import Usage, allocated_by, is_plain
from tracejit.lowering.loop_tree import Item, Nest, Region, accesses_in, walk_tree
from tracejit.lowering.schedule import Schedule, Transform
from tracejit.lowering.sweeps import Skew, Stage, Sweep
from tracejit.lowering.tiles import Tile

#: A loop that has one of these keeps its body as it is.
_TAKEN = (
    Transform.THREADS, Transform.VECTORISE, Transform.INTERCHANGE, Transform.TRANSPOSE,
    Transform.FORWARD,
)  # fmt: skip


def choose_sweeps(
    schedule: Schedule, aliases: Aliases, outputs: Sequence[Value], vector_bytes: int, cores: int
) -> None:
    """Find a kernel's sweeps, once all its loops have a schedule, and choose again for those."""
    if any(elements_of(x) >= tuning.MIN_SWEPT_ELEMENTS for x in walk_tree(schedule.tree)):
        usage = Usage(schedule.tree, outputs, aliases)
        _Chooser(schedule, usage, vector_bytes, cores).choose_in(schedule.tree)


class _Chooser:
    def __init__(self, schedule: Schedule, usage: Usage, vector_bytes: int, cores: int) -> None:
        self._schedule, self._usage = schedule, usage
        self._vector_bytes, self._cores = vector_bytes, cores

    def choose_in(self, body: Sequence[Item]) -> None:
        for are_plain, run in itertools.groupby(body, is_plain):
            items = list(run)
            while are_plain and items:
                items = items[self._sweep_from(items) :]
            for region in (x for x in items if isinstance(x, Region)):
                if not any(self._schedule.has(x, region) for x in _TAKEN):
                    tile = self._tile(region)
                    for items in [tile.head, tile.tail] if tile else [region.items]:
                        self.choose_in(items)

    def _tile(self, loop: Region) -> Tile | None:
        """Tile a loop by as many steps as fit, if that is more than one."""
        tile = as_tile(loop, self._usage)
        if tile is None or _bytes_in(sweep := tile.sweep) < tuning.MIN_TILED_BYTES:
            return None
        most = tuning.MAX_TILED_STEPS, tuning.MAX_TILE_WORK * self._cores // _work_of(sweep)
        sweep.steps = min(costs.likely_trips(loop.node), *most)
        while sweep.steps > 1 and not self._fit(sweep):
            sweep.steps = sweep.steps * 3 // 4
        # One nest on a grid that the shared cache holds has little to gain, and threads share it
        # more evenly by themselves.
        is_alone = sum(x.level is not None for x in sweep.stages) == 1
        is_cached = is_alone and tuning.TILE_CACHE < _bytes_in(sweep) <= tuning.SHARED_CACHE
        if sweep.steps <= (tuning.FEW_TILED_STEPS if is_cached else 1):
            return None
        self._adopt(sweep)
        self._schedule.set(Transform.TILE_OVER_TIME, loop, tile)
        return tile

    def _sweep_from(self, items: list[Item]) -> int:
        """Make a sweep of as many of the first items as can be. Returns how many are dealt with."""
        if sum(elements_of(x) >= tuning.MIN_SWEPT_ELEMENTS for x in items) < 2:
            return len(items)
        describer = Describer(items, {}, ())
        end, before, stages = self._gather(items, describer)
        sweep = describer.sweep(items[:end], before, stages)
        bulk = [x for x in stages if x.items[0] in describer.bulk]
        if sweep is None or not sweep.has_rows or not _share_a_grid(bulk):
            return max(end, 1)
        if not self._fit(sweep):
            half = items[: items.index(bulk[len(bulk) // 2].items[0])]
            return self._sweep_from(half)
        if _bytes_in(sweep) >= tuning.MIN_SWEPT_BYTES:
            self._adopt(sweep)
            self._schedule.sweeps[items[0]] = sweep
        return end

    def _gather(
        self, items: list[Item], describer: Describer
    ) -> tuple[int, list[Item], list[Stage]]:
        """How many of the first items make a sweep, those that can go before it, and its stages."""
        usage, end, before, stages = self._usage, 0, list[Item](), list[Stage]()
        read, written = set[Value](), set[Value]()
        #: What is known only once the sweep is over.
        totals: set[Value] = set()
        while end < len(items):
            item = items[end]
            reads, writes = usage.reads[item], usage.writes[item]
            is_free = written.isdisjoint(reads) and read.isdisjoint(writes)
            is_free = is_free and not (usage.overlap(writes, read) or usage.overlap(written, reads))
            fills_grid = isinstance(item, Nest) and any(
                map(is_large, writes & describer.axes.keys())
            )
            if is_free and item not in describer.bulk and not fills_grid:
                before.append(item)
                end += 1
                continue
            group = usage.first_group(items[end:])
            if not group or (stage := describer.stage(group)) is None:
                break
            reads, writes = (
                set().union(*(x[y] for y in group)) for x in (usage.reads, usage.writes)
            )
            if (
                not all(are_ordered(x, stage) for x in stages)
                or usage.overlap(writes, read | reads)
                or usage.overlap(written, reads)
                or not totals.isdisjoint(reads)
            ):
                break
            totals.update(stage.totals)
            stages.append(stage)
            read, written, end = read | reads, written | writes, end + len(group)
        return end, before, stages

    def _fit(self, sweep: Sweep) -> bool:
        """Choose a sweep's stride. Returns whether it has enough bands, and they stay in cache."""
        main, sweep.cores = sweep.main, self._cores
        length = max(elements_of(main.items[0]) // estimate(main.count), 1)
        if sweep.has_rows and length < tuning.MIN_SWEPT_LENGTH:
            return False
        sweep.stride = max(tuning.SWEPT_ELEMENTS // length, 1) * main.pace
        skew = Skew(sweep, _likely_largest)
        start, end = map(_likely, skew.bounds())
        # It must keep as many cores busy as its nests could by themselves.
        cores = min(self._cores, _work_of(sweep) // tuning.GRAIN + 1)
        if end - start < _likely(skew.least_band()) * cores * tuning.BAND_TO_SEAM:
            return False
        trail = _likely_largest(x.end for x in skew.insets.values())
        rows = _likely(trail + (sweep.steps - 1) * skew.step.end) + 2 * sweep.stride
        held = _bytes_in(sweep) * rows // (estimate(main.count) * main.pace)
        is_few = sweep.steps <= tuning.FEW_TILED_STEPS
        return sweep.steps == 1 or held <= (tuning.SHARED_CACHE if is_few else tuning.TILE_CACHE)

    def _adopt(self, sweep: Sweep) -> None:
        schedule = self._schedule
        sweep.rolling = [x for x in allocated_by(sweep.before) if self._can_roll(x, sweep)]
        for number, stage in enumerate(sweep.stages, 1):
            if isinstance(nest := stage.items[0], Nest):
                self._reschedule(nest, stage, sweep)
                kind = Transform.EDGE if stage.start is None else Transform.WAVEFRONT
                schedule.set(kind, stage.level or nest.top, number)
                if any(x.writes and x.array in sweep.rolling for x in stage.touches):
                    schedule.set(Transform.ROLLING, stage.level or nest.top)

    def _can_roll(self, array: Value, sweep: Sweep) -> bool:
        """Whether a large array is known only to the stages, and to those only by its rows."""
        in_stages = {item for stage in sweep.stages for item in stage.items}
        touches = [x for stage in sweep.stages for x in stage.touches if x.array is array]
        return (
            sweep.has_rows
            and _bytes_of(array) >= tuning.MIN_ROLLING_BYTES
            and in_stages.issuperset(self._usage.users[array])
            and all(x.rows is not None for x in touches)
            and any(x.array is array for _, x, _, _ in sweep.moving())
        )

    def _reschedule(self, nest: Nest, stage: Stage, sweep: Sweep) -> None:
        """Choose again for a nest, whose loops along rows must stay as they are."""
        rolled = (x for x in accesses_in(nest) if x.array in sweep.rolling)
        rows = (x.index[sweep.axes[x.array]] for x in rolled if x.index)
        along_rows = {variable for row in rows for variable in atoms(row)}
        levels = [nest.top]
        for level in levels:
            levels += level.inner
            self._schedule.clear(level)
        outer = levels[: stage.level.depth + 1] if stage.level else []
        kept = {*outer, *(x for x in levels if LEVELS[x.depth] in along_rows)}
        unroll.collapse_and_unroll(nest, self._schedule, kept)
        scalar = outer if sweep.has_rows else outer[:-1]
        vectorise.vectorise_nest(nest, self._schedule, self._vector_bytes, scalar)
        for level in stage.level.inner if stage.level else [nest.top]:
            unroll.unroll_and_jam(level, nest, self._schedule)


def _likely(index: Index) -> int:
    return evaluate(index, lambda x: int(example_of(x.operand) or 0))


def _likely_largest(indices: Iterable[Index]) -> Index:
    return max(map(_likely, indices))


def _work_of(sweep: Sweep) -> int:
    return sum(estimate(x.work) for x in sweep.items if isinstance(x, Nest))


def _bytes_of(array: Value) -> int:
    return estimate(array.type.size * array.type.dtype.itemsize)


def _bytes_in(sweep: Sweep) -> int:
    """The bytes that one step touches. Of a stack of grids, as in `frames[t] = u`, that is one."""
    accesses: dict[Value, list[ArrayAccess]] = collections.defaultdict(list)
    for item in (item for stage in sweep.stages for item in stage.items):
        for use in uses_in(item):
            accesses[root_of(use.access.array)].append(use.access)
    total = 0
    for array, found in accesses.items():
        size, layers = _bytes_of(array), {_layer(x, sweep) for x in found}
        if None not in layers:
            size = min(size, size * len(layers) // estimate(array.type.shape[0]))
        total += size
    return total


def _layer(access: ArrayAccess, sweep: Sweep) -> Index | None:
    """Which grid of a stack an access stays in, if it does."""
    first = access.index[0] if access.index and sweep.axes.get(access.array) else None
    return first if first is not None and not any(x in LEVELS for x in atoms(first)) else None


def _share_a_grid(stages: Sequence[Stage]) -> bool:
    counts = collections.Counter(x for each in stages for x in {y.grid for y in each.touches})
    return max(counts.values(), default=0) > 1
