"""Using other operands in place of some values, throughout a region."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tracejit.ir.nodes import Node, Snapshot, walk
from tracejit.ir.poly import Poly, substitute
from tracejit.ir.values import Array, Operand, Value, sizes_in


def replaced(operand: Operand, values: Mapping[Value, Operand]) -> Operand:
    if type(operand) is Value:
        return values.get(operand, operand)
    return substitute(operand, values) if type(operand) is Poly else operand


def replace_values(body: Sequence[Node], values: Mapping[Value, Operand]) -> None:
    """Use other operands in place of these values, everywhere in `body`."""
    if not values:
        return
    seen: set[Snapshot] = set()
    for node in walk(body):
        replace_in(node, values)
        for snapshot in node.snapshot, node.redo:
            if snapshot is not None and snapshot not in seen:
                seen.add(snapshot)
                snapshot.operands = [replaced(x, values) for x in snapshot.operands]


def replace_in(node: Node, values: Mapping[Value, Operand]) -> None:
    node.inputs = [replaced(operand, values) for operand in node.inputs]
    for result in node.results:
        if isinstance(result.type, Array):
            result.type = retyped(result.type, values)


def retyped(kind: Array, values: Mapping[Value, Operand]) -> Array:
    if not any(atom in values for atom in sizes_in(kind)):
        return kind
    shape = tuple(substitute(size, values) for size in kind.shape)
    strides = tuple(substitute(stride, values) for stride in kind.strides)
    return replace(kind, shape=shape, strides=strides)
