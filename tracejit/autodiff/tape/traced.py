"""`GradientTape` in a function that is being traced.

The trace already lists what the `with` block computes, so the tape only marks a stretch of it, and
`gradient` appends the backward pass of that stretch. No log exists at run time.

CPython cannot resume with such a tape, so every exit has to go back to before the tape was made.
If a side effect rules that out, or the result could differ from the eager tape's in any other way,
the function is traced again with an eager tape, which runs in Python.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from tracejit.autodiff import tracing, trees
from tracejit.autodiff.context import context
from tracejit.autodiff.errors import GradientError
from tracejit.autodiff.tape.eager import GradientTape
from tracejit.autodiff.tape.log import is_recording
from tracejit.declarations import declare
from tracejit.frontend.effects import graph_breaks
from tracejit.frontend.guards import adopting
from tracejit.frontend.model.examples import Instance
from tracejit.frontend.model.state import Restart, Tracer
from tracejit.frontend.model.symbolic import Fields, Site, Sym, reachable
from tracejit.ir.nodes import Node, Snapshot, root_of
from tracejit.ir.python import operations as py
from tracejit.ir.values import Object, Value, is_array, next_serial
from tracejit.reasons import Note, Reason, Unsupported


@dataclass
class _TapeState:
    """What the tracer knows of one tape."""

    #: Where the tape was made, with the region and the snapshot that were current there.
    site: Site
    body: list[Node]
    snapshot: Snapshot | None
    #: The serial numbers at which it was opened, closed and first asked for a gradient, or 0.
    start: int = 0
    end: int = 0
    asked: int = 0
    watched: set[Value] = field(default_factory=set)

    def give_up(self, t: Tracer) -> Restart:
        """The exception that has the function traced again, with an eager tape at this site."""
        t.profile.real.add(self.site)
        return Restart()


def _trace_new(t: Tracer, /, *args: Sym, **kwargs: Sym) -> Sym:
    if t.site in t.profile.real or t.profile.handovers or t.snapshot is None or args or kwargs:
        note = Note(Reason.CONSTRUCT, "a tape that has side effects or Python code in it", t.where)
        return graph_breaks.call(t, note, GradientTape, args, kwargs, Instance(GradientTape))
    t.call(is_recording)
    tapes = context(t).tapes
    tape = _placeholder(t, tapes) if t.avoids_python else t.new(GradientTape, Fields((), ()))
    tapes[tape] = _TapeState(t.site, t.body, t.snapshot)
    return tape


def _placeholder(t: Tracer, tapes: dict[Sym, _TapeState]) -> Value:
    """One object for the tapes of all iterations, since `with` keeps its variable alive."""
    for tape, state in tapes.items():
        if type(tape) is Value and state.site == t.site:
            return tape
    tape = adopting.step(t.entry, py.CallMethod("__new__"), object, GradientTape)
    tape.type = Object(GradientTape)
    return tape


def _traced_method(method: Any, action: Callable[..., Sym]) -> None:
    """Trace a method with `action`, for as long as the tape's region and snapshot are current."""

    def trace(t: Tracer, tape: Sym, /, *args: Sym, **kwargs: Sym) -> Sym:
        state = context(t).tapes.get(tape)
        if state is None:
            note = Note(Reason.OPAQUE_CALL, f"tape.{method.__name__}", t.where)
            return graph_breaks.call(t, note, method, [tape, *args], kwargs)
        is_nested = state.body is not t.body and action is not _trace_exit
        if is_nested or state.snapshot is not t.snapshot:
            raise state.give_up(t)
        try:
            return action(t, tape, state, *args, **kwargs)
        except (Unsupported, TypeError) as error:
            if isinstance(error, GradientError) and not t.has_plain_function:
                raise
            raise state.give_up(t) from None

    declare(method, call=trace)


def _uses_an_earlier_view(t: Tracer) -> bool:
    """Whether the block uses an earlier view of a Variable, a constant to an eager tape."""
    frame, buffers = t.frame, {array for _, array in context(t).reads}
    rest = frame.flow.instructions[frame.index :]
    names = {at.arg for at in rest if at.protected and type(at.arg) is str}
    named = [frame.locals.get(name) for name in names & frame.flow.live(frame.index)]
    return any(is_array(x) and root_of(x) in buffers for x in reachable(named, t.heap))


def _trace_enter(t: Tracer, tape: Sym, state: _TapeState) -> Sym:
    if state.start or _uses_an_earlier_view(t):
        raise state.give_up(t)
    state.start = next_serial()
    t.gradient_depth += 1
    return tape


def _trace_exit(t: Tracer, _tape: Sym, state: _TapeState, *_: Sym) -> None:
    t.gradient_depth -= not state.end
    state.end = next_serial()


def _trace_watch(t: Tracer, tape: Sym, state: _TapeState, value: Sym) -> Sym:
    if state.end or not state.start:
        raise state.give_up(t)
    watched = trees.traced_map(t, value, lambda leaf: tracing.watch(t, leaf))
    state.watched.update(trees.traced_leaves(t, watched))
    return watched


def _trace_gradient(t: Tracer, tape: Sym, state: _TapeState, target: Sym, sources: Sym) -> Sym:
    leaves, target = trees.traced_leaves(t, sources), tracing.as_number(t, target)
    for leaf in leaves:
        if tracing.is_variable(leaf):
            tracing.watch(t, leaf)
        elif leaf is not None and (type(leaf) is not Value or leaf not in state.watched):
            raise state.give_up(t)
    if type(target) is not Value or not state.start < target.serial < (state.end or next_serial()):
        raise state.give_up(t)
    first = next((k for k, node in enumerate(t.body) if node.serial > state.start), 0)
    if 0 < state.asked < target.serial:  # An eager tape treats its own gradients as constants.
        raise state.give_up(t)
    state.asked = state.asked or next_serial()
    found = iter(tracing.gradients(t, t.body[first:], target, leaves, connected=True))
    return trees.traced_map(t, sources, lambda _: next(found))


declare(GradientTape, call=_trace_new, is_imitated=True)
_traced_method(GradientTape.__enter__, _trace_enter)
_traced_method(GradientTape.__exit__, _trace_exit)
_traced_method(GradientTape.watch, _trace_watch)
_traced_method(GradientTape.gradient, _trace_gradient)
