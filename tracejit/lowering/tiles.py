"""Tiles: several steps of a user's loop that run as one sweep.

    for step in range(n):               for step in range(n):
        poll                                if no steps of a tile are left:
        t += dt                                 poll
        stages                  ->          t += dt
        log[step] = u.sum()                 if no steps of a tile are left:
        if step % 10 == 9: ...                  the stages of the next few steps, as one sweep
                                            log[step] = this step's sum
                                            if step % 10 == 9: ...

The loop still goes through every step, but for most it has only scalar work. A step's *usual path*
is the one on which its checks pass and its branches do nothing. A tile ends wherever a step would
leave that path, which its scalars tell beforehand. So whatever looks at the grids, whether a
branch, an exit or a poll, finds them as whole steps have left them.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from tracejit.ir.nodes import Node
from tracejit.ir.values import Operand, Value
from tracejit.lowering.loop_tree import Item
from tracejit.lowering.sweeps import Sweep


class Turn(NamedTuple):
    """A step stays on its usual path if the condition has this value."""

    condition: Operand
    usually: bool


@dataclass(eq=False)
class Tile:
    sweep: Sweep
    #: What remains of the body: before the stages, and after them.
    head: list[Item]
    tail: list[Item]
    #: The scalar work of the usual path, as far as the stages of later steps need it.
    before: list[Node | Turn]
    after: list[Node | Turn]
    #: The jump that ends that path, and what it passes to the results that those stages need.
    jump: Node
    passed: dict[Value, Operand]
    #: The arrays that a step makes and that outlast its stages, each with the further steps that
    #: it lasts for. That is 1 for `u = f(u)`.
    lasting: dict[Value, int]

    def __str__(self) -> str:
        return str(self.sweep.steps)
