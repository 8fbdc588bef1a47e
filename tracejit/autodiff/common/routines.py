"""Finding a node's rules in `ops/derivatives/`, and repeating a linear routine."""

from __future__ import annotations

import sys
from collections.abc import Callable, Container, Sequence
from typing import Any

from tracejit.autodiff.common import emit
from tracejit.ir import routines
from tracejit.ir.nodes import Node
from tracejit.ir.ops import Op
from tracejit.ir.originals import np
from tracejit.ir.values import Array, Operand, Value, type_of
from tracejit.ops.derivatives import complexes, special
from tracejit.ops.derivatives.steps import record_routine, unknown
from tracejit.ops.recorder import Recorder
from tracejit.ops.table import TANGENTS

#: A routine's operands follow `routines.run`, its name and its results' dtypes.
_FIRST = 3


def routine_of(node: Node) -> str | None:
    """The name of the routine in `ir/routines.py` that a node calls, if it does."""
    is_routine = node.op is Op.PYTHON and node.inputs and node.inputs[0] is routines.run
    return str(node.inputs[1]) if is_routine else None


def has_complex_operand(node: Node) -> bool:
    return any(type_of(x).dtype.kind == "c" for x in node.inputs)


def rules_of(
    node: Node, active: Container[Value] = ()
) -> Sequence[Callable[..., Any] | None] | None:
    """The node's rule for each of its `operands`, if it has them in plain NumPy.

    A routine may have other rules, under `(name, k)`, for when its k-th result is `active`.
    """
    if name := routine_of(node):
        keys = [(name, k) for k, result in enumerate(node.results) if result in active]
        return next((TANGENTS[key] for key in (*keys, name) if key in TANGENTS), None)
    if node.op not in (Op.MAP, Op.ROUTINE):
        return None
    fn = node.fn
    if has_complex_operand(node) and fn not in complexes.LIKE_REAL:
        return complexes.RULES.get(fn, [unknown] * len(node.inputs))
    name = fn.__name__ if type(fn) is np.ufunc else ""
    if getattr(sys.modules.get("scipy.special"), name, None) is fn:
        return special.RULES.get(name)
    return TANGENTS.get(fn)


def operands(node: Node) -> list[Operand]:
    return node.inputs[_FIRST:] if routine_of(node) else node.inputs


def is_linear(node: Node, varies: Callable[[Operand], bool]) -> bool:
    """Whether a node is a linear routine, none of whose parameters varies."""
    return routine_of(node) in routines.LINEAR and not any(map(varies, operands(node)[1:]))


def repeat(
    rec: Recorder, node: Node, x: Operand, parameters: Sequence[Operand], like: Any, adjoint: bool
) -> Value:
    """Apply a linear routine, or its adjoint, to `x`. The result's dtype and shape are `like`'s."""
    kind = Array.dense(like.dtype, like.shape)
    name, flag = node.inputs[1], operands(node)[1] != adjoint
    call = record_routine(rec, name, [kind], [x, flag, *parameters])
    call.snapshot = None
    return emit.fresh(rec, call.result)
