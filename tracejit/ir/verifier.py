"""What makes a trace legal, before and after partitioning. `nest_verifier.py` adds loop nests.

The op table gives the rules for one node's form, `_check_types` those for its operands, and
`Verifier` those for scopes and control flow. Only tests and the fuzzer run a verifier.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence

from tracejit.ir.attributes import CommonAttrs
from tracejit.ir.elements import ELEMENTS, row_of
from tracejit.ir.nest_attributes import CopiedAttrs
from tracejit.ir.nodes import Node, Trace, behind, is_computed, walk
from tracejit.ir.ops import Fn, Op, Stage
from tracejit.ir.originals import np
from tracejit.ir.python.operations import Operation
from tracejit.ir.values import (
    INT,
    Access,
    Array,
    Object,
    Operand,
    Scalar,
    Value,
    is_array,
    is_scalar,
    shape_of,
    type_of,
)


class InvalidIRError(Exception):
    """A fault in the tracer, in a pass or in lowering."""


def require(node: Node, condition: object, problem: str) -> None:
    if not condition:
        raise InvalidIRError(f"{node!r} at {node.where}: {problem}")


def verify(trace: Trace) -> None:
    """Raise `InvalidIRError` at the first node that breaks a rule."""
    if not trace.body or trace.body[0].op is not Op.GUARD:
        raise InvalidIRError("a trace must begin with its entry guard")
    is_partitioned = any(node.op is Op.KERNEL for node in walk(trace.body))
    Verifier(Stage.DRIVER if is_partitioned else Stage.TRACE, trace.parameters).region(trace.body)
    require(trace.body[-1], never_falls_through(trace.body), "the trace falls off its end")


def never_falls_through(body: Sequence[Node]) -> bool:
    """Whether a body ends in a jump, an exit or a return, or in a region that may do so.

    The paths of that last region are not checked. Views may follow, because partitioning copies a
    kernel's views to after the kernel, even if it always exits.
    """
    last = next((node.op for node in reversed(body) if not node.op.is_view), None)
    return last is not None and (last.ends_region or last.is_jump_target or last is Op.KERNEL)


class Verifier:
    """Walks a program in order, and knows which values and regions each node can see."""

    def __init__(self, stage: Stage, parameters: Iterable[Value]) -> None:
        self.stage = stage
        #: In order of definition, so that leaving a region can drop its part.
        self.scope: dict[Value, None] = dict.fromkeys(parameters)
        #: The regions around the current node, outermost first.
        self.open: list[Node] = []

    def define(self, values: Iterable[Value]) -> None:
        self.scope.update(dict.fromkeys(values))

    def region(self, body: Sequence[Node]) -> None:
        for node in body:
            require(node, not node.op.ends_region or node is body[-1], "code follows it")
            _check_row(node, self.stage)
            self.check(node)
            _check_types(node)
            if node.op is Op.KERNEL:
                self._kernel(node)
            elif node.op.is_region:
                self._inside(node)
            self.define(node.results)

    def is_known(self, value: Value, node: Node) -> bool:
        """Whether a value out of scope is legal: a guard may test arithmetic that comes later."""

        def is_spelled_out(x: Value) -> bool:
            return x not in self.scope and is_computed(x) and not is_array(x)

        return node.op is Op.REQUIRE and all(
            x in self.scope or is_spelled_out(x) for x in behind([value], is_spelled_out)
        )

    def uses(self, node: Node, values: Iterable[Value]) -> None:
        for value in values:
            if value not in self.scope and value not in node.results:
                require(node, self.is_known(value, node), f"{value} is not in scope")

    def check(self, node: Node) -> None:
        op = node.op
        self.uses(node, node.reads())
        if self.stage is Stage.TRACE and node.can_exit:
            self.uses(node, node.snapshot.values())
        in_guard = bool(self.open) and self.open[-1].op is Op.GUARD
        require(node, in_guard or op is not Op.REQUIRE, "it is outside a guard")
        require(node, not in_guard or op in (Op.REQUIRE, Op.PYTHON), "it is inside a guard")
        if op.is_side_exit or op in (Op.GUARD, Op.SAFEPOINT):
            require(node, node.snapshot is not None, "it has no snapshot to exit to")
        if op is Op.JUMP:
            target = next((x for x in self.open if node.target in (x, x.original)), None)
            require(node, node.target and target, "its target does not enclose it")
            assert target is not None
            require(node, target.op.is_jump_target, "its target is no block or loop")
            _check_passed(node, target.results)
        if op is Op.LOOP:
            if node.trip_count is not None:
                require(node, type_of(node.trip_count) == INT, "its trip count is not an int")
                require(node, node.index, "it has a trip count but no index")
            _check_passed(node, node.results)

    def enter(self, region: Node) -> None:
        if region.op is not Op.GUARD and not region.nest:
            require(region, never_falls_through(region.body), "its body falls off its end")
        if region.op is Op.LOOP:
            self.define(region.defines())

    def _inside(self, region: Node) -> None:
        mark = len(self.scope)
        self.enter(region)
        self.open.append(region)
        self.region(region.body)
        self.open.pop()
        # What a guard reads stays in scope after it.
        while region.op is not Op.GUARD and len(self.scope) > mark:
            self.scope.popitem()

    def _kernel(self, kernel: Node) -> None:
        """No jump leaves a kernel. Once it has inputs or results, it shares no other values."""
        is_connected = kernel.inputs or kernel.results
        inner = Verifier(Stage.KERNEL, kernel.reads())
        inner.scope = inner.scope if is_connected else self.scope
        inner.region(kernel.body)
        require(kernel, all(x in inner.scope for x in kernel.results), "a result is not computed")


@functools.cache
def _legal_attributes(op: Op, stage: Stage) -> frozenset[str]:
    classes = [
        each
        for each in (CommonAttrs, CopiedAttrs, *op.attributes)
        if stage is Stage.NEST or each.__module__ != CopiedAttrs.__module__
    ]
    return frozenset(name for each in classes for name in vars(each))


def _is_legal_fn(node: Node) -> bool:
    op, fn = node.op, node.fn
    if type(fn) is str:  # It would equal its `Fn`, but fail a test with `is`.
        return False
    if op in (Op.REDUCE, Op.BEGIN, Op.ACCUMULATE):
        return row_of(fn).identity is not None
    if op is Op.ALIAS:
        return fn in (Fn.RESHAPE, Fn.REAL, Fn.IMAG, Fn.VIEW, Fn.FIELD)
    if op.computes and type(fn) is np.ufunc:
        is_whole = op is Op.SCATTER or len(node.inputs) == fn.nin
        return is_whole and (fn.signature is not None) == (op is Op.ROUTINE)
    if op is Op.MAP:
        return fn in ELEMENTS and ELEMENTS[fn].identity is None
    if op in (Op.PYTHON, Op.REQUIRE, Op.APPEND):
        return isinstance(fn, Operation)
    return (fn is not None) == (op in (Op.DRAW, Op.ROUTINE))


def _check_row(node: Node, stage: Stage) -> None:
    op, (least, most) = node.op, node.op.arity
    require(node, stage in op.stages, f"its op is not legal in a {stage.name}")
    count = len(node.inputs)
    require(node, least <= count <= (count if most is None else most), f"it has {count} inputs")
    require(node, op.is_region or not node.body, "it is not a region")
    has_one = len(node.results) == 1 or (op is Op.ROUTINE and node.results)
    require(node, not op.is_pure or has_one, "it must have one result")
    has_none = op.writes or op.ends_region or (op.only_checks and op is not Op.POLL)
    require(node, not (has_none and node.results), "it must have no result")
    for name in node.attrs.keys() - _legal_attributes(op, stage):
        is_default = node.attrs[name] is getattr(Node, name, NotImplemented)
        require(node, is_default, f"it may not have `{name}` in a {stage.name}")
    require(node, _is_legal_fn(node), "its op cannot apply this function")


def _check_passed(node: Node, results: Sequence[Value]) -> None:
    require(node, len(node.passed) == len(results), f"it must pass {len(results)} values")
    for operand, result in zip(node.passed, results, strict=True):
        given, wanted = type_of(operand), result.type
        if isinstance(wanted, Object) or operand is None:  # None fills a slot that is unused.
            continue
        fits = type(given) is type(wanted) and given.dtype == wanted.dtype
        fits = fits and len(shape_of(operand)) == len(shape_of(result))
        require(node, fits, "it passes a value of another type")


def _same_shape(left: Sequence[object], right: Sequence[object]) -> bool:
    """Whether no two constant sizes differ. Symbolic ones may be equal by a check."""
    return len(left) == len(right) and all(
        a == b or not (isinstance(a, int) and isinstance(b, int))
        for a, b in zip(left, right, strict=True)
    )


def _is_integer(index: Operand) -> bool:
    kind = type_of(index)
    return not isinstance(kind, Object) and kind.dtype.kind in "iu"


def _check_types(node: Node) -> None:
    op = node.op
    for kind in (result.type for result in node.results if isinstance(result.type, Array)):
        is_whole = len(kind.strides) == kind.ndim and sorted(kind.order) == list(range(kind.ndim))
        require(node, is_whole, "its shape, strides and order disagree")
    if "array" in op.operands:
        require(node, is_array(node.array), "its first input is not an array")
    if (place := op.operands.get("indices") or op.operands.get("subscripts")) is not None:
        assert isinstance(place, slice)
        indices, kind = node.inputs[place], node.array.type
        require(node, len(indices) == kind.ndim, "it needs an index for each axis")
        require(node, all(map(_is_integer, indices)), "an index is not an integer")
        if "indices" in op.operands:
            require(node, not any(map(is_array, indices)), "an index is an array")
        require(node, op.writes or node.result.type.dtype == kind.dtype, "it changes the dtype")
    if op.writes:
        require(node, node.array.type.access != Access.READ_ONLY, "its target is read-only")
        dtype = getattr(type_of(node.value), "dtype", object)
        require(node, dtype == node.array.type.dtype, "its value needs a cast")
    if op in (Op.MAP, Op.ASSIGN):
        shape = shape_of(node.result if op is Op.MAP else node.array)
        for operand in node.inputs:
            is_broadcast = is_array(operand) and _same_shape(shape_of(operand), shape)
            require(node, is_broadcast or is_scalar(operand), "an operand is not broadcast")
    if op is Op.REDUCE:
        kept = [size for axis, size in enumerate(shape_of(node.array)) if axis not in node.axes]
        require(node, _same_shape(kept, shape_of(node.result)), "its result has the wrong shape")
    if "condition" in op.operands:
        kind = type_of(node.condition)
        require(node, isinstance(kind, Scalar) and kind.dtype == bool, "it needs a boolean")
