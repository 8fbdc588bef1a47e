"""llvmlite's binding to LLVM. Importing this module raises `Unavailable` if LLVM would not fit."""

from __future__ import annotations

import sys

from tracejit.backend.resources import MIB, require_room

__all__ = ["llvm"]

# The library maps about 155 MiB, and aborts if its initialisers then cannot allocate.
if "llvmlite.binding" not in sys.modules:
    require_room(208 * MIB, "loading LLVM", writable=False)
    require_room(32 * MIB, "loading LLVM")

import llvmlite.binding as llvm
