"""Single elements of NumPy's arrays, and their shapes."""

from __future__ import annotations

import operator
from typing import NamedTuple

from tracejit.backend.abi import layouts
from tracejit.backend.builder import Reg
from tracejit.ir.originals import np
from tracejit.objects.core import boxing, narrowing
from tracejit.objects.core.path import Path
from tracejit.objects.model import kinds
from tracejit.objects.model.kinds import DTYPES, INT, Kind
from tracejit.objects.model.values import NONE, Const, Form, Num, Outcome, Value
from tracejit.objects.native.access import Memory, read
from tracejit.objects.operations import integers, mathematics, numbers, sequences
from tracejit.objects.operations.registry import intrinsic

#: An array's flags: it may be written to, and NumPy would not warn of that.
_WRITEABLE, _WARNS_ON_WRITE = 0x400, -(1 << 31)


class View(NamedTuple):
    """An array, or a row of one: the real array, and a position on each of its first axes."""

    array: Reg
    element: Kind
    rank: int
    fixed: tuple[Reg, ...] = ()

    def _axis(self, table: int, axis: int) -> Reg:
        values = read(self.array, table, "ptr", Memory.SIZE)
        return read(values, 8 * axis, "i64", Memory.SIZE)

    def length(self, axis: int = 0) -> Reg:
        return self._axis(layouts.ARRAY_DIMENSIONS, len(self.fixed) + axis)

    def address(self, positions: list[Reg]) -> Reg:
        found = read(self.array, layouts.ARRAY_DATA, "ptr", Memory.SIZE)
        for axis, position in enumerate([*self.fixed, *positions]):
            found = found.fn.offset(found, position * self._axis(layouts.ARRAY_STRIDES, axis))
        return found


def view_of(p: Path, value: Value) -> View | None:
    """A resolved value as an array of numbers that are unboxed, if it is one."""
    if (row := p.state.thing(value, Form.ROW)) is not None:
        whole = view_of(p, narrowing.resolve(p, row.fields["array"]))
        index = sequences.as_index(p, row.fields["index"])
        if whole is None or index is None or whole.rank != row.static[1] + 1:
            raise p.exit("an array has changed its shape")
        p.expect(p.fn.icmp("ult", index, whole.length()), "an array has changed its shape")
        return whole._replace(rank=whole.rank - 1, fixed=(*whole.fixed, index))
    kind = narrowing.kind_of(p, value)
    if kind is None or kind.cls is not np.ndarray or not kind.detail or not kind.detail[1]:
        return None
    element = kinds.kind(kind.detail[0].type)
    return View(boxing.real(p, value).reg, element, kind.detail[1]) if element in DTYPES else None


def _indices(p: Path, key: Value) -> list[Reg] | None:
    items = sequences.known_items(p, key) if narrowing.class_of(p, key) is tuple else [key]
    resolved = [narrowing.resolve(p, x) for x in items or ()]
    if any(narrowing.class_of(p, x) is bool for x in resolved):  # NumPy takes that for a mask.
        return None
    found = [x for x in (sequences.as_index(p, x) for x in resolved) if x]
    return found if found and len(found) == len(resolved) else None


def _positions(p: Path, view: View, indices: list[Reg]) -> list[Reg]:
    return [sequences.position(p, index, view.length(axis)) for axis, index in enumerate(indices)]


def item_at(p: Path, array: Value, view: View, positions: list[Reg]) -> Value:
    """An element, or a view of the axes that are left."""
    if len(positions) == view.rank:
        elem = boxing.element_type(view.element)
        text = f"load {elem}, {view.address(positions)}, align 1{Memory.ELEMENT.tag}"
        return narrowing.from_element(p.fn.value(text, elem), view.element)
    for axis, position in enumerate(positions, 1):
        static = DTYPES[view.element], view.rank - axis
        array = p.virtual(Form.ROW, static, {"array": array, "index": Num(INT, position)})
    return array


@intrinsic(operator.getitem)
def _get(p: Path, array: Value, key: Value) -> Outcome:
    if (view := view_of(p, array)) is None or (indices := _indices(p, key)) is None:
        return None
    return (
        item_at(p, array, view, _positions(p, view, indices)) if len(indices) <= view.rank else None
    )


def _converted(p: Path, value: Num, kind: Kind) -> Num:
    """A number as an element of this kind. It exits where NumPy would raise or warn."""
    if kind is kinds.NP_BOOL:
        return Num(kind, numbers.truth(value))
    if DTYPES[kind].kind == "f":
        return Num(kind, numbers.to_float(p, value, kinds.REGISTERS[kind]))
    word = mathematics.truncated(p, value.reg) if value.reg.is_float else integers.narrow(p, value)
    return Num(kind, word if value.kind is kind else numbers.fitting(p, word, kind))


@intrinsic(operator.setitem, resolved=2)
def _set(p: Path, array: Value, key: Value, value: Value) -> Outcome:
    if (view := view_of(p, array)) is None or (indices := _indices(p, key)) is None:
        return None
    number = narrowing.as_number(p, narrowing.resolve(p, value))
    if number is None or len(indices) != view.rank or p.failures:
        return None
    flags = read(view.array, layouts.ARRAY_FLAGS, "i32", Memory.SIZE) & (
        _WRITEABLE | _WARNS_ON_WRITE
    )
    p.require(p.fn.icmp("eq", flags, _WRITEABLE), "an array is read-only")
    address = view.address(_positions(p, view, indices))
    element = boxing.to_element(_converted(p, number, view.element))
    p.fn.emit(f"store {element}, {address}, align 1{Memory.ELEMENT.tag}")
    p.effect()
    return NONE


def attribute(p: Path, array: Value, name: str) -> Value | None:
    if name not in ("shape", "ndim", "size", "dtype") or (view := view_of(p, array)) is None:
        return None
    if name in ("ndim", "dtype"):
        return Const(view.rank if name == "ndim" else DTYPES[view.element])
    lengths = [view.length(axis) for axis in range(view.rank)]
    if name == "shape":
        return p.new_tuple(Num(INT, x) for x in lengths)
    size = lengths[0]
    for length in lengths[1:]:
        size *= length
    return Num(INT, size)


def _register_conversion(kind: Kind) -> None:
    @intrinsic(kind.cls)
    def convert(p: Path, value: Value) -> Outcome:
        number = None if p.failures else narrowing.as_number(p, value)
        return number and _converted(p, number, kind)


for _kind in DTYPES:
    _register_conversion(_kind)
