"""Giving counters to code that is about to run, and to functions that already exist.

Counters cost milliseconds to add, so a function starts *dormant* (`frontend/bytecode/dormant.py`).
It gets them at its first call if it has a loop, and otherwise after a few calls.
"""

from __future__ import annotations

import gc
import inspect
import sys
from collections.abc import Callable
from types import CodeType, FrameType, FunctionType
from typing import TYPE_CHECKING, Any

from tracejit import origins
from tracejit.frontend import bytecode
from tracejit.frontend.bytecode import dormant, original
from tracejit.frontend.bytecode.hooks import with_nested
from tracejit.launch.selection import Selection
from tracejit.runtime import eager, hooks, policy
from tracejit.runtime.options import Options
from tracejit.runtime.regions import generators, spots, thresholds
from tracejit.runtime.regions.watch import Regions

if TYPE_CHECKING:
    from tracejit.runtime.object_tier.tier import ObjectTier

_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


def instrument(code: CodeType) -> CodeType:
    """A copy of a module's or a function's code, whose hot loops and functions get compiled."""
    if not bytecode.SUPPORTED or hooks.are_watching_lines() or eager.everywhere:
        return code
    return _lazily(original(code))


def _lazily(code: CodeType) -> CodeType:
    has_loop = dormant.may_loop(code)
    if code.co_flags & inspect.CO_OPTIMIZED and not code.co_flags & _SUSPENDS:
        if has_loop:
            return dormant.dormant_copy(code, code.co_consts, _Waker(0))
        waker = _Waker(thresholds.DORMANT_CALLS)
        return dormant.dormant_copy(code, _nested(code, _lazily), waker)
    if has_loop:
        return regions.instrument(code)
    return with_nested(code, _nested(code, _lazily))


def _nested(code: CodeType, change: Callable[[CodeType], CodeType]) -> tuple[Any, ...]:
    return tuple(change(x) if type(x) is CodeType else x for x in code.co_consts)


class _Waker(dormant.Waker):
    """Gives a dormant function its counters, once they are due."""

    __slots__ = ("_calls_left",)

    def __init__(self, calls: int) -> None:
        self._calls_left = calls

    def wake(self, function: FunctionType) -> None:
        if any(x is self for x in function.__code__.co_consts[-2:]):
            function.__code__ = regions.instrument(original(function.__code__))

    def __call__(self) -> FunctionType | None:
        self._calls_left -= 1
        # A tracer or profiler has been told of this call, and would take the next for another.
        if self._calls_left >= 0 or generators.is_observed():
            return None
        try:
            plain = original(sys._getframe(1).f_code)
            if (function := dormant.function_of(sys._getframe(1))) is None:
                return None
            self.wake(function)
            if not dormant.may_loop(plain):
                return None
            code = dormant.flattened(regions.instrument(plain))
            return FunctionType(code, function.__globals__, closure=function.__closure__)
        except RecursionError:  # The user's code may need less of the stack than ours.
            return None


class _Lasting(Regions):
    def instrument(self, code: CodeType) -> CodeType:
        if code.co_flags & _SUSPENDS:
            return generators.offering(
                code, self._constants(code), generators.offers_in(self, code)
            )
        return super().instrument(code)

    def _constants(self, code: CodeType) -> tuple[Any, ...]:
        """A function that is made anew all the time would have to wake as often."""
        is_function = bool(code.co_flags & inspect.CO_OPTIMIZED)

        def change(inner: CodeType) -> CodeType:
            return self.instrument(inner) if is_function or "<" in inner.co_name else _lazily(inner)

        return _nested(code, change)


def _jit(function: Any, regions: Regions) -> Any:

    from tracejit.runtime.dispatcher import Dispatcher

    return Dispatcher.jit_region(function, regions)


def _new_object_tier() -> ObjectTier:
    from tracejit.runtime import counters
    from tracejit.runtime.budget import Budget
    from tracejit.runtime.object_tier.target import Settings
    from tracejit.runtime.object_tier.tier import ObjectTier

    def is_users(file: str) -> bool:
        return origins.is_users(file, set(map(origins.package_of, regions.files)))

    def new_budget() -> Budget:
        return Budget(regions.options).for_region()

    counts = counters.register_lasting(regions)
    return ObjectTier(
        Settings(new_budget, is_users, True, counts.add, counts.object_calls.increment)
    )


regions = _Lasting(policy.options_for_region(Options()), _jit, None, _new_object_tier)


def is_counting(frame: FrameType) -> bool:
    """Whether a frame runs for a counter of the nearest instrumented frame."""
    while (caller := frame.f_back) is not None and original(frame.f_code) is frame.f_code:
        if original(caller.f_code) is not caller.f_code:
            return frame.f_code.co_filename in (__file__, spots.__file__, generators.__file__)
        frame = caller
    return False


def adopt_functions(selection: Selection) -> None:
    """Instrument the functions of selected modules that were loaded without the import hook."""
    is_selected: dict[tuple[str, str], bool] = {}
    #: By the `id` of the plain code, which is kept so that the `id` is not used again.
    copies: dict[int, tuple[CodeType, CodeType]] = {}
    for function in [x for x in gc.get_objects() if type(x) is FunctionType]:
        code, name = function.__code__, dict.get(function.__globals__, "__name__")
        if type(name) is not str or original(code) is not code:
            continue
        module = "__main__" if name == "__mp_main__" else name, origins.file_of_function(function)
        if module not in is_selected:
            is_selected[module] = selection.covers(*module)
        if is_selected[module]:
            if id(code) not in copies:
                copies[id(code)] = code, instrument(code)
            function.__code__ = copies[id(code)][1]
