"""Deciding which loops poll, and where a poll or a safepoint exits to.

A poll lets Python see memory and locals, so they must be as CPython could have left them. That
is so at the header of a loop whose iterations run one by one. It is not so inside an iteration
of a loop that runs several at once, on lanes or threads. `make_way_for_parallel_loops` deals
with the polls in there.

    for i in range(n):                  for i in range(n):
        poll                                poll
        for k in range(3):      ->          for k in range(3):
            poll                                y[i] += a[i, k]
            y[i] += a[i, k]

The tracer gives every loop a poll. Dropping one only delays a signal handler, as a NumPy call does.
"""

from __future__ import annotations

import itertools
from collections.abc import Container, Sequence

from tracejit import tuning
from tracejit.analysis.alias import Aliases
from tracejit.analysis.costs import is_array_work
from tracejit.analysis.dependence import is_independent
from tracejit.ir.nodes import Node, Snapshot, defined_in, escaping, passed, poll_of, root_of, walk
from tracejit.ir.ops import Op
from tracejit.ir.originals import np
from tracejit.ir.poly import interval
from tracejit.ir.python.expressions import estimate
from tracejit.ir.substitution import replaced
from tracejit.ir.values import BOOL, Value, is_array
from tracejit.passes import iteration_work
from tracejit.passes.writer import Writer


def place_polls(
    body: Sequence[Node], is_inside_poll: bool = False, is_promoted: bool = False
) -> None:
    """Leave a poll in each loop that may run for long, and in no other.

    A loop that the tracer could not give one, as in a gradient, gets one without a snapshot.
    That will not do inside a promoted loop, whose stores it could not make.
    """
    for node in body:
        if node.op is not Op.LOOP:
            place_polls(node.body, is_inside_poll, is_promoted)
        elif not node.atomic:
            publishes = any(x.published for x in node.body[:1])
            place_polls(node.body, True, is_promoted or publishes)
            poll, is_long = poll_of(node), _may_be_long(node, is_inside_poll)
            if poll is not None and not is_long:
                del node.body[0]
            elif poll is None and is_long and not is_promoted:
                node.body.insert(0, poll := Node(Op.POLL))
                poll.where = node.where


def _may_be_long(loop: Node, is_inside_poll: bool) -> bool:
    inside = [node for node in walk(loop.body) if node is not poll_of(loop)]
    has_slow_steps = any(x.op is Op.POLL or x.op.runs_python or x.op.changes_object for x in inside)
    if loop.trip_count is None or has_slow_steps:
        return True
    most = interval(loop.trip_count)[1]
    if any(x.op is Op.LOOP or is_array_work(x) for x in inside):
        return most > tuning.FEW_TRIPS
    return most > tuning.FEW_SCALAR_TRIPS and not (
        is_inside_poll and iteration_work.walks_memory(loop)
    )


def poll_for_changes(loop: Node) -> Node | None:
    """The poll that must notice another thread's write to an input that is read before the loop.

    A loop over the elements of an array has none: like one NumPy call, it ends soon enough.
    """
    poll = poll_of(loop)
    return (
        poll
        if poll is not None and poll.can_exit and not iteration_work.walks_memory(loop)
        else None
    )


def note_read_ahead(poll: Node | None, loop: Node, arrays: list[Value], aliases: Aliases) -> None:
    """Have a loop's poll notice writes to these arrays, which are read before the loop."""
    if poll is None or not poll.can_exit or not arrays:
        return
    poll.is_fingerprinted = poll_for_changes(loop) is not None
    # Watch the origins: the arrays need not pass `can_be_watched`, and may be freed early.
    if not poll.is_fingerprinted:
        arrays = [origin for array in arrays for origin in aliases.origins(array)]
    poll.read_ahead = [*poll.read_ahead, *filter(aliases.may_be_input, arrays)]


def can_be_watched(array: Value, aliases: Aliases) -> bool:
    """Whether nobody else can write to an array, or else a poll can hash it at little cost."""
    if not aliases.may_be_input(array):
        return True
    steps = zip(array.type.shape, array.type.strides, strict=True)
    span = sum(estimate(size) * max(estimate(step), estimate(-step)) for size, step in steps)
    is_compact = span <= tuning.MAX_WATCHED_SPREAD * estimate(array.type.size)
    return is_compact and aliases.origins(array) == [root_of(array)]


