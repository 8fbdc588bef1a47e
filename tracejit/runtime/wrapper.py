"""The function that `jit` returns."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from tracejit.frontend import calls
from tracejit.ir.source import MISS
from tracejit.runtime import eager
from tracejit.runtime.cached_trace import COLD, UNQUIET
from tracejit.runtime.dispatcher import Dispatcher
from tracejit.runtime.options import Options
from tracejit.runtime.program import Handover

_SIGNALS = frozenset({type(MISS), type(COLD), type(UNQUIET), Handover})


def jit(function: Any = None, /, **options: Any) -> Any:
    if function is None:
        return functools.partial(wrap, options=Options(**options))
    return wrap(function, Options(**options))


def wrap(target: Callable[..., Any], options: Options) -> Any:
    """A real function, which binds, pickles and is inspected like the original."""
    dispatcher = Dispatcher(target, options)
    everywhere, locally = eager.everywhere, eager.locally.get

    def jitted(*args: Any, **kwargs: Any) -> Any:
        if everywhere or locally():
            dispatcher.eagerly()
            return target(*args, **kwargs)
        run = dispatcher.fast
        outcome = run(args, kwargs)
        if type(outcome) not in _SIGNALS:
            return outcome
        outcome = dispatcher.resolve(outcome, run, args, kwargs)
        if outcome is COLD:
            return target(*args, **kwargs)
        return outcome.finish() if type(outcome) is Handover else outcome

    calls.TRANSPARENT.add(jitted.__code__)
    wrapper: Any = functools.update_wrapper(jitted, target)
    wrapper.stats, wrapper.clear_cache = dispatcher.stats, dispatcher.clear
    wrapper.compile = lambda *args, **kwargs: dispatcher.compile(args, kwargs)
    wrapper.trace = lambda *args, **kwargs: dispatcher.trace(args, kwargs)
    wrapper._dispatcher = dispatcher
    return wrapper
