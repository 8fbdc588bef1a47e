"""Loop distribution: taking matrix products out of a batch's loop, to make them larger.

    for i in range(n):              hs = xs
        h = xs[i]                   for _ in range(steps):
        for _ in range(steps):  ->      hs = np.tanh(hs @ w.T)
            h = np.tanh(w @ h)      for i in range(n):
        ys[i] = solve(h)                ys[i] = solve(hs[i])

The examples are independent, so they may all finish one statement before any starts the next. The
nodes between two products run over the whole batch if each has a rule in `stacks.py`, and otherwise
in a loop of their own. An inner loop with a product moves outside, if all examples take equally
many iterations. What does not vary among the examples is computed once.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tracejit import tuning
from tracejit.analysis.alias import Aliases
from tracejit.autodiff.batching.cloning import Cloner, NotRewritable, is_simple_loop
from tracejit.autodiff.batching.stacks import Stacks
from tracejit.autodiff.common import emit, memory
from tracejit.ir.nodes import Node, defined_in, passed, poll_of, root_of, under_views, walk
from tracejit.ir.ops import Fn, Op
from tracejit.ir.poly import Poly
from tracejit.ir.python.expressions import estimate
from tracejit.ir.values import Operand, Value, is_array, values_in
from tracejit.ops import numbers
from tracejit.ops.recorder import Recorder


class Distribution:
    """What varies in a batch's loop, and what would leave it. `record` makes the new form."""

    def __init__(self, rec: Recorder, loop: Node) -> None:
        self._rec, self._loop, self._inside = rec, loop, defined_in([loop])
        self._aliases = Aliases(loop.body)
        self._written = memory.written_by(loop.body, self._aliases)
        self._nodes = [x for x in loop.body[:-1] if x is not poll_of(loop)]
        self._varying = {loop.index}
        #: The sums that are matrix products, each with its factors.
        self._factors: dict[Node, tuple[Operand, Operand]] = {}
        #: The nodes that gain by running over the whole batch, and the inner loops that do not.
        self._leaving: set[Node] = set()
        self._staying: set[Node] = set()
        self._start()
        known = None
        while known != (known := (len(self._varying), len(self._staying))):
            self._find_varying(self._nodes)
            if known[0] == len(self._varying):
                self._factors, self._leaving = {}, set()
                self._find_products(self._nodes)
        arrays = [x for x in self._varying if is_array(x) and self._needs_memory(x)]
        #: The elements of one example's largest array.
        self.largest = max((estimate(x.type.size) for x in arrays), default=1)
        fits = self.largest * estimate(self._stacks.length) <= tuning.MAX_STACKED
        self.has_products = fits and bool(self._leaving)
        self.needs_no_loop = fits and all(map(self._stacks.has_rule, self._own(self._nodes)))

    def _start(self) -> None:
        self._shared = Cloner(self._rec, self._inside, {})
        self._stacks = Stacks(self._shared, self._loop, self._varying, self._written)

    def _needs_memory(self, array: Value) -> bool:
        return not array.node.op.is_view and all(x.array is not array for x in self._factors)

    def _varies(self, node: Node) -> bool:
        used = (x for inner in walk([node]) for x in (*inner.reads(), *inner.results))
        return not self._varying.isdisjoint(used)

    def _own(self, nodes: Sequence[Node]) -> list[Node]:
        return [x for x in nodes if not x.op.is_view and self._varies(x)]

    def _is_uniform(self, node: Node) -> bool:
        """Whether a node is a loop that all the examples may go through in step."""
        is_free = node not in self._staying and is_simple_loop(node)
        return is_free and self._varying.isdisjoint(values_in(node.trip_count))

    def _find_varying(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            if self._is_uniform(node):
                self._find_varying(node.body[:-1])
                pairs = [*passed(node), *passed(node.body[-1])]
                self._varying.update(
                    [x for x, y in pairs if self._varying.intersection(values_in(y))]
                )
            elif self._varies(node):
                self._varying |= defined_in([node])
                self._varying |= memory.written_by([node], self._aliases) & self._inside

    def _find_products(self, nodes: Sequence[Node]) -> None:
        for node in self._own(nodes):
            if self._is_uniform(node):
                self._find_products(node.body[:-1])
                (self._staying if self._leaving.isdisjoint(node.body) else self._leaving).add(node)
            elif self._stacks.has_rule(node):
                if (factors := self._stacks.factors(node)) and _are_unchanged(nodes, node):
                    self._factors[node] = factors
                if node in self._factors or self._stacks.gains(node):
                    self._leaving.add(node)

    def record(self) -> None:
        self._start()
        self._sequence(self._nodes)

    def _sequence(self, nodes: Sequence[Node]) -> None:
        run: list[Node] = []
        for node in (x for x in nodes if not x.op.is_view):
            varies = self._varies(node)
            if node in self._leaving or (not varies and any(x.op.writes for x in walk([node]))):
                self._run(run)
                run = []
            if not varies:
                self._shared.body([node])
            elif node not in self._leaving:
                run.append(node)
            elif node.op is Op.LOOP:
                self._interchange(node)
            else:
                self._stacks.record(node, self._factors.get(node))
        self._run(run)

    def _run(self, nodes: Sequence[Node]) -> None:
        if not all(map(self._stacks.has_rule, nodes)):
            self._loop_over(nodes)
            return
        for node in nodes:
            self._stacks.record(node)

    def _reads(self, nodes: Sequence[Node]) -> list[Value]:
        """The roots and the scalars that some nodes read."""
        found: list[Value] = []
        for node in (x for x in nodes if not x.op.is_view):
            factors = self._factors.get(node)
            found += [x for y in factors for x in values_in(y)] if factors else node.reads()
        return under_views(found)

    def _loop_over(self, nodes: Sequence[Node]) -> None:
        """Run some nodes for one example after another."""
        rec, stacks, own = self._rec, self._stacks, dict.fromkeys(walk(nodes))
        others = [x for x in walk(self._loop.body) if x not in own]
        made = defined_in(nodes)
        kept = [x for x in self._reads(others) if x in made]
        for value in kept:
            stacks.roots[value] = rec.value(stacks.kind(value), Op.ALLOC)
        cloner = Cloner(rec, self._inside, self._shared.env)
        loop = cloner.emit_like(self._loop, [stacks.length])
        index = Poly.of(loop.index)
        with rec.inside(loop):
            cloner.body([x for x in self._loop.body[:1] if x.op is Op.POLL])
            for value in self._reads(list(own)):
                if value in stacks.roots and value not in made:
                    self._fetch(cloner, value, emit.row(rec, stacks.roots[value], index))
            cloner.body(nodes)
            for value in kept:
                given = emit.cast(rec, cloner.env[value], value.type.dtype)
                emit.write(rec, Op.ASSIGN, [emit.row(rec, stacks.roots[value], index), given])
            emit.jump(rec, loop)

    def _fetch(self, cloner: Cloner, value: Value, row: Value) -> None:
        if is_array(value):
            cloner.env[value] = row
        else:
            number = numbers.convert(self._rec, emit.load(self._rec, row), value.type)
            cloner.like(values_in(number)[0], value)

    def _interchange(self, loop: Node) -> None:
        """Run an inner loop once, on stacks."""
        rec, shared, stacks = self._rec, self._shared, self._stacks
        copy = shared.emit_like(loop, [shared.get(loop.trip_count), *self._passed(loop)])
        for result in loop.results:
            if result in self._varying:
                stacks.roots[result] = copy.define(stacks.kind(result))
            else:
                shared.define(copy, result)
        with rec.inside(copy):
            self._sequence(loop.body[:-1])
            emit.jump(rec, copy, self._passed(loop.body[-1]))

    def _passed(self, node: Node) -> list[Any]:
        found = []
        for result, operand in passed(node):
            if result not in self._varying:
                found.append(self._shared.get(operand))
                continue
            if operand is None or (type(operand) is Poly and self._stacks.varies(operand)):
                raise NotRewritable
            kind, whole = self._stacks.kind(result), self._stacks.of(operand)
            is_own = is_array(whole) and whole.type == kind and root_of(whole) is whole
            found.append(whole if is_own else self._rec.map(kind, Fn.CAST, [whole]))
        return found


def _are_unchanged(nodes: Sequence[Node], total: Node) -> bool:
    """Whether no store lies between a sum and the product that gives its terms."""
    if total.array.node not in nodes:
        return False
    between = nodes[nodes.index(total.array.node) : nodes.index(total)]
    return not any(node.op.writes for node in walk(between))
