"""Fusing statements: each joins the latest loops that it legally can, as deep as it can."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from tracejit.analysis.alias import Access, Aliases, in_step
from tracejit.analysis.costs import SHORT_LOOP
from tracejit.ir.nodes import Node, Op
from tracejit.ir.poly import Index, product
from tracejit.ir.python.expressions import estimate
from tracejit.ir.values import LEVELS, is_array
from tracejit.lowering.statements import Statement

#: A loop stops growing here, so that compile time stays linear and registers suffice.
_MAX_COST, _MAX_STATEMENTS = 4000, 160
#: How many items back a statement looks for a loop to join.
_WINDOW = 24


@dataclass(eq=False)
class Step:
    """One part of a statement."""

    #: "element"; or "begin" or "finish", around the loops that a register accumulates over.
    part: str
    statement: Statement
    reads: Sequence[Access] = ()
    writes: Sequence[Access] = ()


@dataclass(eq=False)
class Plain:
    """A scalar node that runs between nests."""

    node: Node
    reads: Sequence[Access]
    writes: Sequence[Access]


@dataclass(eq=False)
class Level:
    """A loop."""

    extent: Index
    items: list[Item] = field(default_factory=list)
    statements: list[Statement] = field(default_factory=list)

    def steps(self) -> Iterator[Step]:
        for item in self.items:
            if isinstance(item, Level):
                yield from item.steps()
            elif isinstance(item, Step):
                yield item


Item: TypeAlias = Step | Plain | Level


def _pairs(item: Item, statement: Statement) -> Iterator[tuple[Access, Access]]:
    """The pairs of accesses, one of them a write, whose order might matter."""
    for step in item.steps() if isinstance(item, Level) else (item,):
        for write in step.writes:
            yield from ((write, other) for other in (*statement.reads, statement.write))
        if is_array(statement.target):
            yield from ((read, statement.write) for read in step.reads)


class Schedule:
    def __init__(self, aliases: Aliases) -> None:
        self.items: list[Item] = []
        self._aliases = aliases

    def _conflicts(
        self, item: Item, statement: Statement, depth: int
    ) -> list[tuple[Access, Access]]:
        free = LEVELS[depth:]
        return [pair for pair in _pairs(item, statement) if self._aliases.conflict(*pair, free)]

    def overlaps_itself(self, statement: Statement) -> bool:
        """Whether it may read an element that another of its iterations writes."""
        write, depth = statement.write, len(statement.extents)
        return any(
            self._aliases.conflict(read, write, LEVELS[:depth])
            and not all(
                in_step(read, write, LEVELS[d], LEVELS[d + 1 : depth]) for d in range(depth)
            )
            for read in statement.reads
        )

    def add_early(self, statement: Statement) -> None:
        """Add a statement as far forward as it can go, out of the way of later fusion."""
        depended = (k for k, item in enumerate(self.items) if self._conflicts(item, statement, 0))
        cut = max(depended, default=-1) + 1
        later = self.items[cut:]
        del self.items[cut:]
        self.add(statement)
        self.items += later

    def add(self, statement: Statement) -> None:
        items = self.items
        start = (
            statement.accumulates_from
            if statement.origin.op is Op.REDUCE and statement.fn
            else None
        )
        for depth, extent in enumerate(statement.extents):
            level = self._level_to_join(items, statement, depth)
            if level is None:
                items.append(level := Level(extent))
            if depth == start:
                at = items.index(level)
                items.insert(at + 1, Step("finish", statement, (), [statement.write]))
                items.insert(at, Step("begin", statement))
            level.statements.append(statement)
            items = level.items
        in_registers = start is not None and start < len(statement.extents)
        items.append(
            Step("element", statement, statement.reads, [] if in_registers else [statement.write])
        )

    def _level_to_join(self, items: list[Item], statement: Statement, depth: int) -> Level | None:
        for item in reversed(items[-_WINDOW:]):
            conflicts = self._conflicts(item, statement, depth)
            if isinstance(item, Level) and self._fits(item, statement, depth):
                inner = LEVELS[depth + 1 :]
                if all(in_step(*pair, LEVELS[depth], inner) for pair in conflicts):
                    return item
            if conflicts:
                break
        return None

    def _fits(self, level: Level, statement: Statement, depth: int) -> bool:
        others = level.statements
        if level.extent != statement.extents[depth] or statement.ordered or others[0].ordered:
            return False
        if len(others) >= _MAX_STATEMENTS or sum(x.cost for x in others) >= _MAX_COST:
            return False
        if any(x.lanes_at == depth for x in (statement, *others)):
            return all(depth in (x.lanes_at, len(x.extents) - 1) for x in (statement, *others))
        # Inside a nest whose inner loops are the vectorised ones, a flat loop runs on scalars.
        deepest = max(others, key=lambda other: _inner_size(other, depth))
        flat, deep = sorted((statement, deepest), key=lambda x: _inner_size(x, depth))
        size = _inner_size(deep, depth)
        is_flat = _inner_size(flat, depth) < SHORT_LOOP <= size
        return not (is_flat and 8 * flat.cost > deep.cost * size)


def _inner_size(statement: Statement, depth: int) -> int:
    return estimate(product(statement.extents[depth + 1 :]))
