"""Planning memory: who allocates each array, when it is freed, and what may alias it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tracejit.analysis.alias import Aliases
from tracejit.ir.nodes import Node, root_of, walk
from tracejit.ir.ops import Op
from tracejit.ir.originals import math
from tracejit.ir.values import Value, is_array


class _Lifetimes:
    """Where in a body each result of a region is needed, by the positions of nodes in order."""

    def __init__(self, body: Sequence[Node], outputs: Sequence[Value]) -> None:
        self._position = 0
        self._allocated: dict[Value, list[int]] = {}
        self._first: dict[Value, int] = {}
        self._last: dict[Value, float] = {root_of(x): math.inf for x in outputs if is_array(x)}
        self._visit(body)

    def _visit(self, body: Sequence[Node]) -> set[Value]:
        """Returns the arrays that these nodes use."""
        used: set[Value] = set()
        for node in body:
            start = self._position = self._position + 1
            exits = (node, node.safepoint) if node.safepoint else (node,)
            named = (x for n in exits for x in (*n.inputs, *n.exports, *n.views, *n.read_ahead))
            own = {root_of(x) for x in named if is_array(x)}
            self._use(own, start)
            if node.op is Op.ALLOC:
                self._allocated.setdefault(node.result, []).append(start)
            inner = self._visit(node.body)
            if node.op.is_jump_target:
                first = start if node.op is Op.LOOP else self._position
                self._first.update(dict.fromkeys(node.results, first))
            if node.op is Op.LOOP:  # What a loop uses from outside, its next iteration needs too.
                self._use((x for x in inner if self._first.get(x, 0) < start), self._position)
            used |= own | inner
        return used

    def _use(self, arrays: Iterable[Value], position: int) -> None:
        for array in arrays:
            self._last[array] = max(self._last.get(array, 0), position)

    def spans_allocation(self, result: Value, array: Value) -> bool:
        """Whether `result` has a value that is still needed at some place where `array` is made."""
        first, last = self._first.get(result, 0), self._last.get(result, 0)
        return any(first < place <= last for place in self._allocated.get(array, ()))


class Buffers:
    """The memory plan of a lowered body, to which it adds the FREE nodes."""

    def __init__(self, body: list[Node], outputs: Sequence[Value], aliases: Aliases) -> None:
        nodes = list(walk(body))
        handed = [*outputs, *(x for node in nodes for x in node.exports)]
        kept = {origin for x in handed if is_array(x) for origin in aliases.origins(x)}
        self.returned = {origin for x in outputs if is_array(x) for origin in aliases.origins(x)}
        others, views = (
            {x.result for x in nodes if x.op is Op.ALLOC} - self.returned,
            aliases.views_held(),
        )
        #: The results of regions that are an ndarray itself or absent, and never a view of one.
        self.whole = {
            x for x in aliases.passed if x not in views and others.isdisjoint(aliases.origins(x))
        }
        #: What NumPy allocates: the arrays that Python may come to hold.
        self.escaping = kept
        #: For each array, the results of regions that may hold an earlier one as it is made.
        self.holders: dict[Value, list[Value]] = {}
        self._classes: dict[Value, Value] = {}
        self._numbers: dict[Value, int] = {}
        self._aliases = aliases
        lives = _Lifetimes(body, outputs)
        for result in aliases.passed:
            for origin in aliases.origins(result):
                if lives.spans_allocation(result, origin):
                    self.holders.setdefault(origin, []).append(result)
                self._classes[self._class(origin)] = self._class(result)
        self._insert_frees(body, aliases, kept)

    def _class(self, array: Value) -> Value:
        while (parent := self._classes.get(array, array)) is not array:
            self._classes[array] = array = self._classes.get(parent, parent)
        return array

    def alias_class(self, array: Value) -> int | None:
        """A number that no array in other memory has; None if inputs may overlap."""
        if self._aliases.inputs_overlap:
            return None
        return self._numbers.setdefault(self._class(root_of(array)), len(self._numbers))

    def _insert_frees(self, body: list[Node], aliases: Aliases, kept: set[Value]) -> None:
        """Outside loops, give memory back as soon as NumPy would have."""
        last: dict[Value, int] = {}
        for position, top in enumerate(body):
            for node in walk([top]):
                # A routine writes to each of its results, even to one that nothing reads.
                made = node.results if node.op in (Op.ALLOC, Op.ROUTINE) else ()
                for array in filter(is_array, (*node.inputs, *made)):
                    last.update(dict.fromkeys(aliases.origins(array), position))
        allocated = {node.result for node in body if node.op is Op.ALLOC} - kept
        for array, position in sorted(last.items(), key=lambda item: -item[1]):
            if array in allocated and position < len(body) - 1:
                body.insert(position + 1, Node(Op.FREE, [array]))
