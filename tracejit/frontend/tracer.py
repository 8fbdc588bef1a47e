"""Tracing one call: the frontend's entry point.

Nothing of the user's runs. The arguments become symbolic values under an entry guard, and the
interpreter records what the bytecode does with them.

The tracer is optimistic: it keeps objects symbolic, for example, until one turns out to escape.
It then notes the lesson in `Profile` and raises `Restart`, which is simpler than repairing the
nodes that it has recorded. The call or loop that made the object is traced again (see `Retry`), or
failing that the whole function. An unsupported construct also restarts it, with an exit to CPython
placed just before that construct. All attempts together have one allowance of work.
"""

from __future__ import annotations

import sys
import types
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tracejit.analysis.costs import works_on_arrays
from tracejit.frontend import bytecode
from tracejit.frontend.effects import reify
from tracejit.frontend.guards import adopting, outside, polls
from tracejit.frontend.interpreter import callees, inlining, loop_entry
from tracejit.frontend.model import region_entries, snapshots
from tracejit.frontend.model.profile import Profile
from tracejit.frontend.model.state import Restart, Tracer, Unreachable, Version
from tracejit.frontend.objects import flattening, merging
from tracejit.ir.nodes import Location, Node, Trace, behind, is_computed, walk
from tracejit.ir.ops import Op
from tracejit.ir.originals import np, replaced_builtin
from tracejit.ir.python import operations as py
from tracejit.ir.python.effects import ANYTHING
from tracejit.ir.python.operations import Basic
from tracejit.ir.substitution import replace_in, replaced
from tracejit.ir.values import Object, Value, type_of
from tracejit.ops.facts import require
from tracejit.ops.recorder import LimitReached
from tracejit.reasons import Note, ProgramRaises, Reason, Unsupported

_MAX_RESTARTS = 100
#: A list is taken to keep growing once it is at the longest of so many lengths.
_GROWN = 3
#: An array operation costs far more to compile than to trace, so they have a limit of their own.
MAX_ARRAY_OPERATIONS = 3_000


class _Interpreter(Tracer):
    """A `Tracer` that can make calls. The layers below this one see only the abstract method."""

    invoke = callees.invoke
    derive, is_private = flattening.derive, flattening.is_private


def trace_call(
    function: types.FunctionType, args: tuple[Any, ...], kwargs: Mapping[str, Any], profile: Profile
) -> Trace:
    """Trace without running anything.

    A call that cannot be traced gives a trace that exits at once, with the guards that
    led there and a fallback among its `breaks`.
    """
    profile.begin_trace()
    signature = tuple(_signature_of(value) for value in (*args, *kwargs.values()))
    for _ in range(_MAX_RESTARTS):
        t = _Interpreter(profile, signature)
        t.packages.adopt(function)
        code = function.__code__
        t.where = Location(code.co_filename, code.co_name, code.co_firstlineno)
        trace = Trace(function.__name__, (Value(Object(tuple)), Value(Object(dict))), t.body)
        t.entry = snapshots.new_guard(t)
        t.versions[ANYTHING] = Version(t.entry)
        try:
            _run(t, trace, function, args, kwargs)
        except Restart:
            continue
        except RecursionError:
            _give_up(t, trace, Note(Reason.LIMIT, "Python's recursion depth", t.where))
        except Unsupported as error:
            note = Note(error.reason, error.detail, error.where or t.where)
            if not isinstance(error, LimitReached) and _hand_over(t, note):
                continue
            _give_up(t, trace, note)
        finally:
            profile.spent += t.work
        break
    else:
        _give_up(t, trace, Note(Reason.LIMIT, f"{_MAX_RESTARTS} attempts", t.where))
    _generalise(t)
    _finish(t, trace)
    return trace


def _signature_of(value: Any) -> Any:
    return (value.dtype.char, value.ndim) if type(value) is np.ndarray else type(value).__name__


def _generalise(t: Tracer) -> None:
    """Stop specialising on an int that has been a different constant in too many traces."""
    for atom, value in t.equal.items():
        place = t.signature, atom.label
        if type(value) is not int:
            continue
        is_steady = t.profile.is_steady(place, value, adopting.MAX_CONSTANTS)
        seen = t.profile.seen[place]
        is_growing = atom.node.fn == py.LEN and len(seen) >= _GROWN and value == max(seen)
        if not is_steady or (is_growing and t.may_decline):
            t.profile.varying.add(atom.label)


