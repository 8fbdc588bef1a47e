"""Raise the processor's floating-point flags."""

from __future__ import annotations

import sys

from tracejit.backend.builder import Function, Reg
from tracejit.float_errors import DIVIDE, INVALID, OVERFLOW

#: A division that raises each flag.
_DIVISIONS = {DIVIDE: (1.0, 0.0), OVERFLOW: (sys.float_info.max, 0.5), INVALID: (0.0, 0.0)}


def signal(fn: Function, condition: Reg, flag: int) -> None:
    """Raise `flag`, in NumPy's numbering, if any lane of `condition` is set."""
    dividend, divisor = _DIVISIONS[flag]
    slot = fn.alloca("double")
    with fn.when(fn.any(condition), rare=True):
        # Volatile accesses keep the division from being folded, hoisted or dropped.
        fn.emit(f"store volatile {fn.const('double', divisor)}, {slot}")
        quotient = dividend / fn.value(f"load volatile double, {slot}", "double")
        fn.emit(f"store volatile {quotient}, {slot}")
