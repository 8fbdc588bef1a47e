"""Kinds: the classes of values, with as much detail as compiled code depends on."""

from __future__ import annotations

import array
import types
import weakref
from typing import Any

from numpy.random import Generator

from tracejit.frontend.classes import FACTORY_MARK
from tracejit.ir.originals import np
from tracejit.objects.native import layout

#: A longer tuple is treated like a list: all its items share one prediction.
LONGEST_RECORD = 12
#: An int is held in this many bits and a sign, unless it is known to need more.
NARROW = 63

_HEAP_CLASS = 1 << 9


class Kind:
    """A class, and a detail that depends on it. Equal kinds are one object.

    | Class | Detail |
    |---|---|
    | `int` | None if it fits 64 bits with its sign, "word" if it does without, or else "big" |
    | a tuple's | its length, or None for any |
    | `ndarray` | the dtype and the number of axes |
    | `array.array` | the type code |
    | a function's | its code and its globals |
    | `range` | for the shape of an axis, a length that stands for its class |
    | a class's, a module's or a builtin's | that very object |
    """

    __slots__ = ("__weakref__", "cls", "detail")

    def __init__(self, cls: type, detail: tuple[Any, ...]) -> None:
        self.cls: Any = cls
        self.detail = detail

    def __repr__(self) -> str:
        return str(self.cls.__name__)

    @property
    def is_one_object(self) -> bool:
        return bool(self.detail) and self.detail[0] is _ITSELF

    @property
    def is_tuple(self) -> bool:
        return issubclass(self.cls, tuple)

    @property
    def length(self) -> int | None:
        return self.detail[0] if self.is_tuple and self.detail else None

    @property
    def is_instance(self) -> bool:
        """Whether a `class` statement made its class."""
        flags = self.cls.__flags__
        return (
            bool(flags & _HEAP_CLASS) and not flags & layout.IS_IMMUTABLE and not self.is_one_object
        )

    @property
    def has_parts(self) -> bool:
        """Whether its shape predicts what it holds. An instance's attributes go by its class."""
        if self.is_instance:
            return not layout.is_plain_class(self.cls)
        return not (self in LEAVES or self.is_one_object or self.cls is np.ndarray)

    @property
    def may_change(self) -> bool:
        """Whether other code can give an object of this kind another."""
        return self.is_instance or self.cls in (np.ndarray, types.FunctionType)


_ITSELF = object()
_kinds: weakref.WeakValueDictionary[tuple[Any, ...], Kind] = weakref.WeakValueDictionary()


def kind(cls: type, *detail: Any) -> Kind:
    key = (id(cls), *[x if type(x) in (int, str) else (id(x),) for x in detail])
    return _kinds.get(key) or _kinds.setdefault(key, Kind(cls, detail))


INT, WORD, BIG = kind(int), kind(int, "word"), kind(int, "big")
FLOAT, BOOL, STR, NONE = kind(float), kind(bool), kind(str), kind(type(None))
#: A string of one character, held as its code point. Only an unboxed value has this kind.
CHAR = kind(str, "char")
LIST, DICT, SET, TUPLE = kind(list), kind(dict), kind(set), kind(tuple)
BYTES, CELL = kind(bytes), kind(types.CellType)

_CODES = "?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "f4", "f8"
#: NumPy's scalars that are unboxed. An integer of any of these dtypes fits a signed word.
DTYPES = {kind(x.type): x for x in map(np.dtype, _CODES)}
NP_BOOL, NP_INT, NP_FLOAT = kind(np.bool_), kind(np.int64), kind(np.float64)

#: LLVM's type for each kind that is unboxed.
REGISTERS = {INT: "i64", FLOAT: "double", BOOL: "i1", CHAR: "i64"} | {
    each: {"b": "i1", "f": "double" if dtype.itemsize == 8 else "float"}.get(dtype.kind, "i64")
    for each, dtype in DTYPES.items()
}
FLOATS = frozenset(each for each, elem in REGISTERS.items() if elem in ("double", "float"))
#: What one variable may be in turn without being boxed. A position here is its tag.
TAGS = (NONE, *REGISTERS)
#: Objects that refer to no others, and whose operations run no Python code.
LEAVES = frozenset({*TAGS, WORD, BIG, STR, BYTES, kind(complex)})


def kind_of(value: Any) -> Kind:
    cls = type(value)
    if cls is int:
        bits = value.bit_length()
        return INT if bits <= NARROW else WORD if bits == NARROW + 1 else BIG
    if issubclass(cls, tuple):
        length = tuple.__len__(value)
        return kind(cls, length) if length <= LONGEST_RECORD else kind(cls)
    if cls is np.ndarray:
        return kind(cls, value.dtype, value.ndim) if value.dtype.isbuiltin == 1 else kind(cls)
    if cls is array.array:
        return kind(cls, value.typecode)
    if cls is types.FunctionType:
        return kind(cls, value.__code__, value.__globals__)
    return kind(cls, _ITSELF, value) if is_named(value) else kind(cls)


def is_named(value: Any) -> bool:
    """Whether it is a class, a module, or a library's function that is not written in Python."""
    cls = type(value)
    if cls is types.BuiltinFunctionType:
        return value.__self__ is None or issubclass(type(value.__self__), (types.ModuleType, type))
    return issubclass(cls, type) or cls in _NAMED


#: The class of the methods of NumPy's random generators. They bind as Python's functions do.
CYTHON_FUNCTION = type(Generator.normal)
_NAMED = (
    *(types.ModuleType, types.MethodDescriptorType, types.WrapperDescriptorType),
    *(np.ufunc, type(np.sum), CYTHON_FUNCTION, FACTORY_MARK),
)
