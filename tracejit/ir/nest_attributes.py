"""What a node of a loop nest may carry beside its inputs."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypedDict

if TYPE_CHECKING:
    from tracejit.ir.nodes import Location, Node
    from tracejit.ir.poly import Index
    from tracejit.ir.values import Value


class NestAttributes(TypedDict, total=False):
    # Lowered nodes
    original: Node  # the node that it was copied from
    safepoint: Node  # ALLOC: where to exit if there is no memory
    exports: list[Value]  # what an exit here hands over
    views: list[Value]  # the views that Python has at that exit, and that an export may be
    zeroed: bool  # ALLOC: it starts as zeros
    merged: bool  # LOAD, STORE: one loop stands for two, so an index may pass the end of a row
    repeated: bool  # it is inside one of the user's loops

    # Lowered loops
    nest: bool  # it comes from an array statement, and is not the user's own
    lanes: int  # it is vectorised
    lane: Value  # the number of the lane
    diverges: bool  # lanes may take different branches
    threads: bool  # each iteration is a task
    first: Index  # its index starts here
    blocks: bool  # each iteration is a poll and a block of the iterations of a user's loop
    lines: set[Location]  # the user's lines that it computes
    footprint: Any  # see `lowering/locality.py`
