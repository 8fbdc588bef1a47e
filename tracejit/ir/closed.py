"""A function in the IR, which can be copied into any trace."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from typing import NoReturn

from tracejit.ir.nodes import Node
from tracejit.ir.values import Value


@dataclass(frozen=True, eq=False)
class ClosedFunction:
    """Nodes that read nothing but their parameters, and never exit."""

    #: The sizes come before the arrays whose types mention them.
    parameters: tuple[Value, ...]
    #: A BLOCK, whose last node is the only jump to it and gives the results.
    region: Node
    #: Identifies it to a guard, in this process and in any that loads it from the disk cache.
    name: str = field(default_factory=lambda: os.urandom(12).hex())

    def __reduce__(self) -> NoReturn:
        """A plain pickle would copy the values in `AXES`, which count by their identity."""
        raise TypeError("a pullback cannot be pickled")

    def __deepcopy__(self, _memo: object) -> ClosedFunction:
        return self
