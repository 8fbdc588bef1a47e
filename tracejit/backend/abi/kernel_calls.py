"""What a kernel's machine code and the runtime that calls it have to agree on."""

from __future__ import annotations

from tracejit.ir.nodes import Node
from tracejit.ir.values import Value

ENTRY = "kernel"
#: Reported in place of an exit's number when the kernel ran to its end.
FINISHED = -1
#: Added to the flags if some may come from arithmetic on Python floats, which never warns.
UNRELIABLE = 256
#: The bytes for each exported value: a scalar, or an array's owner, data, `is_whole` and view id.
SLOT = 32
#: The values that have the same slot at every exit, with that slot. See `emit/exports.py`.
Saved = dict[Value, int]


def slots_at(node: Node, saved: Saved) -> list[tuple[Value, int]]:
    """The values that an exit at `node` exports, each with its slot. A view has only an id."""
    values = enumerate((*node.exports, *node.views), len(saved))
    return [(value, saved.get(value, slot)) for slot, value in values]
