"""Operations that stay in Python: library calls, side effects and graph breaks."""

from __future__ import annotations

import dataclasses
import itertools
import types
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from tracejit import float_errors, hidden_frames
from tracejit.frontend.bytecode.instructions import Opcode
from tracejit.frontend.effects import callers, lifetimes, stubs
from tracejit.frontend.guards import outside, rechecks
from tracejit.frontend.model import finalisers, kept_variables, snapshots
from tracejit.frontend.model.examples import FLAGS_TYPE, UNKNOWN, Instance
from tracejit.frontend.model.state import Frame, Restart, Tracer
from tracejit.frontend.model.symbolic import (
    UNBOUND,
    Closure,
    Fields,
    Marker,
    Partial,
    Ref,
    Site,
    Sym,
    children,
    class_of,
    is_concrete,
    is_literal,
    parts,
    reachable,
)
from tracejit.ir.nodes import Node, Snapshot
from tracejit.ir.ops import Op
from tracejit.ir.python import operations as py
from tracejit.ir.python.effects import ANY_EFFECTS, ANYTHING, Effects, Place
from tracejit.ir.python.operations import Basic, Operation
from tracejit.ir.values import BOOL, Object, Operand, Value, is_array, is_dynamic, is_numeric
from tracejit.ops.facts import require
from tracejit.reasons import Note, Reason, Unsupported

_NO_RESULT = object()


def _display(t: Tracer, value: Sym, operands: list[Any]) -> Operation | None:
    """The operation that builds a tree of tuples, lists and dicts. Its leaves join `operands`."""
    is_leaf = is_dynamic(value) or (is_concrete(value) and not _holds_original(t, value))
    if is_leaf or id(value) in t.originals:
        operands.append(original(t, value))
        return py.COPY
    if type(value) not in (tuple, Ref) or class_of(value) not in (tuple, list, dict):
        return None
    contents = t.heap[value] if type(value) is Ref else value
    if type(contents) is Fields:
        contents = [x for pair in zip(contents.keys, contents.values, strict=True) for x in pair]
    items: list[Any] = [_display(t, item, operands) for item in contents]
    return (
        None if None in items else py.Build(value.cls if type(value) is Ref else tuple).of(*items)
    )


def _holds_original(t: Tracer, value: Sym) -> bool:
    return any(id(item) in t.originals for item in reachable(parts(value) or (), {}))


def original(t: Tracer, value: Sym) -> Sym:
    """The argument itself, for a tuple, slice, method or constant that stands for one."""
    if id(value) not in t.originals:
        return value
    raw = t.originals[id(value)][1]
    # As operands, its arrays are seen to go wherever it goes.
    arrays = filter(is_array, reachable([value], {}))
    return create(t, class_of(value), py.COPY, raw, *arrays)


def real(t: Tracer, value: Sym, copy: bool = False) -> Any:
    """An operand for `value`. With `copy`, nobody will keep or change what it holds."""
    if not copy:
        rechecks.escapes(t, [value])
    if parts(value) and id(value) in t.originals:
        return original(t, value)
    if is_dynamic(value) or (is_concrete(value) and not _holds_original(t, value)):
        return value
    if type(value) is Closure and value.made is not None:
        return value.made
    found = list(reachable([value], t.heap))
    refs = [item for item in found if type(item) is Ref]
    unmade: list[Site] = [
        (item.code,) for item in found if type(item) is Closure and item.made is None
    ]
    unmade += [t.partials[item] for item in found if type(item) is Partial and item in t.partials]
    if (refs or unmade) and not copy:
        t.memory.real.update([*(ref.site for ref in refs), *unmade])
        raise Restart
    for ref in refs:
        if ref.cls is Iterator and t.is_held(ref):  # Even to look at one is to change it.
            raise t.realise(ref)
    operands: list[Any] = []
    operation = _display(t, value, operands) if len(set(refs)) == len(refs) else None
    if operation is None:
        maker = snapshots.Maker(value, t.heap, t.originals)
        operation, operands = py.CALL, [maker, *maker.operands]
    return create(t, class_of(value), operation, *operands)


def finished(t: Tracer, function: Closure) -> Closure:
    """A function that has just been defined, made for real if it is going to escape."""
    if (function.code,) not in t.memory.real:
        return function
    for part in parts(function) or ():
        real(t, part)
    return dataclasses.replace(function, made=real(t, function, copy=True))


def create(t: Tracer, cls: type | None, operation: Operation, *operands: object) -> Value:
    """A new object, from an expression that cannot fail."""
    node = t.emit(Op.PYTHON, operands, operation, effect=False, removable=True)
    node.snapshot = None
    result = node.define(Object(cls))
    lifetimes.made(t, result, None, operands)
    return result