def keep_safepoints_for_allocation(body: list[Node]) -> None:
    """Drop a kernel's safepoints, except where an allocation may fail under a `try` or `with`."""
    kept, current = [], None
    for position, node in enumerate(body):
        keep_safepoints_for_allocation(node.body)
        if node.op is Op.SAFEPOINT:
            later = itertools.takewhile(lambda x: x.op is not Op.SAFEPOINT, body[position + 1 :])
            is_news = node.snapshot.is_protected and node.snapshot is not current
            if not (is_news and any(map(_may_allocate, later))):
                continue
        if node.op.takes_interrupts or node.body:
            current = None if node.body else node.snapshot
        kept.append(node)
    body[:] = kept


def _may_allocate(node: Node) -> bool:
    return node.op in (Op.ALLOC, Op.DRAW) or is_array_work(node)


def make_way_for_parallel_loops(
    body: list[Node], has_long_iterations: bool, aliases: Aliases | None = None
) -> None:
    """Drop or redirect the inner polls of each loop whose iterations are independent.

    Inner polls stop such a loop from running in parallel, except in three cases:

    1. Python can see nothing that the loop does. The polls exit to before it, and it is redone.
    2. A check shows that an iteration is short. The polls go, and the loop's own poll serves.
       `has_long_iterations` says that this check has failed already.
    3. An iteration stores only after the polls. They exit to the loop's header, which is exact for
       lanes, since those store together, but not for threads.
    """
    aliases = aliases or Aliases(body, inputs_overlap=False)
    for node in list(body):
        own = poll_of(node) if node.op is Op.LOOP and node.trip_count is not None else None
        inner = [x for x in walk(node.body[1:]) if x.op is Op.POLL and x.snapshot] if own else []
        if own and own.snapshot and inner and _could_be_parallel(node, aliases):
            if _can_be_redone(node, own, inner):
                for poll in inner:
                    poll.snapshot = poll.redo or poll.snapshot
                    poll.patient = True
            elif not has_long_iterations and iteration_work.has_known_work(node):
                _drop_nodes(node.body, set(inner))
                position = body.index(node)
                body[position:position] = _check_that_iterations_are_short(node, own, aliases)
            elif _stores_last(node, inner[-1], aliases):
                for poll in inner:
                    poll.snapshot, poll.patient = own.snapshot, True
        make_way_for_parallel_loops(node.body, has_long_iterations, aliases)
        node.redo = None  # Only the loops around a poll use its `redo`, and they are done.


def _could_be_parallel(loop: Node, aliases: Aliases) -> bool:
    if any(x.op is Op.LOOP and x.trip_count is None and not escaping(x) for x in walk(loop.body)):
        return False  # Only a poll ends that loop, and its progress must not be lost.
    return is_independent(loop, aliases, ignore_polls=True)


def _can_be_redone(loop: Node, own: Node, inner: Sequence[Node]) -> bool:
    """Whether each inner poll can exit to before the loop, with no `finally` to see its work."""
    return not any(x.snapshot.handlers for x in (own, *inner)) and all(
        (x.redo or x.snapshot).serial <= loop.serial for x in inner
    )


def _check_that_iterations_are_short(loop: Node, own: Node, aliases: Aliases) -> list[Node]:
    """If the check fails, the loop is entered anew, as a trace that keeps its inner polls."""
    writer = Writer([], aliases)
    writer.origin = loop
    is_short = writer.map(
        np.less, BOOL, iteration_work.work_of_iteration(loop, writer), tuning.LONG_ITERATION
    )
    why = "each iteration is too long to run several between polls"
    check = writer.emit(Op.CHECK, [is_short], why=why, deferred=False, long_iterations=True)
    at_start = {loop.index: 0, **dict(passed(loop))}
    first = [replaced(x, at_start) for x in own.snapshot.operands]
    check.snapshot = Snapshot(first, own.snapshot.resume, own.snapshot.handlers)
    check.snapshot.serial = min(own.snapshot.serial, loop.serial)
    return writer.body


def _stores_last(loop: Node, last_poll: Node, aliases: Aliases) -> bool:
    """Whether a loop works on scalars, and writes to older arrays only after its inner loops."""
    nodes, made = list(walk(loop.body)), defined_in([loop])
    if any(not x.op.is_view and (is_array_work(x) or any(map(is_array, x.results))) for x in nodes):
        return False
    around = next(x for x in nodes if x.op is Op.LOOP and last_poll in walk(x.body))
    early = (*nodes[: nodes.index(around)], *walk(around.body))
    return all(made.issuperset(aliases.origins(x.array)) for x in early if x.op.writes)


def _drop_nodes(body: list[Node], gone: Container[Node]) -> None:
    """Remove these nodes from `body`, and from every region in it."""
    body[:] = [node for node in body if node not in gone]
    for node in walk(body):
        if node.body:
            node.body[:] = [inner for inner in node.body if inner not in gone]
