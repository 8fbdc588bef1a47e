"""Sampling the stacks of a program's threads, from a thread of our own.

A timer's signal would reach only the main thread, and the program may have its own use for it. A
thread needs neither, and works on every platform. This one is unknown to `threading`, takes no
signals, and stops while the process forks.

A sample stands for all the time since the one before, since a call that holds the GIL delays it.
That time is shared among the threads by the CPU time that each has used, so the samples add up to
the run's duration and a thread that only waits for another gets none of it.

To take the GIL, a thread waits for a switch interval, 5 ms, and starts again each time the holder
lets go and takes it back. NumPy and kernels do that all the time, so samples would fall only on
them, or never be taken at all. So the interval is made short, unless the program sets its own.
"""

from __future__ import annotations

import _thread
import contextlib
import enum
import itertools
import os
import sys
import time
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any, NamedTuple

from tracejit import hidden_frames, origins
from tracejit.platforms import forks, system
from tracejit.runtime import hooks

#: The seconds between samples. They vary, so as not to keep step with a loop of the program's.
_PAUSES = (0.0031, 0.0047, 0.0019, 0.0059, 0.0043)
#: The switch interval while at most one thread is busy, and while several are.
_INTERVAL_FOR_ONE, _INTERVAL_FOR_MANY = 1e-5, 2e-4
#: How many frames are looked at, and how many of the user's are kept.
_DEEPEST, _MOST_KEPT = 400, 12
_PACKAGE = os.path.dirname(os.path.dirname(__file__))
#: Where there is no clock for each thread, one that is in these modules is taken to be waiting.
_WAITING = ("threading.py", "selectors.py", "queue.py")


class Kind(enum.Enum):
    """Whose code a frame runs."""

    USER = enum.auto()
    #: A driver or a stub, which poses as one of the user's frames.
    STAND_IN = enum.auto()
    LIBRARY = enum.auto()
    TRACER = enum.auto()
    COMPILER = enum.auto()
    RUNTIME = enum.auto()
    #: Code without a file, such as a dataclass's `__init__`, counts as part of its caller.
    NAMELESS = enum.auto()


#: The parts of tracejit that run only in order to trace or to compile.
_PARTS = {
    Kind.TRACER: ("frontend/tracer.py", "runtime/tracing.py"),
    Kind.COMPILER: (
        "passes/", "lowering/", "cache/", "backend/machine.py", "backend/compiler.py",
        "backend/emit/", "runtime/program.py", "runtime/stored/", "ir/python/source.py",
        "frontend/bytecode/native.py", "frontend/bytecode/hooked.py", "objects/program.py",
    ),
}  # fmt: skip


class Code:
    """A code object that has been seen on a stack."""

    def __init__(self, code: CodeType, namespace: dict[str, Any]) -> None:
        self.code, self.kind = code, _kind_of(code, namespace)
        self.module = str(namespace.get("__name__"))
        #: What `driver_frames.node_at` needs, if this is a driver.
        self.origins = namespace.get(hidden_frames.ORIGINS) if self.kind is Kind.STAND_IN else None


class Stack(NamedTuple):
    """What a thread was doing."""

    #: The user's frames, innermost first, each with the offset of its instruction.
    frames: tuple[tuple[Code, int], ...]
    #: The frame that best tells what the innermost of those had called, if anything.
    callee: Code | None
    #: How many of `frames` called one another with no library's frame between them.
    unbroken: int


class Times:
    def __init__(self) -> None:
        self.seconds = self.cpu_seconds = 0.0


