"""Planning memory: who allocates each array, when it is freed, and what may alias it."""

from __future__ import annotations

from collections.abc import Sequence

from tracejit.analysis.alias import Aliases
from tracejit.ir.nodes import Node, root_of, walk
from tracejit.ir.ops import Op
from tracejit.ir.values import Value, is_array


class Buffers:
    """The memory plan of a lowered body, to which it adds the FREE nodes."""

    def __init__(self, body: list[Node], outputs: Sequence[Value], aliases: Aliases) -> None:
        nodes = list(walk(body))
        handed = [*outputs, *(x for node in nodes for x in node.exports)]
        kept = {origin for x in handed if is_array(x) for origin in aliases.origins(x)}
        self.returned = {origin for x in outputs if is_array(x) for origin in aliases.origins(x)}
        #: What NumPy allocates: arrays that Python may come to hold, and arrays of zeros.
        self.escaping = kept | {node.result for node in nodes if node.zeroed}
        #: For each array, the results of regions that may still hold an earlier one of it.
        self.holders: dict[Value, list[Value]] = {}
        self._classes: dict[Value, Value] = {}
        self._numbers: dict[Value, int] = {}
        self._aliases = aliases
        for result in aliases.passed:
            for origin in aliases.origins(result):
                self.holders.setdefault(origin, []).append(result)
                self._classes[self._class(origin)] = self._class(result)
        self._insert_frees(body, aliases, kept)

    def _class(self, array: Value) -> Value:
        while self._classes.get(array, array) is not array:
            array = self._classes[array]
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
                made = node.results if node.op is Op.ALLOC else ()
                for array in filter(is_array, (*node.inputs, *made)):
                    last.update(dict.fromkeys(aliases.origins(array), position))
        allocated = {node.result for node in body if node.op is Op.ALLOC} - kept
        for array, position in sorted(last.items(), key=lambda item: -item[1]):
            if array in allocated and position < len(body) - 1:
                body.insert(position + 1, Node(Op.FREE, [array]))
