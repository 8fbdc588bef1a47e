"""Recording the operations that a driver leaves to Python, where we know what they change.

A `pure` one changes nothing, so if it raises, CPython can redo it from the last snapshot. An
`effect` must happen exactly once, so its snapshot carries on from its result or its exception.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tracejit import origins
from tracejit.frontend.bytecode.instructions import Opcode
from tracejit.frontend.effects import callers, lifetimes, reify, stub_calls
from tracejit.frontend.guards import adopting, outside, rechecks
from tracejit.frontend.model import snapshots
from tracejit.frontend.model.examples import UNKNOWN, Instance
from tracejit.frontend.model.state import Tracer
from tracejit.frontend.model.symbolic import (
    Method,
    Ref,
    Sym,
    children,
    is_concrete,
    parts,
    reachable,
)
from tracejit.ir.nodes import Node, Snapshot
from tracejit.ir.ops import Op
from tracejit.ir.python import operations as py
from tracejit.ir.python.effects import ANY_EFFECTS, ANYTHING, Effects, Place
from tracejit.ir.python.operations import Basic, Operation
from tracejit.ir.values import Object, Value
from tracejit.reasons import Reason, Unsupported

NO_RESULT = object()


def _is_ignored(t: Tracer) -> bool:
    """Whether the user's code drops the result of the instruction in progress."""
    frame = t.frame
    is_popped = frame.flow.instructions[frame.index + 1].opcode is Opcode.POP
    return is_popped and not t.is_mid_instruction and not frame.trusted


def typed_result(t: Tracer, node: Node, found: Any, is_unknown: bool = False) -> Sym:
    """The result of a node, guarded to have the type that `found` or an earlier run suggests."""
    raw = node.result
    if found is NO_RESULT or _is_ignored(t):
        return None if found is NO_RESULT else raw
    site, sources = (t.site, node.fn), [raw] if is_unknown else node.inputs
    found = t.profile.observed.get(site, found)
    if found is UNKNOWN:
        t.observe(node, site)
        lifetimes.made(t, raw, found, sources)
        return raw
    guard = snapshots.new_guard(t)
    guard.data = True
    result = adopting.adopt(t, guard, adopting.step(guard, py.COPY, raw), found, "a result", site)
    lifetimes.made(t, result, found, sources)
    return result


def _share_items(t: Tracer, operands: Sequence[Sym]) -> None:
    """Make the operands' items real. The operands may be copies, but the result shares items."""
    rechecks.escapes(t, operands)
    for operand in operands:
        for item in children(operand, t.heap):
            if any(type(part) is Ref for part in reachable([item], {})):
                reify.real(t, item)


def _may_hold_objects(found: Any) -> bool:
    return isinstance(found, Instance | tuple) and getattr(found, "cls", None) not in (str, bool)


def pure(t: Tracer, operation: Operation, operands: Sequence[Sym], found: Any = UNKNOWN) -> Sym:
    """Evaluate an expression that changes nothing, and so can be redone if it raises."""
    if _may_hold_objects(found):
        _share_items(t, operands)
    operands = [reify.real(t, operand, copy=True) for operand in operands]
    node = t.exiting(Op.PYTHON, operands, operation, effect=False, why="a library call raised")
    node.define(Object()).born = 0
    return typed_result(t, node, found)


def pure_call(
    t: Tracer, function: Sym, args: Sequence[Sym], kwargs: Mapping[str, Sym], found: Any = UNKNOWN
) -> Sym:
    # NumPy's warnings name the frame that called it, so the innermost one is enough.
    sight = callers.EVERYTHING if callers.looks_at_locals([function]) else None
    call, operands = stub_calls.through_stubs(
        t, stub_calls.user_frames(t)[-1:], function, args, kwargs, sight
    )
    return pure(t, call, operands, found)


def _snapshot_if_it_raises(t: Tracer) -> Snapshot | None:
    snapshot = snapshots.after(t, None)
    if snapshot is None and any(frame.instruction.protected for frame in t.frames):
        raise Unsupported(Reason.NO_SNAPSHOT, "this expression")
    return snapshot


