"""Measure a call's peak memory with Linux's resettable high-water mark of resident pages.

Unlike `tracemalloc`, this sees what native code allocates. tracejit's spare blocks are
freed first, so that they count. Buffers that a peer holds on to between calls do not.
"""

import ctypes
import gc
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tracejit.backend.machine import drop_spare_memory

PROCESS = Path("/proc/self")
RESET_PEAK_RESIDENT_SIZE = "5"


def peak_bytes(function: Callable[..., Any], arguments: tuple[Any, ...]) -> int | None:
    """Return how far the call raises resident memory, or None if the system cannot tell."""
    if not PROCESS.exists():
        return None
    _release_free_memory()
    try:
        (PROCESS / "clear_refs").write_text(RESET_PEAK_RESIDENT_SIZE)
    except OSError:
        return None
    before = _status_bytes("VmRSS")
    function(*arguments)
    return max(0, _status_bytes("VmHWM") - before)


def _release_free_memory() -> None:
    # Otherwise the call reuses pages that malloc has kept resident, and seems to need none.
    gc.collect()
    drop_spare_memory()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def _status_bytes(field: str) -> int:
    lines = (PROCESS / "status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(f"{field}:"))
