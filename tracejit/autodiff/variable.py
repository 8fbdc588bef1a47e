"""`Variable`: an array that keeps its identity, and is updated in place from call to call.

Its methods are plain NumPy, which the tracer inlines. Under an eager tape they go through
`intercept.record` instead.
"""

from __future__ import annotations

import operator
from typing import Any, cast

from numpy.typing import ArrayLike, DTypeLike, NDArray

from tracejit.autodiff.context import context
from tracejit.autodiff.inlined import inlined
from tracejit.autodiff.tape import intercept
from tracejit.autodiff.tape.log import is_recording
from tracejit.declarations import declare
from tracejit.frontend.model.state import Tracer
from tracejit.frontend.model.symbolic import Sym
from tracejit.frontend.objects import attributes
from tracejit.ir.originals import np
from tracejit.ir.values import Value


class Variable(intercept.Watched):
    """An array that is updated in place, and that gradient tapes watch by themselves.

    With `validate_shape=False`, `assign` may change its shape. Its dtype never changes.
    """

    __module__ = "tracejit"
    __slots__ = ("__weakref__", "_buffer", "name", "validate_shape")
    __hash__ = object.__hash__

    def __init__(
        self,
        value: ArrayLike,
        dtype: DTypeLike | None = None,
        name: str | None = None,
        validate_shape: bool = True,
    ) -> None:
        self._buffer: NDArray[Any] = np.array(value, dtype, order="C")
        if self._buffer.dtype.kind not in "biufc":
            raise TypeError(f"a Variable holds numbers, not {self._buffer.dtype}")
        self.name, self.validate_shape = name, validate_shape

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._buffer, None, self.name, self.validate_shape)

    def __repr__(self) -> str:
        name = "" if self.name is None else f", name={self.name!r}"
        text = np.array2string(self._buffer, separator=", ", prefix="Variable(")
        return f"Variable({text}, dtype={self._buffer.dtype}{name})"

    def _array(self) -> NDArray[Any]:
        """The array that the Variable stands for. See `ir/arraylikes/kinds.py`."""
        return np.asarray(self)

    @inlined
    def _peek(self) -> NDArray[Any]:
        return buffer_of(self)

    @inlined
    def read_value(self) -> Any:
        """A snapshot, which later updates leave as it is. Gradients pass through it."""
        return self.copy()

    @inlined
    def __getitem__(self, key: Any) -> Any:
        if is_recording():
            return intercept.record(operator.getitem, (self, key), {})
        return buffer_of(self)[key]

    @inlined
    def __setitem__(self, key: Any, value: ArrayLike) -> None:
        _write(self, operator.setitem, key, _converted(self, value))

    @inlined
    def assign(self, value: ArrayLike, validate_shape: bool | None = None) -> Variable:
        """Replace the value. `validate_shape` overrides the Variable's own setting."""
        new, buffer = _converted(self, value), buffer_of(self)
        plain = intercept.value_of(new) if is_recording() else new
        if self.validate_shape if validate_shape is None else validate_shape:
            if new.shape != buffer.shape:
                raise ValueError(
                    f"cannot assign shape {new.shape} to {_title(self)} of shape {buffer.shape}; "
                    "pass validate_shape=False to let the shape change"
                )
            buffer[...] = plain
        else:
            self._buffer = np.array(plain, order="C")
        if is_recording():
            intercept.note_assignment(self, new)
        return self

    @inlined
    def assign_add(self, delta: ArrayLike) -> Variable:
        """Add a number, or an array that broadcasts to the Variable's shape."""
        return _update(self, np.add, delta)

    @inlined
    def assign_sub(self, delta: ArrayLike) -> Variable:
        """Subtract a number, or an array that broadcasts to the Variable's shape."""
        return _update(self, np.subtract, delta)

    @inlined
    def __iadd__(self, other: ArrayLike) -> Variable:
        return _update(self, np.add, other)

    @inlined
    def __isub__(self, other: ArrayLike) -> Variable:
        return _update(self, np.subtract, other)

    @inlined
    def __imul__(self, other: ArrayLike) -> Variable:
        return _update(self, np.multiply, other)

    @inlined
    def __itruediv__(self, other: ArrayLike) -> Variable:
        return _update(self, np.divide, other)

    @inlined
    def scatter_update(self, indices: ArrayLike, updates: ArrayLike) -> Variable:
        """Replace rows. Of the updates to one row, the last counts."""
        return _scatter(self, None, indices, updates)

    @inlined
    def scatter_add(self, indices: ArrayLike, updates: ArrayLike) -> Variable:
        """Add to rows. A row that is named twice gets both updates."""
        return _scatter(self, np.add, indices, updates)

    @inlined
    def scatter_sub(self, indices: ArrayLike, updates: ArrayLike) -> Variable:
        """Subtract from rows. A row that is named twice gets both updates."""
        return _scatter(self, np.subtract, indices, updates)

    @inlined
    def scatter_mul(self, indices: ArrayLike, updates: ArrayLike) -> Variable:
        """Multiply rows. A row that is named twice gets both updates."""
        return _scatter(self, np.multiply, indices, updates)

    @inlined
    def scatter_min(self, indices: ArrayLike, updates: ArrayLike) -> Variable:
        """Lower rows to the least of their values and their updates."""
        return _scatter(self, np.minimum, indices, updates)

    @inlined
    def scatter_max(self, indices: ArrayLike, updates: ArrayLike) -> Variable:
        """Raise rows to the greatest of their values and their updates."""
        return _scatter(self, np.maximum, indices, updates)


