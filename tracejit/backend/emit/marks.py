"""Telling at run time which view the result of a region holds. See `passes/view_identity.py`."""

from __future__ import annotations

from tracejit.backend.llvm.builder import Function, Reg
from tracejit.ir.nodes import Node
from tracejit.ir.values import Operand, Value

#: A mark holds the view's number in its low bits, and the turn of its loop above them.
_NUMBER_BITS = 20


class Marks:
    """A number for each view that Python would have made, and zero for any other array."""

    def __init__(self, fn: Function, views: dict[Value, Node | None]) -> None:
        self._fn, self._loops = fn, views
        self._numbers = {view: k + 1 for k, view in enumerate(views)}
        self._turns = {
            loop: fn.variable(fn.const("i64", 0)) for loop in dict.fromkeys(views.values()) if loop
        }
        #: Those of the results of regions.
        self.received: dict[Value, Reg] = {}

    def count_turn(self, loop: Node) -> None:
        if turns := self._turns.get(loop):
            self._fn.store(self._fn.load(turns, "i64") + (1 << _NUMBER_BITS), turns)

    def of(self, array: Operand) -> Reg:
        if array in self.received:
            return self.received[array]
        number = self._fn.const("i64", self._numbers.get(array, 0))
        loop = self._loops.get(array)
        return self._fn.load(self._turns[loop], "i64") + number if loop else number
