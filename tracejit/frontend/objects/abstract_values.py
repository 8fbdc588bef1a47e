"""Abstract values, each of which describes what a variable may hold where several paths meet.

`lattice.py` finds one that covers all the paths, and `instantiate` makes a symbolic value of it.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from tracejit.frontend.model.symbolic import Choice, Mixed, Sym, assemble, parts, tag_of
from tracejit.ir.originals import np
from tracejit.ir.poly import Index, Poly
from tracejit.ir.values import (
    BOOL,
    COMPLEX,
    FLOAT,
    INT,
    INT_MAX,
    INT_MIN,
    SIZE_MAX,
    Access,
    Array,
    DType,
    Object,
    Operand,
    Scalar,
    Value,
    integer_range,
    is_scalar,
    key_of,
)

#: An empty range, for a number that is never a Python int.
NO_SPAN = (INT_MAX, INT_MIN)


@dataclass(frozen=True, eq=False)
class Exact:
    """The same value on every path. It predates the region, so nothing is passed for it."""

    value: Sym

    def __eq__(self, other: object) -> bool:
        return type(other) is Exact and identical(self.value, other.value)

    __hash__ = None  # type: ignore[assignment]


@dataclass(frozen=True)
class AnyNumber:
    """A scalar of one of these types. If there are several, a tag is passed with it."""

    kinds: frozenset[Scalar]
    #: The range of the Python int, if that is among the types.
    span: tuple[int, int] = NO_SPAN
    #: True if each Python float or complex that it may be is exact in any float dtype.
    is_narrow: bool = True

    @property
    def payload(self) -> Scalar | None:
        """The type that holds every possible value exactly, if there is one."""
        strong = [kind for kind in self.kinds if not kind.weak]
        widest = strong[0] if strong else max(self.kinds, key=tag_of)
        if len(strong) > 1 or not all(self._fits(k, widest.dtype) for k in self.kinds - {widest}):
            return None
        return widest

    def _fits(self, kind: Scalar, dtype: DType) -> bool:
        if kind == INT and dtype.kind != "b":
            if dtype.kind in "iu":
                low, high = integer_range(dtype)
                return low <= self.span[0] and self.span[1] <= high
            return max(map(abs, self.span)) <= 1 << int(np.finfo(dtype).nmant)
        if kind in (FLOAT, COMPLEX) and dtype.kind in ("fc" if kind == FLOAT else "c"):
            return self.is_narrow or np.can_cast(kind.dtype, dtype)
        return kind == BOOL


@dataclass(frozen=True)
class AnyArray:
    """An array. None stands for a size or stride that varies."""

    dtype: DType
    shape: tuple[Index | None, ...]
    #: None for a dense array, whose strides follow from its shape and order.
    strides: tuple[Index | None, ...] | None
    order: tuple[int, ...]
    access: Access
    is_packed: bool
    born: int
    examples: tuple[Any, ...] = field(compare=False)


@dataclass(frozen=True)
class AnyObject:
    """A real Python object. `cls` is None if its class varies."""

    cls: type | None
    example: Any = field(compare=False)


@dataclass(frozen=True)
class Aggregate:
    """A tuple, slice or `Compound`, with an abstract value for each of its `parts`."""

    cls: type
    items: tuple[AbstractValue, ...]


@dataclass(frozen=True)
class TaggedUnion:
    """One of several abstract values, and a tag that says which. It instantiates as a `Choice`."""

    options: tuple[AbstractValue, ...]


AbstractValue: TypeAlias = Exact | AnyNumber | AnyArray | AnyObject | Aggregate | TaggedUnion


def identical(left: Sym, right: Sym) -> bool:
    """Whether two symbolic values are known to be the same at run time."""
    if left is right:
        return True
    if type(left) is not type(right):
        return False
    if (items := parts(left)) is not None:
        others = parts(right) or ()
        return len(items) == len(others) and all(map(identical, items, others))
    return bool(key_of(left) == key_of(right))


def placeholders(abstract: AbstractValue) -> list[Operand | None]:
    """Dummy operands, for a jump on whose path the value does not exist."""
    made: list[Value] = []

    def define(kind: Any) -> Value:
        made.append(Value(kind))
        return made[-1]

    instantiate(abstract, define)
    return [
        value.type.cls(min(max(value.low, 0), value.high)) if is_scalar(value) else None
        for value in made
    ]


def instantiate(abstract: AbstractValue, define: Callable[[Any], Value]) -> Sym:
    """The value after the paths meet, with a new parameter for each part that varies."""

    def integer(low: int, high: int, example: Any = None) -> Poly:
        atom = define(INT)
        atom.low, atom.high, atom.example = low, high, example
        return Poly.of(atom)

    if isinstance(abstract, Exact):
        return abstract.value
    if isinstance(abstract, AnyNumber):
        payload: Operand
        tag = integer(0, 4) if len(abstract.kinds) > 1 else None
        if abstract.payload == INT:
            low, high = abstract.span
            payload = integer(*((min(low, 0), max(high, 1)) if tag is not None else (low, high)))
        else:
            payload = define(abstract.payload).operand
        return payload if tag is None else Mixed(tag, payload, abstract.kinds, abstract.span)
    if isinstance(abstract, AnyArray):
        pairs = zip(abstract.shape, abstract.examples, strict=True)
        shape = [integer(0, SIZE_MAX, example) if n is None else n for n, example in pairs]
        kind = replace(Array.dense(abstract.dtype, shape, abstract.order), access=abstract.access)
        if abstract.strides is not None:
            steps = (integer(-SIZE_MAX, SIZE_MAX) if n is None else n for n in abstract.strides)
            kind = replace(kind, strides=tuple(steps), is_packed=abstract.is_packed)
        array = define(kind)
        array.born = abstract.born
        return array
    if isinstance(abstract, AnyObject):
        instance = define(Object(abstract.cls))
        instance.example, instance.born = abstract.example, 0
        return instance
    if isinstance(abstract, Aggregate):
        return assemble(abstract.cls, [instantiate(item, define) for item in abstract.items])
    choice = integer(0, len(abstract.options) - 1)
    return Choice(choice, {k: instantiate(x, define) for k, x in enumerate(abstract.options)})
