"""Deciding whether a user's loop can be tiled over time. See `../tiles.py`.

The items on its usual path are of four kinds:

- *Stages* touch the arrays that the loop writes, or write others with what varies between steps.
- *Late* items need a total that a stage computes. Only the loop itself runs them.
- Other scalar nodes that vary between steps are repeated by each wavefront.
- What is left is the same in every step.
"""

from __future__ import annotations

import itertools
from collections.abc import Container, Mapping, Sequence

from tracejit.ir.nodes import Node, root_of
from tracejit.ir.ops import Fn, Op
from tracejit.ir.values import Value, is_array, sizes_in, values_in
from tracejit.lowering.choose.stages import Describer, are_ordered, is_large, uses_in
from tracejit.lowering.choose.usage import Usage, allocated_by, is_plain
from tracejit.lowering.loop_tree import Item, Nest, Region, walk_tree
from tracejit.lowering.sweeps import Stage, Sweep
from tracejit.lowering.tiles import Tile, Turn


class _CannotTile(Exception):
    """The steps have to run one after another."""


def _require(condition: object) -> None:
    if not condition:
        raise _CannotTile


def as_tile(loop: Region, usage: Usage) -> Tile | None:
    if loop.node.op is not Op.LOOP or (loop.poll is not None and loop.poll.results):
        return None
    try:
        return _Body(loop, usage).tile()
    except _CannotTile:
        return None


def _usual_path(
    items: Sequence[Item], region: Node, usage: Usage
) -> tuple[list[Item | Turn], Node]:
    """What a body does if its checks pass and it skips all it can, and the jump that ends it."""
    path: list[Item | Turn] = []
    for item in items:
        if isinstance(item, Region) and item.node.op is Op.IF:
            first = item.items[0]
            skips = isinstance(first, Node) and first.target is region.original
            path.append(Turn(item.node.condition, usually=skips))
            if not skips:
                continue
            item = first
        if isinstance(item, Region) and item.node.op is Op.BLOCK:
            inner, jump = _usual_path(item.items, item.node, usage)
            _require(all(isinstance(x, Turn) or _is_scalar(x) for x in inner))
            path += inner
            for result, operand in zip(item.node.results, jump.passed, strict=True):
                _require(operand is not None and not is_array(result))
                path.append(node := Node(Op.MAP, [operand], Fn.CAST, data=True))
                node.results = [result]
                usage.add(node)
        elif isinstance(item, Node) and item.op is Op.JUMP:
            _require(item.target is region.original)
            return path, item
        elif isinstance(item, Node) and item.op is Op.CHECK:
            path.append(Turn(item.condition, usually=True))
        elif not _is_safepoint(item):
            _require(is_plain(item))
            path.append(item)
    raise _CannotTile


def _is_safepoint(item: Item) -> bool:
    return isinstance(item, Node) and item.op is Op.SAFEPOINT


def _is_scalar(item: Item) -> bool:
    return isinstance(item, Node) and item.op in (Op.MAP, Op.LOAD, Op.WARN)