class Sampler:
    def __init__(self) -> None:
        #: The key is None for the time in which no thread was in the user's code.
        self.stacks: dict[Stack | None, Times] = {}
        self.samples = 0
        self._codes: dict[int, Code] = {}
        #: For each thread, its CPU time at the last sample, and a fading sum of its recent use.
        self._cpu: dict[int, tuple[float, float]] = {}
        #: For each thread, the outermost of the user's frames when it last had any.
        self._outermost: dict[int, tuple[Code, int]] = {}
        self._last = self._process_cpu = 0.0
        self._stop, self._running = _thread.allocate_lock(), _thread.allocate_lock()
        self._process, self._is_on = os.getpid(), False
        #: The program's switch interval, and the one that was last put in its place.
        self._usual_interval = self._interval = sys.getswitchinterval()
        self._ident = 0

    def start(self) -> None:
        """Sample until `stop`. The frames that are on the stack now are none of the program's."""
        for frame in _frames(sys._getframe()):
            self._code(frame.f_code, frame.f_globals).kind = Kind.NAMELESS
        hooks.is_sampling = True
        self._is_on, self._last = True, time.perf_counter()
        self._process_cpu = time.process_time()
        self._cpu = {ident: (cpu, 0.0) for ident, cpu in system.thread_cpu_times().items()}
        forks.register_at_fork(before=self._pause, after_in_parent=self._resume)
        self._resume()

    def stop(self) -> None:
        self._pause()
        self._is_on = hooks.is_sampling = False

    def _resume(self) -> None:
        if not (self._is_on and self._process == os.getpid() and self._stop.acquire(False)):
            return
        self._running.acquire()
        self._set_interval(_INTERVAL_FOR_ONE)
        try:
            with system.signals_blocked():  # A thread inherits its mask.
                _thread.start_new_thread(self._run, ())
        except RuntimeError:  # No more threads can be started.
            self._set_interval(self._usual_interval)
            self._running.release()
            self._stop.release()

    def _pause(self) -> None:
        if self._running.locked():
            with contextlib.suppress(RuntimeError):  # Another thread is forking too.
                self._stop.release()
            with self._running:
                pass

    def _run(self) -> None:
        self._ident = _thread.get_ident()
        try:
            for pause in itertools.cycle(_PAUSES):
                if self._stop.acquire(timeout=pause):
                    self._stop.release()
                    break
                busy = self._sample()
                self._set_interval(_INTERVAL_FOR_ONE if busy <= 1 else _INTERVAL_FOR_MANY)
        finally:
            self._set_interval(self._usual_interval)
            self._running.release()

    def _set_interval(self, seconds: float) -> None:
        """Once the program has set an interval of its own, that one stays."""
        if sys.getswitchinterval() != self._interval:
            self._interval = -1.0
        elif seconds != self._interval:
            sys.setswitchinterval(seconds + 1e-7)  # It is rounded down to microseconds.
            self._interval = sys.getswitchinterval()

    def _sample(self) -> int:
        """Take a sample. Returns the number of threads that have been busy."""
        # This comes first, as the frames move on once the GIL is taken back.
        threads = {
            ident: [(x.f_code, x.f_lasti, x.f_globals) for x in _frames(top)]
            for ident, top in sys._current_frames().items()
            if ident != self._ident
        }
        now, self.samples = time.perf_counter(), self.samples + 1
        seconds, self._last = now - self._last, now
        used = self._cpu_used(threads)
        stacks = {ident: self._stack(ident, frames) for ident, frames in threads.items()}
        # While none is busy, the time goes to the one that was busy last.
        weights = {k: used[k] + self._cpu[k][1] / 1000 + 1e-12 for k in stacks if stacks[k]}
        total = sum(weights.values())
        for ident, weight in weights.items():
            self._add(stacks[ident], seconds * weight / total, used[ident])
        if not weights:
            self._add(None, seconds, 0.0)
        return sum(cpu > seconds / 20 for cpu in used.values())

    def _add(self, stack: Stack | None, seconds: float, cpu_seconds: float) -> None:
        times = self.stacks.get(stack) or self.stacks.setdefault(stack, Times())
        times.seconds += seconds
        times.cpu_seconds += cpu_seconds

    def _cpu_used(self, threads: dict[int, list[Any]]) -> dict[int, float]:
        """The CPU time that each thread has used since the last sample."""
        before = {ident: self._cpu.get(ident, (0.0, 0.0)) for ident in threads}
        if not (totals := system.thread_cpu_times()):
            process = time.process_time()
            spent, self._process_cpu = process - self._process_cpu, process
            busy = [
                k for k, x in threads.items() if x and not x[0][0].co_filename.endswith(_WAITING)
            ]
            totals = {ident: before[ident][0] + spent / len(busy) for ident in busy}
        used = {k: max(totals.get(k, cpu) - cpu, 0.0) for k, (cpu, _) in before.items()}
        self._cpu = {k: (totals.get(k, x), used[k] + 0.9 * y) for k, (x, y) in before.items()}
        return used

    def _code(self, code: CodeType, namespace: dict[str, Any]) -> Code:
        return self._codes.get(id(code)) or self._codes.setdefault(id(code), Code(code, namespace))

    def _stack(
        self, ident: int, frames: list[tuple[CodeType, int, dict[str, Any]]]
    ) -> Stack | None:
        users: list[tuple[Code, int]] = []
        callees: list[Code] = []
        unbroken = _MOST_KEPT
        for code, offset, namespace in frames:
            found = self._code(code, namespace)
            if found.kind in (Kind.USER, Kind.STAND_IN):
                # Two frames of a recursion are enough to show it.
                if users.count((found, offset)) < 2 and len(users) < _MOST_KEPT:
                    users.append((found, offset))
            elif not users and found.kind is not Kind.NAMELESS:
                callees.append(found)
            elif found.kind is Kind.LIBRARY:
                unbroken = min(unbroken, len(users))
        if users:
            self._outermost[ident] = users[-1]
            return Stack(tuple(users), _most_telling(callees), unbroken)
        # A frame is out of sight while its loop is compiled, and a script's has no caller.
        compiling = [x for x in callees if x.kind in (Kind.TRACER, Kind.COMPILER)]
        if compiling and ident in self._outermost:
            return Stack((self._outermost[ident],), _most_telling(compiling), 1)
        return None


def _most_telling(callees: list[Code]) -> Code | None:
    """Of frames, innermost first, the outermost if it is a library's, or one of ours."""
    is_ours = bool(callees) and callees[-1].kind is not Kind.LIBRARY
    for kind in (Kind.COMPILER, Kind.TRACER) if is_ours else ():
        if found := next((x for x in callees if x.kind is kind), None):
            return found
    ours = (x for x in callees if x.kind is Kind.RUNTIME)
    return next(ours) if is_ours else callees[-1] if callees else None


def _kind_of(code: CodeType, namespace: dict[str, Any]) -> Kind:
    file = code.co_filename
    if hidden_frames.is_ours(file):
        if code.co_name == "<module>":  # The compiler is imported when it is first needed.
            return Kind.COMPILER
        name = os.path.relpath(file, _PACKAGE).replace(os.sep, "/")
        return next(
            (kind for kind, parts in _PARTS.items() if name.startswith(parts)), Kind.RUNTIME
        )
    if file.startswith("<") and not file.startswith("<frozen "):
        return Kind.NAMELESS
    if hidden_frames.is_stand_in(code):
        return Kind.STAND_IN
    is_users = origins.is_users(file) or namespace.get("__name__") == "__main__"
    return Kind.USER if is_users else Kind.LIBRARY


def _frames(frame: FrameType | None) -> Iterator[FrameType]:
    for _ in range(_DEEPEST):
        if frame is None:
            return
        yield frame
        frame = frame.f_back
