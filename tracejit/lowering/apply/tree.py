"""Writing out a loop tree, and the user's loops in it."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterator, Sequence

from tracejit import tuning
from tracejit.analysis.dependence import ArrayAccess
from tracejit.ir.nodes import Node, walk
from tracejit.ir.ops import Fn, Op
from tracejit.ir.originals import np
from tracejit.ir.poly import Index
from tracejit.ir.values import BOOL, Array
from tracejit.lowering.apply import last_values
from tracejit.lowering.apply.last_values import Carried
from tracejit.lowering.apply.loops import count_tasks, each_task, with_lanes
from tracejit.lowering.apply.nests import Context, NestWriter
from tracejit.lowering.apply.sweeps import SweepWriter, runs_before
from tracejit.lowering.apply.tiles import TileWriter
from tracejit.lowering.apply.totals import TaskWriter
from tracejit.lowering.loop_tree import Item, Nest, Region, Step
from tracejit.lowering.materialise import Plan
from tracejit.lowering.schedule import Schedule, Transform
from tracejit.passes.iteration_work import work_of_iteration
from tracejit.passes.polls import note_read_ahead
from tracejit.passes.writer import Writer

#: No loop gets this far, and cutting up a longer one would overflow.
_NEVER_REACHED = 2**56
#: Counts are cut off here, so that the work of a loop fits in 64 bits: any loop's iterations,
#: and the rows and iterations of an interchanged one.
_MOST_TRIPS, _MOST_ROWS, _MOST_SWEEPS = 2**32, 2**24, 2**16


def apply_schedule(schedule: Schedule, plan: Plan) -> list[Node]:
    return _write(schedule.tree, Context(plan, schedule, {}))


def _write(items: Sequence[Item], context: Context) -> list[Node]:
    body: list[Node] = []
    swept: set[Item] = set()
    for item in (x for x in items if x not in swept):
        if sweep := context.schedule.sweeps.get(item):
            swept.update(sweep.items)
            body += _write_each(runs_before(sweep), context)
            (writer := SweepWriter(Writer(body, context.plan.aliases), context, sweep)).write()
            writer.combine_totals()
        else:
            body += _write_each([item], context)
    return body


def _write_each(items: Sequence[Item], context: Context) -> list[Node]:
    body: list[Node] = []
    for item in items:
        if isinstance(item, Node):
            body += _with_transposed(item, context)
            continue
        writer = Writer(body, context.plan.aliases)
        if isinstance(item, Nest):
            TaskWriter(writer, context, item.private).write_nest(item)
        elif isinstance(item, Step):
            NestWriter(writer, context, {}).write([item])
        elif item.node.op is Op.LOOP:
            _write_user_loop(item, writer, context)
        else:
            item.node.body = _write(item.items, context)
            body.append(item.node)
    return body


def _with_transposed(node: Node, context: Context) -> list[Node]:
    """A store goes to a matrix's transposed copy too, and a load by column to the copy alone."""
    if not node.op.accesses_element or node.array not in context.transposed:
        return [node]
    other = copy.copy(node)
    other.array = context.transposed[node.array]
    if node.op.writes:
        return [node, other]
    return [other if context.reads_copy(ArrayAccess(node.array, tuple(node.indices))) else node]


def _write_user_loop(loop: Region, writer: Writer, context: Context) -> None:
    schedule, node, writer.origin = context.schedule, loop.node, loop.node
    if tile := schedule.get(Transform.TILE_OVER_TIME, loop):
        TileWriter(loop, tile, writer, context, lambda items: _write(items, context)).write()
        return
    if schedule.has(Transform.TRANSPOSE, loop):
        context = _copy_transposed(loop, writer, context)
    if schedule.has(Transform.VECTORISE, loop):
        node.attrs |= with_lanes(schedule.lanes(loop))
        node.diverges = schedule.has(Transform.PREDICATE, loop)
        context = context._replace(vector_index=node.index)
    is_interchanged = schedule.has(Transform.INTERCHANGE, loop)
    if not is_interchanged and not schedule.has(Transform.THREADS, loop):
        node.body = _write(loop.items, context)
        for store, load in schedule.get(Transform.FORWARD, loop, ()):
            _forward(node, store, load)
        writer.body.append(node)
        return
    items = loop.items[loop.poll is not None :]
    with _each_block(loop, writer, schedule) as (first, count, carried):
        if is_interchanged:
            *scalars, nest, _ = items
            assert isinstance(nest, Nest)
            node.inputs, node.first, node.body = [count], first, _write(scalars, context)
            node.results = []
            _write_interchanged(loop, nest, writer, context)
            carried |= last_values.after_block(node.original, writer, carried, first, count)
            return
        tasks, step = schedule.get(Transform.THREADS, loop), schedule.lanes(loop)
        work = writer.integer(np.minimum, count, _MOST_TRIPS) * tasks.work
        limit = writer.integer(np.floor_divide, count + step - 1, step)
        number = count_tasks(writer, work, tasks.grain, limit)
        results = last_values.TaskResults(writer, dict(carried))
        with each_task(writer, number, count, step) as (task, start, length):
            node.inputs, node.first, node.body = [length], first + start, _write(items, context)
            results.write_share(node, task)
        carried |= results.gather(node.original, number)


