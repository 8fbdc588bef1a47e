"""Capturing the interpreter's frames, so that CPython can carry on from them."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tracejit import tuning
from tracejit.declarations import declaration_of
from tracejit.frontend import bytecode
from tracejit.frontend.bytecode import resume
from tracejit.frontend.bytecode.instructions import JUMPS, Opcode, stack_effect
from tracejit.frontend.model.state import Frame, Tracer, Version
from tracejit.frontend.model.symbolic import (
    UNBOUND,
    Builder,
    Heap,
    Originals,
    Ref,
    Sym,
    class_of,
    reachable,
)
from tracejit.hidden_frames import is_stand_in
from tracejit.ir.nodes import Node, Snapshot
from tracejit.ir.ops import Op
from tracejit.ir.python.operations import Operation
from tracejit.ir.values import is_dynamic


class Recipe:
    """Makes the real objects for some symbolic values, from the values of `operands`."""

    def __init__(
        self, roots: Iterable[Sym], heap: Heap, originals: Originals | None = None
    ) -> None:
        found, originals = list(reachable(roots, heap)), originals or {}
        self._originals = [originals[id(value)] for value in found if id(value) in originals]
        found += [raw for _, raw in self._originals]
        self.operands = list(dict.fromkeys(value for value in found if is_dynamic(value)))
        self._heap = {ref: heap[ref] for ref in found if type(ref) is Ref and ref in heap}

    def builder(self, values: Sequence[Any]) -> Callable[[Sym], Any]:
        value_of = dict(zip(self.operands, values, strict=True)).__getitem__
        return Builder(self._heap, value_of, self._originals).build


class Maker(Recipe):
    """A function from the values of `operands` to one real object."""

    def __init__(self, value: Sym, heap: Heap, originals: Originals | None = None) -> None:
        super().__init__([value], heap, originals)
        self._value = value

    def __call__(self, *values: Any) -> Any:
        return self.builder(values)(self._value)

    def as_tree(self) -> tuple[Sym, Heap] | None:
        """The value and its heap, if each part is made anew and is reached in only one way."""
        refs = [x for x in reachable([self._value], self._heap) if type(x) is Ref]
        is_tree = not self._originals and len(set(refs)) == len(refs)
        return (self._value, self._heap) if is_tree else None


@dataclass(frozen=True)
class _Saved:
    """A frame in a snapshot, with only its live variables."""

    code: types.CodeType
    globals: dict[str, Any]
    index: int
    locals: dict[str, Sym]
    stack: tuple[Sym, ...]


def _save(frame: Frame) -> _Saved:
    live = frame.flow.live(frame.index)
    kept = {name: value for name, value in frame.locals.items() if name in live}
    return _Saved(frame.code, frame.globals, frame.index, kept, tuple(frame.stack))


def _capture(t: Tracer, outcome: tuple[Sym] | None) -> Snapshot:
    frames = [_save(frame) for frame in t.frames]
    roots = [value for frame in frames for value in (*frame.locals.values(), *frame.stack)]
    recipe = Recipe([*roots, *(outcome or ())], t.heap, t.originals)
    t.profile.spent += (len(roots) + len(recipe.operands)) * tuning.TRACED_VALUE
    skips = outcome is not None and _falls_through(frames[-1])
    continuation = Continuation(frames, recipe, outcome)
    operands: list[Any] = list(recipe.operands)
    if t.promotion is not None and t.promotion.slots:
        continuation.stores = t.promotion.stores(operands)
    return Snapshot(operands, continuation, handlers(t, ahead=int(skips)))


def handlers(t: Tracer, ahead: int = 0) -> tuple[Any, ...]:
    """The handler that covers each frame. The top frame is taken `ahead` instructions on."""
    found = []
    for frame in t.frames:
        at = frame.flow.instructions[frame.index + ahead * (frame is t.frames[-1])]
        if at.protected:
            found.append((frame.site, at.handler))
    return tuple(found)


def _falls_through(frame: _Saved) -> bool:
    """Whether a frame's instruction only pushes its result, if any, and goes on to the next."""
    at, *rest = bytecode.decode(frame.code)[frame.index : frame.index + 2]
    is_plain = at.opcode not in (*JUMPS, Opcode.UNPACK) and at.arg != (iter, 1)
    return is_plain and bool(rest) and rest[0].resumable and rest[0].opcode is not Opcode.FOR_ITER


