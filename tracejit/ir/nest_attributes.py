"""The attributes that only the nodes of a loop nest have. See `attributes.py`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from tracejit.ir.attributes import REQUIRED

if TYPE_CHECKING:
    from tracejit.ir.nodes import Node
    from tracejit.ir.poly import Index
    from tracejit.ir.values import Value


class CopiedAttrs:
    """For a node of any op that lowering copied from the kernel."""

    original: Node = REQUIRED
    #: What an exit here hands over.
    exports: Sequence[Value] = ()
    #: The views that Python has at that exit, and that an export may be.
    views: Sequence[Value] = ()


class AllocationAttrs:
    #: Where to exit if there is no memory.
    safepoint: Node | None = None
    #: The memory starts as zeros.
    zeroed = False


class AccessAttrs:
    #: In a vectorised loop, it asks for the lines that later steps will need.
    prefetches = False
    #: A store that need not leave its line in the cache.
    streams = False


class NestLoopAttrs:
    #: Comes from an array statement, and is not the user's own.
    nest = False
    #: The vector width, or 0 if the loop is not vectorised.
    lanes = 0
    #: The number of the lane, in a vectorised loop.
    lane: Value = REQUIRED
    #: Lanes may take different branches.
    diverges = False
    #: Each iteration is a task.
    threads = False
    #: The work of all those tasks, where it is known.
    work: Index | None = None
    #: Where the index starts, if the loop is a part of another.
    first: Index | None = None
    #: Each iteration is a poll and a block of the iterations of a user's loop.
    blocks = False
    #: The poll of a loop that is tiled over time, which only a tile's first step reaches.
    tile_poll: Node | None = None
