"""At an exit: the frames of a checkpoint with real objects, from what machine code has saved."""

from __future__ import annotations

import struct
import sys
import types
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tracejit import hidden_frames
from tracejit.backend.builder import Reg
from tracejit.frontend import bytecode
from tracejit.frontend.bytecode import resume
from tracejit.frontend.bytecode.instructions import Opcode
from tracejit.frontend.bytecode.stack import ITERATOR_PARAMETER
from tracejit.frontend.classes import set_own_attribute
from tracejit.ir.originals import np
from tracejit.objects.core.boxing import EXHAUSTED
from tracejit.objects.core.exits import Exit, Moment
from tracejit.objects.model import kinds
from tracejit.objects.model.kinds import Kind
from tracejit.objects.model.values import (
    NULL,
    Const,
    Form,
    Frame,
    Mixed,
    Num,
    Phase,
    Ref,
    Remains,
    Thing,
    Value,
    Virtual,
)


@dataclass(eq=False)
class Resumption:
    """One frame, for CPython to go on with."""

    code: types.CodeType
    globals: dict[str, Any]
    index: int
    locals: dict[str, object]
    stack: list[object]
    #: For `__init__`, its instance in a list. For a generator, that and the state that it awaits.
    owner: list[Any]

    @property
    def is_at_loop(self) -> bool:
        return bytecode.decode(self.code)[self.index].opcode is Opcode.FOR_ITER


@dataclass(eq=False)
class Handling:
    """On a frame's stack, in place of the exception that was being handled before this one."""

    error: BaseException


