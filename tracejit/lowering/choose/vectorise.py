"""Choosing the loops to vectorise, and their lanes.

    for i in range(n):              for i in range(0, n, 8):
        y[i] = exp(x[i])      ->        y[i : i + 8] = exp(x[i : i + 8])

The iterations must be independent. In a nest they are, except for totals, of which each lane gets
a copy. For a user's loop, `analysis/dependence.py` decides.
"""

from __future__ import annotations

from collections.abc import Container, Sequence

from tracejit import tuning
from tracejit.analysis.costs import work_of
from tracejit.analysis.dependence import ArrayAccess
from tracejit.analysis.invariance import varying_in
from tracejit.ir.elements import BY_LANE, cost
from tracejit.ir.nodes import Node, defined_in, located_by, walk
from tracejit.ir.ops import Fn, Op
from tracejit.ir.originals import np
from tracejit.ir.poly import Index, dot, split
from tracejit.ir.python.expressions import estimate
from tracejit.ir.values import Value, is_array, type_of, values_in
from tracejit.lowering.loop_tree import Item, Level, Nest, Region, Step, accesses_in, walk_tree
from tracejit.lowering.schedule import Schedule, Transform
from tracejit.lowering.statements import Statement

#: The bytes of a Python int or float, and so of a lane in a user's loop.
_WORD = 8


def choose_lanes(
    vector_bytes: int,
    width: int,
    work: int,
    trip_count: Index,
    *,
    may_grow: bool,
    is_innermost: bool = True,
    waits_for_totals: bool = False,
    is_scattered: bool = False,
) -> int:
    """The lanes for a loop whose iteration does this much `work` on items of `width` bytes.

    A loop fills one register, or several where that hides latency. `may_grow` says that a later
    call could bring far more iterations than the example.
    """
    lanes = vector_bytes // width
    if is_innermost and lanes < tuning.MAX_LANES and work < tuning.LIGHT_BODY:
        lanes *= 2
    elif waits_for_totals and lanes <= tuning.MAX_CHAINED_LANES:
        lanes *= 4 if work <= tuning.TINY_BODY else 2 if work <= tuning.CHEAP_BODY else 1
    if is_scattered:
        lanes = min(lanes, tuning.MAX_SCATTERED_LANES)
    if isinstance(trip_count, int) or not may_grow:
        while lanes > vector_bytes // _WORD and lanes >= 2 * estimate(trip_count):
            lanes //= 2
    return lanes


