"""The form in which an adjoint enters or leaves a backward loop or branch."""

from __future__ import annotations

from collections.abc import Sequence

from tracejit.autodiff.common import emit
from tracejit.ir.nodes import root_of
from tracejit.ir.ops import Fn
from tracejit.ir.values import Array, Operand, Scalar, Value, is_array, shape_of
from tracejit.ops import views
from tracejit.ops.recorder import Recorder
from tracejit.ops.views import AXIS


def sized_as(rec: Recorder, primal: Operand, gradient: Operand) -> Operand:
    """A gradient whose sizes have the names of its primal's, which they equal."""
    shape = shape_of(rec.canonical(primal))
    if not is_array(gradient) or not shape or rec.canonical(gradient).type.shape == shape:
        return gradient
    return emit.fresh(rec, views.view(rec, gradient, shape, AXIS[: len(shape)]))


def dense_copy(rec: Recorder, gradient: Operand) -> Operand:
    if not is_array(gradient):
        return gradient
    return rec.map(adjoint_type(gradient), Fn.CAST, [gradient])


def distinct(rec: Recorder, gradients: Sequence[Operand]) -> list[Operand]:
    """Copy as needed, so that each array that a backward loop carries is its own buffer."""
    result: list[Operand] = []
    for x in gradients:
        is_own = is_array(x) and root_of(x) is x and x.type == adjoint_type(x)
        result.append(x if is_own and not any(x is y for y in result) else dense_copy(rec, x))
    return result


def adjoint_type(value: Value) -> Array | Scalar:
    dtype = value.type.dtype
    return Array.dense(dtype, value.type.shape) if is_array(value) else Scalar(dtype)
