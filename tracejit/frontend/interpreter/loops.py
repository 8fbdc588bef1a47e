"""Finding what a loop carries from one iteration to the next, as a fixed point.

    total = 0
    for x in a:
        total += x

The first attempt traces the body as if no variable changed, with `total` exactly 0. At the back
edge `total` is a float64. So the attempt is undone, the header takes the join of the two (see
`objects/lattice.py`), and the body is traced again. An attempt that changes nothing at the header
is valid for every iteration, and is kept.

Starting from the most precise state keeps constants and sizes known wherever the body preserves
them. The places that the body writes are found in the same way, so that reads of all other
places can be guarded once, before the loop.
"""

from __future__ import annotations

import contextlib
import types
from collections.abc import Callable, Iterator
from typing import Any

from tracejit.frontend.bytecode.cfg import Block
from tracejit.frontend.guards import polls
from tracejit.frontend.model import snapshots
from tracejit.frontend.model.iterators import Cursor
from tracejit.frontend.model.state import Restart, State, Tracer, Version
from tracejit.frontend.model.symbolic import Ref, class_of, reachable
from tracejit.frontend.objects import containers, merging
from tracejit.frontend.objects.abstract_values import (
    AbstractValue,
    AnyArray,
    AnyNumber,
    Exact,
    TaggedUnion,
    instantiate,
)
from tracejit.frontend.objects.lattice import Joiner
from tracejit.frontend.objects.merging import Edge, Slot
from tracejit.ir.arraylikes.kinds import kind_of
from tracejit.ir.nodes import Node
from tracejit.ir.ops import Op
from tracejit.ir.poly import Index, Poly, interval
from tracejit.ir.python.effects import ANYTHING
from tracejit.ir.python.expressions import estimate, example_of
from tracejit.ir.values import INT, INT_MAX, Value, is_array, next_serial
from tracejit.ops import facts
from tracejit.reasons import Reason, Unsupported

_MAX_ATTEMPTS = 12
#: A loop that builds a list is unrolled up to this trip count. Past it, the list is real.
_MAX_UNROLLED = 16
_NOT_REUSED = (Iterator, types.GeneratorType, types.CellType)


def _may_end_early(header: Block) -> bool:
    """Whether a loop has a `break` or a `return`."""
    onward = (x for block in header.loop - {header} for x in block.successors)
    return any(x not in header.loop and not x.raises for x in onward)


