"""Where the elements of an array lie, be it real, a virtual vector, or a virtual view."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, NoReturn

from tracejit.backend.abi import layouts
from tracejit.backend.builder import Reg
from tracejit.ir.originals import np
from tracejit.objects.core import boxing, narrowing
from tracejit.objects.core.narrowing import class_of
from tracejit.objects.core.path import Path
from tracejit.objects.model import kinds
from tracejit.objects.model.kinds import DTYPES, Kind
from tracejit.objects.model.shapes import LONG, SMALL, steady_length
from tracejit.objects.model.values import Const, Form, Num, Ref, Value, Virtual
from tracejit.objects.native.access import Memory, read
from tracejit.objects.operations import sequences

#: An array's flags: it may be written to, and NumPy would not warn of that.
_WRITEABLE, _WARNS_ON_WRITE = 0x400, -(1 << 31)
_RESHAPED = "an array has changed its shape"
EVERYTHING = Const(slice(None))


class Axis(NamedTuple):
    """One axis of an array, or a part of one."""

    number: int
    start: Reg | None = None
    #: That of a part, which is never above `SMALL`.
    length: Reg | None = None


class View(NamedTuple):
    """An array, or a row or a slice of one: an object, and a position on some of its axes."""

    #: A real array, or a virtual vector.
    whole: Ref | Virtual
    element: Kind
    axes: tuple[Axis, ...]
    #: The other axes of the whole, each with its position.
    fixed: tuple[tuple[Axis, Reg], ...] = ()

    @property
    def rank(self) -> int:
        return len(self.axes)

    def _of_axis(self, table: int, axis: Axis) -> Reg:
        assert type(self.whole) is Ref
        values = read(self.whole.reg, table, "ptr", Memory.SIZE)
        return read(values, 8 * axis.number, "i64", Memory.SIZE)

    def length(self, p: Path, axis: int = 0) -> Reg:
        if (vector := p.state.thing(self.whole)) is not None:
            return p.word(len(vector.fields))
        return self.axes[axis].length or self._of_axis(layouts.ARRAY_DIMENSIONS, self.axes[axis])

    def predicted_lengths(self, p: Path, axis: int = 0) -> list[int]:
        if type(self.whole) is Ref and self.axes[axis].length is None:
            return self.whole.shape.lengths(self.axes[axis].number, self.rank + len(self.fixed))
        return [int(self.length(p, axis).constant or SMALL)]

    def predicted_length(self, p: Path, axis: int = 0) -> int | None:
        return steady_length(self.predicted_lengths(p, axis))

    def is_small(self, p: Path, axis: int = 0) -> bool:
        return max(self.predicted_lengths(p, axis), default=LONG) <= SMALL

    def predict(self, p: Path, axis: int, condition: Reg) -> None:
        """Exit unless a condition on the length of an axis holds."""
        if type(self.whole) is Ref and self.axes[axis].length is None:
            p.predict(condition, self.whole.reg, self.whole.shape)
        else:
            p.require(condition, "a slice has another length than before")

    def _address(self, positions: Sequence[Reg]) -> Reg:
        assert type(self.whole) is Ref
        found = read(self.whole.reg, layouts.ARRAY_DATA, "ptr", Memory.SIZE)
        for axis, position in (*self.fixed, *zip(self.axes, positions, strict=True)):
            position = position + axis.start if axis.start else position
            if position.constant != 0:
                stride = self._of_axis(layouts.ARRAY_STRIDES, axis)
                found = found.fn.offset(found, position * stride)
        return found

    def is_in_c_order(self, p: Path) -> Reg:
        """Whether a new array like this matrix would have its rows together."""
        down, across = (self._of_axis(layouts.ARRAY_STRIDES, axis) for axis in self.axes)
        return p.fn.icmp("sgt", down, across) & p.fn.icmp("sgt", across, 0)

    def load(self, p: Path, positions: Sequence[Reg]) -> Num:
        if (vector := p.state.thing(self.whole)) is not None:
            (position,), regs = positions, [x.reg for x in vector.items if type(x) is Num]
            if position.constant in range(len(regs)):  # After a failed check, it may not be.
                return Num(self.element, regs[int(position.constant or 0)])
            for k, other in enumerate(regs[1:], 1):
                regs[0] = p.fn.select(p.fn.icmp("eq", position, k), other, regs[0])
            return Num(self.element, regs[0])
        elem = boxing.element_type(self.element)
        text = f"load {elem}, {self._address(positions)}, align 1{Memory.ELEMENT.tag}"
        return narrowing.from_element(p.fn.value(text, elem), self.element)

    def write(self, positions: Sequence[Reg], element: Num) -> None:
        """Store to a real array that nobody else can see yet, or as a part of a larger effect."""
        stored = boxing.to_element(element)
        stored.fn.emit(f"store {stored}, {self._address(positions)}, align 1{Memory.ELEMENT.tag}")

    def require_writeable(self, p: Path) -> None:
        if type(self.whole) is Ref:
            flags = read(self.whole.reg, layouts.ARRAY_FLAGS, "i32", Memory.SIZE)
            is_plain = p.fn.icmp("eq", flags & (_WRITEABLE | _WARNS_ON_WRITE), _WRITEABLE)
            p.require(is_plain, "an array is read-only")

    def store(self, p: Path, positions: Sequence[Reg], element: Num) -> None:
        if (vector := p.state.thing(self.whole)) is None:
            self.write(positions, element)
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
        return View(whole, element, tuple(map(Axis, range(kind.detail[1]))))
    array, *parts = thing.items
    source = view_of(p, narrowing.resolve(p, array))
    rank = kind.detail[1] + 1 if thing.form is Form.ROW else len(parts)
    if source is None or source.rank != rank or source.element is not element:
        raise p.exit(_RESHAPED)
    return _part_of(p, source, [*parts, *[EVERYTHING] * (rank - len(parts))])


def _part_of(p: Path, source: View, parts: list[Value]) -> View:
    """`parts` are positions, `EVERYTHING`, or slices between two positions."""
    axes, fixed = [], list(source.fixed)
    for k, (axis, part) in enumerate(zip(source.axes, parts, strict=True)):
        if type(part := p.state.latest(part)) is Const and part.value is EVERYTHING.value:
            axes.append(axis)
        elif class_of(p, part) is slice:
            bounds = sequences.slice_parts(p, part)
            start, stop = as_indices(p, bounds or ()) or lost(p)
            p.expect(p.fn.icmp("ule", stop, source.length(p, k)), _RESHAPED)
            is_known = start.constant is not None and stop.constant is not None
            length = p.word(int(stop.constant) - int(start.constant)) if is_known else stop - start  # type: ignore[arg-type]
            axes.append(Axis(axis.number, start + axis.start if axis.start else start, length))
        else:
            (index,) = as_indices(p, [part]) or lost(p)
            p.expect(p.fn.icmp("ult", index, source.length(p, k)), _RESHAPED)
            fixed.append((axis, index))
    return source._replace(axes=tuple(axes), fixed=tuple(fixed))


def lost(p: Path) -> NoReturn:
    raise p.exit("a view has been taken apart")


def as_indices(p: Path, items: Sequence[Value]) -> list[Reg] | None:
    resolved = [narrowing.resolve(p, x) for x in items]
    if any(class_of(p, x) is bool for x in resolved):  # NumPy takes that for a mask.
        return None
    found = [x for x in (sequences.as_index(p, x) for x in resolved) if x]
    return found if found and len(found) == len(resolved) else None
