"""Which nodes can become machine code."""

from __future__ import annotations

from tracejit.backend import elements, samplers
from tracejit.backend.abi.ufunc_loops import loop_symbol
from tracejit.ir.compiled_routines import Routine
from tracejit.ir.nodes import Node
from tracejit.ir.ops import Op
from tracejit.ir.originals import np
from tracejit.ir.values import DType, is_array, type_of

#: These may have a packed array as an operand. A library's routine needs aligned ones.
_TAKE_PACKED = frozenset({
    Op.MAP, Op.REDUCE, Op.VIEW, Op.ALIAS, Op.LOAD, Op.STORE, Op.ASSIGN, Op.GATHER, Op.SCATTER,
    Op.LOOP, Op.JUMP,
})  # fmt: skip


def dtypes_of(node: Node) -> tuple[DType, ...]:
    """The dtypes of a ufunc's operands and results. What it changes in place counts once."""
    return tuple(type_of(x).dtype for x in (*node.inputs, *node.results[node.in_place :]))


def is_supported(node: Node) -> bool:
    is_packed = any(is_array(x) and x.type.is_packed for x in node.inputs)
    if is_packed and node.op not in _TAKE_PACKED:
        return False
    if node.op is Op.ROUTINE:
        return isinstance(node.fn, Routine) or loop_symbol(node.fn, dtypes_of(node)) is not None
    if node.op is Op.DRAW:
        return samplers.is_available(samplers.symbol_of(node.fn))
    if node.op is Op.MAP and isinstance(node.fn, np.ufunc):
        return elements.supports(node.fn, dtypes_of(node))
    return True
