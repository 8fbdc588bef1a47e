"""What a driver returns in place of a result, and what the wrapper is to do about it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tracejit.ir.support import MISS, Signal

__all__ = ["COLD", "MISS", "PLAIN", "UNQUIET", "Arguments", "Keywords", "Run", "Signal"]

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]
Run = Callable[[Arguments, Keywords], Any]

#: The guard passed, and the dispatcher must decide how the call runs.
COLD = Signal("COLD")
#: The guard passed, but kernels cannot honour the floating-point error state.
UNQUIET = Signal("UNQUIET")
#: The call has been counted, and the plain function is to run.
PLAIN = Signal("PLAIN")
