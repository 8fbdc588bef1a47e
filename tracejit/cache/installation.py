"""A fingerprint of this installation of tracejit, Python and NumPy, for the cache's keys."""

from __future__ import annotations

import hashlib
import os
import sys
from collections.abc import Iterator

from tracejit.ir.originals import np


def _sources(folder: str) -> Iterator[tuple[str, int, int]]:
    while not os.path.exists(folder):  # The package is inside an archive.
        folder = os.path.dirname(folder)
    if not os.path.isdir(folder):
        yield folder, os.stat(folder).st_size, os.stat(folder).st_mtime_ns
        return
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.endswith((".py", ".pyc")):
                yield entry.path, entry.stat().st_size, entry.stat().st_mtime_ns
            elif entry.name != "__pycache__" and entry.is_dir():
                yield from _sources(entry.path)


def _fingerprint() -> str:
    """Identify each source file by its size and time, as Python's own bytecode cache does."""
    package = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    facts = sys.version, np.__version__, sorted(_sources(package))
    return hashlib.sha256(ascii(facts).encode()).hexdigest()


#: Taken as the compiler is imported. If the package is then upgraded, this process still stores
#: its output under the old version's keys.
FINGERPRINT = _fingerprint()