class LoopTracer:
    """Traces one loop as a LOOP node, retrying until the header covers every back edge.

    A counted loop has a symbolic `iterator` and a trip `count`. For other loops both are None.
    """

    def __init__(
        self, t: Tracer, header: Block, iterator: Ref | None, count: Index | None, stride: Index = 1
    ) -> None:
        self.t, self.header, self.iterator, self.count = t, header, iterator, count
        #: How many items each iteration draws from the iterator.
        self.stride = stride
        self.site, self.entry, self.since = t.site, t.save(), next_serial()
        live = t.frame.flow.live(header.start)
        unbound = sorted((live & header.assigned) - self.entry.locals.keys())
        self.carried: dict[Slot, AbstractValue] = {
            slot: Exact(merging.get(self.entry, slot))
            for slot in [*merging.variables([self.entry], live), *unbound, *t.pending.parts]
        }
        #: Whether the body invalidates the snapshot from before the loop.
        #: Assumed under a `try` or `with`, so that each iteration takes its own snapshot.
        is_protected = snapshots.handlers(t) and t.has_plain_function
        self.visible = bool(is_protected and snapshots.if_rebuildable(t))
        # Polls show pending stores to other code, so an exit should not take many of them back.
        self.visible |= t.promotion is not None and t.promotion.carries_state
        #: The places that the body writes.
        self.changes: set[Any] = set()
        #: The parameters of the latest attempt's header.
        self._results: dict[Slot, list[Value]] = {}

    def trace(self, body: Callable[[Index], list[Edge]]) -> None:
        """`body` traces one iteration, given the loop's index, and returns its back edges."""
        t, roll_back = self.t, self.t.checkpoint()
        self._start_from_last_result()
        for _ in range(_MAX_ATTEMPTS):
            node = self._emit_header()
            joiner, start, position = Joiner(t, node.serial, widen=True), t.save(), None
            index: Index = 0
            if self.iterator is not None:
                cursor, index = t.heap[self.iterator], Poly.of(node.index)
                position = cursor.position + index * self.stride
                t.heap[self.iterator] = Cursor(cursor.sequence, position)
            t.loop_depth += 1
            t.trip_counts.append(None if _may_end_early(self.header) else self.count)
            try:
                promoted = t.promotion and t.promotion.iteration(self.site, node)
                with t.inside(node), promoted or contextlib.nullcontext():
                    polls.open_iteration(t, node)
                    reads_before = len(t.places_read)
                    back_edges = body(index)
                    polls.close_iteration(t, node, reads_before)
            finally:
                t.loop_depth -= 1
                t.trip_counts.pop()
            before = dict(self.carried), self.visible, set(self.changes)
            for edge in back_edges:
                self._join_back_edge(joiner, start, edge.state, position)
            if t.promotion is not None and t.promotion.is_outdated:
                # All this will be traced again, so one iteration can stand for the whole loop.
                t.promotion.end_early()
                t.restore(back_edges[0].state if back_edges else start)
                t.frame.index = self.header.start
                return
            if before == (self.carried, self.visible, self.changes):
                for edge in back_edges:
                    merging.pass_arguments(joiner, edge, node, self.carried)
                t.loop_guesses[self.site] = self.carried, self.visible, self.changes
                if t.gradient_depth:
                    t.loop_sites[node] = self.site
                if t.promotion is not None and t.promotion.stored:
                    t.promotion.mark_last_values(self.site, node, self._results, back_edges)
                t.restore(start)
                t.frame.index = self.header.start
                return
            roll_back()
        raise Unsupported(Reason.UNSTABLE_LOOP)

    def _start_from_last_result(self) -> None:
        """Reuse this loop's last fixed point, or nested loops would take exponential time."""
        if self.site not in self.t.loop_guesses:
            return
        carried, self.visible, changes = self.t.loop_guesses[self.site]
        self.changes = set(changes)
        joiner = Joiner(self.t, next_serial(), widen=True)
        for slot in carried.keys() & self.carried.keys():
            guess, value = carried[slot], merging.get(self.entry, slot)
            if (
                type(guess) is AnyNumber
                and type(joined := joiner.join(guess, Exact(value))) is AnyNumber
            ):
                self.carried[slot] = joined
            elif type(guess) is AnyArray and is_array(value):
                self.carried[slot] = joiner.generalise(value)

    def _emit_header(self) -> Node:
        t, count = self.t, self.count
        joiner = Joiner(t, next_serial(), widen=True)
        node = t.emit(Op.LOOP, [count, *merging.arguments(joiner, self.entry, self.carried)])
        if count is not None:
            index = node.index = Value(INT, node)
            index.low, index.high = 0, max(min(interval(count)[1], INT_MAX) - 1, 0)
            index.above, index.example = (count - 1,), estimate(count) // 2
        t.frame.locals = {}
        for slot, abstract in self.carried.items():
            first = len(node.results)
            merging.put(t, slot, instantiate(abstract, node.define))
            self._results[slot] = node.results[first:]
        t.written.append(None)
        if self.visible:
            t.snapshot = None
        placed = {key: a if a.guard else Version() for key, a in t.versions.items()}
        t.versions = {} if ANYTHING in self.changes else placed
        t.versions.update({key: Version() for key in self.changes})
        return node

    def _join_back_edge(
        self, joiner: Joiner, start: State, end: State, position: Index | None
    ) -> None:
        """Widen the header to cover `end`, the state after an iteration that began in `start`."""
        if position is not None:
            self._check_iterator(start, end, position)
        self._reuse_objects(start, end, joiner.since)
        self.visible |= end.snapshot is not start.snapshot and start.snapshot is not None
        for key in end.versions:
            version = start.version(key)
            if version.guard is not None and end.versions[key] is not version:
                self.changes.add(key)
        for ref, contents in self.entry.heap.items():
            if ref not in self.carried and end.heap[ref] is not start.heap[ref]:
                self.carried[ref] = Exact(contents)
        for slot, value in end.pending.parts.items():
            if slot not in self.carried:
                self.carried[slot] = joiner.abstract_of(value)
        for slot, abstract in self.carried.items():
            if not merging.has(end, slot):
                continue
            value = merging.get(end, slot)
            for part in reachable([value], {}):
                if type(part) is Ref and part.serial > joiner.since:
                    raise self._unroll_or_realise(part)
            joined = self.carried[slot] = joiner.join(abstract, joiner.abstract_of(value))
            if type(slot) is Ref and type(joined) is TaggedUnion and slot.cls is not types.CellType:
                raise self._unroll_or_realise(slot)

    def _reuse_objects(self, start: State, end: State, since: int) -> None:
        """Treat `state = {...}` as a change to the old object, if nothing else holds either."""
        t, live = self.t, self.t.frame.flow.live(self.header.start)
        used = [merging.get(end, slot) for slot in merging.variables([end], live)]
        roots = [*t.roots(t.frames[:-1]), *used]
        for name in live & start.locals.keys() & end.locals.keys():
            old, new = start.locals[name], end.locals[name]
            if type(old) is not Ref or type(new) is not Ref or new.serial < since:
                continue
            holders = [x for x in reachable(roots, end.heap) if x is old or x is new]
            if holders == [new] and old.cls is new.cls and old.cls not in _NOT_REUSED:
                end.locals[name], end.heap[old] = old, end.heap[new]
                roots = [old if root is new else root for root in roots]

    def _check_iterator(self, start: State, end: State, position: Index) -> None:
        """Make the iterator real if the body draws from it or changes its list."""
        iterator = self.iterator
        assert iterator is not None
        for part in reachable([start.heap[iterator].sequence], {}):
            if class_of(part) is list:
                if type(part) is Ref:
                    changed = end.heap[part] is not start.heap[part]
                else:
                    place = containers.list_place(self.t, part)
                    changed = end.version(place) is not start.version(place)
                if changed:
                    raise self.t.realise(iterator)
        if getattr(end.heap[iterator], "position", None) != position + self.stride:
            raise self.t.realise(iterator)
        end.heap[iterator] = start.heap[iterator]

    def _unroll_or_realise(self, ref: Ref) -> Restart:
        """Restart, because each iteration replaces `ref` or changes its length or fields.

        A short loop of known trip count is then unrolled. Otherwise the object becomes real. For an
        array-like, the first iteration is peeled, so that the loop may start with a new one too.
        """
        t, count = self.t, self.count
        if kind_of(ref.cls) is not None and self.site not in t.profile.peeled:
            t.profile.peeled.add(self.site)
            return Restart(self.since)
        small = count is not None and (example_of(count) or _MAX_UNROLLED + 1) <= _MAX_UNROLLED
        fixed = isinstance(count, int) or (
            t.frame.trusted and count is not None and facts.guard_of(count) is not None
        )
        if not (small and fixed) or self.site in t.profile.unrolled:
            return t.realise(ref)
        t.profile.unrolled.add(self.site)
        return Restart(self.since)
