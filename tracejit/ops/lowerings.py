"""The tables of `table.py`, complete: this imports every module that registers a lowering."""

from tracejit.ops import (  # noqa: F401
    complex_math,
    derivatives,
    einsum,
    library,
    products,
    python_math,
    scipy_library,
)
from tracejit.ops.table import (
    COMPOSITES,
    INTRINSICS,
    NAMED_COMPOSITES,
    PRIMITIVES,
    named_composites,
)

__all__ = ["COMPOSITES", "INTRINSICS", "NAMED_COMPOSITES", "PRIMITIVES", "named_composites"]
