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

import collections
import contextlib
import functools
import gc
import itertools
import random
import types
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from tracejit.frontend import outside, rechecks
from tracejit.frontend.examples import FLAGS_TYPE, UNKNOWN, Instance
from tracejit.frontend.flow import Flow
from tracejit.frontend.instructions import Opcode
from tracejit.frontend.state import Anchor, Frame, Restart, Tracer, Unreachable
from tracejit.frontend.symbolic import Ref, Sym, class_of, reachable
from tracejit.ir import forms
from tracejit.ir.nodes import Op, root_of
from tracejit.ir.values import Object, Value, is_array

#: These hold nothing that the program could miss.
_INERT = (
    str, bytes, int, range, np.errstate, FLAGS_TYPE,
    np.random.Generator, np.random.RandomState, random.Random,
)  # fmt: skip
_CONTAINERS = (list, tuple, dict, set, frozenset, collections.deque, types.CellType)
#: What a finaliser is not looked for in, since a program seldom lets go of them.
_LASTING = (type, types.ModuleType, types.FunctionType, types.BuiltinFunctionType, types.CodeType)
#: An example is searched for finalisers so many references deep, and so many objects wide.
_DEPTH, _WIDTH = 3, 64


class Keeping(Flow):
    """A function's flow for one call, in which the variables in `kept` are always live."""

    def __init__(self, flow: Flow, kept: Iterable[str]) -> None:
        vars(self).update(vars(flow))
        self.plain, self.kept = flow, set(kept)
        #: Whether a variable was kept too late for a loop or a branch that has been traced.
        self.is_outdated = False

    def live(self, index: int) -> frozenset[str]:
        live = self.plain.live(index)
        return live.union(self.kept) if self.kept else live


@contextlib.contextmanager
def following(t: Tracer, frame: Frame, kept: Iterable[str] = ()) -> Iterator[None]:
    """Wraps the tracing of the top frame. Starts again if that dropped a variable too soon."""
    frame.flow = flow = Keeping(frame.flow, [*kept, *t.memory.kept.get(frame.code, ())])
    for name in frame.locals.keys() - frame.code.co_freevars:
        bind(t, frame, name, frame.locals[name], is_parameter=True)
    _keep_holders(t)
    try:
        yield
    except Unreachable:
        if not flow.is_outdated:
            raise
    if flow.is_outdated:
        raise Restart


def flow_of(frame: Frame) -> Keeping:
    assert isinstance(frame.flow, Keeping), "a frame is traced inside `following`"
    return frame.flow


def keep(t: Tracer, frame: Frame, names: Iterable[str], from_the_start: bool = False) -> None:
    """Keep variables from here on. If that is too late, the frame is traced again when it ends."""
    flow = flow_of(frame)
    if names := set(names) - flow.kept:
        flow.kept |= names
        if from_the_start or _is_in_loop(frame):
            t.memory.kept.setdefault(frame.code, set()).update(names)
            flow.is_outdated = True


def _is_in_loop(frame: Frame) -> bool:
    bodies = (block for header in frame.flow.blocks for block in header.loop)
    return any(block.start <= frame.index < block.stop for block in bodies)


def has_finaliser(example: Any) -> bool:
    """Whether freeing an example could be noticed. For an `Instance`, only classes tell."""
    level = [example]
    for _ in range(_DEPTH):
        level = [x for x in level if not issubclass(type(x), _LASTING)][:_WIDTH]
        for each in level:
            cls = each.cls if type(each) is Instance else type(each)
            if _defines_del(cls) or (cls is not None and weakref.getweakrefcount(each)):
                return True
        level = [part for each in level for part in itertools.islice(_parts(each), _WIDTH)]
    return False


def _defines_del(cls: type | None) -> bool:
    return cls is not None and any("__del__" in vars(base) for base in cls.__mro__)


def _parts(example: Any) -> Iterable[Any]:
    if type(example) is Instance:
        return example.item, *example.fields.values()
    if type(example) in (list, tuple, dict):  # These may be long, and are not copied.
        return example.values() if type(example) is dict else example
    return gc.get_referents(example)


