"""The gradients gathered so far, during a backward pass.

A gradient stays a plain value, which fuses, for as long as it can. It moves to a *shadow*
buffer when only a part of it changes, or when a loop or branch has to add to it.
"""

from __future__ import annotations

from tracejit.autodiff.errors import GradientError
from tracejit.autodiff.reverse import emit, stencils
from tracejit.ir.nodes import root_of
from tracejit.ir.ops import Fn, Op
from tracejit.ir.originals import np
from tracejit.ir.poly import Index, atoms
from tracejit.ir.values import AXES, Array, Operand, Value, is_array, shape_of, value_in
from tracejit.ops import views
from tracejit.ops.recorder import Recorder
from tracejit.ops.views import AXIS


class Adjoints:
    def __init__(self, rec: Recorder, active: set[Value]) -> None:
        self.rec, self.active = rec, active
        self._pending: dict[Value, Operand] = {}
        self._shadows: dict[Value, Value] = {}
        self._originals: dict[Value, Value] = {}
        #: Changes to slices wait here, so that those of one stencil can share a pass.
        self._waiting: dict[Value, stencils.Changes] = {}

    def wants(self, operand: Operand) -> bool:
        return type(operand) is Value and root_of(operand) in self.active

    def share(self, stand_in: Value, original: Value) -> None:
        """Let a copy of a buffer have the same gradient as the buffer."""
        if original in self.active:
            self.active.add(stand_in)
            self._originals[stand_in] = self._originals.get(original, original)

    def has(self, array: Value) -> bool:
        root = self._originals.get(root_of(array), root_of(array))
        return root in self._pending or root in self._shadows or root in self._waiting

    def take(self, value: Value) -> Operand | None:
        """The whole gradient of a value, at the point where it is defined."""
        self._settle(value)
        if value not in self._shadows:
            return self._pending.pop(value, None)
        shadow = self._shadows.pop(value)
        return shadow if is_array(value) else emit.load(self.rec, shadow, 0)

    def take_or_zero(self, value: Value) -> Operand:
        found = self.take(value)
        return emit.zeros(self.rec, self.rec.settle(value).type) if found is None else found

    def shadow(self, value: Value) -> Value:
        """The memory that holds the gradient of a scalar, a buffer or a view."""
        rec = self.rec
        if value.node.op is Op.VIEW:
            base, indices = value.node.array, value.node.indices
            return views.view(rec, self.shadow(base), value.type.shape, indices)
        if value.node.op is Op.ALIAS:
            base = self.shadow(value.node.array)
            if value.type.dtype == base.type.dtype and base.type.is_dense():
                return emit.reshaped(rec, base, value.type.shape)
            raise GradientError(
                "this view reinterprets an array that is not contiguous, or changes its dtype. "
                "Copy the array first.",
                value.node.where,
            )
        root = self._originals.get(value, value)
        self._settle(root)
        if root not in self._shadows:
            start = self._pending.pop(root, root.type.dtype.type(0))
            kind = Array.dense(root.type.dtype, shape_of(root) if is_array(root) else [1])
            self._shadows[root] = rec.map(kind, Fn.CAST, [start])
        return self._shadows[root]

    def adopt(self, buffer: Value, gradient: Value) -> None:
        """`add`, of an array that nothing else uses and that may be changed in place."""
        if self.wants(buffer) and not self.has(buffer) and buffer not in self._originals:
            self._shadows[buffer] = gradient
        else:
            self.add(buffer, gradient)

    def clear(self, array: Value) -> Value:
        """The gradient of an array or view that a store replaces. It is zero from then on."""
        shadow = self.shadow(array)
        gradient = emit.fresh(self.rec, shadow)
        if (box := stencils.box_of(self.rec, array)) is None:
            emit.write(self.rec, Op.ASSIGN, [shadow, array.type.dtype.type(0)])
        else:
            self._changes(array).cleared = box
        return gradient

    def _changes(self, view: Value) -> stencils.Changes:
        root = self._originals.get(root_of(view), root_of(view))
        return self._waiting.setdefault(root, stencils.Changes())

    def _settle(self, root: Value) -> None:
        if (changes := self._waiting.pop(root, None)) is None:
            return
        if root not in self._shadows:
            kind = Array.dense(root.type.dtype, self.rec.settle(root).type.shape)
            self._shadows[root] = self.rec.value(kind, Op.ALLOC)
            changes.cleared = stencils.whole(root)
            if root in self._pending:
                changes.add(self.rec, changes.cleared, self._pending.pop(root))
        changes.apply(self.rec, self._shadows[root])

    def settle_all(self) -> None:
        """Nothing may wait across the edge of a region."""
        # A cleared buffer goes last, since the others' terms may be read straight from it.
        for root in sorted(self._waiting, key=lambda x: self._waiting[x].cleared is not None):
            self._settle(root)

    def add(self, operand: Operand, gradient: Operand) -> None:
        """Add to the gradient of an operand. One that was broadcast gets the sum."""
        if not self.wants(operand):
            return
        rec, operand = self.rec, value_in(operand)
        if not is_array(operand):
            gradient = emit.total(rec, gradient, range(len(shape_of(gradient))))
        gradient = emit.cast(rec, gradient, operand.type.dtype)
        if is_array(operand) and not is_array(gradient):
            gradient = emit.filled(rec, operand.type.shape, gradient)
        if operand.node.op.is_view:
            self._add_to_view(operand, value_in(gradient))
            return
        root = self._originals.get(operand) or operand
        if root in self._waiting:
            self._waiting[root].add(rec, stencils.whole(rec.settle(root)), gradient)
        elif root in self._shadows:
            if is_array(root):
                self._increase(self._shadows[root], gradient)
            else:
                self.add_at(root, [0], gradient)
        elif root in self._pending:
            self._pending[root] = emit.apply(rec, np.add, self._pending[root], gradient)
        else:
            self._pending[root] = gradient

    def add_at(self, array: Value, indices: list[Index], gradient: Operand) -> None:
        shadow = self.shadow(array)
        new = emit.apply(self.rec, np.add, emit.load(self.rec, shadow, *indices), gradient)
        emit.write(self.rec, Op.STORE, [shadow, new, *indices])

    def _increase(self, target: Value, gradient: Operand) -> None:
        emit.write(self.rec, Op.ASSIGN, [target, emit.apply(self.rec, np.add, target, gradient)])

    def _add_to_view(self, view: Value, gradient: Value) -> None:
        rec, base = self.rec, view.node.array
        if view.node.op is Op.ALIAS:
            if view.type.dtype != base.type.dtype:
                self.shadow(view)
            self.add(base, emit.reshaped(rec, gradient, base.type.shape))
            return
        indices = view.node.indices
        shape, whole = rec.settle(view).type.shape, rec.settle(base).type.shape
        moved = [[AXES.index(a) for a in atoms(index) if a in AXES] for index in indices]
        used = sorted({axis for group in moved for axis in group})
        summed = emit.total(rec, gradient, [k for k in range(len(shape)) if k not in used])
        if _covers(indices, shape, whole):
            if is_array(summed):
                owners = [next(j for j, group in enumerate(moved) if k in group) for k in used]
                summed = views.view(rec, summed, whole, [AXIS[j] for j in owners])
            self.add(base, summed)
        elif (box := stencils.box_of(rec, view)) is not None:
            self._changes(view).add(rec, box, gradient)
        elif not used:
            self.add_at(base, indices, summed)
        else:
            kept = [shape[k] for k in used]
            places = [AXIS[used.index(k)] if k in used else 0 for k in range(len(shape))]
            target = views.view(rec, self.shadow(view), kept, places)
            if all(len(group) < 2 for group in moved):
                self._increase(target, summed)
            else:  # Sliding windows name an element more than once.
                where = [emit.positions(rec, index, kept) for index in target.node.indices]
                emit.write(rec, Op.SCATTER, [target.node.array, summed, *where], np.add)


def _covers(indices: list[Index], shape: tuple[Index, ...], whole: tuple[Index, ...]) -> bool:
    """Whether a view only permutes, repeats and drops axes of length one."""
    axes = [AXIS.index(index) for index in indices if index in AXIS]
    return len(set(axes)) == len(axes) and all(
        shape[AXIS.index(index)] == size if index in AXIS else index == 0 and size == 1
        for index, size in zip(indices, whole, strict=True)
    )
