"""Graph breaks: operations that stay in Python, and of which the tracer knows nothing.

Each may change anything, so all that was read from outside is read again after it.
"""

from __future__ import annotations

import itertools
import types
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tracejit import float_errors, hidden_frames
from tracejit.frontend.effects import callers, lifetimes, opaque, reify, stub_calls
from tracejit.frontend.guards import adopting, outside
from tracejit.frontend.model import finalisers, snapshots
from tracejit.frontend.model.examples import FLAGS_TYPE, UNKNOWN
from tracejit.frontend.model.state import Restart, Tracer
from tracejit.frontend.model.symbolic import (
    Marker,
    Sym,
    class_of,
    is_concrete,
    is_flattened,
    is_literal,
    reachable,
)
from tracejit.ir.originals import np
from tracejit.ir.python import operations as py
from tracejit.ir.python.effects import ANYTHING
from tracejit.ir.python.operations import Basic, Operation
from tracejit.ir.values import Operand, Value, is_numeric
from tracejit.ops.facts import require
from tracejit.reasons import Note, Reason, Unsupported


def report(t: Tracer, note: Note, operands: Sequence[Sym] = ()) -> None:
    """Record a graph break, unless it may go once a run has shown some value's type."""
    if t.is_learning and note.reason is not Reason.RECURSION:
        if note.reason not in (Reason.OPAQUE_CALL, Reason.OPAQUE_OPERATION):
            return
        unknown = any(map(outside.is_unknown, reachable(operands, t.heap)))
        if unknown and (note.reason is Reason.OPAQUE_OPERATION or _may_be_traced(operands[0])):
            return
    t.breaks.append(note)


def _may_be_traced(function: Sym) -> bool:
    if not is_concrete(function):
        return class_of(function) in (None, types.BuiltinMethodType)
    module = getattr(function, "__module__", None) or "numpy"
    return module.partition(".")[0] in ("numpy", "math", "cmath", "builtins", "random")


def may_stop_iteration(t: Tracer) -> None:
    """Make any running `map` real, since it must end if its function raises StopIteration."""
    if t.running_maps:
        t.profile.real.update(t.running_maps)
        raise Restart


def call(
    t: Tracer,
    note: Note,
    function: Sym,
    args: Sequence[Sym],
    kwargs: Mapping[str, Sym],
    found: Any = UNKNOWN,
) -> Sym:
    """Call something of which nothing is known."""
    may_stop_iteration(t)
    given = list(reachable([function, *args, *kwargs.values()], t.heap))
    if any(class_of(x) is FLAGS_TYPE for x in given):
        raise Unsupported(Reason.CONSTRUCT, "changing an array's flags")
    report(t, note, [function, *args, *kwargs.values()])
    if any(is_flattened(ref, t.heap) for ref in t.heap):
        # The callee may change labels that they share, or of which they have yet to take a copy.
        reify.array_likes(t, reachable(t.roots(t.frames), t.heap))
    if callers.takes_weak_references(function, args):
        lifetimes.lend(t, *args, *kwargs.values())
    # Any callee may give a finaliser to an instance that the call has made.
    made = (x for x in given if outside.is_object(x) and x.born)
    lifetimes.watch(t, [x for x in made if class_of(x) not in finalisers.CONTAINERS])
    result = opaque.effect_call(t, function, args, kwargs, [ANYTHING], found)
    if t.snapshot is not None:
        # Exit if the callee has made floating-point errors raise. If they raised from the start,
        # the kernels can all be redone, and so need no such guard.
        began_quietly = at_entry(t, py.CALL, float_errors.are_quiet)
        is_still_quiet = Basic.OR.of(py.NOT, py.CALL)
        require(snapshots.new_guard(t), is_still_quiet, began_quietly, float_errors.are_quiet)
    return result


def at_entry(t: Tracer, operation: Operation, constant: Any) -> Value:
    """The value of an expression over one constant, as the call begins."""
    cache: dict[Any, Value] = t.entry.cache
    if (operation, constant) not in cache:
        cache[operation, constant] = adopting.step(t.entry, operation, constant)
    return cache[operation, constant]


def unknown_operation(t: Tracer, function: Any, *args: Sym, found: Any = UNKNOWN) -> Sym:
    """Apply an operator or builtin to objects that may do anything."""
    note = Note(Reason.OPAQUE_OPERATION, _describe(args), t.where)
    return call(t, note, function, args, {}, found)


def _describe(operands: Sequence[Sym]) -> str:
    """Name the operand that the tracer does not understand."""
    for operand in operands:
        if outside.is_unknown(operand):
            return f"{operand.label or 'a value'}, whose type varies,"
    objects = (x for x in operands if not is_numeric(x) and not is_literal(x))
    cls = class_of(next(objects, None))
    if cls is np.ndarray:
        return "an array of a dtype that is not compiled"
    return "this object" if cls in (None, type(None)) else f"an object of type {cls.__name__}"


def next_item(t: Tracer, iterator: Sym) -> tuple[Value, Operand]:
    """Advance a real iterator: its item, and whether there was none."""
    known = class_of(iterator) is Iterator  # The trace made it, over builtin containers.
    operands: list[Sym] = [iterator, Marker.EXHAUSTED]
    if known:
        opaque.effect(t, py.Apply(next), operands, target=iterator)
    else:
        report(t, Note(Reason.OPAQUE_OPERATION, _describe([iterator]), t.where), [iterator])
        opaque.effect(
            t,
            *stub_calls.through_stubs(t, stub_calls.user_frames(t), next, operands, {}),
            [ANYTHING],
        )
    raw = t.body[-1].result
    if not known:
        lifetimes.watch(t, [raw])
    if t.snapshot is not None and t.snapshot.serial > raw.serial:
        t.snapshot = None
    return raw, reify.test(t, py.IS, raw, Marker.EXHAUSTED)


def typed_item(t: Tracer, raw: Value, found: Any) -> Sym:
    """The item that `next_item` gave, on the path where there is one."""
    t.snapshot = t.snapshot or snapshots.after(t, raw)
    if t.snapshot is None:
        return raw
    copy = reify.create(t, None, py.COPY, raw)
    copy.born = 0
    return opaque.typed_result(t, copy.node, found)


def require_quiet_errors(t: Tracer) -> None:
    """Exit if a floating-point error would now raise, as a kernel cannot stop at one operation."""
    require(snapshots.new_guard(t), py.CALL, float_errors.are_quiet)


@hidden_frames.calls_unseen("iterable")
def _exactly(iterable: Any, count: int) -> tuple[Any, ...]:
    """Draw what unpacking draws, so that a resumed frame can unpack it and raise."""
    return tuple(itertools.islice(iterable, count + 1))


def unpacked(t: Tracer, value: Sym, count: int) -> tuple[Sym, ...]:
    """The `count` items of an object that only Python can iterate over."""
    items = unknown_operation(t, _exactly, value, count, found=(UNKNOWN,) * count)
    if not isinstance(items, tuple) or len(items) != count:
        raise Unsupported(Reason.NO_SNAPSHOT, "this assignment")
    return items
