"""The ufuncs that NumPy's public functions call but do not export."""

from __future__ import annotations

import importlib
from typing import Any


def _find(module: str, name: str) -> Any:
    """None where this NumPy has moved it, which turns its lowering into a library call."""
    try:
        return getattr(importlib.import_module(module), name, None)
    except ImportError:
        return None


CLIP = _find("numpy._core.umath", "clip")
LINALG = {
    name: _find("numpy.linalg._umath_linalg", name)
    for name in ("inv", "det", "solve", "solve1", "cholesky_lo")
}
