"""Single elements, rows and columns of NumPy's arrays, and their shapes."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import NamedTuple

from tracejit.backend.abi import layouts
from tracejit.backend.builder import Reg
from tracejit.ir.originals import np
from tracejit.objects.core import boxing, narrowing
from tracejit.objects.core.path import Path
from tracejit.objects.model import kinds
from tracejit.objects.model.kinds import DTYPES, INT, Kind
from tracejit.objects.model.values import NONE, Const, Form, Num, Outcome, Ref, Value, Virtual
from tracejit.objects.native.access import Memory, read
from tracejit.objects.operations import integers, mathematics, numbers, sequences
from tracejit.objects.operations.registry import intrinsic

#: An array's flags: it may be written to, and NumPy would not warn of that.
_WRITEABLE, _WARNS_ON_WRITE = 0x400, -(1 << 31)
_RESHAPED = "an array has changed its shape"


class View(NamedTuple):
    """An array, or a row or a column of one: an object, and a position on some of its axes."""

    #: A real array, or a virtual vector.
    whole: Ref | Virtual
    element: Kind
    #: The axes of the whole that it has.
    axes: tuple[int, ...]
    #: The other axes, each with its position.
    fixed: tuple[tuple[int, Reg], ...] = ()

    @property
    def rank(self) -> int:
        return len(self.axes)

    def _of_axis(self, table: int, axis: int) -> Reg:
        assert type(self.whole) is Ref
        values = read(self.whole.reg, table, "ptr", Memory.SIZE)
        return read(values, 8 * axis, "i64", Memory.SIZE)

    def length(self, p: Path, axis: int = 0) -> Reg:
        if (vector := p.state.thing(self.whole)) is not None:
            return p.word(len(vector.fields))
        return self._of_axis(layouts.ARRAY_DIMENSIONS, self.axes[axis])

    def predicted_length(self, p: Path, axis: int = 0) -> int | None:
        if type(self.whole) is not Ref:
            return int(self.length(p).constant or 0)
        return self.whole.shape.length(self.axes[axis], self.rank + len(self.fixed))

    def _address(self, positions: Sequence[Reg]) -> Reg:
        assert type(self.whole) is Ref
        found = read(self.whole.reg, layouts.ARRAY_DATA, "ptr", Memory.SIZE)
        for axis, position in (*self.fixed, *zip(self.axes, positions, strict=True)):
            if position.constant != 0:
                found = found.fn.offset(
                    found, position * self._of_axis(layouts.ARRAY_STRIDES, axis)
                )
        return found

    def load(self, p: Path, positions: Sequence[Reg]) -> Num:
        if (vector := p.state.thing(self.whole)) is not None:
            (position,), regs = positions, [x.reg for x in vector.items if type(x) is Num]
            if position.constant is not None:
                return Num(self.element, regs[int(position.constant)])
            for k, other in enumerate(regs[1:], 1):
                regs[0] = p.fn.select(p.fn.icmp("eq", position, k), other, regs[0])
            return Num(self.element, regs[0])
        elem = boxing.element_type(self.element)
        text = f"load {elem}, {self._address(positions)}, align 1{Memory.ELEMENT.tag}"
        return narrowing.from_element(p.fn.value(text, elem), self.element)

    def require_writeable(self, p: Path) -> None:
        if type(self.whole) is Ref:
            flags = read(self.whole.reg, layouts.ARRAY_FLAGS, "i32", Memory.SIZE)
            is_plain = p.fn.icmp("eq", flags & (_WRITEABLE | _WARNS_ON_WRITE), _WRITEABLE)
            p.require(is_plain, "an array is read-only")

    def store(self, p: Path, positions: Sequence[Reg], element: Num) -> None:
        if (vector := p.state.thing(self.whole)) is None:
            stored = boxing.to_element(element)
            p.fn.emit(f"store {stored}, {self._address(positions)}, align 1{Memory.ELEMENT.tag}")
            p.effect()
        elif (position := positions[0]).constant is not None:
            p.set_field(self.whole, int(position.constant), Num(self.element, element.reg))
        else:
            for k, old in enumerate(vector.items):
                assert type(old) is Num
                new = p.fn.select(p.fn.icmp("eq", position, k), element.reg, old.reg)
                p.set_field(self.whole, k, Num(self.element, new))


def view_of(p: Path, value: Value) -> View | None:
    """A resolved value as an array of numbers that are unboxed, if it is one."""
    thing, kind = p.state.thing(value), narrowing.kind_of(p, value)
    if kind is None or kind.cls is not np.ndarray or not kind.detail or not kind.detail[1]:
        return None
    if (element := kinds.kind(kind.detail[0].type)) not in DTYPES:
        return None
    if thing is None or thing.form is Form.VECTOR:
        whole = value if type(value) is Virtual and thing else boxing.real(p, value)
        return View(whole, element, tuple(range(kind.detail[1])))
    source = view_of(p, narrowing.resolve(p, thing.fields["array"]))
    rank = kind.detail[1] + (thing.form is Form.ROW)
    if source is None or source.rank != rank or source.element is not element:
        raise p.exit(_RESHAPED)
    if thing.form is Form.TRANSPOSE:
        return source._replace(axes=source.axes[::-1])
    index = sequences.as_index(p, thing.fields["index"])
    assert index is not None
    p.expect(p.fn.icmp("ult", index, source.length(p)), _RESHAPED)
    return source._replace(axes=source.axes[1:], fixed=(*source.fixed, (source.axes[0], index)))


def is_everything(p: Path, key: Value) -> bool:
    """Whether it is the slice `:`."""
    if type(key := p.state.latest(key)) is Const:
        return type(key.value) is slice and key.value == slice(None)
    thing = p.state.thing(key, Form.CALL)
    is_slice = thing is not None and thing.static[0] is slice
    return is_slice and all(type(x) is Const and x.value is None for x in thing.items)  # type: ignore[union-attr]


def _indices(p: Path, items: Sequence[Value]) -> list[Reg] | None:
    resolved = [narrowing.resolve(p, x) for x in items]
    if any(narrowing.class_of(p, x) is bool for x in resolved):  # NumPy takes that for a mask.
        return None
    found = [x for x in (sequences.as_index(p, x) for x in resolved) if x]
    return found if found and len(found) == len(resolved) else None


def _parts_of(p: Path, key: Value) -> list[Value]:
    return (sequences.known_items(p, key) or []) if narrowing.class_of(p, key) is tuple else [key]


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


def _transposed(p: Path, array: Value, view: View) -> Value:
    return p.virtual(Form.TRANSPOSE, (DTYPES[view.element], 2), {"array": array})


@intrinsic(operator.getitem)
def subscript(p: Path, array: Value, key: Value) -> Value | None:
    """An element, or a view such as `a[i]`, `a[i, :]` or `a[:, j]`."""
    if (view := view_of(p, array)) is None or len(parts := _parts_of(p, key)) > view.rank:
        return None
    while parts and is_everything(p, parts[-1]):
        parts.pop()
    if len(parts) == view.rank == 2 and is_everything(p, parts[0]):
        array, parts = _transposed(p, array, view), parts[1:]
        view = view._replace(axes=view.axes[::-1])
    indices = _indices(p, parts)
    return item_at(p, array, view, _positions(p, view, indices)) if indices else None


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
    if (view := view_of(p, array)) is None or (indices := _indices(p, _parts_of(p, key))) is None:
        return None
    number = narrowing.as_number(p, narrowing.resolve(p, value))
    if number is None or len(indices) != view.rank or p.failures:
        return None
    view.require_writeable(p)
    view.store(p, _positions(p, view, indices), converted(p, number, view.element))
    return NONE


def attribute(p: Path, array: Value, name: str) -> Value | None:
    if name not in ("shape", "ndim", "size", "dtype", "T") or (view := view_of(p, array)) is None:
        return None
    if name == "T":
        return _transposed(p, array, view) if view.rank == 2 else None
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
