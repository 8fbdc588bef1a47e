"""The values of the abstract interpreter, and its state: frames, virtual objects and ownership."""

from __future__ import annotations

import enum
import inspect
import os
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from types import CodeType
from typing import Any

from tracejit.backend.builder import Reg
from tracejit.frontend.bytecode import cfg, instructions
from tracejit.objects.model import kinds
from tracejit.objects.model.kinds import Kind
from tracejit.objects.model.shapes import Shape, Site

_PACKAGE = os.path.join(os.path.dirname(os.path.dirname(__file__)), "")


def is_composite(code: CodeType) -> bool:
    """Whether it is this package's own Python, which is inlined in place of a builtin."""
    return code.co_filename.startswith(_PACKAGE)


@dataclass(slots=True, eq=False)
class Const:
    """An object that is known while compiling."""

    value: Any


@dataclass(slots=True, eq=False)
class Ref:
    """A real object. The state says whether it is *owned*; if not, it is *borrowed* or *pinned*.

    A borrowed object is alive only because some container holds it. So it has to be owned before
    anything could take it out of there. A pinned one outlives the running function.
    """

    reg: Reg
    shape: Shape
    #: None until it has been checked.
    kind: Kind | None = None
    is_pinned: bool = False

    @property
    def name(self) -> str:
        return self.reg.name


@dataclass(slots=True, eq=False)
class Num:
    """An unboxed number or character."""

    kind: Kind
    reg: Reg
    #: For an int, -2**bits <= it < 2**bits. Past 63 bits, the register is a wider one.
    bits: int = kinds.NARROW
    #: The object that it was read from, if that is kept. One of kind NONE may be None at run time.
    box: Ref | None = None
    #: The sites that may have read it, and have not kept its box.
    origins: frozenset[Hashable] = frozenset()


@dataclass(slots=True, eq=False)
class Mixed:
    """An unboxed value of one of several kinds, as after `total = 0` and `total += 0.5`."""

    kinds: tuple[Kind, ...]
    #: The position of its kind in `kinds.TAGS`, and its value as a word.
    tag: Reg
    word: Reg
    box: Ref | None = None
    origins: frozenset[Hashable] = frozenset()

    @property
    def name(self) -> str:
        return self.tag.name + self.word.name  # Variables that change kind together share a tag.


@dataclass(slots=True, eq=False)
class Virtual:
    """An object that has not been allocated. The state's `heap` says what it is."""


@dataclass(slots=True, eq=False)
class Remains:
    """What a dead variable keeps alive, so that nothing is finalised sooner than in CPython."""

    refs: tuple[Ref, ...]


Value = Const | Ref | Num | Mixed | Virtual | Remains


@dataclass(slots=True, eq=False)
class Call:
    """What an operation may give in place of its result: a call that will give that."""

    function: Value
    args: list[Value]
    #: The names of the last arguments.
    keywords: tuple[str, ...] = ()


#: What an operation gives. None means that it has no native form for such operands.
Outcome = Value | Call | None

NULL, NONE = Const(instructions.NULL), Const(None)


def is_none(value: Value) -> bool:
    return type(value) is Const and value.value is None


class Form(enum.Enum):
    """What a virtual object is, with its `static` parts and its `fields`."""

    __hash__ = object.__hash__

    #: (class,); items by position.
    TUPLE = enum.auto()
    #: (list,); items by position. Nearly any use of one allocates it.
    LIST = enum.auto()
    #: (dict,); values by their keys, which are strings. The same goes for this.
    DICT = enum.auto()
    #: (class,); attributes in the order of their first store.
    INSTANCE = enum.auto()
    #: (); 0 unless it is empty.
    CELL = enum.auto()
    #: (code, globals); `__closure__`, `__defaults__` and the like.
    FUNCTION = enum.auto()
    #: (function or method descriptor, whether other paths found another); "self".
    METHOD = enum.auto()
    #: (builtin,); its arguments. This is a `range`, a `slice` or a `super`.
    CALL = enum.auto()
    #: (); "next", "stop", "step".
    RANGE_ITERATOR = enum.auto()
    #: (); "items", "next".
    SEQUENCE_ITERATOR = enum.auto()
    #: (dtype, its own number of axes); "array", "index": a view along the first axis.
    ROW = enum.auto()
    #: (dtype, its own number of axes); "array", and for each axis of that an index or a slice.
    SLICE = enum.auto()
    #: (dtype, 1); elements by position. It is a short array with memory of its own.
    VECTOR = enum.auto()
    #: (code, globals, index or a `Phase`); locals by name, and the stack by position.
    GENERATOR = enum.auto()
    #: (the places for its traceback,); "error", or its class.
    CAUGHT = enum.auto()
    #: (); "caught". It is in the slot where a handler keeps the exception that was handled before.
    HANDLING = enum.auto()


