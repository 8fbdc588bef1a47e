"""Walking a whole frame: `block_walker.py` follows its branches, and this adds its loops.

A loop over a short sequence is *unrolled*: its body is traced once for each item. One over any
other sequence is *counted*, and the rest have no trip count. For these two, `loops.py` traces the
body until it knows what is carried between iterations.
"""

from __future__ import annotations

import types
from collections.abc import Callable
from typing import Any

from tracejit import tuning
from tracejit.frontend.bytecode.cfg import Block
from tracejit.frontend.bytecode.instructions import Instruction, Opcode
from tracejit.frontend.effects import graph_breaks
from tracejit.frontend.interpreter import promoted_loops, short_loops, worth
from tracejit.frontend.interpreter.block_walker import BlockWalker
from tracejit.frontend.interpreter.loops import LoopTracer
from tracejit.frontend.model.iterators import Cursor
from tracejit.frontend.model.state import Restart, Tracer, Unreachable
from tracejit.frontend.model.symbolic import Marker, Ref, Sym
from tracejit.frontend.objects import containers, merging, sequences, visits
from tracejit.frontend.objects.merging import Edge
from tracejit.ir.poly import Index, product
from tracejit.ir.values import Value, next_serial
from tracejit.ops import facts
from tracejit.reasons import Reason, Unsupported