def _in_place(function: Any) -> Any:
    def method(self: Variable, other: ArrayLike) -> Variable:
        return self.assign(function(self, other), True)

    return method


# Without these, `v **= 2` would rebind `v` to a plain array.
for _name in ("pow", "floordiv", "mod", "matmul", "and", "or", "xor", "lshift", "rshift"):
    setattr(Variable, f"__i{_name}__", _in_place(getattr(operator, f"__{_name}__")))


def buffer_of(variable: Variable) -> NDArray[Any]:
    """The Variable's array. Every read and update comes here, so that the tracer can note it."""
    return variable._buffer


def _trace_buffer(t: Tracer, variable: Sym) -> Sym:
    array = attributes.load(t, variable, "_buffer")
    context(t).reads.append(cast("tuple[Value, Value]", (variable, array)))
    return array


def trace_as_array(t: Tracer, variable: Sym) -> Sym:
    t.call(is_recording)  # This guards that no tape in plain Python needs to see the read.
    return t.canonical(_trace_buffer(t, variable))


declare(buffer_of, call=_trace_buffer)
declare(Variable._array, call=trace_as_array)


def _title(variable: Variable) -> str:
    return "a Variable" if variable.name is None else f"Variable {variable.name!r}"


@inlined
def _converted(variable: Variable, value: Any) -> Any:
    """`value` in the Variable's dtype. Python numbers adapt, as they do in arithmetic."""
    dtype = buffer_of(variable).dtype
    array = intercept.record(np.asarray, (value,), {}) if is_recording() else np.asarray(value)
    if array.dtype == dtype:
        return array
    if dtype.kind in "iu" and isinstance(value, int):
        return np.asarray(value, dtype)
    if not np.can_cast(array.dtype, dtype, "same_kind"):
        raise TypeError(f"cannot store {array.dtype} in {_title(variable)} of dtype {dtype}")
    return array.astype(dtype)


@inlined
def _fits(shape: tuple[int, ...], target: tuple[int, ...]) -> bool:
    """Whether `shape` broadcasts to `target`."""
    if not shape:
        return True
    if not target or (shape[-1] != target[-1] and shape[-1] != 1):
        return False
    return shape[:-1] == target[:-1] or _fits(shape[:-1], target[:-1])


@inlined
def _update(variable: Variable, combine: np.ufunc, value: ArrayLike) -> Variable:
    operand, buffer = _converted(variable, value), buffer_of(variable)
    if not _fits(operand.shape, buffer.shape):
        raise ValueError(
            f"cannot update {_title(variable)} of shape {buffer.shape} with shape "
            f"{operand.shape}; only assign, with validate_shape=False, changes the shape"
        )
    _write(variable, _combine, combine, operand)
    return variable


@inlined
def _combine(array: NDArray[Any], combine: np.ufunc, operand: NDArray[Any]) -> None:
    combine(array, operand, out=array)


@inlined
def _combine_at(array: NDArray[Any], combine: np.ufunc, rows: Any, values: Any) -> None:
    combine.at(array, rows, values)


@inlined
def _write(variable: Variable, change: Any, *operands: Any) -> None:
    """Call `change(array, *operands)` on the Variable's array."""
    if is_recording():
        variable.assign(intercept.record(intercept.updated_copy, (change, variable, *operands), {}))
    else:
        change(buffer_of(variable), *operands)


@inlined
def _scatter(variable: Variable, combine: Any, indices: ArrayLike, updates: ArrayLike) -> Variable:
    rows, values = np.asarray(indices), _converted(variable, updates)
    buffer = buffer_of(variable)
    if rows.dtype.kind not in "iu":
        if rows.size:
            raise IndexError(f"indices must be integers, not {rows.dtype}")
        rows = rows.astype(np.intp)
    if not _fits(values.shape, rows.shape + buffer.shape[1:]):
        raise ValueError(
            f"updates of shape {values.shape} do not fit indices of shape {rows.shape} into "
            f"{_title(variable)} of shape {buffer.shape}"
        )
    if not rows.ndim:
        rows = rows[None]
    # NumPy checks every index before it writes anything.
    if combine is None:
        _write(variable, operator.setitem, rows, values)
    else:
        _write(variable, _combine_at, combine, rows, values)
    return variable
