"""What makes a trace legal, before and after the passes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tracejit.ir.nodes import Node, Op, Trace, behind, is_computed
from tracejit.ir.originals import np
from tracejit.ir.printer import operation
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

_REGIONS = frozenset({Op.GUARD, Op.KERNEL, Op.BLOCK, Op.LOOP, Op.IF})
_ONE_RESULT = frozenset(
    {Op.MAP, Op.IOTA, Op.REDUCE, Op.VIEW, Op.ALIAS, Op.ALLOC, Op.LOAD, Op.GATHER}
)
#: How many inputs come before the indices.
_INDEXED = {Op.VIEW: 1, Op.LOAD: 1, Op.GATHER: 1, Op.STORE: 2, Op.SCATTER: 2}


class InvalidTraceError(Exception):
    """A fault in the tracer or in a pass."""


def verify(trace: Trace) -> None:
    """Raise `InvalidTraceError` at the first node that breaks a rule."""
    if not trace.body or trace.body[0].op is not Op.GUARD:
        raise InvalidTraceError("a trace must begin with its entry guard")
    verifier = _Verifier(trace.parameters)
    verifier.region(trace.body)
    _require(trace.body[-1], _never_falls_through(trace.body), "the trace falls off its end")


def _require(node: Node, condition: object, problem: str) -> None:
    if not condition:
        raise InvalidTraceError(f"{operation(node)} at {node.where}: {problem}")


def _never_falls_through(body: Sequence[Node]) -> bool:
    """A loop with no trip count is left only by a jump or an exit."""
    last = body[-1] if body else None
    return last is not None and (last.op.ends_region or last.op in (Op.LOOP, Op.BLOCK, Op.KERNEL))


class _Verifier:
    def __init__(self, parameters: Iterable[Value]) -> None:
        #: In order of definition, so that leaving a region can drop its part.
        self._scope: dict[Value, None] = dict.fromkeys(parameters)
        self._open: list[Node] = []

    def _define(self, values: Iterable[Value]) -> None:
        self._scope.update(dict.fromkeys(values))

    def _is_known(self, value: Value, may_compute: bool) -> bool:
        def is_spelled_out(x: Value) -> bool:
            return may_compute and x not in self._scope and is_computed(x) and not is_array(x)

        return all(x in self._scope or is_spelled_out(x) for x in behind([value], is_spelled_out))

    def region(self, body: Sequence[Node]) -> None:
        for node in body:
            _require(node, not node.op.ends_region or node is body[-1], "code follows it")
            _require(node, node.op in _REGIONS or not node.body, "it is not a region")
            for value in node.reads():
                # A guard spells out arithmetic that the trace does only later.
                is_known = self._is_known(value, may_compute=node.op is Op.REQUIRE)
                _require(node, is_known or value in node.results, f"{value} is not in scope")
            self._control(node)
            _check_types(node)
            if node.op is Op.GUARD:
                self._open.append(node)
                self.region(node.body)
                self._open.pop()
            elif node.op in _REGIONS:
                self._inside(node)
            self._define(node.results)

    def _inside(self, node: Node) -> None:
        outer, enclosing = self._scope, self._open
        mark = len(outer)
        if node.op is Op.KERNEL:  # It sees only its inputs, and no jump leaves it.
            self._scope, self._open = dict.fromkeys(node.reads()), []
        else:
            _require(node, _never_falls_through(node.body), "its body falls off its end")
        if node.op is Op.LOOP:
            self._define(node.defines())
        self._open.append(node)
        self.region(node.body)
        self._open.pop()
        if node.op is Op.KERNEL:
            _require(node, all(x in self._scope for x in node.results), "a result is not computed")
        self._scope, self._open = outer, enclosing
        while len(outer) > mark:
            outer.popitem()

    def _control(self, node: Node) -> None:
        op = node.op
        in_guard = bool(self._open) and self._open[-1].op is Op.GUARD
        _require(node, in_guard or op is not Op.REQUIRE, "it is outside a guard")
        _require(node, not in_guard or op in (Op.REQUIRE, Op.PYTHON), "it is inside a guard")
        if op in (Op.CHECK, Op.EXIT, Op.GUARD, Op.SAFEPOINT):
            _require(node, node.snapshot is not None, "it has no snapshot to exit to")
        if op in (Op.PYTHON, Op.GUARD, Op.RETURN, Op.KERNEL):
            _require(node, all(x.op is not Op.KERNEL for x in self._open), "it is in a kernel")
        if op is Op.JUMP:
            target = node.target
            _require(node, target in self._open, "its target does not enclose it")
            _require(node, target.op.is_jump_target, "its target is no block or loop")
            _check_passed(node, node.inputs, target.results)
        if op is Op.LOOP:
            count, *initial = node.inputs
            _require(node, count is None or type_of(count) == INT, "its count is not an int")
            _check_passed(node, initial, node.results)


def _check_passed(node: Node, operands: Sequence[Operand], results: Sequence[Value]) -> None:
    _require(node, len(operands) == len(results), f"it must pass {len(results)} values")
    for operand, result in zip(operands, results, strict=True):
        given, wanted = type_of(operand), result.type
        if isinstance(wanted, Object) or operand is None:  # None fills a slot that is unused.
            continue
        fits = type(given) is type(wanted) and given.dtype == wanted.dtype
        fits = fits and len(shape_of(operand)) == len(shape_of(result))
        _require(node, fits, f"it passes {given} for {wanted}")


def _same_shape(left: Sequence[object], right: Sequence[object]) -> bool:
    """Sizes that only a check has shown to be equal have different names."""
    return len(left) == len(right) and all(
        a == b or not (isinstance(a, int) and isinstance(b, int))
        for a, b in zip(left, right, strict=True)
    )


def _check_types(node: Node) -> None:
    op, inputs = node.op, node.inputs
    _require(node, op not in _ONE_RESULT or len(node.results) == 1, "it must have one result")
    for kind in (result.type for result in node.results if isinstance(result.type, Array)):
        is_whole = len(kind.strides) == kind.ndim and sorted(kind.order) == list(range(kind.ndim))
        _require(node, is_whole, "its shape, strides and order disagree")
    if op in _INDEXED or op in (Op.ASSIGN, Op.REDUCE, Op.ALIAS):
        _require(node, is_array(inputs[0]), "its first input is not an array")
    if op in _INDEXED:
        indices = inputs[_INDEXED[op] :]
        _require(node, len(indices) == inputs[0].type.ndim, "it needs an index for each axis")
        kinds = [getattr(type_of(index), "dtype", np.dtype(object)).kind for index in indices]
        _require(node, set(kinds) <= set("iu"), "an index is not an integer")
    if op in (Op.VIEW, Op.LOAD, Op.GATHER):
        _require(node, node.result.type.dtype == inputs[0].type.dtype, "it changes the dtype")
    if op.writes:
        _require(node, inputs[0].type.access != Access.READ_ONLY, "its target is read-only")
        _require(node, type_of(inputs[1]).dtype == inputs[0].type.dtype, "its value needs a cast")
    if op in (Op.MAP, Op.ASSIGN):
        shape = shape_of(node.result if op is Op.MAP else inputs[0])
        for operand in inputs:
            fits = is_scalar(operand) or (
                is_array(operand) and _same_shape(shape_of(operand), shape)
            )
            _require(node, fits, "an operand is neither a scalar nor broadcast")
    if op is Op.REDUCE:
        axes = node.axes
        kept = [size for axis, size in enumerate(shape_of(inputs[0])) if axis not in axes]
        _require(node, _same_shape(kept, shape_of(node.result)), "its result has the wrong shape")
    if op in (Op.IF, Op.CHECK, Op.SIGNAL):
        kind = type_of(inputs[0])
        _require(node, isinstance(kind, Scalar) and kind.dtype == bool, "it needs a boolean")
