"""What the interpreter's variables hold.

A symbolic value (`Sym`) is one of these:

- a `Value` or `Poly` of the IR, which is known only at run time;
- a constant, which stands for itself (`Const`);
- a `Ref` to a mutable object that exists only in the tracer, such as a new list;
- a tuple, slice or `Compound` of symbolic values;
- a `Choice` or `Mixed`, where paths that meet hold values of different kinds.

Narrow a `Sym` with `type(x) is Ref`, or with a predicate such as `is_array`. `isinstance` suits
only tuples and compounds, since it asks a user's object for its `__class__`.
"""

from __future__ import annotations

import enum
import functools
import operator
import types
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NewType, TypeAlias, TypeGuard, final

from tracejit.frontend.classes import set_own_attribute
from tracejit.ir.originals import np
from tracejit.ir.poly import Poly
from tracejit.ir.values import (
    BOOL,
    COMPLEX,
    DTYPES,
    FLOAT,
    INT,
    Array,
    Constant,
    Dynamic,
    Operand,
    Scalar,
    Value,
    is_dynamic,
    next_serial,
)
from tracejit.ops.recorder import LimitReached
from tracejit.reasons import Reason

#: The limit on a walk over a value. Tuples that share items can have exponentially many parts.
_MAX_PARTS = 200_000

#: Any other object can be a constant too. `ConstObject(x)` is `x`, and tells the type checker so.
ConstObject = NewType("ConstObject", object)
Const: TypeAlias = (
    "Constant | str | bytes | range | frozenset[Any] | enum.Enum | np.dtype[Any] | np.iinfo[Any]"
    " | Callable[..., Any] | types.ModuleType | types.CodeType | types.EllipsisType"
    " | ConstObject | None"
)
Sym: TypeAlias = "Dynamic | Const | Ref | Compound | Choice | Mixed | tuple[Sym, ...] | slice"
#: An instruction, with the calls that led to it. It names the same place in every trace.
Site: TypeAlias = "tuple[Any, ...]"
#: The contents of each `Ref`. They are a `Sym`, whose kind follows from the class of the `Ref`.
Heap: TypeAlias = "dict[Ref, Any]"
#: An argument may be traced as an equal tuple, slice or constant, but Python must get the argument
#: itself back. This holds each such form and its argument, by the id of the form.
Originals: TypeAlias = "dict[int, tuple[Sym, Value]]"


class Marker(enum.Enum):
    UNBOUND = "an unbound variable"
    DECLINED = "the result of an attempt that was given up"
    TAKEN = "an iterator that another one now draws from"
    EXHAUSTED = "the item after an iterator's last"


UNBOUND = Marker.UNBOUND


@final
class Ref:
    """A mutable object that the call creates, and that exists only in the tracer.

    The heap holds its contents: a tuple for a list, `Fields` for a dict or instance, a
    value for a cell, a `Cursor` for an iterator, a `Suspended` call for a generator, a
    `Postponed` one for a library's object, such as an array-like.
    """

    __slots__ = ("cls", "serial", "site")

    def __init__(self, cls: type, site: Site) -> None:
        self.cls, self.site, self.serial = cls, site, next_serial()


class Compound:
    """An immutable object, as a frozen dataclass of symbolic values."""

    cls: type = object

    #: Makes the object from the real values of the fields.
    real: ClassVar[Callable[..., Any]]


@dataclass(frozen=True, eq=False)
class Fields(Compound):
    """The items of a dict, or the attributes of an instance. The keys are constants."""

    keys: tuple[Any, ...]
    values: tuple[Sym, ...]

    @staticmethod
    def of(items: Mapping[Any, Sym]) -> Fields:
        return Fields(tuple(items), tuple(items.values()))

    def as_dict(self) -> dict[Any, Sym]:
        return dict(zip(self.keys, self.values, strict=True))

    @staticmethod
    def real(*fields: Any) -> Any:
        return dict(zip(*fields, strict=True))


@dataclass(frozen=True, eq=False)
class Bound(Compound):
    """A bound method that is written in Python."""

    function: Sym
    receiver: Sym
    cls = types.MethodType
    real = staticmethod(types.MethodType)


