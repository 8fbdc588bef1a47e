"""Cutting a threaded or interchanged loop into blocks, with a poll before each.

    for i in range(n):              for start in range(0, n, size):
        poll                            poll, with i = start
        out[i] = f(i)       becomes     for i in range(start, min(start + size, n)):  # on threads
                                            out[i] = f(i)

Between blocks, every earlier iteration is complete and no later one has begun. `size` comes from
counted work, with the sizes of the running call. No result depends on it.
"""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterator

from tracejit.ir.nodes import Node
from tracejit.ir.originals import np
from tracejit.ir.poly import Index
from tracejit.ir.python.expressions import estimate
from tracejit.ir.values import INT
from tracejit.passes.iteration_work import work_of_turn
from tracejit.passes.writer import Writer

#: No loop gets this far, and cutting up a longer one would overflow.
NEVER_REACHED = 2**56
#: The work of a block for each core, and the fewest steps in it for each.
_WORK_PER_CORE, _STEPS_PER_CORE = 2**30, 2


@contextlib.contextmanager
def in_blocks(
    writer: Writer, loop: Node, poll: Node | None, cores: int, least: int
) -> Iterator[tuple[Index, Index]]:
    """Give the start and the length of each block of a lowered loop.

    A block is a multiple of `least` iterations. Without a `poll` there is only one.
    """
    writer.origin, first = loop, loop.attrs.get("first", 0)
    count = writer.map(np.maximum, INT, loop.inputs[0], 0)
    count = writer.map(np.minimum, INT, count, NEVER_REACHED)
    count.atom.example = estimate(loop.inputs[0])
    if poll is None:
        yield first, count
        return
    work = work_of_turn(loop.attrs["original"], writer) * least + 1
    size = (writer.map(np.floor_divide, INT, _WORK_PER_CORE * cores, work) + 1) * least
    number = writer.map(np.floor_divide, INT, count + size - 1, size)
    number.atom.example = 1
    with writer.loop(number, blocks=True) as block:
        poll = copy.copy(poll)
        poll.inputs, poll.attrs = [block * size], poll.attrs | {"index": loop.attrs["index"]}
        writer.body.append(poll)
        length = writer.map(np.minimum, INT, size, count - block * size)
        length.atom.example = count.atom.example
        yield block * size, length


def least_for_threads(cores: int, lanes: int) -> int:
    return _STEPS_PER_CORE * cores * lanes