#: The static parts of these are the details of their kinds.
ARRAYS = (Form.ROW, Form.SLICE, Form.VECTOR)


class Phase(enum.Enum):
    RUNNING = enum.auto()
    FINISHED = enum.auto()


@dataclass(slots=True, eq=False)
class Thing:
    """The contents of a virtual object. A store replaces the whole, so states can share these."""

    form: Form
    static: tuple[Any, ...]
    fields: dict[Hashable, Value]
    site: Site

    def with_field(self, key: Hashable, value: Value) -> Thing:
        return Thing(self.form, self.static, self.fields | {key: value}, self.site)

    @property
    def items(self) -> list[Value]:
        return list(self.fields.values())


@dataclass(slots=True, eq=False)
class Frame:
    """A call in progress. A caller's `index` is at the call, whose operands have been popped."""

    code: CodeType
    globals: dict[str, Any]
    flow: cfg.Flow
    #: The site of the call that it was inlined at.
    site: Site
    index: int = 0
    locals: dict[str, Value] = field(default_factory=dict)
    stack: list[Value] = field(default_factory=list)
    #: The generator that it is the frame of, or the instance that it is initialising.
    owner: Value | None = None
    #: Whether other paths may come to the place that it returns to.
    rejoins: bool = False

    def copy(self) -> Frame:
        variables, stack = dict(self.locals), list(self.stack)
        head = self.code, self.globals, self.flow, self.site, self.index
        return Frame(*head, variables, stack, self.owner, self.rejoins)

    @property
    def is_ours(self) -> bool:
        return is_composite(self.code)

    @property
    def is_generator(self) -> bool:
        return bool(self.code.co_flags & inspect.CO_GENERATOR)

    @property
    def live_locals(self) -> dict[str, Value]:
        live = self.flow.live(self.index)
        return {name: value for name, value in self.locals.items() if name in live}

    @property
    def instruction(self) -> instructions.Instruction:
        return self.flow.instructions[self.index]


@dataclass(slots=True, eq=False)
class State:
    #: The outermost first.
    frames: list[Frame]
    #: A virtual object that has had to be allocated maps to the real one.
    heap: dict[Virtual, Thing | Ref] = field(default_factory=dict)
    #: The references that this path has to release, by name.
    owned: dict[str, Ref] = field(default_factory=dict)
    #: What checks have shown of a `Ref` or a `Mixed`, by name.
    known: dict[str, Value] = field(default_factory=dict)
    #: Where instances keep their values, by name. Other code may move those.
    values_of: dict[str, Reg] = field(default_factory=dict)
    #: Whether the program's assumptions have been tested since other code last ran.
    is_fresh: bool = False
    #: The numbers that the current instruction has boxed, each with what has taken its place.
    boxed: dict[Value, Value] = field(default_factory=dict)

    def copy(self) -> State:
        tables = dict(self.heap), dict(self.owned), dict(self.known), dict(self.values_of)
        return State([frame.copy() for frame in self.frames], *tables, self.is_fresh)

    def latest(self, value: Value) -> Value:
        """The value, with all that this path knows of it."""
        if type(value) is Virtual and type(real := self.heap[value]) is Ref:
            value = real
        if type(value) is Ref or type(value) is Mixed:
            value = self.known.get(value.name, value)
        return self.boxed.get(value, value)

    def thing(self, value: Value, form: Form | None = None) -> Thing | None:
        found = self.heap[value] if type(value) is Virtual else None
        return found if type(found) is Thing and form in (None, found.form) else None

    def roots(self) -> Iterator[Value]:
        for frame in self.frames:
            yield from frame.locals.values()
            yield from frame.stack
            if frame.owner is not None:
                yield frame.owner

    def reachable(self, roots: Iterable[Value]) -> Iterator[Value]:
        """These values and all inside them, each virtual object once, in a fixed order."""
        seen, work = set(), list(roots)
        for value in work:
            if type(value) is Virtual:
                if value in seen:
                    continue
                seen.add(value)
                found = self.heap[value]
                work += found.fields.values() if isinstance(found, Thing) else (found,)
            elif type(value) is Remains:
                work += value.refs
            elif (type(value) is Num or type(value) is Mixed) and value.box is not None:
                work.append(value.box)
            yield value

    def refs(self, *more: Value) -> dict[str, Ref]:
        """All the real objects in use."""
        return {x.name: x for x in self.reachable([*self.roots(), *more]) if type(x) is Ref}

    def forget_kinds(self, refs: Iterable[Ref]) -> None:
        """Other code has run, and may have changed the class of an instance, or an array's axes."""
        for ref in refs:
            found = self.known.get(ref.name, ref)
            if type(found) is Ref and found.kind is not None and found.kind.may_change:
                self.known[ref.name] = replace(found, kind=None)
