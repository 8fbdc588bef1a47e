"""Choosing the matrices that a loop reads by column so often that a transposed copy pays.

                                            t = np.asfortranarray(a)
    for j in ...:                           for j in ...:
        s = a[:, j] @ r             ->          s = t[:, j] @ r
        a[0, j] = s                             a[0, j] = t[0, j] = s

A column takes a cache line for each element, and cannot be loaded as a vector. Each store goes to
both copies, so they stay equal as long as nothing writes the matrix under another name.
"""

from __future__ import annotations

import collections
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tracejit import tuning
from tracejit.analysis.alias import Aliases, may_be_absent
from tracejit.analysis.costs import likely_trips
from tracejit.ir.nodes import Node, defined_in
from tracejit.ir.ops import Op
from tracejit.ir.python.expressions import estimate
from tracejit.ir.values import LEVELS, Value
from tracejit.lowering.loop_tree import (
    Item,
    Level,
    Nest,
    Region,
    Step,
    accesses_in,
    walk_tree,
    walks_column,
)
from tracejit.lowering.schedule import Schedule, Transform
from tracejit.passes.polls import can_be_watched, poll_for_changes


class _Place(NamedTuple):
    """Where in the tree an access is."""

    #: How often it is likely to run.
    runs: int = 1
    #: The variable of the vectorised loop around it.
    variable: Value | None = None
    #: In a collapsed loop an index passes the end of a row, which only the matrix's order allows.
    is_collapsed: bool = False


def transpose(loop: Region, schedule: Schedule, aliases: Aliases) -> None:
    gains: collections.Counter[Value] = collections.Counter()
    written, overrun = set[Value](), set[Value]()
    for item, place in _leaves([loop], _Place(), schedule):
        writes, every = accesses_in(item, only_writes=True), accesses_in(item)
        for read in () if place.is_collapsed else every[: len(every) - len(writes)]:
            gains[read.array] += place.runs * walks_column(read, place.variable)
        for write in writes:
            gains[write.array] -= tuning.READS_PER_COPY * place.runs
            (overrun if place.is_collapsed else written).add(write.array)
    written |= overrun

    def is_sound(matrix: Value) -> bool:
        # A poll must notice a signal handler's write, and cannot tell it from the loop's own.
        is_watched = poll_for_changes(loop.node.original) and aliases.may_be_input(matrix)
        if is_watched and (matrix in written or not can_be_watched(matrix, aliases)):
            return False
        return (
            not _is_made_in(loop, matrix)
            and matrix not in overrun
            and matrix.node.op is not Op.ALIAS  # It may be a view that the loop makes.
            and 0 not in matrix.type.strides
            and not may_be_absent(matrix)
            and not any(x is not matrix and aliases.may_alias(x, matrix) for x in written)
        )

    paying = (x for x in gains if gains[x] >= tuning.READS_PER_COPY * estimate(x.type.size))
    if matrices := tuple(filter(is_sound, paying)):
        schedule.set(Transform.TRANSPOSE, loop, matrices)


def _is_made_in(loop: Region, array: Value) -> bool:
    """Whether the user's loop makes the array, or it is a temporary that `build.py` put there."""
    is_temporary = array.node.op is Op.ALLOC and any(
        array in (item.private if isinstance(item, Nest) else getattr(item, "results", ()))
        for item in walk_tree(loop.items)
    )
    return is_temporary or array in defined_in([loop.node.original])


def _leaves(
    items: Sequence[Item | Level], place: _Place, schedule: Schedule
) -> Iterator[tuple[Node | Step, _Place]]:
    for item in items:
        if isinstance(item, Node | Step):
            yield item, place
        elif isinstance(item, Nest):
            yield from _leaves([item.top, *item.around], place, schedule)
        elif isinstance(item, Region) and item.node.op is not Op.LOOP:
            yield from _leaves(item.items, place, schedule)
        else:
            if isinstance(item, Level):
                trips, variable = estimate(item.extent, tuning.UNKNOWN_TRIPS), LEVELS[item.depth]
            else:
                trips, variable = likely_trips(item.node), item.node.index
            inner = _Place(
                place.runs * trips,
                variable if schedule.has(Transform.VECTORISE, item) else place.variable,
                place.is_collapsed or schedule.has(Transform.COLLAPSE, item),
            )
            yield from _leaves(item.items, inner, schedule)
