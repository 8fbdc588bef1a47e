"""The places in a function's code that matter here: joins, loops and boundaries."""

from __future__ import annotations

import collections
from types import CodeType

from tracejit.frontend import bytecode
from tracejit.frontend.bytecode import cfg
from tracejit.frontend.bytecode.instructions import JUMPS, Opcode
from tracejit.frontend.bytecode.native import Native

#: The instructions of `match`, which are compiled as they are.
_PATTERNS = ("MATCH_SEQUENCE", "MATCH_MAPPING", "MATCH_CLASS", "MATCH_KEYS", "GET_LEN")


def _is_except(natives: list[Native], first: Native) -> bool:
    """Whether a handler is not that of a `finally` or a `with`."""
    rest = (x.name for x in natives[natives.index(first) + 1 :])
    test = next((x for x in rest if not x.startswith(("LOAD_", "BUILD_TUPLE"))), None)
    return first.name == "PUSH_EXC_INFO" and test in ("CHECK_EXC_MATCH", "POP_TOP")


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
        #: Those from which every path ends in `raise`, with no `except` of its own on the way.
        self.raising = {max(x.start, decoded.body) for x in flow.blocks if x.raises}
        #: Every instruction of those.
        self.doomed = {k for x in flow.blocks if x.raises for k in range(x.start, x.stop)}
        #: The instructions that only an exception leads to.
        self.cold = set(range(len(origins)))
        self.cold -= {k for x in flow.blocks for k in range(x.start, x.stop)}
        #: The handlers that begin an `except`.
        handlers = {x.handler for x in flow.instructions if x.handler is not None}
        self.excepts = {k for k in handlers if _is_except(decoded.natives, origins[k][0])}
        caught = [k for k in self.doomed if flow.instructions[k].handler in self.excepts]
        self.raising = {k for k in self.raising if k > max(caught, default=-1)}
        jumps = [(k, x.arg) for k in self.cold if (x := flow.instructions[k]).opcode in JUMPS]
        if backward := {target for source, target in jumps if target <= source}:
            self.headers |= (backward & self.cold) | self.excepts  # A handler may close a loop.
        self.joins |= self.headers | self.cold.intersection(target for _, target in jumps)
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
        #: The first of CPython's instructions here that has no translation.
        self.unsupported = next(
            (x.arg for x in usual if x.opcode is Opcode.UNSUPPORTED and x.arg not in _PATTERNS),
            None,
        )
        self.is_supported = self.unsupported is None and not flow.inspects_frame


@bytecode.per_code
def control_of(code: CodeType) -> Control:
    return Control(code)
