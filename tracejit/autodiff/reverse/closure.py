"""Taking a backward pass out of its trace, so that it can run later and more than once.

    y = np.sin(x)                       y = np.sin(x);  kept = x.copy()
    dx = dy * np.cos(x)         ->      def backward(kept, dy): return dy * np.cos(kept)

What the pass reads of the forward pass are its *residuals*. They become its parameters, and the
caller keeps their values. A backward pass never writes to a primal, so they serve every call.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tracejit.analysis.alias import is_new, may_be_absent
from tracejit.autodiff.annotations import mark_backward
from tracejit.autodiff.common import emit
from tracejit.autodiff.common.activity import operands_of
from tracejit.autodiff.common.replay import Replay
from tracejit.autodiff.errors import GradientError
from tracejit.ir.closed import ClosedFunction
from tracejit.ir.nodes import Node, defined_in, under_views, walk
from tracejit.ir.ops import Op
from tracejit.ir.substitution import retyped
from tracejit.ir.values import AXES, Array, Operand, Value, is_array, sizes_in, values_in
from tracejit.ops.recorder import Recorder
from tracejit.ops.views import AXIS


def residuals_of(rec: Recorder, region: Node, cotangents: Sequence[Value]) -> list[Value]:
    """The values from outside that a region reads, apart from its `cotangents`. Arrays are last."""
    nodes = list(walk(region.body))
    operands = [rec.canonical(x) for node in nodes for x in (*operands_of(node), *node.results)]
    found = under_views(x for operand in (*operands, *cotangents) for x in values_in(operand))
    found = under_views([*found, *(y for x in found for y in sizes_in(rec.canonical(x).type))])
    own = defined_in([region]).union(AXES, cotangents)
    return sorted((x for x in found if x not in own), key=is_array)


def kept(rec: Recorder, residual: Value, exposed: set[Value]) -> Operand:
    """A residual that nothing will change. `exposed` are the roots that the caller gets."""
    if not is_array(residual):
        return rec.canonical(residual.operand)
    if may_be_absent(residual):
        raise GradientError(
            "the pullback needs an array that is None or unset on some path. Give it a value.",
            residual.node.where,
        )
    is_private = is_new(residual) and residual not in exposed
    return residual if is_private else emit.fresh(rec, residual)


def close(rec: Recorder, region: Node, parameters: Sequence[Value]) -> ClosedFunction:
    """A copy of a region that shares no value with the trace. Each array parameter is dense."""
    header, clone = Node(Op.PYTHON), Replay(rec, set(), {})
    for value in parameters:
        clone.define(header, [value], dense=True)
    copy = Node(Op.BLOCK)
    with rec.elsewhere(copy):
        emit.jump(rec, copy, clone.whole(region))
    for node in walk(copy.body):
        node.snapshot = None
    return ClosedFunction(tuple(header.results), copy)


def splice(rec: Recorder, function: ClosedFunction, arguments: Sequence[Operand]) -> list[Operand]:
    """Record a call. The arrays must have the layout of their parameters."""
    clone, start = Replay(rec, set(), {}), len(rec.body)
    for parameter, argument in zip(function.parameters, arguments, strict=True):
        if is_array(argument):  # The function knows its sizes by other names.
            kind: Array = replace(retyped(parameter.type, clone.env), access=argument.type.access)
            argument = rec.value(kind, Op.VIEW, [argument, *AXIS[: kind.ndim]])
        clone.env[parameter] = argument
    where, results = rec.where, clone.whole(function.region)
    rec.where = where
    for node in walk(rec.body[start:]):
        mark_backward(node)
    return results
