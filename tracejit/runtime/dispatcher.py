"""The trace cache of one function, and all that happens off the fast path."""

from __future__ import annotations

import collections
import functools
import inspect
import logging
import os
import threading
import time
import types
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from tracejit.frontend import examples
from tracejit.frontend.state import Memory
from tracejit.frontend.tracer import empty_trace, trace_call
from tracejit.ir.nodes import Location, Op, Trace
from tracejit.ir.source import MISS
from tracejit.reasons import Note, Reason, TraceError
from tracejit.runtime.cached_trace import COLD, UNQUIET, CachedTrace
from tracejit.runtime.options import Options
from tracejit.runtime.program import Handover, Program, Run
from tracejit.runtime.statistics import Counter, Stats, total

MAX_TRACES = 32
#: How often one function may be traced again because of what a run found out.
_MAX_LESSONS = 12
#: After this many traces, a new one is made only for each so many misses, and ever fewer.
_FREE_TRACES = 4 * MAX_TRACES
#: A trace that hands this many calls over, and over half of all, is given up.
_MAX_EXITS = 8
_MAX_FALLBACKS = 8

logger = logging.getLogger("tracejit")
_dispatchers: weakref.WeakSet[Dispatcher] = weakref.WeakSet()
#: The counts of functions that no longer exist.
_retired: collections.Counter[str] = collections.Counter()
_NOT_PLAIN = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]


def _miss(_args: Arguments, _kwargs: Keywords) -> Any:
    return MISS


def _calling(target: Any) -> Callable[..., Any]:
    """A plain function to trace, for a callable that is not one."""

    def call(*args: Any, **kwargs: Any) -> Any:
        return target(*args, **kwargs)

    # The tracer does not look inside tracejit's own functions.
    return types.FunctionType(
        call.__code__, {"__name__": "__main__"}, "call", None, call.__closure__
    )


def _has_bytecode(target: Any) -> bool:
    if isinstance(target, functools.partial):
        return _has_bytecode(target.func)
    method = inspect.getattr_static(type(target), "__call__", None)
    return isinstance(target, types.FunctionType | types.MethodType) or isinstance(
        method, types.FunctionType
    )


def describe(value: Any) -> str:
    if type(value) is np.ndarray:
        order = "" if value.flags.c_contiguous else " F" if value.flags.f_contiguous else " strided"
        return f"{value.dtype}[{', '.join(':' * value.ndim)}]{order}"
    if value is None or type(value) is bool or (type(value) is str and len(value) < 20):
        return repr(value)
    return f"np.{value.dtype}" if isinstance(value, np.generic) else type(value).__name__


