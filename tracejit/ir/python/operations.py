"""What a `PYTHON`, `REQUIRE` or `APPEND` node does: the operations that its `fn` may be.

An operation is a hashable value, which is applied to the node's inputs:

    o.t = x              SetAttr("t")                   o, x
    f(x, axis=0)         Call(("axis",))                f, x, 0
    len(items) == 3      EQUAL.of(LEN)                  items, 3

Compare operations with `==`, since a stored trace has copies. `spelling.py` makes their source.
"""

# `Basic.__new__` gives each member a value of its own.
# ruff: noqa: PIE796
from __future__ import annotations

import enum
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from tracejit.ir.nodes import Node
from tracejit.ir.ops import Op
from tracejit.ir.python.effects import (
    ANY_EFFECTS,
    ANYTHING,
    CELLS,
    DRAWING,
    ITEMS,
    NAMES,
    NO_EFFECTS,
    Effects,
    Field,
    Item,
    Places,
    reading,
)
from tracejit.ir.values import Object, Operand, is_scalar, type_of

T = TypeVar("T")


class Operation:
    #: How many operands it takes as a part of a `Nested`.
    arity = 1

    def effects(self, operands: Sequence[Any]) -> Effects:
        """What it reads and writes, provided that the operands run none of the user's code."""
        return NO_EFFECTS

    def of(self, *parts: Operation) -> Nested:
        """Apply it to the results of `parts`, and then to any further operands that it takes."""
        return Nested(self, (*parts, *[COPY] * (self.arity - len(parts))))


class Basic(Operation, enum.Enum):
    """The operations that have no parameters. Each value lists the operands."""

    COPY = "value"  # Any further operands are values that the first holds.
    RELEASE = "object"  # The last use of an object that may have a finaliser.
    GET_ITEM = "container key"
    SET_ITEM = "container key value"
    DEL_ITEM = "container key"
    GET_CELL = "cell"
    SET_CELL = "cell value"
    DEL_CELL = "cell"
    APPEND = "container item"
    CONTAINS = "container item"
    LACKS = "container item"
    NOT = "condition"
    OR = "left right"
    IS = "left right"
    IS_NOT = "left right"
    EQUAL = "left right"
    LESS = "left right"
    AT_LEAST = "left right"
    BETWEEN = "number low high"
    MULTIPLY = "left right"
    FLOOR_DIVIDE = "left right"
    SELECT = "condition if_true if_false"
    #: The array is exactly an ndarray, and its flags under the mask are as given.
    HAS_LAYOUT = "array dtype ndim mask flags"
    #: Completes a kernel's result. If the kernel gave a position, that view becomes the result.
    RESOLVE_VIEW = "result views"

    def __new__(cls, operands: str) -> Basic:
        member = object.__new__(cls)
        member._value_, member.arity = len(cls.__members__), len(operands.split())
        return member

    __hash__ = object.__hash__

    def effects(self, operands: Sequence[Any]) -> Effects:
        if self in (Basic.GET_ITEM, Basic.CONTAINS, Basic.LACKS):
            return Effects(_items_at(*operands))
        if self is Basic.SET_ITEM:
            return Effects(writes=_items_at(*operands[:2]))
        return _FIXED_EFFECTS.get(self, NO_EFFECTS)


_FIXED_EFFECTS = {
    Basic.RELEASE: ANY_EFFECTS,
    Basic.DEL_ITEM: Effects(writes=(ANYTHING,)),  # The container may be a module's globals.
    Basic.GET_CELL: reading(CELLS),
    Basic.SET_CELL: Effects(writes=(CELLS,)),
    Basic.DEL_CELL: Effects(writes=(CELLS,)),
    Basic.APPEND: Effects(writes=(Item(None),)),
}


def _items_at(container: Any, key: Any) -> Places:
    """A dict may hold an object's attributes. One that is a constant holds a module's globals."""
    if type(key) is str:
        return (Field(key),) if isinstance(container, dict) else (Field(key), Item(key))
    if type_of(container) == Object(tuple):
        return ()
    return (Item(None),) if is_scalar(key) else (ITEMS,)


@dataclass(frozen=True)
class GetAttr(Operation):
    name: str

    def effects(self, operands: Sequence[Any]) -> Effects:
        return reading(Field(self.name))


@dataclass(frozen=True)
class SetAttr(Operation):
    name: str
    #: True for `object.__setattr__`, which passes by the class's own `__setattr__`.
    is_raw: bool = False
    arity = 2

    def effects(self, operands: Sequence[Any]) -> Effects:
        return Effects(writes=(Field(self.name),))


@dataclass(frozen=True)
class DelAttr(Operation):
    name: str

    def effects(self, operands: Sequence[Any]) -> Effects:
        return Effects(writes=(Field(self.name), NAMES))


@dataclass(frozen=True)
class GetClosureCell(Operation):
    """One of the cells of a function, which it has for life."""

    position: int


