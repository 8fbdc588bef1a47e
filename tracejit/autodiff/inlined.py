"""Having the tracer inline functions of this package, as it does the user's."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from tracejit.declarations import declare
from tracejit.frontend.effects import graph_breaks
from tracejit.frontend.interpreter import inlining
from tracejit.frontend.model.state import DECLINED, Tracer, attempt
from tracejit.frontend.model.symbolic import Sym
from tracejit.reasons import Note

F = TypeVar("F", bound=Callable[..., Any])


def traced_by(function: F, handler: Callable[..., Sym]) -> F:
    """Trace calls of `function` with `handler`. Where that declines, the call is a graph break."""

    def trace(t: Tracer, /, *args: Sym, **kwargs: Sym) -> Sym:
        result = attempt(t, lambda: handler(t, *args, **kwargs))
        if result is not DECLINED:
            return result
        note = Note(t.declined.reason, t.declined.detail, t.declined.where or t.where)
        return graph_breaks.call(t, note, function, args, kwargs)

    return declare(function, call=trace)


def inlined(function: F) -> F:
    return traced_by(function, lambda t, /, *args, **kw: inlining.call(t, function, args, kw))
