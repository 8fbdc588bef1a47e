"""Building a kernel's loop tree.

A node that may exit, branch or call out is a *barrier*, which keeps its place. Between two
barriers, each array that needs memory becomes a statement, and the statements are fused.
"""

from __future__ import annotations

import collections
import copy
from collections.abc import Sequence

from tracejit import tuning
from tracejit.analysis.dependence import ArrayAccess, through_views
from tracejit.ir.elements import identity
from tracejit.ir.kernels import fills_array
from tracejit.ir.nodes import Node, located_by, root_of
from tracejit.ir.ops import Op
from tracejit.ir.poly import product
from tracejit.ir.python.expressions import estimate
from tracejit.ir.values import Array, Operand, Value, is_array, sizes_in, value_in
from tracejit.lowering import statements
from tracejit.lowering.contraction import contract
from tracejit.lowering.fusion import Fused, Fusion, ScalarStep
from tracejit.lowering.loop_tree import Item, Level, Nest, Region, Step, accesses_in
from tracejit.lowering.materialise import Plan, is_expression
from tracejit.lowering.statements import Statement


def build_tree(kernel: Node, plan: Plan, held: dict[Value, list[Value]]) -> list[Item]:
    """The kernel's loop tree. `held` gives the views that each result of a region may be."""

    def copied(node: Node) -> Node:
        """A copy without its body. A jump still names the original of its target."""
        lowered, exports = copy.copy(node), plan.exports(node)
        views = dict.fromkeys(view for x in exports for view in held.get(x, ()))
        kept = [x for x in views if x in kernel.keeps or x in node.recalls()]
        lowered.attrs = node.attrs | {"original": node, "exports": exports, "views": kept}
        lowered.body = []
        return lowered

    def build(body: Sequence[Node], depth: int) -> list[Item]:
        builder = _BodyBuilder(plan, depth)
        for node in body:
            if not builder.take(node):
                builder.flush(plan.position[node])
                lowered, inner = copied(node), build(node.body, depth + (node.op is Op.LOOP))
                builder.add_barrier(lowered, inner)
        builder.flush(plan.position[body[-1]] + 1 if body else 0)
        return builder.items

    return build(kernel.body, 0)


def as_safepoint(node: Node) -> Node | None:
    """A poll or a safepoint as the place for later allocations to exit to, if they need one."""
    if not (node.snapshot and node.snapshot.is_protected):
        return None
    safepoint = copy.copy(node)
    safepoint.op = Op.SAFEPOINT
    return safepoint


