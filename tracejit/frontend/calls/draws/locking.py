"""Whether a kernel may hold the lock of a NumPy generator while it draws.

Signal handlers run while a kernel does, on the same thread. From NumPy 2.4 the lock is reentrant,
so a handler may draw too. Before that it would wait for ever, so there Python draws whenever the
program has a handler of its own.
"""

from __future__ import annotations

import signal

from tracejit.frontend.guards import outside
from tracejit.frontend.model.state import Tracer
from tracejit.ir.python.effects import World
from tracejit.ir.python.interrupts import SIGNALS, get_handler
from tracejit.numpy_internals import has_reentrant_locks


def has_no_handlers() -> bool:
    """Whether the only signal handler in Python is the default one for Ctrl-C."""
    for handler in filter(callable, map(get_handler, SIGNALS)):
        # While we trace, a relay of ours stands in for each handler.
        is_relay = type(handler).__module__.startswith("tracejit.")
        if (vars(handler)["handler"] if is_relay else handler) is not signal.default_int_handler:
            return False
    return True


def may_hold_lock(t: Tracer) -> bool:
    if has_reentrant_locks():
        return True
    is_safe = has_no_handlers()
    outside.test_answer(t, has_no_handlers, is_safe, World.SETTINGS)
    return is_safe
