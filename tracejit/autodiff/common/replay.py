"""Recording a region's work again, in a form that can be swept backwards.

    while True:                     n = (the number of whole iterations)
        x = f(x)                    for _ in range(n):
        if done(x): break     ->        x = g(f(x))
        x = g(x)                    x = f(x)

The copy is a straight sequence, which no jump leaves early. A branch in it is a *fork*: a block
that holds one `if` and then the other arm. A loop in it has a trip count, and its body is again a
straight sequence. That count comes from the forward pass, or failing that from a dry run.

The copy starts from the same values as the original did, and so takes the same path. Checks,
warnings and side effects are left out, since the original has already made them. The results of
side effects come from checkpoints, and `check_complete` raises if one is missing.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

from tracejit.autodiff.annotations import annotate, annotation
from tracejit.autodiff.common import emit
from tracejit.autodiff.common.memory import free_roots, written_by
from tracejit.autodiff.errors import GradientError, NeedsForwardMode
from tracejit.ir.nodes import Node, defined_in, jumps_to, root_of
from tracejit.ir.ops import Fn, Op
from tracejit.ir.originals import np
from tracejit.ir.poly import Index, Poly
from tracejit.ir.substitution import replaced, retyped
from tracejit.ir.values import BOOL, INT, Array, Operand, OperandT, Value, is_array, sizes_in
from tracejit.ops import facts, views
from tracejit.ops.recorder import Recorder

#: For each jump target, a function that records what follows a jump there, given the values
#: passed. A jump to any other region is known not to be taken.
Continuations = Mapping[Node, Callable[[list[Operand]], list[Operand]]]


def is_unrepeatable(node: Node) -> bool:
    """Whether running a node again might give another result."""
    reads_outside = node.op is Op.GUARD and not node.data
    return node.effect or reads_outside or annotation(node).fleeting


class Replay:
    """Copies nodes to the end of `rec.body`. The copy of an active value is added to `active`."""

    def __init__(self, rec: Recorder, active: set[Value], env: Mapping[Value, Operand]) -> None:
        self.rec, self.active = rec, active
        #: The replay's operand for each value of the original.
        self.env: dict[Value, Any] = dict(env)
        #: The whole iterations of the loops that the forward pass has counted.
        self.trips: Mapping[Node, Index] = {}

    def get(self, operand: OperandT) -> OperandT:
        if is_array(operand) and operand not in self.env and root_of(operand) in self.env:
            return cast(OperandT, self._view(operand.node))
        return cast(OperandT, replaced(self.rec.canonical(operand), self.env))

    def kind(self, value: Value) -> Any:
        self.rec.canonical(value)
        return retyped(value.type, self.env) if is_array(value) else value.type

    def bind(self, values: Sequence[Value], operands: Sequence[Operand]) -> None:
        self.env.update(zip(values, operands, strict=True))

    def define(self, node: Node, models: Sequence[Value], dense: bool = False) -> list[Operand]:
        """Give `node` results like `models`, and let them stand for those."""
        new = [node.define(model.type) for model in models]
        self.bind(models, [value.operand for value in new])
        for value, model in zip(new, models, strict=True):
            value.type = kind = self.kind(model)
            if dense and is_array(model):
                value.type = Array.dense(kind.dtype, kind.shape, kind.order)
            value.low, value.high, value.label = model.low, model.high, model.label
            if model in self.active:
                self.active.add(value)
        return [value.operand for value in new]

    def run(
        self, nodes: Sequence[Node], continuations: Continuations, models: Sequence[Value]
    ) -> list[Operand]:
        """Record `nodes`, and return what they end with: values like `models`."""
        for k, node in enumerate(nodes):
            self.rec.where = node.where or self.rec.where
            if node.op is Op.JUMP:
                for conversion in node.body:  # A jump holds its casts until tracing ends.
                    self._copy(conversion)
                return continuations[node.target]([self.get(x) for x in node.inputs])
            if node.op is Op.IF:
                if jumps_to(node.body, continuations):
                    rest = nodes[k + 1 :]
                    if not jumps_to(rest, continuations):
                        return self.run(node.body, continuations, models)
                    return self._fork(
                        self.get(node.condition),
                        lambda: self.run(node.body, continuations, models),  # noqa: B023
                        lambda: self.run(rest, continuations, models),  # noqa: B023
                        models,
                    )
            elif node.op.is_jump_target and jumps_to(node.body, continuations):
                leaving = self._leaving_block if node.op is Op.BLOCK else self._leaving_loop
                return leaving(node, nodes[k + 1 :], continuations, models)
            elif node.op is Op.BLOCK:
                self.bind(node.results, self.run(node.body, {node: list}, node.results))
            elif node.op is Op.LOOP:
                self._loop(node, self._trip_count(node))
            elif not is_unrepeatable(node):
                for step in node.body if node.op is Op.GUARD else [node]:
                    self._copy(step)
        raise AssertionError("a region fell off its end")

    def whole(self, region: Node) -> list[Operand]:
        """Copy a backward pass as it is, side effects too, and return what its last jump gives."""
        *nodes, end = region.body
        self._clone(nodes, {})
        return [self.get(x) for x in end.passed]

    def _clone(self, nodes: Sequence[Node], targets: dict[Node, Node]) -> None:
        rec = self.rec
        for node in nodes:
            rec.where = node.where or rec.where
            if node.op is Op.JUMP:
                passed = self._dense([self.get(x) for x in node.passed], node.target.results)
                emit.jump(rec, targets[node.target], passed)
            elif node.op.is_control_flow:
                if node.op is Op.LOOP:
                    copy = self._open_loop(node, self._trip_count(node))
                else:
                    copy = rec.emit(node.op, [self.get(x) for x in node.inputs])
                copy.annotation, targets[node] = node.annotation, copy
                with rec.inside(copy):
                    self._clone(node.body, targets)
                if node.op is Op.BLOCK:
                    self.define(copy, node.results, dense=True)
            else:
                self._copy(node)

    def _view(self, node: Node) -> Operand:
        base, *indices = map(self.get, node.inputs)
        kind: Array = self.kind(node.result)
        if node.op is Op.VIEW:
            return views.view(self.rec, base, kind.shape, indices)
        if base.type.strides == self.kind(node.array).strides:
            return self.rec.value(kind, Op.ALIAS, [base], node.fn)
        if node.fn in (Fn.REAL, Fn.IMAG):
            return views.part(self.rec, base, node.fn)
        if node.fn is Fn.RESHAPE and base.type.is_dense():
            return emit.reshaped(self.rec, base, kind.shape)
        raise GradientError(
            "a view of an array that is not contiguous is reshaped here. Copy it first.", node.where
        )

    def _copy(self, node: Node) -> None:
        if node.op.is_view:
            self.env[node.result] = self._view(node)
        elif not node.op.only_checks:
            inputs = [self.get(x) for x in node.inputs]
            kept = {name: x for name, x in node.attrs.items() if name not in ("observe", "visible")}
            copy = self.rec.emit(node.op, inputs, node.fn, **kept)
            if rule := annotation(node).rule:
                annotate(copy, rule=rule.renamed(self.get))
            if node.op is Op.PYTHON:
                copy.snapshot, copy.removable = None, not node.effect
            self.define(copy, node.results)
            # A node that reads an array's sizes defines values that the array's type already names.
            for array in filter(is_array, copy.inputs) if node.op is Op.PYTHON else ():
                if not set(node.results).isdisjoint(sizes_in(array.type)):
                    array.type = retyped(array.type, self.env)

    def _dense(self, operands: Sequence[Operand], models: Sequence[Value]) -> list[Operand]:
        """Lay out arrays as the results of a copied region are: densely, in the models' order."""
        result = []
        for operand, model in zip(operands, models, strict=True):
            if is_array(operand):
                kind = Array.dense(model.type.dtype, operand.type.shape, model.type.order)
                was_active = root_of(operand) in self.active
                operand = emit.in_layout(self.rec, operand, kind)
                if was_active:
                    self.active.add(root_of(operand))
            result.append(operand)
        return result

    def _fork(
        self,
        condition: Operand,
        yes: Callable[[], list[Operand]],
        no: Callable[[], list[Operand]],
        models: Sequence[Value],
    ) -> list[Operand]:
        rec, before = self.rec, dict(self.env)
        block = annotate(rec.emit(Op.BLOCK), fork=True)
        with rec.inside(block):
            with rec.inside(rec.emit(Op.IF, [condition])):
                emit.jump(rec, block, self._dense(yes(), models))
            self.env = dict(before)
            emit.jump(rec, block, self._dense(no(), models))
        self.env = dict(before)
        results = self.define(block, models, dense=True)
        self.env = before
        return results

    def _leaving_block(
        self,
        block: Node,
        rest: Sequence[Node],
        continuations: Continuations,
        models: Sequence[Value],
    ) -> list[Operand]:
        """Copy a block that some paths leave for an outer region. `rest` joins the others."""

        def follow(operands: list[Operand]) -> list[Operand]:
            self.bind(block.results, operands)
            return self.run(rest, continuations, models)

        inner = {**continuations, block: follow} if jumps_to(rest, continuations) else continuations
        return self.run(block.body, inner, models)

    def _trip_count(self, loop: Node) -> Index | None:
        return None if loop.trip_count is None else self.get(loop.trip_count)

    def _open_loop(self, loop: Node, count: Index | None, *extra: Operand) -> Node:
        initial = [*self._dense([self.get(x) for x in loop.passed], loop.results), *extra]
        if count is None:
            copy = self.rec.emit(Op.LOOP, [None, *initial])
        else:
            copy = emit.counted_loop(self.rec, count, initial)
            if loop.index is not None:
                self.env[loop.index] = copy.index.operand
        self.define(copy, loop.results, dense=True)
        return copy

    def _loop(self, loop: Node, count: Index | None) -> None:
        """Run `count` whole iterations."""
        if not jumps_to(loop.body, [loop]):
            self.bind(loop.results, [self.get(x) for x in loop.passed])
            return
        copy = self._open_loop(loop, count)
        annotate(copy, segment=annotation(loop).segment)
        with self.rec.inside(copy):
            ends = self.run(loop.body, {loop: list}, loop.results)
            emit.jump(self.rec, copy, self._dense(ends, loop.results))
        self.bind(loop.results, [value.operand for value in copy.results])

    def _leaving_loop(
        self,
        loop: Node,
        rest: Sequence[Node],
        continuations: Continuations,
        models: Sequence[Value],
    ) -> list[Operand]:
        """Copy a loop that a jump leaves, as some whole iterations and part of one more."""
        if (trips := self.trips.get(loop)) is None:
            trips = Replay(self.rec, set(), self.env)._count_iterations(loop, continuations)
        self._loop(loop, trips)
        if loop.index is not None:
            self.env[loop.index] = trips

        def last() -> list[Operand]:
            return self.run(loop.body, continuations, models)

        if loop.trip_count is None or not jumps_to(rest, continuations):
            return last()
        early = self.rec.map(BOOL, np.less, [trips, self.get(loop.trip_count)], scalar=True)
        return self._fork(early, last, lambda: self.run(rest, continuations, models), models)

    def _count_iterations(self, loop: Node, continuations: Continuations) -> Index:
        """The number of whole iterations, found by a dry run on copies of the buffers."""
        rec, written = self.rec, written_by([loop])
        copies = {x: emit.fresh(rec, self.get(x)) for x in free_roots([loop]) if x in written}
        # Forget the views of the copied buffers, so that `get` takes them from the copies.
        self.env = {x: y for x, y in self.env.items() if root_of(x) not in copies} | copies
        block = rec.emit(Op.BLOCK)
        with rec.inside(block):
            count = self._trip_count(loop)
            copy = self._open_loop(loop, count, 0)
            carried = [value.operand for value in copy.results]
            trips = Poly.of(copy.define(INT))
            with rec.inside(copy):
                exits: dict[Node, Any] = dict.fromkeys(continuations, lambda _: [*carried, True])
                exits[loop] = lambda operands: [*operands, False]
                *ends, done = self.run(loop.body, exits, [*loop.results, Value(BOOL)])
                with rec.inside(rec.emit(Op.IF, [done])):
                    emit.jump(rec, block, [trips])
                emit.jump(rec, copy, [*self._dense(ends, loop.results), trips + 1])
            if count is not None:
                emit.jump(rec, block, [trips])
        return facts.bounded(Poly.of(block.define(INT)), 0, 2**48)


def check_complete(read: set[Value], original: Node) -> None:
    """Raise if a replay needs a value that only a side effect in the original gave."""
    for value in read & defined_in(original.body):
        what = "an array" if is_array(value) else f"a value of type {value.type}"
        raise NeedsForwardMode(
            f"the gradient needs {what} that comes from Python code (such as a random draw) "
            "inside a branch, a while loop or nested loops. Compute it beforehand.",
            value.node.where or original.where,
        )
