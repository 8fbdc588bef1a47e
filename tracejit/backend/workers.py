"""Running the jobs of one compilation on several threads, which end when it does.

LLVM works without the GIL, so plain threads are enough. A job's result depends only on the job, so
it does not matter which thread takes it, or whether any thread could be started.

Automatic garbage collection pauses meanwhile. It would run the program's finalisers on one of these
threads, where they could wait for ever for a lock that the caller holds.
"""

from __future__ import annotations

import collections
import contextlib
import gc
import os
import threading
from collections.abc import Callable, Mapping

from tracejit.backend import resources

Job = Callable[[], bytes]
#: How often a wait looks whether a signal handler has forked, which leaves the threads behind.
_FORK_CHECK_SECONDS = 0.1


class Workers:
    """A `with` block in which up to `count` threads run jobs, the caller's included.

    No job is running once the block has ended, for whatever reason. A thread is started only if
    there is plenty of memory for it and for a job of `job_bytes`.
    """

    def __init__(self, count: int, job_bytes: int = 0) -> None:
        self._count, self._process = count, os.getpid()
        self._room = resources.ROOM_PER_THREAD + 2 * job_bytes
        self._jobs: dict[str, Job] = {}
        self._waiting: collections.deque[str] = collections.deque()
        self._results: dict[str, bytes] = {}
        self._threads: list[threading.Thread] = []

    def __enter__(self) -> Workers:
        self._threshold = gc.get_threshold()[0]
        gc.set_threshold(0)
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self._waiting.clear()
            self._join()
        finally:
            if not gc.get_threshold()[0]:  # Otherwise the program has set its own meanwhile.
                gc.set_threshold(self._threshold)

    def add(self, jobs: Mapping[str, Job], *, is_caller_busy: bool = False) -> None:
        """Start on these jobs, in order. One is left for the caller, unless it has other work."""
        self._jobs |= jobs
        self._waiting += jobs
        self._threads = [thread for thread in self._threads if thread.is_alive()]
        wanted = min(self._count - 1 - len(self._threads), len(self._waiting) - 1 + is_caller_busy)
        for started in range(wanted):
            if not resources.has_room((started + 1) * self._room):
                return
            thread = threading.Thread(target=self._serve, name="tracejit compiler", daemon=False)
            try:
                thread.start()
            except RuntimeError:  # The system has no more threads, or Python is shutting down.
                return
            self._threads.append(thread)

    def finish(self, between_jobs: Callable[[], None]) -> dict[str, bytes]:
        """Help with the jobs, and return all their results. `between_jobs` may raise to give up."""
        while (name := self._take()) is not None:
            between_jobs()
            self._results[name] = self._jobs[name]()
        self._join()
        # A job that failed on another thread, or was lost in a fork, is done again here.
        return {name: self._results.get(name) or job() for name, job in self._jobs.items()}

    def _take(self) -> str | None:
        try:
            return self._waiting.popleft()
        except IndexError:
            return None

    def _serve(self) -> None:
        with contextlib.suppress(Exception):
            while (name := self._take()) is not None:
                self._results[name] = self._jobs[name]()

    def _join(self) -> None:
        for thread in self._threads:
            while os.getpid() == self._process and thread.is_alive():
                thread.join(_FORK_CHECK_SECONDS)
