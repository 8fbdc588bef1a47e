"""Dates and records as symbolic values, and which real ones can be traced as such.

An array of either is a `Value` of the IR, with an identity, a guard and aliases like any other. But
the tracer holds it *wrapped* in a compound, for which `is_array` is false. Code that is written for
numbers therefore leaves it to Python. `objects/wrapped.py` and `calls/wrapped.py` look inside.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, cast

from tracejit.frontend.model.symbolic import Compound, Sym
from tracejit.ir.originals import math, np
from tracejit.ir.poly import Index
from tracejit.ir.python import operations as py
from tracejit.ir.python.operations import Operation
from tracejit.ir.values import DType, Operand, Value
from tracejit.ops.limits import is_time_dtype

#: A nested record's place is a byte for each level.
_MAX_FIELDS = 255
_MAX_RECORD_BYTES = 4096


class Wrapped(Compound):
    def making(self) -> tuple[Operation, list[Any]]:
        """For all but a `whole_array`: an operation that makes the object, and its operands."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Dates(Wrapped):
    """An array of `datetime64` or `timedelta64`."""

    array: Value
    cls = np.ndarray

    @staticmethod
    def real(*fields: Any) -> Any:
        return fields[0]


@dataclass(frozen=True, eq=False)
class Date(Wrapped):
    """One `datetime64` or `timedelta64`."""

    ticks: Operand
    #: The dtype as a string, such as "<M8[s]", so that equal ones are one constant.
    code: str

    @property
    def cls(self) -> type:  # type: ignore[override]
        return np.dtype(self.code).type

    @staticmethod
    def real(*fields: Any) -> Any:
        return fields[0].view(fields[1])

    def making(self) -> tuple[Operation, list[Any]]:
        return py.AsDate(self.code), [self.ticks]


def slot_at(dtype: DType, path: bytes) -> tuple[DType, int]:
    """The dtype of a nested field, and its offset in the outermost record."""
    offset = 0
    for position in path:
        dtype, start = dtype.fields[dtype.names[position]][:2]  # type: ignore[index]
        offset += start
    return dtype, offset


def nested(records: Any, path: bytes) -> Any:
    for position in path:
        records = records[records.dtype.names[position]]
    return records


def record_at(array: Any, path: bytes, index: tuple[int, ...]) -> Any:
    return nested(array, path)[index]


@dataclass(frozen=True, eq=False)
class Records(Wrapped):
    """A structured array, or the records that are nested in one."""

    array: Value
    #: The position of the field at each level of nesting.
    path: bytes = b""
    cls = cast(type, np.ndarray)
    real = staticmethod(nested)

    def making(self) -> tuple[Operation, list[Any]]:
        return py.Apply(nested).of(py.COPY, py.COPY), [self.array, self.path]


@dataclass(frozen=True, eq=False)
class Record(Wrapped):
    """One element of `Records`. Like NumPy's, it is a reference and not a copy."""

    array: Value
    path: bytes
    #: Known to be in bounds.
    index: tuple[Index, ...]
    cls = np.void
    real = staticmethod(record_at)

    def making(self) -> tuple[Operation, list[Any]]:
        index = py.TUPLE.of_next(len(self.index))
        return py.Apply(record_at).of(py.COPY, py.COPY, index), [self.array, self.path, *self.index]


class RecArray(Records):
    cls = np.recarray


class RecArrayRecord(Record):
    cls = np.record


class Strings(Records):
    """A field of strings or bytes, which `path` leads to."""


def text_from(code: str, *words: Any) -> Any:
    return np.frombuffer(b"".join([word.tobytes() for word in words]), code)[0]


@dataclass(frozen=True, eq=False)
class Text(Wrapped):
    """One item of `Strings`, as the unsigned integers that its bytes make."""

    words: tuple[Operand, ...]
    #: The dtype as a string, such as "<U3".
    code: str

    @property
    def cls(self) -> type:  # type: ignore[override]
        return np.dtype(self.code).type

    @staticmethod
    def real(*fields: Any) -> Any:
        return text_from(fields[1], *fields[0])

    def making(self) -> tuple[Operation, list[Any]]:
        operands = [self.code, *self.words]
        return py.Apply(text_from).of(*[py.COPY] * len(operands)), operands


