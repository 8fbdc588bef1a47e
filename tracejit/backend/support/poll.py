"""`i32 tj_poll()` lets Ctrl-C into a native loop; nonzero means an exception is pending.

It may be called with or without the GIL, and leaves the floating-point flags alone. Python
runs signal handlers only on its main thread, so every other thread gets 0 at once.
"""

from __future__ import annotations

import ctypes
import functools
import sys
import threading
import time

from tracejit import forks
from tracejit.backend.builder import Module
from tracejit.backend.support.system import nanoseconds, process_state

_STATE = "tracejit.poll"
_MAIN_THREAD, _NEXT_LOOK = 0, 8

_INTERVAL_NANOSECONDS = 20_000_000
_LINUX_COARSE_CLOCK = 6  # a few nanoseconds to read, and good to a few milliseconds
_CLOCK = _LINUX_COARSE_CLOCK if sys.platform == "linux" else time.CLOCK_MONOTONIC


def build(module: Module) -> None:
    fn = module.function("tj_poll", "i32", [], public=True)
    main, next_look = (fn.offset(fn.symbol(_STATE), at) for at in (_MAIN_THREAD, _NEXT_LOOK))
    with fn.when(fn.icmp("ne", fn.call("pthread_self", "i64"), fn.load(main, "i64"))):
        fn.ret(fn.const("i32", 0))
    with fn.when(fn.icmp("slt", nanoseconds(fn, _CLOCK), fn.load(next_look, "i64"))):
        fn.ret(fn.const("i32", 0))

    flags = fn.call("tj_take_flags", "i32")
    gil = fn.call("PyGILState_Ensure", "i32")
    # Handlers must not run over an exception that is already on its way out.
    with fn.when(fn.icmp("eq", fn.call("PyErr_Occurred", "ptr"), 0)):
        fn.call("PyErr_CheckSignals", "i32")
    is_pending = fn.icmp("ne", fn.call("PyErr_Occurred", "ptr"), 0)
    fn.call("PyGILState_Release", "void", gil)
    fn.call("tj_take_flags", "i32")
    fn.call("tj_raise_flags", "void", flags)
    # After an exception the next call looks again, so that enclosing loops learn of it too.
    with fn.when(~is_pending):
        fn.store(nanoseconds(fn, _CLOCK) + _INTERVAL_NANOSECONDS, next_look)
    fn.ret(fn.convert("zext", is_pending, "i32"))


@functools.cache
def create_state() -> None:
    main = ctypes.c_uint64.from_address(process_state(_STATE, 16) + _MAIN_THREAD)
    main.value = threading.main_thread().ident or 0

    def adopt_forking_thread() -> None:
        main.value = threading.get_ident()

    forks.register_at_fork(after_in_child=adopt_forking_thread)
