"""Reading and writing by position, slice, index array and mask."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeAlias

from tracejit.ir.nodes import root_of
from tracejit.ir.ops import Op
from tracejit.ir.originals import np
from tracejit.ir.poly import Index, Poly, atoms
from tracejit.ir.values import (
    INT,
    SIZE_MAX,
    Array,
    Operand,
    Scalar,
    Value,
    is_array,
    is_numeric,
    next_serial,
    shape_of,
    type_of,
    value_in,
)  # fmt: skip
from tracejit.ops import (
    creation,
    elementwise,
    facts,
    in_order,
    layout,
    masks,
    numbers,
    reductions,
    stores,
    views,
)
from tracejit.ops.limits import limit_rank
from tracejit.ops.recorder import Recorder
from tracejit.ops.table import primitive
from tracejit.ops.views import AXIS
from tracejit.reasons import ProgramRaises, Reason, Unsupported

_UNSIGNED = Scalar(np.dtype(np.uint64))
_OUT_OF_BOUNDS = "an index is out of bounds"
#: These give the same narrow float whether or not they go through float64.
_ROUNDED_ONCE = (np.add, np.subtract, np.multiply, np.divide, np.minimum, np.maximum)


@dataclass(frozen=True)
class Valid:
    """An index array that is known to be in bounds."""

    array: Value


@dataclass(frozen=True)
class Picked:
    """What index arrays pick: a view, an index array for each of its axes, and a result type."""

    source: Value
    indices: list[Value]
    kind: Array


#: What a key names in an array: the index of one element, a view, or picked elements.
Place: TypeAlias = "tuple[Index, ...] | Value | Picked"


def position(rec: Recorder, index: Index, size: Index) -> Index:
    """Wrap a negative index, and check it against `size`."""
    index, size = rec.canonical(index), rec.canonical(size)
    # An index that is just an argument may take any value next time, so it is not assumed.
    free = all(a.guard is not None for a in atoms(index)) and any(
        not atom.is_size for atom in atoms(index)
    )
    holds = facts.proved if free and not rec.avoids_python else facts.assumed
    if not holds(rec, index):
        if holds(rec, -index - 1):
            index = index + size
        else:
            index = numbers.select(rec, facts.compare(rec, np.less, index, 0), index + size, index)
    if not (holds(rec, index) and holds(rec, size - 1 - index)):
        if facts.guard_of(size) is not None and not isinstance(index, Poly) and index >= 0:
            facts.assumed(rec, index - size)
            raise ProgramRaises(_OUT_OF_BOUNDS)
        if facts.proved(rec, -index - 1):
            raise ProgramRaises(_OUT_OF_BOUNDS)
        unsigned = [numbers.convert(rec, x, _UNSIGNED) for x in (index, size)]
        rec.check(elementwise.apply(rec, np.less, unsigned), _OUT_OF_BOUNDS)
    return index


def _bound(rec: Recorder, given: Any, size: Index, low: Index, high: Index) -> Index:
    """One end of a slice, wrapped and then clamped."""
    index = rec.canonical(numbers.as_index(rec, given))
    if not facts.assumed(rec, index):
        if not facts.assumed(rec, -index - 1):
            wraps = facts.compare(rec, np.less, index, 0)
            index = numbers.select(rec, wraps, index + size, index)
            index = facts.minimum(rec, index, high)
            return facts.bounded(facts.maximum(rec, index, low), -1, SIZE_MAX)
        return facts.maximum(rec, index + size, low, assume=True)
    return facts.minimum(rec, index, high, assume=True)


def slice_indices(rec: Recorder, part: slice, size: Index) -> tuple[Index, Index, Index, bool]:
    """`part.indices(size)`, with the step cut to `SIZE_MAX`; and whether it runs backward."""
    step = 1 if part.step is None else rec.canonical(numbers.as_index(rec, part.step))
    if not isinstance(step, int):
        numbers.within(rec, step, -SIZE_MAX, SIZE_MAX, "a slice's step is longer than any axis")
    else:
        step = max(-SIZE_MAX, min(step, SIZE_MAX))
    backward = not facts.assumed(rec, step - 1) and facts.assumed(rec, -step - 1)
    if not backward:
        facts.ensure(rec, step - 1, "a slice does not step forward")
    low, high = (-1, size - 1) if backward else (0, size)
    start, stop = (high, low) if backward else (low, high)
    start = start if part.start is None else _bound(rec, part.start, size, low, high)
    stop = stop if part.stop is None else _bound(rec, part.stop, size, low, high)
    return start, stop, step, backward


def extent(rec: Recorder, part: slice, size: Index) -> tuple[Index, Index, Index]:
    """The start, step and length of a slice of an axis."""
    start, stop, step, backward = slice_indices(rec, part, size)
    span, pace = (start - stop, -step) if backward else (stop - start, step)
    span = facts.maximum(rec, span, 0, assume=True)
    if pace == 1:
        return start, step, span
    since, length = next_serial(), numbers.floor_divide(rec, span + pace - 1, pace)
    is_known = facts.proved(rec, span + pace - 1) and facts.proved(rec, pace - 1)
    # An older atom has other uses, for which the bound might not hold.
    if is_known and all(atom.since > since for atom in atoms(length)):
        facts.bounded(length, 0, SIZE_MAX)
    else:
        rec.learn(length)
    return start, step, length


def _is_mask(item: Any) -> bool:
    return is_array(item) and item.type.dtype == bool


def _items(rec: Recorder, array: Value, key: Any) -> list[Any]:
    """The key as a list of None, slices, ints and arrays that covers every axis."""
    items = []
    for item in key if isinstance(key, tuple) else (key,):
        if isinstance(item, list | tuple):
            item = creation.array(rec, item, None if item else np.intp)
        if is_numeric(item):
            kinds = "biu" if shape_of(item) else "iu"
            if type_of(item).dtype.kind not in kinds or (is_array(item) and not shape_of(item)):
                raise Unsupported(Reason.NUMPY, "an index of this type")
            item = item if is_array(item) else numbers.as_index(rec, item)
        elif not (item is None or item is ... or isinstance(item, slice | Valid)):
            raise Unsupported(Reason.NUMPY, "an index of this type")
        items.append(item)
    used = sum(x.type.ndim if _is_mask(x) else x is not None and x is not ... for x in items)
    gaps = [k for k, item in enumerate(items) if item is ...]
    if used > array.type.ndim or len(gaps) > 1:
        raise ProgramRaises("there are too many indices")
    at = gaps[0] if gaps else len(items)
    items[at:at] = [slice(None)] * (array.type.ndim - used)
    limit_rank(array.type.ndim + sum(item is None for item in items))
    return items


def _basic(rec: Recorder, array: Value, items: list[Any]) -> Value:
    """Apply all but the index arrays, whose axes stay whole."""
    shape: list[Index] = []
    indices: list[Index] = []
    for item in items:
        if item is None:
            shape.append(1)
        elif isinstance(item, int | Poly):
            indices.append(position(rec, item, array.type.shape[len(indices)]))
        elif item is not ...:
            part = item if isinstance(item, slice) else slice(None)
            start, step, length = extent(rec, part, array.type.shape[len(indices)])
            indices.append(start + step * AXIS[len(shape)])
            shape.append(length)
    return views.view(rec, array, shape, indices)


def _without_masks(rec: Recorder, array: Value, items: list[Any]) -> list[Any]:
    result: list[Any] = []
    for item in items:
        if not _is_mask(item):
            result.append(item)
            continue
        axis = sum(x is not None and x is not ... for x in result)
        _match_mask(rec, item, array.type.shape[axis:])
        result += map(Valid, _hits(rec, item))
    return result


def _hits(rec: Recorder, mask: Value, flat: bool = False) -> Any:
    """An index array for each axis of the mask, or with `flat` one for all."""
    held, flat = masks.contents(rec, mask), flat or mask.type.ndim == 1

    def find() -> Any:
        return (rec.call(np.flatnonzero, mask),) if flat else rec.call(np.nonzero, mask)

    return rec.derived((np.nonzero, flat, held.key), held.sources, find)


def _is_whole_mask(items: list[Any]) -> bool:
    return len(items) == 1 and _is_mask(items[0])


def _match_mask(rec: Recorder, mask: Value, shape: tuple[Index, ...]) -> None:
    for size, wanted in zip(mask.type.shape, shape, strict=False):
        facts.ensure_equal(rec, size, wanted, "a mask does not match the array")


def _checked(rec: Recorder, indices: Value, size: Index) -> Value:
    if indices.type.dtype == np.uint64:
        raise Unsupported(Reason.NUMPY, "an index array of uint64")
    signed = indices.type.dtype.kind == "i"
    indices = creation.converted(rec, indices, INT.dtype)
    if signed:
        wraps = elementwise.apply(rec, np.less, [indices, 0])
        wrapped = elementwise.apply(rec, np.add, [indices, size])
        indices = value_in(elementwise.select(rec, wraps, wrapped, indices))
    limits = [creation.converted(rec, x, _UNSIGNED.dtype) for x in (indices, size)]
    valid = reductions.all_true(rec, elementwise.apply(rec, np.less, limits))
    # Until the check runs, indices are clamped, which needs an element to clamp to.
    rec.check(valid, _OUT_OF_BOUNDS, deferred=facts.assumed(rec, size - 1))
    return indices


def _advanced(rec: Recorder, array: Value, items: list[Any]) -> Picked:
    if _is_whole_mask(items) and array.type.ndim > 1 and array.type.is_dense():
        _match_mask(rec, items[0], array.type.shape)
        array, items = rec.call(np.reshape, array, -1), [Valid(*_hits(rec, items[0], flat=True))]
    items = _without_masks(rec, array, items)
    source = _basic(rec, array, items)
    fancy = [k for k, x in enumerate(items) if not (x is None or x is ... or isinstance(x, slice))]
    axes = [x for x in items if not isinstance(x, int | Poly) and x is not ...]
    arrays = {
        axis: x.array if isinstance(x, Valid) else _checked(rec, x, source.type.shape[axis])
        for axis, x in enumerate(axes)
        if not (x is None or isinstance(x, slice))
    }
    joint = views.common_shape(rec, [x.type.shape for x in arrays.values()])
    whole = [axis for axis in range(len(axes)) if axis not in arrays]
    at = min(arrays) if fancy == list(range(fancy[0], fancy[-1] + 1)) else 0
    sizes = [source.type.shape[axis] for axis in whole]
    shape = [*sizes[:at], *joint, *sizes[at:]]
    indices = []
    for axis in range(len(axes)):
        if axis in arrays:
            index, place = views.stretch(rec, arrays[axis], joint), at
        else:
            rank = whole.index(axis)
            index, place = creation.iota(rec, sizes[rank]), rank + len(joint) * (rank >= at)
            index.node.whole_axis = True
        indices.append(views.view(rec, index, shape, AXIS[place : place + index.type.ndim]))
    model = layout.stand_in(array.type)[tuple(map(_stand_in_item, items))]
    kind = Array.dense(array.type.dtype, shape, layout.exact_order_of(model))
    return Picked(source, indices, kind)


def _stand_in_item(item: Any) -> Any:
    if isinstance(item, Value | Valid):
        return layout.stand_in((item.array if isinstance(item, Valid) else item).type)
    return slice(None) if isinstance(item, slice) else 0 if isinstance(item, int | Poly) else item


def _positions(rec: Recorder, array: Value, items: list[Any]) -> list[Index] | None:
    """The index of one element, if that is what the key names."""
    if not all(isinstance(item, int | Poly) for item in items):
        return None
    return [position(rec, i, n) for i, n in zip(items, array.type.shape, strict=True)]


def _place(rec: Recorder, array: Value, items: list[Any]) -> Place:
    if (positions := _positions(rec, array, items)) is not None:
        return tuple(positions)
    is_basic = not any(isinstance(item, Value | Valid) for item in items)
    return (_basic if is_basic else _advanced)(rec, array, items)


def locate(rec: Recorder, array: Value, key: Any) -> Place:
    """Check a key against an array of any dtype, and find what it names."""
    return _place(rec, array, _items(rec, array, key))


def getitem(rec: Recorder, array: Value, key: Any) -> Operand:
    items = _items(rec, array, key)
    place = _place(rec, array, items)
    if isinstance(place, Value):
        return place
    if not isinstance(place, Picked):
        return rec.value(Scalar(array.type.dtype), Op.LOAD, [array, *place])
    result = rec.value(place.kind, Op.GATHER, [place.source, *place.indices])
    if _is_whole_mask(items):
        rec.picks[result] = masks.Pick(array, items[0], masks.contents(rec, items[0]))
    return result


def setitem(rec: Recorder, array: Value, key: Any, value: Any) -> None:
    stores.need_writeable(array)
    items, dtype = _items(rec, array, key), array.type.dtype
    if is_listed := isinstance(value, list | tuple):
        value = creation.array(rec, value, dtype)
    if _is_whole_mask(items) and _is_read_late(array, items[0], value):
        raise Unsupported(Reason.NUMPY, "a masked store that overlaps its mask or value")
    if (positions := _positions(rec, array, items)) is not None:
        if shape_of(value):
            raise Unsupported(Reason.NUMPY, "storing an array in one element")
        scalar = numbers.element(rec, stores.stored(rec, value, dtype))
        rec.write(Op.STORE, [array, scalar, *positions])
    elif not any(map(is_array, items)):
        target = _basic(rec, array, items)
        if is_listed and value.type.ndim > target.type.ndim:
            raise ProgramRaises("a list is nested too deeply")
        stores.assign(rec, target, value)
    elif _is_mask(items[0]) and not shape_of(value) and all(x == slice(None) for x in items[1:]):
        mask, shape = items[0], array.type.shape
        _match_mask(rec, mask, shape)
        stores.assign(rec, array, value, views.view(rec, mask, shape, AXIS[: mask.type.ndim]))
    else:
        value = stores.stored(rec, value, dtype)
        full = masks.unpacked(rec, value, items[0]) if _is_whole_mask(items) else None
        if is_array(full):
            _match_mask(rec, items[0], array.type.shape)
            stores.assign(rec, array, full, items[0])
        else:
            _scatter(rec, array, items, value, None)


def _is_read_late(array: Value, mask: Value, value: Operand) -> bool:
    """Whether a masked store overlaps its operands. NumPy may then read what it has written."""
    operands = [value] if mask is array else [value, mask]
    return any(shape_of(x) and root_of(x) is root_of(array) for x in filter(is_array, operands))


def _scatter(rec: Recorder, array: Value, items: list[Any], value: Operand, fn: Any) -> None:
    if len(shape_of(value)) > 1 and _is_whole_mask(items):
        raise Unsupported(Reason.NUMPY, "a masked store of more than one axis")
    picked = _advanced(rec, array, items)
    target, indices, kind = picked.source, picked.indices, picked.kind
    if fn and len(shape_of(value)) > kind.ndim:
        raise ProgramRaises("the values do not fit the indices")
    arrays = list(filter(is_array, items))
    orders = [list(x.type.order) for x in arrays if not _is_mask(x)]
    if not fn and shape_of(value) and any(order != sorted(order) for order in orders):
        # Which of two stores to one element stays then depends on the order of memory.
        raise Unsupported(Reason.NUMPY, "a store through transposed indices")
    # What one mask picks is distinct, so the stores may run in any order.
    distinct = len(arrays) == 1 and _is_mask(arrays[0])
    inputs = [target, views.fit(rec, value, kind.shape), *indices]
    if rec.gradient_depth and kind.dtype.kind in "fc" and fn not in (None, np.add, np.subtract):
        in_order.scatter(rec, fn, target, inputs[1], indices)
    else:
        rec.write(Op.SCATTER, inputs, fn, distinct=distinct)


@primitive((np.ufunc, "at"))
def ufunc_at(rec: Recorder, fn: np.ufunc, a: Any, indices: Any, b: Any, /) -> None:
    stores.need_writeable(views.need_array(a))
    items, dtype = _items(rec, a, indices), a.type.dtype
    b = b if is_numeric(b) else creation.array(rec, b)
    # A wider operand would be combined in its own precision, and a Python int counts as int64.
    exact = np.can_cast(type_of(b).dtype, dtype)
    if not exact and type_of(b) == INT and dtype.kind in "fc" and fn in _ROUNDED_ONCE:
        limit, exact = 2 ** np.finfo(dtype).nmant, True
        numbers.within(rec, b, -limit, limit, "a Python int is not exact in the dtype")
    elif not exact and type_of(b) == INT and dtype.kind in "iu" and dtype != np.uint64:
        exact = fn in (np.add, np.subtract)
    closed = fn.nin == 2 and f"{dtype.char * 2}->{dtype.char}" in fn.types and fn is not np.power
    is_numpys = getattr(np, fn.__name__, None) is fn  # Another package's loop may raise.
    if not (exact and closed and is_numpys and any(map(is_array, items))):
        raise Unsupported(Reason.NUMPY, f"this call of {fn.__name__}.at")
    _scatter(rec, a, items, stores.stored(rec, b, dtype), fn)


def row(rec: Recorder, array: Value, index: Index) -> Operand:
    """`array[index]`, for an index that is known to be in bounds."""
    if rest := array.type.shape[1:]:
        return views.view(rec, array, rest, [index, *AXIS[: len(rest)]])
    return rec.value(Scalar(array.type.dtype), Op.LOAD, [array, index])
