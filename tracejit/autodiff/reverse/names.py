"""Giving each name of an array memory of its own, where the path decides which names are one array.

    b = a if flag else c            b, tag = (a.copy(), 1) if flag else (c.copy(), 2)
    b[0] = x                ->      b[0] = x
    return a.sum()                  a[0] = b[0] if tag == 1 else a[0]
                                    return a.sum()

The backward pass keeps one adjoint for each name, so it would miss a store under another name. Here
each name carries a *tag*, which is equal for names of one array, and a store is repeated under all
the names that have its tag. Every name then holds the values that it did before.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Collection, Sequence

from tracejit.analysis.alias import is_new
from tracejit.autodiff.common import emit, memory
from tracejit.autodiff.common.activity import operands_of, reach
from tracejit.autodiff.common.escapes import reports
from tracejit.autodiff.common.routines import routine_of
from tracejit.autodiff.errors import NeedsForwardMode
from tracejit.ir.nodes import Node, defined_in, passed, root_of, walk
from tracejit.ir.ops import Fn, Op
from tracejit.ir.originals import np
from tracejit.ir.poly import Index, Poly
from tracejit.ir.values import BOOL, INT, Array, Value, is_array, next_serial
from tracejit.ops import facts, views
from tracejit.ops.recorder import Recorder

_MAX_TAG = 2**48


def separate(
    rec: Recorder, nodes: Sequence[Node], names: Sequence[Value], held: Collection[Value]
) -> list[Node]:
    """Rewrite `nodes`, which lie in `rec.body`, so that these names share memory with no other.

    `held` are the roots that outlive the nodes. Returns the nodes, with the new ones among them.
    """
    edges: dict[Value, list[Value]] = collections.defaultdict(list)
    pairs = [pair for node in walk(nodes) for pair in passed(node) if is_array(pair[0])]
    for result, operand in pairs:
        if operand is not None:
            edges[result].append(root_of(operand))
            edges[root_of(operand)].append(result)
    calls = (x for x in walk(nodes) if x.op.runs_python and not (routine_of(x) or reports(x)))
    given = {root_of(x) for call in calls for x in call.inputs if is_array(x)}
    start, own, rest = next_serial(), defined_in(nodes), list(names)
    while rest:
        family = reach(rest[:1], edges)
        results = {result for result, _ in pairs if result in family and result in own}
        kinds = [rec.canonical(x).type for x in family]
        if (
            any(x not in family for result, x in pairs if result in family)  # A view, or None.
            or not all(map(is_new, family - results))
            or not (results.isdisjoint(held) and family.isdisjoint(given))
            or any(x != Array.dense(x.dtype, kinds[0].shape, x.order) for x in kinds)
        ):
            raise NeedsForwardMode(
                "an array that is written in place has two names after this loop or branch, "
                "and which is which depends on the path taken. Copy it, or use one name.",
                rest[0].node.where,
            )
        outer = [x for x in memory.free_roots(nodes) if x in family]
        _Family(rec, family, _liveness(nodes, held)).rewrite(
            rec.body, nodes, {x: k for k, x in enumerate(outer)}
        )
        old, rest = set(nodes), [x for x in rest if x not in family]
        nodes = [x for x in rec.body if x in old or x.serial > start]
    return list(nodes)


def _liveness(nodes: Sequence[Node], held: Collection[Value]) -> Callable[[Value, Node], bool]:
    """A test of whether a root may still be used after a node."""
    place = {node: k for k, node in enumerate(walk(nodes))}
    spans = [(place[x], place[[*walk([x])][-1]]) for x in place if x.op is Op.LOOP]
    last: dict[Value, int] = {}
    for node, k in place.items():
        for root in map(root_of, filter(is_array, operands_of(node))):
            born = place.get(root.node, -1)  # A loop that is entered later may repeat the use.
            ends = (end for start, end in spans if born < start < k <= end)
            last[root] = max(last.get(root, 0), k, *ends)
    return lambda root, node: root in held or last.get(root, 0) > place.get(node, -1)


class _Family:
    """The roots that regions pass to one another."""

    def __init__(
        self, rec: Recorder, members: set[Value], is_live: Callable[[Value, Node], bool]
    ) -> None:
        self._rec, self._members, self._is_live = rec, members, is_live
        #: For each region, the positions of its results that are members.
        self._places: dict[Node, list[int]] = {}

    def rewrite(self, body: list[Node], nodes: Sequence[Node], tags: dict[Value, Index]) -> None:
        """`tags` has the members that are in scope, and gains those that `nodes` define."""
        rec = self._rec
        for node in list(nodes):
            own = [x for x in node.results if x in self._members]
            if node.op.is_jump_target:
                self._places[node] = [node.results.index(x) for x in own]
            if node.op is Op.JUMP and self._places.get(node.target):
                casts, node.body = node.body, []  # A jump holds its casts until tracing ends.
                body[-1:-1] = casts
                self.rewrite(body, casts, tags)
                self._pass(body, node, node.target, tags)
            elif node.op.is_control_flow:
                if node.op is Op.LOOP:
                    self._pass(body, node, node, tags)
                new = {x: facts.bounded(Poly.of(node.define(INT)), 0, _MAX_TAG) for x in own}
                self.rewrite(
                    node.body, node.body, tags | new if node.op is Op.LOOP else tags.copy()
                )
                tags.update(new)
            elif own:
                with emit.inserting(rec, body, node):
                    known: list[Index] = [0, *tags.values()]
                    tags[node.result] = functools.reduce(self._larger, known) + 1
            elif node.op.writes and (root := root_of(node.array)) in self._members:
                with emit.inserting(rec, body, node, after=True):
                    rec.snapshot = None if node.visible else rec.snapshot
                    for other in (x for x in tags if x is not root and self._is_live(x, node)):
                        self._repeat(node, other, tags[root], tags[other])

    def _larger(self, left: Index, right: Index) -> Index:
        if isinstance(left, int) and isinstance(right, int):
            return max(left, right)
        return facts.bounded(self._rec.integer(np.maximum, [left, right]), 0, _MAX_TAG)

    def _pass(self, body: list[Node], node: Node, region: Node, tags: dict[Value, Index]) -> None:
        """Pass tags too, and a copy of each array whose old name lives on."""
        operands, places = list(node.passed), self._places[region]
        arrays: list[Value] = [operands[k] for k in places]  # type: ignore[misc]
        dying = defined_in([region]) if node.op is Op.JUMP else set()
        with emit.inserting(self._rec, body, node):
            for k, array in zip(places, arrays, strict=True):
                if array not in dying:
                    operands[k] = emit.fresh(self._rec, array)
                dying.discard(array)
        node.passed = [*operands, *(tags[x] for x in arrays)]

    def _repeat(self, store: Node, other: Value, tag: Index, other_tag: Index) -> None:
        """Copy what `store` has written to the same place in `other`, if the tags are equal."""
        rec, source, target = self._rec, store.array, other
        if is_new(root_of(source)) and is_new(other):
            return
        is_same = rec.map(BOOL, np.equal, [tag, other_tag], scalar=True)
        is_whole = source is root_of(source)
        if source.node.op is Op.VIEW and source.node.array is root_of(source):
            target = views.view(rec, other, source.type.shape, source.node.indices)
        elif not is_whole:
            source = root_of(source)
        if store.op is Op.STORE and source is store.array:
            pair = [emit.load(rec, x, *store.indices) for x in (source, target)]
            inputs = [target, emit.apply(rec, Fn.WHERE, is_same, *pair), *store.indices]
            rec.emit(Op.STORE, inputs, visible=store.visible)
        else:
            chosen = emit.apply(rec, Fn.WHERE, is_same, source, target)
            emit.write(rec, Op.ASSIGN, [target, chosen])
            rec.body[-1].visible = store.visible
