"""Values and their types.

An operand is a `Value`, a `Poly` (a Python int known only at run time) or a constant number.
Only a Python operation takes other objects too, which stand for themselves.
"""

from __future__ import annotations

import collections
import enum
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias, TypeGuard, TypeVar, cast, final

from tracejit.ir.originals import np
from tracejit.ir.poly import Index, Poly, atoms, product

if TYPE_CHECKING:
    from typing_extensions import TypeIs

    from tracejit.ir.nodes import Node

Constant: TypeAlias = "bool | int | float | complex | np.generic"
#: Known only at run time.
Dynamic: TypeAlias = "Value | Poly"
Operand: TypeAlias = "Dynamic | Constant"
#: For a function that gives back the kind of operand that it was given.
OperandT = TypeVar("OperandT", bound=Operand)
DType: TypeAlias = "np.dtype[Any]"

INT_MIN, INT_MAX = -(2**63), 2**63 - 1
#: No axis is longer, so sums of a few sizes cannot overflow.
SIZE_MAX = 2**48

#: One counter numbers all nodes, values and snapshots, so serials give the order of recording.
_serials = itertools.count(1)
next_serial = _serials.__next__


def pass_serial(serial: int) -> None:
    """Make all later serials greater than one that another process gave out."""
    collections.deque(itertools.islice(_serials, max(serial - next_serial(), 0)), maxlen=0)


@dataclass(frozen=True, slots=True)
class Scalar:
    """The type of a number."""

    dtype: DType
    #: A Python number, as opposed to a NumPy scalar.
    weak: bool = False

    @property
    def cls(self) -> type:
        return _PYTHON_CLASSES[self.dtype.kind] if self.weak else self.dtype.type

    def __str__(self) -> str:
        return self.cls.__name__ if self.weak else f"np.{self.dtype}"


class Access(enum.IntEnum):
    """How an array may be written."""

    WRITEABLE = 0
    #: Writeable, but two indices may name one address.
    OVERLAPPING = 1
    READ_ONLY = 2


@dataclass(frozen=True, slots=True)
class Array:
    """The type of an array, whose shape and strides may be symbolic."""

    dtype: DType
    shape: tuple[Index, ...]
    #: In elements, or in bytes if the array `is_packed`.
    strides: tuple[Index, ...]
    #: The axes from the longest stride to the shortest.
    order: tuple[int, ...]
    access: Access = Access.WRITEABLE
    #: A field of packed records. Its elements are not aligned, nor a whole number of items apart.
    is_packed: bool = False

    @staticmethod
    def dense(dtype: DType, shape: Sequence[Index], order: Sequence[int] | None = None) -> Array:
        order = tuple(range(len(shape)) if order is None else order)
        strides: list[Index] = [0] * len(shape)
        step: Index = 1
        for axis in reversed(order):
            strides[axis], step = step, step * shape[axis]
        return Array(dtype, tuple(shape), tuple(strides), order)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Index:
        return product(self.shape)

    @property
    def stride_unit(self) -> int:
        """The bytes that a stride of one steps over."""
        return 1 if self.is_packed else int(self.dtype.itemsize)

    @property
    def byte_strides(self) -> tuple[Index, ...]:
        return tuple(stride * self.stride_unit for stride in self.strides)

    def is_dense(self, order: Sequence[int] | None = None) -> bool:
        """Whether the elements are known to be contiguous in this order, or else in C's."""
        wanted = Array.dense(self.dtype, self.shape, order).strides
        return not self.is_packed and all(
            n == 1 or a == b for n, a, b in zip(self.shape, self.strides, wanted, strict=True)
        )


@dataclass(frozen=True, slots=True)
class Object:
    """Any other Python object, of exactly this class if one is given."""

    cls: type | None = None

    def __str__(self) -> str:
        return self.cls.__name__ if self.cls else "object"


Type: TypeAlias = Scalar | Array | Object

_PYTHON_CLASSES: dict[str, type] = {"b": bool, "i": int, "f": float, "c": complex}
BOOL, INT, FLOAT, COMPLEX = (Scalar(np.dtype(c), weak=True) for c in _PYTHON_CLASSES.values())
_WEAK = {bool: BOOL, int: INT, float: FLOAT, complex: COMPLEX, Poly: INT}
#: The dtypes that kernels handle, by scalar class.
DTYPES = {np.dtype(code).type: np.dtype(code) for code in "?bBhHiIlLqQefdFD"}


