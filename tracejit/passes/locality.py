"""Keeping a loop's small arrays in one core's cache.

Where a loop alternates between nests that are shared out and nests that are not, its arrays move
between cores on every iteration. That costs more than threads gain on a short nest.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tracejit.ir.expressions import estimate
from tracejit.ir.nodes import Node, Op
from tracejit.passes.columns import WHILE_TRIPS
from tracejit.passes.writer import GRAIN

#: In such a loop, a task is at least this large.
_COARSE_GRAIN = 4 * GRAIN
#: It takes this much serial work, for each unit of the shared work, to matter.
_SERIAL_SHARE = 0.125


def coarsen_mixed_loops(body: Sequence[Node]) -> None:
    for node in body:
        if node.op is not Op.LOOP:
            coarsen_mixed_loops(node.body)
            continue
        nests = list(_nests(node.body, 1))
        shared = {
            x: trips for x, trips in nests if x.attrs["tasks"] and x.attrs["work"] >= 2 * GRAIN
        }
        serial = sum(x.attrs["work"] * trips for x, trips in nests if x not in shared)
        if serial >= _SERIAL_SHARE * sum(x.attrs["work"] * trips for x, trips in shared.items()):
            for nest in shared:
                nest.attrs["tasks"].inputs[1] = _COARSE_GRAIN


def _nests(body: Sequence[Node], trips: int) -> Iterator[tuple[Node, int]]:
    """Each nest, with how often it is likely to run."""
    for node in body:
        if "work" in node.attrs:
            yield node, trips
        elif node.op is Op.LOOP:
            count = WHILE_TRIPS if node.inputs[0] is None else estimate(node.inputs[0], WHILE_TRIPS)
            yield from _nests(node.body, trips * count)
        else:
            yield from _nests(node.body, trips)
