"""Lowering a kernel: its array nodes become loop nests over scalars."""

from __future__ import annotations

import collections
import copy
from collections.abc import Sequence
from dataclasses import dataclass

from tracejit.analysis import costs
from tracejit.analysis.alias import Access, Aliases, through_views
from tracejit.ir.nodes import (
    EFFECTS,
    VIEWS,
    WRITES,
    Node,
    Op,
    fills_array,
    located_by,
    poll_of,
    polls_in,
    root_of,
    walk,
)
from tracejit.ir.values import Array, Operand, Value, is_array, sizes_in, values_in
from tracejit.lowering import statements
from tracejit.lowering.blocks import in_blocks
from tracejit.lowering.buffers import Buffers
from tracejit.lowering.columns import read_by_column
from tracejit.lowering.fusion import Item, Level, Plain, Schedule, Step
from tracejit.lowering.interchange import can_sweep, write_sweep
from tracejit.lowering.locality import keep_rows_on_their_cores
from tracejit.lowering.materialise import Plan, is_expression
from tracejit.lowering.mirrors import mirror_matrices
from tracejit.lowering.nests import Nest
from tracejit.lowering.parallel import parallelise
from tracejit.lowering.reuse import reuse_temporaries
from tracejit.lowering.shaping import Shape, shape_nest
from tracejit.lowering.sharing import SharedNest
from tracejit.lowering.statements import Statement
from tracejit.lowering.store_forwarding import carry_stored_elements
from tracejit.passes.polls import poll_for_changes
from tracejit.passes.view_identity import loops_around
from tracejit.passes.writer import Writer, identity

_BARRIERS = (Op.BLOCK, Op.LOOP, Op.IF, Op.CHECK, Op.ROUTINE, Op.STORE, Op.SAFEPOINT, *EFFECTS)


@dataclass(eq=False)
class Lowered:
    """All that the backend needs to know of a kernel."""

    inputs: list[Value]
    outputs: list[Value]
    body: list[Node]
    buffers: Buffers
    #: The pairs of inputs that the code assumes do not overlap.
    apart: list[tuple[Value, Value]]
    #: For an output, the values that may be the same object.
    twins: dict[Value, list[Value]]
    #: The views that a region passes on, each with the loop that makes it anew.
    passed_views: dict[Value, Node | None]
    #: The original polls. Each has a callback, in this order.
    polls: list[Node]
    may_warn: bool
    skips_work: bool
    #: Whether NumPy's BLAS would run some part of it on threads.
    has_large_product: bool


def lower(kernel: Node, vector_bytes: int, inputs_overlap: bool = False, cores: int = 1) -> Lowered:
    """The kernel itself is left as it is."""
    aliases = Aliases(kernel.body, inputs_overlap)
    plan = Plan(kernel.body, kernel.results, aliases)
    held, loops = aliases.views_held(), loops_around(kernel.body)
    lowering = _Lowering(plan, vector_bytes, cores, held, kernel.attrs["keeps"])
    body = lowering.region(kernel.body, depth=0)
    keep_rows_on_their_cores(body, aliases)
    parallelise(body, aliases, vector_bytes, cores)
    mirror_matrices(body, aliases)
    carry_stored_elements(body, aliases)
    reuse_temporaries(body, kernel.results, aliases)
    inputs = [value for operand in kernel.inputs for value in values_in(operand)]
    arrays = [value for value in inputs if is_array(value)]
    targets = [node.inputs[0] for node in walk(kernel.body) if node.op in WRITES]
    written = {origin for target in targets for origin in aliases.origins(target)}
    apart = [
        (left, right)
        for k, left in enumerate(arrays)
        for right in arrays[:k]
        if not inputs_overlap and (left in written or right in written)
    ]
    buffers = Buffers(body, kernel.results, aliases)
    may_warn = any(map(costs.may_warn, walk(kernel.body)))
    has_large_product = any(map(costs.is_large_product, walk(kernel.body)))
    facts = polls_in(kernel), may_warn, plan.skips_work, has_large_product
    twins = kernel.attrs["twins"]
    passed_views = {view: loops[view] for views in held.values() for view in views}
    return Lowered(inputs, kernel.results, body, buffers, apart, twins, passed_views, *facts)


