"""Native code's calls of a POSIX system. Each function writes instructions into its caller.

Constants come from Python's own modules, since Linux and macOS number them differently.
"""

from __future__ import annotations

import contextlib
import mmap
import sys
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tracejit.backend.builder import Function, Reg

#: By CPU, the values in <fenv.h> of FE_DIVBYZERO, FE_OVERFLOW and FE_INVALID.
FENV_FLAGS = {
    "x86_64": (4, 8, 1),
    "aarch64": (2, 4, 1),
    "arm64": (2, 4, 1),
    "riscv64": (8, 4, 16),
    "powerpc64le": (1 << 26, 1 << 28, 1 << 29),
}


def half_type(triple: str) -> str:
    """The type as which LLVM passes a float16 to its helpers. Intel Macs keep an older way."""
    return "i16" if triple.startswith("x86_64-apple") else "half"


# Clocks

_LINUX_COARSE_CLOCK = 6


def nanoseconds(fn: Function) -> Reg:
    """A monotonic clock that is good to a microsecond."""
    return _read_clock(fn, time.CLOCK_MONOTONIC)


def coarse_nanoseconds(fn: Function) -> Reg:
    """The monotonic clock that is cheapest to read. It may lag by some milliseconds."""
    return _read_clock(fn, _LINUX_COARSE_CLOCK) if sys.platform == "linux" else nanoseconds(fn)


def _read_clock(fn: Function, clock: int) -> Reg:
    timespec = fn.alloca("i64", lanes=2)
    fn.call("clock_gettime", "i32", fn.const("i32", clock), timespec)
    return fn.load(timespec, "i64") * 10**9 + fn.load(fn.offset(timespec, 8), "i64")


# Threads

# Room for a sigset_t or a pthread_attr_t on any platform.
_OPAQUE_BYTES = 128


def this_thread(fn: Function) -> Reg:
    """A word that no other running thread has."""
    return fn.call("pthread_self", "i64")


def give_way(fn: Function) -> None:
    """Offer this core to another thread."""
    fn.call("sched_yield", "i32")


@contextlib.contextmanager
def starting_threads(fn: Function, stack_bytes: int) -> Iterator[Callable[[Reg, Reg], Reg]]:
    """Gives `start(function, argument)`, which says whether a new thread now runs that call.

    Such a thread takes no signals, and must never end. Every path must reach the block's end.
    """
    import signal

    blocked, previous, options = (fn.alloca("i8", count=_OPAQUE_BYTES) for _ in range(3))
    handle, set_mask = fn.alloca("ptr"), fn.const("i32", signal.SIG_SETMASK)
    fn.call("sigfillset", "i32", blocked)
    # These stay unblocked, so that faulthandler can report a crash in a task.
    for fault in signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE:
        fn.call("sigdelset", "i32", blocked, fn.const("i32", fault))
    fn.call("pthread_sigmask", "i32", set_mask, blocked, previous)
    fn.call("pthread_attr_init", "i32", options)
    fn.call("pthread_attr_setstacksize", "i32", options, fn.const("i64", stack_bytes))
    yield lambda *call: fn.icmp("eq", fn.call("pthread_create", "i32", handle, options, *call), 0)
    fn.call("pthread_attr_destroy", "i32", options)
    fn.call("pthread_sigmask", "i32", set_mask, previous, fn.const("ptr", 0))


# Placing a thread that is about to wake. Linux often wakes it on the waker's own core, above all
# in a virtual machine, and leaves the two to take turns there for some milliseconds.

#: The bytes of a *placement*: a sleeping thread or 0, whether it is barred from a core, and the
#: cores that it otherwise has. All three functions need the lock of the monitor that it sleeps on.
PLACEMENT_BYTES = 16 + _OPAQUE_BYTES
_IS_BARRED, _CORES = 8, 16


def allow_placing(placement: Reg) -> None:
    """Let this thread's waker call `place_elsewhere`."""
    placement.fn.store(this_thread(placement.fn), placement)


