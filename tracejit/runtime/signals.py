"""The outcomes that a driver returns in place of a result. They are not OS signals.

A jitted function that cloudpickle has stored by value brings its own bytecode, which reads
`signals.PLAIN` and tests for `ir.support.Signal`. So those three names have to stay.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tracejit.ir.support import MISS, Signal

__all__ = [
    "COLD",
    "ERROR_STATE",
    "MISS",
    "PLAIN",
    "WATCHED",
    "Arguments",
    "Keywords",
    "Run",
    "Signal",
]

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]
Run = Callable[[Arguments, Keywords], Any]

#: The guard passed, and the dispatcher must decide how the call runs.
COLD = Signal("COLD")
#: The guard passed, but kernels cannot honour the floating-point error state.
ERROR_STATE = Signal("ERROR_STATE")
#: The call has been counted, and the plain function is to run.
PLAIN = Signal("PLAIN")
#: The same, but it runs watched, so that its hot loops and callees are compiled by themselves.
WATCHED = Signal("WATCHED")
