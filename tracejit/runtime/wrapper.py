"""The `jit` decorator, and how the functions that it returns are typed and pickled.

Pickles name `_unpickle` in this module, so that name has to stay.
"""

from __future__ import annotations

import copy
import functools
import inspect
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Protocol, Self, TypeVar, overload

from tracejit.runtime.dispatcher import Dispatcher
from tracejit.runtime.dotted_names import look_up
from tracejit.runtime.jitted import JittedProxy, dispatcher_of, is_jitted
from tracejit.runtime.options import Options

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
    function = Dispatcher.jit(target, options)
    if type(target) is types.FunctionType and _look_up(target) is not target:
        return function  # As a decorator's result it takes the target's name, if there is one.
    return Alias(function)


def _look_up(target: Any) -> Any:
    """What pickle would find under the target's name."""
    return look_up(getattr(target, "__module__", ""), getattr(target, "__qualname__", "?"))


def _forwarded(name: str) -> property:
    return property(
        lambda alias: getattr(alias.__wrapped__, name),
        lambda alias, value: setattr(alias.__wrapped__, name, value),
    )


class Alias(JittedProxy):
    """A jitted function that does not own its name, as in `fast = jit(slow)`.

    Pickle saves every real function by name, so this has to be another kind of object.
    """

    __defaults__, __kwdefaults__ = _forwarded("__defaults__"), _forwarded("__kwdefaults__")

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
        name = self.__wrapped__.__qualname__  # After `f = jit(f)`, the alias owns the name.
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
    return Alias(Dispatcher.jit(target, options))


@functools.lru_cache(maxsize=128)
def _shared(target: Any, options: Options) -> Any:
    """One jitted function per target, since a pool's worker unpickles it anew for each task."""
    return wrap(target, options)
