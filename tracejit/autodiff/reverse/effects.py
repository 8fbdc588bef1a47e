"""Preparing the Python calls in loops and branches for a replay, which does not make them again.

    for i in range(n):              for i in range(n):
        rng.shuffle(order)    ->        rng.shuffle(order)
                                        order[...] = order.copy()

The added store changes nothing in the forward pass. But its value is checkpointed like any other
result of a side effect, so a replay sees what the call did to the array. Where no checkpoint is
possible, a run-time test raises if the call has changed the array.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from tracejit.autodiff.annotations import annotate
from tracejit.autodiff.common import emit, memory
from tracejit.autodiff.common.escapes import changed_by, is_opaque, only_draws, reports
from tracejit.autodiff.errors import GradientError
from tracejit.autodiff.reverse.checkpoint import always_run
from tracejit.ir.nodes import Node, root_of, walk
from tracejit.ir.ops import Op
from tracejit.ir.python import operations as py
from tracejit.ir.python.operations import Operation
from tracejit.ir.values import Access, Array, Object, Value, is_array
from tracejit.ops.recorder import Recorder

_UNCHANGING = (str, bytes, int, range, frozenset)


def expose_effects(rec: Recorder, nodes: Sequence[Node], active: set[Value]) -> None:
    """Make explicit what Python calls in regions do to the arrays that active values read."""
    order = list(walk(nodes))
    effects = [node for node in order if node.effect and not reports(node)]
    if not effects:
        return
    handed = {x for node in effects for x in node.inputs if type(x) is Value}
    constants = memory.feeding(order, active) - active
    # These run once in every iteration of an outermost loop, so a history can keep their results.
    kept = {node for loop in nodes if loop.op is Op.LOOP for node in always_run(loop)}
    for body in [x.body for x in order if x.op.is_control_flow]:
        for node, following in itertools.pairwise(body[:]):
            for array in filter(is_array, changed_by(node)) if is_opaque(node) else ():
                if root_of(array) in constants and array.type.access == Access.WRITEABLE:
                    if node in kept:
                        _write_back(rec, body, following, array)
                    else:
                        _refuse_changes(rec, body, node, following, array)
            if node.op is Op.PYTHON and not node.effect and _reads_state(node, handed):
                annotate(node, fleeting=True)


def _python(rec: Recorder, operation: Operation, *operands: Any) -> Node:
    return annotate(emit.python(rec, operation, *operands, effect=True), custom=True)


def _write_back(rec: Recorder, body: list[Node], following: Node, array: Value) -> None:
    """Record as a store whatever the call before `following` has done to an array."""
    with emit.inserting(rec, body, following):
        kind = Array.dense(array.type.dtype, array.type.shape)
        emit.write(rec, Op.ASSIGN, [array, _python(rec, py.CallMethod("copy"), array).define(kind)])


def _refuse_changes(
    rec: Recorder, body: list[Node], call: Node, following: Node, array: Value
) -> None:
    with emit.inserting(rec, body, call):
        before = _python(rec, py.CallMethod("tobytes"), array).define(Object(bytes))
    with emit.inserting(rec, body, following):
        _python(rec, py.CALL, _must_be_unchanged, call.where, array, before).define(Object())


def _must_be_unchanged(where: Any, array: Any, before: bytes) -> None:
    if array.tobytes() != before:
        raise GradientError(
            "the gradient needs an array that Python code changes inside a branch, a while loop "
            "or nested loops. Compute it beforehand.",
            where,
        )


def refuse_resized_arrays(rec: Recorder, forward: Sequence[Node], backward: Sequence[Node]) -> None:
    """Test that no Python call has changed the shape or dtype of an array that `backward` reads.

    The forward pass tests an array again only if it goes on to use that array itself.
    """
    effects = [node for node in walk(forward) if node.effect]
    if not backward or not any(map(_may_reach_arrays, effects)):
        return
    handed = {root_of(x) for node in effects for x in node.inputs if is_array(x)}
    with emit.inserting(rec, rec.body, backward[0]):
        for array in filter(is_array, memory.free_roots(backward)):
            if array.born == 0 or array in handed:
                operands = _must_keep_type, rec.where, array, array.type.dtype, *array.type.shape
                _python(rec, py.CALL, *operands).define(Object())


def _may_reach_arrays(effect: Node) -> bool:
    return py.stubbed_call(effect) is not None and not only_draws(effect)


def _must_keep_type(where: Any, array: Any, dtype: Any, *shape: int) -> None:
    if array.dtype != dtype or array.shape != shape:
        raise GradientError(
            "Python code has changed the shape or dtype of an array that the gradient needs. "
            "Let it change a copy.",
            where,
        )


def _reads_state(node: Node, handed: set[Value]) -> bool:
    """Whether a node is a user's call that is given an object which a side effect can reach."""
    objects = [x for x in node.inputs if type(x) is Value and type(x.type) is Object]
    return node.can_exit and any(
        x.type.cls not in _UNCHANGING and (x in handed or x.node is None or not x.node.removable)
        for x in objects
    )
