"""The whole calls of one jitted function that the object compiler serves."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from types import CodeType, FunctionType, MethodType
from typing import TYPE_CHECKING, Any

from tracejit.hidden_frames import calls_unseen
from tracejit.runtime import held_signals, misses
from tracejit.runtime.object_tier.target import DECLINED, Left, Target
from tracejit.runtime.regions.frames import run_frame
from tracejit.runtime.signals import MISS, Arguments, Keywords, Signal

if TYPE_CHECKING:
    from tracejit.runtime.object_tier.tier import ObjectTier
    from tracejit.runtime.regions.watch import Regions


def _plain_call(target: Any, args: Arguments, kwargs: Keywords) -> tuple[Any, Arguments, Keywords]:
    while type(target) in (functools.partial, MethodType):
        if type(target) is MethodType:
            target, args = target.__func__, (target.__self__, *args)
        else:
            target, args, kwargs = target.func, (*target.args, *args), target.keywords | kwargs
    return target, args, kwargs


def _binder(code: CodeType) -> FunctionType:
    """A function with the same parameters, which returns them in the order of their variables."""
    has_args, has_kwargs = (
        bool(code.co_flags & x) for x in (inspect.CO_VARARGS, inspect.CO_VARKEYWORDS)
    )
    count = code.co_argcount + code.co_kwonlyargcount + has_args + has_kwargs
    names = "".join(f"x{k}, " for k in range(count))
    plain = eval(f"lambda {names}: [{names}]", {}).__code__
    stars = code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
    bind = plain.replace(
        co_argcount=code.co_argcount,
        co_posonlyargcount=code.co_posonlyargcount,
        co_kwonlyargcount=code.co_kwonlyargcount,
        co_varnames=code.co_varnames[:count],
        co_flags=plain.co_flags | stars,
    )
    return FunctionType(bind, {})


class ObjectCalls:
    """Finds the target for a call, and runs it. It can be a dispatcher's current trace."""

    successor = None

    def __init__(
        self, callee: Any, regions: Regions, tier: ObjectTier, count_call: Callable[[], int]
    ) -> None:
        self._callee, self._regions, self.tier = callee, regions, tier
        self._count_call = count_call
        #: The code that `_bind` and `_targets` are for. A function can be given another.
        self._code: CodeType | None = None
        self._bind: Any = None
        #: Those that have been compiled, by the classes of the parameters.
        self._targets: dict[tuple[int, ...], Target] = {}

    def _values(self, args: Arguments, kwargs: Keywords) -> list[Any] | None:
        """The function's parameters and free cells. None if the call does not fit."""
        if type(function := self._callee) is not FunctionType:
            function, args, kwargs = _plain_call(function, args, kwargs)
            if type(function) is not FunctionType:
                return None
        if (code := function.__code__) is not self._code:
            self._bind, self._targets, self._code = _binder(code), {}, code
        bind = self._bind
        if kwargs or len(args) != code.co_argcount or code.co_kwonlyargcount:
            bind.__defaults__, bind.__kwdefaults__ = function.__defaults__, function.__kwdefaults__
        try:
            values: list[Any] = bind(*args, **kwargs)
        except TypeError:
            return None
        return [*values, *cells] if (cells := function.__closure__) else values

    def find(self, args: Arguments, kwargs: Keywords) -> tuple[Target, list[Any]] | None:
        """The target for such calls, whatever has become of it, and the values that it takes."""
        if (values := self._values(args, kwargs)) is None:
            return None
        function = _plain_call(self._callee, args, kwargs)[0]
        target = self.tier.target_for_function(function.__code__, function.__globals__, values)
        if target is not None and target.signature is None:
            target.signature = misses.signature(args, kwargs)
        return None if target is None else (target, values)

    def serves(self, args: Arguments, kwargs: Keywords) -> bool:
        """Whether there is a program for such calls already."""
        if (values := self._values(args, kwargs)) is None:
            return False
        function = _plain_call(self._callee, args, kwargs)[0]
        return self.tier.has_program(function.__code__, function.__globals__, values)

    def adopt(self, target: Target, values: list[Any]) -> None:
        """Have `run` serve the calls that this target is for."""
        self._targets[tuple(map(id, map(type, values)))] = target

    @calls_unseen("run")
    def run(self, args: Arguments, kwargs: Keywords) -> Any:
        """The result, `MISS`, or after an exit a signal with the rest of the call."""
        if (values := self._values(args, kwargs)) is None:
            return MISS
        if (target := self._targets.get(tuple(map(id, map(type, values))))) is None:
            return MISS
        try:
            outcome = target.run(values)
        except BaseException:
            self._count_call()
            raise
        if outcome is DECLINED:
            return MISS
        self._count_call()
        if type(outcome) is not Left:
            return outcome
        self._regions.calls += 1
        self._regions.prefers_objects = True
        runner = functools.partial(run_frame, self._regions, False, None)
        return Signal("OBJECTS", Rest(outcome.rest(runner)))


class Rest:
    """What CPython has to do after an exit, for the jitted function to `finish`."""

    entry = None

    def __init__(self, rest: Callable[[], Any]) -> None:
        self._rest = [rest]

    @calls_unseen("releasing")
    def finish(self) -> Any:
        return held_signals.releasing(self._rest.pop())


class ObjectCall:
    """A call that has been through the dispatcher, for the jitted function to `finish`."""

    entry = None

    def __init__(
        self,
        calls: ObjectCalls,
        callee: Any,
        args: Arguments,
        kwargs: Keywords,
        count_plain: Callable[[], int],
    ) -> None:
        self._calls, self._call, self._count_plain = calls, [(callee, args, kwargs)], count_plain

    @calls_unseen("run", "callee", "finish")
    def finish(self) -> Any:
        callee, args, kwargs = self._call.pop()
        if (outcome := self._calls.run(args, kwargs)) is MISS:
            self._count_plain()
            return callee(*args, **kwargs)
        del args, kwargs
        return outcome.detail.finish() if type(outcome) is Signal else outcome
