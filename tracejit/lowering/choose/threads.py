"""Choosing the loops to run on threads, and the size of their tasks.

    for i in range(n):              for task in range(tasks):  # on threads
        y[i] = f(x[i])        ->        for i in share(task): y[i] = f(x[i])

The iterations must be independent, except for a nest's totals, of which each task gets a copy.
Tasks are cut by sizes alone, so the thread count never changes a sum.
"""

from __future__ import annotations

from collections.abc import Container, Sequence

from tracejit import tuning
from tracejit.analysis import costs
from tracejit.analysis.alias import Aliases
from tracejit.analysis.dependence import exits_in_mid_iteration
from tracejit.ir.nodes import Node
from tracejit.ir.ops import Op
from tracejit.ir.poly import Index
from tracejit.ir.python.expressions import estimate
from tracejit.lowering.loop_tree import Item, Nest, Region, Step, accesses_in, walk_tree
from tracejit.lowering.schedule import Blocks, Schedule, Tasks, Transform


def choose_tasks(work: Index, repeats: Index, may_grow: bool) -> Tasks | None:
    """The tasks for a loop that does `work` `repeats` times, or None if it stays on one thread.

    A small loop gets code for tasks too if a later call's sizes `may_grow`.
    """
    total = work * repeats
    if estimate(total) < tuning.GRAIN and (isinstance(total, int) or not may_grow):
        return None
    return Tasks(work, tuning.GRAIN, estimate(total))


def thread_nests(items: Sequence[Item], schedule: Schedule) -> None:
    """Share out the outermost loop of each nest, also where a user's loop has moved inside it."""
    for item in items:
        if isinstance(item, Nest):
            level = schedule.outermost(item)
            is_ordered = any(0 in statement.ordered for statement in level.statements)
            # A nest deep in the user's loops runs too often to count its tasks each time.
            is_long = estimate(schedule.trip_count(level)) >= tuning.SHORT_LOOP
            tasks = choose_tasks(item.work, 1, may_grow=item.depth <= (1 if is_long else 0))
            if tasks and not is_ordered and not schedule.has(Transform.UNROLL, level):
                schedule.set(Transform.THREADS, level, tasks)
        elif isinstance(item, Region) and schedule.has(Transform.INTERCHANGE, item):
            (nest,) = (x for x in item.items if isinstance(x, Nest))
            rows = schedule.trip_count(schedule.outermost(nest))
            each = min(estimate(nest.work) // estimate(rows) + 1, tuning.GRAIN)
            if tasks := choose_tasks(each, rows * item.trip_count, may_grow=not item.depth):
                schedule.set(Transform.THREADS, item, tasks)
        elif isinstance(item, Region):
            thread_nests(item.items, schedule)


def thread_user_loops(
    items: Sequence[Item], independent: Container[Region], schedule: Schedule
) -> None:
    """Share out the outermost of the `independent` loops that repay it."""
    for loop in (item for item in items if isinstance(item, Region)):
        is_vectorised = schedule.has(Transform.VECTORISE, loop)
        if loop in independent and not exits_in_mid_iteration(loop.node.original):
            count, work = loop.trip_count, max(_work_of(loop.items, schedule, is_vectorised), 1)
            tasks = choose_tasks(work, count, may_grow=not loop.depth)
            is_short = estimate(count) < tuning.SHORT_LOOP
            if tasks and not (is_short and _uses_threads(loop, schedule)):
                schedule.set(Transform.THREADS, loop, tasks._replace(work=min(work, tasks.grain)))
        if not is_vectorised and not schedule.has(Transform.THREADS, loop):
            thread_user_loops(loop.items, independent, schedule)


def _work_of(items: Sequence[Item], schedule: Schedule, is_vectorised: bool) -> int:
    """The work of running a body once, for sizes like the example's."""
    total, penalty = 0, 1 if is_vectorised else tuning.SCALAR_PENALTY
    for item in items:
        if isinstance(item, Nest):
            total += estimate(item.work, tuning.UNKNOWN_TRIPS) + tuning.LOOP_OVERHEAD
        elif isinstance(item, Step):
            total += item.statement.cost * penalty
        elif isinstance(item, Node) and item.op is Op.ROUTINE:
            total += tuning.ROUTINE_CALL
        elif isinstance(item, Node):
            total += 0 if item.op is Op.POLL else costs.work_of(item) * penalty
        elif item.node.op is Op.LOOP:
            has_lanes = is_vectorised or schedule.has(Transform.VECTORISE, item)
            each = _work_of(item.items, schedule, has_lanes)
            total += costs.likely_trips(item.node) * each + tuning.LOOP_OVERHEAD
        else:
            total += costs.work_of(item.node) * penalty
            total += _work_of(item.items, schedule, is_vectorised)
    return total


def _uses_threads(loop: Region, schedule: Schedule) -> bool:
    """Whether something in a loop is shared out already, by us or perhaps by BLAS."""
    for item in walk_tree(loop.items):
        inner = schedule.outermost(item) if isinstance(item, Nest) else item
        is_routine = isinstance(item, Node) and item.op is Op.ROUTINE
        if is_routine or schedule.has(Transform.THREADS, inner):
            return True
    return False


def block_polls(schedule: Schedule, cores: int) -> None:
    """Cut each polled loop into blocks, if its iterations no longer run one after another.

        for i in range(n):          for start in range(0, n, size):
            poll              ->        poll, with i = start
            y[i] = f(i)                 for i in range(start, start + size): y[i] = f(i)

    Between blocks, every earlier iteration is complete and no later one has begun. No result
    depends on the size, so it may depend on the number of cores.
    """
    for transform, loop, _ in list(schedule):
        is_reordered = transform in (Transform.THREADS, Transform.INTERCHANGE)
        if is_reordered and isinstance(loop, Region) and loop.poll is not None:
            steps = tuning.POLL_BLOCK_STEPS * cores * schedule.lanes(loop)
            multiple = 1 if schedule.has(Transform.INTERCHANGE, loop) else steps
            blocks = Blocks(tuning.POLL_BLOCK_WORK * cores, multiple)
            schedule.set(Transform.POLL_BLOCKS, loop, blocks)


def share_columns(loop: Region, schedule: Schedule, aliases: Aliases) -> None:
    """Share out even a short walk down a column, if threads write the rows in the same loop.

    One thread that walked the whole column would take a cache line of each row from its owner.
    """
    nests = (item for item in walk_tree(loop.items) if isinstance(item, Nest))
    found = ((nest, schedule.get(Transform.THREADS, schedule.outermost(nest))) for nest in nests)
    threaded = {nest: tasks for nest, tasks in found if tasks}
    written = [
        (access.array, tasks.likely_work // tasks.grain)
        for nest, tasks in threaded.items()
        for access in (accesses_in(nest, only_writes=True) if tasks.is_likely else ())
    ]
    for nest, tasks in threaded.items():
        if tasks.is_likely or nest.top.inner or not written:
            continue
        columns = [
            access.array
            for access, stride in zip(accesses_in(nest), nest.strides(nest.top), strict=True)
            if estimate(stride) * access.array.type.dtype.itemsize >= tuning.CACHE_LINE
        ]
        if owners := [n for array, n in written for x in columns if aliases.may_alias(x, array)]:
            grain = max(tasks.likely_work // min(max(owners), tuning.FEW_TASKS), 1)
            schedule.set(Transform.THREADS, nest.top, tasks._replace(grain=grain))
