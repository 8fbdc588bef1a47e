"""Examples of run-time values that keep none of the user's data alive."""

from __future__ import annotations

import contextlib
import enum
import functools
import random
import types
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from tracejit.frontend.classes import in_class, is_named_tuple
from tracejit.frontend.model.symbolic import Sym, assemble, class_of, is_concrete
from tracejit.frontend.model.wrapped import Date, has_wrapped_dtype, own_copy, whole_array
from tracejit.ir.arraylikes.kinds import PARTS, kind_of
from tracejit.ir.arraylikes.parts import Static
from tracejit.ir.originals import math, np
from tracejit.ir.python.expressions import estimate, example_of
from tracejit.ir.values import (
    INT_MAX,
    INT_MIN,
    SIZE_MAX,
    Access,
    Value,
    is_array,
    is_scalar,
    type_of,
)
from tracejit.numpy_internals import ALIGNED, C_CONTIGUOUS, WARNS_ON_WRITE, WRITEABLE
from tracejit.ops.limits import MAX_RANK, is_plain_dtype, is_time_dtype

#: Longer or deeper tuples from outside are read item by item, as lists are.
MAX_TUPLE, MAX_NESTING = 64, 6
#: An int of at most this magnitude is guarded to stay within it, so that sums cannot overflow.
MODEST = 2**40
_MAX_ALTERNATIVES = 4
#: Contiguity aside, the flags that matter.
FLAGS = ALIGNED | WRITEABLE | WARNS_ON_WRITE
FLAGS_TYPE = type(np.empty(0).flags)
_SINGLETONS = (
    type(None), type(...), types.ModuleType, types.CodeType, type, enum.Enum, np.ufunc, np.dtype,
    type(np.sum), type(np.s_), type(np.r_), type(np.c_),
    type(np.mgrid), type(np.ogrid), types.WrapperDescriptorType,
    types.MethodDescriptorType, types.UnionType, type(np.random.ranf),
)  # fmt: skip


@dataclass(frozen=True)
class Instance:
    """Some object of this class; of any class, for None."""

    cls: type | None
    #: For a list or dict, an example of what it holds, or None.
    item: Any = field(default=None, compare=False)
    #: Examples of its attributes, or for a dict of its values, by name.
    fields: dict[str, Any] = field(default_factory=dict, compare=False)


@dataclass(frozen=True, eq=False)
class OneOf:
    """A number or None, whose type varies from one run to the next."""

    options: tuple[Any, ...]


UNKNOWN, ANY_BOOL = Instance(None), Instance(bool)
#: The generators behind `random` and `np.random`, found through functions that are seldom mocked.
GLOBAL_RNGS = random.getstate.__self__, np.random.get_state.__self__  # type: ignore[attr-defined]


def is_singleton(example: Any) -> bool:
    """Whether a trace may hold an object as a constant, and guard on its identity."""
    if type(example) in (types.BuiltinFunctionType, types.MethodType):
        owner = example.__self__
        is_function = type(example) is types.BuiltinFunctionType
        return is_global_rng(owner) or (is_function and isinstance(owner, types.ModuleType | None))
    return issubclass(type(example), _SINGLETONS)


def is_global_rng(owner: Any) -> bool:
    return any(owner is generator for generator in GLOBAL_RNGS)


def is_plain_tuple(example: Any) -> bool:
    cls = type(example)
    return (cls is tuple or is_named_tuple(cls)) and len(example) <= MAX_TUPLE


def is_plain_array(example: Any) -> bool:
    """Whether kernels can work on this array."""
    if type(example) is not np.ndarray or not is_plain_dtype(example.dtype):
        return False
    return _has_plain_layout(example)


def is_traced_array(example: Any) -> bool:
    """Whether this is a plain array, or one of dates or records on whose parts kernels can work."""
    is_wrapped = has_wrapped_dtype(example) and _has_plain_layout(example)
    return is_wrapped or is_plain_array(example) or packed_layout(example) is not None


def packed_layout(array: Any) -> tuple[Any, ...] | None:
    """All that a trace assumes of a field of packed records. None for any other object."""
    if type(array) is not np.ndarray or array.flags.forc or array.flags.num & WARNS_ON_WRITE:
        return None
    is_known = is_plain_dtype(array.dtype) or is_time_dtype(array.dtype)
    if not is_known or array.ndim > MAX_RANK or _has_plain_layout(array):
        return None
    found = _layout(array.itemsize, array.strides, array.shape, 1)
    return found and (array.dtype, array.flags.writeable, *found)


def is_date(example: Any) -> bool:
    return type(example) in (np.datetime64, np.timedelta64) and is_time_dtype(example.dtype)


def _has_plain_layout(example: Any) -> bool:
    whole = all(stride % example.itemsize == 0 for stride in example.strides)
    modest = example.ndim <= MAX_RANK and example.size <= SIZE_MAX
    return whole and modest and example.flags.num & FLAGS in (ALIGNED, ALIGNED | WRITEABLE)


def same_dtype(value: Any, dtype: Any) -> bool:
    """Whether either can stand for the other. `==` overlooks metadata, and a number's fields."""
    if value is dtype:
        return True
    if type(value) is not type(dtype) or value != dtype or value.flags != dtype.flags:
        return False
    if value.metadata is not None or dtype.metadata is not None or value.names != dtype.names:
        return False
    if value.subdtype is not None:
        return same_dtype(value.base, dtype.base)
    return value.fields == dtype.fields and all(
        same_dtype(value[name], dtype[name]) for name in value.names or ()
    )