class _Lowering:
    def __init__(
        self,
        plan: Plan,
        vector_bytes: int,
        cores: int,
        held: dict[Value, list[Value]],
        kept: list[Value],
    ) -> None:
        self.plan, self.vector_bytes, self.cores = plan, vector_bytes, cores
        self._held, self._kept = held, kept

    def region(self, body: Sequence[Node], depth: int) -> list[Node]:
        result: list[Node] = []
        run = _Run(self, result, depth)
        for node in body:
            if run.safepoint is not None and node.attrs.get("visible"):
                run.flush(self.plan.position[node])  # Its allocations must not follow the write.
            if run.take(node):
                if run.safepoint is not None and node.attrs.get("visible"):
                    run.flush(self.plan.position[node] + 1)
                    run.safepoint = None
                continue
            copied = read_by_column(node, self.plan) if node.op is Op.LOOP and not depth else []
            copies = {array: run.copy(node, array, array.type.order[::-1]) for array in copied}
            self.plan.whole.update(copies.values())
            run.flush(self.plan.position[node])
            self.plan.copies.update(copies)
            start = len(result)
            result += self._barrier(node, depth)
            run.passed(node, result[start:])
            if copied and (poll := poll_for_changes(node)) is not None:
                self._watch(copied, poll, result[start:])
            for array in copied:
                del self.plan.copies[array]
        run.flush(self.plan.position[body[-1]] + 1 if body else 0)
        return result

    def _watch(self, arrays: list[Value], poll: Node, lowered: list[Node]) -> None:
        """Have the lowered poll notice a write to the inputs among these arrays."""
        inputs = [x for x in arrays if self.plan.aliases.may_be_input(x)]
        for node in walk(lowered):
            if node.attrs.get("original") is poll:
                node.attrs["read_ahead"] = [*node.attrs.get("read_ahead", ()), *inputs]

    def copied(self, node: Node, depth: int) -> Node:
        """Regions are copied, so a jump finds its target by the original."""
        lowered, exports = copy.copy(node), self.plan.exports(node)
        views = dict.fromkeys(view for x in exports for view in self._held.get(x, ()))
        lowered.attrs = node.attrs | {
            "original": node,
            "exports": exports,
            "views": [x for x in views if x in self._kept or x in node.recalls()],
            "repeated": depth > 0,
        }
        return lowered

    def _barrier(self, node: Node, depth: int) -> list[Node]:
        lowered = self.copied(node, depth)
        if node.op is Op.LOOP and all(x.op not in _BARRIERS for x in node.body[:-1]):
            lowered.body = []
            if swept := _Run(self, lowered.body, depth=depth + 1).sweep(lowered, depth):
                return swept
        lowered.body = self.region(node.body, depth + (node.op is Op.LOOP))
        return [_allocation(node.result), lowered] if fills_array(node) else [lowered]


def _allocation(array: Value, zeroed: bool = False) -> Node:
    node = Node(Op.ALLOC, zeroed=zeroed)
    node.results, node.where = [array], array.node.where
    return node


