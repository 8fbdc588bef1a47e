"""The places in a function's code that matter here: joins, loops and boundaries."""

from __future__ import annotations

import collections
from types import CodeType

from tracejit.frontend import bytecode
from tracejit.frontend.bytecode import cfg
from tracejit.frontend.bytecode.instructions import Opcode


class Control:
    def __init__(self, code: CodeType) -> None:
        flow, decoded = cfg.analyse(code), bytecode.listing(code)
        origins = decoded.origins
        #: For each instruction, whether CPython can be given the frame just before it.
        self.is_boundary = [
            k >= decoded.body and run is not origins[k - 1] and run[-1].name != "MAKE_CELL"
            for k, run in enumerate(origins)
        ]
        edges = [(x, y) for x in flow.blocks for y in x.successors]
        arrivals = collections.Counter(target.start for _, target in edges)
        #: The instructions that a loop goes back to, and all that several jumps lead to.
        self.headers = {y.start for x, y in edges if y.number <= x.number}
        self.joins = {start for start, count in arrivals.items() if count > 1} | self.headers
        #: Those from which every path ends in `raise`.
        self.raising = {max(x.start, decoded.body) for x in flow.blocks if x.raises}
        #: For each instruction, how many loops it is in.
        self.depth = [0] * len(origins)
        for block in (
            x for header in flow.blocks if header.start in self.headers for x in header.loop
        ):
            self.depth[block.start : block.stop] = [self.depth[block.start] + 1] * (
                block.stop - block.start
            )
        usual = [
            x
            for block in flow.blocks
            if not block.raises
            for x in flow.instructions[block.start : block.stop]
        ]
        self.returns = sum(x.opcode is Opcode.RETURN for x in usual)
        self.has_handlers = any(x.protected for x in usual)
        #: The first of CPython's instructions here that has no translation.
        self.unsupported = next((x.arg for x in usual if x.opcode is Opcode.UNSUPPORTED), None)
        self.is_supported = self.unsupported is None and not flow.inspects_frame


@bytecode.per_code
def control_of(code: CodeType) -> Control:
    return Control(code)