def layout(array: Any) -> tuple[Any, ...] | None:
    """What a trace assumes of an array that is not contiguous."""
    size = array.itemsize
    return None if array.flags.forc else _layout(size, array.strides, array.shape, size)


@functools.lru_cache(maxsize=1024)  # A guard asks on every call.
def _layout(
    size: int, strides: tuple[int, ...], shape: tuple[int, ...], unit: int
) -> tuple[Any, ...] | None:
    """The order, the strides that are known, in units of so many bytes, and any overlap."""
    if math.prod(shape) > SIZE_MAX or any(stride % unit for stride in strides):
        return None
    order = tuple(sorted(range(len(shape)), key=lambda axis: -abs(strides[axis])))
    reach, overlaps = size, False
    for axis in reversed(order):
        overlaps |= shape[axis] > 1 and abs(strides[axis]) < reach
        reach += abs(strides[axis]) * (shape[axis] - 1)
    steps = tuple(stride // unit if stride in (0, size) else None for stride in strides)
    return order, steps, overlaps


def hollow(dtype: Any, shape: Sequence[int], strides: Sequence[int], writeable: bool) -> Any:
    """An array with this description but no memory: its elements must never be read."""
    # `as_strided` names the gaps in a record as fields, and may clash with a real one.
    one = np.zeros(1, dtype if dtype.names is None else f"V{dtype.itemsize}")
    array = np.lib.stride_tricks.as_strided(one, shape, strides, writeable=writeable)
    array = array if dtype.names is None else array.view(own_copy(dtype))
    return array.view(np.recarray) if dtype.type is np.record else array


def remembered(value: Any, depth: int = MAX_NESTING) -> Any:
    """An example that can stand in for a real value."""
    if is_traced_array(value):
        return hollow(value.dtype, value.shape, value.strides, value.flags.writeable)
    if is_plain_tuple(value) and depth:
        return assemble(type(value), [remembered(item, depth - 1) for item in value])
    if type(value) is bool:
        return ANY_BOOL
    if is_scalar(value) or is_singleton(value) or is_date(value):
        return value
    if type(value) in (Instance, Static):
        return value
    if depth and (kind := kind_of(type(value))) is not None and kind.is_usable():
        with contextlib.suppress(AttributeError):  # Its `__init__` may not have run yet.
            return Instance(type(value), None, {PARTS: remembered(kind.flatten(value))})
    if not depth:
        return Instance(type(value))
    return Instance(type(value), some_item(value, depth - 1), _fields(value, depth // 4))


def _fields(value: Any, depth: int) -> dict[str, Any]:
    getter = in_class(type(value), "__dict__")
    named = getter.__get__(value) if isinstance(getter, types.GetSetDescriptorType) else value
    if type(named) is not dict or len(named) > MAX_TUPLE:
        return {}
    return {name: remembered(item, depth) for name, item in named.items() if type(name) is str}


def some_item(container: Any, depth: int = MAX_NESTING) -> Any:
    """An example of what a list or dict holds, or None."""
    if type(container) not in (list, dict) or not container:
        return None
    last = next(reversed(container.values())) if type(container) is dict else container[-1]
    return remembered(last, depth)


def widened(known: Any, found: Any) -> Any:
    """An example that covers both of these. It is `known` itself if that covers `found`."""
    options = known.options if type(known) is OneOf else (known,)
    if known is UNKNOWN or any(same_kind(option, found) for option in options):
        return known
    options = (*(option for option in options if type(option) is not type(found)), found)
    simple = all(x is None or is_scalar(x) or x is ANY_BOOL for x in options)
    if not simple or len(options) > _MAX_ALTERNATIVES:
        return UNKNOWN
    if type(found) is int and not INT_MIN <= found <= INT_MAX:
        return UNKNOWN
    return OneOf(options) if len(options) > 1 else found


def same_kind(left: Any, right: Any) -> bool:
    """Whether one guard passes both of two remembered examples."""
    if type(left) is not type(right):
        return False
    if is_date(left):
        return bool(left.dtype == right.dtype)
    if type(left) in (np.ndarray, np.recarray):
        mask = FLAGS | C_CONTIGUOUS
        facts = [(x.dtype, x.ndim, x.flags.num & mask, layout(x)) for x in (left, right)]
        return facts[0] == facts[1] and packed_layout(left) == packed_layout(right)
    if isinstance(left, tuple):
        return len(left) == len(right) and all(map(same_kind, left, right))
    if type(left) is int:
        return (_magnitude(left), _magnitude(right)) in ((0, 0), (1, 0), (1, 1), (2, 2))
    return is_scalar(left) or left is right or (type(left) in (Instance, Static) and left == right)


def _magnitude(number: int) -> int:
    return (abs(number) > MODEST) + (not INT_MIN <= number <= INT_MAX)


def example_for(value: Sym) -> Any:
    """An example of what a symbolic value will be."""
    if type(value) is Date:
        return remembered(Date.real(np.int64(1), value.code))
    if is_array(value := whole_array(value)):
        kind = value.type
        shape = [estimate(size) for size in kind.shape]
        strides = [0 if s == 0 else estimate(s) * kind.stride_unit for s in kind.strides]
        return hollow(kind.dtype, shape, strides, kind.access != Access.READ_ONLY)
    if isinstance(value, tuple):
        return assemble(type(value), [example_for(item) for item in value])
    if is_concrete(value):
        return remembered(value)
    if is_scalar(value):
        example = example_of(value)
        return remembered(type_of(value).cls(1) if example is None else example)
    if type(value) is Value and value.example is not None:
        return remembered(value.example)
    return Instance(class_of(value))
