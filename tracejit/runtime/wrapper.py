"""`jit`, and the callable that it returns."""

from __future__ import annotations

import copy
import functools
import inspect
import sys
import types
from collections.abc import Callable
from sys import getprofile, gettrace
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Protocol, Self, TypeVar, overload

from tracejit.hidden_frames import hide_calls, lines_using
from tracejit.runtime import eager, hooks, signals
from tracejit.runtime.dispatcher import Dispatcher
from tracejit.runtime.options import Options
from tracejit.runtime.signals import Signal

if TYPE_CHECKING:
    from tracejit.report.explanation import Explanation
    from tracejit.report.traced import Traced
    from tracejit.report.verification import Verification
    from tracejit.runtime.statistics import Stats

P = ParamSpec("P")
Rest = ParamSpec("Rest")
R = TypeVar("R", covariant=True)
Receiver = TypeVar("Receiver")


class Jitted(Protocol[P, R]):
    """The type of a jitted function."""

    __name__: str
    __qualname__: str

    @property
    def __wrapped__(self) -> Callable[P, R]: ...
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R: ...
    @overload
    def __get__(self, instance: None, owner: type, /) -> Self: ...
    @overload
    def __get__(
        self: Jitted[Concatenate[Receiver, Rest], R], instance: Receiver, owner: type, /
    ) -> Jitted[Rest, R]: ...
    @overload  # Type checkers do not see a `staticmethod` or `classmethod` around it.
    def __get__(self, instance: object, owner: type, /) -> Jitted[..., R]: ...
    def stats(self, *, reset: bool = False) -> Stats: ...
    def clear_cache(self) -> None: ...
    def compile(self, *args: Any, **kwargs: Any) -> None: ...
    def trace(self, *args: Any, **kwargs: Any) -> Traced: ...
    def explain(self, *args: Any, **kwargs: Any) -> Explanation: ...
    def verify(self, *args: Any, **kwargs: Any) -> Verification: ...


class _Decorator(Protocol):
    def __call__(self, function: Callable[P, R], /) -> Jitted[P, R]: ...


_ABSENT: Any = type("Absent", (), {"__repr__": lambda _: "..."})()


@overload
def jit(
    function: Callable[P, R],
    /,
    *,
    hot: int | None = None,
    strict: bool = False,
    fastmath: bool = False,
    threads: int | None = None,
    cache: bool = True,
) -> Jitted[P, R]: ...
@overload
def jit(
    *,
    hot: int | None = None,
    strict: bool = False,
    fastmath: bool = False,
    threads: int | None = None,
    cache: bool = True,
) -> _Decorator: ...
def jit(
    function: Any = _ABSENT,
    /,
    *,
    hot: int | None = None,
    strict: bool = False,
    fastmath: bool = False,
    threads: int | None = None,
    cache: bool = True,
) -> Any:
    """Compile a NumPy function as it is called. It behaves as the plain one does.

    Args:
        hot: How many calls with one signature run eagerly before it is compiled. None
            means 1, or 0 if it has a loop, large arrays or kernels in the disk cache.
        strict: Raise `TraceError` in place of a graph break or a fallback.
        fastmath: Allow floating-point contraction and reassociation.
        threads: The most threads that a kernel may use.
        cache: Keep kernels in the disk cache.
    """
    options = Options(hot, strict, fastmath, threads, cache)
    if function is _ABSENT:
        return functools.partial(wrap, options=options)
    return wrap(function, options)


def wrap(target: Any, options: Options) -> Any:
    if isinstance(target, staticmethod | classmethod):
        return type(target)(wrap(target.__func__, options))
    if not callable(target):
        raise TypeError(f"jit needs a callable, not {type(target).__name__}; options go by keyword")
    if is_jitted(target):
        target = target.__wrapped__
    function = _function(Dispatcher(target, options))
    if type(target) is types.FunctionType and _look_up(target) is not target:
        return function  # It is about to take the target's name, or the target has none.
    return Alias(function)


