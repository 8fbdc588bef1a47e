"""Loading the machine code that all object programs share."""

from __future__ import annotations

import ctypes
import functools

from tracejit.backend import machine, symbols
from tracejit.backend.builder import Module
from tracejit.ir.originals import np
from tracejit.objects.native import access, arithmetic, boxes, leaving, tables

#: Enough for the small objects that a program can make before its next poll.
_RESERVE_BYTES = 8 << 20

#: See `leaving.FINE`.
FINE = object()

_reserve = ctypes.c_void_p()
_allocate = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t)(
    ("PyMem_RawMalloc", ctypes.pythonapi)
)


class TaggedModule(Module):
    """A module whose loads and stores say which class of memory they touch."""

    def __str__(self) -> str:
        return f"{super().__str__()}\n{access.METADATA}"


def _build() -> Module:
    module = TaggedModule()
    for part in (boxes, tables, arithmetic, leaving):
        part.add_to(module)
    return module


@functools.cache
def _define_data() -> None:
    message = ctypes.create_string_buffer(b"tracejit ran out of memory for small objects")
    symbols.define("objects.no_memory", ctypes.addressof(message), message)
    symbols.define(boxes.RESERVE, ctypes.addressof(_reserve))
    symbols.define(leaving.FINE, id(FINE))
    symbols.define("objects.null", ctypes.addressof(empty := ctypes.c_void_p()), empty)
    symbols.define("class.int64", id(np.int64))


_loaded: list[machine.Loaded] = []


def load(cache: bool) -> None:
    """Give each shared function its name among the process's symbols."""
    if not _loaded:
        _define_data()
        _loaded.append(machine.load_fixed("objects", _build, cache))
        for name, address in _loaded[0].items():
            symbols.define(name, address)


def keep_reserve() -> bool:
    """Set memory aside for allocations that must not fail. False if there is none."""
    if not _reserve:
        _reserve.value = _allocate(_RESERVE_BYTES)
    return bool(_reserve)
