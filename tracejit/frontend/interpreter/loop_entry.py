"""Tracing a region: a loop entered at its header, or a callee, with the frame's real values.

A loop's trace returns a `resume.Position`: where the frame is once the loop has ended.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tracejit.frontend.bytecode import cfg
from tracejit.frontend.bytecode.resume import Position
from tracejit.frontend.effects import callers, lifetimes, reify
from tracejit.frontend.interpreter import inlining
from tracejit.frontend.interpreter.walker import Walker
from tracejit.frontend.model.iterators import Cursor
from tracejit.frontend.model.region_entries import (
    REAL_ITERATOR,
    SPARE,
    FunctionEntry,
    LoopEntry,
    ending,
)
from tracejit.frontend.model.state import Frame, Tracer
from tracejit.frontend.model.symbolic import Closure, ConstObject, Ref, Sym
from tracejit.frontend.objects.sequences import over_elements
from tracejit.ir.ops import Op
from tracejit.ir.originals import np
from tracejit.ir.python import operations as py
from tracejit.ir.values import index_in
from tracejit.ops import facts

_ABSENT = ConstObject(...)
_MAKERS: dict[str, Any] = {
    "zip": zip,
    "strict zip": zip,
    "enumerate": enumerate,
    "reversed": reversed,
    "map": map,
    "product": itertools.product,
    "count": itertools.count,
    "ndenumerate": np.ndenumerate,
}


def reopen(
    description: tuple[Any, ...],
    call: Callable[..., Any],
    flat: Callable[[Any], Any] = operator.attrgetter("flat"),
) -> Any:
    """Make an iterator from `(name, *parts)`. `call` and `flat` take each step, or trace it."""
    name, *parts = description
    if name == "range":
        return call(iter, call(range, *parts))
    if name not in _MAKERS:
        return call(iter, flat(*parts) if name == "flat" else parts[0])
    parts = [reopen(x, call, flat) if type(x) is tuple else x for x in parts]
    return call(_MAKERS[name], *parts, **({"strict": True} if name == "strict zip" else {}))


def _iterator(t: Tracer, spare: Sym, description: Any, skipped: Any = 0) -> Sym:
    """A symbolic iterator that is as far on as the real one, or else the real one."""
    made: Sym = reopen(description, t.call, lambda x: over_elements(t, x, operator.getitem))
    if type(skipped) is int and not skipped:
        return made
    if type(made) is not Ref or type(cursor := t.heap[made]) is not Cursor:
        return t.call(getattr, spare, REAL_ITERATOR)
    facts.assumed(t, position := index_in(skipped))
    t.heap[made] = Cursor(cursor.sequence, position)
    return made


def trace_region(
    t: Tracer, entry: LoopEntry | FunctionEntry, args: Sequence[Sym], kwargs: Mapping[str, Sym]
) -> None:
    if type(entry) is LoopEntry:
        return _trace_loop(t, entry, list(args), kwargs)
    code = entry.code
    count, total = code.co_argcount, code.co_argcount + code.co_kwonlyargcount
    named = dict(zip(code.co_varnames[count:total], args[count:total], strict=True))
    function = Closure(code, entry.globals, tuple(args[total:]))
    t.emit(Op.RETURN, [reify.real(t, inlining.call(t, function, args[:count], named), copy=True)])


def _trace_loop(
    t: Tracer, entry: LoopEntry, stack: list[Any], variables: Mapping[str, Sym]
) -> None:
    code, graph = entry.code, cfg.analyse(entry.code)
    site = t.profile.frame_site(t.site, code)
    frame = Frame(code, graph, entry.globals, dict(variables), site, None, False, True, t.branches)
    frame.index, spare = entry.header, frame.locals.pop(SPARE)
    t.entry.is_loop, t.entry.long_iterations = True, entry.has_long_iterations
    t.frames.append(frame)
    t.outermost = frame
    if entry.keeps_place:  # As if an earlier attempt had found that the body has side effects.
        t.loop_guesses[t.site] = {}, True, set()
    try:
        kept = callers.sight_of_the_rest(code, entry.globals, variables.values(), True).among(code)
        # A callee may read a variable that the code never loads, as `df.query("a > @limit")` does.
        for name in sorted({*kept, *t.profile.kept.get(code, ())}.difference(variables)):
            if (value := t.call(getattr, spare, name, _ABSENT)) is not _ABSENT:
                frame.locals[name] = value
        with lifetimes.following(t, frame, kept):
            if entry.has_parts:
                stack.append(_iterator(t, spare, *stack.pop()))
            frame.stack = stack
            Walker(t).run_loop(graph.block_at[entry.header], functools.partial(_end, t))
    finally:
        t.frames.pop()


def _end(t: Tracer, index: int) -> None:
    frame = t.frame
    live = {name: x for name, x in frame.locals.items() if name in frame.flow.live(index)}
    state = (*live.values(), *frame.stack)
    frame.locals, frame.stack = {}, []
    operands = index, tuple(live), reify.real(t, state, copy=True)
    t.emit(Op.RETURN, [reify.create(t, Position, py.CALL, ending, *operands)])
