"""The gradient of one call, inside a trace or by means of one."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from tracejit.autodiff import dispatch, journaling, tracing, trees
from tracejit.autodiff.annotations import Annotation
from tracejit.autodiff.errors import GradientError
from tracejit.autodiff.journal import Journal
from tracejit.autodiff.recording import only
from tracejit.autodiff.reverse.copies import read_originals
from tracejit.declarations import declare
from tracejit.frontend.calls import methods
from tracejit.frontend.guards import outside
from tracejit.frontend.model.state import Tracer, Unreachable
from tracejit.frontend.model.symbolic import Sym, class_of
from tracejit.frontend.objects import sequences
from tracejit.hidden_frames import calls_unseen
from tracejit.ir.ops import Op
from tracejit.ir.originals import np
from tracejit.ops import facts
from tracejit.reasons import ProgramRaises


def positions(argnums: Any, count: int) -> list[int]:
    listed = argnums if isinstance(argnums, tuple) else (argnums,)
    if not all(-count <= k < count for k in listed):
        raise GradientError(f"argnums={argnums}, but the call has {count} positional arguments.")
    found = [k % count for k in listed]
    if len(set(found)) < len(found):
        raise GradientError(f"argnums={argnums} names an argument twice.")
    return found


NOT_A_PAIR = "with has_aux=True, the function must return a pair (value, aux)."


def trace_gradient(
    t: Tracer,
    function: Sym,
    args: Sequence[Sym],
    kwargs: Mapping[str, Sym],
    argnums: Sym,
    has_aux: bool,
    chosen: Sequence[bool] | None = None,
    resumable: bool = False,
) -> tuple[Sym, Sym]:
    """What the function returns, and the gradient. `chosen` picks among the leaves."""
    single = not isinstance(argnums, tuple)
    fixed = tuple(facts.constant(t, k, "argnums") for k in ((argnums,) if single else argnums))
    places = positions(fixed[0] if single else fixed, len(args))
    flags = itertools.repeat(True) if chosen is None else iter(chosen)
    args, leaves, start = list(args), list[Sym](), len(t.body)

    def mark(leaf: Sym) -> Sym:
        leaves.append(tracing.watch(t, leaf) if next(flags) else None)
        return leaf if leaves[-1] is None else leaves[-1]

    for k in places:
        args[k] = trees.traced_map(t, args[k], mark)
    # The function may change the containers that it is given.
    forms = tuple(trees.traced_map(t, args[k], lambda _: None) for k in places)
    t.loop_depth += 1  # Inside loops, linear algebra is lowered to nodes that have rules.
    try:
        with t.sealing(not resumable):
            result = t.invoke(function, args, kwargs)
    finally:
        t.loop_depth -= 1
    output = result
    if has_aux:
        pair = sequences.unpack(t, result) if class_of(result) in (tuple, list) else None
        if pair is None or len(pair) != 2:
            raise GradientError(NOT_A_PAIR, t.where)
        output = pair[0]
    found = iter(tracing.gradients(t, t.body[start:], output, leaves))
    read_originals(t.body[start:], leaves)
    gradients = trees.traced_map(t, forms, lambda _: next(found))
    return result, gradients[0] if single else gradients


def _whole_trace(*_: Any) -> Any:
    raise AssertionError("this is only ever traced")


def _entry(journal: Journal, settings: Any, kwargs: Any, /, *args: Any) -> Any:
    return _whole_trace(journal, settings, args, kwargs)


def _trace_whole(t: Tracer, journal: Sym, settings: Sym, args: Sym, kwargs: Sym) -> Sym:
    body, keywords, state = t.body, methods.as_mapping(t, kwargs), outside.example(journal)
    if keywords is None:
        raise GradientError("the call has too many keyword arguments.")
    (function, argnums, has_aux, chosen), t.past = settings, state.first_reads
    try:
        result = trace_gradient(t, function, args, keywords, argnums, has_aux, chosen, True)
    except GradientError as error:
        for note in t.breaks[:3]:
            error.add_note(f"Not traced at {note.where}: {note.cause}.")
        if t.body is not body or not (state.is_rewound or journaling.has_unknown_types(body)):
            raise
        # A run will show what Python code returns, and the next trace may get further.
        # If there is nothing to learn, it finishes what an earlier attempt has begun.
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


@calls_unseen("call")
def run_gradient(
    function: Any,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    argnums: Any,
    has_aux: bool,
    chosen: tuple[bool, ...] | None = None,
) -> Any:
    """`trace_gradient`, for real arguments."""

    def forward() -> Any:
        copies = list(args)
        for k in positions(argnums, len(args)):
            copies[k] = trees.mapped(args[k], lambda x: x.copy() if type(x) is np.ndarray else x)
        return function(*copies, **kwargs)

    # A tape's single steps are too small to repay compiling, and each kind has its own traces.
    owner = function if chosen is None else args[1]
    dispatcher = dispatch.dispatcher_for(_entry, owner, may_compile=chosen is None)
    with only(()):
        return dispatcher.call((function, argnums, has_aux, chosen), tuple(args), kwargs, forward)
