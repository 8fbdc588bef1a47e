"""Borrowing OpenBLAS's threads.

They spin for some 100 ms after each call, and would keep our own workers off their cores. So a
kernel that multiplies large matrices, for which NumPy would have woken them anyway, runs its
loops on them. With any other BLAS, or a build that hides the entry point, as NumPy 2.5's does,
the pool's own workers serve.
"""

from __future__ import annotations

import ctypes
import functools
import time

from tracejit import openblas
from tracejit.backend.builder import Function, Reg
from tracejit.backend.native import doorbell
from tracejit.backend.native.system import acquire, process_state, release
from tracejit.platforms import forks

_STATE = "tracejit.blas"
_LAUNCH, _COUNT, _IN_USE, _FORKING = range(0, 32, 8)


@functools.cache
def create_state() -> None:
    words = (ctypes.c_int64 * 4).from_address(process_state(_STATE, 32))
    if (found := openblas.entry_points()) and found.launch:
        for word, function in ((_LAUNCH, found.launch), (_COUNT, found.count)):
            words[word // 8] = ctypes.c_size_t.from_buffer(function).value

    def before_fork() -> None:
        """OpenBLAS stops its threads at a fork, and would drop a job that they had been given."""
        words[_FORKING // 8] += 1
        time.sleep(0)  # Dropping and retaking the GIL orders the store before the load.
        while words[_IN_USE // 8]:
            time.sleep(1e-4)

    def in_parent() -> None:
        words[_FORKING // 8] -= 1

    def in_child() -> None:
        words[_FORKING // 8] = words[_IN_USE // 8] = 0

    forks.register_at_fork(before=before_fork, after_in_parent=in_parent, after_in_child=in_child)


def borrow(fn: Function, team: Reg, function: Reg) -> None:
    """If so many threads can be had, run `void function(ptr number)` on each, and wait for all.

    The caller is number 0. The function must not call BLAS, and one thread borrows at a time.
    """
    launch, count, in_use, forking = (
        fn.offset(fn.symbol(_STATE), word) for word in (_LAUNCH, _COUNT, _IN_USE, _FORKING)
    )
    with fn.when(fn.icmp("ne", fn.load(launch, "i64"), 0)):
        wanted, available = fn.convert("trunc", team, "i32"), fn.call(fn.load(count, "ptr"), "i32")
        release(1, in_use)
        doorbell.fence(fn)
        with fn.when(fn.icmp("sge", available, wanted) & fn.icmp("eq", acquire(forking), 0)):
            first_and_step = fn.const("ptr", 0), fn.const("i32", 1)
            fn.call(fn.load(launch, "ptr"), "i32", wanted, function, *first_and_step)
        release(0, in_use)
