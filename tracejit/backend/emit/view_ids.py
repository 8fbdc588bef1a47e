"""Tracking at run time which view a region's result holds. See `passes/view_identity.py`."""

from __future__ import annotations

from tracejit.backend.builder import Function, Reg
from tracejit.ir.nodes import Node
from tracejit.ir.values import Value

#: An id holds the view's number in its low bits, and the iteration of its loop above them.
_NUMBER_BITS = 20


class ViewIds:
    """Gives an id to each view object that Python would have made, and zero to any other array.

    Two arrays with the same nonzero id are one object in the plain function.
    """

    def __init__(self, fn: Function, views: dict[Value, Node | None]) -> None:
        self._fn, self._loops = fn, views
        self._numbers = {view: k + 1 for k, view in enumerate(views)}
        self._iterations = {
            loop: fn.variable(fn.const("i64", 0)) for loop in dict.fromkeys(views.values()) if loop
        }
        #: The id that a jump passed to each result of a region.
        self.received: dict[Value, Reg] = {}

    def count_iteration(self, loop: Node) -> None:
        if counter := self._iterations.get(loop):
            self._fn.store(self._fn.load(counter, "i64") + (1 << _NUMBER_BITS), counter)

    def of(self, array: Value | None) -> Reg:
        if array is None:
            return self._fn.const("i64", 0)
        if array in self.received:
            return self.received[array]
        number = self._fn.const("i64", self._numbers.get(array, 0))
        loop = self._loops.get(array)
        return self._fn.load(self._iterations[loop], "i64") + number if loop else number
