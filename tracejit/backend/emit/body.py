"""The nodes of a kernel or of a task, other than control flow."""

from __future__ import annotations

import collections
from collections.abc import Sequence

from tracejit.backend import elements
from tracejit.backend.builder import Function, Reg
from tracejit.backend.emit import accumulators, arithmetic
from tracejit.backend.emit.allocation import Allocator
from tracejit.backend.emit.loads import Loads
from tracejit.backend.emit.python_api import Gil
from tracejit.backend.emit.routines import RoutineCall
from tracejit.backend.emit.scope import Scope
from tracejit.backend.emit.stores import Stores
from tracejit.backend.native import pool
from tracejit.float_errors import OVERFLOW
from tracejit.ir.elements import flags_of, has_a_domain, is_python
from tracejit.ir.nodes import Node, walk
from tracejit.ir.ops import Op
from tracejit.ir.originals import np
from tracejit.ir.values import DType, Value, type_of
from tracejit.lowering.lower import Lowered

#: Why a task stopped. They are bits, since the pool merges them.
EXITED, NO_MEMORY, INTERRUPTED = 1, 2, pool.INTERRUPTED
#: These pass an infinity or NaN on, so testing their result covers their operands too.
_PROPAGATING = (np.add, np.subtract, np.multiply)


class Body(Scope):
    """Emits straight-line nodes, with an `emit_` method for each op that is not control flow."""

    is_task = False

    def __init__(self, fn: Function, kernel: Lowered, nodes: Sequence[Node], threads: int) -> None:
        super().__init__(fn, kernel)
        self.threads = threads
        self.loads, self.stores = Loads(self), Stores(self)
        #: Whether a loop reads and writes a global or an attribute, as in `self.count += 1`.
        self.updates_places = kernel.promoted is not None and kernel.promoted.updates
        self.gil = Gil(fn, is_kept=self.updates_places)
        self.allocator = Allocator(self, self.gil, lambda bad: self.stop_if(bad, NO_MEMORY))
        self.loop_depth = 0
        #: Whether a branch, or an earlier check, may skip the node being written.
        self.is_guarded = self._has_checked = False
        #: Set once Python-float arithmetic may have raised a flag that is not a warning.
        self.tainted = fn.variable(fn.const("i1", 0))
        self.may_taint = False
        #: The work that is left until the next call of `tj_poll`.
        self.budget = fn.variable(self.i64(0))
        #: For each accumulator, the dtype and the lanes of each of its addends.
        self._adding: dict[Value, list[tuple[DType, int]]] = collections.defaultdict(list)
        self._propagated: set[Value] = set()
        self._survey(nodes, 1)

    def _survey(self, nodes: Sequence[Node], lanes: int) -> None:
        """Note what each accumulator is given, and which floats feed more Python arithmetic."""
        for node in nodes:
            if node.op is Op.ACCUMULATE:
                self._adding[node.accumulator].append((type_of(node.value).dtype, lanes))
            elif is_python(node) and node.fn in _PROPAGATING:
                self._propagated.update(x for x in node.inputs if type(x) is Value)
            self._survey(node.body, node.lanes or lanes)

    def stop_if(self, condition: Reg, why: int | Reg, node: Node | None = None) -> None:
        """Leave the function if `condition` holds: to exit at `node`, or with an error."""
        raise NotImplementedError

    def active(self, condition: Reg) -> Reg:
        """`condition`, with the idle lanes cleared where lanes diverge."""
        mask = self.diverged_mask
        return condition & mask if mask and condition.lanes > 1 else condition

    def emit_map(self, node: Node) -> None:
        # An earlier check may skip the node too. Pinning has a cost, so for that case only
        # ops with a domain are pinned, such as a division after a test for zero.
        is_guarded = self.is_guarded or (self._has_checked and has_a_domain(node))
        result = self.values[node.result] = arithmetic.apply(self, node, is_guarded)
        may_taint = is_python(node) and node.result.type.dtype.kind in "fc" and flags_of(node)
        if self.kernel.may_warn and may_taint and node.result not in self._propagated:
            self.taint_if(self.fn.any(self.active(arithmetic.is_not_finite(result))))

    def taint_if(self, condition: Reg) -> None:
        self.may_taint = True
        self.fn.store(self.fn.load(self.tainted, "i1") | condition, self.tainted)

    def emit_load(self, node: Node) -> None:
        self.stores.flush(node.array)
        if node.prefetches:
            self.loads.prefetch(node.array, node.indices, is_store=False)
        self.values[node.result] = self.loads.load(node.array, node.indices)

    def emit_store(self, node: Node) -> None:
        if node.prefetches:
            self.stores.prefetch(node.array, node.indices, is_store=True)
        self.stores.store(node.array, node.indices, node.value, streams=node.streams)

    def emit_alloc(self, node: Node) -> None:
        self.values[node.result] = self.allocator.allocate(
            node.result, self.loop_depth > 0, node.zeroed
        )

    def emit_free(self, node: Node) -> None:
        self.allocator.free(node.array)

    def emit_warn(self, node: Node) -> None:
        elements.signal(self.fn, self.active(self.reg(node.condition)), OVERFLOW)

    def emit_check(self, node: Node) -> None:
        self._has_checked = True
        self.stop_if(self.fn.any(self.active(~self.reg(node.condition))), EXITED, node)

    def emit_begin(self, node: Node) -> None:
        own = type_of(node.value).dtype
        addends = self._adding.get(node.result, [(own, 1)])
        lanes, source = addends[-1][1], max((x for x, _ in addends), key=lambda x: x.itemsize)
        if len(addends) > accumulators.BLOCK:  # A narrow block could overflow in one iteration.
            source = own
        across = lanes > 1 and self.lanes is None
        self.values[node.result] = accumulators.begin(self, node, lanes, across, source)
        self.values[node.result].depth = self.loop_depth

    def emit_accumulate(self, node: Node) -> None:
        self.values[node.accumulator].add(node)

    def emit_finish(self, node: Node) -> None:
        self.values.update(
            zip(node.results, self.values.pop(node.accumulator).finish(), strict=True)
        )

    def open_sums(self, loop: Node) -> tuple[list[accumulators.Sum], int]:
        """The sums that a loop adds to, and the trip count after which their blocks must end."""
        counts = collections.Counter(
            node.accumulator for node in loop.body if node.op is Op.ACCUMULATE
        )
        for inner in loop.body:  # A vectorised loop ends the blocks of outer sums itself.
            for node in walk(inner.body) if not inner.lanes else ():
                if node.op is Op.ACCUMULATE and not self._ends_blocks_within(inner, node):
                    counts[node.accumulator] += accumulators.BLOCK
        sums = {
            x: self.values[x] for x in counts if isinstance(self.values.get(x), accumulators.Sum)
        }
        most = max((counts[value] for value in sums), default=1)
        return list(sums.values()), max(accumulators.BLOCK >> (most - 1).bit_length(), 1)

    def _ends_blocks_within(self, loop: Node, adding: Node) -> bool:
        return any(x.lanes and adding in walk(x.body) for x in walk(loop.body))

    def spend(self, work: Reg) -> None:
        self.fn.store(self.fn.load(self.budget, "i64") - work, self.budget)

    def emit_routine(self, node: Node) -> None:
        call = RoutineCall(self, node, lambda bad: self.stop_if(bad, NO_MEMORY))
        if node.needs_gil:
            self.gil.acquire()
        elif not self.is_task:
            self.gil.release(self.fn.icmp("sgt", call.work, 256))
        self.spend(call.work)
        call.emit()
