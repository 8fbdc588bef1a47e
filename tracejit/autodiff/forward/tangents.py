"""The tangents of a stretch of trace, and their layout in memory.

Each active array has a tangent in memory of its own, and a view's tangent is the same view of that.
So tangents alias exactly as their primals do, on every path, and a store needs no analysis.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tracejit.autodiff.common import emit
from tracejit.autodiff.errors import GradientError
from tracejit.ir.nodes import Node, root_of
from tracejit.ir.ops import Fn, Op
from tracejit.ir.poly import Index, substitute
from tracejit.ir.values import AXES, Array, Operand, Scalar, Value, is_array, shape_of, type_of
from tracejit.ops import views
from tracejit.ops.recorder import Recorder
from tracejit.ops.views import AXIS

_NEXT_AXIS: Mapping[Value, Index] = dict(zip(AXES, AXIS[1:], strict=False))


class Batch(NamedTuple):
    """Several directions, which are the first axis of every tangent."""

    size: Index
    #: That axis has the shortest stride, so that vectors run across the directions.
    is_innermost: bool


def tangent_type(primal: Array | Scalar, batch: Batch | None) -> Array | Scalar:
    """A tangent is dense, in its primal's order."""
    shape, order = (primal.shape, primal.order) if isinstance(primal, Array) else ((), ())
    if batch is None:
        is_scalar = isinstance(primal, Scalar)
        return Scalar(primal.dtype) if is_scalar else Array.dense(primal.dtype, shape, order)
    inner = [axis + 1 for axis in order]
    moved = [*inner, 0] if batch.is_innermost else [0, *inner]
    return Array.dense(primal.dtype, [batch.size, *shape], moved)


class Tangents:
    """The tangent of each active root. A scalar that has none is constant."""

    def __init__(
        self, rec: Recorder, active: set[Value], written: set[Value], batch: Batch | None
    ) -> None:
        self.rec, self.active, self.written, self.batch = rec, active, written, batch
        self.roots: dict[Value, Operand] = {}
        #: The shape that every tangent has in front of its primal's.
        self.front: tuple[Index, ...] = () if batch is None else (batch.size,)

    def varies(self, operand: object) -> bool:
        return type(operand) is Value and root_of(operand) in self.roots

    def kind(self, primal: Operand) -> Array | Scalar:
        return tangent_type(type_of(self.rec.canonical(primal)), self.batch)

    def zeros(self, primal: Operand) -> Operand:
        kind = self.kind(primal)
        zero = kind.dtype.type(0)
        return self.rec.map(kind, Fn.CAST, [zero]) if isinstance(kind, Array) else zero

    def define(self, primal: Value, tangent: Operand | None) -> None:
        """Give a new root its tangent, which is copied if another value may name it."""
        kind = self.kind(primal)
        if tangent is None:
            if is_array(primal):
                self.roots[primal] = self.zeros(primal)
        elif isinstance(kind, Scalar):
            self.roots[primal] = emit.cast(self.rec, tangent, kind.dtype)
        elif self._is_new(tangent) and type_of(tangent) == kind:
            self.roots[primal] = tangent
        else:
            self.roots[primal] = self.rec.map(kind, Fn.CAST, [tangent])

    def _is_new(self, tangent: Operand) -> bool:
        last = self.rec.body[-1] if self.rec.body else None
        return is_array(tangent) and not tangent.node.op.is_view and tangent.node is last

    def of(self, primal: Operand) -> Operand:
        """The tangent of a root or a view that `varies`."""
        assert type(primal) is Value
        return self.array(primal) if is_array(primal) else self.roots[primal]

    def array(self, primal: Value) -> Value:
        node = self.rec.canonical(primal).node
        if node.op is Op.VIEW:
            return self.view(node.array, primal.type.shape, node.indices)
        if node.op is Op.ALIAS and node.fn in (Fn.REAL, Fn.IMAG):
            return views.part(self.rec, self.array(node.array), node.fn)
        if (
            node.op is Op.ALIAS
            and node.fn is Fn.VIEW
            and node.array.type.dtype == primal.type.dtype
        ):
            return self.array(node.array)
        if node.op is Op.ALIAS:
            return self._reshaped(node)
        tangent = self.roots[primal]
        assert type(tangent) is Value
        return self.rec.canonical(tangent)

    def view(self, primal: Value, shape: Sequence[Index], indices: Sequence[Index]) -> Value:
        """The tangent of a view of `primal`."""
        if self.batch is not None:
            indices = [AXIS[0], *(substitute(index, _NEXT_AXIS) for index in indices)]
        return views.view(self.rec, self.array(primal), [*self.front, *shape], indices)

    def _reshaped(self, node: Node) -> Value:
        rec, before, after = self.rec, self.rec.canonical(node.array).type, node.result.type
        if node.fn is Fn.RESHAPE:
            base, shape = self.array(node.array), (*self.front, *after.shape)
            front, own = base.type.strides[: len(self.front)], base.type.strides[len(self.front) :]
            scale = self.batch.size if self.batch and self.batch.is_innermost else 1
            pairs = zip(before.shape, before.strides, own, strict=True)
            if all(size == 1 or rec.canonical(old * scale - new) == 0 for size, old, new in pairs):
                dense = self.kind(node.result)
                assert isinstance(dense, Array)
                strides = (*front, *(rec.canonical(stride * scale) for stride in after.strides))
                kind = Array(after.dtype, shape, strides, dense.order)
                return rec.value(kind, Op.ALIAS, [base], Fn.RESHAPE)
            is_one_block = self.batch is None and base.type.is_dense()
            if is_one_block or root_of(node.array) not in self.written:
                return emit.reshaped(rec, base, shape)
        raise GradientError(
            "this view reinterprets an array that is not contiguous, or changes its dtype. "
            "Copy the array first.",
            node.where,
        )

    def broadcast(self, primal: Operand, shape: Sequence[Index]) -> Operand:
        """The tangent of an operand, as it meets arrays of this shape."""
        if not self.varies(primal):
            return emit.zeros(self.rec, Scalar(type_of(primal).dtype))
        tangent = self.of(primal)
        if self.batch is None or shape_of(primal) or not shape:
            return tangent
        assert type(tangent) is Value
        return views.view(self.rec, tangent, [*self.front, *shape], AXIS[:1])

    def repeated(self, primal: Operand) -> Operand:
        """A primal, once for each direction."""
        if self.batch is None or not is_array(primal):
            return primal
        return emit.spread(self.rec, primal, [*self.front, *primal.type.shape], [0])

    def total(self, terms: Operand, axes: Sequence[int]) -> Operand:
        """Sum a tangent over some of its primal's axes."""
        return emit.total(self.rec, terms, [axis + len(self.front) for axis in axes])
