"""The types, literals and SSA values of the LLVM IR that `builder` writes."""

from __future__ import annotations

import struct
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tracejit.backend.builder import Function

FLOATS = {"half": 16, "float": 32, "double": 64}
_PACKING = {"half": "<e", "float": "<f"}


def bits_of(elem: str) -> int:
    """The width of an LLVM scalar type."""
    return FLOATS.get(elem) or (64 if elem == "ptr" else int(elem[1:]))


def type_text(elem: str, lanes: int) -> str:
    return elem if lanes == 1 else f"<{lanes} x {elem}>"


def literal(elem: str, value: float) -> str:
    if elem == "ptr":
        return "null"
    if elem not in FLOATS:
        width = bits_of(elem)
        if width == 1:
            return "true" if value else "false"
        half = 1 << (width - 1)
        return str((int(value) + half) % (2 * half) - half)
    if elem in _PACKING:
        (value,) = struct.unpack(_PACKING[elem], struct.pack(_PACKING[elem], value))
    return "0x" + struct.pack(">d", value).hex().upper()


class Reg:
    """An SSA value: a scalar if `lanes` is 1, else a vector.

    The operators wrap on integers, and `>>` is logical. A Python number takes the
    type of the other operand.
    """

    __slots__ = ("constant", "elem", "fn", "lanes", "name", "paths")

    def __init__(self, fn: Function, name: str, elem: str, lanes: int = 1) -> None:
        self.fn, self.name, self.elem, self.lanes = fn, name, elem, lanes
        #: The value of every lane, where it is a literal.
        self.constant: float | None = None
        #: For an integer, the paths that lead to it through integer arithmetic alone.
        self.paths = 1

    @property
    def type(self) -> str:
        return type_text(self.elem, self.lanes)

    @property
    def is_float(self) -> bool:
        return self.elem in FLOATS

    @property
    def suffix(self) -> str:
        """The type as LLVM spells it in the name of an overloaded intrinsic."""
        elem = f"f{FLOATS[self.elem]}" if self.is_float else self.elem
        elem = "p0" if elem == "ptr" else elem
        return elem if self.lanes == 1 else f"v{self.lanes}{elem}"

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def like(self, value: Reg | float) -> Reg:
        if isinstance(value, Reg):
            return value
        return self.fn.const(self.elem, value, self.lanes)

    def _arithmetic(self, op: str, other: Reg | float) -> Reg:
        return self.fn.binary(
            f"f{op}{self.fn.fastmath_flags}" if self.is_float else op, self, other
        )

    def __add__(self, other: Reg | float) -> Reg:
        return self._arithmetic("add", other)

    def __sub__(self, other: Reg | float) -> Reg:
        return self._arithmetic("sub", other)

    def __mul__(self, other: Reg | float) -> Reg:
        return self._arithmetic("mul", other)

    def __truediv__(self, other: Reg | float) -> Reg:
        return self.fn.binary("fdiv", self, other)

    def __radd__(self, other: float) -> Reg:
        return self.like(other) + self

    def __rsub__(self, other: float) -> Reg:
        return self.like(other) - self

    def __rmul__(self, other: float) -> Reg:
        return self.like(other) * self

    def __rtruediv__(self, other: float) -> Reg:
        return self.like(other) / self

    def __neg__(self) -> Reg:
        if self.is_float:
            return self.fn.value(f"fneg {self}", self.elem, self.lanes)
        return 0 - self

    def __and__(self, other: Reg | int) -> Reg:
        return self.fn.binary("and", self, other)

    def __or__(self, other: Reg | int) -> Reg:
        return self.fn.binary("or", self, other)

    def __xor__(self, other: Reg | int) -> Reg:
        return self.fn.binary("xor", self, other)

    def __invert__(self) -> Reg:
        return self ^ -1

    def __lshift__(self, other: Reg | int) -> Reg:
        return self.fn.binary("shl", self, other)

    def __rshift__(self, other: Reg | int) -> Reg:
        return self.fn.binary("lshr", self, other)
