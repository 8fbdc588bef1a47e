"""Polls in machine code. A loop counts its work down, and calls `tj_poll` when that runs out."""

from __future__ import annotations

from collections.abc import Sequence

from tracejit.backend.builder import Function, Reg
from tracejit.backend.emit.body import EXITED, INTERRUPTED, Body
from tracejit.ir.nodes import Node, walk
from tracejit.ir.ops import Op
from tracejit.ir.poly import Index
from tracejit.ir.values import index_in
from tracejit.lowering.lower import Lowered

#: About how many iterations pass between two calls of `tj_poll`.
POLL_INTERVAL = 1 << 15
#: What a loop is taken to cost when each lane has its own trip count.
_UNKNOWN_TRIP_COUNT = 64
#: After this many intervals in one step of a vectorised loop, some lane is taken to be endless.
_MOST_INTERVALS = 1 << 15


class Polling(Body):
    """Emits polls, and the counting of work that spaces them."""

    def __init__(self, fn: Function, kernel: Lowered, nodes: Sequence[Node], threads: int) -> None:
        super().__init__(fn, kernel, nodes, threads)
        #: Set when a patient poll has used up the budget, so that the next ordinary poll is due.
        self._waited = fn.variable(self.i64(0))
        self._has_patient = any(node.patient for node in walk(nodes))
        #: How many intervals have passed in this step of a vectorised loop.
        self._intervals = fn.variable(self.i64(0))
        #: A check in that loop, at which the step exits if it seems endless.
        self._check: Node | None = None

    def lookout_for(self, node: Node, *, for_tasks: bool) -> Reg:
        """The argument for `tj_poll`, made ready for this poll."""
        raise NotImplementedError

    def stop_at(self, poll: Node, condition: Reg) -> None:
        self.stop_if(condition, INTERRUPTED, poll if poll.can_exit else None)

    def call_poll(self, node: Node) -> None:
        must_stop = self.fn.call("tj_poll", "i32", self.lookout_for(node, for_tasks=False))
        self.stop_at(node, self.fn.icmp("ne", must_stop, 0))

    def spend_on_iterations(self, count: Index) -> None:
        if self.varies(count):
            self.spend(self.i64(_UNKNOWN_TRIP_COUNT))
        else:
            self.spend(self.fn.intrinsic("smax", self.index(count), 0))

    def begin_step(self, loop: Node) -> None:
        """Start to time a step of a vectorised loop, so that an endless one can exit.

        Plain Python might raise in one iteration and never reach a later, endless one. Here they
        run together, so the endless lane could keep the other from reaching its check.
        """
        is_users = not loop.nest
        self._check = next((x for x in walk(loop.body) if is_users and x.op is Op.CHECK), None)
        self.fn.store(self.i64(0), self._intervals)

    def emit_safepoint(self, node: Node) -> None:
        """A safepoint has no code of its own. Allocations exit to it."""

    def emit_poll(self, node: Node) -> None:
        if node.position is not None:  # The first iteration of the block that follows.
            self.values[node.index] = self.index(index_in(node.position))
        if node.results:
            self._poll_with_notice(node)
        else:
            self.poll_when_due(node, self.i64(1))

    def _poll_with_notice(self, node: Node) -> None:
        """Look only one iteration after a look is due. The result says so to that iteration."""
        fn = self.fn
        is_announced = fn.variable(fn.const("i1", 0))
        self.spend(self.i64(1))
        was_announced = fn.load(is_announced, "i1")
        is_due = was_announced | fn.icmp("slt", fn.load(self.budget, "i64"), 0)
        with fn.when(is_due, rare=True), self.nested():
            fn.store(self.i64(POLL_INTERVAL), self.budget)
            with fn.when(was_announced), self.nested():
                self.call_poll(node)
            answer = fn.call("tj_look_is_due", "i32", self.lookout_for(node, for_tasks=False))
            fn.store(fn.icmp("ne", answer, 0), is_announced)
        self.values[node.result] = fn.load(is_announced, "i1")

    def poll_when_due(self, node: Node, work: Reg) -> None:
        fn, is_patient = self.fn, node.patient
        self.spend(work)
        is_due = fn.icmp("slt", fn.load(self.budget, "i64"), 0)
        if self._has_patient and not is_patient:
            is_due = is_due | fn.icmp("ne", fn.load(self._waited, "i64"), 0)
        with fn.when(is_due, rare=True), self.nested():
            fn.store(self.i64(POLL_INTERVAL), self.budget)
            fn.store(self.i64(is_patient), self._waited)
            self.call_poll(node)
            if self.lanes is not None and self._check is not None and is_patient:
                fn.store(intervals := fn.load(self._intervals, "i64") + 1, self._intervals)
                self.stop_if(fn.icmp("sgt", intervals, _MOST_INTERVALS), EXITED, self._check)
