"""Vectorising and threading the user's own loops, where iterations are independent."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence

import numpy as np

from tracejit.ir.expressions import estimate
from tracejit.ir.nodes import VIEWS, WRITES, Node, Op, root_of, walk
from tracejit.ir.poly import Poly, atoms, dot, interval, split
from tracejit.ir.values import AXES, INT, Value, is_array, type_of, values_in
from tracejit.passes import costs
from tracejit.passes.aliasing import Access, Aliases, in_step, through_views
from tracejit.passes.writer import GRAIN, Writer

#: What a scalar op costs, against one on a lane of a vector.
_SCALAR_PENALTY = 6


def parallelise(
    body: list[Node], aliases: Aliases, vector_bytes: int, may_thread: bool = True
) -> None:
    result: list[Node] = []
    for node in body:
        is_counted = node.op is Op.LOOP and "nest" not in node.attrs and node.inputs[0] is not None
        if is_counted:
            sizes = atoms(node.inputs[0])
            node.attrs["unbounded"] = interval(node.inputs[0])[1] > 2**20 and not (
                sizes and all(x.is_size for x in sizes)
            )
        independent = is_counted and _is_independent(node.attrs["original"], aliases)
        threaded = independent and may_thread and _is_worth_threading(node)
        parallelise(
            node.body,
            aliases,
            vector_bytes,
            may_thread and not threaded and not node.attrs.get("threads"),
        )
        if independent:
            _vectorise(node, vector_bytes)
        if threaded:
            _thread(node, Writer(result, aliases))
        else:
            result.append(node)
    body[:] = result


def _accesses(node: Node) -> Iterator[tuple[Access, bool]]:
    for k, array in enumerate(node.inputs if node.op not in VIEWS else ()):
        if is_array(array):
            index = [Poly.of(axis) for axis in AXES[: array.type.ndim]]
            if node.op in (Op.LOAD, Op.STORE):
                index = node.inputs[1 + (node.op is Op.STORE) :]
            yield Access(*through_views(array, index)), k == 0 and node.op in WRITES


def _is_independent(loop: Node, aliases: Aliases) -> bool:
    """Whether iterations may run in any order, and all be redone if one exits."""
    nodes = list(walk([loop]))
    regions, made = set(nodes), {value for node in nodes for value in node.defines()}
    if loop.results or any(x.op is Op.JUMP and x.attrs["target"] not in regions for x in nodes):
        return False
    if any(x.op is Op.APPEND or (x.can_exit and x.snapshot.serial > loop.serial) for x in nodes):
        return False
    shared = [
        (access, writes)
        for node in nodes
        if not (node.op is Op.STORE and node.attrs.get("distinct"))
        for access, writes in _accesses(node)
        if not made.issuperset(aliases.origins(access.array))
    ]
    index = loop.attrs["index"]
    moving = made.union(AXES) - {index}
    return all(
        not aliases.may_alias(write.array, other.array)
        or (root_of(write.array) not in made and in_step(write, other, index, moving))
        or _differ_by_constant(write, other, moving | {index})
        for write in dict.fromkeys(access for access, writes in shared if writes)
        for other in dict.fromkeys(access for access, _ in shared)
    )


def _differ_by_constant(left: Access, right: Access, moving: set[Value]) -> bool:
    if left.array is not right.array or left.array in moving:
        return False
    for a, b in zip(left.index or (), right.index or (), strict=True):
        if (
            a is not None
            and b is not None
            and moving.isdisjoint(atoms(a))
            and isinstance(a - b, int)
            and a != b
        ):
            return True
    return False


def _work(body: Sequence[Node], lanes: int = 1) -> int:
    """The cost of running a body once, for sizes like the example's."""
    total = 0
    for node in body:
        if node.op is Op.LOOP:
            each = _work(node.body, node.attrs.get("lanes", lanes))
            total += costs.likely_trips(node) * each + 50
        elif node.op is Op.ROUTINE:
            total += 5000
        else:
            own = costs.cost(node) if node.op is Op.MAP else costs.MEMORY
            total += own * (_SCALAR_PENALTY if lanes == 1 else 1) + _work(node.body, lanes)
    return total


def _is_worth_threading(loop: Node) -> bool:
    count = estimate(loop.inputs[0])
    has_threads = any(
        node.attrs.get("threads") or node.op is Op.ROUTINE for node in walk(loop.body)
    )
    is_top = not loop.attrs["repeated"] and not isinstance(loop.inputs[0], int)
    return (count >= 16 or not has_threads) and (is_top or count * _work(loop.body) >= 4 * GRAIN)


def _thread(loop: Node, writer: Writer) -> None:
    writer.origin, count, step = loop, loop.inputs[0], loop.attrs.get("lanes", 1)
    count = writer.map(np.maximum, INT, count, 0)
    each = min(max(_work(loop.body, step), 1), GRAIN)
    work = writer.map(np.minimum, INT, count, 2**32) * each
    tasks = writer.task_count(work, writer.map(np.floor_divide, INT, count + step - 1, step))
    with writer.each_task(tasks, count, step) as (_, start, length):
        part = copy.copy(loop)
        part.inputs, part.attrs = [length], loop.attrs | {"first": start}
        writer.body.append(part)


_NOT_BY_LANE = (Op.ALLOC, Op.ROUTINE, Op.BEGIN)


def _vectorise(loop: Node, vector_bytes: int) -> None:
    nodes = list(walk(loop.body))
    if any(
        x.op in _NOT_BY_LANE
        or "lanes" in x.attrs
        or "nest" in x.attrs
        or "distinct" in x.attrs
        or any(map(is_array, x.results))
        for x in nodes
    ):
        return
    varying, gain = {loop.attrs["index"]}, 0
    for node in nodes:
        if node.op in (Op.BLOCK, Op.LOOP) or not varying.isdisjoint(node.reads()):
            varying.update(node.results)
            gain += _gain(node, loop.attrs["index"], varying)
    lanes = vector_bytes // 8
    if gain <= 0 or (estimate(loop.inputs[0]) < 3 and isinstance(loop.inputs[0], int)):
        return
    steering = [x.inputs[0] for x in nodes if x.op in (Op.IF, Op.LOOP)]
    diverges = any(x is None or not varying.isdisjoint(values_in(x)) for x in steering)
    # Two registers at a time hide the latency of one long chain of operations.
    wide = estimate(loop.inputs[0]) > 3 * lanes and len(nodes) < 256
    loop.attrs.update(lanes=lanes * (1 + wide), lane=Value(INT), diverges=diverges)


def _gain(node: Node, index: Value, varying: set[Value]) -> int:
    """What running a node on all lanes at once saves, for each lane."""
    if node.op is Op.MAP:
        divides = node.fn in (np.floor_divide, np.remainder)
        by_lane = divides and type_of(node.inputs[1]).dtype.kind in "iu"
        return -2 if by_lane or str(node.fn).startswith("libm") else costs.cost(node)
    if node.op not in (Op.LOAD, Op.STORE):
        return 0
    offset = dot(node.inputs[1 + (node.op is Op.STORE) :], node.inputs[0].type.strides)
    slope, rest = split(offset, index) or (None, 0)
    regular = isinstance(slope, int) and abs(slope) <= 4 and varying.isdisjoint(values_in(rest))
    return 1 if regular else -3
