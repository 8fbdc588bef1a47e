"""Put object code into executable memory and bind the symbols that it names.

LLVM's JITLink does the work. Unlike MCJIT, it frees memory, raises on a missing symbol
rather than ending the process, and keeps code near its constants, as the small code
model needs. On Windows, where llvmlite lacks it, RuntimeDyld stands in.
Callers hold `machine`'s lock.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tracejit.backend import resources
from tracejit.backend.binding import llvm
from tracejit.platforms import system

# An engine takes 0.6 ms to make, and keeps 10 kB for each library that it ever held.
_LIBRARIES_PER_ENGINE = 32
_LINKER_BYTES = 16 * resources.MIB


class LinkedCode:
    """Linked code, which is unmapped when this object goes."""

    def __init__(self, library: Any, engine: Any) -> None:
        # A finaliser holds both, so the collector cannot destroy the engine first.
        weakref.finalize(self, _unload, library, engine).atexit = False


def _unload(library: Any, engine: Any) -> None:
    library.close()


class _Engines:
    """Hands out LLVM's JIT engines, and starts a new one before the current one grows large."""

    def __init__(self) -> None:
        self._current: Any = None
        self._free: Iterator[int] = iter(())

    def place(self) -> tuple[Any, str]:
        """An engine, and a library name that it has not seen."""
        slot = next(self._free, 0)
        if not slot:
            llvm.initialize_native_target()
            llvm.initialize_native_asmprinter()
            self._current = llvm.create_lljit_compiler(
                use_jit_link=system.HAS_JITLINK, suppress_errors=True
            )
            self._free = iter(range(1, _LIBRARIES_PER_ENGINE))
        return self._current, f"kernel{slot}"


_engines = _Engines()


def link(
    objects: Sequence[bytes], imports: Mapping[str, int], exports: Sequence[str]
) -> tuple[LinkedCode, dict[str, int]]:
    """Return the owner of the memory, and the address of each export."""
    resources.require_room(_LINKER_BYTES + 4 * sum(map(len, objects)), "linking")
    resources.require_executable_memory()
    # The process supplies what LLVM calls of its own accord, such as memcpy and fmod.
    builder = llvm.JITLibraryBuilder().add_current_process()
    for code in objects:
        builder.add_object_img(code)
    for name, address in imports.items():
        builder.import_symbol(name, address)
    for name in exports:
        builder.export_symbol(name)
    engine, name = _engines.place()
    library = builder.link(engine, name)
    return LinkedCode(library, engine), {name: library[name] for name in exports}
