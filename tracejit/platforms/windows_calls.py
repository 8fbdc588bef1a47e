"""Native code's calls of Windows. `posix_calls` says what each function does."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tracejit.backend.builder import Function, Reg

#: Windows runs only on CPUs whose flags the backend reads from their registers.
FENV_FLAGS: dict[str, tuple[int, int, int]] = {}

_INFINITE = -1
_STACK_SIZE_PARAM_IS_A_RESERVATION = 0x10000
_MEM_RESERVE, _MEM_RELEASE, _PAGE_NOACCESS = 0x2000, 0x8000, 1


def half_type(triple: str) -> str:
    return "half"


# Clocks


def nanoseconds(fn: Function) -> Reg:
    # The frequency may change at a reboot, so code that is kept on disk cannot hold it.
    slot = fn.alloca("i64")
    fn.call("QueryPerformanceFrequency", "i32", slot)
    frequency = fn.load(slot, "i64")
    fn.call("QueryPerformanceCounter", "i32", slot)
    seconds, ticks = (fn.binary(op, fn.load(slot, "i64"), frequency) for op in ("udiv", "urem"))
    return seconds * 10**9 + fn.binary("udiv", ticks * 10**9, frequency)


def coarse_nanoseconds(fn: Function) -> Reg:
    return fn.call("GetTickCount64", "i64") * 10**6


# Threads


def this_thread(fn: Function) -> Reg:
    return fn.convert("zext", fn.call("GetCurrentThreadId", "i32"), "i64")


def give_way(fn: Function) -> None:
    fn.call("SwitchToThread", "i32")


@contextlib.contextmanager
def starting_threads(fn: Function, stack_bytes: int) -> Iterator[Callable[[Reg, Reg], Reg]]:
    """There are no signals to block: Windows handles Ctrl-C on a new thread."""
    null, size = fn.const("ptr", 0), fn.const("i64", stack_bytes)
    flags = fn.const("i32", _STACK_SIZE_PARAM_IS_A_RESERVATION)

    def start(function: Reg, argument: Reg) -> Reg:
        handle = fn.call("CreateThread", "ptr", null, size, function, argument, flags, null)
        with fn.when(has_started := fn.icmp("ne", handle, null)):
            fn.call("CloseHandle", "i32", handle)
        return has_started

    yield start


# Placing a thread that is about to wake is left to Windows, which prefers an idle core.

PLACEMENT_BYTES = 0


def allow_placing(placement: Reg) -> None:
    pass


def place_elsewhere(placement: Reg) -> None:
    pass


def end_placing(placement: Reg) -> None:
    pass


# Monitors: a slim lock and a condition variable, of one word each

_CONDITION = 8


def initialise_monitor(monitor: Reg) -> None:
    monitor.fn.call("InitializeSRWLock", "void", monitor)
    monitor.fn.call("InitializeConditionVariable", "void", monitor.fn.offset(monitor, _CONDITION))


def lock(monitor: Reg) -> None:
    monitor.fn.call("AcquireSRWLockExclusive", "void", monitor)


def unlock(monitor: Reg) -> None:
    monitor.fn.call("ReleaseSRWLockExclusive", "void", monitor)


def wait(monitor: Reg, milliseconds: int | None = None) -> None:
    fn, condition = monitor.fn, monitor.fn.offset(monitor, _CONDITION)
    limit = fn.const("i32", _INFINITE if milliseconds is None else milliseconds)
    fn.call("SleepConditionVariableSRW", "i32", condition, monitor, limit, limit.like(0))


def notify(monitor: Reg) -> None:
    monitor.fn.call("WakeConditionVariable", "void", monitor.fn.offset(monitor, _CONDITION))


# Memory


def has_addresses(size: Reg) -> Reg:
    fn, null = size.fn, size.fn.const("ptr", 0)
    reserve, no_access = fn.const("i32", _MEM_RESERVE), fn.const("i32", _PAGE_NOACCESS)
    block = fn.call("VirtualAlloc", "ptr", null, size, reserve, no_access)
    with fn.when(is_reserved := fn.icmp("ne", block, null)):
        fn.call("VirtualFree", "i32", block, size.like(0), fn.const("i32", _MEM_RELEASE))
    return is_reserved


def prefer_huge_pages(block: Reg, size: Reg) -> None:
    """Windows gives large pages only to privileged programs, and never on advice."""
