"""Calling a transformed function, such as `grad(f)`, in a trace or from plain Python.

A transformation is one function that traces a call of `f` and rewrites the nodes. In a trace that
is under way, `in_trace` calls it. From plain Python, `run` has a dispatcher trace `_entry`, which
does only that. So all transformations share the policy, the statistics and the disk cache.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from tracejit.autodiff import dispatch, journaling, revisions, trees
from tracejit.autodiff.annotations import Annotation
from tracejit.autodiff.context import context
from tracejit.autodiff.errors import GradientError
from tracejit.autodiff.journal import Journal
from tracejit.autodiff.reverse.copies import read_routines_results
from tracejit.autodiff.tape.log import is_recording, recording_to
from tracejit.declarations import declare
from tracejit.frontend.calls import methods
from tracejit.frontend.guards import outside
from tracejit.frontend.model.state import Tracer, Unreachable
from tracejit.frontend.model.symbolic import Sym, reachable
from tracejit.hidden_frames import calls_unseen
from tracejit.ir.ops import Op
from tracejit.ir.originals import np
from tracejit.ir.values import Value
from tracejit.reasons import ProgramRaises, Reason, Unsupported

_F = TypeVar("_F", bound=Callable[..., Any])
_TRACERS: dict[str, Callable[..., Sym]] = {}


def transformation(name: str) -> Callable[[_F], _F]:
    """Register `trace(t, function, args, kwargs, *options, resumable=False)` under a name.

    Unless the call is `resumable`, no snapshot may be taken inside it.
    """

    def register(trace: _F) -> _F:
        _TRACERS[name] = functools.partial(_transformed, trace)
        return trace

    return register


def _transformed(trace: Callable[..., Sym], t: Tracer, /, *args: Any, **kwargs: Any) -> Sym:
    start = len(t.body)
    result = revisions.trace_with(trace, t, *args, **kwargs)
    if not t.gradient_depth and not context(t).batch_depth:
        read_routines_results(t.body[start:], reachable([result], t.heap))
    return result


def in_trace(t: Tracer, name: str, function: Sym, args: Any, kwargs: Any, *options: Any) -> Any:
    t.call(is_recording)
    # In `jvp(grad(f), ...)` no frame waits for the inner result, so `f` may still exit.
    resumable = context(t).resumable_at == len(t.frames)
    try:
        return _TRACERS[name](t, function, args, kwargs, *options, resumable=resumable)
    except GradientError as error:
        if not t.has_plain_function:
            raise
        # The call then runs in Python, where it succeeds or raises at the right moment.
        raise Unsupported(Reason.CONSTRUCT, f"this gradient ({error.cause})") from None


@calls_unseen("call")
def run(
    name: str,
    function: Any,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    options: tuple[Any, ...],
    alone: Callable[[], Any],
    owner: Any = None,
) -> Any:
    """Like `in_trace`, but on real arguments, and with real results.

    `alone` runs the function by itself, so that it can raise its own exception. A call that has an
    `owner` is too small to repay compiling, and its traces are filed under that function.
    """
    filed = function if owner is None else owner
    dispatcher = dispatch.dispatcher_for(_entry, name, filed, may_compile=owner is None)
    with recording_to(()):
        return dispatcher.call((name, function, *options), tuple(args), kwargs, alone)


def copied(tree: Any) -> Any:
    """What a differentiated function gets for an argument."""
    return trees.mapped(tree, lambda x: x.copy() if type(x) is np.ndarray else x)


def _whole_trace(*_: Any) -> Any:
    raise AssertionError("this is only ever traced")


def _entry(journal: Journal, settings: Any, kwargs: Any, /, *args: Any) -> Any:
    """The function that a gradient's dispatcher traces. `_trace_whole` stands in for its body."""
    return _whole_trace(journal, settings, args, kwargs)


def _trace_whole(
    t: Tracer, journal: Value, settings: Any, args: tuple[Sym, ...], kwargs: Sym
) -> Sym:
    body, keywords, state = t.body, methods.as_mapping(t, kwargs), outside.example(journal)
    if keywords is None:
        raise GradientError("the call has too many keyword arguments.")
    (name, function, *options), t.first_reads = settings, state.first_reads
    context(t).is_rewound = state.is_rewound
    try:
        result = _TRACERS[name](t, function, args, keywords, *options, resumable=True)
    except GradientError as error:
        for note in t.breaks[:3]:
            error.add_note(f"Not traced at {note.where}: {note.cause}.")
        if t.body is not body or not (state.is_rewound or journaling.has_unknown_types(body)):
            raise
        # The cause may be an untraced call's result, whose type is not yet known. So keep the
        # trace up to here: running it shows the type, and the next trace may get further. If the
        # run shows nothing new, it completes the side effects so far and raises the error.
        journaling.stop_at_unknown_types(t, body)
        t.snapshot = t.entry.snapshot
        t.exiting(Op.EXIT, (), why="types are unknown", annotation=Annotation(error=error))
        journaling.route_through(t, journal)
        raise Unreachable from None
    except (Unreachable, ProgramRaises):
        journaling.route_through(t, journal)
        raise
    journaling.route_through(t, journal)
    return result


declare(_whole_trace, call=_trace_whole)
