"""A function in the IR, which can be copied into any trace."""

from __future__ import annotations

from dataclasses import dataclass

from tracejit.ir.nodes import Node
from tracejit.ir.values import Value


@dataclass(frozen=True, eq=False)
class ClosedFunction:
    """Nodes that read nothing but their parameters, and never exit."""

    #: The sizes come before the arrays whose types mention them.
    parameters: tuple[Value, ...]
    #: A BLOCK, whose last node is the only jump to it and gives the results.
    region: Node
