"""The table of an array-like's operations, and the steps that its composites share."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from tracejit.float_errors import DIVIDE, INVALID, OVERFLOW
from tracejit.ir.nodes import walk
from tracejit.ir.originals import np
from tracejit.ir.values import Value, is_array, is_numeric, is_scalar, type_of
from tracejit.ops.recorder import Recorder
from tracejit.ops.table import intrinsic
from tracejit.reasons import Reason, Unsupported

F = TypeVar("F", bound=Callable[..., Any])

EVERY_ERROR = DIVIDE | INVALID | OVERFLOW
#: Each comparison, and the one that gives the same with the operands swapped.
COMPARISONS = {
    operator.lt: operator.gt, operator.le: operator.ge, operator.eq: operator.eq,
    operator.gt: operator.lt, operator.ge: operator.le, operator.ne: operator.ne,
}  # fmt: skip


#: The key for the number of items in a loop over an array-like, which `getitem` then gives.
ROWS = "__iter__"


class Attribute(NamedTuple):
    """The key for reading an attribute."""

    name: str


class Named(NamedTuple):
    """The key for a function of the array-like's own module, such as `numpy.ma.sqrt`."""

    module: str
    name: str


class Replaced(NamedTuple):
    """What a composite returns to give its first operand new parts, as pandas' `+=` does."""

    form: Any


class Element(NamedTuple):
    """What a composite returns for a number that may be `np.ma.masked` instead."""

    value: Any
    is_masked: Any


class Rules(dict[Any, tuple[Any, ...]]):
    """By its key, each operation's composite, and the arguments that go before the call's own.

    A key is a function, a method's name, an `Attribute` or a `Named`. The key `np.ufunc` serves
    each ufunc that has no entry of its own, and the ufunc is then the first argument.
    """

    def add(self, *keys: Any, given: tuple[Any, ...] = ()) -> Callable[[F], F]:
        def register(composite: F) -> F:
            self.update(dict.fromkeys(keys, (composite, *given)))
            return composite

        return register

    def describe_by(self, array_of: Callable[[Any], Any]) -> None:
        """Add `len`, `.shape` and the like, which are those of the array in the form."""
        self[len] = _length, array_of
        for name in ("shape", "ndim", "size", "dtype"):
            self[Attribute(name)] = _attribute, array_of, name


def _length(array_of: Any, form: Any) -> Any:
    return len(array_of(form))


def _attribute(array_of: Any, name: str, form: Any) -> Any:
    return getattr(array_of(form), name)


@intrinsic
def derive(rec: Recorder, function: Any, *operands: Any, like: Any = None) -> Any:
    """Have a guard call a pure function of labels, and decline if that gives None.

    `like` is an example of the result, or its class. By default it is like the first operand.
    """
    return rec.derive(function, operands, like)


@intrinsic
def is_private(rec: Recorder, array: Value) -> bool:
    """Whether an array's memory is out of the program's reach after this instruction.

    Nobody can then tell whether a result shares that memory.
    """
    return rec.is_private(array)


@intrinsic
def is_same(_: Recorder, left: Any, right: Any) -> bool:
    """Whether two values are known to be one object."""
    return left is right


@intrinsic
def muted(rec: Recorder, errors: int, function: Any, *operands: Any) -> Any:
    """Call a function as under an `np.errstate` that ignores these errors."""
    start = len(rec.body)
    result = rec.call(function, *operands)
    for node in walk(rec.body[start:]):
        if node.op.computes:
            node.muted |= errors
    return result


def _is_real(value: Any) -> bool:
    dtype = type_of(value).dtype if is_numeric(value) else None
    return dtype is not None and (dtype.kind in "biu" or dtype.char in "fd")


@intrinsic
def real(_: Recorder, value: Any) -> Any:
    """An array or a number, of a dtype that the array-likes' composites handle."""
    if not _is_real(value):
        raise Unsupported(Reason.NUMPY, "an operand of this type")
    return value


@intrinsic
def number(_: Recorder, value: Any) -> Any:
    """Like `real`, but it declines an array."""
    if not _is_real(value) or not is_scalar(value):
        raise Unsupported(Reason.NUMPY, "an operand that is not a number")
    return value


@intrinsic
def is_plain(_: Recorder, value: Any) -> bool:
    """Whether a value is an ndarray."""
    return is_array(value)


def divided(top: Any, bottom: Any) -> Any:
    """`top / bottom`, computed so that a zero raises no flag.

    Zeros are common in tables. A flag that another operation might have raised instead would have
    CPython redo the kernel, to find out whether to warn.
    """
    if not is_plain(bottom):
        return top / bottom
    is_zero = bottom == 0
    quotient = top / np.where(is_zero, bottom.dtype.type(1), bottom)
    kind = quotient.dtype.type
    sign = np.copysign(kind(np.inf), bottom.astype(kind))
    return np.where(is_zero, np.where(quotient == 0, kind(np.nan), quotient) * sign, quotient)
