"""Keeping each row of a loop's arrays in one core's cache.

Where a loop alternates between nests that are shared out and nests that are not, its arrays move
between cores on every iteration. That costs more than threads gain on a short nest.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tracejit.analysis.alias import Aliases
from tracejit.analysis.costs import likely_trips
from tracejit.ir.nodes import Node, Op, outermost_loops
from tracejit.ir.values import Value
from tracejit.passes.writer import GRAIN

#: Beside much serial work, a task is at least this large.
_COARSE_GRAIN = 4 * GRAIN
#: It takes this much serial work, for each unit of the shared work, to matter.
_SERIAL_SHARE = 0.125
#: A column is cut into no more parts than this.
_MAX_PARTS = 8


@dataclass(eq=False)
class Footprint:
    """What a nest does, for sizes like the example's."""

    work: int
    #: The node that works out its number of tasks, from the work, the grain and a limit.
    counter: Node | None
    written: list[Value]
    #: The arrays of which it touches one element in each row.
    columns: list[Value]

    @property
    def tasks(self) -> int:
        return self.work // self.counter.inputs[1] if self.counter else 1


def keep_rows_on_their_cores(body: Sequence[Node], aliases: Aliases) -> None:
    for loop in outermost_loops(body):
        nests = dict(_nests(loop.body, 1))
        _coarsen_beside_serial_work(nests)
        _share_columns(list(nests), aliases)


def _coarsen_beside_serial_work(trips: dict[Footprint, int]) -> None:
    shared = [nest for nest in trips if nest.tasks > 1]
    total, in_shared = (sum(x.work * trips[x] for x in nests) for nests in (trips, shared))
    if total - in_shared >= _SERIAL_SHARE * in_shared:
        for nest in shared:
            assert nest.counter
            nest.counter.inputs[1] = _COARSE_GRAIN


def _share_columns(nests: Sequence[Footprint], aliases: Aliases) -> None:
    """One thread that walked a whole column would take a line of each row from its owner."""
    shared = [nest for nest in nests if nest.tasks > 1]
    for nest in nests:
        owners = [
            other.tasks
            for other in shared
            if any(aliases.may_alias(x, y) for x in nest.columns for y in other.written)
        ]
        if owners and nest.counter and nest not in shared:
            nest.counter.inputs[1] = max(nest.work // min(max(owners), _MAX_PARTS), 1)


def _nests(body: Sequence[Node], trips: int) -> Iterator[tuple[Footprint, int]]:
    """Each nest, with how often it is likely to run."""
    for node in body:
        if "footprint" in node.attrs:
            yield node.attrs["footprint"], trips
        else:
            yield from _nests(node.body, trips * (likely_trips(node) if node.op is Op.LOOP else 1))