def wrap(array: Value, path: bytes = b"") -> Sym:
    """The symbolic value for an array of any dtype that can be traced."""
    dtype = array.type.dtype
    if path and slot_at(dtype, path)[0].names is None:
        return Strings(array, path)
    if dtype.names is not None:
        return (RecArray if dtype.type is np.record else Records)(array, path)
    return Dates(array) if dtype.kind in "mM" else array


def whole_array(value: Sym) -> Sym:
    """The array itself, if `value` only wraps one. It is for Python, and not for a lowering."""
    is_whole = type(value) is Dates or (isinstance(value, Records) and not value.path)
    return value.array if is_whole else value  # type: ignore[union-attr]


def is_record_dtype(dtype: DType) -> bool:
    """Whether records of this dtype are plain bytes, with no objects and no metadata."""
    if dtype.type not in (np.void, np.record) or not dtype.names or dtype.hasobject:
        return False
    return 0 < dtype.itemsize <= _MAX_RECORD_BYTES and _is_bare(dtype)


def _is_bare(dtype: DType) -> bool:
    if dtype.metadata is not None or dtype.base.metadata is not None:
        return False
    fields = dtype.base.fields
    return not fields or (
        len(fields) <= _MAX_FIELDS and all(_is_bare(field[0]) for field in fields.values())
    )


def has_wrapped_dtype(array: Any) -> bool:
    """Whether `array` is an ndarray of dates or records, or a recarray."""
    cls = type(array)
    if cls is not np.ndarray and cls is not np.recarray:
        return False
    if is_time_dtype(array.dtype):
        return cls is np.ndarray
    is_own_class = (cls is np.recarray) == (array.dtype.type is np.record)
    return is_own_class and is_record_dtype(array.dtype) and _is_aligned(array)


def _is_aligned(records: Any) -> bool:
    """Whether each field is aligned whose offset and record size allow it.

    A packed dtype asks for no alignment, so the array's own flag does not tell.
    """
    size = math.gcd(records.itemsize, 8)
    return size == 1 or np.asarray(records).getfield(_WORDS[size]).flags.aligned


_WORDS = {size: np.dtype(f"u{size}") for size in (2, 4, 8)}


def own_copy(dtype: DType) -> DType:
    """An equal dtype at every depth. The fields of the user's own may be renamed at any time."""
    return dtype.newbyteorder("|")


#: By id, dtypes that have been found to hold no metadata, which cannot change.
_BARE: dict[int, DType] = {}
_MAX_BARE = 64


def _is_same_dtype(found: DType, dtype: DType) -> bool:
    """`==` compares the names, and overlooks the rest of this."""
    if found.type is not dtype.type or found.flags != dtype.flags or found != dtype:
        return False
    if id(found) not in _BARE:
        if not _is_bare(found):
            return False
        if len(_BARE) >= _MAX_BARE:
            _BARE.clear()
        _BARE[id(found)] = found
    return True


def has_record_layout(array: Any, dtype: DType, ndim: int, mask: int, flags: int) -> bool:
    """`Basic.HAS_LAYOUT`, for records."""
    if type(array) is not (np.recarray if dtype.type is np.record else np.ndarray):
        return False
    array = np.asarray(array)  # A recarray looks up its attributes in Python.
    is_alike = array.ndim == ndim and array.flags.num & mask == flags
    return is_alike and _is_same_dtype(array.dtype, dtype) and _is_aligned(array)


def layout_test(dtype: DType) -> Operation:
    """The test of an array's class, dtype, rank and flags."""
    return py.Basic.HAS_LAYOUT if dtype.names is None else py.Apply(has_record_layout)
