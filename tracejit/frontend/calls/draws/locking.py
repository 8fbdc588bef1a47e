"""Whether a kernel may hold the lock of a NumPy generator while it draws.

Signal handlers run while a kernel does, on the same thread. From NumPy 2.4 the lock is reentrant,
so a handler may draw too. Before that it would wait for ever, so there Python draws whenever the
program has a handler of its own.
"""

from __future__ import annotations

from tracejit.frontend.guards import outside
from tracejit.frontend.model.state import Tracer
from tracejit.ir.python.effects import World
from tracejit.ir.python.interrupts import has_no_handlers
from tracejit.numpy_internals import has_reentrant_locks


def may_hold_lock(t: Tracer) -> bool:
    if has_reentrant_locks():
        return True
    is_safe = has_no_handlers()
    outside.test_answer(t, has_no_handlers, is_safe, World.SETTINGS)
    return is_safe
