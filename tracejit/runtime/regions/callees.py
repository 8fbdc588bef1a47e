"""Reaching the user's functions from a watched call, also where something else makes the call.

    minimize(objective, x0)      becomes      minimize(watched(objective), x0)
    Mesh(points)                 becomes      watched(Mesh.__init__)(object.__new__(Mesh), points)

The frames in between are hidden, so warnings and tracebacks are as in plain Python.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import CodeType, FunctionType, MethodType
from typing import TYPE_CHECKING, Any

from tracejit import origins
from tracejit.frontend.bytecode import dormant
from tracejit.frontend.bytecode.hooks import Hook
from tracejit.frontend.classes import in_class
from tracejit.hidden_frames import calls_unseen
from tracejit.runtime.regions import thresholds
from tracejit.runtime.regions.spots import weakly

if TYPE_CHECKING:
    from tracejit.runtime.regions.watch import Regions

#: Gives a function that runs watched code, or else its argument.
Watcher = Callable[[FunctionType], FunctionType]

#: The keywords by which the functions of `origins.calls_back` take their callback.
_CALLBACK_KEYWORDS = frozenset({"fun", "func", "f", "target"})
#: A later argument may be SciPy's `workers`, for which it would pickle the copy, and fail.
_MOST_POSITIONAL = 7


def watched(watcher: Watcher, callee: Any) -> Any:
    """A callable that acts like `callee`, but runs watched code, or else `callee` itself."""
    cls = type(callee)
    if origins.calls_back(callee):
        return functools.partial(_call_back, watcher, callee)
    if cls is FunctionType:
        return watcher(callee)
    if cls is MethodType:
        inner = watched(watcher, callee.__func__)
        return callee if inner is callee.__func__ else MethodType(inner, callee.__self__)
    if cls is functools.partial:
        inner = watched(watcher, callee.func)
        return callee if inner is callee.func else cls(inner, *callee.args, **callee.keywords)
    if (method := in_class(cls, "__call__")) is type.__call__:
        return _watched_class(watcher, callee)
    if type(method) is FunctionType and (inner := watcher(method)) is not method:
        return MethodType(inner, callee)
    return callee


def copy_of(function: FunctionType, code: CodeType) -> FunctionType:
    copy = FunctionType(
        code, function.__globals__, function.__name__, function.__defaults__, function.__closure__
    )
    copy.__kwdefaults__, copy.__qualname__ = function.__kwdefaults__, function.__qualname__
    return copy


def _watched_class(watcher: Watcher, cls: type) -> Any:
    initialise = in_class(cls, "__init__")
    if type(initialise) is not FunctionType or in_class(cls, "__new__") is not object.__new__:
        return cls
    code, namespace = initialise.__code__, initialise.__globals__
    named = (y for x in code.co_names for y in (in_class(cls, x), dict.get(namespace, x)))
    may_be_long = dormant.may_loop(code) or any(type(x) is FunctionType for x in named)
    if not may_be_long or (inner := watcher(initialise)) is initialise:
        return cls
    return functools.partial(_construct, cls, inner)


@calls_unseen("cls", "initialise")
def _construct(cls: type, initialise: FunctionType, /, *args: Any, **kwargs: Any) -> Any:
    instance: Any = object.__new__(cls)
    if (result := initialise(instance, *args, **kwargs)) is not None:
        type(cls.__name__, (), {"__init__": lambda _: result})()  # Python raises, from no frame.
    return instance


def _watched_callback(watcher: Watcher, callback: Any) -> Any:
    """A library may read a callback's signature and attributes, so the copy has those too."""
    if type(callback) is MethodType:
        inner = _watched_callback(watcher, callback.__func__)
        return callback if inner is callback.__func__ else MethodType(inner, callback.__self__)
    if type(callback) is functools.partial and not vars(callback):
        inner = _watched_callback(watcher, callback.func)
        return functools.partial(inner, *callback.args, **callback.keywords)
    if type(callback) is FunctionType and (copy := watcher(callback)) is not callback:
        copy.__dict__ = vars(callback)
        return copy
    method = in_class(type(callback), "__call__")
    if type(method) is FunctionType and (inner := watcher(method)) is not method:
        return MethodType(inner, callback)
    return callback


@calls_unseen("library")
def _call_back(watcher: Watcher, library: Any, /, *args: Any, **kwargs: Any) -> Any:
    if "workers" not in kwargs and len(args) <= _MOST_POSITIONAL:
        if args:
            args = _watched_callback(watcher, args[0]), *args[1:]
        for name in _CALLBACK_KEYWORDS.intersection(kwargs):
            kwargs[name] = _watched_callback(watcher, kwargs[name])
    return library(*args, **kwargs)


class CallSite:
    """A call whose callee is replaced by a watched copy, for as long as that is worth its cost."""

    def __init__(self, regions: Regions) -> None:
        self._regions = regions
        self.hook = Hook(weakly(self.callee, lambda function: function), is_on=True)
        self._calls = self._counted = 0
        #: The latest callee that was not local to a function, its code, and its copy.
        self._known: tuple[Any, Any, Any] = None, None, None

    def callee(self, callee: Any) -> Any:
        is_method = type(callee) is MethodType
        function, code, copy = self._known
        calls = self._calls
        self._calls += 1
        if (
            (callee.__func__ if is_method else callee) is function is not None
            and calls % thresholds.CALLS_PER_VERDICT
            and function.__code__ is code
            and function.__defaults__ is copy.__defaults__
            and function.__kwdefaults__ is copy.__kwdefaults__
        ):
            return MethodType(copy, callee.__self__) if is_method else copy
        found = self._regions.watched(callee)
        function, copy = (x.__func__ if type(x) is MethodType else x for x in (callee, found))
        is_copy = type(function) is type(copy) is FunctionType and copy is not function
        if is_copy and "<" not in function.__qualname__:
            self._known = function, function.__code__, copy
        if found is callee or not (calls % thresholds.CALLS_PER_VERDICT or self._pays(calls)):
            self.hook.switch(False)
        return found

    def _pays(self, calls: int) -> bool:
        """Whether the calls since the last verdict have led to enough work."""
        before, self._counted = self._counted, self._regions.counted()
        copy, least = self._known[2], thresholds.WATCHED_CALL
        watch = copy and self._regions.watch_of(copy.__code__)
        if watch and watch.function and not watch.function.is_settled:
            least = thresholds.REPEATED_CALL
        is_early = calls < thresholds.CALLS_BEFORE_VERDICTS
        return is_early or self._counted - before >= least * thresholds.CALLS_PER_VERDICT
