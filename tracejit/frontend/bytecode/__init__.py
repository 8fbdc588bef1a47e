"""The only package that knows the version of CPython.

`native` reads and writes CPython's instructions, `translate` turns them into ours, and
`reenter` builds the code that enters a function part of the way through, and to which
`loop_hooks` adds a way out at each loop.
"""

from __future__ import annotations

from types import CodeType

from tracejit.frontend.bytecode.cache import per_code
from tracejit.frontend.bytecode.instructions import Instruction
from tracejit.frontend.bytecode.loop_hooks import CAN_PASS_NULL
from tracejit.frontend.bytecode.native import SUPPORTED, relocate
from tracejit.frontend.bytecode.reenter import build_entry, can_finish
from tracejit.frontend.bytecode.translate import Listing, listing

__all__ = [
    "CAN_PASS_NULL",
    "SUPPORTED",
    "Listing",
    "build_entry",
    "can_finish",
    "decode",
    "listing",
    "per_code",
    "relocate",
]


def decode(code: CodeType) -> tuple[Instruction, ...]:
    """Return `code` in our own instruction set."""
    return listing(code).instructions
