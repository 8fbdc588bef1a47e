"""The adjoints of a backward pass that is being recorded.

An adjoint stays a plain value for as long as it can, because plain values fuse. It moves to a
*shadow*, a buffer of the same shape as its root, when only a part of it changes or when a loop or
branch has to add to it.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from tracejit.autodiff.common import emit
from tracejit.autodiff.errors import GradientError
from tracejit.autodiff.reverse import stencils
from tracejit.ir.nodes import Node, root_of
from tracejit.ir.ops import Fn, Op
from tracejit.ir.originals import np
from tracejit.ir.poly import Index, atoms
from tracejit.ir.values import AXES, Array, Operand, Value, is_array, shape_of, sizes_in, value_in
from tracejit.ops import views
from tracejit.ops.recorder import Recorder
from tracejit.ops.views import AXIS


class Adjoints:
    """The adjoint of each active root. One that is in none of the tables is zero."""

    def __init__(self, rec: Recorder, active: set[Value]) -> None:
        self.rec, self.active = rec, active
        #: The adjoints that are plain values, and those that are in shadows.
        self._values: dict[Value, Operand] = {}
        self._shadows: dict[Value, Value] = {}
        #: For a copy that shares an adjoint, the root that owns it.
        self._originals: dict[Value, Value] = {}
        #: Updates of slices wait here, so that those of one stencil can share a pass.
        self._deferred: dict[Value, stencils.SliceUpdates] = {}
        #: Sums for parts of a root wait too, with their views, so that all the sums can share one.
        self._sums: dict[Value, list[tuple[Value, Value]]] = {}
        #: The backward loops that are being recorded, each after the body that holds it.
        self._loops: list[tuple[list[Node], Node]] = []

    @contextlib.contextmanager
    def inside(self, loop: Node) -> Iterator[None]:
        """Record the body of a backward loop."""
        self._loops.append((self.rec.body, loop))
        with self.rec.inside(loop):
            yield
        self._loops.pop()

    def _zeros_ahead(self, kind: Array) -> Value | None:
        """Zeros that are made before the outermost loop at which their sizes are known."""
        for body, loop in self._loops:
            if all(size.since < loop.serial for size in sizes_in(kind)):
                with emit.inserting(self.rec, body, loop):
                    return emit.filled(self.rec, kind.shape, kind.dtype.type(0))
        return None

    def wants(self, operand: Operand) -> bool:
        """Whether the operand is active, so that a cotangent for it is worth computing."""
        return type(operand) is Value and root_of(operand) in self.active

    def share(self, stand_in: Value, original: Value) -> None:
        """Let a copy of a buffer have the same adjoint as the buffer."""
        if original in self.active:
            self.active.add(stand_in)
            self._originals[stand_in] = self._originals.get(original, original)

    def _owner(self, value: Value) -> Value:
        root = root_of(value)
        return self._originals.get(root, root)

    def has(self, array: Value) -> bool:
        """Whether anything has been added to the adjoint of this value's root."""
        root = self._owner(array)
        return any(root in x for x in (self._values, self._shadows, self._deferred, self._sums))

    def take(self, value: Value) -> Operand | None:
        """Remove and return an adjoint, which is complete once the sweep reaches its definition."""
        self._flush(value)
        if value not in self._shadows:
            return self._values.pop(value, None)
        shadow = self._shadows.pop(value)
        return shadow if is_array(value) else emit.load(self.rec, shadow, 0)

    def take_or_zero(self, value: Value) -> Operand:
        found = self.take(value)
        return emit.zeros(self.rec, self.rec.canonical(value).type) if found is None else found

    def shadow(self, value: Value) -> Value:
        """The memory that holds the adjoint of a scalar, a buffer or a view."""
        rec = self.rec
        if value.node.op is Op.VIEW:
            base, indices = value.node.array, value.node.indices
            return views.view(rec, self.shadow(base), value.type.shape, indices)
        if value.node.op is Op.ALIAS:
            base = self.shadow(value.node.array)
            if value.node.fn in (Fn.REAL, Fn.IMAG) and 0 not in base.type.strides:
                return views.part(rec, base, value.node.fn)
            if value.type.dtype == base.type.dtype and base.type.is_dense():
                return emit.reshaped(rec, base, value.type.shape)
            raise GradientError(
                "this view reinterprets an array that is not contiguous, or changes its dtype. "
                "Copy the array first.",
                value.node.where,
            )
        root = self._owner(value)
        self._flush(root)
        if root not in self._shadows:
            start = self._values.pop(root, root.type.dtype.type(0))
            kind = Array.dense(root.type.dtype, shape_of(root) if is_array(root) else [1])
            self._shadows[root] = rec.map(kind, Fn.CAST, [start])
        return self._shadows[root]

    def adopt(self, buffer: Value, cotangent: Value) -> None:
        """Like `add`, for a cotangent that nothing else uses, and so can become the shadow."""
        if self.wants(buffer) and not self.has(buffer) and buffer not in self._originals:
            self._shadows[buffer] = cotangent
        else:
            self.add(buffer, cotangent)

    def clear(self, array: Value) -> Value:
        """Return the adjoint of an array or view that a store overwrites, and set it to zero."""
        shadow = self.shadow(array)
        cotangent = emit.fresh(self.rec, shadow)
        if (box := stencils.box_of(self.rec, array)) is None:
            emit.write(self.rec, Op.ASSIGN, [shadow, array.type.dtype.type(0)])
        else:
            self._updates_of(array).cleared = box
        return cotangent

    def _updates_of(self, view: Value) -> stencils.SliceUpdates:
        return self._deferred.setdefault(self._owner(view), stencils.SliceUpdates())

    def _flush(self, root: Value) -> None:
        sums = self._sums.pop(root, ())
        self._flush_slices(root)
        for view, summed in sums:
            self._add_to_part(view, summed)

    def _flush_slices(self, root: Value) -> None:
        if (updates := self._deferred.pop(root, None)) is None:
            return
        if root not in self._shadows:
            kind = Array.dense(root.type.dtype, self.rec.canonical(root).type.shape)
            self._shadows[root] = self.rec.value(kind, Op.ALLOC)
            updates.cleared = stencils.whole(root)
            if root in self._values:
                updates.add(self.rec, updates.cleared, self._values.pop(root))
        updates.apply(self.rec, self._shadows[root], self._zeros_ahead)

    def flush_all(self) -> None:
        """Record all deferred updates, as is needed before entering or leaving a region."""
        # A cleared buffer goes last, since the others' terms may be read straight from it.
        for root in sorted(self._deferred, key=lambda x: self._deferred[x].cleared is not None):
            self._flush(root)
        for root in list(self._sums):
            self._flush(root)

    def add(self, operand: Operand, cotangent: Operand) -> None:
        """Add a cotangent to an operand's adjoint, summing over the axes that were broadcast."""
        if not self.wants(operand):
            return
        rec, operand = self.rec, value_in(operand)
        if not is_array(operand):
            cotangent = emit.total(rec, cotangent, range(len(shape_of(cotangent))))
        cotangent = emit.cast(rec, cotangent, operand.type.dtype)
        if is_array(operand) and not is_array(cotangent):
            cotangent = emit.filled(rec, operand.type.shape, cotangent)
        if operand.node.op.is_view:
            self._add_to_view(operand, value_in(cotangent))
            return
        root = self._owner(operand)
        if root in self._deferred:
            self._deferred[root].add(rec, stencils.whole(rec.canonical(root)), cotangent)
        elif root in self._shadows:
            if is_array(root):
                self._increase(self._shadows[root], cotangent)
            else:
                self.add_at(root, [0], cotangent)
        elif root in self._values:
            self._values[root] = emit.apply(rec, np.add, self._values[root], cotangent)
        else:
            self._values[root] = cotangent

    def add_at(self, array: Value, indices: list[Index], cotangent: Operand) -> None:
        shadow = self.shadow(array)
        new = emit.apply(self.rec, np.add, emit.load(self.rec, shadow, *indices), cotangent)
        emit.write(self.rec, Op.STORE, [shadow, new, *indices])

    def _increase(self, target: Value, cotangent: Operand) -> None:
        emit.write(self.rec, Op.ASSIGN, [target, emit.apply(self.rec, np.add, target, cotangent)])

    def _add_to_view(self, view: Value, cotangent: Value) -> None:
        rec, base = self.rec, view.node.array
        if view.node.op is Op.ALIAS and view.node.fn in (Fn.REAL, Fn.IMAG):
            both = emit.Term.of(rec, emit.cast(rec, cotangent, base.type.dtype))
            self.add(base, (both if view.node.fn is Fn.REAL else both * 1j).operand)
            return
        if view.node.op is Op.ALIAS:
            if view.type.dtype != base.type.dtype:
                self.shadow(view)
            self.add(base, emit.reshaped(rec, cotangent, base.type.shape))
            return
        indices = view.node.indices
        shape, whole = rec.canonical(view).type.shape, rec.canonical(base).type.shape
        used = _moving_axes(indices)
        moved = [_moving_axes([index]) for index in indices]
        summed = emit.total(rec, cotangent, [k for k in range(len(shape)) if k not in used])
        if _covers(indices, shape, whole):
            if is_array(summed):
                owners = [next(j for j, group in enumerate(moved) if k in group) for k in used]
                summed = views.view(rec, summed, whole, [AXIS[j] for j in owners])
            self.add(base, summed)
        elif (box := stencils.box_of(rec, view)) is not None:
            self._updates_of(view).add(rec, box, cotangent)
        elif not used:
            self.add_at(base, indices, summed)
        elif len(used) < len(shape):
            self._sums.setdefault(self._owner(view), []).append((view, value_in(summed)))
        else:
            self._add_to_part(view, cotangent)

    def _add_to_part(self, view: Value, summed: Value) -> None:
        """Add a cotangent that lacks the axes along which the view only repeats its elements."""
        rec, indices = self.rec, view.node.indices
        shape, used = rec.canonical(view).type.shape, _moving_axes(indices)
        kept = [shape[k] for k in used]
        places = [AXIS[used.index(k)] if k in used else 0 for k in range(len(shape))]
        target = views.view(rec, self.shadow(view), kept, places)
        if all(len(_moving_axes([index])) < 2 for index in indices):
            self._increase(target, summed)
        else:  # Sliding windows name an element more than once.
            where = [emit.positions(rec, index, kept) for index in target.node.indices]
            emit.write(rec, Op.SCATTER, [target.node.array, summed, *where], np.add)


def _moving_axes(indices: list[Index]) -> list[int]:
    return sorted({AXES.index(atom) for index in indices for atom in atoms(index) if atom in AXES})


def _covers(indices: list[Index], shape: tuple[Index, ...], whole: tuple[Index, ...]) -> bool:
    """Whether a view only permutes, repeats and drops axes of length one."""
    axes = [AXIS.index(index) for index in indices if index in AXIS]
    return len(set(axes)) == len(axes) and all(
        shape[AXIS.index(index)] == size if index in AXIS else index == 0 and size == 1
        for index, size in zip(indices, whole, strict=True)
    )
