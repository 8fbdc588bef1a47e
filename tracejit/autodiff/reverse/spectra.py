"""The backward pass of `eigvalsh`, where that pass is itself going to be differentiated.

At a repeated eigenvalue, the second derivative needs to know how the eigenvalues' cotangent changes
as they part (`ops/derivatives/spectra.py`). One forward sweep, over all that has been recorded
since the decomposition, gives that. It is the whole answer only if the cotangent has no other way
to know the eigenvalues, so the trace must hold no other decomposition.
"""

from __future__ import annotations

from collections.abc import Sequence

from tracejit.autodiff.annotations import Annotation
from tracejit.autodiff.common import emit, linear, routines
from tracejit.autodiff.forward.sweep import add_tangents
from tracejit.ir.nodes import Node, walk
from tracejit.ir.values import Operand
from tracejit.ops.derivatives.spectra import eigenvalue_adjoint
from tracejit.ops.recorder import Recorder
from tracejit.ops.views import AXIS


def sole_decomposition(nodes: Sequence[Node]) -> Node | None:
    """The one `eigh` among these nodes, if it is real and outside all their loops and branches."""
    found = [node for node in walk(nodes) if routines.routine_of(node) in ("eigh", "svd")]
    if len(found) != 1 or found[0] not in nodes or routines.routine_of(found[0]) != "eigh":
        return None
    return found[0] if found[0].results[1].type.dtype.kind == "f" else None


def adjoint(rec: Recorder, node: Node, primal: emit.Primal, g: Operand) -> Operand:
    """The gradient by the matrix, given that by the eigenvalues. `node` is in `rec.body`."""
    (matrix, triangle), kind = routines.operands(node), rec.canonical(node.result).type
    matrix = primal(matrix)
    with emit.inserting(rec, rec.body, node, after=True):
        steps = emit.positions(rec, AXIS[kind.ndim - 1], kind.shape)
        seed = emit.fresh(rec, emit.cast(rec, steps, kind.dtype))
    later = rec.body[rec.body.index(seed.node) + 1 :]
    ((parted,),) = add_tangents(rec, later, [{node.result: seed}], [g])
    parted = emit.fresh(
        rec, emit.zeros(rec, kind) if parted is None else parted, Annotation(stop=True)
    )
    found: Operand = linear.traced(rec, node, eigenvalue_adjoint, matrix, triangle, g, parted)[0]
    return found
