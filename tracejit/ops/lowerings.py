"""The tables of `table.py`, complete: this imports every module that registers a lowering."""

from tracejit.ops import einsum, library, products, python_math  # noqa: F401
from tracejit.ops.table import COMPOSITES, INTRINSICS, PRIMITIVES

__all__ = ["COMPOSITES", "INTRINSICS", "PRIMITIVES"]