def _is_argument(t: Tracer, value: Value) -> bool:
    """The caller holds these until the call ends."""
    if value.node is None or value.node.op is not Op.PYTHON or value.since != t.entry.serial:
        return False
    return any(type(x) is Value and x.node is None for x in value.node.inputs)


def _matters(t: Tracer, value: Sym) -> bool:
    """Whether it is an object that has, or might hold, a finaliser."""
    return outside.is_object(value) and class_of(value) not in _INERT and not _is_argument(t, value)


def watch(t: Tracer, values: Iterable[Sym]) -> None:
    """Watch the objects among these values, whatever their examples suggest."""
    t.watched.update(x for x in reachable(values, t.heap) if _matters(t, x))


def lend(t: Tracer, *values: Sym) -> None:
    """Python is taking weak references to objects, or the address of an array."""
    bases = map(root_of, filter(is_array, values))
    t.watched.update(base for base in bases if not _is_argument(t, base))
    watch(t, values)
    _keep_holders(t)


def made(t: Tracer, result: Sym, found: Any, operands: Sequence[Sym]) -> None:
    """Watch the result of an operation, if its example or one of the operands calls for that."""
    if has_finaliser(found) or any(_is_watched(t, x) for x in operands if not is_array(x)):
        watch(t, [result])


def bind(t: Tracer, frame: Frame, name: str, value: Sym, is_parameter: bool = False) -> None:
    """A variable has taken a value, which must last until the variable lets go of it."""
    for item in () if frame.trusted else reachable([value], {}):
        if type(item) is not Value or item in t.watched:
            continue
        is_from_entry = item.since == t.entry.serial
        if is_array(item) and (is_parameter or not is_from_entry or _is_argument(t, item)):
            continue
        if not is_array(item) and not _matters(t, item):
            continue
        # To pass an object on would keep a loop from being native.
        if not (t.loop_depth and is_from_entry) and has_finaliser(_example(t, item)):
            t.watched.add(item)
        elif t.branches == frame.branches and not _is_in_loop(frame) and _is_final(frame, name):
            keep(t, frame, [name])  # No merge will have to pass it on.
        elif item.node.op is Op.PYTHON and (item.guard or class_of(item) not in _CONTAINERS):
            item.node.attrs["holders"] = 1


def _is_final(frame: Frame, name: str) -> bool:
    """Whether the current instruction, or else the call, is all that binds a variable."""
    stores = (
        k for k, x in enumerate(frame.flow.instructions) if x.opcode is Opcode.STORE_LOCAL
    )  # fmt: skip
    return all(k == frame.index or frame.flow.instructions[k].arg != name for k in stores)


def _example(t: Tracer, value: Value) -> Any:
    if is_array(value):
        return None
    if value.example is not None:
        return value.example
    item = t.stored.get(value)
    item = item if type(item) is Instance else None
    fields = {k: x for k, x in t.fields.get(value, {}).items() if type(x) is Instance}
    return Instance(class_of(value), item, fields)


def _is_watched(t: Tracer, value: Sym) -> bool:
    if type(value) is not Value or not t.watched:
        return False
    is_merged = value.node is not None and value.node.op in (Op.BLOCK, Op.LOOP)
    return value in t.watched or (is_merged and _matters(t, value))


def _watched_in(t: Tracer, values: Iterable[Sym]) -> list[Value]:
    found = [x for x in reachable(values, t.heap) if type(x) is Value][::-1]
    bases = [root_of(x) for x in found if is_array(x)]
    return [x for x in dict.fromkeys([*found, *bases]) if _is_watched(t, x)]


def must_be_passed(t: Tracer, value: Sym) -> bool:
    """Whether a merge has to pass on a value that a variable has on only some paths.

    As a fixed option of a choice, it would stay alive on the other paths too.
    """
    held = _watched_in(t, [value]) if t.watched else []
    if not held or (t.loop_depth and all(_is_still_outside(t, x) for x in held)):
        return False
    if type(value) is Ref:
        raise t.realise(value)
    return True


def _keep_holders(t: Tracer) -> None:
    for frame in t.frames if t.watched else ():
        others = frame.locals.keys() - flow_of(frame).kept if not frame.trusted else ()
        for name in others:
            held = _watched_in(t, [frame.locals[name]])
            if held and not (t.loop_depth and all(_is_still_outside(t, x) for x in held)):
                keep(t, frame, [name])


