"""The forward sweep, which records each node's tangent right after the node.

    for i in range(n):              for i in range(n):
        a[i] = s                        a[i] = s;  da[i] = ds
        s = np.sin(s)       ->          s, ds = np.sin(s), ds * np.cos(s)

A loop or branch passes on a tangent beside each active value. Nothing is kept from one iteration to
the next and nothing runs twice, so the checks and side effects stay just where they are.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tracejit.analysis.alias import Aliases
from tracejit.autodiff.annotations import CustomRule, annotation, mark_backward, stops
from tracejit.autodiff.common import emit, linear, memory, routines
from tracejit.autodiff.common.activity import find_active
from tracejit.autodiff.common.linear import StandIn
from tracejit.autodiff.common.replay import Replay
from tracejit.autodiff.errors import GradientError
from tracejit.autodiff.forward import products, rules
from tracejit.autodiff.forward.tangents import Batch, Tangents
from tracejit.autodiff.reverse.backward import transpose
from tracejit.ir.nodes import Node, walk
from tracejit.ir.ops import Fn, Op
from tracejit.ir.originals import np
from tracejit.ir.poly import Poly
from tracejit.ir.values import INT, SIZE_MAX, Array, Object, Operand, Value, is_array, next_serial
from tracejit.ops.recorder import Recorder


def add_tangents(
    rec: Recorder,
    nodes: Sequence[Node],
    seeds: Sequence[Mapping[Value, Operand]],
    outputs: Sequence[Operand],
    holders: Sequence[Value] = (),
    batch: Batch | None = None,
) -> list[list[Operand | None]]:
    """For each set of `seeds`, the tangent of each output, or None if it is zero.

    `nodes` are the last ones in `rec.body`. The seeds are the tangents of the sources, in the
    layout of `tangent_type` and in memory of their own, and are recorded before `nodes`. `holders`
    are objects through which Python code can reach a source.
    """
    aliases, first = Aliases(nodes), len(rec.body) - len(nodes)
    written = memory.written_by(nodes, aliases)
    active = find_active(nodes, [*seeds[0], *holders], outputs, written)
    start, found = next_serial(), []
    for each in seeds:
        tangents = Tangents(rec, active, written, batch)
        tangents.roots.update((x, seed) for x, seed in each.items() if x in active)
        rec.body[first:] = _Sweep(tangents, aliases).run(rec.body[first:])
        found.append([tangents.of(x) if tangents.varies(x) else None for x in outputs])
    for node in walk(rec.body[first:]):
        if node.serial > start:
            mark_backward(node)
    return found


def has_custom_rule(nodes: Sequence[Node]) -> bool:
    return any(annotation(node).rule for node in walk(nodes))


class _Sweep:
    """One pass over a stretch of trace, for one direction or one batch of them."""

    def __init__(self, tangents: Tangents, aliases: Aliases) -> None:
        self.tangents, self.rec, self.aliases = tangents, tangents.rec, aliases
        #: For each loop and block, the positions of its active results.
        self._carried: dict[Node, list[int]] = {}
        #: The products that have been made since the last store or region.
        self._products: set[Value] = set()

    def run(self, nodes: list[Node]) -> list[Node]:
        """The nodes, with their tangents among them."""
        rec, holder, saved = self.rec, Node(Op.BLOCK), (self.rec.where, self.rec.snapshot)
        try:
            with rec.elsewhere(holder):
                rec.snapshot = nodes[0].snapshot if nodes and nodes[0].op.is_pure else None
                self._start_at_zero(memory.free_roots(nodes))
            return holder.body + self._body(nodes)
        finally:
            rec.where, rec.snapshot = saved

    def _start_at_zero(self, values: Sequence[Value]) -> None:
        """Give a tangent to each array that is constant now, but varies after some store."""
        tangents = self.tangents
        for value in filter(is_array, values):
            if value in tangents.active and value not in tangents.roots:
                tangents.define(value, None)

    def _body(self, nodes: list[Node]) -> list[Node]:
        rec, holder = self.rec, Node(Op.BLOCK)
        if nodes and nodes[-1].op is Op.JUMP:  # A jump holds its casts until tracing ends.
            nodes, nodes[-1].body = [*nodes[:-1], *nodes[-1].body, nodes[-1]], []
        with rec.elsewhere(holder):
            for node in nodes:
                rec.where, rec.snapshot = node.where or rec.where, node.snapshot
                if not node.op.is_pure and not node.op.only_checks:
                    self._products.clear()
                if node.op.is_control_flow:
                    self._region(node)
                elif node.op is Op.JUMP:
                    node.inputs = [*node.inputs, *self._passed(node, node.target)]
                    rec.body.append(node)
                else:
                    rec.body.append(node)
                    if not node.op.is_pure and (node.visible or not node.op.writes):
                        rec.snapshot = None  # CPython cannot go back to before this node.
                    self._step(node)
        self._products.clear()
        return holder.body

    def _step(self, node: Node) -> None:
        tangents = self.tangents
        wanted = [x for x in node.results if x in tangents.active and x not in tangents.roots]
        if node.op.writes and tangents.varies(node.array):
            rules.STORES[node.op](tangents, node)
        elif node.op is Op.GUARD:
            self._start_at_zero([x for step in node.body for x in step.results])
        elif wanted:
            for result, tangent in zip(node.results, self._moves(node), strict=True):
                if result in wanted and type(result.type) is not Object:
                    tangents.define(result, tangent)

    def _moves(self, node: Node) -> Sequence[Operand | None]:
        """The tangent of each result."""
        tangents, rec = self.tangents, self.rec
        if rule := annotation(node).rule:
            return self._through(functools.partial(self._transposed_rule, node, rule))
        if stops(node) or not any(map(tangents.varies, node.inputs)):
            return [None] * len(node.results)
        if routines.is_linear(node, tangents.varies):
            x, _, *parameters = routines.operands(node)
            kind = tangents.kind(node.result)
            return [routines.repeat(rec, node, tangents.of(x), parameters, kind, adjoint=False)]
        if routines.rules_of(node):
            return self._through(
                lambda: linear.stand_in(rec, node, emit.as_it_is, tangents.varies, tangents.active)
            )
        if node.op is Op.MAP and node.fn in (np.multiply, Fn.STRONG_MULTIPLY):
            self._products.add(node.result)
        is_sum = node.op is Op.REDUCE and node.fn is np.add and tangents.batch is not None
        if is_sum and node.array in self._products and (d := products.contraction(tangents, node)):
            return [d]
        return [rules.READS[node.op](tangents, node)]

    def _through(self, record: Any) -> Sequence[Operand | None]:
        """Record a node's stand-in, and sweep that."""
        rec, tangents = self.rec, self.tangents

        def sweep() -> list[Operand | None]:
            nodes, operands, placeholders, outputs = record()
            with emit.inserting(rec, rec.body, nodes[0]):
                seeds = {
                    x: self._seed(x, operand)
                    for x, operand in zip(placeholders, operands, strict=True)
                }
            given = [x for x in outputs if x is not None]
            found = iter(add_tangents(rec, nodes, [seeds], given, (), tangents.batch)[0])
            return [None if x is None else next(found) for x in outputs]

        return linear.without_dead_code(rec, sweep)

    def _seed(self, placeholder: Value, operand: Operand) -> Operand:
        kind, tangent = self.tangents.kind(placeholder), self.tangents.of(operand)
        return self.rec.map(kind, Fn.CAST, [tangent]) if isinstance(kind, Array) else tangent

    def _transposed_rule(self, node: Node, rule: CustomRule) -> StandIn:
        """A custom gradient's rule maps cotangents. Its transpose maps tangents."""
        rec, start = self.rec, len(self.rec.body)
        if any(x.op.runs_python and not stops(x) for x in walk([rule.region])):
            raise GradientError(
                "forward mode needs a custom_gradient rule that can be traced, and this one runs "
                "in Python.",
                node.where,
            )
        varying = [k for k, x in enumerate(rule.arguments) if self.tangents.varies(x)]
        operands = [rule.arguments[k] for k in varying]
        placeholders = [linear.placeholder(rec, x) for x in operands]
        cotangent = linear.placeholder(rec, node.result)

        def record() -> Sequence[Operand | None]:
            replay = Replay(rec, set(), dict(zip(rule.names, rule.captured, strict=True)))
            replay.env[rule.cotangent] = emit.fresh(rec, cotangent)
            gradients = replay.run(rule.region.body, {rule.region: list}, rule.region.results)
            chosen = [gradients[k] for k in varying]
            return transpose(rec, rec.body[:], [cotangent], chosen, placeholders)

        outputs = linear.without_dead_code(rec, record)
        if cotangent in memory.free_roots(rec.body[rec.body.index(cotangent.node) + 1 :]):
            raise GradientError(
                "forward mode needs a custom_gradient rule that is linear in its argument.",
                node.where,
            )
        return StandIn(rec.body[start:], operands, placeholders, outputs)

    def _region(self, node: Node) -> None:
        tangents, rec = self.tangents, self.rec
        self._carried[node] = [
            k
            for k, result in enumerate(node.results)
            if result in tangents.active and type(result.type) is not Object
        ]
        if node.op is Op.LOOP:
            node.inputs = [*node.inputs, *self._passed(node, node)]
            self._define_results(node)
        rec.body.append(node)
        node.body[:] = self._body(node.body)
        if node.op is Op.BLOCK:
            self._define_results(node)

    def _define_results(self, region: Node) -> None:
        for result in [region.results[k] for k in self._carried[region]]:
            kind = self.tangents.kind(result)
            if isinstance(kind, Array) and self._is_strided(result):
                steps = [region.define(INT) for _ in kind.shape]
                for step in steps:
                    step.low, step.high = -SIZE_MAX, SIZE_MAX
                kind = replace(kind, strides=tuple(map(Poly.of, steps)))
            self.tangents.roots[result] = region.define(kind)

    def _is_strided(self, result: Value) -> bool:
        """Whether a region's result may be a view, or lie in another order than its type says."""
        if not is_array(result):
            return False
        passed = (self.aliases.passed.get(name, ()) for name in self.aliases.names(result))
        return any(
            x.node.op.is_view or x.type.order != result.type.order
            for operands in passed
            for x in filter(None, operands)
        )

    def _passed(self, node: Node, region: Node) -> list[Any]:
        """What a jump, or the start of a loop, passes for the region's new results."""
        tangents, found = self.tangents, list[Any]()
        for k in self._carried[region]:
            operand: Any = node.passed[k]
            result = region.results[k]
            if operand is None:  # The slot is unused on this path.
                tangent = None if is_array(result) else tangents.zeros(result)
            else:
                tangent = (tangents.of if tangents.varies(operand) else tangents.zeros)(operand)
            if self._is_strided(result):
                rank = len(tangents.front) + result.type.ndim
                found += tangent.type.strides if is_array(tangent) else [0] * rank
            found.append(tangent)
        return found
