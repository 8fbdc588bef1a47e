"""Releasing an object when CPython would, if the program could tell.

The driver frees a value after its last use, and an exit counts as a use of all that its snapshot
holds. So two things give an object CPython's lifetime:

- A variable that holds it is *kept*: it counts as live until it is rebound or its frame ends.
- If it may have a finaliser it is *watched*. When the last variable, container or stack slot lets
  go of it, the trace has a *release*: a last use, after which anything may have changed.

In `out = open(path, "w"); out.write(text); out = None`, the file is watched, `out` is kept, and the
second assignment is a release.
"""

from __future__ import annotations

import contextlib
import random
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from tracejit.frontend.guards import outside, rechecks
from tracejit.frontend.model import finalisers
from tracejit.frontend.model.examples import FLAGS_TYPE, UNKNOWN, Instance
from tracejit.frontend.model.finalisers import has_finaliser
from tracejit.frontend.model.kept_variables import Keeping, flow_of, keep
from tracejit.frontend.model.state import Frame, Restart, Tracer, Unreachable
from tracejit.frontend.model.symbolic import Ref, Sym, class_of, reachable
from tracejit.ir.nodes import root_of
from tracejit.ir.ops import Op
from tracejit.ir.originals import np
from tracejit.ir.python.effects import ANYTHING, Field, Place
from tracejit.ir.python.operations import Basic
from tracejit.ir.values import Object, Value, is_array

#: A program cannot tell when an object of these classes is freed.
_INERT = (
    str, bytes, int, range, np.errstate, FLAGS_TYPE,
    np.random.Generator, np.random.RandomState, random.Random,
)  # fmt: skip


@contextlib.contextmanager
def following(t: Tracer, frame: Frame, kept: Iterable[str] = ()) -> Iterator[None]:
    """Wraps the tracing of the top frame.

    When the outermost one ends, tracing starts again if any frame dropped a variable too soon.
    """
    frame.flow = flow = Keeping(frame.flow, [*kept, *t.profile.kept.get(frame.code, ())])
    for name in frame.locals.keys() - frame.code.co_freevars:
        bind(t, frame, name, frame.locals[name], is_parameter=True)
    try:
        yield
    except Unreachable:
        if not flow.is_outdated:
            raise
    if flow.is_outdated:
        raise Restart


def _is_argument(t: Tracer, value: Value) -> bool:
    """Whether a value is an argument, which the caller keeps alive until the call ends."""
    if value.node is None or value.node.op is not Op.PYTHON or value.since != t.entry.serial:
        return False
    return any(type(x) is Value and x.node is None for x in value.node.inputs)


def _may_have_finaliser(t: Tracer, value: Value) -> bool:
    """Whether a value is an object that has, or might hold, a finaliser."""
    return outside.is_object(value) and class_of(value) not in _INERT and not _is_argument(t, value)


def watch(t: Tracer, values: Iterable[Sym]) -> None:
    """Watch the objects among these values, whatever their examples suggest."""
    for value in reachable(values, t.heap):
        if type(value) is Value and _may_have_finaliser(t, value):
            _watch(t, value)


def _watch(t: Tracer, value: Value) -> None:
    t.watched.add(value)
    value.node.holders = 0


def lend(t: Tracer, *values: Sym) -> None:
    """Watch values to which Python takes a weak reference, or whose address it takes."""
    for base in map(root_of, filter(is_array, values)):
        if not _is_argument(t, base):
            _watch(t, base)
    watch(t, values)
    _keep_holders(t)


def made(t: Tracer, result: Sym, found: Any, operands: Sequence[object]) -> None:
    """Watch the result of an operation, if its example or one of the operands calls for that."""
    if has_finaliser(found) or any(_is_watched(t, x) for x in operands if not is_array(x)):
        watch(t, [result])


def bind(t: Tracer, frame: Frame, name: str, value: Sym, is_parameter: bool = False) -> None:
    """Note that a variable has taken a value, and keep the value alive for as long as needed."""
    for item in () if frame.trusted else reachable([value], {}):
        if type(item) is not Value or item in t.watched:
            continue
        is_from_entry = item.since == t.entry.serial
        if is_array(item) and (is_parameter or not is_from_entry or _is_argument(t, item)):
            continue
        if not is_array(item) and not _may_have_finaliser(t, item):
            continue
        # To pass an object on would keep a loop from being native.
        if not (t.avoids_python and is_from_entry) and has_finaliser(_example(t, item)):
            _watch(t, item)
        elif t.branches == frame.branches and flow_of(frame).is_final(name, frame.index):
            keep(t, frame, name)  # No merge will have to pass it on.
        elif _is_read_from_outside(item) or is_from_entry:
            item.node.holders = 1  # It lasts until the call ends.
        elif class_of(item) not in (None, *finalisers.CONTAINERS):
            keep(t, frame, name)
    if not frame.trusted and _needs_holding(t, value):
        keep(t, frame, name)