class Walker(BlockWalker):
    """Interprets the top frame, or one of its loops."""

    def __init__(self, t: Tracer) -> None:
        super().__init__(t)
        #: The position in each counted loop that is being traced.
        self._counters: dict[Block, Index] = {}
        #: For a loop over a product, the position in each of its factors.
        self._positions: dict[Block, tuple[Index, ...]] = {}

    def run(self) -> Sym:
        self.t.profile.spent += tuning.TRACED_FRAME
        self._visit(self.flow.blocks[0])
        self._check_guards()
        if not merging.arrive(self.t, self.edges.pop(None, []), frozenset()):
            raise Unreachable
        return self.frame.stack.pop()

    def run_loop(self, header: Block, end: Callable[[int], None]) -> None:
        """Trace one loop of the frame, then call `end` at each instruction that it leads to."""
        self._sole_loop = header
        self._until_exit(self._loop, header)
        self._check_guards()
        for target in [block for block in self.edges if block is not None]:
            if self._arrive(target):
                self._locate(target.start)
                end(target.start)

    def _check_guards(self) -> None:
        """Once all lessons are learnt, start again if some guards may be narrower than need be."""
        if self.t.has_stale_guards and len(self.t.frames) == 1:
            raise Restart

    def _next(self, block: Block, at: Instruction) -> Block | None:
        """FOR_ITER. A counted LOOP ends by itself, so only other loops test for the end here."""
        t, stack = self.t, self.frame.stack
        iterator = stack[-1]
        if type(iterator) is not Ref:
            return self._next_of_real(iterator, at)
        cursor = t.heap[iterator]
        if type(cursor) is not Cursor:  # An inner loop has used it up.
            raise t.realise(iterator)
        position: Any = self._counters.get(block, cursor.position)
        if block not in self._counters:
            if position >= facts.constant(t, sequences.raw_length(t, cursor.sequence), "a length"):
                stack.pop()
                if t.is_held(iterator):  # It stays exhausted, even if its list grows.
                    t.heap[iterator] = Marker.TAKEN
                return self._jump(at.arg)
            if position > 4 * sequences.MAX_UNROLLED:
                raise t.realise(iterator)
        t.heap[iterator] = Cursor(cursor.sequence, position + 1)
        if block in self._positions:
            item = sequences.item_at(t, cursor.sequence, self._positions[block])
        else:
            item = sequences.item(t, cursor.sequence, position)
        self.frame.stack.append(item)
        return self._jump(self.frame.index + 1)

    def _next_of_real(self, iterator: Sym, at: Instruction) -> Block | None:
        t = self.t
        raw, exhausted = graph_breaks.next_item(t, iterator)
        with merging.arm(t, exhausted, True):
            self.frame.stack.pop()
            self._visit(self._jump(at.arg))
        item = graph_breaks.typed_item(t, raw, containers.item_example(t, iterator))
        self.frame.stack.append(item)
        return self._jump(self.frame.index + 1)

    def _loop(self, header: Block) -> Block | None:
        """Trace a loop: unrolled, counted, or with no trip count."""
        t = self.t
        at = self._locate(header.start)
        if at.resumable and t.site in t.profile.handovers:
            self._hand_over(t.profile.handovers[t.site])
            return None
        if t.site in t.profile.peeled and not self._peel(header):
            return None
        iterator = self.frame.stack[-1] if at.opcode is Opcode.FOR_ITER else None
        if type(iterator) is not Ref:
            if iterator is not None and type(iterator) is not Value:
                raise Unsupported(Reason.CONSTRUCT, "a loop over one of several iterators")
            return self._promoting(lambda: self._uncounted(header))
        cursor = t.heap[iterator]
        if iterator.cls is types.GeneratorType or type(cursor) is not Cursor:
            raise t.realise(iterator)
        if isinstance(cursor.position, int) and (
            t.site in t.profile.unrolled or sequences.must_unroll(t, cursor.sequence)
        ):
            unrolling = worth.Unrolling(t, iterator)
            while merging.arrive(t, self._body(header), self.flow.live(header.start)):
                unrolling.check()  # Each call of `_body` has traced one more iteration.
            return None
        return self._promoting(lambda: self._counted(header, iterator, at.arg))

    def _peel(self, header: Block) -> bool:
        """Trace the first iteration apart, unless there may be none. False if no second follows."""
        t = self.t
        if self.frame.instruction.opcode is Opcode.FOR_ITER and type(self.frame.stack[-1]) is Ref:
            cursor = t.heap[self.frame.stack[-1]]
            if type(cursor) is not Cursor or sequences.must_unroll(t, cursor.sequence):
                return True
            if not facts.assumed(t, sequences.raw_length(t, cursor.sequence) - cursor.position - 1):
                return True
        if not merging.arrive(t, self._iteration(header), self.flow.live(header.start)):
            return False
        self._locate(header.start)
        return True

    def _promoting(self, trace: Callable[[], Block | None]) -> Block | None:
        """Trace a loop. If it puts its stores off, make them on each way out."""
        t, since = self.t, next_serial()

        def attempt() -> Block | None:
            self._drop_jumps(since)
            return trace()

        following, promotion = promoted_loops.trace(t, attempt)
        if promotion is None:
            return following
        if following is not None:
            self.edges[following].append(merging.leave(t))
        ways = {key: [x for x in each if x.jump.serial > since] for key, each in self.edges.items()}
        self._drop_jumps(since)
        # The jumps from inside the loop come first, so that it ends up in a block with no Python.
        taken = [(edges[0].jump.serial, target) for target, edges in ways.items() if edges]
        for _, target in sorted(taken, key=lambda way: way[0]):
            assert target is not None, "only a generator returns from inside a loop"
            merging.arrive(t, ways[target], self.flow.live(target.start))
            self.frame.index = target.start
            promoted_loops.finish(t, promotion)
            if target is following:
                return following
            self.edges[target].append(merging.leave(t))
        return None

    def _uncounted(self, header: Block) -> None:
        self._repeat(LoopTracer(self.t, header, None, None), lambda _: self._iteration(header))

    def _counted(self, header: Block, iterator: Ref, after: int) -> Block | None:
        t, cursor = self.t, self.t.heap[iterator]
        count = sequences.raw_length(t, cursor.sequence) - cursor.position
        factors = sequences.factors(cursor.sequence) if cursor.position == 0 else ()
        site, since, may_unroll = t.site, next_serial(), cursor.position == 0
        if facts.proved(t, -count):
            may_unroll = False  # The body never runs.
        elif len(factors) > 1:
            self._nested(header, iterator, [sequences.length(t, x) for x in factors], ())
        else:
            self._repeat(LoopTracer(t, header, iterator, count), lambda _: self._iteration(header))
        if may_unroll:
            short_loops.unroll_if_it_gains(t, site, since, count)
        t.heap[iterator] = visits.exhausted(t, cursor)
        self.frame.stack.pop()
        return self._jump(after)

    def _body(self, header: Block) -> list[Edge]:
        """Trace one iteration, and return its back edges."""
        self._open_loops.append(header)
        try:
            self._visit(header, entering=True)
        finally:
            self._open_loops.pop()
        return self.edges.pop(header, [])

    def _iteration(self, header: Block) -> list[Edge]:
        t = self.t
        if self.frame.instruction.opcode is Opcode.FOR_ITER and type(self.frame.stack[-1]) is Ref:
            self._counters[header] = t.heap[self.frame.stack[-1]].position
        try:
            return self._body(header)
        finally:
            self._counters.pop(header, None)
            self._positions.pop(header, None)

    def _nested(
        self, header: Block, iterator: Ref, sizes: list[Index], positions: tuple[Index, ...]
    ) -> None:
        """Trace a loop over a product as one loop for each factor."""
        t, stride = self.t, product(sizes[1:])

        def body(index: Index) -> list[Edge]:
            if len(sizes) == 1:
                self._positions[header] = (*positions, index)
                return self._iteration(header)
            cursor = t.heap[iterator]
            self._locate(header.start)
            self._nested(header, iterator, sizes[1:], (*positions, index))
            t.heap[iterator] = Cursor(cursor.sequence, cursor.position + stride)
            return [merging.leave(t)]

        self._repeat(LoopTracer(t, header, iterator, sizes[0], stride), body)

    def _repeat(self, loop: LoopTracer, body: Callable[[Index], list[Edge]]) -> None:
        def attempt(index: Index) -> list[Edge]:
            self._drop_jumps(since)
            return body(index)

        since = next_serial()
        loop.trace(attempt)
        self._safepoint = None, None
