"""Vectorising and threading the user's own loops, where iterations are independent."""

from __future__ import annotations

import copy
from collections.abc import Sequence

from tracejit.analysis import costs
from tracejit.analysis.alias import Aliases
from tracejit.analysis.dependence import is_independent, stops_in_mid_turn
from tracejit.analysis.invariance import varying_in
from tracejit.ir.nodes import Node, Op, defined_in, located_by, poll_of, walk
from tracejit.ir.originals import np
from tracejit.ir.poly import dot, split
from tracejit.ir.python.expressions import estimate
from tracejit.ir.values import INT, Value, is_array, type_of, values_in
from tracejit.lowering.blocks import in_blocks, least_for_threads
from tracejit.passes.writer import GRAIN, Writer

#: Each lane's total waits for its last term, so several registers take turns: how many, and
#: for how many registers' worth of columns.
_REGISTERS, _MAX_LANES = ((4, 8), (2, 3), (1, 1)), 32


def parallelise(
    body: list[Node], aliases: Aliases, vector_bytes: int, cores: int, may_thread: bool = True
) -> None:
    result: list[Node] = []
    for node in body:
        is_counted = node.op is Op.LOOP and "nest" not in node.attrs and node.inputs[0] is not None
        independent = is_counted and is_independent(node.attrs["original"], aliases)
        threaded = independent and may_thread and _is_worth_threading(node)
        threaded = threaded and not stops_in_mid_turn(node.attrs["original"])
        parallelise(
            node.body,
            aliases,
            vector_bytes,
            cores,
            may_thread and not threaded and not node.attrs.get("threads"),
        )
        if independent and not _moves_an_array(node):
            if lanes := _lanes_across_nests(node, vector_bytes):
                _give_each_lane_a_column(node, lanes)
            else:
                _vectorise(node, vector_bytes)
        if threaded:
            _thread(node, Writer(result, aliases), cores)
        else:
            result.append(node)
    body[:] = result


def _moves_an_array(loop: Node) -> bool:
    """Whether an array starts at a new place in each iteration. Lanes share its address."""
    made = defined_in([loop])
    arrays = {node.inputs[0] for node in walk([loop]) if node.op in (Op.LOAD, Op.STORE)}
    return any(not made.isdisjoint(located_by(array)[1:]) for array in arrays)


def _work(body: Sequence[Node], lanes: int = 1) -> int:
    """The cost of running a body once, for sizes like the example's."""
    total = 0
    for node in body:
        if node.op is Op.LOOP:
            each = _work(node.body, node.attrs.get("lanes", lanes))
            total += costs.likely_trips(node) * each + 50
        elif node.op is Op.ROUTINE:
            total += 5000
        elif node.op is not Op.POLL:
            own = costs.cost(node) if node.op is Op.MAP else costs.MEMORY
            total += own * (costs.SCALAR_PENALTY if lanes == 1 else 1) + _work(node.body, lanes)
    return total


def _is_worth_threading(loop: Node) -> bool:
    count = estimate(loop.inputs[0])
    has_threads = any(
        node.attrs.get("threads") or node.op is Op.ROUTINE for node in walk(loop.body)
    )
    is_top = not loop.attrs["repeated"] and not isinstance(loop.inputs[0], int)
    return (count >= 16 or not has_threads) and (is_top or count * _work(loop.body) >= 4 * GRAIN)


