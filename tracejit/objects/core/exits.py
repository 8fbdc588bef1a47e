"""Exits: the machine code that hands a path's state to Python when a check fails.

An exit resumes CPython at the latest *checkpoint*. Nothing that anyone could see has happened since
then, so CPython simply does that stretch again, and raises or carries on as it would have. All the
checks that share a checkpoint, and own the same references, share one stub.
"""

from __future__ import annotations

import enum
from collections.abc import Hashable
from dataclasses import dataclass, field
from types import CodeType

from tracejit.backend.builder import Reg
from tracejit.objects.core.unit import Unit, Writer
from tracejit.objects.model.shapes import Shape
from tracejit.objects.model.values import Mixed, Num, Ref, State, Value
from tracejit.objects.native import access

AN_EXCEPTION = "an exception"
#: An exception goes on from a routine to its caller. It has been counted where it was raised.
UNWINDING = "an exception from a callee"


class Moment(enum.Enum):
    """Where the innermost frame stands, with regard to its instruction."""

    BEFORE = enum.auto()
    #: The operands have been popped. The instruction has given a result, or has raised.
    AFTER = enum.auto()
    RAISED = enum.auto()


@dataclass(eq=False, slots=True)
class Checkpoint:
    state: State
    moment: Moment = Moment.BEFORE
    result: Value | None = None


@dataclass(frozen=True, slots=True)
class Cause:
    """Why a check may fail, and what the next compile is to learn from that."""

    why: str
    code: CodeType
    line: int
    #: The shape that has mispredicted the exit's subject.
    shape: Shape | None = None
    #: What is to be compiled more generally.
    blame: Hashable = None


@dataclass(eq=False, slots=True)
class Exit:
    """Where `py_leave` puts each register of a checkpoint.

    The first object is the subject of the failed check, and the first word numbers its cause.
    """

    point: Checkpoint
    objects: dict[str, int]
    words: dict[str, int]
    #: Whether this leaves the outermost native function, whose caller is Python.
    is_last: bool
    #: Whether any of its frames is under a `try` or a `with`.
    is_protected: bool


@dataclass(eq=False)
class Stub:
    point: Checkpoint
    owned: list[Ref]
    label: str
    #: For each check that leads here: its block, its cause, and its subject.
    sources: list[tuple[str, int, Reg]] = field(default_factory=list)
    #: For a poll, the objects that the path will use if it carries on.
    in_use: list[Ref] = field(default_factory=list)


def _words_of(value: Value) -> tuple[Reg, ...]:
    if type(value) is Num:
        return (value.reg,)
    return (value.tag, value.word) if type(value) is Mixed else ()


def leave(
    unit: Unit, fn: Writer, helper: str, stub: Stub, cause: Reg, subject: Reg, is_last: bool
) -> Reg:
    """Fill the buffer, and call `py_leave` or `py_poll`."""
    point, state = stub.point, stub.point.state
    for frame in state.frames:
        live = frame.flow.live(frame.index)
        for name in [x for x in frame.locals if x not in live]:
            if type(frame.locals[name]) in (Num, Mixed):
                del frame.locals[name]
    values = list(state.reachable([*state.roots(), *filter(None, [point.result])]))
    owned = {ref.name: ref.reg for ref in stub.owned}
    borrowed = {
        x.name: x.reg for x in (*values, *stub.in_use) if type(x) is Ref and x.name not in owned
    }
    objects = {"": subject} | borrowed | owned
    for position, reg in enumerate(objects.values()):
        fn.emit(f"store {reg}, {fn.buffer(position)}")
    numbers = {"": cause} | {x.name: x for value in values for x in _words_of(value)}
    words, used = {}, 0
    for name, reg in numbers.items():
        if reg.constant is None or not name:
            widen = {"i1": ("zext", "i64"), "float": ("fpext", "double")}.get(reg.elem)
            reg = fn.convert(widen[0], reg, widen[1]) if widen else reg
            fn.emit(f"store {reg}, {fn.buffer(len(objects) + used)}, align 8")
            words[name], used = used, used + (1 if reg.is_float else int(reg.elem[1:]) // 64)
    fn.buffer(len(objects) + used)
    is_protected = any(frame.instruction.protected for frame in state.frames)
    unit.exits.append(
        Exit(point, {name: k for k, name in enumerate(objects)}, words, is_last, is_protected)
    )
    counts = len(unit.exits) - 1, 1 + len(borrowed), len(objects), used
    numbered = (fn.const("i64", count) for count in counts)
    return fn.call(helper, "ptr", fn.context, fn.buffer(0), *numbered)


def write_stub(unit: Unit, fn: Writer, stub: Stub, is_last: bool) -> Reg:
    """Begin the stub's block, and give what Python returns there."""
    fn.begin(stub.label)
    cause = fn.phi(*((fn.const("i64", number), block) for block, number, _ in stub.sources))
    subject = access.null(fn)
    if any(reg.name != subject.name for _, _, reg in stub.sources):
        subject = fn.phi(*((reg, block) for block, _, reg in stub.sources))
    return leave(unit, fn, "py_leave", stub, cause, subject, is_last)
