"""Copying the small part of an array that an update of the whole array repeats."""

from __future__ import annotations

from dataclasses import replace

from tracejit.analysis.alias import Aliases
from tracejit.ir.nodes import Node, Op, walk
from tracejit.ir.poly import Poly, atoms, substitute
from tracejit.ir.values import AXES, Array, Value, is_array


def copy_repeated_operands(body: list[Node]) -> None:
    """In `a -= a[:, :1] * a[0]`, copy the row and the column, and not the whole result.

    The update then reads only the elements that it writes, and can run in place.
    """
    aliases = Aliases(body, inputs_overlap=False)
    for region in [body, *(node.body for node in walk(body))]:
        local, copies = set(region), dict[Node, list[Node]]()
        for assign in region:
            users = [assign] if assign.op is Op.ASSIGN else []
            for user in users:
                for k, operand in enumerate(user.inputs):
                    if not is_array(operand) or (user is assign and k == 0):
                        continue
                    if operand.node.op is Op.MAP and operand.node in local:
                        users += [operand.node] * (operand.node not in users)
                    elif _repeats(operand) and aliases.may_alias(operand, assign.inputs[0]):
                        nodes = _copied(operand, user)
                        copies.setdefault(user, []).extend(nodes)
                        user.inputs[k] = nodes[-1].result
        region[:] = [node for last in region for node in (*copies.get(last, ()), last)]


def _moving_axes(view: Value) -> list[int]:
    used = {atom for index in view.node.inputs[1:] for atom in atoms(index)}
    return [k for k in range(view.type.ndim) if AXES[k] in used]


def _repeats(array: Value) -> bool:
    if array.node.op is not Op.VIEW:
        return False
    moving = _moving_axes(array)
    return any(size != 1 and k not in moving for k, size in enumerate(array.type.shape))


def _copied(view: Value, user: Node) -> list[Node]:
    """Nodes that take the view without its repeats, copy it, and repeat the copy."""
    kind, moving, (base, *indices) = view.type, _moving_axes(view), view.node.inputs
    renumbered = {AXES[axis]: Poly.of(AXES[k]) for k, axis in enumerate(moving)}
    shape = tuple(kind.shape[axis] for axis in moving)
    order = tuple(moving.index(axis) for axis in kind.order if axis in moving)
    compact = Node(Op.VIEW, [base, *(substitute(index, renumbered) for index in indices)])
    strides = tuple(kind.strides[axis] for axis in moving)
    copy = Node(
        Op.MAP, [compact.define(Array(kind.dtype, shape, strides, order))], "cast", keep=True
    )
    dense = Array.dense(kind.dtype, shape, order)
    repeated = Node(Op.VIEW, [copy.define(dense), *(Poly.of(AXES[axis]) for axis in moving)])
    steps = dict(zip(moving, dense.strides, strict=True))
    repeated.define(replace(kind, strides=tuple(steps.get(k, 0) for k in range(kind.ndim))))
    for node in (compact, copy, repeated):
        node.where, node.snapshot = user.where, user.snapshot
    return [compact, copy, repeated]