@dataclass(frozen=True)
class AsDate(Operation):
    """The date or duration with these ticks. `code` is its dtype, such as "<M8[s]"."""

    code: str


@dataclass(frozen=True)
class Invocation(Operation):
    """A call. Whoever records it declares its effects, which are no part of its identity."""

    #: The names of the last arguments.
    keywords: tuple[str, ...] = field(default=(), kw_only=True)
    declared: Effects = field(default=ANY_EFFECTS, kw_only=True, compare=False)

    def effects(self, operands: Sequence[Any]) -> Effects:
        return self.declared


@dataclass(frozen=True)
class Call(Invocation):
    """Calls an operand. See `CallParts` for the order of the operands."""

    #: The call goes through a stub that poses as the user's frame (`frontend/effects/stubs.py`).
    has_stub: bool = False
    #: The function is an `__enter__` in C. No signal may come between it and the `with` block.
    enters: bool = False
    #: The function may be the user's, whose loops are then compiled when they get hot.
    watches: bool = False


@dataclass(frozen=True)
class Apply(Invocation):
    """Calls a builtin, or a helper of ours, with all the operands."""

    function: Callable[..., Any]


@dataclass(frozen=True)
class CallMethod(Invocation):
    """Calls a method of the first operand with the others."""

    name: str


@dataclass(frozen=True)
class Build(Operation):
    """Makes a tuple or a list of the operands, or a dict of alternating keys and values."""

    cls: type
    arity = 0

    def of_next(self, count: int) -> Nested:
        return self.of(*[COPY] * count)


@dataclass(frozen=True)
class TypeIs(Operation):
    """Tests an object and its exact class. `then` tests the object with the further operands."""

    then: Operation | None = None
    arity = 2


@dataclass(frozen=True)
class Unpacked(Operation):
    """Gives each of the node's results one item of the result of `sequence`."""

    sequence: Operation

    def effects(self, operands: Sequence[Any]) -> Effects:
        return self.sequence.effects(operands)


@dataclass(frozen=True)
class Nested(Operation):
    """`outer` applied to the results of `parts`, which take the operands in order."""

    outer: Operation
    parts: tuple[Operation, ...]

    @property
    def arity(self) -> int:  # type: ignore[override]
        return sum(part.arity for part in self.parts)

    def split(self, operands: Sequence[T]) -> Iterator[tuple[Operation, list[T]]]:
        """Each part, with its operands."""
        rest = iter(operands)
        return ((part, list(itertools.islice(rest, part.arity))) for part in self.parts)

    def effects(self, operands: Sequence[Any]) -> Effects:
        parts = list(self.split(operands))
        results = [own[0] if part is COPY else object() for part, own in parts]
        found = [self.outer.effects(results), *(part.effects(own) for part, own in parts)]
        return Effects(*(sum(places, ()) for places in zip(*found, strict=True)))


COPY, NOT, IS, EQUAL = Basic.COPY, Basic.NOT, Basic.IS, Basic.EQUAL
GET_ITEM, SET_ITEM = Basic.GET_ITEM, Basic.SET_ITEM
CALL, TUPLE, TYPE_IS, SHAPE = Call(), Build(tuple), TypeIs(), GetAttr("shape")
LEN = Apply(len, declared=reading(ITEMS))
HAS_LENGTH = EQUAL.of(LEN)


def outermost(operation: Operation) -> Operation:
    return operation.outer if type(operation) is Nested else operation


def load_for(store: Operation) -> Operation | None:
    """The operation that reads back what an assignment stores, from its other operands."""
    if type(store) is SetAttr:
        return GetAttr(store.name)
    return GET_ITEM if store is SET_ITEM else Basic.GET_CELL if store is Basic.SET_CELL else None


def is_deletion(operation: Operation) -> bool:
    return type(operation) is DelAttr or operation in (Basic.DEL_ITEM, Basic.DEL_CELL)


def effects_of(node: Node) -> Effects:
    """The effects of a node's operation, corrected by what the tracer found of its operands.

    A call that is not marked as an `effect` writes nothing. A read that is so marked runs the
    user's code, as `table[key]` does if the key has its own `__eq__`.
    """
    effects: Effects = DRAWING if node.op is Op.DRAW else node.fn.effects(node.inputs)
    if not node.effect:
        return Effects(effects.reads)
    return effects if effects.writes else ANY_EFFECTS


class CallParts(NamedTuple):
    """The operands of a `Call`, in order. Without a stub, they start with the function."""

    stub: Operand
    function: Operand
    arguments: list[Any]


def stubbed_call(node: Node) -> CallParts | None:
    """The parts of a node that calls through a stub, and None for any other node."""
    if node.op is Op.PYTHON and type(node.fn) is Call and node.fn.has_stub:
        return CallParts(node.inputs[0], node.inputs[1], node.inputs[2:])
    return None