class _Run:
    """Nodes between two barriers, which may be reordered and fused."""

    def __init__(self, lowering: _Lowering, body: list[Node], depth: int) -> None:
        self._lowering, self._plan, self._body, self._depth = (
            lowering,
            lowering.plan,
            body,
            depth,
        )
        self._aliases = self._plan.aliases
        self._schedule = Schedule(self._aliases)
        #: Arrays that are allocated only when first touched, and only if they must be.
        self._unallocated: dict[Value, None] = {}
        self._zeroed: set[Value] = set()
        self._computed: set[Value] = set()
        #: Under a `try` or `with`: the lowered node that an allocation exits at if it fails.
        self.safepoint: Node | None = None

    def passed(self, node: Node, lowered: list[Node]) -> None:
        """Note a barrier, and let an allocation of its own exit to the safepoint."""
        if fills_array(node) and self.safepoint is not None:
            lowered[0].attrs["safepoint"] = self.safepoint
        if node.op in (Op.POLL, Op.SAFEPOINT) and node.snapshot and node.snapshot.handlers:
            self.safepoint = copy.copy(lowered[0])
            self.safepoint.op = Op.SAFEPOINT
        elif node.body or node.attrs.get("visible"):
            self.safepoint = None

    def take(self, node: Node) -> bool:
        op = node.op
        if op in VIEWS or (node.results and node.result in self._plan.virtual):
            return True
        if op is Op.ALLOC:
            self._unallocated[node.result] = None
        elif is_expression(node) and not self._depth and self._plan.wants_zeroed(node):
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
        elif op in (Op.MAP, Op.SIGNAL, Op.LOAD, Op.STORE):
            self._scalar(node)
        else:
            return False
        return True

    def _survey(self, statement: Statement) -> Statement:
        return statements.surveyed(statement, self._plan)

    def _add(self, statement: Statement) -> None:
        self._schedule.add(self._survey(statement))

    def _reduce(self, node: Node) -> None:
        statement, result = statements.reduction(node, self._depth > 0), node.result
        if is_array(result):
            self._unallocated[result] = None
        self._computed.add(result)
        if statement.is_spread:
            start = statements.copy_of(node, result, identity(node.fn, result.type.dtype))
            add = self._schedule.add_early if 0 in statement.reduced else self._schedule.add
            add(self._survey(start))
        self._add(statement)

    def copy(self, origin: Node, operand: Operand, order: Sequence[int] | None = None) -> Operand:
        """A temporary that holds the operand as it is now."""
        if not is_array(operand):
            return operand
        temporary = Node(Op.ALLOC).define(
            Array.dense(operand.type.dtype, operand.type.shape, order)
        )
        temporary.node.where = origin.where
        self._aliases.add(temporary)
        self._unallocated[temporary] = None
        self._add(statements.copy_of(origin, temporary, operand))
        return temporary

    def _assign(self, node: Node) -> None:
        target, *operands = node.inputs
        statement = self._survey(statements.copy_of(node, target, *operands))
        if self._schedule.overlaps_itself(statement):
            operands = [self.copy(node, operand, target.type.order) for operand in operands]
            statement = self._survey(statements.copy_of(node, target, *operands))
        self._schedule.add(statement)

    def _scatter(self, node: Node) -> None:
        target, *operands = node.inputs

        def settled(operand: Operand) -> Operand:
            if not is_array(operand):
                return operand
            reads = self._survey(statements.copy_of(node, operand, operand)).reads
            stale = any(
                is_array(x.array) and self._aliases.may_alias(x.array, target) for x in reads
            )
            return self.copy(node, operand) if stale else operand

        value, *indices = map(settled, operands)
        self._add(statements.scatter(node, value, indices))

    def _scalar(self, node: Node) -> None:
        memory = []
        if node.op in (Op.LOAD, Op.STORE):
            skip = 1 + (node.op is Op.STORE)
            array, index = through_views(node.inputs[0], node.inputs[skip:])
            node, memory = copy.copy(node), [Access(array, index)]
            node.inputs = [array, *node.inputs[1:skip], *index]
        scalars = [x for x in node.reads() if not is_array(x)]
        for access in memory:
            scalars += [*sizes_in(access.array.type), *located_by(access.array)[1:]]
        reads, writes = [Access(x, None) for x in scalars], [Access(x, None) for x in node.results]
        (writes if node.op is Op.STORE else reads).extend(memory)
        if not self._schedule.items or (not memory and self._computed.isdisjoint(scalars)):
            self._allocate([access.array for access in memory])
            self._body.append(node)
        else:
            self._computed.update(node.results)
            self._schedule.items.append(Plain(node, reads, writes))

    def _allocate(self, arrays: Sequence[Value]) -> None:
        for array in map(root_of, arrays):
            if array in self._unallocated:
                del self._unallocated[array]
                self._body.append(_allocation(array, zeroed=array in self._zeroed))
                if self.safepoint is not None:
                    self._body[-1].attrs["safepoint"] = self.safepoint

    def _shape(self, top: Level, only_here: Sequence[Value], end: int) -> Shape:
        plan = self._plan
        local = [
            array
            for array in only_here
            if array in self._unallocated
            and array not in plan.whole
            and array not in self._zeroed
            and plan.last_use.get(array, 0) < end
        ]
        shape = shape_nest(top, local, self._lowering.vector_bytes, self._depth > 0)
        for array in shape.private:
            del self._unallocated[array]
        return shape

    def sweep(self, loop: Node, depth: int) -> list[Node] | None:
        """Lower `loop`, whose body this run is to take, inside the one nest that it holds."""
        poll = poll_of(original := loop.attrs["original"])
        *nodes, jump = (node for node in original.body if node is not poll)
        if loop.results or loop.inputs[0] is None or jump.attrs.get("target") is not original:
            return None
        if not all(map(self.take, nodes)) or len(self._schedule.items) != 1:
            return None
        (top,) = self._schedule.items
        if not isinstance(top, Level):
            return None
        shape = self._shape(top, _arrays(top), self._plan.position[jump])
        allocates = self._unallocated or any(node.op is Op.ALLOC for node in loop.body)
        if allocates or not can_sweep(original, top, shape, self._aliases):
            return None
        result: list[Node] = []
        writer, poll = Writer(result, self._aliases), poll and self._lowering.copied(poll, depth)
        with in_blocks(writer, loop, poll, self._lowering.cores, least=1) as (first, count):
            loop.inputs, loop.attrs["first"] = [count], first
            write_sweep(writer, loop, top, shape, self._plan, depth > 0)
        return result

    def flush(self, end: int) -> None:
        """Write out all that was taken before position `end`."""
        items, plan = self._schedule.items, self._plan
        touched = [_arrays(item) for item in items]
        counts = collections.Counter(
            root for arrays in touched for root in set(map(root_of, arrays))
        )
        around: dict[Statement, list[Step]] = collections.defaultdict(list)
        for item in items:
            if isinstance(item, Step) and item.part != "element":
                around[item.statement].append(item)
        for item, arrays in zip(items, touched, strict=True):
            writer = Writer(self._body, self._aliases)
            if isinstance(item, Level):
                shape = self._shape(item, [x for x in arrays if counts[x] == 1], end)
                steps = [step for statement in item.statements for step in around[statement]]
                self._allocate([*arrays, *(array for step in steps for array in _arrays(step))])
                SharedNest(writer, plan, shape).write(item, steps, self._depth)
            elif isinstance(item, Plain) or item.part == "element":
                self._allocate(arrays)
                Nest(writer, plan, Shape(0, repeated=False)).write_items([item])
        self._allocate(list(self._unallocated))
        self._schedule, self._computed = Schedule(self._aliases), set()


def _arrays(item: Item) -> list[Value]:
    steps = item.steps() if isinstance(item, Level) else (item,)
    accesses = (access for step in steps for access in (*step.reads, *step.writes))
    return list(dict.fromkeys(access.array for access in accesses if is_array(access.array)))
