"""Choosing a schedule. This package reads the loop tree, and makes and changes no node.

Each choice first asks whether a transform is legal, and then, of the example's sizes and
`tuning.py`, whether it pays. The sizes affect only speed.
"""

from __future__ import annotations

from collections.abc import Sequence

from tracejit.analysis.alias import Aliases
from tracejit.analysis.dependence import is_independent
from tracejit.ir.values import Value
from tracejit.lowering.choose import (
    forward,
    interchange,
    sweeps,
    threads,
    transpose,
    unroll,
    vectorise,
)
from tracejit.lowering.loop_tree import Item, Nest, Region, outermost_user_loops, walk_tree
from tracejit.lowering.schedule import Schedule, Transform


def choose_schedule(
    tree: Sequence[Item], aliases: Aliases, outputs: Sequence[Value], vector_bytes: int, cores: int
) -> Schedule:
    schedule, items = Schedule(tree), list(walk_tree(tree))
    for nest in (item for item in items if isinstance(item, Nest)):
        unroll.collapse_and_unroll(nest, schedule)
        vectorise.vectorise_nest(nest, schedule, vector_bytes)
        unroll.unroll_and_jam(nest.top, nest, schedule)
    independent = set()
    # Inner loops come first, so they are preferred for vectorising.
    for loop in (x for x in reversed(items) if isinstance(x, Region) and x.is_counted):
        interchange.interchange(loop, schedule, aliases)
        is_moved = schedule.has(Transform.INTERCHANGE, loop)
        if not is_moved and is_independent(loop.node.original, aliases):
            independent.add(loop)
            vectorise.vectorise_user_loop(loop, schedule, vector_bytes)
    threads.thread_nests(tree, schedule)
    threads.thread_user_loops(tree, independent, schedule)
    threads.block_polls(schedule, cores)
    forward.forward_stores(tree, schedule, aliases)
    for loop in outermost_user_loops(tree):
        threads.share_columns(loop, schedule, aliases)
        transpose.transpose(loop, schedule, aliases)
    sweeps.choose_sweeps(schedule, aliases, outputs, vector_bytes, cores)
    return schedule
