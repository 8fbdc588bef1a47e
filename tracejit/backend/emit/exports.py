"""Writing the values that an exit hands to CPython, each to a slot of one table.

An exit writes them on its way out, so that they cost nothing while every check passes. But a body
with `n` live variables and `n` checks would then have `n * n` stores. So if many values are each
exported at many exits, they are *saved*: written to a slot of their own wherever they are defined.
"""

from __future__ import annotations

import collections
from collections.abc import Sequence

from tracejit import tuning
from tracejit.backend.abi.kernel_calls import SLOT, Saved, slots_at
from tracejit.backend.emit import python_api
from tracejit.backend.emit.tasks import Threaded
from tracejit.ir.nodes import Node, walk
from tracejit.ir.values import Value, is_array


def _choose_saved(nodes: Sequence[Node]) -> Saved:
    counts = collections.Counter(value for node in nodes for value in node.exports)
    common = [value for value, count in counts.items() if count >= tuning.MANY_EXITS]
    return {x: k for k, x in enumerate(common)} if len(common) >= tuning.MANY_EXPORTS else {}


class Exporting(Threaded):
    """Emits the table of slots, and the stores to it."""

    def make_slots(self) -> None:
        nodes = list(walk(self.kernel.body))
        self.saved = _choose_saved(nodes)
        #: The saved values whose definitions have been passed. A loop's index is never one.
        self._in_place: set[Value] = set()
        most = max((len(node.exports) + len(node.views) for node in nodes), default=0)
        self.slots = self.fn.alloca("i8", count=SLOT * (len(self.saved) + most) + 2)

    def note_results(self, node: Node) -> None:
        for value in node.results:
            if value in self.saved and value in self.values and self.lanes is None:
                self._write(value, self.saved[value])
                self._in_place.add(value)

    def export(self, node: Node) -> None:
        for value, slot in slots_at(node, self.saved):
            if value not in self._in_place:
                self._write(value, slot)

    def _write(self, value: Value, slot: int) -> None:
        fn, start = self.fn, slot * SLOT
        if is_array(value):
            python_api.write(fn.offset(self.slots, start + SLOT - 8), self.view_ids.of(value))
            if value.node.op.is_view:
                return
        parts = self.handle(value) if is_array(value) else [self.element(value)]
        for k, part in enumerate(parts):
            python_api.write(fn.offset(self.slots, start + 8 * k), part)