def vectorise_nest(
    nest: Nest, schedule: Schedule, vector_bytes: int, scalar: Container[Level] = ()
) -> None:
    """Vectorise one level on each path through the nest: the innermost, unless another beats it.

    The `scalar` levels are not to be chosen.
    """
    pending = [nest.top]
    for level in pending:
        if schedule.has(Transform.UNROLL, level):
            continue
        inner, statements, depth = schedule.loops_in(level), level.statements, level.depth
        is_asked = any(statement.lanes_at == depth for statement in statements)
        if (
            schedule.has(Transform.COLLAPSE, level)
            or level in scalar
            or not all(_allows_lanes(statement, depth) for statement in statements)
            or (inner and not is_asked and not _beats(level, inner, nest, schedule))
        ):
            pending += level.inner
            continue
        gathers = any(depth in statement.gathers_at for statement in statements)
        lanes = choose_lanes(
            vector_bytes,
            max(statement.width for statement in statements),
            sum(statement.cost for statement in statements),
            schedule.trip_count(level),
            # The next call may bring a far longer array, but hardly far longer rows.
            may_grow=not nest.depth and level is schedule.outermost(nest),
            is_innermost=not inner,
            waits_for_totals=_reduces_windows(level, nest),
            is_scattered=gathers or not all(isinstance(x, int) for x in nest.strides(level)),
        )
        if level is not schedule.outermost(nest) and nest.likely_size >= tuning.MIN_FUSED_ELEMENTS:
            width = max(statement.width for statement in statements)
            is_spread = max(map(estimate, nest.strides(level)), default=1) > tuning.MAX_INTERLEAVE
            length = estimate(schedule.trip_count(level))
            lanes = _fitted(lanes, vector_bytes // width, length, is_spread=is_spread)
        schedule.set(Transform.VECTORISE, level, lanes)


def _fitted(lanes: int, in_register: int, length: int, *, is_spread: bool) -> int:
    """One register in place of two, if lanes are loaded singly or would be idle in a short row."""
    idle = -length % lanes - -length % in_register
    is_wasted = is_spread or idle * tuning.IDLE_SHARE > length
    return in_register if lanes == 2 * in_register and is_wasted else lanes


def _allows_lanes(statement: Statement, depth: int) -> bool:
    # Lanes that add into one total in memory need totals of their own, as threads have.
    shares_totals = depth in statement.reduced and depth < statement.accumulates_from
    return depth not in statement.ordered and (not shares_totals or 0 in statement.reduced)


def _reduces_windows(level: Level, nest: Nest) -> bool:
    """Whether the inner loops only reduce, over elements that lie beside the next iteration's."""
    depth, inner = level.depth, [statement for loop in level.inner for statement in loop.statements]
    reduces = all(x.accumulates_from == depth + 1 and depth not in x.gathers_at for x in inner)
    return bool(inner) and reduces and not nest.is_strided(level)


def _beats(level: Level, inner: list[Level], nest: Nest, schedule: Schedule) -> bool:
    """Whether a level makes better use of lanes than the loops inside: short or strided ones."""
    length = estimate(schedule.trip_count(level))
    longest = max(estimate(schedule.trip_count(loop)) for loop in inner)
    if longest < tuning.SHORT_LOOP and length > tuning.OUTER_TO_SHORT * longest:
        return True
    are_windows = longest <= tuning.MAX_WINDOW and length > tuning.OUTER_TO_WINDOW * longest
    if are_windows and _reduces_windows(level, nest):
        return True
    are_strided = any(map(nest.is_strided, level.inner))
    return are_strided and not nest.is_strided(level) and length >= tuning.MIN_OUTER_TRIPS


def vectorise_user_loop(loop: Region, schedule: Schedule, vector_bytes: int) -> None:
    """Vectorise a loop whose iterations are independent, if its body is scalar and gains by it."""
    original, count, items = loop.node.original, loop.trip_count, list(walk_tree(loop.items))
    is_short = isinstance(count, int) and count < tuning.MIN_USER_TRIPS
    if is_short or not all(_is_scalar(item, schedule) for item in items):
        return
    made, accesses = defined_in([original]), [x for item in items for x in accesses_in(item)]
    if any(not made.isdisjoint(located_by(x.array)[1:]) for x in accesses):
        return  # The array starts at a new place in each iteration, but lanes share its address.
    nodes = list(walk(original.body))
    varying = varying_in(original.body, [original.index], lambda node: node.op.is_jump_target)
    gain = sum(_gain_of_map(x) for x in nodes if x.op is Op.MAP and x.result in varying)
    if gain + sum(_gain_of_access(x, original.index, varying) for x in accesses) <= 0:
        return
    # An inner loop runs by itself, so its work does not hide the latency of the rest.
    work = max(_own_work(node.body) for node in walk([original]) if node.op is Op.LOOP)
    lanes = choose_lanes(vector_bytes, _WORD, work, count, may_grow=not loop.depth)
    schedule.set(Transform.VECTORISE, loop, lanes)
    steering = [node.inputs[0] for node in nodes if node.op in (Op.IF, Op.LOOP)]
    if any(x is None or not varying.isdisjoint(values_in(x)) for x in steering):
        schedule.set(Transform.PREDICATE, loop)


def _own_work(body: Sequence[Node]) -> int:
    """The work of a body, without that of the loops in it."""
    return sum(work_of(x) + _own_work(x.body) for x in body if x.op is not Op.LOOP)


def _is_scalar(item: Item, schedule: Schedule) -> bool:
    """Whether an item is written as scalar nodes that each lane can run for itself."""
    if isinstance(item, Step):
        return True
    if isinstance(item, Nest):
        steps = (*item.around, *item.top.steps())
        return (
            schedule.has(Transform.UNROLL, schedule.outermost(item))
            and all(step.part == "element" for step in steps)
            and all(
                array in schedule.get(Transform.SCALAR_REPLACE, level, ())
                for array, (level, _) in item.private.items()
            )
        )
    if isinstance(item, Region) and schedule.has(Transform.VECTORISE, item):
        return False
    node = item.node if isinstance(item, Region) else item
    return node.op is not Op.ROUTINE and not node.distinct and not any(map(is_array, node.results))


def _gain_of_map(node: Node) -> int:
    """The work that running a map on all lanes at once saves, for each lane."""
    if node.fn is Fn.CAST and {type_of(x).dtype.kind for x in (*node.inputs, node.result)} <= {
        *"biu"
    }:
        return 0  # A scalar load or comparison does this for free.
    divides = node.fn in (np.floor_divide, np.remainder)
    divides_ints = divides and type_of(node.inputs[1]).dtype.kind in "iu"
    is_lane_by_lane = divides_ints or node.fn in BY_LANE
    return tuning.LANE_BY_LANE_GAIN if is_lane_by_lane else cost(node)


def _gain_of_access(access: ArrayAccess, index: Value, varying: set[Value]) -> int:
    parts = access.index or ()
    if None in parts:
        return tuning.SCATTERED_GAIN
    offset = dot(parts, access.array.type.strides)  # type: ignore[arg-type]
    if varying.isdisjoint(values_in(offset)):
        return 0
    stride, rest = split(offset, index) or (None, 0)
    is_dense = isinstance(stride, int) and abs(stride) <= tuning.MAX_DENSE_STRIDE
    is_regular = is_dense and varying.isdisjoint(values_in(rest))
    return tuning.DENSE_GAIN if is_regular else tuning.SCATTERED_GAIN