def _thread(loop: Node, writer: Writer, cores: int) -> None:
    step, poll = loop.attrs.get("lanes", 1), poll_of(loop)
    each = min(max(_work(loop.body, step), 1), GRAIN)
    with in_blocks(writer, loop, poll, cores, least_for_threads(cores, step)) as (first, count):
        work = writer.map(np.minimum, INT, count, 2**32) * each
        tasks = writer.task_count(work, writer.map(np.floor_divide, INT, count + step - 1, step))
        with writer.each_task(tasks, count, step) as (_, start, length):
            part = copy.copy(loop)
            part.inputs, part.attrs = [length], loop.attrs | {"first": first + start}
            part.body = [node for node in loop.body if node is not poll]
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
    varying = varying_in(loop.body, [loop.index], lambda node: node.op.is_jump_target)
    by_lane = (node for node in nodes if not varying.isdisjoint(node.reads()))
    gain = sum(_gain(node, loop.index, varying) for node in by_lane)
    lanes = vector_bytes // 8
    if gain <= 0 or (estimate(loop.inputs[0]) < 3 and isinstance(loop.inputs[0], int)):
        return
    steering = [x.inputs[0] for x in nodes if x.op in (Op.IF, Op.LOOP)]
    diverges = any(x is None or not varying.isdisjoint(values_in(x)) for x in steering)
    # Two registers at a time hide the latency of one long chain of operations.
    wide = estimate(loop.inputs[0]) > 3 * lanes and len(nodes) < 256
    loop.attrs |= {"lanes": lanes * (1 + wide), "lane": Value(INT), "diverges": diverges}


def _lanes_across_nests(loop: Node, vector_bytes: int) -> int:
    """The lanes to take, if the loop's nests walk down columns that lie side by side; or 0."""
    nodes, index = list(walk(loop.body)), loop.attrs["index"]
    nests = [node for node in nodes if "lanes" in node.attrs]
    # Every accumulator gets lanes.
    varying = varying_in(loop.body, [index], lambda node: node.op is Op.FINISH)
    if not all(map(_suits_lanes, nodes)) or any(
        node.op is Op.LOOP and not varying.isdisjoint(node.reads()) for node in nodes
    ):
        return 0
    gain, widths = 0, [1]
    for nest in nests:
        for node in walk(nest.body):
            if node.op in (Op.LOAD, Op.STORE):
                gain += _gain(node, index, varying) - _gain(node, nest.attrs["index"], set())
                widths.append(node.inputs[0].type.dtype.itemsize)
    lanes, trips = max(vector_bytes // max(widths), 2), estimate(loop.inputs[0])
    if gain <= 0 or trips < lanes:
        return 0
    registers = next(count for count, steps in _REGISTERS if trips >= steps * lanes)
    return min(lanes * registers, _MAX_LANES)


def _give_each_lane_a_column(loop: Node, lanes: int) -> None:
    for nest in walk(loop.body):
        nest.attrs.pop("lanes", None)
        nest.attrs.pop("lane", None)
    loop.attrs |= {"lanes": lanes, "lane": Value(INT)}


def _suits_lanes(node: Node) -> bool:
    if node.op is Op.MAP:
        return not _runs_lane_by_lane(node)
    if node.op is Op.LOOP:
        return "nest" in node.attrs and not node.attrs.get("threads")
    simple = node.op in (Op.LOAD, Op.STORE, Op.BEGIN, Op.ACCUMULATE, Op.FINISH, Op.CHECK, Op.JUMP)
    return (simple or node.op is Op.POLL) and "distinct" not in node.attrs


def _runs_lane_by_lane(node: Node) -> bool:
    divides = node.fn in (np.floor_divide, np.remainder)
    return (divides and type_of(node.inputs[1]).dtype.kind in "iu") or str(node.fn).startswith(
        "libm"
    )


def _gain(node: Node, index: Value, varying: set[Value]) -> int:
    """What running a node on all lanes at once saves, for each lane."""
    if node.op is Op.MAP:
        return -2 if _runs_lane_by_lane(node) else costs.cost(node)
    if node.op not in (Op.LOAD, Op.STORE):
        return 0
    offset = dot(node.inputs[1 + (node.op is Op.STORE) :], node.inputs[0].type.strides)
    slope, rest = split(offset, index) or (None, 0)
    regular = isinstance(slope, int) and abs(slope) <= 4 and varying.isdisjoint(values_in(rest))
    return 1 if regular else -3