def _run(
    t: Tracer, trace: Trace, function: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]
) -> None:
    """Make one attempt: guard the arguments, and interpret the function or its one loop."""
    if not bytecode.SUPPORTED:
        raise LimitReached(Reason.PYTHON_VERSION, sys.version.partition(" ")[0])
    guard, (positional, named) = t.entry, trace.parameters
    if name := replaced_builtin():
        require(guard, Basic.IS_NOT.of(py.CALL), replaced_builtin, None)
        raise LimitReached(Reason.REPLACED_BUILTIN, name)
    unpacking = Node(Op.PYTHON, [positional], py.Unpacked(py.COPY), effect=False)
    require(guard, py.HAS_LENGTH, positional, len(args))
    if kwargs:
        require(guard, outside.HAS_KEYS, named, tuple(kwargs))
    else:
        require(guard, py.NOT, named)
    raws = [adopting.defined(unpacking, guard, Object()) for _ in args]
    guard.body += [unpacking] if args else []
    raws += [adopting.step(guard, py.GET_ITEM, named, name) for name in kwargs]
    code = function.__code__
    names = [
        code.co_varnames[k] if k < code.co_argcount else f"args[{k}]" for k in range(len(args))
    ]
    values = [
        adopting.adopt(t, guard, raw, example, name, ("argument", name))
        for raw, example, name in zip(
            raws, (*args, *kwargs.values()), (*names, *kwargs), strict=True
        )
    ]
    keywords = dict(zip(kwargs, values[len(args) :], strict=True))
    try:
        if (region := vars(function).get(region_entries.ATTRIBUTE)) is not None:
            loop_entry.trace_region(t, region, values[: len(args)], keywords)
        else:
            result = inlining.call(t, function, values[: len(args)], keywords)
            t.emit(Op.RETURN, [reify.real(t, result, copy=True)])
    except Unreachable:
        pass
    except ProgramRaises as error:
        merging.exit_here(t, str(error))
    if t.is_outdated:
        raise Restart
    operations = sum(map(works_on_arrays, walk(trace.body)))
    if t.has_plain_function and operations > MAX_ARRAY_OPERATIONS:
        raise LimitReached(Reason.LIMIT, f"{MAX_ARRAY_OPERATIONS:,} array operations")
    trace.breaks = list(dict.fromkeys(t.breaks))


def _hand_over(t: Tracer, note: Note) -> bool:
    """Have the next attempt exit before the outermost frame's instruction. False if it cannot."""
    if t.outermost is None:
        return False
    frame, index = t.outermost, t.outermost.index
    while index and not frame.flow.instructions[index].resumable:
        index -= 1
    if not frame.flow.instructions[index].resumable or (frame.site, index) in t.profile.handovers:
        return False
    t.profile.handovers[frame.site, index] = note
    return True


def _give_up(t: Tracer, trace: Trace, note: Note) -> None:
    """Cut the trace down to its entry guard and an exit."""
    t.body, t.snapshot = trace.body, t.entry.snapshot
    del trace.body[1:]
    if note.reason is Reason.LIMIT:
        # Drop guards on floats. Most calls would fail them, and be traced to the limit again.
        steps = t.entry.body
        del steps[next((k for k, x in enumerate(steps) if _compares_floats(x)), len(steps)) :]
    t.body.append(ending := Node(Op.EXIT, why=note.cause))  # `emit` may be at its limit.
    ending.where, ending.snapshot = t.where, t.snapshot
    trace.breaks = [replace(note, is_fallback=True)]


def _compares_floats(step: Node) -> bool:
    computed = (x for x in behind(step.reads()) if is_computed(x))
    return any(type_of(x).dtype.kind == "f" for value in computed for x in value.node.inputs)


def _finish(t: Tracer, trace: Trace) -> None:
    """Restate sizes in their final terms, and drop references to the user's objects."""
    polls.attach_watches(trace.body)
    guarding: set[Node] = set()
    for node in walk(trace.body):
        if node.op is Op.GUARD:
            guarding.update(node.body)
            del node.cache
        elif node in guarding:
            node.changed_by = ()
        elif t.equal:
            replace_in(node, t.equal)
        for value in node.results:
            if type(value.type) is Object:
                value.example = None
            elif node in guarding:
                t.canonical(value)
    held = {x for node in walk(trace.body) for x in (node.snapshot, node.redo) if x}
    for snapshot in held:
        snapshot.operands = [replaced(operand, t.equal) for operand in snapshot.operands]
    _splice_jumps(trace.body)


def _splice_jumps(body: list[Node]) -> None:
    """Move the conversions that `merging.pass_arguments` put inside each jump in front of it."""
    for region in [body, *(node.body for node in walk(body))]:
        if region and region[-1].op is Op.JUMP and region[-1].body:
            jump = region[-1]
            region[-1:], jump.body = [*jump.body, jump], []


def empty_trace(name: str, note: Note) -> Trace:
    """A trace that accepts every call and leaves it to Python."""
    t = _Interpreter(Profile())
    trace = Trace(name, (Value(Object(tuple)), Value(Object(dict))), t.body)
    t.entry = snapshots.new_guard(t)
    _give_up(t, trace, note)
    return trace
