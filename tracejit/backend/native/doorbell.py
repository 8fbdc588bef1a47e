"""A counter that one thread waits on and another bumps: spin briefly, then sleep.

Ringing costs a store while the waiter spins, and a system call only once it sleeps. No
wake-up is lost, because the waiter sets `asleep` and then reads the count, while the
ringer sets the count and then reads `asleep`, each with a fence in between.
"""

from __future__ import annotations

from tracejit.backend.builder import Function, Module, Reg
from tracejit.backend.native.system import LINE, acquire, flush_pipeline, release, update
from tracejit.backend.target import host
from tracejit.platforms import calls

_COUNT, _ASLEEP, _MONITOR, _PLACEMENT = 0, 8, LINE, 2 * LINE
#: A word of the counter's cache line, for data that the waiter will want next.
SPARE = 16
SIZE = _PLACEMENT + -(-calls.PLACEMENT_BYTES // LINE) * LINE

# Long enough to bridge the serial part of a time step, and far less than a time slice.
SPIN_NANOSECONDS = 150_000
# After this a polite waiter offers its core to others, such as BLAS's threads.
_YIELD_NANOSECONDS = 50_000
_PATIENCE_MILLISECONDS = 50
_PAUSES_PER_CLOCK_READ = 32


def initialise(bell: Reg) -> None:
    calls.initialise_monitor(bell.fn.offset(bell, _MONITOR))


def count(bell: Reg) -> Reg:
    return acquire(bell.fn.offset(bell, _COUNT))


def ring(bell: Reg) -> None:
    """One thread at a time may ring. It must then `fence` and `wake`."""
    release(count(bell) + 1, bell.fn.offset(bell, _COUNT))


def fence(fn: Function) -> None:
    fn.emit("fence seq_cst")


def is_asleep(bell: Reg) -> Reg:
    return bell.fn.icmp("ne", acquire(bell.fn.offset(bell, _ASLEEP)), 0)


def wake(bell: Reg) -> None:
    fn = bell.fn
    with fn.when(is_asleep(bell), rare=True):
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
    start = calls.nanoseconds(fn)

    fn.begin(spin)
    with fn.count(fn.const("i64", 0), fn.const("i64", _PAUSES_PER_CLOCK_READ)):
        with fn.when(fn.icmp("ne", count(bell), seen)):
            fn.ret()
        if host().is_x86:
            fn.call("llvm.x86.sse2.pause", "void")
        else:
            flush_pipeline(fn)  # On Arm this is the usual pause, since `yield` takes no time.
    waited = calls.nanoseconds(fn) - start
    with fn.when(polite & fn.icmp("sgt", waited, _YIELD_NANOSECONDS)):
        calls.give_way(fn)
    fn.branch(fn.icmp("slt", waited, SPIN_NANOSECONDS), spin, sleep)

    fn.begin(sleep)
    monitor, asleep = fn.offset(bell, _MONITOR), fn.offset(bell, _ASLEEP)
    calls.lock(monitor)
    with fn.when(polite):  # Any other waiter is a thread of the user's.
        calls.allow_placing(fn.offset(bell, _PLACEMENT))
    fn.begin(check)
    release(1, asleep)
    fence(fn)
    with fn.when(fn.icmp("eq", count(bell), seen)):
        with fn.when(polite):
            calls.wait(monitor)
            fn.jump(check)
        calls.wait(monitor, _PATIENCE_MILLISECONDS)
    release(0, asleep)
    calls.end_placing(fn.offset(bell, _PLACEMENT))
    calls.unlock(monitor)
    fn.ret()


def _build_wake(fn: Function) -> None:
    (bell,) = fn.parameters
    # Clearing the mark spares later rings the system call while the sleeper gets up.
    with fn.when(fn.icmp("ne", update("xchg", fn.offset(bell, _ASLEEP), 0), 0)):
        # Once the mutex has been free, the sleeper is waiting on the condition.
        calls.lock(monitor := fn.offset(bell, _MONITOR))
        calls.place_elsewhere(fn.offset(bell, _PLACEMENT))
        calls.unlock(monitor)
        calls.notify(monitor)
    fn.ret()
