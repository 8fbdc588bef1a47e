"""Recording a call that seems to come from the user's frames. `stubs.py` makes those frames."""

from __future__ import annotations

import types
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tracejit import hidden_frames
from tracejit.frontend.effects import callers, reify, stubs
from tracejit.frontend.guards import outside
from tracejit.frontend.model import kept_variables
from tracejit.frontend.model.state import Frame, Tracer
from tracejit.frontend.model.symbolic import UNBOUND, Ref, Sym, class_of, is_concrete, reachable
from tracejit.ir.python import operations as py
from tracejit.ir.values import is_array, is_dynamic


def user_frames(t: Tracer) -> list[Frame]:
    return [x for x in t.frames if not hidden_frames.is_ours(x.code.co_filename)]


def through_stubs(
    t: Tracer,
    frames: Sequence[Frame],
    function: Sym,
    args: Sequence[Sym],
    kwargs: Mapping[str, Sym],
    sight: callers.Sight | None = None,
) -> tuple[py.Call, list[Sym]]:
    """The operation and operands of a call that has these frames above it."""
    stub: Any = None
    variables: list[Any] = []
    for frame in reversed(frames):
        at, shown = frame.instruction, _shown(t, frame, sight) if sight else {}
        passed = len(variables) + 1 + len(args)
        shape = stubs.Shape(tuple(shown) if sight else None, passed, bool(kwargs))
        stub = stubs.call_stub(frame.code, frame.globals, at.line, at.columns, shape, stub)
        variables[:0] = shown.values()
    if variables:
        stub = reify.create(t, stubs.WithLocals, py.CALL, stubs.WithLocals, stub, *variables)
        t.watched.discard(stub)
    operands = [stub or stubs.NO_FRAME, function, *args, *kwargs.values()]
    return py.Call(has_stub=True, keywords=tuple(kwargs)), operands


def _shown(t: Tracer, frame: Frame, sight: callers.Sight) -> dict[stubs.Local, Any]:
    """The variables of a frame that its stub is to have."""
    code, wanted = frame.code, sight.among(frame.code)
    live = kept_variables.flow_of(frame).plain.live(frame.index)
    kept_variables.keep_always(t, frame, set(wanted) - live)
    shown: dict[stubs.Local, Any] = {}
    for name in callers.EVERYTHING.among(code):
        value = frame.locals.get(name, UNBOUND)
        in_cell = class_of(value) is types.CellType and name in code.co_cellvars + code.co_freevars
        if in_cell and type(value) is Ref:
            value, in_cell = t.heap[value], False
        held = list(reachable([value], t.heap))
        exists = (
            is_concrete(value) or (is_dynamic(value) and name in live) or outside.is_object(value)
        )
        if value is UNBOUND or not (exists or name in wanted):
            continue
        if sight.may_change:
            reify.real(t, tuple(x for x in held if type(x) is Ref or is_array(x)))
        elif any(type(x) is Ref and x.cls in (Iterator, types.GeneratorType) for x in held):
            continue
        if any(x is UNBOUND for x in held):
            value, in_cell = t.new(types.CellType, value), True
        shown[name, in_cell] = reify.real(t, reify.original(t, value), copy=True)
    return shown
