"""Copying the nodes of a batch's loop, with their checks and polls."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tracejit.ir.nodes import Node, jumps_to, walk
from tracejit.ir.ops import Op
from tracejit.ir.poly import Index, atoms
from tracejit.ir.substitution import replaced, retyped
from tracejit.ir.values import INT, Operand, Value, is_array
from tracejit.ops import views
from tracejit.ops.recorder import Recorder


class NotRewritable(Exception):
    """The loop has to stay as it is."""


def is_simple_loop(node: Node) -> bool:
    """Whether a node is a counted loop that runs each iteration to its end."""
    if node.op is not Op.LOOP or node.trip_count is None:
        return False
    *steps, last = node.body
    own = set(walk(steps))
    leaves = any(x.op is Op.JUMP and x.target not in own for x in own)
    return jumps_to([last], [node]) and last.op is Op.JUMP and not leaves


def open_jumps(body: list[Node]) -> None:
    """Move the casts that each jump holds, until tracing ends, in front of it."""
    for region in [body, *(node.body for node in walk(body))]:
        if region and region[-1].op is Op.JUMP and (jump := region[-1]).body:
            region[-1:], jump.body = [*jump.body, jump], []


class Cloner:
    """Copies nodes to the end of `rec.body`. A view is made anew wherever it is used."""

    def __init__(self, rec: Recorder, inside: set[Value], env: Mapping[Value, Operand]) -> None:
        #: The values that the original loop defines.
        self.rec, self.inside = rec, inside
        #: The copy's operand for each of them.
        self.env: dict[Value, Any] = dict(env)
        self.targets: dict[Node, Node] = {}

    def get(self, operand: Any) -> Any:
        operand = self.rec.canonical(operand)
        if not (is_array(operand) and operand in self.inside and operand.node.op.is_view):
            return replaced(operand, self.env)
        node, kind = operand.node, self.kind(operand)
        base, *indices = map(self.get, node.inputs)
        if node.op is Op.VIEW:
            return views.view(self.rec, base, kind.shape, indices, kind.access)
        return self.rec.value(kind, Op.ALIAS, [base], node.fn, **node.attrs)

    def kind(self, value: Value) -> Any:
        return retyped(self.rec.canonical(value).type, self.env) if is_array(value) else value.type

    def define(self, node: Node, model: Value) -> Value:
        """Give `node` a result that stands for `model`."""
        return self.like(node.define(self.kind(model)), model)

    def like(self, value: Value, model: Value) -> Value:
        self.env[model] = value.operand
        value.low, value.high, value.label = model.low, model.high, model.label
        if not is_array(model):
            value.example = model.example
        value.below, value.above = self._bounds(model.below), self._bounds(model.above)
        return value

    def _bounds(self, bounds: Sequence[Index]) -> tuple[Index, ...]:
        known = (x for x in bounds if all(a in self.env or a not in self.inside for a in atoms(x)))
        return tuple(map(self.get, known))

    def emit_like(self, node: Node, inputs: Sequence[Any]) -> Node:
        """A node with the attributes of `node`, and as yet no results."""
        attrs = {name: x for name, x in node.attrs.items() if name not in ("check", "index")}
        copy = self.rec.emit(node.op, inputs, node.fn, **attrs)
        copy.snapshot, copy.where, self.targets[node] = node.snapshot, node.where, copy
        if node.op is Op.JUMP:
            copy.target = self.targets[node.target]
        elif node.op is Op.LOOP and node.index is not None:
            copy.index = self.like(Value(INT, copy), node.index)
        elif node.check in self.targets:
            copy.check = self.targets[node.check]
        return copy

    def body(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            if not node.op.is_view:
                self.rec.where = node.where or self.rec.where
                self.node(node)

    def node(self, node: Node) -> None:
        copy = self.emit_like(node, [self.get(x) for x in node.inputs])
        if node.op is Op.LOOP:
            self._define_all(copy, node)
        if node.body:
            with self.rec.inside(copy):
                self.body(node.body)
        if node.op is not Op.LOOP:
            self._define_all(copy, node)

    def _define_all(self, copy: Node, node: Node) -> None:
        for value, model in [(self.define(copy, x), x) for x in node.results]:
            value.type = self.kind(model)  # It may name a later result, as a size.
