"""The gradient of one call of a function.

`trace_gradient` traces the call and appends its backward pass, in a trace that is under way.
`run_gradient` serves plain Python: it has a dispatcher trace `_entry`, which does only that.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from tracejit.autodiff import dispatch, journaling, tracing, trees
from tracejit.autodiff.annotations import Annotation
from tracejit.autodiff.errors import NOT_A_PAIR, GradientError
from tracejit.autodiff.journal import Journal
from tracejit.autodiff.reverse.copies import read_originals
from tracejit.autodiff.tape.log import recording_to
from tracejit.declarations import declare
from tracejit.frontend.calls import methods
from tracejit.frontend.guards import outside
from tracejit.frontend.model.state import Tracer, Unreachable
from tracejit.frontend.model.symbolic import Sym, class_of
from tracejit.frontend.objects import sequences
from tracejit.hidden_frames import calls_unseen
from tracejit.ir.ops import Op
from tracejit.ir.originals import np
from tracejit.ir.values import Value
from tracejit.ops import facts
from tracejit.reasons import ProgramRaises


def positions(argnums: Any, count: int) -> list[int]:
    """The indices of the arguments that `argnums` names, counted from zero."""
    listed = argnums if isinstance(argnums, tuple) else (argnums,)
    if not all(-count <= k < count for k in listed):
        raise GradientError(f"argnums={argnums}, but the call has {count} positional arguments.")
    found = [k % count for k in listed]
    if len(set(found)) < len(found):
        raise GradientError(f"argnums={argnums} names an argument twice.")
    return found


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
    """Trace a call, and return its result and its gradient.

    `chosen` has a flag for each leaf of the arguments in `argnums`, and by default all are chosen.
    Unless the call is `resumable`, no snapshot is taken inside it.
    """
    single = not isinstance(argnums, tuple)
    fixed = tuple(
        facts.constant(t, k, "argnums")
        for k in (argnums if isinstance(argnums, tuple) else (argnums,))
    )
    places = positions(fixed[0] if single else fixed, len(args))
    flags = itertools.repeat(True) if chosen is None else iter(chosen)
    args, leaves, start = list(args), list[Any](), len(t.body)

    def mark(leaf: Sym) -> Sym:
        leaves.append(tracing.watch(t, leaf) if next(flags) else None)
        return leaf if leaves[-1] is None else leaves[-1]

    for k in places:
        args[k] = trees.traced_map(t, args[k], mark)
    # Note the containers' forms now, since the function may change them.
    forms = tuple(trees.traced_map(t, args[k], lambda _: None) for k in places)
    t.gradient_depth += 1
    try:
        with t.mid_instruction(not resumable):
            result = t.invoke(function, args, kwargs)
    finally:
        t.gradient_depth -= 1
    output = result
    if has_aux:
        pair = sequences.unpack(t, result) if class_of(result) in (tuple, list) else None
        if pair is None or len(pair) != 2:
            raise GradientError(NOT_A_PAIR, t.where)
        output = pair[0]
    found = iter(tracing.gradients(t, t.body[start:], output, leaves))
    read_originals(t.body[start:], leaves)
    gradients: Any = trees.traced_map(t, forms, lambda _: next(found))
    return result, gradients[0] if single else gradients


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
    (function, argnums, has_aux, chosen), t.first_reads = settings, state.first_reads
    try:
        result = trace_gradient(t, function, args, keywords, argnums, has_aux, chosen, True)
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


@calls_unseen("call")
def run_gradient(
    function: Any,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    argnums: Any,
    has_aux: bool,
    chosen: tuple[bool, ...] | None = None,
) -> Any:
    """Like `trace_gradient`, but on real arguments, and with real results."""

    def forward() -> Any:
        copies = list(args)
        for k in positions(argnums, len(args)):
            copies[k] = trees.mapped(args[k], lambda x: x.copy() if type(x) is np.ndarray else x)
        return function(*copies, **kwargs)

    # Only a tape passes `chosen`. Its calls are too small to repay compiling, and their traces
    # are filed under the logged function.
    owner = function if chosen is None else args[1]
    dispatcher = dispatch.dispatcher_for(_entry, owner, may_compile=chosen is None)
    with recording_to(()):
        return dispatcher.call((function, argnums, has_aux, chosen), tuple(args), kwargs, forward)
