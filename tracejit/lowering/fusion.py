"""Loop fusion: each statement joins the latest loops that it legally can, as deep as it can.

    m = x.max(axis=1)                for i:
    y = x - m[:, None]      ->           for j: m[i] = max(m[i], x[i, j])
                                         for j: y[i, j] = x[i, j] - m[i]

A statement moves up only past items that it has no dependence on. It joins a loop only if each
of its dependences on that loop stays within one iteration, so every one of them keeps its order.
"""

from __future__ import annotations

import collections
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from tracejit import tuning
from tracejit.analysis.alias import Aliases
from tracejit.analysis.dependence import ArrayAccess, in_step, may_conflict
from tracejit.ir.nodes import Node
from tracejit.ir.ops import Op
from tracejit.ir.poly import product
from tracejit.ir.python.expressions import estimate
from tracejit.ir.values import LEVELS, Value, is_array
from tracejit.lowering.loop_tree import Level, Step
from tracejit.lowering.statements import Statement


@dataclass(eq=False)
class ScalarStep:
    """A scalar node that has to run between two nests."""

    node: Node
    reads: Sequence[ArrayAccess]
    writes: Sequence[ArrayAccess]


Fused: TypeAlias = Step | ScalarStep | Level


class _Touched:
    """The distinct accesses of an item, by array, so that other arrays are ruled out whole."""

    def __init__(self) -> None:
        self.reads: dict[Value, dict[ArrayAccess, None]] = {}
        self.writes: dict[Value, dict[ArrayAccess, None]] = {}

    def add(self, step: Step | ScalarStep) -> None:
        for table, accesses in (self.reads, step.reads), (self.writes, step.writes):
            for access in accesses:
                table.setdefault(access.array, {})[access] = None


class Fusion:
    """The loops of the statements that have been added so far."""

    def __init__(self, aliases: Aliases) -> None:
        self.items: list[Fused] = []
        self._aliases = aliases
        self._touched: dict[Level, _Touched] = collections.defaultdict(_Touched)
        self._written: set[Value] = set()

    def _pairs(
        self, item: Fused, statement: Statement
    ) -> Iterator[tuple[ArrayAccess, ArrayAccess]]:
        """The pairs of accesses to one memory, one of them a write, whose order might matter."""
        if isinstance(item, Level):
            touched = self._touched[item]
        else:
            (touched := _Touched()).add(item)
        tests = [(touched.writes, x) for x in (*statement.reads, statement.write)]
        if is_array(statement.target):
            tests.append((touched.reads, statement.write))
        for table, own in tests:
            for array, accesses in table.items():
                are_arrays = is_array(array) and is_array(own.array)
                if array is own.array or (are_arrays and self._aliases.may_alias(array, own.array)):
                    yield from ((access, own) for access in accesses)

    def _conflicts(
        self, item: Fused, statement: Statement, depth: int
    ) -> list[tuple[ArrayAccess, ArrayAccess]]:
        pairs, free = self._pairs(item, statement), LEVELS[depth:]
        return [pair for pair in pairs if may_conflict(self._aliases, *pair, free)]

    def may_write(self, access: ArrayAccess) -> bool:
        """Whether any item may write to the array of this access."""
        return any(self._aliases.may_alias(x, access.array) for x in self._written)

    def add_scalar(self, step: ScalarStep) -> None:
        self.items.append(step)
        self._written.update(x.array for x in step.writes if is_array(x.array))

    def stale_reads(self, statement: Statement) -> list[ArrayAccess]:
        """A statement's reads of elements that another of its iterations may write."""
        write, depth = statement.write, len(statement.extents)
        return [
            read
            for read in statement.reads
            if may_conflict(self._aliases, read, write, LEVELS[:depth])
            and not all(
                in_step(read, write, LEVELS[d], LEVELS[d + 1 : depth]) for d in range(depth)
            )
        ]

    def add_early(self, statement: Statement) -> None:
        """Add a statement as far forward as it can go, out of the way of later fusion."""
        depended = (k for k, item in enumerate(self.items) if self._conflicts(item, statement, 0))
        cut = max(depended, default=-1) + 1
        later = self.items[cut:]
        del self.items[cut:]
        self.add(statement)
        self.items += later

    def add(self, statement: Statement) -> None:
        items: list[Any] = self.items
        self._written.update(filter(is_array, [statement.target]))
        is_reduction = statement.origin.op is Op.REDUCE and statement.fn
        start = statement.accumulates_from if is_reduction else None
        around: list[Level] = []

        def note(step: Step) -> Step:
            for level in around:
                self._touched[level].add(step)
            return step

        for depth, extent in enumerate(statement.extents):
            level = self._level_to_join(items, statement, depth)
            if level is None:
                items.append(level := Level(extent, depth, around[-1] if around else None))
            if depth == start:
                at = items.index(level)
                items.insert(at + 1, note(Step("finish", statement, (), [statement.write])))
                items.insert(at, Step("begin", statement))
            level.statements.append(statement)
            items = level.items
            around.append(level)
        in_registers = start is not None and start < len(statement.extents)
        writes = [] if in_registers else [statement.write]
        items.append(note(Step("element", statement, statement.reads, writes)))

    def _level_to_join(
        self, items: Sequence[Fused], statement: Statement, depth: int
    ) -> Level | None:
        for item in reversed(items[-tuning.FUSION_WINDOW :]):
            conflicts = self._conflicts(item, statement, depth)
            if isinstance(item, Level) and _fits(item, statement):
                inner = LEVELS[depth + 1 :]
                if all(in_step(*pair, LEVELS[depth], inner) for pair in conflicts):
                    return item if self._gains(item, statement) else None
            if conflicts:
                break
        return None

    def _gains(self, level: Level, statement: Statement) -> bool:
        """False for a short loop around large ones, unless the statement can join one of those.

        Nothing would stay in cache between them, and threads could share only the short loop.
        """
        depth, is_short = level.depth, estimate(level.extent) < tuning.SHORT_LOOP
        if not is_short or _inner_size(statement, depth) < tuning.MIN_FUSED_ELEMENTS:
            return True
        return self._level_to_join(level.items, statement, depth + 1) is not None


def _fits(level: Level, statement: Statement) -> bool:
    """Whether a loop has the statement's extent, and sharing it would pay."""
    others, depth = level.statements, level.depth
    if level.extent != statement.extents[depth] or statement.ordered or others[0].ordered:
        return False
    is_full = sum(x.cost for x in others) >= tuning.MAX_FUSED_WORK
    if is_full or len(others) >= tuning.MAX_FUSED_STATEMENTS:
        return False
    if any(x.lanes_at == depth for x in (statement, *others)):
        return all(depth in (x.lanes_at, len(x.extents) - 1) for x in (statement, *others))
    # Inside a nest whose inner loops are the vectorised ones, a flat loop runs on scalars.
    deepest = max(others, key=lambda other: _inner_size(other, depth))
    flat, deep = sorted((statement, deepest), key=lambda x: _inner_size(x, depth))
    size = _inner_size(deep, depth)
    is_flat = _inner_size(flat, depth) < tuning.SHORT_LOOP <= size
    return not (is_flat and tuning.MIN_NEST_TO_SCALAR * flat.cost > deep.cost * size)


def _inner_size(statement: Statement, depth: int) -> int:
    return estimate(product(statement.extents[depth + 1 :]))