class _Body:
    """Sorts the items on a loop's usual path."""

    def __init__(self, loop: Region, usage: Usage) -> None:
        self._loop, self._usage = loop.node, usage
        self._body = loop.items[loop.poll is not None :]
        self._path, self._jump = _usual_path(self._body, loop.node, usage)
        self._items = [x for x in self._path if not isinstance(x, Turn)]
        self._allocated = allocated_by(self._items)
        self._passed = dict(zip(loop.node.results, self._jump.passed, strict=True))
        self._grids = _grids(self._passed, self._allocated)
        written = {x for item in self._items for x in usage.writes[item] if is_array(x)}
        changed = {self._grids[x] for x in written if x in self._grids}
        written.update(x for x, grid in self._grids.items() if grid in changed)
        self._named = {root_of(x.access.array) for item in self._items for x in uses_in(item)}
        _require(not usage.overlap(written & self._named, self._named))
        #: The values that differ between steps: those that only stages know, and the others.
        self._staged = {
            x for x in written if x not in self._allocated or x in self._grids or is_large(x)
        }
        self._varying = set(loop.node.defines())
        in_stages = self._spread()
        self._late = self._find_late(in_stages)
        self._in_stages = [x for x in in_stages if x not in self._late]

    def _spread(self) -> list[Item]:
        """Find all that is staged or varies. Returns the items that touch what is staged."""
        usage, staged, varying = self._usage, self._staged, self._varying
        while True:
            known, found = len(varying) + len(staged), []
            for item in (x for x in self._items if not allocated_by([x])):
                reads, writes = usage.reads[item], usage.writes[item]
                if staged.isdisjoint(reads) and (varying.isdisjoint(reads) or _is_scalar(item)):
                    varying.update(writes if not varying.isdisjoint(reads) else ())
                else:
                    found.append(item)
                    staged |= writes
            if known == len(varying) + len(staged):
                return found

    def _find_late(self, in_stages: list[Item]) -> set[Item | Value]:
        """The totals of the stages, and the items and values that depend on those."""
        usage, nests = self._usage, [x for x in in_stages if isinstance(x, Nest)]
        totals = {x.statement.target for nest in nests for x in nest.around}
        values, items = set(totals), set[Item]()
        while True:
            known = len(values) + len(items)
            for item in self._items:
                own = usage.writes[item] & totals if item in nests else set()
                if not values.isdisjoint(usage.reads[item] - own):
                    items.add(item)
                    values |= usage.writes[item]
            values.update(x for x, y in self._passed.items() if not values.isdisjoint(values_in(y)))
            if known == len(values) + len(items):
                break
        for item in items:
            _require(isinstance(item, Node) and not allocated_by([item]))
            _require(values.issuperset(usage.reads[item] & self._staged))
        return {*items, *values}

    def tile(self) -> Tile:
        usage, path, in_stages = self._usage, self._path, set(self._in_stages)
        _require(in_stages and in_stages.issubset(self._body))
        changing = self._staged | self._varying
        _require(
            changing.isdisjoint(
                x for y in (*self._named, *self._allocated) for x in sizes_in(y.type)
            )
        )
        first, last = path.index(self._in_stages[0]), path.index(self._in_stages[-1])
        _require(not any(isinstance(x, Turn) for x in path[first:last]))
        for turn in (x for x in path if isinstance(x, Turn)):
            _require(
                not any(x in self._staged or x in self._late for x in values_in(turn.condition))
            )
        own = [x for x in self._items if self._staged.intersection(allocated_by([x]))]
        sweep = self._sweep(own, changing)
        start, end = (self._body.index(self._in_stages[k]) for k in (0, -1))
        rest = [(k, x) for k, x in enumerate(self._body) if x not in in_stages and x not in own]
        # A tile allocates before its first stage, so it needs no safepoint between two.
        rest = [(k, x) for k, x in rest if not (start < k < end and _is_safepoint(x))]
        head = [x for k, x in rest if k < start or (k < end and x not in self._late)]
        tail = [x for _, x in rest if x not in head]
        self._check_head(head, allocated_by(own))
        early = [(k, x) for k, x in enumerate(path) if x not in in_stages and x not in self._late]
        before = [self._repeated(x) for k, x in early if k < last and self._varies(x, head)]
        after = [self._repeated(x) for k, x in early if k > last and x not in own]
        lasting = {
            array: self._lifetime(array)
            for array in allocated_by(own)
            if not in_stages.issuperset(usage.users[array])
        }
        passed = {x: y for x, y in self._passed.items() if x not in self._late}
        return Tile(sweep, head, tail, before, after, self._jump, passed, lasting)

    def _repeated(self, item: Item | Turn) -> Node | Turn:
        """An item that other code than the loop's own is to run, with no array that it passes."""
        if isinstance(item, Turn):
            return item
        if not isinstance(item, Node) or not _is_scalar(item):
            raise _CannotTile
        _require(not any(is_array(x) and x in self._varying for x in self._usage.reads[item]))
        return item

    def _varies(self, item: Item | Turn, head: Container[Item]) -> bool:
        """Whether a later step cannot take an item's results from the first step of its tile."""
        if isinstance(item, Turn) or item not in head:
            return isinstance(item, Turn) or not allocated_by([item])
        return not self._varying.isdisjoint(self._usage.reads[item])

    def _check_head(self, head: list[Item], unmade: list[Value]) -> None:
        """The first step of a tile may branch before its stages, but not so as to upset others."""
        has_read = False
        for item in head:
            _require(all(self._usage.reads[x].isdisjoint(unmade) for x in walk_tree([item])))
            if isinstance(item, Region) and item.node.op is Op.BLOCK:
                turns = [
                    x
                    for x in _usual_path(item.items, item.node, self._usage)[0]
                    if isinstance(x, Turn)
                ]
                is_simple = [x.usually for x in turns] == [True] and not item.node.results
                _require(is_simple and not has_read)
            has_read |= any(map(is_array, self._usage.reads[item]))

    def _lifetime(self, array: Value) -> int:
        holder = next((x for x, y in self._passed.items() if y is array), None)
        return 0 if holder is None else 1 + self._lifetime(holder)

    def _sweep(self, allocations: list[Item], changing: Container[Value]) -> Sweep:
        describer, stages = Describer(self._in_stages, self._grids, changing), list[Stage]()
        rest = self._in_stages
        while rest:
            group = self._usage.first_group(rest)
            if not group or (stage := describer.stage(group)) is None:
                raise _CannotTile
            _require(not any(map(is_array, stage.totals)))
            stages.append(stage)
            rest = rest[len(group) :]
        _require(all(are_ordered(*x) for x in itertools.combinations_with_replacement(stages, 2)))
        if (sweep := describer.sweep(self._in_stages, allocations, stages)) is None:
            raise _CannotTile
        return sweep


def _grids(passed: Mapping[Value, object], allocated: Container[Value]) -> dict[Value, Value]:
    """A name for each group of arrays that a loop passes round.

    It may pass each array on once, to a result of the same layout: a new one, or another result.
    """
    grids: dict[Value, Value] = {}
    for result, array in (x for x in passed.items() if is_array(x[0])):
        if not is_array(array) or not (array in allocated or array in passed):
            raise _CannotTile
        layouts = {(x.type.shape, x.type.strides, x.type.access) for x in (result, array)}
        _require(len(layouts) == 1 and sum(x is array for x in passed.values()) == 1)
        old, new = grids.setdefault(result, result), grids.setdefault(array, array)
        grids = {x: new if grid is old else grid for x, grid in grids.items()}
    return grids