def _held(t: Tracer) -> list[Value]:
    """The watched values that the frames hold, in the order in which CPython clears a frame."""
    values: list[Sym] = []
    for frame in t.frames:
        slots = dict.fromkeys((*frame.code.co_varnames, *frame.locals))
        values += [*(frame.locals.get(name) for name in slots), *frame.stack]
    return _watched_in(t, values[::-1] if _clears_frames_backwards() else values)


@functools.cache
def _clears_frames_backwards() -> bool:
    freed: list[int] = []

    def frame() -> None:
        first, second = set[int](), set[int]()
        weakref.finalize(first, freed.append, 1)
        weakref.finalize(second, freed.append, 2)

    frame()
    return freed == [2, 1]


def holdings(t: Tracer) -> tuple[list[Value], Anchor]:
    """The state before an instruction, for `release` to compare with."""
    return _held(t) if t.watched else [], t.anchors[None]


def release(t: Tracer, before: tuple[list[Value], Anchor]) -> None:
    """Release what the frames have let go of.

    If unknown code has run meanwhile, the driver freed them as that ended.
    """
    _keep_holders(t)
    held, anchor = before
    if not held or t.anchors[None] is not anchor or not t.frame.resumable:
        return
    still_held = set(_held(t))
    for value in [x for x in held if x not in still_held and not _is_still_outside(t, x)]:
        use = t.emit(Op.PYTHON, [value], forms.COPY, effect=True)
        use.snapshot = t.snapshot = None
        use.define(Object())
        t.written.append(None)
        rechecks.after_unknown_code(t)


def _is_still_outside(t: Tracer, value: Value) -> bool:
    """Whether the place that it was read from still holds it, as nothing at all has changed."""
    if value.guard is None or value.guard.attrs.get("data"):
        return False
    return all(x.guard is not None and x.guard.serial <= value.since for x in t.anchors.values())


def leave(t: Tracer, result: Sym) -> None:
    """The top frame returns, and holds nothing but its result from now on."""
    before = holdings(t)
    if len(t.frames) == 1 and not t.loop_depth and id(result) in t.originals:
        # Two tuples that were returned on different paths would be merged item by item.
        result = t.originals[id(result)][1]
    t.frame.locals, t.frame.stack[:] = {}, [result]
    release(t, before)


def may_finalise(t: Tracer, operands: Sequence[Sym], changes: Sequence[Any], drops: bool) -> bool:
    """Whether a store outside the trace may free something that has a finaliser.

    What a place holds is not guarded, so the examples can only suggest that it does. A statement
    that `drops` a value and stores no other, such as `log.file = None`, is always suspected, unless
    it is in a loop and would slow each iteration.
    """
    if not t.frame.resumable or t.sealed:
        return False
    names = [key for key in changes if type(key) is str]
    if (drops and not t.loop_depth) or any(_is_watched(t, x) for x in operands):
        return True
    if any(_is_watched(t, t.stored.get(name)) for name in names):
        return True
    for operand in operands:
        example = _example(t, operand) if type(operand) is Value else operand
        if example is not UNKNOWN and any(map(has_finaliser, _replaced(example, names))):
            return True
    return False


def _replaced(example: Any, names: Sequence[str]) -> list[Any]:
    """What a store under these names, or else of any item, may take out of an example."""
    if type(example) is Instance:
        return [example.fields.get(name) for name in names] or [example]
    if type(example) in _CONTAINERS and not (names and type(example) is dict):
        return [example]
    try:
        scope = example if type(example) is dict else object.__getattribute__(example, "__dict__")
    except AttributeError:
        return gc.get_referents(example) if names else []  # It may have slots.
    return [scope.get(name) for name in names]


@contextlib.contextmanager
def freeing_examples() -> Iterator[None]:
    """Free the tracer's garbage as soon as the block ends, and with it the user's objects.

    Nodes and values form cycles. With the collector paused, they all stay in its youngest
    generation, which is quick to collect.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
        gc.collect(0)
