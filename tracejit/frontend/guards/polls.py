"""Recording where signal handlers and other threads get to run.

Each loop starts with a POLL, whose snapshot is the loop's header. The tracer moves reads of the
outside world to guards ahead of the loop, so a poll also *watches* those reads. In

    while sim.running:
        u *= 0.5

`sim.running` is read once, by the entry guard, and the traced loop has no way out. Its poll reads
the attribute again, and exits to CPython when it is no longer True.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tracejit.analysis.costs import is_bounded_by_sizes
from tracejit.frontend.model import slots, snapshots
from tracejit.frontend.model.state import Tracer, Version
from tracejit.frontend.model.symbolic import is_concrete
from tracejit.ir.nodes import Node, Watch, poll_of
from tracejit.ir.ops import Op
from tracejit.ir.python import operations as py
from tracejit.ir.python.effects import ANYTHING
from tracejit.ir.values import Operand, is_dynamic, key_of, operand_in
from tracejit.ops.table import is_composite_module
from tracejit.reasons import Reason, Unsupported

_WHY = "a signal handler or another thread stepped in"


def note_start(t: Tracer) -> None:
    """Take a snapshot that is as good as making the call afresh.

    A poll prefers this to calling the plain function, since a resumed frame can re-enter compiled
    code at its loops.
    """
    if t.snapshot is t.entry.snapshot and (start := snapshots.here(t)) is not None:
        start.serial = 0
        if all(x.since == t.entry.serial for x in start.values()):
            t.start = start


def open_iteration(t: Tracer, loop: Node) -> None:
    """Record the poll at the top of a loop's body."""
    if is_composite_module(t.frame.globals.get("__name__", "")):
        loop.atomic = True
        return
    if not t.has_plain_function:  # CPython cannot finish a gradient, so there is no exit.
        if not is_bounded_by_sizes(loop.trip_count):
            t.emit(Op.POLL, versions=_watchable(t)).snapshot = None
        return
    earlier = t.snapshot
    header = snapshots.here(t) if earlier is None else snapshots.if_rebuildable(t)
    t.snapshot = earlier or header
    if t.snapshot is None:
        if not (t.frame.trusted or is_bounded_by_sizes(loop.trip_count)):
            raise Unsupported(Reason.NO_SNAPSHOT, "this loop")
        return
    if earlier is not None and earlier.resume is None:
        earlier = t.start or earlier
    poll = t.emit(Op.POLL, why=_WHY, expected=True, versions=_watchable(t))
    poll.snapshot = header or earlier
    if t.promotion is not None and t.promotion.slots:
        poll.promotion = t.promotion.for_poll()
    if earlier is not None and header is not None and t.loop_depth > 1:
        poll.redo = earlier


def close_iteration(t: Tracer, loop: Node, reads_before: int) -> None:
    """Narrow a gradient's poll to the places that its loop reads, as it must raise on a change."""
    if not t.has_plain_function and (poll := poll_of(loop)) is not None:
        versions, places = poll.versions, t.places_read[reads_before:]
        poll.versions = {x: versions.get(x, versions[ANYTHING]) for x in places} | {
            ANYTHING: Version()
        }


def _watchable(t: Tracer) -> dict[Any, Version]:
    """The current versions, after forgetting any stored value that a poll could not compare."""
    for version in t.versions.values():
        written = version.written.items()
        version.written = {place: x for place, x in written if is_dynamic(x) or is_concrete(x)}
    return dict(t.versions)


def attach_watches(body: Sequence[Node], before: Sequence[Node] = ()) -> None:
    """Give each poll the reads that it watches. Only a finished trace has them all.

    `before` holds the guards and side effects that are sure to have run when `body` begins.
    """
    before = list(before)
    for node in body:
        if node.op is Op.GUARD or node.effect:
            before.append(node)
        elif node.op is Op.POLL and node.versions:
            node.watches = [*_reads(before, node.versions), *_stores(before, node.versions)]
            del node.versions
            if node.promotion is not None:
                _watch_slots(node)
        elif node.body:
            attach_watches(node.body, before)


def _watch_slots(poll: Node) -> None:
    """The poll itself stores to a promoted place, so only the slot can tell who else has."""
    covers, test = poll.promotion.covers, py.Apply(slots.are_undisturbed)
    others = (x for x in poll.watches if not covers(x.step.fn, *x.step.inputs))
    poll.watches = [*others, Watch(Node(Op.REQUIRE, poll.promotion.slots, test), True)]
    del poll.promotion


def _reads(before: Sequence[Node], versions: Mapping[Any, Version]) -> Iterator[Watch]:
    """Watch each read or test in a guard whose result the trace still relies on."""
    for guard in before:
        for step in guard.body:
            places = step.changed_by
            since = [versions.get(place, versions[ANYTHING]).guard for place in places]
            if places and all(x is not None and x.serial <= guard.serial for x in since):
                yield Watch(step, step.result if step.results else True)


def _stores(before: Sequence[Node], versions: Mapping[Any, Version]) -> Iterator[Watch]:
    """Watch what the call has stored, as in `self.running = True`, and so has never read."""
    written = {place: x for version in versions.values() for place, x in version.written.items()}
    # A place names its object and its key by `key_of`. The store has the operands themselves.
    operands: dict[Any, Operand] = {key_of(x): x for node in before for x in node.inputs}
    for (load, base, *keys), value in written.items():
        if base in operands:  # Otherwise it is a new cell, which nothing else has been given.
            yield Watch(
                Node(Op.PYTHON, [operands[x] for x in (base, *keys)], load), operand_in(value)
            )
