"""The gradient of one call of a function, and the steps that other derivatives share with it."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tracejit import tuning
from tracejit.autodiff import columns, revisions, tracing, trees
from tracejit.autodiff.common import emit
from tracejit.autodiff.context import context
from tracejit.autodiff.errors import NOT_A_PAIR, GradientError, NeedsForwardMode
from tracejit.autodiff.reverse.copies import read_originals
from tracejit.autodiff.transformations import copied, run, transformation
from tracejit.frontend.model.state import Restart, Tracer
from tracejit.frontend.model.symbolic import Sym, class_of
from tracejit.frontend.objects import sequences
from tracejit.hidden_frames import calls_unseen
from tracejit.ir.python.expressions import estimate
from tracejit.ir.values import Operand, is_array, type_of
from tracejit.ops import facts


def positions(argnums: Any, count: int) -> list[int]:
    """The indices of the arguments that `argnums` names, counted from zero."""
    listed = argnums if isinstance(argnums, tuple) else (argnums,)
    if not all(-count <= k < count for k in listed):
        raise GradientError(f"argnums={argnums}, but the call has {count} positional arguments.")
    found = [k % count for k in listed]
    if len(set(found)) < len(found):
        raise GradientError(f"argnums={argnums} names an argument twice.")
    return found


def watch_arguments(
    t: Tracer, args: Sequence[Sym], argnums: Sym, watch: Callable[[Sym], Sym]
) -> tuple[list[Sym], Sym]:
    """The arguments, with `watch(argument)` for those in `argnums`; and those as a tree."""
    single = not isinstance(argnums, tuple)
    fixed = tuple(
        facts.constant(t, k, "argnums")
        for k in (argnums if isinstance(argnums, tuple) else (argnums,))
    )
    places, given = positions(fixed[0] if single else fixed, len(args)), list(args)
    for k in places:
        given[k] = watch(args[k])
    return given, given[places[0]] if single else tuple(given[k] for k in places)


def trace_call(
    t: Tracer, function: Sym, args: Sequence[Sym], kwargs: Mapping[str, Sym], resumable: bool
) -> Sym:
    """Trace a call that is going to be differentiated."""
    t.gradient_depth += 1
    start, outer = len(t.body), context(t).resumable_at
    context(t).resumable_at = len(t.frames) if resumable else None
    try:
        with t.mid_instruction(not resumable):
            result = t.invoke(function, args, kwargs)
    finally:
        t.gradient_depth -= 1
        context(t).resumable_at = outer
    revisions.check_listed(t, t.body[start:])
    return result


@transformation("grad")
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
    """
    flags = itertools.repeat(True) if chosen is None else iter(chosen)
    context(t).serves_tape |= chosen is not None
    leaves, start = list[Any](), len(t.body)

    def mark(leaf: Sym) -> Sym:
        leaves.append(tracing.watch(t, leaf) if next(flags) else None)
        return leaf if leaves[-1] is None else leaves[-1]

    args, watched = watch_arguments(t, args, argnums, lambda x: trees.traced_map(t, x, mark))
    inputs: list[Any] = [None if x is None else tracing.as_number(t, x) for x in leaves]
    form, first, snapshot = trees.form_of(t, watched), len(t.body), t.snapshot
    output = result = trace_call(t, function, args, kwargs, resumable)
    if has_aux:
        pair = sequences.unpack(t, result) if class_of(result) in (tuple, list) else None
        if pair is None or len(pair) != 2:
            raise GradientError(NOT_A_PAIR, t.where)
        output = pair[0]
    lesson = t.site, t.gradient_depth, "needs forward mode"
    given = [x for x in inputs if x is not None]
    if lesson in t.profile.real and _are_few(t, given):
        outputs = [tracing.scalar_output(t, output)]
        sources = tracing.Sources(t, t.body[start:], outputs, [x for x in leaves if x is not None])
        row = iter(columns.by_columns(t, sources, given, first, snapshot)[0])
        found = [None if x is None else _as_gradient(t, next(row), x) for x in inputs]
        gradients = tracing.handed_over(t, found, inputs)
    else:
        try:
            gradients = tracing.gradients(t, t.body[start:], output, leaves, result=result)
        except NeedsForwardMode:
            if lesson in t.profile.real:
                raise
            t.profile.real.add(lesson)
            raise Restart from None
    read_originals(t.body[start:], leaves)
    return result, trees.filled(t, form, gradients)


def _are_few(t: Tracer, inputs: Sequence[Operand]) -> bool:
    """Whether forward mode can carry a direction for each element of these."""
    spare = tuning.MAX_GRADIENT_DIRECTIONS - columns.offsets_of(t, inputs)[-1]
    return facts.assumed(t, spare) or (facts.guard_of(spare) is None and estimate(spare + 1) > 1)


def _as_gradient(t: Tracer, block: Operand | None, model: Operand) -> Operand | None:
    if block is None:
        return None
    return emit.cast(
        t, block if is_array(model) else emit.total(t, block, ()), type_of(model).dtype
    )


def call_alone(function: Any, args: Sequence[Any], kwargs: dict[str, Any], argnums: Any) -> Any:
    places = positions(argnums, len(args))
    return function(*(copied(x) if k in places else x for k, x in enumerate(args)), **kwargs)


@calls_unseen("run")
def run_gradient(
    function: Any,
    args: Sequence[Any],
    kwargs: dict[str, Any],
    argnums: Any,
    has_aux: bool,
    chosen: tuple[bool, ...] | None = None,
) -> Any:
    """Like `trace_gradient`, but on real arguments, and with real results."""
    alone = functools.partial(call_alone, function, args, kwargs, argnums)
    logged = None if chosen is None else args[1]  # Only a tape passes `chosen`.
    return run("grad", function, args, kwargs, (argnums, has_aux, chosen), alone, logged)