def test(t: Tracer, operation: Operation, *operands: object) -> Value:
    """A bool, from an expression that cannot fail."""
    result = create(t, None, operation, *operands)
    t.watched.discard(result)
    result.type, result.low, result.high = BOOL, 0, 1
    return result


def _user_frames(t: Tracer) -> list[Frame]:
    return [x for x in t.frames if not hidden_frames.is_ours(x.code.co_filename)]


def _through_stubs(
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
        stub = create(t, stubs.WithLocals, py.CALL, stubs.WithLocals, stub, *variables)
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
            real(t, tuple(x for x in held if type(x) is Ref or is_array(x)))
        elif any(type(x) is Ref and x.cls in (Iterator, types.GeneratorType) for x in held):
            continue
        if any(x is UNBOUND for x in held):
            value, in_cell = t.new(types.CellType, value), True
        shown[name, in_cell] = real(t, original(t, value), copy=True)
    return shown


def _is_ignored(t: Tracer) -> bool:
    """Whether the user's code drops the result of the instruction in progress."""
    frame = t.frame
    is_popped = frame.flow.instructions[frame.index + 1].opcode is Opcode.POP
    return is_popped and not t.sealed and not frame.trusted


def _typed(t: Tracer, node: Node, found: Any, is_unknown: bool = False) -> Sym:
    """The result of a node, with the type that `found` or an earlier run suggests."""
    raw = node.result
    if found is _NO_RESULT or _is_ignored(t):
        return None if found is _NO_RESULT else raw
    site, sources = (t.site, node.fn), [raw] if is_unknown else node.inputs
    found = t.memory.observed.get(site, found)
    if found is UNKNOWN:
        t.observe(node, site)
        lifetimes.made(t, raw, found, sources)
        return raw
    guard = snapshots.new_guard(t)
    guard.data = True
    result = outside.adopt(t, guard, outside.step(guard, py.COPY, raw), found, "a result", site)
    lifetimes.made(t, result, found, sources)
    return result


def _share_items(t: Tracer, operands: Sequence[Sym]) -> None:
    """A result may hold the items of operands that are themselves copied."""
    rechecks.escapes(t, operands)
    for operand in operands:
        for item in children(operand, t.heap):
            if any(type(part) is Ref for part in reachable([item], {})):
                real(t, item)


def _may_hold_objects(found: Any) -> bool:
    return isinstance(found, Instance | tuple) and getattr(found, "cls", None) not in (str, bool)


def pure(t: Tracer, operation: Operation, operands: Sequence[Sym], found: Any = UNKNOWN) -> Sym:
    """Evaluate an expression that changes nothing, and so can be redone if it raises."""
    if _may_hold_objects(found):
        _share_items(t, operands)
    operands = [real(t, operand, copy=True) for operand in operands]
    node = t.exiting(Op.PYTHON, operands, operation, effect=False, why="a library call raised")
    node.define(Object()).born = 0
    return _typed(t, node, found)


def pure_call(
    t: Tracer, function: Sym, args: Sequence[Sym], kwargs: Mapping[str, Sym], found: Any = UNKNOWN
) -> Sym:
    # NumPy's warnings name the frame that called it, so the innermost one is enough.
    sight = callers.EVERYTHING if callers.looks_at_locals([function]) else None
    call, operands = _through_stubs(t, _user_frames(t)[-1:], function, args, kwargs, sight)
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
    found: Any = _NO_RESULT,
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
        real(t, original(t, x) if k >= first and not parts(x) else x, copy=not keeps)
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
    raw = node.define(Object())
    raw.born = 0
    t.written.append(None)
    if ANYTHING in changes:
        rechecks.after_unknown_code(t)
    for place in changes:
        if place is not ANYTHING:
            outside.invalidate(t, place)
    is_used = found is not _NO_RESULT and not _is_ignored(t)
    if is_unknown and is_used and has_stub and callers.may_make_finaliser(*operands[1:]):
        lifetimes.watch(t, [raw])
    if t.changed(target.born if type(target) is Value and ANYTHING not in changes else 0):
        t.snapshot = snapshots.after(t, raw if is_used or found is _NO_RESULT else None)
    if t.snapshot is None and found is not _NO_RESULT:
        return raw
    return _typed(t, node, found, is_unknown)


def native_effect(t: Tracer, op: Op, fn: Any, operands: Sequence[object]) -> Node:
    """An APPEND or a DRAW, which cannot fail and so needs no snapshot."""
    _snapshot_if_it_raises(t)  # A signal's exception must still find the handlers.
    node = t.emit(op, operands, fn, effect=True, visible=True)
    node.snapshot = None
    t.written.append(None)
    return node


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
    given, changes = [*args, *kwargs.values()], list(changes)
    sight = callers.sight_of(t, function, given) if ANYTHING in changes else None
    call, operands = _through_stubs(t, _user_frames(t), function, args, kwargs, sight)
    call = dataclasses.replace(call, declared=declared)
    return effect(t, call, operands, changes, found, keeps=keeps)


def report(t: Tracer, note: Note, operands: Sequence[Sym] = ()) -> None:
    """Record a graph break, unless it may go once a run has shown some value's type."""
    if t.is_learning:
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
    """Only a real `map` takes a StopIteration from its function for its own end."""
    if t.mapping:
        t.memory.real.update(t.mapping)
        raise Restart


def graph_break(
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
    for value in filter(outside.is_object, given):  # A memmap may come back in another shape.
        t.plain_arrays.pop(value, None)
    if callers.takes_weak_references(function, args):
        lifetimes.lend(t, *args, *kwargs.values())
    # Any callee may give a finaliser to an instance that the call has made.
    made = (x for x in given if outside.is_object(x) and x.born)
    lifetimes.watch(t, [x for x in made if class_of(x) not in finalisers.CONTAINERS])
    result = effect_call(t, function, args, kwargs, [ANYTHING], found)
    if t.snapshot is not None:
        # Kernels that run in a call that began otherwise can all be redone after an error.
        began_quietly = at_entry(t, py.CALL, float_errors.are_quiet)
        is_still_quiet = Basic.OR.of(py.NOT, py.CALL)
        require(snapshots.new_guard(t), is_still_quiet, began_quietly, float_errors.are_quiet)
    return result


def at_entry(t: Tracer, operation: Operation, constant: Any) -> Value:
    """The value of an expression over one constant, as the call begins."""
    cache: dict[Any, Value] = t.entry.cache
    if (operation, constant) not in cache:
        cache[operation, constant] = outside.step(t.entry, operation, constant)
    return cache[operation, constant]


def unknown_operation(t: Tracer, function: Any, *args: Sym, found: Any = UNKNOWN) -> Sym:
    """Apply an operator or builtin to objects that may do anything."""
    note = Note(Reason.OPAQUE_OPERATION, _describe(args), t.where)
    return graph_break(t, note, function, args, {}, found)


def _describe(operands: Sequence[Sym]) -> str:
    """The operand that the tracer does not understand."""
    for operand in operands:
        if outside.is_unknown(operand):
            return f"{operand.label or 'a value'}, whose type varies,"
    objects = (x for x in operands if not is_numeric(x) and not is_literal(x))
    cls = class_of(next(objects, None))
    return "this object" if cls in (None, type(None)) else f"an object of type {cls.__name__}"


def next_item(t: Tracer, iterator: Value) -> tuple[Value, Operand]:
    """Advance a real iterator: its item, and whether there was none."""
    known = class_of(iterator) is Iterator  # It is ours, over builtin containers.
    operands = [iterator, Marker.EXHAUSTED]
    if known:
        effect(t, py.Apply(next), operands, target=iterator)
    else:
        report(t, Note(Reason.OPAQUE_OPERATION, _describe([iterator]), t.where), [iterator])
        effect(t, *_through_stubs(t, _user_frames(t), next, operands, {}), [ANYTHING])
    raw = t.body[-1].result
    if not known:
        lifetimes.watch(t, [raw])
    if t.snapshot is not None and t.snapshot.serial > raw.serial:
        t.snapshot = None
    return raw, test(t, py.IS, raw, Marker.EXHAUSTED)


def typed_item(t: Tracer, raw: Value, found: Any) -> Sym:
    """The item that `next_item` gave, on the path where there is one."""
    t.snapshot = t.snapshot or snapshots.after(t, raw)
    if t.snapshot is None:
        return raw
    copy = create(t, None, py.COPY, raw)
    copy.born = 0
    return _typed(t, copy.node, found)


def require_quiet_errors(t: Tracer) -> None:
    """Kernels cannot stop at one operation, so hand over if an error now has to."""
    require(snapshots.new_guard(t), py.CALL, float_errors.are_quiet)


@hidden_frames.calls_unseen("iterable")
def _exactly(iterable: Any, count: int) -> tuple[Any, ...]:
    """Draw what unpacking draws, so that a resumed frame can unpack it and raise."""
    return tuple(itertools.islice(iterable, count + 1))


def unpacked(t: Tracer, value: Sym, count: int) -> Sym:
    """The `count` items of an object that only Python can iterate over."""
    items = unknown_operation(t, _exactly, value, count, found=(UNKNOWN,) * count)
    if not isinstance(items, tuple) or len(items) != count:
        raise Unsupported(Reason.NO_SNAPSHOT, "this assignment")
    return items