def _function(dispatcher: Dispatcher) -> Any:
    """A real function, which binds and is inspected like the original.

    cloudpickle copies it with all that it names, so it names only the dispatcher and what can
    be imported. The user's code runs from this frame, so that it uses up as little of the
    recursion limit as it can, and the frame is hidden meanwhile.
    """

    def jitted(*args: Any, **kwargs: Any) -> Any:
        is_eager, tool = eager.everywhere or eager.is_on_here(), hooks.tool
        if (
            is_eager
            or gettrace() is not None
            or getprofile() is not None
            or (tool is not None and (tool(0) or tool(1)))  # Debuggers' and coverage's ids.
        ):
            if profiler := hooks.python_profiler():
                hooks.set_profiler(None)
                try:
                    return _function(dispatcher)(*args, **kwargs)
                finally:
                    hooks.set_profiler(profiler)
            if is_eager or (dispatcher.options.weighs_gain and hooks.are_watching_lines()):
                dispatcher.count_eager()
                return dispatcher.target(*args, **kwargs)
        entry = dispatcher.current
        outcome = entry.run(args, kwargs)
        if type(outcome) is not Signal:
            return outcome
        if outcome is not signals.PLAIN:
            outcome = dispatcher.resolve(entry, outcome, args, kwargs)
            if type(outcome) is not Signal:
                return outcome
        eager.left_to_python.append(dispatcher)
        try:
            if outcome is signals.PLAIN:
                return dispatcher.target(*args, **kwargs)
            return outcome.detail.finish()
        except BaseException as error:
            if outcome is not signals.PLAIN:
                dispatcher.raised(outcome.detail, error)
            raise
        finally:
            eager.left_to_python.remove(dispatcher)

    jitted.__code__ = CODE
    target = dispatcher.target
    function: Any = functools.update_wrapper(jitted, target, updated=())
    if type(target) is types.FunctionType:
        function.__dict__ = vars(target) | vars(function)
    elif not hasattr(target, "__name__"):
        function.__name__ = function.__qualname__ = dispatcher.name
    for name in ("stats", "clear_cache", "compile", "trace", "explain", "verify"):
        setattr(function, name, getattr(dispatcher, name))
    return function


_JITTED = next(x for x in _function.__code__.co_consts if getattr(x, "co_name", "") == "jitted")
#: The code that every jitted function shares.
CODE = hide_calls(
    _JITTED, lines_using(_JITTED, ("_function", "target", "run", "resolve", "finish"))
)


def dispatcher_of(jitted: Any) -> Dispatcher:
    dispatcher: Dispatcher = jitted.stats.__self__
    return dispatcher


def is_jitted(target: Any) -> bool:
    return type(target) is Alias or (type(target) is types.FunctionType and target.__code__ == CODE)


def look_up(module: str, name: str) -> Any:
    """What a dotted name means in a module that is loaded. No `__getattr__` runs."""
    found: Any = sys.modules.get(module)
    for part in name.split(".") if name else ():
        found = getattr(found, "__dict__", {}).get(part)
    return found


def _look_up(target: Any) -> Any:
    """What pickle would find under the target's name."""
    return look_up(getattr(target, "__module__", ""), getattr(target, "__qualname__", "?"))


class Alias(functools.partial[Any]):
    """A jitted function that does not own its name, as in `fast = jit(slow)`.

    Pickle saves every real function by name, so this has to be another kind of object.
    """

    def __init__(self, function: Any) -> None:
        functools.update_wrapper(self, function)
        self.__wrapped__ = function.__wrapped__

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        binds = instance is not None and type(self.__wrapped__) is types.FunctionType
        return types.MethodType(self.func, instance) if binds else self

    @property
    def __signature__(self) -> inspect.Signature:
        return inspect.signature(self.__wrapped__)

    def __reduce__(self) -> Any:
        if _look_up(self) is not self:
            return _unpickle, (self.__wrapped__, dispatcher_of(self).options)
        name = self.__wrapped__.__qualname__  # After `f = jit(f)`, it has the name after all.
        if self.__module__ != "__main__":
            return name
        # cloudpickle sends only real functions by value, and pickle has to find that one.
        self.func.__qualname__ = f"{name}.func"
        return copy.copy, (self.func,)

    def __repr__(self) -> str:
        return f"<jitted {self.__wrapped__!r}>"


def _unpickle(target: Any, options: Options) -> Any:
    if type(target) is types.FunctionType and _look_up(target) is target:
        return _shared(target, options)
    return Alias(_function(Dispatcher(target, options)))


@functools.lru_cache(maxsize=128)
def _shared(target: Any, options: Options) -> Any:
    """A worker is sent the same function with every task, and should trace it once."""
    return wrap(target, options)