def effect(
    t: Tracer,
    operation: Operation,
    operands: Sequence[Sym],
    changes: Iterable[Place] = (),
    found: Any = NO_RESULT,
    *,
    target: Sym = None,
    keeps: bool = True,
) -> Sym:
    """Run something that the world can see, as the last act of the current instruction.

    `changes` are the places whose reads it invalidates, `target` is the one object
    that it changes, if known, and `keeps` says whether it may keep its operands.
    """
    if not keeps and _may_hold_objects(found):
        _share_items(t, operands)
    has_stub = type(operation) is py.Call and operation.has_stub
    # What is stored or passed on may be a constant that stands for an argument. A key need not be.
    first = len(operands) if not keeps else 2 if has_stub else len(operands) - 1
    operands = [
        reify.real(t, reify.original(t, x) if k >= first and not parts(x) else x, copy=not keeps)
        for k, x in enumerate(operands)
    ]
    changes = list(changes)
    is_unknown = ANYTHING in changes
    if changes and not is_unknown and operation is not Basic.APPEND:
        is_old = type(target) is not Value or target.born == 0
        drops = is_old and (operands[-1] is None or py.is_deletion(operation))
        changes += [ANYTHING] * lifetimes.may_finalise(t, operands, changes, drops)
    if type(target) is Value and target.born:
        lifetimes.made(t, target, None, operands)
    failed = _snapshot_if_it_raises(t)
    node = t.emit(Op.PYTHON, operands, operation, effect=True, why="a call raised")
    node.snapshot = failed
    if t.promotion is not None:
        t.promotion.check_effects()
    raw = node.define(Object())
    raw.born = 0
    t.written.append(None)
    if ANYTHING in changes:
        rechecks.after_unknown_code(t)
    for place in changes:
        if place is not ANYTHING:
            outside.invalidate(t, place)
    is_used = found is not NO_RESULT and not _is_ignored(t)
    if is_unknown and is_used and has_stub and callers.may_make_finaliser(*operands[1:]):
        lifetimes.watch(t, [raw])
    if t.changed(target.born if type(target) is Value and ANYTHING not in changes else 0):
        t.snapshot = snapshots.after(t, raw if is_used or found is NO_RESULT else None)
    if t.snapshot is None and found is not NO_RESULT:
        return raw
    return typed_result(t, node, found, is_unknown)


def native_effect(t: Tracer, op: Op, fn: Any, operands: Sequence[object]) -> Node:
    """Record an APPEND or a DRAW, which cannot fail and so needs no snapshot."""
    _snapshot_if_it_raises(t)  # A signal's exception must still find the handlers.
    node = t.emit(op, operands, fn, effect=True, visible=True)
    node.snapshot = None
    t.written.append(None)
    return node


def _may_be_users(function: Sym) -> bool:
    """Whether a callee may be the user's Python code, or call it. A library's is a constant."""
    return origins.calls_back(function) if is_concrete(function) else type(function) is not Method


def effect_call(
    t: Tracer,
    function: Sym,
    args: Sequence[Sym],
    kwargs: Mapping[str, Sym],
    changes: Iterable[Place] = (),
    found: Any = UNKNOWN,
    keeps: bool = True,
    declared: Effects = ANY_EFFECTS,
) -> Sym:
    """An `effect` that is a call from the user's frames."""
    given, changes = [*args, *kwargs.values()], list(changes)
    sight = callers.sight_of(t, function, given) if ANYTHING in changes else None
    call, operands = stub_calls.through_stubs(
        t, stub_calls.user_frames(t), function, args, kwargs, sight
    )
    watches = ANYTHING in changes and t.has_plain_function and _may_be_users(function)
    call = dataclasses.replace(call, declared=declared, watches=watches)
    return effect(t, call, operands, changes, found, keeps=keeps)