def place_elsewhere(placement: Reg) -> None:
    """Bar the sleeper from this thread's core. If it has no other, the system refuses."""
    if sys.platform != "linux":
        return
    fn, size = placement.fn, placement.fn.const("i64", _OPAQUE_BYTES)
    thread, is_barred = fn.load(placement, "i64"), fn.offset(placement, _IS_BARRED)
    with fn.when(fn.icmp("ne", thread, 0) & fn.icmp("eq", fn.load(is_barred, "i64"), 0)):
        cores, others = fn.offset(placement, _CORES), fn.alloca("i64", count=_OPAQUE_BYTES // 8)
        core = fn.convert("zext", fn.call("sched_getcpu", "i32"), "i64")
        status = fn.call("pthread_getaffinity_np", "i32", thread, size, cores)
        with fn.when(fn.icmp("eq", status, 0) & fn.icmp("ult", core, 8 * _OPAQUE_BYTES)):
            fn.call("memcpy", "ptr", others, cores, size)
            word = fn.offset(others, core >> 6, "i64")
            fn.store(fn.load(word, "i64") & ~(core.like(1) << (core & 63)), word)
            status = fn.call("pthread_setaffinity_np", "i32", thread, size, others)
            fn.store(fn.convert("zext", fn.icmp("eq", status, 0), "i64"), is_barred)


def end_placing(placement: Reg) -> None:
    """Give this thread, which is now awake, all its cores back."""
    fn, is_barred = placement.fn, placement.fn.offset(placement, _IS_BARRED)
    if sys.platform == "linux":
        with fn.when(fn.icmp("ne", fn.load(is_barred, "i64"), 0)):
            cores = fn.const("i64", _OPAQUE_BYTES), fn.offset(placement, _CORES)
            fn.call("pthread_setaffinity_np", "i32", this_thread(fn), *cores)
    for word in placement, is_barred:
        fn.store(fn.const("i64", 0), word)


# Monitors: a mutex and a condition variable, in 128 bytes

_CONDITION = 64  # The largest pthread_mutex_t, that of macOS, just fits before it.


def initialise_monitor(monitor: Reg) -> None:
    fn = monitor.fn
    fn.call("pthread_mutex_init", "i32", monitor, fn.const("ptr", 0))
    fn.call("pthread_cond_init", "i32", fn.offset(monitor, _CONDITION), fn.const("ptr", 0))


def lock(monitor: Reg) -> None:
    monitor.fn.call("pthread_mutex_lock", "i32", monitor)


def unlock(monitor: Reg) -> None:
    monitor.fn.call("pthread_mutex_unlock", "i32", monitor)


def wait(monitor: Reg, milliseconds: int | None = None) -> None:
    """Unlock, sleep until `notify` or for so long, and lock again. It may wake for no reason."""
    fn, condition = monitor.fn, monitor.fn.offset(monitor, _CONDITION)
    if milliseconds is None:
        fn.call("pthread_cond_wait", "i32", condition, monitor)
        return
    deadline = _read_clock(fn, time.CLOCK_REALTIME) + milliseconds * 10**6
    timespec = fn.alloca("i64", count=2)
    for k, op in enumerate(("udiv", "urem")):
        fn.store(fn.binary(op, deadline, 10**9), fn.offset(timespec, k, "i64"))
    fn.call("pthread_cond_timedwait", "i32", condition, monitor, timespec)


def notify(monitor: Reg) -> None:
    monitor.fn.call("pthread_cond_signal", "i32", monitor.fn.offset(monitor, _CONDITION))


# Memory

_HUGE_PAGES_FROM = 4 << 20


def has_addresses(size: Reg) -> Reg:
    """Whether the address space has room for so many more bytes."""
    fn = size.fn
    no_access, private, no_file = (
        fn.const("i32", n) for n in (0, mmap.MAP_PRIVATE | mmap.MAP_ANON, -1)
    )
    anywhere = fn.const("ptr", 0)
    block = fn.call("mmap", "ptr", anywhere, size, no_access, private, no_file, size.like(0))
    is_mapped = fn.icmp("ne", fn.convert("ptrtoint", block, "i64"), -1)
    with fn.when(is_mapped):
        fn.call("munmap", "i32", block, size)
    return is_mapped


def prefer_huge_pages(block: Reg, size: Reg) -> None:
    """Ask that a large block get huge pages, as NumPy does, if the system takes such advice."""
    if hasattr(mmap, "MADV_HUGEPAGE"):
        fn = block.fn
        with fn.when(fn.icmp("sge", size, _HUGE_PAGES_FROM), rare=True):
            skip = -fn.convert("ptrtoint", block, "i64") & (mmap.PAGESIZE - 1)
            advice = fn.const("i32", mmap.MADV_HUGEPAGE)
            fn.call("madvise", "i32", fn.offset(block, skip), size - skip, advice)
