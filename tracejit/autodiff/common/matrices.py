"""Arranging a batch of contractions as one product of matrices."""

from __future__ import annotations

from collections.abc import Sequence

from tracejit import tuning
from tracejit.autodiff.common import emit
from tracejit.ir.nodes import Node
from tracejit.ir.ops import Op
from tracejit.ir.originals import math
from tracejit.ir.poly import Index, atoms, product
from tracejit.ir.python.expressions import estimate
from tracejit.ir.values import AXES, Array, Operand, Value, is_array, shape_of
from tracejit.ops import views
from tracejit.ops.recorder import Recorder
from tracejit.ops.views import AXIS

#: The axes of an array, in groups that each become one axis of a stack of matrices.
Groups = Sequence[Sequence[int]]


def merged(rec: Recorder, array: Value, groups: Groups) -> Value:
    """An array in a form that BLAS takes. It must be a broadcast along any axis in no group."""
    axes, shape = [axis for group in groups for axis in group], array.type.shape
    indices = [AXIS[axes.index(k)] if k in axes else 0 for k in range(len(shape))]
    moved = views.view(rec, array, [shape[axis] for axis in axes], indices)
    if all(len(group) == 1 for group in groups):
        *_, down, across = moved.type.strides
        if 1 in (down, across) and 0 not in (down, across):
            return moved
    return emit.reshaped(rec, moved, [product(shape[axis] for axis in x) for x in groups])


def split(rec: Recorder, matrices: Value, groups: Groups, shape: Sequence[Index]) -> Value:
    """The reverse of `merged`: the axes in `groups`, in rising order, with sizes from `shape`."""
    axes = [axis for group in groups for axis in group]
    rising = sorted(axes)
    apart = emit.reshaped(rec, matrices, [shape[axis] for axis in axes])
    indices = [AXIS[rising.index(axis)] for axis in axes]
    return views.view(rec, apart, [shape[axis] for axis in rising], indices)


def _moving_axes(operand: Operand) -> set[int]:
    """The axes along which an operand is not a broadcast."""
    if is_array(operand) and operand.node.op is Op.VIEW:
        used = {atom for index in operand.node.indices for atom in atoms(index)}
        return {k for k in range(operand.type.ndim) if AXES[k] in used}
    return set(range(len(shape_of(operand))))


def plan_product(
    front: Sequence[Index], node: Node, a: Operand, b: Operand
) -> tuple[Groups, list[int], list[int], list[int]] | None:
    """Which axes form the stack, rows, inner axis and columns, or None if loops do as well.

    `node` sums `a * b`. The axes are counted with a batch's in `front`, which only `a` has.
    """
    kind: Array = node.array.type
    if not all(
        is_array(x) and x.type.dtype == kind.dtype and kind.dtype.char in "fd" for x in (a, b)
    ):
        return None
    kept = [axis for axis in range(kind.ndim) if axis not in node.axes]
    in_a, in_b = _moving_axes(a), _moving_axes(b)
    stack = [[axis + 1] for axis in kept if axis in in_a and axis in in_b]
    rows = [0, *(axis + 1 for axis in kept if axis in in_a and axis not in in_b)]
    inner = [axis + 1 for axis in sorted(node.axes)]
    columns = [axis + 1 for axis in kept if axis not in in_a]
    shape = [*front, *kind.shape]
    sides = [estimate(product(shape[axis] for axis in x)) for x in (rows, inner, columns)]
    is_large = min(sides) >= tuning.MIN_BLAS_SIDE and math.prod(sides) >= tuning.MIN_BLAS_WORK
    return (stack, rows, inner, columns) if is_large else None
