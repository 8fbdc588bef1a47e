"""The only package that knows the version of CPython.

`native` reads and writes CPython's instructions, `translate` turns them into ours, and
`reenter` builds the code that enters a function part of the way through, and to which
`loop_hooks` adds a way out at each loop.
"""

from __future__ import annotations

from types import CodeType

from tracejit.frontend.decode.cache import per_code
from tracejit.frontend.decode.loop_hooks import CAN_PASS_NULL
from tracejit.frontend.decode.native import SUPPORTED, relocate
from tracejit.frontend.decode.reenter import build_entry, can_finish
from tracejit.frontend.decode.translate import Listing, listing
from tracejit.frontend.instructions import Instruction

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
