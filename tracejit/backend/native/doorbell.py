"""A counter that one thread waits on and another bumps: spin briefly, then sleep.

Ringing costs a store while the waiter spins, and a system call only once it sleeps. No
wake-up is lost, because the waiter sets `asleep` and then reads the count, while the
ringer sets the count and then reads `asleep`, each with a fence in between.
"""

from __future__ import annotations

import time

from tracejit.backend.builder import Function, Module, Reg
from tracejit.backend.native.system import LINE, acquire, nanoseconds, release, update
from tracejit.backend.target import host

_COUNT, _ASLEEP, _MUTEX, _CONDITION = 0, 8, LINE, LINE + 64
#: A word of the counter's cache line, for data that the waiter will want next.
SPARE = 16
SIZE = 2 * LINE

# Long enough to bridge the serial part of a time step, and far less than a time slice.
_SPIN_NANOSECONDS = 150_000
# After this a polite waiter offers its core to others, such as BLAS's threads.
_YIELD_NANOSECONDS = 50_000
_PATIENCE_NANOSECONDS = 50_000_000
_PAUSES_PER_CLOCK_READ = 32


def initialise(bell: Reg) -> None:
    fn = bell.fn
    fn.call("pthread_mutex_init", "i32", fn.offset(bell, _MUTEX), fn.const("ptr", 0))
    fn.call("pthread_cond_init", "i32", fn.offset(bell, _CONDITION), fn.const("ptr", 0))


def count(bell: Reg) -> Reg:
    return acquire(bell.fn.offset(bell, _COUNT))


def ring(bell: Reg) -> None:
    """One thread at a time may ring. It must then `fence` and `wake`."""
    release(count(bell) + 1, bell.fn.offset(bell, _COUNT))


def fence(fn: Function) -> None:
    fn.emit("fence seq_cst")


def wake(bell: Reg) -> None:
    fn = bell.fn
    with fn.when(fn.icmp("ne", acquire(fn.offset(bell, _ASLEEP)), 0), rare=True):
        fn.call("doorbell_wake", "void", bell)


def wait(bell: Reg, seen: Reg, *, polite: bool) -> None:
    """Return once the count is no longer `seen`. Unless `polite`, it may return sooner."""
    bell.fn.call("doorbell_wait", "void", bell, seen, bell.fn.const("i1", polite))


def build(module: Module) -> None:
    _build_wait(module.function("doorbell_wait", "void", ["ptr", "i64", "i1"]))
    _build_wake(module.function("doorbell_wake", "void", ["ptr"]))


def _build_wait(fn: Function) -> None:
    bell, seen, polite = fn.parameters
    spin, sleep, check = fn.label(), fn.label(), fn.label()
    start = nanoseconds(fn, time.CLOCK_MONOTONIC)

    fn.begin(spin)
    with fn.count(fn.const("i64", 0), fn.const("i64", _PAUSES_PER_CLOCK_READ)):
        with fn.when(fn.icmp("ne", count(bell), seen)):
            fn.ret()
        if host().is_x86:
            fn.call("llvm.x86.sse2.pause", "void")
    waited = nanoseconds(fn, time.CLOCK_MONOTONIC) - start
    with fn.when(polite & fn.icmp("sgt", waited, _YIELD_NANOSECONDS)):
        fn.call("sched_yield", "i32")
    fn.branch(fn.icmp("slt", waited, _SPIN_NANOSECONDS), spin, sleep)

    fn.begin(sleep)
    mutex, asleep = fn.offset(bell, _MUTEX), fn.offset(bell, _ASLEEP)
    fn.call("pthread_mutex_lock", "i32", mutex)
    fn.begin(check)
    release(1, asleep)
    fence(fn)
    with fn.when(fn.icmp("eq", count(bell), seen)):
        condition = fn.offset(bell, _CONDITION)
        with fn.when(polite):
            fn.call("pthread_cond_wait", "i32", condition, mutex)
            fn.jump(check)
        deadline = nanoseconds(fn, time.CLOCK_REALTIME) + _PATIENCE_NANOSECONDS
        timespec = fn.alloca("i64", count=2)
        for k, op in enumerate(("udiv", "urem")):
            fn.store(fn.binary(op, deadline, 10**9), fn.offset(timespec, k, "i64"))
        fn.call("pthread_cond_timedwait", "i32", condition, mutex, timespec)
    release(0, asleep)
    fn.call("pthread_mutex_unlock", "i32", mutex)
    fn.ret()


def _build_wake(fn: Function) -> None:
    (bell,) = fn.parameters
    # Clearing the mark spares later rings the system call while the sleeper gets up.
    with fn.when(fn.icmp("ne", update("xchg", fn.offset(bell, _ASLEEP), 0), 0)):
        # Once the mutex has been free, the sleeper is inside pthread_cond_wait.
        fn.call("pthread_mutex_lock", "i32", fn.offset(bell, _MUTEX))
        fn.call("pthread_mutex_unlock", "i32", fn.offset(bell, _MUTEX))
        fn.call("pthread_cond_signal", "i32", fn.offset(bell, _CONDITION))
    fn.ret()
