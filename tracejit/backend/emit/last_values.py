"""The results of a vectorised loop: for each variable, that of the last lane to assign it.

See `LoopAttrs.last_values`. Where every iteration assigns a variable, LLVM reduces all this to
taking the last lane, once.
"""

from __future__ import annotations

from collections.abc import Sequence

from tracejit.backend.builder import Reg
from tracejit.backend.elements import Element
from tracejit.backend.elements.values import each, parts_of
from tracejit.backend.emit.scope import Scope, StackSlot
from tracejit.ir.nodes import Node


class LastValues:
    """One scalar for each result of the loop, which every lane of the next step starts from."""

    def __init__(self, scope: Scope, loop: Node) -> None:
        self._scope, self._loop = scope, loop
        self._slots = {x: StackSlot(scope.fn, x.type.dtype) for x in loop.results}
        for (result, slot), given in zip(self._slots.items(), loop.passed, strict=True):
            slot.set(scope.element(result.type.cls(0) if given is None else given))

    def bind(self) -> None:
        for result, slot in self._slots.items():
            self._scope.values[result] = slot.get()

    def take(self, passed: Sequence[StackSlot], active: Reg | None) -> None:
        """End a step, in which the `active` lanes have passed these to the next iteration."""
        fn, lanes = self._scope.fn, self._loop.lanes
        given = dict(zip(self._loop.results, passed, strict=True))
        for group in self._loop.last_values:
            (counts,), (before,) = (parts_of(x[group[0]].get()) for x in (given, self._slots))
            assigned = fn.icmp("ne", counts, fn.splat(before, lanes))
            assigned = assigned if active is None else assigned & active
            with fn.when(fn.any(assigned)):
                bits = fn.value(f"bitcast {assigned} to i{lanes}", f"i{lanes}")
                later = fn.call(f"llvm.ctlz.i{lanes}", bits.elem, bits, fn.const("i1", 1))
                last = fn.binary("sub", fn.const(bits.elem, lanes - 1), later)
                for result in (x for x in group if x in given):
                    self._slots[result].set(_at_lane(given[result].get(), last))


def _at_lane(element: Element, lane: Reg) -> Element:
    return each(lambda x: x.fn.value(f"extractelement {x}, {lane}", x.elem), element)