@final
class Value:
    """The result of a node, or a parameter of a region."""

    __slots__ = (
        "above", "below", "born", "example", "guard", "high", "is_size", "label", "low",
        "node", "serial", "since", "type",
    )  # fmt: skip

    def __init__(self, kind: Type, node: Node | None = None) -> None:
        self.type: Any = kind
        self.node: Any = node
        self.serial = next_serial()
        #: The serial from which it is available. For a read in a guard, that is the guard's.
        self.since = self.serial
        #: For an array or object, the serial of the oldest memory that it may name.
        self.born = self.serial
        #: The value that it had in the traced call, or an estimate, or None if that is unknown.
        self.example: Any = None
        #: The guard that can test it, if it depends on nothing computed later.
        self.guard: Node | None = None
        #: Computed only from the sizes of arrays.
        self.is_size = False
        #: The user's name for it, for listings and messages.
        self.label = ""
        # An integer is at least `low` and each of `below`, and at most `high` and each of `above`.
        self.low, self.high = INT_MIN, INT_MAX
        self.below: tuple[Index, ...] = ()
        self.above: tuple[Index, ...] = ()
        if isinstance(kind, Scalar) and kind.dtype.kind in "biu":
            self.low, self.high = integer_range(kind.dtype)

    @property
    def operand(self) -> Dynamic:
        """The form that nodes take it in: a `Poly` for a Python int, and otherwise itself."""
        return Poly.of(self) if self.type is INT or self.type == INT else self

    def __repr__(self) -> str:
        return f"v{self.serial}"


def integer_range(dtype: DType) -> tuple[int, int]:
    if dtype.kind == "b":
        return 0, 1
    span = 1 << (8 * dtype.itemsize)
    return (0, span - 1) if dtype.kind == "u" else (-span // 2, span // 2 - 1)


#: A view gives each index of its base as a polynomial in these, one for each own axis.
AXES = tuple(Value(INT) for _ in range(64))
_AXIS_SET = frozenset(AXES)
#: Stand for the variable of the loop at each depth, until a nest is generated. Like `AXES`,
#: they have the same serials in every process.
LEVELS = tuple(Value(INT) for _ in range(64))
for _level in LEVELS:
    _level.low, _level.high = 0, INT_MAX


def type_of(operand: object) -> Any:
    if type(operand) is Value:
        return operand.type
    cls = type(operand)
    if cls in _WEAK:
        return _WEAK[cls]
    return Scalar(DTYPES[cls]) if cls in DTYPES else Object(cls)


def is_array(operand: object) -> TypeGuard[Value]:
    return type(operand) is Value and type(operand.type) is Array


def is_scalar(operand: object) -> TypeGuard[Operand]:
    return type(type_of(operand)) is Scalar


def is_numeric(operand: object) -> TypeGuard[Operand]:
    return type(type_of(operand)) is not Object


def is_dynamic(operand: object) -> TypeIs[Dynamic]:
    return type(operand) is Value or type(operand) is Poly


def value_in(operand: object) -> Value:
    """Narrow the type of an operand that is known to be a `Value`, as every array is."""
    assert type(operand) is Value
    return operand


def index_in(operand: object) -> Index:
    """Narrow the type of an operand that is known to be a Python int."""
    assert isinstance(operand, int | Poly)
    return operand


def operand_in(value: object) -> Operand:
    """Narrow the type of a symbolic value that is known to be a number or an array."""
    return cast(Operand, value)


def number_in(operand: Operand) -> float:
    """Narrow the type of an operand that is known to be a real constant."""
    assert not is_dynamic(operand)
    return cast(float, operand)


def shape_of(operand: object) -> tuple[Index, ...]:
    return operand.type.shape if is_array(operand) else ()


def values_in(operand: object) -> list[Value]:
    if type(operand) is Value:
        return [operand]
    return [atom for atom in atoms(operand) if atom not in _AXIS_SET]


def sizes_in(kind: Type) -> list[Value]:
    """The values that the shape and strides of an array type mention."""
    if not isinstance(kind, Array):
        return []
    return [atom for index in (*kind.shape, *kind.strides) for atom in atoms(index)]


def key_of(operand: object) -> Any:
    """A hashable that tells 1 from 1.0 and 0.0 from -0.0."""
    if is_dynamic(operand):
        return operand
    if type(operand) is int:  # `repr` refuses one of over 4,300 digits.
        return int, operand
    if type(operand) is range:
        return range, operand.start, operand.stop, operand.step
    if is_scalar(operand) or type(operand) in (str, bytes):
        is_nan = operand != operand  # Its text does not show its sign.
        return type(operand), np.asarray(operand).tobytes() if is_nan else repr(operand)
    return id(operand)