class Dispatcher:
    def __init__(self, target: Callable[..., Any], options: Options) -> None:
        self.target, self.options = target, options
        self.function: Any = target if type(target) is types.FunctionType else _calling(target)
        self.name = getattr(target, "__qualname__", type(target).__name__)
        #: The driver of the most recently used trace, which the wrapper tries first.
        self.fast: Run = _miss
        #: The most recently used first.
        self.traces: list[CachedTrace] = []
        self.memory = Memory()
        self._lock = threading.RLock()
        self._counts: collections.Counter[str] = collections.Counter()
        self._seconds = 0.0
        self._eager, self._fallbacks = Counter(), Counter()
        self._lessons = self._skipped = self._traced = 0
        #: Set where no call can be traced.
        self.refusal = self._refusal()
        _dispatchers.add(self)

    def __del__(self) -> None:
        if _retired is not None:
            _retired.update({k: v for k, v in vars(self.stats()).items() if k != "rows"})

    def __reduce__(self) -> tuple[Any, ...]:
        return Dispatcher, (self.target, self.options)

    def _refusal(self) -> Note | None:
        if not _has_bytecode(self.target):
            return Note(Reason.NO_BYTECODE, self.name, is_fallback=True)
        if self.function.__code__.co_flags & _NOT_PLAIN:
            return Note(Reason.GENERATOR, where=self.location, is_fallback=True)
        return None

    @property
    def location(self) -> Location:
        code = self.function.__code__
        return Location(code.co_filename, code.co_name, code.co_firstlineno)

    # Each of these returns what the wrapper is to do. The user's code runs from there,
    # so that tracebacks and recursion see as few frames of ours as they can.

    def eagerly(self) -> None:
        self._eager.increment()

    def resolve(self, outcome: Any, run: Run, args: Arguments, kwargs: Keywords) -> Any:
        """The result, or `COLD` to call the plain function, or a `Handover` to finish."""
        if self.refusal is not None:
            return self._fall_back(self.refusal)
        entry = next((entry for entry in self.traces if entry.run is run), None)
        if outcome is MISS or (outcome is COLD and entry is None):
            entry = self._find(args, kwargs)
            if entry is None:
                return self._fall_back(
                    Note(Reason.RETRACES, "too many signatures", self.location, True)
                )
            outcome = entry.run(args, kwargs)
        if outcome is COLD and entry is not None:
            if self._warm(entry):
                outcome = entry.run(args, kwargs)
            if outcome is COLD:
                entry.eager_runs += 1
                return self._fall_back(entry.fallback) if entry.fallback else self._run_plain()
        if outcome is UNQUIET:
            self._fallbacks.increment()
            return self._run_plain()
        if outcome is MISS:  # Another thread changed something that the guard reads.
            return self._run_plain()
        return self._handed_over(entry, outcome) if type(outcome) is Handover else outcome

    def _run_plain(self) -> Any:
        self._eager.increment()
        return COLD

    def _fall_back(self, note: Note) -> Any:
        if self.options.strict and note.reason is not Reason.RAISES:
            raise TraceError(str(note))
        self._fallbacks.increment()
        return self._run_plain()

    def _find(self, args: Arguments, kwargs: Keywords) -> CachedTrace | None:
        """The trace for a call, made now if need be."""
        with self._lock:
            entry = next((x for x in self.traces if x.matches(args, kwargs) is not MISS), None)
            if entry is None:
                self._counts["misses"] += 1
                if self._should_wait():
                    return None
                entry = self._trace(args, kwargs)
            self.traces = [entry, *(other for other in self.traces if other is not entry)]
            if len(self.traces) > MAX_TRACES:
                self._counts["evictions"] += 1
                self._drop(self.traces[-1])
            self.fast = entry.run
            return entry

    def _should_wait(self) -> bool:
        """Back off from a function whose traces are not reused, or keep failing."""
        failures = sum(
            x.fallback is not None and x.fallback.reason is not Reason.RAISES for x in self.traces
        )
        excess = max(self._traced - _FREE_TRACES, failures - _MAX_FALLBACKS + 1, 0)
        self._skipped += 1
        if self.options.strict or not excess or self._skipped > 8 << min(excess, 24):
            self._skipped = 0
        return self._skipped > 0

    def trace(self, args: Arguments, kwargs: Keywords) -> Trace:
        with self._lock:
            return trace_call(self.function, args, kwargs, self.memory)

    def _trace(self, args: Arguments, kwargs: Keywords) -> CachedTrace:
        start = time.perf_counter()
        signature = ", ".join(
            [*map(describe, args), *(f"{k}={describe(v)}" for k, v in kwargs.items())]
        )
        try:
            entry = CachedTrace(self.trace(args, kwargs), signature, "")
        except Exception as error:
            self.refusal = self._fault(error)
            entry = CachedTrace(empty_trace(self.name, self.refusal), signature, "")
        self._traced += 1
        self._counts["traces"] += 1
        self._counts["breaks"] += sum(not note.is_fallback for note in entry.notes)
        self._spent(entry, start)
        for note in entry.notes:
            logger.info("%s", note)
        return entry

    def _fault(self, error: Exception) -> Note:
        logger.error("could not compile %s, which will run in Python", self.name, exc_info=error)
        return Note(
            Reason.COMPILER_FAULT, f"{type(error).__name__}: {error}"[:300], self.location, True
        )

    def _spent(self, entry: CachedTrace, start: float) -> None:
        seconds = time.perf_counter() - start
        entry.compile_seconds += seconds
        self._seconds += seconds

    def _warm(self, entry: CachedTrace, force: bool = False) -> bool:
        """Compile a trace if it is due. Returns whether it is now compiled."""
        if entry.fallback:
            return False
        if self.options.strict and entry.notes:
            raise TraceError(str(entry.notes[0]))
        hot = self.options.hot
        if not force and entry.eager_runs < (
            int(not entry.repays_at_once()) if hot is None else hot
        ):
            return False
        with self._lock:
            if entry.program is None and not entry.fallback:
                self._compile(entry)
            return entry.program is not None

    def _compile(self, entry: CachedTrace) -> None:
        start = time.perf_counter()
        try:
            program = Program(entry.trace, self.options)
            entry.link(program, functools.partial(_observe, weakref.ref(self), weakref.ref(entry)))
        except Exception as error:
            entry.fall_back(self._fault(error))
        else:
            self._counts["kernels"] += len(program.kernels)
            self._counts["disk_hits"] += sum(kernel.from_disk for kernel in program.kernels)
        self._spent(entry, start)
        if self.traces and self.traces[0] is entry:
            self.fast = entry.run

    def compile(self, args: Arguments, kwargs: Keywords) -> None:
        entry = None if self.refusal else self._find(args, kwargs)
        note = self.refusal if entry is None or self._warm(entry, force=True) else entry.fallback
        if note is not None and self.options.strict and note.reason is not Reason.RAISES:
            raise TraceError(str(note))

    def _drop(self, entry: CachedTrace) -> None:
        if entry in self.traces:
            self.traces = [other for other in self.traces if other is not entry]
            self._counts["compiled_calls"] += entry.calls.read(reset=True)
            self.fast = self.traces[0].run if self.traces else _miss

    def learn(self, entry: CachedTrace | None, site: Any, value: Any) -> None:
        """Remember what turned up at `site`, and trace again if that is news."""
        seen, found = self.memory.observed, examples.remembered(value)
        if site in seen:
            if seen[site] is examples.UNKNOWN or examples.same_kind(seen[site], found):
                return
            found = examples.UNKNOWN
        with self._lock:
            seen[site] = found
            self._retrace(entry)

    def _retrace(self, entry: CachedTrace | None) -> None:
        if entry is not None and entry in self.traces and self._lessons < _MAX_LESSONS:
            self._lessons += 1
            self._drop(entry)

    def _handed_over(self, entry: CachedTrace | None, handover: Handover) -> Any:
        node = handover.node
        with self._lock:
            self._counts["exits"] += 1
            if handover.subject is not None:
                self.learn(entry, *handover.subject)
            elif node.op is Op.GUARD and node.attrs["site"] not in self.memory.loose:
                self.memory.loose.add(node.attrs["site"])
                self._retrace(entry)
            if entry is not None and not node.attrs.get("expected"):
                entry.exits += 1
                # Where it starts afresh, all that the compiled code did was wasted.
                if handover.finish is None and entry.exits > max(
                    _MAX_EXITS, 0.9 * entry.calls.read()
                ):
                    entry.fall_back(
                        Note(Reason.EXITS, node.attrs.get("why", "a warning"), node.where, True)
                    )
                    self.fast = self.traces[0].run if self.traces else _miss
        return COLD if handover.finish is None else handover

    def clear(self) -> None:
        with self._lock:
            for entry in self.traces:
                self._drop(entry)
            self.memory, self.refusal = Memory(), self._refusal()
            self._lessons = self._skipped = self._traced = 0

    def stats(self) -> Stats:
        with self._lock:
            counts = collections.Counter(self._counts)
            rows = tuple(entry.row() for entry in self.traces)
            compiled = counts.pop("compiled_calls", 0) + sum(
                entry.calls.read() for entry in self.traces
            )
            eager = self._eager.read()
            return Stats(
                calls=compiled + eager, compiled_calls=compiled, eager_calls=eager,
                hits=max(compiled + eager - counts["misses"], 0), fallbacks=self._fallbacks.read(),
                compile_seconds=self._seconds, rows=rows, **counts,
            )  # fmt: skip


def _observe(dispatcher: Any, entry: Any, site: Any, value: Any) -> None:
    if (owner := dispatcher()) is not None:
        owner.learn(entry(), site, value)


def process_stats() -> Stats:
    return total([Stats(**_retired), *(dispatcher.stats() for dispatcher in list(_dispatchers))])


def _after_fork() -> None:
    for dispatcher in list(_dispatchers):
        dispatcher._lock = threading.RLock()  # noqa: SLF001


os.register_at_fork(after_in_child=_after_fork)
