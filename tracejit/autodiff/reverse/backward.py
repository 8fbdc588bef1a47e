"""The reverse sweep, which appends the backward pass of a stretch of trace to that trace.

    a = np.sin(x)               a = np.sin(x)
    y = (a * a).sum()     ->    y = (a * a).sum()
                                da = a + a
                                dx = da * np.cos(x)

The sweep visits a straight sequence from its end. Every use of a value follows its definition, so
the value's adjoint is complete when the sweep gets there. The rules read primals where they are,
except that one whose memory is later overwritten is copied first.

The values inside a branch or loop are gone by the time of the backward pass. So the region's body
is replayed from its checkpoints, as a straight sequence, and that copy is swept. A loop does this
for each iteration, from the last to the first.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

from tracejit.analysis.alias import Aliases
from tracejit.autodiff.annotations import CustomRule, annotation, mark_backward, stops
from tracejit.autodiff.common import emit, linear, memory, routines
from tracejit.autodiff.common.activity import find_active
from tracejit.autodiff.common.escapes import carriers, is_opaque
from tracejit.autodiff.common.replay import Replay, check_complete, is_unrepeatable
from tracejit.autodiff.errors import NeedsForwardMode
from tracejit.autodiff.reverse import carrying, checkpoint, names, rules
from tracejit.autodiff.reverse.adjoints import Adjoints
from tracejit.autodiff.reverse.changes import ChangeTest
from tracejit.autodiff.reverse.checkpoint import History
from tracejit.autodiff.reverse.copies import read_originals
from tracejit.autodiff.reverse.effects import expose_effects, refuse_resized_arrays
from tracejit.ir.nodes import Node, root_of, walk
from tracejit.ir.ops import Fn, Op
from tracejit.ir.poly import Index, Poly
from tracejit.ir.values import (
    INT,
    SIZE_MAX,
    Array,
    Object,
    Operand,
    Value,
    is_array,
    next_serial,
    shape_of,
    type_of,
    value_in,
)
from tracejit.ops import facts
from tracejit.ops.recorder import Recorder

#: Records a backward pass, from a cotangent for each output. It gives the gradient of each source,
#: or None for one on which the outputs do not depend.
Pull: TypeAlias = "Callable[[Sequence[Operand | None]], list[Operand | None]]"
#: Gives a routine's gradient by its first operand, from that by its first result.
OwnRule: TypeAlias = "Callable[[Recorder, Node, emit.Primal, Operand], Operand]"
_T = TypeVar("_T")


def append_backward(
    rec: Recorder,
    nodes: Sequence[Node],
    sources: Sequence[Value],
    outputs: Sequence[Operand],
    holders: Sequence[Value],
    runs_alone: Callable[[], bool],
    drive: Callable[[Pull], _T],
    own_rules: Mapping[Node, OwnRule],
    held: Collection[Value],
) -> _T:
    """Have `drive` record the backward pass, once. It may do that inside a loop of its own.

    `nodes` lie in `rec.body`. `holders` are objects through which Python code can reach a source.
    `runs_alone` says whether the trace may assume that nothing else writes to its arrays.
    `own_rules` serve in place of the usual ones, unless `drive` opens a region. `held` are the
    roots that the program can still reach after `nodes`.
    """
    active = find_active(nodes, [*sources, *holders], outputs, memory.written_by(nodes))
    if shared := list(memory.second_names(nodes, outputs, active)):
        nodes = names.separate(rec, nodes, shared, {*held, *carriers(outputs)})
        active = find_active(nodes, [*sources, *holders], outputs, memory.written_by(nodes))
    start = next_serial()
    expose_effects(rec, nodes, active)
    changes = ChangeTest(rec, nodes, runs_alone)
    last = rec.body[-1] if rec.body else None
    sweep = _Sweep(Adjoints(rec, active), nodes, frozenset(sources))
    sweep.own_rules = own_rules
    found = drive(functools.partial(sweep.pull, sources, outputs))
    if last is not None:
        backward = rec.body[rec.body.index(last) + 1 :]
        changes.append(backward, sources, sweep.copies)
        refuse_resized_arrays(rec, nodes, rec.body[rec.body.index(last) + 1 :])
    for node in walk(rec.body):
        if node.serial > start:
            mark_backward(node)
    return found


def transpose(
    rec: Recorder,
    nodes: Sequence[Node],
    sources: Sequence[Value],
    outputs: Sequence[Operand | None],
    cotangents: Sequence[Operand | None],
) -> list[Operand | None]:
    """The backward pass of nodes that a rule has recorded, and that no other code can disturb."""
    given = [x for x in outputs if x is not None]
    active = find_active(nodes, sources, given, memory.written_by(nodes))
    sweep = _Sweep(Adjoints(rec, active), nodes, frozenset(sources))
    return sweep.pull(sources, outputs, cotangents)


class _Sweep:
    """The backward pass of one straight sequence. Each nested region gets a sweep of its own."""

    def __init__(
        self, adjoints: Adjoints, nodes: Sequence[Node], sources: frozenset[Value] = frozenset()
    ) -> None:
        self.adjoints, self.rec, self.body = adjoints, adjoints.rec, adjoints.rec.body
        self.nodes, self.sources = list(nodes), sources
        self.aliases = Aliases(nodes)
        #: The buffers that are written by the current node or after it.
        self.overwritten: set[Value] = set()
        self._returned = memory.returned_by_python(nodes)
        self.own_rules: Mapping[Node, OwnRule] = {}
        self.copies: dict[tuple[Node, Value], Value] = {}

    def pull(
        self,
        sources: Sequence[Value],
        outputs: Sequence[Operand | None],
        cotangents: Sequence[Operand | None],
    ) -> list[Operand | None]:
        adjoints, where = self.adjoints, self.rec.where
        for output, cotangent in zip(outputs, cotangents, strict=True):
            if output is not None and cotangent is not None:
                adjoints.add(output, cotangent)
        self.run()
        self.rec.where = where
        return [adjoints.take_or_zero(x) if x in adjoints.active else None for x in sources]

    def run(self) -> None:
        adjoints = self.adjoints
        for node in reversed(self.nodes):
            self.rec.where = node.where or self.rec.where
            written = memory.written_by([node], self.aliases)
            self.overwritten |= written
            if any(map(is_opaque, walk([node]))):
                self.overwritten |= self._returned
            primal: Any = functools.partial(self._primal, node)
            if node.op in rules.STORES:
                if adjoints.has(node.array):
                    rules.STORES[node.op](adjoints, node, primal)
            elif routines.is_linear(node, adjoints.wants):
                self._by_adjoint(node, primal)
            elif routines.rules_of(node):
                self._by_rules(node, primal)
            elif node.op in rules.READS:
                if node.result in self.sources or (g := adjoints.take(node.result)) is None:
                    continue
                if rule := annotation(node).rule:
                    self._custom(node, rule, g)
                elif any(map(adjoints.wants, node.inputs)) and not stops(node):
                    rules.READS[node.op](adjoints, node, self._conjugated(node), g)
            elif node.op.is_jump_target and any(map(adjoints.has, [*node.results, *written])):
                (self._block if node.op is Op.BLOCK else self._loop)(node, written)

    def _primal(self, node: Node, operand: Operand) -> Operand:
        """An operand as it was when `node` ran: a copy made there, if it is overwritten later."""
        if not is_array(operand) or root_of(operand) not in self.overwritten:
            return operand
        if (node, operand) not in self.copies:
            with emit.inserting(self.rec, self.body, node, after=operand.node is node):
                self.copies[node, operand] = emit.fresh(self.rec, operand)
        return self.copies[node, operand]

    def _conjugated(self, node: Node) -> Any:
        """The `Primal` for a slope, of which a complex adjoint needs the conjugate."""
        return lambda operand: emit.conjugate(self.rec, self._primal(node, operand))

    def _by_adjoint(self, node: Node, primal: emit.Primal) -> None:
        """Sweep a linear routine."""
        x, _, *parameters = routines.operands(node)
        if (g := self.adjoints.take(node.result)) is not None and self.adjoints.wants(x):
            given, kind = [primal(x) for x in parameters], type_of(self.rec.canonical(x))
            self.adjoints.add(x, routines.repeat(self.rec, node, g, given, kind, adjoint=True))

    def _by_rules(self, node: Node, primal: emit.Primal) -> None:
        """Sweep the node's linear stand-in."""
        rec, adjoints = self.rec, self.adjoints
        cotangents = [adjoints.take(result) for result in node.results]
        if all(g is None for g in cotangents) or not any(map(adjoints.wants, node.inputs)):
            return
        is_own = node in self.own_rules and node in rec.body
        if (
            is_own
            and adjoints.active.isdisjoint(node.results[1:])
            and (g := cotangents[0]) is not None
        ):
            adjoints.add(routines.operands(node)[0], self.own_rules[node](rec, node, primal, g))
            return
        operands: list[Operand] = []

        def record() -> list[Operand | None]:
            stand_in = linear.stand_in(rec, node, primal, adjoints.wants, adjoints.active)
            operands.extend(stand_in.operands)
            nodes, _, placeholders, outputs = stand_in
            return transpose(rec, nodes, placeholders, outputs, cotangents)

        for gradient, operand in zip(linear.without_dead_code(rec, record), operands, strict=True):
            if gradient is not None:
                adjoints.add(operand, gradient)

    def _custom(self, node: Node, rule: CustomRule, g: Operand) -> None:
        region = rule.region
        given = [self._primal(node, x) for x in rule.captured]
        replay = Replay(self.rec, set(), dict(zip(rule.names, given, strict=True)))
        replay.env[rule.cotangent] = emit.fresh(self.rec, g)
        gradients = replay.run(region.body, {region: list}, region.results)
        for argument, gradient in zip(rule.arguments, gradients, strict=True):
            # The rule may give an array that it captured, which is not ours to change.
            self.adjoints.add(argument, carrying.dense_copy(self.rec, gradient))

    def _enter(self, region: Node, skipped: set[Value]) -> Replay:
        """Give shadows to the roots that a region takes from outside, and prepare its replay."""
        replay = Replay(self.rec, self.adjoints.active, {})
        self.adjoints.flush_all()
        for root in memory.free_roots(region.body):
            if root in region.results:
                continue
            if self.adjoints.wants(root) and type(root.type) is not Object:
                self.adjoints.shadow(root)
            if root in self.overwritten and root not in skipped:
                replay.env[root] = self._primal(region, root)
                self.adjoints.share(replay.env[root], root)
        return replay

    def _replay_and_sweep(
        self, replay: Replay, region: Node, nodes: Sequence[Node], seeds: Sequence[Operand | None]
    ) -> None:
        """Replay one path through a region, and sweep it. `seeds` are its results' adjoints."""
        start = len(self.rec.body)
        ends = replay.run(nodes, {region: list}, region.results)
        copy = self.rec.body[start:]
        # The adjoint of an array that a loop updates in place is updated in place too.
        carried = [replay.env[x] for x in region.results if is_array(x) and region.op is Op.LOOP]
        in_place = carried if not memory.written_by(copy).isdisjoint(carried) else []
        for end, seed in zip(ends, seeds, strict=True):
            if seed is not None and any(end is x for x in in_place):
                self.adjoints.adopt(value_in(end), value_in(carrying.sized_as(self.rec, end, seed)))
            elif seed is not None:
                self.adjoints.add(end, carrying.sized_as(self.rec, end, seed))
        _Sweep(self.adjoints, copy).run()
        self.adjoints.flush_all()

    def _block(self, block: Node, written: set[Value]) -> None:
        rec = self.rec
        trips = checkpoint.keep_trip_count(block)
        seeds = [self.adjoints.take(result) for result in block.results]
        replay = self._enter(block, set())
        replay.trips = trips
        back = rec.emit(Op.BLOCK)
        with rec.inside(back):
            for root in [root for root in replay.env if root in written]:
                replay.env[root] = emit.fresh(rec, replay.env[root])
                self.adjoints.share(replay.env[root], root)
            rest = block.body
            if annotation(block).fork and rest[0].op is Op.IF:
                branch, *rest = rest
                with rec.inside(rec.emit(Op.IF, branch.inputs)):
                    self._replay_and_sweep(
                        Replay(rec, replay.active, replay.env), block, branch.body, seeds
                    )
                    emit.jump(rec, back)
            self._replay_and_sweep(replay, block, rest, seeds)
            emit.jump(rec, back)
        check_complete(memory.drop_dead(back), block)

    def _loop(self, loop: Node, written: set[Value]) -> None:
        rec, adjoints = self.rec, self.adjoints
        carried = [value for value in loop.results if value in adjoints.active]
        # The backward loop carries the sizes of the adjoints whose shapes change.
        changing = [
            k for k, x in enumerate(carried) if not checkpoint.has_fixed_shape(rec, x, loop)
        ]
        if changing and rec.gradient_depth:  # Its history is a dict, which no derivative follows.
            raise NeedsForwardMode(
                "a higher derivative passes through an array that changes shape from one iteration "
                "to the next. Give it its full size before the loop.",
                loop.where,
            )

        def with_sizes(gradients: Sequence[Operand]) -> list[Operand]:
            return [*(size for k in changing for size in shape_of(gradients[k])), *gradients]

        assert loop.trip_count is not None
        with emit.inserting(rec, self.body, loop):
            loop.trip_count = facts.maximum(rec, loop.trip_count, 0)
        buffers = [root for root in memory.free_roots(loop.body) if root in written]
        buffers = [root for root in buffers if root not in loop.results]
        self._checkpoint(loop, buffers)
        seeds = [carrying.dense_copy(self.rec, adjoints.take_or_zero(value)) for value in carried]
        replay = self._enter(loop, set(buffers))
        back = emit.counted_loop(rec, loop.trip_count, with_sizes(seeds))
        kinds = [carrying.adjoint_type(value) for value in carried]
        for k in changing:
            sizes = [Poly.of(back.define(INT)) for _ in shape_of(carried[k])]
            kinds[k] = Array.dense(kinds[k].dtype, [facts.bounded(x, 0, SIZE_MAX) for x in sizes])
        carried_adjoints = {x: back.define(kind) for x, kind in zip(carried, kinds, strict=True)}
        with adjoints.inside(back):
            index = loop.trip_count - 1 - Poly.of(back.index)
            histories, reads = self._restore(replay, loop, buffers, index)
            restored = [x for x in replay.env.values() if is_array(x) and x.node in back.body]
            starts = [replay.env[value] for value in carried]
            self._replay_and_sweep(
                replay, loop, loop.body, [carried_adjoints.get(value) for value in loop.results]
            )
            gradients = carrying.distinct(self.rec, [adjoints.take_or_zero(x) for x in starts])
            emit.jump(rec, back, with_sizes(gradients))
        for value, kept in reads.items():  # The replay takes these from a history, not the buffer.
            copy = replay.env[value].node
            copy.op, copy.fn, copy.inputs, copy.data = Op.MAP, Fn.CAST, [kept], True
        memory.drop_dead(back)
        read_originals(back.body, restored, private=True)
        read = memory.drop_dead(back)
        check_complete(read, loop)
        for history in histories:
            if history.store in read:
                history.keep(self.body)
        for value, initial in zip(loop.results, loop.passed, strict=True):
            if value in carried_adjoints:
                adjoints.add(initial, carrying.sized_as(self.rec, initial, carried_adjoints[value]))

    def _checkpoint(self, loop: Node, buffers: Sequence[Value]) -> None:
        """Split a loop into segments, if it would otherwise keep whole arrays per iteration."""
        if annotation(loop).segment or any(map(is_unrepeatable, walk(loop.body))):
            return
        whole = any(checkpoint.small_reads(self.rec, loop, root) is None for root in buffers)
        if whole or any(map(is_array, loop.results)):
            checkpoint.split_into_segments(self.rec, self.body, loop)
            inner = next(node for node in loop.body if node.op is Op.LOOP)
            pairs = zip(loop.results, inner.results, strict=True)
            self.adjoints.active.update([new for old, new in pairs if old in self.adjoints.active])

    def _restore(
        self, replay: Replay, loop: Node, buffers: Sequence[Value], index: Index
    ) -> tuple[list[History], dict[Value, Operand]]:
        """Have the replay start from the state that iteration `index` began with.

        Returns the histories that it fetches from, and the kept value of each of the `small_reads`.
        """
        rec, adjoints = self.rec, self.adjoints
        histories: list[History] = []
        reads: dict[Value, Operand] = {}

        def fetch(value: Value, source: Node | None = None) -> Operand:
            histories.append(History(rec, loop, value, source))
            kind = replay.kind(value)
            dense = Array.dense(kind.dtype, kind.shape, kind.order) if is_array(value) else None
            return histories[-1].fetch(index, dense)

        replay.env[loop.index] = index
        outside: list[tuple[Value, Node | None]] = [(value, None) for value in loop.results]
        for node in filter(is_unrepeatable, checkpoint.always_run(loop)):
            outside += [(value, node) for step in walk([node]) for value in step.results]
        for value, source in sorted(outside, key=lambda pair: is_array(pair[0])):
            replay.env[value] = fetch(value, source)
            if value in adjoints.active:
                adjoints.active.add(replay.env[value])
        for root in buffers:
            if (small := checkpoint.small_reads(rec, loop, root)) is None:
                replay.env[root] = fetch(root)
            else:  # The replay's writes go to memory that nothing reads, and so are dropped.
                kind = Array.dense(root.type.dtype, root.type.shape, root.type.order)
                replay.env[root] = rec.value(kind, Op.ALLOC)
                for node, k in small:
                    value = node.result if node.op is Op.LOAD else self._copy_input(loop, node, k)
                    reads[value] = fetch(value, value.node)
            adjoints.share(replay.env[root], root)
        return histories, reads

    def _copy_input(self, loop: Node, node: Node, k: int) -> Value:
        """Have a node read a copy of one of its inputs."""
        with emit.inserting(self.rec, loop.body, node):
            copy = emit.fresh(self.rec, node.inputs[k])
        if self.adjoints.wants(node.inputs[k]):
            self.adjoints.active.add(copy)
        node.inputs[k] = copy
        return copy