def _forward(loop: Node, store: Node, load: Node) -> None:
    """Carry the stored value round the loop, and make the load only in the first iteration."""
    kind, nodes = load.result.type, list(walk([loop]))
    loop.results, loop.passed = list(loop.results), [*loop.passed, kind.cls(0)]
    carried = loop.define(kind)
    for jump in (x for x in nodes if x.target is loop.original):
        jump.passed = [*jump.passed, store.value]
    test = Node(Op.MAP, [loop.index.operand, 0], np.equal, scalar=True, data=True)
    first, block = Node(Op.IF, [test.define(BOOL)], rare=True), Node(Op.BLOCK)
    fresh = Node(Op.LOAD, load.inputs)
    first.body = [fresh, Node(Op.JUMP, [fresh.define(kind)], target=block)]
    block.body, block.results = [test, first, Node(Op.JUMP, [carried], target=block)], load.results
    region = next(x.body for x in nodes if load in x.body)
    region[region.index(load)] = block


def _copy_transposed(loop: Region, writer: Writer, context: Context) -> Context:
    """Write the copies before the loop, and have its poll watch the inputs among the originals."""
    copies, writer = {}, Writer(writer.body, writer.aliases)
    writer.origin = loop.node
    for matrix in context.schedule.get(Transform.TRANSPOSE, loop):
        kind = matrix.type
        copies[matrix] = writer.allocate(Array.dense(kind.dtype, kind.shape, kind.order[::-1]))
        rows, columns = (kind.shape[axis] for axis in kind.order)
        with writer.loop(columns) as j, writer.loop(rows, **with_lanes(tuning.COPY_LANES)) as i:
            index = [(i, j)[axis] for axis in kind.order]
            writer.store(copies[matrix], index, writer.load(matrix, index))
    note_read_ahead(loop.poll, loop.node.original, list(copies), writer.aliases)
    return context._replace(transposed=copies)


@contextlib.contextmanager
def _each_block(
    loop: Region, writer: Writer, schedule: Schedule
) -> Iterator[tuple[Index, Index, Carried]]:
    """Give the start and length of each block between two polls. Without a poll there is one.

    With them come the loop's results so far, which the caller brings up to date.
    """
    trip_count, poll, carried = loop.trip_count, loop.poll, last_values.at_start(loop.node)
    count = writer.integer(np.maximum, trip_count, 0)
    count = writer.integer(np.minimum, count, _NEVER_REACHED)
    if poll is None:
        yield 0, count, carried
        for result, operand in carried.items():
            writer.emit(Op.MAP, [operand], Fn.CAST, data=True).results = [result]
        return
    blocks = schedule.get(Transform.POLL_BLOCKS, loop)
    work = work_of_iteration(loop.node.original, writer) * blocks.multiple + 1
    size = (writer.integer(np.floor_divide, blocks.work, work) + 1) * blocks.multiple
    number = writer.integer(np.floor_divide, count + size - 1, size)
    with writer.loop(number, blocks=True) as block:
        poll.inputs, poll.index = [block * size], loop.node.index
        writer.body.append(poll)
        outer = last_values.loop_of(block)
        outer.results, outer.passed = list(carried), list(carried.values())
        carried = {result: result.operand for result in carried}
        yield block * size, writer.integer(np.minimum, size, count - block * size), carried
        if carried:
            writer.emit(Op.JUMP, list(carried.values()), target=outer)


def _write_interchanged(loop: Region, nest: Nest, writer: Writer, context: Context) -> None:
    """Write a loop over strips of the nest's rows, with the user's loop inside it."""
    schedule, node = context.schedule, loop.node
    level, strip = schedule.outermost(nest), schedule.get(Transform.INTERCHANGE, loop)
    rows = schedule.trip_count(level)

    def write_strips(start: Index, count: Index) -> None:
        with writer.loop(writer.integer(np.floor_divide, count + strip - 1, strip)) as number:
            size = writer.integer(np.minimum, count - number * strip, strip)
            writer.body.append(node)
            inner = NestWriter(Writer(node.body, writer.aliases), context, nest.private)
            inner.part = level, start + number * strip, size
            inner.write([nest.top])

    if (tasks := schedule.get(Transform.THREADS, loop)) is None:
        write_strips(0, rows)
        return
    sweeps = writer.integer(
        np.minimum, writer.integer(np.maximum, loop.trip_count, 0), _MOST_SWEEPS
    )
    work = writer.integer(np.minimum, rows, _MOST_ROWS) * sweeps * tasks.work
    number = count_tasks(writer, work, tasks.grain, writer.integer(np.floor_divide, rows, strip))
    with each_task(writer, number, rows, strip) as (_, start, count):
        write_strips(start, count)
