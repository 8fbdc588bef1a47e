"""Linux, macOS and the other POSIX systems, as Python code sees them."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import itertools
import mmap
import os
import stat
import sys
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pathlib import Path

# The system itself

#: Whether tracejit's own tests have run on such a machine, and not only under emulation.
IS_PROVEN = sys.platform == "linux" and os.uname().machine == "x86_64"
#: For `subprocess`: the child takes no Ctrl-C from the terminal, and opens no window.
DETACHED: dict[str, Any] = {"start_new_session": True}
#: Where Python's own program is, below `sys.exec_prefix`.
INTERPRETER = "bin/python{}.{}".format(*sys.version_info)


def release() -> str:
    """The system's name and version."""
    return f"{os.uname().sysname} {os.uname().release}"


def crash_quietly() -> None:
    """If this process crashes, let it leave no core file and open no dialog."""
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


# Symbols and machine code

#: llvmlite's options for a target machine. The small code model reaches constants relative to the
#: instruction pointer. The large one, usual in a JIT, spends an instruction and a register on each.
CODE_MODEL = {"reloc": "pic", "codemodel": "default"}
#: Whether LLVM's JITLink links object code. Otherwise its older RuntimeDyld does.
HAS_JITLINK = True
#: The functions that LLVM may call of its own accord, and that its linker cannot be left to find.
HELPERS: tuple[str, ...] = ()


def symbol_address(name: str) -> int | None:
    """The address of a function or variable of CPython, the C library or the system."""
    try:
        return ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value
    except AttributeError:
        return None


# Memory


def has_room(size: int, *, writable: bool = True) -> bool:
    """Whether `size` more bytes can be had, or with `writable` off, just the addresses."""
    try:
        if writable:
            mmap.mmap(-1, size, access=mmap.ACCESS_COPY).close()
        else:
            mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE, prot=0).close()
    except (OSError, MemoryError):
        return False
    return True


def make_page_executable() -> None:
    """Make a spare page executable, as the linker will, and free it. Raises `OSError` if denied."""
    with mmap.mmap(-1, mmap.PAGESIZE, access=mmap.ACCESS_COPY) as page:
        address = ctypes.addressof(ctypes.c_char.from_buffer(page))
        if _mprotect()(address, mmap.PAGESIZE, mmap.PROT_READ | mmap.PROT_EXEC) != 0:
            raise OSError(ctypes.get_errno(), "mprotect failed")


@functools.cache
def _mprotect() -> Callable[[int, int, int], int]:
    parameters = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
    return ctypes.CFUNCTYPE(ctypes.c_int, *parameters, use_errno=True)(
        ("mprotect", ctypes.pythonapi)
    )


# CPUs

_MEMBERSHIP = "/proc/self/cgroup"
_CGROUPS = "/sys/fs/cgroup"


def usable_cpus() -> int:
    """How many CPUs this process can keep busy."""
    return min([_affinity(), *_quotas()])


def _affinity() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _quotas() -> Iterator[int]:
    """The CPU quota, rounded up, of this process's cgroup and of each one above it."""
    for line in _read(_MEMBERSHIP).splitlines():
        controllers, _, group = line.partition(":")[2].partition(":")
        if not controllers:
            root, files = _CGROUPS, ["cpu.max"]
        elif "cpu" in controllers.split(","):
            root, files = f"{_CGROUPS}/cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        for level in itertools.accumulate(group.split("/"), os.path.join):
            # No limit is spelt "max" or "-1".
            match " ".join(_read(f"{root}/{level}/{name}") for name in files).split():
                case [quota, period] if quota.isdecimal() and period.isdecimal() and int(period):
                    yield max(1, -(-int(quota) // int(period)))


def _read(path: str) -> str:
    try:
        with open(path, errors="replace") as file:
            return file.read()
    except OSError:
        return ""


def thread_cpu_times() -> dict[int, float]:
    """The CPU time of each of Python's threads, or nothing if the system does not tell."""
    if not hasattr(time, "pthread_getcpuclockid"):
        return {}
    # Asking for the clock of a thread that has ended can crash. So the threads are listed and asked
    # in one call into C, during which none can end.
    listed = itertools.chain.from_iterable(itertools.starmap(sys._current_frames, [()]))
    idents, again = itertools.tee(listed)
    times = map(time.clock_gettime, map(time.pthread_getcpuclockid, again))
    try:
        return dict(zip(idents, times, strict=True))
    except OSError:
        return {}


# Signals

#: C's `sigaction`, or None where a signal has no more state than its handler.
sigaction: Callable[..., int] | None = getattr(ctypes.pythonapi, "sigaction", None)


@contextlib.contextmanager
def signals_blocked() -> Iterator[None]:
    """A thread that is started in this block takes no signals."""
    import signal

    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


# Private files


def make_private_folder(path: Path) -> None:
    """Make a folder that only this user can use, and its parents, unless it exists."""
    path.mkdir(mode=0o700, parents=True, exist_ok=True)


def open_private(path: str, flags: int) -> int:
    """An `opener` for reading, or for creating, a file in a private folder. It follows no link."""
    # Without O_NONBLOCK, a pipe in the file's place would hang the reader.
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)


def exposure(file: Path | int) -> str | None:
    """Why someone else could have written to a path or an open file, or None if nobody could."""
    status = os.stat(file)
    if status.st_uid != os.geteuid():
        return "it belongs to another user"
    if status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        return "other users can write to it"
    return None


def replace_file(new: Path, old: Path) -> None:
    """Give `new` the name of `old`. Whoever has `old` open goes on reading it."""
    new.replace(old)
