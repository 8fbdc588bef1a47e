"""Writing a lowered kernel as LLVM IR."""

from tracejit.backend.emit.entry import (
    ENTRY,
    FINISHED,
    SLOT,
    UNRELIABLE,
    Emitted,
    emit_kernel,
    exported_at,
)
from tracejit.backend.emit.support import is_supported

__all__ = [
    "ENTRY",
    "FINISHED",
    "SLOT",
    "UNRELIABLE",
    "Emitted",
    "emit_kernel",
    "exported_at",
    "is_supported",
]
