"""The function that users call in place of their own: the fast path of every jitted call."""

from __future__ import annotations

import functools
import types
import weakref
from sys import getprofile, gettrace
from typing import TYPE_CHECKING, Any

from tracejit.declarations import declare_forwarding
from tracejit.hidden_frames import hide_calls, lines_using
from tracejit.runtime import eager, hooks, policy, signals
from tracejit.runtime.defaults import SharedDefaults
from tracejit.runtime.shortcuts.chain import Shortcuts
from tracejit.runtime.signals import Signal

if TYPE_CHECKING:
    from tracejit.runtime.dispatcher import Dispatcher


def function_for(dispatcher: Dispatcher) -> Any:
    """The jitted function. It is a real function, so it binds and is inspected like the original.

    cloudpickle copies a function with all that it names, so this one names only the dispatcher, its
    shortcuts and what can be imported. The user's code is called from this very frame, to use
    as little of the recursion limit as possible, and the frame is hidden meanwhile.
    """
    shortcuts = Shortcuts(dispatcher)

    def jitted(*args: Any, **kwargs: Any) -> Any:
        if (shortcut := shortcuts.call) is not None:
            outcome = shortcut(args, kwargs)
            if outcome is not kwargs:
                return outcome
        if shortcuts.defaults is not None:
            shortcuts.defaults.reconcile()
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
                    return function_for(dispatcher)(*args, **kwargs)
                finally:
                    hooks.set_profiler(profiler)
            if is_eager or (policy.is_automatic(dispatcher.options) and hooks.are_watching_lines()):
                dispatcher.count_eager()
                return dispatcher.target(*args, **kwargs)
        elif shortcuts.patience > 0:
            shortcuts.patience -= 1
        else:
            shortcuts.review(args, kwargs)
        entry = dispatcher.current
        outcome = entry.run(args, kwargs)
        if type(outcome) is not Signal:
            return outcome
        if outcome is not signals.PLAIN:
            outcome = dispatcher.resolve(entry, outcome, args, kwargs)
            if shortcuts.traces is not dispatcher.traces or shortcuts.call is not None:
                shortcuts.notice(outcome, args, kwargs)
            if type(outcome) is not Signal:
                return outcome
        if outcome is signals.PLAIN:
            shortcuts.plain_patience -= 1
            if shortcuts.plain_patience < 0:
                shortcuts.settle(args, kwargs)
        eager.left_to_python.append(dispatcher)
        try:
            if outcome is not signals.PLAIN:
                return outcome.detail.finish()
            if not dispatcher.counts_references:
                return dispatcher.target(*args, **kwargs)
            move, given = _moving_call(len(args), tuple(kwargs)), [*args, *kwargs.values()]
            del args, kwargs
            return move(dispatcher.target, given)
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
        shortcuts.defaults = SharedDefaults(function, target)
    elif not hasattr(target, "__name__"):
        function.__name__ = function.__qualname__ = dispatcher.name
    for name in ("stats", "compile", "trace", "explain", "verify"):
        setattr(function, name, getattr(dispatcher, name))
    function.clear_cache, shortcuts.function = shortcuts.clear_cache, weakref.ref(function)
    return function


_JITTED = next(x for x in function_for.__code__.co_consts if getattr(x, "co_name", "") == "jitted")
_HIDDEN_LINES = lines_using(
    _JITTED, ("function_for", "shortcut", "target", "run", "resolve", "finish")
)
#: The code that every jitted function shares.
CODE = declare_forwarding(hide_calls(_JITTED, _HIDDEN_LINES))


@functools.lru_cache(maxsize=64)
def _moving_call(positional: int, keywords: tuple[str, ...]) -> Any:
    """A function that moves the items of a list into a call, so that a temporary has one owner."""
    from tracejit.ir.python.operations import Call  # `import tracejit` leaves out the compiler.
    from tracejit.ir.python.spelling import spell_operation

    operands = ["target", *["given.pop(0)"] * (positional + len(keywords))]
    text = spell_operation(Call(keywords=keywords), operands, repr)
    call = eval(f"lambda target, given: {text}", {})
    call.__code__ = hide_calls(call.__code__)
    return call


def dispatcher_of(jitted: Any) -> Dispatcher:
    dispatcher: Dispatcher = jitted.stats.__self__
    return dispatcher


class JittedProxy(functools.partial[Any]):
    """An object that only calls the jitted function `func`. See `wrapper.Alias`."""


def is_jitted(target: Any) -> bool:
    cls = type(target)
    return target.__code__ == CODE if cls is types.FunctionType else issubclass(cls, JittedProxy)
