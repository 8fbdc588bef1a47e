"""Variables that stay live after their last use.

The tracer drops a dead variable where paths meet, and leaves it out of snapshots. CPython does
not, which a finaliser or a callee that reads `f_locals` can tell. Such a variable is *kept*.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Iterable

from tracejit.frontend.bytecode.cfg import Block, Flow
from tracejit.frontend.bytecode.instructions import Opcode
from tracejit.frontend.model.state import Frame, Tracer


class Keeping(Flow):
    """A function's flow for one call, in which some more variables are live."""

    def __init__(self, flow: Flow, always: Iterable[str]) -> None:
        vars(self).update(vars(flow))
        self.plain = flow
        #: These are live everywhere.
        self.always = set(always)
        #: These are live from now on, except in a loop that reuses the name. To carry a file
        #: into a loop that computes `f = x[i]` would keep that loop from being native.
        self.onward: set[str] = set()
        #: In the outermost frame: a variable was kept too late for a loop or branch already traced.
        self.is_outdated = False

    def live(self, index: int) -> frozenset[str]:
        live = self.plain.live(index)
        if self.onward:
            live |= self.onward.difference(*(self._reused[x] for x in self.loops_around(index)))
        return live.union(self.always) if self.always else live

    def loops_around(self, index: int) -> list[Block]:
        return self._headers.get(index, [])

    def is_final(self, name: str, index: int) -> bool:
        """Whether no other instruction binds a variable, and this one is in no loop."""
        return self._stores[name] <= {index} and not self.loops_around(index)

    @functools.cached_property
    def _headers(self) -> dict[int, list[Block]]:
        found: dict[int, list[Block]] = {}
        for header in self.blocks:
            for index in (k for block in header.loop for k in range(block.start, block.stop)):
                found.setdefault(index, []).append(header)
        return found

    @functools.cached_property
    def _stores(self) -> dict[str, set[int]]:
        found = collections.defaultdict(set)
        for index, instruction in enumerate(self.instructions):
            if instruction.opcode is Opcode.STORE_LOCAL:
                found[instruction.arg].add(index)
        return found

    @functools.cached_property
    def _reused(self) -> dict[Block, set[str]]:
        """The variables to which each loop assigns something other than a constant."""
        found = collections.defaultdict(set)
        for name, stores in self._stores.items():
            for index in stores:
                if self.instructions[index - 1].opcode is not Opcode.CONST:
                    for header in self.loops_around(index):
                        found[header].add(name)
        return found


def flow_of(frame: Frame) -> Keeping:
    assert isinstance(frame.flow, Keeping), "a frame is traced inside `lifetimes.following`"
    return frame.flow


def keep_always(t: Tracer, frame: Frame, names: Iterable[str]) -> None:
    """Keep variables from the start of the frame. If any is new, the call is traced again."""
    flow = flow_of(frame)
    if names := set(names) - flow.always:
        flow.always |= names
        t.profile.kept.setdefault(frame.code, set()).update(names)
        flow_of(t.frames[0]).is_outdated = True


def keep(t: Tracer, frame: Frame, name: str) -> None:
    """Keep a variable from here on. In a loop that assigns it, that includes the header."""
    flow = flow_of(frame)
    if any(name in header.assigned for header in flow.loops_around(frame.index)):
        keep_always(t, frame, [name])
    else:
        flow.onward.add(name)