#: Runs the rest of one frame. It is given the frame's depth, and then what `resume.resume` takes.
Runner = Callable[..., Any]


@dataclass(eq=False)
class Continuation:
    """Gives a function that finishes the call, from the values of a snapshot's operands."""

    frames: list[_Saved]
    recipe: Recipe
    outcome: tuple[Sym] | None
    #: See `Snapshot.stores`. The operation takes the operands that come after the recipe's.
    stores: Operation | None = None

    def __call__(
        self,
        values: Sequence[Any],
        error: BaseException | None,
        prelude: Iterable[Any] | None = None,
        run: Runner | None = None,
        hooks_of: Callable[[types.CodeType], Any] = lambda _: None,
    ) -> Callable[[], Any]:
        """`error` is what the instruction in progress raised. `prelude` is for the top frame."""
        values = values[: len(self.recipe.operands)]
        build, outcome, frames = self.recipe.builder(values), self.outcome, list(self.frames)
        if prelude is not None and outcome and error is None and _falls_through(top := frames[-1]):
            pushes = stack_effect(bytecode.decode(top.code)[top.index])[1]
            frames[-1] = replace(top, index=top.index + 1, stack=top.stack + outcome[:pushes])
            outcome = None
        pending, first = None, {}
        if outcome is not None:
            pending = functools.partial(_finish, [build(outcome[0]), error], prelude or ())
        elif prelude is not None:
            first = {"prelude": prelude}
        for depth, frame in reversed(list(enumerate(frames))):
            bound = {name: build(value) for name, value in frame.locals.items()}
            bound = {name: value for name, value in bound.items() if value is not UNBOUND}
            state = frame.code, frame.globals, frame.index, bound, [*map(build, frame.stack)]
            resume.prepare(frame.code, *state[2:], pending is not None, hooks_of(frame.code))
            runner: Runner = resume.resume if run is None else functools.partial(run, depth)
            pending, first = functools.partial(runner, *state, pending, **first), {}
        assert pending is not None
        return pending


def _finish(outcome: list[Any], prelude: Iterable[Any]) -> Any:
    """`outcome` has the result and the exception. It is emptied, so as not to keep them alive."""
    list(prelude)
    if (error := outcome.pop()) is None:
        return outcome.pop()
    # The driver and its stubs posed as the frames that are now resumed, and will be listed again.
    callees = error.__traceback__
    while callees is not None and is_stand_in(callees.tb_frame.f_code):
        callees = callees.tb_next
    try:
        raise error
    except BaseException:
        BaseException.with_traceback(error, callees)  # Its class may forbid assignments.
        raise  # Unlike `raise error`, this leaves our own frame out.


def can_continue(t: Tracer) -> bool:
    """Whether CPython can take over with the outcome of the instruction in progress."""
    frame = t.frame
    return (
        frame.resumable
        and not t.is_mid_instruction
        and resume.can_continue(frame.code, frame.index)
    )


def after(t: Tracer, result: Sym) -> Snapshot | None:
    """A snapshot in which the instruction in progress has given `result`, or has raised."""
    return _capture(t, (result,)) if can_continue(t) else None


def here(t: Tracer) -> Snapshot | None:
    """A snapshot in which the current instruction is still to run."""
    frame = t.frame
    return _capture(t, None) if frame.resumable and frame.instruction.resumable else None


def if_rebuildable(t: Tracer) -> Snapshot | None:
    """Like `here`, but None if a frame holds an object that no exit could rebuild."""
    held = reachable(t.roots(t.frames), t.heap)
    return None if any(declaration_of(class_of(x)).is_imitated for x in held) else here(t)


def new_guard(t: Tracer) -> Node:
    return t.exiting(Op.GUARD, (), floors={}, cache={}, site=t.site, why="a guard failed")


def guard_versions(t: Tracer) -> None:
    """Record one guard here for all the versions that have none yet."""
    waiting = [key for key, version in t.versions.items() if version.guard is None]
    if waiting:
        guard = new_guard(t)
        for key in waiting:
            t.versions[key] = Version(guard, t.versions[key].written)