@dataclass(frozen=True, eq=False)
class Method(Compound):
    """A method that is written in C."""

    receiver: Sym
    name: str
    cls = types.BuiltinMethodType
    real = staticmethod(getattr)


@dataclass(frozen=True, eq=False)
class Partial(Compound):
    function: Sym
    args: tuple[Sym, ...]
    keywords: Fields
    cls = functools.partial

    @staticmethod
    def real(*fields: Any) -> Any:
        return functools.partial(fields[0], *fields[1], **fields[2])


@dataclass(frozen=True, eq=False)
class ItemGetter(Partial):
    """An `operator.itemgetter`, traced as a partial of `polyfills.item_getter`."""

    cls = operator.itemgetter  # type: ignore[assignment]

    @staticmethod
    def real(*fields: Any) -> Any:
        return operator.itemgetter(*fields[1])


@dataclass(frozen=True, eq=False)
class Closure(Compound):
    code: types.CodeType
    globals: dict[str, Any]
    closure: tuple[Sym, ...] | None = None
    defaults: Sym = None
    kwdefaults: Sym = None
    annotations: Sym = None
    annotate: Sym = None
    #: The real function, if it escapes and so needs an identity.
    made: Sym = None
    cls = types.FunctionType

    @staticmethod
    def real(*fields: Any) -> Any:
        code, namespace, closure, defaults, kwdefaults, annotations, annotate, made = fields
        if made is not None:
            return made
        function: Any = types.FunctionType(code, namespace, None, defaults, closure)
        function.__kwdefaults__ = kwdefaults
        if annotations:
            function.__annotations__ = dict(zip(annotations[::2], annotations[1::2], strict=True))
        if annotate:
            function.__annotate__ = annotate
        return function


@dataclass(frozen=True, eq=False)
class Super(Compound):
    owner: type
    receiver: Sym
    cls = super
    real = staticmethod(super)


@dataclass(frozen=True, eq=False)
class Postponed(Compound):
    """What a `Ref` holds in place of a library's object: the call that would make it."""

    function: Sym
    args: tuple[Sym, ...]
    keywords: Fields
    #: The arguments are the parts of a new array-like. See `objects/arraylikes.py`.
    is_array_like: bool = False

    @staticmethod
    def real(*fields: Any) -> Any:
        return fields[0](*fields[1], **fields[2])


def is_flattened(value: Sym, heap: Heap) -> TypeGuard[Ref]:
    contents = heap.get(value) if type(value) is Ref else None
    return type(contents) is Postponed and contents.is_array_like


@final
@dataclass(frozen=True, eq=False)
class Choice:
    """One of several values; `tag` says which at run time."""

    tag: Poly
    options: dict[int, Sym]


@final
@dataclass(frozen=True, eq=False)
class Mixed:
    """A number whose type varies, held in the one type that represents them all."""

    tag: Poly
    payload: Operand
    kinds: frozenset[Scalar]
    #: The range of the Python int among them.
    span: tuple[int, int]


def is_tagged(value: Sym) -> TypeGuard[Choice | Mixed]:
    """Whether only a tag, at run time, tells what kind of value this is."""
    return type(value) is Choice or type(value) is Mixed


def tag_of(kind: Scalar) -> int:
    """The tag of a `Mixed` that is of this type."""
    return (BOOL, INT, FLOAT, COMPLEX).index(kind) + 1 if kind.weak else 0


def parts(value: Sym) -> tuple[Sym, ...] | None:
    """What an immutable container holds."""
    if type(value) in _LEAVES:
        return None
    if isinstance(value, tuple):
        return tuple(value)
    if type(value) is slice:
        return value.start, value.stop, value.step
    if isinstance(value, Compound):
        return tuple(vars(value).values())
    return None


def assemble(cls: type[Any], items: Sequence[Sym]) -> Sym:
    """The inverse of `parts`."""
    whole: Sym = tuple.__new__(cls, items) if issubclass(cls, tuple) else cls(*items)
    return whole


def children(value: Sym, heap: Heap) -> Iterable[Sym]:
    if type(value) is Ref:
        return (heap[value],) if value in heap else ()
    if type(value) is Choice:
        return value.tag, *value.options.values()
    if type(value) is Mixed:
        return value.tag, value.payload
    return parts(value) or ()


