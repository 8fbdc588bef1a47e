"""Tracing one loop by itself, entered at its header with the frame's real values.

The trace returns a `resume.Position`: where the frame is once the loop has ended.
"""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tracejit.frontend.bytecode import cfg, resume
from tracejit.frontend.effects import callers, lifetimes, reify
from tracejit.frontend.interpreter.walker import Walker
from tracejit.frontend.model.state import Frame, Tracer
from tracejit.frontend.model.symbolic import UNBOUND, Compound, Fields, Sym
from tracejit.ir.ops import Op

#: The attribute that holds its `LoopEntry`, on a function that stands for a loop.
ATTRIBUTE = "tracejit_loop"


@dataclass(frozen=True, eq=False)
class LoopEntry:
    """A loop as a function. It takes the stack by position, and the locals by name."""

    code: types.CodeType
    globals: dict[str, Any]
    header: int
    #: True if the top of the stack is a description of the loop's iterator, for `reopen`.
    has_parts: bool
    #: Whether one iteration takes too long for several to run at a time.
    has_long_iterations: bool

    def stack(self, given: Sequence[Any], call: Callable[..., Any]) -> list[Any]:
        """The frame's stack, from the positional arguments."""
        return [*given[:-1], reopen(given[-1], call)] if self.has_parts else list(given)


def reopen(description: tuple[Any, ...], call: Callable[..., Any]) -> Any:
    """Make an iterator from `(name, *parts)`. `call` makes each call, or traces it."""
    name, *parts = description
    if name == "zip":
        return call(zip, *(reopen(part, call) for part in parts))
    if name == "enumerate":
        return call(enumerate, reopen(parts[0], call), parts[1])
    return call(iter, call(range, *parts) if name == "range" else parts[0])


@dataclass(frozen=True, eq=False)
class _Ending(Compound):
    """The symbolic form of a `resume.Position`."""

    index: int
    locals: Fields
    stack: tuple[Sym, ...]
    cls = resume.Position

    @staticmethod
    def real(*fields: Any) -> Any:
        index, variables, stack = fields
        bound = {name: value for name, value in variables.items() if value is not UNBOUND}
        return resume.Position(index, bound, list(stack))


def trace_loop(
    t: Tracer, entry: LoopEntry, stack: Sequence[Sym], variables: Mapping[str, Sym]
) -> None:
    code, graph = entry.code, cfg.analyse(entry.code)
    site = t.profile.frame_site(t.site, code)
    frame = Frame(code, graph, entry.globals, dict(variables), site, None, False, True, t.branches)
    frame.index = entry.header
    t.entry.is_loop, t.entry.long_iterations = True, entry.has_long_iterations
    t.frames.append(frame)
    t.outermost = frame
    try:
        kept = callers.sight_of_the_rest(None, code, is_handed_over=False).among(code)
        with lifetimes.following(t, frame, kept):
            frame.stack = entry.stack(stack, t.call)
            Walker(t).run_loop(graph.block_at[entry.header], functools.partial(_end, t))
    finally:
        t.frames.pop()


def _end(t: Tracer, index: int) -> None:
    frame = t.frame
    live = {name: x for name, x in frame.locals.items() if name in frame.flow.live(index)}
    ending = _Ending(index, Fields.of(live), tuple(frame.stack))
    frame.locals, frame.stack = {}, []
    t.emit(Op.RETURN, [reify.real(t, ending, copy=True)])
