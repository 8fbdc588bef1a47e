"""Watched generators. The statements between their yields run as watched functions.

`frontend/bytecode/stretches.py` makes those functions. A call of one costs about a microsecond, so
a stretch is kept only while it does enough work and may yet be compiled.
"""

from __future__ import annotations

import functools
import sys
import weakref
from collections.abc import Sequence
from types import CellType, CodeType, FunctionType
from typing import TYPE_CHECKING, Any

from tracejit.frontend.bytecode import stretches
from tracejit.frontend.bytecode.hooks import Hook, with_nested
from tracejit.runtime import hooks
from tracejit.runtime.regions import thresholds

if TYPE_CHECKING:
    from tracejit.runtime.regions.watch import Regions, Watch


def offers_in(regions: Regions, code: CodeType) -> list[Offer]:
    """One for each stretch of a generator or a coroutine."""
    is_candidate = code.co_name != "<genexpr>" and stretches.has_arithmetic(code)
    return [Offer(regions, code, x) for x in (stretches.find(code) if is_candidate else ())]


def offering(code: CodeType, constants: tuple[Any, ...], offers: Sequence[Offer]) -> CodeType:
    """A copy of the code that makes these offers. `constants` has its nested code, watched."""
    if not offers:
        return with_nested(code, constants)
    return stretches.hooked_copy(code, constants, {x.stretch: x.hook for x in offers})


def is_observed() -> bool:
    """Whether a debugger, a coverage tool or a profiler would see one more call than there is."""
    return sys.getprofile() is not None or sys.is_finalizing() or hooks.are_watching_lines()


class Offer:
    """Decides, each time that a generator reaches a stretch, whether to run it as a function."""

    def __init__(self, regions: Regions, code: CodeType, stretch: stretches.Stretch) -> None:
        self._regions, self._code, self.stretch = regions, code, stretch
        self.hook = Hook(self._function, is_on=True)
        if not regions.is_lasting:  # See `Hook`.
            self.hook.call = functools.partial(_function_of, weakref.ref(self))
        self._watch: Watch | None = None
        self._calls = self._counted = 0

    def _function(self, *cells: CellType, depth: int = 1) -> FunctionType | None:
        if is_observed():
            return None
        try:
            if not self._calls:
                self._watch = self._regions.watch(stretches.function_code(self._code, self.stretch))
            self._calls += 1
            is_judged = not self._calls % thresholds.CALLS_PER_VERDICT
            if self._watch is None or (is_judged and not self._is_worthwhile(self._watch)):
                self.hook.switch(False)
                return None
            return FunctionType(self._watch.copy, sys._getframe(depth).f_globals, closure=cells)
        except RecursionError:  # The user's code may need less of the stack than ours.
            return None

    def _is_worthwhile(self, watch: Watch) -> bool:
        work = sum(spot.counted() for spot in watch.spots)
        pays = work >= self._calls * thresholds.SHORTEST_STRETCH
        if any(site.hook.is_on for site in watch.calls.values()):  # Only it leads to those callees.
            before, self._counted = self._counted, self._regions.counted()
            pays |= self._counted - before >= thresholds.WATCHED_CALL * thresholds.CALLS_PER_VERDICT
        return pays and not watch.is_idle


def _function_of(offer: weakref.ref[Offer], *cells: CellType) -> FunctionType | None:
    return None if (found := offer()) is None else found._function(*cells, depth=2)
