"""Running a gradient that is called from plain Python, through a trace of its own.

No plain function computes a gradient, so there is nothing to fall back on. Where the
trace exits, the forward function is run to raise its own exception.
"""

from __future__ import annotations

import functools
import logging
import threading
import types
from collections.abc import Callable
from typing import Any

from tracejit.autodiff.errors import GradientError
from tracejit.frontend import examples
from tracejit.frontend.state import Memory
from tracejit.frontend.tracer import trace_call
from tracejit.ir.nodes import Op, Trace, walk
from tracejit.runtime import driver, eager, wrapper
from tracejit.runtime.options import Options
from tracejit.runtime.signals import MISS, Run, Signal

_MAX_TRACES = 32
#: How often one call may run in order to learn the types that Python code gives.
_MAX_ATTEMPTS = 16
_DEFAULTS = Options()

logger = logging.getLogger("tracejit")


class _Entry:
    """A trace. It is compiled for its second call, or for its first if it loops."""

    def __init__(self, trace: Trace, observe: driver.Observer, options: Options | None) -> None:
        self._trace, self._observe, self._options = trace, observe, options
        self.accepts = driver.guard_of(trace, "return None", {})
        self._interpreted = driver.driver_of(trace, "", {}, observe, None)
        self._compiled: Run | None = None
        self._allowed: Callable[[], bool] | None = None
        self._is_due = any(node.op is Op.LOOP for node in walk(trace.body))
        self._lock = threading.Lock()

    def run(self, args: tuple[Any, ...]) -> Any:
        if self._options and self._is_due:
            self._compile()
        self._is_due = True
        if self._compiled is not None and (self._allowed is None or self._allowed()):
            return self._compiled(args, {})
        return self._interpreted(args, {})

    def _compile(self) -> None:
        from tracejit.runtime.program import Program

        with self._lock:
            if self._options:
                try:
                    program = Program(self._trace, self._options, may_refuse=False)
                    run = driver.driver_of(self._trace, "", program.load(), self._observe, None)
                    self._allowed, self._compiled = program.condition, run
                except Exception:
                    logger.exception("could not compile a gradient, which will be interpreted")
                finally:
                    self._options = None


class Traces:
    """The traces of one function's gradients. Without options they are only interpreted."""

    def __init__(self, entry: types.FunctionType, options: Options | None) -> None:
        self._function, self._options = entry, options
        self._entries: list[_Entry] = []
        self._memory = Memory(limits_length=False)
        self._lock = threading.RLock()
        self._lessons = 0

    def _learn(self, site: Any, value: Any) -> None:
        seen, found = self._memory.observed, examples.remembered(value)
        if site not in seen or not examples.same_kind(seen[site], found):
            seen[site] = found
            self._lessons += 1

    def _find(self, args: tuple[Any, ...]) -> _Entry:
        for entry in self._entries:
            if entry.accepts(args, {}) is not MISS:
                return entry
        with self._lock:
            trace = trace_call(self._function, args, {}, self._memory)
            entry = _Entry(trace, self._learn, self._options)
            self._entries = [entry, *self._entries[: _MAX_TRACES - 1]]
            return entry

    def call(self, args: tuple[Any, ...], forward: Callable[[], Any]) -> Any:
        for _ in range(_MAX_ATTEMPTS):
            entry, lessons = self._find(args), self._lessons
            outcome = entry.run(args)
            if outcome is MISS:
                continue
            if type(outcome) is not Signal:
                return outcome
            handover, node = outcome.detail, outcome.detail.node
            if handover.subject is not None:
                self._learn(*handover.subject)
            elif node.op is Op.GUARD and node.attrs["site"] not in self._memory.loose:
                self._memory.loose.add(node.attrs["site"])
                self._lessons += 1
            if lessons == self._lessons:
                if "error" in node.attrs:
                    self._entries = [other for other in self._entries if other is not entry]
                    raise node.attrs["error"]
                (handover.finish or forward)()
                raise GradientError(f"this cannot be traced: {handover.why}.", node.where)
            self._entries = [other for other in self._entries if other is not entry]
        raise GradientError("the types that Python code gives to this function keep changing.")


def _identity(function: Any) -> Any:
    """What a function shares with the others that the same `def` or `lambda` makes."""
    if isinstance(function, functools.partial):
        inner = [x for x in function.args[:1] if callable(x)]
        return (_identity(function.func), *map(_identity, inner))
    if isinstance(function, types.MethodType):
        return _identity(function.__func__)
    if isinstance(function, types.FunctionType):
        wrapped = getattr(function, "__wrapped__", None)
        return function.__code__ if wrapped is None else _identity(wrapped)
    return function if examples.is_singleton(function) else type(function)


def _options_of(function: Any) -> Options | None:
    """The options of the outermost jitted function that this one stands for."""
    if wrapper.is_jitted(function):
        return wrapper.dispatcher_of(function).options
    if isinstance(function, functools.partial):
        inner = [function.func, *(x for x in function.args[:1] if callable(x))]
        return next(filter(None, map(_options_of, inner)), None)
    if isinstance(function, types.MethodType):
        return _options_of(function.__func__)
    if isinstance(function, types.FunctionType) and hasattr(function, "__wrapped__"):
        return _options_of(function.__wrapped__)
    return None


@functools.lru_cache(maxsize=512)
def _traces(entry: types.FunctionType, _key: Any, options: Options | None) -> Traces:
    return Traces(entry, options)


def traces_for(entry: Any, function: Any, may_compile: bool) -> Traces:
    is_eager = eager.everywhere or eager.is_on_here()
    interprets = is_eager or eager.flag_from_environment("TRACEJIT_INTERPRET")
    options = (_options_of(function) or _DEFAULTS) if may_compile and not interprets else None
    return _traces(entry, _identity(function), options)
