"""Which nodes can become machine code."""

from __future__ import annotations

from tracejit.backend import elements, samplers
from tracejit.backend.abi.ufunc_loops import loop_symbol
from tracejit.ir.nodes import Node
from tracejit.ir.ops import Op
from tracejit.ir.originals import np
from tracejit.ir.values import DType, type_of


def dtypes_of(node: Node) -> tuple[DType, ...]:
    return tuple(type_of(x).dtype for x in (*node.inputs, *node.results))


def is_supported(node: Node) -> bool:
    if node.op is Op.ROUTINE:
        return loop_symbol(node.fn, dtypes_of(node)) is not None
    if node.op is Op.DRAW:
        return samplers.is_available(samplers.symbol_of(node.fn))
    if node.op is Op.MAP and isinstance(node.fn, np.ufunc):
        return elements.supports(node.fn, dtypes_of(node))
    return True
