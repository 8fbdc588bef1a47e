"""Deciding whether the body of a user's loop is a sweep whose stages can go on into the next step.

Its items are of three kinds. Those that are the same in every step run once, before the tile. Those
that compute scalars from the step's number are repeated by each wavefront. The rest are stages.
Nothing in the body may exit, so the poll between two tiles always sees whole steps.
"""

from __future__ import annotations

import itertools
from collections.abc import Container

from tracejit.ir.nodes import Node, root_of
from tracejit.ir.values import Value, is_array, sizes_in
from tracejit.lowering.choose.stages import Describer, are_ordered, is_large, uses_in
from tracejit.lowering.choose.usage import Usage, allocated_by, is_plain
from tracejit.lowering.loop_tree import Item, Region
from tracejit.lowering.sweeps import Stage, Sweep


def body_as_sweep(loop: Region, usage: Usage) -> Sweep | None:
    if not loop.is_counted or (loop.poll is not None and loop.poll.results):
        return None
    *items, jump = loop.items[loop.poll is not None :]
    if not isinstance(jump, Node) or jump.target is not loop.node.original:
        return None
    allocated = set(allocated_by(items))
    if not all(map(is_plain, items)) or (grids := _grids(loop.node, jump, allocated)) is None:
        return None
    written = {x for item in items for x in usage.writes[item] if is_array(x)}
    written |= {x for x in grids if any(grids.get(y) is grids[x] for y in written)}
    named = {root_of(x.access.array) for item in items for x in uses_in(item)}
    if usage.overlap(written & named, named):
        return None
    varying = set(loop.node.defines())
    staged = {x for x in written if x not in allocated or x in grids or is_large(x)}
    each_step, in_stages = _divide(items, usage, varying, staged)
    changing = varying | staged
    if any(size in changing for array in (*named, *allocated) for size in sizes_in(array.type)):
        return None
    describer, stages = Describer(in_stages, grids, changing), list[Stage]()
    rest = in_stages
    while rest:
        group = usage.first_group(rest)
        if not group or (stage := describer.stage(group)) is None or stage.has_totals:
            return None
        stages.append(stage)
        rest = rest[len(group) :]
    if not all(are_ordered(*x) for x in itertools.combinations_with_replacement(stages, 2)):
        return None
    moved = {*each_step, *in_stages}
    if sweep := describer.sweep(items, [x for x in items if x not in moved], stages):
        sweep.each_step = each_step
    return sweep


def _divide(
    items: list[Item], usage: Usage, varying: set[Value], staged: set[Value]
) -> tuple[list[Node], list[Item]]:
    """The scalar nodes that differ between steps, and the items that must be in stages.

    `varying` and `staged` grow by what those two kinds define or write.
    """
    while True:
        known, each_step, in_stages = len(varying) + len(staged), list[Node](), list[Item]()
        for item in (x for x in items if not allocated_by([x])):
            reads, writes = usage.reads[item], usage.writes[item]
            is_scalar = staged.isdisjoint(reads) and not any(map(is_array, writes))
            if staged.isdisjoint(reads) and varying.isdisjoint(reads):
                continue
            if is_scalar and isinstance(item, Node):
                each_step.append(item)
                varying |= writes
            else:
                in_stages.append(item)
                staged |= writes
        if known == len(varying) + len(staged):
            return each_step, in_stages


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
