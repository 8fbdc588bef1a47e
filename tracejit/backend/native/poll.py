"""`i32 tj_poll(ptr lookout)` gives signal handlers and other threads their turn.

A *lookout* is the state of one call of a kernel. About every 20 ms, on the thread that made the
call, `tj_poll` takes the GIL, runs the signal handlers that are due, and asks the lookout's
callback whether the reads that the loop rests on still hold. Nonzero means that the loop must
stop: they do not, or an exception is pending. It leaves the floating-point flags alone.
"""

from __future__ import annotations

import sys
import time

from tracejit.backend.builder import Function, Module, Reg
from tracejit.backend.native.system import nanoseconds
from tracejit.ir.python.interrupts import POLL_SECONDS

# The words of a lookout. The callback is given the kernel's own arguments.
_THREAD, _NEXT_LOOK, _PATIENCE, _CALLBACK, _ARGUMENTS, _COUNT, _WORDS = range(7)

_INTERVAL_NANOSECONDS = int(POLL_SECONDS * 1e9)
#: How much longer a poll waits if its exit would undo work. An outer poll may come meanwhile.
_PATIENCE_NANOSECONDS = 250_000_000
_LINUX_COARSE_CLOCK = 6  # a few nanoseconds to read, and good to a few milliseconds
_CLOCK = _LINUX_COARSE_CLOCK if sys.platform == "linux" else time.CLOCK_MONOTONIC


def _word(lookout: Reg, number: int) -> Reg:
    return lookout.fn.offset(lookout, number, "i64")


def new_lookout(fn: Function, arguments: Reg, count: Reg) -> Reg:
    lookout, zero = fn.alloca("i64", count=_WORDS), count.like(0)
    thread = fn.call("pthread_self", "i64")
    for number, value in (_THREAD, thread), (_NEXT_LOOK, zero), (_ARGUMENTS, arguments):
        fn.store(value, _word(lookout, number))
    fn.store(count, _word(lookout, _COUNT))
    return lookout


def aim(lookout: Reg, callback: Reg, *, is_patient: bool) -> None:
    """Say which poll the next calls of `tj_poll` stand for."""
    fn = lookout.fn
    fn.store(callback, _word(lookout, _CALLBACK))
    fn.store(fn.const("i64", _PATIENCE_NANOSECONDS * is_patient), _word(lookout, _PATIENCE))


def next_look(lookout: Reg) -> Reg:
    """When the next look is due. This moves on whenever `tj_poll` does more than read the clock."""
    return lookout.fn.load(_word(lookout, _NEXT_LOOK), "i64")


def build(module: Module) -> None:
    fn = module.function("tj_poll", "i32", ["ptr"], public=True)
    (lookout,) = fn.parameters

    def field(number: int, elem: str = "i64") -> Reg:
        return fn.load(_word(lookout, number), elem)

    def wait_again() -> None:
        fn.store(nanoseconds(fn, _CLOCK) + _INTERVAL_NANOSECONDS, _word(lookout, _NEXT_LOOK))
        fn.ret(fn.const("i32", 0))

    with fn.when(fn.icmp("ne", fn.call("pthread_self", "i64"), field(_THREAD))):
        fn.ret(fn.const("i32", 0))
    with fn.when(fn.icmp("eq", field(_NEXT_LOOK), 0)):
        wait_again()
    with fn.when(fn.icmp("slt", nanoseconds(fn, _CLOCK), field(_NEXT_LOOK) + field(_PATIENCE))):
        fn.ret(fn.const("i32", 0))

    flags, stops = fn.call("tj_take_flags", "i32"), fn.variable(fn.const("i1", 1))
    gil, null = fn.call("PyGILState_Ensure", "i32"), fn.const("ptr", 0)
    # Handlers must not run over an exception that is already on its way out.
    is_clear = fn.icmp("eq", fn.call("PyErr_Occurred", "ptr"), null)
    with fn.when(is_clear), fn.when(fn.icmp("eq", fn.call("PyErr_CheckSignals", "i32"), 0)):
        call = field(_CALLBACK, "ptr"), field(_ARGUMENTS, "ptr"), field(_COUNT), null
        holds = fn.call("PyObject_Vectorcall", "ptr", *call)
        fn.store(fn.icmp("ne", holds, fn.symbol("python.True")), stops)
        fn.call("Py_DecRef", "void", holds)
    fn.call("PyGILState_Release", "void", gil)
    fn.call("tj_take_flags", "i32")
    fn.call("tj_raise_flags", "void", flags)
    with fn.when(~fn.load(stops, "i1")):
        wait_again()
    fn.ret(fn.const("i32", 1))