#: The commonest classes that have no `children`.
_LEAVES = frozenset({Value, Poly, Marker, type(None), bool, int, float, str})


def reachable(roots: Iterable[Sym], heap: Heap) -> Iterator[Sym]:
    """Everything that the roots lead to. A `Ref` comes once for each way to reach it."""
    pending, opened = list(roots), set()
    for _ in range(_MAX_PARTS):
        if not pending:
            return
        value = pending.pop()
        yield value
        if type(value) in _LEAVES:
            continue
        if type(value) is Ref:
            if value in opened:
                continue
            opened.add(value)
        pending += children(value, heap)
    raise LimitReached(Reason.LIMIT, f"{_MAX_PARTS:,} items in nested containers")


def class_of(value: Sym) -> type[Any] | None:
    """`type(value)`, if it is known."""
    if type(value) is Value:
        return np.ndarray if isinstance(value.type, Array) else value.type.cls
    if (cls := type(value)) is Poly:
        return int
    if type(value) is Ref or isinstance(value, Compound):
        return value.cls
    return None if cls in (Choice, Mixed) else cls


_ATOMS = frozenset({
    type(None), type(...), bool, int, float, complex, str, bytes, range, frozenset,
    types.UnionType, np.finfo, np.iinfo, *DTYPES,
})  # fmt: skip


def is_literal(value: Sym) -> bool:
    """Whether a value is a constant that cannot change, and whose operators are pure."""
    if type(value) in _ATOMS or type(value) is type or isinstance(value, np.dtype):
        return True
    return type(value) in (tuple, slice) and all(map(is_literal, parts(value) or ()))


def is_concrete(value: Sym) -> bool:
    """Whether a value is a constant through and through, and so is its own real object."""
    if is_dynamic(value) or isinstance(value, Ref | Compound | Choice | Mixed):
        return False
    return all(map(is_concrete, parts(value) or ()))


class Builder:
    """Makes real objects of symbolic ones. Two references to one object stay one object."""

    def __init__(
        self,
        heap: Heap,
        value_of: Callable[[Dynamic], Any],
        originals: Iterable[tuple[Sym, Value]] = (),
    ) -> None:
        """`originals` pairs a form with the value of the real object that it stands for."""
        self._heap, self._value_of = heap, value_of
        self._made: dict[int, Any] = {id(form): value_of(raw) for form, raw in originals}

    def build(self, value: Sym) -> Any:
        if is_dynamic(value):
            return self._value_of(value)
        if id(value) not in self._made:
            self._made[id(value)] = self._make(value)
        return self._made[id(value)]

    def _make(self, value: Sym) -> Any:
        if type(value) is Ref:
            return self._object(value, self._heap[value])
        if type(value) is Choice:
            return self.build(value.options[self.build(value.tag)])
        if type(value) is Mixed:
            number, tag = self.build(value.payload), self.build(value.tag)
            (kind,) = (kind for kind in value.kinds if tag_of(kind) == tag)
            return kind.cls(number if kind.dtype.kind == "c" else number.real)
        if (items := parts(value)) is None:
            return value
        built = [self.build(item) for item in items]
        return value.real(*built) if isinstance(value, Compound) else assemble(type(value), built)

    def _object(self, ref: Ref, contents: Sym) -> Any:
        if ref.cls in (Iterator, types.GeneratorType):
            return iter(()) if contents is Marker.TAKEN else self.build(contents)
        if type(contents) is Postponed:
            return self._make(contents)
        # The object is made before its contents, which may refer back to it.
        made: Any = ref.cls() if ref.cls in _EMPTY else object.__new__(ref.cls)
        self._made[id(ref)] = made
        inside = self.build(contents)
        if ref.cls is list:
            made.extend(inside)
        elif ref.cls is dict:
            made.update(inside)
        elif ref.cls is not types.CellType:
            for name, item in inside.items():
                set_own_attribute(made, name, item)
        elif inside is not UNBOUND:
            made.cell_contents = inside
        return made


_EMPTY = (list, dict, types.CellType, types.SimpleNamespace)