def _example(t: Tracer, value: Value) -> Any:
    if is_array(value):
        return None
    if value.example is not None:
        return value.example
    item = t.stored.get(value)
    item = item if type(item) is Instance else None
    fields = {k: x for k, x in t.fields.get(value, {}).items() if type(x) is Instance}
    return Instance(class_of(value), item, fields)


def _is_watched(t: Tracer, value: object) -> bool:
    if type(value) is not Value or not t.watched:
        return False
    if value.node is None or not value.node.op.is_jump_target or not _may_have_finaliser(t, value):
        return value in t.watched
    # What a merge gives may be any watched object of its class.
    return class_of(value) is None or any(class_of(x) is class_of(value) for x in t.watched)


def _watched_in(t: Tracer, values: Iterable[Sym]) -> list[Value]:
    found = [x for x in reachable(values, t.heap) if type(x) is Value][::-1]
    bases = [root_of(x) for x in found if is_array(x)]
    return [x for x in dict.fromkeys([*found, *bases]) if _is_watched(t, x)]


def must_be_passed(t: Tracer, value: Sym) -> bool:
    """Whether a merge has to pass on a value that a variable has on only some paths.

    As a fixed option of a choice, it would stay alive on the other paths too.
    """
    if not _needs_holding(t, value):
        return False
    if type(value) is Ref:
        raise t.realise(value)
    return True


def _needs_holding(t: Tracer, value: Sym) -> bool:
    """Whether a value holds a watched one. In a loop, those still held outside do not count."""
    held = _watched_in(t, [value]) if t.watched else []
    return bool(held) and not (t.avoids_python and all(_is_still_outside(t, x) for x in held))


def _keep_holders(t: Tracer) -> None:
    for frame in t.frames:
        for name in () if frame.trusted else frame.locals.keys() - flow_of(frame).always:
            if _needs_holding(t, frame.locals[name]):
                keep(t, frame, name)


@contextlib.contextmanager
def letting_go(t: Tracer, values: Sequence[Sym]) -> Iterator[None]:
    """Wraps a step that takes these values from the frame, and releases those that it frees.

    If unknown code has run meanwhile, the driver freed them as that ended.
    """
    held, version = _watched_in(t, values) if t.watched else [], t.versions[ANYTHING]
    heap = dict(t.heap) if held else {}
    yield
    if any(t.heap.get(ref) is not contents for ref, contents in heap.items()):
        _keep_holders(t)  # A watched value may now be in a variable's container.
    if not held or t.versions[ANYTHING] is not version or not t.frame.resumable:
        return
    roots = [x for frame in t.frames for x in (*frame.locals.values(), *frame.stack)]
    still_held = set(_watched_in(t, roots))
    for value in [x for x in held if x not in still_held and not _is_still_outside(t, x)]:
        use = t.emit(Op.PYTHON, [value], Basic.RELEASE, effect=True)
        use.snapshot = t.snapshot = None
        use.define(Object())
        t.written.append(None)
        rechecks.after_unknown_code(t)


def _is_still_outside(t: Tracer, value: Value) -> bool:
    """Whether a value is still held where it was read from, as nothing has been written since."""
    guards = [version.guard for version in t.versions.values()]
    return _is_read_from_outside(value) and all(x and x.serial <= value.since for x in guards)


def _is_read_from_outside(value: Value) -> bool:
    return value.guard is not None and not value.guard.data


def leave(t: Tracer, result: Sym) -> None:
    """Release the variables of the top frame as it returns, in CPython's order."""
    frame = t.frame
    if len(t.frames) == 1 and not t.avoids_python and id(result) in t.originals:
        # Two tuples that were returned on different paths would be merged item by item.
        result = t.originals[id(result)][1]
    slots = dict.fromkeys((*frame.code.co_varnames, *frame.locals))
    values = [*map(frame.locals.get, slots), *frame.stack]
    with letting_go(t, values[::-1] if finalisers.clears_frames_backwards() else values):
        frame.locals, frame.stack[:] = {}, [result]


def may_finalise(t: Tracer, operands: Sequence[Sym], changes: Sequence[Place], drops: bool) -> bool:
    """Whether a store outside the trace may free something that has a finaliser.

    What a place holds is not guarded, so the examples can only suggest that it does. A statement
    that `drops` a value and stores no other, such as `log.file = None`, is always suspected, unless
    it is in a loop and would slow each iteration.
    """
    if not t.frame.resumable or t.is_mid_instruction:
        return False
    names = [place.name for place in changes if type(place) is Field]
    if (drops and not t.avoids_python) or any(_is_watched(t, x) for x in operands):
        return True
    if any(_is_watched(t, t.stored.get(name)) for name in names):
        return True
    for operand in operands:
        example = _example(t, operand) if type(operand) is Value else operand
        if example is not UNKNOWN and any(
            map(has_finaliser, finalisers.replaced_by_store(example, names))
        ):
            return True
    return False
