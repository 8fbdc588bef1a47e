"""Asking the system beforehand for what compiling needs.

LLVM ends the process when an allocation fails or its code may not run, so neither can be caught.
Each check here maps memory without touching it and lets it go again, which takes microseconds.
That meets the limits on address space and on data, and strict overcommit accounting.
"""

from __future__ import annotations

import errno

from tracejit.platforms import system
from tracejit.reasons import Reason, Unavailable

has_room = system.has_room

MIB = 1 << 20
#: The address space that a thread may come to hold: its stack, a malloc arena and a BLAS buffer.
_THREAD_BYTES = 128 * MIB
#: How much has to be free for each thread that is started, so that half is left to the program.
ROOM_PER_THREAD = 2 * _THREAD_BYTES


def require_room(size: int, purpose: str, *, writable: bool = True) -> None:
    if not has_room(size, writable=writable):
        raise Unavailable(Reason.NO_MEMORY, f"{purpose} needs {size // MIB} MiB free")


def require_executable_memory() -> None:
    """Make one page executable, as the linker will. A process may lose that right at any time."""
    require_room(MIB, "machine code")
    try:
        system.make_page_executable()
    except OSError as error:
        if error.errno == errno.ENOMEM:
            raise Unavailable(Reason.NO_MEMORY, "the system refused a page for code") from None
        raise Unavailable(Reason.NO_EXECUTABLE_MEMORY) from None
