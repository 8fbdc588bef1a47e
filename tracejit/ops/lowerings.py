"""The tables of `table.py`, complete: this imports every module that registers a lowering."""

from tracejit.ops import complex_math, einsum, library, products, python_math, scipy_library  # noqa: F401
from tracejit.ops.table import COMPOSITES, INTRINSICS, NAMED_COMPOSITES, PRIMITIVES

__all__ = ["COMPOSITES", "INTRINSICS", "NAMED_COMPOSITES", "PRIMITIVES"]