class Rebuilder:
    def __init__(self, exit: Exit, objects: list[Any], words: bytes) -> None:
        self._exit, self._objects, self._words = exit, objects, words
        self._state = exit.point.state
        self._made: dict[Value, Any] = {}

    @property
    def cause(self) -> int:
        return int.from_bytes(self._words[:8], sys.byteorder)

    def frames(self) -> list[Resumption]:
        """The outermost first."""
        frames, owners = self._state.frames, []
        for frame in frames:  # The variables of any frame may refer to a running generator.
            is_pending = frame is not frames[-1] or self._exit.point.moment is not Moment.BEFORE
            owners.append(self._running(frame, is_pending) if frame.is_generator else [])
        for frame, owner in zip(frames, owners, strict=True):
            owner += [self.value(frame.owner)] if frame.owner and not owner else []
        return [
            Resumption(
                x.code,
                x.globals,
                x.index,
                self._table(x.locals),
                [*map(self.value, x.stack)],
                owner,
            )
            for x, owner in zip(frames, owners, strict=True)
        ]

    def _running(self, frame: Frame, is_pending: bool) -> list[Any]:
        nulls = [x is NULL for x in frame.stack]
        generator, state = resume.generator(
            frame.code, frame.globals, frame.index, list(frame.locals), nulls, is_pending
        )
        assert type(frame.owner) is Virtual
        self._made[frame.owner] = generator
        return [generator, state]

    def _table(self, values: dict[Any, Value]) -> dict[Any, Any]:
        table = {name: self.value(x) for name, x in values.items()}
        if type(values.get(ITERATOR_PARAMETER)) is Remains:  # A frame insists on an iterator here.
            table[ITERATOR_PARAMETER] = iter([table[ITERATOR_PARAMETER]])
        return table

    def value(self, value: Value) -> Any:
        if type(value) is Const:
            return value.value
        if type(value) is Ref:
            return self._objects[self._exit.objects[value.name]]
        if type(value) is Remains:
            return (
                tuple(map(self.value, value.refs)) if value.refs[1:] else self.value(value.refs[0])
            )
        if type(value) is Num or type(value) is Mixed:
            if (box := value.box and self.value(value.box)) is not None:
                return box
            return self._made.setdefault(value, self._number(value))  # A NaN equals only itself.
        assert type(value) is Virtual
        if value not in self._made:
            thing = self._state.heap[value]
            made = (
                self.value(thing)
                if isinstance(thing, Ref)
                else _MAKERS[thing.form](self, value, thing)
            )
            self._made.setdefault(value, made)
        return self._made[value]

    def _register(self, reg: Reg) -> Any:
        if reg.constant is not None:
            return reg.constant
        start = 8 * self._exit.words[reg.name]
        if reg.is_float:
            return struct.unpack_from("d", self._words, start)[0]
        size = max(int(reg.elem[1:]), 64) // 8
        return int.from_bytes(self._words[start : start + size], sys.byteorder, signed=True)

    def _number(self, value: Num | Mixed) -> Any:
        if isinstance(value, Num):
            return _scalar(value.kind, self._register(value.reg))
        kind, word = kinds.TAGS[self._register(value.tag)], self._register(value.word)
        if kind is kinds.NONE:
            return None
        is_float = kinds.REGISTERS[kind] in ("double", "float")
        return _scalar(kind, struct.unpack("d", struct.pack("q", word))[0] if is_float else word)

    # Virtual objects. One that can be in a cycle is registered before it is filled.

    def _tuple(self, virtual: Virtual, thing: Thing) -> Any:
        return tuple.__new__(thing.static[0], map(self.value, thing.items))

    def _list(self, virtual: Virtual, thing: Thing) -> Any:
        (made := self._made.setdefault(virtual, [])).extend([*map(self.value, thing.items)])
        return made

    def _dict(self, virtual: Virtual, thing: Thing) -> Any:
        (made := self._made.setdefault(virtual, {})).update(self._table(thing.fields))
        return made

    def _instance(self, virtual: Virtual, thing: Thing) -> Any:
        made = self._made[virtual] = object.__new__(thing.static[0])
        for name, item in self._table(thing.fields).items():
            set_own_attribute(made, name, item)
        return made

    def _cell(self, virtual: Virtual, thing: Thing) -> Any:
        made = self._made[virtual] = types.CellType()
        for item in thing.items:
            made.cell_contents = self.value(item)
        return made

    def _function(self, virtual: Virtual, thing: Thing) -> Any:
        parts = self._table(thing.fields)
        made = types.FunctionType(*thing.static, None, None, parts.pop("__closure__", None))  # type: ignore[call-arg]
        for name, part in parts.items():
            is_flat = name == "__annotations__" and type(part) is tuple
            setattr(made, name, dict(zip(part[::2], part[1::2], strict=True)) if is_flat else part)
        return made

    def _method(self, virtual: Virtual, thing: Thing) -> Any:
        function, receiver = thing.static[0], self.value(thing.fields["self"])
        return (
            types.MethodType(function, receiver)
            if type(function) is types.FunctionType
            else function.__get__(receiver)
        )

    def _call(self, virtual: Virtual, thing: Thing) -> Any:
        return thing.static[0](*map(self.value, thing.items))

    def _range_iterator(self, virtual: Virtual, thing: Thing) -> Any:
        return iter(range(*map(self.value, thing.items)))

    def _sequence_iterator(self, virtual: Virtual, thing: Thing) -> Any:
        items, position = map(self.value, thing.items)
        if position >= EXHAUSTED:
            return iter(())
        (made := iter(items)).__setstate__(position)
        return made

    def _row(self, virtual: Virtual, thing: Thing) -> Any:
        array, index = map(self.value, thing.items)
        return array[index]

    def _slice(self, virtual: Virtual, thing: Thing) -> Any:
        array, *parts = map(self.value, thing.items)
        return array[tuple(parts)]

    def _vector(self, virtual: Virtual, thing: Thing) -> Any:
        return np.array([*map(self.value, thing.items)], thing.static[0])

    def _caught(self, virtual: Virtual, thing: Thing) -> Any:
        error = self.value(thing.fields["error"])
        error = error() if isinstance(error, type) else error
        entry = error.__traceback__
        while entry is not None and hidden_frames.is_stand_in(entry.tb_frame.f_code):
            entry = entry.tb_next
        for code, namespace, at in reversed(thing.static[0]):
            # Unlike any other frame, a generator's does not keep its callers alive.
            blank = bytecode.relocate(_blank.__code__, code, at.line, at.columns)
            frame = types.FunctionType(blank, namespace)().gi_frame
            entry = types.TracebackType(entry, frame, 0, at.line)
        if (handled := sys.exception()) is not None and handled is not error:
            BaseException.__setattr__(error, "__context__", handled)
        return BaseException.with_traceback(error, entry)

    def _handling(self, virtual: Virtual, thing: Thing) -> Any:
        return Handling(self.value(thing.fields["caught"]))

    def _generator(self, virtual: Virtual, thing: Thing) -> Any:
        code, namespace, index = thing.static
        if index is Phase.FINISHED:
            list(made := (x for x in range(0)))
            return made
        names = [x for x in thing.fields if isinstance(x, str)]
        stack = [thing.fields[k] for k in range(len(thing.fields) - len(names))]
        # One that has started is run up to the `yield` that it stands at, with a stand-in item.
        has_started = bytecode.decode(code)[index].opcode is Opcode.YIELD
        stack += [Const(None)] * has_started
        made, state = resume.generator(
            code, namespace, index, names, [x is NULL for x in stack], False
        )
        self._made[virtual] = made
        state += [
            *(self.value(thing.fields[x]) for x in names),
            (None,),
            *map(self.value, reversed(stack)),
        ]
        if has_started:
            next(made)
        return made


def _blank() -> Any:
    yield


def _scalar(kind: Kind, raw: Any) -> Any:
    return chr(raw) if kind is kinds.CHAR else kind.cls(raw)


_MAKERS: dict[Form, Callable[[Rebuilder, Virtual, Thing], Any]] = {
    form: getattr(Rebuilder, f"_{form.name.lower()}") for form in Form
}