class _BodyBuilder:
    """Collects the items of one body. `depth` counts the user's loops around it."""

    def __init__(self, plan: Plan, depth: int) -> None:
        self.items: list[Item] = []
        self._plan, self._aliases, self._depth = plan, plan.aliases, depth
        self._fusion = Fusion(self._aliases)
        #: Arrays that are allocated only when first touched, and only if they must be.
        self._unallocated: dict[Value, None] = {}
        #: The elements of the largest statement so far.
        self._largest = 0
        self._zeroed: set[Value] = set()
        #: The scalars that have to wait for a nest that is still being fused.
        self._computed: set[Value] = set()
        #: Under a `try` or `with`: the lowered node that an allocation exits at if it fails.
        self._safepoint: Node | None = None

    def add_barrier(self, node: Node, inner: list[Item]) -> None:
        for result in node.results if fills_array(node) else ():
            self._add_allocation(result)
        self.items.append(Region(node, inner, self._depth) if node.op.is_region else node)
        if node.op.takes_interrupts and (safepoint := as_safepoint(node)):
            self._safepoint = safepoint
        elif node.original.body or node.visible:
            self._safepoint = None

    def take(self, node: Node) -> bool:
        """Add a node to those that are being fused, unless it is a barrier."""
        ends_safepoint = self._safepoint is not None and node.visible
        if ends_safepoint:  # No allocation that exits to the safepoint may follow the write.
            self.flush(self._plan.position[node])
        is_taken = self._take(node)
        if is_taken and ends_safepoint:
            self.flush(self._plan.position[node] + 1)
            self._safepoint = None
        return is_taken

    def _take(self, node: Node) -> bool:
        op = node.op
        if op.is_view or (node.results and node.result in self._plan.virtual):
            return True
        if op is Op.ALLOC:
            self._unallocated[node.result] = None
        elif is_expression(node) and self._plan.wants_zeroed(node):
            self._unallocated[node.result] = None
            self._zeroed.add(node.result)
        elif is_expression(node):
            self._unallocated[node.result] = None
            self._add(statements.assignment(node, node.result, lambda x, at: x.computed(node, at)))
        elif op is Op.REDUCE:
            self._reduce(node)
        elif op is Op.ASSIGN:
            self._assign(node)
        elif op is Op.SCATTER:
            self._scatter(node)
        elif op in (Op.MAP, Op.WARN) or op.accesses_element:
            self._scalar(node)
        else:
            return False
        return True

    def _survey(self, statement: Statement) -> Statement:
        return statements.surveyed(statement, self._plan)

    def _add(self, statement: Statement) -> None:
        # A small table that came between two large statements would keep them apart.
        size = estimate(product(statement.extents))
        self._largest = max(self._largest, size)
        is_table = size <= tuning.MAX_TABLE and self._largest >= tuning.MIN_FUSED_ELEMENTS
        arrays = (x for x in self._survey(statement).reads if is_array(x.array))
        is_free = is_table and not any(map(self._fusion.may_write, arrays))
        (self._fusion.add_early if is_free else self._fusion.add)(statement)

    def _reduce(self, node: Node) -> None:
        statement, result = statements.reduction(node, self._depth > 0), node.result
        if is_array(result):
            self._unallocated[result] = None
        self._computed.add(result)
        if statement.totals_in_memory:
            start = statements.copy_of(node, result, identity(node.fn, result.type.dtype))
            add = self._fusion.add_early if 0 in statement.reduced else self._fusion.add
            add(self._survey(start))
        self._add(statement)

    def _copy(self, origin: Node, operand: Operand, order: Sequence[int] | None = None) -> Operand:
        """A temporary that holds the operand as it is now."""
        if not is_array(operand):
            return operand
        kind = Array.dense(operand.type.dtype, operand.type.shape, order)
        temporary = Node(Op.ALLOC).define(kind)
        self._add_temporary(statements.copy_of(origin, temporary, operand))
        return temporary

    def _add_temporary(self, statement: Statement) -> None:
        """Add a statement that fills an array of our own."""
        statement.target.node.where = statement.origin.where
        self._aliases.add(statement.target)
        self._unallocated[statement.target] = None
        self._add(statement)

    def _assign(self, node: Node) -> None:
        target, *operands = node.inputs
        statement = self._survey(statements.copy_of(node, target, *operands))
        for read in self._fusion.stale_reads(statement):
            # In `a -= a[:, :1] * a[0]`, a row and a column are less to copy than the result.
            if pair := statements.saving(statement, read):
                self._add_temporary(pair[0])
                statement = self._survey(pair[1])
        if self._fusion.stale_reads(statement):
            operands = [self._copy(node, operand, target.type.order) for operand in operands]
            statement = self._survey(statements.copy_of(node, target, *operands))
        self._fusion.add(statement)

    def _scatter(self, node: Node) -> None:
        target, *operands = node.inputs

        def settled(operand: Operand) -> Operand:
            if not is_array(operand):
                return operand
            reads = self._survey(statements.copy_of(node, operand, operand)).reads
            stale = any(
                is_array(x.array) and self._aliases.may_alias(x.array, target) for x in reads
            )
            return self._copy(node, operand) if stale else operand

        value, *indices = map(settled, operands)
        self._add(statements.scatter(node, value, list(map(value_in, indices))))

    def _scalar(self, node: Node) -> None:
        memory = []
        if node.op.accesses_element:
            array, index = through_views(node.array, node.indices)
            node, memory = copy.copy(node), [ArrayAccess(array, index)]
            node.inputs = [array, *([node.value] if node.op.writes else []), *index]
        scalars = [x for x in node.reads() if not is_array(x)]
        for access in memory:
            scalars += [*sizes_in(access.array.type), *located_by(access.array)[1:]]
        reads, writes = (
            [ArrayAccess(x, None) for x in scalars],
            [ArrayAccess(x, None) for x in node.results],
        )
        (writes if node.op.writes else reads).extend(memory)
        is_ready = self._computed.isdisjoint(scalars) and not node.op.writes
        if not self._fusion.items or (is_ready and not any(map(self._fusion.may_write, memory))):
            self._allocate([access.array for access in memory])
            self.items.append(node)
        else:
            self._computed.update(node.results)
            self._fusion.add_scalar(ScalarStep(node, reads, writes))

    def _allocate(self, arrays: Sequence[Value]) -> None:
        for array in map(root_of, arrays):
            if array in self._unallocated:
                del self._unallocated[array]
                self._add_allocation(array)

    def _add_allocation(self, array: Value) -> None:
        node = Node(Op.ALLOC, zeroed=array in self._zeroed, safepoint=self._safepoint)
        node.results, node.where = [array], array.node.where
        self.items.append(node)

    def _add_nest(self, top: Level, around: list[Step], only_here: list[Value], end: int) -> None:
        local = [
            array
            for array in only_here
            if array in self._unallocated
            and array not in self._plan.whole
            and array not in self._zeroed
            and self._plan.last_use.get(array, 0) < end
        ]
        nest = Nest(top, around, contract(top, local), self._depth)
        for array in nest.private:
            del self._unallocated[array]
        self._allocate([*_arrays(top), *(array for step in around for array in _arrays(step))])
        self.items.append(nest)

    def flush(self, end: int) -> None:
        """End fusion, and add the items for all that was taken before position `end`."""
        fused = self._fusion.items
        touched = [_arrays(item) for item in fused]
        counts = collections.Counter(root for each in touched for root in set(map(root_of, each)))
        around: dict[Statement, list[Step]] = collections.defaultdict(list)
        for item in fused:
            if isinstance(item, Step) and item.part != "element":
                around[item.statement].append(item)
        for item, arrays in zip(fused, touched, strict=True):
            if isinstance(item, Level):
                steps = [step for statement in item.statements for step in around[statement]]
                self._add_nest(item, steps, [x for x in arrays if counts[x] == 1], end)
            elif isinstance(item, ScalarStep) or item.part == "element":
                self._allocate(arrays)
                self.items.append(item.node if isinstance(item, ScalarStep) else item)
        self._allocate(list(self._unallocated))
        self._fusion, self._computed, self._largest = Fusion(self._aliases), set(), 0


def _arrays(item: Fused) -> list[Value]:
    accesses = accesses_in(item.node if isinstance(item, ScalarStep) else item)
    return list(dict.fromkeys(access.array for access in accesses))
