"""Loop interchange: moving a user's loop inside the one nest that is its body.

    for j in range(1, m):                       for strip in strips(n):
        a[:, j] = f(a[:, j - 1])        ->          for j in range(1, m):
                                                        a[strip, j] = f(a[strip, j - 1])

A strip of rows stays in cache through the whole loop, and threads need not meet after each
iteration. It is sound where each row touches only its own elements, in every iteration.
"""

from __future__ import annotations

import itertools

from tracejit import tuning
from tracejit.analysis.alias import Aliases
from tracejit.analysis.dependence import ArrayAccess, has_closed_form, in_step
from tracejit.ir.nodes import Node, defined_in
from tracejit.ir.ops import Op
from tracejit.ir.poly import atoms, product
from tracejit.ir.python.expressions import estimate
from tracejit.ir.values import LEVELS
from tracejit.lowering.loop_tree import Level, Nest, Region, accesses_in
from tracejit.lowering.schedule import Schedule, Transform

#: What may come before the nest. Each strip repeats it.
_REPEATABLE = (Op.MAP, Op.LOAD, Op.WARN)


def interchange(loop: Region, schedule: Schedule, aliases: Aliases) -> None:
    if (nest := _sole_nest(loop)) is None:
        return
    rows = schedule.outermost(nest)
    strip, lanes = _strip(rows, nest, schedule), schedule.lanes(rows)
    pays = estimate(schedule.trip_count(rows)) >= 2 * strip and estimate(loop.trip_count) >= 2
    if pays and _are_independent(rows, nest, loop, schedule, aliases):
        schedule.set(Transform.INTERCHANGE, loop, strip)
        if lanes > strip:
            schedule.set(Transform.VECTORISE, rows, strip)


def _sole_nest(loop: Region) -> Nest | None:
    """The nest of a loop that only computes some scalars, runs that nest, and goes round again."""
    match loop.items[loop.poll is not None :]:
        case [*scalars, Nest(around=[]) as nest, Node(op=Op.JUMP) as jump]:
            original = loop.node.original
            is_plain = jump.target is original and has_closed_form(original)
            if is_plain and all(isinstance(x, Node) and x.op in _REPEATABLE for x in scalars):
                return nest
    return None


def _are_independent(
    rows: Level, nest: Nest, loop: Region, schedule: Schedule, aliases: Aliases
) -> bool:
    varying, depth = defined_in([loop.node.original]), rows.depth
    is_fixed = varying.isdisjoint(atoms(schedule.trip_count(rows)))
    if schedule.has(Transform.UNROLL, rows) or not is_fixed:
        return False
    if any(k <= depth for x in rows.statements for k in x.reduced | x.ordered):
        return False
    writes = [x for x in accesses_in(nest, only_writes=True) if x.array not in nest.private]
    # A scalar that the loop loads is read by every row.
    loads = [
        ArrayAccess(x.array, None) for x in loop.items if isinstance(x, Node) and x.op is Op.LOAD
    ]
    others = accesses_in(nest) + loads
    return all(
        in_step(write, other, LEVELS[k], varying.union(LEVELS[k + 1 :]))
        for write, other, k in itertools.product(writes, others, range(depth + 1))
        if aliases.may_alias(write.array, other.array)
    )


def _strip(rows: Level, nest: Nest, schedule: Schedule) -> int:
    """The number of rows that go through the user's loop together."""
    if schedule.has(Transform.VECTORISE, rows) and nest.is_strided(rows):
        return tuning.STRIP_ROWS
    each = max(estimate(product(x.extents[rows.depth + 1 :])) for x in rows.statements)
    lanes = schedule.lanes(rows)
    return max(tuning.STRIP_ELEMENTS // each // lanes, 1) * lanes
