"""The rule for each op over a whole batch.

    y = a * x               ->      ys = a * xs
    s = y.sum()             ->      ss = ys.sum(axis=1)
    z = (w * y).sum(1)      ->      zs = ys @ w.T

Each value that varies among the examples has a *stack*, whose first axis is the batch's. A row of
it has the strides of the value itself, so code for one example can use the row in its place.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tracejit import tuning
from tracejit.autodiff.batching.cloning import Cloner, NotRewritable
from tracejit.autodiff.common import emit, routines
from tracejit.autodiff.common.matrices import merged, plan_product, split
from tracejit.autodiff.forward.tangents import Batch, tangent_type
from tracejit.ir import routines as library
from tracejit.ir.nodes import Node, located_by, root_of
from tracejit.ir.ops import Fn, Op
from tracejit.ir.originals import np
from tracejit.ir.poly import Index, Poly, substitute
from tracejit.ir.python.expressions import estimate
from tracejit.ir.values import (
    AXES,
    INT,
    Array,
    Operand,
    Value,
    is_array,
    shape_of,
    sizes_in,
    type_of,
    values_in,
)
from tracejit.numpy_internals import LINALG
from tracejit.ops import views
from tracejit.ops.views import AXIS

_NEXT_AXIS: Mapping[Value, Index] = dict(zip(AXES, AXIS[1:], strict=False))
#: The element ops that are no ufuncs, and mean the same on scalars and on arrays.
_ON_BOTH = (Fn.CAST, Fn.WHERE, Fn.STRONG_MULTIPLY, Fn.STRONG_DIVIDE)
#: The generalised ufuncs that take a stack in the plainest way, and what their nodes may say.
_GENERALISED = (np.matmul, *(LINALG[x] for x in ("solve", "solve1", "inv", "det", "cholesky_lo")))
_ROUTINE_ATTRS = {"batch", "strong", "quiet", "annotation"}
#: The library's routines whose first operand may be a stack.
_STACKABLE = (*library.LINEAR, "argsort", "slogdet", "eigh", "svd", "qr", "pinv")


class Stacks:
    """The stacks of a loop's values. `shared` copies what does not vary."""

    def __init__(
        self, shared: Cloner, loop: Node, varying: set[Value], written: set[Value]
    ) -> None:
        assert loop.trip_count is not None
        self.rec, self.shared, self.index = shared.rec, shared, loop.index
        self.length: Index = self.rec.canonical(loop.trip_count)
        self.varying, self.written = varying, written
        self.roots: dict[Value, Value] = {}

    def varies(self, operand: object) -> bool:
        return not self.varying.isdisjoint(values_in(operand))

    def kind(self, value: Value) -> Array:
        """The type of a root's stack."""
        own = self.shared.kind(value)
        if not self.varying.isdisjoint(sizes_in(own)) or (
            is_array(value) and not own.is_dense(own.order)
        ):
            raise NotRewritable
        kind = tangent_type(own, Batch(self.length, is_innermost=False))
        assert isinstance(kind, Array)
        return kind

    def of(self, operand: Any) -> Any:
        """An operand for the whole batch. A shared scalar stays one."""
        if not self.varies(operand):
            own = self.shared.get(operand)
            if is_array(own):
                return emit.spread(self.rec, own, [self.length, *own.type.shape], [0])
            return emit.cast(self.rec, own, type_of(own).dtype)
        node = operand.node
        if node.op is Op.VIEW:
            return self._view(node.array, self.shared.kind(operand).shape, node.indices)
        if node.op is not Op.ALIAS:
            return self.roots[operand]
        base = self.of(node.array)
        if node.fn in (Fn.REAL, Fn.IMAG):
            return views.part(self.rec, base, node.fn)
        is_copy = not base.type.is_dense()
        if node.fn is not Fn.RESHAPE or (is_copy and root_of(operand) in self.written):
            raise NotRewritable
        return emit.reshaped(self.rec, base, [self.length, *self.shared.kind(operand).shape])

    def _view(self, array: Value, shape: Sequence[Index], indices: Sequence[Index]) -> Value:
        renamed = {**_NEXT_AXIS, self.index: AXIS[0]}
        moved = [substitute(self.shared.get(index), renamed) for index in indices]
        if self.varies(array):
            return views.view(self.rec, self.of(array), [self.length, *shape], [AXIS[0], *moved])
        return views.view(self.rec, self.shared.get(array), [self.length, *shape], moved)

    def _beside(self, operand: Operand, shape: Sequence[Index]) -> Any:
        """`of`, for an operand that meets an example's arrays of this shape."""
        whole = self.of(operand)
        if not is_array(whole) or shape_of(operand) or not shape:
            return whole
        return views.view(self.rec, whole, [self.length, *map(self.shared.get, shape)], AXIS[:1])

    def has_rule(self, node: Node) -> bool:
        """Whether a node that varies can run over the whole batch at once."""
        arrays = [x for x in (*node.inputs, *node.results) if is_array(x)]
        places = [x for array in arrays for x in (*located_by(array)[1:], *sizes_in(array.type))]
        places += [x for index in node.inputs if type(index) is Poly for x in values_in(index)]
        if any(x in self.varying and x is not self.index for x in places):
            return False
        if node.op is Op.MAP and not is_array(node.result):
            dtypes = {type_of(x).dtype for x in node.inputs[node.fn is Fn.WHERE :]}
            is_alike = type(node.fn) is np.ufunc or node.fn in _ON_BOTH
            return is_alike and node.python is None and len(dtypes) == 1 and node.result.type != INT
        if node.op is Op.REDUCE:
            return len(node.axes) == 1 or (bool(node.axes) and not isinstance(node.fn, Fn))
        if node.op is Op.ROUTINE:
            return node.fn in _GENERALISED and node.attrs.keys() <= _ROUTINE_ATTRS
        if name := routines.routine_of(node):
            return name in _STACKABLE and not any(map(self.varies, routines.operands(node)[1:]))
        return node.op in _RULES

    def factors(self, node: Node) -> tuple[Operand, Operand] | None:
        """If a node sums a product that BLAS should make: its varying factor and its shared one."""
        terms = node.array.node if node.op is Op.REDUCE and node.fn is np.add else None
        if terms is None or terms.op is not Op.MAP or node.array in self.written:
            return None
        if terms.fn not in (np.multiply, Fn.STRONG_MULTIPLY) or not self.has_rule(terms):
            return None
        shared, own = sorted(terms.inputs, key=self.varies)
        is_batch = self.varies(own) and not self.varies(shared)
        return (
            (own, shared) if is_batch and plan_product([self.length], node, own, shared) else None
        )

    def gains(self, node: Node) -> bool:
        """Whether one call of a routine for the whole batch beats one for each example."""
        if node.op is Op.ROUTINE and len(node.inputs) == 2 and not node.batch:
            a, b = map(self.varies, node.inputs)
            if node.fn is np.matmul:
                columns = estimate(node.result.type.shape[-1])
                return not b or (not a and columns <= tuning.FLAT_MATRIX)
            return not a and node.fn in (LINALG["solve"], LINALG["solve1"])
        return bool(routines.routine_of(node))

    def record(self, node: Node, factors: tuple[Operand, Operand] | None = None) -> None:
        rec, start = self.rec, len(self.rec.body)
        rec.where = node.where or rec.where
        if factors is not None:
            self._contraction(node, *factors)
        else:
            _RULES[node.op](self, node)
        is_python_float = node.op is Op.MAP and getattr(node.result.type, "weak", False)
        for new in rec.body[start:]:
            new.annotation, new.quiet = node.annotation, node.quiet or is_python_float

    def _define(self, node: Node, inputs: Sequence[Operand], **attrs: Any) -> None:
        self.roots[node.result] = self.rec.value(
            self.kind(node.result), node.op, inputs, node.fn, **attrs
        )

    def _copy(self, result: Value, whole: Value) -> None:
        self.roots[result] = self.rec.map(self.kind(result), Fn.CAST, [whole])

    def _map(self, node: Node) -> None:
        self._define(node, [self._beside(x, shape_of(node.result)) for x in node.inputs])

    def _reduce(self, node: Node) -> None:
        axes = tuple(axis + 1 for axis in node.axes)
        self._define(node, [self.of(node.array)], axes=axes, product=node.product)

    def _contraction(self, node: Node, own: Operand, shared: Operand) -> None:
        rec, plan = self.rec, plan_product([self.length], node, own, shared)
        assert plan is not None
        stack, rows, inner, columns = plan
        left = merged(rec, self.of(own), [*stack, rows, inner])
        both = emit.product(rec, left, merged(rec, self.of(shared), [*stack, inner, columns]))
        both.node.strong = node.array.node.fn is Fn.STRONG_MULTIPLY
        shape = [self.length, *self.shared.kind(node.array).shape]
        self._copy(node.result, split(rec, both, [*stack, rows, columns], shape))

    def _routine(self, node: Node) -> None:
        if not self.gains(node):
            self._define(
                node, [*map(self.of, node.inputs)], batch=node.batch + 1, strong=node.strong
            )
            return
        rec, (a, b), shape = self.rec, node.inputs, self.kind(node.result).shape
        if self.varies(a):
            groups, fn = [[0, 1], [2]], node.fn
            left, right = merged(rec, self.of(a), groups), self.shared.get(b)
        else:  # Each example gives more columns, so a shared matrix is factorised once.
            groups = [[1], [0, 2] if b.type.ndim == 2 else [0]]
            fn = node.fn if b.type.ndim == 2 else LINALG["solve"]
            left, right = self.shared.get(a), merged(rec, self.of(b), groups)
        both = emit.routine(rec, fn, 0, [left.type.shape[0], right.type.shape[1]], left, right)
        both.node.strong = node.strong
        self._copy(node.result, split(rec, both, groups, shape))

    def _library(self, node: Node) -> None:
        first = routines.operands(node)[0]
        inputs = [self.of(x) if x is first else self.shared.get(x) for x in node.inputs]
        call = self.shared.emit_like(node, inputs)
        for result in node.results:
            self.roots[result] = call.define(self.kind(result))

    def _load(self, node: Node) -> None:
        self._copy(node.result, self._view(node.array, (), node.indices))

    def _store(self, node: Node) -> None:
        emit.write(
            self.rec, Op.ASSIGN, [self._view(node.array, (), node.indices), self.of(node.value)]
        )

    def _assign(self, node: Node) -> None:
        emit.write(
            self.rec, Op.ASSIGN, [self._beside(x, shape_of(node.array)) for x in node.inputs]
        )

    def _indexed(self, node: Node) -> tuple[Value, list[Operand], Sequence[Index]]:
        """The array and the subscripts of a gather or a scatter, and the shape that they pick."""
        shape = next(shape_of(x) for x in node.subscripts if is_array(x))
        subscripts = [
            self._beside(x, shape) if is_array(x) or self.varies(x) else self.shared.get(x)
            for x in node.subscripts
        ]
        if not self.varies(node.array):
            return self.shared.get(node.array), subscripts, shape
        steps = self.rec.value(Array.dense(INT.dtype, [self.length]), Op.IOTA, whole_axis=True)
        rows = views.view(self.rec, steps, [self.length, *map(self.shared.get, shape)], AXIS[:1])
        return self.of(node.array), [rows, *subscripts], shape

    def _gather(self, node: Node) -> None:
        array, subscripts, _ = self._indexed(node)
        self._define(node, [array, *subscripts])

    def _scatter(self, node: Node) -> None:
        array, subscripts, shape = self._indexed(node)
        emit.write(
            self.rec, Op.SCATTER, [array, self._beside(node.value, shape), *subscripts], node.fn
        )

    def _test(self, node: Node) -> None:
        fn = np.logical_and if node.op is Op.CHECK else np.logical_or
        self.shared.emit_like(node, [emit.total(self.rec, self.of(node.condition), [0], fn)])


_RULES: dict[Op, Callable[[Stacks, Node], None]] = {
    Op.MAP: Stacks._map,
    Op.REDUCE: Stacks._reduce,
    Op.ROUTINE: Stacks._routine,
    Op.ALLOC: lambda stacks, node: stacks._define(node, []),
    Op.LOAD: Stacks._load,
    Op.STORE: Stacks._store,
    Op.ASSIGN: Stacks._assign,
    Op.GATHER: Stacks._gather,
    Op.SCATTER: Stacks._scatter,
    Op.CHECK: Stacks._test,
    Op.WARN: Stacks._test,
    Op.PYTHON: Stacks._library,
}
