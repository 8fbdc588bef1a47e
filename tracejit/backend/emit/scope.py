"""The registers and active lanes of one native function, at the point being written."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from tracejit.backend import elements
from tracejit.backend.builder import Function, Reg
from tracejit.backend.elements import Element
from tracejit.backend.elements.values import each, lanes_of, parts_of
from tracejit.ir.ops import Fn, Op
from tracejit.ir.poly import Index, Poly, atoms, dot, ordered_terms, substitute
from tracejit.ir.values import AXES, DType, Operand, Value, type_of
from tracejit.lowering.lower import Lowered


class Handle(NamedTuple):
    """An array at run time. Its shape and strides come from its type."""

    #: The ndarray that owns the memory, or the start of a scratch block.
    owner: Reg
    data: Reg
    #: True if the array is `owner` itself, and false for a view of it.
    is_whole: Reg


@dataclass
class Lanes:
    """One step of a vectorised loop, which runs `count` iterations at once.

    In the last step some lanes may be idle. They repeat lane 0, so that they raise no flag and fail
    no check of their own. If the lanes may take different branches (`diverges`), idle ones hold
    anything, and each operation has to apply the mask.
    """

    count: int
    #: The atoms that grow by one from lane to lane.
    linear: tuple[Value, ...]
    #: None where every lane is active.
    mask: Reg | None = None
    #: True if every lane is active. Set only where one body serves full and partial steps.
    is_full: Reg | None = None
    diverges: bool = False
    #: How many lanes are active, counted from lane 0. None without a mask, or if lanes diverge.
    active: Reg | None = None


def pinned(value: Reg, in_loop: bool = False) -> Reg:
    """Pass a float through empty inline assembly, which LLVM can neither fold nor speculate.

    Arithmetic on the result then raises its flags only where the program would. The code generator
    may still hoist the assembly out of a loop, past any test, unless `in_loop` is set. `nomerge`
    stops two branches from sharing it, after which the arithmetic could be speculated.
    """
    if value.elem not in ("float", "double"):
        return value
    register = "w" if "neon" in value.fn.module.features else "x"
    statement = f'asm {"sideeffect " * in_loop}"", "={register},0"'
    text = f"call {value.elem} {statement}({value}) nounwind willreturn nomerge memory(none)"
    return value.fn.value(text, value.elem)


class StackSlot:
    """A stack slot for an element, which LLVM turns back into registers."""

    def __init__(self, fn: Function, dtype: DType, lanes: int = 1) -> None:
        self._fn, self._elem, self.lanes = fn, elements.elem_of(dtype), lanes
        self._slots = [fn.alloca(self._elem, lanes) for _ in range(1 + (dtype.kind == "c"))]

    def get(self) -> Element:
        parts = [self._fn.load(slot, self._elem, self.lanes) for slot in self._slots]
        return parts[0] if len(parts) == 1 else (parts[0], parts[1])

    def set(self, element: Element) -> None:
        for part, slot in zip(parts_of(element), self._slots, strict=True):
            self._fn.store(self._fn.splat(part, self.lanes), slot)


class Scope:
    """Maps each value of the nest to its registers, and knows which lanes are active."""

    def __init__(self, fn: Function, kernel: Lowered) -> None:
        self.fn, self.kernel = fn, kernel
        self.values: dict[Value, Any] = {}
        self.lanes: Lanes | None = None
        #: The number in this function's alias tags of each of the kernel's alias classes.
        self.tag_numbers: dict[int, int] = {}
        self._indices: dict[Any, Reg] = {}

    @property
    def diverged_mask(self) -> Reg | None:
        """The active lanes, if lanes may take different branches here."""
        return self.lanes.mask if self.lanes is not None and self.lanes.diverges else None

    def i64(self, value: int) -> Reg:
        return self.fn.const("i64", value)

    @contextlib.contextmanager
    def nested(self) -> Iterator[None]:
        """Drop afterwards the indices computed inside, which may not dominate later code."""
        saved = self._indices
        self._indices = dict(saved)
        yield
        self._indices = saved

    def widened(self, element: Element, lanes: int) -> Element:
        return each(lambda part: self.fn.splat(part, lanes), element)

    def varies(self, operand: Operand) -> bool:
        """Whether the operand differs from lane to lane."""
        if self.lanes is None:
            return False
        values = [operand] if type(operand) is Value else atoms(operand)
        return any(x in self.lanes.linear or lanes_of(self.values[x]) > 1 for x in values)

    def lane_numbers(self) -> Reg:
        assert self.lanes is not None
        numbers = self.fn.vector("i64", range(self.lanes.count))
        if self.lanes.mask is None or self.lanes.diverges:
            return numbers
        return self.fn.select(self.lanes.mask, numbers, 0)

    def first_lane(self, index: Index) -> Reg:
        """The value in lane 0 of an index whose atoms are linear or the same in every lane."""
        return self._polynomial(index, 1)

    def index(self, index: Index) -> Reg:
        return self._polynomial(index, self.lanes.count if self.lanes and self.varies(index) else 1)

    def _polynomial(self, index: Index, lanes: int) -> Reg:
        if not isinstance(index, Poly):
            return self.i64(index)
        if (index, lanes) not in self._indices:
            total = None
            terms = ordered_terms(index)
            for monomial, factor in sorted(
                terms, key=lambda t: (not t[0], lanes > 1 and any(map(self.varies, t[0])))
            ):
                term = None if factor == 1 and monomial else self.i64(factor)
                for atom in monomial:
                    term = self._arithmetic("mul", term, self._atom(atom, lanes))
                total = self._arithmetic("add", total, term)
            assert total is not None
            self._indices[index, lanes] = total
        return self._indices[index, lanes]

    def _atom(self, atom: Value, lanes: int) -> Reg:
        value: Reg = self.values[atom]
        if lanes > 1 and self.lanes and atom in self.lanes.linear:
            return self.fn.splat(value, lanes) + self.lane_numbers()
        return value

    def _arithmetic(self, op: str, left: Reg | None, right: Any) -> Reg:
        if left is None:
            return right  # type: ignore[no-any-return]
        key = (op, left.name, right.name)
        if key not in self._indices:
            lanes = max(left.lanes, right.lanes)
            self._indices[key] = self.fn.binary(
                op, self.fn.splat(left, lanes), self.fn.splat(right, lanes)
            )
        return self._indices[key]

    def element(self, operand: Operand, lanes: int | None = None) -> Element:
        """The registers of a scalar operand, broadcast to `lanes` if that is given."""
        if type(operand) is Value:
            value = self.values[operand]
        elif type(operand) is Poly:
            value = self.index(operand)
        else:
            return elements.constant(self.fn, operand, type_of(operand).dtype, lanes or 1)
        return value if lanes is None else self.widened(value, lanes)

    def reg(self, operand: Operand, lanes: int | None = None) -> Reg:
        return parts_of(self.element(operand, lanes))[0]

    def handle(self, array: Value) -> Handle:
        if array in self.values:
            return self.values[array]  # type: ignore[no-any-return]
        node, fn = array.node, self.fn
        base = node.array
        if node.op is Op.VIEW:
            starts = [substitute(part, dict.fromkeys(AXES, 0)) for part in node.indices]
            shift = dot(starts, base.type.byte_strides)
        else:
            shift = array.type.dtype.itemsize if node.fn is Fn.IMAG else node.offset
        owner, data, _ = self.handle(base)
        return Handle(owner, fn.offset(data, self.index(shift)), fn.const("i1", 0))

    def integers(self, values: list[Index]) -> Reg:
        """Store the values in a C array on the stack, and return its address."""
        array = self.fn.alloca("i64", count=max(len(values), 2))
        for k, value in enumerate(values):
            self.fn.store(self.index(value), self.fn.offset(array, k, "i64"))
        return array
