"""Single elements, rows and slices of NumPy's arrays, and their shapes."""

from __future__ import annotations

import functools
import operator
from collections.abc import Hashable

from tracejit.backend.builder import Reg
from tracejit.objects.core import boxing, narrowing
from tracejit.objects.core.narrowing import class_of
from tracejit.objects.core.path import Path
from tracejit.objects.model import kinds
from tracejit.objects.model.kinds import DTYPES, INT, Kind
from tracejit.objects.model.shapes import SMALL
from tracejit.objects.model.values import NONE, Const, Form, Num, Outcome, Value, Virtual, is_none
from tracejit.objects.operations import integers, mathematics, numbers, sequences
from tracejit.objects.operations.registry import intrinsic
from tracejit.objects.operations.views import EVERYTHING, View, as_indices, lost, view_of

#: What NumPy takes to make a view, in nanoseconds.
_SLICING = 120


def _parts_of(p: Path, key: Value) -> list[Value]:
    return (sequences.known_items(p, key) or []) if class_of(p, key) is tuple else [key]


def _positions(p: Path, view: View, indices: list[Reg]) -> list[Reg]:
    return [sequences.position(p, x, view.length(p, axis)) for axis, x in enumerate(indices)]


def item_at(p: Path, array: Value, view: View, positions: list[Reg]) -> Value:
    """An element, or a view of the axes that are left."""
    if len(positions) == view.rank:
        return view.load(p, positions)
    for axis, position in enumerate(positions, 1):
        static = DTYPES[view.element], view.rank - axis
        array = p.virtual(Form.ROW, static, {"array": array, "index": Num(INT, position)})
    return array


def _small_slice(p: Path, view: View, axis: int, key: Value) -> Value | None:
    """The slice with both its bounds as positions, if it is predicted to be small."""
    parts = sequences.slice_parts(p, key)
    if parts is None or not all(map(is_none, parts[2:])):
        return None
    if all(map(is_none, parts)):
        return EVERYTHING
    if p.failures or not all(is_none(x) or as_indices(p, [x]) for x in parts):
        return None
    fn, length, (low, high) = p.fn, view.length(p, axis), parts[:2]
    low = Const(0) if is_none(low) else low
    if type(low) is Const and type(high) is Const and 0 <= low.value < (high.value or 0):
        if high.value - low.value > SMALL:
            return None
        p.require(fn.icmp("sge", length, int(high.value)), "a slice passes the end of an array")
        return p.virtual(Form.CALL, (slice,), {0: Const(int(low.value)), 1: Const(int(high.value))})
    is_window = type(low) is Num and type(high) is Num
    is_tail = type(low) is Const and -SMALL <= low.value < 0
    if not (is_window or is_tail or view.is_small(p, axis)):
        return None
    start, stop = sequences.bounds_within(p, [low, high], length) or lost(p)
    stop = fn.intrinsic("smax", start, stop)
    p.require(fn.icmp("sle", stop - start, SMALL), "a slice is long")
    return p.virtual(Form.CALL, (slice,), {0: Num(INT, start), 1: Num(INT, stop)})


@intrinsic(operator.getitem)
def subscript(p: Path, array: Value, key: Value) -> Value | None:
    """An element, or a view such as `a[i]`, `a[:, j]` or `a[i - 1 : i + 2]`."""
    if (view := view_of(p, array)) is None or len(parts := _parts_of(p, key)) > view.rank:
        return None
    parts = [narrowing.resolve(p, x) for x in parts]
    if (indices := as_indices(p, parts)) is not None:
        return item_at(p, array, view, _positions(p, view, indices))
    fields: dict[Hashable, Value] = {}
    for axis, part in enumerate(parts):
        if (index := as_indices(p, [part])) is not None:
            fields[axis] = Num(INT, sequences.position(p, index[0], view.length(p, axis)))
        elif (found := _small_slice(p, view, axis, part)) is not None:
            fields[axis] = found
        else:
            return None
    if not fields:
        return None
    fields |= dict.fromkeys(range(len(parts), view.rank), EVERYTHING)
    rank = sum(type(x) is not Num for x in fields.values())
    whole = boxing.real(p, array) if type(view.whole) is Virtual else array
    p.step.cost -= _SLICING
    return p.virtual(Form.SLICE, (DTYPES[view.element], rank), {"array": whole} | fields)


def converted(p: Path, value: Num, kind: Kind) -> Num:
    """A number as an element of this kind. It exits where NumPy would raise or warn."""
    if kind is kinds.NP_BOOL:
        return Num(kind, numbers.truth(value))
    if DTYPES[kind].kind == "f":
        return Num(kind, numbers.to_float(p, value, kinds.REGISTERS[kind]))
    word = mathematics.truncated(p, value.reg) if value.reg.is_float else integers.narrow(p, value)
    return Num(kind, word if value.kind is kind else numbers.fitting(p, word, kind))


@intrinsic(operator.setitem, resolved=2)
def _set(p: Path, array: Value, key: Value, value: Value) -> Outcome:
    if (view := view_of(p, array)) is None or (indices := as_indices(p, _parts_of(p, key))) is None:
        return None
    number = narrowing.as_number(p, narrowing.resolve(p, value))
    if number is None or len(indices) != view.rank or p.failures:
        return None
    view.require_writeable(p)
    view.store(p, _positions(p, view, indices), converted(p, number, view.element))
    return NONE


def attribute(p: Path, array: Value, name: str) -> Value | None:
    if name not in ("shape", "ndim", "size", "dtype") or (view := view_of(p, array)) is None:
        return None
    if name in ("ndim", "dtype"):
        return Const(view.rank if name == "ndim" else DTYPES[view.element])
    lengths = [view.length(p, axis) for axis in range(view.rank)]
    if name == "shape":
        return p.new_tuple(Num(INT, x) for x in lengths)
    return Num(INT, functools.reduce(operator.mul, lengths))


def _register_conversion(kind: Kind) -> None:
    @intrinsic(kind.cls)
    def convert(p: Path, value: Value) -> Outcome:
        number = None if p.failures else narrowing.as_number(p, value)
        return number and converted(p, number, kind)


for _kind in DTYPES:
    _register_conversion(_kind)
