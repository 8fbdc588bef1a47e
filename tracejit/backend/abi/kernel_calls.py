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


def exported_at(node: Node) -> list[Value]:
    """The values that an exit at `node` writes to the slots. For a view, only its id is written."""
    return [*node.exports, *node.views]
