"""What makes a lowered kernel legal, on top of the rules of `verifier.py`.

A fault at this stage would not raise. It would read or write the wrong memory.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tracejit.ir.nodes import Node, root_of
from tracejit.ir.ops import Fn, Op, Stage
from tracejit.ir.originals import np
from tracejit.ir.values import Value, is_array, is_scalar, sizes_in, type_of, values_in
from tracejit.ir.verifier import Verifier, require


def verify_nest(inputs: Sequence[Value], body: Sequence[Node], outputs: Sequence[Value]) -> None:
    """Raise `InvalidIRError` at the first node that breaks a rule."""
    verifier = _NestVerifier(inputs)
    verifier.region(body)
    verifier.uses(Node(Op.RETURN), outputs)


class _NestVerifier(Verifier):
    """A verifier that also follows the lifetimes of accumulators and of allocated memory."""

    def __init__(self, inputs: Sequence[Value]) -> None:
        super().__init__(Stage.NEST, inputs)
        #: The BEGIN of each accumulator that has not been finished, and the depth of its region.
        self._accumulators: dict[Value, tuple[Node, int]] = {}
        self._allocated: set[Value] = set()
        self._freed: set[Value] = set()
        #: For a region's result, the arrays that it may be given.
        self._given: dict[Value, set[Value]] = {}

    def region(self, body: Sequence[Node]) -> None:
        super().region(body)
        for begin, depth in self._accumulators.values():
            require(begin, depth < len(self.open), "its accumulator is never finished")

    def is_known(self, value: Value, node: Node) -> bool:
        """A view is legal if its operands are, since a nest computes its address at each use."""
        if value.node is None or not value.node.op.is_view:
            return False
        self.uses(node, [value.node.array])
        self.uses(node, (x for each in value.node.inputs[1:] for x in values_in(each)))
        return True

    def uses(self, node: Node, values: Iterable[Value]) -> None:
        values = list(values)
        super().uses(node, values)
        for array in filter(is_array, values) if self._freed else ():
            require(node, self._freed.isdisjoint(self._memory(array)), f"{array} has been freed")

    def _memory(self, array: Value) -> list[Value]:
        found = [root_of(array)]
        for each in found:
            found += self._given.get(each, set()).difference(found)
        return found

    def check(self, node: Node) -> None:
        super().check(node)
        op = node.op
        if op is Op.POLL and node.position is not None:
            self.define([node.index])
        if node.can_exit:
            self.uses(node, node.exports)
        if op is Op.MAP:
            is_elementwise = all(map(is_scalar, (*node.inputs, node.result)))
            require(node, is_elementwise, "it computes a whole array")
        elif op.accesses_element:
            strides = node.array.type.strides
            self.uses(node, (x for stride in strides for x in values_in(stride)))
            require(node, op is Op.LOAD or is_scalar(node.value), "it stores a whole array")
        elif op is Op.ROUTINE:
            require(node, self._allocated.issuperset(node.results), "a result has no memory")
            self.uses(node, (x for array in node.inputs for x in sizes_in(type_of(array))))
        elif op is Op.ALLOC:
            self._allocated.add(node.result)
        elif op is Op.FREE:
            require(node, node.array in self._allocated, "the kernel does not own this array")
            require(node, not self.open, "it is inside a region")
            self._freed.add(node.array)
        elif op.changes_object:
            is_parallel = any(x.threads or x.lanes for x in self.open)
            require(node, not is_parallel, "it is in a loop whose iterations are out of order")
        elif op is Op.BEGIN:
            self._accumulators[node.result] = node, len(self.open)
        elif "accumulator" in op.operands:
            self._accumulate(node)
        if op.passes_values:
            for result, operand in zip((node.target or node).results, node.passed, strict=False):
                if is_array(operand):
                    self._given.setdefault(result, set()).add(root_of(operand))

    def _accumulate(self, node: Node) -> None:
        require(node, node.accumulator in self._accumulators, "its accumulator is not open")
        begin, depth = self._accumulators[node.accumulator]
        locates, dtype = begin.fn in (Fn.ARGMIN, Fn.ARGMAX), type_of(begin.value).dtype
        if node.op is Op.FINISH:
            require(node, depth == len(self.open), "its accumulator began in another region")
            require(node, len(node.results) == 1 + locates, "it has the wrong results")
            del self._accumulators[node.accumulator]
            return
        require(node, node.fn is begin.fn, "its accumulator is for another function")
        require(node, (node.position is not None) == locates, "a position goes with a search")
        source = type_of(node.value).dtype
        widens = node.fn is np.add and dtype.kind in "iu" and np.can_cast(source, dtype)
        require(node, source == dtype or widens, "its value needs a cast")

    def enter(self, region: Node) -> None:
        super().enter(region)
        self.uses(region, values_in(region.first))
        if region.threads or region.lanes:
            is_simple = region.trip_count is not None and (
                not region.results or (region.lanes and region.last_values)
            )
            require(region, is_simple, "a parallel loop needs a trip count, and carries nothing")
            require(region, not any(x.lanes for x in self.open), "it is in a vectorised loop")
        if region.lanes:
            require(region, region.lane, "it is vectorised but has no lane")
            self.define([region.lane])
