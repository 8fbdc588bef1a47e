"""Windows, as Python code sees it. `posix` says what each name means."""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import os
import sys
from collections.abc import Callable
from typing import Any

from tracejit.platforms.windows_api import call, library, require
from tracejit.platforms.windows_files import (
    exposure,
    make_private_folder,
    open_private,
    replace_file,
)

__all__ = ["exposure", "make_private_folder", "open_private", "replace_file"]

# The system itself

_CREATE_NO_WINDOW = 0x08000000
_SEM_FAILCRITICALERRORS, _SEM_NOGPFAULTERRORBOX = 1, 2

IS_PROVEN = False
DETACHED: dict[str, Any] = {"creationflags": _CREATE_NO_WINDOW}
INTERPRETER = "python.exe"


def release() -> str:
    return "Windows {}.{}.{}".format(*sys.getwindowsversion())


def crash_quietly() -> None:
    call("SetErrorMode", _SEM_FAILCRITICALERRORS | _SEM_NOGPFAULTERRORBOX)


# Symbols and machine code

#: llvmlite then writes ELF objects for Windows' calling convention, with the large code model, as
#: it does for Numba. The small model would assume that every DLL lies within 2 GiB of the code.
CODE_MODEL = {"reloc": "static", "codemodel": "jitdefault"}
HAS_JITLINK = False
_MATH = ("ceil", "floor", "fma", "fmod", "log", "nearbyint", "pow", "rint", "sqrt", "trunc")
#: The linker would take these from whichever DLL it met first, perhaps the outdated msvcrt.dll.
#: `__chkstk` touches each page of a large frame in turn, since only that makes the stack grow.
HELPERS = ("__chkstk", "memcpy", "memmove", "memset", *_MATH, *(name + "f" for name in _MATH))
#: Python and NumPy use the first, so its `pow` has their bits and its `free` their heap.
_LIBRARIES = ("ucrtbase", "kernel32", "ntdll")


def symbol_address(name: str) -> int | None:
    for home in (ctypes.pythonapi, *map(library, _LIBRARIES)):
        with contextlib.suppress(AttributeError):
            return ctypes.cast(home[name], ctypes.c_void_p).value
    return None


# Memory

_MEM_COMMIT, _MEM_RESERVE, _MEM_RELEASE = 0x1000, 0x2000, 0x8000
_PAGE_READWRITE, _PAGE_EXECUTE_READ = 0x04, 0x20


def has_room(size: int, *, writable: bool = True) -> bool:
    kind = _MEM_RESERVE | _MEM_COMMIT * writable
    if block := call("VirtualAlloc", None, size, kind, _PAGE_READWRITE):
        call("VirtualFree", block, 0, _MEM_RELEASE)
    return bool(block)


def make_page_executable() -> None:
    size, before = mmap.PAGESIZE, ctypes.c_uint32()
    page = require("VirtualAlloc", None, size, _MEM_RESERVE | _MEM_COMMIT, _PAGE_READWRITE)
    try:
        require("VirtualProtect", page, size, _PAGE_EXECUTE_READ, ctypes.byref(before))
    finally:
        call("VirtualFree", page, 0, _MEM_RELEASE)


# CPUs


def usable_cpus() -> int:
    ours, whole = ctypes.c_size_t(), ctypes.c_size_t()
    call("GetProcessAffinityMask", call("GetCurrentProcess"), *map(ctypes.byref, (ours, whole)))
    # The mask is empty if the process spans several groups of 64 CPUs.
    return ours.value.bit_count() or os.cpu_count() or 1


def thread_cpu_times() -> dict[int, float]:
    """Windows counts them in ticks of 16 ms, which is too coarse for the profiler."""
    return {}


# Signals

sigaction: Callable[..., int] | None = None
signals_blocked = contextlib.nullcontext
