"""Asking the system beforehand for what compiling needs.

LLVM ends the process when an allocation fails or its code may not run, so neither can be caught.
Each check here maps memory without touching it and lets it go again, which takes microseconds.
That meets the limits on address space and on data, and strict overcommit accounting.
"""

from __future__ import annotations

import ctypes
import errno
import functools
import mmap
from collections.abc import Callable

from tracejit.reasons import Reason, Unavailable

MIB = 1 << 20
#: The address space that a thread may come to hold: its stack, a malloc arena and a BLAS buffer.
_THREAD_BYTES = 128 * MIB
#: How much has to be free for each thread that is started, so that half is left to the program.
ROOM_PER_THREAD = 2 * _THREAD_BYTES


def has_room(size: int, *, writable: bool = True) -> bool:
    """Whether `size` more bytes can be had, or with `writable` off, just the addresses."""
    try:
        if writable:
            mmap.mmap(-1, size, access=mmap.ACCESS_COPY).close()
        else:
            mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE, prot=0).close()
    except (OSError, MemoryError):
        return False
    return True


def require_room(size: int, purpose: str, *, writable: bool = True) -> None:
    if not has_room(size, writable=writable):
        raise Unavailable(Reason.NO_MEMORY, f"{purpose} needs {size // MIB} MiB free")


def require_executable_memory() -> None:
    """Make one page executable, as the linker will. A process may lose that right at any time."""
    require_room(MIB, "machine code")
    with mmap.mmap(-1, mmap.PAGESIZE, access=mmap.ACCESS_COPY) as page:
        address = ctypes.addressof(ctypes.c_char.from_buffer(page))
        if _mprotect()(address, mmap.PAGESIZE, mmap.PROT_READ | mmap.PROT_EXEC) == 0:
            return
        error = ctypes.get_errno()
    if error == errno.ENOMEM:
        raise Unavailable(Reason.NO_MEMORY, "the system refused a page for code")
    raise Unavailable(Reason.NO_EXECUTABLE_MEMORY)


@functools.cache
def _mprotect() -> Callable[[int, int, int], int]:
    parameters = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
    return ctypes.CFUNCTYPE(ctypes.c_int, *parameters, use_errno=True)(
        ("mprotect", ctypes.pythonapi)
    )
