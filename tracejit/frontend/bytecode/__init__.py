"""Decoding and resuming bytecode. This is the only package that knows each version's opcodes.

- `native`: reading and writing CPython's instructions.
- `instructions`, `translate`: our own instruction set, and the translation into it.
- `cfg`: blocks, loops and liveness.
- `resume`: checking a frame's state and handing it back to CPython.
- `reenter`: building the code that enters a function part of the way through.
- `hooks`, `hooked`: copies of code that count loops and calls, and can enter compiled code.
- `stack`, `writer`: the stack's shape at each instruction, and writing instructions.
- `dormant`: code that gets its hooks only once it is called.
- `stretches`: the statements between the yields of a generator, as functions.
- `cache`: results kept for each code object.
"""

from __future__ import annotations

from types import CodeType

from tracejit.frontend.bytecode.cache import per_code
from tracejit.frontend.bytecode.hooks import original
from tracejit.frontend.bytecode.instructions import Instruction
from tracejit.frontend.bytecode.native import SUPPORTED, relocate
from tracejit.frontend.bytecode.reenter import build_entry, can_finish
from tracejit.frontend.bytecode.translate import Listing, listing

__all__ = [
    "SUPPORTED",
    "Listing",
    "build_entry",
    "can_finish",
    "decode",
    "listing",
    "original",
    "per_code",
    "relocate",
]


def decode(code: CodeType) -> tuple[Instruction, ...]:
    """Return `code` in our own instruction set."""
    return listing(code).instructions
